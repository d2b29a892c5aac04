"""Lower a model's statements: deterministic ones to nodes, stochastic ones to blocks."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bridge.arrays import BoolArray, IntArray
from bridge.bugs.analysis.evaluate import IterationSpace
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.syntax.printer import format_expression
from bridge.bugs.syntax.tree import Bound, Relation
from bridge.engines.native.compiler.density import ArgumentError, Coordinates, Density
from bridge.engines.native.compiler.ir.graph import CycleError, Graph, Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library import shapes
from bridge.engines.native.compiler.library.distributions import bind_distribution
from bridge.engines.native.compiler.lowering.expressions import ExpressionLowerer
from bridge.errors import InputError

type Interval = tuple[Tensor, Tensor]

MAX_LIMIT = 1e9
"""A more distant limit is only a guard, since an offset from it would lose the value's digits."""
_SUM_NAMES = ("dsum", "sum")


class UnsupportedModelError(InputError):
    """The model may be valid, but has a construct that the compiler lacks."""


def intersect_intervals(first: Interval, second: Interval) -> Interval:
    (a, b), (c, d) = first, second
    lower = a.graph.where(a.get_constants() == -math.inf, c, a.clip(c, math.inf))
    return lower, a.graph.where(b.get_constants() == math.inf, d, b.clip(-math.inf, d))


def build_guard(condition: Tensor) -> Tensor:
    """Return the log of the indicator `condition`."""
    return condition.apply(Op.SELECT, 0.0, -math.inf)


def build_interval_guard(x: Tensor, interval: Interval) -> Tensor:
    return build_guard(x >= interval[0]) + build_guard(x <= interval[1])


def get_finite_sides(interval: Interval) -> tuple[Tensor | None, Tensor | None]:
    lower, upper = (None if np.isinf(side.get_constants()).all() else side for side in interval)
    return lower, upper


@dataclass(eq=False)
class StochasticBlock:
    """Iterations of a stochastic statement that have one shape, and are all observed or all not.

    Attributes
    ----------
    indices, value
        The target's flat indices and nodes, shape (rows, *event_shape).
    inputs
        The unknown scalars: shape (rows, count) or, if `is_observed`, its missing elements.
    truncation, restriction
        The bounds of truncation, and those of censoring too; both apart from the support.
    """

    relation: Relation
    density: Density
    indices: IntArray
    value: Tensor
    inputs: Tensor
    is_observed: bool
    truncation: Interval
    restriction: Interval
    log_normaliser: Tensor
    is_censored: np.ndarray
    coordinates: Coordinates | None = None

    @cached_property
    def log_density(self) -> Tensor:
        """Additive terms, shape (rows, term_count), without the guards."""
        terms = self.coordinates.log_density if self.coordinates else None
        terms = self.density.build_log_density(self.value) if terms is None else terms
        columns = shapes.join_columns(terms, -self.log_normaliser)
        return shapes.broadcast_rows(columns, len(self.value))

    @cached_property
    def parameter_guards(self) -> list[Tensor]:
        return [build_guard(condition) for condition in self.density.build_constraints()]

    def build_log_probability(self) -> Tensor | None:
        """Return the log probability of each row's censoring; None if there is no formula."""
        probability: Tensor | None = self.log_normaliser
        if self.is_censored.any():
            probability = self.density.build_log_probability(*get_finite_sides(self.restriction))
        if probability is None:
            return None
        return probability.graph.where(self.is_censored, probability - self.log_normaliser, 0.0)

    def get_bounds(self) -> Interval:
        """Return the limits of `value`'s elements."""
        shape = self.value.shape
        support = tuple(align_rows(side, shape) for side in self.density.get_support())
        return intersect_intervals((support[0], support[1]), self.restriction)


