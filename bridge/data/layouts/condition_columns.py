"""A column per condition and a row per session, as a spreadsheet needs to draw the graph."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from bridge.data import wide_tables
from bridge.data.conditions import is_likely_baseline
from bridge.data.headings import ReadOptions, find_best_headings, find_role_headings, get_heading
from bridge.data.labels import Cell
from bridge.data.table import Table
from bridge.data.values import extract_numbers
from bridge.errors import Option
from bridge.formatting import format_list


def match_layout(
    table: Table, options: ReadOptions, is_forced: bool
) -> wide_tables.LayoutMatch | None:
    """Match if each row has one value per case. Chart series are left unused."""
    names = wide_tables.find_condition_columns(table, options, is_forced)
    rows = {name: set(table.find_filled_rows(name)) for name in names}
    has_session = options.session or find_role_headings("session", table.columns)
    if not has_session and _is_time_axis(table, rows):
        options = replace(options, session=names.pop(0))
    names = [name for name in names if options.outcome or not _is_phase_line(table, options, name)]
    if len(names) < 2:
        return None
    by_case: dict[str, dict[str, str]] = {}
    pairs = wide_tables.split_case_labels(list(map(get_heading, names)))
    for name, (case, phase) in zip(names, pairs, strict=True):
        by_case.setdefault(case, {})[name] = phase
    blocks: list[wide_tables.ColumnBlock] = []
    for case, phases in by_case.items():
        used_names, used_rows = [], set[int]()
        for name in sorted(phases, key=lambda name: not is_likely_baseline(phases[name])):
            is_marker = not (is_forced or options.outcome) and _is_marker(rows[name], used_rows)
            if phases[name] and not is_marker and not rows[name] & used_rows:
                used_names.append(name)
                used_rows |= rows[name]
        if leftover := [name for name in phases if name not in used_names]:
            is_top_aligned = not any(map(min, rows.values()))
            if not is_forced and (wide_tables.has_phase_column(table, names) or is_top_aligned):
                return None
            location = table.format_rows(rows[leftover[0]] & used_rows or rows[leftover[0]])
            remedy = t", or give {Option('outcome', ','.join(used_names))} to read only those"
            raise table.build_error(
                t"each condition has its own column, but {format_list(leftover)} in {location} is "
                t"left over. Keep one value a row, under a condition's name"
                t"{remedy if len(used_names) > 1 and not case else ''}."
            )
        blocks.append((case, _merge_columns(table, phases, case)))
    stacked = wide_tables.stack_blocks(table, blocks, names).add_notes(
        "Each condition has its own column."
    )
    if "" in by_case:
        stacked = replace(stacked, locations=table.locations)
    return stacked, replace(options, phase="phase", outcome="outcome")


def _merge_columns(table: Table, phases: dict[str, str], case: str) -> dict[str, Sequence[Cell]]:
    phase: list[Cell] = [None] * len(table.locations)
    outcome = phase.copy()
    for name in phases:
        for row in table.find_filled_rows(name):
            phase[row], outcome[row] = phases[name], table.columns[name][row]
    return {"phase": phase, "outcome": outcome, **({"case": [case] * len(phase)} if case else {})}


def _is_time_axis(table: Table, rows: dict[str, set[int]]) -> bool:
    """Return whether the first value column, under any heading, rises through all other rows."""
    if len(rows) < 3:
        return False
    first, *others = rows
    times = extract_numbers(table.columns[first])
    spans_others = all(rows[name] < rows[first] for name in others)
    is_rising = all(earlier < later for earlier, later in pairwise(times))
    return spans_others and is_rising and not is_likely_baseline(get_heading(first))


def _is_marker(rows: set[int], used_rows: set[int]) -> bool:
    """Return whether a column's only value lies between the values of the columns to its left."""
    return len(rows) == 1 and min(used_rows, default=0) < min(rows) < max(used_rows, default=0)


def _is_phase_line(table: Table, options: ReadOptions, name: str) -> bool:
    """Return whether a column has just a line's two end values, halfway between two sessions."""
    rows = table.find_filled_rows(name)
    session = options.session or next(iter(find_best_headings("session", table.columns)), "")
    if session not in table.columns or len({table.columns[name][row] for row in rows}) > 2:
        return False
    times = extract_numbers([table.columns[session][row] for row in rows])
    return bool(times) and all(time % 1 == 0.5 for time in times)
