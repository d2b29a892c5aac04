"""Build a study from arrays of labels and numbers, with NumPy alone, for simulations."""

from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from bridge.data import conditions
from bridge.data.conditions import find_baseline
from bridge.data.headings import BASELINE_OPTION, COLUMN_OPTIONS, build_where_option
from bridge.data.labels import build_sort_key, normalize_label
from bridge.data.limits import MAX_CASES, MAX_CONDITIONS, MAX_STEPS
from bridge.data.study import Design, Note, Study
from bridge.errors import InputError, Option
from bridge.formatting import format_list


def build_study(
    case: ArrayLike,
    session: ArrayLike,
    phase: ArrayLike,
    outcome: ArrayLike,
    *,
    baseline: object = None,
    design: str | None = None,
    size: ArrayLike | None = None,
    criterion: ArrayLike | None = None,
    row: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
) -> Study:
    """Sort tidy columns, find the baseline and detect the design.

    A data frame or dictionary with these columns can be passed as ``build_study(**frame)``. The
    result does not depend on the order of the rows: cases are ordered by the start of treatment,
    as in the field's graph, and conditions by first use, with ties in natural order of the label.

    Parameters
    ----------
    case, phase, cluster
        Labels of any type. Cases are ordered by `cluster` first. If two clusters share a case's
        label, every case is called "cluster / case".
    session, outcome, size, criterion
        Numbers, NaN where the last three are missing.
    baseline, design
        Override what would be detected.
    """
    fixed_design = parse_design(design)
    names, time = np.asarray(case).astype(str), np.asarray(session, dtype=float)
    if not (time.size and np.isfinite(time).all()):
        raise InputError("every row needs a session number, and there must be some rows.")
    cluster_by_case: dict[str, str] = {}
    if cluster is not None:
        groups = np.asarray(cluster).astype(str)
        if len({*zip(groups.tolist(), names.tolist(), strict=True)}) > len({*names.tolist()}):
            names = groups + " / " + names
        cluster_by_case = dict(zip(names.tolist(), groups.tolist(), strict=True))
    order = np.lexsort((time, names))
    time, cases = time[order], names[order].tolist()
    levels = None if criterion is None else np.asarray(criterion, dtype=float)[order]
    _check_limit(cases, MAX_CASES, "cases", "case")
    phases, baseline_label, notes = _resolve_conditions(
        cases, np.asarray(phase)[order], baseline, fixed_design
    )
    if levels is not None:
        levels = conditions.fill_criterion(cases, phases, levels)
        steps = conditions.build_step_labels(cases, phases, levels, baseline_label)
        if steps and fixed_design in (None, "changing-criterion"):
            phases, fixed_design = steps, "changing-criterion"
    _check_limit(phases, MAX_CONDITIONS, "conditions", "phase")

    treated = [index for index, name in enumerate(phases) if name != baseline_label]
    starts = _find_start_times(cases, time, treated)
    case_order = sorted({*cases}, key=lambda name: (starts.get(name, np.inf), build_sort_key(name)))
    case_order.sort(key=lambda name: build_sort_key(cluster_by_case.get(name, "")))
    case_clusters = [cluster_by_case[name] for name in case_order if cluster_by_case]
    clusters = list(dict.fromkeys(case_clusters))
    first_use = _find_start_times(phases, time, treated)
    treatments = sorted(first_use, key=lambda name: (first_use[name], build_sort_key(name)))
    labels = [baseline_label, *treatments]
    is_staggered = len({starts.get(name) for name in case_order}) > 1
    sequences = list(conditions.build_phase_sequences(cases, phases).values())
    index = _get_indices(cases, case_order)
    by_case = np.argsort(index, kind="stable")
    study = Study(
        cases=tuple(case_order),
        conditions=tuple(labels),
        case=index[by_case],
        session=time[by_case],
        condition=_get_indices(phases, labels)[by_case],
        outcome=np.asarray(outcome, dtype=float)[order[by_case]],
        design=fixed_design or conditions.detect_design(sequences, is_staggered),
        size=None if size is None else np.asarray(size, dtype=float)[order[by_case]],
        criterion=None if levels is None else levels[by_case],
        row=None if row is None else np.asarray(row, dtype=np.int64)[order[by_case]],
        notes=tuple(map(Note, notes)),
        clusters=tuple(clusters),
        case_cluster=_get_indices(case_clusters, clusters) if clusters else None,
    )
    _check_study(study)
    return study


