"""The count families: Poisson, and its gamma mixtures, the negative binomial and the binomial.

JAGS' glm module gets each as a Poisson, which it mixes well even at a floor of zeros. The averaged
models do not use that module, and get ``direct_code``.
"""

import math
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from bridge.arrays import BoolArray, FloatArray
from bridge.data.study import Study
from bridge.errors import InputError
from bridge.models.families.base import (
    MAX_PREDICTOR,
    EffectScale,
    JagsData,
    JagsLikelihood,
    OutcomeFamily,
)
from bridge.models.prior import Prior

# The glm module's mixture gives a Poisson's score within 4% at a residual of 3, and 100% off at 5.
_MAX_GLM_RESIDUAL = 2.5


class Poisson(OutcomeFamily):
    """A Poisson count. Subclasses set the ``*_code`` attributes to mix its mean over a gamma."""

    name, title = "poisson", "Poisson"
    formulas = ("y ~ Poisson(exposure × rate)", "log(rate) = line + e")
    misfit_advice = (
        "Try --family negative-binomial, or binomial if there is a largest possible count."
    )
    is_count = True
    size_option = "exposure"
    level_description = "mean count above 0"
    log_mean_code: ClassVar[str] = "centre[i] + link[i] + log(size[i])"
    mixture_code: ClassVar[tuple[str, ...]] = ()
    case_code: ClassVar[tuple[str, ...]] = ()
    direct_code: ClassVar[tuple[str, ...]] = ("count[i] ~ dpois(base_mean[i] * exp(link[i]))",)

    def check_outcomes(self, study: Study) -> None:
        if ((study.outcome < 0) | (study.outcome % 1 > 0)).any():
            raise InputError(f"the {self.name} family needs counts, and the outcomes are not.")

    def build_count_data(self, y: FloatArray, size: FloatArray) -> tuple[JagsData, FloatArray]:
        """Return the data that `log_mean_code` reads, and the denominator of the empirical link."""
        return {"count": y, "size": size}, size

    def build_jags_likelihood(
        self, y: FloatArray, size: FloatArray, centre: FloatArray, scale: FloatArray, data: JagsData
    ) -> JagsLikelihood:
        count_data, denominator = self.build_count_data(y, size)
        response = np.log((y + 0.5) / denominator) - centre
        is_outlier = _find_outliers(data | count_data, centre, response)
        count_data |= {
            "near": np.flatnonzero(~is_outlier).astype(float) + 1,
            "far": np.flatnonzero(is_outlier).astype(float) + 1,
        }
        mean_code = []
        if not is_outlier.all():
            mean_code += ["for (i in near) {", f"  log(mean[i]) <- {self.log_mean_code}", "}"]
        if is_outlier.any():
            mean_code += [
                "# The same mean, in a form that glm leaves to an exact sampler. Its own",
                "# approximation of the Poisson fails for a count far from the fitted line.",
                *("for (i in far) {", f"  mean[i] <- 1 * exp({self.log_mean_code})", "}"),
            ]
        row_code = ("count[i] ~ dpois(mean[i])", *self.mixture_code)
        return JagsLikelihood(count_data, response, row_code, self.case_code, tuple(mean_code))

    def build_direct_jags_likelihood(
        self, y: FloatArray, size: FloatArray, centre: FloatArray, scale: FloatArray, data: JagsData
    ) -> JagsLikelihood:
        response = np.log((y + 0.5) / self.build_count_data(y, size)[1]) - centre
        count_data = {"count": y, "size": size, "base_mean": size * np.exp(centre)}
        return JagsLikelihood(count_data, response, self.direct_code, self.case_code)

    def simulate_outcomes(
        self, rng: Generator, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        rate = self.invert_link(predictor)
        if self.dispersion_prior:
            variance = np.maximum(dispersion**2, 1e-12)
            rate = rate * rng.gamma(1 / variance, variance, rate.shape)
        return rng.poisson(np.minimum(rate * size, np.exp(MAX_PREDICTOR))).astype(float)

    def compute_variance(
        self, rate: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        return size * rate + (dispersion * size * rate) ** 2

    def compute_log_density(
        self, y: FloatArray, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        from scipy.special import betaln, gammaln

        log_mean = predictor + np.log(size)
        if not self.dispersion_prior:
            return y * log_mean - size * self.invert_link(predictor) - gammaln(y + 1)
        shape = 1 / np.maximum(dispersion**2, 1e-12)
        log_odds, constant = log_mean - np.log(shape), -betaln(y + 1, shape) - np.log(y + shape)
        return constant + y * log_odds - (y + shape) * np.logaddexp(0, log_odds)


class NegativeBinomial(Poisson):
    name = title = "negative-binomial"
    formulas = (
        "y ~ negative binomial with mean m = exposure × rate and variance m + (dispersion × m)²",
        "log(rate) = line + e",
    )
    misfit_advice = OutcomeFamily.misfit_advice
    dispersion_prior = Prior("lognormal", (math.log(0.4), 0.75), lower=0.0)
    log_mean_code = "centre[i] + link[i] + log(size[i] * mix[i])"
    mixture_code = ("mix[i] ~ dgamma(shape[case[i]], shape[case[i]])",)
    case_code = ("shape[j] <- 1 / {}^2",)
    direct_code = (
        "mean[i] <- base_mean[i] * exp(link[i])",
        "count[i] ~ dnegbin(shape[case[i]] / (shape[case[i]] + mean[i]), shape[case[i]])",
    )


class Binomial(Poisson):
    name = title = "binomial"
    formulas = ("y ~ binomial(trials, p)", "logit(p) = line + e")
    misfit_advice = OutcomeFamily.misfit_advice
    size_option, requires_size = "trials", True
    link_name = "log-odds"
    effect_scale = EffectScale(
        "odds_ratio",
        "odds ratio",
        "exp({}): the factor by which the odds are multiplied. 1 is no change.",
        "odds",
        "were",
    )
    rate_unit = (", % of trials", 100.0)
    default_level, level_description, level_range = 0.3, "proportion between 0 and 1", (0.0, 1.0)
    log_mean_code = "side[i] * (centre[i] + link[i]) + log(mix[i])"
    mixture_code = (
        "# The binomial with a logit link, exactly, as a gamma mixture. count is the rarer of",
        "# successes (side = 1) and failures (side = -1), and rest the other trials.",
        "mix[i] ~ dgamma(rest[i], 1)",
    )
    direct_code = ("count[i] ~ dbin(ilogit(centre[i] + link[i]), size[i])",)

    def apply_link(self, level: float) -> float:
        return math.log(level / (1 - level))

    def invert_link(self, predictor: FloatArray) -> FloatArray:
        odds = super().invert_link(predictor)
        return odds / (1 + odds)

    def compute_centre_and_scale(self, y: FloatArray, size: FloatArray) -> tuple[float, float]:
        success_count = float(y.sum())
        return math.log((success_count + 0.5) / (float(size.sum()) - success_count + 0.5)), 1.0

    def check_outcomes(self, study: Study) -> None:
        trials = study.size_or_ones
        if (is_invalid := (study.outcome > trials) | (trials % 1 > 0)).any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"case {study.cases[study.case[row]]!r} has {study.outcome[row]:g} successes in "
                f"{trials[row]:g} trials at session {study.session[row]:g}. Give whole "
                "numbers of trials, and no more successes than trials."
            )
        super().check_outcomes(study)

    def build_count_data(self, y: FloatArray, size: FloatArray) -> tuple[JagsData, FloatArray]:
        count = np.minimum(y, size - y)
        data = {"count": count, "rest": size - count, "side": np.where(y == count, 1.0, -1.0)}
        return data, size - y + 0.5

    def simulate_outcomes(
        self, rng: Generator, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        trials = np.rint(size).astype(np.int64)
        return np.asarray(rng.binomial(trials, self.invert_link(predictor)), dtype=float)

    def compute_variance(
        self, rate: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        return size * rate * (1 - rate)

    def compute_log_density(
        self, y: FloatArray, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        from scipy.special import betaln

        constant = -betaln(y + 1, size - y + 1) - np.log(size + 1)
        return constant + y * predictor - size * np.logaddexp(0, predictor)


def _find_outliers(data: JagsData, centre: FloatArray, response: FloatArray) -> BoolArray:
    """Return where a count has a large deviance residual from its case's weighted fit."""
    from scipy.special import kl_div

    count, line = data["count"], np.empty_like(response)
    for case in np.unique(data["case"]):
        rows = data["case"] == case
        design, weight = data["X"][rows], np.sqrt(count[rows] + 0.5)
        line[rows] = design @ np.linalg.lstsq(weight[:, None] * design, weight * response[rows])[0]
    size = data["rest"] if "rest" in data else data["size"]
    mean = size * np.exp(data.get("side", 1) * (centre + line))
    return 2 * kl_div(count, mean) > _MAX_GLM_RESIDUAL**2


FAMILIES = (Poisson(), NegativeBinomial(), Binomial())
