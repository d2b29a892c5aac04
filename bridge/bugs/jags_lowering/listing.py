"""Check a translation that JAGS will not compile, and format it for the user."""

import difflib

from bridge.bugs.distributions import DISTRIBUTIONS
from bridge.bugs.jags_lowering.translation import Translation
from bridge.bugs.lowering.functions import BUGS_ONLY_FUNCTIONS, LINK_ALIASES
from bridge.bugs.lowering.notation import DISTRIBUTION_REWRITES
from bridge.bugs.syntax.tree import INVERSE_LINKS, Call, ModelTree, walk_expression
from bridge.bugs.syntax.vocabulary import DISTRIBUTION_MODULES, FUNCTION_MODULES
from bridge.formatting import format_count

_NO_DATA_COMMENT = """\
# The data were not given, so this leaves out the rewrites that depend on them: cycles, fractional
# counts and arguments, array sizes, gaps in vectors, and sparing observed nodes from censoring.
# Add --data to see them.
"""
_REMEDIES = {
    "distribution": "write its log density with dloglik",
    "function": "write out its formula",
    "link": "use log, logit, probit or cloglog",
}


def format_listing(translation: Translation) -> str:
    needs_data = translation.dialect == "bugs" and translation.graph is None
    return f"# {describe_dialect(translation)}\n{_NO_DATA_COMMENT * needs_data}{translation.code}"


def check_callees(model: ModelTree, dialect: str) -> None:
    """Raise InputError for a distribution, function or link that JAGS would not know."""
    distributions, functions, links = {*DISTRIBUTION_MODULES}, {*FUNCTION_MODULES}, {*INVERSE_LINKS}
    if dialect == "bugs":
        distributions |= {*DISTRIBUTIONS, *(name for name, _ in DISTRIBUTION_REWRITES)}
        functions |= {name for name, _ in BUGS_ONLY_FUNCTIONS}
        links |= LINK_ALIASES.keys()
    for relation in model.relations:
        uses = [("link", relation.link, links)] if relation.link else []
        for call in (part for each in relation.expressions for part in walk_expression(each)):
            if relation.stochastic and call is relation.value:
                uses.append(("distribution", relation.distribution.name, distributions))
            elif isinstance(call, Call):
                uses.append(("function", call.name, functions))
        for kind, name, known_names in uses:
            if name not in known_names:
                matches = difflib.get_close_matches(name, sorted(known_names), n=1, cutoff=0.75)
                hint = f" (is {matches[0]} meant?)" if matches else ""
                raise model.build_error(
                    relation.line,
                    f"JAGS does not have the {kind} {name}. "
                    f"Check its spelling{hint}, or {_REMEDIES[kind]}.",
                )


def describe_dialect(translation: Translation, is_native: bool = False) -> str:
    count, reason = len(translation.list_rewrites(is_native)), translation.dialect_reason
    changes = format_count(count, "rewrite") if count else "no rewrite is needed"
    if reason:
        return f"Read as {translation.dialect.upper()} because of {reason}; {changes}."
    if count:
        return "Read as BUGS. JAGS reads it differently; if it is for JAGS, give --dialect jags."
    return "No difference between BUGS and JAGS was found in this model."
