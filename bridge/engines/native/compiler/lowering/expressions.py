"""Lower an expression to graph nodes, for all iterations of its loops at once."""

import math
from collections.abc import Iterator

import numpy as np

from bridge.arrays import IntArray
from bridge.bugs.analysis.evaluate import IterationSpace, evaluate_scalar
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.syntax.printer import format_expression
from bridge.bugs.syntax.tree import Call, Expression, Number, Variable, find_nodes
from bridge.engines.native.compiler.density import ArgumentError
from bridge.engines.native.compiler.ir.graph import Graph, Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.ir.storage import NONE
from bridge.engines.native.compiler.library.functions import apply_function
from bridge.engines.native.compiler.library.shapes import drop_unit_axes

_PENDING = -2  # An element that a statement defines, and that nothing has read yet.


def _find_distinct_rows(columns: list[np.ndarray]) -> tuple[IntArray, IntArray]:
    """Return the first row of each distinct combination, and each row's combination."""
    key = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = np.unique(column, return_inverse=True)[1]
        _, first_rows, key = np.unique(key * len(key) + codes, True, True)
    return first_rows, key


class ExpressionLowerer:
    """The node of each array element. One that is read before its statement is a placeholder.

    Attributes
    ----------
    line
        The line of the statement being lowered, which a failed subscript check reports.
    """

    def __init__(self, graph: Graph, model: ModelGraph) -> None:
        self.graph, self.model, self.line = graph, model, 0
        self.arrays: dict[str, IntArray] = {}
        self.placeholders: list[tuple[Tensor, Tensor]] = []
        for name in sorted(model.model.names & model.values.keys()):
            values = model.values[name]
            self.arrays[name] = np.full(values.shape, NONE)
            self.arrays[name][~np.isnan(values)] = graph.convert(values[~np.isnan(values)]).ids
        for statement in model.statements:
            ids, indices = (
                self.arrays[statement.name].flat,
                statement.get_flat_indices(model.values),
            )
            ids[indices] = np.where(ids[indices] == NONE, _PENDING, ids[indices])

    def split_iterations(self, statement: ExpandedStatement) -> Iterator[IterationSpace]:
        """Yield the iterations in groups, within which each range has one length."""
        relation, iterations = statement.relation, statement.iterations
        limits = [limit for bound in relation.bounds for limit in bound.children]
        calls = find_nodes(Call, [relation.target, relation.value, *limits])
        lengths = [self._measure_range(call, iterations)[1] for call in calls if call.name == ":"]
        if not (lengths := [each for each in lengths if np.ptp(each)]):
            yield iterations
            return
        key = _find_distinct_rows(lengths)[1]
        order = np.argsort(key, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(key[order])) + 1):
            yield iterations[rows]

    def _measure_range(self, call: Call, iterations: IterationSpace) -> tuple[np.ndarray, IntArray]:
        start, stop = (evaluate_scalar(arg, iterations, self.model.values) for arg in call.args)
        if not np.isfinite(start + stop).all():
            raise ArgumentError(f"the data do not determine the range {format_expression(call)}")
        return start, np.maximum(np.floor(stop - start + 1e-9) + 1, 0).astype(np.int64)

    def _expand_range(self, call: Call, iterations: IterationSpace) -> np.ndarray:
        start, lengths = self._measure_range(call, iterations)
        return (start if np.ptp(start) else start[:1])[:, None] + np.arange(lengths[0])

    def lower(self, expression: Expression, iterations: IterationSpace) -> Tensor:
        """Return the value, shape (1 or iterations.count, *value_shape)."""
        names = sorted(expression.names & iterations.counters.keys())
        if not names:
            iterations = IterationSpace()
        elif len(names) < len(iterations.counters) and isinstance(expression, Call):
            counters = {name: iterations.counters[name] for name in names}
            first_rows, key = _find_distinct_rows(list(counters.values()))
            result = self.lower(expression, IterationSpace(iterations.count, counters)[first_rows])
            return result if len(result) == 1 else result[key]
        if isinstance(expression, Number):
            return self.graph.convert([float(expression.text)])
        if isinstance(expression, Variable):
            return drop_unit_axes(self._lower_variable(expression, iterations))
        if expression.name == ":":
            return drop_unit_axes(self.graph.convert(self._expand_range(expression, iterations)))
        args = [self.lower(arg, iterations) for arg in expression.args]
        return drop_unit_axes(apply_function(expression.name, args))

    def _lower_subscript(
        self, subscript: Expression | None, size: int, iterations: IterationSpace
    ) -> np.ndarray | Tensor:
        """Return shape (rows, length): numbers, or nodes if any depends on an unknown."""
        if subscript is None:
            return np.arange(1.0, size + 1)[None]
        if isinstance(subscript, Call) and subscript.name == ":":
            return self._expand_range(subscript, iterations)
        if not subscript.names & iterations.counters.keys():
            iterations = IterationSpace()
        if not np.isnan(known := evaluate_scalar(subscript, iterations, self.model.values)).any():
            return known[:, None]
        nodes = self.lower(subscript, iterations)
        nodes = nodes.rearrange(np.reshape, (len(nodes), -1))
        return nodes if np.isnan(known := nodes.get_constants()).any() else known

    def find_elements(
        self, variable: Variable, iterations: IterationSpace
    ) -> tuple[IntArray, Tensor | None]:
        """Return flat indices, shape (rows, *lengths, candidates), and which candidate is meant."""
        if variable.name not in self.arrays:
            raise ArgumentError(f"{variable.name} has no value")
        shape = self.arrays[variable.name].shape or (1,)
        subscripts = variable.subscripts or (None,) * len(shape)
        if len(subscripts) != len(shape):
            raise ArgumentError(
                f"{format_expression(variable)} has {len(subscripts)} subscripts, and "
                f"{variable.name} has {len(shape)}"
            )
        indices, choice = np.zeros((1,) * (len(shape) + 2), np.int64), None
        for axis, (subscript, size) in enumerate(zip(subscripts, shape, strict=True)):
            index, stride = (
                self._lower_subscript(subscript, size, iterations),
                math.prod(shape[axis + 1 :]),
            )
            aligned = (len(index), *(index.shape[1] if k == axis else 1 for k in range(len(shape))))
            if isinstance(index, Tensor):
                checked = self.graph.apply(Op.CHECK_INDEX, index, size, value=self.line)
                offset = checked.rearrange(np.reshape, aligned)
                choice = offset if choice is None else choice * size + offset
                indices = indices[..., None] + stride * np.arange(size)
                indices = indices.reshape(*indices.shape[:-2], -1)
                continue
            rounded = np.rint(index)
            if (
                is_invalid := (rounded < 1) | (rounded > size) | (abs(index - rounded) > 1e-6)
            ).any():
                raise ArgumentError(
                    f"{format_expression(variable)} has the subscript {index[is_invalid][0]:g}, "
                    f"which is not a whole number from 1 to {size}"
                )
            indices = indices + stride * (rounded.astype(np.int64) - 1).reshape(*aligned, 1)
        return indices, choice

    def _lower_variable(self, variable: Variable, iterations: IterationSpace) -> Tensor:
        if not variable.subscripts and variable.name in iterations.counters:
            return self.graph.convert(iterations.counters[variable.name])
        indices, choice = self.find_elements(variable, iterations)
        ids = self.arrays[variable.name].reshape(-1)
        if len(pending := np.unique(indices[ids[indices] == _PENDING])):
            ids[pending] = self.graph.create_distinct(Op.PLACEHOLDER, pending.shape).ids
        if choice is not None:
            candidates = self.graph.where(
                ids[indices] == NONE, math.nan, Tensor(self.graph, ids[indices])
            )
            return self.graph.reduce(Op.TABLE, candidates).apply(Op.LOOKUP, choice)
        if (is_undefined := ids[indices] == NONE).any():
            element = self.model.format_element(variable.name, int(indices[is_undefined][0]))
            raise ArgumentError(f"{element} has no value")
        return Tensor(self.graph, ids[indices[..., 0]])

    def find_undefined(self, name: str, indices: IntArray) -> np.ndarray:
        """Return a mask of the elements that neither the data nor a lowered statement define."""
        ids = self.arrays[name].reshape(-1)[indices]
        return (ids < 0) | (
            Tensor(self.graph, np.maximum(ids, 0)).get_field("op") == Op.PLACEHOLDER
        )

    def get_elements(self, name: str, indices: IntArray | None = None) -> Tensor:
        """Return the elements at the flat `indices`, or the array, with NaN where undefined."""
        ids = self.arrays[name] if indices is None else self.arrays[name].reshape(-1)[indices]
        return self.graph.where(ids < 0, math.nan, Tensor(self.graph, ids))

    def define_elements(self, name: str, indices: IntArray, nodes: Tensor) -> None:
        """Set those of the elements at the flat `indices` that are still undefined."""
        is_new, ids = self.find_undefined(name, indices), self.arrays[name].reshape(-1)
        indices, nodes = indices[is_new], nodes.broadcast_to(is_new.shape)[is_new]
        if (was_read := ids[indices] >= 0).any():
            self.placeholders.append((Tensor(self.graph, ids[indices[was_read]]), nodes[was_read]))
        ids[indices] = nodes.ids

    def resize_array(self, name: str, shape: tuple[int, ...]) -> None:
        """Give an array that is defined with no subscripts the shape of its value."""
        if shape and self.arrays[name].size == 1 and self.arrays[name].item() == _PENDING:
            self.arrays[name] = np.full(shape, _PENDING)
