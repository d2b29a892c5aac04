"""Compile a model, choose its kernels, and sample it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import llvmlite
import numba
import numpy as np

from bridge.arrays import DrawsByNode, FloatArray, IntArray
from bridge.bugs.analysis.graph import ModelGraph
from bridge.diagnostics import limit_blas_threads
from bridge.engines.interface import SamplerConfig
from bridge.engines.native.compiler.ir.graph import MAX_GRAPH_NODES, GraphSizeError
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.kernels.gibbs import SweepCostError
from bridge.engines.native.compiler.kernels.runner import (
    ChainRunner,
    Kernel,
    SubscriptError,
    build_assignment,
    build_evaluation,
)
from bridge.engines.native.compiler.lowering.posterior import build_posterior
from bridge.engines.native.compiler.lowering.statements import UnsupportedModelError, lower_model
from bridge.engines.native.compiler.selection import Selector
from bridge.engines.native.compiler.stages import split_stages
from bridge.engines.native.compiler.starts import Starts, initialise_chains
from bridge.errors import EngineError
from bridge.progress import ProgressCallback, ignore_progress

_WORK_PER_BATCH = 5e8


class CompiledChains:
    """Adapted and burnt-in `Chains` of any model. An iteration is as many steps as mixing needs.

    `starts` holds each chain's candidate initial values, which may be partial.
    """

    is_adapted = True
    versions = {"numba": numba.__version__, "llvmlite": llvmlite.__version__}

    def __init__(
        self,
        graph: ModelGraph,
        starts: Starts,
        monitors: Sequence[str],
        config: SamplerConfig,
        progress: ProgressCallback = ignore_progress,
        thread_count: int | None = None,
    ) -> None:
        self._tree, self._progress, self._thin = graph.model, progress, int(config.thin)
        self.iteration = int(config.burn_in)
        with self._guard_errors():
            progress("Compiling", 0, 1)
            self._posterior = posterior = build_posterior(lower_model(graph))
            self._runner = ChainRunner(
                posterior.model.graph, int(config.seed), int(config.chains), thread_count
            )
            density, log_density = build_evaluation(posterior.target.all_terms.sum()[None])
            self._compile_monitors(monitors)
            cell = log_density.get_addresses()
            initialise_chains(posterior, self._runner, starts, density, cell)
            progress("Choosing kernels", 0, 1)
            self._select_strategies(density, cell)
            self._run_iterations("Burning in", self.iteration, self._build_schedule())

    @contextmanager
    def _guard_errors(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"), limit_blas_threads():
                yield
        except SubscriptError as error:
            line, index, size = error.args
            raise self._tree.build_error(
                line,
                f"a subscript that depends on an unknown took the value {index:g}, which is not a "
                f"whole number from 1 to {size:g}. Restrict the unknown's distribution.",
            ) from None
        except GraphSizeError, SweepCostError:
            raise UnsupportedModelError(
                f"{self._tree.source}: the model exceeds the native engine's limit of "
                f"{MAX_GRAPH_NODES:,} operations. Fit a subset of the data."
            ) from None

    def _compile_monitors(self, monitors: Sequence[str]) -> None:
        posterior, graph = self._posterior, self._posterior.model.graph
        elements = posterior.model.elements
        arrays = {
            name: elements.get_elements(name)
            if name in elements.arrays
            else posterior.build_deviance()[None]
            for name in monitors
        }
        # The simulated nodes that the monitors read are summed by line, so that NaN shows.
        nodes = graph.concatenate(arrays.values())
        self._simulated_lines, sums = posterior.sum_simulated_nodes(nodes)
        nodes = posterior.build_output(graph.concatenate([nodes, sums]))
        self._shapes = {name: array.shape for name, array in arrays.items()}
        is_computed = nodes.get_field("op") != Op.INPUT
        self._monitor_kernel, cells = build_evaluation(nodes[is_computed])
        self._addresses = nodes[~is_computed].get_addresses()
        self._addresses = np.insert(
            self._addresses,
            np.flatnonzero(is_computed) - np.arange(len(cells)),
            cells.get_addresses(),
        )

    def _select_strategies(self, density: Kernel, cell: IntArray) -> None:
        runner = self._runner
        self._stages: list[tuple[list[Kernel], Selector]] = []
        for stage in split_stages(self._posterior.target):
            copy = [build_assignment(stage.copies, stage.sources)] if len(stage.copies) else []
            # The trials compare the chains, so they must share one target.
            addresses = stage.copies.get_addresses()
            runner.write(addresses, runner.run(copy, 1, addresses)[0, 0])
            self._stages.append((copy, Selector(stage.target, runner, density, cell, bool(copy))))

    def _build_schedule(self) -> list[Kernel]:
        """Return the kernels of one iteration."""
        return [
            kernel
            for copy, selector in self._stages
            for kernel in copy + selector.best_trial.strategy.build_schedule(selector.step_count)
        ]

    @property
    def iteration_work(self) -> float:
        """The counted work of one chain's iteration, in units near a nanosecond."""
        work = sum(each.step_count * each.best_trial.step_work for _, each in self._stages)
        return work + self._monitor_kernel.work + len(self._addresses)

    @property
    def kernels(self) -> list[str]:
        """Each method, with the arrays that it updates."""
        lines = [line for _, each in self._stages for line in each.best_trial.strategy.describe()]
        return lines or ["forward simulation"]

    @property
    def divergence_count(self) -> int:
        """The divergent transitions among the kept draws."""
        return sum(selector.divergence_count for _, selector in self._stages)

    @property
    def is_reliable(self) -> bool:
        """False if a kernel diverges so often that even its auxiliary kernel may miss a region."""
        return not any(selector.best_trial.is_unreliable for _, selector in self._stages)

    def _run_iterations(
        self, task: str, count: int, schedule: list[Kernel], is_kept: bool = False
    ) -> FloatArray:
        addresses, runner = self._addresses if is_kept else self._addresses[:0], self._runner
        batch_size = math.ceil(
            _WORK_PER_BATCH / (self.iteration_work * (self._thin if is_kept else 1) + 1)
        )
        trace = np.empty((len(runner.memories), count, len(addresses)))
        for start in range(0, count, batch_size):
            runner.record(schedule, addresses, trace[:, start : start + batch_size])
            self._progress(task, min(start + batch_size, count), count)
        if np.isnan(runner.read(self._posterior.target.unknowns.inputs.get_addresses())).any():
            raise EngineError(
                "The native engine's draws left the range of floating-point numbers. Check for "
                "an improper posterior, and for priors far from the data's scale."
            )
        return trace

    def _check_simulated_draws(self, trace: FloatArray) -> None:
        is_invalid = np.isnan(trace[..., trace.shape[-1] - len(self._simulated_lines) :]).any(
            axis=(0, 1)
        )
        if is_invalid.any():
            raise self._tree.build_error(
                int(self._simulated_lines[is_invalid.argmax()]),
                "this node's parameters are invalid in some draws, so it cannot be simulated. "
                "Keep them in range, or do not monitor it.",
            )

    def draw_samples(self, samples: int) -> DrawsByNode:
        with self._guard_errors():
            while True:
                schedule = self._build_schedule() * self._thin + [self._monitor_kernel]
                trace = self._run_iterations("Sampling", int(samples), schedule, is_kept=True)
                if all([selector.accept_draws() for _, selector in self._stages]):  # noqa: C419
                    break
        self._check_simulated_draws(trace)
        stops = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        parts = np.split(trace.transpose(2, 0, 1), stops)[:-1]
        pairs = zip(self._shapes.items(), parts, strict=True)
        return {name: part.reshape(*shape, *part.shape[1:]) for (name, shape), part in pairs}
