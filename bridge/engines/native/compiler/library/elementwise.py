"""The operators, and the functions that apply to each element of their arguments."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from bridge.engines.native.compiler.ir.graph import Operand, Tensor
from bridge.engines.native.compiler.ir.operations import Op


def select(condition: Tensor, if_true: Operand, if_false: Operand) -> Tensor:
    return condition.apply(Op.SELECT, if_true, if_false)


def build_maximum(a: Tensor, b: Operand) -> Tensor:
    """Return NaN if either is NaN, so that invalid parameters stay invalid."""
    other = a.graph.convert(b)
    is_constant = ~np.isnan(other.get_constants())
    first, second = a.graph.where(is_constant, other, a), a.graph.where(is_constant, a, other)
    larger = first.apply(Op.MAX, second)  # It is `second` if either is NaN.
    return first.apply(Op.EQUAL, first).apply(Op.SELECT, larger, math.nan)


def build_minimum(a: Tensor, b: Operand) -> Tensor:
    return -build_maximum(-a, -a.graph.convert(b))


def build_log_factorial(x: Tensor) -> Tensor:
    return (x + 1).apply(Op.LGAMMA)


def _convert_to_boolean(x: Tensor) -> Tensor:
    is_binary = (x.get_field("lower") >= 0) & (x.get_field("upper") <= 1)
    is_binary &= x.get_field("is_integer")
    return x if is_binary.all() else 1 - x.apply(Op.EQUAL, 0)


def _extend_odd(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Return the odd function that equals `function` where x is not negative."""
    value = function(x.apply(Op.ABS))
    return select(x < 0, -value, value)


def _build_arctan(x: Tensor) -> Tensor:
    """Halve the angle three times, after which the Taylor series reaches double precision."""
    for _ in range(3):
        x = x / (1 + (1 + x * x) ** 0.5)
    series = x.graph.convert(0.0)
    for order in range(23, 0, -2):
        series = 1 / order - x * x * series
    return 8 * x * series


def _build_arcsin(x: Tensor) -> Tensor:
    return 2 * _build_arctan(x / (1 + ((1 - x) * (1 + x)) ** 0.5))


def _build_positive_arcsinh(x: Tensor) -> Tensor:
    return (x + x * x / (1 + (1 + x * x) ** 0.5)).apply(Op.LOG1P)


def _build_positive_tanh(x: Tensor) -> Tensor:
    offset = (-2 * x).apply(Op.EXPM1)
    return -offset / (2 + offset)


def _build_round(x: Tensor) -> Tensor:
    return x.graph.where(x.get_field("is_integer"), x, (x + 0.5).apply(Op.FLOOR))


def _build_equals(a: Tensor, b: Tensor) -> Tensor:
    """Compare with the absolute tolerance of JAGS' equals, which its == does not have."""
    if a.get_field("is_integer").all() and b.get_field("is_integer").all():
        return a.apply(Op.EQUAL, b)
    return (a - b).apply(Op.ABS) < 16 * math.ulp(1.0)


def _bind_operation(op: Op) -> Callable[..., Tensor]:
    return lambda x, *others: x.apply(op, *others)


_INVERSE_TRIGONOMETRIC: dict[str, Callable[[Tensor], Tensor]] = {
    "sin": _build_arcsin,
    "cos": lambda x: math.pi / 2 - _build_arcsin(x),
    "tan": _build_arctan,
    "sinh": partial(_extend_odd, _build_positive_arcsinh),
    "cosh": lambda x: (x + (x - 1) ** 0.5 * (x + 1) ** 0.5).log(),
    "tanh": lambda x: (x.apply(Op.LOG1P) - (-x).apply(Op.LOG1P)) * 0.5,
}
_UNARY_OPERATIONS = {
    "abs": Op.ABS,
    "cos": Op.COS,
    "cut": Op.CUT,
    "exp": Op.EXP,
    "ilogit": Op.ILOGIT,
    "log": Op.LOG,
    "loggam": Op.LGAMMA,
    "phi": Op.PHI,
    "sin": Op.SIN,
    "sqrt": Op.SQRT,
}
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: _bind_operation(op) for name, op in _UNARY_OPERATIONS.items()},
    **{arc + name: f for name, f in _INVERSE_TRIGONOMETRIC.items() for arc in ("a", "arc")},
    "(": lambda x: x,
    "neg": operator.neg,
    "!": lambda x: 1 - _convert_to_boolean(x),
    "step": lambda x: x >= 0,
    "round": _build_round,
    "trunc": partial(_extend_odd, _bind_operation(Op.FLOOR)),
    "logfact": build_log_factorial,
    "logit": lambda x: x.log() - (1 - x).log(),
    "probit": lambda x: x.graph.call_special("ndtri", x),
    "cloglog": lambda x: (-(-x).apply(Op.LOG1P)).log(),
    "icloglog": lambda x: -(-x.exp()).apply(Op.EXPM1),
    "tan": lambda x: x.apply(Op.SIN) / x.apply(Op.COS),
    "sinh": lambda x: (x.apply(Op.EXPM1) - (-x).apply(Op.EXPM1)) * 0.5,
    "cosh": lambda x: (x.exp() + (-x).exp()) * 0.5,
    "tanh": partial(_extend_odd, _build_positive_tanh),
}
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **dict.fromkeys(("^", "pow"), operator.pow),
    "==": _bind_operation(Op.EQUAL),
    "equals": _build_equals,
    "!=": lambda a, b: 1 - a.apply(Op.EQUAL, b),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&&": lambda a, b: _convert_to_boolean(a) * _convert_to_boolean(b),
    "||": lambda a, b: build_maximum(_convert_to_boolean(a), _convert_to_boolean(b)),
}
_VARIADIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def _reduce_arguments(function: Callable[..., Tensor], *args: Tensor) -> Tensor:
    return reduce(function, args)


ELEMENTWISE_FUNCTIONS: dict[str, tuple[int | None, Callable[..., Tensor]]] = {
    **{name: (1, function) for name, function in _UNARY.items()},
    **{name: (2, function) for name, function in _BINARY.items()},
    **{name: (None, partial(_reduce_arguments, each)) for name, each in _VARIADIC.items()},
    "ifelse": (3, select),
}
"""The argument count, or None for any, and the builder of each function."""
