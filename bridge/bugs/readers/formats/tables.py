"""Data in columns: BUGS' rectangular format, CSV files, spreadsheets and data frames."""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import FloatArray
from bridge.bugs.limits import MAX_DIMENSIONS, MAX_VALUES
from bridge.errors import InputError
from bridge.io.r_dump import ArraysByName, InvalidNumberError, parse_numbers

HEADING = r"[A-Za-z][\w.]*+[ \t]*+\[[ \t]*+(?:,[ \t]*+\d{1,9}+[ \t]*+)*+\]"
"""``x[]`` or ``x[, 2]``: the first subscript is always empty."""


def read_rectangle(header: str, body: str, source: str, line: int) -> ArraysByName:
    """Parse a table with masked comments, whose `header` starts at `line` and precedes `body`."""
    headings, cells = re.findall(HEADING, header), body.split()
    widths = np.array([len(row.split()) for row in body.split("\n")])
    line += header.count("\n")
    try:
        numbers = parse_numbers(cells)
    except InvalidNumberError as error:
        raise InputError(
            f"{source}, line {line + np.searchsorted(widths.cumsum(), error.args[0], 'right')}: "
            f"{cells[error.args[0]][:30]!r} is not a number. Write NA for a missing value, "
            "and END after the last row."
        ) from None
    ragged_rows = np.flatnonzero(widths % len(headings))
    # Long rows may be wrapped, but not in a table whose other rows are complete.
    if len(cells) % len(headings) or (ragged_rows.size and (widths == len(headings)).any()):
        raise InputError(
            f"{source}, line {line + ragged_rows[0]}: the row has {widths[ragged_rows[0]]} values "
            f"under {len(headings)} headings. Write NA for each missing value."
        )
    return group_columns(zip(headings, numbers.reshape(-1, len(headings)).T, strict=True), source)


def read_plain_csv(text: str, source: str) -> ArraysByName:
    """Parse a header and purely numeric rows, at any size. Return {} for any other table."""
    header, _, body = text.strip().partition("\n")
    if not body or len(header) > 100_000 or any(delimiter in header for delimiter in ";\t|"):
        return {}
    headings = [heading.strip() for heading in next(csv.reader([header]))]
    rows = [row for row in body.split("\n") if len(headings) == 1 or row.strip(", ")]
    if not rows or any(row.count(",") != len(headings) - 1 for row in rows):
        return {}
    try:
        numbers = parse_numbers([cell.strip('" ') or "NA" for cell in ",".join(rows).split(",")])
    except InvalidNumberError:
        return {}
    return group_columns(zip(headings, numbers.reshape(-1, len(headings)).T, strict=True), source)


def read_table(path: Path, model_names: Collection[str]) -> ArraysByName:
    """Read any table that ``fit`` reads. Columns not in `model_names` map to None, unparsed."""
    from bridge.data.headings import ReadOptions
    from bridge.data.labels import is_missing
    from bridge.data.sources import load_table
    from bridge.data.values import parse_number_column

    table = load_table(path, None, ReadOptions())
    names = {heading: split_heading(heading)[0] for heading in table.columns}
    for heading in table.columns:
        if (name := heading.partition(" (column ")[0]) != heading and name in model_names:
            raise table.build_error(f"two columns are called {name}. Rename or delete one.")
    columns = [(h, parse_number_column(table, h, None)) for h in names if names[h] in model_names]
    if len(table.columns) > 1 and all(is_missing(cells[0]) for cells in table.columns.values()):
        raise table.build_error(
            f"{table.format_rows([0])} has no value in any column, and would shift every "
            "subscript. Delete it if it holds units or a rule."
        )
    return dict.fromkeys(names.values()) | group_columns(columns, path.name)


def read_frame(frame: Any, source: str) -> ArraysByName:
    columns = [(str(heading), to_array(column)) for heading, column in frame.items()]
    numeric_columns = [(heading, column) for heading, column in columns if column is not None]
    names = dict.fromkeys(split_heading(heading)[0] for heading, _ in columns)
    return names | group_columns(numeric_columns, source)


def to_array(value: Any) -> FloatArray | None:
    """Return `value` as floats, with NaN for None, NA and masks, or None if it is not numeric."""
    try:
        if hasattr(value, "isna"):
            value = np.where(value.isna(), None, value.astype(object))
        array = np.ma.asarray(value)
        if array.dtype.kind in "mMSUc" or value is None:
            return None
        return np.atleast_1d(np.ma.filled(array.astype(float), np.nan))
    except TypeError, ValueError:
        return None


def split_heading(heading: str) -> tuple[str, tuple[int, ...]]:
    if not re.fullmatch(HEADING, heading):
        return heading, ()
    name, _, index = heading.partition("[")
    return name.strip(), tuple(map(int, re.findall(r"\d+", index)))


def group_columns(columns: Iterable[tuple[str, FloatArray]], source: str) -> ArraysByName:
    """Assemble (heading, column) pairs into arrays: ``x[,1]`` and ``x[,2]`` give a matrix x."""
    groups: dict[str, dict[tuple[int, ...], FloatArray]] = defaultdict(dict)
    for heading, column in columns:
        name, index = split_heading(heading)
        group = groups[name]
        if name and (index in group or len(index) != len(next(iter(group), index)) or 0 in index):
            raise InputError(
                f"{source}: the heading {heading} is repeated or does not fit the other columns "
                f"of {name}. Give each column its own subscripts, counting from 1."
            )
        group[index] = column
    arrays: ArraysByName = {}
    value_count = 0.0
    for name, group in groups.items():
        shape = (len(next(iter(group.values()))), *map(max, zip(*group, strict=False)))
        value_count += np.prod(np.array(shape, float).clip(1))
        if value_count > MAX_VALUES or len(shape) > MAX_DIMENSIONS:
            raise InputError(
                f"{source}: with {name} the data exceed the limit of {MAX_VALUES:,} values or "
                f"{MAX_DIMENSIONS} dimensions. Check the subscripts in its headings."
            )
        arrays[name] = array = np.full(shape, np.nan)
        for index, column in group.items():
            np.moveaxis(array, 0, -1)[tuple(i - 1 for i in index)] = column
    return arrays
