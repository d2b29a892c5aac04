"""Assign columns to the roles of case, session, phase and outcome."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bridge.arrays import IntArray
from bridge.data.conditions import is_baseline_word, is_likely_baseline, is_phase_word
from bridge.data.headings import (
    AUTO_DIRECTION,
    COLUMN_OPTIONS,
    DIRECTIONS,
    NO_CLUSTER,
    PER_COLUMN,
    PER_SHEET,
    ROW_ORDER,
    ReadOptions,
    find_best_headings,
    find_role_headings,
    get_heading,
    is_chart_heading,
    rank_heading,
    split_words,
)
from bridge.data.labels import Cell, format_label, is_missing, match_labels, normalize_label
from bridge.data.table import Table
from bridge.data.values import is_dated, is_numeric
from bridge.errors import InputError, Option
from bridge.formatting import format_list

_BOOLEAN_LABELS = {"0", "1", "false", "true", "no", "yes"}


class NoPhaseColumnError(InputError):
    """No column holds the phases, so the table may have a wide layout."""


class AmbiguousPhaseError(InputError):
    """Each of `columns` could hold the phases."""

    columns: Sequence[str] = ()


@dataclass(frozen=True)
class Roles:
    """Column names. Several columns may name the case together, and none means a single case."""

    case: tuple[str, ...]
    session: str | None
    phase: str
    outcome: str
    size: str | None
    criterion: str | None
    cluster: str | None = None
    direction: str | None = None
    moderators: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()

    def find_unused(self, table: Table) -> list[str]:
        used = {*self.case, self.session, self.phase, self.outcome, self.size, self.criterion}
        used |= {self.cluster, self.direction, *self.moderators, *self.covariates}
        return [name for name in table.columns if name not in used]


def encode_labels(*columns: Sequence[Cell]) -> IntArray:
    """Number the distinct labels, or combinations of labels, in order of appearance."""
    codes: dict[tuple[str, ...], int] = {}
    rows = zip(*(map(normalize_label, cells) for cells in columns), strict=True)
    return np.array([codes.setdefault(row, len(codes)) for row in rows], dtype=np.int64)


def assign_roles(table: Table, options: ReadOptions) -> Roles:
    """Use the columns that `options` names, and recognise the rest by heading and content."""
    is_by_row = options.session == ROW_ORDER and ROW_ORDER not in table.columns
    named = {
        role: table.find_column(name, role)
        for role, name in options.get_columns().items()
        if role != "case" and not (role == "session" and is_by_row)
    }
    available = [name for name in table.columns if name not in named.values()]
    cluster = _find_cluster_column(table, options)
    direction, moderators, covariates = find_predictor_columns(table, options)
    extras = {cluster, direction, *moderators, *covariates}
    available = [name for name in available if name not in extras or _is_sole_heading(table, name)]
    case = find_case_columns(table, options.case, available)
    assigned = [*case, *named.values()]
    if twice := [name for name in assigned if assigned.count(name) > 1]:
        raise table.build_error(f"the column {twice[0]} is named for two roles. Name it for one.")
    available = [name for name in available if name not in case]
    session = named.get("session") or (None if is_by_row else _find_session(table, available))
    available = [name for name in available if name != session]
    phase = named.get("phase") or _find_phase(table, available, case)
    criteria = [n for n in find_best_headings("criterion", available) if _has_levels(table, n)]
    criterion = named.get("criterion") or next(iter(criteria), None)
    available = [name for name in available if name not in (phase, criterion, *extras)]
    outcome = named.get("outcome") or _find_outcome(table, available, bool(case))
    if "phase" not in named and _has_measurements(table, phase, outcome):
        raise NoPhaseColumnError(
            t"{table.source}: the column {phase} seems to hold measurements "
            t"({table.format_labels(phase, 4)}). If they are phases, give {Option('phase', phase)}."
        )
    size = named.get("trials") or named.get("exposure")
    if outcome in extras:
        raise table.build_error(f"the column {outcome} is named for two roles. Name it for one.")
    roles = Roles(case, session, phase, outcome, size, criterion, cluster, direction)
    return replace(roles, moderators=moderators, covariates=covariates)


def find_predictor_columns(
    table: Table, options: ReadOptions
) -> tuple[str | None, tuple[str, ...], tuple[str, ...]]:
    """Return the columns that `options` names as the direction, moderators and covariates."""
    return (
        _find_direction_column(table, options),
        _find_listed_columns(table, options.moderator, "moderator"),
        _find_listed_columns(table, options.covariate, "covariate"),
    )


def _find_cluster_column(table: Table, options: ReadOptions) -> str | None:
    if options.cluster is None or options.cluster == NO_CLUSTER:
        return None
    is_by_sheet = options.has_cluster_sheets and PER_SHEET in table.columns
    return PER_SHEET if is_by_sheet else table.find_column(options.cluster, "cluster")


def _find_direction_column(table: Table, options: ReadOptions) -> str | None:
    if options.direction in (None, AUTO_DIRECTION, *DIRECTIONS):
        return None
    if not (matches := match_labels([options.direction], table.columns)):
        raise table.build_error(
            t"{Option('direction')} must be up or down, or a column, not {options.direction!r}. "
            t"The columns are {format_list(table.columns, 30)}."
        )
    return matches[0]


def _find_listed_columns(table: Table, names: Sequence[str], keyword: str) -> tuple[str, ...]:
    """Return the distinct columns in `names`, each of which may be a comma-separated list."""
    groups = [match_labels(n, table.columns) or [table.find_column(n, keyword)] for n in names]
    return tuple(dict.fromkeys(name for group in groups for name in group))


def _is_sole_heading(table: Table, name: str) -> bool:
    """Return whether `name` alone is the best heading for the case, the session or the phase."""
    roles = "case", "session", "phase"
    return any(find_best_headings(role, table.columns) == [name] for role in roles)


def find_case_columns(table: Table, case: str | None, available: list[str]) -> tuple[str, ...]:
    if case is not None:
        return tuple(match_labels(case, table.columns) or [table.find_column(case, "case")])
    if PER_SHEET in available:
        return (PER_SHEET,)
    # An ID that differs in every row numbers the rows, not the cases.
    names = find_role_headings("case", available)
    repeating = [name for name in names if len(set(table.columns[name])) < len(table.locations)]
    matches = _deduplicate_columns(table, find_best_headings("case", repeating))
    if len(matches) > 1:
        raise table.build_error(
            t"the cases could be named by {format_list(matches)}. Choose with "
            t"{COLUMN_OPTIONS['case']}, or give {Option('case', ','.join(matches[:2]))} for both."
        )
    return tuple(matches)


def _has_levels(table: Table, name: str) -> bool:
    """Return whether column `name` holds criteria. A Boolean one says whether they were met."""
    return is_numeric(table.columns[name]) and not _list_label_keys(table, name) <= _BOOLEAN_LABELS


def _find_session(table: Table, available: list[str]) -> str | None:
    names = [name for name in find_role_headings("session", available) if any(table.columns[name])]
    varying = [name for name in names if len(set(table.columns[name])) > 1] or names
    # Weekdays or times of day do not compete with the dates beside them.
    dated = [n for n in varying if is_numeric(table.columns[n]) or is_dated(table.columns[n])]
    matches = find_best_headings("session", varying)
    matches = [name for name in matches if name in dated] or matches
    if not matches and any(split_words(name) == ("y",) for name in table.columns):
        # A digitiser calls the time X; so does R's read.csv the row numbers.
        matches = [
            n for n in available if split_words(n) == ("x",) and not is_row_counter(table, n)
        ]
    matches = list({tuple(table.columns[name]): name for name in reversed(matches)}.values())[::-1]
    if len(matches) > 1:
        raise table.build_error(
            t"the session could be {format_list(matches)}. Choose with {COLUMN_OPTIONS['session']}."
        )
    return next(iter(matches), None)


def is_row_counter(table: Table, name: str) -> bool:
    """Return whether column `name` holds 1, 2, ... up to the number of rows."""
    return all(format_label(cell) == str(n) for n, cell in enumerate(table.columns[name], 1))


def _deduplicate_columns(table: Table, names: list[str]) -> list[str]:
    """Keep one of the columns that group the rows in the same way, preferring text to numbers."""
    if len(names) < 2:
        return names
    kept: dict[bytes, str] = {}
    for name in sorted(names, key=lambda name: is_numeric(table.columns[name])):
        kept.setdefault(encode_labels(table.columns[name]).tobytes(), name)
    return list(kept.values())


def _find_phase(table: Table, available: list[str], case: tuple[str, ...]) -> str:
    cases = [table.columns[name] for name in case] or [[None] * len(table.locations)]
    names, last_case = find_role_headings("phase", available), encode_labels(*cases).max()
    changing = [n for n in names if encode_labels(*cases, table.columns[n]).max() > last_case]
    matches = _deduplicate_columns(table, find_best_headings("phase", changing or names))
    matches = matches or find_baseline_columns(table, available)
    if len(matches) == 2:
        orders = matches, matches[::-1]
        matches = [a for a, b in orders if _is_phase_counter(table, b, a, cases)] or matches
    if len(matches) == 1:
        return matches[0]
    option = COLUMN_OPTIONS["phase"]
    if matches:
        text = format_list(f"{name} ({table.format_labels(name, 4)})" for name in matches)
        error = AmbiguousPhaseError(
            t"{table.source}: the phase could be {text}. Choose with {option}."
        )
        error.columns = sorted(matches, key=lambda name: len(table.list_labels(name)))
        raise error
    raise NoPhaseColumnError(
        t"{table.source}: no column is named phase, condition or treatment. The columns are "
        t"{format_list(table.columns, 30)}. Name the one that tells baseline from treatment with "
        t"{option}. If these are not column names, add a row of names above the data."
    )


def find_baseline_columns(table: Table, names: list[str]) -> list[str]:
    """Return the text columns among `names` that hold a baseline's label."""
    texts = [name for name in names if not is_numeric(table.columns[name])]
    return [name for name in texts if any(map(is_baseline_word, set(table.columns[name])))]


