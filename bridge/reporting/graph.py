"""The single-case graph: a panel per case on one time axis, with the model's lines over the data.

Lengths are in inches. Each line's ``gid`` names its role, for whoever edits the figure.
"""

from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.data.study import Study
from bridge.formatting import format_tick_labels
from bridge.models.families import get_family
from bridge.models.predictive_checks import FittedLines
from bridge.reporting import figures, graph_axes, graph_phases
from bridge.reporting.figures import BLACK, BLUE, COLOURS, PAGE_WIDTH, RED, estimate_text_width
from bridge.reporting.graph_axes import Limits, wrap_text
from bridge.reporting.graph_phases import GraphAxes, GraphPhase, format_axis_label

_DEFAULT_AXES = GraphAxes()
_TOP_MARGIN, _MAX_NAME_WIDTH = 0.36, 1.1
_PROJECTED_STYLE: dict[str, Any] = {"color": RED, "linewidth": 1.3, "linestyle": (0, (1, 1.6))}
_BAND_STYLE: dict[str, Any] = {"facecolor": RED, "alpha": 0.09, "linewidth": 0}
_CRITERION_STYLE: dict[str, Any] = {"color": "#8a8f98", "linewidth": 2.2, "solid_capstyle": "butt"}
# Shapes and fills differ, so that conditions can be told apart in black and white.
_MARKERS = list(zip("os^oDvs", [BLACK, "w", BLACK, "w", BLACK, "w", BLACK], strict=True))

type _Segments = list[tuple[FloatArray, IntArray]]
"""The times and the rows of each unbroken part of a line."""


@dataclass(frozen=True, eq=False)
class _GraphData:
    """The values that all panels share. Outcomes, lines and criteria are on the graph's scale."""

    study: Study
    outcome: FloatArray
    lines: FittedLines | None
    criterion: FloatArray | None
    step: float
    marker_size: float

    @property
    def is_alternating(self) -> bool:
        return self.study.design == "alternating-treatments"


@figures.use_report_style()
def plot_study(
    study: Study,
    cases: list[int],
    lines: FittedLines | None = None,
    family: str = "normal",
    options: GraphAxes = _DEFAULT_AXES,
) -> Figure:
    """Plot the `cases` of `study`; without `lines`, the data alone in black and white."""
    scale = graph_phases.build_graph_scale(study, get_family(family))
    outcome = study.outcome * scale.outcome_factor
    criterion = None if study.criterion is None else study.criterion * scale.outcome_factor
    if lines:
        lines = FittedLines(lines.fitted * scale.rate_factor, lines.baseline * scale.rate_factor)
    step = graph_phases.choose_session_step(study)
    x_scale = graph_axes.choose_time_scale(study.session[np.isin(study.case, cases)], step)
    bounds = graph_phases.find_outcome_bounds(study, get_family(family))
    values = _select_panel_values(
        [study.case == c for c in cases], outcome, criterion, lines, bounds
    )
    y_scales = graph_axes.choose_outcome_scales(values, bounds, options.y_range)

    names = [
        wrap_text(_get_panel_name(study, case), _MAX_NAME_WIDTH, 10, max_lines=5) for case in cases
    ]
    tick_labels = [label for y_scale in y_scales for label in format_tick_labels(y_scale.ticks)]
    left = 0.58 + max(estimate_text_width(label, 8) for label in tick_labels)
    width = PAGE_WIDTH - left - 0.22 - max(estimate_text_width(name, 10) for name in names)
    session_width = width / (x_scale.limits[1] - x_scale.limits[0])
    marker_size = float(np.clip(0.8 * 72 * session_width * step, 2.2, 4.6))
    data = _GraphData(study, outcome, lines, criterion, step, marker_size)

    # Panels with the same sequence of phases as the top one share its labels and its lines.
    phases = [graph_phases.split_phases(study, case) for case in cases]
    sequences = [[phase.label for phase in case_phases] for case_phases in phases]
    is_linked = study.design != "reversal" and all(s == sequences[0][: len(s)] for s in sequences)
    labelled = phases[:1] if is_linked else phases
    labels, footnote = _locate_phase_labels(data, labelled, x_scale.limits[1], session_width)

    legend = _build_legend_entries(data)
    legend_width = sum(0.55 + estimate_text_width(label, 8.5) for _, label in legend)
    column_count = len(legend) if legend_width < PAGE_WIDTH - left else 3
    note_height = 0.14 * len(footnote.splitlines()) + 0.06 * bool(footnote)
    bottom = 0.5 + note_height + (0.1 + 0.2 * ceil(len(legend) / column_count) if legend else 0)
    panel_height = float(np.interp(len(cases), [1, 2, 4, 8], [2.9, 1.9, 1.25, 0.9]))
    gap = 0.24 if is_linked else 0.42
    top_margin = _TOP_MARGIN + 0.2 * (study.case_cluster is not None)
    height = top_margin + len(cases) * (panel_height + gap) - gap + bottom
    figure = figures.ReportFigure(figsize=(PAGE_WIDTH, height))
    for index, case_phases in enumerate(phases):
        top = top_margin + index * (panel_height + gap)
        axes = figures.add_axes(figure, left, top, width, panel_height)
        axes.tick_params(labelbottom=index == len(cases) - 1)
        graph_axes.apply_axis_scales(axes, x_scale, y_scales[index])
        _draw_case(axes, data, case_phases)
        axes.text(1.015, 0.5, names[index], transform=axes.transAxes, va="center", weight="bold")
        transform = axes.get_xaxis_transform()
        for time, text, size in labels[index] if index < len(labels) else ():
            axes.text(time, 1.02, text, size=size, transform=transform, ha="center", va="bottom")
    line_times = [graph_phases.locate_phase_lines(study, each, step) for each in phases]
    graph_axes.draw_phase_lines(figure, line_times, is_linked, 0.18 if criterion is None else 0)

    x, y = (left + width / 2) / PAGE_WIDTH, (bottom + height - top_margin) / 2 / height
    x_label = format_axis_label(study.session_label) if options.x_label is None else options.x_label
    figure.supxlabel(figures.truncate_label(x_label, 100), x=x, y=(bottom - 0.44) / height, size=10)
    y_label = format_axis_label(study.outcome_label) + scale.label_suffix
    y_label = y_label if options.y_label is None else options.y_label
    y_size = 10 if estimate_text_width(y_label, 10) < 1.7 * (height - bottom) else 8
    y_label = wrap_text(y_label, height - bottom, y_size, max_lines=2 if y_size == 10 else 3)
    figure.supylabel(y_label, x=0.2 / PAGE_WIDTH, y=y, ha="center", size=y_size)
    if study.case_cluster is not None:
        cluster = study.clusters[study.case_cluster[cases[0]]]
        title = f"{format_axis_label(study.cluster_label)}: {cluster}"
        position = 0.1 / PAGE_WIDTH, 1 - 0.05 / height
        figure.text(*position, figures.truncate_label(title, 70), va="top", size=10, weight="bold")
    if footnote:
        figure.text(0.5, 0.05 / height, footnote, ha="center", va="bottom", size=8)
    if legend:
        style: dict[str, Any] = {"loc": "lower center", "ncols": column_count, "fontsize": 8.5}
        figure.legend(*zip(*legend, strict=True), bbox_to_anchor=(x, note_height / height), **style)
    return figure


