"""The result of comparing two posteriors."""

from dataclasses import dataclass, replace
from html import escape
from pathlib import Path

import pandas as pd

from bridge.formatting import format_list
from bridge.posterior.draws import Draws
from bridge.posterior.summary import format_statistic, format_summary

SAME = "same"
DIFFERENT = "different"
TOO_FEW_DRAWS = "too few draws to tell"
INCOMPLETE = "incomplete"

_VERDICT_ORDER = {DIFFERENT: 0, TOO_FEW_DRAWS: 1}
_MAX_DISPLAY_ROWS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """A verdict and the statistics that support it.

    Attributes
    ----------
    verdict
        ``"same"``, ``"different"``, ``"too few draws to tell"`` or, if rows of a table were not
        compared, ``"incomplete"``; None if no test was made.
    table
        The statistics, indexed by ``parameter``.
    only_a, only_b
        Nodes that one side alone has. A table's prevent "same" unless ``only`` excludes them.
    draws
        Each side's draws, or None for a side that is a table.
    folder
        The output directory, if there is one.
    """

    verdict: str | None
    reason: str
    table: pd.DataFrame
    labels: tuple[str, str] = ("A", "B")
    notes: tuple[str, ...] = ()
    only_a: tuple[str, ...] = ()
    only_b: tuple[str, ...] = ()
    draws: tuple[Draws | None, Draws | None] = (None, None)
    folder: Path | None = None

    @property
    def same(self) -> bool:
        return self.verdict == SAME

    @property
    def failed(self) -> bool:
        """Whether a test was made and did not find the two the same."""
        return self.verdict not in (SAME, None)

    @property
    def has_z_scores(self) -> bool:
        return "mean_z" in self.table

    @property
    def all_notes(self) -> list[str]:
        """The notes, and the nodes that only one side has."""
        sides = zip("AB", (self.only_a, self.only_b), strict=True)
        notes = [f"Only in {s}, so not compared: {format_list(n, 10)}." for s, n in sides if n]
        return [*notes, *self.notes]

    def mark_edited(self, label: str, inconsistencies: tuple[str, ...]) -> Comparison:
        """Return this as "different", because the files of the run `label` contradict its draws."""
        reason = " ".join([f"{label} was changed after the run.", *inconsistencies])
        if self.verdict in (None, DIFFERENT):
            return replace(self, notes=(reason, *self.notes))
        note = f"Apart from that change, the verdict is: {self.verdict}. {self.reason}"
        return replace(self, verdict=DIFFERENT, reason=reason, notes=(*self.notes, note))

    def sort_by_severity(self) -> pd.DataFrame:
        """Return the table with failed rows first and, if long or failed, by descending |z|."""
        table = self.table
        if self.has_z_scores and (len(table) > _MAX_DISPLAY_ROWS or self.failed):
            table = table.sort_values("z", key=lambda z: -z.abs(), kind="stable")
        if "verdict" not in table:
            return table
        return table.sort_values("verdict", key=lambda c: c.map(_VERDICT_ORDER), kind="stable")

    def build_overview_table(self) -> pd.DataFrame:
        """Return the verdicts, centres, SDs and scores as text, sorted by severity."""
        table = self.sort_by_severity()
        if not self.has_z_scores:
            return table
        centre = "mean" if table["mean_z"].count() or "median_z" not in table else "median"
        names = {f"{name} {s.upper()}": f"{name}_{s}" for name in (centre, "sd") for s in "ab"}
        columns = {heading: table[name] for heading, name in names.items() if table[name].count()}
        # The smaller SD sets each row's decimals, so that a difference that matters shows.
        min_sd = table[["sd_a", "sd_b"]].min(axis=1)
        text = format_summary(pd.DataFrame(columns | {"sd": min_sd})).drop(columns="sd")
        scores = {
            f"z {name.removesuffix('_z')}": table[name].map(lambda z: format_statistic(z, "z.1f"))
            for name in table
            if name.endswith("_z") and table[name].count()
        }
        return pd.concat([table["verdict"], text.assign(**scores)], axis=1)

    def build_full_table(self) -> pd.DataFrame:
        """Return the table, with a row for each node that only one side has."""
        sides = dict.fromkeys(self.only_a, "only in A"), dict.fromkeys(self.only_b, "only in B")
        rows = [pd.DataFrame({"verdict": side}) for side in sides if side]
        return pd.concat([self.table, *rows]).rename_axis(self.table.index.names)

    def __repr__(self) -> str:
        table = self.build_overview_table().head(_MAX_DISPLAY_ROWS).rename_axis(None)
        text = table.to_string(float_format=format_statistic)
        return "\n".join([self._format_heading(), *self.all_notes, text])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.all_notes)
        table = self.build_overview_table().head(_MAX_DISPLAY_ROWS)
        html = table.to_html(border=0, float_format=format_statistic, na_rep="")
        return f"<p><strong>{escape(self._format_heading())}</strong></p>{notes}{html}"

    def _format_heading(self) -> str:
        return f"{self.verdict.capitalize()}. {self.reason}" if self.verdict else self.reason
