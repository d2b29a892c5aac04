"""Normal regression with AR(1) errors, from cross-products alone.

A `matrix` holds the cross-products of (outcome, term 1, ..., term K), weighted by the errors'
precision, as a packed lower triangle: entry (i, j) is at ``get_row_start(i) + j``. It represents
the quadratic form in the coefficients that is minus twice their log likelihood. Its length is
padded to a multiple of 4, so that loops over it can be unrolled.
"""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compilation import jit_entry, jit_inline, jit_internal
from bridge.engines.native.variates import RngState, sample_normal
from bridge.models.design_matrix import DesignMatrix
from bridge.models.model import Model


class Groups(NamedTuple):
    """Regressions with their own coefficients: cases or, with one line per phase, phases.

    Attributes
    ----------
    class_starts, lags, class_sizes
        Group g has the lag classes from ``class_starts[g]`` up to ``class_starts[g + 1]``: one for
        lag 0, one for lag 1, and one for each longer lag that occurs in it.
    moments
        (classes, 3, matrix). With z the previous row and d the difference from it: the sums of
        d d', of d z' + z d', and of z z'. Unlike raw products, they stay accurate as rho nears 1.
    offset
        (groups, terms): a least-squares fit. The outcome in `moments` is its residual and all
        coefficients are relative to it, so a large level or effect costs no precision.
    mean, variance
        (groups, terms): the coefficients' independent normal priors, which the samplers set.
    """

    class_starts: IntArray
    lags: IntArray
    class_sizes: FloatArray
    observation_counts: FloatArray
    moments: FloatArray
    offset: FloatArray
    mean: FloatArray
    variance: FloatArray
    is_stationary: bool


class _IndexedRows(NamedTuple):
    """The observed rows. `values` has an empty column for the outcome, followed by the terms."""

    values: FloatArray
    group_index: IntArray
    class_index: IntArray
    lag_classes: tuple[IntArray, IntArray, FloatArray, FloatArray]  # The first fields of Groups.


_ROWS_CACHE: WeakKeyDictionary[DesignMatrix, _IndexedRows] = WeakKeyDictionary()


