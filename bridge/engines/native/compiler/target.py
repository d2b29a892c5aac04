"""A density over scalar unknowns, as the kernels see it."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from bridge.arrays import BoolArray, IntArray
from bridge.engines.native.compiler.ir.graph import Graph, Tensor


@dataclass(frozen=True, eq=False)
class Unknowns:
    """Vectors with one element per unknown, in an order that puts most parents first.

    Attributes
    ----------
    guards
        0 from `lower` to `upper`, and minus infinity elsewhere.
    location, scale
        Of the prior, or 0 and 1.
    groups
        An index into `Target.group_names`: unknowns of one statement, with one kind of range.
    """

    inputs: Tensor
    lower: Tensor
    upper: Tensor
    guards: Tensor
    location: Tensor
    scale: Tensor
    groups: IntArray

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, key: BoolArray | IntArray) -> Unknowns:
        return Unknowns(*(getattr(self, each.name)[key] for each in fields(self)))

    @property
    def is_discrete(self) -> BoolArray:
        return self.inputs.get_field("is_integer")

    def split_groups(self) -> list[IntArray]:
        return split_by_label(self.groups)


@dataclass(frozen=True, eq=False)
class Target:
    """The log density of `unknowns` is the sum of `terms` and of their guards."""

    unknowns: Unknowns
    terms: Tensor
    group_names: tuple[str, ...]

    @property
    def graph(self) -> Graph:
        return self.terms.graph

    @cached_property
    def all_terms(self) -> Tensor:
        guards = self.unknowns.guards
        return self.graph.concatenate([self.terms, guards[guards.get_constants() != 0]])

    @cached_property
    def node_count(self) -> int:
        return int(self.graph.find_ancestors(self.all_terms).sum())

    def condition(self, positions: IntArray) -> Target:
        """Return the density of the unknowns at `positions`, given the others."""
        unknowns = self.unknowns[positions]
        terms = self.graph.concatenate(
            [self.terms, self.unknowns.guards.rearrange(np.delete, positions)]
        )
        return replace(self, unknowns=unknowns, terms=terms[terms.reads(unknowns.inputs)])

    def substitute(self, old: Tensor, new: Tensor) -> Target:
        each = self.unknowns
        table = self.graph.stack([each.lower, each.upper, each.guards, each.location, each.scale])
        nodes = self.graph.substitute(self.graph.concatenate([self.terms, table]), old, new)
        table = nodes[len(self.terms) :].rearrange(np.reshape, table.shape)
        lower, upper, guards, location, scale = (table[:, column] for column in range(5))
        unknowns = Unknowns(each.inputs, lower, upper, guards, location, scale, each.groups)
        return replace(self, unknowns=unknowns, terms=nodes[: len(self.terms)])

    def list_names(self) -> list[str]:
        """Return the names of the unknowns' arrays."""
        return list(
            dict.fromkeys(self.group_names[group] for group in np.unique(self.unknowns.groups))
        )


def split_by_label(labels: IntArray) -> list[IntArray]:
    """Return the positions of each distinct label, in ascending order of both."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(order) else []
