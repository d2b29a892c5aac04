"""A graph digitiser's export: an X and a Y column per data set, under the data sets' names."""

import re
from dataclasses import replace
from itertools import batched, combinations

from bridge.data.headings import (
    BASELINE_OPTION,
    ReadOptions,
    get_heading,
    is_chart_heading,
    rank_heading,
    split_words,
)
from bridge.data.labels import normalize_label
from bridge.data.roles import NoPhaseColumnError, find_outcome_and_session
from bridge.data.table import Table
from bridge.data.values import extract_numbers
from bridge.data.wide_tables import (
    ColumnBlock,
    LayoutMatch,
    find_blocks,
    has_baseline,
    split_case_labels,
    stack_blocks,
)
from bridge.formatting import format_list


def match_layout(table: Table, options: ReadOptions, is_forced: bool) -> LayoutMatch | None:
    """Match data sets named by phase, or by case and phase. Chart series are left unused."""
    axes = [(text, find_outcome_and_session(names)) for text, names in find_blocks(table)]
    candidates = axes or _find_named_pairs(table)
    data_sets = [(text, pair) for text, pair in candidates if pair and not is_chart_heading(text)]
    if not data_sets or options.phase:
        return None
    labels = [text for text, _ in data_sets]
    pairs = split_case_labels(labels)
    if not (is_forced or has_baseline([phase for _, phase in pairs], options)):
        raise NoPhaseColumnError(
            t"{table.source}: no data set of {format_list(labels)} is named like a baseline. "
            t"Give each phase its own data set, and name the baseline's with {BASELINE_OPTION}."
        )
    row_count = len(table.locations)
    blocks: list[ColumnBlock] = []
    ranges = []
    for (case, phase), (text, (y, x)) in zip(pairs, data_sets, strict=True):
        cells = {"session": table.columns[x], "outcome": table.columns[y]}
        cells |= {"phase": [phase] * row_count} | ({"case": [case] * row_count} if case else {})
        blocks.append((y, cells))
        times = extract_numbers(table.columns[x]) or [0.0]
        ranges.append((normalize_label(text), min(times), max(times), x))
    for (key, low, high, x), (other_key, other_low, other_high, other_x) in combinations(ranges, 2):
        if key == other_key and max(low, other_low) < min(high, other_high):
            raise table.build_error(
                f"{x} and {other_x} have the same data set name and overlap in "
                f"{get_heading(x)}. If they are cases, name them as in 'Ana baseline'."
            )
    stacked = stack_blocks(table, blocks, [name for _, pair in data_sets for name in pair])
    options = replace(options, session="session", phase="phase", outcome="outcome")
    note = "Each phase has its own pair of columns, named in the row above."
    return stacked.drop_empty_rows(["session", "outcome"]).add_notes(note), options


def _find_named_pairs(table: Table) -> list[tuple[str, tuple[str, str]]]:
    """Find data sets in one header row: "Baseline X, Baseline Y, ..." or "Day, Baseline, ..."."""
    if len(table.columns) < 4 or len(table.columns) % 2:
        return []
    pairs = list(batched(table.columns, 2, strict=True))
    axes = {"".join(split_words(x)[-1:]) for x, _ in pairs}
    if len(axes) > 1 or not (axes == {"x"} or rank_heading(min(axes), "session")):
        return []
    return [(re.sub(r"(?i)[\W_]+y$", "", get_heading(y)), (y, x)) for x, y in pairs]
