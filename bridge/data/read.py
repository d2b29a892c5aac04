"""Read a study from a researcher's file or data frame."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bridge.arrays import FloatArray
from bridge.data import rows, series_checks, typo_detection, values
from bridge.data.build import build_study, parse_design
from bridge.data.clusters import assign_cluster
from bridge.data.conditions import align_cluster_labels
from bridge.data.describe import describe_anomalies, describe_study
from bridge.data.headings import (
    AUTO_DIRECTION,
    DIRECTIONS,
    NO_CLUSTER,
    RECORDING_UNITS,
    ReadOptions,
)
from bridge.data.labels import normalize_label
from bridge.data.layouts import LAYOUTS, are_equivalent, read_layout
from bridge.data.percentages import convert_to_counts
from bridge.data.predictors import add_predictors, detect_direction
from bridge.data.roles import AmbiguousPhaseError, Roles, assign_roles
from bridge.data.sheets import read_sheets_as_clusters
from bridge.data.sources import find_workbook_path, load_table
from bridge.data.study import Study
from bridge.data.table import Table
from bridge.errors import InputError, Message, Option

if TYPE_CHECKING:
    import pandas as pd

type DataSource = str | PathLike[str] | pd.DataFrame | Study


def read_study(
    source: DataSource | Table,
    *,
    case: str | None = None,
    session: str | None = None,
    phase: str | None = None,
    outcome: str | None = None,
    baseline: Any = None,
    sheet: str | None = None,
    layout: str | None = None,
    where: Mapping[str, Any] | None = None,
    trials: str | float | None = None,
    exposure: str | None = None,
    criterion: str | None = None,
    design: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    counts: bool = False,
    round_counts: bool = False,
    recorded_as: str | None = None,
    cluster: str | None = None,
    direction: str | None = None,
    moderator: str | Sequence[str] | None = None,
    covariate: str | Sequence[str] | None = None,
) -> Study:
    """Read and check a single-case study. ``Study.notes`` says what was read and decided.

    Parameters
    ----------
    source
        A text file, a workbook, an SPSS or R file, a pandas data frame, or a study already read.
    case, session, phase, outcome, criterion
        Columns whose names are not recognised. `case` may also be several columns with commas
        between, ``"sheets"`` or ``"columns"``; `session` may be ``"rows"``.
    baseline
        The baseline's label, or a list of labels.
    sheet
        The sheet of a workbook, or the object of an R file.
    layout
        Forces a layout of docs/data.md. By default the one that accounts for every cell is used.
    where
        Rows to keep: ``{"measure": "fluency"}``, ``{"case": ["Ana", "Ben"]}``, or with an
        exclamation mark rows to leave out, ``{"case!": "Ben"}``.
    trials, exposure
        The column that fills ``Study.size``. `trials` may also be one number for all sessions.
    design
        Overrides the design that is detected.
    decimal, dates
        ``"point"`` or ``"comma"``, and ``"dmy"``, ``"mdy"`` or ``"ymd"``, if the file is unclear.
    counts
        Refuse outcomes that are negative, fractional or above their trials.
    round_counts
        With `counts`, round fractional counts instead of refusing them.
    recorded_as
        With `trials`, whether the outcome is a ``"count"``, ``"percentage"`` or ``"proportion"``,
        if that is not detected. The study holds counts.
    cluster
        The column that groups the cases, ``"sheets"`` if each sheet is a study, or ``"none"``. By
        default, a column named cluster, study, class, school or site with three or more groups.
    direction
        Whether improvement is ``"up"`` or ``"down"``, or the column that says so for each case.
        ``"auto"`` takes such a column if the cases differ in it.
    moderator, covariate
        One or more columns that are constant within a case, and that vary by session.

    Raises
    ------
    InputError
        If the data are faulty or ambiguous. The message names the location and the remedy.
    """
    errors: dict[Message, object] = {
        t"Give {Option('trials')} or {Option('exposure')}, not both.": trials and exposure,
        t"{Option('decimal')} must be point or comma.": decimal not in (None, *values.DECIMALS),
        t"{Option('dates')} must be dmy, mdy or ymd.": dates not in (None, *values.DATE_ORDERS),
        t"{Option('layout')} must be one of {', '.join(LAYOUTS)}.": layout not in (None, *LAYOUTS),
        t"{Option('round_counts', True)} applies only to counts. Give a {Option('family')} for "
        t"counts, or leave it out.": round_counts and not counts,
        t"{Option('recorded_as')} must be count, percentage or proportion.": recorded_as
        not in (None, *RECORDING_UNITS),
        t"{Option('recorded_as')} needs {Option('trials')}.": recorded_as and trials is None,
        'where must be a dictionary, as {"case": "Ana"}.': not isinstance(where, Mapping | None),
    }
    for message, applies in errors.items():
        if applies:
            raise InputError(message)
    parse_design(design)
    columns = case, session, phase, outcome, criterion, _parse_trials(trials), exposure
    options = ReadOptions(
        *(*columns, baseline, where, design, decimal, dates, counts, round_counts, recorded_as),
        cluster=None if cluster is None else str(cluster),
        direction=None if direction is None else str(direction),
        moderator=_list_names(moderator),
        covariate=_list_names(covariate),
    )
    if isinstance(source, Study):
        given = case, session, phase, outcome, criterion, baseline, layout, where, design
        return _update_study(source, options, any(given))
    parse = partial(_parse_table, layout=layout)
    if options.has_cluster_sheets and (workbook := find_workbook_path(source)):
        study = read_sheets_as_clusters(workbook, sheet, options, parse)
    else:
        study = parse(load_table(source, sheet, options, percentages=True), options)
    path = Path(source).expanduser().absolute() if isinstance(source, str | PathLike) else None
    return replace(study, path=path)


def _list_names(names: object) -> tuple[str, ...]:
    if names is None:
        return ()
    return tuple(map(str, names if isinstance(names, list | tuple) else [names]))


def _parse_trials(trials: str | float | None) -> str | float | None:
    """Return `trials` as a number if it is or spells one, and otherwise as a column's name."""
    try:
        number = float(str(trials))
    except ValueError:
        return None if trials is None else str(trials)
    if not (1 <= number < 2**53 and number.is_integer()):
        raise InputError(
            t"{Option('trials')} is {trials}; give a whole number from 1, or a column."
        )
    return number


