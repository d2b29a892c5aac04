"""The pass that reshapes array arguments.

BUGS passes every array as a flat vector in row-major order, so it accepts any shape with the
right element count. JAGS flattens in column-major order, or rejects another shape.
"""

from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax import tree
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Expression, Loop, Number, Relation, Variable
from bridge.errors import Message

_ONE = Number("1")
# The dimension count that JAGS requires of the result and of each argument; 0 for any.
_SIGNATURES = {
    "inprod": (0, (1, 1)),
    "interp.lin": (0, (0, 1, 1)),
    "sort": (1, (0,)),
    "inverse": (2, (2,)),
    "logdet": (0, (2,)),
    "dcat": (0, (1,)),
    "dmulti": (1, (1, 0)),
    "ddirch": (1, (1,)),
    "ddirich": (1, (1,)),
    "dmnorm": (1, (1, 2)),
    "dmt": (1, (1, 2, 0)),
    "dwish": (2, (2, 0)),
}
_FLATTENED_BY_JAGS = frozenset(["inprod", "interp.lin", "dcat", "dmulti", "ddirch", "ddirich"])


def is_range(subscript: Expression | None) -> bool:
    return subscript is None or (isinstance(subscript, Call) and subscript.name == ":")


def get_extents(array: Variable, context: RewriteContext) -> dict[int, Expression]:
    """Return the length of each axis of `array` whose subscript is a range or is empty."""
    shape = context.values[array.name].shape if array.name in context.values else ()
    extents = {}
    for axis, subscript in enumerate(array.subscripts):
        if not is_range(subscript):
            continue
        if subscript:
            start, stop = subscript.children
            extents[axis] = stop if start == _ONE else expand_formula("b - a + 1", start, stop)
        elif len(shape) == len(array.subscripts):
            extents[axis] = tree.build_number(shape[axis])
        else:
            subscripts = tuple(None if i == axis else _ONE for i in range(len(array.subscripts)))
            extents[axis] = Call("length", (Variable(array.name, subscripts),))
    return extents


def select_element(array: Variable, position: Expression, context: RewriteContext) -> Variable:
    """Return the element of `array` at the 1-based `position` in row-major order."""
    subscripts = list(array.subscripts or (None,))
    extents = get_extents(replace(array, subscripts=tuple(subscripts)), context)
    for axis in reversed(extents):
        offset = position
        if axis != min(extents):
            row = expand_formula("trunc((a - 1) / b)", position, extents[axis])
            offset = expand_formula("a - b * c", position, extents[axis], row)
            position = expand_formula("a + 1", row)
        start = subscript.children[0] if (subscript := subscripts[axis]) else _ONE
        subscripts[axis] = offset if start == _ONE else expand_formula("a + b - 1", start, offset)
    return Variable(array.name, tuple(subscripts))


