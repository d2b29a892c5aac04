"""A fitted model against its own data: fitted lines and posterior predictive checks.

A check fails only if the discrepancy is both improbable under the model and large, because a long
study detects every slight departure and a report holds several checks.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray, IntArray
from bridge.models.autoregression import Ar1Process
from bridge.models.design_matrix import build_design_matrix
from bridge.models.families.base import OutcomeFamily
from bridge.models.line_shape import compute_shape_ratio
from bridge.models.model import Model
from bridge.models.model_space import find_treatment_terms

# Long studies use fewer draws, so that the checks' time and memory stay bounded.
_MAX_ELEMENTS, _MIN_DRAWS, _MAX_DRAWS = 1_000_000, 200, 1000
_SIGNIFICANCE_LEVEL, _MAX_OUT_OF_BOUNDS_SHARE = 0.01, 0.05
# Once a check has failed, less evidence is needed to attribute that to a possible cause.
_CAUSE_SIGNIFICANCE_LEVEL = 0.05
# Points digitised from a graph miss its floor or ceiling by up to this share of their range.
_DIGITISING_ERROR = 0.01


@dataclass(frozen=True, eq=False)
class FittedLines:
    """The posterior mean at each row of the study, with and without treatment.

    Counts are per trial or per unit of exposure, at a session whose latent error is 0.
    `baseline`, shape (3, rows), is the fitted line less the effect's 97.5% quantile, mean and 2.5%
    quantile, so that band contains the fitted line just where the effect's interval contains 0. A
    band for each line would mislead, since much of their uncertainty is shared and cancels.
    """

    fitted: FloatArray
    baseline: FloatArray


@dataclass(frozen=True, eq=False)
class ReplicatedData:
    """One data set from the fitted model for each posterior draw, shape (draws, observed rows).

    The residuals are those of the observed and of the replicated outcomes under the same draw, as
    in Gelman, Meng and Stern's (1996) realised discrepancies. A normal outcome's are whitened.
    Counts have Pearson residuals, which keep the latent error's autocorrelation.
    `unwhitened_residuals` stacks the observed and the replicated ones, scaled but not whitened.
    """

    outcomes: FloatArray
    residuals: FloatArray
    replicated_residuals: FloatArray
    unwhitened_residuals: FloatArray


class PredictiveCheck(NamedTuple):
    """A statistic of the data, and the centre and 95% range of its replicates.

    `p_value` is the share of replicates at least as extreme, in the upper tail if `is_high`.
    `bounds` are the outcome's floor and ceiling, for the check named "out_of_bounds".
    """

    name: str
    observed: float
    expected: float
    low: float
    high: float
    p_value: float
    failed: bool
    is_high: bool = True
    bounds: tuple[float, float] | None = None


def compute_fitted_lines(model: Model, nodes: DrawsByNode) -> FittedLines:
    """Return the fitted line and the projected baseline at every row, missing outcomes included."""
    study, design, parts = model.study, model.design_matrix, []
    if model.space:
        values = model.space.values
        effect_values = values * find_treatment_terms(study, design)
    else:
        untreated_study = replace(study, condition=np.zeros_like(study.condition))
        untreated = build_design_matrix(untreated_study, model.spec)
        values, effect_values = design.values[None], design.values[None].copy()
        columns = [design.term_keys.index(key) for key in untreated.term_keys]
        effect_values[0][:, columns] -= untreated.values
    for rows, draws in _iterate_case_draws(model, _thin_nodes(model, nodes), study.case):
        fitted = draws.compute_lines(values[:, rows]).mean(axis=0)
        effect = draws.compute_lines(effect_values[:, rows]).T
        low, high = np.quantile(effect, [0.025, 0.975], axis=1)
        parts.append([fitted, fitted - high, fitted - effect.mean(axis=1), fitted - low])
    lines = model.spec.outcome_family.invert_link(np.concatenate(parts, axis=1))
    return FittedLines(lines[0], lines[1:])


def simulate_replicates(model: Model, nodes: DrawsByNode, seed: int = 0) -> ReplicatedData:
    """Simulate the study with the same cases and sessions, and new errors."""
    rng, family, parts = np.random.default_rng(seed), model.spec.outcome_family, []
    for case in iterate_case_distributions(model, _thin_nodes(model, nodes)):
        y = case.simulate_outcomes(rng)
        stacked, line, errors = np.stack(np.broadcast_arrays(case.y, y)), case.line, case.errors
        residuals = family.compute_residuals(stacked, line, case.size, case.dispersion, errors)
        unwhitened = (
            residuals if family.has_latent_errors else (stacked - line) / errors.stationary_sd
        )
        parts.append((y, *residuals, unwhitened))
    return ReplicatedData(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))


class CaseDistribution(NamedTuple):
    """A case's observed outcomes `y`, and their distribution under each posterior draw.

    `y` and `size` are shaped (rows,), `line` and `errors` (draws, rows), `dispersion` (draws, 1).
    """

    family: OutcomeFamily
    y: FloatArray
    size: FloatArray
    line: FloatArray
    errors: Ar1Process
    dispersion: FloatArray

    def simulate_outcomes(self, rng: np.random.Generator) -> FloatArray:
        predictor = self.line + self.errors.simulate_errors(rng)
        return self.family.simulate_outcomes(rng, predictor, self.size, self.dispersion)


def iterate_case_distributions(model: Model, nodes: DrawsByNode) -> Iterator[CaseDistribution]:
    """Yield each case's distribution under every draw of `nodes`, chain after chain."""
    study, design, family = model.study, model.design_matrix, model.spec.outcome_family
    is_stationary, sizes = model.spec.variant.has_stationary_errors, study.size_or_ones
    values = model.space.values if model.space else design.values[None]
    for case_slice, draws in _iterate_case_draws(model, nodes, study.case[design.observed_rows]):
        rows, lag = design.observed_rows[case_slice], design.lag[case_slice]
        if model.space:
            lag = np.where((draws.restart == 1) & model.space.is_phase_start[case_slice], 0, lag)
        errors = Ar1Process.from_parameters(lag, draws.sigma, draws.rho, is_stationary)
        errors = errors.scale_errors(draws.sigma_ratio[:, study.condition[rows]])
        line, y = draws.compute_lines(values[:, rows]), study.outcome[rows]
        yield CaseDistribution(family, y, sizes[rows], line, errors, draws.dispersion)


