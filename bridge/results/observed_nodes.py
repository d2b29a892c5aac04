"""ArviZ's data groups for a run of a BUGS model, from its code and its stored draws."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.bugs.analysis.evaluate import evaluate_subscripts, ravel_subscripts
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.distributions import get_distribution
from bridge.bugs.jags_lowering.translation import translate_model
from bridge.bugs.lowering.bounds import CONSTRAINT_KIND
from bridge.bugs.native_lowering import build_native_graph
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.bugs.syntax.tree import Call, Variable, find_reachable
from bridge.engines.jags.program import Program
from bridge.errors import InputError, Option
from bridge.formatting import format_list
from bridge.parameter_keys import split_element
from bridge.posterior.draws import Draws
from bridge.results.data_groups import DataVariable, add_data_groups
from bridge.results.reproduction import map_monitored_names
from bridge.results.run import BugsSource

# An observation of these constrains latent nodes, whose densities would have to be integrated.
_OBSERVABLE_FUNCTIONS = frozenset(["dinterval", "dround", "dsum", "sum"])
# The constant observation by which each of these adds an arbitrary factor to the posterior.
_DUMMY_VALUES = {"dpois": 0, "dexp": 0, "dbern": 1}

type _StoredElements = Mapping[str, Mapping[int, str]]
"""By array and flat index, the name of each element in the draws."""


def add_run_groups(
    tree: xr.DataTree, source: BugsSource | None, program: Program | None, draws: Draws
) -> xr.DataTree:
    """Return `tree` with a variable per observed node, or warn of why it cannot have them.

    The nodes are those of `source` if there is one, and otherwise those of `program`.
    """
    assert (model := source or program)
    try:
        file = read_model(model.code)
        inputs = load_inputs(file, dict(model.data))
        translation = translate_model(
            file, inputs, "bugs" if source else "jags", with_deviance=False
        )
        renamed = translation.renamed_nodes
        if program and not source:
            parameters = map_monitored_names(program, draws)
        else:
            stems = {name: split_element(name)[0] for name in draws.names}
            parameters = {renamed.get(s, s) + n.removeprefix(s): n for n, s in stems.items()}
        if translation.neutral and translation.neutral.context.factor_names & {
            relation.target.name for relation in translation.neutral.relations
        }:
            raise InputError("A density had to be split into factors, as the run's rewrites say.")
        graph = build_native_graph(translation)
        variables = _describe_variables(graph, _locate_stored_elements(graph, parameters), draws)
    except InputError as error:
        warnings.warn(f"The datatree has the posterior only. {error}", stacklevel=1)
        return tree
    user_names = {name: user_name for user_name, name in renamed.items()}
    variables = {user_names.get(name, name): each for name, each in variables.items()}
    return add_data_groups(tree, variables) if variables else tree


def _describe_variables(
    graph: ModelGraph, stored: _StoredElements, draws: Draws
) -> dict[str, DataVariable]:
    variables, statements = {}, defaultdict(list)
    stochastic = [s for s in graph.statements if s.relation.stochastic]
    stochastic = [each for each in stochastic if not each.relation.in_data_block]
    is_data, indicators = _find_data_elements(graph, stochastic)
    for statement in stochastic:
        is_row_data = is_data[statement.name].flat[statement.get_flat_indices(graph.values)]
        if statement not in indicators and is_row_data.any():
            _check_likelihood(graph, statement, is_row_data)
            statements[statement.name].append(statement)
    for name, group in statements.items():
        parts = (_find_data_indices(graph, each, is_data[name]) for each in group)
        elements, terms = (np.unique(np.concatenate(each)) for each in zip(*parts, strict=True))
        limits = [each for each in indicators if _get_censored_name(each) == name]
        parents = {
            each: stored[each] for each in _find_stored_parents(graph, group, limits, stored)
        }
        evaluate = partial(_evaluate_node, graph, parents, draws, name)
        values = graph.values[name]
        observed, template = (_label_elements(name, values, each) for each in (elements, terms))
        if all(map(_is_discrete, group)) and (observed % 1 == 0).all():
            observed = observed.astype(np.int64)
        variables[name] = DataVariable(
            observed,
            template,
            partial(evaluate, terms, template.shape, False),
            partial(evaluate, elements, observed.shape, True),
        )
    return variables


def _is_discrete(statement: ExpandedStatement) -> bool:
    distribution = get_distribution(statement.relation)
    return bool(distribution and distribution.discrete)


def _get_censored_name(statement: ExpandedStatement) -> str | None:
    """Return the array of the x in ``dinterval(x, limits)``, or None for another statement."""
    match statement.relation.distribution:
        case Call("dinterval", (Variable(name, _), _)):
            return name
    return None


def _find_data_elements(
    graph: ModelGraph, statements: list[ExpandedStatement]
) -> tuple[dict[str, BoolArray], list[ExpandedStatement]]:
    """Return a mask per array of its observed or censored elements, and the dinterval statements.

    Those are the ones that only censor a node which informs nothing else.
    """
    values, indicators, logical_parents = graph.values, [], _list_logical_parents(graph)
    masks = {each.name: ~np.isnan(values[each.name]) for each in statements}
    for statement in statements:
        relation, name = statement.relation, _get_censored_name(statement)
        indices = statement.get_flat_indices(values)
        if _is_censored_data(graph, statement):
            masks[statement.name].flat[indices] = True
        if name not in masks or not (is_observed := masks[statement.name].flat[indices]).any():
            continue
        children = [each for each in statements if _get_censored_name(each) != name]
        inputs = {each for child in children for each in child.relation.input_names}
        node = relation.distribution.args[0]
        assert isinstance(node, Variable)
        rows, subscripts = evaluate_subscripts(node, statement.iterations, values)
        targets = ravel_subscripts(subscripts, values[name].shape)
        is_distinct = len(np.unique(targets)) == len(targets) and targets.min() >= 0
        if is_distinct and name not in inputs | find_reachable(inputs, logical_parents):
            masks[name].flat[targets[statement.find_defining_iterations(is_observed)[rows]]] = True
            indicators.append(statement)
    return masks, indicators


def _is_censored_data(graph: ModelGraph, statement: ExpandedStatement) -> bool:
    """Return whether the missing elements of `statement` are censored, and no bounded prior."""
    bound, name = statement.relation.censoring, statement.name
    if not bound or bound.kind == CONSTRAINT_KIND:
        return False
    if name not in graph.informed_names:
        return name in graph.data or any(limit.names for limit in bound.children)
    if name in graph.data and np.isnan(statement.read_values(graph.values)).any():
        raise InputError(f"The censored values of {name} inform other nodes.")
    return False


def _list_logical_parents(graph: ModelGraph) -> dict[str, set[str]]:
    """Return the arrays that each array's formulas read."""
    parents: dict[str, set[str]] = defaultdict(set)
    for relation in graph.model.relations:
        if not relation.stochastic:
            parents[relation.target.name] |= relation.input_names
    return parents


