"""Roll a graph into loops: nodes of equal depth and expression shape become one loop's rows.

A loop reads its operands' addresses from a stream of integers. So the machine code depends on the
shapes alone, and its size does not grow with the data.
"""

from typing import NamedTuple

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.ir.storage import (
    NONE,
    Storage,
    count_operands,
    get_operand,
    mix_hash,
)
from bridge.engines.native.compiler.jit import jit_cached, jit_typed

VECTOR_WIDTH = 4
MAX_TREE_SIZE = 14
SCALAR_MAP, VECTOR_MAP, VECTOR_SUM = 0, 1, 2
"""The kinds of loop. A signature is a kind, and then the tree in prefix order."""
BROADCAST, CONTIGUOUS, GATHER = -1, -2, -3
"""The tokens of a tree's leaves: how the addresses within one vector are related."""
COPY = Op.TABLE
"""The interpreted step that fills tables and assigns results."""
SIGNATURE_LENGTH = 3 * MAX_TREE_SIZE + 4
_MIN_VECTOR_ROWS = 3
_LEAF_SHAPE = 1
# The cells of `Layout.cursors`.
STREAM_SIZE, IMAGE_SIZE, STEP_COUNT = 0, 1, 2


class Layout(NamedTuple):
    """A program under construction, whose own cells start at the address `base`."""

    addresses: IntArray
    is_fused: BoolArray
    stream: IntArray
    image: FloatArray
    steps: IntArray  # Rows of (op or ~signature index, stream offset, row or vector count).
    cursors: IntArray
    base: int


@jit_cached
def fuse_trees(
    storage: Storage, order: IntArray, roots: IntArray, max_tree_size: int, is_fused: BoolArray
) -> IntArray:
    """Fuse nodes into their only reader. Return rows (level, shape, SUM or NONE, tree's root)."""
    nodes, size = storage.nodes, len(is_fused)
    use_counts, levels = np.zeros(size, np.int32), np.zeros(size, np.int32)
    tree_sizes, shapes = np.zeros(size, np.int32), np.zeros(size, np.int64)
    row_count = len(order)
    for index in roots:
        use_counts[index] = 2
    for index in order:
        for position in range(count_operands(storage, index)):
            use_counts[get_operand(storage, index, position)] += 1
        row_count += nodes[index].b if nodes[index].op == Op.SUM else 0
    rows, row_count = np.empty((row_count, 4), np.int64), 0
    for index in order:
        op, level, tree_size = nodes[index].op, 1, 1
        if op <= Op.PLACEHOLDER:
            continue
        shape = mix_hash(2, op)
        if op == Op.SPECIAL or op == Op.CHECK_INDEX:
            shape = mix_hash(shape, np.int64(nodes[index].value))
        for position in range(count_operands(storage, index)):
            operand = get_operand(storage, index, position)
            can_fuse = use_counts[operand] == 1 and Op.PLACEHOLDER < nodes[operand].op <= Op.ILOGIT
            fits = op <= Op.ILOGIT and tree_size + tree_sizes[operand] <= max_tree_size
            is_fused[operand] = can_fuse and (fits or op == Op.SUM)
            operand_shape = shapes[operand] if is_fused[operand] else _LEAF_SHAPE
            level = max(level, levels[operand] + int(not is_fused[operand]))
            tree_size += tree_sizes[operand] * is_fused[operand]
            if op == Op.SUM:
                rows[row_count, 1], rows[row_count, 2] = ~operand_shape, index
                rows[row_count, 3] = operand
                row_count += 1
            elif op < Op.SUM:
                shape = mix_hash(shape, operand_shape)
        if op == Op.SUM:
            for row in range(row_count - nodes[index].b, row_count):
                rows[row, 0] = level
        levels[index], tree_sizes[index], shapes[index] = level, tree_size, shape
    for index in order:
        if nodes[index].op > Op.PLACEHOLDER and nodes[index].op != Op.SUM and not is_fused[index]:
            rows[row_count, 0], rows[row_count, 1] = levels[index], shapes[index]
            rows[row_count, 2], rows[row_count, 3] = NONE, index
            row_count += 1
    return rows[:row_count]


@jit_typed
def _allocate_cell(layout: Layout, value: float) -> int:
    layout.image[layout.cursors[IMAGE_SIZE]] = value
    layout.cursors[IMAGE_SIZE] += 1
    return layout.base + layout.cursors[IMAGE_SIZE] - 1


@jit_typed
def _write(layout: Layout, word: int) -> None:
    layout.stream[layout.cursors[STREAM_SIZE]] = word
    layout.cursors[STREAM_SIZE] += 1


@jit_typed
def _begin_step(layout: Layout, code: int, count: int) -> None:
    step = layout.cursors[STEP_COUNT]
    layout.steps[step, 0], layout.steps[step, 1] = code, layout.cursors[STREAM_SIZE]
    layout.steps[step, 2] = count
    layout.cursors[STEP_COUNT] += 1


@jit_typed
def _get_address(storage: Storage, layout: Layout, index: int) -> int:
    node = storage.nodes[index]
    if layout.addresses[index] == 0:
        is_input = node.op == Op.INPUT
        layout.addresses[index] = (
            int(node.value) if is_input else _allocate_cell(layout, node.value)
        )
    return layout.addresses[index]


