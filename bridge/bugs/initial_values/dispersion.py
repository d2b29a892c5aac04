"""Overdispersed initial values, so that R-hat can detect a second mode.

Each continuous unknown has four anchors: both ends of the data's range and both ends of its
prior's. Successive chains take different anchors, so the coverage does not depend on the seed.
If the largest cluster of the data lies between two others, it replaces one of the prior's anchors.

The data's range is that of the implied values: those that would fit an observation exactly with
every other node fixed. For ``y[i] ~ dt(b * x[i], 1, 4)``, they are ``b = y[i] / x[i]``.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.evaluate import NodeValues, evaluate_scalar, evaluate_vector
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.analysis.support import compute_support, evaluate_per_element, is_feasible
from bridge.bugs.distributions import JAGS_ALIASES, Distribution, get_distribution
from bridge.bugs.initial_values.generator import InitialValueGenerator, Point, is_movable
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Expression, Variable

_PRIOR_SD_COUNT = 2
# Limits on a vague prior's half-width: on the log or logit scale for a bounded node, and for an
# unbounded node to which the data's range cannot be mapped.
_MAX_BOUNDED_RADIUS = 3.0
_MAX_UNMAPPED_RADIUS = 10.0
_DATA_RADIUS_FACTOR = 2
_JITTER_FRACTION = 0.02
# Fractions of the distance to an anchor. The first series is tried per statement, until the
# density is finite; the second for the whole start, if JAGS still rejects it.
_STATEMENT_FRACTIONS = (1, 0.5, 0.2, 0.05)
START_FRACTIONS = (1, 0.3, 0.1)
# An isolated outlier can create a local mode of negligible mass, which would trap a chain.
_TRIMMED_FRACTION = 0.1
# A gap of this fraction of the range separates two clusters of implied values.
_CLUSTER_GAP_FRACTION = 0.1
_MIN_CLUSTERED_COUNT = 8
_DUMMY_VALUES = {"dpois": 0, "dbern": 1}

# For each distribution, the parameters (a, b) that fit a value x, the other being fixed.
_NORMAL = ("x", "1 / (x - a)^2")
_LAPLACE = ("x", "1 / abs(x - a)")
_IMPLIED_PARAMETERS = {
    "dnorm": _NORMAL,
    "dt": _NORMAL,
    "dlogis": _LAPLACE,
    "ddexp": _LAPLACE,
    "dlnorm": ("log(x)", "1 / (log(x) - a)^2"),
    "dexp": ("1 / x",),
    "dgamma": ("x * b", "a / x"),
    "dweib": ("a", "x^(-a)"),
    "dbeta": ("b * x / (1 - x)", "a * (1 - x) / x"),
    "dpois": ("x + 0.5",),
    "dbern": ("(x + 0.5) / 2",),
    "dbin": ("(x + 0.5) / (b + 1)",),
    "dnegbin": ("b / (b + x + 0.5)",),
}
# For each function, the arguments (a, b) that give the result x, the other being fixed.
_POWER = ("x^(1 / b)", "log(x) / log(a)")
_INVERSES = {
    "(": ("x",),
    "neg": ("-x",),
    "abs": ("x",),
    "exp": ("log(x)",),
    "log": ("exp(x)",),
    "sqrt": ("x^2",),
    "ilogit": ("logit(x)",),
    "logit": ("ilogit(x)",),
    "icloglog": ("cloglog(x)",),
    "phi": ("probit(x)",),
    "max": ("x", "x"),
    "min": ("x", "x"),
    "ifelse": ("0 / 0", "x", "x"),
    "pow": _POWER,
    "^": _POWER,
}
_NEGATIVE_ROOT = ("-sqrt(x) / (b == 2)",)
_SECOND_INVERSES = {"abs": ("-x",), "pow": _NEGATIVE_ROOT, "^": _NEGATIVE_ROOT}

type ImpliedValues = tuple[str, IntArray, FloatArray]
"""An array's name, flat indices into it, and a value for each index."""


