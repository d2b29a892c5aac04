"""Read each study of a synthesis on its own, so that one faulty study does not stop the rest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bridge.arrays import split_groups
from bridge.data import rows, sheets, sources
from bridge.data.headings import NO_CLUSTER, ROLES, ReadOptions
from bridge.data.labels import build_sort_key, is_missing
from bridge.data.read import DataSource, read_study
from bridge.data.study import Study
from bridge.data.table import Table
from bridge.errors import InputError, Option


def read_studies(
    source: DataSource, cluster: str, **reading: Any
) -> tuple[dict[str, Study | InputError], tuple[str, ...]]:
    """Return each cluster's study or the reason why it cannot be read, and private notes.

    Studies may differ in their phase labels and design and, as sheets, in their columns and layout.
    `reading` has the other options of `read_study`.
    """
    if not isinstance(where := reading.pop("where", None) or {}, Mapping):
        raise InputError('where must be a dictionary, as {"case": "Ana"}.')
    columns: dict[str, Any] = {role: reading.get(role) for role in ROLES}
    options = ReadOptions(**columns, cluster=cluster, where=where)
    sheet, baseline = reading.pop("sheet", None), reading.pop("baseline", None)
    if options.has_cluster_sheets and (path := sources.find_workbook_path(source)):
        tables, index = sheets.load_sheet_tables(path, sheet, options)
        notes = index.private_notes
    else:
        table = sources.load_table(source, sheet, options, percentages=True)
        table = rows.drop_summary_rows(table, options)
        filtered = rows.filter_rows(table, options)
        if where:
            note = rows.describe_filters(table, filtered, where, len(filtered.locations))
            filtered = filtered.add_notes(note)
        tables = {name: (each, {}) for name, each in _split_table(filtered, cluster).items()}
        notes = ()

    def parse_table(table: Table, where: sheets.Filters, baseline: object) -> Study:
        return read_study(table, cluster=NO_CLUSTER, where=where, baseline=baseline, **reading)

    return sheets.parse_each_study(tables, baseline, parse_table), notes


def _split_table(table: Table, cluster: str) -> dict[str, Table]:
    name = table.find_column(cluster, "cluster")
    table = table.drop_empty_rows(table.columns)
    if missing := [row for row, cell in enumerate(table.columns[name]) if is_missing(cell)]:
        raise table.build_error(
            t"the column {name} is empty in {table.format_rows(missing)}. Fill it in on every row, "
            t"or leave out {Option('cluster')}."
        )
    labels, _ = rows.clean_labels(table, table.columns[name], "cluster")
    table = replace(table, columns={n: cells for n, cells in table.columns.items() if n != name})
    groups = split_groups(np.unique_inverse(labels).inverse_indices)
    tables = {labels[group[0]]: table.select_rows(group.tolist()) for group in groups}
    return {label: tables[label] for label in sorted(tables, key=build_sort_key)}
