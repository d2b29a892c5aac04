"""The deviance as BUGS defines it, for models in which JAGS' own would count auxiliary nodes."""

from dataclasses import replace

from bridge.bugs.distributions import build_deviance_log_density, build_interval_probability
from bridge.bugs.lowering.bounds import is_observation
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.lowering.densities import build_log_weight_sum
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Expression, Relation, Variable


class UndefinedDevianceError(Exception):
    """The model has no deviance; the message gives the reason."""


def build_deviance(context: RewriteContext) -> list[Relation]:
    """Define -2 times the log density of observed nodes and log probability of censored ones.

    As in OpenBUGS, a prior with I(,) counts as censored and a partly missing vector is omitted.
    """
    assert context.graph
    terms = []

    def add_term(source: Relation, value: Expression) -> None:
        node = context.create_node(source, "loglik")
        terms.append(Relation(node, value, source.line, loops=source.loops))

    for statement in context.graph.statements:
        relation = statement.relation
        if not relation.stochastic or relation.distribution.name == "dflat":
            continue
        is_missing = context.find_missing_iterations(statement)
        if not is_missing.all():
            observed = context.restrict_relation(relation, ~is_missing, dense=True)
            log_density = build_deviance_log_density(observed, observed.target)
            if relation in context.weighted_relations:
                log_density = Call("+", (log_density, build_log_weight_sum(observed)))
            add_term(observed, log_density)
        if not (bound := relation.censoring) or not is_missing.any():
            continue
        # OpenBUGS has no deviance for a bounded prior with no CDF; the data's is still useful.
        if is_observation(relation, context) or build_interval_probability(relation, bound):
            censored = context.restrict_relation(relation, is_missing, dense=True)
            add_term(censored, _build_log_probability(censored))
    if not terms:
        raise UndefinedDevianceError("no node is fully observed")
    total = expand_formula("-2 * a", Call("sum", tuple(Variable(t.target.name) for t in terms)))
    return [*terms, Relation(Variable("deviance"), total, terms[0].line)]


def _build_log_probability(relation: Relation) -> Expression:
    assert relation.censoring
    bound, outer = relation.censoring, relation.truncation
    if outer:
        bound = replace(bound, lower=bound.lower or outer.lower, upper=bound.upper or outer.upper)
    if (probability := build_interval_probability(relation, bound)) is None:
        raise UndefinedDevianceError(
            f"the probability of the censored node at line {relation.line} has no formula"
        )
    if outer and (normaliser := build_interval_probability(relation, outer)):
        probability = expand_formula("a / b", probability, normaliser)
    return expand_formula("log(max(a, 1.0E-300))", probability)
