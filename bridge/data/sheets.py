"""Read a workbook with a sheet for each study. Each may have its own columns, labels and layout."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bridge.data import rows, series_checks, sources
from bridge.data.build import build_study
from bridge.data.conditions import BASELINE_LABEL, pool_first_treatments
from bridge.data.describe import describe_anomalies, describe_study
from bridge.data.headings import (
    AUTO_DIRECTION,
    NO_CLUSTER,
    PER_SHEET,
    ROLES,
    ReadOptions,
    build_where_option,
    rank_heading,
)
from bridge.data.labels import Cell, match_labels, normalize_label, normalize_spelling
from bridge.data.predictors import add_predictors, detect_direction, is_direction_heading
from bridge.data.roles import Roles, find_predictor_columns
from bridge.data.study import Note, NoteKind, Study
from bridge.data.table import Table
from bridge.errors import InputError, Option
from bridge.formatting import format_list

type Filters = Mapping[str, Any]
type StudyTables = Mapping[str, tuple[Table, Filters] | InputError]
"""By study, its table and the `where` that applies to it, or the reason why it has no table."""

_OUTCOME_NAME = "outcome name"
# Columns of the stacked table; no heading can have these names.
_CONDITION, _OUTCOME = "\0condition", "\0outcome"


def load_sheet_tables(
    path: Path, sheet: str | None, options: ReadOptions
) -> tuple[StudyTables, Table]:
    """Return the sheets that `options.where` keeps, and an index with notes on the others."""
    sheets = sources.read_sheets(path, sheet, percentages=True)
    where = dict(options.where or {})
    by_sheet = {key: where.pop(key) for key in [*where] if str(key).rstrip("!") == PER_SHEET}
    index = Table(path.name, {PER_SHEET: [x.name for x in sheets]}, [(0, "")] * len(sheets))
    selected = rows.filter_rows(index, replace(options, where=by_sheet)).columns[PER_SHEET]
    loaded: dict[str, Table | InputError] = {}
    skipped = []
    for each in (each for each in sheets if each.name in selected):
        if not sources.has_data(each, options):
            skipped.append(each.name)
            continue
        try:
            loaded[each.name] = sources.build_sheet_table(each, path.name, options)
        except InputError as error:
            loaded[each.name] = error
    if not loaded:
        raise index.build_error("no sheet has data. Each needs column names, then the data.")
    tables = _distribute_filters(loaded, where)
    if not tables:
        raise index.build_error(t"{Option('where')} leaves no rows on any sheet.")
    if (count := len(sheets) - len(skipped)) > len(tables):
        text = f"--where keeps {len(tables):,} of {count:,} sheets."
        index = index.add_notes(Note(text, NoteKind.ROW_FILTER))
    return tables, index.add_exclusion("sheet", "Left out, with no table of data", skipped)


def _distribute_filters(loaded: Mapping[str, Table | InputError], where: Filters) -> StudyTables:
    """Give each sheet the part of `where` that names its columns and values, or drop the sheet.

    A filter that fits no sheet is passed to all, to be applied to a wide layout or refused.
    """
    tables = {name: table for name, table in loaded.items() if isinstance(table, Table)}
    filters: dict[str, dict[str, Any]] = {name: {} for name in loaded}
    for key, value in where.items():
        is_negated, heading = str(key).endswith("!"), str(key).removesuffix("!")
        labels = {
            name: table.list_labels(column)
            for name, table in tables.items()
            for column in match_labels([heading], table.columns)
        }
        matches = match_labels(value, [text for each in labels.values() for text in each])
        selected = set(map(normalize_label, matches))
        for name in list(filters):
            present = [text for text in labels.get(name, ()) if normalize_label(text) in selected]
            if not selected:
                filters[name][key] = value
            elif name in labels and len(present) == (len(labels[name]) if is_negated else 0):
                del filters[name]
            elif present:
                filters[name][key] = present
    return {
        name: table if isinstance(table := loaded[name], InputError) else (table, filters[name])
        for name in filters
    }


def parse_each_study(
    tables: StudyTables, baseline: object, parse: Callable[[Table, Filters, object], Study]
) -> dict[str, Study | InputError]:
    """Return each of `tables` as a study, or its error. `parse` takes `where` and `baseline`."""
    studies: dict[str, Study | InputError] = {}
    for name, each in tables.items():
        try:
            studies[name] = each if isinstance(each, InputError) else parse(*each, baseline)
        except InputError as error:
            studies[name] = error
    baselines = Counter(x.conditions[0] for x in studies.values() if isinstance(x, Study))
    if not baselines:
        raise InputError(t"No study could be read. {next(iter(studies.values()))}")
    # A study whose cases start in treatment does not show its baseline, but the others do. The
    # user's label may likewise be meant for only the studies that need one.
    fallback = baselines.most_common(1)[0][0] if baseline is None else None
    for name, each in tables.items():
        if isinstance(studies[name], InputError) and not isinstance(each, InputError):
            with suppress(InputError):
                study = parse(*each, fallback)
                if baseline is None or not match_labels(baseline, study.conditions):
                    studies[name] = study
    return studies


def read_sheets_as_clusters(
    path: Path,
    sheet: str | None,
    options: ReadOptions,
    parse: Callable[[Table, ReadOptions], Study],
) -> Study:
    """Return one study with a cluster for each sheet, which `parse` reads on its own."""
    tables, index = load_sheet_tables(path, sheet, options)
    sheet_options = replace(options, cluster=NO_CLUSTER, direction=None, moderator=(), covariate=())
    extra_names = options.list_extra_columns()

    def parse_sheet(table: Table, where: Filters, baseline: object) -> Study:
        # The predictors are read from all sheets at once, and must not be taken for the outcome.
        filtered = {normalize_label(str(key).removesuffix("!")) for key in where}
        columns = {
            name: cells
            for name, cells in table.columns.items()
            if not match_labels([name], extra_names)
            or normalize_label(name) in filtered
            or any(rank_heading(name, role) for role in ROLES[:3])
        }
        each_options = replace(sheet_options, where=where, baseline=baseline)
        return parse(replace(table, columns=columns), each_options)

    studies = {}
    for name, study in parse_each_study(tables, options.baseline, parse_sheet).items():
        if isinstance(study, InputError):
            option = build_where_option(f"{PER_SHEET}!", name)
            raise InputError(t"{study} To leave the sheet out, give {option}.")
        studies[name] = study
    if len(studies) < 2:
        raise index.build_error(
            t"only one sheet has data, so sheets do not group the cases. Leave out "
            t"{Option('cluster')}."
        )
    columns = {name: each[0] for name, each in tables.items() if not isinstance(each, InputError)}
    return _combine_studies(studies, _stack_columns(studies, columns, index), options)


def _stack_columns(
    studies: Mapping[str, Study], tables: Mapping[str, Table], index: Table
) -> Table:
    """Return the cells of `tables`, with a row for each row of `studies`, and `index`'s notes."""
    headings, sheet_columns = sources.align_headings([tables[name] for name in studies])
    columns: dict[str, list[Cell]] = {name: [] for name in (*headings.values(), _OUTCOME_NAME)}
    locations = []
    for (name, study), by_key in zip(studies.items(), sheet_columns, strict=True):
        assert study.row is not None
        table, numbers = tables[name], study.row.tolist()
        indices = {number: row for row, (number, _) in enumerate(table.locations)}
        # A heading such as Score does not say what was measured.
        label = "outcome" if rank_heading(study.outcome_label, "outcome") else study.outcome_label
        by_key.setdefault(_OUTCOME_NAME, [label] * len(table.locations))
        for key, heading in ({_OUTCOME_NAME: _OUTCOME_NAME} | headings).items():
            cells = by_key.get(key)
            columns[heading] += [cells[indices[n]] if cells else None for n in numbers]
        locations += [(number, f"sheet {name}") for number in numbers]
    return replace(index, columns={**columns}, locations=locations)


