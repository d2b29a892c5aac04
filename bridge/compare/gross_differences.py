"""Detect differences that are too large for any Monte Carlo error, known or not.

A wrong value in a table inflates the standard error that is estimated from it, and a proportion
of draws cannot show how far beyond all of them a value lies. These rules use neither.
"""

import numpy as np

from bridge.arrays import BoolArray, FloatArray
from bridge.compare.posterior_statistics import (
    COMPARISON_RULE,
    LIGHT_TAIL_KURTOSIS,
    PosteriorStatistics,
)
from bridge.compare.quantiles import compute_cluster_factor
from bridge.results.importers.summary_table import format_quantile_column

FALSE_ALARM_RATE = 0.001
"""For each of the two tests of an SD that have a p-value, over all nodes."""

_GROSS_SHIFT_IN_SDS = 5
_GROSS_SD_RATIO = 8
_MIN_SD_RATIO = 1.3
# Draws with a smaller ESS say too little about their tails, and are treated like a table.
_MIN_DRAWS_ESS = 20
_MAX_TABLE_ESS = 100_000
_FINITE_VARIANCE_TAIL_INDEX = 2.3


def find_gross_locations(a: PosteriorStatistics, b: PosteriorStatistics) -> dict[str, BoolArray]:
    """Flag the means, quantiles and interval ends of the table `b` that are grossly off."""
    levels = a.all_levels | b.all_levels
    flags = {name: _is_quantile_gross(a, b, name, level) for name, level in levels.items()}
    return flags | {"mean": _is_mean_gross(a, b)}


def classify_sds(
    a: PosteriorStatistics, b: PosteriorStatistics, z: FloatArray, node_count: int
) -> tuple[BoolArray, BoolArray]:
    """Flag the SDs that are grossly apart, and those too far apart to be called the same.

    `z` is the SDs' score. If just one side is a table, it is `b`.
    """
    # The smallest ratios of the two SDs that their rounding allows.
    ratio_a = (a["sd"] - a.rounding.get("sd", 0.0)) / b.max_sd
    ratio_b = (b["sd"] - b.rounding.get("sd", 0.0)) / a.max_sd
    if a.is_table:
        flags_a = _classify_table_sds(b, a, ratio_a, node_count)
        flags_b = _classify_table_sds(a, b, ratio_b, node_count)
        return flags_a[0] | flags_b[0], flags_a[1] | flags_b[1]
    is_suspect = _is_sd_suspect(a, ratio_b, node_count)
    if not b.is_table:
        return np.zeros_like(is_suspect), is_suspect | _is_sd_suspect(b, ratio_a, node_count)

    is_gross = np.zeros_like(is_suspect)
    is_precise = np.minimum(a.ess["bulk"], b.ess["bulk"]) >= COMPARISON_RULE.min_ess
    ratio = np.fmax(ratio_a, ratio_b)
    is_candidate = ratio > np.where(is_precise, _MIN_SD_RATIO, _GROSS_SD_RATIO / 2)
    max_p_value = FALSE_ALARM_RATE / node_count
    is_candidate &= a.is_finite & (a.ess["bulk"] >= _MIN_DRAWS_ESS)
    for node in np.flatnonzero(is_candidate).tolist():
        if ratio_a[node] > 1:
            p_value, is_contaminated = _test_small_table_sd(a, b, node)
            is_gross[node], is_suspect[node] = p_value < max_p_value, is_contaminated
        elif ratio[node] > _GROSS_SD_RATIO / 2 or abs(z[node]) > 5:
            p_value, tail_index = _test_large_value(a, b, node, b["sd"][node], power=0.5)
            is_gross[node] = p_value < max_p_value or (
                ratio[node] > _GROSS_SD_RATIO and tail_index > _FINITE_VARIANCE_TAIL_INDEX
            )
            is_suspect[node] |= p_value < 10 * max_p_value
    return is_gross, is_suspect


