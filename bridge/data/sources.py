"""Load a text file, workbook, SPSS or R file, or a data frame, as one table."""

import csv
import io
import os
import pickle
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from bridge.data import decode, limits
from bridge.data.header_detection import HEADER_SEARCH_ROWS, build_table, count_filled
from bridge.data.headings import PER_SHEET, ReadOptions, count_roles, find_best_headings
from bridge.data.labels import Cell, format_label, normalize_label
from bridge.data.table import Sheet, Table, check_size
from bridge.data.values import is_numeric
from bridge.errors import InputError, Option
from bridge.formatting import format_list
from bridge.io.text import read_bytes, read_text
from bridge.processes import build_child_environment

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DECODERS = {
    **dict.fromkeys(_WORKBOOK_SUFFIXES, (decode.decode_workbook, "a workbook")),
    **dict.fromkeys([".sav", ".zsav"], (decode.decode_spss, "an SPSS file")),
    **dict.fromkeys([".rds", ".rdata", ".rda"], (decode.decode_r_objects, "an R data file")),
}


def load_table(
    source: Any, sheet: str | None, options: ReadOptions, percentages: bool = False
) -> Table:
    """Read a path or a pandas data frame. A file with an unknown suffix is read as text.

    With `percentages`, a workbook's cell that is displayed as 80% is 80 and not 0.8.
    """
    if isinstance(source, Table):
        return source
    if path := find_workbook_path(source):
        return _combine_sheets(read_sheets(path, sheet, percentages), path.name, options)
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    name = path.name if path else "the data frame"
    if sheet is not None:
        raise InputError(t"{name} has no sheets. Leave out {Option('sheet')}.")
    if path:
        text = read_text(path, limits.MAX_BYTES)
        return build_table(_split_text(text, name, options), name, options)
    if not (hasattr(source, "columns") and hasattr(source, "index")):
        type_name = type(source).__name__
        raise InputError(f"The data must be a path or a pandas DataFrame, not {type_name}.")
    check_size(name, *source.shape)
    return build_table(Sheet("", decode.convert_frame(source), has_header=True), name, options)


def find_workbook_path(source: object) -> Path | None:
    """Return the path of `source` if `read_sheets` reads it: a workbook, an SPSS or an R file."""
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    return path if path and path.suffix.lower() in DECODERS else None


def read_sheets(
    path: Path, sheet: str | None = None, percentages: bool = False, repeat_numbers: bool = False
) -> list[Sheet]:
    """Return the sheet or R object named `sheet`, or else all, decoded in a child process."""
    decoder, kind = DECODERS[path.suffix.lower()]
    is_workbook = decoder is decode.decode_workbook
    if is_workbook and repeat_numbers:
        decoder = partial(decode.decode_workbook, repeat_numbers=True)
    content = read_bytes(path, limits.MAX_BYTES)
    request = pickle.dumps((decoder, content, sheet and str(sheet), percentages and is_workbook))
    command = [sys.executable, "-P", decode.__file__]
    run = subprocess.run(command, input=request, capture_output=True, env=build_child_environment())
    if run.returncode:
        last_line = format_label(run.stderr.decode(errors="replace").strip().rpartition("\n")[2])
        cause = "it needs too much memory or time" if run.returncode < 0 else last_line[:200]
        raise InputError(
            f"{path.name} cannot be read as {kind} ({cause}). It may be damaged, protected by a "
            "password, of another type, or have a stray cell far from the data. Save the data "
            "again, or as CSV."
        )
    if isinstance(result := pickle.loads(run.stdout), InputError):
        raise InputError(t"{path.name}: {result}")
    return [Sheet(format_label(name), rows, not is_workbook) for name, rows in result.items()]


