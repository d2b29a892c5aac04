"""Translating a model to JAGS code. Its dialect depends on which passes of JAGS it needs."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bridge.arrays import FloatArray
from bridge.bugs.analysis import checks
from bridge.bugs.analysis.graph import ModelGraph, build_graph
from bridge.bugs.jags_lowering import bounds, data_block, densities, obstacles
from bridge.bugs.jags_lowering.dead_nodes import eliminate_dead_nodes
from bridge.bugs.lowering import dialect as dialects
from bridge.bugs.lowering.context import JagsObstacle, Rewrite, RewriteContext
from bridge.bugs.lowering.densities import record_normalised_weights
from bridge.bugs.lowering.deviance import UndefinedDevianceError, build_deviance
from bridge.bugs.lowering.passes import (
    NeutralModel,
    Pass,
    apply_passes,
    lower_model,
    map_distributions,
)
from bridge.bugs.readers.inputs import ModelInputs
from bridge.bugs.readers.model_file import ModelFile
from bridge.bugs.syntax.printer import format_model
from bridge.bugs.syntax.tree import ModelTree, Relation
from bridge.bugs.syntax.vocabulary import check_supported

JAGS_PASSES: tuple[Pass, ...] = (
    obstacles.refuse_native_constructs,
    data_block.move_constants,
    map_distributions(bounds.join_one_way_bound),
    map_distributions(densities.expand_cyclic_density),
    map_distributions(densities.rewrite_missing_distribution),
    map_distributions(densities.rewrite_fractional_counts),
    map_distributions(densities.rewrite_partly_missing_vector),
    map_distributions(bounds.marginalise_censored_times),
    map_distributions(bounds.rewrite_censoring),
    map_distributions(bounds.merge_uniform_limits),
    map_distributions(bounds.replace_flat_prior),
    map_distributions(densities.apply_zeros_trick),
)


@dataclass(frozen=True, eq=False)
class Translation:
    """JAGS code that is equivalent to the user's model.

    Attributes
    ----------
    source_lines
        The line of the user's file for each line of `code`.
    graph
        The model expanded over its data; None if the data are incomplete.
    renamed_nodes
        The name in `code` of each node whose own name JAGS reserves.
    deviance_source
        "engine" if the engine's deviance is valid, "own" if `code` and `neutral` define it, or
        else why there is none.
    neutral
        The dialect-free model from which `code` was made; None if `code` is the user's own.
    """

    dialect: str
    dialect_reason: str
    code: str
    source_lines: tuple[int, ...]
    graph: ModelGraph | None
    data: dict[str, FloatArray]
    rewrites: tuple[Rewrite, ...] = ()
    renamed_nodes: dict[str, str] = field(default_factory=dict)
    deviance_source: str = "engine"
    neutral: NeutralModel | None = None

    @cached_property
    def jags_obstacle(self) -> JagsObstacle | None:
        """The construct, if any, for which `code` does not give the model's distribution."""
        candidates = [*self.neutral.context.jags_obstacles] if self.neutral else []
        if self.graph and (wishart := obstacles.find_nonconjugate_wishart(self.graph)):
            candidates.append(wishart)
        return min(candidates, key=lambda obstacle: obstacle.error is None, default=None)

    def list_rewrites(self, is_native: bool) -> list[Rewrite]:
        """Return the rewrites of `code` or, if `is_native`, of the dialect-free model, by line."""
        if not (is_native and self.neutral):
            return list(self.rewrites)
        return [r for r in self.rewrites if r in self.neutral.rewrites and not r.for_jags]

    def check_code(self) -> None:
        """Raise InputError if `code` has a construct that only the native engine runs."""
        if self.jags_obstacle and self.jags_obstacle.error:
            raise self.jags_obstacle.error


