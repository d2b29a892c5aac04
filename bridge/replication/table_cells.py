"""Read a published table's cells, and its numbers with the digits that were printed."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import pandas as pd

from bridge.data.header_detection import HEADER_SEARCH_ROWS, build_table
from bridge.data.headings import ReadOptions
from bridge.data.labels import Cell, normalize_label
from bridge.data.sources import DECODERS, load_table, read_sheets
from bridge.data.table import Sheet, Table
from bridge.errors import InputError

type TableSource = str | Path | pd.DataFrame

# The header and the separator are those under which most of these headings are found.
_HEADINGS = ReadOptions(case="model", session="parameter", phase="measure", outcome="published")
_NUMBER = re.compile(
    r"(?P<relation>[<>])?=? ?(?P<sign>[+-]?) ?(?P<digits>[\d.,' ]*\d[.,]?)"
    r"(?P<exponent>e[+-]?\d{1,2})? ?(?P<percent>%)?[*†‡]*"
)
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}' ]\d{{3}})+") for mark in ",."}
_DECIMAL_COMMA = re.compile(r"[^\d.,]*(0?,\d+|\d+,(\d{1,2}|\d{4,}))[^\d.,]*")


@dataclass(frozen=True)
class PrintedNumber:
    """`value` keeps its trailing zeros. `relation` is "<" or ">" for a bound, and else empty."""

    value: Decimal
    relation: str = ""
    is_percent: bool = False


def load_published_cells(source: TableSource) -> Table:
    """Read a text file, a data frame, or the one sheet of a workbook that has the headings."""
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    if path is None or path.suffix.lower() not in DECODERS:
        return load_table(source, None, _HEADINGS, percentages=True)
    if path.suffix.lower() == ".xlsb":
        raise InputError(
            f"{path.name}: merged cells cannot be detected in .xlsb, so their levels would be "
            "read as pooled. Save the table as .xlsx."
        )
    sheets = [
        sheet
        for sheet in read_sheets(path, percentages=True, repeat_numbers=True)
        if any("published" in map(normalize_label, row) for row in sheet.rows[:HEADER_SEARCH_ROWS])
    ]
    if len(sheets) != 1:
        raise InputError(
            f"{path.name} has {len(sheets)} sheets with a column named published. Put all the "
            "numbers on one sheet, under the headings model, parameter, measure and published."
        )
    is_xlsx = path.suffix.lower() in (".xlsx", ".xlsm")
    sheet = _apply_cell_formats(path, sheets[0]) if is_xlsx else sheets[0]
    return build_table(sheet, path.name, _HEADINGS)


def find_decimal_mark(table: Table) -> str | None:
    """Return the decimal mark that the table's numbers or its separator show, if they show one."""
    texts = {cell for cells in table.columns.values() for cell in cells if isinstance(cell, str)}
    numbers = [text for text in texts if _NUMBER.fullmatch(_normalize_number(text))]
    if any(map(_DECIMAL_COMMA.fullmatch, numbers)):
        return ","
    if any(_DECIMAL_COMMA.fullmatch(text.replace(".", ",")) for text in numbers if "." in text):
        return "."
    return {";": ",", ",": "."}.get(table.separator)


def parse_number(cell: Cell, decimal_mark: str | None) -> PrintedNumber | None:
    """Return the number in `cell`, or None if it holds none or is ambiguous, as 1,234 can be."""
    if isinstance(cell, float):
        value = Decimal(f"{cell:.15g}")
        return PrintedNumber(value) if value.is_finite() else None
    text = cell[1] if isinstance(cell, tuple) else str(cell)
    if not (match := _NUMBER.fullmatch(_normalize_number(text))):
        return None
    digits = match["digits"]
    # A mark that cannot separate thousands is the decimal mark, whatever the table's is.
    readings = {mark: _parse_digits(digits, mark) for mark in ".,"}
    valid = {mark: reading for mark, reading in readings.items() if reading is not None}
    if len(set(valid.values())) > 1:
        is_certain = decimal_mark in valid and decimal_mark in digits
        mark = decimal_mark if is_certain else "." if "." in digits and not decimal_mark else None
        valid = {mark: valid[mark]} if mark else {}
    if not valid:
        return None
    value = Decimal(f"{match['sign']}{next(iter(valid.values()))}{match['exponent'] or ''}")
    return PrintedNumber(value, match["relation"] or "", bool(match["percent"]))


def parse_count(cell: Cell) -> int | None:
    """Return a positive integer such as 1000, 1,000 or 1.000, or else None."""
    text = _normalize_number(str(cell))
    if any(pattern.fullmatch(text) for pattern in _GROUPED.values()):
        return int(re.sub(r"\D", "", text))
    number = parse_number(cell, None)
    is_count = number and number == PrintedNumber(number.value.to_integral_value())
    return int(number.value) if number and is_count and number.value >= 1 else None


def _normalize_number(text: str) -> str:
    return " ".join(text.lower().translate(str.maketrans("−–‐≤≥’", "---<>'")).split())


def _parse_digits(digits: str, mark: str) -> str | None:
    whole, _, fraction = digits.partition(mark)
    is_valid = re.fullmatch(r"\d*", whole) or _GROUPED["," if mark == "." else "."].fullmatch(whole)
    if not (is_valid and re.fullmatch(r"\d*", fraction)):
        return None
    return f"{re.sub(r'\D', '', whole) or 0}.{fraction}".removesuffix(".")


def _apply_cell_formats(path: Path, sheet: Sheet) -> Sheet:
    """Label each number with the decimals that its format shows."""
    from openpyxl import load_workbook

    rows = [list(row) for row in sheet.rows]
    book = load_workbook(path, data_only=True)
    worksheet = next(s for s in book if normalize_label(s.title) == normalize_label(sheet.name))
    for row, formatted_row in zip(rows, worksheet.iter_rows(), strict=False):
        for index, (cell, formatted) in enumerate(zip(row, formatted_row, strict=False)):
            value = cell[0] if isinstance(cell, tuple) else cell
            match = re.search(r"0\.(0+)(?![0#]*[Ee#])", formatted.number_format)
            if match and isinstance(value, float) and formatted.data_type == "n":
                text = f"{value:.{len(match[1])}f}"
                if float(text) == value:
                    row[index] = value, text + "%" * isinstance(cell, tuple)
    return replace(sheet, rows=rows)
