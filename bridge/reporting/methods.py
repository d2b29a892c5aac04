"""A manuscript's methods paragraph and its references, from a run's record."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import isnan
from typing import NamedTuple

from bridge.formatting import format_count, format_list
from bridge.models.model import Model
from bridge.parameter_keys import ParameterKey
from bridge.posterior.convergence import DEFAULT_RULE
from bridge.results.run import Run
from bridge.results.storage import collect_versions


class Reference(NamedTuple):
    """An entry in APA style, split around its italic part, and its DOI if it has one."""

    start: str
    italic: str
    end: str
    doi: str = ""


# By the citation in the text.
_REFERENCES = {
    "Baek and Ferron (2020)": Reference(
        "Baek, E., & Ferron, J. M. (2020). Modeling heterogeneity of the level-1 error covariance "
        "matrix in multilevel models for single-case data. ",
        "Methodology, 16",
        "(2), 166–185.",
        "10.5964/meth.2817",
    ),
    "Brooks & Gelman, 1998": Reference(
        "Brooks, S. P., & Gelman, A. (1998). General methods for monitoring convergence of "
        "iterative simulations. ",
        "Journal of Computational and Graphical Statistics, 7",
        "(4), 434–455.",
        "10.1080/10618600.1998.10474787",
    ),
    "Natesan Batley and Hedges (2021)": Reference(
        "Natesan Batley, P., & Hedges, L. V. (2021). Accurate models vs. accurate estimates: A "
        "simulation study of Bayesian single-case experimental designs. ",
        "Behavior Research Methods, 53",
        "(4), 1782–1798.",
        "10.3758/s13428-020-01522-0",
    ),
    "Parker & Vannest, 2009": Reference(
        "Parker, R. I., & Vannest, K. J. (2009). An improved effect size for single-case research: "
        "Nonoverlap of all pairs. ",
        "Behavior Therapy, 40",
        "(4), 357–367.",
        "10.1016/j.beth.2008.10.006",
    ),
    "Parker et al., 2011": Reference(
        "Parker, R. I., Vannest, K. J., Davis, J. L., & Sauber, S. B. (2011). Combining nonoverlap "
        "and trend for single-case research: Tau-U. ",
        "Behavior Therapy, 42",
        "(2), 284–299.",
        "10.1016/j.beth.2010.08.006",
    ),
    "Plummer, 2003": Reference(
        "Plummer, M. (2003). JAGS: A program for analysis of Bayesian graphical models using Gibbs "
        "sampling. In ",
        "Proceedings of the 3rd International Workshop on Distributed Statistical Computing",
        ".",
    ),
    "Plummer et al., 2006": Reference(
        "Plummer, M., Best, N., Cowles, K., & Vines, K. (2006). CODA: Convergence diagnosis and "
        "output analysis for MCMC. ",
        "R News, 6",
        "(1), 7–11.",
    ),
    "Van den Noortgate & Onghena, 2008": Reference(
        "Van den Noortgate, W., & Onghena, P. (2008). A multilevel meta-analysis of single-subject "
        "experimental design studies. ",
        "Evidence-Based Communication Assessment and Intervention, 2",
        "(3), 142–151.",
        "10.1080/17489530802505362",
    ),
    "Vehtari et al., 2017": Reference(
        "Vehtari, A., Gelman, A., & Gabry, J. (2017). Practical Bayesian model evaluation using "
        "leave-one-out cross-validation and WAIC. ",
        "Statistics and Computing, 27",
        "(5), 1413–1432.",
        "10.1007/s11222-016-9696-4",
    ),
    "Vehtari et al., 2021": Reference(
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, P.-C. (2021). "
        "Rank-normalization, folding, and localization: An improved R-hat for assessing "
        "convergence of MCMC. ",
        "Bayesian Analysis, 16",
        "(2), 667–718.",
        "10.1214/20-BA1221",
    ),
}
_INTERVALS = "equal-tailed 95% credible intervals"
_R_HAT_NAME = "largest rank-normalised R-hat (Vehtari et al., 2021)"
_ESS_NAME = "smallest bulk or tail effective sample size"
_MPSRF_NAME = "multivariate scale reduction factor (Brooks & Gelman, 1998)"
# With more priors than this, the paragraph has the user's and those of these stems.
_MAX_LISTED_PRIORS = 16
_MAIN_PRIOR_STEMS = (
    "level_change",
    "sd_level_change",
    "sd_cluster_level_change",
    "level_change_by",
)
_OPTIONAL_TERMS = {
    "trend": "the baseline trend",
    "trend_change": "the change in trend",
    "phase_offset": "the offsets",
}
_POOLING_SENTENCES = {
    "separate": "Each case was fitted separately, and overall effects are their plain averages.",
    "homogeneous": "The cases' coefficients were drawn from independent normal populations, and "
    "all cases had the same error SD and autocorrelation.",
    "heterogeneous": "The cases' coefficients were drawn from independent normal populations, and "
    "the error SD and autocorrelation also varied between cases.",
}


def list_references(text: str) -> list[Reference]:
    """Return the entries that `text` cites, in alphabetical order."""
    return [reference for citation, reference in _REFERENCES.items() if citation in text]


def get_recorded_priors(run: Run, model: Model) -> list[dict[str, str]]:
    """Return the priors as they were sampled, which a later release's defaults may differ from."""
    priors = [{name: str(prior) for name, prior in each.items()} for each in model.priors]
    match run.record.get("model"):
        case {"priors_used": [*stored]} if len(stored) == len(priors):
            if all(isinstance(each, Mapping) for each in stored):
                return [{name: str(text) for name, text in each.items()} for each in stored]
    return priors


