"""ESS, R-hat and MCSE as R's posterior package defines them, and coda's MPSRF.

A statistic is NaN where it is undefined: for a constant, for draws that include NaN and, for an
ESS, under six draws per chain. Equations are those of Vehtari, Gelman, Simpson, Carpenter and
Bürkner (2021), Rank-normalization, folding, and localization, Bayesian Analysis, 16, 667-718.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike
from threadpoolctl import ThreadpoolController

from bridge.arrays import BoolArray, FloatArray, IntArray

BLOCK_SIZE = 2**16  # Values per block, so that its temporary arrays stay in the CPU cache.
_BLAS_POOLS = ThreadpoolController().select(user_api="blas")
# Most autocorrelations vanish within this many lags, whose dot products cost less than one FFT.
_DIRECT_LAG_COUNT = 32
# A direction with less than this share of the variance is rounding error in a linear identity.
_RANK_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class DrawBlock:
    """Draws of shape (parameters, chains, draws). Statistics share its cached sort and ranks."""

    values: FloatArray

    @cached_property
    def split_chains(self) -> FloatArray:
        """Each chain as two halves, without the middle draw of an odd length."""
        parameter_count, chain_count, length = self.values.shape
        if length == 1:
            return self.values
        values = np.delete(self.values, length // 2, axis=2) if length % 2 else self.values
        return values.reshape(parameter_count, 2 * chain_count, length // 2)

    @cached_property
    def sorted_draws(self) -> FloatArray:
        return np.sort(_pool_chains(self.values), axis=1)

    @cached_property
    def mean(self) -> FloatArray:
        return np.where(self._range == 0, self.values[:, 0, 0], self.values.mean(axis=(1, 2)))

    @cached_property
    def sd(self) -> FloatArray:
        scaled = _pool_chains(self.values - self.mean[:, None, None]) / self.scale[:, None]
        return self.scale * np.sqrt(np.vecdot(scaled, scaled) / (scaled.shape[1] - 1))

    @cached_property
    def scale(self) -> FloatArray:
        """A divisor that keeps the squared draws from overflowing or underflowing."""
        return np.where(self._range > 0, self._range, 1.0)

    @cached_property
    def is_finite(self) -> BoolArray:
        return np.isfinite(self._range)

    @cached_property
    def rank_scores(self) -> FloatArray:
        """The pooled ranks of the split chains as normal scores (Eq. 14)."""
        return self._score_ranks(self._sorted_split_draws, self._order)

    @cached_property
    def folded_rank_scores(self) -> FloatArray:
        """The normal scores of the distance from the median (Eq. 15)."""
        distance = np.abs(self._sorted_split_draws - self.compute_quantile(0.5)[:, None])
        # The distances fall and then rise, so a merge sort needs one pass.
        order = _flatten_indices(np.argsort(distance, axis=1, kind="stable"))
        return self._score_ranks(distance.take(order), self._order.take(order))

    def compute_quantile(self, probability: float) -> FloatArray:
        """Return R's default quantile (type 7), in R's arithmetic so that ties resolve equally."""
        position = 1 + (self.sorted_draws.shape[1] - 1) * probability
        weight = position - np.floor(position)
        lower = self.sorted_draws[:, int(np.floor(position)) - 1]
        upper = self.sorted_draws[:, int(np.ceil(position)) - 1]
        quantile = np.where(lower == upper, lower, (1 - weight) * lower + weight * upper)
        return np.where(np.isnan(self.sorted_draws[:, -1]), np.nan, quantile)

    @cached_property
    def _range(self) -> FloatArray:
        return np.ptp(self.values, axis=(1, 2))

    @cached_property
    def _order(self) -> IntArray:
        return _flatten_indices(np.argsort(_pool_chains(self.split_chains), axis=1))

    @cached_property
    def _sorted_split_draws(self) -> FloatArray:
        sorted_draws = self.split_chains.take(self._order)
        if self.split_chains.size == self.values.size:
            self.__dict__.setdefault("sorted_draws", sorted_draws)  # Avoids a second sort.
        return sorted_draws

    def _score_ranks(self, sorted_rows: FloatArray, order: IntArray) -> FloatArray:
        """Return the normal scores of `sorted_rows`, with the sort permutation `order` undone."""
        scores = np.empty(self.split_chains.size)
        scores[order] = _compute_normal_scores(sorted_rows)
        return scores.reshape(self.split_chains.shape)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread: more slow short products, and make rounding depend on the core count."""
    with _BLAS_POOLS.limit(limits=1):
        yield


