"""Many small line plots on one figure.

Matplotlib takes several milliseconds to make each Axes, which is most of a page's time when there
are dozens. Here a plot is two collections and some labels, positioned in points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.transforms import Affine2D

from bridge.arrays import FloatArray
from bridge.formatting import format_tick_labels
from bridge.reporting.figures import BLACK, COLOURS, GREY, ReportFigure

_TICK_LENGTH = 3.0


@dataclass(frozen=True, eq=False)
class LinePlot:
    """Curves shaped (curves, points) over a shared ``x``; `reference` is a dotted level."""

    x: FloatArray
    curves: FloatArray
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    x_ticks: Sequence[float] = ()
    y_ticks: Sequence[float] = ()
    colours: Sequence[str] = COLOURS
    line_width: float = 0.8
    reference: float | None = None
    note: str = ""


class PlotCanvas:
    """A figure, sized in points, that plots and labels are added to."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = ReportFigure(figsize=(width / 72, height / 72))
        self._transform = Affine2D().scale(1 / 72) + self.figure.dpi_scale_trans

    def add_text(
        self, x: float, y: float, text: str, size: float = 8, ha: str = "center", **style: Any
    ) -> None:
        self.figure.text(x, y, text, transform=self._transform, size=size, ha=ha, **style)

    def add_plot(
        self, plot: LinePlot, left: float, bottom: float, width: float, height: float
    ) -> None:
        """Draw `plot` in a box. It is not clipped, so its ranges must contain its curves."""

        def scale_x(x: Any) -> FloatArray:
            return left + width * (np.asarray(x) - plot.x_range[0]) / np.ptp(plot.x_range)

        def scale_y(y: Any) -> FloatArray:
            return bottom + height * (np.asarray(y) - plot.y_range[0]) / np.ptp(plot.y_range)

        # Rounding to a tenth of a point is invisible, and shortens the SVG file.
        points = np.broadcast_arrays(scale_x(plot.x), scale_y(plot.curves))
        curves = list(np.stack(points, axis=-1).round(1))
        self._add_lines(curves, colors=plot.colours, linewidths=plot.line_width)
        axis_lines = [[(left, bottom), (left + width, bottom)]]
        axis_lines += [[(left, bottom), (left, bottom + height)]] * bool(plot.y_ticks)
        for x, label in zip(scale_x(plot.x_ticks), format_tick_labels(plot.x_ticks), strict=True):
            axis_lines.append([(x, bottom), (x, bottom - _TICK_LENGTH)])
            self.add_text(x, bottom - _TICK_LENGTH - 9, label)
        for y, label in zip(scale_y(plot.y_ticks), format_tick_labels(plot.y_ticks), strict=True):
            axis_lines.append([(left, y), (left - _TICK_LENGTH, y)])
            self.add_text(left - _TICK_LENGTH - 2, y - 2.8, label, ha="right")
        self._add_lines(axis_lines, colors=BLACK, linewidths=0.7)
        if plot.reference is not None:
            level = [(x, scale_y(plot.reference)) for x in (left, left + width)]
            self._add_lines([level], colors=GREY, linewidths=0.7, linestyles=":")
        if plot.note:
            self.add_text(left + width / 2, bottom + height / 2, plot.note, color=GREY)

    def _add_lines(self, lines: list[Any], **style: Any) -> None:
        self.figure.add_artist(LineCollection(lines, transform=self._transform, **style))
