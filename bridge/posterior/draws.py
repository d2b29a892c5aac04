"""Posterior draws of named scalar parameters, and the limit on their number."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.errors import InputError, Option
from bridge.parameter_keys import format_element

MAX_STORED_DRAWS = 250_000_000  # Parameters x chains x draws per chain: 2 GB.
# Sampling and saving hold up to three float64 copies; the fourth is left to other processes.
_BYTES_PER_DRAW = 4 * 8


@dataclass(frozen=True, eq=False)
class Draws:
    """`values` has shape (parameters, chains, draws); draw k is iteration `start + k * thin`."""

    names: tuple[str, ...]
    values: FloatArray
    start: int = 1
    thin: int = 1

    @classmethod
    def from_mapping(cls, arrays: Mapping[str, FloatArray], start: int = 1, thin: int = 1) -> Draws:
        """Stack `arrays`, each of shape (chains, draws)."""
        return cls(tuple(arrays), np.stack(list(arrays.values())), start, thin)

    @property
    def chain_count(self) -> int:
        return self.values.shape[1]

    @property
    def draw_count(self) -> int:
        return self.values.shape[2]

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    def __contains__(self, name: str) -> bool:
        return name in self._rows

    def __getitem__(self, name: str) -> FloatArray:
        return self.values[self._rows[name]]

    def select(self, names: Iterable[str]) -> Draws:
        names = tuple(names)
        return replace(self, names=names, values=self.values[[self._rows[name] for name in names]])


def flatten_nodes(nodes: DrawsByNode) -> dict[str, FloatArray]:
    """Return the defined elements of `nodes` under rjags' names, in column-major order."""
    elements = {}
    for name, values in nodes.items():
        shape = values.shape[:-2]
        for index in (reversed_index[::-1] for reversed_index in np.ndindex(shape[::-1])):
            label = name if np.prod(shape) == 1 else format_element(name, (i + 1 for i in index))
            if not np.isnan(values[index]).all():
                elements[label] = values[index]
    return elements


def list_element_names(name: str, axes: Sequence[Sequence[object]]) -> list[str]:
    """Return ``name[i,j]`` for each combination of the labels in `axes`, in column-major order."""
    indices = itertools.product(*reversed(axes))
    return [format_element(name, reversed(index)) for index in indices] if axes else [name]


def get_storage_limit() -> int:
    """Return `MAX_STORED_DRAWS`, or less on a machine with under 8 GB of memory."""
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(MAX_STORED_DRAWS, memory_bytes // _BYTES_PER_DRAW)


def compute_max_draw_count(parameter_count: int, chain_count: int) -> int:
    """Return the largest number of draws per chain within the storage limit."""
    return get_storage_limit() // max(parameter_count * chain_count, 1)


def check_storage_limit(parameter_count: int, chain_count: int, draw_count: int) -> None:
    """Raise InputError if `draw_count` draws per chain would exceed the storage limit."""
    if draw_count > (max_draw_count := compute_max_draw_count(parameter_count, chain_count)):
        size = parameter_count * chain_count * draw_count
        raise InputError(
            t"Keeping {draw_count:,} draws of {parameter_count:,} parameters from {chain_count} "
            t"chains means {size:,} numbers ({8 * size / 1e9:,.1f} GB); the limit is "
            t"{get_storage_limit():,}. Give {Option('samples', max_draw_count)} or fewer, with "
            t"{Option('thin', placeholder='N')} to run as long, or monitor fewer nodes."
        )
