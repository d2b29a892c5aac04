import numpy as np
import pytest
from scipy import stats

import bridge

OPTIONS = {"engine": "jags", "chains": 2, "burn_in": 100, "samples": 1000, "seed": 1}
REGRESSION = """model {
  for (i in 1:3) { for (j in 1:2) { y[i, j] ~ dnorm(mu[i, j], tau)  mu[i, j] <- a[i] + b * j } }
  for (i in 1:3) { a[i] ~ dnorm(0, 1)  count[i] ~ dpois(exp(a[i])) }
  b ~ dnorm(0, 1)  tau ~ dgamma(3, 3)
}"""
DATA = {"y": np.array([[0.5, 1.2], [np.nan, 2.0], [-0.3, 0.1]]), "count": np.array([1, 4, 0])}


def test_stored_run_has_densities_and_replicates_of_observed_elements(tmp_path):
    run = bridge.run(REGRESSION, DATA, out=tmp_path / "run", **OPTIONS)
    tree, draws = bridge.load(run.folder).datatree, run.draws
    assert list(tree.observed_data["y_dim_0"]) == ["1,1", "1,2", "2,2", "3,1", "3,2"]
    mean, sd = draws["a[3]"] + 2 * draws["b"], draws["tau"] ** -0.5
    terms = tree.log_likelihood
    np.testing.assert_allclose(terms["y"].sel(y_dim_0="3,2"), stats.norm.logpdf(0.1, mean, sd))
    total = terms["y"].sum("y_dim_0") + terms["count"].sum("count_dim_0")
    np.testing.assert_allclose(-2 * total, draws["deviance"])
    scores = (tree.posterior_predictive["y"].sel(y_dim_0="3,2").data - mean) / sd
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.001


def test_multivariate_node_has_one_term_per_vector():
    model = """model {
      for (i in 1:3) { y[i, 1:2] ~ dmnorm(mu[], precision[, ])  z[i] ~ dcat(p[]) }
      precision[1:2, 1:2] ~ dwish(R[, ], 3)  p[1:2] ~ ddirch(alpha[])
    }"""
    data = {"y": np.array([[0.5, 1.2], [0.1, 2.0], [-0.3, 0.1]]), "z": np.array([1, 2, 2])}
    run = bridge.run(
        model, data | {"mu": np.zeros(2), "R": np.eye(2), "alpha": np.ones(2)}, **OPTIONS
    )
    tree = run.datatree
    assert tree.posterior_predictive["y"].data.shape == (2, 1000, 3, 2)
    covariance = np.linalg.inv(tree.posterior["precision"].data[1, 5])
    expected = stats.multivariate_normal.logpdf(data["y"], cov=covariance)
    np.testing.assert_allclose(tree.log_likelihood["y"][1, 5], expected)
    np.testing.assert_allclose(tree.log_likelihood["z"][..., 1], np.log(run.draws["p[2]"]))


def test_stored_mean_suffices_and_missing_parent_is_named():
    run = bridge.run(
        REGRESSION, DATA | {"count": np.full(3, np.nan)}, monitor=["mu", "tau"], **OPTIONS
    )
    expected = stats.norm.logpdf(0.5, run.draws["mu[1,1]"], run.draws["tau"] ** -0.5)
    np.testing.assert_allclose(run.datatree.log_likelihood["y"][..., 0], expected)
    run = bridge.run(REGRESSION, DATA, monitor=["b", "tau"], **OPTIONS)
    with pytest.warns(UserWarning, match="needs the draws of a"):
        assert list(run.datatree.children) == ["posterior"]


LIMITS = np.array([0.0, 0.0, 2.5, 3.0])
TIMES = np.array([0.7, 1.9, np.nan, np.nan])


