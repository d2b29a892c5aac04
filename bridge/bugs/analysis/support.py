"""The support of stochastic nodes, and the feasibility of a starting point."""

import numpy as np

from bridge.arrays import BoolArray, FloatArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.evaluate import NodeValues, evaluate_subscripts, evaluate_vector
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.distributions import get_distribution
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Expression, Variable


def evaluate_per_element(
    expression: Expression, statement: ExpandedStatement, values: NodeValues
) -> FloatArray:
    """Return `expression` for each target element of `statement`; NaN if the shapes differ."""
    index, result = evaluate_vector(expression, statement.iterations, values)
    if np.array_equal(index, rows := statement.iteration_index):
        return result
    return result[rows] if len(result) == statement.iterations.count else np.full(len(rows), np.nan)


def compute_support(
    statement: ExpandedStatement, values: NodeValues
) -> tuple[FloatArray, FloatArray]:
    """Return each element's lower and upper limit: infinite if it has none, NaN if unknown."""
    relation, support = statement.relation, []
    for side, tighten, default in (("lower", np.fmax, -np.inf), ("upper", np.fmin, np.inf)):
        template = getattr(get_distribution(relation), side, None)
        limits = [template and expand_formula(template, *relation.distribution.args)]
        limits += [getattr(bound, side) for bound in relation.bounds]
        arrays = [evaluate_per_element(limit, statement, values) for limit in limits if limit]
        support.append(tighten.reduce(arrays or [np.full(len(statement.iteration_index), default)]))
    return support[0], support[1]


@np.errstate(all="ignore")
def clamp_to_support(
    x: FloatArray, lower: FloatArray, upper: FloatArray, discrete: bool
) -> FloatArray:
    """Return `x` within its limits; strictly within them unless `discrete`."""
    if discrete:
        return np.where(np.isnan(x), x, np.fmin(np.fmax(x, np.ceil(lower)), np.floor(upper)))
    margin = np.fmin(1, (upper - lower) / 2)
    return np.where(x <= lower, lower + margin, np.where(x >= upper, upper - margin, x))


def find_support_violation(graph: ModelGraph, values: NodeValues) -> tuple[int, str] | None:
    """Return the line and description of the first value outside limits that the data determine."""
    for statement in graph.statements:
        relation = statement.relation
        if relation.stochastic and statement.name in values and not relation.censoring:
            lower, upper = compute_support(statement, graph.values)
            x = statement.read_values(values)
            for i in np.flatnonzero((x < lower) | (x > upper))[:1]:
                node = graph.format_element(statement.name, statement.get_flat_indices(values)[i])
                limit = f"below {lower[i]:g}" if x[i] < lower[i] else f"above {upper[i]:g}"
                text = f"{node} is {x[i]:g}, but its distribution allows nothing {limit}"
                return relation.line, text
    return None


def compute_observed_lower_bounds(graph: ModelGraph) -> dict[str, FloatArray]:
    """Return flat arrays of the largest observation under each unknown dbin size or dunif limit."""
    bounds: dict[str, FloatArray] = {}
    for statement in (each for each in graph.statements if each.relation.stochastic):
        call = statement.relation.distribution
        for limit in call.args[1:] if call.name in ("dbin", "dunif") else ():
            if isinstance(limit, Variable) and limit.name in graph.unobserved_masks:
                try:
                    subscripts = evaluate_subscripts(limit, statement.iterations, graph.values)[1]
                except evaluate.SizeLimitError:
                    continue
                array = graph.values[limit.name]
                flat_index = evaluate.ravel_subscripts(subscripts, array.shape)
                if len(flat_index) == len(statement.iteration_index) and (flat_index >= 0).all():
                    bound = bounds.setdefault(limit.name, np.full(array.size, np.nan))
                    np.fmax.at(bound, flat_index, statement.read_values(graph.values))
    return bounds


def is_feasible(graph: ModelGraph, point: NodeValues) -> bool:
    """Return False if some node provably has zero density, or overflows, at `point`."""
    return not any(find_infeasible_elements(s, graph, point).any() for s in graph.statements)


def find_infeasible_elements(
    statement: ExpandedStatement, graph: ModelGraph, point: NodeValues
) -> BoolArray:
    """Mark the elements of `statement` that provably have zero density, or overflow."""
    relation = statement.relation
    distribution = relation.stochastic and get_distribution(relation)
    if relation.stochastic and relation.distribution.name == "dinterval":
        return _find_wrong_intervals(statement, point)
    if not distribution or distribution.multivariate:
        return np.zeros(len(statement.iteration_index), bool)
    call, x = relation.distribution, statement.read_values(point)
    lower, upper = compute_support(statement, point)
    is_bounded = np.isnan(statement.read_values(graph.values)) | (relation.censoring is None)
    constraint = expand_formula(distribution.constraint, *call.args, x=relation.target)
    mask = np.isinf(x) | (evaluate_per_element(constraint, statement, point) == 0)
    mask |= is_bounded & ((x < lower) | (x > upper))
    if call.name == "dcat" and len(x) == statement.iterations.count:
        rows, weights = evaluate_vector(call.args[0], statement.iterations, point)
        is_selected = evaluate.enumerate_repeats(np.bincount(rows))[1] + 1 == x[rows]
        mask[rows[(weights < 0) | (is_selected & (weights == 0))]] = True
    return mask


def _find_wrong_intervals(statement: ExpandedStatement, point: NodeValues) -> BoolArray:
    """Mark the values of ``dinterval(x, limits)`` that are not the number of limits below x."""
    args, values = statement.relation.distribution.args, statement.read_values(point)
    if len(args) != 2 or len(values) != statement.iterations.count:
        return np.zeros(len(values), bool)
    rows, limits = evaluate_vector(args[1], statement.iterations, point)
    excess = evaluate_per_element(args[0], statement, point)[rows] - limits
    return abs(np.bincount(rows, np.heaviside(excess, 0), len(values)) - values) > 0
