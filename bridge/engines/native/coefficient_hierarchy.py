"""The two-level models' mean coefficients theta and their between-case SDs tau.

Given the errors' sigma and rho, each case gives a normal likelihood for theta once its own
coefficients are integrated out. A change of one tau is a rank-one update of that, so every tau is
sampled with theta and all the cases' coefficients integrated out. Theta is then sampled jointly.
"""

import math
from typing import NamedTuple

import numpy as np

from bridge.arrays import FloatArray
from bridge.engines.native import regression
from bridge.engines.native.compilation import jit_inline, jit_internal
from bridge.engines.native.proposal_distributions import build_slice_step
from bridge.engines.native.regression import Groups, get_row_start, integrate_coefficients
from bridge.engines.native.scalars import Scalar, Scalars, refresh_value
from bridge.engines.native.variates import RngState


class CoefficientHierarchy(NamedTuple):
    """Theta's normal prior, and the buffers that all chains share."""

    groups: Groups
    matrices: FloatArray  # (cases, matrix)
    mean: FloatArray
    variance: FloatArray
    relative_mean: FloatArray  # `mean` minus the current theta, to which the matrices are relative
    columns: FloatArray  # (cases, terms + 1): each matrix's column for the term being updated
    total: FloatArray  # The sum of `matrices`
    proposed_total: FloatArray  # The same at the proposed tau
    posterior: FloatArray  # One of those two, with theta integrated out


@jit_inline
def _get_index(i: int, j: int) -> np.uint64:
    """Return the packed index of (i, j), unsigned so that Numba omits its wraparound check."""
    return np.uint64(get_row_start(max(i, j)) + min(i, j))


@jit_inline
def _copy_matrix(source: FloatArray, target: FloatArray, term_count: int) -> None:
    for i in range(get_row_start(term_count + 1)):
        target[i] = source[i]


@jit_inline
def _copy_column(matrix: FloatArray, k: int, column: FloatArray, term_count: int) -> None:
    for i in range(term_count + 1):
        column[i] = matrix[_get_index(k, i)]


@jit_inline
def _subtract_row(matrix: FloatArray, column: FloatArray, weight: float, i: int) -> None:
    scaled = weight * column[i]
    for j in range(i + 1):
        matrix[get_row_start(i) + j] -= scaled * column[j]


@jit_inline
def _subtract_outer(matrix: FloatArray, column: FloatArray, weight: float, term_count: int) -> None:
    # Unrolled as in `integrate_coefficients`. There is always an intercept and a trend.
    _subtract_row(matrix, column, weight, 0)
    _subtract_row(matrix, column, weight, 1)
    _subtract_row(matrix, column, weight, 2)
    if term_count > 2:
        _subtract_row(matrix, column, weight, 3)
    if term_count > 3:
        _subtract_row(matrix, column, weight, 4)
    for i in range(5, term_count + 1):
        _subtract_row(matrix, column, weight, i)


@jit_inline
def _add_variance(
    state: CoefficientHierarchy, j: int, k: int, increment: float, term_count: int
) -> None:
    """Add `increment` to the variance of case `j`'s term `k`, whose column is in `state`."""
    matrix, column = state.matrices[j], state.columns[j]
    shrinkage = 1 / (1 + increment * column[k])
    _subtract_outer(matrix, column, increment * shrinkage, term_count)
    # The same values, without the cancellation that a large tau causes.
    for i in range(term_count + 1):
        matrix[_get_index(k, i)] = column[i] * shrinkage


@jit_inline
def _integrate_theta(state: CoefficientHierarchy, matrix: FloatArray, term_count: int) -> float:
    posterior = state.posterior
    _copy_matrix(matrix, posterior, term_count)
    log_determinant = integrate_coefficients(posterior, state.relative_mean, state.variance, 1.0)
    return -(posterior[0] + log_determinant) / 2


@jit_inline
def _compute_tau_density(arguments: tuple[CoefficientHierarchy, Scalar, int, float, int]) -> float:
    state, tau, k, old_variance, term_count = arguments
    log_prior, total = refresh_value(tau), state.proposed_total
    increment, determinant = tau.value * tau.value - old_variance, 1.0
    _copy_matrix(state.total, total, term_count)
    for j in range(len(state.columns)):
        factor = 1 + increment * state.columns[j, k]
        _subtract_outer(total, state.columns[j], increment / factor, term_count)
        determinant *= factor
        if not 1e-100 < determinant < 1e100:
            total[0] += math.log(determinant)
            determinant = 1.0
    total[0] += math.log(determinant)
    return log_prior + _integrate_theta(state, total, term_count)


_update_tau = build_slice_step(_compute_tau_density)


@jit_inline
def _sum_theta_likelihoods(state: CoefficientHierarchy, term_count: int) -> None:
    """Convert each case's whitened matrix to its likelihood for theta, and sum into `total`."""
    groups, matrices = state.groups, state.matrices
    for k in range(1, term_count + 1):
        for j in range(len(matrices)):
            _copy_column(matrices[j], k, state.columns[j], term_count)
            _add_variance(state, j, k, groups.variance[j, k - 1], term_count)
    for i in range(get_row_start(term_count + 1)):
        state.total[i] = 0.0
    for j in range(len(matrices)):
        # Move the origin from the case's own offset to the current theta.
        matrix = matrices[j]
        for k in range(1, term_count + 1):
            score = matrix[get_row_start(k)]
            for i in range(1, term_count + 1):
                score -= matrix[_get_index(k, i)] * groups.mean[j, i - 1]
            matrix[get_row_start(k)] = score
        for i in range(1, get_row_start(term_count + 1)):
            state.total[i] += matrix[i]


@jit_inline
def _update_taus(
    state: CoefficientHierarchy, taus: Scalars, rng: RngState, term_count: int
) -> None:
    _sum_theta_likelihoods(state, term_count)
    log_likelihood = _integrate_theta(state, state.total, term_count)
    for k in range(1, term_count + 1):
        for j in range(len(state.matrices)):
            _copy_column(state.matrices[j], k, state.columns[j], term_count)
        tau = taus[k - 1]
        old_variance, log_density = tau.value * tau.value, log_likelihood + tau.log_prior
        arguments = state, tau, k, old_variance, term_count
        log_likelihood = _update_tau(taus[k - 1 : k], log_density, rng, arguments) - tau.log_prior
        _copy_matrix(state.proposed_total, state.total, term_count)
        for j in range(len(state.matrices) if k < term_count else 0):
            _add_variance(state, j, k, tau.value * tau.value - old_variance, term_count)


@jit_internal
def update_hierarchy(
    state: CoefficientHierarchy, theta: FloatArray, taus: Scalars, errors: Scalars, rng: RngState
) -> None:
    """Sample every tau and then `theta`, given each case's sigma and rho in `errors`."""
    for j in range(len(errors)):
        sigma, rho = errors[j, 0].value, errors[j, 1].value
        regression.whiten_group(state.groups, j, sigma, rho, state.matrices[j])
    for k in range(len(theta)):
        state.relative_mean[k] = state.mean[k] - theta[k]
    # The usual term count is specialised, which unrolls its loops.
    if len(theta) == 4:
        _update_taus(state, taus, rng, 4)
    else:
        _update_taus(state, taus, rng, len(theta))
    regression.sample_coefficients(state.posterior, theta, theta, rng)
