"""Read the direction of improvement, the moderators and the covariates of a study."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bridge.arrays import FloatArray, IntArray, split_groups
from bridge.data.headings import AUTO_DIRECTION, DIRECTIONS, ReadOptions
from bridge.data.labels import (
    Cell,
    build_sort_key,
    format_label,
    normalize_label,
    normalize_spelling,
)
from bridge.data.limits import MAX_LABEL_LENGTH, MAX_PREDICTOR_TERMS
from bridge.data.roles import Roles, encode_labels
from bridge.data.study import Predictor, Study
from bridge.data.table import Table
from bridge.data.values import extract_numbers, is_numeric, parse_number_column
from bridge.errors import InputError, Option
from bridge.formatting import format_list, truncate_text

_DIRECTION_SIGNS = {
    word: sign
    for sign, words in {
        1: "up increase increasing increased higher high more positive + +1 1",
        -1: "down decrease decreasing decreased lower low less negative reduce reduction - -1",
    }.items()
    for word in words.split()
}
# A whole word, also within snake_case or CamelCase.
_DIRECTION_HEADING = re.compile(
    r"(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z]))(?i:direction|improvement)(?:(?![a-zA-Z])|(?<=[a-z])(?=[A-Z]))"
)
# Under any other heading, only these words are evidence: high and low could be a case's ability.
_UNAMBIGUOUS_DIRECTIONS = {"increase", "decrease"}
# The share of a column's norm below which it is a combination of others, up to typed digits.
_COLLINEARITY_TOLERANCE = 1e-6


def _parse_direction(cell: Cell) -> int:
    """Return 1 for up, -1 for down, and 0 for any other `cell`."""
    return _DIRECTION_SIGNS.get(normalize_label(cell).removesuffix("."), 0)


def is_direction_heading(name: str) -> bool:
    return bool(_DIRECTION_HEADING.search(name))


def detect_direction(
    table: Table, roles: Roles, cases: Sequence[Cell], options: ReadOptions
) -> tuple[Roles, list[str]]:
    """Return `roles` with a column by which `cases` improve in opposite directions, and a note."""
    if options.direction != AUTO_DIRECTION:
        return roles, []
    observed = table.find_filled_rows(roles.outcome)
    case = encode_labels([cases[row] for row in observed]).tolist()
    for name in roles.find_unused(table):
        words = set(map(normalize_label, set(table.columns[name]))) - {""}
        # A misspelt word does not hide the column, so that its row gets reported.
        is_plausible = words <= _DIRECTION_SIGNS.keys() or not is_numeric(table.columns[name])
        is_named = is_direction_heading(name) and is_plausible
        if not (is_named or words == _UNAMBIGUOUS_DIRECTIONS):
            continue
        signs = [_parse_direction(table.columns[name][row]) for row in observed]
        pairs = {(index, sign) for index, sign in zip(case, signs, strict=True) if sign}
        if {1, -1} <= set(signs) and len(pairs) == len(dict(pairs)):
            note = (
                f"The cases improve in opposite directions, by the column {name}, so each is "
                "turned towards improvement; --direction up turns that off."
            )
            return replace(roles, direction=name), [note]
    return roles, []


def add_predictors(study: Study, table: Table, roles: Roles, options: ReadOptions) -> Study:
    """Return `study` with its direction and predictors. `table` has the rows in its order."""
    if roles.direction:
        study = replace(study, case_direction=_read_directions(study, table, roles.direction))
    elif options.direction in DIRECTIONS:
        signs = np.full(len(study.cases), DIRECTIONS[options.direction])
        study = replace(study, case_direction=signs)
    moderators = []
    for name in roles.moderators:
        column = _read_predictor(study, table, name, "moderator", options.decimal)
        remedy = t"use {Option('covariate', name)} for what varies by session"
        rows = _find_case_rows(study, table, name, column.values, remedy)
        moderators.append(replace(column, values=column.values[rows]))
    covariates = [
        _read_predictor(study, table, name, "covariate", options.decimal)
        for name in roles.covariates
    ]
    study = replace(study, moderators=tuple(moderators), covariates=tuple(covariates))
    _check_moderators(study, table)
    _check_covariates(study, table)
    return study


def _read_directions(study: Study, table: Table, name: str) -> IntArray:
    cells = table.columns[name]
    signs = np.array([_parse_direction(cell) for cell in cells])
    if (rows := np.flatnonzero((signs == 0) & ~np.isnan(study.outcome))).size:
        text = truncate_text(format_label(cells[rows[0]]))
        raise table.build_error(
            f"the column {name} is {repr(text) if text else 'empty'} in {table.format_rows(rows)}. "
            "Write up or down (or increase or decrease) on every row."
        )
    return signs[_find_case_rows(study, table, name, signs, "split it into one for each measure")]


def _find_case_rows(
    study: Study, table: Table, name: str, values: FloatArray | IntArray, remedy: object
) -> IntArray:
    """Return each case's first observed row, after checking that `values` is constant in it."""
    observed = np.flatnonzero(~np.isnan(study.outcome))
    first = observed[np.unique(study.case[observed], return_index=True)[1]]
    if (rows := observed[values[observed] != values[first][study.case[observed]]]).size:
        case = study.case[rows[0]]
        raise table.build_error(
            t"the column {name} changes within the case {study.cases[case]}, between "
            t"{table.format_rows([first[case], rows[0]])}. Give the case one value, or {remedy}."
        )
    return first


