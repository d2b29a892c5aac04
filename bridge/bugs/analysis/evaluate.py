"""Vectorised evaluation of expressions over all loop iterations. NaN marks an unknown value."""

import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.bugs.limits import MAX_VALUES
from bridge.bugs.syntax.tree import Call, Expression, Number, Variable

type NodeValues = Mapping[str, FloatArray]
type _Result = FloatArray | RaggedArray  # A plain array holds one value per iteration.
type _Function = Callable[..., Any]


def _import_special(name: str) -> _Function:
    return lambda *args: getattr(import_module("scipy.special"), name)(*args)


def _propagate_nan(function: _Function) -> _Function:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))


def _reshape_square(values: FloatArray) -> FloatArray:
    return values.reshape(2 * [round(len(values) ** 0.5)])


# JAGS' functions on arrays. A result is NaN wherever an argument is.
_TRIG_NAMES = [name + h for name in ("sin", "cos", "tan") for h in ("", "h")]
_UNARY: dict[str, _Function] = {
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "trunc", *_TRIG_NAMES)},
    **{arc + name: getattr(np, "arc" + name) for name in _TRIG_NAMES for arc in ("a", "arc")},
    **dict.fromkeys(("(", "cut"), operator.pos),
    "neg": operator.neg,
    "!": lambda x: 1 - np.sign(np.abs(x)),
    "step": lambda x: np.heaviside(x, 1),
    "round": lambda x: np.floor(x + 0.5),
    "logit": lambda x: np.log(x / (1 - x)),
    "ilogit": lambda x: 1 / (1 + np.exp(-x)),
    "cloglog": lambda x: np.log(-np.log(1 - x)),
    "icloglog": lambda x: 1 - np.exp(-np.exp(x)),
    "phi": _import_special("ndtr"),
    "probit": _import_special("ndtri"),
    "loggam": _import_special("gammaln"),
    "logfact": lambda x: _import_special("gammaln")(x + 1),
}
_BINARY: dict[str, _Function] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    **dict.fromkeys(("^", "pow"), _propagate_nan(operator.pow)),
    **dict.fromkeys(("==", "equals"), _propagate_nan(np.equal)),
    "pexp": lambda x, rate: -np.expm1(-rate * np.maximum(x, 0)),
    "!=": _propagate_nan(np.not_equal),
    "<": _propagate_nan(np.less),
    "<=": _propagate_nan(np.less_equal),
    ">": _propagate_nan(np.greater),
    ">=": _propagate_nan(np.greater_equal),
    "&&": _propagate_nan(np.logical_and),
    "||": _propagate_nan(np.logical_or),
}
_TERNARY: dict[str, _Function] = {
    "ifelse": lambda test, a, b: np.where(np.isnan(test + a + b), np.nan, np.where(test, a, b)),
    "pgamma": lambda x, shape, rate: _import_special("gammainc")(shape, rate * x),
}
_REDUCTIONS: dict[str, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0),
    "prod": (np.multiply, 1),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}
# Less common functions of whole vectors, applied one iteration at a time.
_VECTOR_FUNCTIONS: dict[str, _Function] = {
    "sd": lambda v: np.sqrt(((v - v.mean()) ** 2).sum() / (len(v) - 1)),
    "sort": np.sort,
    "rank": lambda v: v.argsort(kind="stable").argsort() + 1.0,
    "c": lambda *parts: np.concatenate(parts),
    "inverse": lambda v: np.linalg.inv(_reshape_square(v)),
    "logdet": lambda v: np.linalg.slogdet(_reshape_square(v))[1],
    "interp.lin": np.interp,
}
_VECTOR_NAMES = {*_REDUCTIONS, *_VECTOR_FUNCTIONS, "mean", "inprod", "length"}


class SizeLimitError(Exception):
    """Expanding a range would exceed a size limit."""


@dataclass(frozen=True, eq=False)
class IterationSpace:
    """The iterations of a loop nest. Each array in `counters` has shape (count,)."""

    count: int = 1
    counters: Mapping[str, FloatArray] = field(default_factory=dict)

    def __getitem__(self, rows: IntArray) -> IterationSpace:
        return IterationSpace(len(rows), {name: x[rows] for name, x in self.counters.items()})


class RaggedArray(NamedTuple):
    """One vector per iteration, concatenated. `values[k]` belongs to `iteration_index[k]`."""

    iteration_index: IntArray
    values: FloatArray