def rewrite_array_arguments(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    return [new for old in relations for new in _ArrayRewriter(old, context).rewrite_relation()]


@dataclass
class _ArrayRewriter:
    """Rewrites one `relation`; `added` collects the relations that define its auxiliary nodes."""

    relation: Relation
    context: RewriteContext
    added: list[Relation] = field(default_factory=list)

    def rewrite_relation(self) -> list[Relation]:
        relation = replace(self.relation, value=self._rewrite_expression(self.relation.value))
        relation = self._reshape_target(relation)
        return [*self.added, relation]

    def _rewrite_expression(self, expression: Expression) -> Expression:
        call = tree.map_children(expression, self._rewrite_expression)
        if not isinstance(call, Call) or call.name not in _SIGNATURES:
            return call
        match call:
            case Call("inverse", (Variable() as matrix, row, column)):
                self._record_rewrite(t"{call} is one element of the inverse.")
                inverse = self._create_array("inverse", matrix, 2)
                self._add_definition(inverse, self._rewrite_expression(Call("inverse", (matrix,))))
                return replace(inverse, subscripts=(*inverse.subscripts[:-2], row, column))
            case Call("inverse" | "logdet", (Variable() as matrix,)) if self._is_asymmetric(matrix):
                return Call(call.name, (self._mirror_triangle(matrix, "upper"),))
            case Call("dmnorm", (mean, Variable() as matrix)) if self._is_asymmetric(matrix):
                call = Call("dmnorm", (mean, self._mirror_triangle(matrix, "lower")))
            case Call("inprod", (first, second)) if self._has_same_order(first, second):
                return call
        dimension_counts = _SIGNATURES[call.name][1]
        if len(dimension_counts) != len(call.args):
            return call
        arguments = [
            self._reshape_argument(argument, count, changes_meaning=call.name in _FLATTENED_BY_JAGS)
            for argument, count in zip(call.args, dimension_counts, strict=True)
        ]
        call = Call(call.name, tuple(arguments))
        return self._extrapolate_below_grid(call) if call.name == "interp.lin" else call

    def _record_rewrite(self, text: Message, changes_meaning: bool = False) -> None:
        self.context.record_rewrite(self.relation, text, changes_meaning)

    def _evaluate(self, expression: Expression) -> np.ndarray:
        return self.context.evaluate(expression, self.relation.loops)

    def _get_shape(self, array: Variable) -> list[Expression]:
        """Return the extents of `array`, without those that are always 1, which JAGS drops."""
        extents = get_extents(array, self.context).values()
        return [extent for extent in extents if not (self._evaluate(extent) == 1).all()]

    def _count_elements(self, array: Variable) -> Expression:
        extents = get_extents(array, self.context).values() or [_ONE]
        return reduce(lambda left, right: Call("*", (left, right)), extents)

    def _should_reshape(self, array: Variable, dimension_count: int) -> bool:
        if dimension_count == 0 or sum(map(is_range, array.subscripts)) in (0, dimension_count):
            return False
        return len(self._get_shape(array)) not in (0, dimension_count)

    def _has_same_order(self, first: Expression, second: Expression) -> bool:
        """Return whether flattening by row and by column pair the same elements."""
        if not (isinstance(first, Variable) and isinstance(second, Variable)):
            return True  # BUGS takes only nodes, so this is JAGS code.
        if all(sum(map(is_range, array.subscripts)) < 2 for array in (first, second)):
            return True
        shapes = self._get_shape(first), self._get_shape(second)
        return len(shapes[0]) == len(shapes[1]) and all(
            left == right or np.array_equal(self._evaluate(left), self._evaluate(right))
            for left, right in zip(*shapes, strict=True)
        )

    def _create_array(self, role: str, source: Variable, dimension_count: int) -> Variable:
        """Return a new vector or square matrix per iteration, with as many elements as `source`."""
        extent = self._count_elements(source)
        if dimension_count == 2:
            extents = list(get_extents(source, self.context).values())
            is_square = len(extents) == 2 and extents[0] == extents[1]
            extent = extents[0] if is_square else expand_formula("round(sqrt(a))", extent)
        node = self.context.create_node(replace(self.relation, target=source), role)
        ranges = [expand_formula("1:a", extent)] * dimension_count
        return replace(node, subscripts=(*_offset_counters(self.relation.loops), *ranges))

    def _add_definition(self, target: Variable, value: Expression, *inner_loops: Loop) -> None:
        loops = (*self.relation.loops, *inner_loops)
        self.added.append(Relation(target, value, self.relation.line, loops=loops))

    def _copy_elements(self, source: Variable, target: Variable, count: Expression) -> None:
        position, loop = self.context.create_loop("element", count, self.relation.line)
        target, source = (select_element(a, position, self.context) for a in (target, source))
        self._add_definition(target, source, loop)

    def _reshape_argument(
        self, array: Expression, dimension_count: int, changes_meaning: bool
    ) -> Expression:
        if not isinstance(array, Variable) or not self._should_reshape(array, dimension_count):
            return array
        self._record_rewrite(t"BUGS reads {array} row by row.", changes_meaning)
        reshaped = self._create_array("by.row", array, dimension_count)
        self._copy_elements(array, reshaped, self._count_elements(array))
        return reshaped

    def _reshape_target(self, relation: Relation) -> Relation:
        call, target = relation.value, relation.target
        dimension_count = _SIGNATURES.get(call.name, (0,))[0] if isinstance(call, Call) else 0
        if not self._should_reshape(target, dimension_count):
            return relation
        is_missing = np.isnan(self._evaluate(target))
        is_uniform = self.context.graph and is_missing.all() == is_missing.any()
        if relation.stochastic and not is_uniform:
            return relation  # The direction of the copy depends on what is observed.
        self._record_rewrite(t"BUGS fills {target} row by row.")
        reshaped = self._create_array("by.row", target, dimension_count)
        is_observed = relation.stochastic and not is_missing.any()
        source, destination = (target, reshaped) if is_observed else (reshaped, target)
        self._copy_elements(source, destination, self._count_elements(target))
        if bound := relation.censoring:
            lower, upper = (
                end and self._reshape_argument(end, dimension_count, changes_meaning=False)
                for end in (bound.lower, bound.upper)
            )
            relation = replace(relation, censoring=replace(bound, lower=lower, upper=upper))
        return replace(relation, target=reshaped)

    def _is_asymmetric(self, matrix: Variable) -> bool:
        counts = np.unique(self._evaluate(self._count_elements(matrix)))
        if len(counts) != 1 or not (size := np.sqrt(counts[0])).is_integer() or size < 2:
            return False
        values = self._evaluate(matrix)
        # A matrix that one call defines, such as dwish or inverse, is symmetric.
        is_elementwise = any(
            r.target.name == matrix.name and sum(map(is_range, r.target.subscripts)) < 2
            for r in self.context.model.relations
        )
        if is_elementwise and np.isnan(values).any():
            values = self.context.evaluate(matrix, self.relation.loops, self.context.trial_point)
        if values.size % counts[0]:
            return False
        matrices = values.reshape(-1, int(size), int(size))
        return bool((abs(matrices - matrices.mT) > 1e-7).any())

    def _mirror_triangle(self, matrix: Variable, triangle: str) -> Variable:
        self._record_rewrite(t"BUGS reads only the {triangle} triangle of {matrix}.")
        symmetric = self._create_array("symmetric", matrix, 2)
        size = [*get_extents(symmetric, self.context).values()][-1]
        row, rows = self.context.create_loop("row", size, self.relation.line)
        column, columns = self.context.create_loop("column", size, self.relation.line)
        first, second = ("min", "max") if triangle == "upper" else ("max", "min")
        position = expand_formula(f"({first}(a, b) - 1) * c + {second}(a, b)", row, column, size)
        target = replace(symmetric, subscripts=(*symmetric.subscripts[:-2], row, column))
        self._add_definition(target, select_element(matrix, position, self.context), rows, columns)
        return symmetric

    def _extrapolate_below_grid(self, call: Call) -> Expression:
        point, grid, heights = call.args
        if not (isinstance(grid, Variable) and isinstance(heights, Variable) and grid.subscripts):
            return call  # BUGS needs subscripted nodes, so this is JAGS code.
        x1, x2, y1, y2 = (
            select_element(array, tree.build_number(position), self.context)
            for array in (grid, heights)
            for position in (1, 2)
        )
        if (self._evaluate(expand_formula("a >= b", point, x1)) == 1).all():
            return call
        self._record_rewrite("BUGS' interp.lin extrapolates below its grid.", True)
        slope = expand_formula("(d - c) / (b - a)", x1, x2, y1, y2)
        return expand_formula("a + min(b - c, 0) * d", call, point, x1, slope)


def _offset_counters(loops: tuple[Loop, ...]) -> list[Expression]:
    """Return the counters of `loops`, shifted where a loop may start below 1."""
    subscripts: list[Expression] = []
    for loop in loops:
        start = loop.sequence.children[0] if is_range(loop.sequence) else _ONE
        is_positive = isinstance(start, Number) and float(start.text) >= 1
        counter = Variable(loop.counter)
        subscripts.append(counter if is_positive else expand_formula("a - b + 1", counter, start))
    return subscripts
