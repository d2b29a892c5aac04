"""Sheets of cells, and tables: named columns with each row's location in the file."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from bridge.data.labels import Cell, build_sort_key, format_label, is_missing, normalize_label
from bridge.data.limits import MAX_CELLS, MAX_COLUMNS, MAX_ROWS
from bridge.errors import InputError, Message, Option
from bridge.formatting import format_count, format_list


@dataclass(frozen=True)
class Sheet:
    """Rows of cells as stored, with the `separator` of a text file.

    If `has_header`, the first row holds a data frame's column names and has no row number.
    """

    name: str
    rows: Sequence[Sequence[Cell]]
    has_header: bool = False
    separator: str = ""


@dataclass(frozen=True)
class Table:
    """Columns of cells.

    Attributes
    ----------
    locations
        Each row's number, and its sheet or column if the number alone is ambiguous.
    notes, private_notes
        As in `Study`. A note added before `where` is applied must not hold any label.
    group_labels
        By column name, the cell above its heading.
    """

    source: str
    columns: dict[str, Sequence[Cell]]
    locations: Sequence[tuple[int, str]]
    separator: str = ""
    notes: tuple[str, ...] = ()
    private_notes: tuple[str, ...] = ()
    group_labels: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_size(self.source, len(self.locations), len(self.columns))

    def select_rows(self, rows: Sequence[int]) -> Table:
        columns: dict[str, Sequence[Cell]] = {
            name: [cells[row] for row in rows] for name, cells in self.columns.items()
        }
        return replace(self, columns=columns, locations=[self.locations[row] for row in rows])

    def drop_empty_rows(self, names: Iterable[str]) -> Table:
        rows = zip(*(self.columns[name] for name in names), strict=True)
        return self.select_rows([row for row, cells in enumerate(rows) if set(cells) != {None}])

    def list_labels(self, name: str) -> list[str]:
        """Return the distinct labels of column `name`, in natural order."""
        return sorted(set(map(format_label, self.columns[name])), key=build_sort_key)

    def find_filled_rows(self, name: str) -> list[int]:
        return [row for row, cell in enumerate(self.columns[name]) if not is_missing(cell)]

    def add_notes(self, *notes: str) -> Table:
        return replace(self, notes=(*self.notes, *notes))

    def add_exclusion(self, noun: str, prefix: str, labels: Collection[str]) -> Table:
        """Add a note of `prefix` and the count of `labels`, and a private one that names them."""
        if not labels:
            return self
        table = self.add_notes(f"{prefix}: {format_count(len(labels), noun)}.")
        private_note = f"{prefix}: {format_list(labels)}."
        return replace(table, private_notes=(*self.private_notes, private_note))

    def format_rows(self, rows: Iterable[int]) -> str:
        """Format `rows` as in the file: "row 7", or "rows 7 (sheet P1) and 9 (sheet P2)"."""
        locations = sorted({self.locations[row] for row in rows})
        # One row of a wide layout corresponds to several rows of the long table.
        if len({part for _, part in locations if part.startswith("column ")}) > 1:
            locations = sorted({(number, "") for number, _ in locations})
        texts = [f"{number} ({part})" if part else number for number, part in locations]
        return f"row{'s' * (len(texts) != 1)} {format_list(texts, 8)}"

    def format_labels(self, name: str, max_count: int = 12) -> str:
        return format_list(self.list_labels(name), max_count)

    def build_error(self, message: Message) -> InputError:
        return InputError(t"{self.source}: {message}")

    def find_column(self, name: str, keyword: str) -> str:
        """Return the column that the option `keyword` calls `name`, in any letter case."""
        key = normalize_label(str(name))
        matches = [each for each in self.columns if normalize_label(each) == key]
        if name not in matches and len(matches) != 1:
            raise self.build_error(
                t"{Option(keyword)} names the column {name!r}, but the columns are "
                t"{format_list(self.columns, 30)}. Give one of those."
            )
        return name if name in matches else matches[0]


def check_size(source: str, row_count: int, column_count: int, cell_count: int = 0) -> None:
    counts = row_count, column_count, cell_count or row_count * column_count
    limits = {"rows": MAX_ROWS, "columns": MAX_COLUMNS, "cells": MAX_CELLS}
    for count, (unit, limit) in zip(counts, limits.items(), strict=True):
        if count > limit:
            raise InputError(
                f"{source} has more than the limit of {limit:,} {unit}. "
                "Save only the study that you want to analyse."
            )
