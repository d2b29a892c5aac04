"""Extract draws from an R object of coda, rjags or posterior, or from a fit that holds one."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.errors import InputError
from bridge.io.rds import RValue, parse_rds
from bridge.posterior.draws import Draws, list_element_names
from bridge.r.embedded import is_r_object, serialize_r_object
from bridge.results.importers.validation import build_draws, check_size, reject_weighted_draws

type Converter = Callable[[RValue, str], Draws]

_MAX_SEARCH_DEPTH = 3
_INDEX_COLUMNS = (".chain", ".iteration", ".draw")
_NODE_RANGE = re.compile(r"(.+)\[(\d+(?::\d+)?(?:,\d+(?::\d+)?)*)\]")


def extract_draws(root: RValue, source: str, object_name: str | None = None) -> Draws:
    """Return the only result in `root`, or the one named, such as ``fit`` or ``fits$first``."""
    try:
        results = {name: (value, convert) for name, value, convert in _find_results(root, ())}
        if not results:
            raise InputError(
                f"{source} holds no mcmc.list, draws object of posterior, trace of jags.samples, "
                "or runjags, R2jags, jagsUI or R2WinBUGS result. In R, convert a matrix, array or "
                "data frame of draws with posterior::as_draws_array(x)."
            )
        if object_name is None and len(results) == 1:
            (object_name,) = results
        if object_name not in results:
            names = list(results)[:20]
            cause = "several results" if object_name is None else f"no result called {object_name}"
            choice = f"one of {', '.join(names)}, as in '{source}:{names[0]}'"
            raise InputError(f"{source} holds {cause}. Give {choice if names[0] else 'no name'}.")
        value, convert = results[object_name]
        return convert(value, f"{source}:{object_name}" if object_name else source)
    except InputError:
        raise
    except ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError:
        raise InputError(
            f"{source} holds a result that is damaged or whose structure does not match its "
            "class. Save the result again as the sampler returned it."
        ) from None


def extract_rpy2_draws(value: Any) -> Draws:
    """Return the draws in an rpy2 object of any class that is read from .rds files."""
    if not is_r_object(value):
        raise InputError(
            f"This is a Python {type(value).__name__}, not an R mcmc.list. Fetch the object "
            "from R with rpy2's default converter, which does not convert it."
        )
    return extract_draws(parse_rds(serialize_r_object(value), "The R object"), "The R object")


def _find_results(value: RValue, path: tuple[str, ...]) -> Iterator[tuple[str, RValue, Converter]]:
    if convert := _select_converter(value, is_root=not path):
        yield "$".join(path), value, convert
    elif len(path) < _MAX_SEARCH_DEPTH:
        for name, element in value.items:
            yield from _find_results(element, (*path, name))


def _select_converter(value: RValue, is_root: bool) -> Converter | None:
    if convert := next((_CONVERTERS[name] for name in value.classes if name in _CONVERTERS), None):
        return convert
    if _is_trace(value):
        return lambda trace, source: _convert_traces([trace], source)
    if value.type_name != "VEC" or not (items := value.items):
        return None
    # parLapply returns an unnamed list of chains. Named ones may come from different models.
    if all(name == str(k) and "mcmc" in chain.classes for k, (name, chain) in enumerate(items, 1)):
        return _convert_mcmc_list
    traces = [element for _, element in items if _is_trace(element)]
    if traces and all(element.get_attribute("varname").strings == [n] for n, element in items):
        return lambda _, source: _convert_traces(traces, source)
    # as.data.frame and dplyr drop the class draws_df but keep its index columns.
    if is_root and "data.frame" in value.classes and {".chain", ".iteration"} <= dict(items).keys():
        return _convert_draws_df
    return None


def _convert_mcmc_list(chains: RValue, source: str) -> Draws:
    return _join_chains([chain for _, chain in chains.items], source)


def _join_chains(chains: list[RValue], source: str) -> Draws:
    if not chains:
        raise InputError(f"{source} holds no chain. Save the result with its draws.")
    first = chains[0]
    draw_count, node_count = first.shape if len(first.shape) == 2 else (first.length, 1)
    check_size(source, node_count, len(chains), draw_count)
    if first.length != draw_count * node_count:
        raise InputError(f"{source} is not a matrix of numbers. Save it as an mcmc.list of such.")
    names = _get_dimnames(first, -1)
    labels = _get_start_and_thin(first.get_attribute("mcpar"))
    values = np.empty((node_count, len(chains), draw_count))
    for index, chain in enumerate(chains):
        if chain.shape != first.shape or _get_dimnames(chain, -1) != names:
            raise InputError(
                f"{source}: chain {index + 1} has other nodes or another length than chain 1. "
                "Save the chains of one run."
            )
        values[:, index] = chain.numbers.reshape(node_count, draw_count)
    names = names or [f"var{index + 1}" for index in range(node_count)]
    return build_draws(source, names, values, *labels)


def _convert_bugs(fit: RValue, source: str) -> Draws:
    """Use sims.array, because sims.matrix and sims.list hold the same draws permuted."""
    burn_in, thin = (round(next(iter(fit[name].numbers), 0)) for name in ("n.burnin", "n.thin"))
    thin = max(thin, 1)
    # The first iteration as each package's own conversion to an mcmc.list labels it.
    start = burn_in + (thin if fit["program"].strings == ["jags"] else 1)
    array = fit["sims.array"]
    return build_draws(source, _get_dimnames(array, -1), _reshape_array(array, source), start, thin)


def _is_trace(value: RValue) -> bool:
    """Mean monitors have no iteration axis, and pooled monitors such as pD no chain axis."""
    axis_names = value.get_attribute("dim").get_attribute("names")
    return "mcarray" in value.classes and axis_names.strings[-2:] == ["iteration", "chain"]


def _convert_traces(traces: list[RValue], source: str) -> Draws:
    """Convert the mcarrays of jags.samples, each shaped (*node shape, iteration, chain)."""
    draw_count, chain_count = traces[0].shape[-2:]
    check_size(source, sum(math.prod(t.shape[:-2]) for t in traces), chain_count, draw_count)
    start, thin = _get_start_and_thin(traces[0].get_attribute("iterations"))
    names: list[str] = []
    arrays = []
    for trace in traces:
        (name,) = trace.get_attribute("varname").strings
        labels = _get_start_and_thin(trace.get_attribute("iterations"))
        if trace.shape[-2:] != (draw_count, chain_count) or labels != (start, thin):
            raise InputError(
                f"{source}: {name} has other iterations or chains than {names[0]}. Save the "
                "result of one call of jags.samples."
            )
        names += trace.get_attribute("elementnames").strings or _list_trace_names(
            name, trace.shape[:-2]
        )
        arrays.append(trace.numbers.reshape(chain_count, draw_count, -1).transpose(2, 0, 1))
    return build_draws(source, names, np.concatenate(arrays), start, thin)


def _list_trace_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Name the elements as coda.samples does; `name` may have a range, as in ``b[2,1:3]``."""
    if math.prod(shape) == 1:
        return [name]
    if not (match := _NODE_RANGE.fullmatch(name.replace(" ", ""))):
        return list_element_names(name, [range(1, size + 1) for size in shape])
    bounds = [part.split(":") for part in match[2].split(",")]
    axes = [range(int(bound[0]), int(bound[-1]) + 1) for bound in bounds]
    if math.prod(map(len, axes)) != math.prod(shape):
        raise ValueError
    return list_element_names(match[1], axes)


