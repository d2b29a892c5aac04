"""The graph's arrays. Equal nodes are stored once, and each carries the range of its value.

A node's operands have smaller indices than it, so ascending order is topological.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.jit import jit_cached, jit_typed

type Indices = NDArray[np.signedinteger[Any]]

NONE = -1
NODE_TYPE = np.dtype(
    [
        ("op", np.int16),
        ("is_integer", np.bool_),
        ("is_wide", np.bool_),  # Whether a sampler's proposal can make it astronomically large.
        *[(operand, np.int32) for operand in "abc"],
        ("logarithm", np.int32),  # The node of its logarithm, once built.
        ("position", np.int32),  # Its position in the sum under construction.
        *[(name, np.float64) for name in ("value", "lower", "upper")],
    ],
    align=True,
)
NODE_COUNT, POOL_SIZE = 0, 1


class Storage(NamedTuple):
    """SUM and TABLE keep their operands in `pool`, from a to a + b. Its free end is scratch."""

    nodes: Any
    pool: Any
    weights: Any
    stack: Any
    buckets: Any
    counts: Any


def allocate_storage(capacity: int) -> Storage:
    """Return empty storage for `capacity` nodes, a power of two."""
    nodes, weights = np.zeros(capacity, NODE_TYPE), np.zeros(capacity)
    pool, stack, buckets = (np.zeros(size, np.int32) for size in (capacity, capacity, 2 * capacity))
    return Storage(nodes, pool, weights, stack, buckets, np.zeros(2, np.int64))


@jit_typed
def count_operands(storage: Storage, index: int) -> int:
    node = storage.nodes[index]
    if node.op == Op.SUM or node.op == Op.TABLE:
        return node.b
    return int(node.a >= 0) + int(node.b >= 0) + int(node.c >= 0)


@jit_typed
def get_operand(storage: Storage, index: int, position: int) -> int:
    node = storage.nodes[index]
    if node.op == Op.SUM or node.op == Op.TABLE:
        return storage.pool[node.a + position]
    return node.a if position == 0 else node.b if position == 1 else node.c


@jit_typed
def push_operand(storage: Storage, position: int, operand: int) -> None:
    """Set an operand of the next SUM or TABLE."""
    if storage.counts[POOL_SIZE] + position + 1 >= len(storage.pool):
        raise OverflowError
    storage.pool[storage.counts[POOL_SIZE] + position] = operand


@jit_typed
def mix_hash(state: int, word: Any) -> int:
    """Multiply without a sign, since Numba leaves signed overflow undefined."""
    bits = np.uint64(state ^ word) * np.uint64(0x2545F4914F6CDD1D)
    return np.int64(bits ^ (bits >> np.uint64(29)))  # type: ignore[return-value]


@jit_typed
def _find_bucket(storage: Storage, index: int) -> int:
    """Return the bucket of a node equal to `index`, or the empty one where it belongs."""
    node, count = storage.nodes[index], count_operands(storage, index)
    bits = np.float64(node.value).view(np.int64)
    state = mix_hash(mix_hash(node.op + 1, bits >> 32), bits)
    for position in range(count):
        state = mix_hash(state, get_operand(storage, index, position))
    mask = len(storage.buckets) - 1
    while storage.buckets[state & mask]:
        other = storage.buckets[state & mask] - 1
        is_equal = storage.nodes[other].op == node.op and count_operands(storage, other) == count
        is_equal &= np.float64(storage.nodes[other].value).view(np.int64) == bits
        position = 0
        while is_equal and position < count:
            is_equal = get_operand(storage, other, position) == get_operand(
                storage, index, position
            )
            position += 1
        if is_equal:
            break
        state += 1
    return state & mask


@jit_typed
def _multiply_limits(a: float, b: float) -> float:
    return 0.0 if a == 0 or b == 0 else a * b


@jit_typed
def _infer_range(storage: Storage, index: int) -> tuple[float, float, bool]:
    """Return limits on the node's value where it is not NaN, and whether it is an integer."""
    nodes, inf = storage.nodes, math.inf
    node = nodes[index]
    op, value, is_whole = node.op, node.value, node.value == np.floor(node.value)
    if op == Op.CONSTANT and value == value:
        return value, value, is_whole
    if op == Op.SUM or op == Op.TABLE:
        lower, upper, is_whole = (0.0, 0.0, True) if op == Op.SUM else (inf, -inf, True)
        for position in range(node.b):
            item = nodes[storage.pool[node.a + position]]
            lower = lower + item.lower if op == Op.SUM else min(lower, item.lower)
            upper = upper + item.upper if op == Op.SUM else max(upper, item.upper)
            is_whole &= item.is_integer
        return lower, upper, is_whole
    a, b, c = nodes[max(node.a, 0)], nodes[max(node.b, 0)], nodes[max(node.c, 0)]
    if op == Op.TIMES:
        first, second = value * a.lower, value * a.upper
        return min(first, second), max(first, second), is_whole and a.is_integer
    if op == Op.PLUS:
        return value + a.lower, value + a.upper, is_whole and a.is_integer
    if op == Op.ADD:
        return a.lower + b.lower, a.upper + b.upper, a.is_integer and b.is_integer
    if op == Op.MULTIPLY or op == Op.MASKED_MULTIPLY or (op == Op.DIVIDE and b.lower >= 0):
        low, high = (1 / b.upper, 1 / abs(b.lower)) if op == Op.DIVIDE else (b.lower, b.upper)
        p, q = _multiply_limits(a.lower, low), _multiply_limits(a.lower, high)
        r, s = _multiply_limits(a.upper, low), _multiply_limits(a.upper, high)
        is_whole = op != Op.DIVIDE and a.is_integer and b.is_integer
        return min(p, q, r, s), max(p, q, r, s), is_whole
    if op == Op.SQUARE or op == Op.ABS:
        lower, upper = max(a.lower, -a.upper, 0.0), max(-a.lower, a.upper)
        if op == Op.SQUARE:
            return lower * lower, upper * upper, a.is_integer
        return lower, upper, a.is_integer
    if op == Op.SQRT:
        return math.sqrt(max(a.lower, 0.0)), math.sqrt(max(a.upper, 0.0)), False
    if op == Op.FLOOR:
        return np.floor(a.lower), np.floor(a.upper), True
    if op == Op.MAX:
        return max(a.lower, b.lower), max(a.upper, b.upper), a.is_integer and b.is_integer
    if op == Op.SELECT:
        return min(b.lower, c.lower), max(b.upper, c.upper), b.is_integer and c.is_integer
    if op == Op.LESS or op == Op.LESS_EQUAL or op == Op.EQUAL:
        return 0.0, 1.0, True
    if op == Op.ILOGIT or op == Op.PHI or op == Op.UNIFORM:
        return 0.0, 1.0, False
    if op == Op.EXP:
        return math.exp(a.lower), math.exp(a.upper), False
    if op == Op.LOG:
        return math.log(max(a.lower, 0.0)), math.log(max(a.upper, 0.0)), False
    if op == Op.EXPM1:
        return math.expm1(a.lower), math.expm1(a.upper), False
    if op == Op.DETACH or op == Op.CUT or op == Op.LOOKUP:
        return a.lower, a.upper, a.is_integer
    if op == Op.SOFTPLUS or op == Op.GAMMA or (op == Op.POWER and a.lower >= 0):
        return 0.0, inf, False
    if op == Op.SEARCH or op == Op.POISSON or op == Op.BINOMIAL or op == Op.CHECK_INDEX:
        return 0.0, inf, True
    return -inf, inf, False


