"""Parse columns as numbers, counts and dates, by one convention for the whole column."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import numpy as np

from bridge.arrays import BoolArray, FloatArray
from bridge.data.headings import ROW_ORDER_OPTION, split_words
from bridge.data.labels import Cell, format_label, is_missing, normalize_label
from bridge.data.limits import MAX_MAGNITUDE
from bridge.data.table import Table
from bridge.errors import Message, Option
from bridge.formatting import format_count, truncate_text

DECIMALS = {"point": (".", ","), "comma": (",", ".")}
"""The decimal mark, and the mark between thousands."""
_NUMBER = {
    name: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+)"
        rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)? ?%?"
    )
    for name, (mark, group) in DECIMALS.items()
}
DATE_ORDERS = {
    "dmy": ("%d/%m/%Y", "%d/%m/%y"),
    "mdy": ("%m/%d/%Y", "%m/%d/%y"),
    "ymd": ("%y/%m/%d",),
}
_PLAIN_DATES = ("%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%d/%b/%y", "%b/%d/%Y", "%B/%d/%Y", "%b/%d/%y")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? )?"
    r"([a-z\d]{1,9}[-/., 年]{1,2}[a-z\d]{1,9}[-/., 月]{1,2}\d{1,4})[.日]?"
    r"(?:[ t](\d\d?):(\d\d)(?::(\d\d))?[\d.]*(?: ?([ap])m|z|[+-]\d\d:?\d\d)?)?"
)
_COMPACT_DATE = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)")
# A spreadsheet's date that has lost its format is the number of days since this one.
_SERIAL, _SERIAL_ZERO = re.compile(r"[2-6]\d{4}(\.\d+)?"), datetime(1899, 12, 30)
_NUMBERED = re.compile(r"([^\W\d]+)[ .#_]*(\d+)")


def _parse_number(cell: Cell, decimal: str) -> float | None:
    if isinstance(cell, float):
        return cell
    if is_missing(cell):
        return np.nan
    if isinstance(cell, tuple):
        return cell[0]
    # The cell's own digits are kept: as a label, 1.000 would already have become 1.
    text = " ".join(cell.lower().replace("−", "-").split()) if isinstance(cell, str) else ""
    if not _NUMBER[decimal].fullmatch(text):
        return None
    mark, group = DECIMALS[decimal]
    return float(re.sub(f"[{group} '%]", "", text).replace(mark, "."))


def _sample_cells(cells: Sequence[Cell]) -> list[Cell]:
    return list(islice((cell for cell in cells if not is_missing(cell)), 500))


def is_numeric(cells: Sequence[Cell]) -> bool:
    """Return whether most filled cells are numbers, so that a typo does not hide the role."""
    sample = _sample_cells(cells)
    return 2 * len(extract_numbers(sample)) > len(sample)


def extract_numbers(cells: Sequence[Cell]) -> list[float]:
    """Return the cells that are numbers with either decimal mark, to classify a column."""
    pairs = ((cell, _parse_number(cell, "point")) for cell in cells if not is_missing(cell))
    values = (_parse_number(cell, "comma") if value is None else value for cell, value in pairs)
    return [value for value in values if value is not None]


def is_dated(cells: Sequence[Cell]) -> bool:
    sample = _sample_cells(cells)
    date_count = sum(bool(_DATE.fullmatch(normalize_label(cell))) for cell in sample)
    return 2 * date_count > len(sample) and not is_numeric(sample)


def parse_number_column(table: Table, name: str, decimal: str | None) -> FloatArray:
    """Return column `name` as numbers, NaN where it is empty. `decimal` is a key of `DECIMALS`."""
    cells = table.columns[name]
    distinct, marks = dict.fromkeys(cells), [decimal] if decimal else DECIMALS
    parsed = {mark: {cell: _parse_number(cell, mark) for cell in distinct} for mark in marks}
    failure_counts = {mark: list(parsed[mark].values()).count(None) for mark in marks}
    best = min(marks, key=failure_counts.__getitem__)
    if rows := [row for row, cell in enumerate(cells) if parsed[best][cell] is None]:
        raise table.build_error(
            f"the column {name} has text where a number should be, in {table.format_rows(rows)}: "
            f"{truncate_text(format_label(cells[rows[0]]))!r}. Give a number with a decimal {best}"
            ", or an empty cell for a missing value. Delete rows of units, summaries or comments."
        )
    if len(marks) == 2 and not any(failure_counts.values()):
        best = _choose_decimal_mark(table, name, parsed)
    values = np.array([parsed[best][cell] for cell in cells], dtype=float)
    problem = f"the column {name} is infinite or beyond {MAX_MAGNITUDE:g}"
    remedy = "Correct the value, or leave the cell empty if it is missing."
    reject_rows(table, np.abs(values) > MAX_MAGNITUDE, values, problem, remedy)
    percentages = {cell for cell in distinct if format_label(cell).endswith("%")}
    if percentages:
        is_invalid = np.array([c not in percentages for c in cells]) & (values > 0) & (values <= 1)
        problem = f"the column {name} has percentages with a % sign, and what may be a proportion"
        reject_rows(table, is_invalid, values, problem, "Write every value in the same way.")
    return values


def _choose_decimal_mark(table: Table, name: str, parsed: dict[str, dict[Cell, Any]]) -> str:
    """Read values such as 1,234 by the separator's convention, unless 980 is among them."""
    point, comma = parsed["point"], parsed["comma"]
    ambiguous = [cell for cell in point if not is_missing(cell) and point[cell] != comma[cell]]
    if not ambiguous:
        return "point"
    marks = {mark for cell in ambiguous for mark in ",." if mark in str(cell)}
    default = "comma" if table.separator == ";" else "point"
    sizes = {cell: np.log10(abs(v)) for cell, v in parsed[default].items() if v and np.isfinite(v)}
    plain = [size for cell, size in sizes.items() if point[cell] == comma[cell]]
    marked = [sizes[cell] for cell in ambiguous if cell in sizes]
    # The two readings are 3 orders of magnitude apart.
    is_thousands = plain and marked and np.median(plain) - np.median(marked) > 1.5
    if marks <= {DECIMALS[default][0]} and not is_thousands:
        return default
    cell = ambiguous[0]
    raise table.build_error(
        t"{cell} in {table.format_rows([table.columns[name].index(cell)])} of the column {name} "
        t"could be {point[cell]:g} or {comma[cell]:g}. Give {Option('decimal', 'point')} for the "
        t"first reading or {Option('decimal', 'comma')} for the second."
    )


