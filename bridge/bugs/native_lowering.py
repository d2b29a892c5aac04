"""The native back end: from the dialect-free model to the graph that the compiler takes."""

from dataclasses import replace

import numpy as np

from bridge.bugs.analysis.checks import check_redefinitions
from bridge.bugs.analysis.graph import ModelGraph, build_graph
from bridge.bugs.jags_lowering.translation import Translation
from bridge.bugs.lowering.bounds import convert_to_truncation
from bridge.bugs.lowering.context import RewriteContext
from bridge.bugs.lowering.densities import expand_log_density
from bridge.bugs.lowering.dialect import has_random_parameters
from bridge.bugs.lowering.functions import find_definition
from bridge.bugs.lowering.passes import NeutralModel, Pass, apply_passes, map_distributions
from bridge.bugs.syntax.tree import Call, Relation, Variable
from bridge.errors import Option


def _is_generic(relation: Relation) -> bool:
    return relation.stochastic and relation.distribution.name == "dloglik"


def _split_generic_prior(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Write an unobserved ``x ~ dloglik(e)`` as a flat prior and a factor."""
    statement = context.expand_relation(relation) if _is_generic(relation) else None
    if statement and context.get_missing_mask(statement).any():
        return expand_log_density(relation, None, context)
    return [relation]


def _bind_spatial_prediction(relation: Relation, context: RewriteContext) -> list[Relation]:
    """Append to a prediction's arguments those of the field that it extends."""
    call = relation.distribution
    if call.name not in ("spatial.pred", "spatial.unipred"):
        return [relation]
    assert context.graph
    field = find_definition(context.graph.model.relations, call.args[-1])
    if not field or field.distribution.name not in ("spatial.exp", "spatial.disc"):
        raise context.build_error(
            relation,
            t"the last argument of {call.name}, {call.args[-1]}, must be a vector that one "
            t"spatial.exp or spatial.disc line defines. Name that vector.",
        )
    name, args = field.distribution.name, field.distribution.args
    return [replace(relation, value=Call(f"{name}.pred", (*call.args, *args)))]


NATIVE_PASSES: tuple[Pass, ...] = (
    map_distributions(_split_generic_prior),
    map_distributions(_bind_spatial_prediction),
)


def build_native_graph(translation: Translation) -> ModelGraph:
    """Return the graph for the compiler. Its nodes include those of ``translation.graph``."""
    assert translation.graph
    neutral = translation.neutral
    return _lower_neutral_model(neutral) if neutral else _lower_jags_graph(translation.graph)


@np.errstate(all="ignore")
def _lower_neutral_model(neutral: NeutralModel) -> ModelGraph:
    """Return the graph of `neutral`, with its tables of iterations and its dummy nodes as data."""
    context, graph = neutral.context, neutral.context.graph
    assert graph
    relations = apply_passes(NATIVE_PASSES, neutral.relations, context)
    names = {name for r in relations for name in (r.target.name, *r.input_names)}
    constants = [relation for relation in context.constants if relation.target.name in names]
    relations = [r for r in constants if r.target.name not in context.values] + relations
    # The data determine part or all of these, though they are not among the user's data.
    known_names = {r.target.name for r in constants}
    known_names |= {r.target.name for r in relations if _is_generic(r)}
    data = {name: context.values[name] for name in sorted(known_names & context.values.keys())}
    if not data and tuple(relations) == graph.model.relations:
        return graph
    return build_graph(replace(graph.model, relations=tuple(relations)), {**graph.data, **data})


def _lower_jags_graph(graph: ModelGraph) -> ModelGraph:
    """Return the graph of a JAGS model, with I(,) as T(,) and each ``dim`` of the data as data."""
    model, relations, dimensions = graph.model, [], {}
    for relation in model.relations:
        if relation.censoring and has_random_parameters(relation, model):
            raise model.build_error(
                relation.line,
                t"JAGS has no censoring of this kind. Give {Option('dialect', 'bugs')}.",
            )
        match relation.target, relation.formula:
            case Variable(target, ()), Call("dim", (Variable(name, ()),)) if name in graph.data:
                dimensions[target] = np.array(graph.data[name].shape, float)
            case _:
                relations.append(
                    convert_to_truncation(relation) if relation.censoring else relation
                )
    if tuple(relations) != model.relations:
        graph = build_graph(
            replace(model, relations=tuple(relations)), {**graph.data, **dimensions}
        )
    check_redefinitions(graph, lambda relation: relation.in_data_block)
    return graph
