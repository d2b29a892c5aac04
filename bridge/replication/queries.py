"""Evaluate the quantities that published.csv and claims.csv define, with bootstrap resamples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from bridge.arrays import FloatArray
from bridge.simulation.measures import compute_eta_squared, pool_cases, score_estimates

_RESAMPLE_COUNT = 100
_LATE_FRACTIONS = (0.6, 0.7, 0.8, 0.9, 1.0)


class ResampledMeasures:
    """The measures of a full grid, each recomputed on the same resamples of the data sets.

    Data sets are resampled within their condition and keep all their models and cases together,
    so the SD of any function of these tables across the resamples is its Monte Carlo SE. Drawing
    one fewer than there are makes that SD right for few replications too (Rao & Wu, 1988).
    """

    def __init__(self, estimates: pd.DataFrame, conditions: pd.DataFrame, replications: int):
        self.estimates = pool_cases(estimates)
        self.conditions, self.replications = conditions, replications
        self._models = self.estimates["model"].cat.categories
        resamples = _RESAMPLE_COUNT if replications > 1 else 0
        self._weights = np.ones((len(conditions), 1 + resamples, replications))
        self._weights[:, 1:] = np.random.default_rng(0).multinomial(
            replications - 1, np.full(replications, 1 / replications), (len(conditions), resamples)
        )
        self._get_measure = cache(self._compute_measure)

    def compute_table(self, measure: str, parameter: str) -> pd.DataFrame:
        """Return a row per parameter, model and condition: the value, then its resamples.

        `measure` is a key of `SCORE_FUNCTIONS`, or "late_movement": the range of the RMSE, averaged
        over the conditions, after 60%, 70%, ... 100% of the replications. `parameter` is a name, or
        several joined by " | ". For 0-coverage, "a & !b" means that only a's interval holds 0.
        """
        tables = {
            name: self._compute_late_movement(name)
            if measure == "late_movement"
            else self._get_measure(measure, name, self.replications)
            for name in parameter.split(" | ")
        }
        return pd.concat(tables, names=["parameter"])

    def _compute_measure(self, measure: str, parameter: str, replications: int) -> pd.DataFrame:
        total, count = (
            (self._weights[..., :replications] @ values[:, :replications]).transpose(2, 0, 1)
            for values in self._sum_scores(measure, parameter)
        )
        mean = np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0)
        rows = pd.DataFrame({"model": self._models}).merge(self.conditions, how="cross")
        table = pd.DataFrame(mean.reshape(len(rows), -1), pd.MultiIndex.from_frame(rows))
        return table[table[0].notna()] ** (0.5 if measure == "rmse" else 1)

    def _compute_late_movement(self, parameter: str) -> pd.DataFrame:
        counts = [math.ceil(round(fraction * self.replications, 9)) for fraction in _LATE_FRACTIONS]
        means = [self._get_measure("rmse", parameter, n).groupby("model").mean() for n in counts]
        curves = pd.concat(means).groupby("model")
        return curves.max() - curves.min()

    def _sum_scores(self, measure: str, parameter: str) -> tuple[FloatArray, FloatArray]:
        """Return the sum and the number of scores, shape (conditions, replications, models)."""
        if " & " in parameter:
            total, count = np.ones(1), np.ones(1)
            for term in parameter.split(" & "):
                term_total, term_count = self._sum_scores(measure, term.removeprefix("!"))
                total = total * (term_count - term_total if term.startswith("!") else term_total)
                count = count * term_count
            return total, count
        rows = self.estimates[self.estimates["parameter"] == parameter]
        shape = len(self.conditions), self.replications, len(self._models)
        keys = rows["condition"], rows["replication"] - 1, rows["model"].cat.codes
        flat_index, size = np.ravel_multi_index(keys, shape), math.prod(shape)
        total, count = (np.bincount(flat_index, v, size) for v in score_estimates(rows, measure))
        return total.reshape(shape), count.reshape(shape)


@dataclass(frozen=True)
class Query:
    """A measure of some parameters, filtered to some conditions, averaged and reduced.

    `where` is a pandas query on the factors and ``model``. `by` names the factors, ``model`` or
    ``parameter`` whose levels stay separate while the rest are averaged; if it is empty, every
    condition stays separate. `statistic` is a key of `_STATISTICS` and its arguments, or empty.
    `model`, if not empty, and the factors' `levels` filter as `where` does.
    """

    measure: str
    parameter: str
    where: str = ""
    by: str = ""
    statistic: str = ""
    model: str = ""
    levels: tuple[tuple[str, Any], ...] = ()

    @property
    def is_biased_by_noise(self) -> bool:
        """Whether Monte Carlo noise in single conditions biases the value."""
        return not self.by and self.statistic.partition(" ")[0] not in ("mean", "count")

    def evaluate(self, measures: ResampledMeasures) -> pd.DataFrame:
        """Return a row per level, with the value in column 0 and its resamples in the others."""
        table = self._select_rows(measures)
        if self.by:
            table = table.groupby(self.by.split(), sort=False).mean()
        if not self.statistic:
            return table
        name, *arguments = self.statistic.split()
        reduced = _STATISTICS[name](table, *arguments)
        return reduced.to_frame("").T if isinstance(reduced, pd.Series) else reduced

    def compute_min_mcse(self, measures: ResampledMeasures) -> float:
        """Return one data set's share of a coverage, whose resampled SE is 0 if all cover."""
        if not self.measure.endswith("coverage") or self.statistic.startswith("count"):
            return 0.0
        table = self._select_rows(measures)
        row_count = table.groupby(self.by.split()).size().min() if self.by else len(table)
        return 1 / (row_count * measures.replications)

    def _select_rows(self, measures: ResampledMeasures) -> pd.DataFrame:
        table = measures.compute_table(self.measure, self.parameter)
        for name, level in (*self.levels, *[("model", self.model)] * bool(self.model)):
            table = table[table.index.get_level_values(name) == level]
        if not self.where:
            return table
        return table.loc[table.index.to_frame(index=False).eval(self.where).to_numpy()]


def decompose_measure(table: pd.DataFrame) -> pd.DataFrame:
    """Return eta squared of each column of `table`, whose index holds the factors."""
    return compute_eta_squared(table, table.index.to_frame(index=False))


def _sum_eta_squared(table: pd.DataFrame, *terms: str) -> pd.Series:
    shares, factor_sets = decompose_measure(table), [set(term.split(":")) for term in terms]
    return shares[[set(term.split(":")) in factor_sets for term in shares.index]].sum(min_count=1)


# Shares are compared after rounding, since 90 in 100 need not be exactly 0.9.
_STATISTICS: dict[str, Callable[..., pd.Series | pd.DataFrame]] = {
    "mean": lambda table: table.mean(),
    "min": lambda table: table.min(),
    "max": lambda table: table.max(),
    "absolute": lambda table: table.abs(),
    "min_absolute": lambda table: table.abs().min(),
    "share_from": lambda table, bound: (table.round(9) >= float(bound)).mean(),
    "share_above": lambda table, bound: (table.round(9) > float(bound)).mean(),
    "count": lambda table, multiplier: table.count() * float(multiplier),
    "eta": _sum_eta_squared,
}