@np.errstate(all="ignore")
def evaluate_vector(
    expression: Expression, iterations: IterationSpace, values: NodeValues
) -> RaggedArray:
    """Return the values of `expression` in each iteration, in row-major order."""
    try:
        return _to_ragged(_evaluate(expression, iterations, values))
    except SizeLimitError:
        return _to_ragged(np.full(iterations.count, np.nan))


def evaluate_scalar(
    expression: Expression, iterations: IterationSpace, values: NodeValues
) -> FloatArray:
    """Return one value per iteration, or all NaN if `expression` is not a scalar."""
    return _to_scalar(evaluate_vector(expression, iterations, values), iterations.count)


def expand_ranges(start: FloatArray, stop: FloatArray, max_count: int = MAX_VALUES) -> RaggedArray:
    """Return ``start:stop`` for each iteration; a single NaN where a limit is unknown."""
    counts = np.nan_to_num(np.maximum(np.floor(stop - start + 1e-9) + 1, 0), nan=1, posinf=1e18)
    if counts.sum() > max_count:
        raise SizeLimitError
    rows, offsets = enumerate_repeats(counts.astype(np.int64))
    return RaggedArray(rows, (start + 0 * stop)[rows] + offsets)


def enumerate_repeats(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return the pairs (i, j) with ``0 <= j < counts[i]``, as two arrays."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


@np.errstate(all="ignore")
def evaluate_subscripts(
    variable: Variable, iterations: IterationSpace, values: NodeValues, expand_unknown: bool = False
) -> tuple[IntArray, FloatArray]:
    """Return the iteration index and subscripts, shape (dimensions, elements), of each element.

    With `expand_unknown`, an unknown subscript selects its whole dimension.
    """
    shape = values[variable.name].shape if variable.name in values else ()
    count, iteration_index = iterations.count, np.arange(iterations.count)
    columns: list[FloatArray] = []
    for axis, subscript in enumerate(variable.subscripts or (None,) * max(len(shape), 1)):
        size = shape[axis] if axis < len(shape) else np.nan if variable.subscripts else 1
        index = _evaluate(subscript, iterations, values) if subscript else np.full(count, np.nan)
        if not subscript or (expand_unknown and np.isnan(_to_ragged(index).values).any()):
            known = _to_scalar(index, count)
            index = expand_ranges(np.nan_to_num(known, nan=1), np.nan_to_num(known, nan=size))
        if isinstance(index, RaggedArray):
            rows, column = _take_vectors(index, iteration_index, count)
            iteration_index, columns = iteration_index[rows], [*(c[rows] for c in columns), column]
        else:
            columns.append(index[iteration_index])
    return iteration_index, np.array(columns)


@np.errstate(invalid="ignore")
def ravel_subscripts(subscripts: FloatArray, shape: tuple[int, ...]) -> IntArray:
    """Return the flat indices of 1-based `subscripts`; -1 where unknown or outside `shape`."""
    flat_index = np.full(subscripts.shape[1], -1)
    if len(subscripts) == len(shape):
        indices = subscripts.astype(np.int64)
        if np.array_equal(indices, subscripts):
            with suppress(ValueError):  # A subscript is out of range.
                return np.ravel_multi_index(tuple(indices - 1), shape)
        rounded = np.rint(subscripts)
        in_range = (rounded >= 1) & (rounded <= np.array(shape)[:, None])
        valid = (in_range & (abs(subscripts - rounded) < 1e-6)).all(axis=0)
        flat_index[valid] = np.ravel_multi_index(tuple(rounded[:, valid].astype(int) - 1), shape)
    return flat_index


def get_elementwise_function(call: Call) -> _Function | None:
    name, arity = call.name, len(call.args)
    if name in _BINARY and arity > 2:
        return lambda *operands: reduce(_BINARY[name], operands)
    return {1: _UNARY, 2: _BINARY, 3: _TERNARY}.get(arity, {}).get(name)


def _to_ragged(result: _Result) -> RaggedArray:
    return result if isinstance(result, tuple) else RaggedArray(np.arange(len(result)), result)


def _squeeze_result(result: _Result, count: int) -> _Result:
    """Return a plain array if each of the `count` iterations has exactly one value."""
    if not isinstance(result, RaggedArray):
        return result
    return result.values if np.array_equal(result.iteration_index, np.arange(count)) else result


def _to_scalar(result: _Result, count: int) -> FloatArray:
    result = _squeeze_result(result, count)
    return np.full(count, np.nan) if isinstance(result, RaggedArray) else result


def _take_vectors(array: RaggedArray, indices: IntArray, count: int) -> RaggedArray:
    """Return the vectors at `indices`, which may repeat, from an `array` of `count` vectors."""
    lengths = np.bincount(array.iteration_index, minlength=count)
    if lengths[indices].sum() > MAX_VALUES:
        raise SizeLimitError
    rows, offsets = enumerate_repeats(lengths[indices])
    return RaggedArray(rows, array.values[(np.cumsum(lengths) - lengths)[indices[rows]] + offsets])


def _evaluate(expression: Expression, iterations: IterationSpace, values: NodeValues) -> _Result:
    count = iterations.count
    if isinstance(expression, Number):
        return np.full(count, float(expression.text))
    if isinstance(expression, Variable):
        return _evaluate_variable(expression, iterations, values)
    name, arity = expression.name, len(expression.args)
    if arity and name in _VECTOR_NAMES:
        return _evaluate_vector_call(expression, iterations, values)
    args = [_evaluate(arg, iterations, values) for arg in expression.args]
    if name == ":":
        return expand_ranges(_to_scalar(args[0], count), _to_scalar(args[1], count))
    function = get_elementwise_function(expression)
    return _apply_elementwise(function, args, count) if function else np.full(count, np.nan)


def _evaluate_variable(
    variable: Variable, iterations: IterationSpace, values: NodeValues
) -> _Result:
    if not variable.subscripts and variable.name in iterations.counters:
        return iterations.counters[variable.name]
    array = values.get(variable.name)
    if array is None or (array.size == 1 and not variable.subscripts):
        return np.full(iterations.count, np.nan if array is None else array.item())
    iteration_index, subscripts = evaluate_subscripts(variable, iterations, values)
    flat_index = ravel_subscripts(subscripts, array.shape)
    elements = np.where(flat_index < 0, np.nan, array.ravel()[flat_index])
    return _squeeze_result(RaggedArray(iteration_index, elements), iterations.count)


def _apply_elementwise(function: _Function, args: list[_Result], count: int) -> _Result:
    indices = [arg.iteration_index for arg in args if isinstance(arg, RaggedArray)]
    if not indices:
        return function(*args)
    if not all(np.array_equal(index, indices[0]) for index in indices):
        return np.full(count, np.nan)
    operands = [arg.values if isinstance(arg, RaggedArray) else arg[indices[0]] for arg in args]
    return RaggedArray(indices[0], function(*operands))


def _evaluate_vector_call(call: Call, iterations: IterationSpace, values: NodeValues) -> _Result:
    """Evaluate `call` once per distinct value of its counters, so that ``mean(x[])`` is O(n)."""
    group_index = np.zeros(iterations.count, np.int64)
    for name in sorted(call.names & iterations.counters.keys()):
        codes = np.unique(iterations.counters[name], return_inverse=True)[1]
        group_index = np.unique(group_index * iterations.count + codes, return_inverse=True)[1]
    distinct = iterations[np.unique(group_index, return_index=True)[1]]
    args = [_to_ragged(_evaluate(arg, distinct, values)) for arg in call.args]
    results = _to_ragged(_apply_vector_function(call.name, args, distinct.count))
    return _squeeze_result(_take_vectors(results, group_index, distinct.count), iterations.count)


def _apply_vector_function(name: str, args: list[RaggedArray], count: int) -> _Result:
    if name == "inprod":
        products = _apply_elementwise(lambda *x: reduce(np.multiply, x), [*args], count)
        name, args = "sum", [_to_ragged(products)]
    lengths = np.bincount(args[0].iteration_index, minlength=count).astype(float)
    if name == "length":
        return np.where(np.isnan(_to_scalar(args[0], count)) & (lengths == 1), np.nan, lengths)
    if name == "mean":
        return np.bincount(*args[0], minlength=count) / lengths
    if name in _REDUCTIONS:
        function, identity = _REDUCTIONS[name]
        reduced = np.full(count, float(identity))
        for arg in args:
            function.at(reduced, *arg)
        return reduced
    split_args = [np.split(x, np.searchsorted(index, np.arange(1, count))) for index, x in args]
    try:
        results = [
            np.ravel(_VECTOR_FUNCTIONS[name](*vectors)) + 0 * sum(x.sum() for x in vectors)
            for vectors in zip(*split_args, strict=True)
        ]
        rows = np.repeat(np.arange(count), [len(result) for result in results])
        return RaggedArray(rows, np.concatenate(results))
    except ValueError, TypeError:  # Incompatible arguments, which JAGS reports.
        return np.full(count, np.nan)
