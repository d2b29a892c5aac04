"""Dependencies between array elements: directed cycles and ancestors."""

from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bridge.arrays import BoolArray, IntArray
from bridge.bugs.analysis.evaluate import SizeLimitError, evaluate_subscripts, ravel_subscripts
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph
from bridge.bugs.syntax.tree import Expression, Relation, Variable, find_nodes, find_reachable

type DependencySelector = Callable[[Relation], Iterable[Expression]]
type _ElementSelector = Callable[[ExpandedStatement], BoolArray | bool]
type _IterationMasks = dict[ExpandedStatement, BoolArray]


def _list_dependencies(relation: Relation) -> Iterable[Expression]:
    return (relation.value, *(limit for bound in relation.bounds for limit in bound.children))


def find_cycles(
    graph: ModelGraph,
    select_elements: _ElementSelector,
    select_dependencies: DependencySelector = _list_dependencies,
) -> dict[ExpandedStatement, IntArray]:
    """Return a cycle label or -1 per iteration, for statements on cycles of selected elements."""
    parents = graph.model.parents
    try:
        TopologicalSorter(parents).prepare()
        return {}
    except CycleError:
        names = {name for name in parents if name in find_reachable({name}, parents)}
    from scipy.sparse.csgraph import connected_components

    dependencies = _DependencyGraph(graph, names & graph.values.keys())
    dependencies.add_statements(select_elements, select_dependencies)
    labels = connected_components(dependencies.build_matrix(), connection="strong")[1]
    labels = dependencies.split_by_statement(np.where(np.bincount(labels)[labels] > 1, labels, -1))
    return {statement: label for statement, label in labels.items() if (label >= 0).any()}


def find_cycles_among_unknowns(
    graph: ModelGraph, select_dependencies: DependencySelector = _list_dependencies
) -> dict[ExpandedStatement, IntArray]:
    return find_cycles(graph, lambda s: np.isnan(s.read_values(graph.values)), select_dependencies)


def label_cyclic_elements(graph: ModelGraph) -> dict[str, IntArray]:
    """Return a cycle label or -1 per flat index, for the arrays with an unknown on a cycle."""
    labels: dict[str, IntArray] = {}
    for statement, iteration_labels in find_cycles_among_unknowns(graph).items():
        array = labels.setdefault(statement.name, np.full(graph.values[statement.name].size, -1))
        array[statement.get_flat_indices(graph.values)] = iteration_labels[
            statement.iteration_index
        ]
    return labels


def find_ancestor_iterations(graph: ModelGraph, sinks: _IterationMasks) -> _IterationMasks:
    """Return which iterations of each statement are in `sinks`, or have a descendant that is."""
    from scipy.sparse.csgraph import breadth_first_order

    dependencies = _DependencyGraph(graph, set(graph.values))
    dependencies.add_statements(lambda _: True, _list_dependencies, overestimate=True)
    root = dependencies.add_vertex()
    for statement, is_sink in sinks.items():
        dependencies.add_edges(dependencies.offsets[statement] + np.flatnonzero(is_sink), root)
    ancestors = breadth_first_order(dependencies.build_matrix().T, root, return_predecessors=False)
    return dependencies.split_by_statement(np.isin(np.arange(root), ancestors))


class _DependencyGraph:
    """A vertex per element of the arrays in `names`, and per iteration of their statements."""

    def __init__(self, graph: ModelGraph, names: set[str]) -> None:
        self.values, self.names = graph.values, names
        self.statements = [statement for statement in graph.statements if statement.name in names]
        sizes: dict[str | ExpandedStatement, int] = {n: graph.values[n].size for n in sorted(names)}
        sizes |= {statement: statement.iterations.count for statement in self.statements}
        self.offsets = dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self.edges, self.vertex_count = [np.empty((2, 0), np.int64)], sum(sizes.values())

    def add_vertex(self) -> int:
        self.vertex_count += 1
        return self.vertex_count - 1

    def add_edges(self, parents: ArrayLike, children: ArrayLike, mask: Any = True) -> None:
        edges = np.array(np.broadcast_arrays(parents, children))
        self.edges.append(edges[:, np.broadcast_to(mask, edges.shape[1])])

    def add_statements(
        self, select: _ElementSelector, list_reads: DependencySelector, overestimate: bool = False
    ) -> None:
        """Add edges. An oversized read is skipped or, if `overestimate`, links its whole array."""
        for statement in self.statements:
            offset, iterations = self.offsets[statement], statement.iterations
            targets = self.offsets[statement.name] + statement.get_flat_indices(self.values)
            self.add_edges(offset + statement.iteration_index, targets, select(statement))
            for variable in find_nodes(Variable, list_reads(statement.relation)):
                if variable.name not in self.names or variable.name in iterations.counters:
                    continue
                array, array_offset = self.values[variable.name], self.offsets[variable.name]
                try:
                    rows, subscripts = evaluate_subscripts(
                        variable, iterations, self.values, expand_unknown=True
                    )
                except SizeLimitError:
                    if overestimate:
                        vertex = self.add_vertex()
                        self.add_edges(array_offset + np.arange(array.size), vertex)
                        self.add_edges(vertex, offset + np.arange(iterations.count))
                    continue
                flat_index = ravel_subscripts(subscripts, array.shape)
                self.add_edges(array_offset + flat_index, offset + rows, flat_index >= 0)

    def build_matrix(self) -> Any:
        """Return the sparse adjacency matrix, indexed by (parent, child)."""
        from scipy.sparse import coo_array

        edges, shape = np.concatenate(self.edges, axis=1), (self.vertex_count, self.vertex_count)
        return coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=shape)

    def split_by_statement(self, per_vertex: np.ndarray) -> dict[ExpandedStatement, np.ndarray]:
        return {s: per_vertex[self.offsets[s] :][: s.iterations.count] for s in self.statements}
