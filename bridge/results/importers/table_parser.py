"""Find the summary table in the output of coda, runjags, BUGS or R, or in a typed file."""

import csv
import re
from dataclasses import dataclass, replace

import pandas as pd

from bridge.errors import InputError
from bridge.results.importers.summary_table import (
    MISSING_CELLS,
    UNUSED_COLUMN,
    SummaryTable,
    normalise_typography,
    parse_heading,
)

MAX_LINE_COUNT = 200_000
MAX_LINE_LENGTH = 2000
_MAX_NAME_WORD_COUNT = 4

_DELIMITERS = ("|", "&", "\t", ";", ",", " ")
# The prefix of knitr output or of a comment, and the terminator of a LaTeX row.
_LINE_MARKUP = re.compile(r"^(?:#+>? ?)+|\\\\ *(\\hline)? *$")
_NUMERIC_CELL = re.compile(r"[\[(]? ?[+-]?[.,]?\d[\d.,;eE+\-*()\[\] ]*(to [\d.,eE+\-\])]+)?")
# ECMA-48 control sequences, operating system commands such as hyperlinks, and charset selection.
_ANSI_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[()]\w)")
_QUOTED_CELL = re.compile(r'(?<![^\s,;|&])"(?:[^"]|""){0,2000}+"(?![^\s,;|&])')
_SEPARATORS = re.compile(r"(?:[\s|&;]|,(?![^\[]*\]))+")


@dataclass(frozen=True)
class _Header:
    delimiter: str
    headings: list[str]
    columns: list[str | None]

    @property
    def name_index(self) -> int:
        return self.columns.index("node")

    def is_numeric_row(self, cells: list[str]) -> bool:
        """Return whether `cells` are a name, even one like a heading (sd, p), and numbers."""
        absent_count = len(self.headings) - len(cells)
        has_width = absent_count == 0 or (absent_count > 0 and self.delimiter != " ")
        values = [cell for cell in cells[1:] if cell.casefold() not in MISSING_CELLS]
        return has_width and bool(values) and all(map(_NUMERIC_CELL.fullmatch, values))


def parse_summary_table(text: str, source: str, *, is_numeric: bool = False) -> SummaryTable:
    """Merge the rows under every header line of `text`, since R prints a wide table in parts."""
    text = re.sub(r"\r\n?|\v", "\n", _ANSI_ESCAPE.sub("", normalise_typography(text)))
    # A line break within a quoted cell does not end the row. \v marks it for the line count.
    lines = _QUOTED_CELL.sub(lambda cell: cell[0].replace("\n", "\v"), text).split("\n")
    if len(lines) > MAX_LINE_COUNT:
        raise InputError(
            f"{source} has more than {MAX_LINE_COUNT:,} lines, the limit for a summary table. If "
            "it holds CODA draws, give the index file."
        )
    rows: dict[str, dict[str, str]] = {}
    skipped_rows: dict[str, bool] = {}  # Whether each has content.
    header = interrupted_header = None
    is_contiguous, line_number = False, 1
    for raw_line in lines:
        location = f"{source}, line {line_number}"
        line_number += 1 + raw_line.count("\v")
        if len(raw_line) > MAX_LINE_LENGTH:
            raise InputError(
                f"{location}: over {MAX_LINE_LENGTH:,} characters, the limit for a summary table. "
                "Give a table with one row per node."
            )
        line = _LINE_MARKUP.sub("", raw_line.replace("\v", " "))
        if header and (cells := _parse_row(line, header, is_contiguous, location)):
            _merge_row(rows, header, cells, location)
            is_contiguous = True
        elif new_header := _parse_header(line):
            header, is_contiguous, interrupted_header = new_header, True, None
        elif not set(line) <= set("-=|:+ ") or not line.strip():
            is_contiguous = False
            if header:
                name, has_content = _classify_skipped_line(line, header)
                skipped_rows[name] = has_content or skipped_rows.get(name, False)
                if _is_other_table_header(line, header):
                    header, interrupted_header = None, header
            elif interrupted_header:
                cells = _trim_cells(_split_cells(line, interrupted_header.delimiter))
                if interrupted_header.is_numeric_row(cells):
                    skipped_rows[cells[0]] = True
            if "Dbar" in line:  # The rows of BUGS' DIC table are not nodes.
                interrupted_header = None
    if not rows:
        raise InputError(
            f"{source} holds no draws or summary table that can be read. Give a run directory, a "
            "CODA index, an .rds, .RData or netCDF file, or a table with one row per node under "
            "headings such as mean, sd, 2.5% and 97.5%."
        )
    frame = pd.DataFrame(rows.values(), index=list(rows))
    table = SummaryTable.from_frame(frame, source, is_numeric=is_numeric)
    skipped_names = [name for name in skipped_rows if name and name not in rows]
    return replace(
        table,
        unread_rows=(*table.unread_rows, *(n for n in skipped_names if skipped_rows[n])),
        blank_rows=(*table.blank_rows, *(n for n in skipped_names if not skipped_rows[n])),
    )