@jit_typed
def _infer_wide(storage: Storage, index: int) -> bool:
    node = storage.nodes[index]
    if node.op == Op.LOG or math.isfinite(node.upper - node.lower):
        return False
    is_wide = node.op == Op.EXP or node.op == Op.DIVIDE or Op.EXPM1 <= node.op <= Op.SPECIAL
    for position in range(count_operands(storage, index)):
        is_wide |= storage.nodes[get_operand(storage, index, position)].is_wide
    return is_wide


@jit_typed
def intern_node(storage: Storage, op: int, a: int, b: int, c: int, value: float) -> int:
    """Return the index of this node, which is added if it is new. Nothing is simplified."""
    index = storage.counts[NODE_COUNT]
    if index == len(storage.nodes):
        raise OverflowError
    node = storage.nodes[index]
    node.op, node.a, node.b, node.c, node.value = op, a, b, c, value + 0.0
    bucket = _find_bucket(storage, index)
    if storage.buckets[bucket]:
        return storage.buckets[bucket] - 1
    lower, upper, node.is_integer = _infer_range(storage, index)
    node.lower = lower if lower == lower else -math.inf
    node.upper = upper if upper == upper else math.inf
    node.logarithm, node.is_wide = NONE, _infer_wide(storage, index)
    storage.buckets[bucket] = storage.counts[NODE_COUNT] = index + 1
    if op == Op.SUM or op == Op.TABLE:
        storage.counts[POOL_SIZE] += b
    return index


@jit_cached
def rehash_nodes(storage: Storage) -> None:
    for index in range(storage.counts[NODE_COUNT]):
        storage.buckets[_find_bucket(storage, index)] = index + 1
