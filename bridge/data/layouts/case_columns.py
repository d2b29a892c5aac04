"""A column per case, with one shared phase column or one for each case."""

import re
from dataclasses import replace

from bridge.data.headings import (
    COLUMN_OPTIONS,
    PER_COLUMN,
    PER_SHEET,
    ReadOptions,
    find_best_headings,
    find_role_headings,
    get_heading,
    is_chart_heading,
    rank_heading,
    split_words,
)
from bridge.data.labels import normalize_label
from bridge.data.roles import find_baseline_columns
from bridge.data.table import Table
from bridge.data.wide_tables import ColumnBlock, LayoutMatch, find_value_columns, stack_blocks
from bridge.errors import Option
from bridge.formatting import format_list


def match_layout(table: Table, options: ReadOptions, is_forced: bool) -> LayoutMatch | None:
    """Match if the headings show that the columns are cases and not measures, or if `is_forced`."""
    has_case = options.case or find_role_headings("case", table.columns)
    if not is_forced and (has_case or PER_SHEET in table.columns):
        return None
    names = [name for name in table.columns if not is_chart_heading(name, table.columns)]
    phases = [name for name in names if find_role_headings("phase", split_words(name))]
    phases = [table.find_column(options.phase, "phase")] if options.phase else phases
    values = find_value_columns(table, options, is_forced)
    values = [name for name in values if name in names and name not in phases and get_heading(name)]
    phases = phases or find_baseline_columns(table, names if values else [])
    if len(phases) == len(values) > 1 and (is_forced or _is_phase_per_case(phases, values)):
        cases = _match_columns(values, phases)
    elif len(phases) == 1 and values and (is_forced or all(map(_is_case_heading, values))):
        cases = {name: (name, phases[0]) for name in values}
    elif is_forced:
        raise table.build_error(
            t"{Option('case', PER_COLUMN)} needs one phase column for all cases, or one for each. "
            t"The columns of numbers are {format_list(values)}; the phase columns are "
            t"{format_list(phases)}. Name a shared one with {COLUMN_OPTIONS['phase']}."
        )
    else:
        return None
    used = [name for pair in cases.values() for name in pair]
    blocks: list[ColumnBlock] = []
    for case, (value, phase) in cases.items():
        cells = {"outcome": table.columns[value], "phase": table.columns[phase]}
        blocks.append((value, {"case": [case] * len(table.locations), **cells}))
    sessions = find_best_headings("session", [name for name in table.columns if name not in used])
    if len(sessions) == len(cases) > 1:
        used += sessions
        for (_, cells), name in zip(blocks, sessions, strict=True):
            cells["session"] = table.columns[name]
    if options.outcome:
        omitted = [n for n in find_value_columns(table, ReadOptions(), True) if n not in used]
        table, used = table.add_exclusion("column", "Not in --outcome", omitted), used + omitted
    stacked = stack_blocks(table, blocks, used).add_notes("Each case has its own column.")
    return stacked, replace(options, case="case", phase="phase", outcome="outcome")


def _is_case_heading(heading: str) -> bool:
    """Return whether `heading` is like "Student A" or "P3", and not like "Student engagement"."""
    first, *rest = split_words(heading) or ("",)
    identifier = r"\d+|\w\w?\w?|three|four|five" if rank_heading(first, "case") else r"\d+"
    is_case_word = first in "ps" or rank_heading(first, "case")
    return bool(is_case_word and re.fullmatch(identifier, " ".join(rest)))


def _is_phase_per_case(phases: list[str], values: list[str]) -> bool:
    """Return whether `phases` differ only by a number or a case, unlike Phase and Condition."""
    names = {word for heading in values for word in split_words(heading)}
    stems = {tuple(w for w in split_words(h) if not (w in names or w.isdigit())) for h in phases}
    return len(stems) == 1 and all(find_role_headings("phase", split_words(h)) for h in phases)


def _match_columns(values: list[str], phases: list[str]) -> dict[str, tuple[str, str]]:
    """Match each case's column with its phase column: by name, or else by order."""
    cases = [re.sub(r"(?i)[\W_]+(outcome|score|values?)$", "", name) for name in values]
    cases = cases if len(set(map(normalize_label, cases))) == len(cases) else values
    by_case = {tuple(w for w in split_words(n) if not rank_heading(w, "phase")): n for n in phases}
    by_name = [by_case[split_words(case)] for case in cases if split_words(case) in by_case]
    matched = by_name if len(set(by_name)) == len(cases) else phases
    return dict(zip(cases, zip(values, matched, strict=True), strict=True))
