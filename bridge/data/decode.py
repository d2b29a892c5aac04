"""Decode workbooks, SPSS and R files into rows of cells.

This module runs in a child process, with limits on memory and CPU time: a damaged file can crash
or stall these libraries, and one stray cell can make a sheet allocate terabytes.
Each decoder imports its own library, so that the process starts quickly.
"""

import pickle
import re
import resource
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from io import BytesIO
from numbers import Real
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from bridge.data import limits
from bridge.errors import InputError, Option

type Rows = list[list[Any]]
type Sheets = dict[str, Rows]
type CellRange = tuple[tuple[int, int], tuple[int, int]]
type Positions = Iterator[tuple[str, int, int]]
"""Cells by sheet name, row index and column index."""


def convert_cell(value: Any) -> Any:
    if isinstance(value, str):
        return str(value).strip() or None
    if value is None or (isinstance(value, Real | date) and value != value):
        return None
    if isinstance(value, bool):
        return float(value), str(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, date):
        return datetime(*value.timetuple()[:6])
    return str(value)


def convert_frame(frame: Any) -> Rows:
    """Return the header and rows of a pandas `frame`. A named index counts as columns."""
    levels = [k for k, name in enumerate(frame.index.names) if name and name not in frame.columns]
    frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [[convert_cell(value) for value in row] for row in [frame.columns, *values]]


def _select_names(names: Collection[str], sheet: str | None) -> list[str]:
    if sheet is None:
        return list(names)
    matches = [name for name in names if name.casefold().split() == sheet.casefold().split()]
    if not matches:
        remedy = f"Choose from {', '.join(names)}" if any(names) else t"Leave out {Option('sheet')}"
        raise InputError(t"there is no sheet or object {sheet!r}. {remedy}.")
    return [sheet] if sheet in matches else matches


def _check_cells(cell_count: int) -> None:
    if cell_count > limits.MAX_CELLS:
        raise InputError(
            f"it has more than the limit of {limits.MAX_CELLS:,} cells. Save only the study that "
            "you want to analyse, with no stray cells far below or beside it."
        )


def decode_workbook(content: bytes, sheet: str | None, repeat_numbers: bool = False) -> Sheets:
    """With `repeat_numbers`, a number merged down any column applies to each of its rows."""
    from python_calamine import CalamineWorkbook, MergedCellsNotSupported, SheetTypeEnum

    book = CalamineWorkbook.from_filelike(BytesIO(content))
    names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    sheets: Sheets = {}
    cell_count, ods_ranges = 0, _find_ods_merged_ranges(content)
    for name in _select_names(names, sheet):
        try:
            worksheet = book.get_sheet_by_name(name, load_merged_cells=True)
            merged_ranges = worksheet.merged_cell_ranges or []
        except MergedCellsNotSupported:
            worksheet = book.get_sheet_by_name(name, load_merged_cells=False)
            merged_ranges = ods_ranges[name]
        last_row, last_column = worksheet.end or (0, 0)
        cell_count += (last_row + 1) * (last_column + 1)
        _check_cells(cell_count)
        rows = [
            [convert_cell(value) for value in row]
            for row in worksheet.to_python(skip_empty_area=False)
        ]
        # A name merged down a column applies to each of its rows. A number is not repeated
        # unless it can only be a label, since that would invent observations.
        for (top, left), (bottom, _) in merged_ranges:
            for row in rows[top + 1 : bottom + 1]:
                if left < len(row) and (
                    repeat_numbers or left == 0 or isinstance(rows[top][left], str)
                ):
                    row[left] = rows[top][left]
        sheets[name] = rows
    return sheets


def _apply_percent_formats(content: bytes, sheets: Sheets) -> None:
    """Replace 0.8 by (80, "80%") where it is displayed so. Calamine does not report formats.

    The XML is streamed here, since openpyxl and odfpy exceed the time limit on large sheets.
    """
    archive = ZipFile(BytesIO(content)) if is_zipfile(BytesIO(content)) else None
    positions: Positions = iter(())
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        positions = _find_xls_percentages(content, sheets)
    elif archive and "xl/styles.xml" in archive.namelist():
        positions = _find_xlsx_percentages(archive, sheets)
    elif archive and "content.xml" in archive.namelist():
        positions = _find_ods_percentages(archive, sheets)
    for name, row, column in positions:
        with suppress(IndexError):  # Empty cells beyond the data have formats too.
            if isinstance(value := sheets[name][row][column], float):
                text = f"{100 * value:.15g}"
                sheets[name][row][column] = float(text), f"{text}%"