def _thin_nodes(model: Model, nodes: DrawsByNode) -> DrawsByNode:
    """Return evenly spaced draws of `nodes` as one chain, the fewer the longer the study."""
    total = nodes["beta"][0, 0].size
    count = min(max(_MAX_ELEMENTS // len(model.study.case), _MIN_DRAWS), _MAX_DRAWS, total)
    indices = np.arange(count) * total // count
    return {name: v.reshape(*v.shape[:-2], 1, total)[..., indices] for name, v in nodes.items()}


class _CaseDraws(NamedTuple):
    """Draws of a case's parameters, each shaped (draws, 1) unless stated.

    `beta` is (draws, terms), `sigma_ratio` (draws, conditions) and `onset_index` (draws,), from 0.
    """

    beta: FloatArray
    sigma_ratio: FloatArray
    onset_index: IntArray
    sigma: FloatArray
    rho: FloatArray
    dispersion: FloatArray
    restart: FloatArray

    def compute_lines(self, values: FloatArray) -> FloatArray:
        """Return each draw's line, (draws, rows), from `values` shaped (onsets, rows, terms)."""
        lines = np.empty((len(self.beta), values.shape[1]))
        for index in np.unique(self.onset_index):
            is_selected = self.onset_index == index
            lines[is_selected] = self.beta[is_selected] @ values[index].T
        return lines


def _iterate_case_draws(
    model: Model, nodes: DrawsByNode, case: IntArray
) -> Iterator[tuple[slice, _CaseDraws]]:
    """Yield each case's slice of `case`, and the draws of its parameters."""
    study, draw_count = model.study, nodes["beta"][0, 0].size

    def select_draws(name: str, default: float, width: int = 1) -> FloatArray:
        """Return the node `name`, which the cases may share, shaped (cases, draws, `width`)."""
        shape = len(study.cases), draw_count, width
        if name not in nodes:
            return np.broadcast_to(default, shape)
        draws = nodes[name].reshape(-1, width, draw_count)
        return np.broadcast_to(draws.swapaxes(1, 2), shape)

    beta = select_draws("beta", 0.0, len(model.design_matrix.term_keys))
    ratios = select_draws("sigma_ratio", 1.0, len(study.conditions) - 1)
    onset_index = select_draws("onset_index", 1.0)[..., 0].astype(np.int64) - 1
    scalars = [select_draws(name, 0.0) for name in ("sigma", "rho", "dispersion", "restart")]
    for index in range(len(study.cases)):
        rows = slice(*np.searchsorted(case, [index, index + 1]))
        ratio = np.insert(ratios[index], 0, 1.0, axis=1)
        yield rows, _CaseDraws(beta[index], ratio, onset_index[index], *(s[index] for s in scalars))


def compute_residual_autocorrelation(model: Model, values: FloatArray, max_lag: int) -> FloatArray:
    """Return the autocorrelation of residuals, pooled over cases, shape (draws, `max_lag`).

    Lags count sessions from 1, skipped ones included. A lag with no pair of observations is NaN.
    """
    steps = model.design_matrix.lag
    # Series are set far enough apart that no pair spans two of them.
    time = np.cumsum(np.where(steps == 0, max_lag + 1, steps))
    centred = values - values.mean(axis=1, keepdims=True)
    total = np.maximum(np.einsum("ij,ij->i", centred, centred), np.finfo(float).tiny)
    result = np.full((len(values), max_lag), np.nan)
    for lag in range(1, max_lag + 1):
        _, first, second = np.intersect1d(time + lag, time, True, return_indices=True)
        if first.size:
            result[:, lag - 1] = (
                np.einsum("ij,ij->i", centred[:, first], centred[:, second]) / total
            )
    return result


def summarise_replicates(observed: FloatArray, replicated: FloatArray) -> FloatArray:
    """Return the median of `observed` and the 95% range of `replicated` over axis 0, stacked."""
    return np.array([np.median(observed, axis=0), *np.quantile(replicated, [0.025, 0.975], axis=0)])


def summarise_order_statistics(
    observed: FloatArray, replicated: FloatArray, max_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the levels of up to `max_count` quantiles, and `summarise_replicates` of them."""
    size = observed.shape[1]
    ranks = np.unique(np.linspace(0, size - 1, max_count).round().astype(int))
    quantiles = (np.sort(values, axis=1)[:, ranks] for values in (observed, replicated))
    return (ranks + 0.5) / size, summarise_replicates(*quantiles)


def _compute_moment(model: Model, residuals: FloatArray, order: int) -> FloatArray:
    """Return a standardised moment, after equalising the SDs of baseline and treatment."""
    treated = model.study.condition[model.design_matrix.observed_rows] > 0
    centred = residuals.copy()
    for columns in filter(np.any, (treated, ~treated)):
        centred[:, columns] /= _compute_rms(residuals[:, columns])[:, None]
    centred -= centred.mean(axis=1, keepdims=True)
    squares = centred * centred
    powers = squares * (centred if order == 3 else squares)
    return powers.mean(axis=1) / (squares.mean(axis=1) + 1e-300) ** (order / 2)


def _compute_rms(residuals: FloatArray) -> FloatArray:
    return np.sqrt(np.mean(residuals * residuals, axis=1)) + 1e-12


def _compute_pearson_sd(model: Model, residuals: FloatArray) -> FloatArray | None:
    return _compute_rms(residuals) if model.spec.outcome_family.has_latent_errors else None


def _compute_phase_sd_ratio(model: Model, residuals: FloatArray) -> FloatArray | None:
    treated = model.study.condition[model.design_matrix.observed_rows] > 0
    if min(treated.sum(), (~treated).sum()) < 3 or model.spec.outcome_family.has_latent_errors:
        return None
    return _compute_rms(residuals[:, treated]) / _compute_rms(residuals[:, ~treated])


def _compute_case_sd_ratio(model: Model, residuals: FloatArray) -> FloatArray | None:
    if model.spec.structure.pooling != "homogeneous" or model.spec.outcome_family.has_latent_errors:
        return None
    starts = np.flatnonzero(np.diff(model.study.case[model.design_matrix.observed_rows])) + 1
    sds = [_compute_rms(values) for values in np.split(residuals, starts, axis=1)]
    return np.exp(np.log(sds).std(axis=0))


def _compute_first_autocorrelation(model: Model, residuals: FloatArray) -> FloatArray | None:
    values = compute_residual_autocorrelation(model, residuals, 1)[:, 0]
    return None if np.isnan(values).all() else values


def _compute_extreme_share(model: Model, outcomes: FloatArray, sign: int) -> FloatArray:
    """Return the share of each data set at its own minimum (`sign` 1) or maximum (-1)."""
    rows, family = model.design_matrix.observed_rows, model.spec.outcome_family
    factor = sign * family.build_outcome_scale(model.study).outcome_factor[rows]
    y, values = model.study.outcome[rows] * factor, outcomes * factor
    if not family.has_latent_errors:
        # Whole-number scores tie by rounding alone, so replicates are rounded like the data.
        resolution = _estimate_resolution(y)
        values = np.round((values - y.min()) / resolution) * resolution
    is_extreme = values <= values.min(axis=1, keepdims=True) + _DIGITISING_ERROR * np.ptp(y)
    return np.where(is_extreme.sum(axis=1) >= 3, is_extreme.mean(axis=1), 0.0)


def _estimate_resolution(outcomes: FloatArray) -> float:
    steps = np.diff(np.unique(outcomes))
    return float(np.quantile(steps, 0.5, method="lower")) if steps.size else 1.0


class _CheckRule(NamedTuple):
    """A statistic, which is None where it does not apply, and the least discrepancy that fails."""

    compute_statistic: Callable[[Model, FloatArray], FloatArray | None]
    threshold: float
    is_two_sided: bool = True
    is_ratio: bool = False
    source: Literal["residuals", "unwhitened", "outcomes"] = "residuals"


_RULES = {
    "floor": _CheckRule(partial(_compute_extreme_share, sign=1), 0.1, False, source="outcomes"),
    "ceiling": _CheckRule(partial(_compute_extreme_share, sign=-1), 0.1, False, source="outcomes"),
    "skewness": _CheckRule(partial(_compute_moment, order=3), 0.5),
    "kurtosis": _CheckRule(partial(_compute_moment, order=4), 1.5, is_two_sided=False),
    "pearson_sd": _CheckRule(_compute_pearson_sd, np.log(1.25), is_ratio=True),
    "phase_sd": _CheckRule(_compute_phase_sd_ratio, np.log(1.5), is_ratio=True),
    "case_sd": _CheckRule(_compute_case_sd_ratio, np.log(1.2), is_two_sided=False, is_ratio=True),
    "autocorrelation": _CheckRule(_compute_first_autocorrelation, 0.15),
    "shape": _CheckRule(compute_shape_ratio, np.log(1.25), False, True, source="unwhitened"),
}
_MOMENT_CHECKS = ("skewness", "kurtosis")
SIDE_EFFECTS = {
    "shape": (
        *_MOMENT_CHECKS,
        *("out_of_bounds", "pearson_sd", "phase_sd", "case_sd", "autocorrelation"),
    ),
    "case_sd": _MOMENT_CHECKS,
}
"""By check: the others that the same misfit can make fail. They come before it in `_RULES`."""


def run_predictive_checks(model: Model, replicates: ReplicatedData) -> list[PredictiveCheck]:
    """Return the result of every check that applies to `model`."""
    y = model.study.outcome[model.design_matrix.observed_rows]
    has_latent_errors = model.spec.outcome_family.has_latent_errors
    checks = [] if has_latent_errors else _check_bounds(y, replicates.outcomes)
    sources = {
        "residuals": (replicates.residuals, replicates.replicated_residuals),
        "unwhitened": tuple(replicates.unwhitened_residuals),
        "outcomes": (y[None], replicates.outcomes),
    }
    for name, rule in _RULES.items():
        realised, replicated = (rule.compute_statistic(model, v) for v in sources[rule.source])
        if realised is None or replicated is None:
            continue
        observed, low, high = summarise_replicates(realised, replicated)
        expected = np.median(replicated)
        excess = np.log(observed / expected) if rule.is_ratio else observed - expected
        is_high = bool(excess >= 0 or not rule.is_two_sided)
        p = float(np.mean(replicated >= realised if is_high else replicated <= realised))
        has_side_effect = any(c.failed and c.name in SIDE_EFFECTS.get(name, ()) for c in checks)
        level = _CAUSE_SIGNIFICANCE_LEVEL if has_side_effect else _SIGNIFICANCE_LEVEL
        failed = bool(p < level and (excess if is_high else -excess) >= rule.threshold)
        checks.append(PredictiveCheck(name, observed, expected, low, high, p, failed, is_high))
    return checks


def _check_bounds(y: FloatArray, outcomes: FloatArray) -> list[PredictiveCheck]:
    """Check the share of `outcomes` past a floor of 0 or a ceiling of 1 or 100, if `y` has one."""
    tolerance, y = _DIGITISING_ERROR * float(np.ptp(y)), np.sort(y)
    floor = 0 if np.abs(y[:2]).max() <= tolerance else -np.inf
    ceilings = (bound for bound in (1, 100) if np.abs(y[-2:] - bound).max() <= tolerance)
    bounds = floor, next(ceilings, np.inf) if y[0] >= -tolerance else np.inf
    if np.isinf(bounds).all():
        return []
    margin = max(_estimate_resolution(y) / 2, tolerance)
    shares = np.mean((outcomes < bounds[0] - margin) | (outcomes > bounds[1] + margin), axis=1)
    low, high = np.quantile(shares, [0.025, 0.975])
    mean, p = shares.mean(), np.mean(shares == 0)
    failed = bool(mean > _MAX_OUT_OF_BOUNDS_SHARE)
    return [PredictiveCheck("out_of_bounds", 0.0, mean, low, high, p, failed, False, bounds)]
