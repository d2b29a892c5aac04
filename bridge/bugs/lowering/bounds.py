"""Operations on I(,), C(,) and T(,), and the pass for the limits of a flat prior."""

from dataclasses import replace

from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax.tree import Bound, Call, Expression, Relation

# The kind of a bound that an earlier pass has added and recorded.
CONSTRAINT_KIND = "within"


def is_observation(relation: Relation, context: RewriteContext) -> bool:
    """Return whether a censored node is data, rather than a parameter with a bounded prior."""
    name, graph = relation.target.name, context.graph
    return graph is None or name in graph.data or name not in graph.informed_names


def add_constraint(relation: Relation, bound: Bound) -> Relation:
    """Return `relation` restricted to `bound`, without renormalising its density."""
    constraint = replace(bound, kind=CONSTRAINT_KIND)
    return replace(relation, censoring=combine_bounds(constraint, relation.censoring))


def constrain_flat_prior(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Turn the unknown T(,) limits of a flat prior, which has no normaliser, into constraints."""
    bound, is_flat = relation.truncation, relation.distribution.name == "dflat"
    if not is_flat or not bound or context.is_constant(relation, bound.children):
        return [relation]
    text = "The unknown limits of the flat prior are kept by dinterval."
    context.record_rewrite(relation, text, for_jags=True)
    return [add_constraint(replace(relation, truncation=None), bound)]


def combine_limits(function_name: str, *limits: Expression | None) -> Expression | None:
    """Return the "min" or "max" of the `limits` that are not None."""
    present = tuple(limit for limit in limits if limit)
    return Call(function_name, present) if len(present) > 1 else next(iter(present), None)


def combine_bounds(bound: Bound, other: Bound | None) -> Bound:
    if other is None:
        return bound
    lower = combine_limits("max", other.lower, bound.lower)
    return Bound(bound.kind, lower, combine_limits("min", other.upper, bound.upper))


def convert_to_truncation(relation: Relation) -> Relation:
    assert relation.censoring
    return replace(relation, censoring=None, truncation=replace(relation.censoring, kind="T"))
