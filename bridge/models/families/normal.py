"""The normal family: the outcome is the line plus the AR(1) errors."""

import math

import numpy as np
from numpy.random import Generator

from bridge.arrays import FloatArray
from bridge.models.autoregression import Ar1Process
from bridge.models.families.base import EffectScale, JagsData, JagsLikelihood, OutcomeFamily
from bridge.models.prior import UNIFORM_RHO


class Normal(OutcomeFamily):
    name = title = "normal"
    formulas = ("y = line + e",)
    misfit_advice = (
        "Treat the intervals as rough. For counts or trials, try --family poisson, "
        "negative-binomial or binomial; scedbridge effects gives measures that assume no "
        "distribution."
    )
    has_latent_errors = False
    link_name = ""
    effect_scale = EffectScale(
        "std", "standardised", "{} divided by the errors' SD, sigma / √(1 − rho²)."
    )
    coefficient_prior_sd = 10.0
    # Nearly flat in log sigma, so that intervals are near those of least squares.
    sigma_prior = (0.5, 1.5)
    rho_prior = UNIFORM_RHO
    default_level, default_sigma = 0.0, 1.0
    level_description, level_range = "finite mean", (-math.inf, math.inf)

    def apply_link(self, level: float) -> float:
        return level

    def invert_link(self, predictor: FloatArray) -> FloatArray:
        return predictor

    def compute_centre_and_scale(self, y: FloatArray, size: FloatArray) -> tuple[float, float]:
        mean = float(y.sum()) / len(y)
        return mean, math.sqrt(float((y - mean) @ (y - mean)) / max(len(y) - 1, 1)) or 1.0

    def build_jags_likelihood(
        self, y: FloatArray, size: FloatArray, centre: FloatArray, scale: FloatArray, data: JagsData
    ) -> JagsLikelihood:
        response = (y - centre) / scale
        return JagsLikelihood({"y": response}, response)

    def simulate_outcomes(
        self, rng: Generator, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        return predictor

    def compute_variance(
        self, rate: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        return np.zeros_like(rate)

    def compute_log_density(
        self, y: FloatArray, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        """Return a point mass, since the outcome is the predictor itself."""
        return np.where(y == predictor, 0.0, -np.inf)

    def compute_residuals(
        self,
        y: FloatArray,
        line: FloatArray,
        size: FloatArray,
        dispersion: FloatArray,
        errors: Ar1Process,
    ) -> FloatArray:
        return errors.whiten_errors(y - line)


FAMILIES = (Normal(),)
