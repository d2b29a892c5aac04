"""The wording of the predictive checks and of the sensitivity analysis."""

import math
from collections.abc import Sequence

from bridge.formatting import format_number, format_percent
from bridge.models.glossary import format_effect_title
from bridge.models.model import Model
from bridge.models.predictive_checks import SIDE_EFFECTS, PredictiveCheck
from bridge.models.spec import ModelSpec
from bridge.models.units import find_unit_difference
from bridge.models.variants.averaged import MAX_PHASE_OFFSETS
from bridge.parameter_keys import ParameterKey
from bridge.sensitivity.conclusions import EffectSensitivity, choose_direction_column

_MAX_EFFECTS_LISTED = 2
# By check: its title, and the finding when it fails, in which {} is the word for high or for low.
_CHECK_TEXTS = {
    "shape": (
        "Residual SD over that about a freer line",
        "the data bend, step or drift where the line does not",
    ),
    "floor": ("Share at the lowest value", "values pile up at a floor"),
    "ceiling": ("Share at the highest value", "values pile up at a ceiling"),
    "skewness": ("Skewness of residuals", "the residuals are skewed towards {} values"),
    "kurtosis": ("Kurtosis of residuals", "some sessions are outliers"),
    "pearson_sd": ("Residual SD against the expected", "the counts vary {}"),
    "phase_sd": (
        "Residual SD, treatment over baseline",
        "the outcome varies {} in treatment than in baseline",
    ),
    "case_sd": (
        "Factor by which cases' residual SDs differ",
        "some cases vary much more than others",
    ),
    "autocorrelation": ("Autocorrelation of residuals at lag 1", "successive residuals {}"),
}
_DIRECTION_TEXTS = {
    "skewness": ("high", "low"),
    "pearson_sd": ("more than it allows", "less than it expects"),
    "phase_sd": ("more", "less"),
    "autocorrelation": (
        "are alike, so the intervals are probably too narrow",
        "alternate, so the intervals are probably too wide",
    ),
}
# The checks whose failure is not a fault of the family, in the order of their cautions.
_MISFIT_HEADINGS = {
    "shape": "The fitted line has the wrong shape",
    "phase_sd": "One error SD does not suit all phases",
    "case_sd": "One error SD does not suit all cases",
    "autocorrelation": "The model misses a pattern over time",
}
_DEFAULT_MODEL_FEATURES = {
    "shape": "a gradual or delayed change, trends, and repeated phases that differ",
    "phase_sd": "a different SD in each condition",
    "case_sd": "a different SD in each case",
    "autocorrelation": "autocorrelation",
}


def describe_check(check: PredictiveCheck) -> tuple[str, str]:
    """Return the title of `check`, and the finding to state if it failed."""
    if check.bounds:
        sides = zip(("below", "above"), check.bounds, strict=True)
        region = " or ".join(f"{side} {bound:g}" for side, bound in sides if math.isfinite(bound))
        finding = f"{check.expected:.0%} of its predictions are {region}, where the data never go"
        return f"Share {region}", finding
    title, finding = _CHECK_TEXTS[check.name]
    high_text, low_text = _DIRECTION_TEXTS.get(check.name, ("", ""))
    return title, finding.format(high_text if check.is_high else low_text)


def format_misfit_cautions(spec: ModelSpec, checks: Sequence[PredictiveCheck]) -> list[str]:
    """Return a caution with a remedy for each misfit that another failed check does not explain."""
    findings = {check.name: describe_check(check)[1] for check in checks if check.failed}
    explained = {name for cause in findings for name in SIDE_EFFECTS.get(cause, ())}
    findings = {name: text for name, text in findings.items() if name not in explained}
    cautions = [
        f"{heading}: {findings.pop(name)}. {_format_advice(spec, name)}"
        for name, heading in _MISFIT_HEADINGS.items()
        if name in findings
    ]
    if text := "; ".join(findings.values()):
        family = spec.outcome_family
        advice = family.misfit_advice
        cautions.append(f"A {family.title} model does not suit these data: {text}. {advice}")
    return cautions


def _format_advice(spec: ModelSpec, check_name: str) -> str:
    """Return the remedy for a failed check. No other model mends the averaged ones."""
    if check_name == "autocorrelation" and spec.structure.is_autocorrelated:
        return "Look in the graph for curves or cycles."
    if spec.structure.is_averaged:
        return "Compare the line with the data in the graph, and treat the intervals as rough."
    flags = "--model and --as-published" if spec.as_published else "--model"
    return f"The default model (drop {flags}) allows for {_DEFAULT_MODEL_FEATURES[check_name]}."


def format_sensitivity_cautions(results: Sequence[EffectSensitivity]) -> list[str]:
    """Return a caution wherever a model or a prior changes an effect's direction or size."""
    findings: dict[str, list[str]] = {}
    for result in sorted(results, key=lambda result: (result.kind, result.changes_size)):
        if result.changes_conclusion or result.changes_size:
            subject = "size of the effect" if result.changes_size else "conclusion"
            heading = f"The {subject} depends on the {result.kind}"
            findings.setdefault(heading, []).append(_describe_change(result))
    cautions = []
    for heading, texts in findings.items():
        if (omitted_count := len(texts) - _MAX_EFFECTS_LISTED) > 0:
            texts[_MAX_EFFECTS_LISTED:] = [f"and so on for {omitted_count} more"]
        cautions.append(f"{heading}: {'; '.join(texts)}.")
    return cautions


def _describe_change(result: EffectSensitivity) -> str:
    fitted, other = result.fitted, result.other
    title = format_effect_title(ParameterKey.parse(fitted["parameter"]))
    subject = f"the {title[0].lower()}{title[1:]}"
    values = [format_number(r["mean"], fitted["q97.5"] - fitted["q2.5"]) for r in (fitted, other)]
    if result.changes_conclusion:
        column = choose_direction_column(fitted, other)
        subject = f"the probability that {subject} is {column.removeprefix('p_')}"
        values = [format_percent(row[column]) for row in (fitted, other)]
    variant = f"the model {other['variant']}" if result.kind == "model" else other["variant"]
    return f"{subject} is {values[0]} as fitted but {values[1]} with {variant}"


def format_unit_cautions(model: Model) -> list[str]:
    """Return a caution if normal outcomes on very different scales were averaged as recorded."""
    spec = model.spec
    if spec.is_standardised or spec.as_published or spec.outcome_family.has_latent_errors:
        return []
    if (evidence := find_unit_difference(model.study)) is None:
        return []
    return [
        f"The cases may differ in unit: {evidence}. If so, their average means nothing: give "
        "--standardise."
    ]


def format_design_cautions(model: Model) -> list[str]:
    """Return a caution if a reversal has too many phases for its changes to be compared."""
    has_offsets = any(key.stem == "phase_offset" for key in model.design_matrix.term_keys)
    if not model.space or model.study.design != "reversal" or has_offsets:
        return []
    return [
        f"With more than {MAX_PHASE_OFFSETS} repeated phases, the effect is assumed to vanish on "
        "each withdrawal and to repeat. Check in the graph that it does."
    ]