def _read_predictor(
    study: Study, table: Table, name: str, role: str, decimal: str | None
) -> Predictor:
    """Return the column `name` with a value for each row. Observed rows must have one."""
    cells, is_observed = table.columns[name], ~np.isnan(study.outcome)
    # SPSS's labelled codes are categories.
    if is_numeric(cells) and not any(isinstance(cell, tuple) for cell in cells):
        try:
            predictor = Predictor(name, parse_number_column(table, name, decimal))
        except InputError as error:
            if len(extract_numbers(cells)) == len(table.find_filled_rows(name)):
                raise
            remedy = f"If they are categories, write each as text, such as '{name} 1'."
            raise InputError(t"{error} {remedy}") from None
    else:
        filled = table.find_filled_rows(name)
        labels, _ = normalize_spelling([cells[row] for row in filled])
        used = {label for row, label in zip(filled, labels, strict=True) if is_observed[row]}
        levels = sorted(used, key=build_sort_key)
        if len(levels) > MAX_PREDICTOR_TERMS or any(len(x) > MAX_LABEL_LENGTH for x in levels):
            raise table.build_error(
                f"the {role} {name} has {len(levels):,} categories; the limit is "
                f"{MAX_PREDICTOR_TERMS}, of {MAX_LABEL_LENGTH} characters each. Merge some, or "
                "give numbers."
            )
        indices = {label: index for index, label in enumerate(levels)}
        values = np.full(len(cells), np.nan)
        values[filled] = [indices.get(label, np.nan) for label in labels]
        predictor = Predictor(name, values, tuple(levels))
    if (rows := np.flatnonzero(np.isnan(predictor.values) & is_observed)).size:
        cases = format_list((study.cases[case] for case in np.unique(study.case[rows])), 4)
        raise table.build_error(
            t"the {role} {name} is missing for {cases}, in {table.format_rows(rows)}. Fill it in "
            t"on every row that has an outcome, or leave out {Option(role, name)}."
        )
    if np.ptp(predictor.values[is_observed]) == 0:
        value = truncate_text(format_label(cells[int(np.argmax(is_observed))]))
        raise table.build_error(
            t"the {role} {name} is constant ({value}), so it has no effect to estimate. "
            t"Leave out {Option(role, name)}."
        )
    return predictor


