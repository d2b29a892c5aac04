import numpy as np
import pytest
from scipy.stats import norm

# Both give the likelihood of 1 ~ N(mu, 0.5^2) without its constant factor, so its maximum is 2.
ZEROS = "z <- 0  z ~ dpois(phi)  phi <- -ll{}  ll <- -log(s) - pow((1 - mu) / s, 2) / 2"
ONES = "z <- 1  z ~ dbern(p)  p <- L{}  L <- exp(-pow((1 - mu) / s, 2) / 2) / s"
PRIOR = "  mu ~ dunif(-5, 7)"


@pytest.mark.parametrize("trick", [ZEROS, ONES])
def test_trick_without_constant_preserves_likelihood_mode(sample_draws, assert_mean_close, trick):
    draws = sample_draws(trick.format("") + PRIOR, {"s": 0.5}, {"mu": 3})
    assert_mean_close(abs(draws["mu"] - 1), 0.5 * np.sqrt(2 / np.pi))
    assert_mean_close(draws["deviance"], 1 + 2 * np.log(0.5))


@pytest.mark.parametrize(
    "body",
    [
        ZEROS.format(" + 10000"),
        ONES.format(" / 10000"),
        "z <- 0  z ~ dpois(rate)  log(rate) <- mu - s",
        "z <- 1  z ~ dbern(p)  logit(p) <- mu / s",
    ],
)
def test_parameter_within_range_is_not_rewritten(build_job, body):
    assert not any(
        r.changes_meaning for r in build_job(body + PRIOR, {"s": 0.5}).translation.rewrites
    )


@pytest.mark.parametrize(
    ("body", "y", "density", "limits"),
    [
        ("a ~ dunif(0, 3)  y ~ dbern(p)  p <- a * a", 1, lambda a: a**2, (0, 3)),
        ("a ~ dunif(0, 3)  y ~ dbin(p, 2)  p <- 2 * a", 2, lambda a: a**2, (0, 3)),
        ("a ~ dgamma(2, 1)  y ~ dbern(a)", 1, lambda a: a**2 * np.exp(-a), (0, 40)),
        ("a ~ dnorm(0, 1)  y ~ dpois(a)", 0, lambda a: norm.pdf(a, -1), (-9, 9)),
        ("a ~ dnorm(0, 1)  y ~ dbern(a)", 0, lambda a: norm.pdf(a) * (1 - a), (-9, 1)),
        ("a ~ dnorm(0, 1)  y ~ dbin(a, 2)", 0, lambda a: norm.pdf(a) * (1 - a) ** 2, (-9, 1)),
        ("a ~ dnorm(0, 1)  y ~ dnegbin(a, 2)", 0, lambda a: norm.pdf(a) * a**2, (0, 9)),
        ("a ~ dnorm(0, 1)  y ~ dbin(p, 2)  log(p) <- a", 2, lambda a: norm.pdf(a, 2), (-9, 9)),
        # OpenBUGS samples these uniform nodes from a beta and a gamma, so they stay in range.
        ("a ~ dunif(0, 3)  y ~ dbern(a)", 1, lambda a: a, (0, 1)),
        ("a ~ dunif(-2, 2)  y ~ dpois(m)  m <- 2 * a", 0, lambda a: np.exp(-2 * a), (0, 2)),
    ],
)
def test_parameter_leaves_range_as_in_openbugs(
    sample_draws, assert_mean_close, compute_posterior_mean, body, y, density, limits
):
    draws = sample_draws(body, {"y": y}, {"a": -0.3 if "log" in body else 0.3})
    assert_mean_close(draws["a"], compute_posterior_mean(density, *limits))


def test_only_zero_counts_have_unconstrained_means(
    sample_draws, assert_mean_close, compute_posterior_mean
):
    draws = sample_draws("for (i in 1:2) { m[i] ~ dnorm(0, 1)  y[i] ~ dpois(m[i]) }", {"y": [0, 1]})
    first, second = draws["m[1]"], draws["m[2]"]
    assert_mean_close(first, -1)
    assert_mean_close(second, compute_posterior_mean(lambda m: m * norm.pdf(m, -1), 0, 9))
    np.testing.assert_allclose(draws["deviance"], 2 * (first + second - np.log(second)))


@pytest.mark.parametrize(
    "body",
    [
        "for (i in 1:2) { y[i] ~ dpois(m) }  m ~ dnorm(0, 1)",
        "for (i in 1:2) { y[i] ~ dpois(m[i])  m[i] <- r * i }  r ~ dgamma(0.001, 0.001)",
        """for (i in 1:2) { y[i] ~ dbern(p[i])  q[i] ~ dbeta(1, 1)
           p[i] <- q[i] * se + (1 - q[i]) * (1 - sp) }  se ~ dunif(0, 1)  sp ~ dbeta(2, 1)""",
        "for (i in 1:2) { y[i] ~ dbern(p[i])  p[i] ~ dnorm(0, 1)I(0, 1) }",
    ],
)
def test_parameter_that_cannot_leave_range_needs_no_dialect(build_job, body):
    rewrites = build_job(body, {"y": [0, 1]}, dialect=None).translation.rewrites
    assert not any(rewrite.changes_meaning for rewrite in rewrites)


@pytest.mark.parametrize("centre", [-2.2, 0.4, 1.3])
def test_narrow_range_violation_is_detected(
    sample_draws, assert_mean_close, compute_posterior_mean, centre
):
    # OpenBUGS 3.2.3 gives a = 1.292 for the centre 1.3.
    body = """a ~ dunif(-3, 3)  for (i in 1:2) { y[i] ~ dpois(m[i]) }
              m[1] <- abs(a - centre) * 20 - 2  m[2] <- exp(a)"""
    draws = sample_draws(body, {"y": [0, 2], "centre": centre}, {"a": 2})

    def compute_density(a):
        return np.exp(2 * a - np.exp(a) - 20 * abs(a - centre))

    assert_mean_close(draws["a"], compute_posterior_mean(compute_density, -3, 3))
    assert abs(draws["a"] - centre).min() < 0.01
