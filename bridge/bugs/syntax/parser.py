"""The parser from model text to a syntax tree. `_TreeBuilder` has a method per grammar rule."""

from dataclasses import replace
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from bridge.bugs import limits
from bridge.bugs.syntax import tree
from bridge.bugs.syntax.tree import Bound, Call, Expression, ModelTree, Relation, Variable
from bridge.errors import InputError
from bridge.io.text import build_syntax_error

_VARIADIC_OPERATORS = frozenset("+-*/")


class _RuleError(Exception):
    """Raised by a grammar callback, with the arguments (line, message)."""


def _check_limits[T: (Variable, Call)](expression: T, token: Token) -> T:
    if expression.depth > limits.MAX_NESTING or len(expression.children) > limits.MAX_OPERANDS:
        raise _RuleError(
            token.line,
            f"an expression is nested more than {limits.MAX_NESTING} deep or has more than "
            f"{limits.MAX_OPERANDS:,} terms. Split it into several nodes.",
        )
    if isinstance(expression, Variable) and len(expression.subscripts) > limits.MAX_DIMENSIONS:
        raise _RuleError(
            token.line, f"{token} has more than {limits.MAX_DIMENSIONS} subscripts. Use fewer."
        )
    return expression


@v_args(inline=True)
class _TreeBuilder(Transformer):
    def number(self, token: Token) -> Expression:
        return tree.Number(str(token))

    def variable(self, name: Token, index: tuple | None) -> Variable:
        return _check_limits(Variable(str(name), index or ()), name)

    def target(self, name: Token, index: tuple | None) -> tuple[Variable, int | None]:
        return self.variable(name, index), name.line

    def call(self, name: Token, args: tuple | None) -> Call:
        return _check_limits(Call(str(name), args or ()), name)

    distribution = call

    def bracket(self, opening: Token, inner: Expression) -> Call:
        return self.call(opening, (inner,))

    not_ = bracket

    def sign(self, sign: Token, operand: Expression) -> Expression:
        return operand if sign == "+" else _check_limits(Call("neg", (operand,)), sign)

    def binary(self, left: Expression, symbol: Token, right: Expression) -> Call:
        name = "^" if symbol == "**" else str(symbol)
        is_chain = isinstance(left, Call) and left.name == name and name in _VARIADIC_OPERATORS
        return _check_limits(Call(name, (*(left.children if is_chain else (left,)), right)), symbol)

    def subscript(self, expression: Expression | None) -> Expression | None:
        return expression

    def arguments(self, *items: Any) -> tuple:
        return items

    index = target_index = declarations = arguments

    def bound(self, kind: Token, lower: Expression | None, upper: Expression | None) -> Bound:
        return Bound(str(kind), lower, upper)

    def stochastic(self, target: tuple, distribution: Call, *bounds: Bound) -> list[Relation]:
        by_kind = {bound.kind == "T": bound for bound in bounds if bound.children}
        if len(by_kind) < sum(bool(bound.children) for bound in bounds):
            raise _RuleError(target[1], "the node is bounded twice in the same way. Keep one.")
        relation = Relation(target[0], distribution, target[1], stochastic=True)
        return [replace(relation, truncation=by_kind.get(True), censoring=by_kind.get(False))]

    def logical(self, target: tuple, _: Token, value: Expression) -> list[Relation]:
        return [Relation(target[0], value, target[1])]

    def linked(self, link: Token, args: tuple, _: Token, value: Expression) -> list[Relation]:
        if not isinstance(args[0], Variable) or (len(args) > 1 and link != "D"):
            raise _RuleError(link.line, f"{link}() on the left of an arrow must hold one node.")
        return [Relation(args[0], value, link.line or 0, link=str(link))]

    def loop(self, token: Token, counter: Token, range_: Expression, body: list) -> list[Relation]:
        if any(len(relation.loops) >= limits.MAX_LOOPS for relation in body):
            raise _RuleError(token.line, f"loops are nested more than {limits.MAX_LOOPS} deep.")
        loop = tree.Loop(str(counter), range_, token.line or 0)
        return [replace(relation, loops=(loop, *relation.loops)) for relation in body]

    def block(self, *groups: list[Relation]) -> list[Relation]:
        return [relation for group in groups for relation in group]

    def data_block(self, body: list[Relation]) -> list[Relation]:
        return [replace(relation, in_data_block=True) for relation in body]

    def model(self, variables: tuple | None, data: list | None, body: list) -> tuple:
        return (*(data or ()), *body), tuple(variable for variable, _ in variables or ())


@cache
def _build_parser() -> Lark:
    grammar = (files("bridge.bugs.syntax") / "grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start=["model", "expression"], transformer=_TreeBuilder())


def parse_model(text: str, source: str = "the model", first_line: int = 1) -> ModelTree:
    """Parse ``model { ... }``, which starts at `first_line` of the file named `source`."""
    if len(text) > limits.MAX_MODEL_CHARACTERS:
        raise InputError(
            f"{source}: the model is longer than the limit of {limits.MAX_MODEL_CHARACTERS:,} "
            "characters. Use loops, and keep the numbers in a data file."
        )
    padded_text = "\n" * (first_line - 1) + text
    try:
        parsed: Any = _build_parser().parse(padded_text, start="model")
    except UnexpectedInput as error:
        remedy = "Check the brackets, commas and arrows here and just before."
        raise build_syntax_error(error, padded_text, source, remedy) from None
    except _RuleError as error:
        raise InputError(f"{source}, line {error.args[0]}: {error.args[1]}") from None
    model = ModelTree(source, text, first_line, *parsed)
    if not model.relations:
        raise model.build_error(
            first_line, "the model is empty. Define its nodes between the braces."
        )
    return model


@cache
def _parse_template(text: str) -> Any:
    return _build_parser().parse(text, start="expression")


def expand_formula(template: str, *args: Expression, **named: Expression) -> Expression:
    """Parse `template`, replacing a, b, c and d with `args`, and other names with `named`."""
    replacements = dict(zip("abcd", args, strict=False)) | named
    return tree.substitute_names(_parse_template(template), replacements)
