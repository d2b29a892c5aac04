"""The compiled loop of a chain, and its slice and Metropolis kernels.

A kernel is a record of integers: its kind, the address of a program, that program's work, a size,
and the address of the kernel's cells in the chain's memory.
"""

import math
from typing import Any

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.execution.interpreter import get_rng, run_program
from bridge.engines.native.compiler.execution.variates import sample_gamma
from bridge.engines.native.compiler.jit import (
    Pointer,
    as_float_pointer,
    as_int64_pointer,
    jit_cached,
    jit_typed,
)
from bridge.engines.native.compiler.kernels import geometry
from bridge.engines.native.compiler.kernels.geometry import get_vector
from bridge.engines.native.compiler.kernels.nuts import run_nuts
from bridge.engines.native.variates import sample_normal, sample_uniform

WORK_CELL = 3
ASSIGNMENT, SLICE, INTEGER_SLICE, NUTS, INDEPENDENCE, DIRECTION_SLICE, SKIP = range(7)
SKIP_DENOMINATOR = 2**30
"""SKIP passes over the next `size` kernels, with the probability `base` / SKIP_DENOMINATOR."""
POINT, LOG_DENSITY, LOWER, UPPER, WIDTH = range(5)
"""The vectors of a slice kernel that programs and tuning use. Its work space follows them."""
_START, _LEVEL, _LEFT, _RIGHT, _IS_DONE, SLICE_VECTOR_COUNT = range(5, 11)
_WIDTH_PER_JUMP = 7.0  # A normal's mean jump is 1.13 SDs.
_MAX_SHRINK_COUNT, _USUAL_SHRINK_COUNT, _MIN_LIMITED_SIZE = 200, 4, 8
_PROPOSAL_DEGREES = 6.0
_MAX_REJECTION_COUNT = 40  # More in a row show a region that the proposal misses, and diverge.


@jit_typed
def _draw_width_factor(rng: Pointer) -> float:
    """Return 1 or, to reach heavy tails with no stepping out, sometimes 8 or 64."""
    u = sample_uniform(rng)
    return 1.0 if u > 0.1 else 8.0 if u > 0.02 else 64.0


@jit_typed
def _run_slice(
    program: int, memory: int, size: int, base: int, is_integer: bool, rate: float
) -> int:
    """Update independent unknowns together, by shrinkage (Neal, 2003). Return the evaluations.

    A limit on the shrinkage that does not depend on the state keeps the update reversible.
    """
    cells, rng = as_float_pointer(memory + 8 * base), get_rng(memory)
    factor = _draw_width_factor(rng)
    for i in range(size):
        x = cells[i] = min(max(cells[i], cells[LOWER * size + i]), cells[UPPER * size + i])
        x += sample_uniform(rng) if is_integer else 0.0
        width = factor * cells[WIDTH * size + i]
        left = x - width * sample_uniform(rng)
        cells[_START * size + i], cells[_IS_DONE * size + i] = x, 0.0
        cells[_LEFT * size + i] = max(left, cells[LOWER * size + i])
        cells[_RIGHT * size + i] = min(left + width, cells[UPPER * size + i] + is_integer)
    run_program(program, memory)
    for i in range(size):
        level = cells[LOG_DENSITY * size + i] + math.log(sample_uniform(rng))
        cells[_LEVEL * size + i] = level if level == level else -math.inf
    is_limited = size >= _MIN_LIMITED_SIZE and factor == 1
    limit, count, pending = _USUAL_SHRINK_COUNT if is_limited else _MAX_SHRINK_COUNT, 0, size
    while pending and count < limit:
        for i in range(size):
            if cells[_IS_DONE * size + i] <= 0:
                left, right = cells[_LEFT * size + i], cells[_RIGHT * size + i]
                x = left + (right - left) * sample_uniform(rng)
                cells[i] = np.floor(x) if is_integer else x
                cells[(_RIGHT if x > cells[_START * size + i] else _LEFT) * size + i] = x
        run_program(program, memory)
        count, pending = count + 1, 0
        for i in range(size):
            is_inside = math.inf > cells[LOG_DENSITY * size + i] > cells[_LEVEL * size + i]
            cells[_IS_DONE * size + i] += is_inside
            pending += cells[_IS_DONE * size + i] == 0
    for i in range(size):
        start = np.floor(cells[_START * size + i]) if is_integer else cells[_START * size + i]
        cells[i] = cells[i] if cells[_IS_DONE * size + i] else start
        if rate > 0:
            width = _WIDTH_PER_JUMP * abs(cells[i] - start) + 3 * is_integer
            cells[WIDTH * size + i] += rate * (min(width, 1e100) - cells[WIDTH * size + i])
    return count + 1


