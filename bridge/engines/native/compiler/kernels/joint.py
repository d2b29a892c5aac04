"""The continuous unknowns as one unconstrained point, and the kernels that move it."""

import math
from functools import cached_property

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.ir.derivatives import build_gradient, merge_like_terms
from bridge.engines.native.compiler.ir.graph import Tensor, hoist_invariants
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.kernels import drivers, geometry
from bridge.engines.native.compiler.kernels.metric import (
    DISTANT_KNOT,
    EffectDraws,
    Metric,
    fit_centring,
    fit_knots,
)
from bridge.engines.native.compiler.kernels.runner import (
    ChainRunner,
    Kernel,
    build_assignment,
    build_evaluation,
)
from bridge.engines.native.compiler.kernels.transforms import (
    constrain_values,
    unconstrain_values,
    unwarp_values,
    warp_values,
)
from bridge.engines.native.compiler.target import Target

_MAX_GLOBAL_COUNT = 20
_MAX_UNPOOLED_EFFECTS = 64  # More effects share one centring, and so its square root.
_MAX_CHAINED_EFFECTS = 2000  # Non-centring a time series makes its evaluation sequential.


class JointSpace:
    """`target`'s unknowns, all continuous, as a point of the block that `geometry` describes.

    Attributes
    ----------
    load, store
        Kernels that set the point from the unknowns, and the unknowns from the point. `load` also
        computes what the density reads of other inputs, so it must follow any change of those.
    """

    def __init__(self, target: Target) -> None:
        graph, unknowns, x = target.graph, target.unknowns, target.unknowns.inputs
        self.target, self.size = target, len(x)
        self._log_density_cell = graph.create_inputs((1,))
        self.base = graph.allocate_memory(geometry.SCALAR_COUNT - 1) - 1
        self._point, self._gradient_cells = (
            graph.create_inputs(x.shape),
            graph.create_inputs(x.shape),
        )
        graph.allocate_memory((geometry.AXES - 2 + min(self.size, geometry.MAX_RANK)) * self.size)
        # A limit or prior that reads only earlier unknowns keeps the map triangular.
        labels, positions = graph.find_last_sources(x), np.arange(self.size)
        is_lower_used, is_upper_used = (
            labels[s.ids] < positions for s in (unknowns.lower, unknowns.upper)
        )
        lower = graph.where(is_lower_used, unknowns.lower, x.get_field("lower"))
        upper = graph.where(is_upper_used, unknowns.upper, x.get_field("upper"))
        free, unwarped = unconstrain_values(x, lower, upper), self._point.rearrange(np.copy)
        is_warped = np.isinf(lower.get_constants()) != np.isinf(upper.get_constants())
        is_warped &= np.isin(positions, self._global_positions)
        self._logs = free[is_warped]
        self._knots = graph.create_inputs(self._logs.shape)
        logs, warp_slopes = warp_values(self._point[is_warped], self._knots)
        unwarped.ids[is_warped] = logs.ids
        free.ids[is_warped] = unwarp_values(self._logs, self._knots).ids
        values, log_slopes = constrain_values(unwarped, lower, upper)
        self._effects = self._choose_effects(labels, values.ids == self._point.ids)
        mean, sd = self._build_centring()
        self._effect_sds = sd
        values.ids[self._effects] = (mean + sd * self._point[self._effects]).ids
        log_slopes.ids[self._effects] = sd.log().ids
        free.ids[self._effects] = ((x[self._effects] - mean) / sd).ids
        guards = unknowns.guards[~(is_lower_used & is_upper_used)]
        total = graph.concatenate([target.terms, guards, log_slopes, warp_slopes]).sum()
        is_mapped = values.ids != self._point.ids
        self._variables = graph.where(is_mapped, self._point, x)
        self._aliases = x[~is_mapped], self._point[~is_mapped]
        nodes = graph.substitute(
            graph.concatenate([total, values]), x[is_mapped], values[is_mapped]
        )
        log_density = merge_like_terms(nodes[:1], self._variables)
        self._log_density, cells, parts = hoist_invariants(log_density, self._variables)
        self.load = build_assignment(
            graph.concatenate([self._point, cells]), graph.concatenate([free, parts])
        )
        self.store = build_assignment(x, nodes[1:], self._aliases)
        self.load.initial_cells.append((self._data_precisions.get_addresses(), np.ones(1)))
        self.load.initial_cells.append((self._knots.get_addresses(), np.array(DISTANT_KNOT)))

    @cached_property
    def _global_positions(self) -> IntArray:
        """The unknowns of the small groups, which interact with many others."""
        groups = sorted(self.target.unknowns.split_groups(), key=len)
        count = int((np.cumsum([len(group) for group in groups]) <= _MAX_GLOBAL_COUNT).sum())
        return np.concatenate([np.empty(0, np.int64), *groups[:count]])

    def _choose_effects(self, labels: np.ndarray, is_unbounded: np.ndarray) -> np.ndarray:
        """Return the positions of the unknowns whose prior's scale is among the unknowns."""
        unknowns = self.target.unknowns
        last = np.maximum(labels[unknowns.location.ids], labels[unknowns.scale.ids])
        is_effect = is_unbounded & (labels[unknowns.scale.ids] >= 0) & (last < np.arange(self.size))
        is_chained = is_effect & (unknowns.groups[last] == unknowns.groups)
        return np.flatnonzero(is_effect & ~(is_chained & (is_chained.sum() > _MAX_CHAINED_EFFECTS)))

    def _build_centring(self) -> tuple[Tensor, Tensor]:
        """Return each effect's mean and SD given its prior's parameters; see `fit_centring`."""
        graph, effects = self.target.graph, self.target.unknowns[self._effects]
        self._precisions = (-2 * effects.scale.log()).exp()
        keys = effects.scale.ids * len(self.target.group_names) + effects.groups
        keys = keys if len(effects) > _MAX_UNPOOLED_EFFECTS else np.arange(len(effects))
        distinct, self._pools = np.unique(keys, return_inverse=True)
        self._data_precisions = graph.create_inputs(distinct.shape, 0.0)
        self._data_shifts = graph.create_inputs(self._pools.shape)
        variance = 1 / (self._precisions + self._data_precisions[self._pools])
        mean = self._precisions * variance * effects.location + variance * self._data_shifts
        return mean, variance.apply(Op.SQRT)

    @cached_property
    def density(self) -> Kernel:
        return build_assignment(self._log_density_cell, self._log_density, self._aliases)

    @cached_property
    def gradient(self) -> Kernel:
        """Sets the log density and its gradient."""
        graph, gradient = self.target.graph, build_gradient(self._log_density[0], self._variables)
        cells = graph.concatenate([self._log_density_cell, self._gradient_cells])
        return build_assignment(
            cells, graph.concatenate([self._log_density, gradient]), self._aliases
        )

    @cached_property
    def _effect_kernel(self) -> tuple[Kernel, Tensor]:
        """Gives the fields of `EffectDraws`, once `gradient` has run."""
        effects = self.target.unknowns[self._effects]
        gradients = self._gradient_cells[self._effects] / self._effect_sds
        columns = effects.inputs, effects.location, self._precisions, gradients
        return build_evaluation(self.target.graph.stack(columns))

    @cached_property
    def _log_kernel(self) -> tuple[Kernel, Tensor]:
        return build_evaluation(self._logs)

    def build_kernel(self, kind: int, rank: int) -> Kernel:
        program = (self.gradient if kind == drivers.NUTS else self.density).program
        overhead = (
            50 + self.size * (2.5 if kind == drivers.NUTS else 5) + rank * (8 + self.size / 2)
        )
        return Kernel(kind, program, self.size, self.base, overhead)

    def get_addresses(self, vector: int, count: int = 1) -> np.ndarray:
        return self.base + geometry.SCALAR_COUNT + vector * self.size + np.arange(count * self.size)

    @property
    def setting_addresses(self) -> np.ndarray:
        """The cells that adaptation sets."""
        rank = min(self.size, geometry.MAX_RANK)
        vectors = self.get_addresses(geometry.MEAN, 2), self.get_addresses(geometry.AXES, rank)
        cells = self._data_precisions, self._data_shifts, self._knots
        fitted = (each.get_addresses() for each in cells)
        return np.concatenate([self.base + np.arange(geometry.SCALAR_COUNT), *vectors, *fitted])

    def compute_hessian_rows(
        self, runner: ChainRunner, points: FloatArray
    ) -> tuple[IntArray, FloatArray]:
        """Return the positions of the global unknowns, and their mean rows of the Hessian.

        `points` has shape (draws, size).
        """
        positions = self._global_positions
        shifted = np.repeat(points[:: len(points) // 6 + 1, None], len(positions) + 1, axis=1)
        shifted[:, np.arange(len(positions)), positions] += 0.01 * points.std(axis=0)[positions]
        addresses = self.get_addresses(geometry.POINT), self.get_addresses(geometry.GRADIENT)
        gradients = runner.replay([self.gradient], addresses[0], shifted, addresses[1]).mean(axis=0)
        return positions, gradients[:-1] - gradients[-1]

    def _evaluate_draws(
        self,
        runner: ChainRunner,
        kernels: list[Kernel],
        cells: Tensor,
        state: Tensor,
        draws: FloatArray,
    ) -> FloatArray:
        """Return `cells` after `load` and `kernels` at all `draws`, shape (draws, *cells.shape)."""
        addresses = state.get_addresses(), cells.get_addresses().ravel()
        values = runner.replay([self.load, *kernels], addresses[0], draws, addresses[1])
        return values.reshape(-1, *cells.shape)

    def fit_centring(self, runner: ChainRunner, state: Tensor, draws: FloatArray) -> None:
        """Adapt the non-centring to `draws` of the inputs `state`. The point must be reloaded."""
        if len(self._effects):
            kernel, cells = self._effect_kernel
            values = self._evaluate_draws(runner, [self.gradient, kernel], cells, state, draws)
            precisions, shifts = fit_centring(EffectDraws(*values.transpose(2, 0, 1)), self._pools)
            runner.write(self._data_precisions.get_addresses(), precisions)
            runner.write(self._data_shifts.get_addresses(), shifts)

    def fit_warps(self, runner: ChainRunner, state: Tensor, draws: FloatArray) -> None:
        """Do as `fit_centring` for the knots of the global unknowns that have one limit."""
        if len(self._knots):
            kernel, cells = self._log_kernel
            logs = self._evaluate_draws(runner, [kernel], cells, state, draws)
            runner.write(self._knots.get_addresses(), fit_knots(logs))

    def set_metric(self, runner: ChainRunner, metric: Metric) -> None:
        rank = len(metric.variances)
        runner.write(self.base + geometry.RANK, rank)
        runner.write(self.base + geometry.CACHED_DENSITY, math.nan)
        runner.write(self.base + geometry.GAINS + np.arange(rank), np.sqrt(metric.variances) - 1)
        runner.write(self.get_addresses(geometry.MEAN), metric.mean)
        runner.write(self.get_addresses(geometry.SCALE), metric.scale)
        runner.write(self.get_addresses(geometry.AXES, rank), metric.axes.ravel())
