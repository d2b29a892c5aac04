"""Find the header row of a sheet, and build a table from the rows below it."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from bridge.data.conditions import get_stem
from bridge.data.headings import ReadOptions, count_roles
from bridge.data.labels import Cell, format_label, is_missing, normalize_label
from bridge.data.table import Sheet, Table, check_size
from bridge.data.values import is_dated, is_numeric
from bridge.errors import InputError
from bridge.formatting import format_count, truncate_text

HEADER_SEARCH_ROWS = 40

type Row = Sequence[Cell]


def build_table(sheet: Sheet, source: str, options: ReadOptions) -> Table:
    """Find the header, and drop empty rows and columns. Rows above the header must be titles."""
    numbered = enumerate(sheet.rows, start=0 if sheet.has_header else 1)
    rows = [(number, row) for number, row in numbered if number == 0 or count_filled(row)]
    sample = [row for _, row in rows[: 2 * HEADER_SEARCH_ROWS]]
    top = 0 if sheet.has_header or len(rows) < 2 else _find_header(sample, options)
    if not (body := rows[top + 1 :]):
        raise InputError(f"{source} has no data. It needs a row of column names, then the data.")
    check_size(source, len(body), max(len(row) for _, row in rows))
    for number, row in rows[: max(top, 0)]:
        if count_filled(row) > 1 and _is_record(row, sample[top + 1 :], needs_label=True):
            raise InputError(
                f"{source}: row {number} holds data, but the column names are in row "
                f"{rows[top][0]}. Move the names above the data, or delete the row."
            )
    header = _align_header(rows[top][1], body, sheet.separator, source) if top >= 0 else []
    cells = zip_longest(header, *(row for _, row in body))
    filled = {index: column for index, column in enumerate(cells) if count_filled(column)}
    names = _build_column_names({index: column[0] for index, column in filled.items()})
    above = enumerate(map(format_label, rows[top - 1][1] if top > 0 else []))
    labels = {names[index]: label for index, label in above if index in names and label}
    columns: dict[str, Row] = {names[index]: filled[index][1:] for index in filled}
    table = Table(source, columns, [(n, "") for n, _ in body], sheet.separator, group_labels=labels)
    if top < 0:
        return table.add_notes("There is no row of column names, so columns go by their letters.")
    note = f"The column names are in row {rows[top][0]}, below {format_count(top, 'row')}."
    return table.add_notes(note) if top else table


def count_filled(cells: Row) -> int:
    return len(cells) - cells.count(None)


def _find_header(rows: list[Row], options: ReadOptions) -> int:
    """Return the index of the row that names most roles, or else of the first wide row.

    A record is never the header: then it is the row above the records, or -1 if there is none.
    """
    candidates = [[] if _is_form_title(row) else row for row in rows[:HEADER_SEARCH_ROWS]]
    role_counts = [count_roles(row, options) for row in candidates]
    index = role_counts.index(max(role_counts))
    if max(role_counts) >= 2 and not _is_record(rows[index], rows[index + 1 :], needs_label=True):
        return index
    widths = [count_filled(row) for row in candidates]
    index = next((index for index, width in enumerate(widths) if 2 * width > max(widths)), 0)
    while index >= 0 and _is_record(rows[index], rows[index + 1 :], role_counts[index] > 0):
        index -= 1
    return index


def _is_form_title(row: Row) -> bool:
    """Return whether fields alternate with their values, as in "Student:, Ana, Date:, 3 May"."""
    is_field = [format_label(cell).endswith(":") for cell in row if cell is not None]
    return len(is_field) > 1 and all(is_field[::2]) and not any(is_field[1::2])


def _is_record(row: Row, body: list[Row], needs_label: bool) -> bool:
    """Return whether `row` has values, and no text, where `body` has numbers or dates.

    With `needs_label`, one of its labels must recur in its column, unlike in the title "Age, 7".
    """
    has_value, recurring = False, []
    for cell, *column in zip_longest(row, *body):
        if cell is None:
            continue
        if not (is_numeric(column) or is_dated(column)):
            recurring.append(get_stem(cell) in map(get_stem, set(column)))
        elif is_missing(cell) or is_numeric([cell]) or is_dated([cell]):
            has_value = True
        else:
            return False
    if not has_value:
        return bool(recurring) and all(recurring) and not needs_label
    return not (needs_label and recurring) or any(recurring)


def _align_header(header: Row, body: list[tuple[int, Row]], separator: str, source: str) -> Row:
    """Return `header`, unless a row of text is longer: a split value would shift the others."""
    long_rows = (each for each in body if separator and count_filled(each[1][len(header) :]))
    number, long_row = next(long_rows, (0, ()))
    if not long_row:
        return header
    # R's write.table puts a row name, with no heading, before every row.
    has_row_names = all(len(row) == len(header) + 1 for _, row in body)
    if separator != "," and has_row_names and len({row[0] for _, row in body}) == len(body):
        return ["row name", *header]
    raise InputError(
        f"{source}: row {number} has {len(long_row)} values under {len(header)} column names. "
        f"A value may hold the separator {separator!r}, as a decimal comma or a name can. "
        "Put such values in quotes, or give every column a name."
    )


def _build_column_names(headings: dict[int, Cell]) -> dict[int, str]:
    """Name each column by its heading, and by its letter if that is empty or repeated."""
    counts = Counter(map(normalize_label, headings.values()))
    names: dict[int, str] = {}
    used_names = set()
    for index, heading in headings.items():
        name, position = truncate_text(format_label(heading)), f"column {_format_letters(index)}"
        name = name if counts[normalize_label(heading)] == 1 or not name else f"{name} ({position})"
        while not name or name in used_names:
            name = f"{name} ({position})" if name else position
        names[index] = name
        used_names.add(name)
    return names


def _format_letters(index: int) -> str:
    return (_format_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
