"""Run a program's steps: calls of generated loops, and the operations that have no vector form."""

import math

import numpy as np

from bridge.arrays import FloatArray
from bridge.engines.native.compiler.execution.schedule import COPY
from bridge.engines.native.compiler.execution.variates import (
    sample_binomial,
    sample_gamma,
    sample_poisson,
)
from bridge.engines.native.compiler.ir.operations import Op, evaluate_interpreted
from bridge.engines.native.compiler.jit import (
    Pointer,
    as_float_pointer,
    as_int32_pointer,
    as_int64_pointer,
    as_uint64_pointer,
    call_loop,
    jit_cached,
    jit_typed,
)
from bridge.engines.native.variates import sample_normal, sample_truncated_normal, sample_uniform

ERROR_LINE, ERROR_INDEX, ERROR_SIZE = 0, 1, 2
RNG_STATE = slice(4, 8)
_RNG_OFFSET = 8 * RNG_STATE.start
_MAX_OP = int(max(Op))


@jit_typed
def get_rng(memory: int) -> Pointer:
    return as_uint64_pointer(memory + _RNG_OFFSET)


@jit_typed
def _factorise(matrix: Pointer, factor: Pointer, n: int) -> float:
    """Set the lower Cholesky `factor`. Return the log determinant, or NaN if there is no factor."""
    log_determinant = 0.0
    for i in range(n):
        for j in range(i + 1):
            value = matrix[i * n + j]
            for k in range(j):
                value -= factor[i * n + k] * factor[j * n + k]
            factor[j * n + i] = 0.0
            factor[i * n + j] = math.sqrt(value) if i == j else value / factor[j * n + j]
        log_determinant += 2 * math.log(factor[i * n + i])
    return log_determinant


@jit_typed
def _add_row(target: int, source: int, factor: float, count: int) -> None:
    """Add `factor` times `count` cells at the byte address `source` to those at `target`."""
    x, y = as_float_pointer(source), as_float_pointer(target)
    for k in range(count):
        y[k] += factor * x[k]


@jit_typed
def _multiply_matrices(a: int, b: int, product: int, n: int) -> None:
    for i in range(n):
        for k in range(n):
            as_float_pointer(product)[i * n + k] = 0.0
        for k in range(n):
            _add_row(product + 8 * i * n, b + 8 * k * n, as_float_pointer(a)[i * n + k], n)


@jit_typed
def _run_matrix_operation(op: int, target: int, a: int, b: int) -> None:
    """The operands are byte addresses. Work space for one matrix follows the result."""
    matrix, result = as_float_pointer(a), as_float_pointer(target)
    n = int(math.sqrt(matrix[-1]) + 0.5)
    scratch = target + 8 * n * n
    if op == Op.LOG_DETERMINANT:
        result[0] = _factorise(matrix, as_float_pointer(target + 8), n)
    elif op == Op.CHOLESKY:
        _factorise(matrix, result, n)
    elif op == Op.CONGRUENCE:
        _multiply_matrices(a, b, scratch, n)
        _multiply_matrices(scratch, a, target, n)
    else:
        factor = as_float_pointer(scratch)
        _factorise(matrix, factor, n)
        for i in range(n):  # Solve L X = I.
            for j in range(n):
                result[i * n + j] = 1.0 if i == j else 0.0
            for k in range(i):
                _add_row(target + 8 * i * n, target + 8 * k * n, -factor[i * n + k], k + 1)
            for j in range(i + 1):
                result[i * n + j] /= factor[i * n + i]
        for i in range(n - 1, -1, -1):  # Solve L' Y = X for the lower triangle, and mirror it.
            for k in range(i + 1, n):
                _add_row(target + 8 * i * n, target + 8 * k * n, -factor[k * n + i], i + 1)
            for j in range(i + 1):
                result[i * n + j] /= factor[i * n + i]
                result[j * n + i] = result[i * n + j]


@jit_typed
def _search_table(cells: Pointer, table: int, x: float) -> float:
    low, high = 0, int(cells[table - 1])
    while low < high:
        middle = (low + high) >> 1
        is_below = cells[table + middle] <= x
        low, high = middle + 1 if is_below else low, high if is_below else middle
    return float(low)


@jit_typed
def _check_index(cells: Pointer, index: float, size: float, line: float) -> float:
    rounded = np.floor(index + 0.5)
    if 1 <= rounded <= size and abs(index - rounded) < 1e-6:
        return rounded - 1
    if index == index:
        cells[ERROR_LINE], cells[ERROR_INDEX], cells[ERROR_SIZE] = line, index, size
    return math.nan


@jit_typed
def _run_interpreted_step(op: int, memory: int, stream: Pointer) -> None:
    cells, rng, stop = as_float_pointer(memory), get_rng(memory), 2 + 4 * stream[0]
    if op == Op.NORMAL:
        for row in range(2, stop, 4):
            cells[stream[row]] = sample_normal(rng)
        return
    if op == Op.UNIFORM:
        for row in range(2, stop, 4):
            cells[stream[row]] = sample_uniform(rng)
        return
    if op == Op.LOOKUP:
        for row in range(2, stop, 4):
            table, index = stream[row + 1], cells[stream[row + 2]]
            is_valid = 0 <= index < cells[table - 1]
            cells[stream[row]] = cells[table + int(index)] if is_valid else math.nan
        return
    payload = cells[stream[1]]
    for row in range(2, stop, 4):
        target, a, b = stream[row], cells[stream[row + 1]], cells[stream[row + 2]]
        if op <= Op.SPECIAL:
            cells[target] = evaluate_interpreted(op, a, b, cells[stream[row + 3]], payload)
        elif op == Op.GAMMA:
            cells[target] = sample_gamma(a, rng)
        elif op == Op.CHECK_INDEX:
            cells[target] = _check_index(cells, a, b, payload)
        elif op == Op.SEARCH:
            cells[target] = _search_table(cells, stream[row + 1], b)
        elif op == Op.POISSON:
            cells[target] = sample_poisson(a, rng)
        elif op == Op.BINOMIAL:
            cells[target] = sample_binomial(a, b, rng)
        elif op == Op.TRUNCATED_NORMAL:
            # Its rejection sampler squares the limit that is nearer to 0.
            is_valid = a <= b and max(a, -b) < 1e150
            cells[target] = sample_truncated_normal(a, b, rng) if is_valid else math.nan
        else:
            first, second = memory + 8 * stream[row + 1], memory + 8 * stream[row + 2]
            _run_matrix_operation(op, memory + 8 * target, first, second)


@jit_typed
def run_program(program: int, memory: int) -> None:
    """Run the steps at the address `program`: pairs (loop or op, stream) that end with 0."""
    steps, cells, position = as_int64_pointer(program), as_float_pointer(memory), 0
    while steps[position]:
        code, stream = steps[position], as_int32_pointer(steps[position + 1])
        if code > _MAX_OP:
            call_loop(code, memory, steps[position + 1])
        elif code == COPY:
            for row in range(1, 2 * stream[0], 2):
                cells[stream[row]] = cells[stream[row + 1]]
        else:
            _run_interpreted_step(code, memory, stream)
        position += 2


@jit_cached
def run_program_once(program: int, memory: FloatArray) -> None:
    run_program(program, np.int64(memory.ctypes.data))  # type: ignore[arg-type]
