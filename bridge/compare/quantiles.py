"""Score differences in quantiles, intervals and tails, as first side minus second.

With draws, quantiles are compared by the proportion of draws below them. Its error is binomial
whatever the distribution, so the score holds for heavy tails and for discrete nodes.
"""

from dataclasses import replace

import numpy as np
from scipy.special import betainc, exprel, ndtri, rel_entr

from bridge.arrays import BoolArray, FloatArray
from bridge.compare.posterior_statistics import (
    PosteriorStatistics,
    compute_mean_ess,
    compute_rounding_bound,
    compute_z,
)
from bridge.results.importers.summary_table import format_quantile_column

_OUTER_PROPORTION = 0.005
# A smaller tail score cannot reach any limit, so its autocorrelation is not estimated.
_MIN_RELEVANT_Z = 2.0


def score_quantile(a: PosteriorStatistics, b: PosteriorStatistics, name: str) -> FloatArray:
    """Score the quantile `name`. If just one side is a table, it is `b`."""
    if a.is_table:
        return _score_table_quantile(a, b, name, a.quantile_levels[name])
    tolerance, ess_a, ess_b = a.compute_tolerance(b, name), a.ess[name], b.ess[name]
    if b.is_table:
        level = a.quantile_levels[name]
        return _select_signed(
            _score_deficit(a.compute_cdf(b[name] + tolerance), level, ess_a, ess_b),
            _score_deficit(level, a.compute_cdf(b[name] - tolerance, strict=True), ess_b, ess_a),
        )
    midpoint, scores = a[name] / 2 + b[name] / 2, []
    for higher, lower in ((a, b), (b, a)):
        sizes = higher.ess[name], lower.ess[name]
        at_most = higher.compute_cdf(midpoint + tolerance), lower.compute_cdf(midpoint)
        below = higher.compute_cdf(midpoint, strict=True)
        other_below = lower.compute_cdf(midpoint - tolerance, strict=True)
        z = _score_deficit(below, other_below, *sizes)
        scores.append(np.maximum(_score_deficit(*at_most, *sizes), z))
    return _select_signed(*scores)


def score_interval(draws: PosteriorStatistics, table: PosteriorStatistics, mass: str) -> FloatArray:
    """Score the proportion of `draws` inside, which HPD and equal-tailed intervals share.

    That leaves one end unbounded, so the width is tested too: neither kind of interval is wider
    than the equal-tailed one.
    """
    low, high = table[f"lower{mass}"], table[f"upper{mass}"]
    left = table.rounding[f"lower{mass}"] + draws.rounding["q2.5"]
    right = table.rounding[f"upper{mass}"] + draws.rounding["q97.5"]
    max_inside = draws.compute_cdf(high + right) - draws.compute_cdf(low - left, strict=True)
    min_inside = draws.compute_cdf(high - right, strict=True) - draws.compute_cdf(low + left)
    ess, table_ess = np.minimum(draws.ess["q2.5"], draws.ess["q97.5"]), table.ess[f"lower{mass}"]
    level, width = float(mass) / 100, high - low - left - right
    # The proportion in each tail of the equal-tailed interval of this width.
    tail = np.mean(draws.sorted_draws[:, ::-1] - draws.sorted_draws >= width[:, None], axis=1)
    too_wide_z = np.maximum(
        _score_deficit(level, np.maximum(min_inside, 0), table_ess, ess),
        _score_deficit(tail, (1 - level) / 2, ess, table_ess),
    )
    return _select_signed(_score_deficit(max_inside, level, ess, table_ess), too_wide_z)


def _score_deficit(
    p_a: FloatArray | float, p_b: FloatArray | float, ess_a: FloatArray, ess_b: FloatArray
) -> FloatArray:
    """Return the standard errors by which the proportion `p_a` is below `p_b`, or else 0.

    The score and likelihood-ratio statistics overstate at different small counts, so the smaller
    is used.
    """
    pooled = (p_a * ess_a + p_b * ess_b) / (ess_a + ess_b)
    score = (p_b - p_a) / np.sqrt(pooled * (1 - pooled) * (1 / ess_a + 1 / ess_b))
    deviance = sum(
        2 * ess * (rel_entr(p, pooled) + rel_entr(1 - p, 1 - pooled))
        for p, ess in ((p_a, ess_a), (p_b, ess_b))
    )
    return np.where(p_b - p_a < 1e-12, 0.0, np.minimum(score, np.sqrt(np.abs(deviance))))


def _select_signed(positive_z: FloatArray, negative_z: FloatArray) -> FloatArray:
    return np.where(positive_z >= negative_z, positive_z, -negative_z)


