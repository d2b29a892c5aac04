"""Discrete unknowns of finite range: enumerate their values, to draw them or to sum them out."""

import math
from dataclasses import dataclass, replace

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.bugs.analysis.evaluate import enumerate_repeats
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.ir.traversal import colour_columns
from bridge.engines.native.compiler.library.arrays import reduce_pairwise
from bridge.engines.native.compiler.target import Target, split_by_label

MAX_ENUMERATED_NODES = 20_000_000
MAX_VALUE_COUNT = 1000
_MAX_TABLE_SIZE = 130  # Of the joint values of an unknown and its neighbours.
_MAX_ROUND_COUNT = 60
_LOG_FLOOR = -1e300  # In place of NaN and minus infinity, whose differences are NaN.


def count_values(inputs: Tensor) -> FloatArray:
    """Return the size of each input's range, which is infinite if it is continuous."""
    counts = inputs.get_field("upper") - inputs.get_field("lower") + 1
    return np.where(inputs.get_field("is_integer"), counts, math.inf)


@dataclass(frozen=True, eq=False)
class Enumeration:
    """The distribution of independent `inputs`, from the log density of each given all else."""

    inputs: Tensor
    log_weights: Tensor

    @classmethod
    def build(cls, inputs: Tensor, log_densities: Tensor) -> Enumeration:
        graph, counts, columns = inputs.graph, count_values(inputs), []
        for offset in range(int(counts.max())):
            values = inputs.get_field("lower") + np.minimum(offset, counts - 1)
            column = graph.substitute(log_densities, inputs, values)
            is_impossible = (offset >= counts) | (column.get_field("upper") == -math.inf)
            columns.append(graph.where(is_impossible, -math.inf, column.apply(Op.MAX, _LOG_FLOOR)))
        return cls(inputs, graph.stack(columns))

    def _scale_weights(self) -> tuple[Tensor, Tensor]:
        """Return the largest log weight, and the weights relative to it."""
        graph = self.inputs.graph

        def build_maximum(left: Tensor, right: Tensor) -> Tensor:
            return graph.where(left.get_constants() == -math.inf, right, left.apply(Op.MAX, right))

        largest = reduce_pairwise(build_maximum, self.log_weights)
        largest = graph.where(largest.get_constants() == -math.inf, 0.0, largest.apply(Op.DETACH))
        return largest, (self.log_weights - largest[:, None]).exp()

    def build_log_total(self) -> Tensor:
        largest, weights = self._scale_weights()
        return largest + weights.sum().log()

    def draw_values(self) -> Tensor:
        graph, lower = self.inputs.graph, self.inputs.get_field("lower")
        uniform = graph.create_distinct(Op.UNIFORM, self.inputs.shape)
        if self.log_weights.shape[1] == 2:
            log_odds = self.log_weights[:, 1] - self.log_weights[:, 0]
            return (uniform < log_odds.apply(Op.ILOGIT)) + lower
        weights = self._scale_weights()[1]
        totals = [weights[:, 0]]
        for column in range(1, weights.shape[1]):
            totals.append(totals[-1] + weights[:, column])
        return (graph.stack(totals) < (uniform * totals[-1])[:, None]).sum() + lower


def colour_unknowns(rows: IntArray, columns: IntArray, order: IntArray, count: int) -> IntArray:
    """Colour the unknowns in `order`, so that those read by one term differ. Others get -1."""
    by_column = np.argsort(columns, kind="stable")
    starts = np.searchsorted(columns[by_column], np.arange(count + 1))
    return colour_columns(rows[by_column], starts, order, int(rows.max(initial=0)) + 1)


def _measure_tables(rows: IntArray, columns: IntArray, log_counts: FloatArray) -> FloatArray:
    """Return the log of the number of joint values of each unknown and its neighbours."""
    count, limit = len(log_counts), math.log(_MAX_TABLE_SIZE)
    is_small = (np.bincount(rows, log_counts[columns]) <= limit)[rows]
    sizes = np.where(np.bincount(columns[~is_small], minlength=count) > 0, math.inf, log_counts)
    rows, columns = rows[is_small], columns[is_small]
    starts = np.searchsorted(rows, rows)
    first, offsets = enumerate_repeats(np.searchsorted(rows, rows, "right") - starts)
    owners, others = divmod(
        np.unique(columns[first] * count + columns[starts[first] + offsets]), count
    )
    is_other = owners != others
    return sizes + np.bincount(owners[is_other], log_counts[others[is_other]], count)


def sum_out_discrete(target: Target, max_node_count: int) -> tuple[Target, Tensor, Tensor] | None:
    """Eliminate discrete unknowns of few neighbours, in rounds, as the forward algorithm does.

    Return the marginal density of the rest, of at most `max_node_count` nodes, the
     eliminated inputs, and their draws given the rest.
    """
    graph, eliminated, draws = target.graph, [], []
    max_graph_size = len(graph) + MAX_ENUMERATED_NODES
    for _ in range(_MAX_ROUND_COUNT):
        unknowns, terms = target.unknowns, target.all_terms
        positions = np.flatnonzero(unknowns.is_discrete)
        inputs = unknowns.inputs[positions]
        if not (pairs := graph.list_dependencies(terms, inputs, 4 * target.node_count + 10**5)):
            break
        (rows, columns), counts = pairs, count_values(inputs)
        sizes = _measure_tables(rows, columns, np.log(counts))
        limits = graph.concatenate([unknowns.lower, unknowns.upper])
        is_eligible = (sizes <= math.log(_MAX_TABLE_SIZE)) & ~graph.find_ancestors(limits)[
            inputs.ids
        ]
        if (
            not is_eligible.any()
            or len(graph) + counts[is_eligible].max() * target.node_count > max_graph_size
        ):
            break
        # A short chain is eliminated from its ends, and a long one by halves, which costs more.
        is_smallest = is_eligible & (sizes <= sizes[is_eligible].min() + 1e-9)
        candidates = np.flatnonzero(
            is_smallest if 25 * is_smallest.sum() > is_eligible.sum() else is_eligible
        )
        order = candidates[np.argsort(sizes[candidates], kind="stable")]
        is_chosen = colour_unknowns(rows, columns, order, len(inputs)) == 0
        is_read = is_chosen[columns]
        log_densities = graph.sum_groups(terms[rows[is_read]], columns[is_read], len(inputs))
        enumerations = [
            Enumeration.build(inputs[is_chosen][members], log_densities[is_chosen][members])
            for members in split_by_label(counts[is_chosen].astype(np.int64))
        ]
        new_terms = [target.terms[~target.terms.reads(inputs[is_chosen])]]
        new_terms += [enumeration.build_log_total() for enumeration in enumerations]
        remaining = unknowns[np.delete(np.arange(len(unknowns)), positions[is_chosen])]
        marginal = replace(target, unknowns=remaining, terms=graph.concatenate(new_terms))
        if marginal.node_count > max_node_count:
            break
        target = marginal
        eliminated += [enumeration.inputs for enumeration in enumerations]
        draws += [enumeration.draw_values() for enumeration in enumerations]
    if not eliminated:
        return None
    old, new, unknowns = graph.concatenate(eliminated), graph.concatenate(draws), target.unknowns
    is_stale = unknowns.location.reads(old) | unknowns.scale.reads(old)
    location, scale = (
        graph.where(is_stale, 0.0, unknowns.location),
        graph.where(is_stale, 1.0, unknowns.scale),
    )
    unknowns = replace(unknowns, location=location, scale=scale)
    return replace(target, unknowns=unknowns), old, graph.substitute(new, old, new)