def _check_likelihood(graph: ModelGraph, statement: ExpandedStatement, is_data: BoolArray) -> None:
    distribution = statement.relation.distribution.name
    if distribution in _OBSERVABLE_FUNCTIONS:
        raise InputError(f"The observations of {distribution} have no pointwise term here.")
    values = statement.read_values(graph.values)
    if len(values) > statement.iterations.count and np.isnan(values[is_data]).any():
        raise InputError(f"The censored vectors {statement.name} have no pointwise term.")
    observed = values[~np.isnan(values)]
    if observed.size and (observed == _DUMMY_VALUES.get(distribution, np.nan)).all():
        raise InputError(f"{statement.name} is a zeros or ones trick, not an observation.")


def _locate_stored_elements(graph: ModelGraph, parameters: Mapping[str, str]) -> _StoredElements:
    """`parameters` gives the name in the draws of each element of `graph` that is stored."""
    stored: dict[str, dict[int, str]] = defaultdict(dict)
    for element, parameter in parameters.items():
        name, subscript = split_element(element)
        if (values := graph.values.get(name)) is not None:
            index = [int(text) - 1 for text in subscript.split(",")] if subscript else None
            stored[name][int(np.ravel_multi_index(index, values.shape)) if index else 0] = parameter
    return stored


def _find_data_indices(
    graph: ModelGraph, statement: ExpandedStatement, is_data: BoolArray
) -> tuple[IntArray, IntArray]:
    """Return the flat indices of the elements in `is_data`, and the lowest of each such node."""
    indices = statement.get_flat_indices(graph.values)
    is_observed = is_data.flat[indices]
    lowest = np.full(statement.iterations.count, indices.max())
    np.minimum.at(lowest, statement.iteration_index, indices)
    return indices[is_observed], lowest[statement.iteration_index[is_observed]]


