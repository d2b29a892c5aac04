"""The between-case standardised mean difference, by the method of moments or by REML.

Hedges, Pustejovsky & Shadish (2013) give the moment estimator for multiple baselines and (2012) for
reversals, without trends. Pustejovsky, Hedges & Shadish (2014) give the REML one, which may have
them. All assume one effect for all cases, random case intercepts and AR(1) errors.
"""

from dataclasses import dataclass, replace
from math import nan

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray, split_groups
from bridge.data.study import Study
from bridge.effect_sizes.indices import CONFIDENCE, MAX_SERIES_LENGTH, compute_hedges_correction
from bridge.effect_sizes.reml import MAX_PHI, fit_random_intercepts

MAX_REML_SERIES_LENGTH = 1_000


@dataclass(frozen=True)
class BetweenCaseSmd:
    """Treatment minus baseline, whichever direction is the better. NaN is undefined.

    Attributes
    ----------
    unadjusted
        The mean difference over the SD across cases, before the correction for small samples.
    phi, icc
        The errors' autocorrelation, and the share of the variance that lies between cases.
    """

    phase_a: str
    phase_b: str
    method: str
    cases: int
    n_obs: int
    estimate: float = nan
    se: float = nan
    lower: float = nan
    upper: float = nan
    df: float = nan
    unadjusted: float = nan
    mean_difference: float = nan
    total_variance: float = nan
    phi: float = nan
    icc: float = nan
    note: str = ""


@dataclass(frozen=True, eq=False)
class _Series:
    """The observations for one treatment, with cases and phases numbered from 0."""

    case: IntArray
    phase: IntArray
    treated: BoolArray
    time: IntArray
    outcome: FloatArray


class _UndefinedError(Exception):
    """The estimator is undefined for the reason in the message."""


def compute_between_case_smd(
    study: Study, treatment: int = 1, reml: bool = False, follow_up: int | None = None
) -> BetweenCaseSmd:
    """Compare condition `treatment` with the baseline, in the cases that have both.

    `follow_up` implies `reml`, adds trends, and takes the effect at that session of the treatment.
    """
    observed = ~np.isnan(study.outcome)
    cases = np.unique(study.case[observed & (study.condition == treatment)])
    rows = observed & np.isin(study.case, cases) & np.isin(study.condition, [0, treatment])
    is_reversal, treated = study.design == "reversal", study.condition[rows] > 0
    labels = study.conditions[0], study.conditions[treatment]
    method = "reversal" if is_reversal else "multiple-baseline"
    if reml := reml or follow_up is not None:
        method = "reml" if follow_up is None else "reml-trends"
    result = BetweenCaseSmd(*labels, method, len(cases), int(rows.sum()))
    try:
        if study.design == "alternating-treatments" and not reml:
            raise _UndefinedError("there is no moment estimator for alternating treatments")
        if len(cases) < 3:
            raise _UndefinedError("it needs three cases with both conditions")
        if study.case_direction is not None and np.ptp(study.case_direction[cases]):
            raise _UndefinedError("the cases improve in opposite directions")
        case = np.searchsorted(cases, study.case[rows])
        phase = np.unique_inverse(study.phase[rows])[1] if is_reversal else 2 * case + treated
        time = _compute_occasions(study.session[rows], case, study.spacing)
        series = _Series(case, phase, treated, time, study.outcome[rows])
        if follow_up is not None:
            return _estimate_follow_up_smd(result, series, study, rows, follow_up)
        if reml:
            design = np.c_[np.ones(len(case)), treated]
            return _estimate_reml_smd(result, series, design, np.array([0.0, 1.0]))
        return _estimate_smd(result, series, is_reversal)
    except _UndefinedError as reason:
        return replace(result, note=f"Undefined: {reason}.")


def _compute_occasions(session: FloatArray, case: IntArray, spacing: float) -> IntArray:
    """Return integer times shared by the cases, which sessions read off a graph are not."""
    steps = np.rint(session / (1 if 0.75 < spacing < 1e6 else spacing))
    time = (steps - steps.min()).astype(np.int64)
    if ((np.diff(time) == 0) & (np.diff(case) == 0)).any():
        raise _UndefinedError("the sessions do not fall on common occasions")
    return time // np.gcd.reduce(time)


