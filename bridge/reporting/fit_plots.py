"""A fit's posterior predictive checks, and its estimates by case or by variant."""

from math import ceil
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bridge.arrays import FloatArray
from bridge.models import predictive_checks as checks
from bridge.models.glossary import EFFECT_TITLES
from bridge.models.model import Model
from bridge.parameter_keys import ParameterKey
from bridge.reporting import figures
from bridge.reporting.figures import (
    BLACK,
    BLUE,
    GREY,
    PAGE_WIDTH,
    RED,
    set_round_ticks,
    truncate_label,
)
from bridge.reporting.graph_phases import build_graph_scale, find_outcome_bounds, format_axis_label
from bridge.reporting.rendering import format_table

_MAX_POINTS, _MAX_LAG = 80, 10
_MAX_PANELS, _MAX_COLUMNS, _MAX_LABEL_LENGTH = 9, 3, 40
_MAX_FOREST_LABELS, _UNLABELLED_HEIGHT = 60, 6.0


@figures.use_report_style()
def plot_predictive_checks(model: Model, replicates: checks.ReplicatedData) -> Figure:
    """Plot the outcomes in baseline and treatment, and the residuals' shape and autocorrelation."""
    study, rows = model.study, model.design_matrix.observed_rows
    figure, panels = figures.create_grid(4, 2, height=1.45)
    scale = build_graph_scale(study, model.spec.outcome_family)
    y_label = truncate_label(format_axis_label(study.outcome_label) + scale.label_suffix, 26)
    outcomes = np.vstack([study.outcome[rows], replicates.outcomes]) * scale.outcome_factor[rows]
    for index, phase in enumerate(("baseline", "treatment")):
        axes, y = panels[index], outcomes[:, (study.condition[rows] > 0) == index]
        axes.set_title(f"Outcomes in {phase}", weight="bold")
        if y.size:
            levels, summary = checks.summarise_order_statistics(y[:1], y[1:], _MAX_POINTS)
            _draw_points_and_band(axes, 100 * levels, summary)
            set_round_ticks(axes.yaxis, 4, find_outcome_bounds(study, model.spec.outcome_family))
        axes.set(xlabel="Percentile", ylabel=y_label, xlim=(0, 100), xticks=[0, 50, 100])

    axes, residuals = panels[2], (replicates.residuals, replicates.replicated_residuals)
    levels, summary = checks.summarise_order_statistics(*residuals, _MAX_POINTS)
    _draw_points_and_band(axes, np.array([NormalDist().inv_cdf(p) for p in levels]), summary)
    axes.set_title("Shape of the residuals", weight="bold")
    axes.set(xlabel="Normal quantile", ylabel="Residual")
    set_round_ticks(axes.xaxis, 4)

    max_lag = int(np.clip(np.bincount(study.case[rows]).max() // 3, 2, _MAX_LAG))
    axes, lags = panels[3], np.arange(1.0, max_lag + 1)
    correlations = (checks.compute_residual_autocorrelation(model, r, max_lag) for r in residuals)
    axes.axhline(0, color=GREY, linewidth=0.6)
    _draw_points_and_band(axes, lags, checks.summarise_replicates(*correlations), size=4.5)
    axes.set_title("Residual autocorrelation", weight="bold")
    axes.set(xlabel="Lag", ylabel="Correlation", xticks=lags[:: 1 + max_lag // 7])
    return figure


def _draw_points_and_band(axes: Axes, x: FloatArray, y: FloatArray, size: float = 2.6) -> None:
    axes.fill_between(x, y[1], y[2], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(x, y[0], "o", color=BLACK, markersize=size, markeredgewidth=0)
    set_round_ticks(axes.yaxis, 4)


@figures.use_report_style()
def plot_forest(table: pd.DataFrame, model: Model) -> Figure:
    """Plot a row per cluster of `table`, whose last two rows are the overall and a new effect.

    Beyond `_MAX_FOREST_LABELS` clusters, they are sorted by their estimates and not labelled.
    """
    count = len(table) - 2
    if not (is_labelled := count <= _MAX_FOREST_LABELS):
        table = table.iloc[[*np.argsort(table["mean"].to_numpy()[:count]), count, count + 1]]
    pitch, size = (0.22, 9.0) if count <= 15 else (0.16, 8.0) if count <= 40 else (0.125, 7.0)
    step = pitch if is_labelled else _UNLABELLED_HEIGHT / count
    y = step * (np.arange(count + 2) + 0.5)  # Inches from the top of the axes.
    y[count:] = step * count + np.array([0.22, 0.44])
    low, mean, high = table[["q2.5", "mean", "q97.5"]].to_numpy(float).T
    labels = [truncate_label(label, _MAX_LABEL_LENGTH) for label in table["cluster"]]
    cells = format_table(table[["case_count", "mean", "q2.5", "q97.5"]], limit=len(table)).rows
    rows = [
        (y[index], labels[index], cases, f"{centre} [{lower}, {upper}]".replace("-", "−"))
        for index, (cases, centre, lower, upper) in enumerate(cells)
        if is_labelled or index >= count
    ]
    heading = truncate_label(format_axis_label(model.study.cluster_label), _MAX_LABEL_LENGTH)
    rows.insert(0, (-0.13, heading, "Cases", "Mean [95% CrI]"))
    left, right = (max(figures.estimate_text_width(row[k], size) for row in rows) for k in (1, 3))
    left, height = 1.1 * left + 0.8, y[-1] + 0.18
    width = PAGE_WIDTH - left - right - 0.4

    figure = figures.ReportFigure(figsize=(PAGE_WIDTH, height + 0.85))
    axes = figures.add_axes(figure, left, 0.32, width, height)
    segments = np.stack([np.c_[low, y], np.c_[high, y]], axis=1)[:count]
    line_width = 1.0 if is_labelled else min(1.0, 45 * step)
    axes.add_collection(LineCollection(list(segments), colors=BLUE, linewidths=line_width))
    area = min(22, (40 * step) ** 2) + 0.5
    axes.scatter(mean[:count], y[:count], area, c=BLACK, marker="s", linewidths=0, zorder=3)
    corners = [low[count], mean[count], high[count], mean[count]]
    axes.fill(corners, y[count] + np.array([0, 0.07, 0, -0.07]), color=BLACK, linewidth=0)
    axes.plot([low[-1], high[-1]], y[[-1, -1]], color=RED, linewidth=3, solid_capstyle="butt")
    axes.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    x_min, x_max = min(low.min(), 0), max(high.max(), 0)
    margin = 0.04 * (x_max - x_min) or 1
    axes.set(xlim=(x_min - margin, x_max + margin), ylim=(height, 0), yticks=[])
    axes.spines["left"].set_visible(False)
    set_round_ticks(axes.xaxis, 6)
    link = model.spec.outcome_family.link_name
    unit = f", {link} scale" if link else ", in SDs" * model.spec.is_standardised
    axes.set_xlabel(f"Mean effect{unit}{' (positive is better)' * model.is_directed}")
    columns = (
        ((0.1 - left) / width, "left"),
        (-0.15 / width, "right"),
        (1 + (right + 0.3) / width, "right"),
    )
    style: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "va": "center", "size": size}
    for index, (position, *texts) in enumerate(rows):
        weight = "bold" if index in (0, len(rows) - 2) else "normal"
        for (x, alignment), text in zip(columns, texts, strict=True):
            axes.text(x, position, text, ha=alignment, weight=weight, **style)
    if not is_labelled:
        axes.text(columns[0][0], 0.12, f"{count:,}, sorted by effect", **style)
    return figure


@figures.use_report_style()
def plot_intervals(table: pd.DataFrame, label_column: str, highlight: str | None = None) -> Figure:
    """Plot a panel for each of the first effects in `table`, and a row for each label."""
    effects, labels = (table[column].unique().tolist() for column in ("parameter", label_column))
    texts = [truncate_label(label, _MAX_LABEL_LENGTH) for label in labels]
    pitch, font_size = (0.19, 8.5) if len(labels) <= 20 else (0.12, 7)
    panel_count, column_count = min(len(effects), _MAX_PANELS), min(len(effects), _MAX_COLUMNS)
    left = 0.25 + max(figures.estimate_text_width(text, 8.5) for text in texts)
    width, height = (PAGE_WIDTH - left) / column_count, pitch * (len(labels) + 0.4)
    figure_height = (height + 0.78) * ceil(panel_count / column_count)
    figure = figures.ReportFigure(figsize=(PAGE_WIDTH, figure_height))
    for index, effect in enumerate(effects[:panel_count]):
        row, column = divmod(index, column_count)
        corner = left + column * width, 0.38 + row * (height + 0.78)
        axes = figures.add_axes(figure, *corner, width - 0.25, height)
        rows = table[table["parameter"] == effect]
        y = np.array([labels.index(label) for label in rows[label_column]])
        low, mean, high = rows[["q2.5", "mean", "q97.5"]].to_numpy(float).T
        colours = [BLACK if label == highlight else BLUE for label in rows[label_column]]
        segments = np.stack([np.column_stack([low, y]), np.column_stack([high, y])], axis=1)
        axes.add_collection(LineCollection(list(segments), colors=colours), autolim=False)
        axes.scatter(mean, y, s=80 * pitch, c=colours, linewidths=0, zorder=3)
        axes.axvline(0, color=GREY, linewidth=0.7, linestyle=":")
        x_min, x_max = min(low.min(), 0), max(high.max(), 0)
        margin = 0.05 * (x_max - x_min) or 1
        axes.set(xlim=(x_min - margin, x_max + margin), ylim=(len(labels) - 0.3, -0.7), yticks=[])
        key = ParameterKey.parse(effect)
        subtitle = f"\n{truncate_label(key.condition, 24)}" if key.condition else ""
        axes.set_title(EFFECT_TITLES[key.stem] + subtitle, weight="bold", size=8.5, pad=3)
        axes.spines["left"].set_visible(False)
        set_round_ticks(axes.xaxis, 4)
        x, transform = -0.1 / width, axes.get_yaxis_transform()
        for y_text, text in enumerate(texts if column == 0 else ()):
            axes.text(x, y_text, text, transform=transform, ha="right", va="center", size=font_size)
    if panel_count < len(effects):
        note = f"The first {panel_count} of {len(effects)} effects"
        figure.text(0.5, 0.01 / figure_height, note, ha="center", va="bottom", size=7.5, color=GREY)
    return figure
