"""The pass that gives directed cycles a joint density.

BUGS samples each unknown from its own distribution times those of its children, but omits an
unobserved child that is also its parent. So nodes that are each other's parents are specified by
their full conditionals, and any other cycle by the product of its densities.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.cycles import find_cycles, find_cycles_among_unknowns
from bridge.bugs.analysis.evaluate import IterationSpace, SizeLimitError
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.limits import MAX_CYCLE_NODES, MAX_NESTING, MAX_OPERANDS
from bridge.bugs.lowering.bounds import add_constraint
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.lowering.densities import build_flat_relation
from bridge.bugs.syntax import tree
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.printer import format_expression
from bridge.bugs.syntax.tree import Bound, Call, Expression, Relation, Variable, build_number

# A reference value, and the log of the density at x over the density at that value.
_LOG_DENSITY_RATIOS = {
    "dnorm": (0, "b * x * (a - x / 2)"),
    "dgamma": (1, "(a - 1) * log(x) - b * (x - 1)"),
    "dexp": (1, "-a * (x - 1)"),
    "dbeta": (0.5, "(a - 1) * log(2 * x) + (b - 1) * log(2 - 2 * x)"),
    "dbern": (0, "x * logit(a)"),
    "dpois": (0, "x * log(a) - logfact(x)"),
}
_EXPLANATIONS = {
    "product": "lies on a cycle, so its density is added as a term.",
    "conditional": "is stated by its full conditional. It gets a flat prior here, and the joint "
    "density, by Brook's lemma, is added as terms at the end.",
    "limits": "and its neighbours bound each other, which BUGS reads as their densities confined "
    "to that order.",
}


@dataclass(frozen=True, eq=False)
class CycleMember:
    """An unknown on a cycle, with its distribution `call` in terms of stochastic `parents` only."""

    statement: ExpandedStatement
    iteration: int
    flat_index: int
    node: Variable
    call: Call
    parents: frozenset[Variable]


def resolve_cycles(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Rewrite each iteration on a cycle by one of the strategies in `_EXPLANATIONS`."""
    if not (graph := context.graph):
        return relations
    strategies: dict[ExpandedStatement, np.ndarray] = {}

    def set_strategy(statement: ExpandedStatement, rows: np.ndarray | int, strategy: str) -> None:
        default = np.full(statement.iterations.count, "", object)
        strategies.setdefault(statement, default)[rows] = strategy

    def is_random(statement: ExpandedStatement) -> bool:
        return statement.relation.stochastic or bool(context.get_missing_mask(statement).any())

    for statement, labels in find_cycles(graph, is_random, _list_parents).items():
        is_observed = ~context.find_missing_iterations(statement)
        if statement.relation.stochastic and (is_observed & (labels >= 0)).any():
            set_strategy(statement, is_observed, "product")
    added = []
    for members in list(_find_components(graph, context)):
        strategy = _choose_strategy(members, context)
        for member in members:
            set_strategy(member.statement, member.iteration, strategy)
        if strategy == "conditional":
            added += _build_joint_density(members, context)
    rewritten = {
        statement.relation: list(_apply_strategies(statement.relation, names, context))
        for statement, names in strategies.items()
    }
    return [new for old in relations for new in rewritten.get(old, [old])] + added


def _list_parents(relation: Relation) -> tuple[Expression, ...]:
    """List what `relation` reads, except constraints: as observations, they close no cycle."""
    is_flat = relation.stochastic and relation.distribution.name == "dflat"
    limits = relation.truncation.children if relation.truncation and not is_flat else ()
    return (relation.value, *limits)


def _find_components(graph: ModelGraph, context: RewriteContext) -> Iterator[list[CycleMember]]:
    """Yield the stochastic members of each strongly connected component of the unknowns."""
    components: dict[int, list[tuple[ExpandedStatement, int]]] = defaultdict(list)
    for statement, labels in find_cycles_among_unknowns(graph, _list_parents).items():
        for iteration in np.flatnonzero(labels >= 0).tolist():
            components[labels[iteration]].append((statement, iteration))
    for members in components.values():
        stochastic = [member for member in members if member[0].relation.stochastic]
        if not stochastic or len(stochastic) > MAX_CYCLE_NODES:
            relation = members[0][0].relation
            kind = f"more than {MAX_CYCLE_NODES:,} unknowns" if stochastic else "logical nodes"
            raise context.build_error(
                relation,
                t"{relation.target} depends on itself, through a cycle of {kind}. "
                t"Define each node once, from nodes that do not depend on it.",
            )
        yield [_build_member(statement, iteration, graph) for statement, iteration in stochastic]