def _score_table_quantile(
    a: PosteriorStatistics, b: PosteriorStatistics, name: str, level: float
) -> FloatArray:
    """Score two tables' quantile, with a conservative density from their other statistics."""
    error, mirror_name = np.zeros_like(a.r_hat), format_quantile_column(100 - 100 * level)
    for side in (a, b):
        arm = side.estimate_normal_sd(name)
        slope = np.fmax(side.estimate_normal_sd(), arm)
        slope = np.where(np.isnan(slope), side["sd"], slope)
        if level != 0.5:
            skewed_slope = np.zeros_like(arm)
            if mirror_name in side.estimates:  # The shifted lognormal with the table's two arms.
                arm_ratio = np.clip(arm / side.estimate_normal_sd(mirror_name), 1, 1e4)
                skewed_slope = arm / exprel(-np.log(arm_ratio))
            # The factor covers a t(3) tail. Heavier tails show as an SD large for the quantiles.
            slope = 1.5 * np.fmax(np.fmin(np.fmax(side["sd"], slope), 4 * slope), skewed_slope)
        error = np.hypot(error, slope / np.sqrt(side.ess[name]))
    error *= np.sqrt(2 * np.pi * level * (1 - level)) * np.exp(float(ndtri(level)) ** 2 / 2)
    # The quantile of a count moves in steps of 1.
    step = (a[name] % 1 == 0) & (b[name] % 1 == 0)
    return compute_z(a[name] - b[name], np.maximum(a.compute_tolerance(b, name), step), error)


def score_interval_ends(a: PosteriorStatistics, b: PosteriorStatistics) -> dict[str, FloatArray]:
    """Score two tables' interval ends as quantiles, which an HPD interval's are not."""
    scores = {}
    for mass in sorted({*a.interval_masses, *b.interval_masses}):
        tail = (100 - float(mass)) / 2
        for end, percent in ((f"lower{mass}", tail), (f"upper{mass}", 100 - tail)):
            name = f"q{percent:g}"
            first, second = (_copy_statistic(side, end, name) for side in (a, b))
            if name in first.estimates and name in second.estimates:
                scores[end] = _score_table_quantile(first, second, name, percent / 100)
    return scores


def _copy_statistic(side: PosteriorStatistics, source: str, target: str) -> PosteriorStatistics:
    if source not in side.estimates:
        return side
    fields = side.estimates, side.rounding, side.ess
    estimates, rounding, ess = ({**field, target: field[source]} for field in fields)
    return replace(side, estimates=estimates, rounding=rounding, ess=ess)


def score_tails(a: PosteriorStatistics, b: PosteriorStatistics) -> FloatArray:
    """Score the draws beyond the outermost quantiles, where outliers change only the SD."""
    z_a, z_b = _score_exceedances(a, b), _score_exceedances(b, a)
    return np.where(z_a > z_b, z_a, np.where(z_b > z_a, -z_b, 0.0))


def compute_cluster_factor(is_extreme: BoolArray, tail_ess: FloatArray) -> FloatArray:
    """Return the factor, at most 1, by which clustering of the flagged draws reduces `tail_ess`.

    It applies to both sides: a chain that has not visited a tail cannot show how slowly it would
    mix there. `is_extreme` is shaped (nodes, chains, draws).
    """
    return np.fmin(compute_mean_ess(is_extreme.astype(float)) / tail_ess, 1)


def _score_exceedances(side: PosteriorStatistics, reference: PosteriorStatistics) -> FloatArray:
    """Test whether too many of `side`'s draws exceed order statistics of `reference`.

    If both have one distribution, that count is negative binomial, whatever the distribution.
    """
    ordered, centre = reference.sorted_draws, reference["median"]
    distances = np.sort(abs(ordered - centre[:, None]), axis=1)
    outer_count = int(_OUTER_PROPORTION * ordered.shape[1])
    radii = distances[:, -1], distances[:, -1 - outer_count]
    infinity = np.full_like(centre, np.inf)
    tolerance = 4 * compute_rounding_bound(
        abs(centre) + radii[0], min(side.digits, reference.digits)
    )
    lower = np.array([ordered[:, 0], -infinity, *(centre - r for r in radii)]) - tolerance
    upper = np.array([infinity, ordered[:, -1], *(centre + r for r in radii)]) + tolerance
    draws, ess, reference_ess = side.chain_draws, side.tail_ess, reference.tail_ess
    is_outside = (draws < lower[..., None, None]) | (draws > upper[..., None, None])
    proportions = is_outside.mean(axis=(2, 3))
    reference_counts = np.array([0, 0, 0, outer_count / ordered.shape[1]])[:, None] * reference_ess

    def compute_scores(factor: FloatArray) -> FloatArray:
        counts = proportions * ess * factor
        p_values = betainc(counts, reference_counts * factor + 1, ess / (ess + reference_ess))
        return -ndtri(np.clip(len(counts) * np.where(proportions > 0, p_values, 1), 1e-300, 0.5))

    factor = np.ones_like(centre)
    scores = compute_scores(factor)
    worst, nodes = scores.argmax(axis=0), np.arange(len(centre))
    if (is_relevant := scores[worst, nodes] > _MIN_RELEVANT_Z).any():
        is_extreme = is_outside[worst[is_relevant], nodes[is_relevant]]
        factor[is_relevant] = compute_cluster_factor(is_extreme, ess[is_relevant])
    return compute_scores(factor)[worst, nodes]
