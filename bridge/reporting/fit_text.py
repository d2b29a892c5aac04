"""A fit's model, priors and estimates as sentences, formulas and text tables."""

from collections.abc import Mapping, Sequence
from itertools import compress

import pandas as pd

from bridge.formatting import choose_table_decimals, format_number
from bridge.models import model_space
from bridge.models.glossary import INDEX_STEMS, describe_parameter
from bridge.models.model import Model
from bridge.models.parameters import list_coefficient_keys
from bridge.models.spec import ModelSpec
from bridge.parameter_keys import ParameterKey
from bridge.reporting.methods import describe_synthesis, get_recorded_priors
from bridge.results.estimates import is_ratio, list_population_keys
from bridge.results.run import Run

_POOLING_DESCRIPTIONS = {
    "separate": "Each case is fitted on its own, and a name without a case is the plain average "
    "of these cases: its interval says nothing of other cases.",
    "homogeneous": "Each case has its own line, drawn from a population whose averages are "
    "reported. All cases share one sigma and one rho.",
    "heterogeneous": "Each case has its own line, sigma and rho, drawn from a population. The "
    "effects reported are that population's averages; sigma and rho are these cases' averages.",
}


def format_formulas(model: Model) -> list[str]:
    """Return the model's statements. A normal distribution is written with its SD."""
    spec, variant = model.spec, model.spec.variant
    lines = list(spec.outcome_family.formulas)
    if model.space:
        lines += _format_averaged_formulas(model, model.space)
    else:
        lines.append(_format_sum("line", variant.format_line_terms(model)))
        lines += _format_error_formulas(spec)
    lines += variant.format_coefficient_priors(spec)
    if model.hierarchy:
        lines += model.hierarchy.format_formulas()
    elif spec.structure.pooling != "separate":
        lines.append("coefficient[case] ~ normal(coefficient, sd_coefficient), independently")
    if spec.structure.pooling == "heterogeneous":
        lines += variant.error_population_formulas
    return lines


def _format_sum(name: str, terms: Sequence[str]) -> str:
    return f"{name} = " + f"\n{' ' * len(name)} + ".join(terms)


def _format_error_formulas(spec: ModelSpec, name: str = "e") -> list[str]:
    if not spec.structure.is_autocorrelated:
        return [f"{name} ~ normal(0, sigma), independently"]
    first_sd = "sigma / √(1 − rho²)" if spec.variant.has_stationary_errors else "sigma"
    series = "phase" if spec.variant.has_line_per_phase else "case"
    return [
        f"{name}[t] = rho × {name}[t − 1] + u[t],  u[t] ~ normal(0, sigma)",
        f"first {name} of each {series} ~ normal(0, {first_sd})",
    ]


def _format_averaged_formulas(model: Model, space: model_space.ModelSpace) -> list[str]:
    """Return the line, the errors, and the prior probability of each discrete choice."""
    keys, baseline = model.design_matrix.term_keys, model.study.conditions[0]
    fixed_terms, changing_terms = list[str](), list[str]()
    for key, term in zip(keys, model.spec.variant.format_line_terms(model), strict=True):
        if key.stem == "level_change":
            term = f"full_{term}"
        elif key.stem == "phase_offset":
            label, _, number = str(key.condition).rpartition(" ")
            scope = f"phase {number} of {label}"
            scope += f", or after it until the next phase of {label}" if label == baseline else ""
            term = f"{key.name} × [in {scope}]"
        (fixed_terms if key.stem in ("intercept", "trend", "covariate") else changing_terms).append(
            term
        )
    if model.study.design == "alternating-treatments":
        change = ["change = w(k) × full_change, at a condition's session k = 1, 2, …"]
    else:
        change = [
            "change = w(k) × full_change + (1 − w(k)) × carry, at a phase's session k = 1, 2, …",
            "carry = change at the last session of the previous phase, or 0 in the first phase",
        ]
    lines = [
        f"line = {' + '.join(fixed_terms)} + change",
        *change,
        _format_sum("full_change", changing_terms),
        "",
        "e = z in baseline, and the treatment's sigma_ratio × z in treatment",
        *_format_error_formulas(model.spec, "z"),
        "if restart = 1, so is the first z of each phase, whatever the z before it",
        f"restart ~ Bernoulli({space.choice_priors.restart:g})",
        "",
        "onset_index, its prior probability, and w(k):",
    ]
    for index, onset in enumerate(space.onsets):
        probability, weight = space.onset_probabilities[index], _format_onset_weight(onset)
        lines.append(f"{index + 1:4}  {probability:.4f}  {onset.kind}: {weight}")
    lines += ["", "term_set_index, its prior probability, and the coefficients that are exactly 0:"]
    for index, term_set in enumerate(space.term_sets):
        excluded = ", ".join(key.name for key in compress(keys, ~term_set)) or "none"
        lines.append(f"{index + 1:4}  {space.term_set_probabilities[index]:.4f}  {excluded}")
    return [*lines, ""] if model.spec.structure.pooling != "separate" else lines


