"""Passes for improper and unnormalised densities, and the expansion of a density to a factor."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bridge.arrays import BoolArray, FloatArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.evaluate import evaluate_scalar, evaluate_vector
from bridge.bugs.analysis.graph import ExpandedStatement, propagate_values
from bridge.bugs.distributions import JAGS_ALIASES, build_log_density, get_distribution
from bridge.bugs.initial_values.chains import validate_initial_values
from bridge.bugs.initial_values.generator import Point
from bridge.bugs.lowering.arrays import is_range
from bridge.bugs.lowering.bounds import add_constraint
from bridge.bugs.lowering.context import Rewrite, RewriteContext
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Bound, Call, Expression, Relation, Variable, build_number

# A geometric distribution with mean 1e12, which is numerically flat over realistic counts.
_FLAT_COUNT_PRIOR = "dnegbin(1.0E-12, 1)"
# OpenBUGS' tolerance for the sum of a probability vector at the initial values.
_WEIGHT_SUM_TOLERANCE = 1e-5
# Replaces a parameter of 0. The density changes by less than rounding, and stays conjugate.
_EPSILON = "1.0E-40"
_LOCATION_DISTRIBUTIONS = ("dnorm", "dt", "dlogis", "ddexp")
# The indices of the scalar parameters, and of the matrix, that BUGS allows to be 0.
_ZERO_PARAMETERS = {
    **dict.fromkeys((*_LOCATION_DISTRIBUTIONS, "dlnorm", "dweib"), (1,)),
    **dict.fromkeys(("dgamma", "dgen.gamma", "dbeta"), (0, 1)),
    **dict.fromkeys(("dexp", "dchisqr", "dpar", "ddirch"), (0,)),
}
_ZERO_MATRICES = {"dmnorm": 1, "dmt": 1, "dwish": 0}


def build_flat_relation(relation: Relation) -> Relation:
    """Return the scalar `relation` with a density that is constant over its support."""
    distribution, name = get_distribution(relation), relation.distribution.name
    assert distribution
    if name == "dbern":
        return replace(relation, value=expand_formula("dbern(0.5)"))
    limits = (distribution.lower, distribution.upper)
    lower, upper = (expand_formula(end) if end and end.isdigit() else None for end in limits)
    support = Bound("T", lower, upper) if lower or upper else None
    value = expand_formula(_FLAT_COUNT_PRIOR if distribution.discrete else "dflat()")
    flat = replace(relation, value=value, truncation=support)
    return add_constraint(flat, relation.truncation) if relation.truncation else flat


def expand_log_density(
    relation: Relation, mask: BoolArray | None, context: RewriteContext
) -> list[Relation]:
    """Replace the iterations of `relation` in `mask` by explicit terms of the log posterior."""
    selected = context.restrict_relation(relation, mask)
    log_density = build_log_density(selected, selected.target)
    result = [context.create_factor(selected, log_density)]
    statement = context.expand_relation(selected)
    if context.get_missing_mask(statement).any() if statement else not _is_dummy(selected, context):
        result.insert(0, build_flat_relation(selected))
    if mask is None or mask.all():
        return result
    return [context.restrict_relation(relation, ~mask), *result]


def observe_dummy_nodes(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Set the unread target of each dloglik to 0, since BUGS treats it as observed."""
    for statement in context.graph.statements if context.graph else ():
        if _is_dummy(statement.relation, context):
            context.values[statement.name].flat[statement.get_flat_indices(context.values)] = 0
            context.clear_trial_point()
    return relations


def _is_dummy(relation: Relation, context: RewriteContext) -> bool:
    is_generic = relation.stochastic and relation.distribution.name == "dloglik"
    return is_generic and relation.target.name not in context.model.input_names


