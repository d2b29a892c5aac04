"""Gamma, Poisson and binomial variates. Invalid parameters give NaN."""

import math

from bridge.engines.native.compiler.jit import jit_typed
from bridge.engines.native.variates import RngState, sample_normal, sample_uniform

_MAX_INVERSION_MEAN = 24


@jit_typed
def sample_gamma(shape: float, rng: RngState) -> float:
    """Sample at rate 1, by the method of Marsaglia and Tsang (2000)."""
    if not 0 < shape < math.inf:
        return 0.0 if shape == 0 else math.nan
    factor = sample_uniform(rng) ** (1 / shape) if shape < 1 else 1.0
    d = shape + (2 / 3 if shape < 1 else -1 / 3)
    c = 1 / math.sqrt(9 * d)
    while True:
        z = sample_normal(rng)
        v, u = (1 + c * z) ** 3, sample_uniform(rng)
        if v > 0 and (u < 1 - 0.0331 * z**4 or math.log(u) < z * z / 2 + d * (1 - v + math.log(v))):
            return max(d * v * factor, 1e-300)


@jit_typed
def sample_binomial(probability: float, size: float, rng: RngState) -> float:
    """Split at a beta order statistic until inversion is quick (Devroye, 1986, X.4.3)."""
    if not (0 <= probability <= 1 and 0 <= size < math.inf):
        return math.nan
    count = 0.0
    while size * min(probability, 1 - probability) > _MAX_INVERSION_MEAN:
        rank = (size + 1) // 2
        below = sample_gamma(rank, rng)
        quantile = below / (below + sample_gamma(size + 1 - rank, rng))
        if quantile > probability:
            size, probability = rank - 1, probability / quantile
        else:
            count, size = count + rank, size - rank
            probability = (probability - quantile) / (1 - quantile)
    p, k = min(probability, 1 - probability), 0.0
    mass = math.exp(size * math.log1p(-p))
    u = sample_uniform(rng) - mass
    while u > 0 and k < size and mass > 0:
        mass *= (size - k) / (k + 1) * (p / (1 - p))
        u, k = u - mass, k + 1
    return count + (k if p == probability else size - k)


@jit_typed
def sample_poisson(mean: float, rng: RngState) -> float:
    """Skip ahead by gamma waiting times until inversion is quick (Devroye, 1986, X.3.3)."""
    if not 0 <= mean < math.inf:
        return math.nan
    count = 0.0
    while mean > _MAX_INVERSION_MEAN:
        rank = mean * 0.875 // 1
        time = sample_gamma(rank, rng)
        if time > mean:
            return count + sample_binomial(mean / time, rank - 1, rng)
        count, mean = count + rank, mean - time
    mass, k = math.exp(-mean), 0.0
    u = sample_uniform(rng) - mass
    while u > 0 and mass > 0:
        k += 1
        mass *= mean / k
        u -= mass
    return count + k