def has_unlisted_priors(model: Model) -> bool:
    """Return whether the methods paragraph leaves some priors to a table."""
    return len(model.priors) > 1 or len(model.priors[0]) > _MAX_LISTED_PRIORS


def format_fit_methods(run: Run, model: Model, has_loo: bool) -> str:
    sentences = [*_describe_model(model), _describe_priors(run, model), *_describe_sampling(run)]
    medians = ["ratios"] * bool(model.spec.outcome_family.link_name)
    medians += ["SDs"] * bool(model.hierarchy and model.hierarchy.clusters)
    exception = f" (medians for {format_list(medians)})" * bool(medians)
    sentences.append(f"Estimates are posterior means{exception}, with {_INTERVALS}.")
    sentences.append(
        "The nonoverlap of all pairs (NAP; Parker & Vannest, 2009) and Tau-U (Parker et al., 2011) "
        "were computed for each case."
    )
    if has_loo:
        sentences.append(
            "Predictive accuracy was estimated by Pareto-smoothed leave-one-out cross-validation "
            "(Vehtari et al., 2017), from each observation's density given all the others."
        )
    return " ".join([*sentences, _describe_software(run)])


def format_run_methods(run: Run) -> str:
    inputs = run.record.get("inputs")
    files = f" ({format_list(inputs)})" if inputs and isinstance(inputs, Mapping) else ""
    opening = f"The model and its priors were written in the BUGS language{files}."
    summary = f"Each posterior is summarised by its mean, SD and median, with {_INTERVALS}."
    return " ".join([opening, *_describe_sampling(run), summary, _describe_software(run)])


def _describe_model(model: Model) -> Iterator[str]:
    spec, study = model.spec, model.study
    structure, family = spec.structure, spec.outcome_family
    observations = format_count(len(model.design_matrix.observed_rows), "observation")
    yield (
        f"The {observations} of {format_count(len(study.cases), 'case')} ({study.design} design) "
        f"were analysed with the Bayesian regression model “{spec.name}”."
    )
    stems = {key.stem for key in model.design_matrix.term_keys}
    terms = ["a baseline level", *["a baseline trend"] * structure.has_trends, "a change in level"]
    terms += ["a change in trend"] * (
        structure.has_trends and bool(stems & {"trend_change", "beta22"})
    )
    terms += ["an offset for each repeated phase"] * ("phase_offset" in stems)
    terms += [f"a slope on the covariate “{each.name}”" for each in study.covariates]
    errors = "first-order autoregressive" if structure.is_autocorrelated else "independent"
    likelihood = f"The outcome was {family.title}, with {errors} errors"
    if family.has_latent_errors:
        likelihood += f" on the {family.link_name} scale"
    yield f"{likelihood}, about a line with {format_list(terms)}."
    yield from _describe_sizes(model)
    if space := model.space:
        kinds: dict[str, float] = defaultdict(float)
        for onset, probability in zip(space.onsets, space.onset_probabilities, strict=True):
            kinds[onset.kind] += probability
        onsets = format_list(f"{kind} ({probability:.2f})" for kind, probability in kinds.items())
        choices = [f"{onsets} onsets of the change"]
        presence = space.term_set_probabilities @ space.term_sets
        by_stem = {
            key.stem: p for key, p in zip(model.design_matrix.term_keys, presence, strict=True)
        }
        if present := [
            f"{x} ({by_stem[n]:.2f})" for n, x in _OPTIONAL_TERMS.items() if n in by_stem
        ]:
            choices.append(f"the presence of {format_list(present)}")
        yield (
            "Estimates were averaged, with the prior probabilities in parentheses, over "
            f"{'; over '.join(choices)}; and over a restart of the errors at each change of phase "
            f"({space.choice_priors.restart:.2f}). Each condition had its own error SD."
        )
    if len(study.cases) > 1:
        yield _POOLING_SENTENCES[structure.pooling]
    yield from describe_synthesis(model)
    if citation := spec.variant.citation:
        yield f"The priors, errors and time coding were those of {citation}."
    yield (
        "The mean effect is the gap between the fitted line and the projected baseline, averaged "
        "over the treatment sessions."
    )


