"""Finding the constructs that JAGS cannot sample, however they are written."""

import numpy as np

from bridge.bugs.analysis.graph import ModelGraph
from bridge.bugs.lowering.context import JagsObstacle, RewriteContext
from bridge.bugs.lowering.cuts import find_cuts
from bridge.bugs.syntax.tree import (
    Call,
    Expression,
    Relation,
    Variable,
    find_reachable,
    map_children,
)
from bridge.bugs.syntax.vocabulary import is_native_only, iterate_calls


def refuse_native_constructs(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Record the GeoBUGS names, and each of the user's cuts that has data below it."""
    for line, call in iterate_calls(context.model):
        if is_native_only(call.name):
            cause = f"{call.name} cannot be run in JAGS, which lacks the GeoBUGS spatial priors."
            context.refuse_in_jags(line, call.name, cause)
    for relation in context.graph.model.relations if context.graph else ():
        for call in find_cuts(relation):
            context.refuse_in_jags(
                relation.line,
                "cut with data below it",
                t"cut cannot be run in JAGS: an observed or censored node depends on {call}, so "
                t"the result is no posterior. Delete cut() for the full posterior.",
            )
    return relations


def find_nonconjugate_wishart(graph: ModelGraph) -> JagsObstacle | None:
    """Find a use of an unknown Wishart matrix that the data inform, other than in `dmnorm`.

    JAGS' only sampler for such a matrix is conjugate. A use through a plain copy is not examined.
    """
    relations = graph.model.relations
    wishart_names = {
        relation.target.name
        for relation in relations
        if relation.stochastic and relation.distribution.name == "dwish"
    } & graph.unobserved_masks.keys()
    if not wishart_names:
        return None
    observed_names = {
        statement.name
        for statement in graph.statements
        if statement.relation.stochastic and not np.isnan(statement.read_values(graph.values)).all()
    }
    informative_names = observed_names | find_reachable(observed_names, graph.model.parents)
    for relation in (r for r in relations if r.target.name in informative_names):
        match _drop_parentheses(relation.value):
            case Variable():
                continue
            case Call("dmnorm", (mean, Variable())) if not relation.bounds:
                names = mean.names
            case value:
                names = value.names
        if used_names := sorted(names & wishart_names):
            return JagsObstacle(relation.line, f"the non-conjugate Wishart matrix {used_names[0]}")
    return None


def _drop_parentheses(expression: Expression) -> Expression:
    result = map_children(expression, _drop_parentheses)
    return result.args[0] if isinstance(result, Call) and result.name == "(" else result
