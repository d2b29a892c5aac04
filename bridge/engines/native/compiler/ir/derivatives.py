"""Reverse-mode differentiation, from graph to graph.

The same sweep, stopped at each nonlinear node, writes an expression as a linear combination of
those nodes. That merges a likelihood's like terms into sufficient statistics.
"""

import math
from typing import NamedTuple

import numpy as np

from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.ir.simplify import (
    build_add,
    build_constant,
    build_log,
    build_lookup,
    build_node,
    build_product,
    build_quotient,
    build_sum,
    build_table,
    build_times,
)
from bridge.engines.native.compiler.ir.storage import (
    NONE,
    POOL_SIZE,
    Indices,
    Storage,
    count_operands,
    get_operand,
    push_operand,
)
from bridge.engines.native.compiler.jit import jit_cached, jit_typed

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_DIFFERENCE_STEP = 1e-6


class LinearTerms(NamedTuple):
    """Up to a constant, root `root_index[k]` has the term ``coefficients[k] * atoms[k]``."""

    root_index: Indices
    atoms: Tensor
    coefficients: Tensor


@jit_typed
def _apply(storage: Storage, op: int, a: int, b: int) -> int:
    return build_node(storage, op, a, b, NONE, 0.0)


@jit_typed
def _build_difference_quotient(storage: Storage, index: int, position: int) -> int:
    """Differentiate a SPECIAL numerically. An inexact gradient leaves HMC's target exact."""
    node, x = storage.nodes[index], get_operand(storage, index, position)
    magnitude = build_add(storage, _apply(storage, Op.ABS, x, NONE), build_constant(storage, 1e-3))
    difference = build_constant(storage, 0.0)
    for sign in (1.0, -1.0):
        shifted = build_add(storage, x, build_times(storage, sign * _DIFFERENCE_STEP, magnitude))
        a, b = shifted if position == 0 else node.a, shifted if position == 1 else node.b
        c = shifted if position == 2 else node.c
        value = build_node(storage, Op.SPECIAL, a, b, c, node.value)
        difference = build_add(storage, difference, build_times(storage, sign, value))
    return build_quotient(
        storage, difference, build_times(storage, 2 * _DIFFERENCE_STEP, magnitude)
    )


@jit_typed
def _build_partial(storage: Storage, index: int, position: int) -> int:
    """Return the derivative of a nonlinear scalar node by its operand at `position`."""
    node = storage.nodes[index]
    op, a, b = node.op, node.a, node.b
    if op == Op.MULTIPLY or op == Op.MASKED_MULTIPLY:
        return b if position == 0 else a
    one, zero = build_constant(storage, 1.0), build_constant(storage, 0.0)
    if op == Op.DIVIDE:
        factor = one if position == 0 else build_times(storage, -1.0, index)
        return build_product(storage, factor, build_quotient(storage, one, b), False)
    if op == Op.SQUARE:
        return build_times(storage, 2.0, a)
    if op == Op.SQRT:
        return build_quotient(storage, build_constant(storage, 0.5), index)
    if op == Op.ABS:
        is_negative = _apply(storage, Op.LESS, a, zero)
        return build_add(storage, one, build_times(storage, -2.0, is_negative))
    if op == Op.MAX:
        return (
            _apply(storage, Op.LESS, b, a)
            if position == 0
            else _apply(storage, Op.LESS_EQUAL, a, b)
        )
    if op == Op.SELECT and position:
        is_false = _apply(storage, Op.EQUAL, a, zero)
        return is_false if position == 2 else _apply(storage, Op.EQUAL, is_false, zero)
    if op == Op.ILOGIT and position == 0:
        complement = build_add(storage, one, build_times(storage, -1.0, index))
        return build_product(storage, index, complement, False)
    if op == Op.SOFTPLUS and position == 0:
        return _apply(storage, Op.ILOGIT, a, NONE)
    if op == Op.EXP or op == Op.EXPM1:
        return index if op == Op.EXP else build_add(storage, one, index)
    if op == Op.LOG or op == Op.LOG1P:
        return build_quotient(storage, one, a if op == Op.LOG else build_add(storage, one, a))
    if op == Op.LGAMMA:
        return _apply(storage, Op.DIGAMMA, a, NONE)
    if op == Op.PHI or op == Op.LOG_PHI:
        exponent = build_times(storage, -0.5, build_product(storage, a, a, False))
        if op == Op.LOG_PHI:
            exponent = build_add(storage, exponent, build_times(storage, -1.0, index))
        density = _apply(storage, Op.EXP, exponent, NONE)
        return build_times(storage, math.exp(-_LOG_ROOT_TWO_PI), density)
    if op == Op.SIN:
        return _apply(storage, Op.COS, a, NONE)
    if op == Op.COS:
        return build_times(storage, -1.0, _apply(storage, Op.SIN, a, NONE))
    if op == Op.POWER and position == 0:
        exponent = build_add(storage, b, build_constant(storage, -1.0))
        return build_product(storage, b, _apply(storage, Op.POWER, a, exponent), True)
    if op == Op.POWER:
        return build_product(storage, index, build_log(storage, a), True)
    return _build_difference_quotient(storage, index, position) if op == Op.SPECIAL else zero


