"""The graph as Python sees it: arrays of nodes with NumPy's operators and broadcasting."""

import ctypes
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address
from numpy.typing import ArrayLike

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.engines.native.compiler.ir import traversal
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.ir.storage import (
    NODE_COUNT,
    NONE,
    POOL_SIZE,
    Indices,
    allocate_storage,
    rehash_nodes,
)

type Operand = Tensor | ArrayLike

MAX_GRAPH_NODES = 2**27
_INITIAL_CAPACITY = 2**20  # Untouched pages cost nothing, and each growth leaks some temporaries.
RESERVED_CELLS = 8
"""Memory starts with the line of a failed subscript check, and the generator's state."""


class GraphSizeError(Exception):
    """The graph would exceed MAX_GRAPH_NODES."""


class CycleError(Exception):
    """A substitution is cyclic. ``args[0]`` is a replaced node on the cycle."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array of graph nodes. Comparisons give 0 or 1; for equality use `Op.EQUAL`."""

    graph: Graph
    ids: IntArray
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, key: Any) -> Tensor:
        return Tensor(self.graph, np.asarray(self.ids[key]))

    def rearrange(self, function: Callable[..., Any], *args: Any) -> Tensor:
        """Apply a NumPy function that only moves elements, such as ``np.swapaxes``."""
        return Tensor(self.graph, function(self.ids, *args))

    def ravel(self) -> Tensor:
        return self.rearrange(np.ravel)

    def find_positions(self, nodes: Tensor) -> IntArray:
        """Return the position of each of `nodes` in this vector, or NONE."""
        positions = np.full(len(self.graph), NONE)
        positions[self.ids] = np.arange(len(self))
        return positions[nodes.ids]

    def get_addresses(self) -> IntArray:
        """Return the memory addresses of these inputs."""
        return self.get_field("value").astype(np.int64)

    def get_field(self, name: str) -> Any:
        """Return each node's "op", "value", "lower", "upper", "is_integer" or operand."""
        return self.graph.storage.nodes[name][self.ids]

    def get_constants(self) -> FloatArray:
        """Return the values of the constant nodes, and NaN for the others."""
        return np.where(self.get_field("op") == Op.CONSTANT, self.get_field("value"), np.nan)

    def reads(self, inputs: Tensor) -> BoolArray:
        """Return a mask of the nodes whose values depend on any of the vector `inputs`."""
        return self.graph.find_last_sources(inputs)[self.ids] != NONE

    def broadcast_to(self, shape: tuple[int, ...]) -> Tensor:
        return self.rearrange(np.broadcast_to, shape)

    def clip(self, lower: Operand, upper: Operand) -> Tensor:
        """Return the nearest value from `lower` to `upper`. NaN stays NaN."""
        graph = self.graph
        low, high = graph.convert(lower), graph.convert(upper)
        raised = graph.where(low.get_constants() == -math.inf, self, low.apply(Op.MAX, self))
        lowered = -(-high).apply(Op.MAX, -raised)
        return graph.where(high.get_constants() == math.inf, raised, lowered)

    def apply(self, op: Op, *operands: Operand) -> Tensor:
        return self.graph.apply(op, self, *operands)

    def sum(self, axis: int = -1) -> Tensor:
        return self.graph.reduce(Op.SUM, self.rearrange(np.moveaxis, axis, -1))

    def log(self) -> Tensor:
        return self.apply(Op.LOG)

    def exp(self) -> Tensor:
        return self.apply(Op.EXP)

    def __neg__(self) -> Tensor:
        return self.graph.apply(Op.TIMES, self, value=-1.0)

    def __add__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor):
            return self.apply(Op.ADD, other)
        return self.graph.apply(Op.PLUS, self, value=other)

    def __mul__(self, other: Operand) -> Tensor:
        if isinstance(other, Tensor):
            return self.apply(Op.MULTIPLY, other)
        return self.graph.apply(Op.TIMES, self, value=other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Operand) -> Tensor:
        return self + (-other if isinstance(other, Tensor) else np.negative(other))

    def __rsub__(self, other: Operand) -> Tensor:
        return -self + other

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply(Op.DIVIDE, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.graph.apply(Op.DIVIDE, other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return self.apply(Op.POWER, other)

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply(Op.LESS, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.apply(Op.LESS_EQUAL, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.graph.apply(Op.LESS, other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return self.graph.apply(Op.LESS_EQUAL, other, self)


class Graph:
    """A growing set of nodes, and the allocator of the memory that its inputs and programs use."""

    def __init__(self) -> None:
        self.storage = allocate_storage(_INITIAL_CAPACITY)
        self.memory_size, self._serial_number = RESERVED_CELLS, 0

    def __len__(self) -> int:
        return int(self.storage.counts[NODE_COUNT])

    def run_pass[T](self, function: Callable[[], T]) -> T:
        """Call `function`, and repeat it in larger storage until its nodes fit."""
        while True:
            try:
                return function()
            except OverflowError:
                self._grow_storage()

    def _grow_storage(self) -> None:
        old, node_count, pool_size = self.storage, len(self), self.storage.counts[POOL_SIZE]
        if len(old.nodes) >= MAX_GRAPH_NODES:
            raise GraphSizeError
        self.storage = allocate_storage(min(4 * len(old.nodes), MAX_GRAPH_NODES))
        self.storage.nodes[:node_count].view(np.uint8)[:] = old.nodes[:node_count].view(np.uint8)
        self.storage.pool[:pool_size], self.storage.counts[:] = old.pool[:pool_size], old.counts
        rehash_nodes(self.storage)
        for array in old:  # Numba never releases the arguments of a function that has raised.
            array.resize(0, refcheck=False)

    def apply(self, op: Op, *operands: Operand, value: ArrayLike = 0.0) -> Tensor:
        """Return `op` of the broadcast `operands`, with the payload `value`."""
        columns = [self.convert(operand).ids for operand in operands]
        shape = np.broadcast(*columns, value).shape
        table, values = np.full((*shape, 3), NONE), np.empty(shape)
        values[...] = value
        for position, column in enumerate(columns):
            table[..., position] = column
        ids = np.empty(shape, np.int64)
        arguments = int(op), table.reshape(-1, 3), values.reshape(-1), ids.reshape(-1)
        self.run_pass(lambda: traversal.build_nodes(self.storage, *arguments))
        return Tensor(self, ids)

    def convert(self, operand: Operand) -> Tensor:
        """Return `operand` if it is a Tensor, or else constant nodes of its values."""
        return operand if isinstance(operand, Tensor) else self.apply(Op.CONSTANT, value=operand)

    def where(self, mask: ArrayLike, if_true: Operand, if_false: Operand) -> Tensor:
        """Choose between nodes by a mask that is known now, unlike that of `Op.SELECT`."""
        return Tensor(self, np.where(mask, self.convert(if_true).ids, self.convert(if_false).ids))

    def concatenate(self, tensors: Iterable[Tensor]) -> Tensor:
        """Return all elements of `tensors` as one vector."""
        parts = [tensor.ids.ravel() for tensor in tensors]
        return Tensor(self, np.concatenate([np.empty(0, np.int64), *parts]))

    def stack(self, operands: Sequence[Operand]) -> Tensor:
        """Broadcast `operands`, and stack them along a new last axis."""
        columns = np.broadcast_arrays(*(self.convert(operand).ids for operand in operands))
        return Tensor(self, np.stack(columns, axis=-1))

    def _build_groups(self, op: Op, ids: IntArray, starts: IntArray) -> Tensor:
        result = np.empty(len(starts) - 1, np.int64)
        self.run_pass(lambda: traversal.build_groups(self.storage, int(op), ids, starts, result))
        return Tensor(self, result)

    def reduce(self, op: Op, operands: Tensor) -> Tensor:
        """Return the SUM or TABLE of `operands` along their last axis."""
        *shape, length = operands.shape
        starts = np.arange(math.prod(shape) + 1) * length
        return self._build_groups(op, operands.ids.flatten(), starts).rearrange(np.reshape, shape)

    def sum_groups(self, terms: Tensor, groups: IntArray, group_count: int) -> Tensor:
        """Return the sum of the vector `terms` within each of `groups`, shape (group_count,)."""
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(group_count + 1))
        return self._build_groups(Op.SUM, terms.ids[order], starts)

    def create_distinct(self, op: Op, shape: tuple[int, ...], *operands: Operand) -> Tensor:
        """Return new placeholders or independent random variates."""
        serial_numbers = self._serial_number + np.arange(math.prod(shape)).reshape(shape)
        self._serial_number += serial_numbers.size
        return self.apply(op, *operands, value=serial_numbers)

    def allocate_memory(self, size: int) -> int:
        """Return the address of `size` new consecutive cells."""
        self.memory_size += size
        return self.memory_size - size

    def create_inputs(
        self,
        shape: tuple[int, ...],
        lower: ArrayLike = -math.inf,
        upper: ArrayLike = math.inf,
        is_integer: ArrayLike = False,
    ) -> Tensor:
        """Return consecutive memory cells, whose values the caller keeps in the stated range."""
        size = math.prod(shape)
        addresses = self.allocate_memory(size) + np.arange(size).reshape(shape)
        inputs = self.apply(Op.INPUT, value=addresses)
        is_wide = np.isfinite(lower) != np.isfinite(upper)  # It is sampled on the log scale.
        fields = {"lower": lower, "upper": upper, "is_integer": is_integer, "is_wide": is_wide}
        for name, field in fields.items():
            self.storage.nodes[name][inputs.ids] = field
        return inputs

    def call_special(self, name: str, *operands: Operand) -> Tensor:
        """Return ``scipy.special.<name>`` of at most three real `operands`."""
        return self.apply(Op.SPECIAL, *operands, value=_find_special_address(name, len(operands)))

    def substitute(self, roots: Tensor, old: Tensor, new: Operand) -> Tensor:
        """Return `roots` with each of `old` replaced, recursively, by its `new`."""
        new_ids = self.convert(new).ids
        replacements, rebuilt = np.full((2, len(self)), NONE, np.int32)
        replacements[old.ids] = np.where(old.ids == new_ids, NONE, new_ids)

        def rebuild_roots() -> int:
            rebuilt[rebuilt < NONE] = NONE
            ids = roots.ids.flatten()
            return traversal.substitute_nodes(self.storage, ids, replacements, rebuilt)

        if (cyclic_node := self.run_pass(rebuild_roots)) != NONE:
            raise CycleError(cyclic_node)
        return Tensor(self, np.asarray(rebuilt[roots.ids], np.int64))

    def find_ancestors(
        self, roots: Tensor, links: tuple[Tensor, Tensor] | None = None
    ) -> BoolArray:
        """Return a mask of `roots` and what they read. Each of `links[0]` reads its `links[1]`."""
        is_marked, targets = np.zeros(len(self), bool), np.full(len(self) if links else 0, NONE)
        if links:
            targets[links[0].ids] = links[1].ids
        traversal.mark_ancestors(self.storage, roots.ids.flatten(), targets, is_marked)
        return is_marked

    def find_operands(self, nodes: Tensor) -> BoolArray:
        """Return a mask of the direct operands of the vector `nodes`."""
        is_marked = np.zeros(len(self), bool)
        traversal.mark_operands(self.storage, nodes.ids, is_marked)
        return is_marked

    def find_last_sources(self, sources: Tensor) -> Indices:
        """Return for every node the largest position in `sources` that it reads, or NONE."""
        labels = np.full(len(self), NONE, np.int32)
        labels[sources.ids] = np.arange(len(sources))
        traversal.propagate_maximum(self.storage, labels, int(sources.ids.min(initial=len(self))))
        return labels

    def list_dependencies(
        self, roots: Tensor, inputs: Tensor, max_visit_count: int
    ) -> tuple[IntArray, IntArray] | None:
        """Return the positions (root, input) where a root reads an input; None if over budget."""
        is_complete, rows, columns = traversal.list_dependencies(
            self.storage, roots.ids.flatten(), self.find_last_sources(inputs), max_visit_count
        )
        return (rows, columns) if is_complete else None


def hoist_invariants(nodes: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `nodes` with cells for their parts free of `inputs`, the cells, and the parts."""
    graph = nodes.graph
    cone = Tensor(graph, np.flatnonzero(graph.find_ancestors(nodes)))
    ops = cone.get_field("op")
    is_inner = cone.reads(inputs) | ((ops >= Op.TABLE) & (ops <= Op.CONGRUENCE))
    is_read = graph.find_operands(cone[is_inner])[cone.ids]
    parts = cone[is_read & ~is_inner & (ops > Op.INPUT)]
    limits = (parts.get_field(name) for name in ("lower", "upper", "is_integer"))
    cells = graph.create_inputs(parts.shape, *limits)
    return graph.substitute(nodes, parts, cells), cells, parts


@cache
def _find_special_address(name: str, arity: int) -> float:
    from scipy.special import cython_special

    get_signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    symbol = next(
        key
        for key, capsule in cython_special.__pyx_capi__.items()
        if key.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name
        and get_signature(capsule) == signature
    )
    return float(get_cython_function_address(cython_special.__name__, symbol))
