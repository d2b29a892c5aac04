"""Node constructors, which fold constants and apply algebraic identities.

Constant factors move outwards, so that sums can merge like terms. Logarithms move inwards, which
puts likelihoods on the link scale and exposes conjugacy.
"""

import math

from bridge.engines.native.compiler.ir.operations import Op, evaluate_operation
from bridge.engines.native.compiler.ir.storage import (
    NONE,
    POOL_SIZE,
    Storage,
    count_operands,
    get_operand,
    intern_node,
    push_operand,
)
from bridge.engines.native.compiler.jit import jit_typed

_MIN_SUM_LENGTH = 12  # A shorter sum is a chain of additions, vectorised across sums.


@jit_typed
def _intern(storage: Storage, op: int, a: int, b: int, value: float) -> int:
    return intern_node(storage, op, a, b, NONE, value)


@jit_typed
def build_constant(storage: Storage, value: float) -> int:
    return _intern(storage, Op.CONSTANT, NONE, NONE, value)


@jit_typed
def _build_unary(storage: Storage, op: int, a: int, value: float) -> int:
    return _intern(storage, op, a, NONE, value)


@jit_typed
def _split_factor(storage: Storage, index: int) -> tuple[float, int]:
    """Return a node as a constant factor and a base, which is NONE for a constant."""
    node = storage.nodes[index]
    if node.op == Op.CONSTANT:
        return node.value, NONE
    return (node.value, node.a) if node.op == Op.TIMES else (1.0, index)


@jit_typed
def build_times(storage: Storage, factor: float, a: int) -> int:
    inner_factor, base = _split_factor(storage, a)
    if factor == 0:
        return build_constant(storage, 0.0)
    factor *= inner_factor
    if base == NONE or factor != factor:
        return build_constant(storage, factor)
    return base if factor == 1 else _build_unary(storage, Op.TIMES, base, factor)


@jit_typed
def _build_plus(storage: Storage, offset: float, a: int) -> int:
    nodes = storage.nodes
    factor, base = _split_factor(storage, a)
    if base == NONE or not math.isfinite(offset):
        return build_constant(storage, offset + factor)
    # Merging fractional offsets would round otherwise than the model's text, and so break ties.
    if nodes[base].op == Op.PLUS and abs(factor) == 1 and offset % 1 == nodes[base].value % 1 == 0:
        offset += factor * nodes[base].value
        a = build_times(storage, factor, nodes[base].a)
        factor, base = _split_factor(storage, a)
    if offset == 1 and factor == -1 and (nodes[base].op == Op.ILOGIT or nodes[base].op == Op.PHI):
        negated = build_times(storage, -1.0, nodes[base].a)
        op = nodes[base].op
        return _intern(storage, op, negated, nodes[base].b, 0.0)
    return a if offset == 0 else _build_unary(storage, Op.PLUS, a, offset)


@jit_typed
def build_add(storage: Storage, a: int, b: int) -> int:
    (a_factor, a_base), (b_factor, b_base) = _split_factor(storage, a), _split_factor(storage, b)
    if a_base == NONE:
        return _build_plus(storage, a_factor, b)
    if b_base == NONE:
        return _build_plus(storage, b_factor, a)
    if a_base == b_base:
        return build_times(storage, a_factor + b_factor, a_base)
    return _intern(storage, Op.ADD, a, b, 0.0)


@jit_typed
def build_product(storage: Storage, a: int, b: int, is_masked: bool) -> int:
    nodes = storage.nodes
    (a_factor, a_base), (b_factor, b_base) = _split_factor(storage, a), _split_factor(storage, b)
    if a_base == NONE:
        return build_times(storage, a_factor, b)
    if is_masked and not math.isfinite(b_factor):
        return _intern(storage, Op.MASKED_MULTIPLY, a, b, 0.0)
    if b_base == NONE:
        return build_times(storage, b_factor, a)
    if a_base == b_base:
        product = _build_unary(storage, Op.SQUARE, a_base, 0.0)
    else:
        is_masked &= nodes[a_base].lower <= 0 <= nodes[a_base].upper
        op = Op.MASKED_MULTIPLY if is_masked else Op.MULTIPLY
        product = _intern(storage, op, a_base, b_base, 0.0)
    return build_times(storage, a_factor * b_factor, product)


