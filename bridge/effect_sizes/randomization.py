"""Randomization tests of phase and alternating designs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import chain, combinations, permutations
from math import factorial, log10, prod
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd

from bridge.arrays import BoolArray, FloatArray, IntArray, split_groups
from bridge.data.study import Study
from bridge.effect_sizes.randomization_schemes import AlternationScheme, PhaseScheme, Scheme
from bridge.errors import InputError, Option
from bridge.formatting import format_count, format_list

DEFAULT_SAMPLES = 1_000_000
MAX_SAMPLES = 100_000_000
MAX_RUN = 10
MAX_ALTERNATING_SESSIONS = 1_000
"""Keeps the number of assignments within floating point."""
_MAX_ENUMERATED = 1_000_000
"""The rows of each of the two tables whose pairs are an exact test's assignments."""
_MAX_TABULATED = 20_000
_DEFAULT_STEPS = 100_000_000
"""Lowers the default number of samples for large studies, to keep to a few seconds."""
_MIN_DEFAULT_SAMPLES = 10_000
_BATCH_SIZE = 20_000
_TIE_TOLERANCE = 1e-10

_PHASE_SCHEMES, _ALTERNATING_SCHEMES = ("start-points", "case-order"), ("complete", "blocks")
_COLUMNS = "statistic", "observed", "p_value", "assignment_count"


@dataclass(frozen=True)
class RandomizationOptions:
    """The keywords of `bridge.randomization_test` that define the test."""

    min_phase_length: int | None = None
    scheme: str | None = None
    max_run: int | None = None
    samples: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        ranges = {"min_phase_length": (1, 10**6), "max_run": (1, MAX_RUN)}
        ranges |= {"samples": (2, MAX_SAMPLES), "seed": (0, 2**63 - 1)}
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and low <= int(value) <= high
            ):
                raise InputError(
                    t"{Option(name)} is {value!r}; give a whole number from {low} to {high:,}."
                )


@dataclass(frozen=True, eq=False, repr=False)
class RandomizationTest:
    """The result of `bridge.randomization_test`.

    Attributes
    ----------
    table
        One row for each statistic, as in randomization.csv.
    notes
        The scheme that the test assumes, and how its p-values were computed.
    """

    table: pd.DataFrame
    study: Study
    options: RandomizationOptions
    notes: tuple[str, ...]
    folder: Path | None = None

    @property
    def p_value(self) -> float:
        """The one-sided p-value of the difference in means."""
        return float(self.table["p_value"].iloc[0])

    def __repr__(self) -> str:
        table = self.table.to_string(index=False, float_format="{:.4g}".format)
        return "\n\n".join(["\n".join(self.notes), table])


@dataclass(frozen=True, eq=False)
class _Unit:
    """Cases that were assigned together, in the sessions of the two conditions that are compared.

    Attributes
    ----------
    rows
        The study's rows, shape (sessions, cases).
    values
        For each session, every case's outcome, then rank, then indicator of being observed.
    """

    rows: IntArray
    values: FloatArray
    is_treated: BoolArray
    schemes: list[Scheme] = field(default_factory=list)

    @cached_property
    def assignment_count(self) -> int:
        return prod(scheme.assignment_count for scheme in self.schemes)

    @property
    def step_count(self) -> int:
        steps = sum(scheme.step_count for scheme in self.schemes) * self.rows.shape[1]
        return 1 if self.assignment_count <= _MAX_TABULATED else steps

    def compute_statistics(self, sums: FloatArray) -> FloatArray:
        """Return the cases' summed differences in mean outcome and rank, shape (assignments, 2).

        A case with no observation in one of the conditions adds 0.
        """
        treated = sums.reshape(len(sums), 3, -1)
        control = self.values.sum(axis=0).reshape(3, -1) - treated
        means = [each[:, :2] / np.maximum(each[:, 2:], 1) for each in (treated, control)]
        is_defined = treated[:, 2:] * control[:, 2:] > 0
        return np.asarray(((means[0] - means[1]) * is_defined).sum(axis=2))

    def evaluate_assignments(self, is_treated: BoolArray) -> FloatArray:
        return self.compute_statistics(np.atleast_2d(is_treated) @ self.values)

    def enumerate_statistics(self) -> FloatArray:
        return self.compute_statistics(_add_tables([x.enumerate_sums() for x in self.schemes]))

    @cached_property
    def _table(self) -> FloatArray:
        return self.enumerate_statistics()

    def sample_statistics(self, rng: np.random.Generator, count: int) -> FloatArray:
        if self.assignment_count <= _MAX_TABULATED:
            return self._table.take(rng.integers(self.assignment_count, size=count), axis=0)
        sums = (scheme.sample_sums(rng, count) for scheme in self.schemes)
        return self.compute_statistics(reduce(np.add, sums))