@pytest.mark.parametrize(
    ("likelihood", "data", "dialect"),
    [
        ("t[i] ~ dweib(1.5, rate)I(limit[i], )", {"limit": LIMITS}, "bugs"),
        (
            "t[i] ~ dweib(1.5, rate)  is.censored[i] ~ dinterval(t[i], limit[i])",
            {"limit": np.array([9, 9, 2.5, 3]), "is.censored": np.array([0, 0, 1, 1])},
            "jags",
        ),
    ],
)
@pytest.mark.parametrize("engine", ["jags", "native"])
def test_censored_observation_has_its_log_survival(tmp_path, likelihood, data, dialect, engine):
    model = f"model {{ for (i in 1:4) {{ {likelihood} }}  rate ~ dgamma(2, 2) }}"
    options = OPTIONS | {"engine": engine, "dialect": dialect, "out": tmp_path / "run"}
    run = bridge.load(bridge.run(model, data | {"t": TIMES}, **options).folder)
    tree, distribution = run.datatree, stats.weibull_min(1.5, 0, run.draws["rate"] ** (-1 / 1.5))
    assert list(tree.log_likelihood.data_vars) == ["t"]
    np.testing.assert_allclose(tree.observed_data["t"], TIMES)
    np.testing.assert_allclose(tree.log_likelihood["t"][..., 1], distribution.logpdf(1.9))
    np.testing.assert_allclose(tree.log_likelihood["t"][..., 3], distribution.logsf(3.0))
    quantiles = distribution.cdf(tree.posterior_predictive["t"].data[..., 3])
    assert stats.kstest(quantiles.ravel(), "uniform").pvalue > 0.001


def test_model_that_jags_cannot_express_has_pointwise_terms(tmp_path):
    model = """model {
      for (i in 1:3) { y[i] ~ dpois(exp(s[i])) }
      s[1:3] ~ car.normal(adj[], weights[], num[], 2)
    }"""
    data = {"y": [1, 4, 0], "adj": [2, 1, 3, 2], "weights": [1] * 4, "num": [1, 2, 1]}
    run = bridge.run(model, data, out=tmp_path / "run", **OPTIONS | {"engine": "auto"})
    tree = bridge.load(run.folder).datatree
    assert run.program is None
    expected = stats.poisson.logpmf(4, np.exp(run.draws["s[2]"]))
    np.testing.assert_allclose(tree.log_likelihood["y"][..., 1], expected)
    assert tree.observed_data["y"].dtype == tree.posterior_predictive["y"].data.dtype == np.int64


def test_density_that_jags_gets_by_the_zeros_trick_keeps_its_own_name_and_value():
    model = "model { for (i in 1:2) { y[i] ~ dgumbel(m, 2) }  m ~ dnorm(0, 1) }"
    run = bridge.run(model, {"y": [0.3, 1.1]}, **OPTIONS)
    expected = stats.gumbel_r.logpdf(1.1, run.draws["m"], 2)
    np.testing.assert_allclose(run.datatree.log_likelihood["y"][..., 1], expected)


def test_monitored_probability_does_not_hide_its_logit():
    model = "model { k ~ dbin(p, 10)  logit(p) <- a  a ~ dnorm(0, 1) }"
    run = bridge.run(model, {"k": 3}, **OPTIONS)
    expected = stats.binom.logpmf(3, 10, run.draws["p"])
    np.testing.assert_allclose(run.datatree.log_likelihood["k"][..., 0], expected)


def test_bounded_prior_is_no_observation():
    model = "model { y ~ dnorm(m, 1)  m ~ dnorm(0, 1)I(0, )  other ~ dnorm(0, 1)I(0, ) }"
    run = bridge.run(model, {"y": 1}, dialect="bugs", **OPTIONS)
    assert list(run.datatree.log_likelihood.data_vars) == ["y"]


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("z[1] ~ dnorm(m, 1)  for (i in 1:2) { y[i] ~ dinterval(z[1], limit[i]) }", "dinterval"),
        (
            "z[1:2] ~ dmnorm(m * limit, P)  for (i in 1:2) { y[i] ~ dinterval(z[i], limit[i]) }",
            "censored vectors",
        ),
    ],
)
def test_censoring_without_a_pointwise_term_is_named(statements, message):
    data = {"y": [1, 1], "limit": [0.5, 1.0], "P": np.eye(2)}
    options = OPTIONS | {"engine": "native", "dialect": "jags", "samples": 50}
    run = bridge.run(f"model {{ m ~ dnorm(0, 1)  {statements} }}", data, **options)
    with pytest.warns(UserWarning, match=message):
        assert list(run.datatree.children) == ["posterior"]