def find_outcome_and_session(names: list[str]) -> tuple[str, str] | None:
    """Return the outcome and time columns if `names` are just such a pair, as X and Y are."""
    times = [name for name in names if split_words(name) == ("x",) or rank_heading(name, "session")]
    others = [name for name in names if name not in times]
    return (others[0], times[0]) if len(times) == len(others) == 1 else None


def _has_measurements(table: Table, phase: str, outcome: str) -> bool:
    """Return whether the numbers under a heading such as Intervention are outcomes, not codes."""
    cells = table.columns[phase]
    if not is_numeric(cells) or split_words(phase)[:1] in (("phase",), ("condition",)):
        return False
    labels = encode_labels(cells)
    is_erratic = 2 * np.count_nonzero(np.diff(labels)) > len(labels) and labels.max() > 1
    has_singleton = np.bincount(labels).min() == 1
    return is_phase_word(get_heading(outcome)) or bool(is_erratic and has_singleton)


def _list_label_keys(table: Table, name: str) -> set[str]:
    return {normalize_label(cell) for cell in set(table.columns[name]) if not is_missing(cell)}


def _is_phase_counter(table: Table, counter: str, other: str, cases: list[Sequence[Cell]]) -> bool:
    """Return whether `counter` numbers the phases, or pairs of phases, of the column `other`.

    It must run 1, 2, ... while a condition recurs under several of its numbers. With only 1 and
    2 it could itself be the phase, unless the other column has a label for a baseline.
    """
    numbers, conditions = _list_label_keys(table, counter), _list_label_keys(table, other)
    if numbers != {str(number + 1) for number in range(len(numbers))}:
        return False
    last_group = encode_labels(*cases, table.columns[other]).max()
    has_repeats = (
        encode_labels(*cases, table.columns[other], table.columns[counter]).max() > last_group
    )
    return bool(has_repeats) and any(text == "0" or is_baseline_word(text) for text in conditions)


