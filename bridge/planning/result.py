"""A plan: its recommendation, its table and its files."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bridge.io.csv import write_csv
from bridge.planning.planner import MEASURES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Each model's performance on a design.

    Attributes
    ----------
    advice
        Sentences, the recommendation first.
    model
        The recommended model; None if no one model can be trusted throughout.
    table
        The contents of plan.csv.
    smallest
        With a target power, a row for each design found, and whether it ``reached`` the target.
    settings
        Each assumption as text, with defaults marked.
    notes
        The assumptions behind the table.
    varied_options
        The options that take several values in the table.
    parameter
        The parameter on which models are judged.
    rate_limit
        The false-positive rate above which a model counts as inflated.
    """

    advice: list[str]
    model: str | None
    table: pd.DataFrame
    smallest: pd.DataFrame | None
    settings: dict[str, str]
    notes: list[str]
    varied_options: list[str]
    parameter: str
    rate_limit: float
    target_power: float | None = None
    folder: Path | None = None

    @property
    def recommendation(self) -> str:
        return " ".join(self.advice)

    @property
    def display_table(self) -> pd.DataFrame:
        """The table as text, each value followed by its Monte Carlo SE in brackets."""
        table = self.table
        labels = self.varied_options + ["parameter"] * (table["parameter"].nunique() > 1)
        cells = {}
        for name in MEASURES:
            mcse = table[f"{name}_mcse"].map(" ({:.3f})".format).str.replace("(0.", "(.")
            cells[name] = table[name].map("{:.3f}".format) + mcse
        verdict = table["verdict"].mask(table["best"] == 1, "best")
        return table[[*labels, "model"]].assign(**cells, verdict=verdict)

    def figure(self) -> Figure:
        """Plot each model's power and false positives, as curves over an option that varies."""
        from bridge.reporting.plan_page import plot_plan

        return plot_plan(self)

    def write_files(self, directory: Path) -> None:
        from bridge.reporting.plan_page import render_plan_page

        write_csv(self.table, directory / "plan.csv")
        record: dict[str, Any] = {"format": FORMAT_VERSION, "scedbridge": version("scedbridge")}
        record |= {"model": self.model, "advice": self.advice}
        record |= {"settings": self.settings, "notes": self.notes}
        if self.smallest is not None:
            record["smallest"] = self.smallest.to_dict("records")
        (directory / "plan.json").write_text(json.dumps(record, indent=2), encoding="utf-8")
        (directory / "report.html").write_text(render_plan_page(self), encoding="utf-8")

    def __repr__(self) -> str:
        return "\n".join([*self.advice, "", self.display_table.to_string(index=False)])

    def _repr_html_(self) -> str:
        from bridge.reporting.rendering import render_template

        return render_template("plan_display.html", plan=self)