@np.errstate(all="ignore")
def translate_model(
    file: ModelFile,
    inputs: ModelInputs,
    dialect: str | None = None,
    *,
    for_sampling: bool = True,
    with_deviance: bool = True,
    monitored: set[str] | None = None,
) -> Translation:
    """Translate `file` from `dialect`, or from the dialect inferred from the model and `inputs`.

    Unless `for_sampling`, the data may be incomplete and an ambiguous model is read as BUGS.
    If the `monitored` names are given, dead nodes are eliminated.
    """
    dialects.check_dialect(dialect)
    model = file.model
    has_data = for_sampling or not checks.find_undefined_names(model, inputs.data)
    model_evidence = {dialect: "--dialect"} if dialect else dialects.find_model_evidence(file)
    evidence = model_evidence or dialects.find_file_evidence(file, inputs.styles)
    dialect, reason = next(iter(evidence.items())) if len(evidence) == 1 else (None, "")
    bugs_hint = dialects.find_bugs_hint(model)
    if dialect == "jags" and (model_evidence or bugs_hint):
        return _keep_source(model, inputs, has_data, reason)

    check_supported(model)
    data = inputs.data if has_data else None
    context = RewriteContext(model, data, inputs.inits, dialect, bool(bugs_hint), for_sampling)
    try:
        neutral = lower_model(context)
    except dialects.JagsDialectError as error:
        return _keep_source(model, inputs, has_data, str(error) or reason)
    relations = apply_passes(JAGS_PASSES, neutral.relations, context)

    semantic_rewrites, required_rewrites = context.semantic_rewrites, context.required_rewrites
    if (normalised := context.normalised_relations) and not model_evidence and dialect != "jags":
        # OpenBUGS cannot start this model, which outweighs the format of its files.
        dialect = None if semantic_rewrites else "jags"
        reason = f"probabilities that do not sum to 1 at line {normalised[0].line}"
    if dialect == "jags" and (semantic_rewrites or not required_rewrites):
        return _keep_source(model, inputs, has_data, reason)
    is_ambiguous = not (dialect or model_evidence) and (bugs_hint or not required_rewrites)
    if semantic_rewrites and is_ambiguous and for_sampling:
        raise dialects.build_ambiguity_error(model, semantic_rewrites)

    if monitored is not None:
        relations = eliminate_dead_nodes(relations, context, monitored)
    if dialect != "bugs":
        refusals = (f"line {r.line}, which JAGS would refuse" for r in context.required_rewrites)
        reason = bugs_hint or next(refusals, "")
    neutral = replace(neutral, rewrites=(*neutral.rewrites, *record_normalised_weights(context)))
    return _emit_program(relations, neutral, inputs, with_deviance, reason)


def _keep_source(model: ModelTree, inputs: ModelInputs, has_data: bool, reason: str) -> Translation:
    """Return the translation of a JAGS model, which is its own text."""
    if has_data:
        checks.check_names(model, inputs.data)
    lines = tuple(range(model.first_line, model.first_line + model.text.count("\n") + 2))
    graph = build_graph(model, inputs.data) if has_data else None
    return Translation("jags", reason, model.text + "\n", lines, graph, inputs.data)


def _emit_program(
    relations: list[Relation],
    neutral: NeutralModel,
    inputs: ModelInputs,
    with_deviance: bool,
    reason: str,
) -> Translation:
    context = neutral.context
    model, graph, source, renamed = context.model, context.graph, "engine", context.renamed_nodes
    with_deviance &= context.needs_explicit_deviance and "deviance" not in model.defined_names
    if graph and with_deviance:
        try:
            deviance, source = build_deviance(context), "own"
        except UndefinedDevianceError as error:
            deviance, source = [], str(error)
        relations = relations + deviance
        neutral = replace(neutral, relations=(*neutral.relations, *deviance))
    data = {renamed.get(name, name): array for name, array in inputs.data.items()}
    relations, data = data_block.build_data_block(relations, context, data)
    comments = [(rewrite.line, str(rewrite)) for rewrite in context.rewrites]
    code, lines = format_model(replace(model, relations=tuple(relations)), comments)
    rewrites = tuple(sorted(context.rewrites, key=lambda rewrite: rewrite.line))
    return Translation("bugs", reason, code, lines, graph, data, rewrites, renamed, source, neutral)