def _parse_table(table: Table, options: ReadOptions, layout: str | None) -> Study:
    return read_layout(rows.drop_summary_rows(table, options), options, layout, _parse_any_phase)


def _parse_any_phase(table: Table, options: ReadOptions) -> Study:
    """Parse a long table. Several phase columns are no ambiguity if they give the same study."""
    try:
        return _parse_long_table(table, options)
    except AmbiguousPhaseError as error:
        with suppress(InputError):
            # "Ben phase" is preferred for the outcome "Ben", so that no note names another case.
            key = normalize_label(options.outcome)
            names = sorted(error.columns, key=lambda name: key not in normalize_label(name))
            studies = [_parse_long_table(table, replace(options, phase=name)) for name in names]
            if are_equivalent(studies):
                return studies[0]
        raise


def _parse_long_table(unfiltered: Table, options: ReadOptions) -> Study:
    table = rows.filter_rows(unfiltered, options)
    filtered_count = len(table.locations)
    roles, cluster_notes = assign_cluster(table, assign_roles(table, options), options)
    roles, direction_notes = detect_direction(
        table, roles, rows.get_case_cells(table, roles), options
    )
    detected_roles = roles
    rows.check_sheets(table, roles)
    rows.check_summary_labels(table, roles)
    # An unused column may be headed by the name of a case that was not selected.
    table = table.add_exclusion("column", "Not used", roles.find_unused(table))
    session = roles.session or rows.POSITION
    if not roles.session:
        table, roles = rows.add_row_positions(table, roles), replace(roles, session=session)
    table = rows.select_usable_rows(table, roles)
    if where := options.where:
        table = table.add_notes(rows.describe_filters(unfiltered, table, where, filtered_count))

    cases, case_notes = rows.clean_labels(table, rows.get_case_cells(table, roles), "case")
    phases, phase_notes = rows.clean_labels(table, table.columns[roles.phase], "phase")
    time, first_date = values.parse_sessions(table, session, options.decimal, options.dates)
    outcome, size, recorded_as, count_notes = _parse_outcomes(table, roles, options)
    series_checks.check_repeats(table, roles, cases, time)
    measure_notes = series_checks.check_one_measure(table, replace(roles, moderators=()), cases)
    typo_detection.check_session_order(table, session, cases, time)
    if options.session is None and detected_roles.session:
        typo_detection.check_time_column(table, session, cases, phases, time)
        typo_detection.check_end_sessions(table, session, cases, phases, time)
    elif options.session is None:
        series_checks.check_row_order(table, roles, cases)
    if options.design is None:
        typo_detection.check_phase_spelling(table, cases, phases)
    typo_detection.check_case_spelling(table, cases, time)
    name = roles.criterion
    criterion = values.parse_number_column(table, name, options.decimal) if name else None
    clusters = _read_cluster_labels(table, roles.cluster, cases, outcome) if roles.cluster else None
    baseline = options.baseline
    if clusters:
        design = parse_design(options.design)
        phases, baseline, notes = align_cluster_labels(
            clusters, cases, time, phases, baseline, design
        )
        phase_notes += notes
    build = partial(build_study, baseline=baseline, design=options.design, cluster=clusters)
    try:
        row = np.arange(len(cases))
        study = build(cases, time, phases, outcome, size=size, criterion=criterion, row=row)
    except InputError as error:
        raise table.build_error(t"{error}") from None
    assert study.row is not None
    sorted_table = table.select_rows(study.row.tolist())
    row = np.array([number for number, _ in sorted_table.locations])
    study = replace(study, row=row, cluster_label=roles.cluster or study.cluster_label)
    study = add_predictors(replace(study, recorded_as=recorded_as), sorted_table, roles, options)
    if options.design is None and study.design == "reversal":
        series_checks.check_reversal(table, roles, study)
    unit = "day" if first_date else detected_roles.session or "session"
    study = replace(study, source=table.source, outcome_label=roles.outcome, session_label=unit)
    notes = [*describe_study(study, detected_roles), *study.notes, *table.notes]
    notes += [*cluster_notes, *direction_notes, *case_notes, *phase_notes]
    if first_date:
        notes.append(f"Dates are read as days, with {first_date} as day 1.")
    notes += count_notes + describe_anomalies(study) + measure_notes
    return replace(study, notes=(), private_notes=table.private_notes).add_notes(*notes)


