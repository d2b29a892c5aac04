"""The pass for extreme counts, whose parameter BUGS allows outside its range.

BUGS checks a Poisson mean or a probability only at the initial values. After that a Poisson 0 has
the log density -mean even if the mean is negative, and a success has log(p) even if p > 1. JAGS
rejects every such step. The zeros and ones tricks with no constant depend on this difference.
"""

from collections.abc import Iterable, Iterator
from itertools import product
from operator import itemgetter

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.bugs.analysis.evaluate import NodeValues, RaggedArray, evaluate_scalar
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph, propagate_values
from bridge.bugs.analysis.support import compute_support, evaluate_per_element
from bridge.bugs.distributions import get_distribution
from bridge.bugs.initial_values.generator import Point, find_unknown_limits
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.lowering.densities import expand_log_density
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Expression, Number, Relation, Variable, find_reachable

_LOWER_MARGIN, _UPPER_MARGIN = "a", "1 - a"
_TOLERANCE = 1e-9
# For each distribution: the counts x at which a range is not enforced, and the margin of a in it.
_UNCHECKED_RANGES = {
    "dpois": {"x == 0": _LOWER_MARGIN},
    "dbern": {"x == 0": _LOWER_MARGIN, "x == 1": _UPPER_MARGIN},
    "dbin": {"x == 0": _LOWER_MARGIN, "x == b": _UPPER_MARGIN},
    "dnegbin": {"x == 0": _UPPER_MARGIN},
}
# The outermost functions of a parameter that cannot leave its range.
_PROBABILITY_FUNCTIONS = frozenset(["ilogit", "phi", "icloglog"])
# The distance of each probe point from the priors' centres, in prior scales.
_PROBE_SCALES = (6, 6, 2, 0.5, 0.1, 0.01) * 4
# The step sizes of the local search from the best probe point towards the others.
_SEARCH_FRACTIONS = (0.4, 0.1, 0.03, 0.01)
_PRODUCTS = frozenset(["(", "*", "/"])
_MAX_PRIOR_SCALE = 1000
_ARITHMETIC = frozenset(["(", "+", "-", "*", "/", "neg", "sum", "prod", "inprod"])
# For the zeros and ones tricks: the margin, and the likelihood's functions that can exceed it.
_TRICKS = {
    "dpois": (_LOWER_MARGIN, ("-", "neg", "log", "loggam", "logfact", "logdet")),
    "dbern": (_UPPER_MARGIN, ("exp", "pow", "sqrt", "/")),
}
_MIN_TRICK_CONSTANT = 100

type _Operations = list[tuple[Relation, Call]]


