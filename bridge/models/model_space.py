"""The onsets and sets of terms over which the averaged models average, and their effects."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.data.study import Study
from bridge.models.design_matrix import (
    DesignMatrix,
    build_treatment_key,
    find_phase_starts,
    split_phases,
)
from bridge.parameter_keys import ParameterKey

ONSET_KINDS = ("immediate", "gradual", "delayed")
TREND_PROBABILITIES = {
    (): 0.35,
    ("trend",): 0.25,
    ("trend", "trend_change"): 0.25,
    ("trend_change",): 0.15,
}
"""The prior probability of each set of trend terms; the others are exactly 0."""
PHASE_OFFSET_PROBABILITY = 0.5
"""The prior probability that the repeated phases of a condition differ in level."""
OPTIONAL_STEMS = ("trend", "trend_change", "phase_offset")
BASELINE_STEMS = ("intercept", "trend", "covariate")
_MIN_SESSIONS_AFTER_DELAY = 2


class ChoicePriors(NamedTuple):
    """The prior probabilities of a restart of the errors at each phase, and of each onset kind."""

    restart: float
    immediate: float
    gradual: float
    delayed: float


TWO_LEVEL_CHOICE_PRIORS = ChoicePriors(2 / 3, 0.7, 0.15, 0.15)
# One series says little about a restart, which, if it is missed, looks like a change in level.
SINGLE_CASE_CHOICE_PRIORS = ChoicePriors(0.9, 0.8, 0.1, 0.1)
UNRECORDED_CHOICE_PRIORS = ChoicePriors(2 / 3, 0.7, 0.15, 0.15)
"""Those of a stored fit or simulation that does not record them."""


class Onset(NamedTuple):
    """How a phase takes over from the one before it.

    Nothing changes for `delay` sessions. The change is then linear over `ramp_length` sessions or,
    if there is a `time_constant`, exponential.
    """

    delay: int = 0
    time_constant: float = 0.0
    ramp_length: int = 1

    @property
    def kind(self) -> str:
        return "delayed" if self.delay else "immediate" if self == Onset() else "gradual"

    def compute_weights(self, session_index: FloatArray) -> FloatArray:
        """Return the completed fraction of the change at each 0-based session of the phase."""
        elapsed = np.maximum(session_index + 1 - self.delay, 0)
        if self.time_constant:
            return -np.expm1(-elapsed / self.time_constant)
        return np.minimum(elapsed / self.ramp_length, 1)


ONSETS = (
    Onset(),
    *(Onset(time_constant=constant) for constant in (1.0, 1.5, 2.0, 3.0, 4.0, 6.0)),
    *(Onset(1, constant) for constant in (1.5, 3.0, 6.0)),
    *(Onset(delay, ramp_length=length) for delay in range(1, 6) for length in (1, 3)),
)


@dataclass(frozen=True, eq=False)
class ModelSpace:
    """The discrete choices of an averaged model, with their prior probabilities.

    Attributes
    ----------
    values
        The design matrix under each onset, shape (onsets, rows, terms).
    term_sets
        (sets, terms): which coefficients each set includes. The others are exactly 0.
    is_phase_start
        For each observed row, whether its phase differs from the previous observed row's.
    effect_weights
        Each effect as a linear function of a case's coefficients, shape (onsets, cases, terms),
        NaN for a case without that effect. ``follow_up_effect`` is there if one was requested.
    """

    choice_priors: ChoicePriors
    onsets: tuple[Onset, ...]
    onset_probabilities: FloatArray
    values: FloatArray
    term_sets: BoolArray
    term_set_probabilities: FloatArray
    is_phase_start: BoolArray
    effect_weights: dict[ParameterKey, FloatArray]


def build_model_space(
    study: Study,
    design: DesignMatrix,
    follow_up: int | None,
    priors: ChoicePriors,
    onsets: Sequence[Onset] = (),
) -> ModelSpace:
    """Return the space for `study`, by default with every onset that its phases have time for."""
    phases = split_phases(study)
    if not onsets:
        length = np.median([len(rows) for rows in phases if study.condition[rows[0]]])
        onsets = [o for o in ONSETS if o.delay <= max(length - _MIN_SESSIONS_AFTER_DELAY, 0)]
    kind_counts = Counter(onset.kind for onset in onsets)
    weights = np.array([priors._asdict()[o.kind] / kind_counts[o.kind] for o in onsets])

    # Every other column moves from its value at the end of the previous phase.
    is_gradual = np.array([key.stem not in BASELINE_STEMS for key in design.term_keys])
    values = np.repeat(design.values[None], len(onsets), axis=0)
    for rows in phases:
        index = np.arange(len(rows), dtype=float)
        blended = _blend_rows(onsets, index, design.values[rows], _get_carry(study, values, rows))
        values[:, rows] = np.where(is_gradual, blended, design.values[rows])

    is_phase_start = np.diff(study.phase[design.observed_rows], prepend=-1) != 0
    # Effects are in the direction of the coefficients, so the columns' signs are undone.
    signs = np.ones(len(study.cases)) if study.case_direction is None else study.case_direction
    effects = _build_effect_weights(study, design, onsets, values, phases, follow_up, signs)
    effects |= _build_phase_change_weights(study, design, values, phases)
    return ModelSpace(
        priors,
        tuple(onsets),
        weights / weights.sum(),
        values,
        *_list_term_sets(design),
        is_phase_start,
        {key: effect * signs[:, None] for key, effect in effects.items()},
    )


def find_treatment_terms(study: Study, design: DesignMatrix) -> BoolArray:
    """Mark the terms that are 0 throughout the baseline. The others give the projected baseline."""
    # The trend's column is also 0 in a baseline of one session.
    is_baseline = np.array([key.stem in BASELINE_STEMS for key in design.term_keys])
    return ~(design.values[study.condition == 0].any(axis=0) | is_baseline)


def _get_carry(study: Study, values: FloatArray, rows: IntArray) -> FloatArray:
    """Return the last row of `values` before the phase `rows`, or zeros; (onsets, 1, terms)."""
    has_previous = rows[0] > 0 and study.case[rows[0] - 1] == study.case[rows[0]]
    is_carried = has_previous and study.design != "alternating-treatments"
    return values[:, rows[0] - 1, None] * is_carried


def _blend_rows(
    onsets: Sequence[Onset], session_index: FloatArray, target: FloatArray, carry: FloatArray
) -> FloatArray:
    weights = np.array([onset.compute_weights(session_index) for onset in onsets])[..., None]
    return weights * target + (1 - weights) * carry


def _list_term_sets(design: DesignMatrix) -> tuple[BoolArray, FloatArray]:
    """Return the distinct sets of terms that the design has, and their prior probabilities."""
    offsets = {(): 1 - PHASE_OFFSET_PROBABILITY, ("phase_offset",): PHASE_OFFSET_PROBABILITY}
    totals: dict[tuple[bool, ...], float] = {}
    for (trends, p), (offset, q) in product(TREND_PROBABILITIES.items(), offsets.items()):
        excluded = set(OPTIONAL_STEMS) - {*trends, *offset}
        term_set = tuple(key.stem not in excluded for key in design.term_keys)
        totals[term_set] = totals.get(term_set, 0.0) + p * q
    return np.array(list(totals)), np.array(list(totals.values()))


def _build_effect_weights(
    study: Study,
    design: DesignMatrix,
    onsets: Sequence[Onset],
    values: FloatArray,
    phases: list[IntArray],
    follow_up: int | None,
    signs: FloatArray | IntArray,
) -> dict[ParameterKey, FloatArray]:
    """Average over a treatment's sessions for ``mean_effect``, and over its phases for the rest."""
    stems = ("mean_effect", "level_change", "mid_effect", "follow_up_effect")[: 3 + bool(follow_up)]
    shape = len(stems), len(study.conditions), len(study.cases)
    totals, counts = np.zeros((*shape, len(onsets), values.shape[2])), np.zeros(shape)
    for rows in phases:
        condition, case = study.condition[rows[0]], study.case[rows[0]]
        observed = rows[~np.isnan(study.outcome[rows])]
        if not (condition and observed.size):
            continue
        time = study.session[rows] - study.session[rows[0]]
        mid_time = (study.session[observed[-1]] - study.session[rows[0]]) / 2
        follow_up_index = (follow_up or 1) - 1
        times = np.array([0, mid_time, follow_up_index * study.spacing])
        index = np.array([0, np.interp(mid_time, time, np.arange(len(rows))), follow_up_index])
        slope_key = build_treatment_key("trend_change", study, condition)
        slope = np.array([key == slope_key for key in design.term_keys]) * design.is_estimable[case]
        target = design.values[rows[0]] + np.outer(times, slope * signs[case])
        points = _blend_rows(onsets, index, target, _get_carry(study, values, rows))
        totals[0, condition, case] += values[:, observed].sum(axis=1)
        totals[1:, condition, case] += points.swapaxes(0, 1)[: len(stems) - 1]
        counts[0, condition, case] += observed.size
        counts[1:, condition, case] += 1
    means = totals / np.where(counts, counts, np.nan)[..., None, None]
    means *= find_treatment_terms(study, design)
    return {
        build_treatment_key(stem, study, condition): means[index, condition].swapaxes(0, 1)
        for condition in range(1, len(study.conditions))
        for index, stem in enumerate(stems)
    }


