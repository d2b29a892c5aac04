"""Choose a target's strategy by trials, in effective draws per unit of counted work."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.diagnostics import compute_ess_bulk
from bridge.engines.native.compiler.kernels.discrete import sum_out_discrete
from bridge.engines.native.compiler.kernels.gibbs import Sweep, SweepCostError, build_sweep
from bridge.engines.native.compiler.kernels.joint import JointSpace
from bridge.engines.native.compiler.kernels.runner import ChainRunner, Kernel
from bridge.engines.native.compiler.strategies import (
    GibbsStrategy,
    IndependenceStrategy,
    JointStrategy,
    NutsStrategy,
    Strategy,
    collect_states,
)
from bridge.engines.native.compiler.target import Target

_TRIAL_DRAW_COUNT, _CONFIRMATION_DRAW_COUNT = 800, 8000  # Over all chains.
_UNMIXED_ESS, _RESOLVED_ESS, _WELL_MIXED_ESS = 12, 100, 250
_FIRST_PASS_COUNT, _FALLBACK_PASS_COUNT = 8, 150  # Of a sweep, over the whole graph.
_PATH_LENGTHS = (2.6, 8.0, 30.0)
_TARGET_ESS_PER_DRAW = 0.5
_MAX_STEP_COUNT = 4096
_MAX_SMALL_DENSITY_WORK = 2e4  # A larger model has shorter trials.
_MAX_PROBE_COUNT = 48
_MAX_INDEPENDENCE_SIZE = 24
# Limits on a trial's work: a floor, and a number of evaluations of the log density.
_FIRST_TRIAL_LIMIT, _LAST_TRIAL_LIMIT = (3e7, 10_000), (6e8, 60_000)
# Limits on a marginal's nodes: a floor, and a multiple of the target's.
_FIRST_MARGINAL_LIMIT, _LAST_MARGINAL_LIMIT = (6000, 3), (300_000, 6)
_MAX_CONFIRMATION_WORK = 8e7
_MAX_WORK_PER_DRAW = 2e6
_COVERAGE_FACTOR = 3  # A kernel that misses such a region overstates its ESS.
_CUT_AUTOCORRELATION_TIMES = 10  # After a cut value changes, so that the old one is forgotten.
_MIN_WORK_AFTER_DIVERGENCE = 8e4  # Per draw. A narrow region is visited seldom.


@dataclass(eq=False)
class Trial:
    """The latest run of a strategy, as for _TRIAL_DRAW_COUNT draws of `step_count` steps each."""

    strategy: Strategy
    step_count: int = 0
    ess: float = 0.0
    work: float = 0.0
    divergence_rate: float = 0.0
    is_confirmed: bool = False

    @property
    def is_unreliable(self) -> bool:
        is_slow = self.steps_per_effective_draw > self.strategy.max_autocorrelation_time
        return is_slow or self.divergence_rate > self.strategy.max_divergence_rate

    @property
    def cost(self) -> float:
        """The work per effective draw, discounted if the strategy has adapted to divergences."""
        return (
            self.work / max(self.ess, 1.0) / (_COVERAGE_FACTOR if self.strategy.has_diverged else 1)
        )

    @property
    def steps_per_effective_draw(self) -> float:
        return self.step_count * _TRIAL_DRAW_COUNT / max(self.ess, 1.0)

    @property
    def step_work(self) -> float:
        return self.work / (self.step_count * _TRIAL_DRAW_COUNT)

    @property
    def growth(self) -> int:
        """The factor by which to lengthen the run, or 0 if its ESS is known well enough."""
        if self.ess >= _RESOLVED_ESS or self.step_count >= _MAX_STEP_COUNT:
            return 0
        return min(6, math.ceil(1.6 * _RESOLVED_ESS / max(self.ess, 1.0)))


def _choose_probes(target: Target) -> IntArray:
    """Return the addresses of a few evenly spaced unknowns of each group."""
    groups = target.unknowns.split_groups()
    count = max(1, _MAX_PROBE_COUNT // len(groups))
    positions = [g[np.linspace(0, len(g) - 1, min(count, len(g))).astype(int)] for g in groups]
    return target.unknowns.inputs[np.concatenate(positions)].get_addresses()


@dataclass(eq=False)
class _Marginal:
    """A target without the unknowns that `reconstruction` draws, and the progress of its trials."""

    target: Target
    reconstruction: Sweep
    states: FloatArray | None = None
    nuts: NutsStrategy | None = None
    is_nuts_tried: bool = False

    @property
    def continuous_count(self) -> int:
        return int((~self.target.unknowns.is_discrete).sum())

    @cached_property
    def space(self) -> JointSpace:
        return JointSpace(self.target.condition(np.flatnonzero(~self.target.unknowns.is_discrete)))


class Selector:
    """Adapts and compares strategies. `density` sets the log density at the address `cell`.

    Attributes
    ----------
    divergence_count
        Of the chosen strategy, in the draws that `accept_draws` has accepted.
    """

    def __init__(
        self, target: Target, runner: ChainRunner, density: Kernel, cell: IntArray, reads_cut: bool
    ) -> None:
        self._target, self._runner, self._reads_cut = target, runner, reads_cut
        self._density, self._cell, self._probes = density, cell, _choose_probes(target)
        self._trials: list[Trial] = []
        self._auxiliary: tuple[Sweep, float] | None = None
        self.divergence_count = 0
        with suppress(SweepCostError):
            sweep = build_sweep(target, _FIRST_PASS_COUNT)
            self._auxiliary = sweep, self._try_sweep(sweep).step_work
        self._is_sweep_tried = bool(self._trials)
        self._marginal = _Marginal(target, Sweep())
        if not self._try_marginal(_FIRST_MARGINAL_LIMIT):
            self._try_cheap_kernels()
        self._finish_trials()

    @property
    def best_trial(self) -> Trial:
        return min(self._trials, key=lambda trial: (trial.is_unreliable, trial.cost))

    @property
    def step_count(self) -> int:
        """The steps of the chosen strategy that make one iteration."""
        trial = self.best_trial
        count = trial.steps_per_effective_draw * _TARGET_ESS_PER_DRAW
        if trial.strategy.has_diverged:
            count = max(count, _MIN_WORK_AFTER_DIVERGENCE / trial.step_work)
        # Longer iterations would only delay the verdict on chains that stay in separate modes.
        max_work = _MAX_WORK_PER_DRAW / (20 if trial.ess < _UNMIXED_ESS / 2 else 1)
        count = min(count, max_work / (trial.step_work + 1))
        if self._reads_cut:
            count = _CUT_AUTOCORRELATION_TIMES * max(trial.steps_per_effective_draw, 1)
        return min(max(round(count), 1), _MAX_STEP_COUNT)

    def accept_draws(self) -> bool:
        """Return False, having changed the choice, if divergences discredit the latest draws."""
        trial = self.best_trial
        divergent_count, count = trial.strategy.count_divergences(self._runner)
        trial.divergence_rate = divergent_count / max(count, _TRIAL_DRAW_COUNT)
        if is_changed := trial.strategy.respond_to_divergences(divergent_count, count):
            self._measure(trial, trial.step_count)
        if is_changed or trial.is_unreliable:
            self._finish_trials()
        if is_changed or trial is not self.best_trial:
            return False
        self.divergence_count += divergent_count
        return True

    def _can_improve(self, min_cost: float) -> bool:
        if not self._trials:
            return True
        best_trial = self.best_trial
        # On a large model, adaptation takes about twice the work of the sampling that follows it.
        min_cost *= 3 if min_cost > _MAX_WORK_PER_DRAW else 1
        return (
            best_trial.is_unreliable
            or best_trial.ess < _RESOLVED_ESS / 2
            or best_trial.cost > min_cost
        )

    def _measure(self, trial: Trial, step_count: int, draw_count: int = _TRIAL_DRAW_COUNT) -> None:
        runner, strategy = self._runner, trial.strategy
        strategy.resume(runner)
        if self._density.work > _MAX_SMALL_DENSITY_WORK:
            draw_count //= 3
        previous_work, count = runner.work, max(draw_count // len(runner.memories), 50)
        draws = runner.run(strategy.build_schedule(step_count), count, self._probes)
        ess, total = compute_ess_bulk(draws.transpose(2, 0, 1)), count * len(draws)
        share = _TRIAL_DRAW_COUNT / total
        # Chains that do not move at all have an ESS near their number.
        excess = max(float(np.nanmin(ess, initial=2 * total)) - len(draws), 0.0)
        trial.ess = 0 if np.isnan(draws).any() else excess * share
        trial.step_count, trial.work = step_count, (runner.work - previous_work) * share
        divergent_count, transition_count = strategy.count_divergences(runner)
        trial.divergence_rate = divergent_count / max(transition_count, 1)
        if strategy.respond_to_divergences(divergent_count, transition_count):
            self._measure(trial, step_count)

    def _extend(self, trial: Trial, limit: tuple[float, int]) -> bool:
        """Run a longer trial if it is needed and within `limit`. Return whether it was run."""
        if not 0 < trial.work * trial.growth <= max(limit[0], limit[1] * self._density.work):
            return False
        self._measure(trial, trial.step_count * trial.growth)
        return True

    def _try_strategy(self, strategy: Strategy) -> Trial:
        self._trials.append(trial := Trial(strategy))
        self._measure(trial, 1)
        self._confirm_trial(trial)
        return trial

    def _confirm_trial(self, trial: Trial) -> None:
        while trial is self.best_trial and self._extend(trial, _FIRST_TRIAL_LIMIT):
            pass
        # A short trial can miss a region in which the strategy is slow.
        step_count = math.ceil(trial.steps_per_effective_draw * _TARGET_ESS_PER_DRAW)
        count = int(_MAX_CONFIRMATION_WORK / (trial.step_work * step_count + 1))
        if trial is not self.best_trial or trial.is_confirmed:
            return
        trial.is_confirmed = True
        if not trial.growth and count > 2 * _TRIAL_DRAW_COUNT:
            self._measure(trial, step_count, min(count, _CONFIRMATION_DRAW_COUNT))

    def _reset_outlying_chains(self) -> None:
        """Move each chain that is far below the best one's density, or at NaN, to that one."""
        runner, addresses = self._runner, self._target.unknowns.inputs.get_addresses()
        densities = runner.run([self._density], 1, self._cell).ravel()
        runner.copy_cells(addresses, densities, 100 + 10 * len(addresses))

    def _try_sweep(self, sweep: Sweep, reconstruction: Sweep | None = None) -> Trial:
        strategy, previous_work = GibbsStrategy(sweep, reconstruction), self._runner.work
        for count in (60, 40, 200):
            if count < 100 or self._runner.work - previous_work < _FIRST_TRIAL_LIMIT[0]:
                self._runner.run(strategy.build_schedule(1), count, is_adapting=True)
                self._reset_outlying_chains()
        return self._try_strategy(strategy)

    def _try_marginal(self, limit: tuple[int, int]) -> bool:
        """Return whether more unknowns can be summed out within `limit`, and if so start trials."""
        target = self._target
        result = sum_out_discrete(target, max(limit[0], limit[1] * target.node_count))
        if not result or len(result[0].unknowns) >= len(self._marginal.target.unknowns):
            return False
        marginal, inputs, draws = result
        self._marginal = _Marginal(marginal, Sweep())
        summed_out = target.condition(target.unknowns.inputs.find_positions(inputs))
        self._marginal.reconstruction.add_draws("summed out", summed_out, draws)
        self._try_cheap_kernels()
        return True

    def _create_strategy[S: JointStrategy](self, strategy_class: type[S]) -> S:
        each = self._marginal
        return strategy_class(
            each.target, each.space, each.reconstruction, self._auxiliary, self._reads_cut
        )

    def _get_nuts(self) -> NutsStrategy:
        self._marginal.nuts = self._marginal.nuts or self._create_strategy(NutsStrategy)
        return self._marginal.nuts

    def _get_states(self) -> FloatArray:
        """Return roughly mixed draws of the marginal, shape (chains, draws, unknowns)."""
        runner, marginal, state = (
            self._runner,
            self._marginal,
            self._marginal.target.unknowns.inputs,
        )
        if marginal.states is None:
            marginal.states = runner.read(state.get_addresses())[:, None]
            if trial := next(iter(self._trials), None):
                trial.strategy.resume(runner)
                schedule = trial.strategy.build_schedule(trial.step_count)
                marginal.states = collect_states(
                    runner, schedule, state, 20 if trial.growth else 100
                )
            if not trial or trial.growth:
                marginal.states = self._get_nuts().explore(
                    runner, marginal.states, self._reset_outlying_chains
                )
        return marginal.states

    def _estimate_evaluation_work(self) -> float:
        """Return a low estimate of a joint kernel's work for one value of the density."""
        saving = 20 if self._marginal.reconstruction.kernels else 3
        return 60 + 8 * self._marginal.continuous_count + self._density.work / saving

    def _try_cheap_kernels(self) -> None:
        marginal, size = self._marginal, self._marginal.continuous_count
        if size == 0 and (marginal.reconstruction.kernels or not self._trials):
            self._try_sweep(build_sweep(marginal.target), marginal.reconstruction)
        is_small = 0 < size <= _MAX_INDEPENDENCE_SIZE and not self._reads_cut
        if is_small and self._can_improve((2 + size / 4) * self._estimate_evaluation_work()):
            strategy = self._create_strategy(IndependenceStrategy)
            strategy.adapt(self._runner, self._get_states())
            self._try_strategy(strategy)

    def _try_nuts(self) -> None:
        marginal, size = self._marginal, self._marginal.continuous_count
        if marginal.is_nuts_tried or not size:
            return
        leapfrog_count = 6 * max(1, size / 100) ** 0.25  # At best, for an effective draw.
        if not self._can_improve(2 * leapfrog_count * self._estimate_evaluation_work()):
            return
        if not self._can_improve(
            leapfrog_count * (100 + 6 * size + 1.5 * marginal.space.density.work)
        ):
            return
        marginal.is_nuts_tried, strategy = True, self._get_nuts()
        strategy.adapt(self._runner, self._get_states())
        strategy.set_path_length(_PATH_LENGTHS[0])
        self._trials.append(trial := Trial(strategy))
        self._measure(trial, 1)
        for previous_length, length in pairwise(_PATH_LENGTHS):
            if trial.ess > _WELL_MIXED_ESS:
                break
            strategy.set_path_length(length)
            self._measure(longer := Trial(strategy), 1)
            if longer.cost > trial.cost and not trial.growth:
                strategy.set_path_length(previous_length)
                break
            trial = self._trials[-1] = longer
        self._confirm_trial(trial)

    def _finish_trials(self) -> None:
        """Try what could still be better, and lengthen the best trial until its ESS is known."""
        self._try_nuts()
        if not self._is_sweep_tried and (
            self.best_trial.is_unreliable or self.best_trial.ess < _UNMIXED_ESS
        ):
            self._is_sweep_tried = True
            with suppress(SweepCostError):
                self._try_sweep(build_sweep(self._target, _FALLBACK_PASS_COUNT))
        while not self.best_trial.is_confirmed or self._extend(self.best_trial, _LAST_TRIAL_LIMIT):
            self._confirm_trial(self.best_trial)
        if self.best_trial.ess < _RESOLVED_ESS / 3 and self._try_marginal(_LAST_MARGINAL_LIMIT):
            self._finish_trials()
        self.best_trial.strategy.resume(self._runner)