def apply_blockwise(statistic: Callable[[DrawBlock], FloatArray], draws: ArrayLike) -> FloatArray:
    """Apply `statistic` to `draws`, shape (..., chains, draws). Its last axis becomes ``...``."""
    *leading_shape, chain_count, length = np.shape(draws)
    values = np.asarray(draws, dtype=np.float64).reshape(-1, chain_count, length)
    step = max(1, BLOCK_SIZE // (chain_count * length))
    # An undefined statistic is NaN, without a warning.
    with np.errstate(all="ignore"), limit_blas_threads():
        parts = [
            statistic(DrawBlock(np.ascontiguousarray(values[first : first + step])))
            for first in range(0, max(len(values), 1), step)
        ]
    return np.concatenate(parts, axis=-1).reshape((*parts[0].shape[:-1], *leading_shape))


def compute_ess_bulk(draws: ArrayLike) -> FloatArray:
    return apply_blockwise(compute_block_ess_bulk, draws)


def compute_r_hat(draws: ArrayLike) -> FloatArray:
    return apply_blockwise(compute_block_r_hat, draws)


def compute_mcse_mean(draws: ArrayLike) -> FloatArray:
    return apply_blockwise(compute_block_mcse_mean, draws)


def compute_block_ess_bulk(block: DrawBlock) -> FloatArray:
    return _compute_ess(block.rank_scores)


def compute_block_ess_tail(block: DrawBlock) -> FloatArray:
    """Return the smaller ESS of the 5% and 95% quantiles, which is NaN for a binary node."""
    return np.minimum(*(compute_block_ess_quantile(block, level) for level in (0.05, 0.95)))


def compute_block_ess_mean(block: DrawBlock) -> FloatArray:
    centred = block.split_chains - block.mean[:, None, None]
    return _compute_ess(centred / block.scale[:, None, None])


def compute_block_ess_quantile(block: DrawBlock, probability: float) -> FloatArray:
    is_below = block.split_chains <= block.compute_quantile(probability)[:, None, None]
    return np.where(block.is_finite, _compute_ess(is_below.astype(np.float64)), np.nan)


def compute_block_mcse_mean(block: DrawBlock) -> FloatArray:
    return block.sd / np.sqrt(compute_block_ess_mean(block))


def compute_block_r_hat(block: DrawBlock) -> FloatArray:
    """Return the larger of the bulk and folded R-hat; inf for chains stuck at different values.

    If all draws are equally far from the median, posterior gives NA and this the bulk R-hat.
    """
    return np.fmax(_compute_psrf(block.rank_scores), _compute_psrf(block.folded_rank_scores))


def compute_mpsrf(draws: ArrayLike) -> float:
    """Return the multivariate PSRF of `draws`, shape (parameters, chains, n), using every draw.

    It is ``sqrt((n - 1) / n + (1 + 1 / p) * lambda)``, where lambda is the largest eigenvalue of
    the between-chain relative to the within-chain covariance (Brooks and Gelman, 1998). As in
    coda's ``gelman.diag``, p counts parameters; the paper counts chains. Here p is the rank of the
    finite, varying parameters. It is NaN for one chain or p = 0, and inf for chains stuck apart.
    """
    values = np.asarray(draws, dtype=np.float64)
    _, chain_count, length = values.shape
    with np.errstate(invalid="ignore", over="ignore"):
        ranges = np.ptp(values, axis=(1, 2))
    is_varying = np.isfinite(ranges) & (ranges > 0)
    if chain_count < 2 or length < 2 or not is_varying.any():
        return np.nan
    scaled = values[is_varying]
    scaled -= scaled[:, :1, :1].copy()
    scaled /= ranges[is_varying, None, None]
    means = scaled.mean(axis=2)
    scaled -= means[:, :, None]
    pooled = _pool_chains(scaled)
    with limit_blas_threads():
        within = pooled @ pooled.T / (chain_count * (length - 1))
    deviations = (means - means.mean(axis=1, keepdims=True)) / np.sqrt(chain_count - 1)
    # Whiten by the total covariance, which unlike `within` is singular only for linear identities.
    total = within + deviations @ deviations.T
    sd = np.sqrt(np.diag(total))
    eigenvalues, eigenvectors = np.linalg.eigh(total / np.outer(sd, sd))
    is_nonzero = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
    whitening = eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
    whitened = whitening.T @ (deviations / sd[:, None])
    share = np.linalg.eigvalsh(whitened.T @ whitened)[-1]
    if share > 1 - _RANK_TOLERANCE:
        return np.inf
    return float(np.sqrt((length - 1) / length + (1 + 1 / is_nonzero.sum()) * share / (1 - share)))


def _pool_chains(values: FloatArray) -> FloatArray:
    return values.reshape(len(values), values.shape[1] * values.shape[2])


def _flatten_indices(row_indices: IntArray) -> IntArray:
    row_indices += np.arange(len(row_indices))[:, None] * row_indices.shape[1]
    return row_indices


def _compute_normal_scores(sorted_rows: FloatArray) -> FloatArray:
    """Score ascending rows. Ties share their average rank, and a NaN makes its row NaN."""
    row_count, size = sorted_rows.shape
    table = _build_score_table(size)
    scores = np.tile(table[::2], (row_count, 1))
    is_repeat = np.zeros(sorted_rows.shape, dtype=bool)
    np.equal(sorted_rows[:, 1:], sorted_rows[:, :-1], out=is_repeat[:, 1:])
    if (repeats := np.flatnonzero(is_repeat)).size:
        starts = np.flatnonzero(np.diff(repeats, prepend=-2) > 1)
        lengths = np.diff(starts, append=repeats.size)
        first = repeats[starts] - 1
        tied_scores = table[2 * (first % size) + lengths]
        scores.put(first, tied_scores)
        scores.put(repeats, np.repeat(tied_scores, lengths))
    scores[np.isnan(sorted_rows[:, -1])] = np.nan
    return scores


@lru_cache(maxsize=4)
def _build_score_table(size: int) -> FloatArray:
    """Return the normal scores of the ranks 1, 1.5, 2, ..., `size`, without importing SciPy."""
    levels = (np.arange(2, size + 2) / 2 - 3 / 8) / (size + 1 / 4)
    lower_half = np.fromiter(map(NormalDist().inv_cdf, levels), float, size)
    return np.concatenate([lower_half, -lower_half[-2::-1]])


def _compute_between_variance(chain_means: FloatArray) -> FloatArray:
    deviations = chain_means - chain_means.mean(axis=1, keepdims=True)
    return np.vecdot(deviations, deviations) / (chain_means.shape[1] - 1)


def _compute_psrf(scores: FloatArray) -> FloatArray:
    length = scores.shape[2]
    # Relative to its first draw, a stuck chain has a variance of exactly zero.
    shifted = scores - scores[:, :, :1]
    means = shifted.mean(axis=2)
    within = (np.vecdot(shifted, shifted) - length * means**2).mean(axis=1) / (length - 1)
    between = _compute_between_variance(scores[:, :, 0] + means)
    return np.sqrt(between / within + (length - 1) / length)


def _compute_ess(chains: FloatArray) -> FloatArray:
    parameter_count, chain_count, length = chains.shape
    if length < 3 or not parameter_count:
        return np.full(parameter_count, np.nan)
    size, means = chain_count * length, chains.mean(axis=2)
    between = _compute_between_variance(means)
    # Zero padding after each chain lets one dot product per lag cover all chains.
    padded = np.empty((parameter_count, chain_count, length + _DIRECT_LAG_COUNT))
    padded[:, :, length:] = 0
    centred = np.subtract(chains, means[:, :, None], out=padded[:, :, :length])
    rows = _pool_chains(padded)
    span = rows.shape[1] - _DIRECT_LAG_COUNT
    lagged = as_strided(rows, (len(rows), _DIRECT_LAG_COUNT, span), (*rows.strides, rows.itemsize))
    products = np.vecdot(lagged, rows[:, None, :span])
    time, is_complete = _estimate_autocorrelation_time(products / size, between, length)
    if (is_slow := ~is_complete).any():
        from scipy.fft import irfft, next_fast_len, rfft

        fft_size = next_fast_len(2 * length, real=True)
        spectrum = rfft(centred[is_slow], fft_size)
        products = irfft((spectrum.real**2 + spectrum.imag**2).sum(axis=1), fft_size)[:, :length]
        time[is_slow], _ = _estimate_autocorrelation_time(products / size, between[is_slow], length)
    return size / np.maximum(time, 1 / np.log10(size))


def _estimate_autocorrelation_time(
    autocovariance: FloatArray, between: FloatArray, length: int
) -> tuple[FloatArray, BoolArray]:
    """Return Geyer's (1992) initial monotone sequence estimate, and whether the lags sufficed."""
    within = autocovariance[:, :1] * (length / (length - 1))
    total = autocovariance[:, 0] + between
    last_pair = max(0, (length - 4) // 2)
    rho = 1 - (within - autocovariance[:, : 2 * last_pair + 2]) / total[:, None]
    rho[:, 0] = 1
    pairs = rho[:, 0::2] + rho[:, 1::2]
    is_end = ~(pairs > 0)
    is_end[:, last_pair:] = True
    rows, end = np.arange(len(rho)), is_end.argmax(axis=1)
    sums = np.minimum.accumulate(pairs[:, : end.max() + 1], axis=1).cumsum(axis=1)
    last_even = rho[rows, 2 * end]
    remainder = np.where((last_even > 0) | (pairs[rows, end] >= 0), last_even, 0)
    # With no pair to sum, posterior counts lag 0 instead.
    time = 2 * np.where(end > 0, sums[rows, end - 1], 1) - 1 + remainder
    return np.where(total > 0, time, np.nan), is_end[rows, end]