def _standardize_columns(matrix: FloatArray) -> FloatArray:
    """Return `matrix` with centred columns of norm 1."""
    centred: FloatArray = matrix - matrix.mean(axis=0)
    centred /= np.abs(centred).max(axis=0)
    return centred / np.sqrt((centred**2).sum(axis=0))


def _has_full_rank(blocks: Sequence[FloatArray]) -> bool:
    matrix = np.hstack(blocks)
    return bool(np.linalg.matrix_rank(matrix, tol=_COLLINEARITY_TOLERANCE) == matrix.shape[1])


def _check_collinearity(table: Table, role: str, blocks: dict[str, FloatArray]) -> None:
    """Refuse the first of `blocks` whose columns depend linearly on those before it."""
    if (term_count := sum(block.shape[1] for block in blocks.values())) > MAX_PREDICTOR_TERMS:
        raise table.build_error(
            f"the {role}s have {term_count:,} coefficients, more than the limit of "
            f"{MAX_PREDICTOR_TERMS}. Leave some out, or merge categories."
        )
    names = list(blocks)
    for count, name in enumerate(names):
        others = names[:count]
        if _has_full_rank([blocks[each] for each in (*others, name)]):
            continue
        for other in names[:count]:
            if not _has_full_rank([blocks[each] for each in (*others, name) if each != other]):
                others.remove(other)
        raise table.build_error(
            t"the {role} {name} is collinear with {format_list(others)}, so their effects cannot "
            t"be told apart. Leave out {Option(role, name)}."
        )


def _check_moderators(study: Study, table: Table) -> None:
    """Refuse collinear moderators, and as many coefficients as there are cases or clusters."""
    blocks = {each.name: _standardize_columns(each.matrix) for each in study.moderators}
    by_cluster = [each.name for each in study.moderators if study.is_cluster_level(each)]
    _check_collinearity(table, "moderator", blocks)
    for names, labels, noun in (
        (list(blocks), study.cases, "cases"),
        (by_cluster, study.clusters, "clusters"),
    ):
        if names and (count := 1 + sum(blocks[name].shape[1] for name in names)) >= len(labels):
            raise table.build_error(
                t"with {format_list(names)} the effect has {count} coefficients for {len(labels)} "
                t"{noun}, which leaves no variation between {noun} to estimate. Merge categories, "
                t"or leave out {Option('moderator', names[-1])}."
            )


def _check_covariates(study: Study, table: Table) -> None:
    """Refuse covariates that the cases' own levels and trends, or other covariates, determine."""
    observed = ~np.isnan(study.outcome)
    blocks = {}
    for covariate in study.covariates:
        name, matrix = covariate.name, _standardize_columns(covariate.matrix[observed])
        case, time = study.case[observed], study.session[observed]
        line = case * len(study.conditions) + study.condition[observed]
        if not _has_full_rank([_remove_lines(matrix, case, np.zeros_like(time))]):
            raise table.build_error(
                t"the covariate {name} is determined by the case. For a property of cases, give "
                t"{Option('moderator', name)}."
            )
        blocks[name] = _remove_lines(matrix, line, time)
        if not _has_full_rank([blocks[name]]):
            raise table.build_error(
                t"the covariate {name} is collinear with the phase or the session, so its effect "
                t"cannot be told from the treatment's or the trend. Leave out "
                t"{Option('covariate', name)}."
            )
    _check_collinearity(table, "covariate", blocks)


def _remove_lines(matrix: FloatArray, group: IntArray, time: FloatArray) -> FloatArray:
    """Return the residuals of `matrix` from a straight line over `time` in each `group`."""
    residuals = np.empty_like(matrix)
    for rows in split_groups(group):
        design = np.c_[np.ones(len(rows)), time[rows] - time[rows].mean()]
        residuals[rows] = matrix[rows] - design @ np.linalg.lstsq(design, matrix[rows])[0]
    return residuals
