"""One side of a comparison: each node's statistics, with their ESS and rounding bounds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bridge import diagnostics
from bridge.arrays import BoolArray, FloatArray
from bridge.posterior.convergence import ConvergenceRule
from bridge.results.importers import summary_table

COMPARISON_RULE = ConvergenceRule(max_r_hat=1.05, min_ess=400)
"""The minimum ESS of Vehtari et al. (2021), and the BUGS manual's MC error of 5% of the SD."""
LIGHT_TAIL_KURTOSIS = 4.0
"""Above this, the error of an SD depends on rare draws that a sample may not contain."""
MAX_DIGITS = 12
"""Further significant digits depend on the order of a program's arithmetic."""


@dataclass(frozen=True, eq=False)
class PosteriorStatistics:
    """Arrays of shape (nodes,), from draws or a summary table. Mappings are keyed by statistic.

    Attributes
    ----------
    ess
        The ESS of each statistic, and under ``"bulk"`` of the node.
    kurtosis
        NaN for a table.
    sorted_draws, chain_draws
        Shaped (nodes, chains * draws) and (nodes, chains, draws); empty for a table.
    digits
        The significant digits with which the draws were stored.
    is_ess_assumed
        The rows of a table that have the default ESS, because nothing states theirs.
    """

    estimates: Mapping[str, FloatArray]
    rounding: Mapping[str, FloatArray]
    ess: Mapping[str, FloatArray]
    r_hat: FloatArray
    kurtosis: FloatArray
    is_finite: BoolArray
    is_ess_assumed: BoolArray
    sorted_draws: FloatArray
    chain_draws: FloatArray
    digits: int = MAX_DIGITS

    def __getitem__(self, statistic: str) -> FloatArray:
        return self.estimates.get(statistic, np.full_like(self.r_hat, np.nan))

    @property
    def is_table(self) -> bool:
        return not self.sorted_draws.size

    @property
    def centre(self) -> FloatArray:
        return np.where(np.isnan(self["median"]), self["mean"], self["median"])

    @property
    def max_sd(self) -> FloatArray:
        """The largest SD that the rounded SD can represent."""
        return self["sd"] + self.rounding.get("sd", 0.0)

    @property
    def tail_ess(self) -> FloatArray:
        """The ESS at the outermost quantiles of the draws, at most the draw count."""
        ess = np.minimum(self.ess["q2.5"], self.ess["q97.5"])
        return np.minimum(ess, self.sorted_draws.shape[1])

    @property
    def quantile_levels(self) -> dict[str, float]:
        levels = {name: summary_table.parse_quantile_column(name) for name in self.estimates}
        return {name: level for name, level in levels.items() if level}

    @property
    def interval_masses(self) -> list[str]:
        """The percentages of the intervals that have both ends."""
        masses = (name[len("lower") :] for name in self.estimates if name.startswith("lower"))
        return [mass for mass in masses if f"upper{mass}" in self.estimates]

    @property
    def all_levels(self) -> dict[str, float]:
        """The levels of the quantiles, and of the interval ends taken as equal-tailed."""
        return self.quantile_levels | {
            f"{end}{mass}": 0.5 + sign * float(mass) / 200
            for mass in self.interval_masses
            for end, sign in (("lower", -1), ("upper", 1))
        }

    def estimate_normal_sd(self, name: str | None = None) -> FloatArray:
        """Return the SD of a normal with the same quantile `name`, or outermost quantiles."""
        levels = self.all_levels
        if not (names := [name] if name else sorted(levels, key=levels.__getitem__)):
            return np.full_like(self.r_hat, np.nan)
        low, high = names[0], names[-1]
        if low == high:
            return (self[low] - self.centre) / ndtri(levels[low])
        return (self[high] - self[low]) / (ndtri(levels[high]) - ndtri(levels[low]))

    def compute_cdf(self, value: FloatArray, *, strict: bool = False) -> FloatArray:
        """Return each node's proportion of draws at or, if `strict`, only below `value`."""
        is_counted = (np.less if strict else np.greater)(self.sorted_draws, value[:, None])
        proportion = np.array([np.count_nonzero(row) for row in is_counted]) / is_counted.shape[1]
        return np.where(np.isnan(value), np.nan, proportion if strict else 1 - proportion)

    def compute_tolerance(self, other: PosteriorStatistics, name: str) -> FloatArray:
        """Return the difference in `name` that rounding explains, with a margin for ties."""
        margin = compute_rounding_bound(self[name], MAX_DIGITS)
        return self.rounding[name] + other.rounding[name] + margin