def _read_cluster_labels(
    table: Table, name: str, cases: list[str], outcome: FloatArray
) -> list[str]:
    """Return each row's cluster, which a row with no outcome takes from the rest of its case."""
    labels, _ = rows.clean_labels(table, table.columns[name], "cluster")
    by_case = {cases[row]: labels[row] for row in np.flatnonzero(~np.isnan(outcome))}
    return [by_case.get(case, label) for case, label in zip(cases, labels, strict=True)]


def _parse_outcomes(
    table: Table, roles: Roles, options: ReadOptions
) -> tuple[FloatArray, FloatArray | None, str, list[str]]:
    """Return the outcomes, the trials or exposure, the recorded unit, and notes on rounding."""
    outcome = values.parse_number_column(table, roles.outcome, options.decimal)
    size = values.parse_number_column(table, roles.size, options.decimal) if roles.size else None
    return _check_outcomes(table, roles.outcome, outcome, roles.size, size, options)


def _check_outcomes(
    table: Table,
    name: str,
    outcome: FloatArray,
    size_name: str | None,
    size: FloatArray | None,
    options: ReadOptions,
) -> tuple[FloatArray, FloatArray | None, str, list[str]]:
    notes: list[str] = []
    has_trials, unit = options.trials is not None, "count"
    if isinstance(options.trials, float):
        size = np.full(len(outcome), options.trials)
        notes.append(f"Every session has {options.trials:,.0f} trials.")
    size_name = size_name or "the number of trials"
    if size is not None:
        if has_trials and options.counts:
            size, size_notes = values.check_counts(table, size_name, size, options.round_counts)
            notes += size_notes
        size = values.check_size_column(table, size_name, size, outcome)
        if has_trials:
            outcome, unit, unit_notes = convert_to_counts(table, name, outcome, size, options)
            notes += unit_notes
    if options.counts:
        outcome, count_notes = values.check_counts(table, name, outcome, options.round_counts)
        notes += count_notes
        if has_trials and size is not None:
            values.check_trials(table, size_name, size, outcome)
    return outcome, size, unit, notes


def _update_study(study: Study, options: ReadOptions, has_table_options: bool) -> Study:
    """Apply the `options` that need no table to a `study` that was read earlier."""
    if options.cluster == NO_CLUSTER:
        study = replace(study, clusters=(), case_cluster=None)
    needs_column = options.direction not in (None, AUTO_DIRECTION, *DIRECTIONS)
    needs_column |= options.cluster not in (None, NO_CLUSTER)
    if has_table_options or needs_column or options.moderator or options.covariate:
        raise InputError("This study has been read already. Give these options to read_study.")
    if options.direction in DIRECTIONS:
        signs = np.full(len(study.cases), DIRECTIONS[options.direction])
        study = replace(study, case_direction=signs)
    if not (options.counts or isinstance(options.trials, float)):
        return study
    if study.size is not None:
        # Percentages were converted when the trials were read.
        options = replace(options, recorded_as="count")
    numbers = range(1, len(study.case) + 1) if study.row is None else study.row.tolist()
    name = study.outcome_label
    table = Table(study.source, {name: study.outcome.tolist()}, [(n, "") for n in numbers])
    size_name = options.get_columns().get("trials")
    outcome, size, unit, notes = _check_outcomes(
        table, name, study.outcome, size_name, study.size, options
    )
    unit = unit if study.size is None else study.recorded_as
    return replace(study, outcome=outcome, size=size, recorded_as=unit).add_notes(*notes)
