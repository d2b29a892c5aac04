"""Checks that each case is one series: one measure, with one row for each session."""

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.data.headings import (
    COLUMN_OPTIONS,
    ROW_ORDER_OPTION,
    build_where_option,
    find_role_headings,
    rank_heading,
    split_words,
)
from bridge.data.labels import format_label, is_missing
from bridge.data.roles import Roles, encode_labels
from bridge.data.study import Note, NoteKind, Study
from bridge.data.table import Table
from bridge.data.values import extract_numbers, is_dated, is_numeric
from bridge.errors import InputError, Option


def _count_groups(*columns: IntArray | FloatArray) -> int:
    """Count the distinct combinations of values in `columns`."""
    rows = np.column_stack(columns)[np.lexsort(columns)]
    return 1 + int((rows[1:] != rows[:-1]).any(axis=1).sum())


def _find_complete_columns(table: Table, roles: Roles) -> list[str]:
    """Return the unused columns with no empty cell, the likeliest to name a series first."""
    names = [n for n in roles.find_unused(table) if not any(map(is_missing, table.columns[n]))]
    names.sort(key=lambda name: not rank_heading(name, "measure"))
    return sorted(names, key=lambda name: is_numeric(table.columns[name]))


def _build_stacked_error(table: Table, roles: Roles, name: str, finding: str) -> InputError:
    if rank_heading(name, "cluster") and roles.case and not roles.cluster:
        return table.build_error(
            t"{finding} the column {name} holds {table.format_labels(name)}. Give "
            t"{Option('cluster', name)} to group the cases by it, or choose one with "
            t"{build_where_option(name, table.list_labels(name)[0])}."
        )
    return table.build_error(
        t"{finding} the column {name} holds {table.format_labels(name)}. If these are measures, "
        t"choose one with {build_where_option(name, table.list_labels(name)[0])}. If each is a "
        t"series of its own, give {Option('case', ','.join([*roles.case, name]))}."
    )


def check_repeats(table: Table, roles: Roles, cases: list[str], session: FloatArray) -> None:
    """Refuse a session that occurs twice in a case, and name the likeliest cause."""
    case = encode_labels(cases)
    order = np.lexsort((session, case))
    repeats = order[1:][(np.diff(case[order]) == 0) & (np.diff(session[order]) == 0)]
    if not repeats.size:
        return
    first, row_count = int(repeats.min()), len(case)
    rows = np.flatnonzero((case == case[first]) & (session == session[first]))
    label = format_label(table.columns[roles.session or ""][first])
    finding = f"{cases[first]} has session {label} more than once, in {table.format_rows(rows)}"
    is_frequent, names = 4 * repeats.size >= row_count, _find_complete_columns(table, roles)
    for name in names if is_frequent else []:
        values = encode_labels(table.columns[name])
        if 3 * values.max() < row_count and _count_groups(case, session, values) == row_count:
            raise _build_stacked_error(table, roles, name, f"{finding}, and")
    for name in names:
        cells = table.columns[name]
        is_time = is_numeric(cells) and find_role_headings("session", split_words(name))
        if (is_time or is_dated(cells)) and _count_groups(case, encode_labels(cells)) == row_count:
            raise table.build_error(
                t"{finding}. The column {name} tells them apart: give {Option('session', name)}."
            )
    phase = encode_labels(table.columns[roles.phase])
    if is_frequent and _count_groups(case, session, phase) == row_count:
        raise table.build_error(
            t"{finding}, under different conditions. Number the sessions through the whole "
            t"study, or give {ROW_ORDER_OPTION} if the rows are in order of time."
        )
    more = f" {repeats.size - 1:,} more rows repeat a session." if repeats.size > 1 else ""
    by_case = "" if roles.case else t", or name the cases with {COLUMN_OPTIONS['case']}"
    by_row = t" If each row is a session, in order of time, give {ROW_ORDER_OPTION}."
    raise table.build_error(
        t"{finding}.{_describe_typo(table, rows, case, session)}{more} Correct the session or "
        t"delete the extra row{by_case}.{by_row if is_frequent else ''}"
    )


def _describe_typo(table: Table, rows: IntArray, case: IntArray, session: FloatArray) -> str:
    for row in rows:
        if 0 < row < len(case) - 1 and case[row - 1] == case[row] == case[row + 1]:
            low, value, high = session[row - 1 : row + 2]
            if low < high and not low <= value <= high:
                location = table.format_rows([row])
                return f" The one in {location} stands between {low:g} and {high:g}."
    return ""


