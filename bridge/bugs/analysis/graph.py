"""A model with its loops expanded: the elements that each relation defines, and known values."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.evaluate import IterationSpace, NodeValues, RaggedArray, evaluate_scalar
from bridge.bugs.analysis.recurrences import Assignment, evaluate_recurrence
from bridge.bugs.limits import MAX_NODES, MAX_VALUES
from bridge.bugs.syntax.printer import format_expression
from bridge.bugs.syntax.tree import Call, Loop, ModelTree, Relation, find_reachable

# A vectorised recurrence costs one visit per step. Values beyond the budget stay unknown.
_MAX_PROPAGATION_COST = 60_000_000
_COST_PER_VISIT = 3000
# The visits after which a recurrence's remaining steps are extrapolated from the latest one.
_VISITS_PER_ESTIMATE = 6
# A logical recurrence with more steps left, each of at most so many iterations, runs sequentially.
_MAX_VECTORISED_STEPS, _MAX_SEQUENTIAL_WIDTH = 300, 16
_MAX_SEQUENTIAL_PASSES = 3


@dataclass(frozen=True, eq=False)
class ExpandedStatement:
    """A relation over its loops. `iteration_index[k]` and `subscripts[:, k]` identify element k."""

    relation: Relation
    iterations: IterationSpace
    iteration_index: IntArray
    subscripts: FloatArray
    _flat_indices: dict[tuple[int, ...], IntArray] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        return self.relation.target.name

    def __getitem__(self, rows: IntArray) -> ExpandedStatement:
        """Return the statement restricted to the iterations `rows`, which must be sorted."""
        if len(rows) == self.iterations.count:
            return self
        mask = np.isin(self.iteration_index, rows)
        index, iterations = np.searchsorted(rows, self.iteration_index[mask]), self.iterations[rows]
        return ExpandedStatement(self.relation, iterations, index, self.subscripts[:, mask])

    def get_flat_indices(self, values: NodeValues) -> IntArray:
        if (shape := values[self.name].shape) not in self._flat_indices:
            self._flat_indices[shape] = evaluate.ravel_subscripts(self.subscripts, shape)
        return self._flat_indices[shape]

    def read_values(self, values: NodeValues) -> FloatArray:
        return values[self.name].ravel()[self.get_flat_indices(values)]

    def build_assignment(self, values: NodeValues) -> Assignment:
        formula, indices = self.relation.formula, self.get_flat_indices(values)
        return Assignment(self.name, formula, self.iterations, self.iteration_index, indices)

    def find_defining_iterations(self, elements: BoolArray) -> BoolArray:
        """Return a mask of the iterations that define any element in the mask `elements`."""
        return np.bincount(self.iteration_index[elements], minlength=self.iterations.count) > 0


type ValueSampler = Callable[[ExpandedStatement, IntArray, NodeValues], RaggedArray]
"""Returns values of a stochastic statement's target in the given iterations."""


@dataclass(frozen=True, eq=False)
class ModelGraph:
    """`values` holds every array in its full shape, with NaN unless `data` determine the element.

    A relation is unresolved if its loop ranges or target subscripts are unknown or out of bounds.
    """

    model: ModelTree
    data: NodeValues
    values: dict[str, FloatArray]
    statements: tuple[ExpandedStatement, ...]
    unresolved_relations: tuple[Relation, ...]

    @cached_property
    def unobserved_masks(self) -> dict[str, BoolArray]:
        """Return a mask of the unobserved stochastic elements of each array that has any."""
        generated = {r.target.name for r in self.model.relations if r.in_data_block}
        masks: dict[str, BoolArray] = {}
        for statement in self.statements:
            name, is_missing = statement.name, np.isnan(statement.read_values(self.values))
            if statement.relation.stochastic and is_missing.any() and name not in generated:
                mask = masks.setdefault(name, np.zeros(self.values[name].shape, bool))
                mask.flat[statement.get_flat_indices(self.values)[is_missing]] = True
        return masks

    @cached_property
    def unknown_masks(self) -> dict[str, BoolArray]:
        """Return a mask per array of the defined elements that the data do not determine."""
        masks = {name: np.zeros(array.shape, bool) for name, array in self.values.items()}
        for statement in self.statements:
            flat_index = statement.get_flat_indices(self.values)
            masks[statement.name].flat[flat_index] = np.isnan(statement.read_values(self.values))
        return masks

    @cached_property
    def variable_node_count(self) -> int:
        """Return the count of stochastic elements, and of logical ones that are not constant."""
        return sum(
            len(statement.iteration_index)
            if statement.relation.stochastic
            else int(np.isnan(statement.read_values(self.values)).sum())
            for statement in self.statements
        )

    @cached_property
    def informed_names(self) -> set[str]:
        """Return the arrays on which some distribution depends."""
        names = {name for r in self.model.relations if r.stochastic for name in r.input_names}
        return names | find_reachable(names, self.model.parents)

    def find_definition(self, name: str, flat_index: int) -> tuple[ExpandedStatement, int] | None:
        """Return the statement and iteration that define an element, stochastic ones first."""
        candidates = [statement for statement in self.statements if statement.name == name]
        for statement in sorted(candidates, key=lambda each: not each.relation.stochastic):
            if (is_match := statement.get_flat_indices(self.values) == flat_index).any():
                return statement, int(statement.iteration_index[is_match][0])
        return None

    def format_element(self, name: str, flat_index: int) -> str:
        array = self.values[name]
        index = ",".join(str(i + 1) for i in np.unravel_index(flat_index, array.shape))
        return name if array.size == 1 else f"{name}[{index}]"