@dataclass(frozen=True, eq=False)
class _Bijector:
    """An increasing map of each element's support onto the real line: identity, log or logit."""

    lower: FloatArray
    upper: FloatArray

    @property
    def is_bounded(self) -> np.ndarray:
        return np.isfinite(self.lower) | np.isfinite(self.upper)

    def unconstrain(self, x: FloatArray) -> FloatArray:
        lower_term = np.where(np.isfinite(self.lower), np.log(x - self.lower), 0)
        upper_term = np.where(np.isfinite(self.upper), np.log(self.upper - x), 0)
        return np.where(self.is_bounded, lower_term - upper_term, x)

    def constrain(self, z: FloatArray) -> FloatArray:
        lower, upper = self.lower, self.upper
        has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
        values = [lower + (upper - lower) / (1 + np.exp(-z)), lower + np.exp(z), upper - np.exp(-z)]
        return np.select([has_lower & has_upper, has_lower, has_upper], values, z)

    def compute_derivative(self, x: FloatArray) -> FloatArray:
        return np.where(self.is_bounded, 1 / (x - self.lower) + 1 / (self.upper - x), 1)


class Disperser:
    """Moves a chain's initial values to that chain's anchors.

    `user_values` holds the initial values of the chains that have their own.
    """

    @np.errstate(all="ignore")
    def __init__(
        self, generator: InitialValueGenerator, user_values: Sequence[NodeValues], seed: int
    ) -> None:
        self._generator, self._user_values = generator, user_values
        graph, rng = generator.graph, np.random.default_rng(seed)
        self._anchors: dict[ExpandedStatement, tuple[_Bijector, FloatArray]] = {}
        inits = user_values[0] if user_values else {}
        if (
            start := next(generator.generate_candidates(inits, rng, keep_inits=False), None)
        ) is None:
            return
        point = generator.complete_point(start, rng)
        data_ranges = compute_data_ranges(graph, point)
        for statement, prior in generator.unknown_statements.items():
            if statement.name in graph.informed_names and is_movable(prior):
                bijector = _Bijector(*generator.compute_limits(statement, point))
                data_range = data_ranges[statement.name][:, statement.get_flat_indices(point)]
                anchors = _compute_anchors(statement, prior, point, bijector, data_range, rng)
                anchors = self._sort_anchors(statement, bijector, anchors)
                self._anchors[statement] = bijector, anchors

    def generate_starts(
        self, start: NodeValues, rank: int, rng: np.random.Generator
    ) -> Iterator[Point]:
        """Yield `start` moved to the anchors of `rank`, from 0, then progressively less far."""
        zeroed = self._zero_indicators(start, rng) if rank == 1 else start
        if not self._anchors and zeroed is start:
            return
        targets = {}
        for statement, (_, anchors) in self._anchors.items():
            weights = rng.dirichlet(np.full(len(anchors), 0.5), anchors.shape[1]).T
            mixture = (weights * anchors).sum(axis=0)
            targets[statement] = anchors[rank] if rank < len(anchors) else mixture
        for fraction in START_FRACTIONS:
            base = zeroed if fraction == 1 else start
            moved = self._move_statements(base, targets, fraction)
            if not self._is_feasible(moved, rng):
                # One statement that overflows must not limit the others' dispersion.
                moved = dict(base)
                for statement, target in targets.items():
                    trials = (
                        self._move_statements(moved, {statement: target}, fraction * factor)
                        for factor in _STATEMENT_FRACTIONS
                    )
                    moved = next((each for each in trials if self._is_feasible(each, rng)), moved)
            yield moved

    def _zero_indicators(self, start: NodeValues, rng: np.random.Generator) -> NodeValues:
        """Set each Bernoulli unknown to 0 if that is feasible, since other chains start it at 1."""
        for statement in self._generator.unknown_statements:
            name = statement.name
            if statement.relation.distribution.name == "dbern" and name in start:
                trial = {**start, name: start[name].copy()}
                trial[name].flat[statement.get_flat_indices(start)] *= 0
                is_informed = name in self._generator.graph.informed_names
                start = trial if is_informed and self._is_feasible(trial, rng) else start
        return start

    def _sort_anchors(
        self, statement: ExpandedStatement, bijector: _Bijector, anchors: FloatArray
    ) -> FloatArray:
        """Order each element's anchors by farthest-point sampling from the user's values.

        One end of the data's range stays first, since few chains may be left to disperse.
        """
        if not self._user_values:
            return anchors
        distances = np.full(anchors.shape, np.inf)
        for values in self._user_values:
            if statement.name in values:
                z = bijector.unconstrain(statement.read_values(values))
                distances = np.fmin(distances, abs(anchors - z))
        columns, rows = np.arange(anchors.shape[1]), []
        for candidate_count in (2, 4, 4, 4):
            rows.append(anchors[distances[:candidate_count].argmax(axis=0), columns])
            distances = np.fmin(distances, abs(anchors - rows[-1]))
        return np.array(rows)

    @np.errstate(all="ignore")
    def _move_statements(
        self, start: NodeValues, targets: dict[ExpandedStatement, FloatArray], fraction: float
    ) -> Point:
        moved = {name: array.copy() for name, array in start.items()}
        for statement, target in targets.items():
            bijector, x = self._anchors[statement][0], statement.read_values(start)
            z = bijector.unconstrain(x)
            new = bijector.constrain(z + fraction * (target - z))
            is_interior = (bijector.lower < new) & (new < bijector.upper)
            indices = statement.get_flat_indices(start)
            moved[statement.name].flat[indices] = np.where(is_interior, new, x)
        return moved

    def _is_feasible(self, start: NodeValues, rng: np.random.Generator) -> bool:
        return is_feasible(self._generator.graph, self._generator.complete_point(start, rng))


