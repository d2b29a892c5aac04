"""The notes that tell the user what was read."""

import numpy as np

from bridge.data.headings import PER_SHEET
from bridge.data.roles import Roles
from bridge.data.study import Study
from bridge.formatting import format_count, format_list

_MISSING_CODES = (-9999, -999, -99, 999, 9999)


def _describe_columns(roles: Roles) -> str:
    case = " and ".join(roles.case) or "none (one case)"
    columns = {
        "case": "the sheet or list element" if roles.case == (PER_SHEET,) else case,
        "session": roles.session or "the order of the rows",
        "phase": roles.phase,
        "outcome": roles.outcome,
        "out of": roles.size,
        "criterion": roles.criterion,
        "cluster": roles.cluster,
        "direction": roles.direction,
        "moderators": " and ".join(roles.moderators),
        "covariates": " and ".join(roles.covariates),
    }
    used = ", ".join(f"{role} = {name}" for role, name in columns.items() if name)
    return f"Columns: {used}."


def describe_study(study: Study, roles: Roles | None) -> list[str]:
    """Return notes on the cases, phases, observations, missing values and columns of `roles`."""
    observed = ~np.isnan(study.outcome)
    sizes = np.bincount(study.condition[observed], minlength=len(study.conditions))
    phases = (f"{name} ({size:,})" for name, size in zip(study.conditions, sizes, strict=True))
    notes = [
        f"Read {study.source}: {format_count(len(study.cases), 'case')}, "
        f"{format_count(int(observed.sum()), 'observation')}, {int((~observed).sum()):,} missing.",
        *([_describe_columns(roles)] if roles else []),
        f"Cases: {format_list(study.cases)}.",
        f"Design: {study.design}. Phases (observations): {format_list(phases)}.",
    ]
    if study.case_cluster is not None:
        pairs = zip(study.clusters, np.bincount(study.case_cluster), strict=True)
        notes.append(f"Clusters (cases): {format_list(f'{name} ({n:,})' for name, n in pairs)}.")
    for each in (*study.moderators, *study.covariates):
        kind = f"has the categories {format_list(each.levels)}; the first is the reference"
        notes.append(f"{each.name} {kind if each.levels else 'is read as a number'}.")
    return notes


def describe_anomalies(study: Study) -> list[str]:
    """Return notes on unusual features of `study` that affect its results."""
    observed = ~np.isnan(study.outcome)
    treated = set(study.case[observed & (study.condition > 0)].tolist())
    first = np.flatnonzero(np.diff(study.case, prepend=-1))
    notes = []
    if untreated := [name for index, name in enumerate(study.cases) if index not in treated]:
        notes.append(f"Observed only in baseline: {format_list(untreated)}.")
    pairs = np.unique(np.c_[study.case, study.condition][observed & (study.condition > 0)], axis=0)
    case_counts = np.bincount(pairs[:, 1], minlength=len(study.conditions))
    if len(study.conditions) > 2 and len(pairs) == len(treated):
        counts = [f"{study.conditions[c]} ({n:,})" for c, n in enumerate(case_counts) if c]
        notes.append(
            f"No case has more than one of the treatments (cases): {format_list(counts)}. Each "
            "gets its own effect; if they are one treatment, give them one label."
        )
    if treated_first := [study.cases[i] for i in np.flatnonzero(study.condition[first] > 0)]:
        notes.append(f"Starting in treatment: {format_list(treated_first)}.")
    singles = np.flatnonzero(np.bincount(study.phase)[study.phase] == 1)
    if study.design == "reversal" and singles.size:
        locations = (f"{study.cases[study.case[row]]} at {study.session[row]:g}" for row in singles)
        notes.append(
            f"Phases of a single session, which may be typos in the session or the label: "
            f"{format_list(locations)}."
        )
    for index, name in enumerate(study.cases):
        times = study.session[observed & (study.case == index)]
        if len(times) > 5 and np.diff(times)[[0, -1]].max() > 0.8 * np.ptp(times):
            outlier = times[0 if times[1] - times[0] > times[-1] - times[-2] else -1]
            notes.append(f"Session {outlier:g} of {name} is far from the rest: check it.")
    if not np.isclose(study.spacing, 1):
        notes.append(
            f"The usual spacing of sessions is {study.spacing:.4g}. Autocorrelation is per step "
            f"of that size; trends are per unit of {study.session_label}."
        )
    predictors = {f"a value of {x.name}": x.values for x in (*study.moderators, *study.covariates)}
    for meaning, values in ({"an observation": study.outcome} | predictors).items():
        is_code = np.isin(values, _MISSING_CODES)
        magnitudes = np.abs(values[~np.isnan(values) & ~is_code])
        if is_code.any() and np.abs(values[is_code]).min() > 3 * magnitudes.max(initial=0) > 0:
            notes.append(
                f"{values[is_code][0]:g} is read as {meaning}. If it stands for a missing value, "
                "leave those cells empty."
            )
    return notes