def _is_percent_format(code: str) -> bool:
    """A quoted, escaped or bracketed % sign is a literal, which does not scale the value."""
    return "%" in re.sub(r'"[^"]*"|[\\_*].|\[[^]]*]', "", code)


def _get_attributes(element: ElementTree.Element) -> dict[str, str]:
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def _find_xlsx_percentages(archive: ZipFile, names: Collection[str]) -> Positions:
    def find_all(member: str, path: str) -> list[dict[str, str]]:
        return list(map(_get_attributes, ElementTree.parse(archive.open(member)).findall(path)))

    codes = {"9": "0%", "10": "0.00%"}
    for each in find_all("xl/styles.xml", "{*}numFmts/{*}numFmt"):
        codes[each["numFmtId"]] = each["formatCode"]
    styles = {
        str(index)
        for index, style in enumerate(find_all("xl/styles.xml", "{*}cellXfs/{*}xf"))
        if _is_percent_format(codes.get(style.get("numFmtId", ""), ""))
    }
    members = {each["Id"]: each["Target"] for each in find_all("xl/_rels/workbook.xml.rels", "*")}
    for sheet in find_all("xl/workbook.xml", "{*}sheets/{*}sheet"):
        if not styles or sheet["name"] not in names:
            continue
        member, row = "xl/" + members[sheet["id"]].removeprefix("/").removeprefix("xl/"), 0
        for _, element in ElementTree.iterparse(archive.open(member)):
            if element.tag.endswith("}row"):
                row, column = int(element.get("r", row + 1)), 0
                for cell in element:
                    column = _parse_column(cell.get("r", "").rstrip("0123456789")) or column + 1
                    if cell.get("s", "0") in styles:
                        yield sheet["name"], row - 1, column - 1
                element.clear()


def _find_xls_percentages(content: bytes, names: Collection[str]) -> Positions:
    import xlrd

    # By default xlrd logs to standard output, which carries the result.
    book = xlrd.open_workbook(file_contents=content, formatting_info=True, logfile=sys.stderr)
    codes = {key: each.format_str or "" for key, each in book.format_map.items()}
    styles = {xf.xf_index for xf in book.xf_list if _is_percent_format(codes[xf.format_key])}
    for sheet in filter(lambda sheet: sheet.name in names, book.sheets()):
        for row in range(sheet.nrows):
            for column, cell in enumerate(sheet.row(row)):
                if cell.xf_index in styles:
                    yield sheet.name, row, column


def _parse_column(letters: str) -> int:
    return 26 * _parse_column(letters[:-1]) + ord(letters[-1]) - ord("A") + 1 if letters else 0


def _iterate_ods_cells(archive: ZipFile) -> Iterator[tuple[str, range, range, dict[str, str]]]:
    """Yield the sheet name, row indices, column indices and attributes of each repeated cell."""
    name, row = "", 0
    for event, element in ElementTree.iterparse(archive.open("content.xml"), ("start", "end")):
        if event == "start" and element.tag.endswith("}table"):
            name, row = _get_attributes(element).get("name", ""), 0
        elif event == "end" and element.tag.endswith("}table-row"):
            height, column = int(_get_attributes(element).get("number-rows-repeated", 1)), 0
            for cell in map(_get_attributes, element):
                width = int(cell.get("number-columns-repeated", 1))
                yield name, range(row, row + height), range(column, column + width), cell
                column += width
            row += height
            element.clear()


def _find_ods_percentages(archive: ZipFile, names: Collection[str]) -> Positions:
    for name, rows, columns, cell in _iterate_ods_cells(archive):
        if name in names and cell.get("value-type") == "percentage":
            yield from ((name, row, column) for row in rows for column in columns)


