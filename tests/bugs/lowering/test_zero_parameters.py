import numpy as np
import pytest
from scipy import stats


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        ("dgamma(0, 0)", 4),
        ("dgamma(zero, 1)", 2),
        ("dgamma(2, zero)", 6),
        ("dexp(0)", 5),
        ("dweib(1, 0)", 5),
        ("dlnorm(0, 0)", 4),
        ("dchisqr(0)", 4 / 1.5),
        ("dggamma(0, 0, 1)", 4),
    ],
)
def test_improper_prior_on_poisson_mean_gives_gamma_posterior(
    sample_draws, assert_mean_close, prior, expected
):
    assert_mean_close(
        sample_draws(f"m ~ {prior}  y ~ dpois(m)", {"y": 4, "zero": 0})["m"], expected
    )


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        *[(prior, 2) for prior in ("dnorm(0, 0)", "dt(0, 0, 3)", "dlogis(0, 0)", "ddexp(0, 0)")],
        ("dnorm(0, 0)I(2, )", 2 + np.sqrt(2 / np.pi)),
        ("dnorm(0, 0)I(0, 2)", stats.truncnorm(-2, 0, 2).mean()),
    ],
)
def test_zero_precision_is_flat(sample_draws, assert_mean_close, prior, expected):
    assert_mean_close(sample_draws(f"m ~ {prior}  y ~ dnorm(m, 1)", {"y": 2})["m"], expected)


def test_only_zero_elements_are_replaced(sample_draws, assert_mean_close):
    body = "for (i in 1:2) { m[i] ~ dnorm(0, tau[i])  y[i] ~ dnorm(m[i], 1) }"
    draws = sample_draws(body, {"y": [2, 2], "tau": [0, 1]})
    assert_mean_close(draws["m[1]"], 2)
    assert_mean_close(draws["m[2]"], 1)


def test_haldane_priors_give_sample_proportions(sample_draws, assert_mean_close):
    body = "q ~ dbeta(0, 0)  r ~ dbin(q, 5)  p[1:2] ~ ddirich(zero[])  y[1:2] ~ dmulti(p[], 5)"
    draws = sample_draws(body, {"r": 2, "y": [2, 3], "zero": [0, 0]})
    assert_mean_close(draws["q"], 0.4)
    assert_mean_close(draws["p[1]"], 0.4)


def test_zero_matrices_are_improper_limits(sample_draws, assert_mean_close):
    body = """m[1:2] ~ dmnorm(zero[], Z[, ])  w ~ dnorm(m[1], 1)  v ~ dnorm(m[2], 1)
        P[1:2, 1:2] ~ dwish(Z[, ], 2)  for (i in 1:3) { y[i, 1:2] ~ dmnorm(zero[], P[, ]) }"""
    data = {"zero": [0, 0], "Z": np.zeros((2, 2)), "w": 2, "v": 1, "y": [[1, 0], [0, 1], [1, 1]]}
    draws = sample_draws(body, data)
    assert_mean_close(draws["m[1]"], 2)
    assert_mean_close(draws["P[1,1]"], 5 * 2 / 3)


def test_structural_zeros_are_kept_unless_dialect_is_bugs(build_job):
    data = {"y": [2, 0, 3], "alpha": [1, 0, 1]}
    job = build_job("p[1:3] ~ ddirch(alpha[])  y[1:3] ~ dmulti(p[], 5)", data, dialect=None)
    assert job.translation.rewrites == ()