@jit_typed
def build_logistic(storage: Storage, op: int, a: int) -> int:
    """Build ILOGIT or SOFTPLUS. At a and at -a, all four share one exponential."""
    factor, base = _split_factor(storage, a)
    if base == NONE:
        return build_constant(storage, evaluate_operation(op, factor, 0.0, 0.0, 0.0))
    exponent = build_times(storage, -abs(factor), _build_unary(storage, Op.ABS, base, 0.0))
    exponential = _build_unary(storage, Op.EXP, exponent, 0.0)
    # The two terms cancel at a large `a`, and in a long sum they would absorb the others.
    if op == Op.SOFTPLUS and factor < 0 and not storage.nodes[base].is_wide:
        mirrored = _intern(storage, op, build_times(storage, -1.0, a), exponential, 0.0)
        return build_add(storage, mirrored, a)
    return _intern(storage, op, a, exponential, 0.0)


@jit_typed
def _is_one_plus_exp(storage: Storage, index: int) -> bool:
    node = storage.nodes[index]
    return node.op == Op.PLUS and node.value == 1 and storage.nodes[node.a].op == Op.EXP


@jit_typed
def build_quotient(storage: Storage, a: int, b: int) -> int:
    nodes = storage.nodes
    (a_factor, a_base), (b_factor, b_base) = _split_factor(storage, a), _split_factor(storage, b)
    if a_base == NONE and (b_base == NONE or a_factor == 0):
        return build_constant(storage, a_factor / b_factor)
    is_affine = nodes[a].op == Op.PLUS or nodes[a].op == Op.TIMES
    is_discrete = nodes[nodes[a].a if is_affine else a].is_integer
    if is_discrete and (nodes[b].is_integer or b_base == NONE):  # A whole quotient must be exact.
        return _intern(storage, Op.DIVIDE, a, b, 0.0)
    one = build_constant(storage, 1.0)
    if b_base == NONE:
        return build_times(storage, 1 / b_factor, a)
    if _is_one_plus_exp(storage, b_base) and (a_base == NONE or a_base == nodes[b_base].a):
        sign = -1.0 if a_base == NONE else 1.0
        log_odds = build_times(storage, sign, nodes[nodes[b_base].a].a)
        quotient = build_logistic(storage, Op.ILOGIT, log_odds)
    elif a_base != NONE:
        quotient = _intern(storage, Op.DIVIDE, a_base, b_base, 0.0)
    elif nodes[b_base].op == Op.DIVIDE and nodes[b_base].a == one:
        quotient = nodes[b_base].b
    else:
        quotient = _intern(storage, Op.DIVIDE, one, b_base, 0.0)
    return build_times(storage, a_factor / b_factor, quotient)


@jit_typed
def build_table(storage: Storage, count: int) -> int:
    """Build a TABLE of the `count` operands that `push_operand` has set."""
    return _intern(storage, Op.TABLE, storage.counts[POOL_SIZE], count, float(count))


@jit_typed
def build_sum(storage: Storage, count: int) -> int:
    """Build the sum of the `count` operands that `push_operand` has set, merging like terms."""
    pool, weights, offset = storage.pool, storage.weights, 0.0
    start = stop = storage.counts[POOL_SIZE]
    if count == 1:
        return pool[start]
    for position in range(start, start + count):
        factor, base = _split_factor(storage, pool[position])
        if base == NONE:
            offset += factor
            continue
        node = storage.nodes[base]
        if not (start <= node.position < stop and pool[node.position] == base):
            node.position, pool[stop], weights[stop] = stop, base, 0.0
            stop += 1
        weights[node.position] += factor
    count = 0
    for position in range(start, stop):
        if weights[position] != 0:
            pool[start + count] = build_times(storage, weights[position], pool[position])
            count += 1
    if count >= _MIN_SUM_LENGTH:
        return _build_plus(storage, offset, _intern(storage, Op.SUM, start, count, 0.0))
    total = build_constant(storage, 0.0)
    for position in range(start, start + count):
        total = build_add(storage, total, pool[position])
    return _build_plus(storage, offset, total)