def _compute_anchors(
    statement: ExpandedStatement,
    prior: Distribution,
    point: NodeValues,
    bijector: _Bijector,
    data_range: FloatArray,
    rng: np.random.Generator,
) -> FloatArray:
    """Return the data's two anchors, then the prior's, unconstrained, shape (4, elements)."""
    relation, x = statement.relation, statement.read_values(point)
    formulas = (
        expand_formula(template or "x", *relation.distribution.args, x=relation.target)
        for template in (prior.centre, prior.spread)
    )
    centre, spread = (evaluate_per_element(formula, statement, point) for formula in formulas)
    centre = np.where(np.isfinite(bijector.unconstrain(centre)), centre, x)
    z_centre, data_ends = bijector.unconstrain(centre), bijector.unconstrain(data_range[:2])
    data_ends[~np.isfinite(data_ends)] = np.nan

    # A vague prior is cut symmetrically, beyond the data, to cover a mode of the opposite sign.
    data_radius = np.fmax.reduce(abs(data_ends - z_centre))
    max_radius = np.where(
        np.isnan(data_radius), _MAX_UNMAPPED_RADIUS, _DATA_RADIUS_FACTOR * data_radius
    )
    radius = np.fmin(
        _PRIOR_SD_COUNT * spread * bijector.compute_derivative(centre),
        np.where(bijector.is_bounded, _MAX_BOUNDED_RADIUS, max_radius),
    )
    prior_ends = z_centre + np.array([[-1], [1]]) * radius * rng.uniform(0.8, 1, (2, len(x)))

    # An exact fit to a single observation would start a residual variance at 0.
    width = data_ends[1] - data_ends[0]
    jitter = np.where(width > 0, _JITTER_FRACTION * width, 0.2 * data_radius)
    data_ends += jitter * rng.uniform(-1, 1, data_ends.shape)
    data_ends = np.where(np.isnan(data_ends), (z_centre + prior_ends) / 2, data_ends)

    anchors = np.array([data_ends, prior_ends])
    is_swapped = rng.random((2, 1, len(x))) < 0.5
    anchors = np.where(is_swapped, anchors[:, ::-1], anchors).reshape(4, -1)
    mode = bijector.unconstrain(data_range[2])
    np.copyto(anchors[3], mode, where=np.isfinite(mode))
    return anchors


