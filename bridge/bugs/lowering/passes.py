"""The list of passes from a BUGS model to the dialect-free model that both back ends take.

The result is a syntax tree in which every name and operator has its JAGS meaning, with these
further constructs:

- `Relation.truncation` renormalises a density. `Relation.censoring` restricts the unobserved
  elements without renormalising, and its limits may depend on the node in turn.
- An observed ``x ~ dloglik(e)`` is a factor: it adds ``e`` to the log posterior.
- ``cut(e)`` has the value of ``e``, and passes no information back to it.
- Stochastic nodes may form directed cycles. Their joint density is the product of their own.
- Any entry of `DISTRIBUTIONS`, fractional counts and partly observed vectors.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from bridge.bugs.analysis.checks import check_names
from bridge.bugs.lowering import (
    arrays,
    bounds,
    cuts,
    cycles,
    densities,
    dialect,
    functions,
    notation,
    parameter_ranges,
    rounding,
    transformations,
)
from bridge.bugs.lowering.context import Rewrite, RewriteContext
from bridge.bugs.syntax.tree import Relation

type Pass = Callable[[list[Relation], RewriteContext], list[Relation]]
type DistributionRewrite = Callable[[Relation, RewriteContext], list[Relation]]


@dataclass(frozen=True, eq=False)
class NeutralModel:
    """The dialect-free `relations`, and the `rewrites` that gave them."""

    context: RewriteContext
    relations: tuple[Relation, ...]
    rewrites: tuple[Rewrite, ...]


def map_distributions(rewrite: DistributionRewrite) -> Pass:
    """Return the pass that replaces each stochastic relation with its `rewrite`."""
    return lambda relations, context: [
        new for old in relations for new in (rewrite(old, context) if old.stochastic else [old])
    ]


def _rebuild_graph_after(rewrite: Pass) -> Pass:
    return lambda relations, context: context.update_graph(relations, rewrite(relations, context))


def _bind_data(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    if (data := context.data) is not None:
        check_names(context.model, data)
        renamed = {context.renamed_nodes.get(name, name): array for name, array in data.items()}
        context.build_graph(relations, renamed)
    return relations


def _drop_empty_loops(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    if not context.graph:
        return relations
    expanded_relations = {statement.relation for statement in context.graph.statements}
    return [relation for relation in relations if relation in expanded_relations]


NEUTRAL_PASSES: tuple[Pass, ...] = (
    # These need no data. Afterwards each name and operator has the same meaning in both dialects.
    notation.regroup_ranges,
    notation.rename_reserved_words,
    notation.rename_distributions,
    functions.expand_functions,
    dialect.check_notation,
    # These depend on the values of the data.
    _bind_data,
    _rebuild_graph_after(rounding.floor_index_divisions),
    _rebuild_graph_after(arrays.rewrite_array_arguments),
    _rebuild_graph_after(rounding.round_arguments),
    _rebuild_graph_after(cuts.remove_redundant_cuts),
    _rebuild_graph_after(functions.check_ranks),
    dialect.check_subscripts,
    _rebuild_graph_after(densities.replace_zero_parameters),
    # These depend on what is observed. The graph keeps the user's own nodes and distributions.
    densities.observe_dummy_nodes,
    _drop_empty_loops,
    transformations.move_data_transformations,
    cycles.resolve_cycles,
    map_distributions(parameter_ranges.rewrite_unchecked_ranges),
    map_distributions(densities.rewrite_unnormalised_weights),
    map_distributions(bounds.constrain_flat_prior),
    map_distributions(cuts.cut_one_way_bounds),
)


def apply_passes(
    passes: Iterable[Pass], relations: Iterable[Relation], context: RewriteContext
) -> list[Relation]:
    result = list(relations)
    for apply_pass in passes:
        result = apply_pass(result, context)
    return result


def lower_model(context: RewriteContext) -> NeutralModel:
    """Apply `NEUTRAL_PASSES` to the model, or raise `dialect.JagsDialectError`."""
    relations = apply_passes(NEUTRAL_PASSES, context.model.relations, context)
    return NeutralModel(context, tuple(relations), tuple(context.rewrites))
