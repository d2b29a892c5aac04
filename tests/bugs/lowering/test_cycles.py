import numpy as np
import pytest
from scipy.stats import norm

from bridge.errors import InputError


@pytest.mark.parametrize("inits", [None, {"x": [0.5, 0.5, 0.5]}])
def test_mutually_bounded_uniforms_are_order_statistics(sample_draws, assert_mean_close, inits):
    body = "x[1] ~ dunif(0, x[2]) x[2] ~ dunif(x[1], x[3]) x[3] ~ dunif(x[2], 1)"
    draws = sample_draws(body, inits=inits)
    for rank in (1, 2, 3):
        assert_mean_close(draws[f"x[{rank}]"], rank / 4)


def test_full_conditionals_give_their_joint_distribution(sample_draws, assert_mean_close):
    draws = sample_draws("a ~ dnorm(ma, 1) ma <- 1 + b / 2 b ~ dnorm(mb, 1) mb <- a / 2")
    assert_mean_close(draws["a"], 4 / 3)
    assert_mean_close((draws["a"] - 4 / 3) ** 2, 4 / 3)


def test_gamma_full_conditional_gives_joint_distribution(sample_draws, assert_mean_close):
    # Those of tau ~ dgamma(3, 2), x ~ dnorm(0, tau).
    draws = sample_draws("x ~ dnorm(0, tau) tau ~ dgamma(3.5, d) d <- 2 + x * x / 2")
    assert_mean_close(draws["tau"], 1.5)


def test_longer_cycle_is_product_of_its_densities(sample_draws, assert_mean_close):
    draws = sample_draws("a ~ dnorm(c / 2, 1) b ~ dnorm(a / 2, 1) c ~ dnorm(b / 2, 1)")
    steps = np.eye(3) - np.roll(np.eye(3), 1, axis=0) / 2
    assert_mean_close(draws["a"] ** 2, np.linalg.inv(steps.T @ steps)[0, 0])


def test_mutually_dependent_observations_enter_likelihood(
    sample_draws, assert_mean_close, compute_posterior_mean
):
    body = "for (i in 1:2) { y[i] ~ dnorm(m[i], 1) m[i] <- r * y[3 - i] } r ~ dnorm(0, 1)"
    exact = compute_posterior_mean(
        lambda r: norm.pdf(r) * norm.pdf(1, 2 * r) * norm.pdf(2, r), -5, 5
    )
    assert_mean_close(sample_draws(body, {"y": [1, 2]})["r"], exact)


def test_autoregression_is_not_rewritten_as_cycle(build_job):
    job = build_job("x[1] ~ dnorm(0, 1) for (t in 2:9) { x[t] ~ dnorm(m[t], 1) m[t] <- x[t - 1] }")
    assert job.translation.rewrites == ()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("a ~ dnorm(b / 2, 1) b ~ dnorm(a / 4, 1)", "belong to none"),
        ("a ~ dnorm(b / 2, t) b ~ dnorm(a / 2, t) t ~ dexp(1)", "unknown parent t"),
        ("a ~ dlogis(b, 1) b ~ dlogis(a, 1)", "dlogis"),
        ("a <- b + u b <- a u ~ dnorm(0, 1)", "logical nodes"),
    ],
)
def test_cycle_with_no_joint_distribution_is_rejected(build_job, body, reason):
    with pytest.raises(InputError, match=f"line 2: .*cycle.*{reason}"):
        build_job(body)
