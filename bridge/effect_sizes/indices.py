"""Effect sizes of one case, from its baseline `a` and a treatment phase `b`; higher is better."""

from dataclasses import dataclass
from math import nan
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from bridge.arrays import FloatArray, IntArray
from bridge.errors import InputError, Option

SCALES = ("other", "count", "rate", "percentage", "proportion")
CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
MAX_SERIES_LENGTH = 3_000
"""The limit for formulas that are quadratic in a series' length."""


@dataclass(frozen=True)
class EffectSize:
    """An estimate with its uncertainty. NaN is undefined, and `note` gives the reason."""

    value: float = nan
    se: float = nan
    lower: float = nan
    upper: float = nan
    note: str = ""


def _build_normal_estimate(value: float, se: float, note: str = "") -> EffectSize:
    return EffectSize(value, se, value - Z * se, value + Z * se, note)


def compute_hedges_correction(df: float) -> float:
    """Return Hedges' (1981) approximate bias correction for a standardised difference."""
    return 1 - 3 / (4 * df - 1)


_TOO_LONG = EffectSize(note=f"the baseline has more than {MAX_SERIES_LENGTH:,} observations")


def _compute_placements(x: FloatArray, y: FloatArray, tolerance: float) -> tuple[FloatArray, ...]:
    """Return the shares of `y` that are below (ties counting half) and tied with each `x`."""
    y = np.sort(y)
    below_count = np.searchsorted(y, x - tolerance, side="left")
    at_most_count = np.searchsorted(y, x + tolerance, side="right")
    return (below_count + at_most_count) / (2 * len(y)), (at_most_count - below_count) / len(y)


def compute_nap(a: FloatArray, b: FloatArray, tolerance: float = 0.0) -> EffectSize:
    """Return the non-overlap of all pairs (Parker & Vannest 2009), with ties within `tolerance`.

    The standard error is Sen's (1967) unbiased one, kept above zero under complete separation by
    moving NAP half a pair inwards. The interval is Newcombe's (2006) method 5.
    """
    m, n = len(a), len(b)
    by_b, tied = _compute_placements(b, a, tolerance)
    by_a = 1 - _compute_placements(a, b, tolerance)[0]
    value = float(by_b.mean())
    lower, upper = _compute_score_interval(value, m, n)
    if min(m, n) < 2:
        return EffectSize(value, np.nan, lower, upper, "a standard error needs two points a phase")
    pair_variance = value * (1 - value) - tied.mean() / 4
    clipped = np.clip(value, 0.5 / (m * n), 1 - 0.5 / (m * n))
    numerator = clipped * (1 - clipped) + n * by_a.var() + m * by_b.var() - 2 * pair_variance
    return EffectSize(value, float(np.sqrt(max(numerator, 0) / ((m - 1) * (n - 1)))), lower, upper)


def _compute_score_interval(value: float, m: int, n: int) -> tuple[float, float]:
    """Return the two roots in [0, 1] of Newcombe's equation, cleared of its denominators."""
    x: Any = Polynomial([0, 1])
    h = (m + n) / 2 - 1
    variance = x * (1 - x) * (2 + h + (1 + 2 * h) * x * (1 - x)) / (m * n)
    roots = ((x - value) ** 2 * (2 - x) * (1 + x) - Z**2 * variance).roots()
    lower, upper = np.sort(roots[np.argsort(np.abs(roots - 0.5))[:2]].real)
    return 0.0 if value == 0 else float(lower), 1.0 if value == 1 else float(upper)


def compute_tau(a: FloatArray, b: FloatArray, tolerance: float = 0.0) -> EffectSize:
    """Return Tau (Parker, Vannest, Davis & Sauber 2011): NAP on a scale from -1 to 1."""
    nap = compute_nap(a, b, tolerance)
    return EffectSize(2 * nap.value - 1, 2 * nap.se, 2 * nap.lower - 1, 2 * nap.upper - 1, nap.note)


def compute_tau_u(a: FloatArray, b: FloatArray) -> EffectSize:
    """Return Tau minus the baseline's Kendall S per pair between phases (Parker et al. 2011)."""
    if len(a) > MAX_SERIES_LENGTH:
        return _TOO_LONG
    kendall_s = sum(np.sign(a[lag:] - a[:-lag]).sum() for lag in range(1, len(a)))
    nap = _compute_placements(b, a, 0)[0].mean()
    return EffectSize(float(2 * nap - 1 - kendall_s / (len(a) * len(b))))


def compute_tau_bc(
    a: FloatArray, b: FloatArray, index_a: IntArray, index_b: IntArray
) -> EffectSize:
    """Return Tau after removing the baseline's Theil-Sen trend, untested (Tarlow 2017).

    `index_a` and `index_b` are the observations' indices in the series.
    """
    if len(a) > MAX_SERIES_LENGTH:
        return _TOO_LONG
    if len(a) < 2:
        return EffectSize(note="a trend needs two baseline points")
    early, late = np.triu_indices(len(a), 1)
    slope = np.median((a[late] - a[early]) / (index_a[late] - index_a[early]))
    residual_a, residual_b = a - slope * index_a, b - slope * index_b
    # Points on the same line are tied, whichever way the subtraction happened to round.
    tolerance = 1e-12 * max(np.abs(values).max() for values in (a, b, residual_a, residual_b))
    return compute_tau(residual_a, residual_b, tolerance)


