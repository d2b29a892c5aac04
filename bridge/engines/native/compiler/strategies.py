"""The ways to sample a target: each is a schedule of kernels, and knows how to adapt them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np

from bridge.arrays import FloatArray
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.kernels import drivers, geometry
from bridge.engines.native.compiler.kernels.gibbs import Sweep, build_sweep
from bridge.engines.native.compiler.kernels.joint import JointSpace
from bridge.engines.native.compiler.kernels.metric import fit_covariance, fit_fisher_metric
from bridge.engines.native.compiler.kernels.runner import ChainRunner, Kernel, repeat_kernels
from bridge.engines.native.compiler.target import Target
from bridge.formatting import format_list

_EXPLORING_WINDOWS, _REFINING_WINDOWS = (6, 10, 16, *[30] * 12), (40, 80)
_MIN_EXPLORING_COUNT, _MAX_BISECTING_COUNT = 4, 11
_MAX_DENSE_SIZE = 100
_MAX_CHAIN_DISTANCE = 6.0
_NEGLIGIBLE_LOG_MASS = 8.0
_ADAPTING_PATH_LENGTH = 7.0
_MAX_STORED_VALUES = 4_000_000  # Per chain and window.
_RAISED_AUXILIARY_SHARE, _REFINEMENT_PROBABILITY = 0.2, 0.4  # After divergences.
_MAX_CHANCE_DIVERGENCE_COUNT, _MAX_CHANCE_DIVERGENCE_RATE = 2, 0.0005


def _describe_methods(names_by_method: Mapping[str, list[str]]) -> list[str]:
    items = names_by_method.items()
    return [f"{method}: {format_list(dict.fromkeys(names))}" for method, names in items if names]


def collect_states(
    runner: ChainRunner,
    schedule: list[Kernel],
    state: Tensor,
    count: int,
    is_adapting: bool = False,
) -> FloatArray:
    """Run `count` iterations. Return as many of the last ones' `state` as memory allows."""
    kept_count = min(count, max(4, _MAX_STORED_VALUES // len(state)))
    runner.run(schedule, count - kept_count, is_adapting=is_adapting)
    return runner.run(schedule, kept_count, state.get_addresses(), is_adapting=is_adapting)


def _are_chains_separated(states: FloatArray) -> bool:
    """Return whether some unknown's chain means lie far apart, relative to its usual SD."""
    distances = np.ptp(states.mean(axis=1), axis=0)
    return bool((distances > _MAX_CHAIN_DISTANCE * np.median(states.std(axis=1), axis=0)).any())


class Strategy(ABC):
    """A Markov kernel for all unknowns of a target."""

    max_divergence_rate = 0.0
    """The share of divergent transitions above which its draws are not trusted."""
    max_autocorrelation_time = math.inf
    has_diverged = False

    @abstractmethod
    def build_schedule(self, step_count: int) -> list[Kernel]:
        """Return `step_count` steps, after which the unknowns' cells hold a draw."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Return each method with the arrays that it updates."""

    def resume(self, runner: ChainRunner) -> None:  # noqa: B027
        """Continue from the unknowns' cells, which another strategy may have changed."""

    def count_divergences(self, runner: ChainRunner) -> tuple[int, int]:
        """Return the divergent and all transitions since the last call."""
        return 0, 0

    def respond_to_divergences(self, divergent_count: int, count: int) -> bool:
        """Return whether the schedule was changed, to reach the region where it diverged."""
        return False


class GibbsStrategy(Strategy):
    """A sweep, and then any `reconstruction` of the unknowns that were summed out of it."""

    def __init__(self, sweep: Sweep, reconstruction: Sweep | None = None) -> None:
        self.sweep, self._reconstruction = sweep, reconstruction or Sweep()

    def build_schedule(self, step_count: int) -> list[Kernel]:
        return self.sweep.kernels * step_count + self._reconstruction.kernels

    def describe(self) -> list[str]:
        return _describe_methods(self._reconstruction.names_by_method | self.sweep.names_by_method)


class JointStrategy(Strategy):
    """One kernel for all continuous unknowns, and an auxiliary one that has other weaknesses.

    That is a Gibbs sweep or, failing that, slice sampling along the metric's directions.
    """

    name: str
    _auxiliary_share: float
    """The work of the auxiliary kernel, relative to that of the main kernel."""
    _kernel: Kernel

    def __init__(
        self,
        target: Target,
        space: JointSpace,
        reconstruction: Sweep,
        auxiliary: tuple[Sweep, float] | None,
        reads_cut: bool,
    ) -> None:
        """`auxiliary` is a sweep with its counted work."""
        self._space, self._reconstruction, self._auxiliary = space, reconstruction, auxiliary
        self._is_continuous = ~target.unknowns.is_discrete
        positions = np.flatnonzero(~self._is_continuous)
        self._discrete = build_sweep(target.condition(positions))
        self._is_shared, self._state = reads_cut or len(positions) > 0, target.unknowns.inputs
        self._step_work = 0.0
        self._direction_slice: list[Kernel] = []

    @property
    @abstractmethod
    def _refresh(self) -> list[Kernel]:
        """The kernels that set the point, and what the main kernel knows of it, from the state."""

    def build_schedule(self, step_count: int) -> list[Kernel]:
        if self._is_shared:
            step = [*self._refresh, self._kernel, self._space.store, *self._discrete.kernels]
            schedule = step * step_count
        else:
            schedule = [self._kernel] * step_count + [self._space.store]
        work = self._auxiliary_share * self._step_work * step_count
        if not self._auxiliary:
            slices = [*self._direction_slice, self._space.store]
            extra = repeat_kernels(
                [*self._refresh, *slices, *self._refresh], work / (9 * self._kernel.work)
            )
            return schedule + extra + self._reconstruction.kernels
        sweep, sweep_work = self._auxiliary
        sweep_count = max(1, round(work / sweep_work))
        kernels = sweep.kernels * sweep_count + ([] if self._is_shared else self._refresh)
        probability = min(1.0, work / (sweep_work * sweep_count + 2 * self._kernel.work))
        return schedule + self._reconstruction.kernels + repeat_kernels(kernels, probability)

    def describe(self) -> list[str]:
        methods = {self.name: self._space.target.list_names()}
        methods |= self._reconstruction.names_by_method | self._discrete.names_by_method
        auxiliary = "a Gibbs sweep" if self._auxiliary else "a slice step"
        return [*_describe_methods(methods), f"{auxiliary} now and then"]

    def resume(self, runner: ChainRunner) -> None:
        runner.write(self._space.setting_addresses, self._settings)
        runner.run(self._refresh)

    def count_divergences(self, runner: ChainRunner) -> tuple[int, int]:
        addresses = self._space.base + np.array(
            [geometry.DIVERGENCE_COUNT, geometry.TRANSITION_COUNT]
        )
        divergent_count, count = runner.read(addresses).sum(axis=0)
        runner.write(addresses, 0.0)
        return int(divergent_count), int(count)

    def _save_settings(self, runner: ChainRunner) -> None:
        """Keep the adapted cells, which another strategy of the same space will overwrite."""
        self.count_divergences(runner)
        self._settings = runner.read(self._space.setting_addresses)

    def _set_kernel(self, kind: int, rank: int) -> None:
        self._kernel = self._space.build_kernel(kind, rank)
        if not self._auxiliary:
            self._direction_slice = [self._space.build_kernel(drivers.DIRECTION_SLICE, rank)]

    def _run_window(self, runner: ChainRunner, count: int, step_count: int = 1) -> FloatArray:
        """Adapt for `count` iterations, and return their states."""
        runner.run(self._refresh)
        previous_work, schedule = runner.work, self.build_schedule(step_count)
        states = collect_states(runner, schedule, self._state, count, is_adapting=True)
        self._step_work = (runner.work - previous_work) / (
            count * step_count * len(runner.memories)
        )
        return states


class IndependenceStrategy(JointStrategy):
    """Metropolis proposals from a fitted multivariate t, for a few nearly normal unknowns."""

    name = "independence Metropolis"
    max_divergence_rate = 0.0005
    max_autocorrelation_time = 6.0  # A proposal that fits so poorly is likely to miss a tail too.
    _auxiliary_share = 0.2

    @property
    def _refresh(self) -> list[Kernel]:
        return [self._space.load, self._space.density]

    def adapt(self, runner: ChainRunner, states: FloatArray) -> None:
        space, addresses = self._space, self._state.get_addresses()
        self._set_kernel(drivers.INDEPENDENCE, space.size)
        for count in (100, 0):
            space.fit_centring(runner, self._state, states)
            points = runner.replay(
                [space.load], addresses, states, space.get_addresses(geometry.POINT)
            )
            space.set_metric(runner, fit_covariance(points.reshape(-1, space.size)))
            if count:
                states = np.concatenate([states, self._run_window(runner, count, 3)], axis=1)
        self._save_settings(runner)


class NutsStrategy(JointStrategy):
    name = "NUTS"
    max_divergence_rate = 0.05
    _auxiliary_share = 0.08

    @property
    def _refresh(self) -> list[Kernel]:
        return [self._space.load, self._space.gradient]

    def explore(
        self, runner: ChainRunner, states: FloatArray, reset_outlying_chains: Callable[[], None]
    ) -> FloatArray:
        """Adapt in short windows from `states` that have not mixed. Return better ones."""
        for index, length in enumerate(_EXPLORING_WINDOWS):
            is_separated = index > 2 and _are_chains_separated(states[..., self._is_continuous])
            if index >= _MIN_EXPLORING_COUNT and not is_separated:
                break
            if is_separated:  # A chain in a distant region needs its own metric to leave it.
                chains = zip(runner.split_chains(), states[:, None], strict=True)
                log_masses = np.array([self._fit_geometry(*each) for each in chains])
                if index > _MIN_EXPLORING_COUNT and self._is_continuous.all():
                    fraction = 0.5 if index < _MAX_BISECTING_COUNT else 1.0
                    self._leave_negligible_modes(runner, log_masses, fraction)
            else:
                self._fit_geometry(runner, states)
            self._restart_step_size(runner)
            states = self._run_window(runner, length)[:, length // 4 :]
            reset_outlying_chains()
        return states

    def adapt(self, runner: ChainRunner, states: FloatArray) -> None:
        for length in _REFINING_WINDOWS:
            self._space.fit_warps(runner, self._state, states)
            self._fit_geometry(runner, states)
            self._restart_step_size(runner)
            states = np.concatenate(
                [states[:, -length // 2 :], self._run_window(runner, length)], axis=1
            )
        self._space.fit_warps(runner, self._state, states)
        self._fit_geometry(runner, states)
        self._finish_adaptation(runner)

    def _leave_negligible_modes(
        self, runner: ChainRunner, log_masses: FloatArray, fraction: float
    ) -> None:
        """Move each chain in a mode of negligible mass by `fraction` towards the best chain.

        A chain that was moved all the way at once would pass over any better mode in between.
        """
        # The estimates' error grows with the size.
        gap, state = _NEGLIGIBLE_LOG_MASS + self._space.size**0.5, self._state.get_addresses()
        previous = runner.read(state)
        runner.copy_cells(np.concatenate([state, self._space.setting_addresses]), log_masses, gap)
        moved = runner.read(state)
        runner.write(state, moved + (1 - fraction) * np.nan_to_num(previous - moved))

    def _fit_geometry(self, runner: ChainRunner, states: FloatArray) -> float:
        """Return the log mass of the mode of `states`, up to a constant, as if it were normal."""
        space = self._space
        space.fit_centring(runner, self._state, states)
        addresses = np.append(
            space.get_addresses(geometry.POINT, 2), space.base + geometry.LOG_DENSITY
        )
        values = runner.replay(self._refresh, self._state.get_addresses(), states, addresses)
        max_rank = max(8, int(3 * space.gradient.work / space.size))
        points, gradients = np.split(values[..., :-1], 2, axis=-1)
        is_large = space.size > _MAX_DENSE_SIZE
        rows = (
            space.compute_hessian_rows(runner, points.reshape(-1, space.size)) if is_large else None
        )
        metric = fit_fisher_metric(points, gradients, max_rank, rows)
        space.set_metric(runner, metric)
        self._set_kernel(drivers.NUTS, len(metric.variances))
        return float(
            values[..., -1].mean() + np.log(metric.scale).sum() + np.log(metric.variances).sum() / 2
        )

    def _restart_step_size(self, runner: ChainRunner) -> None:
        base = self._space.base
        log_step = np.clip(runner.read(base + geometry.MEAN_LOG_STEP), -30, 0.5)
        runner.write(base + geometry.STEP_SIZE, np.exp(log_step))
        runner.write(base + geometry.LOG_STEP_CENTRE, log_step + 1)
        runner.write(base + np.array([geometry.ADAPTATION_COUNT, geometry.ERROR_SUM]), 0.0)
        runner.write(base + geometry.PATH_LENGTH, _ADAPTING_PATH_LENGTH)

    def set_path_length(self, length: float) -> None:
        """Stop doubling a trajectory once it is `length` SDs of the metric long."""
        self._settings[:, geometry.PATH_LENGTH] = length

    def _finish_adaptation(self, runner: ChainRunner) -> None:
        self._restart_step_size(runner)
        self._run_window(runner, 50)
        log_steps = runner.read(self._space.base + geometry.MEAN_LOG_STEP)
        runner.write(self._space.base + geometry.STEP_SIZE, np.exp(np.median(log_steps)))
        self._save_settings(runner)

    def respond_to_divergences(self, divergent_count: int, count: int) -> bool:
        limit = max(_MAX_CHANCE_DIVERGENCE_COUNT, _MAX_CHANCE_DIVERGENCE_RATE * count)
        if self.has_diverged or divergent_count <= limit:
            return False
        self.has_diverged, self.name = True, "NUTS with varied step sizes, after divergences"
        self._auxiliary_share = _RAISED_AUXILIARY_SHARE
        self._settings[:, geometry.REFINEMENT_PROBABILITY] = _REFINEMENT_PROBABILITY
        return True