def _get_panel_name(study: Study, case: int) -> str:
    """Return the label of `case` without that of its cluster, which is the figure's title."""
    cluster = "" if study.case_cluster is None else study.clusters[study.case_cluster[case]]
    return study.cases[case].removeprefix(f"{cluster} / ")


def _select_panel_values(
    masks: list[BoolArray],
    y: FloatArray,
    criterion: FloatArray | None,
    lines: FittedLines | None,
    bounds: Limits,
) -> list[FloatArray]:
    """Return the values to show for each of `masks`, or all rows' where those have none."""
    series = [y] if criterion is None else [y, criterion]
    low, high = np.nanmin(y), np.nanmax(y)
    # An axis that does not start at 0 is extended, within limits, to show the projected baseline.
    if lines and not graph_axes.should_start_at_zero(low, high):
        baseline = np.clip(lines.baseline[1], low - (high - low) / 2, high + (high - low) / 2)
        series.append(np.clip(baseline, *bounds))
    values = np.vstack(series)
    panels = [values if np.isnan(values[:, mask]).all() else values[:, mask] for mask in masks]
    return [panel[~np.isnan(panel)] for panel in panels]


def _locate_phase_labels(
    data: _GraphData, panels: list[list[GraphPhase]], max_time: float, session_width: float
) -> tuple[list[list[tuple[float, str, float]]], str]:
    """Return each panel's labels as (time, text, font size), and a footnote on abbreviations."""
    all_names = dict.fromkeys(phase.label for phases in panels for phase in phases)
    abbreviations, definitions = graph_axes.abbreviate_labels(list(all_names)), {}
    labels: list[list[tuple[float, str, float]]] = [[] for _ in panels]
    for phases, panel_labels in zip(panels, labels, strict=True):
        times = graph_phases.locate_phase_lines(data.study, phases, data.step)
        first, last = data.study.session[[phases[0].rows[0], phases[-1].rows[-1]]]
        changes = [k for k, (a, b) in enumerate(pairwise(phases)) if a.label != b.label]
        bounds = [first - data.step, *(times[k] for k in changes), last + data.step / 2]
        names = [phases[k].label for k in (*changes, -1)]
        for name, (start, end) in zip(names, pairwise(bounds), strict=True):
            label = graph_axes.fit_label(name, (end - start) * session_width - 0.04)
            # The last phase's label can extend over the empty axis after it.
            if not label and end == bounds[-1]:
                end = min(max_time, start + (estimate_text_width(name, 9) + 0.1) / session_width)
                label = graph_axes.fit_label(name, (end - start) * session_width - 0.04)
            if not label and len(name) > len(abbreviations[name]):
                definitions[name] = f"{abbreviations[name]} = {name}"
                label = abbreviations[name], 8.0
            panel_labels.append(((start + end) / 2, *(label or (name, 7.0))))
    return labels, wrap_text("; ".join(definitions.values()), PAGE_WIDTH - 0.5, 8, max_lines=6)


