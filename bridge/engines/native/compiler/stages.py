"""Divide a target at its cuts into stages, each sampled given the earlier ones' draws."""

from dataclasses import dataclass

import numpy as np

from bridge.arrays import IntArray
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.target import Target, split_by_label

_MAX_VISIT_COUNT = 10**8


@dataclass(frozen=True, eq=False)
class Stage:
    """`target` reads the inputs `copies`, which must hold `sources` of the earlier stages."""

    target: Target
    copies: Tensor
    sources: Tensor


def split_stages(target: Target) -> list[Stage]:
    graph, unknowns = target.graph, target.unknowns
    cone = Tensor(graph, np.flatnonzero(graph.find_ancestors(target.all_terms)))
    cuts = cone[cone.get_field("op") == Op.CUT]
    if not len(cuts):
        return [Stage(target, cuts, cuts)] if len(unknowns) else []
    limits = (cuts.get_field(name) for name in ("lower", "upper", "is_integer"))
    copies = graph.create_inputs(cuts.shape, *limits)
    target, stages = target.substitute(cuts, copies), []
    for positions in split_by_label(_compute_depths(target, copies, cuts)):
        conditional = target.condition(positions)
        is_read = graph.find_ancestors(conditional.all_terms)[copies.ids]
        stages.append(Stage(conditional, copies[is_read], cuts[is_read]))
    return stages


def _compute_depths(target: Target, copies: Tensor, sources: Tensor) -> IntArray:
    """Return for each unknown the largest number of cuts on a path to it."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph, inputs, terms = target.graph, target.unknowns.inputs, target.all_terms
    count, copy_start = len(inputs), len(inputs) + len(terms)
    uses, copy_uses, origins = (
        graph.list_dependencies(*pair, _MAX_VISIT_COUNT)
        for pair in ((terms, inputs), (terms, copies), (sources, inputs))
    )
    assert uses and copy_uses and origins
    # Terms and their unknowns are linked both ways, and a cut passes one way only.
    tails = np.concatenate([uses[0] + count, uses[1], copy_uses[1] + copy_start, origins[1]])
    heads = np.concatenate(
        [uses[1], uses[0] + count, copy_uses[0] + count, origins[0] + copy_start]
    )
    links = coo_array((np.ones(len(tails)), (tails, heads)), (copy_start + len(copies),) * 2)
    component_count, components = connected_components(links, connection="strong")
    is_between = components[tails] != components[heads]
    tails, heads = components[tails[is_between]], components[heads[is_between]]
    depths = np.zeros(component_count, np.int64)
    while (depths[heads] <= depths[tails]).any():
        np.maximum.at(depths, heads, depths[tails] + 1)
    return depths[components[:count]]
