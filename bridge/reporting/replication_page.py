"""The page that compares a paper's results with their replication, and its charts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bridge.reporting.figures import BLUE, COLOURS, GREY, create_grid, to_data_uri, use_report_style
from bridge.reporting.rendering import render_template

# Cohen's medium effect, the least that Baek and Ferron (2020) discuss.
_NOTABLE_PERCENT = 6.0
_MARKERS = "os^Dv<>P"


def render_replication_page(
    title: str, tables: Mapping[str, pd.DataFrame], charts: Sequence[Chart], **context: Any
) -> str:
    """Render the page. `tables` are keyed by the names of their files."""
    eta = tables.get("eta_squared", pd.DataFrame()).drop(columns="residual", errors="ignore")
    notable_eta = eta.loc[:, eta.max() >= _NOTABLE_PERCENT]
    return render_template(
        "replication.html",
        title=title,
        tables=tables,
        eta=notable_eta.rename(columns=lambda term: term.replace(":", " × ")),
        notable=_NOTABLE_PERCENT,
        figures=[(to_data_uri(plot_chart(chart)), chart.caption) for chart in charts],
        **context,
    )


@dataclass(frozen=True, eq=False)
class ChartPanel:
    """One set of axes.

    For "levels" and "curves", the table's index is the x axis and each column is a line; both are
    named. "intervals" takes the columns lower and upper, and "histogram" one of proportions.
    "agreement" takes published, ours and verdict. `reference` is a value to mark.
    """

    kind: Literal["levels", "curves", "intervals", "histogram", "agreement"]
    title: str
    table: pd.DataFrame
    reference: float | None = None


@dataclass(frozen=True)
class Chart:
    """A figure, under the name of its file."""

    name: str
    caption: str
    panels: tuple[ChartPanel, ...]


@use_report_style()
def plot_chart(chart: Chart) -> Figure:
    columns = 3 if len(chart.panels) > 4 else 2
    figure, all_axes = create_grid(len(chart.panels), columns, height=4 / columns)
    for axes, panel in zip(all_axes, chart.panels, strict=True):
        axes.set_title(panel.title)
        draw = {"intervals": _draw_intervals, "histogram": _draw_histogram}
        draw["agreement"] = _draw_agreement
        draw.get(panel.kind, _draw_lines)(axes, panel)
    return figure


def _draw_lines(axes: Axes, panel: ChartPanel) -> None:
    table, has_levels = panel.table, panel.kind == "levels"
    x = np.arange(len(table)) if has_levels else table.index
    for index, name in enumerate(table):
        axes.plot(
            x,
            table[name],
            label=str(name),
            color=COLOURS[index % len(COLOURS)],
            linestyle="-" if index < len(COLOURS) else "--",
            marker=_MARKERS[index] if has_levels else "",
        )
    if has_levels:
        axes.set_xticks(x, [str(level) for level in table.index])
    else:
        axes.locator_params("x", integer=True)
    if panel.reference is not None:
        axes.axhline(panel.reference, color=GREY, linewidth=0.8, linestyle=":")
    axes.set_xlabel(str(table.index.name))
    # The legend is outside the panel's right edge, where it covers no line.
    box = axes.get_position()
    axes.set_position((box.x0, box.y0, box.width * 0.76, box.height))
    axes.legend(
        title=table.columns.name,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize=8,
        title_fontsize=8,
        handlelength=1.2,
        borderaxespad=0.2,
    )


def _draw_intervals(axes: Axes, panel: ChartPanel) -> None:
    lower, upper = panel.table["lower"], panel.table["upper"]
    order = np.argsort((upper - lower).to_numpy())
    axes.hlines(range(len(order)), lower.iloc[order], upper.iloc[order], BLUE, linewidth=0.6)
    axes.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlim=(-1, 1), xlabel="95% interval", ylabel="data sets, by width", yticks=[])


def _draw_agreement(axes: Axes, panel: ChartPanel) -> None:
    for index, verdict in enumerate(("reproduced", "close", "not reproduced")):
        if len(rows := panel.table[panel.table["verdict"] == verdict]):
            style: dict[str, Any] = {"color": COLOURS[index], "marker": _MARKERS[index]}
            axes.plot(
                rows["published"], rows["ours"], linestyle="", markersize=3, label=verdict, **style
            )
    point = panel.table["published"].iloc[0]
    axes.axline((point, point), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlabel="published", ylabel="ours")
    axes.locator_params(nbins=4)
    axes.legend(fontsize=7, handletextpad=0.1)


def _draw_histogram(axes: Axes, panel: ChartPanel) -> None:
    percent = np.round(100 * panel.table.to_numpy().ravel(), 6)
    axes.hist(percent, range(0, 101, 10), color=BLUE, edgecolor="white")
    axes.set(xlabel="% of data sets", ylabel="conditions")
