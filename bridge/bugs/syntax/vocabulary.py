"""The names that JAGS 4.3 provides, by module, and the BUGS names that no engine runs."""

from collections.abc import Iterator

from bridge.bugs.distributions import DISTRIBUTIONS, JAGS_ALIASES
from bridge.bugs.syntax.tree import Call, ModelTree, find_nodes
from bridge.formatting import format_count

# JAGS' distributions that have no entry in DISTRIBUTIONS, without their "d", by module.
# The univariate ones also have density, distribution and quantile functions: dnt, pnt, qnt.
_UNIVARIATE_STEMS = {"bugs": "nchisqr nt", "mix": "betabin", "glm": "scaled.gamma"}
_OTHER_STEMS = {
    "bugs": "interval mnorm.vcov round rw1 sample sum",
    "mix": "normmix pick",
    "msm": "mstate",
    "glm": "ordered.logit ordered.probit scaled.wishart",
}
_PLAIN_FUNCTIONS = {
    "bugs": "abs acos acosh arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh c "
    "cloglog cos cosh dim dinterval dround dsum equals exp icloglog ifelse ilogit inprod "
    "interp.lin inverse length log logdet logfact loggam logit max mean min order phi pow probit "
    "prod rank rep round sd sin sinh sort sqrt step sum t tan tanh trunc "
    "( neg + - * / ^ : ! && || < <= > >= == != %*%",
    "msm": "mexp",
}


def _invert_table(names_by_module: dict[str, str]) -> dict[str, str]:
    return {name: module for module, text in names_by_module.items() for name in text.split()}


_CORE = {name[1:]: entry.boundable for name, entry in DISTRIBUTIONS.items() if entry.in_jags}
_UNIVARIATE = {stem: "bugs" for stem in _CORE if _CORE[stem]} | _invert_table(_UNIVARIATE_STEMS)
_STEMS = dict.fromkeys(_CORE, "bugs") | _UNIVARIATE | _invert_table(_OTHER_STEMS)
DISTRIBUTION_MODULES = {f"d{stem}": module for stem, module in _STEMS.items()}
DISTRIBUTION_MODULES |= dict.fromkeys([*JAGS_ALIASES, "dnchisq", "sum"], "bugs")
FUNCTION_MODULES = {
    **_invert_table(_PLAIN_FUNCTIONS),
    **{prefix + stem: module for stem, module in _UNIVARIATE.items() for prefix in "dpq"},
    **{f"logdensity.{stem}": module for stem, module in _STEMS.items()},
}
OPTIONAL_MODULES = {
    name: module
    for name, module in (DISTRIBUTION_MODULES | FUNCTION_MODULES).items()
    if module != "bugs"
}

_ODE = (
    "JAGS has no solver of differential equations. Use the solution's formula, or step "
    "through time in a loop, or use MultiBUGS, NIMBLE or Stan."
)
_JUMP = (
    "JAGS has no reversible jump. Give each candidate term a 0/1 indicator with a dbern prior, "
    "or use MultiBUGS or NIMBLE."
)
_SPATIAL = "neither engine has this part of GeoBUGS. Write it with dmnorm or dpois, or use NIMBLE."
_FUNCTIONAL = "JAGS cannot integrate or solve a function. Use a formula, or a sum over a grid."
_FROM_PRIOR = (
    "it redraws a node's ancestors, which JAGS does not do. Write the replicates as new nodes."
)
_GENETIC = "JAGS lacks the pedigree distributions. Write the genotypes with dcat."
_MULTIBUGS = (
    "neither JAGS nor OpenBUGS has this distribution of MultiBUGS. Write its log density with "
    "dloglik, or use MultiBUGS."
)

_UNSUPPORTED_NAMES = {
    "dstable": "JAGS lacks the stable distribution, whose density has no formula. Use dt for "
    "heavy tails, or MultiBUGS.",
    "eigen.vals": "JAGS cannot compute eigenvalues. Monitor the matrix and compute them later.",
    **dict.fromkeys(("ode", "D", "piecewise"), _ODE),
    **dict.fromkeys(("integral", "solution", "F"), _FUNCTIONAL),
    **dict.fromkeys(("replicate.prior", "prior.p.value"), _FROM_PRIOR),
    "pois.conv": _SPATIAL,
    **dict.fromkeys(("founder", "mendelian", "recessive", "polygene", "dpolygene"), _GENETIC),
    **dict.fromkeys(
        ("re.normal", "re.normal.cons", "stoch.trend"),
        "JAGS lacks this Markov random field. Write each element given earlier ones with dnorm.",
    ),
    **dict.fromkeys(("dcat2", "dHalfT", "dHazard", "dweibPH", "dzipf", "dflex.wish"), _MULTIBUGS),
    **dict.fromkeys(("dlike.emp", "dprior.emp", "dSystem", "dexp.ext"), _MULTIBUGS),
}
_UNSUPPORTED_PREFIXES = {
    "ode.": _ODE,
    "jump.": _JUMP,
    "co.selection": _JUMP,
    "car.": _SPATIAL,
    "spatial.": _SPATIAL,
}
_NATIVE_ONLY_FUNCTIONS = frozenset(["min.bound", "max.bound"])
_JAGS_ONLY_NAMES = frozenset(
    "^ ! && || < <= > >= == != %*% c dim ifelse length order rep t acos asin atan "  # noqa: SIM905
    "dinterval dsum dround dsample dnt dnchisqr dgen.gamma dmnorm.vcov dbinom dchisq dmultinom "
    "dnbinom dweibull".split()
)


def iterate_calls(model: ModelTree) -> Iterator[tuple[int, Call]]:
    """Yield the line and call of every function, operator, link and distribution."""
    for relation in model.relations:
        if relation.link:
            yield relation.line, Call(relation.link, (relation.target,))
        yield from ((relation.line, call) for call in find_nodes(Call, relation.expressions))


def is_jags_only(name: str) -> bool:
    if name[0] in "pq" and name[1:] in _CORE:
        return True
    return name in _JAGS_ONLY_NAMES or name in OPTIONAL_MODULES or name.startswith("logdensity.")


def is_native_only(name: str) -> bool:
    """Return whether `name` is of GeoBUGS, and has no formula that JAGS could be given."""
    entry = DISTRIBUTIONS.get(name)
    return not (entry.in_jags or entry.log_density) if entry else name in _NATIVE_ONLY_FUNCTIONS


def is_bugs_only(name: str) -> bool:
    """Return whether `name` is of BUGS, and has no translation to JAGS."""
    return is_native_only(name) or get_unsupported_reason(name) is not None


def get_unsupported_reason(name: str) -> str | None:
    reasons = (text for prefix, text in _UNSUPPORTED_PREFIXES.items() if name.startswith(prefix))
    return None if name in DISTRIBUTIONS else _UNSUPPORTED_NAMES.get(name) or next(reasons, None)


def check_supported(model: ModelTree) -> None:
    for line, call in iterate_calls(model):
        if reason := get_unsupported_reason(call.name):
            raise model.build_error(line, f"{call.name} cannot be run: {reason}")
        entry = DISTRIBUTIONS.get(call.name)
        if entry and not entry.in_jags and entry.arity != len(call.args):
            cause = f"{call.name} takes {format_count(entry.arity, 'parameter')}"
            raise model.build_error(line, f"{cause}, but has {len(call.args)}. Correct them.")