@jit_typed
def build_lookup(storage: Storage, table: int, index: int) -> int:
    node, position = storage.nodes[table], storage.nodes[index]
    if node.op == Op.TABLE and position.op == Op.CONSTANT and 0 <= position.value < node.b:
        return storage.pool[node.a + int(position.value)]
    return _intern(storage, Op.LOOKUP, table, index, 0.0)


@jit_typed
def _count_log_operands(storage: Storage, index: int) -> int:
    """Return the number of leading operands through which the node's logarithm distributes."""
    nodes = storage.nodes
    node = nodes[index]
    if node.op == Op.MULTIPLY or node.op == Op.DIVIDE:
        return 2 * int(nodes[node.a].lower >= 0 and nodes[node.b].lower >= 0)
    if node.op == Op.SQUARE:
        return int(nodes[node.a].lower >= 0)
    if node.op == Op.LOOKUP:
        return int(nodes[node.a].op == Op.TABLE)
    if node.op == Op.TABLE:
        return count_operands(storage, index)
    return int(node.op == Op.SQRT or (node.op == Op.TIMES and node.value > 0))


@jit_typed
def _distribute_log(storage: Storage, index: int, count: int) -> int:
    nodes = storage.nodes
    node = nodes[index]
    if node.op == Op.CONSTANT:
        return build_constant(storage, math.log(node.value))
    if node.op == Op.EXP:
        return node.a
    if node.op == Op.PHI:
        return _build_unary(storage, Op.LOG_PHI, node.a, 0.0)
    if node.op == Op.ILOGIT:
        softplus = build_logistic(storage, Op.SOFTPLUS, build_times(storage, -1.0, node.a))
        return build_times(storage, -1.0, softplus)
    if _is_one_plus_exp(storage, index):
        return build_logistic(storage, Op.SOFTPLUS, nodes[node.a].a)
    if count == 0:
        return _build_unary(storage, Op.LOG, index, 0.0)
    if node.op == Op.TABLE:
        for position in range(count):
            push_operand(storage, position, nodes[storage.pool[node.a + position]].logarithm)
        return build_table(storage, count)
    first = nodes[node.a].logarithm
    if node.op == Op.LOOKUP:
        return build_lookup(storage, first, node.b)
    if node.op == Op.TIMES:
        return _build_plus(storage, math.log(node.value), first)
    if count == 1:
        return build_times(storage, 2.0 if node.op == Op.SQUARE else 0.5, first)
    sign = 1.0 if node.op == Op.MULTIPLY else -1.0
    return build_add(storage, first, build_times(storage, sign, nodes[node.b].logarithm))


@jit_typed
def build_log(storage: Storage, a: int) -> int:
    nodes, stack, depth = storage.nodes, storage.stack, 1
    stack[0] = a
    while depth:
        index, previous_depth = stack[depth - 1], depth
        if nodes[index].logarithm == NONE:
            count = _count_log_operands(storage, index)
            for position in range(count):
                operand = get_operand(storage, index, position)
                if nodes[operand].logarithm == NONE:
                    if depth == len(stack):
                        raise OverflowError
                    stack[depth] = operand
                    depth += 1
            if depth > previous_depth:
                continue
            nodes[index].logarithm = _distribute_log(storage, index, count)
        depth -= 1
    return nodes[a].logarithm


