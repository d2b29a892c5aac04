"""The no-U-turn sampler (Hoffman and Gelman, 2014), with multinomial choice (Betancourt, 2017).

The tree is built without recursion, from checkpoints (Phan, Pradhan and Jankowiak, 2019). It also
stops at a tuned length, since in many dimensions a doubling can pass over a whole orbit.
"""

import math

from bridge.engines.native.compiler.execution.interpreter import get_rng, run_program
from bridge.engines.native.compiler.jit import Pointer, as_float_pointer, jit_typed
from bridge.engines.native.compiler.kernels import geometry
from bridge.engines.native.compiler.kernels.geometry import compute_dot, get_vector
from bridge.engines.native.variates import sample_normal, sample_uniform

_MAX_ENERGY_ERROR = 100.0
_TARGET_ACCEPTANCE = 0.8
_REFINEMENT_FACTOR, _MAX_REFINEMENT_COUNT = 3.0, 4
# Vectors of the work space. A state is a point and its gradient; an end adds momentum and force.
_CHOSEN, _CANDIDATE, _ENDS = geometry.SCRATCH, geometry.SCRATCH + 2, geometry.SCRATCH + 4
_TOTAL, _SUBTOTAL, _CHECKPOINTS = _ENDS + 6, _ENDS + 7, _ENDS + 8


@jit_typed
def _copy(source: Pointer, target: Pointer, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@jit_typed
def _has_turned(block: int, size: int, momentum: Pointer, leaf: int) -> bool:
    """Record an even `leaf`. For an odd one, test each subtree that it completes."""
    subtotal, slot, bits = get_vector(block, size, _SUBTOTAL), 0, leaf >> 1
    while bits:
        slot, bits = slot + (bits & 1), bits >> 1
    if leaf & 1 == 0:
        _copy(momentum, get_vector(block, size, _CHECKPOINTS + 2 * slot), size)
        _copy(subtotal, get_vector(block, size, _CHECKPOINTS + 2 * slot + 1), size)
    for i in range(size):
        subtotal[i] += momentum[i]
    while leaf & 1:
        first = get_vector(block, size, _CHECKPOINTS + 2 * slot)
        earlier = get_vector(block, size, _CHECKPOINTS + 2 * slot + 1)
        if compute_dot(first, subtotal, size) <= compute_dot(first, earlier, size):
            return True
        if compute_dot(momentum, subtotal, size) <= compute_dot(momentum, earlier, size):
            return True
        slot, leaf = slot - 1, leaf >> 1
    return False


@jit_typed
def _adapt_step_size(cells: Pointer, acceptance: float) -> None:
    """Take a step of dual averaging."""
    count = cells[geometry.ADAPTATION_COUNT] = cells[geometry.ADAPTATION_COUNT] + 1
    cells[geometry.ERROR_SUM] += _TARGET_ACCEPTANCE - acceptance
    error = cells[geometry.ERROR_SUM] / (count + 10)
    log_step = cells[geometry.LOG_STEP_CENTRE] - 10 * math.sqrt(count) * error
    cells[geometry.MEAN_LOG_STEP] += (log_step - cells[geometry.MEAN_LOG_STEP]) * count**-0.75
    cells[geometry.STEP_SIZE] = math.exp(log_step)


@jit_typed
def run_nuts(program: int, memory: int, size: int, base: int, is_adapting: bool) -> int:
    """Move the point, whose density and gradient are current. Return the leapfrog steps taken."""
    block, rng = memory + 8 * base, get_rng(memory)
    cells, point = as_float_pointer(block), get_vector(block, size, geometry.POINT)
    chosen, candidate = get_vector(block, size, _CHOSEN), get_vector(block, size, _CANDIDATE)
    total, subtotal = get_vector(block, size, _TOTAL), get_vector(block, size, _SUBTOTAL)
    _copy(point, chosen, 2 * size)
    _copy(point, get_vector(block, size, _ENDS), size)
    momentum = get_vector(block, size, _ENDS + 1)
    for i in range(size):
        momentum[i] = total[i] = sample_normal(rng)
    geometry.whiten_gradient(block, size, get_vector(block, size, _ENDS + 2))
    _copy(get_vector(block, size, _ENDS), get_vector(block, size, _ENDS + 3), 3 * size)
    chosen_density = candidate_density = cells[geometry.LOG_DENSITY]
    initial_energy = compute_dot(momentum, momentum, size) / 2 - chosen_density
    step_size = cells[geometry.STEP_SIZE] * (0.85 + 0.3 * sample_uniform(rng))
    max_length = cells[geometry.PATH_LENGTH]
    # Occasional much shorter steps enter a narrow region, and leave it.
    for _ in range(_MAX_REFINEMENT_COUNT if cells[geometry.REFINEMENT_PROBABILITY] else 0):
        if sample_uniform(rng) >= cells[geometry.REFINEMENT_PROBABILITY]:
            break
        step_size, max_length = step_size / _REFINEMENT_FACTOR, math.inf
    total_weight, acceptance_sum, step_count, is_finished = 1.0, 0.0, 0, False
    for depth in range(geometry.MAX_DEPTH):
        end = _ENDS if sample_uniform(rng) < 0.5 else _ENDS + 3
        step = -step_size if end == _ENDS else step_size
        momentum, force = get_vector(block, size, end + 1), get_vector(block, size, end + 2)
        _copy(get_vector(block, size, end), point, size)
        for i in range(size):
            subtotal[i] = 0.0
        subtree_weight = 0.0
        for leaf in range(1 << depth):
            for i in range(size):
                momentum[i] += step / 2 * force[i]
            geometry.add_step(block, size, momentum, step, point)
            run_program(program, memory)
            geometry.whiten_gradient(block, size, force)
            for i in range(size):
                momentum[i] += step / 2 * force[i]
            step_count += 1
            error = (
                compute_dot(momentum, momentum, size) / 2
                - cells[geometry.LOG_DENSITY]
                - initial_energy
            )
            if not -math.inf < error < _MAX_ENERGY_ERROR:
                cells[geometry.DIVERGENCE_COUNT] += 1
                is_finished = True
                break
            weight = math.exp(min(-error, 600.0))
            acceptance_sum += min(weight, 1.0)
            subtree_weight += weight
            if sample_uniform(rng) * subtree_weight <= weight:
                _copy(point, candidate, 2 * size)
                candidate_density = cells[geometry.LOG_DENSITY]
            if _has_turned(block, size, momentum, leaf):
                is_finished = True
                break
        if is_finished:
            break
        if sample_uniform(rng) * total_weight < subtree_weight:
            _copy(candidate, chosen, 2 * size)
            chosen_density = candidate_density
        total_weight += subtree_weight
        _copy(point, get_vector(block, size, end), size)
        for i in range(size):
            total[i] += subtotal[i]
        left, right = get_vector(block, size, _ENDS + 1), get_vector(block, size, _ENDS + 4)
        if min(compute_dot(left, total, size), compute_dot(right, total, size)) <= 0:
            break
        if (2 << depth) * step_size >= max_length:
            break
    _copy(chosen, point, 2 * size)
    cells[geometry.LOG_DENSITY] = chosen_density
    cells[geometry.TRANSITION_COUNT] += 1
    if is_adapting:
        _adapt_step_size(cells, acceptance_sum / step_count)
    return step_count
