"""Fit a sample of a study's data sets with both engines, and compare them one by one."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from bridge.formatting import format_number
from bridge.parameter_keys import to_wildcard
from bridge.simulation.store import KEY_COLUMNS

# The probability that two correct engines are found to differ anywhere in a check.
FALSE_ALARM_RATE = 0.01
# Estimated Monte Carlo SEs are themselves noisy, so a difference must also be large enough to
# matter: in posterior SDs for a mean, and as a ratio for the intervals' typical width.
MIN_GAP = 0.1
MIN_WIDTH_RATIO = 1.05


@dataclass(frozen=True, eq=False)
class CrossCheck:
    """The two engines on the same data.

    Attributes
    ----------
    pairs
        A row per fit and parameter. ``z`` is the difference of the posterior means, native less
        JAGS, in Monte Carlo SEs, and ``gap`` the same in posterior SDs.
    summary
        A row per model and parameter.
    fits
        JAGS' fits, with coda's diagnostics where R was available.
    """

    pairs: pd.DataFrame
    summary: pd.DataFrame
    fits: pd.DataFrame

    @property
    def data_set_count(self) -> int:
        return len(self.fits.drop_duplicates(["condition", "replication"]))

    @property
    def engines_agree(self) -> bool:
        is_complete = len(self.pairs.drop_duplicates(KEY_COLUMNS)) == len(self.fits)
        return is_complete and bool(self.summary["agree"].all())

    def describe_agreement(self) -> str:
        coda = "R's coda was not at hand, so JAGS was judged by R-hat and ESS alone."
        if "coda_mpsrf" in self.fits:
            coda = f"coda's largest MPSRF is {self.fits['coda_mpsrf'].max():.3f}."
        return (
            f"The native engine {'agrees' if self.engines_agree else 'does not agree'} with JAGS "
            f"on {self.data_set_count:,} data sets: the means differ by at most "
            f"{format_number(self.pairs['z'].abs().max(), digits=2)} Monte Carlo SEs. {coda}"
        )


def draw_stratified_sample(conditions: pd.DataFrame, size: int) -> list[tuple[int, int]]:
    """Return (condition, replication) pairs that balance the factors and the pairs of factors.

    A larger sample begins with the smaller one, so a check can be extended. No condition is used
    twice until all have been used once.
    """
    if len(conditions) == 1:
        return [(int(conditions.index[0]), replication + 1) for replication in range(size)]
    codes = np.column_stack([pd.factorize(conditions[name])[0] for name in conditions])
    factors = range(codes.shape[1])
    strata = [[k] for k in factors] + [list(pair) for pair in combinations(factors, 2)]
    cells = np.array([np.unique(codes[:, s], axis=0, return_inverse=True)[1] for s in strata])
    use_counts = np.zeros(len(conditions), dtype=int)
    cell_counts = np.zeros(cells.shape, dtype=int)
    tie_break = np.random.default_rng(0).permutation(len(conditions))
    sample = []
    for _ in range(size):
        level_counts, pair_counts = (part.sum(0) for part in np.split(cell_counts, [len(factors)]))
        index = np.lexsort((tie_break, pair_counts, level_counts, use_counts))[0]
        use_counts[index] += 1
        cell_counts += cells == cells[:, [index]]
        sample.append((int(conditions.index[index]), int(use_counts[index])))
    return sample


def compare_engines(native: pd.DataFrame, jags: pd.DataFrame, fits: pd.DataFrame) -> CrossCheck:
    """Compare two tables of estimates on the fits that both hold."""
    keys = [*KEY_COLUMNS, "parameter"]
    columns = [*keys, "mean", "mcse", "sd", "lower", "upper"]
    pairs = native[columns].merge(jags[columns], on=keys, suffixes=("_native", "_jags"))
    difference = pairs["mean_native"] - pairs["mean_jags"]
    pairs["z"] = difference / np.hypot(pairs["mcse_native"], pairs["mcse_jags"])
    pairs["gap"] = difference / pairs["sd_jags"]
    limit = float(-ndtri(FALSE_ALARM_RATE / 4 / max(len(pairs), 1)))
    # Written so that NaN counts as a difference.
    pairs["differs"] = ~((pairs["z"].abs() <= limit) | (pairs["gap"].abs() <= MIN_GAP))
    return CrossCheck(pairs, _summarise_pairs(pairs), fits)


def _summarise_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    width, covers_zero = {}, {}
    for engine in ("native", "jags"):
        lower, upper = pairs[f"lower_{engine}"], pairs[f"upper_{engine}"]
        width[engine], covers_zero[engine] = upper - lower, (lower <= 0) & (upper >= 0)
    rows = pairs.assign(
        parameter=pairs["parameter"].astype(str).map(to_wildcard),
        z_squared=pairs["z"] ** 2,
        abs_z=pairs["z"].abs(),
        abs_gap=pairs["gap"].abs(),
        log_width=np.log(width["native"] / width["jags"]),
        same_decision=covers_zero["native"] == covers_zero["jags"],
    )
    groups = rows.groupby(["model", "parameter"], observed=True, sort=False)
    n, log_width = groups.size(), groups["log_width"].mean()
    limit = -stdtrit(n - 1, FALSE_ALARM_RATE / 4 / max(len(n), 1)) * groups["log_width"].sem()
    widths_differ = (log_width.abs() > limit) & (log_width.abs() > np.log(MIN_WIDTH_RATIO))
    return pd.DataFrame(
        {
            "estimates": n,
            "rms_z": np.sqrt(groups["z_squared"].mean()),
            "largest_z": groups["abs_z"].max(),
            "mean_gap": groups["gap"].mean(),
            "largest_gap": groups["abs_gap"].max(),
            "width_ratio": np.exp(log_width),
            "same_decision": groups["same_decision"].mean(),
            "agree": ~(groups["differs"].any() | widths_differ),
        }
    ).reset_index()