def check_one_measure(table: Table, roles: Roles, cases: list[str]) -> list[str]:
    """Refuse measures mixed within a case. Return notes on cases that differ in their measure."""
    case, differences = encode_labels(cases), []
    texts = [n for n in _find_complete_columns(table, roles) if not is_numeric(table.columns[n])]
    if roles.cluster:
        # Clusters are expected to differ in a second column of studies, such as their titles.
        texts = [name for name in texts if not rank_heading(name, "cluster")]
    for name in [*find_role_headings("measure", texts), *find_role_headings("kind", texts)]:
        values = encode_labels(table.columns[name])
        if rank_heading(name, "measure") and _is_in_several_phases(table, roles, case, values):
            raise _build_stacked_error(table, roles, name, "a case has more than one series, as")
        if values.max() > 0 and _count_groups(case, values) == case.max() + 1:
            differences.append(f"{name} ({table.format_labels(name, 6)})")
    text = (
        f"The cases differ in {'; '.join(differences)}. Results that pool cases need one unit "
        "and one direction of improvement: keep one kind with --where COL=VALUE, or give "
        "--direction COL and, to fit a normal model, --standardise."
    )
    return [Note(text, NoteKind.UNLIKE_CASES)] if differences else []


def _is_in_several_phases(table: Table, roles: Roles, case: IntArray, values: IntArray) -> bool:
    """Return whether the groups of `values` within cases have about two conditions each."""
    group_count = _count_groups(case, values)
    phase = encode_labels(table.columns[roles.phase])
    return (
        group_count > int(case.max()) + 1
        and _count_groups(case, values, phase) >= 1.75 * group_count
    )


def check_row_order(table: Table, roles: Roles, cases: list[str]) -> None:
    """Refuse a table with no session column if another column holds the time or the series."""
    case = encode_labels(cases)
    order = np.argsort(case, kind="stable")
    same_case = np.diff(case[order]) == 0
    remedy = t"To keep the order of the rows, give {ROW_ORDER_OPTION}."
    for name in _find_complete_columns(table, roles):
        cells, words = table.columns[name], split_words(name)
        values = encode_labels(cells)
        run_count = case.max() + 1 + np.count_nonzero(same_case & (np.diff(values[order]) != 0))
        is_run = run_count == _count_groups(case, values) and not find_role_headings("phase", words)
        if is_run and _is_in_several_phases(table, roles, case, values):
            error = _build_stacked_error(table, roles, name, "the phases start again, as")
            raise InputError(t"{error} {remedy}")
        times = np.array(extract_numbers([cells[row] for row in order]))
        is_time = is_dated(cells)
        # Sessions that were read off a graph are only close to whole numbers.
        is_bounded = len(times) == len(case) and ((times > -0.5) & (times < 1e15)).all()
        if is_bounded and (np.abs(times - times.round()) < 0.2).all():
            times = times.round()
            steps = np.diff(times)[same_case]
            is_unique = _count_groups(case[order], times) == len(case)
            is_dense = (np.diff(times[np.lexsort((times, case[order]))])[same_case] == 1).all()
            is_time = bool(is_unique and (steps != 1).any() and ((steps > 0).all() or is_dense))
        if is_time or (words == ("x",) and (np.diff(times) < 0).any() and not roles.case):
            raise table.build_error(
                t"no column is named session, but {name} may hold the time. If so, give "
                t"{Option('session', name)}. {remedy}"
            )


def check_reversal(table: Table, roles: Roles, study: Study) -> None:
    """Refuse probes of another measure, or consecutive cases, that resemble a reversal."""
    remedy = t"To read it as one, give {Option('design', 'reversal')}."
    _, first, length = np.unique(study.phase, return_index=True, return_counts=True)
    case, condition = study.case[first], study.condition[first]
    is_interruption = (case[:-2] == case[2:]) & (condition[:-2] == condition[2:])
    probes = set(condition[1:-1][is_interruption]) - set(condition[length > 1]) - {0}
    if probes and len(study.conditions) > 2:
        name = study.conditions[min(probes)]
        raise table.build_error(
            t"single sessions of {name} interrupt other phases, which makes the design a reversal. "
            t"If they are probes, give {build_where_option(f'{roles.phase}!', name)}. {remedy}"
        )
    phase = encode_labels(table.columns[roles.phase])
    for name in [] if roles.case else _find_complete_columns(table, roles):
        if is_numeric(table.columns[name]) or find_role_headings("phase", split_words(name)):
            continue
        values = encode_labels(table.columns[name])
        has_no_repeat = len(first) == _count_groups(values, phase)
        if has_no_repeat and _is_in_several_phases(table, roles, np.zeros_like(values), values):
            raise table.build_error(
                t"the phases start again for each {name} ({table.format_labels(name, 4)}), as in a "
                t"reversal. If these are cases, give {Option('case', name)}. {remedy}"
            )