def _convert_draws_array(array: RValue, source: str) -> Draws:
    values = _reshape_array(array, source)
    iterations = _parse_index_labels(array, values.shape[2])
    order = np.argsort(iterations)
    if (np.diff(order) < 0).any():
        values = values[..., order]
    return _label_draws(source, _get_dimnames(array, -1), values, iterations[None, order])


def _convert_draws_matrix(matrix: RValue, source: str) -> Draws:
    return _convert_stacked_chains([("", matrix, _get_dimnames(matrix, -1))], source)


def _convert_draws_rvars(variables: RValue, source: str) -> Draws:
    reject_weighted_draws(source, dict(variables.items))
    node_count = sum(math.prod(_get_rvar_array(rvar).shape[1:]) for _, rvar in variables.items)
    check_size(source, node_count, 1, 1)
    parts = []
    for name, variable in variables.items:
        array = _get_rvar_array(variable)
        sizes = enumerate(array.shape[1:], 1)
        axes = [_get_dimnames(array, axis) or range(1, size + 1) for axis, size in sizes]
        names = [name] if array.shape[1:] == (1,) else list_element_names(name, axes)
        parts.append((name, variable, names))
    return _convert_stacked_chains(parts, source)


def _get_rvar_array(variable: RValue) -> RValue:
    return variable.attributes.get("draws", variable)