@jit_typed
def _is_linear(storage: Storage, index: int, labels: Indices) -> bool:
    node = storage.nodes[index]
    if node.op == Op.MULTIPLY or node.op == Op.MASKED_MULTIPLY:
        return labels[node.a] == NONE or labels[node.b] == NONE
    if node.op == Op.DIVIDE:
        return labels[node.b] == NONE
    if node.op == Op.LOOKUP:
        return labels[node.b] == NONE and storage.nodes[node.a].op == Op.TABLE
    if node.op == Op.SELECT:
        return labels[node.a] == NONE
    return node.op == Op.TIMES or node.op == Op.PLUS or node.op == Op.ADD or node.op == Op.SUM


@jit_typed
def _add_contribution(links: Indices, heads: Indices, index: int, adjoint: int, tag: int) -> None:
    """Prepend to the list of `index` a row (next row, adjoint, table position). Row 0 counts."""
    row = links[0, 0] = links[0, 0] + 1
    links[row, 0], links[row, 1], links[row, 2] = heads[index], adjoint, tag
    heads[index] = row


@jit_typed
def _propagate_through_matrix(
    storage: Storage, index: int, adjoint: int, labels: Indices, links: Indices, heads: Indices
) -> None:
    """Pass `adjoint` from a LOG_DETERMINANT, or the table `adjoint` from an INVERSE."""
    table, size = storage.nodes[index].a, storage.nodes[storage.nodes[index].a].value
    gradient, factor = build_node(storage, Op.INVERSE, table, NONE, NONE, size), adjoint
    if storage.nodes[index].op == Op.INVERSE:
        gradient = build_node(storage, Op.CONGRUENCE, index, adjoint, NONE, size)
        factor = build_constant(storage, -1.0)
    for position in range(int(size)):
        entry = get_operand(storage, table, position)
        if labels[entry] != NONE:
            element = build_lookup(storage, gradient, build_constant(storage, float(position)))
            _add_contribution(
                links, heads, entry, build_product(storage, factor, element, False), 0
            )


@jit_typed
def _propagate_through_node(
    storage: Storage,
    index: int,
    adjoint: int,
    is_masked: bool,
    labels: Indices,
    links: Indices,
    heads: Indices,
) -> None:
    nodes = storage.nodes
    node = nodes[index]
    if node.op == Op.LOG_DETERMINANT or node.op == Op.INVERSE:
        _propagate_through_matrix(storage, index, adjoint, labels, links, heads)
        return
    if node.op == Op.LOOKUP and nodes[node.a].op == Op.INVERSE:
        _add_contribution(links, heads, node.a, adjoint, int(nodes[node.b].value))
        return
    source = node.a if node.op == Op.LOOKUP else index
    for position in range(count_operands(storage, source) if labels[source] != NONE else 0):
        operand = get_operand(storage, source, position)
        if labels[operand] == NONE:
            continue
        if node.op == Op.TIMES or node.op == Op.PLUS or node.op == Op.ADD or node.op == Op.SUM:
            product = build_times(storage, node.value, adjoint) if node.op == Op.TIMES else adjoint
            _add_contribution(links, heads, operand, product, 0)
            continue
        if node.op == Op.LOOKUP:
            partial = _apply(storage, Op.EQUAL, node.b, build_constant(storage, float(position)))
        else:
            partial = _build_partial(storage, index, position)
        if (
            node.op == Op.LOOKUP
            or node.op == Op.SELECT
            or (node.op == Op.MASKED_MULTIPLY and position)
        ):
            product = build_product(storage, partial, adjoint, True)
        else:
            product = build_product(storage, adjoint, partial, is_masked)
        if nodes[product].op != Op.CONSTANT or nodes[product].value != 0:
            _add_contribution(links, heads, operand, product, 0)


