"""Passes for the constructs in which OpenBUGS 3.2.3 rounds and JAGS does not.

Those are divisions in subscripts and loop limits, unknown subscripts, `logfact` and `equals`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from bridge.arrays import FloatArray
from bridge.bugs.distributions import get_distribution
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax import tree
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Expression, Loop, Number, Relation, Variable

_TOLERANCE = "1.0E-6"
"""OpenBUGS' tolerance in `equals`, and before it drops the fraction of a count."""

_INDEX_OPERATORS = frozenset(["+", "-", "*", "/", "neg", "(", ":"])
# JAGS' rules for whether a logical node is discrete-valued.
_ALWAYS_INTEGER = frozenset(
    "round trunc step equals rank order length dim : ! && || < <= > >= == !=".split()  # noqa: SIM905
)
_INTEGER_PRESERVING = frozenset(
    "+ - * neg ( abs max min sum prod inprod sort c rep t %*% ifelse cut".split()  # noqa: SIM905
)


def floor_index_divisions(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Floor each division in a subscript or a loop limit, unless the data show it to be exact."""
    return [_floor_relation(relation, context) for relation in relations]


def _floor_relation(relation: Relation, context: RewriteContext) -> Relation:
    def floor_index(
        index: Expression, loops: tuple[Loop, ...], source: Relation | Loop
    ) -> Expression:
        if (floored := _floor_divisions(index)) == index:
            return index
        original_values, floored_values = (context.evaluate(e, loops) for e in (index, floored))
        ends = index.children if isinstance(index, Call) and index.name == ":" else (index,)
        is_valid_in_jags = not any(_has_fraction(context.evaluate(end, loops)) for end in ends)
        is_known = not np.isnan(floored_values).any()
        if is_valid_in_jags and is_known and np.array_equal(original_values, floored_values):
            return index
        context.record_rewrite(
            source,
            t"BUGS rounds down each division in {index}.",
            changes_meaning=is_valid_in_jags and (is_known or not context.graph),
        )
        return floored

    def rewrite_expression(expression: Expression, loops: tuple[Loop, ...]) -> Expression:
        expression = tree.map_children(expression, partial(rewrite_expression, loops=loops))
        if isinstance(expression, Variable):
            return tree.map_children(expression, lambda index: floor_index(index, loops, relation))
        return expression

    loops: tuple[Loop, ...] = ()
    for loop in relation.loops:
        sequence = floor_index(rewrite_expression(loop.sequence, loops), loops, loop)
        loops += (replace(loop, sequence=sequence),)
    body = replace(relation, loops=()).map_expressions(partial(rewrite_expression, loops=loops))
    return replace(body, loops=loops)


def _floor_divisions(index: Expression) -> Expression:
    if not isinstance(index, Call) or index.name not in _INDEX_OPERATORS:
        return index
    operands = tuple(map(_floor_divisions, index.args))
    if index.name != "/":
        return Call(index.name, operands)
    # JAGS has no floor, but its round(x) is the floor of x + 0.5.
    return reduce(partial(expand_formula, "round(a / b - 0.5)"), operands)


def round_arguments(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Rewrite unknown subscripts, `logfact` and `equals` wherever a value can be fractional.

    `equals` of unknown values is rewritten only for a BUGS model, as the difference is too rare to
    justify asking for the dialect.
    """
    fractional_names = _find_fractional_names(relations, context)
    return [_round_relation(relation, context, fractional_names) for relation in relations]


def _round_relation(
    relation: Relation, context: RewriteContext, fractional_names: set[str]
) -> Relation:
    data = context.graph.data if context.graph else {}
    is_bugs = context.dialect == "bugs" or (not context.dialect and context.has_bugs_hint)

    def evaluate_values(expression: Expression) -> FloatArray:
        return context.evaluate(expression, relation.loops)

    def is_fractional_leaf(leaf: Expression) -> bool:
        if not isinstance(leaf, Variable):
            return True
        if leaf.name not in fractional_names or leaf.name not in relation.input_names:
            return False
        # JAGS types data by element, so one column of a matrix can hold integers.
        values = evaluate_values(leaf)
        return bool(np.isnan(values).any()) or _has_fraction(values) or leaf.name not in data

    def has_fractional_type(expression: Expression) -> bool:
        return any(map(is_fractional_leaf, _find_typing_leaves(expression)))

    def can_be_fractional(expression: Expression) -> bool:
        if not has_fractional_type(expression):
            return False
        values = evaluate_values(expression)
        return bool(np.isnan(values).any()) or _has_fraction(values)

    def truncate_subscript(index: Expression) -> Expression:
        if not has_fractional_type(index) or not np.isnan(evaluate_values(index)).any():
            return index
        context.record_rewrite(relation, t"BUGS drops any fraction of the subscript {index}.")
        return Call("trunc", (index,))

    def rewrite_equals(call: Call) -> Expression:
        if not any(map(can_be_fractional, call.args)):
            return call
        tolerant = expand_formula(f"abs(a - b) < {_TOLERANCE}", *call.args)
        exact_values, tolerant_values = evaluate_values(call), evaluate_values(tolerant)
        is_different = not np.array_equal(exact_values, tolerant_values, equal_nan=True)
        if not is_different and not (is_bugs and np.isnan(exact_values).any()):
            return call
        text = f"BUGS' equals has a tolerance of {_TOLERANCE}."
        context.record_rewrite(relation, text, changes_meaning=is_different)
        return tolerant

    def rewrite_expression(expression: Expression) -> Expression:
        if expression is relation.target:
            return expression
        expression = tree.map_children(expression, rewrite_expression)
        match expression:
            case Variable():
                return tree.map_children(expression, truncate_subscript)
            case Call("logfact", (argument,)) if can_be_fractional(argument):
                text = "BUGS' logfact drops its argument's fraction."
                context.record_rewrite(relation, text, changes_meaning=True)
                return expand_formula(f"logfact(trunc(a + {_TOLERANCE}))", argument)
            case Call("equals", (_, _)):
                return rewrite_equals(expression)
        return expression

    body = replace(relation, loops=()).map_expressions(rewrite_expression)
    return replace(body, loops=relation.loops)


def _has_fraction(values: FloatArray) -> bool:
    return bool((abs(values - np.rint(values)) > 0).any())


def _find_typing_leaves(expression: Expression) -> Iterator[Expression]:
    """Yield the variables on which integrality depends, and each part that rules it out."""
    match expression:
        case Number(text) if float(text).is_integer():
            pass
        case Call(name) if name in _ALWAYS_INTEGER:
            pass
        case Call(name, arguments) if name in _INTEGER_PRESERVING:
            for argument in arguments[name == "ifelse" :]:
                yield from _find_typing_leaves(argument)
        case _:
            yield expression


def _find_fractional_names(relations: list[Relation], context: RewriteContext) -> set[str]:
    """Return the arrays with an element that JAGS does not type as an integer."""
    data = context.graph.data if context.graph else {}
    names = {name for name, array in data.items() if _has_fraction(array)}
    dependents: dict[str, set[str]] = defaultdict(set)
    for relation in relations:
        if relation.stochastic:
            if (distribution := get_distribution(relation)) and not distribution.discrete:
                names.add(relation.target.name)
            continue
        for leaf in _find_typing_leaves(relation.formula):
            if not isinstance(leaf, Variable):
                names.add(relation.target.name)
            elif leaf.name in relation.input_names:
                dependents[leaf.name].add(relation.target.name)
    return names | tree.find_reachable(names, dependents)
