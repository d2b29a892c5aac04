"""Passes for differences of notation: range precedence, reserved words and distribution names."""

from dataclasses import replace
from functools import partial

from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Bound, Call, Expression, Loop, Relation, Variable, map_children

RESERVED_WORDS = frozenset(["var", "data", "model", "in"])

# By name and parameter count: the JAGS form, its explanation, and whether the meaning changes.
DISTRIBUTION_REWRITES = {
    ("gen.gamma", 3): ("dgen.gamma(a, b, c)", "gen.gamma is called dgen.gamma.", False),
    ("dgeom0", 1): ("dnegbin(a, 1)", "dgeom0(p) is dnegbin(p, 1).", False),
    ("dgeom", 1): ("dnegbin(a, 1)", "dgeom(p) is dnegbin(p, 1) given at least 1.", False),
    ("dgeom1", 1): ("dnegbin(a, 1)", "dgeom1(p) is dnegbin(p, 1) given at least 1.", False),
    ("dtriang", 3): ("dtrap(a, b, b, c)", "dtriang is a trapezium with no plateau.", False),
    ("dpois.conv", 1): ("dpois(sum(a))", "dpois.conv(mu[]) is dpois(sum(mu[])).", False),
    ("df", 4): ("df4(a, b, c, d)", "JAGS' df has no location or precision.", False),
    ("dhyper", 4): (
        "dhyper(a, c - a, b, d)",
        "BUGS' dhyper(n, m, N, psi) is JAGS' dhyper(n, N - n, m, psi).",
        True,
    ),
}


def regroup_ranges(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Give the colon a lower precedence than arithmetic, as BUGS does and JAGS does not."""

    def regroup_expression(expression: Expression, source: Relation | Loop) -> Expression:
        ends = _split_at_colon(expression)
        if ends and isinstance(expression, Call) and expression.name != ":":
            expression = Call(":", ends)
            text = t"BUGS does arithmetic before the colon, so the range is {expression}."
            context.record_rewrite(source, text, changes_meaning=True)
        return map_children(expression, partial(regroup_expression, source=source))

    def regroup_relation(relation: Relation) -> Relation:
        loops = [replace(o, sequence=regroup_expression(o.sequence, o)) for o in relation.loops]
        regroup = partial(regroup_expression, source=relation)
        return replace(replace(relation, loops=()).map_expressions(regroup), loops=tuple(loops))

    return list(map(regroup_relation, relations))


def _split_at_colon(expression: Expression) -> tuple[Expression, ...] | None:
    """Return the expressions to the left and right of a colon that is outside all brackets."""
    if not isinstance(expression, Call) or expression.name not in (":", "+", "-", "*", "/"):
        return None
    name, args = expression.name, expression.args
    if name == ":":
        return args[:2]
    for index, arg in enumerate(args):
        if ends := _split_at_colon(arg):
            sides = (*args[:index], ends[0]), (ends[1], *args[index + 1 :])
            return tuple(Call(name, side) if len(side) > 1 else side[0] for side in sides)
    return None


def rename_reserved_words(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    reserved_names = sorted(RESERVED_WORDS & context.used_names)
    names = context.renamed_nodes = {n: context.create_name(f"{n}.") for n in reserved_names}

    def rename_variables(expression: Expression) -> Expression:
        if isinstance(expression, Variable) and expression.name in names:
            expression = replace(expression, name=names[expression.name])
        return map_children(expression, rename_variables)

    def rename_relation(relation: Relation) -> Relation:
        if (name := relation.target.name) in names:
            text = f"JAGS keeps the word {name} for itself, so here it is {names[name]}."
            context.record_rewrite(relation, text, for_jags=True)
        loops = tuple(replace(o, counter=names.get(o.counter, o.counter)) for o in relation.loops)
        return replace(relation, loops=loops).map_expressions(rename_variables)

    return list(map(rename_relation, relations))


def rename_distributions(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    return [_rename_distribution(r, context) if r.stochastic else r for r in relations]


def _rename_distribution(relation: Relation, context: RewriteContext) -> Relation:
    call = relation.distribution
    if (call.name, len(call.args)) not in DISTRIBUTION_REWRITES:
        return relation
    template, explanation, changes_meaning = DISTRIBUTION_REWRITES[call.name, len(call.args)]
    context.record_rewrite(relation, explanation, changes_meaning)
    relation = replace(relation, value=expand_formula(template, *call.args))
    if call.name not in ("dgeom", "dgeom1"):
        return relation
    # The geometric distribution is memoryless, so excluding 0 is equivalent to adding 1.
    bound = relation.truncation or Bound("T", None, None)
    lower = expand_formula("max(a, 1)", bound.lower) if bound.lower else expand_formula("1")
    return replace(relation, truncation=Bound("T", lower, bound.upper))
