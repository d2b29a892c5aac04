"""A Gibbs sweep: exact draws where the graph allows them, and slice sampling elsewhere."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from bridge.arrays import IntArray
from bridge.engines.native.compiler.execution.program import Program
from bridge.engines.native.compiler.ir.derivatives import merge_like_terms
from bridge.engines.native.compiler.ir.graph import Tensor, hoist_invariants
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.kernels import conjugate, discrete, drivers
from bridge.engines.native.compiler.kernels.runner import Kernel, build_assignment
from bridge.engines.native.compiler.kernels.transforms import (
    MAX_LOG,
    constrain_values,
    unconstrain_values,
)
from bridge.engines.native.compiler.target import Target, split_by_label

# A sweep may read this many nodes however small its target, and no more however large.
_MIN_SWEEP_NODE_COUNT, _MAX_SWEEP_NODE_COUNT = 40_000, 4_000_000
_MAX_VISIT_COUNT = 10**8


class SweepCostError(Exception):
    """The unknowns share so many terms that a sweep would cost many gradients."""


@dataclass(eq=False)
class Sweep:
    """Kernels that together update every unknown, and the arrays that each method updates."""

    kernels: list[Kernel] = field(default_factory=list)
    names_by_method: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, method: str, target: Target, *kernels: Kernel) -> None:
        self.kernels += kernels
        self.names_by_method[method] += target.list_names()

    def add_draws(self, method: str, target: Target, draws: Tensor) -> None:
        self.add(method, target, build_assignment(target.unknowns.inputs, draws))


def build_sweep(target: Target, max_pass_count: int | None = None) -> Sweep:
    """Raise SweepCostError if its inexact updates read the graph over `max_pass_count` times."""
    sweep, normal_groups, coloured, budget = Sweep(), [], [], math.inf
    if max_pass_count:
        budget = max(_MIN_SWEEP_NODE_COUNT, max_pass_count * target.node_count)
        budget = min(budget, max(_MAX_SWEEP_NODE_COUNT, 2 * target.node_count))
    groups = target.unknowns.split_groups()
    limits = (side.get_constants() for side in (target.unknowns.lower, target.unknowns.upper))
    is_unbounded = np.isinf(list(limits)).all(axis=0) & ~target.unknowns.is_discrete
    # Often all unbounded unknowns are jointly normal, and one analysis then serves for all.
    if sum(is_unbounded[positions].all() for positions in groups) > 1:
        conditional = target.condition(np.flatnonzero(is_unbounded))
        if (draws := conjugate.draw_normal(conditional)) is not None:
            normal_groups.append((np.flatnonzero(is_unbounded), conditional, draws))
            groups = [positions for positions in groups if not is_unbounded[positions].all()]
    for positions in groups:
        conditional = target.condition(positions)
        match _draw_conjugate(conditional):
            case "normal", draws:
                normal_groups.append((positions, conditional, draws))
                continue
            case family, draws:
                sweep.add_draws(f"conjugate {family}", conditional, draws)
                continue
        terms, inputs = conditional.all_terms, conditional.unknowns.inputs
        if not (
            pairs := target.graph.list_dependencies(
                terms, inputs, int(min(4 * budget, _MAX_VISIT_COUNT))
            )
        ):
            raise SweepCostError
        colours = discrete.colour_unknowns(*pairs, np.arange(len(inputs)), len(inputs))
        for members in split_by_label(colours):
            coloured.append((part := conditional.condition(members), len(members) < len(inputs)))
            if (budget := budget - part.node_count) < 0:
                raise SweepCostError
    for conditional, draws in _merge_normal_groups(target, normal_groups):
        sweep.add_draws("conjugate normal", conditional, draws)
    for conditional, is_untried in coloured:
        _add_independent_update(sweep, conditional, is_untried)
    return sweep


def _draw_conjugate(target: Target) -> tuple[str, Tensor] | None:
    """Return the family of `target` and exact draws from it, or None if it is not conjugate."""
    if target.unknowns.is_discrete.any():
        return None
    if result := conjugate.draw_gamma_or_beta(target):
        return result
    draws = conjugate.draw_normal(target)
    return None if draws is None else ("normal", draws)


def _merge_normal_groups(
    target: Target, groups: list[tuple[IntArray, Target, Tensor]]
) -> list[tuple[Target, Tensor]]:
    """Join the groups that are jointly normal, so that their correlation costs no mixing."""

    merged: list[tuple[IntArray, Target, Tensor]] = []
    for group in groups:
        for index, other in enumerate(merged):
            positions = np.union1d(other[0], group[0])
            if (
                draws := conjugate.draw_normal(conditional := target.condition(positions))
            ) is not None:
                merged[index] = positions, conditional, draws
                break
        else:
            merged.append(group)
    return [each[1:] for each in merged]


def _add_independent_update(sweep: Sweep, target: Target, is_untried: bool) -> None:
    """Add an update of unknowns that share no term."""
    graph, inputs = target.graph, target.unknowns.inputs
    is_discrete = bool(target.unknowns.is_discrete.any())
    if is_untried and (result := _draw_conjugate(target)):
        return sweep.add_draws(f"conjugate {result[0]}", target, result[1])
    value_count = discrete.count_values(inputs).max()
    is_enumerated = value_count <= 2 or (
        value_count <= discrete.MAX_VALUE_COUNT
        and value_count * target.node_count <= discrete.MAX_ENUMERATED_NODES
    )
    terms = target.all_terms if is_enumerated else target.terms
    owners = graph.find_last_sources(inputs)[terms.ids]
    log_densities = graph.sum_groups(terms, owners, len(inputs))
    if is_enumerated:
        draws = discrete.Enumeration.build(inputs, log_densities).draw_values()
        return sweep.add_draws("enumeration", target, draws)
    return sweep.add("slice", target, *_build_slice(target, log_densities, is_discrete))


def _build_slice(target: Target, log_densities: Tensor, is_discrete: bool) -> list[Kernel]:
    """Sample an unknown with one finite limit on the log scale, and any other as it is."""
    graph, unknowns, x = target.graph, target.unknowns, target.unknowns.inputs
    lower, upper, size = unknowns.lower, unknowns.upper, len(x)
    if is_discrete:
        lower, upper = -(-lower).apply(Op.FLOOR), upper.apply(Op.FLOOR)
    is_logged = (np.isinf(lower.get_constants()) != np.isinf(upper.get_constants())) & (
        not is_discrete
    )
    point = graph.create_inputs(
        x.shape,
        np.where(is_logged, -math.inf, x.get_field("lower")),
        np.where(is_logged, math.inf, x.get_field("upper")),
        is_discrete,
    )
    results = graph.create_inputs((3, size))
    width_addresses = graph.allocate_memory(
        (drivers.SLICE_VECTOR_COUNT - drivers.WIDTH) * size
    ) + np.arange(size)
    mapped = graph.where(is_logged, lower, -math.inf), graph.where(is_logged, upper, math.inf)
    values, log_slopes = constrain_values(point, *mapped)
    body = merge_like_terms(graph.substitute(log_densities, x, values) + log_slopes, point)
    body, cells, parts = hoist_invariants(body, point)
    limits = graph.where(is_logged, -MAX_LOG, lower), graph.where(is_logged, MAX_LOG, upper)
    prologue = build_assignment(
        graph.concatenate([point, results[1:], cells]),
        graph.concatenate([unconstrain_values(x, *mapped), *limits, parts]),
    )
    kind = drivers.INTEGER_SLICE if is_discrete else drivers.SLICE
    base, widths = int(point.get_addresses()[0]), [(width_addresses, np.full(size, 4.0))]
    kernel = Kernel(kind, Program(results[0], body), size, base, 10 + 9 * size, widths)
    return [prologue, kernel, build_assignment(x, values)]