def _split_text(text: str, source: str, options: ReadOptions) -> Sheet:
    """Split `text` into cells at the separator with the best score."""
    sample = "\n".join(islice(filter(str.strip, io.StringIO(text[:200_000])), HEADER_SEARCH_ROWS))
    separator = max("\t;,| ", key=lambda each: _score_separator(sample, each, options))
    rows: list[list[Cell]] = []
    filled_count = 0
    # A spreadsheet may export a million empty rows, so bare separators count for less.
    check_size(source, text.count("\n") // 10, 0, text.count(separator) // 4)
    try:
        for fields in _parse_fields(text, separator, strict=True):
            row: list[Cell] = [field.strip() or None for field in fields]
            if not any(row[limits.MAX_COLUMNS :]):
                del row[limits.MAX_COLUMNS :]
            rows.append(row if any(row) else [])
            filled_count += bool(rows[-1])
            check_size(source, filled_count - HEADER_SEARCH_ROWS, len(rows[-1]))
    except csv.Error as error:
        raise InputError(
            f"{source}: row {len(rows) + 1} cannot be split into values ({error}). "
            "Look there for a quotation mark that is not closed."
        ) from None
    return Sheet("", rows, separator=separator)


def _parse_fields(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(text))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _score_separator(sample: str, separator: str, options: ReadOptions) -> tuple[int, bool, int]:
    """Rank by recognised headings, then by rows of equal length. A space, in any text, is last."""
    try:
        rows = [row for row in _parse_fields(sample, separator, strict=False) if len(row) > 1]
    except csv.Error:
        rows = []
    role_count = max((count_roles(row, options) for row in rows), default=0)
    equal_count = max(Counter(map(len, rows)).values(), default=0)
    return role_count if role_count >= 2 else 0, separator != " " and equal_count > 1, equal_count


def _combine_sheets(sheets: list[Sheet], file: str, options: ReadOptions) -> Table:
    """Return the only sheet with data, or stack sheets that each hold one case."""
    filled = [sheet for sheet in sheets if any(map(count_filled, sheet.rows))]
    tables = {
        each.name: build_sheet_table(each, file, options)
        for each in [sheet for sheet in filled if has_data(sheet, options)] or filled
    }
    if not tables:
        raise InputError(f"{file} has no data. It needs a row of column names, then the data.")
    is_single = len(tables) == 1 and options.case != PER_SHEET
    table = next(iter(tables.values())) if is_single else _stack_sheets(tables, file, options)
    skipped = [sheet.name for sheet in filled if sheet.name not in tables]
    return table.add_exclusion("sheet", "Left out, with no table of data", skipped)


def build_sheet_table(sheet: Sheet, file: str, options: ReadOptions) -> Table:
    return build_table(sheet, f"{file}, sheet {sheet.name}" if sheet.name else file, options)


def has_data(sheet: Sheet, options: ReadOptions) -> bool:
    """Return whether `sheet` has a header or a numeric column, unlike a sheet of notes."""
    top_rows = sheet.rows[:HEADER_SEARCH_ROWS]
    if sheet.has_header or any(count_roles(row, options) >= 2 for row in top_rows):
        return sum(map(bool, map(count_filled, sheet.rows))) > 1
    columns = zip(*sheet.rows, strict=True)
    return any(sum(is_numeric([cell]) for cell in column) >= 3 for column in columns)


def align_headings(
    tables: Sequence[Table],
) -> tuple[dict[str, str], list[dict[str, Sequence[Cell]]]]:
    """Return, by normalised heading, its earliest table's spelling and each table's columns."""
    headings = {normalize_label(n): n for table in reversed(tables) for n in table.columns}
    return headings, [{normalize_label(n): t.columns[n] for n in t.columns} for t in tables]


def _stack_sheets(tables: dict[str, Table], file: str, options: ReadOptions) -> Table:
    headings, by_key = align_headings([*tables.values()])
    case = options.case or next(iter(find_best_headings("case", headings.values())), PER_SHEET)
    if not (options.case == PER_SHEET or _has_one_case_each(by_key, case)):
        raise InputError(
            t"{file} has data on the sheets {format_list(tables, 30)}. Choose one with "
            t"{Option('sheet', placeholder='NAME')}, or give {Option('case', PER_SHEET)} if each "
            t"sheet is one case of the same study, or {Option('cluster', PER_SHEET)} if each is a "
            t"study."
        )
    locations = [(row, f"sheet {name}") for name in tables for row, _ in tables[name].locations]
    check_size(file, len(locations), len(headings))
    stacked: dict[str, list[Cell]] = {name: [] for name in headings.values()}
    for table, columns in zip(tables.values(), by_key, strict=True):
        for key, name in headings.items():
            stacked[name] += columns.get(key, [None] * len(table.locations))
    if case == PER_SHEET:
        stacked[PER_SHEET] = [name for name, table in tables.items() for _ in table.locations]
    notes = tuple(dict.fromkeys(note for table in tables.values() for note in table.notes))
    labels = [table.group_labels for table in tables.values()]
    shared_labels = labels[0] if all(each == labels[0] for each in labels) else {}
    return Table(file, {**stacked}, locations, notes=notes, group_labels=shared_labels)


def _has_one_case_each(sheets: list[dict[str, Sequence[Cell]]], case: str) -> bool:
    """Return whether `sheets` have equal headings, and each one distinct label in column `case`."""
    key = normalize_label(case)
    cases = [{*map(normalize_label, columns.get(key, []))} - {""} for columns in sheets]
    is_distinct = all(len(each) == 1 for each in cases) and len(set().union(*cases)) == len(cases)
    has_equal_headings = all(columns.keys() == sheets[0].keys() for columns in sheets)
    return has_equal_headings and (case == PER_SHEET or is_distinct)
