"""Detect typing errors that would be read as another case, treatment or time order."""

from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches

import numpy as np

from bridge.arrays import FloatArray, split_groups
from bridge.data.headings import ROW_ORDER_OPTION, split_words
from bridge.data.labels import format_label
from bridge.data.limits import MAX_CASES
from bridge.data.roles import encode_labels
from bridge.data.table import Table
from bridge.errors import Option


def _find_similar_labels(
    labels: list[str], max_count: int
) -> Iterator[tuple[str, str, list[int], list[int]]]:
    """Yield each rare label with a similar one that is at least as frequent, and their rows."""
    counts = Counter(labels)
    rare = sorted(name for name, count in counts.items() if count <= max_count)
    # Treatment B and Treatment C, or Step1 and Step2, are meant to differ.
    rare = [n for n in rare if not (n[-1].isdigit() or n[-1].isupper() or n[-2:-1] in " ")]
    common = [name for name, count in counts.items() if count > 4][:MAX_CASES]
    for name in rare[:20]:
        for other in get_close_matches(name, common, cutoff=0.8):
            # Doses are meant to differ, and a longer addition is a word, as in Inattention.
            is_word = abs(len(other) - len(name)) > 1 and (counts[name] > 2 or name.endswith(other))
            is_dose = [*filter(str.isdigit, other)] != [*filter(str.isdigit, name)]
            if other != name and counts[other] >= counts[name] and not (is_word or is_dose):
                rows = [[row for row, x in enumerate(labels) if x == n] for n in (name, other)]
                yield name, other, rows[0], rows[1]


def check_phase_spelling(table: Table, cases: list[str], phases: list[str]) -> None:
    """Refuse a similar label that occurs once or twice, or only in cases that lack the other."""
    for typo, label, rows, others in _find_similar_labels(phases, len(phases)):
        if len(rows) <= 2 or not {cases[row] for row in rows} & {cases[row] for row in others}:
            raise table.build_error(
                t"the phase {typo!r} in {table.format_rows(rows)} looks like a typo for {label!r}. "
                t"Correct it, or confirm that it is another condition by giving {Option('design')}."
            )


def check_case_spelling(table: Table, cases: list[str], session: FloatArray) -> None:
    """Refuse a similar label whose sessions are ones that the other case lacks."""
    for typo, label, rows, others in _find_similar_labels(cases, 2):
        if not np.isin(session[rows], session[others]).any():
            raise table.build_error(
                f"the case {typo!r} in {table.format_rows(rows)} looks like a typo for {label!r}. "
                "Correct it, or give it a name that differs more."
            )


def check_session_order(table: Table, name: str, cases: list[str], time: FloatArray) -> None:
    """Refuse a session that interrupts a case's sorted rows, unless the row was merely moved.

    A moved row leaves no gap between its new neighbours, and stays within the others' range.
    """
    for rows in split_groups(encode_labels(cases)):
        times = time[rows] * (1 if np.sign(np.diff(time[rows])).sum() >= 0 else -1)
        before, middle, after = np.r_[-np.inf, times][:-2], times[:-1], times[1:]
        is_outlier = (before < after) & ((middle < before) | (middle > after))
        # Of 1, 0, 3 the outlier is the 0.
        is_outlier[:1] &= times[0] > times[min(2, len(times) - 1)]
        is_outlier[1:] &= ~is_outlier[:-1]
        outliers = np.flatnonzero(is_outlier)
        others = np.delete(times, outliers)
        if len(others) < 3 * max(len(outliers), 1) or (np.diff(others) <= 0).any():
            continue
        step, margin = np.diff(others).min(), 1.5 * np.median(np.diff(others))
        for index in outliers:
            has_gap = after[index] - before[index] == 2 * step and after[index] - step not in times
            if has_gap or not others[0] - margin <= times[index] <= others[-1] + margin:
                cells = [table.columns[name][rows[index + offset]] for offset in (-1, 0, 1)]
                first, typo, last = map(format_label, cells)
                position = f"between {first} and {last}" if index else f"before {last}"
                raise table.build_error(
                    t"{name} {typo} in {table.format_rows([rows[index]])} is {position}. Correct "
                    t"it, sort the rows if it is right, or give {ROW_ORDER_OPTION} to number them."
                )


def check_end_sessions(
    table: Table, name: str, cases: list[str], phases: list[str], time: FloatArray
) -> None:
    """Refuse a case's first or last session if it is far from the others of its own phase.

    A probe at session 1, or near a session of another case, is no typo.
    """
    for rows in split_groups(encode_labels(cases)):
        rows = rows[np.argsort(time[rows])]
        for end, *others in (rows, rows[::-1]) if len(rows) > 5 else ():
            gap, span = abs(time[end] - time[others[0]]), np.ptp(time[others])
            label = format_label(table.columns[name][end])
            if gap <= 2 * span or phases[end] != phases[others[0]] or label in ("0", "1"):
                continue
            if np.sort(np.abs(time - time[end]))[1] > span:
                raise table.build_error(
                    t"{name} {label} in {table.format_rows([end])} is far from the other sessions "
                    t"of {cases[end]}. Correct it, or confirm it with {Option('session', name)}."
                )


def check_time_column(
    table: Table, name: str, cases: list[str], phases: list[str], time: FloatArray
) -> None:
    """Refuse a column called time or x, maybe a measurement, if sorting by it splits phases."""
    if split_words(name) not in (("time",), ("x",)):
        return
    case, phase = encode_labels(cases), encode_labels(cases, phases)
    by_row, by_time = phase[np.argsort(case, kind="stable")], phase[np.lexsort((time, case))]
    if np.count_nonzero(np.diff(by_time)) > np.count_nonzero(np.diff(by_row)):
        raise table.build_error(
            t"sorting by the column {name} mixes up the phases, so it may not be the session. Give "
            t"{Option('session', name)} if it is, or {ROW_ORDER_OPTION} to keep the rows' order."
        )
