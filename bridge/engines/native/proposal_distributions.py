"""Approximations to each scalar's posterior, and quantile slice sampling under them.

A proposal distribution maps a scalar's x to a position w in (-1, 1), where the posterior is nearly
uniform if the approximation is good. A poor one costs time and never correctness. The quantile at w
is ``centre + scale * h(z)``, with ``z = w / (1 - w^2)^(1/4)``. This z is nearly normal in the
middle, has the tails of a t with 4 degrees of freedom, and needs only square roots. h is a
hyperbola with asymptotic slopes ``1 - skew`` and ``1 + skew``.

The two-level models run the shrinking slice sampler of Neal (2003) on w. It starts from the whole
range, so its first proposal is independent and usually accepted; otherwise it becomes local.
"""

import math
from collections.abc import Callable
from typing import Any

from bridge.engines.native.compilation import jit_entry, jit_inline, jit_internal
from bridge.engines.native.scalars import Scalar, Scalars
from bridge.engines.native.variates import RngState, sample_uniform

_SCALE_PER_SD = 1.2
_HYPERBOLA_WIDTH = 0.6
_MAX_SKEW = 0.7
# A position within 2^-54 of -1 or 1 rounds to it, where the quantile is infinite. Such a proposal
# has weight 0, and 0 * inf would make every weighted moment of the adaptation NaN.
_MAX_POSITION = 1 - 2.0**-53
# By then the interval has shrunk to rounding error, and the step returns to its start.
_MAX_SHRINK_COUNT = 100
# A conditional posterior moves within the marginal, and a chain sticks in a proposal's thin tail.
_SCALE_INFLATION = 1.28


@jit_inline
def compute_quantile(scalar: Scalar, w: float) -> tuple[float, float]:
    """Return the x at position `w`, and dx/dw in units of `scalar.scale`."""
    w = min(max(w, -_MAX_POSITION), _MAX_POSITION)
    complement = (1 - w) * (1 + w)
    factor = 1 / math.sqrt(math.sqrt(complement))
    z, square, skew = w * factor, factor * factor, scalar.skew
    jacobian = factor * square * square * (1 + complement) / 2
    if skew:
        radius = math.sqrt(_HYPERBOLA_WIDTH * _HYPERBOLA_WIDTH + z * z)
        z, jacobian = z + skew * (radius - _HYPERBOLA_WIDTH), jacobian * (1 + skew * z / radius)
    return scalar.centre + scalar.scale * z, jacobian


@jit_inline
def compute_position(scalar: Scalar, x: float) -> float:
    """Invert `compute_quantile`."""
    z, skew, width = (x - scalar.centre) / scalar.scale, scalar.skew, _HYPERBOLA_WIDTH
    if skew:
        shifted, complement = z + skew * width, 1 - skew * skew
        z = (
            shifted - skew * math.sqrt(shifted * shifted + width * width * complement)
        ) / complement
    square = z * z
    return z * math.sqrt(2 / (square + math.sqrt(square * square + 4)))


@jit_internal
def refresh_position(scalar: Scalar) -> None:
    """Recompute w, which a slice step requires after x or the proposal has changed."""
    scalar.w = compute_position(scalar, scalar.x)
    scalar.jacobian = compute_quantile(scalar, scalar.w)[1]


@jit_internal
def fit_proposal(scalar: Scalar, m1: float, m2: float, m3: float, step_size: float) -> None:
    """Move the proposal by `step_size` towards the moments `m1` to `m3` about its centre."""
    # The old scale keeps a small weight, in case the draws were nearly identical.
    variance = abs(m2 - m1 * m1) + (0.01 * scalar.scale) * (0.01 * scalar.scale)
    sd = math.sqrt(variance)
    skewness = (m3 - m1 * (3 * m2 - 2 * m1 * m1)) / (variance * sd)
    # The constants are the skewness, variance and mean that the hyperbola gives to a normal z.
    skew = min(max(skewness / 1.9, -_MAX_SKEW), _MAX_SKEW)
    sd /= math.sqrt(1 + 0.21 * skew * skew)
    scalar.centre += step_size * (m1 - 0.425 * skew * sd)
    scalar.scale += step_size * (_SCALE_PER_SD * sd - scalar.scale)
    scalar.skew += step_size * (skew - scalar.skew)


@jit_internal
def accumulate_moments(block: Scalars) -> None:
    for scalar in block:
        deviation = scalar.x - scalar.centre
        scalar.count += 1
        scalar.sum_1 += deviation
        scalar.sum_2 += deviation * deviation
        scalar.sum_3 += deviation * deviation * deviation


@jit_internal
def pop_means(chain_scalars: Scalars) -> tuple[float, float, float, float]:
    """Return one scalar's count and three running means over all chains, and reset its sums."""
    count = sum_1 = sum_2 = sum_3 = 0.0
    for scalar in chain_scalars:
        count, sum_1 = count + scalar.count, sum_1 + scalar.sum_1
        sum_2, sum_3 = sum_2 + scalar.sum_2, sum_3 + scalar.sum_3
        scalar.count = scalar.sum_1 = scalar.sum_2 = scalar.sum_3 = 0.0
    return count, sum_1 / count, sum_2 / count, sum_3 / count


@jit_entry
def refit_proposals(scalars: Scalars) -> None:
    """Fit each proposal to the moments of all chains. `scalars` has shape (chains, scalars)."""
    for i in range(scalars.shape[1]):
        count, m1, m2, m3 = pop_means(scalars[:, i])
        if count >= 8:
            for scalar in scalars[:, i]:
                fit_proposal(scalar, m1, m2, m3, count / (count + 4))
                scalar.scale *= _SCALE_INFLATION
                refresh_position(scalar)


@jit_inline
def _start_slice(block: Scalars, rng: RngState) -> float:
    height = sample_uniform(rng)
    for scalar in block:
        scalar.x_start, scalar.w_start = scalar.x, scalar.w
        scalar.left, scalar.right = scalar.w_min, scalar.w_max
        height *= scalar.jacobian
    return height


@jit_inline
def _propose_and_shrink(block: Scalars, rng: RngState) -> float:
    """Move to a point of the intervals, shrink them as if it were rejected, and return dx/dw."""
    jacobian = 1.0
    for scalar in block:
        w = scalar.w = scalar.left + (scalar.right - scalar.left) * sample_uniform(rng)
        scalar.left = w if w < scalar.w_start else scalar.left
        scalar.right = scalar.right if w < scalar.w_start else w
        scalar.x, scalar.jacobian = compute_quantile(scalar, w)
        jacobian *= scalar.jacobian
    return jacobian


def build_slice_step(compute_log_density: Callable[..., float]) -> Callable[..., float]:
    """Compile a step that moves a block of scalars under ``compute_log_density(arguments)``.

    The step takes the current log density and returns the new one. Its last evaluation is at the
    new state, so whatever `compute_log_density` stores is current.
    """

    def update_block(block: Scalars, log_density: float, rng: RngState, arguments: Any) -> float:
        height, remaining_count = _start_slice(block, rng), _MAX_SHRINK_COUNT
        while True:
            threshold = -math.inf
            if remaining_count:
                threshold = log_density + math.log(height / _propose_and_shrink(block, rng))
            else:
                for scalar in block:
                    scalar.x = scalar.x_start
                    refresh_position(scalar)
            proposed_log_density = compute_log_density(arguments)
            if proposed_log_density > threshold or not remaining_count:
                return proposed_log_density
            remaining_count -= 1

    update_block.__qualname__ = f"update_block_{compute_log_density.__name__}"
    return jit_inline(update_block)
