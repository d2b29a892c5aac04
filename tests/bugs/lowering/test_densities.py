import numpy as np
import pytest
from scipy import special, stats

NA = np.nan


@pytest.mark.parametrize("dummy", ["dummy[i] <- 0", ""])
def test_dloglik_adds_its_argument_to_log_posterior(sample_draws, assert_mean_close, dummy):
    body = f"""for (i in 1:2) {{ {dummy} dummy[i] ~ dloglik(ll[i])
               ll[i] <- 5000 - 0.5 * pow(x[i] - mu, 2) }} mu ~ dflat()"""
    draws = sample_draws(body, {"x": [1, 4]})
    assert_mean_close(draws["mu"], 2.5)
    squares = (1 - draws["mu"]) ** 2 + (4 - draws["mu"]) ** 2
    assert draws["deviance"] == pytest.approx(squares - 20_000, abs=1e-6)


def test_dloglik_can_be_prior_of_its_own_node(sample_draws, assert_mean_close):
    assert_mean_close(sample_draws("x ~ dloglik(ll) ll <- -0.5 * pow(x - 3, 2)")["x"], 3)


def test_deviance_includes_user_written_zeros_trick(sample_draws):
    draws = sample_draws("z <- 0 z ~ dpois(phi) phi <- 10 + x * x x ~ dnorm(0, 1)", samples=9)
    assert draws["deviance"] == pytest.approx(2 * draws["phi"])


def test_dgev_observations_inform_location(sample_draws, assert_mean_close, compute_posterior_mean):
    draws = sample_draws(
        "for (i in 1:3) { y[i] ~ dgev(mu, 1, 0.2) } mu ~ dunif(-5, 5)", {"y": [1, NA, 2.5]}
    )
    density = stats.genextreme(-0.2).pdf
    assert_mean_close(
        draws["mu"], compute_posterior_mean(lambda m: density(1 - m) * density(2.5 - m), -5, 5)
    )


def test_fractional_poisson_count_is_accepted(sample_draws, assert_mean_close):
    draws = sample_draws("for (i in 1:3) { y[i] ~ dpois(m) } m ~ dgamma(1, 1)", {"y": [2.5, 0, NA]})
    assert_mean_close(draws["m"], 3.5 / 3)
    m = draws["m"]
    assert draws["deviance"] == pytest.approx(-2 * stats.poisson(m).logpmf(2) + 2 * m)


def test_fractional_binomial_count_and_size_are_accepted(sample_draws, assert_mean_close):
    assert_mean_close(
        sample_draws("r ~ dbin(p, n) p ~ dbeta(1, 1)", {"r": 2.5, "n": 7.5})["p"], 3.5 / 9.5
    )


def test_binomial_size_may_be_continuous(sample_draws, assert_mean_close, compute_posterior_mean):
    draws = sample_draws("r ~ dbin(0.5, n) n ~ dunif(0, 40)", {"r": 6})
    assert_mean_close(
        draws["n"], compute_posterior_mean(lambda n: special.binom(n, 6) * 0.5**n, 6, 40)
    )


def test_missing_dmnorm_element_has_conditional_distribution(sample_draws, assert_mean_close):
    covariance = np.array([[1, 0.8], [0.8, 1]])
    data = {"y": [[2, NA], [1, 1], [NA, NA]], "m": [0, 0], "P": np.linalg.inv(covariance)}
    draws = sample_draws("for (i in 1:3) { y[i, 1:2] ~ dmnorm(m[], P[, ]) }", data, monitors=["y"])
    assert_mean_close(draws["y[1,2]"], 1.6)
    assert_mean_close((draws["y[1,2]"] - 1.6) ** 2, 0.36)
    assert_mean_close(draws["y[3,1]"], 0)