def _build_member(statement: ExpandedStatement, iteration: int, graph: ModelGraph) -> CycleMember:
    """Inline the constants and logical nodes in one `iteration` of a stochastic `statement`."""
    relation, values, parents, operand_count = statement.relation, graph.values, set(), 0

    def inline_expression(expression: Expression, space: IterationSpace, depth: int) -> Expression:
        nonlocal operand_count
        operand_count += 1
        if depth > MAX_NESTING or operand_count > MAX_OPERANDS:
            raise SizeLimitError
        constants = evaluate.evaluate_vector(expression, space, values).values
        if np.isfinite(constants).all():
            elements = [build_number(value) for value in constants]
        elif isinstance(expression, Call):
            return tree.map_children(expression, lambda a: inline_expression(a, space, depth + 1))
        elif isinstance(expression, Variable) and expression.name in values:
            subscripts = evaluate.evaluate_subscripts(expression, space, values)[1]
            indices = evaluate.ravel_subscripts(subscripts, values[expression.name].shape)
            elements = [inline_element(expression.name, i, depth) for i in indices.tolist()]
        else:
            raise SizeLimitError
        return elements[0] if len(elements) == 1 else Call("c", tuple(elements))

    def inline_element(name: str, flat_index: int, depth: int) -> Expression:
        if flat_index >= 0 and np.isfinite(value := values[name].flat[flat_index]):
            return build_number(value)
        if not (definition := graph.find_definition(name, flat_index)):
            raise SizeLimitError
        parent, row = definition
        if parent.relation.stochastic:
            parents.add(node := _build_element(name, flat_index, graph))
            return node
        if len(parent.iteration_index) != parent.iterations.count:
            raise SizeLimitError
        space = parent.iterations[np.array([row])]
        return inline_expression(parent.relation.formula, space, depth + 1)

    space = statement.iterations[np.array([iteration])]
    try:
        args = tuple(inline_expression(arg, space, 0) for arg in relation.distribution.args)
        for limit in relation.truncation.children if relation.truncation else ():
            inline_expression(limit, space, 0)
    except SizeLimitError:
        raise graph.model.build_error(
            relation.line,
            f"{format_expression(relation.target)} lies on a directed cycle that cannot be "
            "written out: it has an unknown subscript, a matrix or a missing value in it, or is "
            "very long. Write the model without the cycle.",
        ) from None
    element_index = np.searchsorted(statement.iteration_index, iteration)
    flat_index = int(statement.get_flat_indices(values)[element_index])
    node = _build_element(statement.name, flat_index, graph)
    call = Call(relation.distribution.name, args)
    return CycleMember(statement, iteration, flat_index, node, call, frozenset(parents))


def _build_element(name: str, flat_index: int, graph: ModelGraph) -> Variable:
    shape = graph.values[name].shape
    indices = np.unravel_index(flat_index, shape) if shape != (1,) else ()
    return Variable(name, tuple(build_number(int(index) + 1) for index in indices))


def _choose_strategy(members: list[CycleMember], context: RewriteContext) -> str:
    parents = {member.node: member.parents - {member.node} for member in members}
    edges = [(m, p) for m in members for p in sorted(parents[m.node], key=format_expression)]
    one_way_edges = [(m, parent) for m, parent in edges if m.node not in parents.get(parent, ())]
    if len(one_way_edges) == len(edges):
        return "product"
    if one_way_edges:
        member, parent = one_way_edges[0]
        reason = f"it also has the unknown parent {format_expression(parent)}"
        raise _build_joint_error(member, reason, context)
    if all(m.call.name == "dunif" or not m.call.names for m in members):
        return "limits"
    for member in members:
        if member.call.name not in _LOG_DENSITY_RATIOS or member.statement.relation.truncation:
            reason = f"that is not derived for this {member.call.name}"
            raise _build_joint_error(member, reason, context)
    return "conditional"


def _build_joint_error(member: CycleMember, reason: str, context: RewriteContext) -> Exception:
    return context.build_error(
        member.statement.relation,
        t"{member.node} lies on a directed cycle of nodes that are each other's parents. "
        t"JAGS needs their joint distribution, but {reason}. Write the joint prior, as dmnorm or "
        t"each node given earlier ones only; order nodes with I(,).",
    )


def _build_joint_density(members: list[CycleMember], context: RewriteContext) -> list[Relation]:
    """Apply Brook's (1964) lemma, which is independent of order only if a joint density exists."""
    point = {name: array.copy() for name, array in context.values.items()}
    rng = np.random.default_rng(0)
    for member in members:
        is_discrete = member.call.name in ("dbern", "dpois")
        point[member.node.name].flat[member.flat_index] = is_discrete or rng.uniform(0.2, 0.8)
    terms = _build_brook_terms(members)
    forward, backward = (
        sum(evaluate.evaluate_scalar(term, IterationSpace(), point).item() for term in ordering)
        for ordering in (terms, _build_brook_terms(members[::-1]))
    )
    if not np.isclose(forward, backward, rtol=1e-7):
        raise _build_joint_error(members[0], "these conditionals belong to none", context)
    return [
        context.create_factor(Relation(m.node, term, m.statement.relation.line), term)
        for m, term in zip(members, terms, strict=True)
    ]


def _build_brook_terms(members: list[CycleMember]) -> list[Expression]:
    """Return each member's log density ratio, with later members at their reference values."""
    references: dict[Expression, Expression] = {
        member.node: build_number(_LOG_DENSITY_RATIOS[member.call.name][0]) for member in members
    }

    def substitute_references(expression: Expression) -> Expression:
        return references.get(expression) or tree.map_children(expression, substitute_references)

    terms = []
    for member in members:
        del references[member.node]
        args = map(substitute_references, member.call.args)
        terms.append(expand_formula(_LOG_DENSITY_RATIOS[member.call.name][1], *args, x=member.node))
    return terms


def _apply_strategies(
    relation: Relation, strategies: np.ndarray, context: RewriteContext
) -> Iterator[Relation]:
    for strategy in dict.fromkeys(strategies):
        mask = strategies == strategy
        selected = relation if mask.all() else context.restrict_relation(relation, mask)
        if strategy:
            text = t"{relation.target} {_EXPLANATIONS[strategy]}"
            context.record_rewrite(relation, text, for_jags=strategy == "product")
        if strategy == "product":
            context.cyclic_relations.add(selected)
            yield selected
        elif strategy == "conditional":
            yield build_flat_relation(selected)
        else:
            yield _convert_limits_to_constraints(selected) if strategy else selected


def _convert_limits_to_constraints(relation: Relation) -> Relation:
    call, bound = relation.distribution, relation.truncation
    relation = replace(relation, truncation=None)
    if call.name == "dunif":
        flat = replace(relation, value=Call("dflat", ()))
        relation = add_constraint(flat, Bound("C", *call.args))
    return add_constraint(relation, bound) if bound else relation