def _estimate_smd(result: BetweenCaseSmd, series: _Series, is_reversal: bool) -> BetweenCaseSmd:
    if np.bincount(series.case).max() > MAX_SERIES_LENGTH:
        raise _UndefinedError(f"a case has more than {MAX_SERIES_LENGTH:,} observations")
    pair, contrast = _pair_phases(series)
    if is_reversal:
        # Cases are compared at the same index of the same phase, where all of them have one.
        occasion = np.arange(len(series.phase)) - np.searchsorted(series.phase, series.phase)
        group = _number_groups([pair, series.treated, occasion], result.cases)
    else:
        occasion = series.time
        group = _number_groups([series.treated, series.time], 2)
    is_grouped = group >= 0
    residual_df = is_grouped.sum() - group.max() - 1
    variance = float(
        (_centre_groups(series.outcome[is_grouped], group[is_grouped]) ** 2).sum() / residual_df
    )
    if np.sqrt(variance) <= 1e-14 * np.abs(series.outcome).max():
        raise _UndefinedError("the cases do not differ at any session")
    difference = float(contrast @ series.outcome)
    unadjusted = difference / np.sqrt(variance)
    result = replace(
        result, mean_difference=difference, total_variance=variance, unadjusted=unadjusted
    )
    try:
        phi, within = _estimate_errors(
            series, series.phase if is_reversal else series.case, occasion
        )
    except _UndefinedError as reason:
        return replace(result, note=f"Only the unadjusted value is defined: {reason}.")
    icc = max(0.0, 1 - within / variance)
    theta_squared, trace = _compute_moments(series, contrast, group, phi, icc)
    result = replace(result, df=float(residual_df**2 / trace), phi=phi, icc=icc)
    return _correct_estimate(result, theta_squared)


def _estimate_follow_up_smd(
    result: BetweenCaseSmd, series: _Series, study: Study, rows: BoolArray, follow_up: int
) -> BetweenCaseSmd:
    """Add a baseline trend and a change in trend, and take the effect at session `follow_up`."""
    if (series.treated[:-1] & ~series.treated[1:] & (np.diff(series.case) == 0)).any():
        raise _UndefinedError("a follow-up needs cases that never return to baseline")
    # A treatment starts at its first session, whether or not that has an outcome.
    is_treatment = study.condition == study.condition[rows].max()
    starts = np.full(len(study.cases), np.inf)
    np.minimum.at(starts, study.case[is_treatment], study.session[is_treatment])
    session = study.session[rows]
    elapsed = series.treated * (session - starts[study.case[rows]]) / study.spacing
    trend = (session - session.mean()) / study.spacing
    design = np.c_[np.ones(len(session)), trend, series.treated, elapsed]
    result = _estimate_reml_smd(result, series, design, np.array([0, 0, 1, follow_up - 1.0]))
    if follow_up - 1 > elapsed.max() + 0.5:
        note = (
            f"Extrapolated: no case was observed after treatment session {elapsed.max() + 1:.0f}."
        )
        return replace(result, note=f"{result.note} {note}".strip())
    return result


def _estimate_reml_smd(
    result: BetweenCaseSmd, series: _Series, design: FloatArray, contrast: FloatArray
) -> BetweenCaseSmd:
    if np.bincount(series.case).max() > MAX_REML_SERIES_LENGTH:
        raise _UndefinedError(f"a case has more than {MAX_REML_SERIES_LENGTH:,} observations")
    within = np.column_stack([_centre_groups(column, series.case) for column in design.T[1:]])
    outcome = _centre_groups(series.outcome, series.case)
    coefficients, _, rank, _ = np.linalg.lstsq(within, outcome)
    if rank < within.shape[1] or len(outcome) < result.cases + design.shape[1] + 1:
        raise _UndefinedError("the phases are too short for the model")
    if (outcome - within @ coefficients).std() <= 1e-12 * np.abs(series.outcome).max():
        raise _UndefinedError("the model leaves no variation within cases")
    fit = fit_random_intercepts(design, series.outcome, series.case, series.time)
    if abs(fit.phi) >= MAX_PHI:
        raise _UndefinedError(f"the autocorrelation comes to {fit.phi:.2f}")
    difference, variance = float(contrast @ fit.coefficients), fit.total_variance
    result = replace(result, mean_difference=difference, total_variance=variance)
    result = replace(result, unadjusted=difference / variance**0.5, df=fit.df)
    if fit.df <= 1:
        return replace(result, note="Only the unadjusted value is defined: df is at most 1.")
    theta_squared = float(contrast @ fit.covariance @ contrast) / variance
    return _correct_estimate(replace(result, phi=fit.phi, icc=fit.icc), theta_squared)


