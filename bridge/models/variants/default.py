"""The default variant, whose priors scale with the data. A paper's variant overrides its parts."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.data.study import Study
from bridge.models.design_matrix import DesignMatrix, build_treatment_key, compute_elapsed_time
from bridge.models.prior import Prior
from bridge.parameter_keys import ParameterKey

if TYPE_CHECKING:
    from bridge.models.model import Model
    from bridge.models.spec import ModelSpec

type ArraysByKey = dict[ParameterKey, FloatArray]

_REGRESSORS = {
    "intercept": "",
    "trend": " × time",
    "level_change": " × [in {0}]",
    "trend_change": " × [in {0}] × time in {0}",
    "phase_offset": " × [in {0}]",
    "covariate": " × ({0} − its mean)",
}


class ModelVariant:
    """The time coding, errors, priors and chain lengths under which a model is fitted."""

    citation: ClassVar[str | None] = None
    chain_lengths: ClassVar[Mapping[str, int] | None] = None
    """Fields of the sampler's configuration in JAGS; None leaves them to the engine."""
    has_stationary_errors: ClassVar[bool] = True
    """Whether the first error of a series has the stationary SD, and not sigma."""
    has_line_per_phase: ClassVar[bool] = False
    """Whether each phase has its own coefficients and its own series of errors."""
    has_bounded_error_population: ClassVar[bool] = False
    """Whether the cases' sigma is uniform and their rho a bounded normal."""
    error_hyperparameters: ClassVar[tuple[str, ...]] = (
        "sigma_typical",
        "sd_log_sigma",
        "rho_typical",
        "sd_z_rho",
    )
    error_population_formulas: ClassVar[tuple[str, ...]] = (
        "log(sigma[case]) ~ normal(log(sigma_typical), sd_log_sigma)",
        "atanh(rho[case]) ~ normal(atanh(rho_typical), sd_z_rho)",
    )
    population_aliases: ClassVar[Mapping[str, str]] = {}
    """Further names under which population parameters are reported."""

    def build_trend_column(self, study: Study) -> FloatArray:
        """Return each row's time for the baseline trend."""
        return compute_elapsed_time(study.session, study.case)

    def describe_time_origin(self, spec: ModelSpec) -> str:
        return "from each case's first session"

    def build_columns(
        self, study: Study, spec: ModelSpec, phase_time: FloatArray, has_slope: BoolArray
    ) -> ArraysByKey:
        """Return Huitema & McKean's (2000) coding: a level and a trend change for each treatment.

        `phase_time` is the time since the start of each row's phase, and `has_slope`, shaped
        (cases, conditions), marks where there are outcomes at two times.
        """
        structure = spec.structure
        columns = {ParameterKey("intercept"): np.ones(len(study.case))}
        if structure.has_trends:
            columns[ParameterKey("trend")] = self.build_trend_column(study)
        for condition in range(1, len(study.conditions)):
            treated = (study.condition == condition).astype(float)
            columns[build_treatment_key("level_change", study, condition)] = treated
            # The steps of a changing criterion are too short to have trends of their own, and so
            # is a later phase of one session, such as a follow-up.
            has_trend = has_slope[:, condition] | (condition == 1)
            if structure.has_trends and study.design != "changing-criterion" and has_trend.any():
                if structure.pooling == "separate":
                    treated = treated * has_trend[study.case]
                key = build_treatment_key("trend_change", study, condition)
                columns[key] = treated * phase_time
        return columns

    def format_line_terms(self, model: Model) -> list[str]:
        """Return the terms of the regression line as the report states them."""
        first_treatment = model.study.conditions[1]
        return [
            key.name + _REGRESSORS[key.stem].format(key.condition or first_treatment)
            for key in model.design_matrix.term_keys
        ]

    def format_coefficient_priors(self, spec: ModelSpec) -> list[str]:
        """Return the formulas of any hierarchy on one case's coefficients."""
        return []

    def build_priors(
        self,
        spec: ModelSpec,
        study: Study,
        design: DesignMatrix,
        rows: IntArray,
        centre: float,
        scale: float,
    ) -> dict[str, Prior]:
        """Return the priors of one case, or of a two-level study, by name.

        `rows` are its observed rows, and `centre` and `scale` are those of their outcomes.
        """
        family, structure = spec.outcome_family, spec.structure
        cases = study.case[rows[:1]] if structure.pooling == "separate" else slice(None)
        lengths = design.phase_length[cases]
        duration = float(lengths.sum()) / len(lengths)
        priors, between_case_priors = {}, {}
        for key in design.term_keys:
            unit = scale / design.get_term_span(key, duration)
            mean = centre if key.stem == "intercept" else 0.0
            priors[key.name] = Prior("normal", (mean, family.coefficient_prior_sd * unit))
            if structure.pooling != "separate":
                half_t = Prior("student_t", (4.0, 0.0, unit), lower=0.0)
                between_case_priors[key.between_case_sd.name] = half_t
        priors |= between_case_priors
        median, log_sd = family.sigma_prior
        priors["sigma"] = Prior("lognormal", (math.log(median * scale), log_sd), lower=0.0)
        if family.dispersion_prior:
            priors["dispersion"] = family.dispersion_prior
        if structure.is_autocorrelated:
            priors["rho"] = family.rho_prior
        if structure.pooling == "heterogeneous":
            priors["sd_log_sigma"] = Prior("normal", (0.0, 0.75), lower=0.0)
            priors["sd_z_rho"] = Prior("normal", (0.0, 0.4), lower=0.0)
        return priors

    def derive_coefficients(
        self, model: Model, case_index: int, coefficients: ArraysByKey, sigma: FloatArray
    ) -> tuple[ArraysByKey, ArraysByKey]:
        """Return a case's coefficients in the default coding, and the variant's own parameters."""
        return coefficients, {}

    def check_design(self, study: Study) -> None:
        """Raise an InputError if the variant cannot code the phases of `study`."""

    def check_scale(self, study: Study, spec: ModelSpec, design: DesignMatrix) -> None:
        """Raise an InputError if the outcomes of `study` are outside the priors' range."""
