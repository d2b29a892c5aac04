"""The sampled scalar parameters: their records, their unconstrained coordinate x, their priors.

The factors of the published priors that are integrals are tabulated over x.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridge.arrays import FloatArray
from bridge.engines.native.compilation import jit_inline, jit_internal
from bridge.models.prior import Prior

type Scalar = Any
"""One record of ``SCALAR_DTYPE``."""
type Scalars = NDArray[np.void]

_PRIOR = ("family", "parameter_1", "parameter_2", "parameter_3", "low", "high")
_STATE = ("x", "value", "log_prior")
# The proposal distribution of x, and the allowed range of its position w. In a separate fit,
# sigma's proposal shifts by `shift_slope` per unit of rho's x.
_PROPOSAL = ("centre", "scale", "skew", "shift_slope", "w_min", "w_max")
# The current w and dx/dw / scale; the start of a slice step, and its remaining interval.
_STEP = ("w", "jacobian", "x_start", "w_start", "left", "right")
# Running sums, and the normal approximation to a case's likelihood that is fitted from them.
_ADAPTATION = ("count", "sum_1", "sum_2", "sum_3", "precision", "weighted_mean")
_FIELDS = _PRIOR + _STATE + _PROPOSAL + _STEP + _ADAPTATION
SCALAR_DTYPE = np.dtype([(name, np.float64) for name in _FIELDS])
_ZEROS = (0.0,) * len(_STEP + _ADAPTATION)

_FAMILIES = ("uniform", "normal", "student_t", "lognormal", "gamma", "beta")
_UNIFORM, _NORMAL, _STUDENT_T, _LOGNORMAL, _GAMMA, _BETA = range(len(_FAMILIES))

_GRID_START, _GRID_STEP, _GRID_SIZE = -64.0, 0.05, 1921
GRID = _GRID_START + _GRID_STEP * np.arange(_GRID_SIZE)
"""The values of x at which a table holds a log factor of a prior."""
ZERO_TABLE = np.zeros(_GRID_SIZE)
_LOG_NORMAL_SURVIVAL = np.log([math.erfc(x / 6 / math.sqrt(2)) / 2 for x in GRID])


def get_normal_moments(prior: Prior) -> tuple[float, float]:
    """Return the mean and the variance of a normal `prior`."""
    return prior.parameters[0], prior.parameters[1] ** 2


def encode_prior(prior: Prior) -> tuple[float, float, float, float]:
    a, b, c = (*prior.parameters, 0.0)[:3]
    return _FAMILIES.index(prior.distribution), a, b, c


def build_record(prior: Prior, estimate: float) -> tuple[float, ...]:
    """Return the fields of a scalar that is bounded below, with proposals centred on `estimate`."""
    low, high = prior.support
    if high == math.inf:
        x = math.log(estimate - low if estimate > low else low)
    else:
        fraction = (estimate - low) / (high - low)
        fraction = min(fraction, 0.9) if fraction > 0 else 0.1
        x = math.log(fraction / (1 - fraction))
    return (*encode_prior(prior), low, high, x, 0.0, 0.0, x, 1.0, 0.0, 0.0, -1.0, 1.0, *_ZEROS)


def pack_records(records: list[list[tuple[float, ...]]]) -> Scalars:
    return np.array(records).view(SCALAR_DTYPE)[..., 0]


def _compute_log_prior(family: float, a: float, b: float, c: float, value: Any) -> Any:
    """Return the unnormalised log density within the support, for a float or an array `value`."""
    if family == _NORMAL:
        z = (value - a) / b
        return -z * z / 2
    if family == _STUDENT_T:
        z = (value - b) / c
        return -(a + 1) / 2 * np.log(1 + z * z / a)
    if family == _LOGNORMAL:
        log_value = np.log(value)
        z = (log_value - a) / b
        return -z * z / 2 - log_value
    if family == _GAMMA:
        return (a - 1) * np.log(value) - b * value
    if family == _BETA:
        return (a - 1) * np.log(1 + value) + (b - 1) * np.log(1 - value)
    return 0.0 * value


compute_log_prior = jit_inline(_compute_log_prior)


@jit_inline
def constrain_coordinate(scalar: Scalar, x: float) -> tuple[float, float]:
    """Return the value at `x`, by an inverse log or logit, and the log prior density of `x`."""
    if scalar.high == math.inf:
        value, log_jacobian = scalar.low + math.exp(x), x
    else:
        odds = math.exp(x)
        complement = 1 / (1 + odds)
        value = scalar.low + (scalar.high - scalar.low) * odds * complement
        log_jacobian = math.log(odds * complement * complement)
    a, b, c = scalar.parameter_1, scalar.parameter_2, scalar.parameter_3
    log_density = log_jacobian + compute_log_prior(scalar.family, a, b, c, value)
    return value, log_density if scalar.low < value < scalar.high else -math.inf


@jit_inline
def refresh_value(scalar: Scalar) -> float:
    """Recompute `scalar.value` and `scalar.log_prior` from `scalar.x`, and return the latter."""
    scalar.value, scalar.log_prior = constrain_coordinate(scalar, scalar.x)
    return scalar.log_prior


@jit_inline
def interpolate_table(table: FloatArray, x: float) -> float:
    """Interpolate linearly on ``GRID``, and extrapolate with the end values."""
    offset = (x - _GRID_START) / _GRID_STEP
    if not 0 < offset < _GRID_SIZE - 1:
        return table[_GRID_SIZE - 1 if offset > 0 else 0]
    index = int(offset)
    return table[index] + (offset - index) * (table[index + 1] - table[index])


@jit_inline
def compute_log_normal_mass(low: float, high: float) -> float:
    """Return log P(`low` < Z < `high`) for a standard normal Z, even in the far tails."""
    if low < 5 and high > 8:  # The usual case: only `low` matters, and the error is below 1e-5.
        return interpolate_table(_LOG_NORMAL_SURVIVAL, 6 * low)
    return _compute_exact_log_mass(low, high)


@jit_internal
def _compute_exact_log_mass(low: float, high: float) -> float:
    if high < -low:
        low, high = -high, -low
    if low > 30:  # erfc would underflow, so use Mills' ratio.
        low_ratio, high_ratio = (1 - 1 / (low * low)) / low, (1 - 1 / (high * high)) / high
        difference = low_ratio - high_ratio * math.exp((low - high) * (low + high) / 2)
        return math.log(difference / math.sqrt(2 * math.pi)) - low * low / 2
    upper_tail = math.erfc(high * math.sqrt(0.5))
    return math.log((math.erfc(low * math.sqrt(0.5)) - upper_tail) / 2)


@lru_cache(maxsize=8)
def build_precision_table(mode_prior: Prior, sd_prior: Prior) -> FloatArray:
    """Return the log density of a gamma precision at exp(x), its mode and SD integrated out."""
    modes, log_mode_weights = _build_quadrature(mode_prior, 96)
    total = np.full(_GRID_SIZE, -np.inf)
    for sd, log_sd_weight in zip(*_build_quadrature(sd_prior, 24), strict=True):
        rate = (modes + np.sqrt(modes**2 + 4 * sd**2)) / (2 * sd**2)
        shape = 1 + modes * rate
        ratio = np.outer(rate / shape, np.exp(GRID))
        log_density = shape[:, None] * (GRID + np.log(rate / shape)[:, None] + 1 - ratio)
        # Normalised on the grid itself, so that a very narrow gamma still has its full weight.
        log_density += (log_mode_weights + log_sd_weight - _logsumexp(log_density.T))[:, None]
        total = np.logaddexp(total, _logsumexp(log_density))
    return total - GRID


@lru_cache(maxsize=8)
def build_truncation_table(lower_prior: Prior, upper_prior: Prior) -> FloatArray:
    """Return -log P(upper > lower) under `upper_prior`, for the value of lower at each x."""
    low, high = lower_prior.support
    bound = low + (np.exp(GRID) if high == math.inf else (high - low) / (1 + np.exp(-GRID)))
    values, log_density = _tabulate_prior(upper_prior)
    density = np.exp(log_density - log_density.max())
    trapezoids = np.diff(values) * (density[1:] + density[:-1])
    survival = np.append(trapezoids[::-1].cumsum()[::-1], 0.0)
    return -np.log(np.maximum(np.interp(bound, values, survival), 1e-300))


def _tabulate_prior(prior: Prior) -> tuple[FloatArray, FloatArray]:
    """Return a geometric grid over a positive prior's support, and the log density on it."""
    low, high = prior.support
    values = np.geomspace(low or 1e-13 * min(high, 1), min(high, 1e13 * max(low, 1)), 20_001)
    return values, _compute_log_prior(*encode_prior(prior), values)


def _build_quadrature(prior: Prior, node_count: int) -> tuple[FloatArray, FloatArray]:
    """Return Gauss-Legendre nodes and log weights over the bulk of `prior`, on the log scale."""
    values, log_density = _tabulate_prior(prior)
    log_density = log_density + np.log(values)
    low, high = np.log(values[log_density > log_density.max() - 15][[0, -1]])
    points, weights = np.polynomial.legendre.leggauss(node_count)
    nodes = np.exp(low + (high - low) * (points + 1) / 2)
    return nodes, _compute_log_prior(*encode_prior(prior), nodes) + np.log(nodes * weights)


def _logsumexp(log_values: FloatArray) -> FloatArray:
    maximum = log_values.max(axis=0)
    return maximum + np.log(np.exp(np.maximum(log_values - maximum, -60)).sum(axis=0))