def _correct_estimate(result: BetweenCaseSmd, theta_squared: float) -> BetweenCaseSmd:
    """Add the estimate and interval. `theta_squared` is var(mean_difference) / total_variance."""
    from scipy.special import stdtrit

    df = result.df
    factor = compute_hedges_correction(df)
    value = factor * result.unadjusted
    result = replace(result, estimate=value)
    if df <= 2:
        return replace(result, note="No standard error: it needs over 2 degrees of freedom.")
    inflation = df / (df - 2)
    se = factor * np.sqrt(theta_squared * inflation + value**2 * (inflation - 1 / factor**2))
    margin = stdtrit(df, (1 + CONFIDENCE) / 2) * se
    return replace(result, se=se, lower=value - margin, upper=value + margin)


def _pair_phases(series: _Series) -> tuple[IntArray, FloatArray]:
    """Return each row's pair of phases within its case, and the weights of the mean difference.

    A pair is a baseline and the treatment that follows it or, in a BA case, comes before it.
    """
    _, first, size = np.unique(series.phase, return_index=True, return_counts=True)
    pair, paired = np.zeros(len(first), dtype=np.int64), np.zeros(len(first), dtype=bool)
    treated = series.treated[first]
    for phases in split_groups(series.case[first]):
        switch = np.diff(treated[phases].astype(int))
        ends_pair = switch > 0 if (switch > 0).any() else switch < 0
        paired[phases] = np.r_[ends_pair, False] | np.r_[False, ends_pair]
        # Counted from the first pair, so that BAB and ABAB cases are compared in like phases.
        count = np.r_[0, np.cumsum(~ends_pair)]
        pair[phases] = count - count[np.argmax(ends_pair)]
    weight = np.where(treated, 1, -1) * paired / size / (paired.sum() / 2)
    return pair[series.phase], weight[series.phase]


def _number_groups(keys: list[np.ndarray], min_size: int) -> IntArray:
    """Number the groups of rows with equal keys; -1 for groups of fewer than `min_size` cases."""
    _, group, size = np.unique(np.c_[*keys], axis=0, return_inverse=True, return_counts=True)
    is_large = size >= min_size
    if not is_large.any():
        raise _UndefinedError("the cases are never observed at the same time in the same condition")
    if is_large.sum() > MAX_SERIES_LENGTH:
        raise _UndefinedError(f"there are more than {MAX_SERIES_LENGTH:,} occasions")
    return np.where(is_large, np.cumsum(is_large) - 1, -1)[group.ravel()]


def _centre_groups(values: FloatArray, group: IntArray) -> FloatArray:
    return values - (np.bincount(group, values) / np.bincount(group))[group]


def _build_ar1_correlation(phi: float, time: IntArray) -> FloatArray:
    return phi ** np.abs(time[:, None] - time)


def _estimate_errors(series: _Series, run: IntArray, occasion: IntArray) -> tuple[float, float]:
    """Return the bias-corrected pooled Yule-Walker autocorrelation and within-case variance."""
    residual = _centre_groups(series.outcome, series.phase)
    squares, size = residual @ residual, np.bincount(series.phase)
    if np.sqrt(squares / len(residual)) <= 1e-14 * np.abs(series.outcome).max():
        raise _UndefinedError("the outcome does not vary within any phase")
    products = (residual[1:] * residual[:-1])[np.diff(run) == 0].sum()
    phi = float(products / squares + (1 - 1 / size).sum() / (size - 1).sum())
    if abs(phi) >= 1:
        raise _UndefinedError(f"the autocorrelation comes to {phi:.2f}, as under a strong trend")
    phases = split_groups(series.phase)
    mean_df = sum(_build_ar1_correlation(phi, occasion[rows]).sum() / len(rows) for rows in phases)
    return phi, float(squares / (len(residual) - mean_df))


def _compute_moments(
    series: _Series, contrast: FloatArray, group: IntArray, phi: float, icc: float
) -> tuple[float, float]:
    """Return c'Vc and tr(AVAV), for the correlations V and the group-centring matrix A = I - P.

    V has a block for each case and a group has at most one row of a case, so each term of
    tr(VV) - 2 tr(PVV) + tr(PVPV) is a sum over cases, and no matrix of all rows is needed.
    """
    size = np.bincount(group[group >= 0])
    between = np.zeros((len(size), len(size)))
    theta_squared = trace = 0.0
    for rows in split_groups(series.case):
        block = icc + (1 - icc) * _build_ar1_correlation(phi, series.time[rows])
        theta_squared += float(contrast[rows] @ block @ contrast[rows])
        is_grouped = group[rows] >= 0
        block, member = block[np.ix_(is_grouped, is_grouped)], group[rows][is_grouped]
        trace += float((block**2).sum(axis=1) @ (1 - 2 / size[member]))
        between[np.ix_(member, member)] += block
    return theta_squared, trace + float((between**2 / np.outer(size, size)).sum())
