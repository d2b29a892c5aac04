"""Passes for the functions that JAGS lacks or defines differently."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bridge.bugs import distributions
from bridge.bugs.lowering.arrays import is_range, select_element
from bridge.bugs.lowering.bounds import combine_limits
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax import tree
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Bound, Call, Expression, Number, Relation, Variable
from bridge.bugs.syntax.vocabulary import iterate_calls

# By name and argument count: the JAGS formula and its explanation.
_FORMULAS = {
    ("gammap", 2): ("pgamma(b, a, 1)", "gammap(a, x) is pgamma(x, a, 1)."),
    ("geometric.mean", 1): ("exp(mean(log(a)))", "geometric.mean(v) is exp(mean(log(v)))."),
}
# Each expansion repeats its arguments, so nesting multiplies the length of the code.
_MAX_EXPANSION_DEPTH = 4
# OpenBUGS accepts the name of an inverse link for the link itself.
LINK_ALIASES = {"phi": "probit", "exp": "log"}


@dataclass
class _Expander:
    """Expands the calls in `relation`; `added` collects the relations of its auxiliary nodes."""

    relation: Relation
    context: RewriteContext
    model_relations: list[Relation]
    added: list[Relation] = field(default_factory=list)

    def expand_relation(self) -> list[Relation]:
        relation = self.relation.map_expressions(self._expand_calls)
        if link := LINK_ALIASES.get(relation.link or ""):
            self.context.record_rewrite(relation, f"BUGS reads the link {relation.link} as {link}.")
            relation = replace(relation, link=link)
        return [*(r.map_expressions(self._expand_calls) for r in list(self.added)), relation]

    def _expand_calls(self, call: Expression, stack: tuple[Call, ...] = ()) -> Expression:
        if isinstance(call, Call):
            if (key := (call.name, len(call.args))) in _FORMULAS:
                self.context.record_rewrite(self.relation, _FORMULAS[key][1])
                args = (self._expand_calls(arg, stack) for arg in call.args)
                return expand_formula(_FORMULAS[key][0], *args)
            if key in _BUILDERS:
                if len(stack) == _MAX_EXPANSION_DEPTH:
                    cause = "such functions are nested too deep. Add a node."
                    raise self._build_error(stack[0], cause)
                build, explanation = _BUILDERS[key]
                self.context.record_rewrite(self.relation, t"{call} {explanation}")
                return self._expand_calls(build(self, call), (*stack, call))
            if (count := _ARGUMENT_COUNTS.get(call.name, key[1])) != key[1]:
                raise self._build_error(call, f"the argument count is {key[1]}. Give {count}.")
        return tree.map_children(call, lambda child: self._expand_calls(child, stack))

    def _build_error(self, call: Call, cause: str) -> Exception:
        return self.context.build_error(self.relation, t"{call}: {cause}")

    def _find_definition(self, call: Call) -> Relation:
        if not (definition := find_definition(self.model_relations, call.args[0])):
            raise self._build_error(
                call,
                "its first argument must be a stochastic node that just one line defines. "
                "Write out the formula instead.",
            )
        return definition

    def _truncate_rank(self, rank: Expression) -> Expression:
        counters = [Variable(loop.counter) for loop in self.relation.loops]
        is_integer = rank in counters or (isinstance(rank, Number) and rank.text.isdigit())
        return rank if is_integer else Call("trunc", (rank,))

    def build_rank(self, call: Call) -> Expression:
        vector, position = call.args
        if not isinstance(vector, Variable):
            raise self._build_error(call, "its first argument must be a vector, such as v[].")
        element = select_element(vector, self._truncate_rank(position), self.context)
        return expand_formula("sum(a <= b)", vector, element)

    def build_order_statistic(self, call: Call) -> Expression:
        vector, rank = call.args
        return expand_formula("inprod(a, rank(a) == b)", vector, self._truncate_rank(rank))

    def build_cdf(self, call: Call) -> Expression:
        relation = self._find_definition(call)
        value, distribution = call.args[1], distributions.get_distribution(relation)
        if distribution and distribution.discrete:
            value = expand_formula("round(a - 0.5)", value)  # The floor: JAGS rejects a fraction.
        if (cdf := distributions.build_cdf(relation, value)) is None:
            cause = "JAGS has no distribution function for it. Write out a formula."
            raise self._build_error(call, cause)
        if not (bound := relation.truncation):
            return cdf
        numerator = distributions.build_interval_probability(relation, replace(bound, upper=value))
        normaliser = distributions.build_interval_probability(relation, bound)
        assert numerator and normaliser
        return expand_formula("max(0, min(1, a / b))", numerator, normaliser)

    def build_survival(self, call: Call) -> Expression:
        relation, tail = self._find_definition(call), Bound("T", call.args[1], None)
        complement = expand_formula("1 - a", self.build_cdf(call))
        distribution = distributions.get_distribution(relation)
        if relation.truncation or not distribution or distribution.discrete:
            return complement
        return distributions.build_interval_probability(relation, tail) or complement

    def build_hazard(self, call: Call) -> Expression:
        return expand_formula("density(a, b) / c", *call.args, self.build_survival(call))

    def build_density(self, call: Call) -> Expression:
        relation = self._find_definition(call)
        log_density = distributions.build_deviance_log_density(relation, call.args[1])
        template = "exp(a)" if call.name == "density" else "-2 * a"
        return expand_formula(template, _expand_logfact(log_density))

    def build_replicate(self, call: Call) -> Expression:
        relation, original = self._find_definition(call), call.args[0]
        node = self.context.create_node(replace(self.relation, target=relation.target), "replicate")
        if call.name.endswith("M"):
            if relation.bounds:
                raise self._build_error(
                    call,
                    "JAGS cannot draw from a bounded multivariate distribution. Write the "
                    "replicate as a chain of truncated scalar nodes.",
                )
            full_range = expand_formula("1:length(a)", original)
            ranges = [each or full_range for each in relation.target.subscripts if is_range(each)]
            node = Variable(node.name, (*node.subscripts, *ranges))
        # OpenBUGS draws a replicate within the censoring bounds, without informing its parents.
        lower = combine_limits("max", *(bound.lower for bound in relation.bounds))
        upper = combine_limits("min", *(bound.upper for bound in relation.bounds))
        replicate = Relation(node, relation.value, self.relation.line, True, self.relation.loops)
        truncation = Bound("T", lower, upper) if relation.bounds else None
        self.added.append(replace(replicate, truncation=truncation))
        return node if call.name.startswith("replicate") else Call("<", (node, original))


_BUILDERS: dict[tuple[str, int], tuple[Callable[[_Expander, Call], Expression], str]] = {
    ("rank", 2): (_Expander.build_rank, "counts the elements that are at most the one named."),
    ("ranked", 2): (_Expander.build_order_statistic, "is the element that has this rank."),
    ("cumulative", 2): (_Expander.build_cdf, "is the node's distribution function."),
    ("R", 2): (_Expander.build_survival, "is the node's survival function."),
    ("hrf", 2): (_Expander.build_hazard, "is the node's hazard function."),
    ("density", 2): (_Expander.build_density, "is the node's density."),
    ("deviance", 2): (_Expander.build_density, "is -2 times the node's log density."),
} | dict.fromkeys(
    [(name, 1) for name in ("replicate.post", "replicate.postM", "post.p.value", "p.valueM")],
    (_Expander.build_replicate, "is made from a second node with the same distribution."),
)
BUGS_ONLY_FUNCTIONS = frozenset([*_FORMULAS, *_BUILDERS, ("cut", 1), ("inverse", 3)])
"""The name and argument count of each function that is translated and that JAGS lacks."""
_ARGUMENT_COUNTS = {name: n for name, n in BUGS_ONLY_FUNCTIONS if name not in ("rank", "inverse")}


def expand_functions(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    return [new for r in relations for new in _Expander(r, context, relations).expand_relation()]


def check_ranks(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Reject a rank outside its vector, for which the expansion of `ranked` would give 0."""
    lines = {line for line, call in iterate_calls(context.model) if call.name == "ranked"}

    def check_expression(expression: Expression, relation: Relation) -> Expression:
        match result := tree.map_children(expression, partial(check_expression, relation=relation)):
            case Call("==", (Call("rank", (vector,)) as ranks, rank)):
                is_outside = expand_formula("b < 1 || b > length(a)", vector, rank)
                if (context.evaluate(is_outside, relation.loops) == 1).any():
                    raise context.build_error(
                        relation,
                        t"the rank in ranked({vector}, ...) is out of range. "
                        t"Give one from 1 to the length of {vector}.",
                    )
                if context.graph and np.isnan(context.evaluate(rank, relation.loops)).any():
                    # An invalid subscript is the only error that JAGS raises while it samples.
                    ones = Variable(context.create_name("valid.rank"))
                    values = expand_formula("c(1, 1)")
                    context.constants.append(Relation(ones, values, relation.line))
                    factor = Variable(ones.name, (expand_formula("1 + 2 * a", is_outside),))
                    return expand_formula("a == b * c", ranks, rank, factor)
        return result

    return [
        replace(r, value=check_expression(r.value, r)) if r.line in lines else r for r in relations
    ]