@jit_typed
def _end_copies(layout: Layout, start: int) -> None:
    """Complete a COPY step: a count at `start`, and pairs (target, source)."""
    count = layout.stream[start] = (layout.cursors[STREAM_SIZE] - start) // 2
    layout.steps[layout.cursors[STEP_COUNT] - 1, 2] = count
    layout.cursors[STEP_COUNT] -= int(count == 0)


@jit_typed
def _emit_interpreted(storage: Storage, layout: Layout, members: IntArray) -> None:
    """Write a count, the payload's address and, for each row, (target, a, b, c)."""
    nodes, start = storage.nodes, layout.cursors[STREAM_SIZE]
    op = nodes[members[0]].op
    _begin_step(layout, op, len(members))
    _write(layout, len(members))
    if op != Op.TABLE:
        _write(layout, _allocate_cell(layout, nodes[members[0]].value))
    for index in members:
        size = int(nodes[index].value) if Op.TABLE <= op <= Op.CONGRUENCE else 0
        if size or op == Op.TABLE:  # The cell before a table holds its size.
            _allocate_cell(layout, float(size))
        target = layout.addresses[index] = _allocate_cell(layout, 0.0)
        # A matrix operation's work space follows its result.
        if op == Op.LOG_DETERMINANT:
            size = int(nodes[nodes[index].a].value)
        layout.cursors[IMAGE_SIZE] += size if op == Op.TABLE else 2 * size
        if op != Op.TABLE:
            _write(layout, target)
        count = count_operands(storage, index)
        for position in range(count if op == Op.TABLE else 3):
            operand = get_operand(storage, index, position) if position < count else index
            if op == Op.TABLE and nodes[operand].op == Op.CONSTANT:
                layout.image[target - layout.base + position] = nodes[operand].value
                continue
            if op == Op.TABLE:
                _write(layout, target + position)
            _write(layout, _get_address(storage, layout, operand))
    if op == Op.TABLE:
        _end_copies(layout, start)


@jit_typed
def _flatten_tree(
    storage: Storage,
    layout: Layout,
    root: int,
    is_summand: bool,
    tokens: IntArray,
    leaves: IntArray,
) -> int:
    """Set `tokens` from 1, and `leaves` to addresses or ~constant nodes. Return the leaf count."""
    stack, depth, token_count, leaf_count = storage.stack, 1, 1, 0
    stack[0] = root
    while depth:
        depth -= 1
        index = stack[depth]
        node = storage.nodes[index]
        is_leaf = not layout.is_fused[index] and (token_count > 1 or is_summand)
        if not is_leaf:
            tokens[token_count] = node.op
            token_count += 1
            for position in range(count_operands(storage, index) - 1, -1, -1):
                stack[depth] = get_operand(storage, index, position)
                depth += 1
        if is_leaf or node.op == Op.TIMES or node.op == Op.PLUS:
            is_constant = not is_leaf or node.op == Op.CONSTANT
            leaves[leaf_count] = ~index if is_constant else _get_address(storage, layout, index)
            tokens[token_count] = BROADCAST
            token_count, leaf_count = token_count + 1, leaf_count + 1
    return leaf_count


@jit_typed
def _place_column(
    storage: Storage, layout: Layout, column: IntArray, lanes: IntArray, width: int
) -> int:
    """Give the constants in `column` cells, and return how `lanes` (rows, or NONE) access it."""
    first, is_constant, is_uniform = column[0], True, True
    for leaf in column:
        is_constant &= leaf < 0
        is_uniform = is_uniform and is_constant
        is_uniform = is_uniform and storage.nodes[~leaf].value == storage.nodes[~first].value
    if is_uniform:
        address = _allocate_cell(layout, storage.nodes[~first].value)
        for row in range(len(column)):
            column[row] = address
        return BROADCAST
    is_broadcast = is_contiguous = True
    for lane in range(len(lanes)):
        row, offset = lanes[lane], lane % width
        if row != NONE:
            if column[row] < 0:
                column[row] = _allocate_cell(layout, storage.nodes[~column[row]].value)
            is_broadcast &= column[row] == column[lanes[lane - offset]]
            is_contiguous &= column[row] == column[lanes[lane - offset]] + offset
    return BROADCAST if is_broadcast else CONTIGUOUS if is_contiguous else GATHER


@jit_typed
def _assign_lanes(rows: IntArray, order: IntArray, width: int, lanes: IntArray) -> int:
    """Copy `order` to `lanes`, padding each sum to whole vectors. Return the lane count."""
    count = 0
    for position in range(len(order)):
        lanes[count] = order[position]
        count += 1
        if position + 1 == len(order) or rows[position + 1, 2] != rows[position, 2]:
            while count % width:
                lanes[count] = NONE
                count += 1
    return count


