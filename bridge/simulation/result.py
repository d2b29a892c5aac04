"""A simulation's results as tables, and the summary files written from them."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bridge.arrays import BoolArray
from bridge.io.csv import write_csv
from bridge.simulation import measures, store
from bridge.simulation.measures import (
    ANOVA_MEASURES,
    compute_eta_squared,
    compute_measures,
    pool_cases,
)
from bridge.simulation.store import (
    CODA_COLUMNS,
    CONVERGED,
    FAILED,
    KEY_COLUMNS,
    NOT_CONVERGED,
    WARNING_PREFIX,
)

RESERVED_COLUMNS = frozenset(
    [*KEY_COLUMNS, "parameter", "truth", "mean", "failed", "not_converged", "residual"]
    + [f"{name}{suffix}" for name in ANOVA_MEASURES for suffix in ("", "_mcse")]
)
"""Columns of the measures, which a factor cannot be named after."""
# Factors may have these names, as in published studies; the measures' columns then take a prefix.
_UNRESERVED_COLUMNS = (("n",), ("variance", "variance_mcse"), ("mean_mcse",), ("warned",))
# The decomposition's memory grows with the rows times the cells of all pairs of factors.
_MAX_ANOVA_SIZE = 30_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """The fits of a simulation study and the measures computed from them.

    Attributes
    ----------
    conditions
        The factors' levels, indexed by condition number.
    fits
        One row per fit, with its status: converged, not converged or failed.
    estimates
        One row per fit and parameter. Failed fits have none; those not converged are included.
    missing_count
        The number of planned fits that are not stored yet.
    record
        The contents of ``study.json``.
    """

    conditions: pd.DataFrame
    fits: pd.DataFrame
    estimates: pd.DataFrame
    missing_count: int
    record: dict[str, Any]
    folder: Path | None

    @property
    def factors(self) -> list[str]:
        return list(self.conditions.columns)

    @cached_property
    def counts(self) -> pd.DataFrame:
        """The number of fits by model and status."""
        return self.fits.groupby(["model", "status"], observed=False).size().unstack()

    @cached_property
    def has_warning(self) -> pd.Series:
        """For each of `fits`, whether its estimator function gave estimates and a warning."""
        return self.fits["message"].str.startswith(WARNING_PREFIX).astype(bool)

    @cached_property
    def problems(self) -> pd.DataFrame:
        """The fits that failed, did not converge or gave a warning, each with its reason."""
        is_problem = (self.fits["status"] != CONVERGED) | self.has_warning
        return self.fits[is_problem].reset_index(drop=True)

    @property
    def all_converged(self) -> bool:
        return bool((self.fits["status"] == CONVERGED).all())

    @cached_property
    def condition_measures(self) -> pd.DataFrame:
        """The measures by condition number, without the factors and the counts of problems."""
        return compute_measures(self.estimates)

    @cached_property
    def measures(self) -> pd.DataFrame:
        """One row per condition, model and parameter. Where every fit failed, ``n`` is 0."""
        keys, status = ["condition", "model"], self.fits["status"]
        problem_flags = self.fits[keys].assign(
            not_converged=status == NOT_CONVERGED, failed=status == FAILED, warned=self.has_warning
        )
        counts = problem_flags.groupby(keys, observed=True).sum().reset_index()
        table = counts.merge(self.condition_measures, on=keys, how="left")
        table["n"] = table["n"].fillna(0).astype(int)
        leading_columns = ["condition", "model", "parameter", "n"]
        table = table[[*leading_columns, *table.columns.drop(leading_columns)]]
        for names in _UNRESERVED_COLUMNS:
            if not set(names).isdisjoint(self.factors):
                table = table.rename(columns={name: f"estimate_{name}" for name in names})
        columns = ["condition", *self.factors, *table.columns[1:]]
        return table.join(self.conditions, "condition")[columns]

    @cached_property
    def overall(self) -> pd.DataFrame:
        """The measures of each parameter and model over all conditions, with cases pooled."""
        return compute_measures(pool_cases(self.estimates), ["parameter", "model"])

    @cached_property
    def eta_squared(self) -> pd.DataFrame:
        """For each parameter, the share of each measure's variance that each term explains."""
        factors, shares = [*self.factors, "model"], {}
        for parameter, table in self.measures.groupby("parameter", observed=True):
            level_count = int(table[factors].nunique().sum())
            if len(table) > 1 and len(table) * level_count**2 / 2 <= _MAX_ANOVA_SIZE:
                shares[parameter] = compute_eta_squared(table[list(ANOVA_MEASURES)], table[factors])
        if not shares:
            return pd.DataFrame(columns=["parameter", "term", *ANOVA_MEASURES])
        return pd.concat(shares, names=["parameter", "term"]).reset_index()

    @cached_property
    def cumulative(self) -> pd.DataFrame:
        """Each model's and parameter's RMSE and coverage against the number of replications."""
        return measures.compute_cumulative_measures(pool_cases(self.estimates))

    def average_by_level(self, parameter: str, factor: str, measure: str) -> pd.DataFrame:
        """Return the mean of `measure` over the other factors, shape (levels, models)."""
        rows = self.measures[self.measures["parameter"] == parameter]
        means = rows.groupby([factor, "model"], observed=True, sort=False)[measure].mean()
        return means.unstack().reindex(rows[factor].unique())

    def __repr__(self) -> str:
        totals = ", ".join(f"{n:,} {status}" for status, n in self.counts.sum().items())
        if warned_count := self.has_warning.sum():
            totals += f"; {warned_count:,} gave a warning"
        suffix = f" Unfinished: {self.missing_count:,} fits remain." if self.missing_count else ""
        return f"{self.record['title']}: {len(self.fits):,} fits; {totals}.{suffix}"

    def _repr_html_(self) -> str:
        from bridge.reporting.rendering import render_template

        return render_template("simulation_display.html", simulation=self)


