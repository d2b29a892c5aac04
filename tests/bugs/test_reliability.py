"""The distributions of OpenBUGS' Reliability add-on, and the trapezium, against SciPy."""

import numpy as np
import pytest
from scipy import optimize, stats


class SurvivalModel:
    """A distribution on (0, inf) given by its survival function; the density is its derivative."""

    def __init__(self, survival):
        self.sf = survival

    def cdf(self, x):
        return 1 - self.sf(x)

    def pdf(self, x):
        return (self.sf(x - 1e-6) - self.sf(x + 1e-6)) / 2e-6

    def ppf(self, probability):
        return optimize.brentq(lambda x: self.cdf(x) - probability, 1e-9, 50)


def build_tilted_model(survival, tilt):
    return SurvivalModel(lambda x: tilt * survival(x) / (1 - (1 - tilt) * survival(x)))


# Each takes the parameter `a`, which may be an array.
REFERENCES = {
    "dbs(a, 0.7)": lambda a: stats.fatiguelife(a, scale=0.7),
    "dburrX(a, 0.7)": lambda a: stats.exponweib(a, 2, scale=1 / 0.7),
    "dburrXII(a, 3)": lambda a: stats.burr12(3, a),
    "dexp.power(a, 0.7)": lambda a: stats.exponpow(a, scale=1 / 0.7),
    "dexp.weib(a, 0.7)": lambda a: stats.exponweib(0.7, a),
    "dext.exp(a, 0.7)": lambda a: build_tilted_model(stats.expon(scale=1 / 0.7).sf, a),
    "dext.weib(a, 0.7)": lambda a: build_tilted_model(stats.weibull_min(a).sf, 0.7),
    "dflex.weib(a, 0.7)": lambda a: SurvivalModel(lambda x: stats.gumbel_l.sf(a * x - 0.7 / x)),
    "dgen.exp(a, 0.7)": lambda a: stats.exponweib(a, 1, scale=1 / 0.7),
    "dgp.weib(a, 0.7)": lambda a: SurvivalModel(lambda x: np.exp(1 - (1 + x**a) ** 0.7)),
    "dgpz(a, 0.7)": lambda a: stats.gompertz(0.7 / a, scale=1 / a),
    "dgumbel(a, 0.7)": lambda a: stats.gumbel_r(a, 0.7),
    "dinv.gauss(a, 3)": lambda a: stats.invgauss(a / 3, scale=3),
    "dinv.weib(4, a)": lambda a: stats.invweibull(4, scale=a),
    "dlin.fr(a, 0.7)": lambda a: SurvivalModel(lambda x: np.exp(-a * x - 0.35 * x**2)),
    "dlog.logis(4, a)": lambda a: stats.fisk(4, scale=a),
    "dlog.weib(a, 0.7)": lambda a: stats.gumbel_l(a, 0.7),
    "dlogistic.exp(a, 0.7)": lambda a: SurvivalModel(lambda x: 1 / (1 + np.expm1(0.7 * x) ** a)),
    "dweib.modified(a, 2, 0.3)": lambda a: SurvivalModel(
        lambda x: np.exp(-a * x**2 * np.exp(0.3 * x))
    ),
    "dtrap(0, a, 2.5, 4)": lambda a: stats.trapezoid(a / 4, 2.5 / 4, 0, 4),
    "dtrap(0, 0, a, 4)": lambda a: stats.trapezoid(0, a / 4, 0, 4),
    "dtriang(0, a, 4)": lambda a: stats.triang(a / 4, 0, 4),
}
pytestmark = pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")


@pytest.mark.parametrize("distribution", REFERENCES)
def test_observed_censored_and_truncated_data_give_exact_posterior(
    sample_draws, assert_mean_close, compute_posterior_mean, distribution
):
    low, middle, high = (REFERENCES[distribution](1.5).ppf(p) for p in (0.2, 0.5, 0.8))
    body = f"""a ~ dunif(1, 2)
        observed ~ {distribution}
        truncated ~ {distribution}T(low, high)
        right ~ {distribution}C(middle, )
        left ~ {distribution}C(, high)
        interval ~ {distribution}C(low, middle)"""
    data = {"observed": high, "truncated": middle, "low": low, "middle": middle, "high": high}
    samples = sample_draws(body, data, monitors=["a", "interval"], samples=2000)

    def compute_likelihood(a):
        model = REFERENCES[distribution](a)
        truncated = model.pdf(middle) / (model.cdf(high) - model.cdf(low))
        censored = model.sf(middle) * model.cdf(high) * (model.cdf(middle) - model.cdf(low))
        return model.pdf(high) * truncated * censored

    assert_mean_close(samples["a"], compute_posterior_mean(compute_likelihood, 1, 2))
    expected = -2 * np.log(compute_likelihood(samples["a"]))
    np.testing.assert_allclose(samples["deviance"], expected, atol=1e-6)
    assert low <= samples["interval"].min() and samples["interval"].max() <= middle


@pytest.mark.parametrize("distribution", REFERENCES)
def test_unobserved_node_has_exact_quantiles(sample_draws, assert_mean_close, distribution):
    model = REFERENCES[distribution](1.5)
    body = f"x ~ {distribution}  tail ~ {distribution}T(median, )  y ~ {distribution}T(0, )"
    samples = sample_draws(body, {"a": 1.5, "median": model.ppf(0.5)})
    for probability in (0.2, 0.9):
        assert_mean_close((samples["x"] < model.ppf(probability)).astype(float), probability)
    assert_mean_close((samples["tail"] < model.ppf(0.75)).astype(float), 0.5)
    assert samples["y"].min() > 0
