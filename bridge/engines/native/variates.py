"""Random variates, from a generator state of four 64-bit words per chain."""

import math

import numpy as np
from numpy.typing import NDArray

from bridge.engines.native.compilation import jit_inline, jit_internal

type RngState = NDArray[np.uint64]

# For a ziggurat of 256 layers.
_TAIL_START, _LAYER_AREA = 3.6541528853610088, 0.00492867323399


def _compute_layer_edges() -> list[float]:
    edges = [_LAYER_AREA / math.exp(-(_TAIL_START**2) / 2), _TAIL_START]
    while len(edges) < 256:
        height = _LAYER_AREA / edges[-1] + math.exp(-(edges[-1] ** 2) / 2)
        edges.append(math.sqrt(-2 * math.log(height)))
    return [*edges, 0.0]


_EDGES = np.array(_compute_layer_edges())
_HEIGHTS = np.exp(-(_EDGES**2) / 2)


def create_rng_states(seed: int, *shape: int) -> RngState:
    """Return independent generator states, shape (*shape, 4)."""
    words = np.random.SeedSequence(seed).generate_state(4 * math.prod(shape), np.uint64)
    return np.asarray(words, np.uint64).reshape(*shape, 4)


@jit_inline
def sample_uniform(rng: RngState) -> float:
    """Sample the open interval (0, 1) by xoshiro256+ (Blackman and Vigna, 2021)."""
    a, b, c, d = rng[0], rng[1], rng[2], rng[3]
    bits = np.int64((a + d) >> np.uint64(12))
    c ^= a
    d ^= b
    rng[0] = a ^ d
    rng[1] = b ^ c
    rng[2] = c ^ (b << np.uint64(17))
    rng[3] = (d << np.uint64(45)) | (d >> np.uint64(19))
    return (bits + 0.5) * 2.0**-52


@jit_inline
def sample_normal(rng: RngState) -> float:
    """Sample a standard normal by the ziggurat of Marsaglia and Tsang (2000)."""
    while True:
        layer = np.uint64(256 * sample_uniform(rng))
        z = (2 * sample_uniform(rng) - 1) * _EDGES[layer]
        if abs(z) < _EDGES[layer + np.uint64(1)]:
            return z
        z = _sample_ziggurat_edge(int(np.int64(layer)), z, rng)
        if z:
            return z


@jit_internal
def _sample_ziggurat_edge(layer: int, z: float, rng: RngState) -> float:
    """Return a tail variate in layer 0; otherwise `z` if it is under the density, or else 0."""
    while layer == 0:
        excess = -math.log(sample_uniform(rng)) / _TAIL_START
        if -2 * math.log(sample_uniform(rng)) > excess * excess:
            return math.copysign(_TAIL_START + excess, z)
    height = _HEIGHTS[layer] + sample_uniform(rng) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer])
    return z if height < math.exp(-z * z / 2) else 0.0


@jit_internal
def sample_truncated_normal(low: float, high: float, rng: RngState) -> float:
    """Sample a standard normal on (`low`, `high`), even in the far tails (Robert, 1995)."""
    sign = 1.0
    if high < -low:
        sign, low, high = -1.0, -high, -low
    if not low < high:
        return sign * low
    rate = (low + math.sqrt(low * low + 4)) / 2 if low > -0.3 else 1.0
    while True:
        if (high - low) * rate < 2:
            z = low + (high - low) * sample_uniform(rng)
            mode = low if low > 0 else 0.0
            if 2 * math.log(sample_uniform(rng)) <= (mode - z) * (mode + z):
                return sign * z
        elif low > -0.3:
            z = low - math.log(sample_uniform(rng)) / rate
            if z <= high and -2 * math.log(sample_uniform(rng)) >= (z - rate) * (z - rate):
                return sign * z
        else:
            z = sample_normal(rng)
            if low < z < high:
                return sign * z