@dataclass(frozen=True, eq=False)
class _CaseOrder:
    """Units in every order over fixed start points (Wampold & Worsham, 1986).

    `statistics` has the shape (units, start points, 2).
    """

    statistics: FloatArray

    @property
    def assignment_count(self) -> int:
        return factorial(len(self.statistics))

    @property
    def step_count(self) -> int:
        return 2 * len(self.statistics)

    def enumerate_statistics(self) -> FloatArray:
        orders = chain.from_iterable(permutations(range(len(self.statistics))))
        return self._sum_orders(np.fromiter(orders, np.int64).reshape(-1, len(self.statistics)))

    def sample_statistics(self, rng: np.random.Generator, count: int) -> FloatArray:
        orders = np.tile(np.arange(len(self.statistics)), (count, 1))
        return self._sum_orders(rng.permuted(orders, axis=1))

    def _sum_orders(self, orders: IntArray) -> FloatArray:
        pairs = zip(self.statistics, orders.T, strict=True)
        return reduce(np.add, (table.take(start, axis=0) for table, start in pairs))


type _Factor = _Unit | _CaseOrder
"""A part of the assignment that is drawn independently of the others."""


def _add_tables(tables: Sequence[FloatArray]) -> FloatArray:
    """Return the sum for every combination of one row from each of `tables`."""
    return reduce(lambda a, b: (a[:, None] + b).reshape(-1, a.shape[1]), tables)


def run_randomization_test(study: Study, options: RandomizationOptions) -> RandomizationTest:
    """Test each pair of conditions whose sessions the scheme could have exchanged."""
    scheme = _choose_scheme(study, options)
    signs = np.ones(len(study.cases), np.int64)
    signs = signs if study.case_direction is None else study.case_direction
    groups = _group_cases(study)
    pairs = combinations(range(len(study.conditions)), 2)
    comparisons = {
        pair: units
        for pair in pairs
        if (units := list(_build_units(study, groups, pair, signs, scheme, options)))
    }
    if not comparisons:
        raise InputError(
            t"{study.source}: no two conditions alternate within a case. Leave out "
            t"{Option('design')}, or check the phases."
        )
    is_mixed = np.ptp(signs) > 0
    notes = _describe_scheme(study, scheme, options, is_grouped=len(groups) < len(study.cases))
    rows = []
    for index, (pair, units) in enumerate(comparisons.items()):
        factors: Sequence[_Factor] = units
        if scheme == "case-order":
            factors = [_build_case_order(study, units, options.min_phase_length or 1)]
        observed = sum(unit.evaluate_assignments(unit.is_treated)[0] for unit in units) + np.zeros(
            2
        )
        magnitude = sum(np.abs(unit.values[:, : unit.rows.shape[1]]).max() for unit in units)
        tolerance = _TIE_TOLERANCE * np.array([magnitude, len(units)])
        p_values, count, method = _compute_p_values(factors, observed, tolerance, options)
        case_count = sum(unit.rows.shape[1] for unit in units)
        difference, rank_difference = observed / case_count
        difference = difference * (1 if is_mixed else signs[0]) + 0.0
        control, treatment = (study.conditions[each] for each in pair)
        suffix = f":{treatment} - {control}" if index else ""
        names = "mean_difference", "nap", "absolute_mean_difference"
        values = difference, 0.5 + rank_difference, abs(difference)
        rows += [
            (f"{n}{suffix}", x, p, count) for n, x, p in zip(names, values, p_values, strict=True)
        ]
        notes.append(
            f"{treatment} minus {control}, in {format_count(case_count, 'case')}: {method}"
        )
    side = "an increase" if signs[0] > 0 else "a decrease"
    notes.append(
        "Each statistic is a mean over cases. mean_difference and nap are one-sided, for "
        f"{'improvement, to which each case is turned' if is_mixed else side} (--direction); "
        "absolute_mean_difference is two-sided."
    )
    return RandomizationTest(pd.DataFrame(rows, columns=_COLUMNS), study, options, tuple(notes))


