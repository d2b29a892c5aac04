"""Each chain's density, autocorrelation and shrink factor. `chains` is shaped (chains, draws)."""

import numpy as np

from bridge.arrays import FloatArray, IntArray

_BIN_COUNT = 60


def compute_padded_range(values: FloatArray) -> tuple[float, float]:
    """Return bounds slightly outside `values`, which differ even if `values` is constant."""
    low, high = float(values.min()), float(values.max())
    margin = 0.04 * (high - low) or 0.5 * max(abs(low), 1)
    return low - margin, high + margin


def estimate_densities(chains: FloatArray) -> tuple[FloatArray, FloatArray, tuple[float, float]]:
    """Return a grid, each chain's unnormalised density on it, and the range of the bins.

    The density is a smoothed histogram, or a step function for a narrow range of integers.
    """
    low, high = np.quantile(chains, [0.001, 0.999], method="nearest")
    is_narrow = high - low <= _BIN_COUNT and max(-low, high) < 1e12
    if is_discrete := is_narrow and np.all(chains == np.round(chains)):
        edges = np.arange(low - 0.5, high + 1)
    else:
        low, high = (low, high) if high > low else compute_padded_range(chains)
        edges = np.linspace(low, high, _BIN_COUNT + 1)
    counts = np.array([np.histogram(chain, edges)[0] for chain in chains], dtype=float)
    limits = edges[0], edges[-1]
    if is_discrete:
        return np.repeat(edges, 2), np.pad(np.repeat(counts, 2, axis=1), ((0, 0), (1, 1))), limits
    bins = np.arange(_BIN_COUNT)
    kernel = np.exp(-0.5 * (np.subtract.outer(bins, bins) / 1.3) ** 2)
    # Normalising each bin's kernel removes the downward bias at a bound.
    return (edges[1:] + edges[:-1]) / 2, counts @ (kernel / kernel.sum(axis=0)), limits


def compute_autocorrelations(chains: FloatArray, max_lag: int) -> FloatArray:
    """Return R's ``acf`` of each chain, shape (chains, `max_lag` + 1); 1 for a constant chain."""
    centred, size = chains - chains.mean(axis=1, keepdims=True), chains.shape[1]
    sums = np.stack([np.vecdot(centred[:, k:], centred[:, : size - k]) for k in range(max_lag + 1)])
    return np.divide(sums, sums[0], out=np.ones_like(sums), where=sums[0] > 0).T


def compute_shrink_factors(chains: FloatArray, lengths: IntArray) -> FloatArray:
    """Return Gelman and Rubin's (1992) sqrt(V / W) on the second half of each of `lengths`.

    Brooks and Gelman (1998) plot it against the length, to show whether it converges to 1.
    """
    factors = []
    for length in lengths:
        half = chains[:, length // 2 : length]
        chain_count, draw_count = half.shape
        within, between = half.var(axis=1, ddof=1).mean(), half.mean(axis=1).var(ddof=1)
        ratio = between / within if within > 0 else np.nan
        factors.append(np.sqrt((draw_count - 1) / draw_count + (1 + 1 / chain_count) * ratio))
    return np.array(factors)
