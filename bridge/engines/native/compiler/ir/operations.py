"""The primitive operations, and their values at constant operands.

A node has up to three operands a, b and c, and a payload `value`. Every distribution and function
of the language is a formula in these operations, so only they need derivatives and machine code.
"""

import math
from enum import IntEnum, auto

import numpy as np

from bridge.engines.native.compiler.jit import call_special_function, jit_typed


class Op(IntEnum):
    """The operation codes. Their order groups them by how they are executed."""

    CONSTANT = 0
    INPUT = auto()  # The memory cell at the address `value`.
    PLACEHOLDER = auto()  # An element that is read before its statement is lowered.
    # Cheap operations, of which a tree is fused into one generated loop.
    TIMES = auto()  # value * a
    PLUS = auto()  # value + a
    ADD = auto()
    MULTIPLY = auto()
    MASKED_MULTIPLY = auto()  # 0 if a is 0, even where b is not finite.
    DIVIDE = auto()
    SQUARE = auto()
    SQRT = auto()
    ABS = auto()
    FLOOR = auto()
    MAX = auto()  # b if either is NaN.
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    SELECT = auto()  # b if a is nonzero, else c.
    DETACH = auto()  # a, with no derivative.
    CUT = auto()  # a, with no feedback to its unknowns.
    ILOGIT = auto()  # b caches exp(-|a|).
    # Each has a generated loop of its own.
    EXP = auto()
    LOG = auto()
    LOG1P = auto()
    SOFTPLUS = auto()  # log(1 + exp(a)); b caches exp(-|a|).
    SUM = auto()  # Of any number of operands.
    # Interpreted, one element at a time.
    EXPM1 = auto()
    LGAMMA = auto()
    DIGAMMA = auto()
    PHI = auto()
    LOG_PHI = auto()
    SIN = auto()
    COS = auto()
    POWER = auto()
    SPECIAL = auto()  # The C function at the address `value`.
    CHECK_INDEX = auto()  # a - 1 if a is in 1..b; otherwise an error at the line `value`.
    LOOKUP = auto()  # Element b, from 0, of the table a.
    SEARCH = auto()  # The number of elements of the sorted table a that are at most b.
    LOG_DETERMINANT = auto()
    # These give a table of `value` elements. Matrices are symmetric and positive definite.
    TABLE = auto()  # Of any number of operands.
    CHOLESKY = auto()
    INVERSE = auto()
    CONGRUENCE = auto()  # a b a
    # Random variates. `value` is a serial number, which keeps them distinct.
    UNIFORM = auto()
    NORMAL = auto()
    GAMMA = auto()  # Of shape a.
    POISSON = auto()
    BINOMIAL = auto()  # Of probability a and size b.
    TRUNCATED_NORMAL = auto()  # Standard, on (a, b).


@jit_typed
def _compute_digamma(x: float) -> float:
    if x <= 0 and x == math.floor(x):
        return math.nan
    result = 0.0
    if x < 0:
        result, x = -math.pi / math.tan(math.pi * x), 1 - x
    while x < 8:
        result -= 1 / (x * (x + 1)) * (2 * x + 1)
        x += 2
    t = 1 / (x * x)
    series = t * (1 / 12 - t * (1 / 120 - t * (1 / 252 - t * (1 / 240 - t / 132))))
    return result + math.log(x) - 0.5 / x - series


@jit_typed
def _compute_log_phi(x: float) -> float:
    if x > 0:
        return math.log1p(-0.5 * math.erfc(x * 0.5**0.5))
    if x > -35:
        return math.log(0.5 * math.erfc(-x * 0.5**0.5))
    t = 1 / (x * x)  # Abramowitz and Stegun 26.2.12.
    series = math.log1p(-t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t))))
    return series - 0.5 * x * x - math.log(-x) - 0.5 * math.log(2 * math.pi)


@jit_typed
def evaluate_interpreted(op: int, a: float, b: float, c: float, value: float) -> float:
    """Return the value of an operation from EXPM1 to SPECIAL."""
    if op == Op.LGAMMA:
        return math.lgamma(a)
    if op == Op.DIGAMMA:
        return _compute_digamma(a)
    if op == Op.PHI:
        return 0.5 * math.erfc(-a * 0.5**0.5)
    if op == Op.LOG_PHI:
        return _compute_log_phi(a)
    if op == Op.EXPM1:
        return math.expm1(a)
    if op == Op.SIN:
        return math.sin(a)
    if op == Op.COS:
        return math.cos(a)
    if op == Op.POWER:
        return a**b
    return call_special_function(np.int64(value), a, b, c)


@jit_typed
def evaluate_operation(op: int, a: float, b: float, c: float, value: float) -> float:
    """Return the value of a scalar, deterministic operation that has no constructor of its own."""
    if op > Op.SUM:
        return evaluate_interpreted(op, a, b, c, value)
    if op == Op.SQUARE:
        return a * a
    if op == Op.SQRT:
        return math.sqrt(a)
    if op == Op.ABS:
        return abs(a)
    if op == Op.FLOOR:
        return np.floor(a)
    if op == Op.MAX:
        return a if a > b else b
    if op == Op.LESS:
        return 1.0 if a < b else 0.0
    if op == Op.LESS_EQUAL:
        return 1.0 if a <= b else 0.0
    if op == Op.EQUAL:
        return 1.0 if a == b else 0.0
    if op == Op.ILOGIT:
        return 1 / (1 + math.exp(-a))
    if op == Op.EXP:
        return math.exp(a)
    if op == Op.LOG1P:
        return math.log1p(a)
    if op == Op.SOFTPLUS:
        return max(a, 0.0) + math.log1p(math.exp(-abs(a)))
    return a
