"""Select the rows to use. Excluded rows are counted in a note, and named only in private."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bridge.data.header_detection import count_filled
from bridge.data.headings import (
    COLUMN_OPTIONS,
    PER_SHEET,
    ReadOptions,
    build_where_option,
    find_role_headings,
    has_statistic_word,
    is_summary_label,
    rank_heading,
)
from bridge.data.labels import (
    Cell,
    build_sort_key,
    format_label,
    is_missing,
    match_labels,
    normalize_label,
    normalize_spelling,
)
from bridge.data.limits import MAX_LABEL_LENGTH
from bridge.data.roles import Roles
from bridge.data.study import Note, NoteKind
from bridge.data.table import Table
from bridge.data.values import is_dated, is_numeric
from bridge.errors import Option
from bridge.formatting import format_list

ONLY_CASE = "Case 1"
POSITION = "\0position"
"""The column that substitutes for sessions; no heading can have this name."""


def drop_summary_rows(table: Table, options: ReadOptions) -> Table:
    """Drop a first row of dashes, and rows with a label such as Mean in place of a session."""
    first_row = "".join(normalize_label(cells[0]) for cells in table.columns.values())
    if len(table.locations) > 1 and not first_row.strip("-=_: "):
        table = _drop_rows(table, {0}, "as a separator below the header")
    first = next(iter(table.columns))
    names = find_role_headings("session", table.columns)
    names += match_labels(options.session or [], table.columns)
    if not (rank_heading(first, "case") or normalize_label(first) == normalize_label(options.case)):
        names.append(first)
    summaries: set[int] = set()
    for cells in map(table.columns.__getitem__, set(names)):
        texts = [cell for cell in set(cells) if isinstance(cell, str) and not cell[0].isdigit()]
        labels = {
            t for t in texts if is_summary_label(t, abbreviations=True) or has_statistic_word(t)
        }
        others = [cell for cell in cells if cell not in labels and cell is not None]
        is_margin = not others and None in cells[:1]
        if labels and (is_margin or is_numeric(others) or is_dated(others)):
            summaries.update(row for row, cell in enumerate(cells) if cell in labels)
    return _drop_rows(table, summaries, "as summaries")


def _drop_rows(table: Table, rows: set[int], reason: str) -> Table:
    if not rows:
        return table
    # Sheets and columns may be named after excluded cases, so the note has row numbers alone.
    numbers = replace(table, locations=[(n, "") for n, _ in table.locations]).format_rows(rows)
    remaining = table.select_rows([row for row in range(len(table.locations)) if row not in rows])
    return remaining.add_notes(f"Left out, {reason}: {numbers}.")


def _parse_filter(table: Table, key: object) -> tuple[str, bool]:
    """Return the column of a `where` key, and whether a final "!" negates it."""
    is_negated = str(key).endswith("!") and key not in table.columns
    return table.find_column(str(key)[:-1] if is_negated else str(key), "where"), is_negated


def filter_rows(table: Table, options: ReadOptions) -> Table:
    """Apply `options.where`, and drop the columns that only the excluded rows filled."""
    if not options.where:
        return table
    for key, value in options.where.items():
        name, is_negated = _parse_filter(table, key)
        selected = set(map(normalize_label, match_labels(value, table.list_labels(name))))
        keys = enumerate(map(normalize_label, table.columns[name]))
        rows = [row for row, label in keys if (label in selected) != is_negated]
        if not selected or not rows:
            problem = "leaves no rows" if selected else "names a value that is not there"
            raise table.build_error(
                t"{build_where_option(key, value)} {problem}. "
                t"The values of {name} are {table.format_labels(name, 30)}."
            )
        table = table.select_rows(rows)
    required = [*options.get_columns().values(), *find_role_headings("outcome", table.columns)]
    required += options.list_extra_columns()
    names = [name for name in table.columns if count_filled(table.columns[name])]
    names += [name for name in table.columns if match_labels([name], required)]
    return replace(table, columns={n: cells for n, cells in table.columns.items() if n in names})


def describe_filters(before: Table, after: Table, where: Mapping[str, Any], count: int) -> Note:
    """Describe `where`, which kept `count` rows, by the values that remain in `after` alone."""
    rules = []
    for name, is_negated in (_parse_filter(before, key) for key in where):
        values = after.format_labels(name) if name in after.columns else ""
        rules.append(f"--where {name}{'!=...' if is_negated else f'={values}'}")
    text = f"{' '.join(rules)} keeps {count:,} of {len(before.locations):,} rows."
    return Note(text, NoteKind.ROW_FILTER)


def check_sheets(table: Table, roles: Roles) -> None:
    """Refuse a sheet that is stacked as a case, but lacks a column or holds several cases."""
    if roles.case != (PER_SHEET,):
        return
    sheets = list(map(format_label, table.columns[PER_SHEET]))
    case_names = find_role_headings("case", table.columns)
    for name in filter(None, (*case_names, roles.phase, roles.session)):
        keys = list(map(normalize_label, table.columns[name]))
        pairs = {(sheet, key) for sheet, key in zip(sheets, keys, strict=True) if key}
        filled = {sheet for sheet, _ in pairs}
        if name in (roles.phase, roles.session):
            outliers = min(set(sheets) - filled, filled, key=len)
            problem = f"differs in having a column {name}"
        else:
            row_counts = Counter(keys)
            case_counts = Counter(sheet for sheet, key in pairs if row_counts[key] > len(filled))
            outliers = {sheet for sheet, count in case_counts.items() if count > 1}
            problem = f"has several cases in the column {name}"
        if outliers and len(outliers) < len(set(sheets)):
            names = sorted(outliers, key=build_sort_key)
            raise table.build_error(
                t"each sheet is read as a case, but the sheet {format_list(names)} {problem}. "
                t"Leave it out with {build_where_option(f'{PER_SHEET}!', *names)}."
            )


def check_summary_labels(table: Table, roles: Roles) -> None:
    """Refuse rows of means or totals that would be read as a case or a phase."""
    for name in (roles.phase, *[n for n in roles.case if n != roles.cluster][:1]):
        counts = Counter(map(format_label, table.columns[name]))
        labels = [text for text in table.list_labels(name) if is_summary_label(text)]
        if name == roles.phase:
            # SD or N may name a condition, but hardly one of a single row.
            rare = [text for text, count in counts.items() if labels or count == 1]
            labels += [t for t in rare if t not in labels and _is_statistic(t, counts)]
        if 0 < len(labels) < len(counts):
            rows = [r for r, cell in enumerate(table.columns[name]) if format_label(cell) in labels]
            raise table.build_error(
                t"{name} is {format_list(labels)} in {table.format_rows(rows)}. Leave summaries "
                t"out with {build_where_option(f'{name}!', *labels)}, or rename them if they are "
                t"observations."
            )


def _is_statistic(label: str, phases: Collection[str]) -> bool:
    """Return whether `label` is like "SD", or like "Praise M" for one of `phases`."""
    splits = label.rpartition(" "), label.partition(" ")[::-1]
    return any(is_summary_label(b, True) and (not a or a in phases) for a, _, b in splits)


def add_row_positions(table: Table, roles: Roles) -> Table:
    """Number each case's rows before any is left out, so that an empty one keeps its position."""
    row_counts: Counter[str] = Counter()
    positions: list[Cell] = []
    for name in map(normalize_label, get_case_cells(table, roles)):
        row_counts[name] += 1
        positions.append(float(row_counts[name]))
    return replace(table, columns=table.columns | {POSITION: positions})