def _is_sd_suspect(draws: PosteriorStatistics, ratio: FloatArray, node_count: int) -> BoolArray:
    """Flag a `ratio` of the other side's SD to that of `draws` that their tails cannot explain."""
    # Under a t(3) tail, the largest of many nodes' ratios grows as the cube root of their count.
    limit = np.select(
        [draws.kurtosis <= LIGHT_TAIL_KURTOSIS, draws.kurtosis <= 10],
        [_MIN_SD_RATIO, 2 * np.cbrt(node_count)],
        np.inf,
    )
    return (ratio > limit) & (draws["sd"] > 0)


def _classify_table_sds(
    smaller: PosteriorStatistics, larger: PosteriorStatistics, ratio: FloatArray, node_count: int
) -> tuple[BoolArray, BoolArray]:
    """As `classify_sds` for two tables, whose tails show only as SDs large for the quantiles."""
    quantile_sd, larger_quantile_sd = smaller.estimate_normal_sd(), larger.estimate_normal_sd()
    quantile_sd = np.where(np.isnan(quantile_sd), larger_quantile_sd, quantile_sd)
    inflation = np.where(smaller["sd"] > 0, smaller["sd"] / quantile_sd, np.inf)
    is_precise = np.minimum(smaller.ess["bulk"], larger.ess["bulk"]) >= COMPARISON_RULE.min_ess / 4
    limit = np.clip(2 * np.cbrt(node_count), np.where(is_precise, 3, np.inf), _GROSS_SD_RATIO)
    is_gross = (inflation <= 1.05) & (ratio > limit)
    is_gross |= ~(inflation > 1.3) & (ratio > _GROSS_SD_RATIO)
    # A short run's quantiles hide heavy tails, but its outlier also moves the mean.
    is_shifted = abs(larger["mean"] - smaller["mean"]) > quantile_sd / 2
    has_outlier = is_shifted & (larger["sd"] > 1.3 * larger_quantile_sd)
    return is_gross & (is_precise | ~has_outlier), (inflation <= 1.1) & (ratio > limit / 1.5)


def _test_small_table_sd(
    draws: PosteriorStatistics, table: PosteriorStatistics, node: int
) -> tuple[float, bool]:
    """Return the probability that the table's run missed all that makes `draws`' SD larger.

    Also return whether those draws are outliers from an otherwise light-tailed distribution.
    """
    deviations = (draws.chain_draws[node] - draws["median"][node]) / table.max_sd[node]
    ordered = deviations.ravel()[np.argsort(abs(deviations), axis=None)]
    counts = np.arange(1, ordered.size + 1)
    variances = np.cumsum(ordered**2) / counts - (np.cumsum(ordered) / counts) ** 2
    body_count, kept_count = (np.flatnonzero(variances <= v)[-1] + 1 for v in (1, _MIN_SD_RATIO**2))
    body = ordered[:body_count] - ordered[:body_count].mean()
    is_contaminated = bool(np.mean(body**4) / np.mean(body**2) ** 2 <= LIGHT_TAIL_KURTOSIS)
    ess, table_ess = draws.tail_ess[node], max(table.ess["sd"][node], _MIN_DRAWS_ESS)
    if is_contaminated and table.is_ess_assumed[node]:
        table_ess = max(table_ess, ess)
    is_extreme = abs(deviations) >= abs(ordered[min(kept_count, ordered.size - 1)])
    factor = compute_cluster_factor(is_extreme[None], ess)[0]
    extreme_count = (1 - kept_count / ordered.size) * ess * factor
    return (ess / (ess + table_ess)) ** extreme_count, is_contaminated


def _test_large_value(
    draws: PosteriorStatistics, table: PosteriorStatistics, node: int, value: float, power: float
) -> tuple[float, float]:
    """Bound the probability that one outlier gave the table a mean shift or an SD of `value`.

    That takes an outlier of ``value * ess**power``. Its probability is extrapolated from a Pareto
    tail fitted to `draws`, whose index (Hill's estimate) is returned too.
    """
    distances = np.sort(abs(draws.sorted_draws[node] - draws["median"][node]))
    effective_count = np.sqrt(min(draws.ess["bulk"][node], distances.size))
    tail = distances[-int(distances.size / effective_count) - 1 :]
    tail_index = 1 / np.mean(np.log(tail[1:] / tail[0]))
    table_ess = np.array([max(table.ess["bulk"][node], _MIN_DRAWS_ESS), _MAX_TABLE_ESS])
    if tail_index > 1 / power:  # A longer run then makes such an outlier less probable.
        table_ess = table_ess[:1]
    log_excess = np.maximum(np.log(value * table_ess**power / tail[0]), 0)
    survival = (1 + tail_index * log_excess / effective_count) ** -effective_count
    return float(np.max(table_ess * survival / effective_count)), float(tail_index)