def _format_onset_weight(onset: model_space.Onset) -> str:
    elapsed = f"(k − {onset.delay})" if onset.delay else "k"
    if onset.time_constant:
        weight = f"1 − exp(−{elapsed} / {onset.time_constant:g})"
    else:
        weight = f"min({elapsed} / {onset.ramp_length}, 1)" if onset.ramp_length > 1 else "1"
    return f"0 up to k = {onset.delay}, then {weight}" if onset.delay else weight


def describe_model(model: Model) -> list[str]:
    """Return sentences on what `format_formulas` omits."""
    spec, study = model.spec, model.study
    sentences = [f"The model is {spec.name}: {spec.structure.title}."]
    if citation := spec.variant.citation:
        sentences.append(f"Its priors, errors and time coding are those of {citation}.")
    if len(study.cases) > 1 or spec.structure.pooling != "separate":
        sentences.append(_POOLING_DESCRIPTIONS[spec.structure.pooling])
    sentences += describe_synthesis(model)
    if model.space:
        sentences.append(
            "The onset, the set of terms and restart are parameters, so every estimate averages "
            "over them by their posterior probabilities. k counts the rows of a phase, with or "
            "without an outcome."
        )
        if spec.structure.pooling != "separate":
            sentences.append(
                "The cases share these three and sigma_ratio; a term that is left out is 0 in "
                "every case."
            )
    if spec.structure.has_trends:
        origin = spec.variant.describe_time_origin(spec)
        sentences.append(f"Time is measured by “{study.session_label}” and counts {origin}.")
    if spec.structure.is_autocorrelated:
        sentences.append(
            f"One step of the errors is {study.spacing:g} on the time axis; skipped and missing "
            "sessions keep their place."
        )
    if link := spec.outcome_family.link_name:
        sentences.append(f"The coefficients, sigma and rho are on the {link} scale.")
    return sentences


def build_priors_table(run: Run, model: Model) -> pd.DataFrame:
    """Return every prior in the syntax of ``--prior``, with its support and its source."""
    spec, rows = model.spec, []
    default_source = "the paper" if spec.variant.citation else "default"
    # Where errors vary between cases, these priors apply to the typical values.
    targets = {"sigma": "sigma_typical", "rho": "rho_typical"} if model.hyperparameter_names else {}
    coefficient_names = (key.name for key in list_coefficient_keys(model))
    targets |= dict(zip(model.design_matrix.term_names, coefficient_names, strict=True))
    recorded = get_recorded_priors(run, model)
    for case, priors, texts in zip(model.study.cases, model.priors, recorded, strict=False):
        for name, prior in priors.items():
            support = "" if prior.distribution == "uniform" else _format_support(*prior.support)
            source = "yours" if name in spec.priors else default_source
            meaning = describe_parameter(ParameterKey.parse(targets.get(name, name)), spec)
            rows.append((case, name, texts.get(name, str(prior)), support, source, meaning))
    table = pd.DataFrame(rows, columns=["case", "parameter", "prior", "range", "source", "meaning"])
    return table.drop(columns="meaning" if len(model.priors) > 1 else "case")


def _format_support(low: float, high: float) -> str:
    if high < float("inf"):
        return f"{low:g} to {high:g}"
    return f"above {low:g}" if low > float("-inf") else ""


def build_model_comparison_table(fits: Mapping[str, tuple[Model, Run]]) -> pd.DataFrame:
    """Return the estimates of `fits` as text, with a column for each model."""
    estimates = {}
    for label, (model, run) in fits.items():
        heading = label if run.convergence.converged else f"{label} (not converged)"
        for key in (k for k in list_population_keys(run, model) if k.stem not in INDEX_STEMS):
            columns = "median" if is_ratio(key, model) else "mean", "q2.5", "q97.5"
            estimates[heading, key.name] = [run.summary.at[key.name, name] for name in columns]
    decimals = choose_table_decimals(high - low for _, low, high in estimates.values())
    cells: dict[str, dict[str, str]] = {}
    for (heading, name), values in estimates.items():
        texts = (
            format_number(value, values[2] - values[1])
            if decimals is None
            else f"{value:z,.{decimals}f}"
            for value in values
        )
        cells.setdefault(heading, {})[name] = "{}\n({} to {})".format(*texts)
    return pd.DataFrame(cells).rename_axis("parameter")
