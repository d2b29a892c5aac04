"""Passes that move functions of the data into JAGS' data block, which BUGS does not have."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bridge.bugs.analysis.cycles import find_cycles
from bridge.bugs.initial_values.generator import Point
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.lowering.transformations import is_logical
from bridge.bugs.syntax.tree import Relation


def move_constants(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Move the constants that close a cycle or set a range."""
    graph = context.graph
    reasons: dict[Relation, str] = {}
    for statement in find_cycles(graph, lambda _: True) if graph else ():
        relation = statement.relation
        is_movable = is_logical(relation) and relation in relations
        if is_movable and not context.get_missing_mask(statement).any():
            reason = "depends on the data alone; making it in a data block breaks a cycle."
            reasons[relation] = reason
    for relation in _find_constants(relations, _find_size_names(relations), context):
        reasons.setdefault(relation, "sets a range, which JAGS must know first, from a data block.")
    for relation, reason in reasons.items():
        context.record_rewrite(relation, t"{relation.target} {reason}")
    return [replace(r, in_data_block=True) if r in reasons else r for r in relations]


def build_data_block(
    relations: list[Relation], context: RewriteContext, data: Point
) -> tuple[list[Relation], Point]:
    """Return `relations` with a self-contained data block, and the data that they need."""
    relations = [*(replace(r, in_data_block=True) for r in context.constants), *relations]
    # The data block cannot read the model block, so the constants that it reads move too.
    while True:
        block = [relation for relation in relations if relation.in_data_block]
        input_names = {name for relation in block for name in relation.input_names}
        if not (constants := set(_find_constants(relations, input_names, context))):
            break
        relations = [replace(r, in_data_block=True) if r in constants else r for r in relations]
    # JAGS needs the ranges within the data block before it evaluates that block.
    size_names = _find_size_names(block) & context.values.keys()
    sizes = [r for r in block if r.target.name in size_names and not r.stochastic]
    for relation in sizes:
        context.record_rewrite(relation, t"{relation} is worked out and passed in as data.")
    relations = [relation for relation in relations if relation not in sizes]

    used_names = {name for r in relations for name in (r.target.name, *r.input_names)}
    used_names.update(*(declaration.names for declaration in context.model.declarations))
    data = {name: array for name, array in data.items() if name in used_names}
    data |= {relation.target.name: context.values[relation.target.name] for relation in sizes}
    # JAGS would undersize an array that the data block defines only in part.
    block_names = {r.target.name for r in relations if r.in_data_block} - data.keys()
    for relation in (r for r in relations if r.target.name in block_names and not r.in_data_block):
        statement = context.expand_relation(relation)
        if statement and (not relation.stochastic or context.get_missing_mask(statement).any()):
            data[statement.name] = np.full(context.values[statement.name].shape, np.nan)
    return relations, data


def _find_constants(
    relations: list[Relation], names: set[str], context: RewriteContext
) -> Iterator[Relation]:
    """Yield the model block's logical relations that define `names` from the data alone."""
    for relation in (r for r in relations if r.target.name in names and is_logical(r)):
        statement = context.expand_relation(relation)
        if not (statement and context.get_missing_mask(statement).any()):
            yield relation


def _find_size_names(relations: list[Relation]) -> set[str]:
    """Return the names that determine which elements `relations` define."""
    return {
        name
        for relation in relations
        for expression in (*relation.target.children, *(loop.sequence for loop in relation.loops))
        for name in expression.names & relation.input_names
    }
