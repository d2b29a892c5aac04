"""Put the normal outcomes of cases that were measured in different units on one scale."""

from dataclasses import replace

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.study import Note, NoteKind, Study
from bridge.errors import InputError, Option
from bridge.formatting import format_list
from bridge.models.design_matrix import build_design_matrix
from bridge.models.spec import ModelSpec

MAX_CLUSTER_SCALE_RATIO, MAX_CASE_SCALE_RATIO = 5, 20
"""Two clusters, or cases, whose residual SDs and magnitudes both differ by more differ in unit."""
STANDARDISED_SUFFIX = " (SDs)"
_MIN_DEGREES_OF_FREEDOM = 2
_DIRECTION_CAUTION = (
    "The cases differ in what was measured, and their increases and decreases are pooled as "
    "recorded. If some improve downwards, say which with --direction COL."
)


def find_unit_difference(study: Study) -> str | None:
    """Return the evidence that the cases of `study` differ in unit, or None."""
    if study.clusters and any(note.kind is NoteKind.UNLIKE_CASES for note in study.notes):
        return "the cases differ in what was measured"
    case_cluster = (
        np.zeros(len(study.cases), np.int64) if study.case_cluster is None else study.case_cluster
    )
    magnitudes = np.zeros(len(study.cases))
    np.fmax.at(magnitudes, study.case, np.abs(study.outcome))
    sds = _fit_cases(study)[0]
    is_usable = ~np.isnan(sds)
    scales = np.column_stack([sds, magnitudes])[is_usable]
    for noun, labels, group, limit in (
        ("cluster", study.clusters, case_cluster[is_usable], MAX_CLUSTER_SCALE_RATIO),
        ("case", study.cases, np.flatnonzero(is_usable), MAX_CASE_SCALE_RATIO),
    ):
        if len(indices := np.unique(group)) < 2:
            continue
        medians = np.array([np.median(scales[group == index], axis=0) for index in indices])
        ratios = (medians[:, None] / medians).min(axis=2)
        if ratios.max() > limit:
            high, low = indices[list(np.unravel_index(ratios.argmax(), ratios.shape))]
            return (
                f"the outcomes of the {noun} {labels[high]!r} are on {ratios.max():,.0f} times the "
                f"scale of those of {labels[low]!r}"
            )
    return None


def standardise_outcomes(study: Study, reason: str) -> Study:
    """Divide each case by its residual SD (Van den Noortgate and Onghena, 2008), with a note.

    Hedges' factor removes the upward bias of an effect that is divided by an estimated SD.
    """
    sds, degrees_of_freedom = _fit_cases(study)
    if np.isnan(sds).any():
        labels = format_list(repr(study.cases[case]) for case in np.flatnonzero(np.isnan(sds)))
        raise InputError(
            t"{study.source}: the outcomes need standardising ({reason}), and there are too few "
            t"points or too little variation for a residual SD in case {labels}. Leave that out "
            t"with {Option('where')} or, if all cases have one unit, use "
            t"{Option('standardise', False)}."
        )
    # The reader's note on unlike cases asks for one unit, which is now given, and one direction.
    notes = [note for note in study.notes if note.kind is not NoteKind.UNLIKE_CASES]
    if study.case_direction is None and len(notes) < len(study.notes):
        notes.append(Note(_DIRECTION_CAUTION, NoteKind.UNLIKE_CASES))
    factors = (1 - 3 / (4 * degrees_of_freedom - 1)) / sds
    return replace(
        study,
        outcome=study.outcome * factors[study.case],
        criterion=None if study.criterion is None else study.criterion * factors[study.case],
        outcome_label=study.outcome_label + STANDARDISED_SUFFIX,
        notes=tuple(notes),
    ).add_notes(
        f"Each case's outcomes were divided by its residual SD before pooling ({reason}), so "
        "effects are in SDs within a case."
    )


def _fit_cases(study: Study) -> tuple[FloatArray, FloatArray]:
    """Return each case's least-squares residual SD, NaN if it has none, and degrees of freedom."""
    design = build_design_matrix(study, ModelSpec("si"))
    fits = np.full((len(study.cases), 2), np.nan)
    for fit, rows in zip(fits, design.split_rows_by_case(study).values(), strict=True):
        if rows.size:
            sd, df = design.fit_least_squares(study, rows)
            if df >= _MIN_DEGREES_OF_FREEDOM and sd > 1e-7 * np.abs(study.outcome[rows]).max():
                fit[:] = sd, df
    return fits[:, 0], fits[:, 1]
