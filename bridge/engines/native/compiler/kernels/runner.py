"""The memory of each chain, and the threads that run kernels on it."""

import copy
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.execution.interpreter import (
    ERROR_INDEX,
    ERROR_LINE,
    ERROR_SIZE,
)
from bridge.engines.native.compiler.execution.program import (
    Aliases,
    Program,
    count_cells,
    create_memory,
)
from bridge.engines.native.compiler.ir.graph import Graph, Tensor
from bridge.engines.native.compiler.kernels import drivers
from bridge.engines.native.variates import create_rng_states

_WORK_PER_CALL = 1e8  # A compiled call can neither report progress nor be interrupted.
_MIN_THREADED_WORK = 5e5
_NO_ADDRESSES = np.empty(0, np.int64)


class SubscriptError(Exception):
    """A subscript left its range. ``args`` are the line, the subscript and its upper limit."""


@dataclass(eq=False)
class Kernel:
    """One step of a chain. `overhead` is the driver's work for each run of `program`."""

    kind: int
    program: Program | None
    size: int = 0
    base: int = 0
    overhead: float = 0.0
    initial_cells: list[tuple[IntArray, FloatArray]] = field(default_factory=list)

    @cached_property
    def record(self) -> IntArray:
        address = self.program.address if self.program else 0
        return np.array([self.kind, address, self.work, self.size, self.base], np.int64)

    @property
    def work(self) -> float:
        return self.overhead + (self.program.work if self.program else 0)


def build_assignment(targets: Tensor, values: Tensor, aliases: Aliases | None = None) -> Kernel:
    return Kernel(drivers.ASSIGNMENT, Program(targets, values, aliases))


def build_evaluation(values: Tensor) -> tuple[Kernel, Tensor]:
    """Return a kernel that assigns `values` to new cells, and those cells."""
    cells = values.graph.create_inputs(values.shape)
    return build_assignment(cells, values), cells


def repeat_kernels(kernels: list[Kernel], mean_count: float) -> list[Kernel]:
    """Return a schedule that runs `kernels` a number of times whose mean is `mean_count`."""
    count, probability = divmod(mean_count, 1)
    skip = Kernel(
        drivers.SKIP, None, len(kernels), int((1 - probability) * drivers.SKIP_DENOMINATOR)
    )
    return kernels * int(count) + ([skip, *kernels] if probability and kernels else [])


class ChainRunner:
    """Chains whose draws depend on the seed alone, since each has its own memory and generator."""

    def __init__(
        self, graph: Graph, seed: int, chain_count: int, thread_count: int | None = None
    ) -> None:
        self._graph, self._loaded = graph, set[Kernel]()
        self.memories = [create_memory(graph, [], s) for s in create_rng_states(seed, chain_count)]
        self._thread_count = min(chain_count, thread_count or os.process_cpu_count() or 1)

    def load(self, kernels: Sequence[Kernel]) -> None:
        """Extend the memory to all that the graph has allocated, and initialise new `kernels`."""
        if (size := count_cells(self._graph)) > len(self.memories[0]):
            for memory in self.memories:
                memory.resize(size, refcheck=False)
        for kernel in [each for each in dict.fromkeys(kernels) if each not in self._loaded]:
            self._loaded.add(kernel)
            for memory in self.memories:
                if kernel.program:
                    kernel.program.load_constants(memory)
                for addresses, values in kernel.initial_cells:
                    memory[addresses] = values

    def _build_schedule(self, kernels: Sequence[Kernel]) -> IntArray:
        self.load(kernels)
        addresses = {kernel: kernel.record.ctypes.data for kernel in dict.fromkeys(kernels)}
        return np.array([addresses[kernel] for kernel in kernels], np.int64)

    def split_chains(self) -> list[ChainRunner]:
        """Return a runner for each chain, which can run the kernels that are loaded now."""
        runners = [copy.copy(self) for _ in self.memories]
        for runner, memory in zip(runners, self.memories, strict=True):
            runner.memories = [memory]
        return runners

    def read(self, addresses: IntArray | int) -> FloatArray:
        """Return each chain's cells, shape (chains, *addresses.shape)."""
        return np.array([memory[addresses] for memory in self.memories])

    def write(self, addresses: IntArray | int, values: FloatArray | float) -> None:
        """Set the cells to `values`, which broadcast to shape (chains, *addresses.shape)."""
        rows = np.broadcast_to(values, (len(self.memories), *np.shape(addresses)))
        for memory, row in zip(self.memories, rows, strict=True):
            memory[addresses] = row

    def copy_cells(self, addresses: IntArray, scores: FloatArray, gap: float) -> None:
        """Copy the best chain's cells to each whose score is NaN, or lower by more than `gap`."""
        scores = np.where(np.isfinite(scores), scores, -np.inf)
        for chain in np.flatnonzero(scores < scores.max() - gap):
            self.memories[chain][addresses] = self.memories[scores.argmax()][addresses]

    @property
    def work(self) -> float:
        """The counted work of all chains so far."""
        return float(self.read(drivers.WORK_CELL).sum())

    def run(
        self,
        kernels: Sequence[Kernel],
        count: int = 1,
        addresses: IntArray = _NO_ADDRESSES,
        *,
        is_adapting: bool = False,
    ) -> FloatArray:
        """Run `kernels` in order `count` times. Return the cells, shape (chains, count, cells)."""
        trace = np.empty((len(self.memories), count, len(addresses)))
        self.record(kernels, addresses, trace, is_adapting)
        return trace

    def record(
        self,
        kernels: Sequence[Kernel],
        addresses: IntArray,
        trace: FloatArray,
        is_adapting: bool = False,
    ) -> None:
        """Do as `run`, into `trace`."""
        schedule, count = self._build_schedule(kernels), trace.shape[1]
        work_per_row = 10 * sum(kernel.work for kernel in kernels) + len(addresses) + 1.0
        start = stop = 0

        def run_rows(chain: int) -> None:
            rows, memory = trace[chain, start:stop], self.memories[chain]
            drivers.run_chain(schedule, memory, addresses, rows, start if is_adapting else -1)

        with ThreadPoolExecutor(self._thread_count) as executor:
            while start < count:
                stop = min(count, start + max(1, int(_WORK_PER_CALL / work_per_row)))
                is_threaded = (
                    self._thread_count > 1 and work_per_row * (stop - start) > _MIN_THREADED_WORK
                )
                previous_work = self.work
                list((executor.map if is_threaded else map)(run_rows, range(len(trace))))
                work_per_row = (
                    (self.work - previous_work) / len(trace) / (stop - start) + len(addresses) + 1
                )
                start = stop
                self.check_subscripts()

    def replay(
        self, kernels: Sequence[Kernel], state: IntArray, draws: FloatArray, addresses: IntArray
    ) -> FloatArray:
        """Return the cells at `addresses` after running `kernels` at each of `draws` of `state`."""
        schedule = self._build_schedule(kernels)
        memory, results = self.memories[0], np.empty((*draws.shape[:-1], len(addresses)))
        current = memory[state]
        for index in np.ndindex(draws.shape[:-1]):
            memory[state] = draws[index]
            drivers.run_chain(schedule, memory, addresses, results[index][None], -1)
        memory[state] = current
        return results

    def clear_subscript_errors(self) -> None:
        self.write(ERROR_LINE, 0.0)

    def check_subscripts(self) -> None:
        for memory in self.memories:
            if line := int(memory[ERROR_LINE]):
                raise SubscriptError(line, memory[ERROR_INDEX], memory[ERROR_SIZE])