def _find_stored_parents(
    graph: ModelGraph,
    statements: list[ExpandedStatement],
    indicators: list[ExpandedStatement],
    stored: _StoredElements,
) -> list[str]:
    """Return the stored arrays that determine `statements` and the limits in `indicators`."""
    own_name, logical_parents = statements[0].name, _list_logical_parents(graph)
    inputs = {name for each in statements for name in each.relation.input_names}
    inputs |= {name for each in indicators for name in each.relation.input_names} - {own_name}

    def is_stored(name: str, mask: BoolArray | bool) -> bool:
        return set(np.flatnonzero(mask)) <= set(stored.get(name, ()))

    # A stored logical node stands in for the nodes that it is computed from.
    edges = {
        name: parents
        for name, parents in logical_parents.items()
        if not is_stored(name, graph.unknown_masks.get(name, False))
    }
    required = inputs | find_reachable(inputs, edges)
    if any(_has_partly_observed_node(graph, each) for each in statements):
        required.add(own_name)
    if missing := [n for n in required if not is_stored(n, graph.unobserved_masks.get(n, False))]:
        raise InputError(
            t"The likelihood of {own_name} needs the draws of {format_list(sorted(missing))}. "
            t"Run again, and name them too in {Option('monitor')}."
        )
    # Simplification can bypass a logical node, so its own parents are given too.
    return sorted((required | find_reachable(inputs, logical_parents)) & stored.keys())


def _has_partly_observed_node(graph: ModelGraph, statement: ExpandedStatement) -> bool:
    is_missing = np.isnan(statement.read_values(graph.values))
    find_nodes = statement.find_defining_iterations
    return bool((find_nodes(is_missing) & find_nodes(~is_missing)).any())


def _label_elements(name: str, values: FloatArray, indices: IntArray) -> xr.DataArray:
    """Return the elements at the flat `indices`, as one labelled axis unless they are all."""
    if len(indices) == values.size:
        axes = {
            f"{name}_dim_{i}": np.arange(1, n + 1)
            for i, n in enumerate(np.atleast_1d(values).shape)
        }
        return xr.DataArray(np.atleast_1d(values), axes, list(axes))
    subscripts = np.transpose(np.unravel_index(indices, values.shape)) + 1
    labels = (
        subscripts[:, 0] if values.ndim == 1 else [",".join(map(str, row)) for row in subscripts]
    )
    return xr.DataArray(values.ravel()[indices], {f"{name}_dim_0": labels})


def _evaluate_node(
    graph: ModelGraph,
    parents: _StoredElements,
    draws: Draws,
    name: str,
    indices: IntArray,
    shape: tuple[int, ...],
    replicates: bool,
) -> FloatArray:
    from bridge.engines.native.compiler.pointwise import evaluate_observed_node

    stored = {
        array: (np.array(list(elements), np.int64), draws.select(elements.values()).values)
        for array, elements in (parents or {name: {}}).items()
    }
    values = evaluate_observed_node(graph, stored, name, indices, replicates)
    return values.reshape(*values.shape[:2], *shape)
