"""Cases side by side: the same headings repeat, under a row of the cases' names."""

from dataclasses import replace

from bridge.data.conditions import is_baseline_word
from bridge.data.headings import ReadOptions, get_heading
from bridge.data.labels import normalize_label
from bridge.data.layouts import condition_columns, side_by_side
from bridge.data.roles import find_outcome_and_session
from bridge.data.table import Table
from bridge.data.wide_tables import ColumnBlock, LayoutMatch, find_blocks, stack_blocks


def match_layout(table: Table, options: ReadOptions, is_forced: bool) -> LayoutMatch | None:
    """Match blocks that are each a long table, or have a column per condition."""
    cases = find_blocks(table)
    if not cases or options.case or find_outcome_and_session(cases[0][1]):
        return None
    if not is_forced and any(is_baseline_word(case) for case, _ in cases):
        return None
    headings = {normalize_label(get_heading(name)): get_heading(name) for name in cases[0][1]}
    blocks: list[ColumnBlock] = []
    for case, names in cases:
        cells = {headings[normalize_label(get_heading(n))]: table.columns[n] for n in names}
        blocks.append((names[0], cells | {"case": [case] * len(table.locations)}))
    stacked = stack_blocks(table, blocks, [name for _, names in cases for name in names])
    stacked = stacked.drop_empty_rows(headings.values())
    stacked = stacked.add_notes("Each case has its own block of columns, named in the row above.")
    options = replace(options, case="case")
    return (
        condition_columns.match_layout(stacked, options, False)
        or side_by_side.match_layout(stacked, options, is_forced)
        or (stacked, options)
    )
