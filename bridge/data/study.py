"""A study: one validated tidy table, held as arrays so that simulations need no pandas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from bridge.arrays import FloatArray, IntArray

if TYPE_CHECKING:
    import pandas as pd

type Design = Literal[
    "AB",
    "multiple-baseline",
    "reversal",
    "several-treatments",
    "changing-criterion",
    "alternating-treatments",
]


class NoteKind(Enum):
    """The topic of a note, by which a report selects the ones to repeat."""

    GENERAL = auto()
    ROW_FILTER = auto()
    UNLIKE_CASES = auto()
    UNUSED_CLUSTER = auto()


class Note(str):
    """A sentence about how a study was read, with its `kind`."""

    kind: NoteKind

    def __new__(cls, text: str, kind: NoteKind = NoteKind.GENERAL) -> Self:
        note = super().__new__(cls, text)
        note.kind = kind
        return note


def compute_spacing(case: IntArray, session: FloatArray) -> float:
    """Return the lag unit of runs that do not store one: the median gap between all rows."""
    gaps = np.diff(session)[np.diff(case) == 0]
    return float(np.median(gaps)) if gaps.size else 1.0


@dataclass(frozen=True, eq=False)
class Predictor:
    """A moderator, with a value for each case, or a covariate, with one for each row.

    Attributes
    ----------
    values
        Numbers, or indices into `levels`. A covariate may be NaN where the outcome is missing.
    levels
        The categories, of which the first is the reference. Empty for a numeric column.
    """

    name: str
    values: FloatArray
    levels: tuple[str, ...] = ()

    @property
    def contrasts(self) -> list[str]:
        """What the coefficient of each column of `matrix` compares."""
        return [f"{level} minus {self.levels[0]}" for level in self.levels[1:]] or ["per unit"]

    @property
    def matrix(self) -> FloatArray:
        """The number or the indicators of ``levels[1:]``, shape (n, k), with means for NaN."""
        values = self.values[:, None]
        matrix = 1.0 * (values == np.arange(1, len(self.levels))) if self.levels else values
        return np.where(np.isnan(values), matrix[~np.isnan(self.values)].mean(axis=0), matrix)

    @property
    def cells(self) -> np.ndarray:
        """The numbers, or the labels with None for NaN."""
        if not self.levels:
            return self.values
        return np.array([*self.levels, None])[np.nan_to_num(self.values, nan=-1).astype(int)]


@dataclass(frozen=True, eq=False)
class Study:
    """One row per case and session, sorted by case and then by session.

    Attributes
    ----------
    cases, conditions
        Labels. The baseline is condition 0; the treatments follow in order of first use.
    case, condition
        Each row's index into those labels.
    outcome
        NaN where it is missing.
    size
        Trials or exposure, for counts. It may be NaN where the outcome is missing.
    criterion
        The criterion in force, NaN where there is none.
    row
        Each row's number in the user's file, for messages.
    notes
        Sentences that say what was read, what was left out and what was decided. They are
        stored with the results, so they never hold the label of an excluded row, column or sheet.
    private_notes
        Sentences that do name what was excluded. They are printed and never stored.
    path
        The file that was read, which no output may replace. It is never stored.
    fixed_spacing
        Overrides `spacing`, so that a stored fit keeps the lag unit that it was fitted with.
    clusters, case_cluster
        The labels of the studies, classes or sites, if any, and each case's index into them.
    case_direction
        For each case, 1 if improvement is up and -1 if it is down. `outcome` is as recorded.
    recorded_as
        What the file held before `outcome` became counts: count, percentage or proportion.
    """

    cases: tuple[str, ...]
    conditions: tuple[str, ...]
    case: IntArray
    session: FloatArray
    condition: IntArray
    outcome: FloatArray
    design: Design = "AB"
    size: FloatArray | None = None
    criterion: FloatArray | None = None
    row: IntArray | None = None
    source: str = "the data"
    outcome_label: str = "outcome"
    session_label: str = "session"
    notes: tuple[Note, ...] = ()
    private_notes: tuple[str, ...] = ()
    path: Path | None = None
    fixed_spacing: float | None = None
    clusters: tuple[str, ...] = ()
    case_cluster: IntArray | None = None
    cluster_label: str = "cluster"
    case_direction: IntArray | None = None
    moderators: tuple[Predictor, ...] = ()
    covariates: tuple[Predictor, ...] = ()
    recorded_as: str = "count"

    def add_notes(self, *notes: str) -> Study:
        """Return a copy with `notes` appended. Plain text becomes a general note."""
        added = (note if isinstance(note, Note) else Note(note) for note in notes)
        return replace(self, notes=(*self.notes, *added))

    def is_cluster_level(self, moderator: Predictor) -> bool:
        """Return whether there are clusters, and `moderator` is constant within each."""
        if self.case_cluster is None:
            return False
        return len(np.unique(np.c_[self.case_cluster, moderator.values], axis=0)) == len(
            self.clusters
        )

    def select_cases(self, indices: Sequence[int] | IntArray) -> Study:
        """Return the study of the cases at `indices`, in their present order."""
        cases = np.unique(indices)
        rows = np.flatnonzero(np.isin(self.case, cases))
        by_row = "session", "condition", "outcome", "size", "criterion", "row"
        changes: dict[str, Any] = {
            name: values[selection]
            for name, selection in (dict.fromkeys(by_row, rows) | {"case_direction": cases}).items()
            if (values := getattr(self, name)) is not None
        }
        if self.case_cluster is not None:
            used, changes["case_cluster"] = np.unique_inverse(self.case_cluster[cases])
            changes["clusters"] = tuple(self.clusters[index] for index in used)
        return replace(
            self,
            cases=tuple(self.cases[index] for index in cases),
            case=np.searchsorted(cases, self.case[rows]),
            moderators=tuple(replace(x, values=x.values[cases]) for x in self.moderators),
            covariates=tuple(replace(x, values=x.values[rows]) for x in self.covariates),
            **changes,
        )

    def serialize_columns(self) -> dict[str, Any]:
        """Return the clusters, directions, predictors and unit for JSON, under stored keys."""
        record: dict[str, Any] = {}
        if self.case_cluster is not None:
            record["cluster"] = {
                "name": self.cluster_label,
                "levels": list(self.clusters),
                "values": self.case_cluster.tolist(),
            }
        if self.case_direction is not None:
            record["direction"] = self.case_direction.tolist()
        if self.recorded_as != "count":
            record["recorded_as"] = self.recorded_as
        for key, group in (("moderators", self.moderators), ("covariates", self.covariates)):
            for each in group:
                values = [None if np.isnan(value) else value for value in each.values.tolist()]
                entry = {"name": each.name, "levels": list(each.levels), "values": values}
                record.setdefault(key, []).append(entry)
        return record

    def restore_columns(self, record: Mapping[str, Any]) -> Study:
        """Invert `serialize_columns`. Raise ValueError if `record` has other cases or rows."""
        case_count, study = len(self.cases), self

        def parse_predictors(key: str, length: int) -> tuple[Predictor, ...]:
            return tuple(
                Predictor(x["name"], np.array(x["values"], float).reshape(length), (*x["levels"],))
                for x in record.get(key, [])
            )

        if cluster := record.get("cluster"):
            indices = np.array(cluster["values"], np.int64).reshape(case_count)
            study = replace(study, clusters=tuple(cluster["levels"]), case_cluster=indices)
            study = replace(study, cluster_label=cluster["name"])
        if signs := record.get("direction"):
            study = replace(study, case_direction=np.array(signs, np.int64).reshape(case_count))
        return replace(
            study,
            moderators=parse_predictors("moderators", case_count),
            covariates=parse_predictors("covariates", len(self.case)),
            recorded_as=record.get("recorded_as", "count"),
        )

    @property
    def size_or_ones(self) -> FloatArray:
        return np.ones(len(self.case)) if self.size is None else self.size

    @property
    def phase(self) -> IntArray:
        """Each row's phase: a run of one condition in one case, numbered through the study."""
        changes = (np.diff(self.case) != 0) | (np.diff(self.condition) != 0)
        return np.concatenate([[0], np.cumsum(changes)])

    @property
    def spacing(self) -> float:
        """The lag unit: the median distance between a case's successive observed sessions."""
        observed = ~np.isnan(self.outcome)
        gaps = np.diff(self.session[observed])[np.diff(self.case[observed]) == 0]
        if self.fixed_spacing or not gaps.size:
            return self.fixed_spacing or 1.0
        # Between as many gaps of 1 as of 2, a unit of 1.5 would round both to one step.
        median, lower = np.median(gaps), np.quantile(gaps, 0.5, method="lower")
        return float(lower if median >= 1.25 * lower else median)

    @property
    def table(self) -> pd.DataFrame:
        """A data frame with the columns case, session, phase and outcome, then any others."""
        import pandas as pd

        columns = {
            "case": np.array(self.cases)[self.case],
            "session": self.session,
            "phase": np.array(self.conditions)[self.condition],
            "outcome": self.outcome,
            "size": self.size,
            "criterion": self.criterion,
        }
        if self.case_cluster is not None:
            columns["cluster"] = np.array(self.clusters)[self.case_cluster[self.case]]
        if self.case_direction is not None:
            columns["direction"] = np.where(self.case_direction[self.case] > 0, "up", "down")
        columns |= {f"moderator:{each.name}": each.cells[self.case] for each in self.moderators}
        columns |= {f"covariate:{each.name}": each.cells for each in self.covariates}
        return pd.DataFrame({name: value for name, value in columns.items() if value is not None})
