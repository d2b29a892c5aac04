"""The page of a comparison, with the two results' densities overlaid."""

from dataclasses import replace
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bridge.arrays import FloatArray
from bridge.compare import node_verdicts
from bridge.compare.posterior_statistics import COMPARISON_RULE
from bridge.compare.result import DIFFERENT, INCOMPLETE, SAME, TOO_FEW_DRAWS, Comparison
from bridge.reporting import figures
from bridge.reporting.chain_plots import build_density_plot
from bridge.reporting.figures import BLUE, PAGE_WIDTH, RED, truncate_label
from bridge.reporting.rendering import render_template
from bridge.reporting.small_multiples import LinePlot, PlotCanvas

_MAX_PANELS, _COLUMN_COUNT, _POINT_COUNT = 24, 3, 5000
_COLOURS = (BLUE, RED)
_BANNER_KINDS = {SAME: "good", DIFFERENT: "bad", TOO_FEW_DRAWS: "caution", INCOMPLETE: "caution"}


def render_diff_page(comparison: Comparison) -> str:
    table, pairs = comparison.build_overview_table(), select_plotted_pairs(comparison)
    return render_template(
        "diff.html",
        title=" against ".join(label.rpartition("/")[2] for label in comparison.labels),
        comparison=comparison,
        banner_kind=_BANNER_KINDS[comparison.verdict] if comparison.verdict else "result",
        overview=table,
        full_table=comparison.sort_by_severity(),
        flagged=table["verdict"].isin([DIFFERENT, TOO_FEW_DRAWS]) if "verdict" in table else None,
        densities=figures.to_data_uri(plot_densities(comparison, pairs)) if pairs else None,
        plotted_count=len(pairs),
        false_alarm_rate=node_verdicts.FALSE_ALARM_RATE,
        rule=COMPARISON_RULE,
    )


def select_plotted_pairs(comparison: Comparison) -> list[tuple[str, str]]:
    """Return each side's name of the nodes to plot, the most discrepant first."""
    if not any(comparison.draws):
        return []
    table, pairs = comparison.sort_by_severity(), []
    for pair in dict.fromkeys(zip(table.index, table.get("name_in_b", table.index), strict=True)):
        sides = [(draws, name) for draws, name in zip(comparison.draws, pair, strict=True) if draws]
        if all(name in draws and np.isfinite(draws[name]).all() for draws, name in sides):
            pairs.append(pair)
        if len(pairs) == _MAX_PANELS:
            break
    return pairs


@figures.use_report_style()
def plot_densities(comparison: Comparison, pairs: list[tuple[str, str]]) -> Figure:
    """Plot a panel for each node. A side without draws is a bar: its interval and its centre."""
    x_pitch, y_pitch, height = 72 * PAGE_WIDTH / _COLUMN_COUNT, 92, 52
    top = 22 + y_pitch * ceil(len(pairs) / _COLUMN_COUNT)
    canvas = PlotCanvas(72 * PAGE_WIDTH, top)
    for side, label in enumerate(comparison.labels):
        text = f"{'AB'[side]}: {truncate_label(label, 44)}"
        canvas.add_text(
            12 + side * 36 * PAGE_WIDTH, top - 12, text, 9, "left", color=_COLOURS[side]
        )
    for index, pair in enumerate(pairs):
        left = 12 + index % _COLUMN_COUNT * x_pitch
        bottom = top - (index // _COLUMN_COUNT + 1) * y_pitch
        row = comparison.table.loc[[pair[0]]].iloc[0]
        suffix = " (different)" if row.get("verdict") == DIFFERENT else ""
        title = truncate_label(pair[0], 20 if suffix else 30) + suffix
        canvas.add_text(left, bottom + height + 5, title, 8.5, "left", weight="bold")
        for plot in _build_panel(comparison, pair, row):
            canvas.add_plot(plot, left, bottom, x_pitch - 30, height)
    return canvas.figure


def _build_panel(comparison: Comparison, pair: tuple[str, str], row: pd.Series) -> list[LinePlot]:
    sides = {k: np.sort(draws[pair[k]], None) for k, draws in enumerate(comparison.draws) if draws}
    # Evenly spaced order statistics give both sides the same number of points.
    levels = (np.arange(_POINT_COUNT) + 0.5) / _POINT_COUNT
    points = np.array([values[(levels * len(values)).astype(int)] for values in sides.values()])
    # Drop the outer 2.5% where heavy tails would compress the rest into a spike.
    inner = points[:, _POINT_COUNT // 40 : -_POINT_COUNT // 40]
    curves = build_density_plot(
        inner if np.ptp(points[:, 5:-5]) > 3 * np.ptp(inner) > 0 else points
    )
    curves = replace(curves, colours=[_COLOURS[side] for side in sides], line_width=1.2)
    table_side = int(0 in sides)
    if len(sides) == 2 or not len(marks := _locate_bar_marks(row, "ab"[table_side])):
        return [curves]
    x_range = min(curves.x_range[0], marks[0]), max(curves.x_range[1], marks[-1])
    curves = replace(curves, x_range=x_range, x_ticks=figures.choose_round_ticks(*x_range, 3))
    x, y = np.repeat(marks, 4), np.tile([0.12, 0.05, 0.19, 0.12], (1, len(marks)))
    return [curves, LinePlot(x, y, x_range, (0, 1), colours=[_COLOURS[table_side]], line_width=1.4)]


def _locate_bar_marks(row: pd.Series, side: str) -> FloatArray:
    """Return a summary table's 95% interval and centre, or else its centre plus and minus 2 SDs."""

    def get_first(*columns: str) -> float:
        values = (row.get(f"{column}_{side}", np.nan) for column in columns)
        return next((float(value) for value in values if not np.isnan(value)), np.nan)

    centre, half_width = get_first("median", "mean"), 2 * get_first("sd")
    marks = np.array([get_first("q2.5", "lower95"), centre, get_first("q97.5", "upper95")])
    marks = np.where(np.isnan(marks), [centre - half_width, centre, centre + half_width], marks)
    return np.sort(marks[np.isfinite(marks)])
