"""The log density of each observation given all the others, for leave-one-out cross-validation.

With independent errors this is the ordinary pointwise likelihood. For a normal outcome it is exact
(Bürkner, Gabry and Vehtari 2021). A count's latent errors are integrated out by the
forward-backward algorithm on grids. Expectation propagation (EP) locates those grids; its cavity
distribution approximates that of one error given the other observations.
"""

import math
from functools import partial

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray, IntArray
from bridge.models.autoregression import Ar1Process
from bridge.models.model import Model
from bridge.models.predictive_checks import CaseDistribution, iterate_case_distributions

_POINT_COUNT, _MAX_SWEEPS, _LOG_DENSITY_TOLERANCE = 17, 30, 1e-3
_CURVATURE_STEP = 0.01
_GRID_RADIUS_SDS, _GRID_STEP_SDS, _MAX_GRID_STEP = 5.0, 1.25, 0.7
_GRID_SIZES = np.array([12, 16, 24, 32, 48, 64, 96, 128, 256])
_BLOCK_SIZE = 20_000  # Draws x rows. The quadrature's arrays are _POINT_COUNT times as large.


def compute_log_likelihood(model: Model, nodes: DrawsByNode) -> FloatArray:
    """Return log p(y[i] | the other outcomes, draw), shape (chains, draws, observed rows)."""
    has_latent_errors = model.spec.outcome_family.has_latent_errors
    compute = _integrate_latent_errors if has_latent_errors else _compute_normal_conditionals
    parts = [compute(case) for case in iterate_case_distributions(model, nodes)]
    return np.hstack(parts).reshape(*nodes["beta"].shape[-2:], -1)


def simulate_predictive_outcomes(model: Model, nodes: DrawsByNode, seed: int = 0) -> FloatArray:
    """Return a study with new errors for each draw, shape (chains, draws, observed rows)."""
    rng = np.random.default_rng(seed)
    parts = [case.simulate_outcomes(rng) for case in iterate_case_distributions(model, nodes)]
    return np.hstack(parts).reshape(*nodes["beta"].shape[-2:], -1)


def _compute_normal_conditionals(case: CaseDistribution) -> FloatArray:
    """Use the tridiagonal precision Q: e[i] given the rest has the error (Q e)[i] / Q[i, i]."""
    errors = case.errors
    innovations = errors.whiten_errors(case.y - case.line)
    # The first row's weight is 0, so nothing wraps around.
    weights = errors.lag_correlation / errors.step_sd
    precision = errors.step_sd**-2 + np.roll(weights**2, -1, axis=1)
    gradient = innovations / errors.step_sd - np.roll(weights * innovations, -1, axis=1)
    return (np.log(precision / (2 * math.pi)) - gradient**2 / precision) / 2


def _select_draws(case: CaseDistribution, draws: slice | IntArray) -> CaseDistribution:
    arrays = case.errors.lag_correlation, case.errors.step_sd, case.errors.stationary_sd
    errors = Ar1Process(*(values[draws] for values in arrays))
    return case._replace(line=case.line[draws], errors=errors, dispersion=case.dispersion[draws])