def list_phase_changes(study: Study) -> list[tuple[int, int]]:
    """Return the conditions before and after each change of phase, as most cases have them."""
    starts = find_phase_starts(study)
    transitions: dict[int, Counter[tuple[int, int]]] = {}
    for case_starts in np.split(starts, np.flatnonzero(np.diff(study.case[starts])) + 1):
        order = study.condition[case_starts].tolist()
        for index, pair in enumerate(zip(order, order[1:], strict=False)):
            transitions.setdefault(index, Counter())[pair] += 1
    return [counts.most_common(1)[0][0] for counts in transitions.values()]


def _build_phase_change_weights(
    study: Study, design: DesignMatrix, values: FloatArray, phases: list[IntArray]
) -> Iterator[tuple[ParameterKey, FloatArray]]:
    """Yield the step in the mean fitted level at each change of phase, where a phase repeats."""
    if all(key.stem != "phase_offset" for key in design.term_keys):
        return
    is_line_term = np.array([key.stem != "covariate" for key in design.term_keys])
    phases_by_case: dict[int, list[IntArray]] = {}
    for rows in phases:
        phases_by_case.setdefault(study.case[rows[0]], []).append(rows)
    for index, transition in enumerate(list_phase_changes(study)):
        weights = np.full((len(values), len(study.cases), values.shape[2]), np.nan)
        for case, case_phases in phases_by_case.items():
            pair = [rows[~np.isnan(study.outcome[rows])] for rows in case_phases[index : index + 2]]
            if tuple(study.condition[rows[0]] for rows in pair if rows.size) == transition:
                weights[:, case] = values[:, pair[1]].mean(axis=1) - values[:, pair[0]].mean(axis=1)
        if not np.isnan(weights).all():
            yield ParameterKey("phase_change", str(index + 1)), weights * is_line_term