@np.errstate(all="ignore")
def compute_data_ranges(graph: ModelGraph, point: NodeValues) -> dict[str, FloatArray]:
    """Return each array's trimmed range and interior mode, shape (3, size), NaN if absent.

    `point` holds the values at which the other nodes are fixed.
    """
    implied_values: dict[str, list[tuple[IntArray, FloatArray]]] = defaultdict(list)
    statements_by_name = defaultdict(list)
    for statement in graph.statements:
        statements_by_name[statement.name].append(statement)
    ranges = {}
    # Clusters create modes only under a heavy-tailed likelihood, which a hand-written one may be.
    has_heavy_tails = any(
        (call := each.relation.distribution).name in ("dt", "dmt", "dloglik")
        or (each.read_values(graph.values) == _DUMMY_VALUES.get(call.name, np.nan)).all()
        for each in graph.statements
        if each.relation.stochastic
    )
    modes = {name: np.full(array.size, np.nan) for name, array in graph.values.items()}
    for name in _sort_children_first(graph):
        known_values = graph.values[name].ravel()
        limits = np.full((2, known_values.size), [[-np.inf], [np.inf]])
        for statement in statements_by_name[name]:
            if statement.relation.stochastic:
                limits[:, statement.get_flat_indices(point)] = compute_support(statement, point)
        ranges[name] = _summarise_values(implied_values[name], limits)
        mode = ranges[name][2]
        mode[:] = np.where(np.isnan(mode), modes[name], mode) if has_heavy_tails else np.nan
        targets = np.where(np.isnan(known_values), ranges[name][:2], known_values)
        for statement in statements_by_name[name]:
            for target in targets[:, statement.get_flat_indices(point)]:
                for parent, indices, values in _invert_statement(statement, target, graph, point):
                    is_valid = (indices >= 0) & np.isfinite(values)
                    implied_values[parent].append((indices[is_valid], values[is_valid]))
            if np.isfinite(target := mode[statement.get_flat_indices(point)]).any():
                for parent, indices, values in _invert_statement(statement, target, graph, point):
                    is_valid = (indices >= 0) & np.isfinite(values)
                    modes[parent][indices[is_valid]] = values[is_valid]
    return ranges


def _sort_children_first(graph: ModelGraph) -> list[str]:
    """Return the defined arrays in reverse depth-first postorder, which tolerates recursions."""
    names = dict.fromkeys(statement.name for statement in graph.statements)
    postorder, visited = [], set()
    stack = [(name, False) for name in names]
    while stack:
        name, is_expanded = stack.pop()
        if is_expanded:
            postorder.append(name)
        elif name in names and name not in visited:
            visited.add(name)
            stack += [(name, True), *((p, False) for p in sorted(graph.model.parents[name]))]
    return postorder[::-1]


def _summarise_values(batches: list[tuple[IntArray, FloatArray]], limits: FloatArray) -> FloatArray:
    """Return each element's trimmed range and interior mode within `limits`, shape (3, size)."""
    summary = np.full((3, limits.shape[1]), np.nan)
    if batches:
        indices, values = map(np.concatenate, zip(*batches, strict=True))
        is_outside = (values <= limits[0, indices]) | (values >= limits[1, indices])
        indices, values = indices[~is_outside], values[~is_outside]
        values = values[np.lexsort((values, indices))]
        elements, counts = np.unique(indices, return_counts=True)
        stops, trimmed_counts = np.cumsum(counts), (counts * _TRIMMED_FRACTION).astype(int)
        starts, stops = stops - counts + trimmed_counts, stops - trimmed_counts
        summary[:2, elements] = values[[starts, stops - 1]]
        for k in np.flatnonzero(counts >= _MIN_CLUSTERED_COUNT):
            summary[2, elements[k]] = _find_interior_mode(values[starts[k] : stops[k]])
    return summary


def _find_interior_mode(values: FloatArray) -> float:
    """Return the median of the largest cluster of sorted `values`; NaN if it is an outer one."""
    min_gap = _CLUSTER_GAP_FRACTION * (values[-1] - values[0])
    clusters = np.split(values, np.flatnonzero(np.diff(values) > min_gap) + 1)
    largest = max(clusters[1:-1], key=len, default=values[:0])
    is_largest = len(largest) >= max(len(clusters[0]), len(clusters[-1]))
    return float(np.median(largest)) if is_largest and np.ptp(largest) < min_gap else np.nan


