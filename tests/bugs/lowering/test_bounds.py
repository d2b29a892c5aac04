import numpy as np
import pytest
from scipy.stats import binom, expon, multivariate_normal, norm, poisson, truncnorm

NA = np.nan


@pytest.mark.parametrize("kind", "IC")
@pytest.mark.parametrize(
    ("source", "lower", "upper"), [("1, ", 1, np.inf), (", -1", -np.inf, -1), ("1, 2", 1, 2)]
)
def test_censoring_informs_parent(
    sample_draws, assert_mean_close, compute_posterior_mean, kind, source, lower, upper
):
    draws = sample_draws(f"mu ~ dnorm(0, 1) y ~ dnorm(mu, 1){kind}({source})")

    def compute_probability(mu):
        return norm.cdf(upper, mu) - norm.cdf(lower, mu)

    assert_mean_close(
        draws["mu"],
        compute_posterior_mean(lambda mu: norm.pdf(mu) * compute_probability(mu), -8, 8),
    )
    assert lower <= draws["y"].min() and draws["y"].max() <= upper
    assert draws["deviance"] == pytest.approx(
        -2 * np.log(compute_probability(draws["mu"])), rel=1e-6
    )


def test_truncation_does_not_inform_parent(sample_draws, assert_mean_close):
    assert_mean_close(sample_draws("mu ~ dnorm(0, 1) y ~ dnorm(mu, 1)T(1, )")["mu"], 0)


def test_truncated_data_are_renormalised(sample_draws, assert_mean_close, compute_posterior_mean):
    draws = sample_draws("mu ~ dnorm(0, 1) y ~ dnorm(mu, 1)T(1, )", {"y": 1.5})
    exact = compute_posterior_mean(lambda m: norm.pdf(m) * norm.pdf(1.5, m) / norm.sf(1, m), -8, 8)
    assert_mean_close(draws["mu"], exact)


def test_violated_or_missing_bounds_of_observed_elements_are_ignored(
    sample_draws, assert_mean_close
):
    data = {"t": [2, NA, 1, NA], "c": [9, 3, NA, 4]}
    draws = sample_draws("for (i in 1:4) { t[i] ~ dexp(r)I(c[i], ) } r ~ dgamma(1, 1)", data)
    assert_mean_close(draws["r"], (1 + 2) / (1 + 2 + 3 + 1 + 4))
    rate = draws["r"]
    log_likelihood = sum(expon.logpdf(t, scale=1 / rate) for t in (2, 1)) - 7 * rate
    assert draws["deviance"] == pytest.approx(-2 * log_likelihood)


def test_censored_weibull_time_informs_its_rate_and_can_be_monitored(
    sample_draws, assert_mean_close
):
    draws = sample_draws("t ~ dweib(2, r)C(3, ) r ~ dgamma(5, 1)")
    assert_mean_close(draws["r"], 5 / (1 + 9))
    assert_mean_close((draws["t"] ** 2 - 9) * draws["r"], 1)


def test_bound_on_fully_observed_node_is_ignored(sample_draws, assert_mean_close):
    assert_mean_close(
        sample_draws("mu ~ dnorm(0, 1) y ~ dnorm(mu, 1)I(0, )", {"y": 0.5})["mu"], 0.25
    )


def test_prior_with_constant_parameters_is_truncated(sample_draws, assert_mean_close, build_job):
    assert "T(0, )" in build_job("x ~ dnorm(1, 1)I(0, )").translation.code
    assert_mean_close(sample_draws("x ~ dnorm(1, 1)I(0, )")["x"], truncnorm.mean(-1, np.inf, 1))


def test_bounded_random_effect_is_not_renormalised(
    sample_draws, assert_mean_close, compute_posterior_mean
):
    draws = sample_draws("mu ~ dnorm(0, 1) b ~ dnorm(mu, 1)I(0, ) y ~ dnorm(log(b), 1)", {"y": 0})
    # Given b, the mean of mu is b / 2.
    b = compute_posterior_mean(lambda b: norm.pdf(b, 0, 2**0.5) * norm.pdf(np.log(b)), 0, 12)
    assert_mean_close(draws["mu"], b / 2)
    log_likelihood = norm.logpdf(np.log(draws["b"])) + norm.logsf(0, draws["mu"])
    assert draws["deviance"] == pytest.approx(-2 * log_likelihood)


@pytest.mark.parametrize(("bound", "constant"), [("I", np.log(4)), ("C", np.log(4)), ("T", 0)])
def test_deviance_includes_probability_of_censored_prior(sample_draws, bound, constant):
    draws = sample_draws(f"a ~ dnorm(0, 1){bound}(0, )  y ~ dnorm(a, 1)", {"y": 1}, samples=10)
    assert draws["deviance"] == pytest.approx(constant - 2 * norm.logpdf(1, draws["a"]))