def _choose_scheme(study: Study, options: RandomizationOptions) -> str:
    is_alternating = study.design == "alternating-treatments"
    schemes = _ALTERNATING_SCHEMES if is_alternating else _PHASE_SCHEMES
    scheme = options.scheme or schemes[0]
    if scheme not in schemes:
        raise InputError(
            t"{study.source}: {Option('scheme')} must be {' or '.join(schemes)} for the design "
            t"{study.design}, not {scheme!r}. If the design is another, give {Option('design')}."
        )
    if options.max_run and scheme != "complete":
        raise InputError(
            t"{study.source}: {Option('max_run')} restricts only the scheme complete, of "
            t"alternating treatments, and this is {scheme}. Leave it out."
        )
    if scheme == "case-order" and len(study.conditions) > 2:
        raise InputError(
            t"{study.source}: {Option('scheme', scheme)} needs two conditions, and there are "
            t"{format_list(study.conditions)}. Keep two with {Option('where')}."
        )
    if scheme == "start-points" and options.min_phase_length is None:
        raise InputError(
            t"{study.source}: give {Option('min_phase_length', placeholder='N')}, the fewest "
            t"sessions that the randomisation allowed a phase."
        )
    return scheme


def _group_cases(study: Study) -> list[IntArray]:
    """Return the rows of each unit of assignment, shape (sessions, cases).

    That is the cluster if each cluster's cases share all sessions and conditions, or else the case.
    """
    by_case = split_groups(study.case)
    if study.case_cluster is not None:
        members = [[by_case[case] for case in cases] for cases in split_groups(study.case_cluster)]
        schedule = np.c_[study.session, study.condition]
        if all(np.array_equal(schedule[rows], schedule[x[0]]) for x in members for rows in x):
            return [np.column_stack(each) for each in members]
    return [rows[:, None] for rows in by_case]


def _build_values(study: Study, rows: IntArray, signs: IntArray) -> FloatArray:
    """Return `_Unit.values`. Outcomes are turned towards improvement, and centred for precision."""
    outcome = pd.DataFrame(study.outcome[rows] * signs[study.case[rows]])
    if study.size is not None:
        outcome /= study.size[rows]
    # NAP is 1/2 plus the difference in mean rank over the number of observations.
    parts = outcome - outcome.median(), outcome.rank() / outcome.count(), outcome.notna()
    return np.nan_to_num(np.hstack([part.to_numpy(float) for part in parts]))


def _build_units(
    study: Study,
    groups: list[IntArray],
    pair: tuple[int, int],
    signs: IntArray,
    scheme: str,
    options: RandomizationOptions,
) -> Iterator[_Unit]:
    """Yield the units in which the conditions `pair` can be exchanged while others stay fixed."""
    for group in groups:
        condition = study.condition[group[:, 0]]
        is_start = np.diff(condition, prepend=-1) != 0
        # A condition that has one phase in an alternating design was not part of the alternation.
        alternating = np.flatnonzero(np.bincount(condition[is_start]) > 1)
        positions = np.flatnonzero((condition == pair[0]) | (condition == pair[1]))
        is_treated = condition[positions] == pair[1]
        if scheme in _ALTERNATING_SCHEMES:
            is_exchangeable = set(pair) <= set(alternating.tolist())
        else:
            is_exchangeable = bool((np.diff(is_treated) & (np.diff(positions) == 1)).any())
        if not is_exchangeable:
            continue
        unit = _Unit(group[positions], _build_values(study, group[positions], signs), is_treated)
        follows_gap = np.diff(positions, prepend=-2) > 1
        if scheme == "blocks":
            block = (np.cumsum(np.isin(condition, alternating)) - 1) // len(alternating)
            unit.schemes.extend(_build_block_schemes(study, unit, block[positions]))
        elif scheme == "complete":
            unit.schemes.append(_build_alternation(study, unit, follows_gap, options.max_run))
        else:
            min_length = options.min_phase_length or 1
            unit.schemes.extend(_build_phase_schemes(study, unit, follows_gap, min_length))
        yield unit