def _classify_skipped_line(line: str, header: _Header) -> tuple[str, bool]:
    """Return the name that starts an unparsed line, and whether the line is certainly a row."""
    cells = _trim_cells(_split_cells(line, header.delimiter))
    if header.delimiter != " " and 1 < len(cells) <= len(header.headings):
        name = cells[min(header.name_index, len(cells) - 1)]
        has_missing_value = any(cell.casefold() in MISSING_CELLS for cell in cells[1:])
        # Prose with a comma also splits into cells.
        cell_count = len(_split_cells(line, header.delimiter))
        if cell_count >= len(header.headings):
            return name, has_missing_value or len(name.split()) <= _MAX_NAME_WORD_COUNT
    words = [word for word in _SEPARATORS.split(line.replace('"', "")) if word]
    is_value = [
        not re.search(r"[^\W\deE]|^[eE]", word) or word.casefold() in {*MISSING_CELLS, "ns", "n.s."}
        for word in words
    ]
    name_length = next((i for i in range(1, len(words)) if is_value[i]), len(words))
    # "Table 2" and "Iterations = 1:1000" are comments.
    value_count = len(words) - name_length
    is_delimited = header.delimiter != " " and len(cells) > 1
    min_value_count = 1 if is_delimited else min(2, len(header.headings) - 1)
    is_row = value_count >= min_value_count and all(is_value[name_length:])
    is_assignment = "=" in words and value_count < len(header.headings)
    is_comment = name_length > _MAX_NAME_WORD_COUNT or is_assignment
    return " ".join(words[:name_length]), is_row and not is_comment


def _split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        tokens = [token.strip('"') for token in line.split()]
    else:
        tokens = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    cells: list[str] = []
    for token in tokens:
        # b[1, 2], [0.1, 0.5] and 0.48 (0.19) are one cell each.
        last = cells[-1] if cells else ""
        is_unclosed = last.count("[") + last.count("(") > last.count("]") + last.count(")")
        if is_unclosed or (delimiter == " " and last and re.fullmatch(r"\([\d.]+\)", token)):
            cells[-1] += delimiter + token
        else:
            cells.append(token)
    return [cell.strip() for cell in cells]


def _trim_cells(cells: list[str]) -> list[str]:
    filled_indices = [index for index, cell in enumerate(cells) if cell]
    return cells[filled_indices[0] : filled_indices[-1] + 1] if filled_indices else []


def _parse_header(line: str) -> _Header | None:
    for delimiter in (each for each in _DELIMITERS if each == " " or each in line):
        cells = _split_cells(line, delimiter)
        headings = _join_heading_words(cells) if delimiter == " " else _trim_cells(cells)
        columns = [parse_heading(heading) for heading in headings]
        pairs = zip(headings, columns, strict=True)
        known = [column for text, column in pairs if column and not _NUMERIC_CELL.fullmatch(text)]
        statistic_count = sum(column not in ("node", UNUSED_COLUMN) for column in known)
        is_header = statistic_count >= (3 if 2 * len(known) < len(headings) else 1)
        # R's line wrapping can leave a part that has only unused columns.
        if is_header or set(columns) == {UNUSED_COLUMN}:
            if "node" not in columns and columns[0]:
                headings, columns = ["", *headings], ["node", *columns]
            elif "node" not in columns:
                columns[0] = "node"
            return _Header(delimiter, headings, columns)
    return None