def _describe_sizes(model: Model) -> Iterator[str]:
    """Yield a sentence on the trials or the exposure of counts."""
    study = model.study
    if study.size is None:
        return
    sizes = study.size[model.design_matrix.observed_rows]
    span = " to ".join(dict.fromkeys(f"{size:,g}" for size in (sizes.min(), sizes.max())))
    if model.spec.outcome_family.size_option == "exposure":
        yield f"The log of each session's exposure ({span}) was an offset."
    elif study.recorded_as == "count":
        yield f"The counts were out of {span} trials a session."
    else:
        yield f"The recorded {study.recorded_as}s were converted to counts out of {span} trials."


def describe_synthesis(model: Model) -> Iterator[str]:
    """Yield a sentence each on the model's clusters, moderators, standardisation and direction."""
    study, hierarchy = model.study, model.hierarchy
    if hierarchy and hierarchy.clusters:
        yield (
            f"The cases were nested in {len(hierarchy.clusters):,} clusters "
            f"(“{study.cluster_label}”), whose mean coefficients were drawn from normal "
            "populations in turn, which makes three levels."
        )
    if hierarchy and hierarchy.moderator_names:
        names = format_list(f"“{each.name}”" for each in study.moderators)
        yield f"The levels and trends, and their changes, were regressed on {names}, centred."
    if model.spec.is_standardised:
        yield (
            "Each case's outcomes were first divided by its least-squares residual SD (Van den "
            "Noortgate & Onghena, 2008), with Hedges' correction for small samples."
        )
    if model.is_directed:
        yield "Effects were signed so that a positive value is an improvement."


def _describe_priors(run: Run, model: Model) -> str:
    first, *others = get_recorded_priors(run, model)
    is_complete = len(first) <= _MAX_LISTED_PRIORS
    statements = "; ".join(
        f"{name} ~ {text}"
        for name, text in first.items()
        if is_complete
        or name in model.spec.priors
        or ParameterKey.parse(name).stem in _MAIN_PRIOR_STEMS
    )
    origin = ""
    if not model.spec.variant.citation:
        names = format_list(model.spec.priors)
        exception = f"Apart from those chosen for {names}, the" if model.spec.priors else "The"
        origin = f"{exception} priors were weakly informative defaults scaled to the data. "
    scope = " of the first case" if any(each != first for each in others) else ""
    stretch = " A beta prior is stretched from −1 to 1." * ("~ beta(" in statements)
    rest = " The table of priors has the others." * (bool(scope) or not is_complete)
    return (
        f"{origin}The {'' if is_complete else 'main '}priors{scope}, with SDs and not precisions, "
        f"were: {statements}.{stretch}{rest}"
    )


def _describe_sampling(run: Run) -> Iterator[str]:
    draws, convergence, rule = run.draws, run.convergence, DEFAULT_RULE
    is_native = run.record.get("engine") == "native"
    engine = "scedbridge's native sampler" if is_native else "JAGS (Plummer, 2003)"
    warm_up = seed_text = ""
    match run.record.get("schedule"):
        case {"adapt": int(adapt), "burn_in": int(burn_in), "seed": int(seed)}:
            stages = {"adaptation": adapt, "burn-in": burn_in}
            lengths = [format_count(n, f"{stage} iteration") for stage, n in stages.items() if n]
            warm_up = f"after {format_list(lengths)}, " if lengths else ""
            seed_text = f"; seed {seed}"
    thinning = f"one iteration in {draws.thin:,}" if draws.thin > 1 else "no thinning"
    yield (
        f"The posterior was sampled with {engine} in {format_count(draws.chain_count, 'chain')}, "
        f"and {warm_up}{draws.draw_count:,} draws were kept per chain ({thinning}{seed_text})."
    )
    findings = [
        f"the {name} was {value:{spec}} (criterion: {limit})"
        for name, value, spec, limit in (
            (_R_HAT_NAME, convergence.max_r_hat, ".3f", f"at most {rule.max_r_hat}"),
            (_ESS_NAME, convergence.min_ess, ",.0f", f"at least {rule.min_ess:,.0f}"),
            (_MPSRF_NAME, convergence.mpsrf, ".3f", f"at most {rule.max_mpsrf}"),
        )
        if not isnan(value)
    ]
    verdict = "converged" if convergence.converged else "did not converge"
    yield f"The chains {verdict}{': ' * bool(findings)}{'; '.join(findings)}."
    if run.coda:
        yield "They were also inspected with coda (Plummer et al., 2006)."


def _describe_software(run: Run) -> str:
    versions = [f"{name} {version}" for name, version in collect_versions(run).items()]
    return f"The analysis used {format_list(versions)}."
