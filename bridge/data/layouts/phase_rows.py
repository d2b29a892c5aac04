"""A row per phase, with no header: its label, then its outcomes from left to right."""

from dataclasses import replace
from itertools import pairwise

from bridge.data.conditions import get_stem
from bridge.data.headings import ROW_ORDER, ReadOptions, get_heading
from bridge.data.labels import Cell
from bridge.data.table import Table
from bridge.data.wide_tables import LayoutMatch, has_baseline


def match_layout(table: Table, options: ReadOptions, is_forced: bool) -> LayoutMatch | None:
    """Match if the baseline comes first and no label repeats in the next row, or `is_forced`."""
    if len(table.columns) < 4 or any(map(get_heading, table.columns)) or options.outcome:
        return None
    labels, *columns = table.columns.values()
    stems = list(map(get_stem, labels))
    has_repeat = any(a == b for a, b in pairwise(stems))
    if not is_forced and (has_repeat or not has_baseline(stems[:1], options)):
        return None
    phases: list[Cell] = []
    outcomes: list[Cell] = []
    locations = []
    for phase, location, *cells in zip(labels, table.locations, *columns, strict=True):
        while cells and cells[-1] is None:
            cells.pop()
        phases += [phase] * len(cells)
        outcomes += cells
        locations += [location] * len(cells)
    stacked = replace(table, columns={"phase": phases, "outcome": outcomes}, locations=locations)
    return stacked.add_notes("Each phase has its own row."), replace(options, session=ROW_ORDER)