def parse_sessions(
    table: Table, name: str, decimal: str | None, dates: str | None
) -> tuple[FloatArray, str | None]:
    """Return column `name` as times. Dates become days, and the date of day 1 is returned too."""
    cells = table.columns[name]
    if all(_COMPACT_DATE.fullmatch(format_label(cell)) for cell in cells):
        cells = [_COMPACT_DATE.sub(r"\1-\2-\3", format_label(cell)) for cell in cells]
    elif "date" in split_words(name) and all(map(_SERIAL.fullmatch, map(format_label, cells))):
        cells = [_SERIAL_ZERO + timedelta(days=float(format_label(cell))) for cell in cells]
    if is_dated(cells):
        times = _parse_dates(replace(table, columns={name: cells}), name, dates)
        first = min(times)
        return np.array([(t - first) / timedelta(days=1) + 1 for t in times]), format_label(first)
    # As numbers, dates such as 28.2 and 1.3 would sort wrongly.
    is_day_month = all(re.fullmatch(r"\d\d?\.\d\d?\.?", format_label(cell)) for cell in cells)
    if not is_numeric(cells) or (is_day_month and split_words(name) in (("date",), ("datum",))):
        # "Session 1", "Session 2", ...
        matches = [*filter(None, map(_NUMBERED.fullmatch, map(normalize_label, cells)))]
        if len(matches) < len(cells) or len({match[1] for match in matches}) > 1:
            raise table.build_error(
                t"the column {name} holds neither session numbers nor dates with a year, but "
                t"{table.format_labels(name, 3)}. Number the sessions, write dates as 2024-03-31, "
                t"or give {ROW_ORDER_OPTION} if the rows are in order of time."
            )
        cells = [match[2] for match in matches]
    return parse_number_column(replace(table, columns={name: cells}), name, decimal), None


def _parse_date(cell: Cell, formats: Sequence[str]) -> datetime | None:
    if match := _DATE.fullmatch(normalize_label(cell)):
        hour, minute, second = (int(part or 0) for part in match.groups()[1:4])
        hour = hour % 12 + 12 * (match[5] == "p") if match[5] else hour
        for date_format in formats:
            with suppress(ValueError):
                day = datetime.strptime(re.sub(r"[-/., 年月]+", "/", match[1]), date_format)
                return day.replace(hour=hour, minute=minute, second=second)
    return None