def _convert_stacked_chains(parts: list[tuple[str, RValue, list[str]]], source: str) -> Draws:
    """Convert (name, rvar or matrix, element names) parts, whose first axis is chain by chain."""
    names = [name for *_, element_names in parts for name in element_names]
    # A constant rvar has a single draw, which stands for all.
    longest = max((value for _, value, _ in parts), key=lambda v: _get_rvar_array(v).shape[0])
    chain_count = int(next(iter(longest.get_attribute("nchains").numbers), 1))
    row_count = _get_rvar_array(longest).shape[0]
    check_size(source, len(names), chain_count, row_count // chain_count)
    reject_weighted_draws(source, names)
    if row_count % chain_count:
        raise InputError(
            f"{source}: its {row_count:,} draws do not divide into {chain_count} chains of equal "
            "length. Save the draws as a draws_df, which records each draw's chain."
        )
    arrays = []
    for name, value, _ in parts:
        array = _get_rvar_array(value)
        rows = _get_numbers(array, name, source).reshape(-1, array.shape[0])
        arrays.append(np.broadcast_to(rows, (len(rows), row_count)))
    order = np.argsort(_parse_index_labels(_get_rvar_array(longest), row_count))
    values = np.concatenate(arrays)[:, order]
    return build_draws(source, names, values.reshape(len(names), chain_count, -1))


def _convert_draws_df(frame: RValue, source: str) -> Draws:
    columns = [(name, column) for name, column in frame.items if name not in _INDEX_COLUMNS]
    names = [name for name, _ in columns]
    reject_weighted_draws(source, names)
    chains, iterations = frame[".chain"].numbers, frame[".iteration"].numbers
    check_size(source, len(names), 1, len(chains))
    order = _sort_draws(chains, iterations, source)
    chain_lengths = np.unique_counts(chains).counts.tolist()
    r_template = "posterior::subset_draws(posterior::as_draws_df(x), iteration = 1:{})"
    _check_chain_lengths(chain_lengths, source, r_template)
    values = np.empty((len(names), len(order)))
    for row, (name, column) in zip(values, columns, strict=True):
        row[:] = _get_numbers(column, name, source).reshape(len(order))[order]
    shape = len(chain_lengths), chain_lengths[0]
    return _label_draws(source, names, values.reshape(-1, *shape), iterations[order].reshape(shape))


def _convert_draws_list(chains: RValue, source: str) -> Draws:
    variables = [dict(chain.items) for _, chain in chains.items]
    names = [name for _, chain in chains.items[:1] for name, _ in chain.items]
    reject_weighted_draws(source, {name for chain in variables for name in chain})
    chain_lengths = [max((v.length for v in chain.values()), default=0) for chain in variables]
    check_size(source, len(names), len(variables), max(chain_lengths, default=0))
    r_template = "posterior::as_draws_list(lapply(x, lapply, head, {}))"
    _check_chain_lengths(chain_lengths, source, r_template)
    if any(chain.keys() != set(names) for chain in variables):
        raise ValueError
    values = [[_get_numbers(chain[name], name, source) for chain in variables] for name in names]
    return build_draws(source, names, np.array(values))


def _check_chain_lengths(chain_lengths: list[int], source: str, r_template: str) -> None:
    """`r_template` is R code that truncates the chains of ``x`` to the length ``{}``."""
    if (shortest := min(chain_lengths)) != max(chain_lengths):
        raise InputError(
            f"{source}: the chains have {shortest:,} to {max(chain_lengths):,} draws, and must "
            f"have equal lengths. In R, truncate them with {r_template.format(shortest)}."
        )


def _sort_draws(chains: FloatArray, iterations: FloatArray, source: str) -> IntArray:
    """Return the permutation that sorts draws by chain and then by iteration."""
    order = np.lexsort((iterations, chains))
    is_repeated = (np.diff(chains[order]) == 0) & (np.diff(iterations[order]) == 0)
    if is_repeated.any() or not np.isfinite(chains + iterations).all():
        raise InputError(
            f"{source}: the chain and iteration of some draws are repeated or missing, so their "
            "order is unknown. Save each draw once; in R, combine the runs x and y with "
            'posterior::bind_draws(x, y, along = "chain").'
        )
    return order


def _label_draws(
    source: str, names: list[str], values: FloatArray, iterations: FloatArray
) -> Draws:
    """Keep `iterations`, shape (chains, draws), as labels if all chains share one regular grid."""
    start = int(iterations[0, 0])
    thin = max(int(iterations[0, :2][-1]) - start, 1)
    is_regular = (iterations == start + thin * np.arange(iterations.shape[1])).all()
    return build_draws(source, names, values, *((start, thin) if is_regular else (1, 1)))


def _parse_index_labels(array: RValue, count: int) -> FloatArray:
    """Return the integer dimnames of the first axis, or 1 to `count` if it has none."""
    labels = _get_dimnames(array, 0)
    # resample_draws repeats labels, which then give no order.
    if len(set(labels)) == len(labels) == count and all(label.isdecimal() for label in labels):
        return np.array(labels, float)
    return np.arange(1.0, count + 1)


def _get_numbers(value: RValue, name: str, source: str) -> FloatArray:
    if not value.is_numeric or "levels" in value.attributes:
        raise InputError(
            f"{source}: the variable {name} is not numeric. In R, remove it with "
            f'posterior::subset_draws(posterior::as_draws(x), variable = "{name}", exclude = TRUE).'
        )
    return value.numbers


def _reshape_array(array: RValue, source: str) -> FloatArray:
    """Return an R array with dim (iteration, chain, node) in the shape (node, chain, iteration)."""
    draw_count, chain_count, node_count = array.shape
    check_size(source, node_count, chain_count, draw_count)
    return array.numbers.reshape(node_count, chain_count, draw_count)


def _get_dimnames(array: RValue, axis: int) -> list[str]:
    dimnames = array.get_attribute("dimnames").items
    return dimnames[axis][1].strings if dimnames else []


def _get_start_and_thin(iteration_range: RValue) -> tuple[int, int]:
    """Read a (start, end, thin) attribute, which may be absent."""
    start, _, thin = iteration_range.numbers if iteration_range.length else (1, 1, 1)
    return round(start), max(round(thin), 1)


_CONVERTERS: dict[str, Converter] = {
    "mcmc.list": _convert_mcmc_list,
    "mcmc": lambda chain, source: _join_chains([chain], source),
    "runjags": lambda fit, source: _convert_mcmc_list(fit["mcmc"], source),
    "jagsUI": lambda fit, source: _convert_mcmc_list(fit["samples"], source),
    "jagsUIbasic": lambda fit, source: _convert_mcmc_list(fit["samples"], source),
    "rjags": lambda fit, source: _convert_bugs(fit["BUGSoutput"], source),
    "bugs": _convert_bugs,
    "draws_array": _convert_draws_array,
    "draws_df": _convert_draws_df,
    "draws_list": _convert_draws_list,
    "draws_matrix": _convert_draws_matrix,
    "draws_rvars": _convert_draws_rvars,
}