def read_simulation(folder: str | Path, fit_mask: BoolArray | None = None) -> Simulation:
    """Open the simulation directory `folder`, finished or not.

    `fit_mask` selects fits by a mask indexed by replication (from 1), condition and model.
    """
    record = store.read_record(path := Path(folder).expanduser())
    factors = dict(record["identity"]["factors"])
    grid = list(itertools.product(*factors.values()))
    conditions = pd.DataFrame(grid, pd.RangeIndex(len(grid), name="condition"), list(factors))

    stored = pa.concat_tables(store.iterate_fits(path))
    nested, fits = stored["estimates"], stored.drop_columns("estimates").to_pandas()
    fits["model"] = pd.Categorical(fits["model"], record["models"])
    fits["status"] = pd.Categorical(fits["status"], [CONVERGED, NOT_CONVERGED, FAILED])
    if fits[CODA_COLUMNS].isna().all(axis=None):
        fits = fits.drop(columns=CODA_COLUMNS)
    # Sorted, so that even the last digit of a sum does not depend on the order of finishing.
    fits = fits.sort_values(KEY_COLUMNS)
    if fit_mask is not None:
        fits = fits[fits["replication"] < len(fit_mask)]
        fits = fits[fit_mask[fits["replication"], fits["condition"], fits["model"].cat.codes]]
    missing_count = 0 if fit_mask is not None else max(0, record["planned"] - len(fits))
    estimates = _unnest_estimates(fits, nested, record["identity"]["parameters"] or [])
    # Arrow's pool would retain 400 MB for a large study, and the measures need as much again.
    del stored, nested
    pa.default_memory_pool().release_unused()
    return Simulation(
        conditions, fits.reset_index(drop=True), estimates, missing_count, record, path
    )


def _unnest_estimates(
    fits: pd.DataFrame, nested: pa.ChunkedArray, order: list[str]
) -> pd.DataFrame:
    """Unnest one column at a time, so that memory holds at most two copies of the estimates."""
    lengths = pc.list_value_length(nested).to_numpy().astype(np.int64)
    starts, counts = (np.cumsum(lengths) - lengths)[fits.index], lengths[fits.index]
    rows = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    flat = pc.list_flatten(nested)
    columns = {name: fits[name].array.repeat(counts) for name in KEY_COLUMNS}
    encoded = pc.struct_field(flat, "parameter").combine_chunks().dictionary_encode()
    codes, indices = pd.factorize(encoded.indices.to_numpy()[rows])
    names = encoded.dictionary.take(indices).to_pylist()
    ordered = sorted(names, key=lambda name: order.index(name) if name in order else len(order))
    columns["parameter"] = pd.Categorical.from_codes(codes, names).reorder_categories(ordered)
    columns |= {
        name: pc.struct_field(flat, name).to_numpy()[rows] for name in store.ESTIMATE_COLUMNS
    }
    columns["converged"] = np.repeat((fits["status"] == CONVERGED).to_numpy(), counts)
    return pd.DataFrame(columns, copy=False)


def write_summaries(simulation: Simulation, directory: Path) -> None:
    """Write the tables and the report, each atomically. A rerun recreates them from the fits."""
    from bridge.reporting.simulation_page import render_simulation_page

    for name in store.SUMMARY_TABLES:
        with store.replace_file(directory / f"{name}.csv") as path:
            write_csv(getattr(simulation, name), path)
    with store.replace_file(directory / "report.html") as path:
        path.write_text(render_simulation_page(simulation), encoding="utf-8")