def get_case_cells(table: Table, roles: Roles) -> Sequence[Cell]:
    if not roles.case:
        return [ONLY_CASE] * len(table.locations)
    parts = zip(*(map(format_label, table.columns[name]) for name in roles.case), strict=True)
    return list(map(" / ".join, parts))


def select_usable_rows(table: Table, roles: Roles) -> Table:
    """Refuse an outcome with no case, session or phase, and drop unusable rows with no outcome."""
    if not (observed := set(table.find_filled_rows(roles.outcome))):
        raise table.build_error(
            t"the column {roles.outcome} is empty. Fill it in, or name another with "
            t"{COLUMN_OPTIONS['outcome']}."
        )
    incomplete: set[int] = set()
    for name in filter(None, (roles.session, roles.phase, *roles.case)):
        # NA may be somebody's initials.
        is_empty = (lambda cell: not format_label(cell)) if name in roles.case else is_missing
        incomplete.update(row for row, cell in enumerate(table.columns[name]) if is_empty(cell))
        if rows := incomplete & observed:
            raise table.build_error(
                f"there is an outcome but no {name} in {table.format_rows(rows)}. Fill it in on "
                "every row. If these are summaries, totals or comments, move them to another sheet."
            )
    table = _drop_rows(table, incomplete, "with no outcome and no case, session or phase")
    for role in ("case", "phase"):
        cells = get_case_cells(table, roles) if role == "case" else table.columns[roles.phase]
        keys = {normalize_label(cells[row]) for row in table.find_filled_rows(roles.outcome)}
        if empty := {
            format_label(cell) for cell in set(cells) if normalize_label(cell) not in keys
        }:
            table = table.select_rows(
                [r for r, c in enumerate(cells) if normalize_label(c) in keys]
            )
            labels = sorted(empty, key=build_sort_key)
            table = table.add_exclusion(role, "Left out, with no outcome at all", labels)
    return table


def clean_labels(table: Table, cells: Sequence[Cell], role: str) -> tuple[list[str], list[str]]:
    """Return `cells` with one spelling for each case or phase, and a note if there were others."""
    labels, changes = normalize_spelling(cells)
    if rows := [row for row, text in enumerate(labels) if len(text) > MAX_LABEL_LENGTH]:
        raise table.build_error(
            t"the {role} in {table.format_rows(rows)} is longer than the limit of "
            t"{MAX_LABEL_LENGTH} characters. Shorten it, or give another {Option(role)}."
        )
    return labels, [f"Spelling: {format_list(changes)}."] if changes else []
