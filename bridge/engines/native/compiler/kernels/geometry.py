"""The memory of the kernels that move all continuous unknowns at once, and their metric.

A whitened step z moves the point by ``scale * (z + U (gains * U'z))``, where U's columns are a few
orthonormal axes. The block holds scalars, vectors of `size` cells, the axes, and their gains.
"""

from bridge.engines.native.compiler.jit import Pointer, as_float_pointer, jit_typed

MAX_DEPTH, MAX_RANK = 10, 48
LOG_DENSITY, RANK, CACHED_DENSITY, DISTANCE = range(4)
STEP_SIZE, REFINEMENT_PROBABILITY, DIVERGENCE_COUNT, TRANSITION_COUNT = range(4, 8)
ADAPTATION_COUNT, ERROR_SUM, LOG_STEP_CENTRE, MEAN_LOG_STEP = range(8, 12)
REJECTION_COUNT, PATH_LENGTH, GAINS = range(12, 15)
SCALAR_COUNT = GAINS + MAX_RANK
POINT, GRADIENT, MEAN, SCALE, SCRATCH = range(5)
AXES = SCRATCH + 14 + 2 * MAX_DEPTH


@jit_typed
def get_vector(block: int, size: int, index: int) -> Pointer:
    """Return vector `index` of the block at the byte address `block`."""
    return as_float_pointer(block + 8 * (SCALAR_COUNT + index * size))


@jit_typed
def compute_dot(a: Pointer, b: Pointer, size: int) -> float:
    """Sum in four interleaved parts, which can be one vector, in an order fixed on any machine."""
    p = q = r = s = 0.0
    for k in range(size >> 2):
        i = 4 * k
        p, q = p + a[i] * b[i], q + a[i + 1] * b[i + 1]
        r, s = r + a[i + 2] * b[i + 2], s + a[i + 3] * b[i + 3]
    for i in range(size & ~3, size):
        p += a[i] * b[i]
    return (p + q) + (r + s)


@jit_typed
def add_step(block: int, size: int, step: Pointer, length: float, point: Pointer) -> None:
    """Move `point` by `length` times the whitened `step`."""
    cells, scale = as_float_pointer(block), get_vector(block, size, SCALE)
    for i in range(size):
        point[i] += length * scale[i] * step[i]
    for k in range(int(cells[RANK])):
        axis = get_vector(block, size, AXES + k)
        weight = length * cells[GAINS + k] * compute_dot(axis, step, size)
        for i in range(size):
            point[i] += weight * scale[i] * axis[i]


@jit_typed
def whiten_gradient(block: int, size: int, force: Pointer) -> None:
    """Set `force` to the gradient by the whitened step."""
    cells, scale = as_float_pointer(block), get_vector(block, size, SCALE)
    gradient = get_vector(block, size, GRADIENT)
    for i in range(size):
        force[i] = scale[i] * gradient[i]
    for k in range(int(cells[RANK])):  # The axes are orthogonal, so they can be applied in turn.
        axis = get_vector(block, size, AXES + k)
        weight = cells[GAINS + k] * compute_dot(axis, force, size)
        for i in range(size):
            force[i] += weight * axis[i]


@jit_typed
def measure_distance(block: int, size: int, offset: Pointer) -> float:
    """Return the squared whitened length of `offset`, which is overwritten."""
    cells, scale = as_float_pointer(block), get_vector(block, size, SCALE)
    for i in range(size):
        offset[i] /= scale[i]
    distance = compute_dot(offset, offset, size)
    for k in range(int(cells[RANK])):
        projection = compute_dot(get_vector(block, size, AXES + k), offset, size)
        distance += projection * projection * (1 / (1 + cells[GAINS + k]) ** 2 - 1)
    return distance
