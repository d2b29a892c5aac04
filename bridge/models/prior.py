"""Prior distributions, and the parser of their text form."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bridge.errors import InputError

type DistributionName = Literal["normal", "student_t", "uniform", "lognormal", "gamma", "beta"]


@dataclass(frozen=True)
class Prior:
    """A distribution, truncated to (lower, upper) and renormalised.

    The parameters are normal(mean, sd), student_t(df, location, scale), uniform(from, to),
    lognormal(meanlog, sdlog), gamma(shape, rate) and beta(a, b). The beta is stretched over
    (-1, 1) and serves autocorrelations only.
    """

    distribution: DistributionName
    parameters: tuple[float, ...]
    lower: float = -math.inf
    upper: float = math.inf

    @property
    def support(self) -> tuple[float, float]:
        """The bounds within which the density is positive."""
        low, high = _SUPPORTS.get(self.distribution, (-math.inf, math.inf))
        if self.distribution == "uniform":
            low, high = self.parameters
        return max(low, self.lower), min(high, self.upper)

    def standardise(self, origin: float, unit: float) -> Prior:
        """Return the prior of ``(x - origin) / unit``; `origin` must be 0 without a location."""
        p = self.parameters
        match self.distribution:
            case "normal" | "student_t":
                p = (*p[:-2], (p[-2] - origin) / unit, p[-1] / unit)
            case "uniform":
                p = ((p[0] - origin) / unit, (p[1] - origin) / unit)
            case "lognormal":
                p = (p[0] - math.log(unit), p[1])
            case "gamma":
                p = (p[0], p[1] * unit)
        return Prior(
            self.distribution, p, (self.lower - origin) / unit, (self.upper - origin) / unit
        )

    def scale_width(self, factor: float) -> Prior:
        """Return the prior with its scale multiplied by `factor`, or itself if it has none."""
        if self.distribution not in ("normal", "student_t", "lognormal"):
            return self
        return replace(self, parameters=(*self.parameters[:-1], self.parameters[-1] * factor))

    def move_into_support(self, value: float, rng: np.random.Generator) -> float:
        """Return `value` if it is in the support, and otherwise a nearby value that is."""
        low, high = self.support
        if low < value < high:
            return value
        width = high - low if math.isfinite(high - low) else self.parameters[-1]
        step = width * rng.uniform(0.05, 0.5)
        return low + step if value <= low else high - step

    def sample_value(self, rng: np.random.Generator) -> float:
        """Return a draw. A prior so diffuse that 100 draws miss its bounds is taken as flat."""
        p, (low, high) = self.parameters, self.support
        candidates = {
            "normal": lambda: rng.normal(p[0], p[1], 100),
            "student_t": lambda: p[1] + p[2] * rng.standard_t(p[0], 100),
            "uniform": lambda: rng.uniform(low, high, 1),
            "lognormal": lambda: rng.lognormal(p[0], p[1], 100),
            "gamma": lambda: rng.gamma(p[0], 1 / p[1], 100),
            "beta": lambda: 2 * rng.beta(p[0], p[1], 1) - 1,
        }[self.distribution]()
        first_inside = np.argmax((low < candidates) & (candidates < high))
        return self.move_into_support(float(candidates[first_inside]), rng)

    def __str__(self) -> str:
        """Return the text that `parse_prior` reads, to five significant digits of its spread."""
        name, values = str(self.distribution), self.parameters
        has_location = self.distribution in ("normal", "student_t")
        if has_location and self.lower == 0 and values[-2] == 0:
            name, values = f"half_{name.removeprefix('student_')}", (*values[:-2], values[-1])
        elif has_location and abs(values[-2]) > values[-1]:
            digits = 4 - math.floor(math.log10(values[-1]))
            return f"{name}({', '.join(f'{round(value, digits):.15g}' for value in values)})"
        return f"{name}({', '.join(f'{value:.5g}' for value in values)})"


type Priors = Mapping[str, Prior]

UNIFORM_RHO = Prior("uniform", (-1.0, 1.0), -1.0, 1.0)
_MAX_MAGNITUDE = 1e100
_SUPPORTS = {"lognormal": (0.0, math.inf), "gamma": (0.0, math.inf), "beta": (-1.0, 1.0)}

# By function name: the arguments, of which those marked + must be positive, and the constructor.
_CONSTRUCTORS: dict[str, tuple[str, Callable[..., Prior]]] = {
    "normal": ("mean +sd", lambda m, s: Prior("normal", (m, s))),
    "student_t": ("+df location +scale", lambda d, m, s: Prior("student_t", (d, m, s))),
    "cauchy": ("location +scale", lambda m, s: Prior("student_t", (1.0, m, s))),
    "uniform": ("from to", lambda a, b: Prior("uniform", (a, b))),
    "half_normal": ("+sd", lambda s: Prior("normal", (0.0, s), lower=0.0)),
    "half_t": ("+df +scale", lambda d, s: Prior("student_t", (d, 0.0, s), lower=0.0)),
    "half_cauchy": ("+scale", lambda s: Prior("student_t", (1.0, 0.0, s), lower=0.0)),
    "lognormal": ("meanlog +sdlog", lambda m, s: Prior("lognormal", (m, s))),
    "gamma": ("+shape +rate", lambda a, b: Prior("gamma", (a, b))),
    "exponential": ("+rate", lambda r: Prior("gamma", (1.0, r))),
    "beta": ("+a +b", lambda a, b: Prior("beta", (a, b))),
    "dnorm": ("mean +precision", lambda m, t: Prior("normal", (m, t**-0.5))),
    "dt": ("location +precision +df", lambda m, t, d: Prior("student_t", (d, m, t**-0.5))),
    "dunif": ("from to", lambda a, b: Prior("uniform", (a, b))),
    "dlnorm": ("meanlog +precision", lambda m, t: Prior("lognormal", (m, t**-0.5))),
    "dgamma": ("+shape +rate", lambda a, b: Prior("gamma", (a, b))),
    "dexp": ("+rate", lambda r: Prior("gamma", (1.0, r))),
}


def parse_prior(name: str, text: str, lower: float, upper: float) -> Prior:
    """Parse `text` as the prior of the parameter `name`, which lies in (`lower`, `upper`)."""

    def build_error(cause: str) -> InputError:
        return InputError(f"The prior {name}={text} cannot be used: {cause}.")

    def format_usage(function: str) -> str:
        argument_names = _CONSTRUCTORS[function][0].replace("+", "").split()
        return f"{function}({', '.join(argument_names)})"

    call = re.fullmatch(r"\s*([\w-]+)\s*\((.*)\)\s*", str(text))
    function = call[1].lower().replace("-", "_") if call else ""
    if not call or function not in _CONSTRUCTORS:
        raise build_error(f"write one of {', '.join(map(format_usage, _CONSTRUCTORS))}")
    arguments, construct = _CONSTRUCTORS[function][0].split(), _CONSTRUCTORS[function][1]
    try:
        values = [float(value) for value in call[2].split(",")]
    except ValueError:
        values = []
    if len(values) != len(arguments) or not all(map(math.isfinite, values)):
        raise build_error(f"write {format_usage(function)} with plain numbers")
    for argument, value in zip(arguments, values, strict=True):
        if argument.startswith("+") and value <= 0:
            raise build_error(f"its {argument[1:]} must be positive")
        if abs(value) > _MAX_MAGNITUDE or (argument.startswith("+") and value < 1 / _MAX_MAGNITUDE):
            raise build_error(f"its {argument.lstrip('+')} is too extreme to compute with")

    prior = construct(*values)
    if prior.distribution == "beta" and (lower, upper) != (-1, 1):
        raise build_error("a beta prior is for rho alone")
    if prior.distribution in ("lognormal", "gamma") and lower < 0:
        raise build_error(f"{name} can be negative; for a positive one use half_normal or uniform")
    prior = replace(prior, lower=max(prior.lower, lower), upper=min(prior.upper, upper))
    if prior.support[0] >= prior.support[1]:
        raise build_error(f"it leaves no values between {lower:g} and {upper:g}, where {name} lies")
    return prior