def rewrite_unnormalised_weights(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Rewrite a dcat or dmulti relation whose probabilities need not sum to 1.

    JAGS divides by the sum. OpenBUGS does not, but starts only if the sum is 1 at the initial
    values. If it could start, the sum is multiplied back in; otherwise JAGS' reading is kept.
    """
    call, graph = relation.distribution, context.graph
    if call.name not in ("dcat", "dmulti") or not get_distribution(relation) or not graph:
        return [relation]
    statement = None if relation in context.cyclic_relations else context.expand_relation(relation)
    if not statement or context.is_constant(relation, call.args[:1]):
        return [relation]
    # A node with no observed descendant is forward-sampled, and does not inform its parents.
    is_informative = ~context.get_missing_mask(statement) | (statement.name in graph.informed_names)
    if not (mask := statement.find_defining_iterations(is_informative)).any():
        return [relation]
    sums = _sum_weights(statement[np.flatnonzero(mask)], context)
    if sums is None or not (abs(sums - 1) >= 1e-9).any():
        return [relation]
    inits = [validate_initial_values(i, graph, context.renamed_nodes).values for i in context.inits]
    if not all(_is_normalised(statement, values, context) for values in inits or [{}]):
        context.normalised_relations.append(relation)
        return [relation]
    context.record_rewrite(
        relation,
        t"{call.args[0]} sums to 1 at the initial values but not elsewhere. JAGS would divide by "
        t"the sum and BUGS does not, so the sum is multiplied back in.",
        changes_meaning=True,
    )
    context.weighted_relations.append(relation)
    selected = context.restrict_relation(relation, mask)
    return [relation, context.create_factor(selected, build_log_weight_sum(selected))]


def record_normalised_weights(context: RewriteContext) -> list[Rewrite]:
    """Record and return a note for each relation whose weights are divided by their sum."""
    previous_count = len(context.rewrites)
    for relation in context.normalised_relations:
        context.record_rewrite(
            relation,
            t"{relation.distribution.args[0]} does not sum to 1 at the initial values, so "
            t"OpenBUGS would not start. It is divided by its sum, as in JAGS.",
        )
    return context.rewrites[previous_count:]


def build_log_weight_sum(relation: Relation) -> Expression:
    """Return the log of the factor that JAGS divides out of a dcat or dmulti density."""
    call = relation.distribution
    return expand_formula("log(sum(a))" if call.name == "dcat" else "b * log(sum(a))", *call.args)


def _is_normalised(statement: ExpandedStatement, inits: Point, context: RewriteContext) -> bool:
    """Return whether the weights sum to 1 at `inits`, completed from the trial point."""
    assert context.graph
    point = {name: array.copy() for name, array in context.values.items()}
    for name, mask in context.graph.unobserved_masks.items():
        values = inits.get(name, np.nan)
        point[name][mask] = np.where(np.isnan(values), context.trial_point[name], values)[mask]
    propagate_values(context.graph.statements, point)
    total = Call("sum", statement.relation.distribution.args[:1])
    sums = evaluate_scalar(total, statement.iterations, point)
    return bool((abs(sums - 1) <= _WEIGHT_SUM_TOLERANCE).all())


def _sum_weights(statement: ExpandedStatement, context: RewriteContext) -> FloatArray | None:
    """Return, at the trial point, the sum of each row that an iteration could select."""
    weights, iterations = statement.relation.distribution.args[0], statement.iterations
    point = context.trial_point
    # If the possible rows cannot be enumerated, use those selected at the trial point.
    with suppress(evaluate.SizeLimitError):
        if isinstance(weights, Variable) and weights.name in point:
            array = point[weights.name]
            iteration_index, subscripts = evaluate.evaluate_subscripts(
                weights, iterations, context.values, expand_unknown=True
            )
            if ((indices := evaluate.ravel_subscripts(subscripts, array.shape)) < 0).any():
                return None
            summed_axes = list(map(is_range, weights.subscripts))
            subscripts[np.flatnonzero(summed_axes) if summed_axes else slice(None)] = 1
            keys = iteration_index * array.size + evaluate.ravel_subscripts(subscripts, array.shape)
            return np.bincount(np.unique(keys, return_inverse=True)[1], array.ravel()[indices])
    return evaluate_scalar(Call("sum", (weights,)), iterations, context.values | point)


def replace_zero_parameters(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Replace each shape, rate or precision that the data fix at 0, which JAGS rejects."""
    if not context.graph:
        return relations
    replacements = {
        statement.relation: _replace_zeros(statement, context)
        for statement in context.graph.statements
        if statement.relation.stochastic and get_distribution(statement.relation)
    }
    return [new for old in relations for new in replacements.get(old, [old])]


def _replace_zeros(statement: ExpandedStatement, context: RewriteContext) -> list[Relation]:
    relation, iterations, values = statement.relation, statement.iterations, context.values
    call, epsilon = relation.distribution, expand_formula(_EPSILON)
    name, args = JAGS_ALIASES.get(call.name, call.name), list(call.args)
    added: list[Relation] = []
    for index in _ZERO_PARAMETERS.get(name, ()):
        is_zero = evaluate_vector(args[index], iterations, values).values == 0
        if is_zero.all() and name != "ddirch":
            args[index] = epsilon
        # In JAGS, zeros in a ddirch vector are structural.
        elif is_zero.all() or (is_zero.any() and (context.dialect == "bugs" or name != "ddirch")):
            # Not a sum, as JAGS would merge 0 + 1e-40 with any 0 + 0 in the model.
            args[index] = expand_formula("ifelse(a == 0, b, a)", args[index], epsilon)
    if name in _ZERO_MATRICES:
        index = _ZERO_MATRICES[name]
        matrix = evaluate_vector(args[index], iterations[np.arange(1)], values).values
        if not matrix.any() and not evaluate_vector(args[index], iterations, values).values.any():
            diagonal, line = context.create_name(f"{statement.name}.epsilon"), relation.line
            size = build_number(round(len(matrix) ** 0.5))
            row, rows = context.create_loop("row", size, line)
            column, columns = context.create_loop("column", size, line)
            value = expand_formula("ifelse(a == b, c, 0)", row, column, epsilon)
            element = Variable(diagonal, (row, column))
            added.append(Relation(element, value, line, loops=(rows, columns)))
            args[index] = Variable(diagonal, (rows.sequence, columns.sequence))
    if tuple(args) == call.args:
        return [relation]
    text = t"JAGS rejects a parameter of 0 in {call}, so it is {epsilon}."
    context.record_rewrite(relation, text)
    # The probability of a finite interval would round to 0.
    is_flat = name in _LOCATION_DISTRIBUTIONS and args[1] == epsilon
    if is_flat and any(bound.lower and bound.upper for bound in relation.bounds):
        return [replace(relation, value=Call("dflat", ()))]
    return [*added, replace(relation, value=Call(call.name, tuple(args)))]
