"""Find the column that groups cases into studies, classes or sites."""

from dataclasses import replace

import numpy as np

from bridge.arrays import IntArray
from bridge.data.headings import NO_CLUSTER, ReadOptions, find_role_headings, rank_heading
from bridge.data.labels import format_label, is_missing
from bridge.data.roles import Roles, encode_labels
from bridge.data.rows import get_case_cells
from bridge.data.study import Note, NoteKind
from bridge.data.table import Table
from bridge.errors import Option
from bridge.formatting import truncate_text

MIN_DETECTED_CLUSTERS = 3


def assign_cluster(table: Table, roles: Roles, options: ReadOptions) -> tuple[Roles, list[Note]]:
    """Return `roles` with the cluster column, and notes on the columns that could have been it.

    If a case's name occurs in several clusters, the cluster column becomes part of every name.
    """
    if options.cluster == NO_CLUSTER and not roles.cluster:
        return roles, []
    assigned = {roles.session, roles.phase, roles.outcome, roles.cluster, *roles.moderators}
    names = find_role_headings("cluster", [n for n in table.columns if n not in assigned])
    if not (names or roles.cluster):
        return roles, []
    observed = table.select_rows(table.find_filled_rows(roles.outcome))
    if not observed.locations:
        return roles, []
    case = encode_labels(get_case_cells(observed, roles))
    if roles.cluster:
        _check_named_cluster(observed, roles, case, roles.cluster)
    notes, cluster = [], roles.cluster
    for name in sorted(names, key=lambda name: rank_heading(name, "cluster") or ()):
        group = encode_labels(observed.columns[name])
        is_redundant = cluster and np.array_equal(group, encode_labels(observed.columns[cluster]))
        if is_redundant or group.max() in (0, _encode_pairs(case, group).max()):
            continue
        obstacle = f"{cluster} is" if cluster else _find_obstacle(observed, roles, case, name)
        if obstacle:
            text = f"The column {name} is not used as clusters, since {obstacle}. "
            notes.append(Note(f"{text}To use it, give --cluster.", NoteKind.UNUSED_CLUSTER))
        else:
            cluster = name
            notes.append(Note(f"Cases are grouped by {name}; --cluster none turns that off."))
    if cluster and _encode_pairs(case, encode_labels(observed.columns[cluster])).max() > case.max():
        _check_cluster_typos(observed, case, cluster)
        roles = replace(roles, case=(cluster, *roles.case))
    return replace(roles, cluster=cluster), notes


def _encode_pairs(first: IntArray, second: IntArray) -> IntArray:
    return np.unique_inverse(first * (second.max() + 1) + second).inverse_indices


def _find_obstacle(table: Table, roles: Roles, case: IntArray, name: str) -> str:
    """Return why the column `name` is not used without the option, or "" if it is used."""
    cells = table.columns[name]
    group = encode_labels(cells)
    if rows := [row for row, cell in enumerate(cells) if is_missing(cell)]:
        if roles.session and _has_repeats(case, encode_labels(table.columns[roles.session])):
            # The column is probably what tells the cases apart.
            _check_filled(table, name)
        return f"it is empty in {table.format_rows(rows)}"
    if _find_divided_rows(table, roles, case, group).size:
        return "it changes within a case"
    if group.max() + 1 < MIN_DETECTED_CLUSTERS:
        return f"it has fewer than {MIN_DETECTED_CLUSTERS} groups"
    return ""


def _find_divided_rows(table: Table, roles: Roles, case: IntArray, group: IntArray) -> IntArray:
    """Return the rows of cases whose `group` changes, unlike cases that only share their name.

    Cases with one name either repeat each other's sessions, or are each a block of rows with
    several phases.
    """
    part = _encode_pairs(case, group)
    part_case = case[np.unique(part, return_index=True)[1]]

    def count_values(owner: IntArray, values: IntArray) -> IntArray:
        return np.bincount(owner[np.unique(_encode_pairs(owner, values), return_index=True)[1]])

    order = np.argsort(case, kind="stable")
    block_count = np.bincount(part[order][np.diff(part[order], prepend=-1) != 0])
    phase_count = count_values(part, encode_labels(table.columns[roles.phase]))
    is_fragment = ((block_count > 1) | (phase_count < 2)) & (np.bincount(part_case)[part_case] > 1)
    if roles.session:
        session_count = count_values(case, encode_labels(table.columns[roles.session]))
        is_fragment &= (session_count == np.bincount(case))[part_case]
    return np.flatnonzero(np.isin(case, part_case[is_fragment]))


def _has_repeats(case: IntArray, session: IntArray) -> bool:
    return bool(4 * (_encode_pairs(case, session).max() + 1) < 3 * len(case))


def _check_cluster_typos(table: Table, case: IntArray, name: str) -> None:
    """Refuse a cluster of one or two rows whose case's name occurs in another cluster."""
    group = encode_labels(table.columns[name])
    size = np.bincount(group)[group]
    if (rows := np.flatnonzero((size <= 2) & (np.bincount(case)[case] > size))).size:
        label = truncate_text(format_label(table.columns[name][rows[0]]))
        location = table.format_rows(np.flatnonzero(group == group[rows[0]]))
        raise table.build_error(
            f"the {name} {label!r} occurs only in {location}, so it looks like a typo. Correct it, "
            "or give its case a name of its own."
        )


def _check_filled(table: Table, name: str) -> None:
    if rows := [row for row, cell in enumerate(table.columns[name]) if is_missing(cell)]:
        raise table.build_error(
            f"there is an outcome but no {name} in {table.format_rows(rows)}. Fill it in on "
            "every row."
        )


def _check_named_cluster(table: Table, roles: Roles, case: IntArray, name: str) -> None:
    _check_filled(table, name)
    group = encode_labels(table.columns[name])
    if group.max() == 0:
        raise table.build_error(
            t"the column {name} is {table.format_labels(name)} in every row, so it does not group "
            t"the cases. Leave out {Option('cluster')}."
        )
    if (divided := _find_divided_rows(table, roles, case, group)).size:
        divided = divided[case[divided] == case[divided[0]]]
        change = divided[np.argmax(group[divided] != group[divided[0]])]
        raise table.build_error(
            t"the column {name} changes within the case {get_case_cells(table, roles)[change]}, in "
            t"{table.format_rows([change])}. Give each case one cluster, or use "
            t"{Option('covariate', name)} for what varies by session."
        )