def _combine_studies(studies: Mapping[str, Study], table: Table, options: ReadOptions) -> Study:
    """Return `studies` as the clusters of one study. `table` has their rows, in order."""
    parts = list(studies.values())
    phases, phase_notes = _align_conditions(parts, options.design)
    criteria = [np.full(len(x.case), np.nan) if x.criterion is None else x.criterion for x in parts]
    try:
        study = build_study(
            [each.cases[case] for each in parts for case in each.case],
            np.concatenate([each.session for each in parts]),
            phases,
            np.concatenate([each.outcome for each in parts]),
            baseline=phases[int(np.argmin(parts[0].condition))],
            design=options.design,
            size=None if parts[0].size is None else np.concatenate([x.size_or_ones for x in parts]),
            criterion=None if all(x.criterion is None for x in parts) else np.concatenate(criteria),
            row=np.arange(len(phases)),
            cluster=[name for name, each in studies.items() for _ in each.case],
        )
    except InputError as error:
        raise table.build_error(t"{error}") from None
    assert study.row is not None
    table = table.select_rows(study.row.tolist())
    added = {_CONDITION: study.condition, _OUTCOME: study.outcome}
    table = replace(table, columns=table.columns | {k: list(map(str, v)) for k, v in added.items()})
    cases = [study.cases[case] for case in study.case]
    predictors = find_predictor_columns(table, options)
    roles = Roles((), None, _CONDITION, _OUTCOME, None, None, PER_SHEET, *predictors)
    if options.direction == AUTO_DIRECTION:
        table = _merge_direction_columns(table, roles.find_unused(table))
    roles, direction_notes = detect_direction(table, roles, cases, options)
    study = replace(
        add_predictors(study, table, roles, options),
        row=np.array([number for number, _ in table.locations]),
        source=table.source,
        cluster_label="study",
        outcome_label=_get_shared_value([x.outcome_label for x in parts]) or "outcome",
        session_label=_get_shared_value([x.session_label for x in parts]) or "session",
        recorded_as=_get_shared_value([x.recorded_as for x in parts]) or "count",
        notes=(),
        private_notes=(*table.private_notes, *_merge_notes(studies, "private_notes")),
    )
    measure_notes = series_checks.check_one_measure(table, replace(roles, moderators=()), cases)
    sheet_notes = _merge_notes(studies, "notes")
    if measure_notes:
        sheet_notes = [note for note in sheet_notes if note.kind is not NoteKind.UNLIKE_CASES]
    return study.add_notes(
        *describe_study(study, None),
        *(*sheet_notes, *table.notes, *phase_notes, *direction_notes),
        *(*describe_anomalies(study), *measure_notes),
    )


