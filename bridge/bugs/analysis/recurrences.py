"""Sequential evaluation of logical recurrences, in time linear in their length."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.evaluate import IterationSpace
from bridge.bugs.syntax.tree import Call, Expression, Variable, find_nodes

type _Evaluator = Callable[[int], FloatArray | np.float64]
"""Returns the value of an expression in one iteration."""
type _Step = Callable[[int], list[tuple[str, int]]]
"""Runs one iteration, and returns the name and flat index of each element that it assigned."""


class Assignment(NamedTuple):
    """``name <- formula``. Iteration `iteration_index[k]` defines element `flat_indices[k]`."""

    name: str
    formula: Expression
    iterations: IterationSpace
    iteration_index: IntArray
    flat_indices: IntArray


class _PendingElementError(Exception):
    """An element, whose name and flat index are ``args``, was read before its assignment."""


@np.errstate(all="ignore")
def evaluate_recurrence(
    assignments: Sequence[Assignment], values: Mapping[str, FloatArray]
) -> None:
    """Assign in place each element of `assignments` that follows from `values` and the others."""
    pending = {each.name: values[each.name].reshape(-1) for each in assignments}
    try:
        steps = [_compile_assignment(each, values, pending) for each in assignments]
    except evaluate.SizeLimitError:
        return
    stack = [
        (step, row)
        for row in reversed(range(max(each.iterations.count for each in assignments)))
        for step, each in zip(steps[::-1], assignments[::-1], strict=True)
        if row < each.iterations.count
    ]
    waiting: dict[tuple[str, int], list[tuple[_Step, int]]] = defaultdict(list)
    while stack:
        step, row = task = stack.pop()
        try:
            for element in step(row):
                stack += waiting.pop(element, ())
        except _PendingElementError as error:
            waiting[error.args].append(task)


def _compile_assignment(
    assignment: Assignment, values: Mapping[str, FloatArray], pending: Mapping[str, FloatArray]
) -> _Step:
    name, formula, iterations, iteration_index, flat_indices = assignment
    evaluate_row, array = _compile_expression(formula, iterations, values, pending), pending[name]
    offsets, targets = _find_offsets(iteration_index, iterations), flat_indices.tolist()

    def assign_row(row: int) -> list[tuple[str, int]]:
        indices, result = targets[offsets[row] : offsets[row + 1]], evaluate_row(row)
        assigned = []
        if result.size == len(indices):
            for index, value in zip(indices, result.flat, strict=True):
                if math.isnan(array[index]) and not math.isnan(value):
                    array[index] = value
                    assigned.append((name, index))
        return assigned

    return assign_row


def _compile_expression(
    expression: Expression,
    iterations: IterationSpace,
    values: Mapping[str, FloatArray],
    pending: Mapping[str, FloatArray],
) -> _Evaluator:
    """Each part of `expression` that reads no `pending` array is evaluated once, vectorised."""
    names = pending.keys() - iterations.counters.keys()
    if names.isdisjoint(expression.names):
        return _index_by_row(*evaluate.evaluate_vector(expression, iterations, values), iterations)
    if isinstance(expression, Call) and (function := evaluate.get_elementwise_function(expression)):
        args = [_compile_expression(arg, iterations, values, pending) for arg in expression.args]

        def apply_function(row: int) -> FloatArray:
            try:
                return function(*[evaluate_row(row) for evaluate_row in args])
            except ValueError:  # Vectors of unequal lengths, which the engine reports.
                return np.array(np.nan)

        return apply_function
    variables = [each for each in find_nodes(Variable, [expression]) if each.name in names]
    readers = [_compile_read(each, iterations, values) for each in variables]
    if variables == [expression]:
        return readers[0]

    def evaluate_after_reads(row: int) -> FloatArray:
        for read_elements in readers:
            read_elements(row)
        return evaluate.evaluate_vector(expression, iterations[np.array([row])], values).values

    return evaluate_after_reads


def _compile_read(
    variable: Variable, iterations: IterationSpace, values: Mapping[str, FloatArray]
) -> _Evaluator:
    rows, subscripts = evaluate.evaluate_subscripts(variable, iterations, values)
    flat_indices = evaluate.ravel_subscripts(subscripts, values[variable.name].shape)
    array = values[variable.name].reshape(-1)
    offsets, indices = _find_offsets(rows, iterations), flat_indices.tolist()

    def read_elements(row: int) -> FloatArray:
        selected = indices[offsets[row] : offsets[row + 1]]
        for index in selected:
            if index < 0:
                return np.array(np.nan)
            if math.isnan(array[index]):
                raise _PendingElementError(variable.name, index)
        return array[selected[0] if len(selected) == 1 else selected]

    return read_elements


def _index_by_row(rows: IntArray, result: FloatArray, iterations: IterationSpace) -> _Evaluator:
    if np.array_equal(rows, np.arange(iterations.count)):
        return result.__getitem__
    offsets = _find_offsets(rows, iterations)
    return lambda row: result[offsets[row] : offsets[row + 1]]


def _find_offsets(iteration_index: IntArray, iterations: IterationSpace) -> list[int]:
    return np.searchsorted(iteration_index, np.arange(iterations.count + 1)).tolist()