def _expand_logfact(expression: Expression) -> Expression:
    """Write `logfact` with `loggam`, so that the fraction of a binomial count is kept."""
    expression = tree.map_children(expression, _expand_logfact)
    is_logfact = isinstance(expression, Call) and expression.name == "logfact"
    return expand_formula("loggam(a + 1)", *expression.children) if is_logfact else expression


def find_definition(relations: Iterable[Relation], node: Expression) -> Relation | None:
    """Return the stochastic relation of `node`, in terms of `node`; None unless there is one."""
    matches = [match for relation in relations if (match := _match_target(relation, node))]
    return matches[0] if len(matches) == 1 else None


def _match_target(relation: Relation, node: Expression) -> Relation | None:
    """Return the stochastic `relation` with counters bound so that it defines `node`, or None."""
    target = relation.target
    if not (relation.stochastic and isinstance(node, Variable)) or target.name != node.name:
        return None
    if len(target.subscripts) != len(node.subscripts):
        return None
    counters = {loop.counter for loop in relation.loops}
    bindings: dict[str, Expression] = {}
    for formal, actual in zip(target.subscripts, node.subscripts, strict=True):
        if isinstance(formal, Variable) and formal in map(Variable, counters) and actual:
            bindings[formal.name] = actual
        elif formal != actual and not (is_range(formal) and is_range(actual)):
            return None
    body = replace(relation, loops=())
    if body.input_names & (counters - bindings.keys()):
        return None
    return body.map_expressions(lambda expression: tree.substitute_names(expression, bindings))