@jit_typed
def _run_independence(program: int, memory: int, size: int, base: int) -> None:
    """Take a Metropolis step, proposing from a multivariate t with the fitted mean and metric."""
    block, rng = memory + 8 * base, get_rng(memory)
    cells, point = as_float_pointer(block), get_vector(block, size, geometry.POINT)
    start, step = (
        get_vector(block, size, geometry.SCRATCH),
        get_vector(block, size, geometry.SCRATCH + 1),
    )
    mean, old_density = get_vector(block, size, geometry.MEAN), cells[geometry.LOG_DENSITY]
    if cells[geometry.CACHED_DENSITY] != old_density:  # Another kernel has moved the point.
        for i in range(size):
            step[i] = point[i] - mean[i]
        cells[geometry.DISTANCE] = geometry.measure_distance(block, size, step)
    factor, distance = (
        math.sqrt(_PROPOSAL_DEGREES / 2 / sample_gamma(_PROPOSAL_DEGREES / 2, rng)),
        0.0,
    )
    for i in range(size):
        start[i], step[i] = point[i], factor * sample_normal(rng)
        distance += step[i] * step[i]
    for i in range(size):
        point[i] = mean[i]
    geometry.add_step(block, size, step, 1.0, point)
    run_program(program, memory)
    tail_ratio = (_PROPOSAL_DEGREES + distance) / (_PROPOSAL_DEGREES + cells[geometry.DISTANCE])
    log_ratio = (
        cells[geometry.LOG_DENSITY]
        - old_density
        + (_PROPOSAL_DEGREES + size) / 2 * math.log(tail_ratio)
    )
    if math.inf > log_ratio and (log_ratio > 0 or math.log(sample_uniform(rng)) < log_ratio):
        cells[geometry.DISTANCE], cells[geometry.REJECTION_COUNT] = distance, 0.0
    else:
        cells[geometry.REJECTION_COUNT] += 1
        cells[geometry.DIVERGENCE_COUNT] += cells[geometry.REJECTION_COUNT] > _MAX_REJECTION_COUNT
        cells[geometry.LOG_DENSITY] = old_density
        for i in range(size):
            point[i] = start[i]
    cells[geometry.CACHED_DENSITY] = cells[geometry.LOG_DENSITY]
    cells[geometry.TRANSITION_COUNT] += 1


@jit_typed
def _run_direction_slice(program: int, memory: int, size: int, base: int) -> int:
    """Take a slice step along a random direction of the metric. Return the evaluations."""
    block, rng = memory + 8 * base, get_rng(memory)
    cells, point = as_float_pointer(block), get_vector(block, size, geometry.POINT)
    start, step = (
        get_vector(block, size, geometry.SCRATCH),
        get_vector(block, size, geometry.SCRATCH + 1),
    )
    for i in range(size):
        start[i], step[i] = point[i], sample_normal(rng)
    level = cells[geometry.LOG_DENSITY] + math.log(sample_uniform(rng))
    width = _WIDTH_PER_JUMP * _draw_width_factor(rng) / math.sqrt(size)
    left = -width * sample_uniform(rng)
    right, count = left + width, 0
    while True:
        count += 1
        distance = left + (right - left) * sample_uniform(rng) if count < _MAX_SHRINK_COUNT else 0.0
        for i in range(size):
            point[i] = start[i]
        geometry.add_step(block, size, step, distance, point)
        run_program(program, memory)
        if math.inf > cells[geometry.LOG_DENSITY] > level or distance == 0:
            cells[geometry.CACHED_DENSITY] = math.nan
            return count
        left, right = (distance, right) if distance < 0 else (left, distance)


@jit_cached
def run_chain(
    schedule: IntArray,
    cells: FloatArray,
    addresses: IntArray,
    trace: FloatArray,
    adaptation_count: int,
) -> None:
    """For each row of `trace`, run the kernels in `schedule` and record the cells at `addresses`.

    The kernels adapt unless `adaptation_count`, of the earlier adapting iterations, is negative.
    """
    memory: Any = np.int64(cells.ctypes.data)
    work = 0
    for row in range(len(trace)):
        rate = 0.0 if adaptation_count < 0 else max(0.02, 2 / (adaptation_count + row + 4))
        skip_count = 0
        for address in schedule:
            if skip_count:
                skip_count -= 1
                continue
            kernel = as_int64_pointer(address)
            kind, program, size, base, count = kernel[0], kernel[1], kernel[3], kernel[4], 1
            if kind == ASSIGNMENT:
                run_program(program, memory)
            elif kind == SKIP:
                skip_count = (
                    size if sample_uniform(get_rng(memory)) * SKIP_DENOMINATOR < base else 0
                )
            elif kind == NUTS:
                count = run_nuts(program, memory, size, base, rate > 0)
            elif kind == INDEPENDENCE:
                _run_independence(program, memory, size, base)
            elif kind == DIRECTION_SLICE:
                count = _run_direction_slice(program, memory, size, base)
            else:
                count = _run_slice(program, memory, size, base, kind == INTEGER_SLICE, rate)
            work += count * kernel[2]
        for column in range(len(addresses)):
            trace[row, column] = cells[addresses[column]]
    cells[WORK_CELL] += work
