"""Classification and stacking of columns, shared by the wide layouts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from bridge.data.conditions import is_baseline_word, is_likely_baseline
from bridge.data.headings import (
    ReadOptions,
    find_role_headings,
    get_heading,
    is_chart_heading,
    rank_heading,
    split_words,
)
from bridge.data.labels import Cell, is_missing, match_labels, normalize_label
from bridge.data.limits import MAX_CONDITIONS
from bridge.data.table import Table, check_size
from bridge.data.values import extract_numbers, is_numeric

type LayoutMatch = tuple[Table, ReadOptions]
"""A long table, and the options that name its columns."""

type ColumnBlock = tuple[str, dict[str, Sequence[Cell]]]
"""A block's source column, for messages, and its cells under their names in the long table."""


def find_value_columns(table: Table, options: ReadOptions, is_forced: bool) -> list[str]:
    """Return the columns that may hold one case's or condition's outcomes.

    `options.outcome` may list them. There are none if a single column is the outcome.
    """
    if options.outcome:
        names = match_labels(options.outcome, table.columns)
        return names if is_forced or len(names) > 1 else []
    given = *options.get_columns().values(), *options.list_extra_columns()
    assigned = set(map(normalize_label, given))
    names = [name for name in table.columns if normalize_label(name) not in assigned]
    names = [name for name in names if is_numeric(table.columns[name])]
    if not is_forced and find_role_headings("outcome", names):
        return []
    roles = "case", "session", "criterion", "cluster"
    return [name for name in names if not any(rank_heading(name, role) for role in roles)]


def find_condition_columns(table: Table, options: ReadOptions, is_forced: bool) -> list[str]:
    """Return the value columns without chart series, if one is headed like a baseline."""
    names = [] if options.phase else find_value_columns(table, options, is_forced)
    is_match = has_baseline(list(map(get_heading, names)), options) and not find_blocks(table)
    # A condition may have a column for each of its phases and cases.
    if len(names) > 10 * MAX_CONDITIONS or not (is_forced or is_match):
        return []
    if options.outcome:
        return names
    names = [name for name in names if split_words(name) not in (("phase",), ("condition",))]
    return [name for name in names if not _is_chart_series(table, name, names)]


def has_baseline(labels: list[str], options: ReadOptions) -> bool:
    is_named = options.baseline and match_labels(options.baseline, labels)
    return bool(is_named) or any(map(is_likely_baseline, labels))


def has_phase_column(table: Table, value_names: list[str]) -> bool:
    return bool(find_role_headings("phase", table.columns.keys() - value_names))


def _is_chart_series(table: Table, name: str, names: list[str]) -> bool:
    """Return whether a column draws a goal, trend or phase line, by both heading and values."""
    if not is_chart_heading(name, names):
        return False
    rows = table.find_filled_rows(name)
    values = extract_numbers([table.columns[name][row] for row in rows])
    others = [other for other in names if not is_chart_heading(other, names)]
    has_overlap = any(not is_missing(table.columns[other][row]) for other in others for row in rows)
    is_line = values in (sorted(values), sorted(values)[::-1]) or 2 * len(set(values)) <= len(rows)
    # A treatment may be called Goal, so in rows of its own only two end points make a line.
    is_marker = len(rows) <= 2 or not {"line", "change", "divider"}.isdisjoint(split_words(name))
    return is_line if has_overlap else is_marker and len(set(values)) <= 2


def find_blocks(table: Table) -> list[tuple[str, list[str]]]:
    """Return the label and columns of each repeat of a group of headings, as in X, Y, X, Y.

    The label is the cell above the block. Empty unless every block has exactly one.
    """
    headings = {name: normalize_label(get_heading(name)) for name in table.columns}
    counts = Counter(headings.values())
    repeated = [name for name, heading in headings.items() if heading and counts[heading] > 1]
    width = len({headings[name] for name in repeated})
    blocks = []
    for start in range(0, len(repeated), width) if width > 1 else []:
        names = repeated[start : start + width]
        labels = {table.group_labels[name] for name in names if name in table.group_labels}
        if len(labels) != 1 or len({headings[name] for name in names}) != width:
            return []
        blocks.append((labels.pop(), names))
    return blocks


def split_case_labels(labels: list[str]) -> list[tuple[str, str]]:
    """Split labels like "Ana baseline" into case and phase. Unless all split, each case is ""."""
    splits: dict[str, list[tuple[str, str]]] = {text: [] for text in labels}
    for text, pairs in splits.items():
        for gap in re.finditer(r"[\s_:,/–-]+", text):
            before, after = text[: gap.start()], text[gap.end() :]
            pairs += [(before, after), (after, before)]
    compound = [pair for text in labels if not is_baseline_word(text) for pair in splits[text]]
    cases = {case for case, phase in compound if is_baseline_word(phase)}
    matches = [[pair for pair in splits[text] if pair[0] in cases] for text in labels]
    pairs = [each[0] for each in matches if each]
    return pairs if all(matches) and len(dict(pairs)) > 1 else [("", text) for text in labels]


def stack_blocks(table: Table, blocks: list[ColumnBlock], stacked_names: Sequence[str]) -> Table:
    """Stack `blocks` vertically, repeating the columns that are not in `stacked_names`."""
    shared = [name for name in table.columns if name not in stacked_names]
    check_size(table.source, len(table.locations) * len(blocks), len(shared) + len(blocks[0][1]))
    columns: dict[str, Sequence[Cell]] = {n: [*table.columns[n]] * len(blocks) for n in shared}
    for name in blocks[0][1]:
        columns[name] = [cell for _, cells in blocks for cell in cells[name]]
    sources = [f"column {name}" for name, _ in blocks]
    locations = [(number, part or each) for each in sources for number, part in table.locations]
    return replace(table, columns=columns, locations=locations, group_labels={})
