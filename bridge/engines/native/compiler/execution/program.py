"""A compiled assignment of expressions to memory cells."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.execution import schedule
from bridge.engines.native.compiler.execution.codegen import compile_loops
from bridge.engines.native.compiler.execution.interpreter import RNG_STATE, run_program_once
from bridge.engines.native.compiler.ir.graph import Graph, Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.variates import create_rng_states

type Aliases = tuple[Tensor, Tensor]
"""Inputs, and those whose cells a program reads in their place. It saves a substitution."""

_MAX_SIGNATURE_COUNT = 80  # Beyond it, smaller trees give fewer distinct loops to compile.
# Work is counted in fixed units, near a nanosecond, so that no choice depends on a clock.
_STEP_WORK = 4.0
_WORK_BY_OP: dict[Any, float] = {
    schedule.BROADCAST: 0.25,
    schedule.CONTIGUOUS: 0.3,
    schedule.GATHER: 1.3,
    **dict.fromkeys(range(Op.TIMES, Op.EXP), 0.15),
    **dict.fromkeys((Op.DIVIDE, Op.SQRT, Op.ILOGIT, Op.LOOKUP, Op.CHECK_INDEX, Op.UNIFORM), 2.0),
    **dict.fromkeys((Op.EXP, Op.LOG, Op.SOFTPLUS, Op.NORMAL), 5.0),
    **dict.fromkeys((Op.SPECIAL, Op.POISSON, Op.BINOMIAL), 80.0),
    Op.LOG1P: 8.0,
    schedule.COPY: 0.7,
    Op.CONSTANT: 0.0,
}
_DEFAULT_WORK = 20.0
_OP_WORK = np.array([_WORK_BY_OP.get(op, _DEFAULT_WORK) for op in [*Op, -3, -2, -1]])


class Program:
    """Evaluates all of `values`, and then assigns them to the inputs `targets`.

    Attributes
    ----------
    work
        The counted work of one run.
    """

    def __init__(self, targets: Tensor, values: Tensor, aliases: Aliases | None = None) -> None:
        graph, roots = values.graph, np.broadcast_to(values.ids, targets.shape).flatten()
        order = np.flatnonzero(graph.find_ancestors(values))
        ops, payloads = (graph.storage.nodes[name][order] for name in ("op", "value"))
        is_table = (ops >= Op.TABLE) & (ops <= Op.CONGRUENCE)
        is_matrix = (ops >= Op.LOG_DETERMINANT) & (ops <= Op.CONGRUENCE) & (ops != Op.TABLE)
        matrix_sizes = Tensor(graph, graph.storage.nodes["a"][order[is_matrix]]).get_field("value")
        table_cell_count = int(2 * payloads[is_table].sum() + 2 * matrix_sizes.sum())
        for max_tree_size in (schedule.MAX_TREE_SIZE, 5, 2):
            is_fused = np.zeros(len(graph), bool)
            rows = schedule.fuse_trees(graph.storage, order, roots, max_tree_size, is_fused)
            if len(np.unique(rows[:, 1])) <= _MAX_SIGNATURE_COUNT:
                break
        rows = rows[np.lexsort((rows[:, 2], rows[:, 1], rows[:, 0]))]
        size = 16 * (len(order) + len(rows)) + table_cell_count + 2 * len(roots) + 16
        layout = schedule.Layout(
            np.zeros(len(graph), np.int32),
            is_fused,
            np.empty(size, np.int32),
            np.zeros(size),
            np.empty((len(rows) + 2, 3), np.int64),
            np.zeros(3, np.int64),
            graph.memory_size,
        )
        if aliases:
            layout.addresses[aliases[0].ids] = aliases[1].get_addresses()
        addresses = targets.get_addresses().flatten()
        self._signatures = schedule.emit_steps(graph.storage, layout, rows, addresses, roots)
        self._stream = layout.stream[: layout.cursors[schedule.STREAM_SIZE]].copy()
        self._image = layout.image[: layout.cursors[schedule.IMAGE_SIZE]].copy()
        self._steps = layout.steps[: layout.cursors[schedule.STEP_COUNT]].copy()
        self._base = graph.allocate_memory(len(self._image))
        codes, counts = self._steps[:, 0], self._steps[:, 2]
        loop_work = _OP_WORK[self._signatures[:, 1:]].sum(axis=1) + 0.4
        row_work = np.concatenate([_OP_WORK, loop_work[::-1]])[codes]
        self.work = float((_STEP_WORK + row_work * counts).sum() + (matrix_sizes**1.5).sum() / 4)

    @cached_property
    def _linked_steps(self) -> IntArray:
        signatures = [tuple(row[row != 0].tolist()) for row in self._signatures[:, 1:]]
        kinds = self._signatures[:, 0].tolist()
        loops = compile_loops([(k, *tree) for k, tree in zip(kinds, signatures, strict=True)])
        steps = np.zeros((len(self._steps) + 1, 2), np.int64)
        steps[:-1, 0] = np.array([*Op, *loops[::-1]], np.int64)[self._steps[:, 0]]
        steps[:-1, 1] = self._stream.ctypes.data + self._stream.itemsize * self._steps[:, 1]
        return steps

    @property
    def address(self) -> int:
        """The argument of `run_program`, valid while this object lives. Its first use compiles."""
        return int(self._linked_steps.ctypes.data)

    def load_constants(self, memory: FloatArray) -> None:
        memory[self._base : self._base + len(self._image)] = self._image

    def run(self, memory: FloatArray) -> None:
        run_program_once(self.address, memory)


def count_cells(graph: Graph) -> int:
    """Return the size of a chain's memory. A vector load may read past the last cell in use."""
    return graph.memory_size + schedule.VECTOR_WIDTH


def create_memory(graph: Graph, programs: Iterable[Program], rng_state: ArrayLike) -> FloatArray:
    memory = np.zeros(count_cells(graph))
    memory[RNG_STATE].view(np.uint64)[:] = rng_state
    for program in programs:
        program.load_constants(memory)
    return memory


def evaluate_nodes(
    outputs: Tensor, inputs: Tensor | None = None, values: ArrayLike = math.nan, seed: int = 0
) -> FloatArray:
    """Compile `outputs`, and evaluate them once with `inputs` set to `values`."""
    results = outputs.graph.create_inputs(outputs.shape)
    program = Program(results, outputs)
    memory = create_memory(outputs.graph, [program], create_rng_states(seed))
    if inputs is not None:
        memory[inputs.get_addresses()] = values
    program.run(memory)
    return memory[results.get_addresses()]
