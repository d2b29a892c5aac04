"""Every distribution in Appendix I of the OpenBUGS manual, against SciPy."""

import numpy as np
import pytest
from scipy import stats

import bridge
from bridge.bugs.distributions import DISTRIBUTIONS, Distribution

PRECISION = np.array([[2.0, 0.5], [0.5, 1.0]])
DATA = {"p": [0.2, 0.3, 0.5], "m": [1.0, -1.0], "P": PRECISION, "alpha": [2.0, 3.0, 4.0]}

UNIVARIATE = {
    "dbern(0.3)": stats.bernoulli(0.3),
    "dbin(0.3, 9)": stats.binom(9, 0.3),
    "dcat(p[])": stats.rv_discrete(values=([1, 2, 3], DATA["p"])),
    "dnegbin(0.4, 3)": stats.nbinom(3, 0.4),
    "dpois(2.5)": stats.poisson(2.5),
    "dgeom(0.3)": stats.geom(0.3),
    "dgeom0(0.3)": stats.geom(0.3, loc=-1),
    "dhyper(6, 8, 20, 2)": stats.nchypergeom_fisher(20, 6, 8, 2),
    "dbeta(2, 5)": stats.beta(2, 5),
    "dchisqr(4)": stats.chi2(4),
    "ddexp(1, 2)": stats.laplace(1, 0.5),
    "dexp(2)": stats.expon(scale=0.5),
    "dgamma(3, 2)": stats.gamma(3, scale=0.5),
    "dgev(1, 2, 0.1)": stats.genextreme(-0.1, 1, 2),
    "dgev(1, 2, -0.3)": stats.genextreme(0.3, 1, 2),
    "dgev(1, 2, 0)": stats.gumbel_r(1, 2),
    "df(5, 30, 1, 4)": stats.f(5, 30, 1, 0.5),
    "dggamma(2, 3, 1.5)": stats.gengamma(2, 1.5, scale=1 / 3),
    "gen.gamma(2, 3, 1.5)": stats.gengamma(2, 1.5, scale=1 / 3),
    "dgpar(1, 2, 0.1)": stats.genpareto(0.1, 1, 2),
    "dgpar(1, 2, -0.4)": stats.genpareto(-0.4, 1, 2),
    "dgpar(1, 2, 0)": stats.expon(1, 2),
    "dlnorm(1, 4)": stats.lognorm(0.5, scale=np.e),
    "dlogis(1, 2)": stats.logistic(1, 0.5),
    "dnorm(1, 4)": stats.norm(1, 0.5),
    "dpar(9, 2)": stats.pareto(9, scale=2),
    "dt(1, 4, 8)": stats.t(8, 1, 0.5),
    "dunif(1, 4)": stats.uniform(1, 3),
    "dweib(2, 4)": stats.weibull_min(2, scale=0.5),
    "dweib3(2, 4, 1)": stats.weibull_min(2, 1, 0.5),
}
MULTIVARIATE = {
    "y[1:3] ~ dmulti(p[], 6)": (stats.multinomial(6, DATA["p"]).logpmf, [1, 2, 3]),
    "y[1:3] ~ ddirich(alpha[])": (stats.dirichlet(DATA["alpha"]).logpdf, [0.2, 0.3, 0.5]),
    "y[1:3] ~ ddirch(alpha[])": (stats.dirichlet(DATA["alpha"]).logpdf, [0.2, 0.3, 0.5]),
    "y[1:2] ~ dmnorm(m[], P[, ])": (
        stats.multivariate_normal(DATA["m"], np.linalg.inv(PRECISION)).logpdf,
        [0.5, 0.2],
    ),
    "y[1:2] ~ dmt(m[], P[, ], 5)": (
        stats.multivariate_t(DATA["m"], np.linalg.inv(PRECISION), 5).logpdf,
        [0.5, 0.2],
    ),
    "y[1:2, 1:2] ~ dwish(P[, ], 4)": (
        stats.wishart(4, np.linalg.inv(PRECISION)).logpdf,
        [[1.0, 0.2], [0.2, 3.0]],
    ),
}


@pytest.mark.parametrize("code", UNIVARIATE)
def test_unobserved_node_matches_scipy(sample_draws, assert_mean_close, code):
    reference = UNIVARIATE[code]
    x = sample_draws(f"x ~ {code}", DATA)["x"]
    assert_mean_close(x, reference.mean())
    quantile = reference.ppf(0.3)
    assert_mean_close((x <= quantile).astype(float), reference.cdf(quantile))


@pytest.mark.parametrize("code", UNIVARIATE)
def test_deviance_density_and_cumulative_match_scipy(sample_draws, code):
    reference = UNIVARIATE[code]
    y = reference.ppf(0.6)
    log_density = reference.logpmf(y) if hasattr(reference, "logpmf") else reference.logpdf(y)
    body = f"y ~ {code} f <- density(y, y) d <- deviance(y, y) u ~ dunif(0, 1)"
    expected = {"deviance": -2 * log_density, "d": -2 * log_density, "f": np.exp(log_density)}
    if not code.startswith("dcat"):
        body, expected["F"] = f"{body} F <- cumulative(y, y)", reference.cdf(y)
    samples = sample_draws(body, DATA | {"y": y}, monitors=list(expected), samples=4)
    assert {name: samples[name][0, 0] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("code", MULTIVARIATE)
def test_multivariate_deviance_matches_scipy(sample_draws, code):
    log_density, y = MULTIVARIATE[code]
    samples = sample_draws(f"{code} u ~ dunif(0, 1)", DATA | {"y": y}, samples=4)
    assert samples["deviance"][0, 0] == pytest.approx(-2 * log_density(np.array(y)))


def test_one_table_entry_adds_a_distribution(monkeypatch, sample_draws, assert_mean_close):
    log_density = "log(x) - 2 * log(a) - x^2 / (2 * a^2)"
    rayleigh = Distribution(
        1, "a", "a", "0", log_density=log_density, boundable=False, in_jags=False
    )
    monkeypatch.setitem(DISTRIBUTIONS, "drayleigh", rayleigh)
    body = "x ~ drayleigh(2) y ~ drayleigh(2)"
    samples = sample_draws(body, {"y": 1.5}, monitors=["x"])
    assert_mean_close(samples["x"], stats.rayleigh(scale=2).mean())
    assert samples["deviance"][0, 0] == pytest.approx(-2 * stats.rayleigh(scale=2).logpdf(1.5))
    assert bridge.translate(f"model {{ {body} }}").startswith("# Read as BUGS")
