"""Dead nodes: logical nodes on which no distribution depends.

BUGS evaluates them only while they are monitored. JAGS evaluates every node at initialisation,
and stops if one divides by a value that has underflowed.
"""

from dataclasses import replace

from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Expression, Relation, find_reachable, map_children


def eliminate_dead_nodes(
    relations: list[Relation], context: RewriteContext, monitored: set[str]
) -> list[Relation]:
    """Drop the dead nodes that `monitored` does not need, and guard the others' divisions."""
    graph = context.graph
    assert graph
    required_names = monitored | find_reachable(monitored, graph.model.parents)
    result = []
    for relation in relations:
        target = relation.target
        if relation.stochastic or relation.in_data_block or target.name in graph.informed_names:
            result.append(relation)
        elif target.name not in required_names:
            context.record_rewrite(relation, t"{target} is left out, as nothing needs it.")
        else:
            if (value := _rewrite_divisions(relation.value, relation, context)) != relation.value:
                text = "A divisor that is exactly 0 is taken as 1.0E-300."
                context.record_rewrite(relation, text)
            result.append(replace(relation, value=value))
    return result


def _rewrite_divisions(value: Expression, source: Relation, context: RewriteContext) -> Expression:
    result = map_children(value, lambda child: _rewrite_divisions(child, source, context))
    if not isinstance(result, Call) or result.name != "/":
        return result
    template = "a + 1.0E-300 * equals(b, 0)"
    divisors = [
        new if context.is_constant(source, [old]) else expand_formula(template, new, old)
        for old, new in zip(value.children[1:], result.args[1:], strict=True)
    ]
    return Call("/", (result.args[0], *divisors))
