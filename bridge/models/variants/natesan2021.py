"""The four single-case models as in Natesan Batley and Hedges (2021)."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.data.study import Study
from bridge.models.design_matrix import DesignMatrix
from bridge.models.prior import UNIFORM_RHO, Prior, Priors
from bridge.models.variants.default import ArraysByKey
from bridge.models.variants.published import PublishedVariant, ScaleLimit
from bridge.parameter_keys import ParameterKey

if TYPE_CHECKING:
    from bridge.models.model import Model
    from bridge.models.spec import ModelSpec


class Natesan2021(PublishedVariant):
    citation = "Natesan Batley and Hedges (2021)"
    model_names = ("sa", "si", "ns", "io")
    chain_lengths = {"burn_in": 100_000, "samples": 30_000, "max_samples": 300_000}
    has_line_per_phase = True
    residual_sd_limit = ScaleLimit(0.05, 10.0, ("sigma",))
    phase_mean_limit = ScaleLimit(-10.0, 60.0, ("mu_intercept",))

    def describe_time_origin(self, spec: ModelSpec) -> str:
        return f"from {spec.time_origin:g} at the first session of each phase"

    def build_columns(
        self, study: Study, spec: ModelSpec, phase_time: FloatArray, has_slope: BoolArray
    ) -> ArraysByKey:
        """Return the paper's Eq. 3: beta1p is the intercept and beta2p the slope of phase p."""
        columns = {}
        for phase in (1, 2):
            indicator = (study.condition == phase - 1).astype(float)
            columns[ParameterKey(f"beta1{phase}")] = indicator
            if spec.structure.has_trends:
                columns[ParameterKey(f"beta2{phase}")] = indicator * (phase_time + spec.time_origin)
        return columns

    def format_line_terms(self, model: Model) -> list[str]:
        slope = " + beta2{0} × time" if model.spec.structure.has_trends else ""
        return [
            f"(beta1{phase}{slope.format(phase)}) × [in {label}]"
            for phase, label in enumerate(model.study.conditions[:2], start=1)
        ]

    def format_coefficient_priors(self, spec: ModelSpec) -> list[str]:
        return [
            "beta11, beta12 ~ normal(mu_intercept, 1 / √precision)",
            *["beta21, beta22 ~ normal(mu_slope, 1 / √precision)"] * spec.structure.has_trends,
            "each precision ~ gamma with mode precision_mode and SD precision_sd",
        ]

    def build_priors(
        self,
        spec: ModelSpec,
        study: Study,
        design: DesignMatrix,
        rows: IntArray,
        centre: float,
        scale: float,
    ) -> dict[str, Prior]:
        priors = {"mu_intercept": Prior("uniform", (0.0, 50.0))}
        if spec.structure.has_trends:
            priors["mu_slope"] = Prior("normal", (0.0, 1.0))
        priors["precision_mode"] = priors["precision_sd"] = Prior("uniform", (0.01, 1.0), lower=0.0)
        priors["sigma"] = Prior("uniform", (0.1, 5.0), lower=0.0)
        if spec.structure.is_autocorrelated:
            priors["rho"] = UNIFORM_RHO
        return priors

    def derive_coefficients(
        self, model: Model, case_index: int, coefficients: ArraysByKey, sigma: FloatArray
    ) -> tuple[ArraysByKey, ArraysByKey]:
        """Convert to the default coding, and add the paper's effect sizes (its Eq. 7 and 8)."""
        beta = {key.stem: draws for key, draws in coefficients.items()}
        intercept_change = beta["beta12"] - beta["beta11"]
        published = coefficients | {ParameterKey("es1"): intercept_change / sigma}
        default = {"intercept": beta["beta11"], "level_change": intercept_change}
        if model.spec.structure.has_trends:
            study, origin = model.study, model.spec.time_origin
            rows = study.case == case_index
            session = study.session[rows]
            start = session[study.condition[rows] == 1][0]
            baseline_length = start - session[0]
            treatment_length = session[-1] - start + study.spacing
            trend, trend_change = beta["beta21"], beta["beta22"] - beta["beta21"]
            midpoint = baseline_length + treatment_length / 2
            published[ParameterKey("es2")] = intercept_change + midpoint * trend_change
            default = {
                "intercept": beta["beta11"] + origin * trend,
                "trend": trend,
                "level_change": intercept_change + origin * trend_change - baseline_length * trend,
                "trend_change": trend_change,
            }
        return {ParameterKey(stem): draws for stem, draws in default.items()}, published

    def select_jags_predictors(self, columns: dict[str, FloatArray]) -> dict[str, FloatArray]:
        return {"time": columns["beta21"] + columns["beta22"]} if "beta21" in columns else {}

    def sample_initial_values(self, model: Model, rng: Generator) -> dict[str, FloatArray]:
        cases = [_sample_from_priors(priors, rng) for priors in model.priors]
        return {name: np.array([case[name] for case in cases]) for name in cases[0]}


def _sample_from_priors(priors: Priors, rng: Generator) -> dict[str, FloatArray | float]:
    means = {
        name: np.array([priors[name].sample_value(rng) for _ in range(2)])
        for name in ("mu_intercept", "mu_slope")
        if name in priors
    }
    mode, sd = (
        np.array([priors[name].sample_value(rng) for _ in means])
        for name in ("precision_mode", "precision_sd")
    )
    rate = (mode + np.sqrt(mode**2 + 4 * sd**2)) / (2 * sd**2)
    precision = rng.gamma(1 + mode * rate, 1 / rate)
    beta = rng.normal(np.array(list(means.values())), precision[:, None] ** -0.5)
    errors = {name: priors[name].sample_value(rng) for name in ("sigma", "rho") if name in priors}
    return {**means, "m": mode, "s": sd, "beta": beta, "beta_precision": precision, **errors}