def _invert_statement(
    statement: ExpandedStatement, target: FloatArray, graph: ModelGraph, point: NodeValues
) -> Iterator[ImpliedValues]:
    """Yield the parents' values that give `target`, one value per element of `statement`."""

    def evaluate_current(expression: Expression) -> FloatArray:
        return evaluate_scalar(expression, statement.iterations, point)

    def solve_arguments(
        templates: tuple[str, ...], call: Call, result: FloatArray
    ) -> Iterator[ImpliedValues]:
        values = dict(zip("ab", map(evaluate_current, call.args), strict=False)) | {"x": result}
        iterations = evaluate.IterationSpace(statement.iterations.count, values)
        for template, argument in zip(templates, call.args, strict=False):
            yield from solve_expression(
                argument, evaluate_scalar(expand_formula(template), iterations, {})
            )

    def assign_elements(variable: Variable, values: FloatArray) -> Iterator[ImpliedValues]:
        with suppress(evaluate.SizeLimitError):
            subscripts = evaluate.evaluate_subscripts(variable, statement.iterations, point)[1]
            if variable.name in point and subscripts.shape[1] == len(values):
                indices = evaluate.ravel_subscripts(subscripts, point[variable.name].shape)
                yield variable.name, indices, values

    def is_unknown(expression: Expression) -> bool:
        masks = graph.unknown_masks
        return any(masks[name].any() for name in expression.names & masks.keys())

    def solve_expression(expression: Expression, result: FloatArray) -> Iterator[ImpliedValues]:
        if not is_unknown(expression):
            return
        if isinstance(expression, Variable):
            yield from assign_elements(expression, result)
            return
        assert isinstance(expression, Call)
        name, arguments = expression.name, expression.args
        if name in _INVERSES:
            yield from solve_arguments(_INVERSES[name], expression, result)
            yield from solve_arguments(_SECOND_INVERSES.get(name, ()), expression, result)
            return
        if name == "-" and not all(map(is_unknown, arguments)):
            # In a hand-written density or a change point, a residual's best value is 0.
            is_indexed_data = any(
                isinstance(a, Variable) and a.subscripts and not is_unknown(a) for a in arguments
            )
            result = np.where(np.isnan(result) & is_indexed_data, 0, result)
        current = evaluate_current(expression)
        for index, argument in enumerate(arguments):
            sign = -1 if index and name in ("-", "/") else 1
            if name in ("+", "-"):
                yield from solve_expression(
                    argument, evaluate_current(argument) + sign * (result - current)
                )
            elif name in ("*", "/"):
                yield from solve_expression(
                    argument, evaluate_current(argument) * (result / current) ** sign
                )
            elif name in ("inprod", "sum") and isinstance(argument, Variable):
                rows, values = evaluate_vector(argument, statement.iterations, point)
                weights = evaluate_vector(arguments[index - 1], statement.iterations, point).values
                if len(weights) == len(values):
                    steps = (result - current)[rows] / (weights if name == "inprod" else 1)
                    yield from assign_elements(argument, values + steps)
            else:
                yield from solve_expression(argument, np.full_like(result, np.nan))

    relation = statement.relation
    if len(statement.iteration_index) != statement.iterations.count:
        if relation.stochastic and relation.distribution.name in ("dmnorm", "dmt"):
            for mean in relation.distribution.args[:1]:
                if isinstance(mean, Variable):
                    yield from assign_elements(mean, target)
    elif not relation.stochastic:
        yield from solve_expression(relation.formula, target)
    elif get_distribution(relation):
        call = relation.distribution
        name = JAGS_ALIASES.get(call.name, call.name)
        # The dummy observations of the zeros and ones tricks say nothing about the range.
        if (target == _DUMMY_VALUES.get(name, np.nan)).all():
            target = np.full_like(target, np.nan)
        yield from solve_arguments(_IMPLIED_PARAMETERS.get(name, ("0 / 0",)), call, target)
