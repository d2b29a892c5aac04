"""The single-case graph's axis scales, and the lines and labels of its phases."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bridge.arrays import FloatArray
from bridge.formatting import format_tick_labels
from bridge.reporting.figures import BLACK, estimate_text_width

type Limits = tuple[float, float]

_PHASE_LINE_STYLE: dict[str, Any] = {"color": BLACK, "linewidth": 0.8, "linestyle": (0, (5, 3))}
_LABEL_SIZES = (9.0, 8.0, 7.0)


class AxisScale(NamedTuple):
    ticks: FloatArray
    limits: Limits


def choose_time_scale(sessions: FloatArray, step: float) -> AxisScale:
    start, end = sessions.min() - step, sessions.max() + 0.6 * step
    max_intervals = 12 if max(-start, end) < 1e4 else 6
    locator = MaxNLocator(max_intervals, steps=[1, 2, 5, 10], integer=_is_integral(sessions))
    ticks = np.array(locator.tick_values(start, end))
    first = max(start, min(sessions.min(), 0))
    return AxisScale(ticks[(ticks >= first) & (ticks <= end)], (start, end))


def choose_outcome_scales(
    panels: list[FloatArray], bounds: Limits, y_range: Limits | None = None
) -> list[AxisScale]:
    """Return each panel's scale: by convention the same for all, unless that flattens some.

    No tick lies outside `bounds`. A `y_range` sets the ends of every panel instead.
    """
    all_values = np.concatenate(panels)
    low, high = all_values.min(), all_values.max()
    ranges = np.array([np.ptp(values) for values in panels])
    has_small_panel = min(np.abs(values).max() for values in panels) < 0.1 * max(-low, high)
    max_intervals = 8 if len(panels) == 1 else 6 if len(panels) <= 4 else 3
    if y_range:
        return [_build_scale(np.array(y_range), y_range, y_range, max_intervals)] * len(panels)
    if has_small_panel or np.median(ranges) < 0.1 * (high - low):
        return [_choose_outcome_scale(values, bounds, max_intervals) for values in panels]
    return [_choose_outcome_scale(all_values, bounds, max_intervals)] * len(panels)


def should_start_at_zero(low: float, high: float) -> bool:
    """Return whether an axis starts at 0. Digitised values can lie slightly below it."""
    return -0.02 * high <= low <= 0.5 * high


def _choose_outcome_scale(values: FloatArray, bounds: Limits, max_intervals: int) -> AxisScale:
    low, high = float(values.min()), float(values.max())
    start = 0.0 if should_start_at_zero(low, high) else low
    end = high - 0.01 * (high - start)
    if start == end:
        start, end = min(start, 0), max(end, 0) or 1
    return _build_scale(values, (start, end), bounds, max_intervals)


def _build_scale(values: FloatArray, span: Limits, bounds: Limits, max_intervals: int) -> AxisScale:
    """Return round ticks that cover `span` within `bounds`, and limits that hold `values`."""
    (start, end), low, high = span, values.min(), values.max()
    steps = [1, 2, 2.5, 3, 4, 5, 10] if max_intervals < 4 else [1, 2, 5, 10]
    locators = (MaxNLocator(count, steps=steps) for count in (max_intervals, max_intervals + 1))
    choices = [np.array(locator.tick_values(start, end)) for locator in locators]
    if _is_integral(values) and high - start > 2:
        choices = [ticks for ticks in choices if _is_integral(ticks)] or choices
    ticks = min(choices, key=lambda ticks: (round(np.ptp(ticks) / (end - start), 6), len(ticks)))
    # An end past a bound moves to the bound, and displaces a tick that would crowd it.
    ends = np.clip(ticks[[0, -1]], *bounds)
    first, last = ends if ends[0] < ends[1] else ticks[[0, -1]]
    margin = 0.45 * min(ticks[1] - ticks[0], last - first)
    ticks = np.r_[first, ticks[(ticks > first + margin) & (ticks < last - margin)], last]
    bottom, top = min(first, low), max(last, high)
    # The lowest tick is raised above the time axis, so that zeros are visible.
    padding = 0.08 if max_intervals < 4 else 0.05
    return AxisScale(ticks, (bottom - padding * (top - bottom), top + 0.04 * (top - bottom)))


def _is_integral(values: FloatArray) -> bool:
    return bool(np.all(values == np.round(values)))


def apply_axis_scales(axes: Axes, time: AxisScale, outcome: AxisScale) -> None:
    time_labels = [label.replace(",", "") for label in format_tick_labels(time.ticks)]
    axes.set_xticks(time.ticks, time_labels)
    axes.set_yticks(outcome.ticks, format_tick_labels(outcome.ticks))
    axes.set(xlim=time.limits, ylim=outcome.limits)
    axes.spines["left"].set_bounds(outcome.ticks[0], outcome.ticks[-1])


def fit_label(label: str, max_width: float) -> tuple[str, float] | None:
    """Return `label` in one or two lines at the largest font size within `max_width` inches."""
    words = label.split()
    splits = [(" ".join(words[:index]), " ".join(words[index:])) for index in range(1, len(words))]
    options = [(" ".join(words),), *sorted(splits, key=lambda lines: max(map(len, lines)))[:1]]
    for size in _LABEL_SIZES:
        for lines in options:
            if max(estimate_text_width(line, size) for line in lines) <= max_width:
                return "\n".join(lines), size
    return None


def abbreviate_labels(labels: list[str]) -> dict[str, str]:
    """Return each label's initials or, if those are ambiguous, its number."""
    initials = [
        "".join(word if word.isdigit() else word[0].upper() for word in label.split())[:4]
        for label in labels
    ]
    is_ambiguous = len(set(initials)) < len(labels)
    numbers = [f"({position})" for position in range(1, len(labels) + 1)]
    return dict(zip(labels, numbers if is_ambiguous else initials, strict=True))


def wrap_text(text: str, max_width: float, size: float, max_lines: int) -> str:
    """Break `text` into lines of at most `max_width` inches, eliding what does not fit."""
    max_length = max(2, int(max_width * len(text) / max(estimate_text_width(text, size), 1e-6)))
    return textwrap.fill(text, max_length, max_lines=max_lines, placeholder="…")


def draw_phase_lines(
    figure: Figure, line_times: list[list[float]], is_linked: bool, overshoot: float
) -> None:
    """Draw a dashed line at each of `line_times`, from `overshoot` inches above its panel.

    If `is_linked`, the panels share each line, which steps sideways between them.
    """
    boxes = [axes.get_position() for axes in figure.axes]
    start, end = figure.axes[0].get_xlim()
    overshoot /= figure.get_figheight()
    lines: list[list[tuple[float, float]]] = []
    open_lines: list[list[tuple[float, float]]] = []
    for index, (box, times) in enumerate(zip(boxes, line_times, strict=True)):
        open_lines = open_lines[: len(times)] if is_linked else []
        for position, session in enumerate(times):
            x = box.x0 + box.width * (session - start) / (end - start)
            if position < len(open_lines):
                # A later line steps sideways higher up, so that the lines do not cross.
                share = (position + 1) / (len(times) + 1)
                step_y = box.y1 + (boxes[index - 1].y0 - box.y1) * (0.05 + 0.75 * share)
                line = open_lines[position]
                line += [(line[-1][0], step_y), (x, step_y), (x, box.y0)]
            else:
                open_lines.append([(x, box.y1 + overshoot), (x, box.y0)])
                lines.append(open_lines[-1])
    for line in lines:
        figure.add_artist(Line2D(*np.transpose(line), gid="phase-line", **_PHASE_LINE_STYLE))