def compute_draw_statistics(
    values: FloatArray, levels: Iterable[float], digits: int
) -> PosteriorStatistics:
    """Summarise `values`, shaped (nodes, chains, draws) and stored to `digits` digits."""
    block = diagnostics.DrawBlock(values)
    ordered, bulk_ess = block.sorted_draws, diagnostics.compute_block_ess_bulk(block)
    is_constant = block.sd <= compute_rounding_bound(block.mean, MAX_DIGITS)
    squares = ((values - block.mean[:, None, None]) / block.sd[:, None, None]) ** 2
    estimates = {"mean": block.mean, "sd": block.sd}
    ess = {
        "bulk": bulk_ess,
        "mean": np.fmin(bulk_ess, diagnostics.compute_block_ess_mean(block)),
        "sd": np.fmin(compute_mean_ess(squares), bulk_ess),
    }
    for level in levels:
        name = summary_table.format_quantile_column(100 * level)
        estimates[name] = block.compute_quantile(level)
        # A quantile at a discrete node's largest value has no draws above it to count.
        quantile_ess = diagnostics.compute_block_ess_quantile(block, level)
        ess[name] = np.where(np.isnan(quantile_ess), bulk_ess, quantile_ess)
    for name, size in ess.items():
        ess[name] = np.where(is_constant, ordered.shape[1], np.nan_to_num(size, nan=1.0))
    rounding = {name: compute_rounding_bound(value, digits) for name, value in estimates.items()}
    magnitude = np.fmin(abs(block.mean) + block.sd, np.maximum(-ordered[:, 0], ordered[:, -1]))
    rounding["mean"] = rounding["sd"] = compute_rounding_bound(magnitude, digits)
    kurtosis = np.where(is_constant, 1.0, (squares**2).mean(axis=(1, 2)))
    r_hat = np.where(is_constant, np.nan, diagnostics.compute_block_r_hat(block))
    is_finite, is_assumed = block.is_finite, np.zeros_like(is_constant)
    return PosteriorStatistics(
        estimates, rounding, ess, r_hat, kurtosis, is_finite, is_assumed, ordered, values, digits
    )


def extract_table_statistics(
    table: summary_table.SummaryTable, names: list[str], mean_ess: FloatArray, is_assumed: BoolArray
) -> PosteriorStatistics:
    """Return the rows `names` of `table`, given the ESS of their means."""
    estimates, rounding = (
        {str(name): column.to_numpy() for name, column in frame.loc[names].items()}
        for frame in (table.values, table.rounding)
    )
    unknown, no_draws = np.full(len(names), np.nan), np.empty(0)
    r_hat = estimates.get("r_hat", unknown)
    # R-hat squared is about 1 + chains / ESS, which bounds the ESS of chains that disagree.
    max_ess = np.where(r_hat > COMPARISON_RULE.max_r_hat, 4 / (r_hat**2 - 1), np.inf)
    mean_ess = np.fmin(mean_ess, max_ess)
    # A table gives the error of its mean alone, and a tail may mix more slowly.
    ess = dict.fromkeys(estimates, mean_ess / 2) | dict.fromkeys(("bulk", "mean", "sd"), mean_ess)
    is_finite = np.array([name not in table.infinite_names for name in names], dtype=bool)
    return PosteriorStatistics(
        estimates, rounding, ess, r_hat, unknown, is_finite, is_assumed, no_draws, no_draws
    )


def compute_mean_ess(values: FloatArray) -> FloatArray:
    """Return the ESS of the mean of `values`, shaped (nodes, chains, draws)."""
    return diagnostics.compute_block_ess_mean(diagnostics.DrawBlock(values))


def detect_stored_digits(values: FloatArray) -> int:
    """Return the significant digits that `values` were saved with: 4 by WinBUGS, 6 by JAGS."""
    sample = values[:, 0, :50].ravel()
    sample = sample[np.isfinite(sample) & (sample != np.round(sample))]
    if not sample.size:
        return MAX_DIGITS
    for digits in range(4, 9):
        units = sample / (2 * compute_rounding_bound(sample, digits))
        if np.allclose(units, np.round(units), rtol=1e-13, atol=0):
            return digits
    return 6 if np.array_equal(sample, sample.astype(np.float32)) else MAX_DIGITS


def compute_rounding_bound(values: FloatArray, digits: int) -> FloatArray:
    """Return the largest error from rounding `values` to `digits` significant digits."""
    return 0.5 * 10 ** (np.floor(np.log10(abs(values))) - digits + 1)


def compute_z(difference: FloatArray, tolerance: FloatArray, error: FloatArray) -> FloatArray:
    """Return the part of `difference` that exceeds `tolerance`, in units of `error`."""
    excess = np.maximum(abs(difference) - tolerance, 0)
    return np.where(excess == 0, 0.0, np.sign(difference) * excess / np.nan_to_num(error))