def parse_design(design: str | None) -> Design | None:
    names: tuple[Design, ...] = get_args(Design.__value__)
    by_key = {"": None, "multiple-probe": names[1]} | {name.lower(): name for name in names}
    if (key := normalize_label(design).replace(" ", "-")) not in by_key:
        raise InputError(f"There is no design {design!r}. Choose from {format_list(names)}.")
    return by_key[key]


def _resolve_conditions(
    cases: list[str], phase: np.ndarray, baseline: object, design: Design | None
) -> tuple[list[str], str, list[str]]:
    """Return each row's condition, the baseline's label, and notes on how they were found."""
    phases = phase.astype(str).tolist()
    # Labels may number the sessions, as in BL1, BL2, and are then fewer once merged.
    _check_limit(phases, 20 * MAX_CONDITIONS, "labels for phases", "phase")
    sequences = conditions.build_phase_sequences(cases, phases)
    baselines, reason = find_baseline(sequences, baseline)
    merged = conditions.merge_repeats(list(sequences.values()), baselines, design)
    baseline_label = merged.get(baselines[0], baselines[0])
    notes = [f"The baseline is {baseline_label}, {reason}."]
    for name in dict.fromkeys(merged.values()):
        members = format_list(label for label in merged if merged[label] == name)
        notes.append(f"{members} are read as one condition, {name}.")
    return [merged.get(name, name) for name in phases], baseline_label, notes


def _find_start_times(labels: list[str], time: np.ndarray, rows: list[int]) -> dict[str, float]:
    return {labels[row]: time[row] for row in sorted(rows, key=time.__getitem__, reverse=True)}


def _get_indices(labels: list[str], order: list[str]) -> np.ndarray:
    position = {name: index for index, name in enumerate(order)}
    return np.array([position[name] for name in labels], dtype=np.int64)


def _check_limit(labels: list[str], limit: int, noun: str, role: str) -> None:
    if (count := len(set(labels))) > limit:
        raise InputError(
            t"there are {count:,} {noun}, more than the limit of {limit:,}. Check that "
            t"{Option(role)} names the right column, or keep some with {Option('where')}."
        )


def _check_study(study: Study) -> None:
    baseline = study.conditions[0]
    if (repeats := np.flatnonzero((np.diff(study.case) == 0) & (np.diff(study.session) == 0))).size:
        raise InputError(
            f"{study.cases[study.case[repeats[0]]]} has session {study.session[repeats[0]]:g} "
            "more than once. Give each row of a case its own session."
        )
    if np.ptp(study.session) > MAX_STEPS * study.spacing:
        raise InputError(
            f"the sessions run from {study.session.min():g} to {study.session.max():g}, more than "
            f"{MAX_STEPS:,} times their usual spacing. Correct the outlying session."
        )
    observed = ~np.isnan(study.outcome)
    with_baseline = set(study.case[observed & (study.condition == 0)].tolist())
    if lacking := [name for index, name in enumerate(study.cases) if index not in with_baseline]:
        raise InputError(
            t"there is no baseline ({baseline}) observation for {format_list(lacking)}. Add the "
            t"baseline, name another with {BASELINE_OPTION}, or leave the case out with "
            t"{build_where_option('COL!', lacking[0])}, where COL is the column of cases."
        )
    if not (observed & (study.condition > 0)).any():
        raise InputError(
            t"every observation is in the phase {baseline}, so there is no baseline and treatment "
            t"to compare. Add the other phase, or name the phases with {COLUMN_OPTIONS['phase']}."
        )
    if study.design == "changing-criterion" and len(study.conditions) < 3:
        raise InputError(
            "a changing-criterion design needs at least two steps. Give each step its own phase "
            "label, or add a column named criterion."
        )