def build_graph(model: ModelTree, data: NodeValues) -> ModelGraph:
    """Expand the loops of `model` and propagate `data`, until no further relation resolves."""
    values, remaining_node_count = dict(data), MAX_NODES
    expanded: dict[int, ExpandedStatement] = {}
    resolved: dict[int, ExpandedStatement] = {}
    while True:
        previous_count = len(expanded)
        for index, relation in [(i, r) for i, r in enumerate(model.relations) if i not in expanded]:
            try:
                if statement := expand_statement(relation, values, remaining_node_count):
                    expanded[index] = statement
                    remaining_node_count -= statement.iterations.count
            except evaluate.SizeLimitError:
                raise model.build_error(
                    relation.line,
                    f"with {format_expression(relation.target)} the model exceeds the limit of "
                    f"{MAX_NODES:,} nodes. Check its loop ranges, or fit a subset of the data.",
                ) from None
        if len(expanded) == previous_count:
            break
        values = _allocate_arrays(model, data, expanded.values())
        resolved = {i: each for i, each in expanded.items() if _is_in_bounds(each, values)}
        propagate_values(resolved.values(), values, max_sequential_count=MAX_NODES)
    empty = [each.relation for each in expanded.values() if not each.iterations.count]
    unresolved = (r for i, r in enumerate(model.relations) if i not in resolved and r not in empty)
    statements = tuple(resolved[index] for index in sorted(resolved))
    return ModelGraph(model, data, values, statements, tuple(unresolved))


def expand_statement(
    relation: Relation, values: NodeValues, max_count: int = MAX_NODES
) -> ExpandedStatement | None:
    """Return None if a loop range or a subscript of the target is unknown."""
    if (iterations := expand_loops(relation.loops, values, max_count)) is None:
        return None
    index, subscripts = evaluate.evaluate_subscripts(relation.target, iterations, values)
    is_known = np.isfinite(subscripts).all()
    return ExpandedStatement(relation, iterations, index, subscripts) if is_known else None


@np.errstate(invalid="ignore")
def expand_loops(
    loops: Iterable[Loop], values: NodeValues, max_count: int = MAX_NODES
) -> IterationSpace | None:
    """Return the iterations of nested `loops`, or None if a range is unknown."""
    iterations = IterationSpace()
    for loop in loops:
        if isinstance(loop.sequence, Call) and loop.sequence.name == ":":
            start, stop = (evaluate_scalar(arg, iterations, values) for arg in loop.sequence.args)
            rows, counter = evaluate.expand_ranges(start, stop, max_count)
        else:
            rows, counter = evaluate.evaluate_vector(loop.sequence, iterations, values)
        if np.isnan(counter).any():
            return None
        iterations = IterationSpace(len(rows), {**iterations[rows].counters, loop.counter: counter})
    return iterations