def test_censored_count_includes_its_bounds(
    sample_draws, assert_mean_close, compute_posterior_mean
):
    draws = sample_draws("m ~ dgamma(2, 1) k ~ dpois(m)I(2, 3)")

    def compute_probability(m):
        return poisson.pmf(2, m) + poisson.pmf(3, m)

    assert_mean_close(
        draws["m"], compute_posterior_mean(lambda m: m * np.exp(-m) * compute_probability(m), 0, 30)
    )
    assert set(draws["k"].ravel()) == {2, 3}
    assert draws["deviance"] == pytest.approx(-2 * np.log(compute_probability(draws["m"])))


def test_censored_binomial_informs_its_probability(
    sample_draws, assert_mean_close, compute_posterior_mean
):
    draws = sample_draws("p ~ dunif(0, 1) k ~ dbin(p, 10)C(8, )")
    assert_mean_close(draws["p"], compute_posterior_mean(lambda p: binom.sf(7, 10, p), 0, 1))


def test_censoring_in_far_tail_informs_parent(
    sample_draws, assert_mean_close, compute_posterior_mean
):
    draws = sample_draws("mu ~ dnorm(0, 100) y ~ dnorm(mu, 1)C(12, )")
    assert_mean_close(
        draws["mu"], compute_posterior_mean(lambda m: norm.pdf(m, 0, 0.1) * norm.sf(12, m), -1, 1)
    )


@pytest.mark.parametrize("kind", "IT")
def test_mutually_bounded_normals_are_order_statistics(sample_draws, assert_mean_close, kind):
    draws = sample_draws(f"a[1] ~ dnorm(0, 1){kind}(, a[2]) a[2] ~ dnorm(0, 1){kind}(a[1], )")
    assert_mean_close(draws["a[2]"], 1 / np.sqrt(np.pi))


@pytest.mark.parametrize("kind", "IC")
def test_leaf_node_does_not_inform_its_unknown_bound(sample_draws, assert_mean_close, kind):
    # OpenBUGS 3.2.3 gives -0.003 and 0.904.
    draws = sample_draws(f"a ~ dnorm(0, 1) b ~ dnorm(0, 1){kind}(a, )")
    assert_mean_close(draws["a"], 0)
    assert_mean_close(draws["b"], norm.expect(lambda a: norm.pdf(a) / norm.sf(a), lb=-8, ub=8))


@pytest.mark.parametrize(
    ("first", "data", "differs"),
    [
        ("a ~ dnorm(0, 1)", {}, True),
        ("a ~ dnorm(0, 1)I(, b)", {}, False),
        ("a ~ dnorm(0, 1)", {"a": 0}, False),
        ("a ~ dnorm(0, 1)", {"b": 0}, False),
    ],
)
def test_only_one_way_unknown_bound_is_reported_as_differing(build_job, first, data, differs):
    job = build_job(
        f"{first}\nb ~ dnorm(m, 1)I(a, ) m ~ dnorm(0, 1) y ~ dnorm(b, 1)", {"y": 0, **data}
    )
    assert ("can differ from BUGS" in job.translation.code) == differs


def test_censored_normal_vector_informs_its_mean(
    sample_draws, assert_mean_close, compute_posterior_mean
):
    body = "m ~ dnorm(0, 1) mu[1] <- m mu[2] <- m y[1:2] ~ dmnorm(mu[], P[, ])I(low[], )"
    draws = sample_draws(body, {"P": np.eye(2), "low": [0, 1]}, samples=30_000)
    exact = compute_posterior_mean(lambda m: norm.pdf(m) * norm.sf(0, m) * norm.sf(1, m), -8, 8)
    assert_mean_close(draws["m"], exact)
    assert "deviance" not in draws


def test_flat_prior_is_flat_at_large_scale(sample_draws, assert_mean_close):
    assert_mean_close(sample_draws("mu ~ dflat() y ~ dnorm(mu, 1.0E-16)", {"y": 3e9})["mu"], 3e9)


@pytest.mark.parametrize(
    ("prior", "lower", "upper"),
    [
        ("dflat()T(0, )", 0, np.inf),
        ("dflat()I(-1, 2)", -1, 2),
        ("dunif(-5, 1)I(0, )", 0, 1),
        ("dunif(-5, 1)T(0, 9)", 0, 1),
    ],
)
def test_flat_and_uniform_priors_accept_bounds(
    sample_draws, assert_mean_close, prior, lower, upper
):
    draws = sample_draws(f"mu ~ {prior} y ~ dnorm(mu, 1)", {"y": 0})
    assert_mean_close(draws["mu"], truncnorm.mean(lower, upper))


def test_flat_cut_points_stay_ordered(sample_draws, assert_mean_close):
    body = (
        "a[1] ~ dflat()T(, a[2]) a[2] ~ dflat()T(a[1], ) for (i in 1:2) { y[i] ~ dnorm(a[i], 1) }"
    )
    draws = sample_draws(body, {"y": [0, 0]})
    assert_mean_close(draws["a[1]"], -1 / np.sqrt(np.pi))
    points = np.stack([draws["a[1]"], draws["a[2]"]], axis=-1)
    assert draws["deviance"] == pytest.approx(-2 * multivariate_normal([0, 0]).logpdf(points))
