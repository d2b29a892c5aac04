"""Passes for the densities that JAGS lacks or rejects."""

from dataclasses import replace

import numpy as np

from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.evaluate import evaluate_scalar
from bridge.bugs.distributions import get_distribution
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.lowering.densities import expand_log_density
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Relation, Variable, build_number

_ZEROS_TRICK = "a term of the log posterior, through a Poisson observation of 0."
# Exceeds any one term of a log density, and leaves that term nine decimals of precision.
_POISSON_OFFSET = "1.0E6"


def expand_cyclic_density(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Break a directed cycle by replacing the density of each node on it with a factor."""
    if relation not in context.cyclic_relations:
        return [relation]
    distribution, statement = get_distribution(relation), context.expand_relation(relation)
    is_scalar = distribution and not distribution.multivariate
    if is_scalar or (statement and not context.get_missing_mask(statement).any()):
        return expand_log_density(relation, None, context)
    context.refuse_in_jags(
        relation.line,
        "the directed cycle",
        t"{relation.target} ~ {relation.distribution.name} depends on itself through its parents, "
        t"and JAGS cannot sample this distribution on a cycle.",
    )
    return [relation]


def rewrite_missing_distribution(relation: Relation, context: RewriteContext) -> list[Relation]:
    distribution = get_distribution(relation)
    if distribution is None or distribution.in_jags or not distribution.log_density:
        return [relation]
    if relation.distribution.name == "dflat" or relation.target.name in context.factor_names:
        return [relation]
    text = f"JAGS has no such distribution, so its density is {_ZEROS_TRICK}"
    context.record_rewrite(relation, text)
    return expand_log_density(relation, None, context)


def rewrite_fractional_counts(relation: Relation, context: RewriteContext) -> list[Relation]:
    call = relation.distribution
    if call.name not in ("dbin", "dpois") or not get_distribution(relation):
        return [relation]
    statement = context.expand_relation(relation)
    if not statement or len(statement.iteration_index) != statement.iterations.count:
        return [relation]
    counts = [statement.read_values(context.values)]
    if call.name == "dbin":
        is_constant = context.is_constant(relation, call.args[1:])
        values = context.values if is_constant else context.trial_point
        counts.append(evaluate_scalar(call.args[1], statement.iterations, values))
    is_observed = ~context.get_missing_mask(statement)
    if not any((abs(count - np.rint(count)) > 1e-12)[is_observed].any() for count in counts):
        return [relation]
    text = f"JAGS takes only whole counts, so the density is {_ZEROS_TRICK}"
    context.record_rewrite(relation, text)
    return expand_log_density(relation, is_observed, context)


def rewrite_partly_missing_vector(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Observe a zero vector with the residual as its mean, which keeps the precision conjugate."""
    call, line = relation.distribution, relation.line
    if call.name not in ("dmnorm", "dmt") or not call.args:
        return [relation]
    if not (statement := context.expand_relation(relation)):
        return [relation]
    is_missing = context.get_missing_mask(statement)
    is_partial = np.logical_and(*map(statement.find_defining_iterations, (is_missing, ~is_missing)))
    if not is_partial.any():
        return [relation]
    context.record_rewrite(
        relation,
        f"JAGS takes no vector that is partly missing. Each gap in {statement.name} gets a flat "
        "prior, and a vector of zeros observed around the residual supplies the density.",
    )
    context.needs_explicit_deviance = True
    selected = context.restrict_relation(relation, is_partial)
    lengths = np.bincount(statement.iteration_index)[is_partial]
    if relation.bounds or np.ptp(lengths):
        context.refuse_in_jags(
            line,
            "the partly missing vector",
            t"{relation.target} is partly missing and also bounded or of varying length, which "
            t"cannot be run in JAGS.",
        )
        return [relation]
    zeros, length = context.create_node(selected, "zero"), build_number(int(lengths[0]))
    zeros = Variable(zeros.name, (*zeros.subscripts, expand_formula("1:a", length)))
    value, loops = expand_formula("rep(0, a)", length), selected.loops
    context.constants.append(Relation(zeros, value, line, loops=loops))
    mean, *parameters = selected.distribution.args
    density = Call(call.name, (Call("-", (selected.target, mean)), *parameters))

    subscripts = statement.subscripts[:, is_missing & is_partial[statement.iteration_index]]
    counters = {f"index{axis}": row for axis, row in enumerate(subscripts, 1)}
    element = Variable(statement.name, tuple(map(Variable, counters)))
    prior = Relation(element, Call("dflat", ()), line, True)
    prior = context.tabulate_iterations(prior, evaluate.IterationSpace(len(subscripts.T), counters))
    unchanged = [] if is_partial.all() else [context.restrict_relation(relation, ~is_partial)]
    return [*unchanged, prior, Relation(zeros, density, line, True, loops)]


def apply_zeros_trick(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Write a factor as a Poisson observation of 0."""
    if relation.target.name not in context.factor_names:
        return [relation]
    poisson = expand_formula(f"dpois({_POISSON_OFFSET} - a)", *relation.distribution.args)
    return [replace(relation, value=poisson)]
