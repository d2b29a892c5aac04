"""Evidence for whether a model is written in the BUGS or the JAGS dialect."""

from collections.abc import Iterable

from bridge.bugs.analysis.checks import check_targets
from bridge.bugs.distributions import DISTRIBUTIONS, get_distribution
from bridge.bugs.lowering.context import Rewrite, RewriteContext
from bridge.bugs.lowering.functions import BUGS_ONLY_FUNCTIONS
from bridge.bugs.lowering.notation import DISTRIBUTION_REWRITES, RESERVED_WORDS
from bridge.bugs.lowering.transformations import find_data_transformations
from bridge.bugs.readers.model_file import ModelFile
from bridge.bugs.syntax.tree import ModelTree, Relation, Variable, find_reachable
from bridge.bugs.syntax.vocabulary import is_bugs_only, is_jags_only, iterate_calls
from bridge.errors import InputError, Option

# (name, arity) pairs. Both dialects have dhyper with four arguments, which differ in meaning.
_BUGS_ONLY_CALLS = {
    *({*BUGS_ONLY_FUNCTIONS, *DISTRIBUTION_REWRITES} - {("dhyper", 4)}),
    *((name, entry.arity) for name, entry in DISTRIBUTIONS.items() if not entry.in_jags),
}


class JagsDialectError(Exception):
    """The model is JAGS code, so BUGS' passes do not apply. ``args`` may hold a new reason."""


def check_dialect(dialect: str | None) -> None:
    if dialect not in (None, "bugs", "jags"):
        raise InputError(f"There is no dialect {dialect!r}. Choose bugs or jags.")


def find_model_evidence(file: ModelFile) -> dict[str, str]:
    """Return, for each dialect, a description of the first construct that only it accepts."""
    model = file.model
    evidence: dict[str, str] = {}
    for line, call in iterate_calls(model):
        if is_jags_only(call.name):
            evidence.setdefault("jags", f"{call.name} at line {line}")
        elif (call.name, len(call.args)) in _BUGS_ONLY_CALLS or is_bugs_only(call.name):
            evidence.setdefault("bugs", f"{call.name} at line {line}")
    if model.declarations or any(relation.in_data_block for relation in model.relations):
        evidence.setdefault("jags", "its var or data block")
    if file.monitors:
        evidence.setdefault("jags", "its #monitor# comment")
    for relation in find_data_transformations(model.relations):
        evidence.setdefault("bugs", f"the node defined twice at line {relation.line}")
    for name in sorted(RESERVED_WORDS & model.names):
        evidence.setdefault("bugs", f"the name {name}")
    for relation in model.relations:
        bound = "bugs" not in evidence and relation.censoring
        if bound and (bound.kind == "C" or has_random_parameters(relation, model)):
            evidence.setdefault("bugs", f"{bound.kind}(,) at line {relation.line}")
        if relation.stochastic and (vector := _find_unsubscripted_vector(relation)):
            evidence.setdefault("jags", f"{vector} without subscripts at line {relation.line}")
    return evidence


def find_bugs_hint(model: ModelTree) -> str | None:
    """Describe the first I(,), which suggests BUGS. JAGS accepts it with fixed parameters."""
    return next((f"I(,) at line {r.line}" for r in model.relations if r.censoring), None)


def has_random_parameters(relation: Relation, model: ModelTree) -> bool:
    names = set(relation.value.names)
    return not model.stochastic_names.isdisjoint(names | find_reachable(names, model.parents))


def _find_unsubscripted_vector(relation: Relation) -> str | None:
    """Return the name of a vector parameter written ``p``, where BUGS requires ``p[]``."""
    distribution, call = get_distribution(relation), relation.distribution
    first = distribution and (distribution.multivariate or call.name == "dcat") and call.args[0]
    return first.name if isinstance(first, Variable) and not first.subscripts else None


def find_file_evidence(file: ModelFile, styles: frozenset[str]) -> dict[str, str]:
    suffix = file.path.suffix.lower() if file.path else ""
    if suffix in (".odc", ".jags"):
        return {"bugs" if suffix == ".odc" else "jags": f"the suffix {suffix}"}
    return dict.fromkeys(sorted(styles), "the format of its data and inits")


def check_notation(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Stop if the passes so far changed the meaning of a model that may be JAGS code."""
    if context.semantic_rewrites and context.dialect == "jags":
        raise JagsDialectError
    if context.semantic_rewrites and not context.dialect and context.rejects_ambiguity:
        raise build_ambiguity_error(context.model, context.semantic_rewrites)
    return relations


def check_subscripts(relations: list[Relation], context: RewriteContext) -> list[Relation]:
    """Stop if a target has no known elements: JAGS may size it, and BUGS cannot."""
    if graph := context.graph:
        if graph.unresolved_relations and context.dialect != "bugs" and not context.rewrites:
            raise JagsDialectError("subscripts that BUGS would need")
        check_targets(graph)
    return relations


def build_ambiguity_error(model: ModelTree, differences: Iterable[Rewrite]) -> InputError:
    first = next(iter(differences))
    return model.build_error(
        first.line,
        t"BUGS and JAGS read this differently, and nothing shows which is meant. {first.text} "
        t"Give {Option('dialect', 'bugs')} for that reading, or {Option('dialect', 'jags')} to run "
        t"the model as it stands.",
    )
