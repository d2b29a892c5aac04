"""Fit the joint kernels' coordinates to warm-up draws: their centring, and their metric."""

from typing import NamedTuple

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.kernels.geometry import MAX_RANK

_PRINCIPAL_AXIS_COUNT = 20
_MIN_VARIANCE_RATIO = 2.0  # An axis that is nearer to the diagonal metric is not worth its cost.
_RIDGE, _MAX_MAGNITUDE = 1e-7, 1e15
DISTANT_KNOT = 100.0
"""A knot with which `warp_values` only shifts any plausible value."""
_KNOT_OFFSETS = np.array([1.0, 0.0, -1.0])
_MIN_WARP_GAIN = 0.05  # In log likelihood per draw.
_PRECISION_RATIOS = np.geomspace(1 / 27, 243, 9)
_SHIFT_PENALTY = 2.0  # Akaike's, for one parameter.


class Metric(NamedTuple):
    """The covariance is S (I + U diag(variances - 1) U') S, for S = diag(scale) and U' = axes."""

    mean: FloatArray
    scale: FloatArray
    axes: FloatArray
    variances: FloatArray


def _raise_matrix(matrix: FloatArray, exponent: float) -> FloatArray:
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 1e-30) ** exponent @ vectors.T


def _replace_invalid(scale: FloatArray) -> FloatArray:
    return np.where(np.isfinite(scale) & (scale > 0), scale, 1.0)


def fit_covariance(points: FloatArray) -> Metric:
    """Fit the full covariance of `points`, shape (draws, size), for a size up to MAX_RANK."""
    mean, scale = points.mean(axis=0), _replace_invalid(points.std(axis=0))
    standardised = np.nan_to_num((points - mean) / scale)
    variances, vectors = np.linalg.eigh(standardised.T @ standardised / len(points))
    return Metric(mean, scale, vectors.T, np.maximum(variances, 1e-12))


def _find_principal_axes(rows: FloatArray) -> FloatArray:
    """Return rows that nearly span the directions in which `rows` vary most."""
    axes = rows[:: len(rows) // _PRINCIPAL_AXIS_COUNT + 1].T
    for _ in range(3):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes.T


@np.errstate(all="ignore")
def fit_fisher_metric(
    points: FloatArray,
    gradients: FloatArray,
    max_rank: int,
    hessian_rows: tuple[IntArray, FloatArray] | None,
) -> Metric:
    """Fit to draws and their gradients, each of shape (chains, draws, size).

    The metric M solves M cov(gradients) M = cov(points), which is exact for a normal density from
    few draws (Seyboldt, Carlson and Carpenter, nutpie's Fisher-divergence adaptation). If positions
    and their `hessian_rows` are given, it is fitted in their span and that of the principal axes.
    """
    size, mean = points.shape[-1], points.mean(axis=(0, 1))
    if not np.ptp(points, axis=1).any():
        # No chain has moved. A steep gradient still shows that a coordinate needs short steps.
        scale = _replace_invalid(np.maximum(abs(gradients).mean(axis=(0, 1)), 1) ** -0.5)
        return Metric(mean, scale, np.empty((0, size)), np.empty(0))
    x, g = (
        (each - each.mean(axis=1, keepdims=True)).reshape(-1, size) for each in (points, gradients)
    )
    scale = _replace_invalid(np.sqrt(x.std(axis=0) / g.std(axis=0)))
    x, g = np.nan_to_num(x / scale), np.nan_to_num(g * scale)
    if not max(abs(x).max(), abs(g).max()) < _MAX_MAGNITUDE:
        return Metric(mean, scale, np.empty((0, size)), np.empty(0))
    if hessian_rows:
        positions, rows = hessian_rows
        unit_axes = np.arange(size) == positions[:, None]
        spans = [unit_axes, rows * scale, _find_principal_axes(x), _find_principal_axes(g)]
        basis = np.linalg.qr(
            np.nan_to_num(np.vstack(spans)).clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE).T
        )[0]
    else:
        basis = np.eye(size)
    x, g = x @ basis, g @ basis
    is_determined = len(x) > 2 * x.shape[1]
    ridge = np.eye(x.shape[1]) * (_RIDGE if is_determined else 0.05 * np.sqrt(x.var() * g.var()))
    x_covariance, g_covariance = (each.T @ each / len(each) + ridge for each in (x, g))
    root, inverse_root = _raise_matrix(g_covariance, 0.5), _raise_matrix(g_covariance, -0.5)
    matrix = inverse_root @ _raise_matrix(root @ x_covariance @ root, 0.5) @ inverse_root
    variances, vectors = np.linalg.eigh(matrix)
    variances = np.clip(variances, 1e-8, 1e8)
    distances = abs(np.log(variances))
    kept = np.argsort(-distances)[
        : min(max_rank, MAX_RANK, (distances > np.log(_MIN_VARIANCE_RATIO)).sum())
    ]
    return Metric(mean, scale, (basis @ vectors[:, kept]).T, variances[kept])


