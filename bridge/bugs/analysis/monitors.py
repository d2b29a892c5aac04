"""Selecting the nodes whose draws are stored."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bridge.arrays import BoolArray
from bridge.bugs.analysis import evaluate
from bridge.bugs.analysis.graph import ModelGraph
from bridge.bugs.readers.model_file import split_node_names
from bridge.bugs.syntax.parser import parse_model
from bridge.bugs.syntax.tree import Variable, find_reachable
from bridge.errors import InputError, Option
from bridge.formatting import format_list

_MAX_ARRAY_ELEMENTS = 60
_MAX_TOTAL_ELEMENTS = 300
# The names other than nodes that runjags' #monitor# accepts.
_FIT_STATISTICS = frozenset(["deviance", "dic", "pd", "pD", "popt", "ped", "full.pd"])


@dataclass(frozen=True, eq=False)
class Monitors:
    """The monitored elements of each node, None meaning all; and the nodes omitted as too large."""

    masks: dict[str, BoolArray | None]
    omitted_names: tuple[str, ...] = ()


def find_top_level_parameters(graph: ModelGraph) -> list[str]:
    """Return the unknowns that have a stochastic descendant and no unknown ancestor."""
    unknown_names = graph.unobserved_masks.keys()
    return [
        name
        for name in unknown_names
        if name in graph.informed_names and name not in graph.data
        if not find_reachable({name}, graph.model.parents) & (unknown_names - {name})
    ]


def select_default_monitors(graph: ModelGraph, user_names: frozenset[str]) -> Monitors:
    """Select the parameters and derived quantities among `user_names`, up to the size limits.

    A derived quantity is a logical scalar, or a logical array with no stochastic descendant.
    """
    relations, informed_names = graph.model.relations, graph.informed_names
    logical_names = {relation.target.name for relation in relations if not relation.stochastic}
    sizes = {
        name: int(graph.unknown_masks[name].sum()) if name in graph.values else 1
        for name in dict.fromkeys(relation.target.name for relation in relations)
        if name in user_names
    }
    unresolved = {r.target.name for r in graph.unresolved_relations} - graph.data.keys()
    parameters = {*graph.unobserved_masks, *(unresolved & graph.model.stochastic_names)}
    derived = {name for name in logical_names & sizes.keys() if sizes[name] == 1}
    derived |= {name for name in logical_names - informed_names if sizes.get(name)}
    names = [name for name in sizes if name in parameters or name in derived]
    # Missing outcomes are of interest only when there is nothing else.
    names = [name for name in names if name not in graph.data or name in informed_names] or names
    top_level = find_top_level_parameters(graph)
    selected: set[str] = set()
    remaining_count = _MAX_TOTAL_ELEMENTS
    for name in sorted(names, key=lambda n: (n not in top_level, n in graph.data, sizes[n])):
        is_eligible = name in top_level or sizes[name] <= _MAX_ARRAY_ELEMENTS
        if not selected or (is_eligible and sizes[name] <= remaining_count):
            selected.add(name)
            remaining_count -= sizes[name]
    masks = {name: _get_missing_mask(name, graph) for name in names if name in selected}
    return Monitors(masks, tuple(name for name in names if name not in selected))


def parse_monitors(texts: Sequence[str], graph: ModelGraph, renamed: dict[str, str]) -> Monitors:
    """Parse lists of nodes or slices, such as ``beta`` or ``mu[1:3, 2]``."""
    masks: dict[str, BoolArray | None] = {}
    for text in (text for group in texts for text in split_node_names(group)):
        option = Option("monitor", text)
        try:
            node = parse_model(f"model {{ {text} <- 0 }}").relations[0].target
        except InputError:
            raise InputError(t"{option}: name a node, as in beta or beta[1:3].") from None
        node = Variable(name := renamed.get(node.name, node.name), node.subscripts)
        if name not in graph.model.defined_names | graph.data.keys():
            if name in _FIT_STATISTICS:
                continue
            defined_names = sorted(graph.model.defined_names)
            matches = difflib.get_close_matches(name, defined_names, n=3, cutoff=0.5)
            raise InputError(
                t"{option}: {graph.model.source} has no node {name}. "
                t"Choose among its nodes, such as {format_list(matches or defined_names)}."
            )
        mask = _build_mask(node, graph, option)
        previous = masks.get(name, mask)
        masks[name] = None if mask is None or previous is None else mask | previous
    return Monitors(masks)


def _get_missing_mask(name: str, graph: ModelGraph) -> BoolArray | None:
    """Return the missing elements of a node that is partly data, since BUGS monitors only those."""
    return mask if name in graph.data and (mask := np.isnan(graph.data[name])).any() else None


def _build_mask(node: Variable, graph: ModelGraph, option: Option) -> BoolArray | None:
    if not node.subscripts:
        return _get_missing_mask(node.name, graph)
    shape = graph.values[node.name].shape if node.name in graph.values else ()
    try:
        subscripts = evaluate.evaluate_subscripts(node, evaluate.IterationSpace(), graph.values)[1]
        indices = evaluate.ravel_subscripts(subscripts, shape)
    except evaluate.SizeLimitError:
        indices = np.array([-1])
    if not indices.size or (indices < 0).any():
        size = f"has the size {' x '.join(map(str, shape))}" if shape else "has no known size"
        raise InputError(
            t"{option}: {node.name} {size}, so that part of it cannot be kept. "
            t"Correct the subscripts, or name the whole node."
        )
    mask = np.zeros(shape, bool)
    mask.flat[indices] = True
    return mask
