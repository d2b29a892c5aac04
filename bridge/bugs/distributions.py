"""The table of distributions, as formulas in the value x and the parameters a, b, c, d.

To add a distribution, add one entry to `DISTRIBUTIONS`: `_define_custom` for one that JAGS lacks.
Names and parameters are those of JAGS where it has the distribution, and otherwise those of
Appendix I of the OpenBUGS manual and of its Reliability add-on.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Bound, Call, Expression, Relation


@dataclass(frozen=True)
class NativeFormulas:
    """The formulas that the native compiler needs and JAGS has built in.

    Besides the language's functions they may call ``masked(n, y)``, which is n * y and is 0 at
    n = 0, ``expm1``, ``log1p``, ``special.<name>`` of SciPy, and ``random.<name>`` for a variate.

    Attributes
    ----------
    domain
        The conditions on the parameters, joined by &&.
    log_density, cdf, survival
        For x within the support. Each defaults to that of the `Distribution`.
    quantile, upper_quantile
        The inverses of `cdf` and `survival` at the probability x.
    sampler
        One variate. The default is `quantile` at a uniform variate.
    scale
        Given if a is a location and the shape of the density is free of a and this scale.
    is_normalised
        False if `log_density` must be normalised by a sum over its finite support.
    """

    domain: str = "1"
    log_density: str | None = None
    cdf: str | None = None
    survival: str | None = None
    quantile: str | None = None
    upper_quantile: str | None = None
    sampler: str | None = None
    scale: str | None = None
    is_normalised: bool = True


@dataclass(frozen=True)
class Distribution:
    """The formulas that describe one distribution.

    Attributes
    ----------
    centre, spread, lower, upper
        A typical value, a scale and the support, for initial values.
    constraint
        False at parameters that JAGS would reject, or under which x is impossible.
    log_density, cdf
        Given if JAGS has no such function, or if BUGS defines it differently.
    survival
        P(X > x), given if 1 - `cdf` would round to 0 in the upper tail.
    boundable
        Whether JAGS accepts T(,) with it. If so, JAGS has its distribution function too.
    """

    arity: int
    centre: str | None = None
    spread: str = "1"
    lower: str | None = None
    upper: str | None = None
    constraint: str = "1"
    log_density: str | None = None
    cdf: str | None = None
    survival: str | None = None
    discrete: bool = False
    multivariate: bool = False
    boundable: bool = True
    in_jags: bool = True
    native: NativeFormulas = NativeFormulas()


def _define_symmetric(
    domain: str, log_density: str, rate: str, cdf: str, quantile: str, sampler: str | None = None
) -> NativeFormulas:
    """Define a + Z / `rate`, where Z is symmetric about 0 and has the `cdf` in {z}."""
    return NativeFormulas(
        domain,
        log_density,
        cdf.format(z=f"((x - a) * {rate})"),
        cdf.format(z=f"(-((x - a) * {rate}))"),
        f"a + {quantile} / {rate}",
        f"a - {quantile} / {rate}",
        sampler and f"a + {sampler} / {rate}",
        f"1 / {rate}",
    )


def _define_gamma_transform(
    domain: str, log_density: str, shape: str, transform: str, inverse: str
) -> NativeFormulas:
    """Define the X whose increasing `transform` is gamma(`shape`, 1), with the `inverse` in {g}."""
    tails = (f"special.{name}({shape}, {transform})" for name in ("gammainc", "gammaincc"))
    variates = [f"special.{name}({shape}, x)" for name in ("gammaincinv", "gammainccinv")]
    variates.append(f"random.gamma({shape})")
    inverses = [inverse.format(g=variate) for variate in variates]
    return NativeFormulas(domain, log_density, *tails, *inverses)  # type: ignore[arg-type]


def _define_exponential_transform(
    domain: str, log_density: str, hazard: str, inverse: str
) -> NativeFormulas:
    """Define the X with the cumulative `hazard`, which has the `inverse` in {h}."""
    return NativeFormulas(
        domain,
        log_density,
        f"-expm1(-({hazard}))",
        f"exp(-({hazard}))",
        inverse.format(h="(-log1p(-x))"),
        inverse.format(h="(-log(x))"),
    )


_define_discrete = partial(Distribution, discrete=True, lower="0")
_define_multivariate = partial(Distribution, multivariate=True, boundable=False)
_define_custom = partial(Distribution, boundable=False, in_jags=False)
_define_spatial = partial(_define_custom, multivariate=True)
_define_location_scale = partial(
    Distribution,
    centre="a",
    spread="1 / sqrt(b)",
    constraint="b > 0 && b < 1e100 && abs(a) < 1e100",
)


def _define_positive(arity: int, mean: str, sd: str, **formulas: Any) -> Distribution:
    # The mean of a vague prior, such as 1000 for dexp(0.001), is a poor initial value.
    centre = f"ifelse(abs({mean} - 1) <= {sd} || {mean} > 1e20, 1, {mean})"
    return Distribution(arity, centre, sd, "0", **formulas)


def _define_lifetime(
    median: str, log_density: str, cdf: str, survival: str | None = None, arity: int = 2
) -> Distribution:
    """Define a distribution on (0, inf). In `cdf` and `survival`, {t} is x clamped to it."""
    # JAGS merges nodes whose constants differ by under 1e-15, such as max(0, 1e-300) and max(0, 0).
    clamped = "ifelse(x > 0, x, 1.0E-300)"
    cdf, survival = cdf.format(t=clamped), survival and survival.format(t=clamped)
    # The median overflows at some admissible parameters, and is only an initial value.
    centre = f"ifelse(abs(log({median})) < 30, {median}, 1)"
    constraint = f"abs({log_density}) < 1e5"
    return _define_custom(arity, centre, "x", "0", None, constraint, log_density, cdf, survival)


def _define_by_hazard(median: str, log_hazard: str, hazard: str, arity: int = 2) -> Distribution:
    """Define a distribution by its `log_hazard` in x and its cumulative `hazard` in {t}."""
    log_density, survival = f"{log_hazard} - ({hazard.format(t='x')})", f"exp(-({hazard}))"
    return _define_lifetime(median, log_density, f"1 - {survival}", survival, arity)


def _define_exponentiated(median: str, power: str, log_hazard: str, hazard: str) -> Distribution:
    """Define the distribution whose CDF is (1 - exp(-`hazard`))^`power`."""
    at_x = hazard.format(t="x")
    log_density = f"log({power}) + {log_hazard} - {at_x} + ({power} - 1) * log(pexp({at_x}, 1))"
    return _define_lifetime(median, log_density, f"pexp({hazard}, 1)^{power}")


def _define_tilted(median: str, tilt: str, log_hazard: str, hazard: str) -> Distribution:
    """Define the Marshall-Olkin extension, by `tilt`, of the cumulative `hazard`."""
    at_x = hazard.format(t="x")
    log_density = f"log({tilt}) + {log_hazard} - {at_x} - 2 * log(1 - (1 - {tilt}) * exp(-{at_x}))"
    survival = f"{tilt} * exp(-{hazard}) / (1 - (1 - {tilt}) * exp(-{hazard}))"
    return _define_lifetime(median, log_density, f"1 - {survival}", survival)


def _define_by_log_odds(median: str, log_odds: str, log_slope: str) -> Distribution:
    """Define the CDF as ilogit(`log_odds`), where `log_slope` is log d(log_odds)/dx."""
    at_x = f"abs({log_odds.format(t='x')})"
    log_density = f"{log_slope} - {at_x} - 2 * log(1 + exp(-{at_x}))"
    return _define_lifetime(median, log_density, f"ilogit({log_odds})", f"ilogit(-({log_odds}))")


_LOG_WEIBULL_HAZARD = "log(a) + (a - 1) * log(x)"
_FATIGUE_SCORE = "(sqrt({t} / b) - sqrt(b / {t})) / a"
_HALF_LOG_TWO_PI = "0.9189385332046727"
_RELIABILITY_DISTRIBUTIONS = {
    "dbs": _define_lifetime(
        "b",
        "log((x + b) / (2 * a)) - log(b) / 2 - 1.5 * log(x) - (x / b + b / x - 2) / (2 * a^2)"
        f" - {_HALF_LOG_TWO_PI}",
        f"phi({_FATIGUE_SCORE})",
        f"phi(-{_FATIGUE_SCORE})",
    ),
    "dburrX": _define_exponentiated(
        "sqrt(-log(1 - 0.5^(1 / a))) / b", "a", "log(2 * x) + 2 * log(b)", "pow(b * {t}, 2)"
    ),
    "dburrXII": _define_by_hazard(
        "(2^(1 / a) - 1)^(1 / b)",
        "log(a) + log(b) + (b - 1) * log(x) - log(1 + x^b)",
        "a * log(1 + {t}^b)",
    ),
    "dexp.power": _define_by_hazard(
        "0.5266^(1 / a) / b",
        f"{_LOG_WEIBULL_HAZARD} + a * log(b) + (b * x)^a",
        "exp((b * {t})^a) - 1",
    ),
    "dexp.weib": _define_exponentiated(
        "(-log(1 - 0.5^(1 / b)))^(1 / a)", "b", _LOG_WEIBULL_HAZARD, "pow({t}, a)"
    ),
    "dext.exp": _define_tilted("log(1 + a) / b", "a", "log(b)", "b * {t}"),
    "dext.weib": _define_tilted("log(1 + b)^(1 / a)", "b", _LOG_WEIBULL_HAZARD, "pow({t}, a)"),
    "dflex.weib": _define_by_hazard(
        "(sqrt(0.1343 + 4 * a * b) - 0.3665) / (2 * a)",
        "log(a + b / x^2) + a * x - b / x",
        "exp(a * {t} - b / {t})",
    ),
    "dgen.exp": _define_exponentiated("-log(1 - 0.5^(1 / a)) / b", "a", "log(b)", "b * {t}"),
    "dgp.weib": _define_by_hazard(
        "(1.6931^(1 / b) - 1)^(1 / a)",
        f"{_LOG_WEIBULL_HAZARD} + log(b) + (b - 1) * log(1 + x^a)",
        "(1 + {t}^a)^b - 1",
    ),
    "dgpz": _define_by_hazard(
        "log(1 + 0.6931 * a / b) / a", "log(b) + a * x", "b / a * (exp(a * {t}) - 1)"
    ),
    # b is the scale in OpenBUGS 3.2.3, though MultiBUGS later made it the rate.
    "dgumbel": _define_custom(
        2,
        "a",
        log_density="(a - x) / b - exp((a - x) / b) - log(b)",
        cdf="exp(-exp((a - x) / b))",
        survival="pexp(exp((a - x) / b), 1)",
        spread="b",
        constraint="b > 0 && (a - x) / b < 11",
        native=NativeFormulas(
            quantile="a - b * log(-log(x))", upper_quantile="a - b * log(-log1p(-x))"
        ),
    ),
    "dinv.gauss": _define_lifetime(
        "a",
        f"log(b) / 2 - 1.5 * log(x) - b * (x - a)^2 / (2 * a^2 * x) - {_HALF_LOG_TWO_PI}",
        # Summed on the log scale, as exp(2 * b / a) alone overflows.
        "phi(sqrt(b / {t}) * ({t} / a - 1))"
        " + exp(2 * b / a + log(phi(-sqrt(b / {t}) * ({t} / a + 1))))",
    ),
    "dinv.weib": _define_lifetime(
        "b / 0.6931^(1 / a)",
        "log(a) + a * log(b) - (a + 1) * log(x) - (b / x)^a",
        "exp(-pow(b / {t}, a))",
        "pexp(pow(b / {t}, a), 1)",
    ),
    "dlin.fr": _define_by_hazard(
        "1.3863 / (a + sqrt(a^2 + 1.3863 * b))", "log(a + b * x)", "a * {t} + b * {t}^2 / 2"
    ),
    "dlog.logis": _define_by_log_odds("b", "a * log({t} / b)", "log(a / x)"),
    "dlog.weib": _define_custom(
        2,
        "a",
        log_density="(x - a) / b - exp((x - a) / b) - log(b)",
        cdf="pexp(exp((x - a) / b), 1)",
        survival="exp(-exp((x - a) / b))",
        spread="b",
        constraint="b > 0 && (x - a) / b < 11",
        native=NativeFormulas(
            quantile="a + b * log(-log1p(-x))", upper_quantile="a + b * log(-log(x))"
        ),
    ),
    "dlogistic.exp": _define_by_log_odds(
        "0.6931 / b",
        "a * (b * {t} + log(pexp(b * {t}, 1)))",
        "log(a) + log(b) - log(pexp(b * x, 1))",
    ),
    "dweib.modified": _define_by_hazard(
        "min(a^(-1 / b), 1 / max(c, 1.0E-10))",
        "log(a) + log(b + c * x) + (b - 1) * log(x) + c * x",
        "a * {t}^b * exp(c * {t})",
        arity=3,
    ),
}

# The trapezium's height relative to its plateau. A vertical edge has the width 0.
_TRAPEZIUM_HEIGHT = (
    "ifelse(x < b, (x - a) / (b - a + (a == b)), ifelse(x > c, (d - x) / (d - c + (c == d)), 1))"
)
_TRAPEZIUM_AREA = (
    "(max(a, min(x, b)) - a)^2 / (b - a + (a == b)) + 2 * (max(b, min(x, c)) - b)"
    " + d - c - (d - max(c, min(x, d)))^2 / (d - c + (c == d))"
)

# Terms shared by the extreme-value and generalised Pareto densities. The shape 0 is a limit.
_SHAPE = "(c + 1.0E-9 * equals(c, 0))"
_BASE = f"(1 + {_SHAPE} * (x - a) / b)"
_TAIL = f"pow(max({_BASE}, 1.0E-300), -1 / {_SHAPE})"
_TAIL_INVERSE = f"a + b * expm1(-{_SHAPE} * log({{t}})) / {_SHAPE}"
_LOG_GPD = f"-log(b) - (1 + 1 / {_SHAPE}) * log({_BASE})"
_UPPER_ENDPOINT = "ifelse(c < 0, a - b / c, 1 / 0)"

_LOG_BINOMIAL_COEFFICIENT = "logfact({n}) - logfact({k}) - logfact({n} - ({k}))"
MAX_SHAPE = 1e10
"""Past it a difference of log gammas is rounding error, which a sampler can take for a mode."""
# Without the limit, a truncated density would be the rounding error between two huge squares.
_NORMAL_CDF = "phi(max(-1e5, {z}))"
_HALF_DEGREES = f"min(c, {MAX_SHAPE}) / 2"
_LOG_STUDENT = (
    f"(loggam({_HALF_DEGREES} + 0.5) - loggam({_HALF_DEGREES}) - log({_HALF_DEGREES}) / 2)"
    f" - {_HALF_LOG_TWO_PI}"
    " + log(b) / 2 - (c + 1) / 2 * log1p(b / c * {deviation}^2)"
)
_NONCENTRALITY = "(a * b * x / sqrt(2 * (c + b * x^2)))"
_BETA_VARIATE = "ilogit(random.log.gamma(a) - random.log.gamma(b))"

DISTRIBUTIONS = {
    "dnorm": _define_location_scale(
        2,
        survival="pnorm(-x, -a, b)",
        native=_define_symmetric(
            "b >= 0",
            f"log(b) / 2 - b / 2 * (x - a)^2 - {_HALF_LOG_TWO_PI}",
            "sqrt(b)",
            _NORMAL_CDF,
            "probit(x)",
            "random.normal()",
        ),
    ),
    "dt": _define_location_scale(
        3,
        native=_define_symmetric(
            "b >= 0 && c >= 0",
            _LOG_STUDENT.format(deviation="(x - a)"),
            "sqrt(b)",
            "special.stdtr(c, {z})",
            "special.stdtrit(c, x)",
            "random.normal() * sqrt(c / 2 / random.gamma(c / 2))",
        ),
    ),
    "dlogis": _define_location_scale(
        2,
        spread="1 / b",
        native=_define_symmetric(
            "b >= 0",
            "log(b) + (x - a) * b - 2 * log(1 + exp((x - a) * b))",
            "b",
            "ilogit(min({z}, 745))",  # Its logarithm subtracts z from a number near z.
            "logit(x)",
        ),
    ),
    "ddexp": _define_location_scale(
        2,
        spread="1 / b",
        native=_define_symmetric(
            "b >= 0",
            "log(b / 2) - b * abs(x - a)",
            "b",
            "exp(min({z}, 0)) * (1 - exp(-max({z}, 0)) / 2)",
            "ifelse(x < 0.5, log(2 * x), -log(2 - 2 * x))",
        ),
    ),
    "dgamma": _define_positive(
        2,
        "a / b",
        "sqrt(a) / b",
        constraint="a > 0 && b > 0 && b * x < 1e12",
        native=_define_gamma_transform(
            "a >= 0 && b >= 0",
            "a * log(b) - loggam(a) + (a - 1) * log(x) - b * x",
            "a",
            "b * x",
            "{g} / b",
        ),
    ),
    "dexp": _define_positive(
        1,
        "1 / a",
        "1 / a",
        constraint="a > 0 && a * x < 1e12",
        survival="exp(-a * max(x, 0))",
        native=_define_exponential_transform("a >= 0", "log(a) - a * x", "a * x", "{h} / a"),
    ),
    "dchisqr": _define_positive(
        1,
        "a",
        "sqrt(2 * a)",
        native=_define_gamma_transform(
            "a >= 0",
            "(a / 2 - 1) * log(x) - x / 2 - a / 2 * log(2) - loggam(a / 2)",
            "a / 2",
            "x / 2",
            "2 * {g}",
        ),
    ),
    "dweib": Distribution(
        2,
        "ifelse(b > 1e-30, b^(-1 / a), 1)",
        "x / a",
        "0",
        constraint="a > 0 && b > 0 && b * x^a < 1e12",
        survival="exp(-b * max(x, 0)^a)",
        native=_define_exponential_transform(
            "a >= 0 && b >= 0",
            f"{_LOG_WEIBULL_HAZARD} + log(b) - b * x^a",
            "b * x^a",
            "({h} / b)^(1 / a)",
        ),
    ),
    "dlnorm": Distribution(
        2,
        "exp(a)",
        "x / sqrt(b)",
        "0",
        constraint="b > 0",
        survival="pnorm(-log(max(x, 1.0E-300)), -a, b)",
        native=NativeFormulas(
            "b >= 0",
            f"log(b) / 2 - b / 2 * (log(x) - a)^2 - log(x) - {_HALF_LOG_TWO_PI}",
            _NORMAL_CDF.format(z="(log(x) - a) * sqrt(b)"),
            _NORMAL_CDF.format(z="-((log(x) - a) * sqrt(b))"),
            "exp(a + probit(x) / sqrt(b))",
            "exp(a - probit(x) / sqrt(b))",
            "exp(a + random.normal() / sqrt(b))",
        ),
    ),
    "dgen.gamma": Distribution(
        3,
        "ifelse(min(a, b) > 1e-30, a^(1 / c) / b, 1)",
        "x / c",
        "0",
        native=_define_gamma_transform(
            "a >= 0 && b >= 0 && c >= 0",
            "log(c) - loggam(a) + a * c * log(b) + (a * c - 1) * log(x) - (b * x)^c",
            "a",
            "(b * x)^c",
            "{g}^(1 / c) / b",
        ),
    ),
    "df": Distribution(
        2,
        "1",
        "1",
        "0",
        native=NativeFormulas(
            f"a >= 0 && b >= 0 && a + b <= {MAX_SHAPE}",
            "(loggam((a + b) / 2) - loggam(a / 2) - loggam(b / 2) + a / 2 * log(a / b))"
            " + (a / 2 - 1) * log(x) - (a + b) / 2 * log1p(a / b * x)",
            "special.fdtr(a, b, x)",
            "special.fdtrc(a, b, x)",
            "special.fdtri(a, b, x)",
            "1 / special.fdtri(b, a, x)",
            "b / a * exp(random.log.gamma(a / 2) - random.log.gamma(b / 2))",
        ),
    ),
    "dpar": Distribution(
        2,
        "b * 2^(1 / max(a, 1))",
        "x / a",
        "b",
        native=_define_exponential_transform(
            "a >= 0 && b >= 0",
            "log(a) + a * log(b) - (a + 1) * log(x)",
            "a * log(x / b)",
            "b * exp({h} / a)",
        ),
    ),
    "dbeta": Distribution(
        2,
        "a / (a + b)",
        "sqrt(x * (1 - x) / (a + b + 1))",
        "0",
        "1",
        "a > 0 && b > 0",
        native=NativeFormulas(
            "a >= 0 && b >= 0",
            "loggam(a + b) - loggam(a) - loggam(b) + (a - 1) * log(x) + (b - 1) * log(1 - x)",
            "special.betainc(a, b, x)",
            "special.betainc(b, a, 1 - x)",
            "special.betaincinv(a, b, x)",
            "special.betainccinv(a, b, x)",
            _BETA_VARIATE,
        ),
    ),
    "dunif": Distribution(
        2,
        "(a + b) / 2",
        "b - a",
        "a",
        "b",
        "a < b",
        cdf="max(0, min(1, (x - a) / (b - a)))",
        boundable=False,
        native=NativeFormulas(
            "a <= b", "-log(b - a)", "(x - a) / (b - a)", quantile="a + x * (b - a)"
        ),
    ),
    "dbern": _define_discrete(
        1,
        "a > 0",
        upper="1",
        constraint="a >= 0 && a <= 1 && (a > 0 || x == 0) && (a < 1 || x == 1)",
        log_density="log(ifelse(x == 1, a, 1 - a))",
        cdf="step(x) * (1 - a) + step(x - 1) * a",
        boundable=False,
        native=NativeFormulas(
            "a >= 0 && a <= 1",
            "masked(x, log(a)) + masked(1 - x, log(1 - a))",
            "1 - a",
            "a",
            sampler="random.uniform() < a",
        ),
    ),
    # BUGS allows fractional dbin and dpois counts, and skips a logarithm whose factor is 0.
    "dbin": _define_discrete(
        2,
        "-round(-a * b - 0.499999)",
        upper="b",
        constraint="a >= 0 && a <= 1 && (a > 0 || x == 0) && (a < 1 || x == b)",
        log_density="logfact(b) - logfact(x) - logfact(b - x) + x * log(ifelse(x == 0, 1, a))"
        " + (b - x) * log(ifelse(x == b, 1, 1 - a)) + log(x <= b)",
        native=NativeFormulas(
            "a >= 0 && a <= 1 && b >= 0",
            f"({_LOG_BINOMIAL_COEFFICIENT.format(n='b', k='x')})"
            " + masked(x, log(a)) + masked(b - x, log(1 - a))",
            "special.betainc(b - x, x + 1, 1 - a)",
            "special.betainc(x + 1, b - x, a)",
            sampler="random.binomial(a, b)",
        ),
    ),
    "dpois": _define_discrete(
        1,
        "round(a)",
        constraint="a >= 0 && a < 1e12 && (a > 0 || x == 0)",
        log_density="x * log(ifelse(x == 0, 1, a)) - a - logfact(x)",
        native=NativeFormulas(
            "a >= 0",
            "masked(x, log(a)) - a - logfact(x)",
            "special.gammaincc(x + 1, a)",
            "special.gammainc(x + 1, a)",
            sampler="random.poisson(a)",
        ),
    ),
    "dnegbin": _define_discrete(
        2,
        "round(b * (1 - a) / a)",
        constraint="a > 0 && a <= 1 && b >= 0",
        log_density="ifelse(x == 0, b * log(a + (b == 0)), logdensity.negbin(x, min(a, 1), b))",
        native=NativeFormulas(
            f"a >= 0 && a <= 1 && b >= 0 && b <= {MAX_SHAPE}",
            "masked(x > 0, loggam(x + b) - loggam(b)) - logfact(x) + b * log(a)"
            " + masked(x, log(1 - a))",
            "special.betainc(b, x + 1, a)",
            "special.betainc(x + 1, b, 1 - a)",
            sampler="random.poisson(masked(b > 0, random.gamma(b + (b == 0))) * (1 - a) / a)",
        ),
    ),
    "dhyper": _define_discrete(
        4,
        "round(a * c / (a + b))",
        lower="max(0, c - b)",
        upper="min(a, c)",
        native=NativeFormulas(
            "a >= 0 && b >= 0 && c >= 0 && c <= a + b && d >= 0",
            "x * log(d) - logfact(x) - logfact(a - x) - logfact(c - x) - logfact(b - c + x)",
            is_normalised=False,
        ),
    ),
    "dcat": _define_discrete(1, None, lower="1", boundable=False),
    "dmulti": _define_multivariate(2, discrete=True),
    "ddirch": _define_multivariate(1, "a / sum(a)", spread="0"),
    "dmnorm": _define_multivariate(2, "a"),
    "dmt": _define_multivariate(3, "a"),
    "dwish": _define_multivariate(2),
    "dflat": Distribution(0, "0", "1 / 0", log_density="0", in_jags=False),
    "dloglik": _define_custom(1, "0", log_density="a"),
    "dgev": _define_custom(
        3,
        "a",
        log_density=f"{_LOG_GPD} - {_TAIL}",
        cdf=f"exp(-{_TAIL})",
        spread="b",
        lower="ifelse(c > 0, a - b / c, -1 / 0)",
        upper=_UPPER_ENDPOINT,
        native=NativeFormulas(
            survival=f"-expm1(-{_TAIL})",
            quantile=_TAIL_INVERSE.format(t="-log(x)"),
            upper_quantile=_TAIL_INVERSE.format(t="-log1p(-x)"),
        ),
    ),
    "dgpar": _define_custom(
        3,
        "a + b / (2 + 2 * abs(c))",
        log_density=f"{_LOG_GPD} + log(x >= a)",
        cdf=f"step(x - a) * (1 - {_TAIL})",
        spread="b",
        lower="a",
        upper=_UPPER_ENDPOINT,
        native=NativeFormulas(
            survival=_TAIL,
            quantile=_TAIL_INVERSE.format(t="1 - x"),
            upper_quantile=_TAIL_INVERSE.format(t="x"),
        ),
    ),
    # BUGS' df, which has a location and a precision besides JAGS' two parameters.
    "df4": _define_custom(
        4,
        "c + 1 / sqrt(d)",
        log_density="logdensity.f(sqrt(d) * (x - c), a, b) + log(d) / 2",
        cdf="pf(sqrt(d) * (x - c), a, b)",
        lower="c",
    ),
    "dweib3": _define_custom(
        3,
        "c + b^(-1 / a)",
        log_density="logdensity.weib(x - c, a, b)",
        cdf="pweib(x - c, a, b)",
        lower="c",
    ),
    "dtrap": _define_custom(
        4,
        "(a + b + c + d) / 4",
        log_density=f"log(2 * max({_TRAPEZIUM_HEIGHT}, 0)) - log(c + d - a - b)"
        " + log(a <= b && b <= c && c <= d)",
        cdf=f"({_TRAPEZIUM_AREA}) / (c + d - a - b)",
        spread="d - a",
        lower="a",
        upper="d",
        constraint="a <= b && b <= c && c <= d",
    ),
    **_RELIABILITY_DISTRIBUTIONS,
    # GeoBUGS' priors have no formula for JAGS, so only the native engine runs them.
    **dict.fromkeys(("car.normal", "car.l1", "mv.car", "spatial.pred"), _define_spatial(4)),
    "car.proper": _define_spatial(7),
    "spatial.exp": _define_spatial(6),
    "spatial.disc": _define_spatial(5),
    "spatial.unipred": _define_custom(4),
}

# JAGS runs these as written, so the translation reads no formula of theirs.
UNTRANSLATED_DISTRIBUTIONS = {
    # The central density times a power series, which for a large argument is a Bessel function.
    "dnchisqr": Distribution(
        2,
        "a + b",
        lower="0",
        native=NativeFormulas(
            "a >= 0 && b >= 0",
            "logdensity.chisqr(x, a) - b / 2 + ifelse(b * x < 1e5,"
            " log(special.hyp0f1(a / 2, b * x / 4)),"
            " log(special.ive(a / 2 - 1, sqrt(b * x))) + sqrt(b * x) + loggam(a / 2)"
            " + (2 - a) / 4 * log(b * x / 4))",
            "special.chndtr(x, a, b)",
            quantile="special.chndtrix(x, a, b)",
            sampler="2 * random.gamma(a / 2 + random.poisson(b / 2))",
        ),
    ),
    # A normal variate of mean a and precision b, over the root of a chi-squared over its c degrees.
    "dnt": Distribution(
        3,
        "a",
        native=NativeFormulas(
            "b >= 0 && c >= 0",
            f"{_LOG_STUDENT.format(deviation='x')} - a^2 * b / 2 + {_NONCENTRALITY}^2"
            f" + log(special.hyp1f1(-c / 2, 0.5, -{_NONCENTRALITY}^2)"
            f" + 2 * {_NONCENTRALITY} * exp(loggam(c / 2 + 1) - loggam((c + 1) / 2))"
            f" * special.hyp1f1((1 - c) / 2, 1.5, -{_NONCENTRALITY}^2))",
            "special.nctdtr(c, a * sqrt(b), x * sqrt(b))",
            "special.nctdtr(c, -a * sqrt(b), -x * sqrt(b))",
            "special.nctdtrit(c, a * sqrt(b), x) / sqrt(b)",
            "-special.nctdtrit(c, -a * sqrt(b), x) / sqrt(b)",
            "(a + random.normal() / sqrt(b)) * sqrt(c / 2 / random.gamma(c / 2))",
        ),
    ),
    # The precision whose standard deviation is half-t, with the scale a and b degrees of freedom.
    "dscaled.gamma": Distribution(
        2,
        "1 / a^2",
        lower="0",
        native=NativeFormulas(
            "a >= 0 && b >= 0",
            "logdensity.f(a^2 * x, b, 1) + 2 * log(a)",
            "special.fdtr(b, 1, a^2 * x)",
            "special.fdtrc(b, 1, a^2 * x)",
            "special.fdtri(b, 1, x) / a^2",
            "1 / special.fdtri(1, b, x) / a^2",
        ),
    ),
    "dbetabin": _define_discrete(
        3,
        "round(c * a / (a + b))",
        upper="c",
        native=NativeFormulas(
            f"a >= 0 && b >= 0 && c >= 0 && a + b <= {MAX_SHAPE}",
            f"({_LOG_BINOMIAL_COEFFICIENT.format(n='c', k='x')}) + loggam(x + a)"
            " + loggam(c - x + b) - loggam(a + b + c) + (loggam(a + b) - loggam(a) - loggam(b))",
            sampler=f"random.binomial({_BETA_VARIATE}, c)",
        ),
    ),
}

JAGS_ALIASES = {
    "dbinom": "dbin",
    "dchisq": "dchisqr",
    "ddirich": "ddirch",
    "dggamma": "dgen.gamma",
    "dmultinom": "dmulti",
    "dnbinom": "dnegbin",
    "dnchisq": "dnchisqr",
    "dweibull": "dweib",
}


def get_distribution(relation: Relation) -> Distribution | None:
    entry = DISTRIBUTIONS.get(_get_name(relation.distribution))
    return entry if entry and entry.arity == len(relation.distribution.args) else None


def _get_name(call: Call) -> str:
    return JAGS_ALIASES.get(call.name, call.name)


def build_log_density(relation: Relation, x: Expression) -> Expression:
    """Return the log density at `x` as BUGS defines it, normalised for truncation."""
    call, distribution = relation.distribution, get_distribution(relation)
    stem = _get_name(call).removeprefix("d")
    log_density: Expression = Call(f"logdensity.{stem}", (x, *call.args))
    if distribution and distribution.log_density:
        log_density = expand_formula(distribution.log_density, *call.args, x=x)
    probability = relation.truncation and build_interval_probability(relation, relation.truncation)
    return expand_formula("a - log(b)", log_density, probability) if probability else log_density


def build_deviance_log_density(relation: Relation, x: Expression) -> Expression:
    """Return the log density in OpenBUGS' deviance, which floors a fractional Poisson count."""
    is_poisson = relation.distribution.name == "dpois"
    return build_log_density(relation, expand_formula("trunc(a + 1.0E-5)", x) if is_poisson else x)


def build_cdf(relation: Relation, x: Expression) -> Expression | None:
    """Return P(X <= x), ignoring bounds, or None if it has no formula."""
    call, distribution = relation.distribution, get_distribution(relation)
    if distribution and distribution.cdf:
        return expand_formula(distribution.cdf, *call.args, x=x)
    if distribution and distribution.boundable and distribution.in_jags:
        return Call(f"p{_get_name(call)[1:]}", (x, *call.args))
    return None


def build_interval_probability(relation: Relation, bound: Bound) -> Expression | None:
    """Return the probability of the closed interval `bound`, or None if it has no formula."""
    call, distribution, lower = relation.distribution, get_distribution(relation), bound.lower
    if lower and distribution and distribution.discrete:
        lower = expand_formula("round(a - 0.500001)", lower)  # The largest integer below it.
    below, above = (end and build_cdf(relation, end) for end in (lower, bound.upper))
    if not below:
        return above
    # One minus a distribution function would round to 0 far out in the upper tail.
    if not above and lower and distribution and distribution.survival:
        return expand_formula(distribution.survival, *call.args, x=lower)
    return expand_formula("a - b", above or expand_formula("1"), below)
