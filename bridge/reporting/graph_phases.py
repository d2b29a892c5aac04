"""The rows and positions of a single-case graph's paths and phase lines, without Matplotlib."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bridge.arrays import IntArray, split_groups
from bridge.data.percentages import CEILINGS, PERCENT_HEADING
from bridge.data.study import Study
from bridge.errors import InputError, Option
from bridge.models.families.base import OutcomeFamily, OutcomeScale

# Up to this many cases share one figure. More are split evenly into figures of at most ten.
_MAX_SINGLE_FIGURE_CASES, _MAX_GROUP_SIZE = 12, 10
_MAX_TITLE_LENGTH = 100


class GraphAxes(NamedTuple):
    """The user's axis titles and vertical range. None leaves each to the graph."""

    x_label: str | None = None
    y_label: str | None = None
    y_range: tuple[float, float] | None = None

    @classmethod
    def from_options(
        cls, x_label: str | None, y_label: str | None, y_range: Sequence[float] | str | None
    ) -> GraphAxes:
        """Check the options. `y_range` is a pair, or text such as "0,100"."""
        for name, label in (("x_label", x_label), ("y_label", y_label)):
            if label is not None and not (
                isinstance(label, str) and len(label) <= _MAX_TITLE_LENGTH
            ):
                raise InputError(
                    t"{Option(name)} must be text of at most {_MAX_TITLE_LENGTH} characters."
                )
        if y_range is None:
            return cls(x_label, y_label)
        try:
            low, high = map(float, y_range.split(",") if isinstance(y_range, str) else y_range)
        except TypeError, ValueError:
            low = high = math.nan
        if not 1e-100 + 1e-12 * abs(low) < high - low < 1e100:
            raise InputError(
                t"{Option('y_range')} is {y_range!r}; give two numbers, the lower first, "
                t"such as 0,100."
            )
        return cls(x_label, y_label, (low, high))


class GraphPhase(NamedTuple):
    """The rows of one case between two phase lines."""

    rows: IntArray
    label: str


def split_phases(study: Study, case: int) -> list[GraphPhase]:
    """Return the phases of `case`. A new criterion starts one; rapid alternation is one."""
    rows = np.flatnonzero(study.case == case)
    changes = np.diff(study.condition[rows]) != 0
    if study.criterion is not None:
        criterion = np.nan_to_num(study.criterion[rows], nan=np.inf)
        changes |= criterion[1:] != criterion[:-1]
    runs = np.split(rows, np.flatnonzero(changes) + 1)
    if study.design == "alternating-treatments":
        runs = _join_alternation(runs)
    return [GraphPhase(run, _format_phase_label(study, run)) for run in runs]


def _join_alternation(runs: list[IntArray]) -> list[IntArray]:
    """Merge successive `runs`, except those too long to be part of an alternation."""
    inner_lengths = [len(run) for run in runs[1:-1]]
    max_run_length = max(2, np.quantile(inner_lengths, 0.9, method="lower") if inner_lengths else 0)
    groups: list[list[IntArray]] = []
    can_join = False
    for index, run in enumerate(runs):
        # Between two stretches of alternation, a long run is more likely to be chance.
        is_phase = len(run) > (
            max_run_length if index in (0, len(runs) - 1) else max_run_length + 2
        )
        if can_join and not is_phase:
            groups[-1].append(run)
        else:
            groups.append([run])
        can_join = not is_phase
    return [np.concatenate(group) for group in groups]


def _format_phase_label(study: Study, rows: IntArray) -> str:
    conditions = np.unique(study.condition[rows])
    if len(conditions) > 1:
        return "Alternating conditions"
    label = study.conditions[conditions[0]]
    # The reader numbers the steps of one treatment; the graph names the treatment once.
    return label if study.criterion is None else re.sub(r" step \d+$", "", label)


def choose_session_step(study: Study) -> float:
    """Return the distance between successive sessions when none is skipped."""
    gaps = np.diff(study.session)[np.diff(study.case) == 0]
    gaps = gaps[gaps > 0]
    # Most of a multiple-probe study's gaps may be skipped sessions, and so may its median.
    if not gaps.size or np.mean(np.isclose(gaps, 1)) >= 0.1:
        return 1.0
    return float(np.median(gaps))


