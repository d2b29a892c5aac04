"""Checks that a user's data can identify a model. Simulated outcomes skip them."""

import numpy as np

from bridge.data.study import Study
from bridge.errors import InputError, Option
from bridge.models.design_matrix import DesignMatrix, build_design_matrix
from bridge.models.model import Model, build_model_from_design
from bridge.models.model_space import OPTIONAL_STEMS
from bridge.models.spec import ModelSpec

MAX_TERMS = 60
_MIN_DEGREES_OF_FREEDOM = 2


def build_checked_model(study: Study, spec: ModelSpec) -> Model:
    """Return the model, or raise as `check_data_requirements` does."""
    return build_model_from_design(study, spec, check_data_requirements(study, spec))


def check_data_requirements(study: Study, spec: ModelSpec) -> DesignMatrix:
    """Return the design matrix, or raise an InputError that names the case that cannot be fit."""
    try:
        design = check_design_requirements(study, spec)
        spec.outcome_family.check_outcomes(study)
        _check_variation(study, spec, design)
        spec.variant.check_scale(study, spec, design)
    except InputError as error:
        raise InputError(t"{study.source}: {error}") from None
    return design


def check_design_requirements(study: Study, spec: ModelSpec) -> DesignMatrix:
    """Return the design matrix, or raise an InputError if no outcomes could identify the model."""
    _check_conditions(study, spec)
    spec.variant.check_design(study)
    design = build_design_matrix(study, spec)
    if len(design.term_names) > MAX_TERMS:
        raise InputError(
            t"its {len(study.conditions)} conditions need {len(design.term_names)} coefficients, "
            t"and the limit is {MAX_TERMS}. Check that {Option('phase')} names the right column."
        )
    _check_lengths(study, spec, design)
    return design


def _check_conditions(study: Study, spec: ModelSpec) -> None:
    if spec.structure.pooling != "separate" and len(study.cases) < 2:
        raise InputError(
            t"the model {spec.name} compares cases, and there is only {study.cases[0]!r}. "
            t"Use {Option('model', 'sa')}, si, ns or io."
        )
    if spec.allows_hierarchy and len(study.clusters) == len(study.cases):
        raise InputError(
            t"each cluster in {study.cluster_label!r} has one case, so the two levels cannot be "
            t"told apart. Drop {Option('cluster')}."
        )
    family = spec.outcome_family
    if family.size_option and family.requires_size and study.size is None:
        raise InputError(
            t"the {family.name} family needs each session's {family.size_option}. "
            t"Add {Option(family.size_option, placeholder='COLUMN')}."
        )
    counts = np.bincount(study.condition[~np.isnan(study.outcome)], minlength=len(study.conditions))
    if len(counts) < 2 or not counts.all():
        label = repr(study.conditions[int(counts.argmin())]) if len(counts) > 1 else "of treatment"
        raise InputError(f"no case has an outcome in the phase {label}, so it cannot be compared.")


def _check_lengths(study: Study, spec: ModelSpec, design: DesignMatrix) -> None:
    # The averaged models need no data for a term that may be absent.
    has_trends = spec.structure.has_trends and not spec.structure.is_averaged
    is_required = [
        not spec.structure.is_averaged or key.stem not in OPTIONAL_STEMS for key in design.term_keys
    ]
    use_levels = t"Use {Option('model', 'io')} or ns, which have no trends."
    remedy = use_levels if has_trends else "Add sessions."
    groups = {f"case {label!r}": rows for label, rows in design.split_rows_by_case(study).items()}
    if spec.structure.pooling != "separate":
        groups = {"the study": design.observed_rows}
    for subject, rows in groups.items():
        counts = np.bincount(study.condition[rows], minlength=len(study.conditions))
        if counts[0] == 0:
            raise InputError(f"{subject} has no outcome in the baseline, {study.conditions[0]!r}.")
        lacks_slope = (counts > 0) & ~design.has_slope[np.unique(study.case[rows])].any(axis=0)
        if has_trends and lacks_slope[: 1 if study.design == "changing-criterion" else 2].any():
            condition = int(np.argmax(lacks_slope))
            raise InputError(
                t"{subject} has too few points for the model {spec.name}: one "
                t"{'at a time ' * int(counts[condition] > 1)}in the phase "
                t"{study.conditions[condition]!r}, where a trend takes two. {remedy}"
            )
        required_count = (
            int(design.values[rows][:, is_required].any(axis=0).sum()) + _MIN_DEGREES_OF_FREEDOM
        )
        if len(rows) < required_count:
            raise InputError(
                t"{subject} has too few points for the model {spec.name}: {len(rows)}, where it "
                t"takes {required_count}. {remedy}"
            )


def _check_variation(study: Study, spec: ModelSpec, design: DesignMatrix) -> None:
    """Reject outcomes without residual variation, where the posterior of sigma collapses to 0."""
    causes, has_latent_errors = {}, spec.outcome_family.has_latent_errors
    for label, rows in design.split_rows_by_case(study).items():
        y = study.outcome[rows]
        sd, df = design.fit_least_squares(study, rows)
        if np.ptp(y) == 0 and df > 0:
            causes[label] = f"is constant: every outcome is {y[0]:g}"
        elif not has_latent_errors and df >= _MIN_DEGREES_OF_FREEDOM and sd <= 1e-7 * np.ptp(y):
            causes[label] = "is constant within each phase, or lies exactly on straight lines"
    pooling = spec.structure.pooling
    can_pool_sigma = pooling == "homogeneous" or (pooling != "separate" and has_latent_errors)
    remedy = t"Check that {Option('outcome')} names the right column"
    if np.ptp(study.outcome[design.observed_rows]) == 0 and not causes:
        raise InputError(t"the outcome is constant. {remedy}.")
    if not causes or (can_pool_sigma and len(causes) < len(study.cases)):
        return
    label, cause = next(iter(causes.items()))
    remedy += t"; for counts, try {Option('family')}."
    if len(causes) < len(study.cases):
        option = Option("model", "homogeneous")
        remedy = t"Use {option}, which takes it from the other cases, or remove the case."
    raise InputError(t"case {label!r} {cause}, so its variability cannot be estimated. {remedy}")