def _draw_case(axes: Axes, data: _GraphData, phases: list[GraphPhase]) -> None:
    study = data.study
    paths = [p for phase in phases for p in graph_phases.split_data_paths(study, phase, data.step)]
    # Markers are not clipped, so those outside a range that the user set are left out.
    low, high = axes.get_ylim()
    outcome = np.where((data.outcome >= low) & (data.outcome <= high), data.outcome, np.nan)
    for condition, group in _group_by_condition(study, paths).items():
        segments, style = [(study.session[r], r) for r in group], _get_data_style(data, condition)
        _add_line(axes, segments, outcome, zorder=4, clip_on=False, gid="data", **style)
    if data.criterion is not None:
        ends = [phase.rows[[0, -1]] for phase in phases]
        segments = [(study.session[r] + np.array([-0.4, 0.4]) * data.step, r) for r in ends]
        _add_line(axes, segments, data.criterion, gid="criterion", **_CRITERION_STYLE)
    if not data.lines:
        return
    fitted_rows = graph_phases.list_fitted_segments(study, phases)
    for condition, group in _group_by_condition(study, fitted_rows).items():
        segments, style = _build_segments(data, group), _get_fitted_style(data, condition)
        _add_line(axes, segments, data.lines.fitted, zorder=3, gid="fitted", **style)
    if segments := _build_segments(data, graph_phases.list_projected_segments(study, phases)):
        low, mean, high = data.lines.baseline
        # A band would obscure the criterion lines.
        if data.criterion is None:
            polygons = [np.c_[np.r_[x, x[::-1]], np.r_[low[r], high[r[::-1]]]] for x, r in segments]
            axes.add_collection(PolyCollection(polygons, **_BAND_STYLE), autolim=False)
        _add_line(axes, segments, mean, gid="projected", **_PROJECTED_STYLE)


def _build_legend_entries(data: _GraphData) -> list[tuple[Artist, str]]:
    entries: list[tuple[Artist, str]] = []
    if data.is_alternating:
        for condition, name in enumerate(data.study.conditions):
            style = _get_data_style(data, condition)
            style |= _get_fitted_style(data, condition) if data.lines else {}
            # Matplotlib omits a label that starts with an underscore.
            entries.append((Line2D([], [], **style), f" {figures.truncate_label(name, 24)}"))
    elif data.lines:
        entries.append((Line2D([], [], **_get_fitted_style(data, 0)), "Fitted"))
    if data.lines:
        entries.append((Line2D([], [], **_PROJECTED_STYLE), "Projected baseline"))
    if data.criterion is not None:
        entries.append((Line2D([], [], **_CRITERION_STYLE), "Criterion"))
    elif data.lines:
        entries.append((Patch(**_BAND_STYLE), "95% credible interval of the gap"))
    return entries


def _get_data_style(data: _GraphData, condition: int) -> dict[str, Any]:
    shape, fill = _MARKERS[condition % len(_MARKERS) if data.is_alternating else 0]
    return {
        "color": BLACK,
        "linewidth": 0.8,
        "marker": shape,
        "markersize": data.marker_size * (1.15 if data.is_alternating else 1),
        "markerfacecolor": fill,
        "markeredgecolor": BLACK,
        "markeredgewidth": 0.7,
    }


def _get_fitted_style(data: _GraphData, condition: int) -> dict[str, Any]:
    colours = [colour for colour in COLOURS if colour != RED] if data.is_alternating else [BLUE]
    return {"color": colours[condition % len(colours)], "linewidth": 1.5}


def _build_segments(data: _GraphData, groups: list[IntArray]) -> _Segments:
    """Return the segments of a model's line. A single session gets a short horizontal one."""
    time, offsets = data.study.session, np.array([-0.35, 0.35]) * data.step
    return [(time[r], r) if len(r) > 1 else (time[r] + offsets, r.repeat(2)) for r in groups]


def _add_line(axes: Axes, segments: _Segments, values: FloatArray, **style: Any) -> None:
    """Draw `values` as one line, with NaN between `segments`, where Matplotlib leaves a break."""
    x = np.concatenate([np.append(times, np.nan) for times, _ in segments])
    y = np.concatenate([np.append(values[rows], np.nan) for _, rows in segments])
    axes.add_line(Line2D(x, y, **style))


def _group_by_condition(study: Study, paths: list[IntArray]) -> dict[int, list[IntArray]]:
    groups: dict[int, list[IntArray]] = {}
    for rows in paths:
        groups.setdefault(int(study.condition[rows[0]]), []).append(rows)
    return groups