def _is_mean_gross(a: PosteriorStatistics, table: PosteriorStatistics) -> BoolArray:
    rounding = a.rounding.get("mean", 0.0) + table.rounding.get("mean", 0.0)
    shift = abs(a["mean"] - table["mean"]) - rounding
    scale = np.fmax(*(np.fmax(side.max_sd, side.estimate_normal_sd()) for side in (a, table)))
    is_gross = shift > _GROSS_SHIFT_IN_SDS * scale
    # An outlier that moves a mean raises the SD far more, but only a stated SD shows that.
    is_unverified = is_gross & np.isnan(a["sd"] + table["sd"])
    if a.is_table:
        return is_gross & (~is_unverified | _is_symmetric(a) | _is_symmetric(table))
    is_heavy = (a.kurtosis > LIGHT_TAIL_KURTOSIS) & a.is_finite
    for node in np.flatnonzero(is_unverified & is_heavy).tolist():
        is_gross[node] = (
            a.ess["bulk"][node] >= _MIN_DRAWS_ESS
            and _test_large_value(a, table, node, shift[node], power=1)[0] < FALSE_ALARM_RATE
        )
    return is_gross


def _is_symmetric(table: PosteriorStatistics) -> BoolArray:
    """Flag the rows whose 95% interval has arms within a factor of 1.5 of each other."""
    lower_arm = table.centre - np.fmin(table["q2.5"], table["lower95"])
    upper_arm = np.fmax(table["q97.5"], table["upper95"]) - table.centre
    return abs(np.log(upper_arm / lower_arm)) < np.log(1.5)


def _is_quantile_gross(
    a: PosteriorStatistics, table: PosteriorStatistics, name: str, level: float
) -> BoolArray:
    """Compare the statistic `name`, for which the quantile at `level` stands in if it is absent."""
    quantile_name = format_quantile_column(100 * level)
    key_a, key_b = (name if name in side.estimates else quantile_name for side in (a, table))
    if key_a not in a.estimates or key_b not in table.estimates:
        return np.zeros_like(a.is_finite)
    value, rounding = table[key_b], a.rounding[key_a] + table.rounding[key_b]
    shift = abs(a[key_a] - value) - rounding
    sd = np.fmax(a.max_sd, table.max_sd)
    # By Cantelli's inequality, equal means and SDs keep two quantiles within this many SDs.
    max_shift = max(1 / np.sqrt(level * (1 - level)) + 1, _GROSS_SHIFT_IN_SDS)
    is_gross = (shift > max_shift * sd) & ~np.isnan(a["sd"] + table["sd"])
    for side in (a, table):
        scale = side.estimate_normal_sd() + rounding
        is_normal = (abs(np.log(side["sd"] / scale)) < np.log(1.1)) & _is_symmetric(side)
        is_gross |= is_normal & (shift > 3 * sd) & (side.ess["bulk"] >= _MIN_DRAWS_ESS)
        if a.is_table:
            is_gross |= _is_symmetric(side) & (shift > max_shift * np.fmax(scale, sd))
    if a.is_table:
        return is_gross
    excess = np.maximum(a.sorted_draws[:, 0] - value, value - a.sorted_draws[:, -1]) - rounding
    radius = np.maximum(a["median"] - a.sorted_draws[:, 0], a.sorted_draws[:, -1] - a["median"])
    is_light = (a.kurtosis <= LIGHT_TAIL_KURTOSIS) & (a["sd"] > 0)
    is_far_outside = (excess > 2 * radius) | (is_light & (excess > 0) & (shift > 1.5 * a["sd"]))
    return is_gross | (is_far_outside & (a.ess["bulk"] >= COMPARISON_RULE.min_ess))
