"""The interface of an outcome family: link, likelihood code, simulator, residuals, effect scale."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.models.autoregression import Ar1Process
from bridge.models.prior import Prior

type JagsData = dict[str, FloatArray]

# NumPy samples no Poisson count with a mean past about e^43.
MAX_PREDICTOR = 30.0


@dataclass(frozen=True)
class EffectScale:
    """The second scale on which a family reports each effect.

    `suffix` extends the parameter's name and `title` its title. In `definition`, ``{}`` is the
    effect on the link scale. If the scale is ``exp(effect)``, `ratio_of` names the quantity that
    it multiplies and `verb` agrees with that noun; None means division by the errors' SD.
    """

    suffix: str
    title: str
    definition: str
    ratio_of: str | None = None
    verb: str = "was"


@dataclass(frozen=True, eq=False)
class OutcomeScale:
    """The factors that put each row's outcome, and a fitted rate, on one comparable scale."""

    label_suffix: str
    outcome_factor: FloatArray
    rate_factor: float = 1.0


@dataclass(frozen=True, eq=False)
class JagsLikelihood:
    """A family's part of the JAGS program.

    Attributes
    ----------
    response
        Each observed row's standardised outcome or, with latent errors, a rough estimate of
        ``link[i]``. Initial values are derived from it.
    row_code, case_code, other_code
        Statements in the loop over rows i, in the loop over cases j (where ``{}`` is the case's
        dispersion), and outside both. Row i's linear predictor is ``centre[i] + link[i]``.
    """

    data: JagsData
    response: FloatArray
    row_code: tuple[str, ...] = ()
    case_code: tuple[str, ...] = ()
    other_code: tuple[str, ...] = ()


class OutcomeFamily(ABC):
    """The distribution of an outcome given its linear predictor, a line plus AR(1) errors.

    To add one, subclass this in a new module of this package and list an instance in its
    ``FAMILIES``. The defaults are those of a log link. In the methods, `y` is the outcome, `size`
    each row's trials or exposure (by default 1), and `dispersion` 0 without a `dispersion_prior`.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    formulas: ClassVar[tuple[str, ...]]
    """The likelihood as the report states it."""
    misfit_advice: ClassVar[str] = "Treat the intervals as rough."

    has_latent_errors: ClassVar[bool] = True
    """False if the outcome is the linear predictor itself."""
    is_count: ClassVar[bool] = False
    size_option: ClassVar[str | None] = None
    """The option of ``read_study`` that gives the sizes."""
    requires_size: ClassVar[bool] = False

    link_name: ClassVar[str] = "log"
    effect_scale: ClassVar[EffectScale] = EffectScale(
        "rate_ratio",
        "rate ratio",
        "exp({}): the factor by which the rate is multiplied. 1 is no change.",
        "rate",
    )
    rate_unit: ClassVar[tuple[str, float]] = (" per unit of exposure", 1.0)
    """The axis label's suffix and the factor for a rate, where sizes vary."""

    # Default priors. The scale is that of `compute_centre_and_scale`.
    coefficient_prior_sd: ClassVar[float] = 2.5
    """In units of the scale; 2.5 on the log scale is a factor of 12."""
    sigma_prior: ClassVar[tuple[float, float]] = (0.4, 0.75)
    """The median, in units of the scale, and the log SD of a lognormal."""
    # The data cannot tell a latent series with rho near 1 from the intercept.
    rho_prior: ClassVar[Prior] = Prior("beta", (2.0, 2.0), -1.0, 1.0)
    dispersion_prior: ClassVar[Prior | None] = None

    # The general generator's baseline: its defaults, and the levels that it accepts.
    default_level: ClassVar[float] = 10.0
    default_sigma: ClassVar[float] = 0.3
    level_description: ClassVar[str] = "mean above 0"
    level_range: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def apply_link(self, level: float) -> float:
        return math.log(level)

    def invert_link(self, predictor: FloatArray) -> FloatArray:
        return np.exp(np.clip(predictor, -MAX_PREDICTOR, MAX_PREDICTOR))

    def compute_centre_and_scale(self, y: FloatArray, size: FloatArray) -> tuple[float, float]:
        """Return the location and the unit of the default priors, on the link scale."""
        return math.log((float(y.sum()) + 0.5) / float(size.sum())), 1.0

    def check_outcomes(self, study: Study) -> None:  # noqa: B027
        """Raise an InputError if an outcome of `study` is outside the family's support."""

    @abstractmethod
    def build_jags_likelihood(
        self, y: FloatArray, size: FloatArray, centre: FloatArray, scale: FloatArray, data: JagsData
    ) -> JagsLikelihood:
        """Return the code and data for the observed rows. `data` has their ``case`` and ``X``."""

    def build_direct_jags_likelihood(
        self, y: FloatArray, size: FloatArray, centre: FloatArray, scale: FloatArray, data: JagsData
    ) -> JagsLikelihood:
        """Return the same likelihood without any auxiliary nodes that only the glm module needs."""
        return self.build_jags_likelihood(y, size, centre, scale, data)

    @abstractmethod
    def simulate_outcomes(
        self, rng: Generator, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        """Return one outcome for each element of `predictor`."""

    @abstractmethod
    def compute_variance(
        self, rate: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        """Return the variance of an outcome whose mean is ``size * rate``."""

    @abstractmethod
    def compute_log_density(
        self, y: FloatArray, predictor: FloatArray, size: FloatArray, dispersion: FloatArray
    ) -> FloatArray:
        """Return the log density of `y` given `predictor`, which includes the latent error."""

    def compute_residuals(
        self,
        y: FloatArray,
        line: FloatArray,
        size: FloatArray,
        dispersion: FloatArray,
        errors: Ar1Process,
    ) -> FloatArray:
        """Return Pearson residuals, with the latent error integrated out by quadrature."""
        points, weights = np.polynomial.hermite_e.hermegauss(7)
        mean_rate, mean_square, variance = np.zeros((3, *line.shape))
        for point, weight in zip(points, weights / weights.sum(), strict=True):
            rate = self.invert_link(line + point * errors.stationary_sd)
            mean_rate += weight * rate
            mean_square += weight * rate**2
            variance += weight * self.compute_variance(rate, size, dispersion)
        variance += size**2 * np.maximum(mean_square - mean_rate**2, 0)
        return (y - size * mean_rate) / np.sqrt(variance)

    def build_outcome_scale(self, study: Study) -> OutcomeScale:
        """Return the outcome's own scale if all sizes are equal, and otherwise a rate."""
        ones = np.ones(len(study.case))
        if study.size is None or self.size_option is None:
            return OutcomeScale("", ones)
        sizes = study.size[~np.isnan(study.outcome)]
        if sizes.min() == sizes.max():
            return OutcomeScale("", ones, float(sizes[0]))
        label_suffix, factor = self.rate_unit
        per_size = np.divide(1, study.size, out=ones * np.nan, where=study.size > 0)
        return OutcomeScale(label_suffix, factor * per_size, factor)