def propagate_values(
    statements: Iterable[ExpandedStatement],
    values: dict[str, FloatArray],
    sampler: ValueSampler | None = None,
    max_sequential_count: int = 10_000,
) -> None:
    """Assign in place each element whose parents are known; stochastic ones need a `sampler`.

    A recurrence that would exceed the budget is left unfinished, unless it is logical and has at
    most `max_sequential_count` iterations.
    """
    statements = [each for each in statements if sampler or not each.relation.stochastic]
    queue, visit_counts, sequential_counts = (
        deque(statements),
        Counter[ExpandedStatement](),
        Counter[ExpandedStatement](),
    )
    dependents = defaultdict(list)
    for statement in queue:
        for name in statement.relation.input_names:
            dependents[name].append(statement)
    queued, cost = set(queue), -5 * len(queue) * _COST_PER_VISIT
    while queue and cost < _MAX_PROPAGATION_COST:
        queued.remove(statement := queue.popleft())
        cost += (visit_cost := _COST_PER_VISIT + len(statement.iteration_index))
        new_count, pending_count = _assign_elements(statement, values, sampler)
        if not new_count:
            continue
        visit_counts[statement] += 1
        changed, step_count = [statement], pending_count / new_count
        is_over_budget = cost + step_count * visit_cost > _MAX_PROPAGATION_COST
        is_due = visit_counts[statement] % _VISITS_PER_ESTIMATE == 0
        is_narrow = step_count > _MAX_VECTORISED_STEPS and new_count <= _MAX_SEQUENTIAL_WIDTH
        if is_due and (is_over_budget or is_narrow):
            members = _find_recurrence(statement, statements)
            if (
                members
                and not any(each.relation.stochastic for each in members)
                and sum(each.iterations.count for each in members) <= max_sequential_count
                and sequential_counts[statement] < _MAX_SEQUENTIAL_PASSES
            ):
                sequential_counts.update(changed := members)
                evaluate_recurrence([each.build_assignment(values) for each in members], values)
            elif members and is_over_budget:
                queued.add(statement)  # So that it is never queued again.
        for dependent in (each for source in changed for each in dependents[source.name]):
            if dependent not in queued:
                queue.append(dependent)
                queued.add(dependent)


def _assign_elements(
    statement: ExpandedStatement, values: dict[str, FloatArray], sampler: ValueSampler | None
) -> tuple[int, int]:
    """Evaluate the iterations with an unknown element; count the elements set and those left."""
    relation, array = statement.relation, values[statement.name].reshape(-1)
    flat_indices = statement.get_flat_indices(values)
    if not (is_unknown := np.isnan(array[flat_indices])).any():
        return 0, 0
    is_pending = statement.find_defining_iterations(is_unknown)
    rows, elements = np.flatnonzero(is_pending), is_pending[statement.iteration_index]
    if sampler and relation.stochastic:
        result = sampler(statement, rows, values)
    else:
        result = evaluate.evaluate_vector(relation.formula, statement.iterations[rows], values)
    new_count = 0
    if np.array_equal(rows[result.iteration_index], statement.iteration_index[elements]):
        is_new = is_unknown[elements] & ~np.isnan(result.values)
        array[flat_indices[elements][is_new]] = result.values[is_new]
        new_count = int(np.count_nonzero(is_new))
    return new_count, int(np.count_nonzero(is_unknown)) - new_count


def _find_recurrence(
    statement: ExpandedStatement, statements: list[ExpandedStatement]
) -> list[ExpandedStatement]:
    """Return the `statements` whose arrays lie on a cycle of names with that of `statement`."""
    parents: dict[str, set[str]] = defaultdict(set)
    children: dict[str, set[str]] = defaultdict(set)
    for each in statements:
        parents[each.name] |= each.relation.input_names
        for name in each.relation.input_names:
            children[name].add(each.name)
    names = find_reachable({statement.name}, parents) & find_reachable({statement.name}, children)
    return [s for s in statements if s.name in names and s.relation.input_names & names]


def _is_in_bounds(statement: ExpandedStatement, values: NodeValues) -> bool:
    has_elements = statement.name in values and statement.iteration_index.size > 0
    return has_elements and bool((statement.get_flat_indices(values) >= 0).all())


def _allocate_arrays(
    model: ModelTree, data: NodeValues, statements: Iterable[ExpandedStatement]
) -> dict[str, FloatArray]:
    shapes: dict[str, FloatArray] = {}
    for variable in model.declarations:
        sizes = np.array([evaluate_scalar(x, IterationSpace(), data)[0] for x in variable.children])
        if sizes.size and (sizes >= 1).all():
            shapes[variable.name] = sizes
    for statement in statements:
        if statement.iteration_index.size:
            extents = np.maximum(statement.subscripts.max(axis=1), 1)
            if len(shapes.setdefault(statement.name, extents)) == len(extents):
                shapes[statement.name] = np.maximum(shapes[statement.name], extents)
    values = {name: np.array(array, order="C") for name, array in data.items()}
    element_count = 0.0
    for name in [name for name in shapes if name not in data]:
        if (element_count := element_count + math.prod(shapes[name].tolist())) > MAX_VALUES:
            raise model.build_error(
                next((r.line for r in model.relations if r.target.name == name), 1),
                f"with {name} the arrays exceed the limit of {MAX_VALUES:,} elements. "
                "Check its subscripts.",
            )
        values[name] = np.full(np.rint(shapes[name]).astype(int), np.nan)
    return values