class EffectDraws(NamedTuple):
    """Arrays of shape (draws, effects). `gradients` are those of the log posterior."""

    values: FloatArray
    prior_locations: FloatArray
    prior_precisions: FloatArray
    gradients: FloatArray


@np.errstate(all="ignore")
def fit_centring(draws: EffectDraws, pools: IntArray) -> tuple[FloatArray, FloatArray]:
    """Fit the likelihood of each random effect as a normal of precision k and mean h / k.

    Given its prior's location m and precision t, the effect is then near (t m + h) / (t + k), with
    the precision t + k. Standardising by those is non-centring at k = 0 and centring at a large k.
    Return k for each of `pools`, and h for each effect, from the candidate that fits `draws` best.
    """
    values, locations, priors, _ = draws
    typical = _replace_invalid(
        np.exp(np.bincount(pools, np.log(priors).mean(axis=0)) / np.bincount(pools))
    )
    candidates: list[tuple[FloatArray, FloatArray | None]] = [(0 * typical, np.zeros(len(pools)))]
    candidates += [_regress_scores(draws, pools), *((r * typical, None) for r in _PRECISION_RATIOS)]
    losses, shifts = [], []
    for precision, shift in candidates:
        variance, penalty = 1 / (priors + precision[pools]), 0.0
        offsets = values - priors * locations * variance
        if shift is None:  # Fitted to the same draws that judge it.
            shift, penalty = (
                offsets.sum(axis=0) / variance.sum(axis=0),
                _SHIFT_PENALTY / len(values),
            )
        residuals = (offsets - shift * variance) / np.sqrt(variance)
        log_variances = np.log(residuals.var(axis=0)) + np.log(variance).mean(axis=0)
        losses.append(np.bincount(pools, log_variances + penalty))
        shifts.append(shift)
    best = np.nan_to_num(losses, nan=np.inf).argmin(axis=0)
    precisions = np.array([precision for precision, _ in candidates])[best, np.arange(len(best))]
    shift = np.array(shifts)[best[pools], np.arange(len(pools))]
    return precisions, np.nan_to_num(shift, posinf=0, neginf=0)


def _regress_scores(draws: EffectDraws, pools: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return k and h from the log likelihood's derivative, which is h - k x.

    This is exact from few draws, however narrow the prior, unless other unknowns confound x.
    """
    values, locations, priors, gradients = draws
    scores, deviations = gradients + priors * (values - locations), values - values.mean(axis=0)
    cross, squares = (
        np.bincount(pools, (deviations * x).sum(axis=0)) for x in (scores, deviations)
    )
    precisions = np.where(cross < 0, -cross / squares, np.nan)
    return precisions, (scores + precisions[pools] * values).mean(axis=0)


@np.errstate(all="ignore")
def fit_knots(logs: FloatArray) -> FloatArray:
    """Return the knot of `warp_values` that makes each column of `logs` most nearly normal."""
    candidates = np.median(logs, axis=0) + _KNOT_OFFSETS[:, None]
    candidates = np.vstack([np.full(logs.shape[1], DISTANT_KNOT), candidates])
    softplus = np.exp(logs - candidates[:, None])
    logistic = -np.expm1(-softplus)
    free, slopes = softplus + np.log(logistic), logistic / softplus
    losses = np.log(free.std(axis=1)) + np.log(slopes).mean(axis=1)
    losses[0] -= _MIN_WARP_GAIN
    best = np.where(np.isfinite(losses), losses, np.inf).argmin(axis=0)
    return candidates[best, np.arange(logs.shape[1])]
