"""The calibration criteria that a model must meet at a design point, and the models' ranking."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from bridge.parameter_keys import ParameterKey

NOMINAL_RATE = 0.05
# The upper end of Bradley's (1978) liberal criterion, 1.5 times the nominal rate.
MAX_FALSE_POSITIVE_RATE = 0.075
MIN_COVERAGE = 0.90
MAX_PROBLEM_RATE = 0.05
TRUSTED, INFLATED = "trusted", "inflated"
LOW_COVERAGE, NOT_CONVERGED = "low coverage", "not converged"


def compute_rate_limit(replications: int, comparison_count: int = 1) -> float:
    """Return the false-positive rate above which a model counts as inflated.

    It is the rate that a calibrated model exceeds by chance, in any of the comparisons, once in 40
    plans, and it is never above Bradley's limit.
    """
    z = NormalDist().inv_cdf(1 - 0.025 / comparison_count)
    se = (NOMINAL_RATE * (1 - NOMINAL_RATE) / replications) ** 0.5
    return min(NOMINAL_RATE + z * se, MAX_FALSE_POSITIVE_RATE)


def add_verdicts(table: pd.DataFrame, options: list[str], limit: float) -> pd.DataFrame:
    """Add each row's ``verdict``, and ``best``, 1 for a point's most powerful trusted model.

    A failure in any parameter counts against the model. Power is that of the first parameter.
    """
    # A point with no effect is its own null, and so has half the fits.
    run_count = 1 + (table.filter(["effect", "trend_change"]) != 0).any(axis=1)
    problem_rate = (table["not_converged"] + table["failed"]) / (run_count * table["replications"])
    # Written so that NaN fails.
    failures = {
        NOT_CONVERGED: problem_rate > MAX_PROBLEM_RATE,
        INFLATED: ~(table["false_positive_rate"] <= limit),
        LOW_COVERAGE: ~(table["coverage"] >= MIN_COVERAGE),
    }
    group_keys = [table[name] for name in (*options, "model")]
    masks = [mask.groupby(group_keys).transform("any") for mask in failures.values()]
    table = table.assign(verdict=np.select(masks, list(failures), TRUSTED))
    is_first = table["parameter"] == table["parameter"].iloc[0]
    ranked = sort_by_power(table[is_first & (table["verdict"] == TRUSTED)])
    is_best = pd.Series(table.index.isin(ranked.drop_duplicates(options).index), table.index)
    return table.assign(best=is_best.groupby(group_keys).transform("any").astype(int))


def sort_by_power(table: pd.DataFrame) -> pd.DataFrame:
    """Sort by descending power, then by RMSE, which alone ranks the points with no effect."""
    ranks = table.assign(power=table["power"].where(has_effect(table), 0))
    return table.loc[ranks.sort_values(["power", "rmse"], ascending=[False, True]).index]


def has_effect(table: pd.DataFrame) -> pd.Series:
    stems = table["parameter"].map(lambda name: ParameterKey.parse(name).stem)
    trend_change = table.get("trend_change", table["effect"])
    return table["effect"].mask(stems == "trend_change", trend_change) != 0