def build_groups(model: Model) -> tuple[Groups, FloatArray]:
    """Return the groups of `model`, and the residual sum of squares of each."""
    design, is_stationary = model.design_matrix, model.spec.variant.has_stationary_errors
    rows = _ROWS_CACHE.get(design) or _ROWS_CACHE.setdefault(design, _index_rows(model))
    _, lags, _, observation_counts = rows.lag_classes
    group_count, term_count = len(observation_counts), rows.values.shape[1] - 1
    matrix_size = 4 * -(-(term_count + 1) * (term_count + 2) // 8)
    offset, mean, variance = np.zeros((3, group_count, term_count))
    offset[:, 0] = model.centre.repeat(group_count // len(model.centre))
    moments = np.zeros((len(lags), 3, matrix_size))
    groups = Groups(*rows.lag_classes, moments, offset, mean, variance, is_stationary)
    rows = rows._replace(values=rows.values.copy())
    rows.values[:, 0] = model.study.outcome[design.observed_rows]
    rss = np.zeros(group_count)
    _fill_moments(groups, rows, np.zeros((group_count, matrix_size)), rss)
    return groups, rss


def _index_rows(model: Model) -> _IndexedRows:
    design, group_count = model.design_matrix, len(model.study.cases)
    columns, group = design.values[design.observed_rows], model.study.case[design.observed_rows]
    if model.spec.variant.has_line_per_phase:
        # Each phase has its own line and its own series of errors.
        group = 2 * group + (model.study.condition[design.observed_rows] > 0)
        columns, group_count = np.add(*np.hsplit(columns, 2)), 2 * group_count
    stride = design.lag.max() + 2
    row_keys, group_keys = group * stride + design.lag, np.arange(group_count + 1) * stride
    class_keys = np.unique(np.concatenate([row_keys, group_keys[:-1], group_keys[:-1] + 1]))
    class_index, starts = class_keys.searchsorted(row_keys), class_keys.searchsorted(group_keys)
    sizes = np.bincount(class_index, minlength=len(class_keys)).astype(float)
    lag_classes = starts, class_keys % stride, sizes, np.add.reduceat(sizes, starts[:-1])
    values = np.zeros((len(group), columns.shape[1] + 1))
    values[:, 1:] = columns
    return _IndexedRows(values, group.astype(np.int64), class_index, lag_classes)


@jit_entry
def _fill_moments(
    groups: Groups, rows: _IndexedRows, products: FloatArray, rss: FloatArray
) -> None:
    """Fill `groups.offset`, `groups.moments` and `rss`, leaving residuals in `rows.values`."""
    values, group_index, class_index, _ = rows
    row_count, width = values.shape
    for t in range(row_count):
        z, matrix = values[t], products[group_index[t]]
        z[0] -= z[1] * groups.offset[group_index[t], 0]
        for i in range(width):
            for j in range(i + 1):
                matrix[get_row_start(i) + j] += z[i] * z[j]
    for g in range(len(rss)):
        _solve_least_squares(products[g], groups.mean[g], groups.variance[g])
        for k in range(width - 1):
            groups.offset[g, k] += groups.mean[g, k]
    for t in range(row_count):
        z, sums = values[t], groups.moments[class_index[t]]
        for k in range(1, width):
            z[0] -= z[k] * groups.mean[group_index[t], k - 1]
        rss[group_index[t]] += z[0] * z[0]
        has_lag = 1.0 if groups.lags[class_index[t]] else 0.0
        for i in range(width):
            for j in range(i + 1):
                lagged_i, lagged_j = has_lag * values[t - 1, i], has_lag * values[t - 1, j]
                delta_i, delta_j = z[i] - lagged_i, z[j] - lagged_j
                sums[0, get_row_start(i) + j] += delta_i * delta_j
                sums[1, get_row_start(i) + j] += delta_i * lagged_j + lagged_i * delta_j
                sums[2, get_row_start(i) + j] += lagged_i * lagged_j


@jit_internal
def _solve_least_squares(matrix: FloatArray, solution: FloatArray, variance: FloatArray) -> None:
    """Solve with a slight ridge, since terms may be collinear. An approximation suffices."""
    for k in range(1, len(solution) + 1):
        diagonal = matrix[get_row_start(k) + k]
        variance[k - 1] = 1e9 / diagonal if diagonal > 0 else 0.0
    integrate_coefficients(matrix, solution, variance, 1.0)
    for k in range(1, len(solution) + 1):
        start = get_row_start(k)
        solution[k - 1] = matrix[start]
        for i in range(1, k):
            solution[k - 1] -= matrix[start + k] * matrix[start + i] * solution[i - 1]


@jit_inline
def get_row_start(i: int) -> int:
    return (i * (i + 1)) >> 1


@jit_internal
def _add_gap_class(
    matrix: FloatArray, sums: FloatArray, lag: int, size: float, precision: float, rho: float
) -> float:
    """Add a class with `lag` > 1 to `matrix`, and return its term of the log determinant."""
    correlation = rho**lag
    variance_ratio = (1 - correlation) * (1 + correlation) / ((1 - rho) * (1 + rho))
    weight, decay = precision / variance_ratio, 1 - correlation
    for i in range(len(matrix)):
        matrix[i] += weight * (sums[0, i] + decay * (sums[1, i] + decay * sums[2, i]))
    return size * math.log(variance_ratio)


@jit_inline
def whiten_group(
    groups: Groups, g: int, sigma: float, rho: float, matrix: FloatArray
) -> tuple[float, float]:
    """Fill `matrix` for group `g`. Return (a, b), with a + log b the errors' log determinant."""
    precision, decay = 1 / (sigma * sigma), 1 - rho
    # The stationary models have one series per group.
    initial_ratio = decay * (1 + rho) if groups.is_stationary else 1.0
    w0, w1, w2 = precision * initial_ratio, precision, precision * decay
    w3 = w2 * decay
    start = groups.class_starts[g]
    initial, sums = groups.moments[start, 0], groups.moments[start + 1]
    for block in range(len(matrix) // 4):
        for lane in range(4):
            i = 4 * block + lane
            matrix[i] = w0 * initial[i] + w1 * sums[0, i] + w2 * sums[1, i] + w3 * sums[2, i]
    log_determinant = -groups.observation_counts[g] * math.log(precision)
    for c in range(start + 2, groups.class_starts[g + 1]):
        lag, size = groups.lags[c], groups.class_sizes[c]
        log_determinant += _add_gap_class(matrix, groups.moments[c], lag, size, precision, rho)
    return log_determinant, 1 / initial_ratio


@jit_inline
def _eliminate_term(matrix: FloatArray, k: int, mean: FloatArray, variance: FloatArray) -> float:
    """Integrate out term `k`, and return its ratio of prior to posterior variance."""
    start = get_row_start(k)
    precision, score, m, v = matrix[start + k], matrix[start], mean[k - 1], variance[k - 1]
    precision = precision if precision > 0 else 0.0
    variance_ratio = 1 + precision * v
    shrinkage = 1 / variance_ratio
    posterior_mean, posterior_variance = (score * v + m) * shrinkage, v * shrinkage
    matrix[0] += (m * (precision * m - 2 * score) - score * score * v) * shrinkage
    for i in range(1, k):
        cross_product = matrix[start + i]
        matrix[get_row_start(i)] -= cross_product * posterior_mean
        for j in range(1, i + 1):
            matrix[get_row_start(i) + j] -= cross_product * matrix[start + j] * posterior_variance
    matrix[start], matrix[start + k] = posterior_mean, posterior_variance
    return variance_ratio


@jit_internal
def _eliminate_extra_terms(matrix: FloatArray, mean: FloatArray, variance: FloatArray) -> float:
    log_determinant = 0.0
    for k in range(len(mean), 4, -1):
        log_determinant += math.log(_eliminate_term(matrix, k, mean, variance))
    return log_determinant


@jit_inline
def integrate_coefficients(
    matrix: FloatArray, mean: FloatArray, variance: FloatArray, factor: float
) -> float:
    """Integrate the coefficients out, the last first, and return log(`factor` * determinant).

    That plus ``matrix[0]`` is minus twice the log marginal likelihood. Row k then starts with term
    k's posterior mean if the earlier terms are 0, and ends with its variance given them. No step
    divides by a prior variance, so one may be 0 or very large.
    """
    log_determinant = _eliminate_extra_terms(matrix, mean, variance) if len(mean) > 4 else 0.0
    # Unrolled, because a row index that is known at compile time halves the cost.
    if len(mean) > 3:
        factor *= _eliminate_term(matrix, 4, mean, variance)
    if len(mean) > 2:
        factor *= _eliminate_term(matrix, 3, mean, variance)
    if len(mean) > 1:
        factor *= _eliminate_term(matrix, 2, mean, variance)
    factor *= _eliminate_term(matrix, 1, mean, variance)
    return log_determinant + math.log(factor)


@jit_inline
def compute_log_marginal_likelihood(
    groups: Groups, g: int, sigma: float, rho: float, matrix: FloatArray
) -> float:
    """Return it for group `g`, up to a constant. `matrix` receives the coefficients' posterior."""
    log_determinant, factor = whiten_group(groups, g, sigma, rho, matrix)
    log_determinant += integrate_coefficients(matrix, groups.mean[g], groups.variance[g], factor)
    # With no more points than terms, rounding could make this negative and a tiny sigma a mode.
    sum_of_squares = 0.0 if -math.inf < matrix[0] < 0 else abs(matrix[0])
    return -(sum_of_squares + log_determinant) / 2


@jit_inline
def sample_coefficients(
    matrix: FloatArray, offset: FloatArray, out: FloatArray, rng: RngState
) -> None:
    """Sample the posterior from `integrate_coefficients`, overwriting its outcome column."""
    for k in range(1, len(offset) + 1):
        start, explained = get_row_start(k), 0.0
        for i in range(1, k):
            explained += matrix[start + i] * matrix[get_row_start(i)]
        variance = matrix[start + k]
        matrix[start] += math.sqrt(variance) * sample_normal(rng) - variance * explained
        out[k - 1] = offset[k - 1] + matrix[start]
