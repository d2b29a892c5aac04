"""Formatting a syntax tree as JAGS code, with a map back to the source lines."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from string.templatelib import Template

from bridge.bugs.syntax import tree
from bridge.bugs.syntax.tree import Bound, Call, Expression, ModelTree, Number, Relation, Variable

_LINE_WIDTH = 100
_OPERATOR_LEVELS = ("||", "&&", "!", "< <= > >= == !=", "+ -", "* /", "%", ":", "neg", "^")
_PRECEDENCE = {name: level for level, text in enumerate(_OPERATOR_LEVELS) for name in text.split()}
_LEFT_ASSOCIATIVE = frozenset(["||", "&&", "+", "-", "*", "/"])


def _get_precedence(expression: Expression) -> int:
    name = expression.name if isinstance(expression, Call) else ""
    return _PRECEDENCE.get("%" if name.startswith("%") else name, len(_OPERATOR_LEVELS))


def format_expression(expression: Expression | None) -> str:
    """Return the text of `expression`, parenthesised as JAGS' precedence requires."""
    if expression is None:
        return ""
    if isinstance(expression, Number):
        return expression.text
    if isinstance(expression, Variable):
        subscripts = ", ".join([format_expression(each) for each in expression.subscripts])
        return f"{expression.name}[{subscripts}]" if expression.subscripts else expression.name
    name, level = expression.name, _get_precedence(expression)
    operands = [format_expression(arg) for arg in expression.args]
    if level == len(_OPERATOR_LEVELS):
        return f"{name.removesuffix('(')}({', '.join(operands)})"
    for index, arg in enumerate(expression.args):
        if _get_precedence(arg) < level + (index > 0 or name not in _LEFT_ASSOCIATIVE):
            operands[index] = f"({operands[index]})"
    if name in ("neg", "!"):
        return name.replace("neg", "-") + operands[0]
    return (name if name in ":^" else f" {name} ").join(operands)


def format_code(code: object) -> str:
    """Return the text of a tree node, or of a template string that interpolates tree nodes."""
    match code:
        case Template():
            return "".join(s if isinstance(s, str) else format_code(s.value) for s in code)
        case Number() | Variable() | Call() | None:
            return format_expression(code)
        case Bound(kind, lower, upper):
            return format_code(t"{kind}({lower}, {upper})")
        case Relation(target, value, stochastic=True):
            return " ".join(map(format_code, [target, "~", value, *code.bounds]))
        case Relation(target, value, link=link):
            return format_code(t"{link}({target}) <- {value}" if link else t"{target} <- {value}")
    return str(code)


def format_model(
    model: ModelTree, comments: Iterable[tuple[int, str]]
) -> tuple[str, tuple[int, ...]]:
    """Return the code of `model`, and the source line of each of its lines.

    Each (line, text) of `comments` precedes the first relation from that line, or else the code.
    """
    pending: dict[int, list[str]] = defaultdict(list)
    for line, text in comments:
        pending[line].append(text)
    lines = [*_format_block("model", [r for r in model.relations if not r.in_data_block], pending)]
    if data_relations := [relation for relation in model.relations if relation.in_data_block]:
        lines[:0] = _format_block("data", data_relations, pending)
    if declarations := ", ".join(map(format_expression, model.declarations)):
        lines.insert(0, (f"var {declarations};", model.first_line))
    lines[:0] = [
        wrapped
        for line in pending
        for text in pending[line]
        for wrapped in _wrap_text(text, line, "# ")
    ]
    return "".join(f"{text}\n" for text, _ in lines), tuple(line for _, line in lines)


def _format_block(
    keyword: str, relations: list[Relation], comments: dict[int, list[str]]
) -> Iterator[tuple[str, int]]:
    """Yield (text, source line) pairs, and remove from `comments` those that are printed."""
    line = relations[0].line if relations else 1
    yield f"{keyword} {{", line
    open_loops: tuple[tree.Loop, ...] = ()
    for relation in relations:
        line = relation.line
        while open_loops != relation.loops[: len(open_loops)]:
            yield "  " * len(open_loops) + "}", line
            open_loops = open_loops[:-1]
        for loop in relation.loops[len(open_loops) :]:
            open_loops += (loop,)
            header = format_code(t"for ({loop.counter} in {loop.sequence}) {{")
            yield "  " * len(open_loops) + header, loop.line
        indent = "  " * (len(open_loops) + 1)
        for comment in comments.pop(line, ()):
            yield from _wrap_text(comment, line, f"{indent}# ")
        yield from _wrap_text(format_code(relation), line, indent, "    ")
    for depth in range(len(open_loops), -1, -1):
        yield "  " * depth + "}", line


def _wrap_text(
    text: str, line: int, prefix: str, hanging_indent: str = ""
) -> list[tuple[str, int]]:
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH, prefix, prefix + hanging_indent, break_long_words=False, break_on_hyphens=False
    )
    return [(wrapped, line) for wrapped in wrapper.wrap(text)]
