"""Passes that leave ``cut`` exactly where BUGS stops information from flowing to a parent."""

from dataclasses import replace
from typing import Any

import numpy as np

from bridge.arrays import BoolArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.cycles import find_ancestor_iterations
from bridge.bugs.analysis.evaluate import evaluate_vector
from bridge.bugs.analysis.graph import ExpandedStatement
from bridge.bugs.distributions import get_distribution
from bridge.bugs.lowering.bounds import CONSTRAINT_KIND, convert_to_truncation
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax import tree
from bridge.bugs.syntax.printer import format_expression
from bridge.bugs.syntax.tree import Call, Expression, Relation, Variable
from bridge.errors import Option


def remove_redundant_cuts(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Replace `cut(x)` by `x` unless a likelihood term depends on it, or without data might."""
    cuts = {relation: calls for relation in relations if (calls := find_cuts(relation))}
    if not cuts:
        return relations
    if graph := context.graph:
        terms = {each: _find_likelihood_terms(each, context) for each in graph.statements}
        for statement, is_informed in find_ancestor_iterations(graph, terms).items():
            if statement.relation in cuts and is_informed.any():
                iterations = statement.iterations[np.flatnonzero(is_informed)]
                calls = cuts[statement.relation]
                results = (evaluate_vector(call, iterations, graph.values) for call in calls)
                if any(np.isnan(result.values).any() for result in results):
                    del cuts[statement.relation]
    else:
        model = replace(context.model, relations=tuple(relations))
        names = model.stochastic_names | tree.find_reachable(model.stochastic_names, model.parents)
        if relation := next((each for each in cuts if each.target.name in names), None):
            raise model.build_error(
                relation.line,
                t"cut cannot be run in JAGS if an observed node depends on "
                t"{format_expression(cuts[relation][0])}, and only the data show whether one "
                t"does. Give them with {Option('data')}.",
            )
    for relation, calls in cuts.items():
        for call in calls:
            context.record_rewrite(relation, t"{call} blocks no data, so it is {call.args[0]}.")
    return [r.map_expressions(unwrap_cuts) if r in cuts else r for r in relations]


def find_cuts(relation: Relation) -> list[Call]:
    calls = tree.find_nodes(Call, relation.expressions)
    return [call for call in calls if (call.name, len(call.args)) == ("cut", 1)]


def unwrap_cuts(expression: Expression) -> Expression:
    match result := tree.map_children(expression, unwrap_cuts):
        case Call("cut", (argument,)):
            return argument
    return result


def cut_one_way_bounds(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Wrap in `cut` each unknown limit that does not depend on the bounded node in turn.

    BUGS samples such a limit as if the bound were absent.
    """
    bound, graph = relation.censoring, context.graph
    if not (bound and graph and (statement := context.expand_relation(relation))):
        return [relation]
    if relation in context.cyclic_relations:
        return [relation]
    is_missing = context.find_missing_iterations(statement)
    mutual_masks = {}
    for side in ("lower", "upper"):
        if limit := getattr(bound, side):
            rows, values = evaluate_vector(limit, statement.iterations, context.values)
            is_unknown = is_missing & (np.bincount(rows, np.isnan(values), len(is_missing)) > 0)
            if is_unknown.any():
                is_mutual = is_unknown & _find_mutual_iterations(statement, limit, context)
                if (is_unknown & ~is_mutual).any():
                    mutual_masks[side] = is_mutual
    if not mutual_masks:
        return [relation]
    if _is_truncated_leaf(statement, context):
        context.record_rewrite(relation, t"{bound} is T(,) here, as BUGS tells a bound nothing.")
        context.needs_explicit_deviance = True
        return [convert_to_truncation(relation)]
    result = []
    patterns = np.column_stack(list(mutual_masks.values()))
    for pattern in np.unique(patterns, axis=0):
        mask = (patterns == pattern).all(axis=1)
        part = relation if mask.all() else context.restrict_relation(relation, mask)
        sides = (
            side for side, is_mutual in zip(mutual_masks, pattern, strict=True) if not is_mutual
        )
        assert part.censoring
        limits: dict[str, Any] = {s: Call("cut", (getattr(part.censoring, s),)) for s in sides}
        result.append(replace(part, censoring=replace(part.censoring, **limits)))
    return result


def _find_mutual_iterations(
    statement: ExpandedStatement, limit: Expression, context: RewriteContext
) -> BoolArray:
    """Return the iterations in which `limit` reads an element on a cycle with the target."""
    labels, iterations = context.cycle_labels, statement.iterations
    is_mutual = np.zeros(iterations.count, bool)
    if statement.name not in labels:
        return is_mutual
    target_labels = np.full(iterations.count, -1)
    element_labels = labels[statement.name][statement.get_flat_indices(context.values)]
    np.maximum.at(target_labels, statement.iteration_index, element_labels)
    for variable in tree.find_nodes(Variable, [limit]):
        if variable.name in labels and variable.name not in iterations.counters:
            try:
                rows, subscripts = evaluate.evaluate_subscripts(
                    variable, iterations, context.values, expand_unknown=True
                )
            except evaluate.SizeLimitError:
                return target_labels >= 0
            indices = evaluate.ravel_subscripts(subscripts, context.values[variable.name].shape)
            is_match = (indices >= 0) & (labels[variable.name][indices] == target_labels[rows])
            is_mutual[rows[is_match]] = True
    return is_mutual & (target_labels >= 0)


def _is_truncated_leaf(statement: ExpandedStatement, context: RewriteContext) -> bool:
    """Return whether the node informs nothing, so that its one-way bound is a truncation."""
    relation, distribution = statement.relation, get_distribution(statement.relation)
    assert context.graph and relation.censoring
    return bool(
        distribution
        and distribution.boundable
        and not relation.truncation
        and relation.censoring.kind != CONSTRAINT_KIND
        and statement.name not in context.graph.informed_names
        and context.get_missing_mask(statement).all()
        and context.is_constant(relation, relation.distribution.args)
    )


def _find_likelihood_terms(statement: ExpandedStatement, context: RewriteContext) -> BoolArray:
    """Return which iterations of `statement` are observed, censored or a `dloglik` term."""
    relation = statement.relation
    if not relation.stochastic:
        return np.zeros(statement.iterations.count, bool)
    is_term = relation.censoring is not None or relation.distribution.name == "dloglik"
    return statement.find_defining_iterations(is_term | ~context.get_missing_mask(statement))
