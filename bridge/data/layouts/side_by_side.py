"""A column per phase, each starting in the first row. Time runs down, then to the right."""

import re
from dataclasses import replace
from math import isclose
from statistics import fmean

from bridge.data import wide_tables
from bridge.data.conditions import (
    get_stem,
    is_baseline_word,
    is_initial_baseline,
    is_likely_baseline,
    is_likely_treatment,
)
from bridge.data.headings import (
    PER_SHEET,
    ROW_ORDER,
    ReadOptions,
    find_role_headings,
    get_heading,
    rank_heading,
    split_words,
)
from bridge.data.labels import is_missing
from bridge.data.roles import encode_labels, find_case_columns, is_row_counter, is_row_index
from bridge.data.table import Table
from bridge.data.values import extract_numbers, is_dated, is_numeric
from bridge.errors import Option


def match_layout(
    table: Table, options: ReadOptions, is_forced: bool
) -> wide_tables.LayoutMatch | None:
    """Match top-aligned columns. Empty cells are padding below the last value, missing above."""
    names = wide_tables.find_condition_columns(table, options, is_forced)
    names = [name for name in names if not is_row_index(table, name)]
    is_first_baseline = any(is_baseline_word(n) or n == options.baseline for n in names[:1])
    # Sessions under an unknown heading count the rows.
    if (
        len(names) > 2
        and not (options.outcome or is_first_baseline)
        and is_row_counter(table, names[0])
    ):
        names = names[1:] if is_forced else []
    has_time_axis = any(split_words(name)[-1:] == ("x",) for name in names)
    if len(names) < 2 or has_time_axis or options.session not in (None, ROW_ORDER):
        return None
    note = "Each phase has its own column; sessions run down each column, from left to right."
    first, second = map(get_heading, names[:2])
    is_reversed = len(names) == 2 and is_initial_baseline(second) and not is_likely_baseline(first)
    if is_reversed and not options.outcome:
        names.reverse()
        note = f"Each phase has its own column, with {second} first; --outcome sets the order."
    filled = list(map(table.find_filled_rows, names))
    if not all(filled) or not set(filled[0]) & set(filled[1]) or not all(map(get_heading, names)):
        return None
    if not is_forced:
        if not _is_unambiguous(table, options, names) or max(rows[0] for rows in filled) > 1:
            return None
        _check_summary_row(table, names, filled)
        _check_row_labels(table, options, names)
    row_count = len(table.locations)
    blocks: list[wide_tables.ColumnBlock] = [
        (name, {"phase": [get_heading(name)] * row_count, "outcome": table.columns[name]})
        for name in names
    ]
    stacked = wide_tables.stack_blocks(table, blocks, names)
    cases = find_case_columns(table, options.case, [n for n in table.columns if n not in names])
    sources = [name for name in names for _ in range(row_count)]
    phases = encode_labels(sources, *(stacked.columns[name] for name in cases))
    last_rows = {phases[row]: row for row in stacked.find_filled_rows("outcome")}
    rows = [row for row, phase in enumerate(phases) if row <= last_rows.get(phase, -1)]
    options = replace(options, session=ROW_ORDER, phase="phase", outcome="outcome")
    return stacked.select_rows(rows).add_notes(note), options


def _is_unambiguous(table: Table, options: ReadOptions, names: list[str]) -> bool:
    """Rule out simultaneous conditions, other measures, a 0/1 indicator and padding with 0."""
    headings, first = list(map(get_heading, names)), table.columns[names[0]]
    others = [name for name in table.columns if name not in names]
    has_time = any(rank_heading(n, "session") or is_dated(table.columns[n]) for n in others)
    is_named = all(is_likely_baseline(each) or is_likely_treatment(each) for each in headings)
    is_bab = is_named and len(names) > 2 and is_baseline_word(headings[1])
    is_indicator = set(extract_numbers(first)) == {0, 1} and not any(map(is_missing, first))
    rows = list(map(extract_numbers, zip(*(table.columns[name] for name in names), strict=True)))
    is_sparse = all(len(row) - row.count(0) <= 1 for row in rows)
    is_padded = is_sparse and any(rows[-1][1:]) and rows[-1][0] == 0
    return (
        (wide_tables.has_baseline(headings[:1], options) or bool(is_bab or options.outcome))
        and (is_named or len(set(map(get_stem, headings))) == 2 or bool(options.outcome))
        and not (has_time and not options.session)
        and not (is_indicator or is_padded or wide_tables.has_phase_column(table, names))
    )


def _check_summary_row(table: Table, names: list[str], filled: list[list[int]]) -> None:
    """Refuse a row that follows an empty row, or holds every column's mean or sum."""
    numbers = [number for number, _ in table.locations]
    rows = [row for row in sorted(set.intersection(*map(set, filled))) if row >= 3]
    for row in rows:
        is_invalid = numbers[row] > numbers[row - 1] + 1 == numbers[row - 2] + 2
        if row in rows[-3:]:
            columns = [extract_numbers(table.columns[name][: row + 1]) for name in names]
            is_invalid |= any(len(set(x)) > 1 for x in columns) and any(
                all(len(x) > 2 and isclose(x[-1], f(x[:-1]), abs_tol=0.051) for x in columns)
                for f in (fmean, sum)
            )
        if is_invalid:
            raise table.build_error(
                t"{table.format_rows([row])} may hold summaries or start another table. Delete it, "
                t"or give {Option('layout', 'side-by-side')} if it continues the observations."
            )


def _check_row_labels(table: Table, options: ReadOptions, names: list[str]) -> None:
    """Refuse a complete text column that may name cases, measures or summaries, not sessions."""
    others = [name for name in table.columns if name not in names]
    has_case = options.case or PER_SHEET in others or find_role_headings("case", others)
    for name in [] if has_case else others:
        cells = table.columns[name]
        stems = {re.sub(r"^(mon|tue|wed|thu|fri|sat|sun).*", "day", get_stem(c)) for c in cells}
        if len(stems) > 1 and None not in cells and not (is_numeric(cells) or is_dated(cells)):
            raise table.build_error(
                t"{name} ({table.format_labels(name, 4)}) is left over. Give "
                t"{Option('case', name)} if these are cases, or {Option('layout', 'side-by-side')}."
            )