def rewrite_unchecked_ranges(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Expand the log density of observed counts whose parameter can leave its range."""
    call = relation.distribution
    if call.name not in _UNCHECKED_RANGES or not get_distribution(relation) or relation.truncation:
        return [relation]
    statement = None if relation in context.cyclic_relations else context.expand_relation(relation)
    if not statement or len(statement.iteration_index) != statement.iterations.count:
        return [relation]
    if context.is_constant(relation, call.args[:1]) or not _can_leave_range(statement, context):
        return [relation]
    context.record_rewrite(
        relation,
        t"BUGS lets {call.args[0]} leave its range where {relation.target} is at the end of its "
        t"own, and JAGS would not, so that density is written out.",
        changes_meaning=True,
    )
    return expand_log_density(relation, ~context.get_missing_mask(statement), context)


def _can_leave_range(statement: ExpandedStatement, context: RewriteContext) -> bool:
    relation, call, graph = statement.relation, statement.relation.distribution, context.graph
    assert graph

    def evaluate_template(template: str, values: NodeValues) -> FloatArray:
        formula = expand_formula(template, *call.args, x=relation.target)
        return evaluate_scalar(formula, statement.iterations, values)

    tests = _UNCHECKED_RANGES[call.name].items()
    masks = {margin: evaluate_template(test, context.values) == 1 for test, margin in tests}
    if not np.any(list(masks.values())):
        return False
    operations = list(_find_operations(relation, graph))
    names = {operation.name for _, operation in operations}
    if names and names <= _PROBABILITY_FUNCTIONS | ({"exp"} if call.name == "dpois" else set()):
        return False
    if _has_conjugate_uniform_prior(call, operations, graph):
        return False
    # The peak of a trick's likelihood is too narrow to probe, so its formula decides.
    trick_margin, trick_functions = _TRICKS.get(call.name, ("", ()))
    if trick_margin and masks[trick_margin].all():
        if _has_trick_constant(call.name, operations, context):
            return False
        if names.intersection(trick_functions):
            return True
    if _is_always_in_range(call.args[0], call.name != "dpois", graph, set()):
        return False
    ancestors = call.args[0].names | find_reachable(set(call.args[0].names), graph.model.parents)
    if ancestors not in context.probe_points:
        context.probe_points[ancestors] = list(_draw_probe_points(graph, ancestors))
    points = context.probe_points[ancestors]

    def compute_margin(point: Point) -> float:
        parameter = evaluate_scalar(call.args[0], statement.iterations, point)
        # Another count with the same parameter keeps it in range.
        margins = [
            evaluate_template(template, point)[mask & ~np.isin(parameter, parameter[~mask])]
            for template, mask in masks.items()
        ]
        return np.fmin.reduce(np.concatenate(margins), initial=np.inf)

    margin, best = min(((compute_margin(point), point) for point in points), key=itemgetter(0))
    # A product is extreme at the outer probes. Otherwise a violation can lie between the probes.
    for fraction, other in product(() if names <= _PRODUCTS else _SEARCH_FRACTIONS, points[:12]):
        if margin < -_TOLERANCE or margin == np.inf:
            break
        candidate = _interpolate_points(graph, ancestors, best, other, fraction)
        if (candidate_margin := compute_margin(candidate)) < margin:
            margin, best = candidate_margin, candidate
    return margin < -_TOLERANCE


def _is_always_in_range(
    expression: Expression, is_probability: bool, graph: ModelGraph, visited: set[tuple[str, bool]]
) -> bool:
    """Return whether `expression` is provably at least 0 and, if `is_probability`, at most 1."""
    upper = 1 if is_probability else np.inf

    def check_all(operands: Iterable[Expression], is_probability: bool = is_probability) -> bool:
        return all(_is_always_in_range(each, is_probability, graph, visited) for each in operands)

    def check_definition(relation: Relation) -> bool:
        if not relation.stochastic or relation.distribution.name == "dunif":
            return check_all(
                relation.distribution.args if relation.stochastic else [relation.formula]
            )
        prior = get_distribution(relation)
        return bool(prior and prior.lower == "0" and (prior.upper == "1" or not is_probability))

    match expression:
        case Number(text):
            return float(text) <= upper
        case Variable(name) if name in graph.values:
            if (name, is_probability) in visited:
                return True
            visited.add((name, is_probability))
            values, relations = graph.values[name], graph.model.relations
            if ((values < 0) | (values > upper)).any():
                return False
            is_constant = not graph.unknown_masks[name].any()
            return is_constant or all(
                check_definition(r) for r in relations if r.target.name == name
            )
        case Call("-", (Number("1"), operand)):
            return check_all([operand], is_probability=True)
        case Call("(" | "*" | "prod" | "sqrt", operands):
            return check_all(operands)
        case Call("+" | "/" | "sum" | "inprod", operands):
            return not is_probability and check_all(operands)
        case Call(name):
            return name in _PROBABILITY_FUNCTIONS or (name == "exp" and not is_probability)
    return False


def _interpolate_points(
    graph: ModelGraph, names: frozenset[str], start: Point, stop: Point, fraction: float
) -> Point:
    """Return `start` with the continuous unknowns in `names` moved `fraction` towards `stop`."""
    point = _copy_arrays(graph, names)
    statements = [statement for statement in graph.statements if statement.name in names]
    for statement in (each for each in statements if each.relation.stochastic):
        values, distribution = statement.read_values(start), get_distribution(statement.relation)
        if distribution and not distribution.discrete:
            values = values + fraction * (statement.read_values(stop) - values)
        point[statement.name].flat[statement.get_flat_indices(point)] = values
    propagate_values(statements, point)
    return point


def _copy_arrays(graph: ModelGraph, names: frozenset[str]) -> Point:
    return {name: array.copy() if name in names else array for name, array in graph.values.items()}


def _draw_probe_points(graph: ModelGraph, names: frozenset[str]) -> Iterator[Point]:
    """Yield a point per probe scale, with the arrays in `names` drawn within their supports."""
    rng = np.random.default_rng(0)

    def draw_values(statement: ExpandedStatement, rows: IntArray, known: NodeValues) -> RaggedArray:
        subset, call = statement[rows], statement.relation.distribution
        distribution, index = get_distribution(statement.relation), subset.iteration_index
        if call.name == "dbern":
            return RaggedArray(index, rng.integers(2, size=len(index)).astype(float))
        if call.name == "dcat":
            counts = evaluate_scalar(Call("length", call.args), subset.iterations, known)
            return RaggedArray(index, np.ceil(counts[index] * rng.random(len(index))))
        if not distribution or not distribution.centre:
            return RaggedArray(index, np.full(len(index), np.nan))
        centre = expand_formula(distribution.centre, *call.args)
        spread_formula = expand_formula(distribution.spread, *call.args, x=centre)
        spread = evaluate_per_element(spread_formula, subset, known)
        step = np.minimum(spread, _MAX_PRIOR_SCALE) * scale * rng.uniform(-1, 1, len(index))
        values = evaluate_per_element(centre, subset, known) + step
        values[find_unknown_limits(subset, known)] = np.nan
        lower, upper = compute_support(subset, known)
        if distribution.discrete:
            return RaggedArray(index, np.clip(np.rint(values), lower, upper))
        margin = 1e-3 * np.minimum(upper - lower, np.minimum(spread, 1))
        return RaggedArray(index, np.clip(values, lower + margin, upper - margin))

    for scale in _PROBE_SCALES:  # noqa: B007 (draw_values reads it)
        point = _copy_arrays(graph, names)
        propagate_values([s for s in graph.statements if s.name in names], point, draw_values)
        yield point


def _has_conjugate_uniform_prior(call: Call, operations: _Operations, graph: ModelGraph) -> bool:
    """Return whether OpenBUGS draws the parameter from a gamma or beta, which stays in range."""
    if call.name == "dpois":
        conjugate_names = {"dpois", "dexp", "dgamma"}
        is_conjugate = all(operation.name in _PRODUCTS for _, operation in operations)
    else:
        conjugate_names = {"dbern", "dbin", "dnegbin"}
        is_conjugate = all(
            operation.name == "(" or (operation.name == "-" and operation.args[0] == Number("1"))
            for _, operation in operations
        )
    if not is_conjugate:
        return False
    stochastic = [each.relation for each in graph.statements if each.relation.stochastic]
    logical_names = graph.model.parents.keys() - {relation.target.name for relation in stochastic}
    edges = {name: graph.model.parents[name] for name in logical_names}

    def find_unknown_parents(expression: Expression) -> set[str]:
        names = find_reachable(set(expression.names), edges) | expression.names
        return names & graph.unobserved_masks.keys()

    parents = find_unknown_parents(call.args[0])
    priors = {r.distribution.name for r in stochastic if r.target.name in parents}
    children = (r.distribution.name for r in stochastic if find_unknown_parents(r.value) & parents)
    return priors <= {"dunif"} and conjugate_names.issuperset(children)


def _find_operations(relation: Relation, graph: ModelGraph) -> Iterator[tuple[Relation, Call]]:
    """Yield the first parameter's outermost calls, through arithmetic and logical nodes."""
    stack = [(relation, relation.distribution.args[0])]
    visited: set[str] = set()
    while stack:
        relation, expression = stack.pop()
        if isinstance(expression, Call):
            yield relation, expression
            stack += [(relation, arg) for arg in expression.args if expression.name in _ARITHMETIC]
        elif isinstance(expression, Variable) and expression.name not in visited:
            visited.add(expression.name)
            definitions = (r for r in graph.model.relations if r.target.name == expression.name)
            stack += [(r, r.formula) for r in definitions if not r.stochastic]


def _has_trick_constant(name: str, operations: _Operations, context: RewriteContext) -> bool:
    """Return whether a large addend or divisor keeps the parameter of `name` in range."""
    if name == "dpois":
        candidates = [(r, {"+": c.args, "-": c.args[:1]}.get(c.name, ())) for r, c in operations]
    else:
        candidates = [(r, call.args[1:]) for r, call in operations if call.name == "/"]
    return any(
        (context.evaluate(operand, relation.loops) >= _MIN_TRICK_CONSTANT).all()
        for relation, operands in candidates[:1]
        for operand in operands
    )