def _join_heading_words(words: list[str]) -> list[str]:
    """Join the words of headings such as "MC error" and "Time-series SE"."""
    headings = []
    while words:
        word_count = next((n for n in (3, 2) if parse_heading(" ".join(words[:n]))), 1)
        headings.append(" ".join(words[:word_count]))
        words = words[word_count:]
    return headings


def _parse_row(line: str, header: _Header, is_contiguous: bool, location: str) -> list[str] | None:
    """Return one cell per heading, or None if `line` is not a row of the table."""
    width, cells = len(header.headings), _split_cells(line, header.delimiter)
    if header.delimiter != " ":
        cells = _trim_cells(cells) if header.name_index == 0 else cells[:width]
        pairs = zip(cells, header.columns, strict=False)
        values = [cell for cell, column in pairs if column not in ("node", None)]
        # A word that contains a digit is a mistyped number, not a comment.
        is_row = any(
            _NUMERIC_CELL.fullmatch(v) or re.fullmatch(r"[^\s\d]*\d\S*", v) for v in values
        )
    else:
        constants = {*MISSING_CELLS, "true", "false"}
        is_value = [bool(_NUMERIC_CELL.fullmatch(c)) or c.casefold() in constants for c in cells]
        is_row = 2 * sum(is_value[1:]) > len(cells) - 1 > 0 or is_value == [True]
        is_row |= is_contiguous and any(is_value[-width + 1 :])
        is_row &= any(map(_NUMERIC_CELL.fullmatch, cells)) and "=" not in cells
    if not is_row or (_parse_header(line) and not header.is_numeric_row(cells)):
        return None
    if header.delimiter == " ":
        cells = _join_name_words(line, cells, is_value, width)
    elif len(cells) == width - 1 and header.name_index == 0 and _NUMERIC_CELL.fullmatch(cells[0]):
        raise InputError(f"{location}: the row has no node's name. Name every row.")
    else:
        cells += [""] * (width - len(cells))
    if len(cells) != width:
        raise InputError(
            f"{location}: {len(cells)} cells are under {width} headings. Put NA where a number is "
            "missing, or separate the cells with tabs or commas."
        )
    return cells


def _join_name_words(line: str, cells: list[str], is_value: list[bool], width: int) -> list[str]:
    """Make one cell of a name that has several words or none."""
    excess = len(cells) - width
    if excess == -1 and all(is_value):
        return ["var1", *cells]  # coda prints a single parameter without its name.
    name = " ".join(cells[: excess + 1])
    # A name that ends in a number, as "Case 1" does, needs two spaces after it.
    if excess > 0 and (not is_value[excess] or line.strip().startswith(f"{name}  ")):
        return [name, *cells[excess + 1 :]]
    return cells


def _is_other_table_header(line: str, header: _Header) -> bool:
    """Return whether `line` starts another table, such as the DIC table of a BUGS log."""
    cells = _trim_cells(_split_cells(line, header.delimiter))
    return (len(cells) >= len(header.headings) - 1 and line[:1].isspace()) or "Dbar" in cells


def _merge_row(rows: dict[str, dict], header: _Header, cells: list[str], location: str) -> None:
    row = rows.setdefault(name := cells[header.name_index], {})
    if len(set(header.headings) - {""}) < sum(map(bool, header.headings)):
        raise InputError(f"{location}: a heading above is repeated. Keep one result's columns.")
    for heading, column, cell in zip(header.headings, header.columns, cells, strict=True):
        if column not in ("node", UNUSED_COLUMN, None) and row.setdefault(heading, cell) != cell:
            raise InputError(
                f"{location}: {name} is listed again, with another {heading}. Keep one result's "
                "table, one row per node."
            )
