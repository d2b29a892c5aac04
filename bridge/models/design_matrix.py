"""The design matrix and the time coding: all of a model that does not depend on the outcomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.data.study import Predictor, Study
from bridge.parameter_keys import ParameterKey

if TYPE_CHECKING:
    from bridge.models.spec import ModelSpec


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A study's rows as a regression with AR(1) errors.

    Attributes
    ----------
    term_keys, values
        Each column's coefficient, and the matrix, shape (rows, terms), missing outcomes included.
        In a case whose direction is down every column but the intercept's is negated, so that a
        positive coefficient is an improvement.
    observed_rows, lag
        The rows with an outcome, and the steps since the previous one; 0 starts a series of errors.
    is_estimable
        (cases, terms): False where a case has no observation that bears on the term.
    has_slope
        (cases, conditions): whether there are outcomes at two times, as a trend needs.
    half_duration
        (cases, conditions): half the time from the start of a phase to its last outcome, NaN if
        it has none.
    mean_time
        (cases, conditions): the mean time since the start of the phase, over the outcomes.
    phase_length
        Each case's typical time per phase, which sets the scale of the trends' priors.
    """

    term_keys: tuple[ParameterKey, ...]
    values: FloatArray
    observed_rows: IntArray
    lag: IntArray
    is_estimable: BoolArray
    has_slope: BoolArray
    half_duration: FloatArray
    mean_time: FloatArray
    phase_length: FloatArray

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        return tuple(key.name for key in self.term_keys)

    @cached_property
    def between_case_sd_names(self) -> tuple[str, ...]:
        return tuple(key.between_case_sd.name for key in self.term_keys)

    def get_term_span(self, key: ParameterKey, duration: float) -> float:
        """Return the change in a term's column over which the scale of its prior is stated."""
        if key.stem == "covariate":
            return 2 * float(self.values[self.observed_rows, self.term_keys.index(key)].std())
        return duration if key.stem in ("trend", "trend_change") else 1.0

    def split_rows_by_case(self, study: Study) -> dict[str, IntArray]:
        """Return the indices of each case's observed rows, by the case's label."""
        starts = np.searchsorted(study.case[self.observed_rows], np.arange(1, len(study.cases)))
        return dict(zip(study.cases, np.split(self.observed_rows, starts), strict=True))

    def fit_least_squares(self, study: Study, rows: IntArray) -> tuple[float, int]:
        """Return the residual SD of the regression on `rows`, and its degrees of freedom."""
        x, y = self.values[rows], study.outcome[rows] - study.outcome[rows].mean()
        x = x / (np.abs(x).max(axis=0) + ~x.any(axis=0))
        coefficients, _, rank, _ = np.linalg.lstsq(x, y)
        degrees_of_freedom = len(rows) - int(rank)
        residual_norm = float(np.linalg.norm(y - x @ coefficients))
        return residual_norm / max(degrees_of_freedom, 1) ** 0.5, degrees_of_freedom


def build_treatment_key(stem: str, study: Study, condition: int) -> ParameterKey:
    """Return the key of a treatment's parameter. Only later treatments carry their label."""
    return ParameterKey(stem, None if condition == 1 else study.conditions[condition])


def list_predictor_names(predictor: Predictor) -> list[str]:
    """Return a name for each column of ``predictor.matrix``: the heading, if there is only one."""
    if len(predictor.levels) <= 2:
        return [predictor.name]
    return [f"{predictor.name}:{level}" for level in predictor.levels[1:]]


def build_design_matrix(study: Study, spec: ModelSpec) -> DesignMatrix:
    """Code the sessions and conditions of `study` as ``spec.variant`` prescribes."""
    phase = _compute_phase_index(study)
    phase_time = compute_elapsed_time(study.session, phase)
    rows = np.flatnonzero(~np.isnan(study.outcome))
    has_slope = _find_estimable_slopes(study, phase_time, rows)
    columns = spec.variant.build_columns(study, spec, phase_time, has_slope)
    for covariate in study.covariates:
        centred = covariate.matrix - covariate.matrix[rows].mean(axis=0)
        keys = (ParameterKey("covariate", name) for name in list_predictor_names(covariate))
        columns |= dict(zip(keys, centred.T, strict=True))
    values = np.column_stack(list(columns.values())).astype(float)
    if study.case_direction is not None:
        values[:, 1:] *= study.case_direction[study.case, None]

    series = (study.phase if spec.variant.has_line_per_phase else study.case)[rows]
    # Rounded twice, so that floating-point error in a session cannot decide a tie at one half.
    steps = np.rint(np.round(np.diff(study.session[rows], prepend=0) / study.spacing, 9))
    lag = np.where(np.diff(series, prepend=-1) == 0, np.maximum(1, steps), 0).astype(np.int64)

    is_estimable = np.zeros((len(study.cases), values.shape[1]), dtype=bool)
    np.logical_or.at(is_estimable, study.case[rows], values[rows] != 0)
    # Trailing rows without an outcome must not move a phase's midpoint beyond the data.
    total, count = _sum_phase_durations(study, phase, phase_time, rows)
    half = np.divide(total, 2 * count, out=np.full(total.shape, np.nan), where=count > 0)
    total, count = _sum_phase_durations(study, phase, phase_time, np.arange(len(phase)))
    length = total.sum(axis=1) / count.sum(axis=1) + study.spacing
    total, count = np.zeros((2, *half.shape))
    np.add.at(total, (study.case[rows], study.condition[rows]), phase_time[rows])
    np.add.at(count, (study.case[rows], study.condition[rows]), 1)
    mean_time = total / np.where(count, count, np.nan)
    return DesignMatrix(
        tuple(columns), values, rows, lag, is_estimable, has_slope, half, mean_time, length
    )


def _compute_phase_index(study: Study) -> IntArray:
    """Return each row's phase. A condition that alternates is one phase for each case."""
    if study.design == "alternating-treatments":
        return study.case * len(study.conditions) + study.condition
    return study.phase


def split_phases(study: Study) -> list[IntArray]:
    """Return each phase's rows, with the phases of `_compute_phase_index`."""
    phase = _compute_phase_index(study)
    order = np.argsort(phase, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(phase[order])) + 1)


def find_phase_starts(study: Study) -> IntArray:
    """Return the first row of each run of one condition in one case."""
    return np.flatnonzero(np.diff(study.phase, prepend=-1))


def compute_elapsed_time(session: FloatArray, group: IntArray) -> FloatArray:
    """Return each row's time since the first row of its `group`."""
    _, first_rows, group_index = np.unique(group, return_index=True, return_inverse=True)
    return session - session[first_rows][group_index]


def _find_estimable_slopes(study: Study, phase_time: FloatArray, rows: IntArray) -> BoolArray:
    index = study.case[rows], study.condition[rows]
    time = np.where(index[1] == 0, study.session[rows], phase_time[rows])
    reference_time = np.zeros((len(study.cases), len(study.conditions)))
    reference_time[index] = time
    has_slope = np.zeros(reference_time.shape, dtype=bool)
    np.logical_or.at(has_slope, index, time != reference_time[index])
    return has_slope


def _sum_phase_durations(
    study: Study, phase: IntArray, phase_time: FloatArray, rows: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return the total duration and the count of the phases in `rows`, by (case, condition)."""
    last_rows = rows[::-1][np.unique(phase[rows][::-1], return_index=True)[1]]
    total, count = np.zeros((2, len(study.cases), len(study.conditions)))
    index = study.case[last_rows], study.condition[last_rows]
    np.add.at(total, index, phase_time[last_rows])
    np.add.at(count, index, 1)
    return total, count
