"""The pass for transformed data: nodes defined both by a function of data and by a distribution."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bridge.bugs.analysis.graph import ModelGraph
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.syntax.tree import Relation


def find_data_transformations(relations: Sequence[Relation]) -> list[Relation]:
    """Return the logical relations whose target, by syntax alone, also has a distribution."""

    def get_key(relation: Relation) -> tuple:
        target = relation.target
        loops = [(o.counter, o.sequence) for o in relation.loops if o.counter in target.names]
        return target, frozenset(loops)

    stochastic_keys = {get_key(relation) for relation in relations if relation.stochastic}
    return [r for r in relations if is_logical(r) and get_key(r) in stochastic_keys]


def move_data_transformations(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Move each function of the data that also has a distribution to the data block."""
    graph = context.graph
    moved = (
        [*_find_redefinitions(graph, context)] if graph else find_data_transformations(relations)
    )
    for relation in moved:
        context.record_rewrite(
            relation,
            t"{relation.target} is both worked out from the data and given a distribution, so it "
            t"is made in a data block.",
        )
    return [replace(r, in_data_block=True) if r in moved else r for r in relations]


def is_logical(relation: Relation) -> bool:
    return not (relation.stochastic or relation.in_data_block)


def _find_redefinitions(graph: ModelGraph, context: RewriteContext) -> Iterator[Relation]:
    """Yield the logical relations that define an element which also has a distribution."""
    stochastic = defaultdict(list)
    for statement in graph.statements:
        if statement.relation.stochastic:
            stochastic[statement.name].append(statement)
    for statement in graph.statements:
        relation, others = statement.relation, stochastic[statement.name]
        if not others or not is_logical(relation):
            continue
        indices = np.concatenate([other.get_flat_indices(graph.values) for other in others])
        if np.isin(statement.get_flat_indices(graph.values), indices).any():
            if context.get_missing_mask(statement).any():
                raise context.build_error(
                    relation,
                    t"{relation.target} is defined with <- here and with ~ at line "
                    t"{others[0].relation.line}. BUGS allows that only for a function of data "
                    t"with no missing values. Remove one definition, or supply the values as data.",
                )
            yield relation