def align_rows(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Broadcast `tensor`, whose first axis is the rows, to `shape`."""
    padded = tensor.shape + (1,) * (len(shape) - len(tensor.shape))
    return tensor.rearrange(np.reshape, padded).broadcast_to(shape)


@dataclass(eq=False)
class LoweredModel:
    """A model's blocks. Nodes that are taken from them must pass through `resolve`.

    Attributes
    ----------
    determined
        Inputs that an observed sum determines, and that `resolve` replaces.
    """

    source: ModelGraph
    graph: Graph
    elements: ExpressionLowerer
    blocks: list[StochasticBlock] = field(default_factory=list)
    identities: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    determined: list[Tensor] = field(default_factory=list)

    def _replace_pairs(self, nodes: Tensor, pairs: list[tuple[Tensor, Tensor]]) -> Tensor:
        if not pairs:
            return nodes
        old, new = (self.graph.concatenate(side) for side in zip(*pairs, strict=True))
        return self.graph.substitute(nodes, old, new)

    def resolve(self, nodes: Tensor) -> Tensor:
        """Replace the placeholders in `nodes`, and apply the identities."""
        try:
            nodes = self._replace_pairs(nodes, self.elements.placeholders)
        except CycleError as error:
            raise self._build_cycle_error(error.args[0]) from None
        return self._replace_pairs(nodes, self.identities)

    def _build_cycle_error(self, placeholder: int) -> InputError:
        node = next(
            new.ids[old.ids == placeholder]
            for old, new in self.elements.placeholders
            if placeholder in old.ids
        )
        name, ids = next((n, ids) for n, ids in self.elements.arrays.items() if node[0] in ids)
        index = int(np.flatnonzero(ids == node[0])[0])
        definition = self.source.find_definition(name, index)
        line = definition[0].relation.line if definition else self.source.model.first_line
        element = self.source.format_element(name, index)
        return self.source.model.build_error(
            line, f"{element} is defined in terms of itself. Correct the definitions."
        )

    def build_unsupported_error(self, relation: Relation, cause: str) -> UnsupportedModelError:
        location = f"{self.source.model.source}, line {relation.line}"
        return UnsupportedModelError(f"{location}: the native engine cannot run this: {cause}.")

    @contextmanager
    def locate_errors(self, relation: Relation) -> Iterator[None]:
        self.elements.line = relation.line
        try:
            yield
        except ArgumentError as error:
            cause = str(error).removesuffix(".")
            raise self.source.model.build_error(relation.line, f"{cause}.") from None


def lower_model(source: ModelGraph) -> LoweredModel:
    graph = Graph()
    model = LoweredModel(source, graph, ExpressionLowerer(graph, source))
    for relation in source.unresolved_relations:
        cause = f"the data do not give {format_expression(relation.target)} valid subscripts"
        raise model.build_unsupported_error(relation, cause)
    intervals = []
    for statement in _order_statements(source):
        relation = statement.relation
        if not relation.stochastic and not np.isnan(statement.read_values(source.values)).any():
            continue
        with model.locate_errors(relation):
            for iterations in model.elements.split_iterations(statement):
                if relation.stochastic:
                    intervals += _lower_stochastic(model, relation, iterations)
                else:
                    value = model.elements.lower(relation.formula, iterations)
                    _define_target(model, relation, iterations, value)
    for nodes, interval in intervals:
        _censor_inputs(model, nodes, interval)
    pairs, model.identities = model.identities, []
    model.identities = [(model.resolve(old), model.resolve(new)) for old, new in pairs]
    return model


def _order_statements(source: ModelGraph) -> list[ExpandedStatement]:
    """Put each statement after those that define what it reads, as far as cycles allow."""
    by_name = defaultdict(list)
    for statement in sorted(source.statements, key=lambda each: each.relation.stochastic):
        by_name[statement.name].append(statement)
    order, visited = [], set()
    stack = [(name, False) for name in reversed(by_name)]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            order += by_name[name]
        elif name in by_name and name not in visited:
            visited.add(name)
            stack += [(name, True), *((each, False) for each in sorted(source.model.parents[name]))]
    return order


def _find_target(model: LoweredModel, relation: Relation, iterations: IterationSpace) -> IntArray:
    indices = model.elements.find_elements(relation.target, iterations)[0]
    indices = shapes.drop_unit_axes(Tensor(model.graph, indices)).ids
    return np.broadcast_to(indices, (iterations.count, *indices.shape[1:]))


def _check_shape(relation: Relation, shape: tuple[int, ...], value_shape: tuple[int, ...]) -> None:
    if shape != value_shape:
        sizes = [" by ".join(map(str, each)) or "1" for each in (shape, value_shape)]
        target = format_expression(relation.target)
        raise ArgumentError(f"{target} has the size {sizes[0]}, and its definition {sizes[1]}")


def _define_target(
    model: LoweredModel, relation: Relation, iterations: IterationSpace, value: Tensor
) -> None:
    if not relation.target.subscripts:
        model.elements.resize_array(relation.target.name, value.shape[1:])
    indices = _find_target(model, relation, iterations)
    if indices.size:
        _check_shape(relation, indices.shape[1:], value.shape[1:])
        model.elements.define_elements(relation.target.name, indices, value)


def _lower_stochastic(
    model: LoweredModel, relation: Relation, iterations: IterationSpace
) -> list[tuple[Tensor, Interval]]:
    """Add the blocks. Return the inputs that an observed dinterval confines, with their limits."""
    elements, name, call = model.elements, relation.target.name, relation.distribution
    if not relation.target.subscripts and call.name not in _SUM_NAMES:
        args = [elements.lower(arg, iterations) for arg in call.args]
        elements.resize_array(
            name, bind_distribution(model.graph, call.name, args, None).event_shape
        )
    indices = _find_target(model, relation, iterations)
    is_observed = ~elements.find_undefined(name, indices).reshape(len(indices), -1).all(axis=1)
    intervals, is_censoring = [], np.zeros(len(indices), bool)
    if call.name == "dinterval" and is_observed.any() and len(call.args) == 2:
        is_censoring = is_observed & _find_plain_inputs(
            model, elements.lower(call.args[0], iterations), len(indices)
        )
    for mask in (is_censoring, is_observed & ~is_censoring, ~is_observed):
        if not mask.any() or not indices.size:
            continue
        rows, target = iterations[np.flatnonzero(mask)], indices[mask]
        args = [elements.lower(arg, rows) for arg in call.args]
        if call.name in _SUM_NAMES:
            _lower_sum(model, relation, target, args)
        elif mask is is_censoring:
            intervals.append(
                (args[0], _look_up_interval(elements.get_elements(name, target), args[1]))
            )
        else:
            density = bind_distribution(model.graph, call.name, args, target.shape[1:])
            _check_shape(relation, target.shape[1:], density.event_shape)
            model.blocks.append(_build_block(model, relation, density, rows, target, args))
    return intervals


def _find_plain_inputs(model: LoweredModel, nodes: Tensor, count: int) -> BoolArray:
    """Mark those of `count` scalar `nodes` that are inputs, occur once, and are no coordinates."""
    if nodes.shape != (count,):
        return np.zeros(count, bool)
    coordinates = model.graph.concatenate(b.inputs for b in model.blocks if b.coordinates)
    _, positions, counts = np.unique(nodes.ids, return_inverse=True, return_counts=True)
    is_input = (nodes.get_field("op") == Op.INPUT) & (counts[positions] == 1)
    return is_input & ~np.isin(nodes.ids, coordinates.ids)


def _look_up_interval(category: Tensor, cutpoints: Tensor) -> Interval:
    graph, shape = category.graph, (len(cutpoints), 1)
    ends = [np.full(shape, graph.convert(end).ids) for end in (-math.inf, math.inf)]
    limits = np.hstack([ends[0], cutpoints.ids.reshape(len(cutpoints), -1), ends[1]])
    position = category.get_constants()
    if not np.isin(position, np.arange(limits.shape[1] - 1)).all():
        raise ArgumentError(f"dinterval's values must be from 0 to {limits.shape[1] - 2}")
    rows, columns = np.arange(len(category)) % len(limits), position.astype(np.int64)
    return Tensor(graph, limits[rows, columns]), Tensor(graph, limits[rows, columns + 1])


def _censor_inputs(model: LoweredModel, nodes: Tensor, interval: Interval) -> None:
    """Confine the inputs `nodes` to the half-open `interval`, through their blocks if they can."""
    graph, (lower, upper) = model.graph, interval
    lower = graph.where(nodes.get_field("is_integer"), lower.apply(Op.FLOOR) + 1, lower)
    for block in model.blocks:
        positions = nodes.find_positions(block.value)
        if (is_confined := positions >= 0).any():
            limits = (
                graph.where(is_confined, lower[positions], -math.inf),
                graph.where(is_confined, upper[positions], math.inf),
            )
            block.restriction = intersect_intervals(block.restriction, limits)
            block.is_censored |= is_confined.reshape(len(is_confined), -1).any(axis=1)


def _lower_sum(
    model: LoweredModel, relation: Relation, target: IntArray, args: list[Tensor]
) -> None:
    """Define an unobserved sum. For an observed one, determine one unknown from the others."""
    graph, name = model.graph, relation.target.name
    if relation.distribution.name == "sum":
        args = [arg.rearrange(np.reshape, (len(arg), -1)) for arg in args]
        args = [arg[:, column] for arg in args for column in range(arg.shape[1])]
    terms = graph.stack([align_rows(arg, target.shape) for arg in args])
    if model.elements.find_undefined(name, target).all():
        model.elements.define_elements(name, target, terms.sum())
        return
    terms = terms.rearrange(np.reshape, (-1, len(args)))
    is_input = terms.get_field("op") == Op.INPUT
    is_continuous = is_input & ~terms.get_field("is_integer")
    is_eligible = np.where(is_continuous.any(axis=1, keepdims=True), is_continuous, is_input)
    is_last = is_eligible & (np.cumsum(is_eligible[:, ::-1], axis=1)[:, ::-1] == 1)
    used = graph.concatenate([terms[is_input], *model.determined])
    if not is_input.any(axis=1).all() or len(np.unique(used.ids)) < len(used):
        raise model.build_unsupported_error(relation, "each sum needs stochastic nodes of its own")
    total = model.elements.get_elements(name, target).ravel()
    remainder = total - graph.where(is_last, 0.0, terms).sum()
    if (terms[is_last].get_field("is_integer") & ~remainder.get_field("is_integer")).any():
        raise ArgumentError("a sum of discrete nodes must be a whole number. Check the data")
    model.identities.append((terms[is_last], remainder))
    model.determined.append(terms[is_last])


def _lower_bound(
    model: LoweredModel, bound: Bound | None, iterations: IterationSpace, shape: tuple[int, ...]
) -> Interval:
    limits = (bound.lower, bound.upper) if bound else (None, None)
    lower, upper = (
        model.elements.lower(limit, iterations) if limit else model.graph.convert([default])
        for limit, default in zip(limits, (-math.inf, math.inf), strict=True)
    )
    return align_rows(lower, shape), align_rows(upper, shape)


def _build_block(
    model: LoweredModel,
    relation: Relation,
    density: Density,
    iterations: IterationSpace,
    indices: IntArray,
    args: list[Tensor],
) -> StochasticBlock:
    graph, elements, name, shape = model.graph, model.elements, relation.target.name, indices.shape
    is_missing = elements.find_undefined(name, indices)
    is_observed, log_normaliser = not is_missing.all(), graph.convert([0.0])
    truncation = restriction = _lower_bound(model, relation.truncation, iterations, shape)
    if relation.truncation and relation.distribution.name != "dflat":
        probability = density.build_log_probability(*get_finite_sides(restriction))
        if (
            probability is None
            and np.isnan(graph.concatenate([*args, *restriction]).get_constants()).any()
        ):
            raise model.build_unsupported_error(relation, "the truncation has no formula")
        log_normaliser = log_normaliser if probability is None else probability
    if is_censored := bool(relation.censoring) and is_missing.any():
        censoring = _lower_bound(model, relation.censoring, iterations, shape)
        restriction = intersect_intervals(restriction, censoring)
    value = elements.get_elements(name, indices)
    block = StochasticBlock(
        relation,
        density,
        indices,
        value,
        value[is_missing],
        is_observed,
        truncation,
        restriction,
        log_normaliser,
        np.full(len(indices), is_censored),
    )
    if not is_missing.any():
        return block
    if coordinates := density.create_coordinates(len(indices)):
        if is_observed or relation.bounds:
            cause = f"{name} is partly observed or bounded"
            raise model.build_unsupported_error(relation, cause)
        block.coordinates, block.inputs = coordinates, coordinates.inputs
        model.identities += [
            (old, new.broadcast_to(old.shape)) for old, new in coordinates.identities
        ]
        elements.define_elements(name, indices, coordinates.value)
    else:
        lower, upper = block.get_bounds()
        low, high = lower.get_field("lower")[is_missing], upper.get_field("upper")[is_missing]
        if density.is_discrete:
            low, high = np.ceil(low), np.floor(high)
        if (low > high).any():
            raise ArgumentError(f"the bounds leave {name} no possible value. Widen them")
        low[low < -MAX_LIMIT], high[high > MAX_LIMIT] = -math.inf, math.inf
        inputs = graph.create_inputs(low.shape, low, high, density.is_discrete)
        block.inputs = inputs if is_observed else inputs.rearrange(np.reshape, (len(indices), -1))
        elements.define_elements(name, indices[is_missing], inputs)
    block.value = elements.get_elements(name, indices)
    return block