def is_row_index(table: Table, name: str) -> bool:
    """Return whether `name` is the unnamed column of row numbers that R and pandas write."""
    texts = table.list_labels(name) if name in ("column A", "row name", "Unnamed: 0") else []
    return len(texts) == len(table.locations) and all(map(str.isdecimal, texts))


def _is_auxiliary(table: Table, name: str) -> bool:
    """Return whether column `name` numbers the rows, or is a chart's level or trend line."""
    steps = np.diff(encode_labels(table.columns[name]))
    is_level = 2 * np.count_nonzero(steps) < len(steps) or re.search("(?i)line|trend", name)
    is_line = bool(is_level) and is_chart_heading(name, table.columns)
    is_counter = name == next(iter(table.columns)) and is_row_counter(table, name)
    return is_line or is_counter or is_row_index(table, name)


def _find_outcome(table: Table, available: list[str], has_case: bool) -> str:
    numeric = [name for name in available if is_numeric(table.columns[name])]
    roles = "case", "session", "cluster"
    unclaimed = [name for name in numeric if not any(rank_heading(name, role) for role in roles)]
    if len(unclaimed) > 1:
        unclaimed = [name for name in unclaimed if not _is_auxiliary(table, name)] or unclaimed
    if all(len(set(table.columns[name]) - {None}) == 1 for name in unclaimed):
        unclaimed = unclaimed and numeric  # A constant, such as an age, does not win by default.
    # A column called "outcome" that holds text is used too, so that the text gets reported,
    # unless it has too few values to be anything but the name of a measure.
    texts = [name for name in available if rank_heading(name, "outcome") == (0, False)]
    texts = [name for name in texts if len(_list_label_keys(table, name)) != 1]
    matches = find_best_headings("outcome", numeric) or texts or unclaimed
    if len(matches) == 1:
        return matches[0]
    if not matches:
        raise table.build_error(
            t"no column of numbers is left to be the outcome. The columns are "
            t"{format_list(table.columns, 30)}. Name it with {COLUMN_OPTIONS['outcome']}."
        )
    remedy = "" if has_case else t", or give {Option('case', PER_COLUMN)} if each of them is a case"
    is_wide = any(is_likely_baseline(get_heading(name)) for name in matches)
    raise (NoPhaseColumnError if is_wide else InputError)(
        t"{table.source}: the outcome could be {format_list(matches, 30)}. "
        t"Choose with {COLUMN_OPTIONS['outcome']}{remedy}."
    )