def _find_ods_merged_ranges(content: bytes) -> defaultdict[str, list[CellRange]]:
    """Return each sheet's ranges that span rows, which Calamine does not report for ODS."""
    ranges = defaultdict[str, list[CellRange]](list)
    archive = ZipFile(BytesIO(content)) if is_zipfile(BytesIO(content)) else None
    is_ods = archive and "content.xml" in archive.namelist()
    if archive and is_ods and b"number-rows-spanned" in archive.read("content.xml"):
        for name, rows, columns, cell in _iterate_ods_cells(archive):
            if (height := int(cell.get("number-rows-spanned", 1))) > 1:
                ranges[name] += [((rows[0], k), (rows[0] + height - 1, k)) for k in columns]
    return ranges


def decode_spss(content: bytes, sheet: str | None) -> Sheets:
    import pyreadstat

    _select_names([""], sheet)
    frame, metadata = pyreadstat.read_sav(BytesIO(content))
    _check_cells(frame.size)
    header, *rows = convert_frame(frame)
    for column, name in enumerate(frame.columns):
        labels = metadata.variable_value_labels.get(name, {})
        for row in rows:
            if (value := row[column]) in labels:
                row[column] = (value, labels[value]) if isinstance(value, float) else labels[value]
    return {"": [header, *rows]}


def decode_r_objects(content: bytes, sheet: str | None) -> Sheets:
    """Read a data frame, or a list of them as in scan's scdf, alone or among saved objects."""
    from bridge.io.rds import parse_rds

    frames = _find_frames(parse_rds(content, "it"))
    frames = frames if isinstance(frames, dict) else {"": frames}
    if not frames:
        raise InputError("it holds no data frame. Save a data frame, or a list with one per case.")
    frames = {name: frames[name] for name in _select_names(frames, sheet)}
    while any(isinstance(item, dict) for item in frames.values()):
        if len(frames) > 1:
            names, option = ", ".join(frames), Option("sheet", placeholder="NAME")
            raise InputError(t"it holds the objects {names}. Choose one with {option}.")
        (frames,) = frames.values()
    _check_cells(sum(column.length for frame in frames.values() for _, column in frame.items))
    return {name: _convert_r_frame(frame) for name, frame in frames.items()}


def _find_frames(value: Any) -> Any:
    """Return an RValue that is a data frame, or else a nested dict of the data frames in it."""
    if "data.frame" in value.classes:
        return value
    is_unnamed = value.type_name == "VEC" and "names" not in value.attributes
    items = [(f"Case {n}" if is_unnamed else n, _find_frames(item)) for n, item in value.items]
    items = [(name, item) for name, item in items if item != {}]
    if len(dict(items)) < len(items):
        raise InputError("two cases have the same name. Give each its own in R.")
    return dict(items)


def _convert_r_frame(frame: Any) -> Rows:
    """Return the header and rows. List columns and multi-column matrices are omitted."""
    columns = [
        [name, *_convert_r_column(column)]
        for name, column in frame.items
        if (column.is_numeric or column.type_name == "STR") and set(column.shape[1:]) <= {1}
    ]
    return [[convert_cell(value) for value in row] for row in zip(*columns, strict=True)]


def _convert_r_column(column: Any) -> list[Any]:
    if column.type_name == "STR" or "factor" in column.classes:
        return column.labels
    numbers = [number if number == number else None for number in column.numbers.tolist()]
    if column.type_name == "LGL":
        return [None if number is None else bool(number) for number in numbers]
    unit = "days" if "Date" in column.classes else "seconds" if "POSIXct" in column.classes else ""
    if unit:
        epoch = datetime(1970, 1, 1)
        return [None if n is None else epoch + timedelta(**{unit: n}) for n in numbers]
    return numbers


def main() -> None:
    decoder, content, sheet, has_percent_formats = pickle.load(sys.stdin.buffer)
    kinds = resource.RLIMIT_DATA, resource.RLIMIT_CPU, resource.RLIMIT_CORE
    for kind, limit in zip(kinds, (limits.DECODER_BYTES, limits.DECODER_SECONDS, 0), strict=True):
        with suppress(ValueError):  # A stricter limit is already in force.
            resource.setrlimit(kind, (limit, limit))
    try:
        result = decoder(content, sheet)
        if has_percent_formats:
            _apply_percent_formats(content, result)
    except InputError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)


if __name__ == "__main__":
    main()
