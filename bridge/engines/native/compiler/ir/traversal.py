"""Compiled passes over the graph: construction in bulk, substitution and dependence."""

import numpy as np

from bridge.arrays import BoolArray, FloatArray
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.ir.simplify import build_node, build_sum, build_table
from bridge.engines.native.compiler.ir.storage import (
    NODE_COUNT,
    NONE,
    Indices,
    Storage,
    count_operands,
    get_operand,
    push_operand,
)
from bridge.engines.native.compiler.jit import jit_cached

_IN_PROGRESS = -2


@jit_cached
def build_nodes(
    storage: Storage, op: int, operands: Indices, values: FloatArray, result: Indices
) -> None:
    """Build one node per row of `operands`, shape (count, 3)."""
    for row in range(len(result)):
        a, b, c = operands[row, 0], operands[row, 1], operands[row, 2]
        result[row] = build_node(storage, op, a, b, c, values[row])


@jit_cached
def build_groups(
    storage: Storage, op: int, operands: Indices, starts: Indices, result: Indices
) -> None:
    """Build a SUM or TABLE of each range of `operands` from one of `starts` to the next."""
    for group in range(len(result)):
        count = starts[group + 1] - starts[group]
        for position in range(count):
            push_operand(storage, position, operands[starts[group] + position])
        result[group] = build_sum(storage, count) if op == Op.SUM else build_table(storage, count)


@jit_cached
def substitute_nodes(
    storage: Storage, roots: Indices, replacements: Indices, rebuilt: Indices
) -> int:
    """Set `rebuilt` at `roots`, replacing nodes recursively. Return a node on a cycle, or NONE."""
    stack, positions = np.empty(len(rebuilt) + 1, np.int32), np.empty(len(rebuilt) + 1, np.int32)
    operands = np.empty(3, np.int64)
    for root in roots:
        depth = int(rebuilt[root] == NONE)
        stack[0], positions[0] = root, 0
        while depth:
            index, position = stack[depth - 1], positions[depth - 1]
            is_replaced = replacements[index] != NONE
            count = 1 if is_replaced else count_operands(storage, index)
            if position < count:
                rebuilt[index] = _IN_PROGRESS
                positions[depth - 1] += 1
                child = (
                    replacements[index] if is_replaced else get_operand(storage, index, position)
                )
                if rebuilt[child] == _IN_PROGRESS:
                    while replacements[stack[depth - 1]] == NONE:
                        depth -= 1
                    return stack[depth - 1]
                if rebuilt[child] == NONE:
                    stack[depth], positions[depth] = child, 0
                    depth += 1
                continue
            depth -= 1
            if is_replaced:
                rebuilt[index] = rebuilt[replacements[index]]
                continue
            node, is_changed = storage.nodes[index], False
            operands[0] = operands[1] = operands[2] = NONE
            for position in range(count):
                child = get_operand(storage, index, position)
                is_changed |= rebuilt[child] != child
                push_operand(storage, position, rebuilt[child])
                operands[min(position, 2)] = rebuilt[child]
            if not is_changed:
                rebuilt[index] = index
            elif node.op == Op.SUM:
                rebuilt[index] = build_sum(storage, count)
            elif node.op == Op.TABLE:
                rebuilt[index] = build_table(storage, count)
            else:
                a, b, c = operands[0], operands[1], operands[2]
                rebuilt[index] = build_node(storage, node.op, a, b, c, node.value)
    return NONE


@jit_cached
def mark_ancestors(storage: Storage, roots: Indices, links: Indices, is_marked: BoolArray) -> None:
    """Mark `roots` and, transitively, their operands and their `links`, which may be empty."""
    stack, depth = np.empty(len(is_marked) + len(roots), np.int32), 0
    for root in roots:
        stack[depth] = root
        depth += int(not is_marked[root])
        is_marked[root] = True
    while depth:
        depth -= 1
        index = stack[depth]
        count = count_operands(storage, index)
        for position in range(count + int(len(links) > 0 and links[index] != NONE)):
            child = get_operand(storage, index, position) if position < count else links[index]
            if not is_marked[child]:
                is_marked[child], stack[depth] = True, child
                depth += 1


@jit_cached
def mark_operands(storage: Storage, indices: Indices, is_marked: BoolArray) -> None:
    for index in indices:
        for position in range(count_operands(storage, index)):
            is_marked[get_operand(storage, index, position)] = True


@jit_cached
def propagate_maximum(storage: Storage, labels: Indices, start: int) -> None:
    """Raise each node's label to the largest of its operands'. Labels before `start` are final."""
    for index in range(start, len(labels)):
        for position in range(count_operands(storage, index)):
            labels[index] = max(labels[index], labels[get_operand(storage, index, position)])


@jit_cached
def list_dependencies(
    storage: Storage, roots: Indices, labels: Indices, max_visit_count: int
) -> tuple[bool, Indices, Indices]:
    """Return whether the search finished, and each pair of a root's position and a leaf's label.

    `labels` is the result of `propagate_maximum`, with NONE at the leaves that are of no interest.
    """
    visitors = np.full(storage.counts[NODE_COUNT], NONE, np.int32)
    stack = np.empty(len(visitors) + 1, np.int32)
    rows, columns = np.empty(max_visit_count, np.int64), np.empty(max_visit_count, np.int64)
    size = visit_count = 0
    for row in range(len(roots)):
        stack[0], depth = roots[row], int(labels[roots[row]] != NONE)
        while depth:
            depth -= 1
            index = stack[depth]
            count = count_operands(storage, index)
            visit_count += 1 + count // 4
            if visit_count > max_visit_count:
                return False, rows[:0], columns[:0]
            if count == 0:
                rows[size], columns[size] = row, labels[index]
                size += 1
            for position in range(count):
                child = get_operand(storage, index, position)
                if labels[child] != NONE and visitors[child] != row:
                    visitors[child], stack[depth] = row, child
                    depth += 1
    return True, rows[:size].copy(), columns[:size].copy()


@jit_cached
def colour_columns(rows: Indices, starts: Indices, order: Indices, row_count: int) -> Indices:
    """Colour the columns of a CSC pattern greedily in `order`; those that share a row differ.

    A column that no colour below 63 fits gets one of its own.
    """
    used, colours = np.zeros(row_count, np.int64), np.full(len(starts) - 1, NONE)
    for column in order:
        mask, colour = 0, 0
        for position in range(starts[column], starts[column + 1]):
            mask |= used[rows[position]]
        while mask >> colour & 1:
            colour += 1
        colours[column] = colour if colour < 63 else 63 + column
        for position in range(starts[column], starts[column + 1] if colour < 63 else 0):
            used[rows[position]] |= 1 << colour
    return colours