def _merge_direction_columns(table: Table, unused_names: Sequence[str]) -> Table:
    """Join the sheets' differently named columns of directions, under the first of their names."""
    if len(names := list(filter(is_direction_heading, unused_names))) < 2:
        return table
    cells_by_row = zip(*(table.columns[name] for name in names), strict=True)
    merged = [next((cell for cell in cells if cell is not None), None) for cells in cells_by_row]
    others = {name: cells for name, cells in table.columns.items() if name not in names}
    return replace(table, columns=others | {names[0]: merged})


def _align_conditions(studies: Sequence[Study], design: str | None) -> tuple[list[str], list[str]]:
    """Return each row's condition under labels that the `studies` share, and notes on them."""
    labels, _ = normalize_spelling([label for each in studies for label in each.conditions])
    spelling = {normalize_label(label): label for label in labels}
    conditions = [[spelling[normalize_label(c)] for c in each.conditions] for each in studies]
    baseline = _get_shared_value([each[0] for each in conditions]) or BASELINE_LABEL
    pooled, notes = pool_first_treatments([each[1:] for each in conditions], design)
    phases = []
    for study, (_, *treatments) in zip(studies, conditions, strict=True):
        aligned = [baseline, *(pooled.get(label, label) for label in treatments)]
        phases += [aligned[condition] for condition in study.condition]
    return phases, notes


def _get_shared_value(values: Sequence[str]) -> str | None:
    return values[0] if len(set(map(normalize_label, values))) == 1 else None


def _merge_notes(studies: Mapping[str, Study], attribute: str) -> list[Note]:
    """Return each distinct note on how a sheet was read, with the sheets unless it is on all."""
    sheets = defaultdict(list)
    for name, study in studies.items():
        repeated = {*describe_study(study, None), *describe_anomalies(study)}
        for note in getattr(study, attribute):
            if note not in repeated:
                sheets[str(note), getattr(note, "kind", NoteKind.GENERAL)].append(name)
    return [
        Note(text if len(names) == len(studies) else f"{format_list(names, 4)} - {text}", kind)
        for (text, kind), names in sheets.items()
    ]
