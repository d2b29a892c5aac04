"""The two two-level models as in Baek and Ferron (2020)."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from bridge.arrays import FloatArray, IntArray
from bridge.data.study import Study
from bridge.models.design_matrix import DesignMatrix
from bridge.models.prior import Prior
from bridge.models.variants.published import PublishedVariant, ScaleLimit, ScaleMeasurement

if TYPE_CHECKING:
    from bridge.models.model import Model
    from bridge.models.spec import ModelSpec

_SD_PRIOR = Prior("uniform", (0.0, 100.0), lower=0.0)


class Baek2020(PublishedVariant):
    citation = "Baek and Ferron (2020)"
    model_names = ("heterogeneous", "homogeneous")
    # 500,000 iterations thinned to 50,000 draws, shared here between the paper's two chains.
    chain_lengths = {
        "chains": 2,
        "burn_in": 2000,
        "samples": 25_000,
        "thin": 10,
        "max_samples": 200_000,
    }
    has_bounded_error_population = True
    error_hyperparameters = ("sigma_lower", "sigma_upper", "rho_typical", "sd_rho")
    error_population_formulas = (
        "sigma[case] ~ uniform(sigma_lower, sigma_upper), with sigma_lower < sigma_upper",
        "rho[case] ~ normal(rho_typical, sd_rho), kept within (-1, 1) as by BUGS' I(-1, 1)",
    )
    population_aliases = {
        "theta00": "intercept",
        "theta10": "level_change",
        "theta20": "trend",
        "theta30": "trend_change",
    }
    residual_sd_limit = ScaleLimit(0.0, 100.0, ("sigma", "sigma_upper"))
    phase_mean_limit = ScaleLimit(-3000.0, 3000.0, ("intercept",))

    def build_trend_column(self, study: Study) -> FloatArray:
        return study.session - study.session.min()

    def describe_time_origin(self, spec: ModelSpec) -> str:
        return "from the study's first session"

    def build_priors(
        self,
        spec: ModelSpec,
        study: Study,
        design: DesignMatrix,
        rows: IntArray,
        centre: float,
        scale: float,
    ) -> dict[str, Prior]:
        priors = dict.fromkeys(design.term_names, Prior("normal", (0.0, 1000.0)))
        priors |= dict.fromkeys(design.between_case_sd_names, _SD_PRIOR)
        priors["rho"] = Prior("normal", (0.0, 1000.0), -1.0, 1.0)
        if spec.structure.pooling == "homogeneous":
            return priors | {"sigma": _SD_PRIOR}
        return priors | dict.fromkeys(("sigma_lower", "sigma_upper", "sd_rho"), _SD_PRIOR)

    def measure_scale(self, study: Study, design: DesignMatrix) -> Iterator[ScaleMeasurement]:
        yield from super().measure_scale(study, design)
        first_rows = [rows[0] for rows in design.split_rows_by_case(study).values()]
        sd = float(np.std(study.outcome[first_rows], ddof=1))
        yield "the cases' first outcomes have an SD", sd, ScaleLimit(0, 200, ("sd_intercept",))

    def select_jags_predictors(self, columns: dict[str, FloatArray]) -> dict[str, FloatArray]:
        terms = {"time": "trend", "phase": "level_change", "time_since": "trend_change"}
        return {predictor: columns[term] for predictor, term in terms.items()}

    def sample_initial_values(self, model: Model, rng: Generator) -> dict[str, FloatArray]:
        """Sample near least squares, as prior draws would not converge in the paper's burn-in."""
        priors, design, scale = model.priors[0], model.design_matrix, model.scale[0]
        case_count, rows = len(model.study.cases), design.observed_rows
        estimates = np.linalg.lstsq(design.values[rows], model.study.outcome[rows])[0]
        units = scale / np.abs(design.values).max(axis=0)

        def sample_sd(name: str, typical: float, lower: float = 0.0) -> float:
            prior = replace(priors[name], lower=max(lower, priors[name].lower))
            return prior.move_into_support(typical * math.exp(rng.uniform(-1, 0.5)), rng)

        pairs = zip(design.term_names, rng.normal(estimates, units), strict=True)
        theta = np.array([priors[term].move_into_support(value, rng) for term, value in pairs])
        tau = np.array(list(map(sample_sd, design.between_case_sd_names, units, strict=True)))
        beta = rng.normal(theta, tau, (case_count, len(theta)))
        rho = priors["rho"].move_into_support(rng.uniform(-0.6, 0.8), rng)
        errors: dict[str, FloatArray | float]
        if model.spec.structure.pooling == "homogeneous":
            errors = {"rho": rho, "sigma": sample_sd("sigma", scale)}
        else:
            lower = sample_sd("sigma_lower", min(scale, priors["sigma_upper"].support[1]) / 4)
            upper = sample_sd("sigma_upper", 2 * scale, lower)
            errors = {"rho_typical": rho, "sigma_lower": lower, "sigma_upper": upper}
            errors["sd_rho"] = sample_sd("sd_rho", 0.4)
            errors["sigma"] = rng.uniform(lower, upper, case_count)
            errors["rho"] = rng.uniform(-0.6, 0.8, case_count)
        values = {"theta": theta, "tau": tau, "beta": beta}
        return values | {name: np.array(value) for name, value in errors.items()}