@jit_typed
def _build_power(storage: Storage, a: int, b: int) -> int:
    base, exponent = storage.nodes[a], storage.nodes[b]
    magnitude = abs(exponent.value) if exponent.op == Op.CONSTANT else math.nan
    if magnitude == 0 or (base.op == Op.CONSTANT and base.value == 1):
        return build_constant(storage, 1.0)
    if magnitude == 0.5 or magnitude == 1 or magnitude == 2:
        power = a if magnitude == 1 else _build_unary(storage, Op.SQRT, a, 0.0)
        if magnitude == 2:
            power = build_product(storage, a, a, False)
        if exponent.value < 0:
            return build_quotient(storage, build_constant(storage, 1.0), power)
        return power
    if base.lower < 0 or base.upper == 0 or (base.is_integer and exponent.is_integer):
        return _intern(storage, Op.POWER, a, b, 0.0)
    product = build_product(storage, b, build_log(storage, a), base.is_integer)
    return _build_unary(storage, Op.EXP, product, 0.0)


@jit_typed
def _simplify_by_range(storage: Storage, op: int, a: int, b: int, c: int) -> int:
    """Return the node that the operands' ranges determine, or NONE."""
    x, y = storage.nodes[a], storage.nodes[max(b, 0)]
    if op == Op.SELECT:
        if x.op == Op.CONSTANT or b == c:
            return b if x.value != 0 else c
    elif op == Op.LESS or op == Op.LESS_EQUAL or op == Op.EQUAL:
        if x.lower > y.upper or (op == Op.LESS and x.lower >= y.upper):
            return build_constant(storage, 0.0)
        if x.upper < y.lower or (op == Op.LESS_EQUAL and x.upper <= y.lower):
            return build_constant(storage, 0.0 if op == Op.EQUAL else 1.0)
    elif (op == Op.ABS and x.lower >= 0) or (op == Op.FLOOR and x.is_integer):
        return a
    elif op == Op.CHECK_INDEX:
        if x.op == Op.CONSTANT and 1 <= x.value <= y.value and x.is_integer:
            return build_constant(storage, x.value - 1)
        if x.is_integer and x.lower >= 1 and x.upper <= y.value:
            return _build_plus(storage, -1.0, a)
    elif op == Op.EXP and x.op == Op.LOG and storage.nodes[x.a].lower >= 0:
        return x.a
    return NONE


@jit_typed
def build_node(storage: Storage, op: int, a: int, b: int, c: int, value: float) -> int:
    """Build any node but a SUM or TABLE. An absent operand is NONE."""
    nodes = storage.nodes
    if a == NONE or op > Op.LOOKUP:
        return intern_node(storage, op, a, b, c, value)
    if op == Op.TIMES:
        return build_times(storage, value, a)
    if op == Op.PLUS:
        return _build_plus(storage, value, a)
    if op == Op.ADD:
        return build_add(storage, a, b)
    if op == Op.MULTIPLY or op == Op.MASKED_MULTIPLY or op == Op.SQUARE:
        return build_product(storage, a, a if b == NONE else b, op == Op.MASKED_MULTIPLY)
    if op == Op.DIVIDE:
        return build_quotient(storage, a, b)
    if op == Op.LOG:
        return build_log(storage, a)
    if op == Op.ILOGIT or op == Op.SOFTPLUS:
        return build_logistic(storage, op, a)
    if op == Op.LOOKUP:
        return build_lookup(storage, a, b)
    simplified = _simplify_by_range(storage, op, a, b, c)
    if simplified != NONE:
        return simplified
    x, y, z = nodes[a], nodes[a if b == NONE else b], nodes[a if c == NONE else c]
    if x.op == y.op == z.op == Op.CONSTANT and op != Op.CHECK_INDEX:
        return build_constant(storage, evaluate_operation(op, x.value, y.value, z.value, value))
    if op == Op.POWER:
        return _build_power(storage, a, b)
    return intern_node(storage, op, a, b, c, value)
