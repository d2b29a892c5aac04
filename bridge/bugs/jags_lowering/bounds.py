"""Passes for censoring, cuts and the flat prior, none of which JAGS has."""

from dataclasses import replace

from bridge.bugs.analysis.evaluate import evaluate_scalar
from bridge.bugs.distributions import build_interval_probability, get_distribution
from bridge.bugs.lowering.bounds import (
    CONSTRAINT_KIND,
    combine_bounds,
    convert_to_truncation,
    is_observation,
)
from bridge.bugs.lowering.context import JagsObstacle, RewriteContext
from bridge.bugs.lowering.cuts import find_cuts, unwrap_cuts
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Bound, Call, Expression, Relation

# Flat to one part in a million as far as 1e17, and conjugate wherever a flat prior is.
_FLAT_PRIOR = "dnorm(0, 1.0E-40)"
_CUMULATIVE_HAZARDS = {"dweib": "b * x^a", "dexp": "a * x"}


def join_one_way_bound(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Let a one-way bound confine its limits too, which is the nearest model that JAGS has."""
    if not relation.censoring or not find_cuts(relation):
        return [relation]
    joined = relation.map_expressions(unwrap_cuts)
    assert joined.censoring
    node, bound = joined.target, joined.censoring
    bound = replace(bound, kind="T") if bound.kind == CONSTRAINT_KIND else bound
    context.record_rewrite(
        relation,
        t"This can differ from BUGS. Here {bound} confines both {node} and its unknown bound. "
        t"BUGS confines only {node}, which is no posterior of any model. The two agree where the "
        t"bound seldom binds, and exactly if the bounding node is bounded in turn.",
    )
    context.jags_obstacles.append(JagsObstacle(relation.line, "the one-way bound"))
    return [joined]


def marginalise_censored_times(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Integrate out right-censored times, since sampling them slows their parents' mixing."""
    bound, template = relation.censoring, _CUMULATIVE_HAZARDS.get(relation.distribution.name)
    if not (template and bound and bound.lower) or bound.upper or relation.truncation:
        return [relation]
    if not (statement := context.expand_relation(relation)) or not get_distribution(relation):
        return [relation]
    is_missing = context.find_missing_iterations(statement)
    times = evaluate_scalar(bound.lower, statement.iterations, context.values)[is_missing]
    if not (is_missing.any() and (times >= 0).all() and is_observation(relation, context)):
        return [relation]
    context.record_rewrite(
        relation,
        t"{bound} is censoring: where {relation.target} is not observed, the chance of lasting "
        t"so long is that of a Poisson 0 whose mean is the cumulative hazard.",
    )
    censored = context.restrict_relation(relation, is_missing)
    assert censored.censoring and censored.censoring.lower
    hazard = expand_formula(template, *censored.distribution.args, x=censored.censoring.lower)
    result = [
        convert_to_truncation(censored),
        context.create_pseudo_observation(censored, "zero", 0, Call("dpois", (hazard,))),
    ]
    if is_missing.all():
        return result
    return [context.restrict_relation(replace(relation, censoring=None), ~is_missing), *result]


def rewrite_censoring(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Rewrite I(,) and C(,), which condition the parents on the node being within the bounds."""
    if not (bound := relation.censoring):
        return [relation]
    call, distribution = relation.distribution, get_distribution(relation)
    uncensored, statement = replace(relation, censoring=None), context.expand_relation(relation)
    is_missing = context.find_missing_iterations(statement) if statement else None
    if is_missing is not None and not is_missing.any():
        context.record_rewrite(relation, t"BUGS ignores {bound} on a node that is observed.")
        return [uncensored]

    is_boundable = distribution and (distribution.boundable or call.name == "dunif")
    can_truncate = is_boundable and not relation.truncation and bound.kind != CONSTRAINT_KIND
    is_latent = not statement or context.get_missing_mask(statement).all()
    if can_truncate and is_latent and context.is_constant(relation, bound.children):
        if context.is_constant(relation, call.args):
            context.record_rewrite(relation, t"{bound} is T(,) here, as nothing in it is unknown.")
            context.needs_explicit_deviance = True  # BUGS includes the interval's probability.
            return [convert_to_truncation(relation)]
        if not is_observation(relation, context):
            # Unlike dinterval, this never passes the node's children a value outside the bounds.
            context.record_rewrite(
                relation,
                t"{bound} does not renormalise as T(,) does, so the probability of lying within "
                t"the bounds is multiplied back in.",
            )
            prior = context.restrict_relation(relation)
            probability = prior.censoring and build_interval_probability(prior, prior.censoring)
            assert probability
            bernoulli = Call("dbern", (probability,))
            term = context.create_pseudo_observation(prior, "inside", 1, bernoulli)
            return [convert_to_truncation(relation), term]

    censored = context.restrict_relation(relation, is_missing)
    if bound.kind != CONSTRAINT_KIND:
        context.record_rewrite(
            relation,
            t"{bound} is censoring: wherever {relation.target} is not observed, its parents learn "
            t"that it lies within the bounds. T(,) would renormalise instead.",
        )
    indicator = context.create_pseudo_observation(censored, "inside", *_build_indicator(censored))
    return [uncensored, indicator]


def merge_uniform_limits(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Rewrite a truncated uniform, which JAGS rejects, or a flat prior with two limits as dunif."""
    call, bound = relation.distribution, relation.truncation
    if bound and call.name == "dunif" and len(call.args) == 2:
        bound = combine_bounds(bound, Bound("T", *call.args))
    elif not bound or call.name != "dflat" or len(bound.children) < 2:
        return [relation]
    context.record_rewrite(relation, f"{call.name} within limits is a uniform distribution.")
    return [replace(relation, value=Call("dunif", bound.children), truncation=None)]


def replace_flat_prior(relation: Relation, context: RewriteContext) -> list[Relation]:
    if relation.distribution != Call("dflat", ()):
        return [relation]
    text = f"JAGS has no flat prior; {_FLAT_PRIOR} is flat over any range of use."
    context.record_rewrite(relation, text)
    return [replace(relation, value=expand_formula(_FLAT_PRIOR))]


def _build_indicator(relation: Relation) -> tuple[int, Expression]:
    """Return the value and distribution of an observation possible only within the bounds."""
    assert relation.censoring
    distribution, x = get_distribution(relation), relation.target
    lower, upper = relation.censoring.lower, relation.censoring.upper
    if distribution and distribution.multivariate:
        pairs = ((lower, x), (x, upper))
        tests = tuple(expand_formula("prod(a <= b)", a, b) for a, b in pairs if a and b)
        return 1, Call("dbern", (Call("*", tests) if len(tests) > 1 else tests[0],))
    if lower and distribution and distribution.discrete:
        lower = expand_formula("a - 1.0E-6", lower)  # dinterval excludes its lower limit.
    if lower and upper:
        return 1, expand_formula("dinterval(x, c(a, b))", lower, upper, x=x)
    return int(lower is not None), Call("dinterval", (x, *filter(None, (lower, upper))))