@jit_typed
def _write_vectors(
    layout: Layout, rows: IntArray, leaves: IntArray, modes: IntArray, lanes: IntArray, width: int
) -> None:
    """Write (vector count, first target), or a count of sums, each led by (target, row count)."""
    start, is_sum = layout.cursors[STREAM_SIZE], rows[0, 2] != NONE
    _write(layout, 0 if is_sum else len(lanes) // width)
    if not is_sum:
        _write(layout, layout.base + layout.cursors[IMAGE_SIZE])
    current_sum = header = NONE
    for first in range(0, len(lanes), width):
        if rows[lanes[first], 2] != current_sum:
            current_sum, header = rows[lanes[first], 2], layout.cursors[STREAM_SIZE]
            layout.stream[start] += 1
            _write(layout, layout.addresses[current_sum])
            _write(layout, 0)
        for column in range(len(modes)):
            for lane in range(first, first + (width if modes[column] == GATHER else 1)):
                _write(layout, leaves[lanes[first if lanes[lane] == NONE else lane], column])
        for lane in range(first, first + width):
            if is_sum:
                layout.stream[header + 1] += int(lanes[lane] != NONE)
                continue
            address = _allocate_cell(layout, 0.0)
            if lanes[lane] != NONE:
                layout.addresses[rows[lanes[lane], 3]] = address


@jit_typed
def _set_sort_keys(rows: IntArray, leaves: IntArray, keys: IntArray) -> None:
    """Key the rows by their sum, then by their most varied operand, so that it is read in order."""
    best_column, best_score = 0, 0
    for column in range(leaves.shape[1]):
        score = 0
        for row in range(1, len(rows)):
            distance = abs(leaves[row, column] - leaves[row - 1, column])
            score += (1 + int(distance == 1)) * int(distance > 0 and leaves[row, column] >= 0)
        if score > best_score:
            best_column, best_score = column, score
    for row in range(len(rows)):
        keys[row] = (rows[row, 2] << 32) + (max(leaves[row, best_column], 0) if best_score else 0)


@jit_cached
def emit_steps(
    storage: Storage, layout: Layout, rows: IntArray, targets: IntArray, roots: IntArray
) -> IntArray:
    """Fill `layout` from the sorted `rows`, and assign `roots` to `targets`. Return signatures."""
    signatures, signature_indices = np.zeros((16, SIGNATURE_LENGTH), np.int64), {0: 0}
    zero = _allocate_cell(layout, 0.0)
    _begin_step(layout, COPY, 0)
    _write(layout, 0)
    for index in rows[:, 2]:
        if index != NONE and layout.addresses[index] == 0:
            layout.addresses[index] = _allocate_cell(layout, 0.0)
            _write(layout, layout.addresses[index])
            _write(layout, zero)
    _end_copies(layout, 0)
    stop = 0
    while stop < len(rows):
        start = stop
        while (
            stop < len(rows) and rows[stop, 0] == rows[start, 0] and rows[stop, 1] == rows[start, 1]
        ):
            stop += 1
        group, is_sum = rows[start:stop], rows[start, 2] != NONE
        if not is_sum and storage.nodes[group[0, 3]].op > Op.SUM:
            _emit_interpreted(storage, layout, group[:, 3])
            continue
        tokens, scratch = np.zeros(SIGNATURE_LENGTH, np.int64), np.empty(SIGNATURE_LENGTH, np.int64)
        leaf_count = _flatten_tree(storage, layout, group[0, 3], is_sum, tokens, scratch)
        leaves, keys = np.empty((len(group), leaf_count), np.int64), np.empty(len(group), np.int64)
        for row in range(len(group)):
            _flatten_tree(storage, layout, group[row, 3], is_sum, tokens, leaves[row])
        _set_sort_keys(group, leaves, keys)
        width = VECTOR_WIDTH if is_sum or len(group) >= _MIN_VECTOR_ROWS else 1
        lanes = np.empty(width * len(group), np.int64)
        lanes = lanes[: _assign_lanes(group, np.argsort(keys, kind="mergesort"), width, lanes)]
        tokens[0] = VECTOR_SUM if is_sum else VECTOR_MAP if width > 1 else SCALAR_MAP
        key, column = mix_hash(tokens[0], 1000), 0
        for position in range(1, SIGNATURE_LENGTH):
            if tokens[position] < 0:
                mode = _place_column(storage, layout, leaves[:, column], lanes, width)
                tokens[position] = scratch[column] = mode
                column += 1
            key = mix_hash(key, tokens[position] + 1000)
        if key not in signature_indices:
            if len(signature_indices) > len(signatures):
                signatures = np.concatenate((signatures, signatures))
            for position in range(SIGNATURE_LENGTH):
                signatures[len(signature_indices) - 1, position] = tokens[position]
            signature_indices[key] = len(signature_indices) - 1
        _begin_step(layout, ~signature_indices[key], len(lanes) // width)
        _write_vectors(layout, group, leaves, scratch[:leaf_count], lanes, width)
    start = layout.cursors[STREAM_SIZE]
    _begin_step(layout, COPY, 0)
    _write(layout, 0)
    for position in range(len(roots)):
        _write(layout, targets[position])
        _write(layout, _get_address(storage, layout, roots[position]))
    _end_copies(layout, start)
    return signatures[: len(signature_indices) - 1]