def _parse_dates(table: Table, name: str, order: str | None) -> list[datetime]:
    cells = table.columns[name]
    _check_partial_conversion(table, name)

    def parse_cells(order: str) -> list[datetime | None]:
        dates = {c: _parse_date(c, (*_PLAIN_DATES, *DATE_ORDERS[order])) for c in set(cells)}
        return [dates[cell] for cell in cells]

    readings = {each: parse_cells(each) for each in ([order] if order else ["dmy", "mdy"])}
    best_order = min(readings, key=lambda each: readings[each].count(None))
    if None in (best := readings.pop(best_order)):
        row = best.index(None)
        raise table.build_error(
            f"the column {name} holds dates, but {truncate_text(format_label(cells[row]))!r} in "
            f"{table.format_rows([row])} is not one like the rest. Write dates as 2024-03-31."
        )
    # Dates with dots put the day before the month wherever they are in use.
    if all(re.match(r"\d\d?\.", format_label(cell)) for cell in cells):
        readings.clear()
    # Most dates with a short year could start with it, but few would then lie closer together.
    if not order and 2 * _count_days(year_first := parse_cells("ymd")) < _count_days(best):
        readings = {"ymd": year_first} | readings
    for other_order, other in readings.items():
        if None not in other and other != best:
            row = next(row for row, date in enumerate(best) if date != other[row])
            text, first, second = (format_label(each[row]) for each in (cells, best, other))
            raise table.build_error(
                t"the date {text} in {table.format_rows([row])} could be {first} or {second}. "
                t"Give {Option('dates', best_order)} or {Option('dates', other_order)}."
            )
    return list(filter(None, best))


def _count_days(reading: list[datetime | None]) -> float:
    dates = list(filter(None, reading))
    return (max(dates) - min(dates)).days if len(dates) == len(reading) else np.inf


def _check_partial_conversion(table: Table, name: str) -> None:
    """Refuse dates among text: a spreadsheet set for the other order swaps day and month."""
    dates = [cell for cell in table.columns[name] if isinstance(cell, datetime)]
    labels = enumerate(map(format_label, table.columns[name]))
    rows = [row for row, label in labels if re.match(r"\d\d?[-/.]\d\d?[-/.]", label)]
    if rows and dates and all(date.day <= 12 for date in dates):
        raise table.build_error(
            t"the column {name} has dates that are stored as text in {table.format_rows(rows)}, so "
            t"the spreadsheet may have swapped the day and month of the others, such as "
            t"{dates[0]:%d %B %Y}. Type the dates again as 2024-03-31, or give {ROW_ORDER_OPTION} "
            t"if the rows are in order of time."
        )


def check_size_column(table: Table, name: str, size: FloatArray, outcome: FloatArray) -> FloatArray:
    """Return `size`, which must be positive where there is an outcome, and is else set to NaN."""
    problem = f"{name} is empty, zero or negative"
    remedy = "Fill it in, or leave the outcome empty if nothing could be observed."
    reject_rows(table, ~(size > 0) & ~np.isnan(outcome), size, problem, remedy)
    return np.where(size > 0, size, np.nan)


def check_counts(
    table: Table, name: str, values: FloatArray, round_counts: bool
) -> tuple[FloatArray, list[str]]:
    """Return `values` as whole, non-negative counts, and a note if any had to be rounded."""
    # Halves go up, as in a spreadsheet. Floating-point residue from a formula is not a fraction.
    nearest = np.floor(values + 0.5)
    is_fractional = np.abs(values - nearest) > 1e-9
    normal = Option("family", "normal")
    remedy = t"A count cannot be: correct it, or use {normal}."
    reject_rows(table, nearest < 0, values, f"{name} is negative", remedy)
    if not round_counts:
        remedy = (
            t"If these are counts read off a graph, give {Option('round_counts', True)} to round "
            t"them to the nearest whole number. For rates or percentages, give the counts with "
            t"{Option('exposure')} or {Option('trials')}, or use {normal}."
        )
        reject_rows(table, is_fractional, values, f"{name} is not a whole number", remedy)
    if not is_fractional.any():
        return nearest, []
    count = format_count(int(is_fractional.sum()), "value")
    largest = np.nanmax(np.abs(values - nearest))
    return nearest, [f"Rounded {count} of {name} to whole numbers, by at most {largest:.2g}."]


def check_trials(table: Table, name: str, trials: FloatArray, outcome: FloatArray) -> None:
    remedy = t"Correct it, or give {Option('recorded_as', 'percentage')} if it is no count."
    reject_rows(table, outcome > trials, outcome, f"the outcome is greater than {name}", remedy)


def reject_rows(
    table: Table, is_invalid: BoolArray, values: FloatArray, problem: str, remedy: Message
) -> None:
    if (rows := np.flatnonzero(is_invalid)).size:
        example = "" if np.isnan(values[rows[0]]) else f" (such as {values[rows[0]]:.10g})"
        raise table.build_error(t"{problem} in {table.format_rows(rows)}{example}. {remedy}")