@jit_typed
def _sum_contributions(storage: Storage, index: int, links: Indices, head: int) -> int:
    """Return the adjoint of `index`, which for an INVERSE is a table."""
    count, row = 0, head
    if storage.nodes[index].op == Op.INVERSE:
        count = int(storage.nodes[index].value)
        for position in range(count):
            push_operand(storage, position, build_constant(storage, 0.0))
        while row:
            previous = storage.pool[storage.counts[POOL_SIZE] + links[row, 2]]
            push_operand(storage, links[row, 2], build_add(storage, previous, links[row, 1]))
            row = links[row, 0]
        return build_table(storage, count)
    if links[row, 0] == 0:
        return links[row, 1]
    while row:
        push_operand(storage, count, links[row, 1])
        count, row = count + 1, links[row, 0]
    return build_sum(storage, count)


@jit_cached
def _propagate_adjoints(
    storage: Storage, roots: Indices, labels: Indices, stops_at_nonlinear: bool
) -> Indices:
    """Return rows (position in `roots`, node where the sweep stopped, its adjoint)."""
    nodes, heads = storage.nodes, np.zeros(len(labels), np.int32)
    visitors, cone = np.full(len(labels), NONE, np.int32), np.empty(len(labels), np.int32)
    result, result_size = np.empty((1024, 3), np.int64), 0
    for root_index in range(len(roots)):
        cone[0], cone_size = roots[root_index], int(labels[roots[root_index]] != NONE)
        cursor, link_count, is_masked = 0, 2, stops_at_nonlinear
        while cursor < cone_size:
            index = cone[cursor]
            op, cursor = nodes[index].op, cursor + 1
            if stops_at_nonlinear and op != Op.TABLE and not _is_linear(storage, index, labels):
                continue
            # An adjoint that these make zero can meet an infinite derivative.
            is_masked |= op == Op.SELECT or op == Op.DETACH or op == Op.MASKED_MULTIPLY
            link_count += count_operands(storage, index)
            if op == Op.LOOKUP or op == Op.LOG_DETERMINANT or op == Op.INVERSE:
                link_count += count_operands(storage, nodes[index].a)
            for position in range(count_operands(storage, index)):
                operand = get_operand(storage, index, position)
                if labels[operand] != NONE and visitors[operand] != root_index:
                    visitors[operand], cone[cone_size] = root_index, operand
                    cone_size += 1
        links = np.empty((link_count, 3), np.int32)
        links[0, 0] = 0
        if cone_size:
            _add_contribution(links, heads, cone[0], build_constant(storage, 1.0), 0)
        for index in np.sort(cone[:cone_size])[::-1]:
            if heads[index] == 0:
                continue
            adjoint = _sum_contributions(storage, index, links, heads[index])
            heads[index] = 0
            if nodes[adjoint].op == Op.CONSTANT and nodes[adjoint].value == 0:
                continue
            is_atom = stops_at_nonlinear and not _is_linear(storage, index, labels)
            if not is_atom and nodes[index].op != Op.INPUT:
                _propagate_through_node(storage, index, adjoint, is_masked, labels, links, heads)
                continue
            if result_size == len(result):
                result = np.concatenate((result, result))
            result[result_size, 0], result[result_size, 1] = root_index, index
            result[result_size, 2] = adjoint
            result_size += 1
    return result[:result_size]


def _run_reverse_sweep(roots: Tensor, inputs: Tensor, stops_at_nonlinear: bool) -> LinearTerms:
    graph, ids = roots.graph, roots.ids.flatten()
    labels = graph.find_last_sources(inputs)
    rows = graph.run_pass(
        lambda: _propagate_adjoints(graph.storage, ids, labels, stops_at_nonlinear)
    )
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))]
    return LinearTerms(rows[:, 0], Tensor(graph, rows[:, 1]), Tensor(graph, rows[:, 2]))


def build_gradient(total: Tensor, inputs: Tensor) -> Tensor:
    """Return the derivative of the scalar `total` by each of the vector `inputs`."""
    _, atoms, adjoints = _run_reverse_sweep(total, inputs, False)
    return total.graph.sum_groups(adjoints, inputs.find_positions(atoms), len(inputs))


def collect_linear_terms(roots: Tensor, inputs: Tensor) -> LinearTerms:
    """Write each of `roots` as a sum of atoms that read `inputs`, times coefficients."""
    return _run_reverse_sweep(roots, inputs, True)


def merge_like_terms(roots: Tensor, inputs: Tensor) -> Tensor:
    """Return the vector `roots` in fewer operations, less any terms that are free of `inputs`."""
    root_index, atoms, coefficients = collect_linear_terms(roots, inputs)
    products = coefficients.apply(Op.MASKED_MULTIPLY, atoms)
    return roots.graph.sum_groups(products, root_index, len(roots))