def _locate_session(study: Study, unit: _Unit, index: int) -> str:
    row = unit.rows[index, 0]
    return f"{study.source}: from session {study.session[row]:g}, {study.cases[study.case[row]]}"


def _find_runs(is_treated: BoolArray, follows_gap: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the first index and the length of each run of one condition."""
    starts = np.flatnonzero(follows_gap | np.diff(is_treated, prepend=is_treated[0]))
    return starts, np.diff(starts, append=len(is_treated))


def _build_phase_schemes(
    study: Study, unit: _Unit, follows_gap: BoolArray, min_length: int
) -> Iterator[Scheme]:
    starts, lengths = _find_runs(unit.is_treated, follows_gap)
    for phases in split_groups(np.cumsum(follows_gap)[starts]):
        first, shortest = starts[phases[0]], phases[np.argmin(lengths[phases])]
        values = unit.values[first : first + lengths[phases].sum()]
        if len(phases) > 1 and lengths[shortest] < min_length:
            raise InputError(
                t"{_locate_session(study, unit, starts[shortest])} has a phase of "
                t"{format_count(lengths[shortest], 'session')}, which "
                t"{Option('min_phase_length', min_length)} could not have produced. Give the "
                t"minimum that the randomisation used or, if each session was assigned, "
                t"{Option('design', 'alternating-treatments')}."
            )
        yield PhaseScheme(values, len(phases), min_length, bool(unit.is_treated[first]))


def _build_alternation(
    study: Study, unit: _Unit, follows_gap: BoolArray, max_run: int | None
) -> Scheme:
    if len(unit.values) > MAX_ALTERNATING_SESSIONS:
        raise InputError(
            t"{_locate_session(study, unit, 0)} has {len(unit.values):,} alternating sessions, "
            t"more than the limit of {MAX_ALTERNATING_SESSIONS:,}. Keep some with "
            t"{Option('where')}."
        )
    starts, lengths = _find_runs(unit.is_treated, follows_gap)
    if max_run and lengths.max() > max_run:
        raise InputError(
            t"{_locate_session(study, unit, starts[lengths.argmax()])} has {lengths.max()} "
            t"successive sessions of one condition, which {Option('max_run', max_run)} could not "
            t"have produced. Give the limit that the randomisation used, and leave out sessions "
            t"that were not randomised with {Option('where')}."
        )
    return AlternationScheme(unit.values, int(unit.is_treated.sum()), max_run, follows_gap)


def _build_block_schemes(study: Study, unit: _Unit, block: IntArray) -> Iterator[Scheme]:
    for rows in split_groups(block):
        if sorted(unit.is_treated[rows]) != [False, True]:
            raise InputError(
                t"{_locate_session(study, unit, rows[0])} has a block without exactly one session "
                t"of each condition, which {Option('scheme', 'blocks')} could not have produced. "
                t"Add a row with an empty outcome for a missed session, or choose another scheme."
            )
        yield AlternationScheme(unit.values[rows], 1, None, np.zeros(2, dtype=bool))


def _build_case_order(study: Study, units: list[_Unit], min_length: int) -> _CaseOrder:
    sessions = [study.session[unit.rows[:, 0]] for unit in units]
    starts = np.array([x[unit.is_treated][0] for x, unit in zip(sessions, units, strict=True)])
    statistics = []
    for session, unit in zip(sessions, units, strict=True):
        is_treated = session >= starts[:, None]
        lengths = is_treated.sum(axis=1)
        is_reversed = (unit.is_treated[:-1] & ~unit.is_treated[1:]).any()
        if is_reversed or min(lengths.min(), len(session) - lengths.max()) < min_length:
            raise InputError(
                t"{_locate_session(study, unit, 0)} would not have a baseline and then a treatment "
                t"phase of {format_count(min_length, 'session')} at each of the start points "
                t"{format_list(f'{x:g}' for x in np.unique(starts))}, as "
                t"{Option('scheme', 'case-order')} needs. Add rows with an empty outcome for "
                t"missed sessions, or choose another scheme."
            )
        statistics.append(unit.evaluate_assignments(is_treated))
    return _CaseOrder(np.array(statistics))


def _compute_p_values(
    factors: Sequence[_Factor],
    observed: FloatArray,
    tolerance: FloatArray,
    options: RandomizationOptions,
) -> tuple[FloatArray, int, str]:
    """Return the three p-values, the assignments behind them, and a sentence on the method."""
    total = prod(factor.assignment_count for factor in factors)
    bounds = *(observed - tolerance), abs(observed[0]) - tolerance[0]
    if halves := _partition_factors(factors):
        first, second = (
            _add_tables([np.zeros((1, 2)), *(factor.enumerate_statistics() for factor in half)])
            for half in halves
        )
        first, second = np.sort(first, axis=0), np.sort(second, axis=0)

        def count_below(column: int, bound: float) -> int:
            return int(np.searchsorted(first[:, column], bound - second[:, column]).sum())

        inside = max(0, count_below(0, bounds[2]) - count_below(0, -bounds[2]))
        counts = total - np.array([count_below(0, bounds[0]), count_below(1, bounds[1]), inside])
        minimum = f" No p-value can be below 1/{total}." if total < 100 else ""
        return counts / total, total, f"exact, over all {total:,} assignments.{minimum}"
    affordable = _DEFAULT_STEPS // sum(factor.step_count for factor in factors)
    samples = options.samples or int(np.clip(affordable, _MIN_DEFAULT_SAMPLES, DEFAULT_SAMPLES))
    rng = np.random.default_rng(options.seed)
    # The observed assignment is one of the sample, which keeps the test's size at its level.
    counts = np.ones(3, dtype=np.int64)
    for start in range(1, samples, _BATCH_SIZE):
        count = min(_BATCH_SIZE, samples - start)
        statistics = reduce(np.add, (factor.sample_statistics(rng, count) for factor in factors))
        counts += (np.c_[statistics, np.abs(statistics[:, 0])] >= bounds).sum(axis=0)
    p_values = counts / samples
    error = np.sqrt(p_values[0] * (1 - p_values[0]) / samples)
    size = f"{total:,}" if total < 10**15 else f"about 1e{log10(total):.0f}"
    method = f"Monte Carlo, over {samples:,} of {size} assignments (seed {options.seed})"
    return p_values, samples, f"{method}; the first p-value has a standard error of {error:.1g}."


def _partition_factors(factors: Sequence[_Factor]) -> list[list[_Factor]] | None:
    """Split `factors` into two sets that can each be enumerated, or return None."""
    halves: list[list[_Factor]] = [[], []]
    sizes = [1, 1]
    for factor in sorted(factors, key=lambda factor: -factor.assignment_count):
        index = sizes.index(min(sizes))
        halves[index].append(factor)
        sizes[index] *= factor.assignment_count
        if sizes[index] > _MAX_ENUMERATED:
            return None
    return halves


def _describe_scheme(
    study: Study, scheme: str, options: RandomizationOptions, is_grouped: bool
) -> list[str]:
    unit = "cluster" if is_grouped else "case"
    length = format_count(options.min_phase_length or 1, "session")
    limit = f", and at most {options.max_run} in a row" if options.max_run else ""
    description = {
        "start-points": f"each {unit}'s changes of phase were drawn at random, independently of "
        f"any other {unit}'s, from all that keep the order of the phases and give each at least "
        f"{length}",
        "case-order": f"the start points were fixed, and the {unit}s assigned to them at random",
        "complete": f"each {unit}'s order of conditions was drawn at random from all with the same "
        f"number of sessions of each{limit}",
        "blocks": f"each {unit}'s sessions came in blocks with one of each condition, in random "
        "order",
    }[scheme]
    notes = [
        f"Assumed scheme ({scheme}): {description}.",
        "The test is valid only if the design was randomised in this way before the data were "
        "seen. If a phase was changed in response to the data, the p-values do not hold.",
    ]
    if is_grouped:
        notes.append(f"Cases with the same {study.cluster_label} change condition together.")
    if scheme in _ALTERNATING_SCHEMES and (options.min_phase_length or 1) > 1:
        notes.append("--min-phase-length does not apply to alternating treatments.")
    if len(study.conditions) > 2:
        notes.append("Each comparison keeps the sessions of the other conditions fixed.")
    if np.isnan(study.outcome).any():
        notes.append("A session with no outcome keeps its position in every assignment.")
    return notes