def _integrate_latent_errors(case: CaseDistribution) -> FloatArray:
    parts, step = [], max(_BLOCK_SIZE // len(case.y), 50)
    for start in range(0, len(case.line), step):
        block = _select_draws(case, slice(start, start + step))
        result, precision, shift = _run_expectation_propagation(block)
        centre, radius, grid_size = _locate_grids(block.errors, precision, shift)
        # EP is exact for independent errors. It also stands where no grid is fine enough.
        is_refined = block.errors.lag_correlation.any(axis=1) & (grid_size <= _GRID_SIZES[-1])
        size_indices = np.searchsorted(_GRID_SIZES, grid_size)
        for index in np.unique(size_indices[is_refined]):
            draws = np.flatnonzero(is_refined & (size_indices == index))
            offsets = np.linspace(-1, 1, _GRID_SIZES[index])[:, None, None]
            grids = centre[draws] + radius[draws] * offsets
            result[draws] = _run_forward_backward(_select_draws(block, draws), grids)
        parts.append(result)
    return np.vstack(parts)


def _locate_grids(
    errors: Ar1Process, precision: FloatArray, shift: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each error's grid centre and radius, and the number of points that each draw needs.

    A grid covers the error's posterior, also with either neighbouring observation left out. Its
    step resolves the error's distribution given its neighbours.
    """
    cavity_mean, cavity_precision = _compute_cavities(errors, precision, shift)
    variance = 1 / (cavity_precision + precision)
    mean = (cavity_precision * cavity_mean + shift) * variance
    # The tridiagonal posterior precision. The first row's weight is 0, so nothing wraps around.
    coupling = errors.lag_correlation / errors.step_sd**2
    diagonal = errors.step_sd**-2 + np.roll(coupling * errors.lag_correlation, -1, 1) + precision
    low, high = (mean + sign * _GRID_RADIUS_SDS * np.sqrt(variance) for sign in (-1, 1))
    for offset, weight in ((1, coupling), (-1, np.roll(coupling, -1, 1))):
        other_variance = np.roll(variance, offset, 1)
        # The regression on the neighbour solves slope = weight * Var(error | neighbour).
        root = np.sqrt(1 + 4 * weight**2 * variance * other_variance)
        slope = 2 * weight * variance / (1 + root)
        centre = mean + slope * np.roll(cavity_mean - mean, offset, 1)
        added_variance = slope**2 * np.roll(1 / cavity_precision - variance, offset, 1)
        radius = _GRID_RADIUS_SDS * np.sqrt(variance + added_variance)
        low, high = np.minimum(low, centre - radius), np.maximum(high, centre + radius)
    step = np.minimum(_GRID_STEP_SDS / np.sqrt(diagonal), _MAX_GRID_STEP)
    return (low + high) / 2, (high - low) / 2, ((high - low) / step).max(axis=1) + 1


def _run_forward_backward(case: CaseDistribution, grids: FloatArray) -> FloatArray:
    """Return log p(y) - log p(y without row i), on `grids` shaped (points, draws, rows)."""
    log_masses = case.family.compute_log_density(
        case.y, case.line + grids, case.size, case.dispersion
    ) + np.log(grids[1] - grids[0])
    log_masses, grids = (np.moveaxis(each, 2, 0).copy() for each in (log_masses, grids))
    weight, sd, row_count = case.errors.lag_correlation.T, case.errors.step_sd.T, len(case.y)
    backward = log_masses.copy()
    for row in range(row_count - 1, 1, -1):
        means = weight[row] * grids[row - 1]
        backward[row - 1] += _convolve_normal(backward[row], grids[row], means, sd[row])
    without_row = np.empty(weight.shape)
    forward = previous = np.zeros((1, len(case.line)))
    for row in range(row_count):
        means = weight[row] * previous
        terms = forward
        if (later := row + 1) < row_count:
            # With no observation, this row's error is integrated out in closed form.
            two_step_sd = np.hypot(weight[later] * sd[row], sd[later])
            terms = _convolve_normal(forward, weight[later] * means, grids[later], two_step_sd)
            terms += backward[later]
        without_row[row] = np.logaddexp.reduce(terms)
        forward = log_masses[row] + _convolve_normal(forward, means, grids[row], sd[row])
        previous = grids[row]
    return (np.logaddexp.reduce(forward) - without_row).T


def _convolve_normal(
    log_masses: FloatArray, sources: FloatArray, targets: FloatArray, sd: FloatArray
) -> FloatArray:
    """Return the log density at `targets` of a normal mixture. Arrays are (points, draws)."""
    scale, offset, origin = sd * math.sqrt(2), log_masses.max(axis=0), targets[0]
    # Single precision is several times as fast, and enough once the values are centred.
    arrays = (sources - origin) / scale, (targets - origin) / scale, log_masses - offset
    means, points, log_weights = (each.astype(np.float32) for each in arrays)
    terms = log_weights[:, None] - np.square(means[:, None] - points)
    terms -= (largest := terms.max(axis=0))
    total = np.exp(np.maximum(terms, -30, out=terms), out=terms).sum(axis=0)
    return offset + largest + np.log(total / (scale * math.sqrt(math.pi)))


def _run_expectation_propagation(
    case: CaseDistribution,
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Replace each count by a normal site in its error e, ``exp(shift * e - precision * e^2 / 2)``.

    Return the approximate pointwise log likelihood, `precision` and `shift`.
    The sites start at the empirical link with the likelihood's curvature there. The quadrature
    follows cavity x site, so it stays accurate where a large count's likelihood is narrow.
    """
    family, size, zeros = case.family, case.size, np.zeros(len(case.y))
    log_density = partial(family.compute_log_density, case.y, size=size, dispersion=case.dispersion)
    link = family.build_direct_jags_likelihood(case.y, size, zeros, zeros + 1, {}).response
    low, middle, high = (log_density(link + k * _CURVATURE_STEP) for k in (-1, 0, 1))
    precision = np.maximum(2 * middle - low - high, 0) / _CURVATURE_STEP**2 + 0 * case.line
    shift = precision * (link - case.line)

    points, weights = np.polynomial.hermite_e.hermegauss(_POINT_COUNT)
    log_weights = (np.log(weights / weights.sum()) + points**2 / 2)[:, None, None]
    result = np.zeros(case.line.shape)
    for _ in range(_MAX_SWEEPS):
        cavity_mean, cavity_precision = _compute_cavities(case.errors, precision, shift)
        sd = (cavity_precision + precision) ** -0.5
        centre = (cavity_precision * cavity_mean + shift) * sd**2
        error = centre + sd * points[:, None, None]
        terms = log_density(case.line + error) + log_weights
        terms -= cavity_precision / 2 * (error - cavity_mean) ** 2
        largest = terms.max(axis=0)
        masses = np.exp(terms - largest)
        total, first, second = np.tensordot(points ** np.arange(3)[:, None], masses, 1)
        previous, result = result, largest + np.log(total * sd * np.sqrt(cavity_precision))
        if np.abs(result - previous).max() < _LOG_DENSITY_TOLERANCE:
            break
        # The bound keeps the variance positive if all the mass is at one point.
        variance = sd**2 * np.maximum(second / total - (first / total) ** 2, 0.1)
        precision = np.maximum(1 / variance - cavity_precision, 0)
        mean = centre + sd * first / total
        shift = mean * (cavity_precision + precision) - cavity_precision * cavity_mean
    return result, precision, shift


def _compute_cavities(
    errors: Ar1Process, precision: FloatArray, shift: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return each error's mean and precision given the other rows' sites: a Kalman smoother."""
    weight, noise, precision, shift = (
        errors.lag_correlation.T,
        errors.step_sd.T**2,
        precision.T,
        shift.T,
    )
    mean, variance, later_precision, later_shift = np.zeros((4, *weight.shape))
    filtered_mean = filtered_variance = 0.0
    for row in range(len(weight)):
        mean[row] = weight[row] * filtered_mean
        variance[row] = weight[row] ** 2 * filtered_variance + noise[row]
        gain = 1 / (1 + variance[row] * precision[row])
        filtered_mean = gain * (mean[row] + variance[row] * shift[row])
        filtered_variance = gain * variance[row]
    for row in range(len(weight) - 1, 0, -1):
        total = later_precision[row] + precision[row]
        gain = weight[row] / (1 + noise[row] * total)
        later_precision[row - 1] = gain * weight[row] * total
        later_shift[row - 1] = gain * (later_shift[row] + shift[row])
    cavity_precision = 1 / variance + later_precision
    return ((mean / variance + later_shift) / cavity_precision).T, cavity_precision.T