def compute_pnd(a: FloatArray, b: FloatArray) -> EffectSize:
    """Return the share of `b` above the maximum of `a` (Scruggs, Mastropieri & Casto 1987)."""
    return EffectSize(float(np.mean(b > a.max())))


def compute_pem(a: FloatArray, b: FloatArray) -> EffectSize:
    """Return the share of `b` above the median of `a`, with ties counting half (Ma 2006)."""
    median = np.median(a, keepdims=True)
    # The mean of two middle points may miss an equal point by a rounding error.
    return EffectSize(float(_compute_placements(b, median, 1e-14 * abs(median[0]))[0].mean()))


@dataclass(frozen=True)
class MeasurementScale:
    """How the outcome was measured, which only the log response ratio needs.

    A percentage or proportion may give a session's `intervals`, and a rate its `minutes`.
    """

    name: str = "other"
    intervals: float | None = None
    minutes: float | None = None

    def __post_init__(self) -> None:
        if self.name not in SCALES:
            raise InputError(f"There is no scale {self.name!r}. Choose from {', '.join(SCALES)}.")
        for keyword, scales in ("intervals", ["percentage", "proportion"]), ("minutes", ["rate"]):
            value = getattr(self, keyword)
            if value is not None and not (self.name in scales and 0 < value < np.inf):
                raise InputError(
                    t"{Option(keyword)} must be a positive number, given with "
                    t"{Option('scale', scales[0])}{''.join(f' or {name}' for name in scales[1:])}."
                )

    @property
    def ceiling(self) -> float | None:
        return {"percentage": 100.0, "proportion": 1.0}.get(self.name)

    @property
    def step(self) -> float:
        """The smallest amount that can be recorded, 1 / D in Pustejovsky (2018); 0 if unknown."""
        if self.ceiling and self.intervals:
            return self.ceiling / self.intervals
        return 1 / self.minutes if self.minutes else float(self.name == "count")


def compute_smd(a: FloatArray, b: FloatArray) -> EffectSize:
    """Return the bias-corrected mean difference over the baseline's SD (Busk & Serlin 1992)."""
    m, n = len(a), len(b)
    if m < 2:
        return EffectSize(note="the baseline's SD needs two points")
    if np.ptp(a) <= 1e-14 * np.abs(a).max() or a.var() == 0:
        return EffectSize(note="the baseline does not vary")
    if m == 2:
        reason = "with two baseline points the formula gives 0 for any data, so do not use it"
        return EffectSize(0.0, 0.0, note=reason)
    factor = compute_hedges_correction(m - 1)
    value = float(factor * (b.mean() - a.mean()) / a.std(ddof=1))
    if n < 2:
        return EffectSize(value, note="a standard error needs two points a phase")
    variance = 1 / m + b.var(ddof=1) / (n * a.var(ddof=1)) + value * value / (2 * (m - 1))
    return _build_normal_estimate(value, float(factor * np.sqrt(variance)))


def compute_log_response_ratio(
    a: FloatArray, b: FloatArray, is_up: bool, scale: MeasurementScale
) -> EffectSize:
    """Return LRRi, the bias-corrected log ratio of means (Pustejovsky 2018).

    A percentage that should fall is replaced by its complement, which should rise. Means and
    variances are kept above what half a recorded step would give, where that step is known.
    """
    n = np.array([len(a), len(b)])
    if n.min() < 2:
        return EffectSize(note="the correction for bias needs two points a phase")
    means, sign = np.array([a.mean(), b.mean()]), 1 if is_up else -1
    if scale.ceiling and not is_up:
        means, sign = scale.ceiling - means, 1
    if means.min() < 0:
        return EffectSize(note="a phase's mean is outside the scale, so it has no logarithm")
    means = np.maximum(means, scale.step / (2 * n))
    if means.min() == 0:
        return EffectSize(note="a phase's mean is zero; --scale gives counts and rates a floor")
    variances = np.maximum([a.var(ddof=1), b.var(ddof=1)], scale.step**2 / n**3.0)
    squared_cv = (np.sqrt(variances / n) / means) ** 2
    value = float(sign * np.diff(np.log(means) + squared_cv / 2)[0])
    if not squared_cv.any():
        return EffectSize(value, note="neither phase varies, so there is no standard error")
    has_negative = min(a.min(), b.min()) < 0
    caution = "some outcomes are negative, and a ratio needs a true zero" if has_negative else ""
    return _build_normal_estimate(value, float(np.sqrt(squared_cv.sum())), caution)
