"""Sets of equally probable assignments of two conditions to one series of sessions.

A scheme reduces each assignment to the sums of `values` over its treated sessions, so that a
million assignments need no matrix of sessions. `values` has a row for each session.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations
from math import comb
from typing import Protocol

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray


class Scheme(Protocol):
    """Both methods return a row for each assignment."""

    @property
    def assignment_count(self) -> int: ...

    @property
    def step_count(self) -> int:
        """The array operations that sampling takes, as a measure of its cost."""

    def enumerate_sums(self) -> FloatArray: ...

    def sample_sums(self, rng: np.random.Generator, count: int) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class PhaseScheme:
    """`phase_count` phases in a fixed order, each of `min_length` sessions or more.

    This is Edgington's (1975) scheme for two phases, and Onghena's (1992) for more.
    """

    values: FloatArray
    phase_count: int
    min_length: int
    is_first_treated: bool

    @property
    def _slot_count(self) -> int:
        """Assignments correspond to the choices of a distinct slot for each change of phase."""
        spare_count = max(0, len(self.values) - self.phase_count * self.min_length)
        return spare_count + self.phase_count - 1

    @property
    def assignment_count(self) -> int:
        return comb(self._slot_count, self.phase_count - 1)

    @property
    def step_count(self) -> int:
        return self.phase_count + self.phase_count**2 // 20

    def enumerate_sums(self) -> FloatArray:
        slots = chain.from_iterable(combinations(range(self._slot_count), self.phase_count - 1))
        shape = self.assignment_count, self.phase_count - 1
        return self._sum_treated(np.fromiter(slots, np.int64).reshape(shape).T)

    def sample_sums(self, rng: np.random.Generator, count: int) -> FloatArray:
        # Floyd's algorithm for a uniform subset.
        slots = np.empty((self.phase_count - 1, count), dtype=np.int64)
        for index, last in enumerate(range(self._slot_count - len(slots), self._slot_count)):
            slot = rng.integers(last + 1, size=count)
            slots[index] = np.where((slots[:index] == slot).any(axis=0), last, slot)
        return self._sum_treated(np.sort(slots, axis=0))

    def _sum_treated(self, slots: IntArray) -> FloatArray:
        """Return the sums for sorted `slots`, shape (changes, assignments)."""
        cumulative = np.vstack([np.zeros_like(self.values[0]), self.values.cumsum(axis=0)])
        sums = np.zeros((slots.shape[1], self.values.shape[1]))
        is_treated = self.is_first_treated
        for index, slot in enumerate(slots):
            before = cumulative.take(slot - index + (index + 1) * self.min_length, axis=0)
            sums += before if is_treated else -before
            is_treated = not is_treated
        return sums + cumulative[-1] * is_treated


@dataclass(frozen=True, eq=False)
class AlternationScheme:
    """Any order of `treated_count` treated sessions among the rest (Onghena & Edgington, 1994).

    Attributes
    ----------
    max_run
        The most successive sessions of one condition, or None for no limit.
    follows_gap
        For each session, whether a session of a third condition precedes it and ends any run.
    """

    values: FloatArray
    treated_count: int
    max_run: int | None
    follows_gap: BoolArray

    @cached_property
    def _transitions(self) -> IntArray:
        """The next state, by condition and state.

        A state is ``run * (treated_count + 1) + the treated sessions left``. Run 0 is none, and
        run ``condition * max_run + length`` is `length` sessions. The last state is inadmissible.
        """
        width, limit = self.treated_count + 1, self.max_run or 0
        run, left = np.divmod(np.arange((2 * limit + 1) * width), width)
        invalid = len(run)
        transitions = np.full((2, invalid + 1), invalid)
        for condition in (0, 1):
            length = run - condition * limit
            length = np.where((length >= 1) & (length <= limit), length, 0) + 1
            next_run = condition * limit + length if limit else run
            is_valid = (left >= condition) & ((length <= limit) | (not limit))
            transitions[condition, :-1][is_valid] = (next_run * width + left - condition)[is_valid]
        return transitions

    def _get_transitions(self, session: int) -> IntArray:
        """Return `_transitions` at `session`, where a gap resets the run."""
        states = np.arange(self._transitions.shape[1])
        if self.follows_gap[session]:
            states[:-1] %= self.treated_count + 1
        return self._transitions[:, states]

    @cached_property
    def _completion_counts(self) -> FloatArray:
        """The number of ways to finish, by session and state; exact below 2 ** 53."""
        counts = np.zeros((len(self.values) + 1, self._transitions.shape[1]))
        counts[-1, : -1 : self.treated_count + 1] = 1
        for session in reversed(range(len(self.values))):
            counts[session] = counts[session + 1][self._get_transitions(session)].sum(axis=0)
        return counts

    @property
    def assignment_count(self) -> int:
        return int(self._completion_counts[0, self.treated_count])

    @property
    def step_count(self) -> int:
        return len(self.values)

    def enumerate_sums(self) -> FloatArray:
        rank = np.arange(float(self.assignment_count))

        def choose_by_rank(untreated_count: FloatArray, _: FloatArray) -> BoolArray:
            is_treated = rank >= untreated_count
            rank[:] -= untreated_count * is_treated
            return is_treated

        return self._sum_paths(len(rank), choose_by_rank)

    def sample_sums(self, rng: np.random.Generator, count: int) -> FloatArray:
        return self._sum_paths(count, lambda part, total: rng.random(count) * total >= part)

    def _sum_paths(
        self, count: int, choose: Callable[[FloatArray, FloatArray], BoolArray]
    ) -> FloatArray:
        """Assign each session by `choose`, given the completions if it is untreated, and all."""
        state, counts = np.full(count, self.treated_count), self._completion_counts
        sums = np.zeros((self.values.shape[1], count))
        for session, values in enumerate(self.values):
            transitions = self._get_transitions(session)
            is_treated = choose(counts[session + 1, transitions[0]][state], counts[session][state])
            state = transitions.take(state + is_treated * transitions.shape[1])
            sums += values[:, None] * is_treated
        return sums.T