def test_partly_missing_vectors_inform_wishart_precision(sample_draws, assert_mean_close):
    body = "for (i in 1:2) { y[i, 1:2] ~ dmnorm(m[], P[, ]) } P[1:2, 1:2] ~ dwish(R[, ], 9)"
    body += " S[1:2, 1:2] <- inverse(P[, ])"
    draws = sample_draws(body, {"y": [[2, NA], [1, NA]], "m": [0, 0], "R": np.eye(2)})
    # The first variance is inverse gamma with the shape (9 - 1 + 2) / 2 and the scale (1 + 5) / 2.
    assert_mean_close(draws["S[1,1]"], 3 / 4)


@pytest.mark.parametrize(
    ("likelihood", "y", "mean"),
    [("y ~ dcat(p[])", 1, 2 / 3), ("y[1:2] ~ dmulti(p[], 3)", [2, 1], 3 / 4)],
)
def test_probabilities_are_not_divided_by_their_sum(
    sample_draws, assert_mean_close, likelihood, y, mean
):
    draws = sample_draws(
        f"{likelihood} p[1] <- q p[2] <- 0.5 q ~ dunif(0, 1)", {"y": y}, {"q": 0.5}
    )
    assert_mean_close(draws["q"], mean)
    likelihood = draws["q"] if y == 1 else 1.5 * draws["q"] ** 2
    assert draws["deviance"] == pytest.approx(-2 * np.log(likelihood))


@pytest.mark.parametrize("inits", [None, {"q": 0.2}, [{"q": 0.5}, {"q": 0.2}]])
@pytest.mark.parametrize(
    ("likelihood", "y"), [("y ~ dcat(p[])", 1), ("y[1:2] ~ dmulti(p[], 1)", [1, 0])]
)
def test_weights_are_normalised_if_openbugs_cannot_start(
    sample_draws, assert_mean_close, compute_posterior_mean, likelihood, y, inits
):
    draws = sample_draws(f"{likelihood} p[1] <- q p[2] <- 0.5 q ~ dunif(0, 1)", {"y": y}, inits)
    assert_mean_close(draws["q"], compute_posterior_mean(lambda q: q / (q + 0.5), 0, 1))


def test_deviance_omits_partly_missing_vectors(sample_draws):
    body = "for (i in 1:2) { y[i, 1:2] ~ dmnorm(m[], P[, ])  m[i] <- a }  a ~ dnorm(0, 1)"
    draws = sample_draws(body, {"y": [[1, 1], [2, NA]], "P": np.eye(2)}, samples=10)
    assert draws["deviance"] == pytest.approx(-4 * stats.norm.logpdf(1, draws["a"]))


def test_rows_with_unknown_subscript_are_not_normalised(sample_draws, assert_mean_close):
    data = {"y": 1, "p": [[0.5, 0.5], [0.75, 0.75]], "half": [0.5, 0.5]}
    assert_mean_close(sample_draws("y ~ dcat(p[k, ]) k ~ dcat(half[])", data, {"k": 1})["k"], 1.6)


def test_probabilities_that_sum_to_one_need_no_rewrite(build_job):
    job = build_job("y ~ dcat(p[]) p[1] <- q p[2] <- 1 - q q ~ dunif(0, 1)", {"y": 1})
    assert job.translation.rewrites == ()


@pytest.mark.filterwarnings("error")
def test_infinite_count_is_not_rewritten(build_job):
    job = build_job("y ~ dbin(p, n) p ~ dunif(0, 1)", {"y": 1, "n": np.inf})
    assert not job.translation.rewrites


def test_weights_are_checked_when_candidate_rows_exceed_size_limit(build_job):
    body = """for (k in 1:700) { w[k, 1] ~ dunif(0, 1) for (j in 2:20) { w[k, j] <- 1 } }
              for (i in 1:1500) { z[i] ~ dcat(w[, 2]) y[i] ~ dcat(w[z[i], ]) }"""
    job = build_job(body, {"y": np.ones(1500)})
    assert "w[z[i], ] does not sum to 1" in job.translation.rewrites[0].text
