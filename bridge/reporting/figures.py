"""The style, layout and export of every figure.

Figures are made without pyplot and laid out by hand: Matplotlib's layout engines draw each figure
twice, and drawing is most of a report's time.
"""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from math import ceil, inf
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

import matplotlib
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from bridge.errors import InputError
from bridge.formatting import format_tick_labels

type FigureFactories = Mapping[str, Callable[[], Figure]]

PAGE_WIDTH = 7.5  # Inches

BLACK, GREY, LIGHT_GREY = "#111111", "#6b7280", "#d1d5db"
# Okabe & Ito's palette, which readers with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BLUE, RED = COLOURS[:2]

_STYLE: dict[Any, Any] = {
    **{key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"},
    "axes.formatter.limits": (-4, 7),
    "axes.linewidth": 0.8,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 9,
    # With a fixed title position, Matplotlib does not measure every tick to avoid an overlap.
    "axes.titley": 1.0,
    # Liberation Sans has Arial's metrics, so a browser's text fits the layout.
    "font.sans-serif": ["Arial", "Liberation Sans", "Helvetica", "DejaVu Sans"],
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "savefig.dpi": 300,
    # Text stays text: it can be edited, and the viewer finds a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "scedbridge",
    "text.parse_math": False,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}
# By file format. With no dates in them, the same results give the same files.
_METADATA: dict[str, dict[str, None]] = {
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "pdf": {"CreationDate": None},
    "png": {},
}
# A control character in a label would make the SVG invalid XML.
_INVALID_XML_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's Matplotlib settings, and restore the user's on exit."""
    with matplotlib.rc_context(_STYLE):
        yield


class ReportFigure(Figure):
    """A figure that a notebook shows, which it would otherwise do only once pyplot is in use."""

    def _repr_svg_(self) -> str:
        return export_figure(self, "svg").decode()


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add axes at a position in inches from the top left corner of `figure`."""
    x_size, y_size = figure.get_size_inches()
    bottom = 1 - (top + height) / y_size
    return figure.add_axes((left / x_size, bottom, width / x_size, height / y_size))


def create_grid(
    panel_count: int, column_count: int = 1, height: float = 1.6, top: float = 0.0
) -> tuple[Figure, list[Axes]]:
    """Return a page-wide figure and its panels by row. `height` and the margin `top` are inches."""
    title_margin, bottom_margin, left_margin, right_margin = 0.3, 0.45, 0.7, 0.15
    x_pitch, y_pitch = PAGE_WIDTH / column_count, title_margin + height + bottom_margin
    figure = ReportFigure(figsize=(PAGE_WIDTH, top + y_pitch * ceil(panel_count / column_count)))
    size = x_pitch - left_margin - right_margin, height
    return figure, [
        add_axes(figure, column * x_pitch + left_margin, top + row * y_pitch + title_margin, *size)
        for row, column in (divmod(index, column_count) for index in range(panel_count))
    ]


def set_round_ticks(
    axis: Axis, max_intervals: int, bounds: tuple[float, float] = (-inf, inf)
) -> None:
    """Fix round ticks within the limits and `bounds`, which spares a search at every use."""
    low, high = sorted(axis.get_view_interval())
    ticks = choose_round_ticks(max(low, bounds[0]), min(high, bounds[1]), max_intervals)
    axis.set_ticks(ticks, format_tick_labels(ticks))


def choose_round_ticks(low: float, high: float, max_intervals: int) -> list[float]:
    ticks = MaxNLocator(max_intervals, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
    return [float(tick) for tick in ticks if low <= tick <= high]


def estimate_text_width(text: str, font_size: float) -> float:
    """Return the approximate width of `text` in inches, in whichever font a viewer has for it."""
    widths = (
        sum(1 if east_asian_width(c) in ("W", "F") else 0.7 if c.isupper() else 0.52 for c in line)
        for line in text.splitlines()
    )
    return max(widths, default=0) * font_size / 72


def truncate_label(label: str, max_length: int) -> str:
    """Return `label` on one line, elided in the middle because names often differ at the end."""
    label = " ".join(label.split())
    if len(label) <= max_length:
        return label
    suffix_length = (max_length - 1) // 3
    return (
        f"{label[: max(max_length - 1 - suffix_length, 1)]}…{label[len(label) - suffix_length :]}"
    )


@use_report_style()
def plot_with_unconverged_mark(factory: Callable[[], Figure]) -> Figure:
    """Return ``factory()`` with a warning that stays with it outside the page."""
    figure = factory()
    corner = 0.995, 1 - 0.02 / figure.get_figheight()
    figure.text(*corner, "Not converged", ha="right", va="top", color=RED, size=7.5, weight="bold")
    return figure


def to_data_uri(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(export_figure(figure, "svg")).decode()


@use_report_style()
def export_figure(figure: Figure, file_format: str) -> bytes:
    """Return the contents of an SVG, PDF or PNG file."""
    if file_format != "svg" and (missing := _add_fallback_fonts(figure)):
        warnings.warn(
            f"No installed font has {missing}, so {file_format.upper()} figures show boxes there. "
            "Install one, such as Noto Sans, or save the figures as SVG.",
            stacklevel=1,
        )
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(buffer, format=file_format, metadata=_METADATA[file_format])
    return buffer.getvalue().translate(None, _INVALID_XML_BYTES if file_format == "svg" else b"")


def check_figure_format(file_format: str) -> None:
    if file_format not in _METADATA:
        choices = ", ".join(_METADATA)
        raise InputError(f"Figures cannot be saved as {file_format!r}. Choose from {choices}.")


def save_figures(factories: FigureFactories, output_directory: Path, file_format: str) -> None:
    """Write each figure to `output_directory`, under its name in `factories`."""
    check_figure_format(file_format)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, factory in factories.items():
        path = output_directory / f"{name}.{file_format}"
        path.write_bytes(export_figure(factory(), file_format))


def _add_fallback_fonts(figure: Figure) -> str:
    """Give each label fonts with its glyphs, which PDF and PNG embed; return those in no font."""
    unavailable: set[int] = set()
    for text in figure.findobj(Text):
        if text.get_text().isascii():
            continue
        families = ["sans-serif"]
        missing = {ord(character) for character in text.get_text() if character.isprintable()}
        missing -= _load_code_points(font_manager.findfont(text.get_fontproperties()))
        for font in font_manager.fontManager.ttflist:
            # Matplotlib's Last Resort font has every character, as a box.
            is_usable = font.style == "normal" and not font.name.startswith("Last Resort")
            if missing and is_usable and (covered := missing & _load_code_points(font.fname)):
                families.append(font.name)
                missing -= covered
        text.set_fontfamily(families)
        unavailable |= missing
    return "".join(map(chr, sorted(unavailable)))


@cache
def _load_code_points(font_file: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(font_file).get_charmap())