def split_data_paths(study: Study, phase: GraphPhase, step: float) -> list[IntArray]:
    """Return the rows of each line, which crosses no gap, missing value or change of condition."""
    gaps = np.flatnonzero(np.round(np.diff(study.session[phase.rows]) / step, 9) >= 1.5) + 1
    paths = [
        path[~np.isnan(study.outcome[path])]
        for segment in np.split(phase.rows, gaps)
        for rows in _split_by_condition(study, segment)
        for path in np.split(rows, np.flatnonzero(np.isnan(study.outcome[rows])))
    ]
    return [path for path in paths if path.size]


def _split_by_condition(study: Study, rows: IntArray) -> list[IntArray]:
    conditions = study.condition[rows]
    return [rows[conditions == condition] for condition in np.unique(conditions)]


def locate_phase_lines(study: Study, phases: list[GraphPhase], step: float) -> list[float]:
    """Return the time of each dashed line, just before the first session of a new phase."""
    gaps = (study.session[[left.rows[-1], right.rows[0]]] for left, right in pairwise(phases))
    return [float(max(start - step / 2, (end + start) / 2)) for end, start in gaps]


def group_cases(study: Study) -> list[list[int]]:
    """Return the case indices of each figure. No figure spans two clusters."""
    cases, groups = np.arange(len(study.cases)), []
    for part in [cases] if study.case_cluster is None else split_groups(study.case_cluster):
        is_small = len(part) <= _MAX_SINGLE_FIGURE_CASES
        groups += np.array_split(part, 1 if is_small else math.ceil(len(part) / _MAX_GROUP_SIZE))
    return [group.tolist() for group in groups]


def list_fitted_segments(study: Study, phases: list[GraphPhase]) -> list[IntArray]:
    """Return the rows of each fitted line: one condition in one phase."""
    segments = [rows for phase in phases for rows in _split_by_condition(study, phase.rows)]
    return _trim_missing_rows(study, segments)


def list_projected_segments(study: Study, phases: list[GraphPhase]) -> list[IntArray]:
    """Return the rows of the projected baseline: the phases without a baseline session."""
    return _trim_missing_rows(study, [p.rows for p in phases if study.condition[p.rows].all()])


def _trim_missing_rows(study: Study, segments: list[IntArray]) -> list[IntArray]:
    """Cut each segment to its first and last outcome, and drop those that have none."""
    pairs = ((rows, np.flatnonzero(~np.isnan(study.outcome[rows]))) for rows in segments)
    return [rows[observed[0] : observed[-1] + 1] for rows, observed in pairs if observed.size]


def build_graph_scale(study: Study, family: OutcomeFamily) -> OutcomeScale:
    """Return the family's scale, unless the counts were recorded as shares of their trials."""
    if study.size is None or not (ceiling := CEILINGS.get(study.recorded_as)):
        return family.build_outcome_scale(study)
    lacks_unit = study.recorded_as == "percentage" and not PERCENT_HEADING.search(
        study.outcome_label
    )
    factors = ceiling / np.where(study.size > 0, study.size, np.nan)
    return OutcomeScale(" (%)" * lacks_unit, factors, ceiling)


def find_outcome_bounds(study: Study, family: OutcomeFamily) -> tuple[float, float]:
    """Return the floor and ceiling of the graphed outcome, known or suggested by the data."""
    scale = build_graph_scale(study, family)
    y = (study.outcome * scale.outcome_factor)[~np.isnan(study.outcome)]
    # Digitised points can miss a bound slightly.
    tolerance = 0.02 * np.abs(y).max()
    floor = 0.0 if y.min() >= -tolerance else -math.inf
    if family.is_count:
        return floor, family.level_range[1] * scale.rate_factor
    # A top score that recurs is probably the end of a rating scale.
    is_top_score = np.all(y == y.round()) and np.count_nonzero(y == y.max()) >= max(3, 0.1 * y.size)
    ceilings = [y.max()] if is_top_score else [c for c in (1, 100) if y.max() <= c + tolerance]
    return floor, float(ceilings[0]) if ceilings and floor == 0 else math.inf


def format_axis_label(column: str) -> str:
    """Return `column` as a label: words_correct becomes Words correct, and dB stays dB."""
    words = column.replace("_", " ")
    return words[:1].upper() + words[1:] if words.split(" ")[0].islower() else words
