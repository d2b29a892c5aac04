"""Compiled chains against exact posteriors, and their errors."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from bridge.bugs.analysis.graph import build_graph
from bridge.bugs.syntax.parser import parse_model
from bridge.diagnostics import compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.native.compiler.chains import CompiledChains
from bridge.errors import InputError

MAX_MCSE_COUNT = 4.5


def start_chains(code, monitors, seed=1, thread_count=None, **data):
    arrays = {name: np.atleast_1d(np.asarray(value, float)) for name, value in data.items()}
    graph = build_graph(parse_model(f"model {{\n{code}\n}}"), arrays)
    config = SamplerConfig(seed, burn_in=50)
    return CompiledChains(graph, [[{}]] * 4, monitors, config, thread_count=thread_count)


def assert_moments(draws, mean, sd):
    """Compare each element's mean and variance with the exact ones."""
    draws = draws.reshape(-1, *draws.shape[-2:])
    deviations = draws - np.reshape(mean, (-1, 1, 1))
    for errors in (deviations, deviations**2 - np.reshape(sd, (-1, 1, 1)) ** 2):
        assert (abs(errors.mean(axis=(1, 2))) < MAX_MCSE_COUNT * compute_mcse_mean(errors)).all()


def integrate_moments(density, lower, upper):
    integrals = integrate.quad_vec(lambda x: x ** np.arange(3) * density(x), lower, upper)[0]
    mass, first, second = integrals
    return first / mass, np.sqrt(second / mass - (first / mass) ** 2)


def test_correlated_coefficients_and_a_random_walk_are_drawn_jointly():
    rng, count = np.random.default_rng(1), 30
    x, y = 10 + rng.normal(size=count), rng.normal(size=count).cumsum()
    chains = start_chains(
        "m[1] ~ dnorm(0, 0.01)  for (i in 2:N) { m[i] ~ dnorm(m[i - 1], 2) }  b ~ dnorm(0, 0.1)"
        "for (i in 1:N) { y[i] ~ dnorm(m[i] + b * x[i], 3) }",
        ["m", "b"],
        N=count,
        x=x,
        y=y,
    )
    design, differences = (
        np.column_stack([np.eye(count), x]),
        np.diff(np.eye(count + 1)[:count], axis=0),
    )
    precision = (
        3 * design.T @ design
        + 2 * differences.T @ differences
        + np.diag([0.01, *[0] * (count - 1), 0.1])
    )
    covariance, draws = np.linalg.inv(precision), chains.draw_samples(2000)
    assert [line.split(":")[0] for line in chains.kernels] == ["conjugate normal"]
    assert_moments(
        np.concatenate([draws["m"], draws["b"]]),
        covariance @ design.T @ y * 3,
        np.sqrt(np.diag(covariance)),
    )


def test_gamma_beta_and_dirichlet_conditionals_are_found():
    chains = start_chains(
        "r ~ dgamma(2, 1)  n ~ dpois(3 * r)  p ~ dunif(0, 1)  k ~ dbin(p, 10)"
        "w[1:3] ~ ddirch(a)  c ~ dmulti(w, 9)",
        ["r", "p", "w"],
        n=7,
        k=2,
        a=[1, 2, 0.5],
        c=[4, 0, 5],
    )
    draws, dirichlet = chains.draw_samples(3000), stats.dirichlet([5, 2, 5.5])
    assert all(line.startswith("conjugate") for line in chains.kernels)
    assert_moments(draws["r"], 9 / 4, 3 / 4)
    assert_moments(draws["p"], stats.beta(3, 9).mean(), stats.beta(3, 9).std())
    assert_moments(draws["w"], dirichlet.mean(), np.sqrt(dirichlet.var()))


def test_wishart_posterior_has_its_closed_form():
    y = np.random.default_rng(2).multivariate_normal([0, 0], [[1, 0.7], [0.7, 2]], 8)
    code = "T[1:2, 1:2] ~ dwish(R, 3)  for (i in 1:8) { y[i, 1:2] ~ dmnorm(m, T) }"
    chains = start_chains(code, ["T"], y=y, R=np.eye(2), m=[0, 0])
    exact = stats.wishart(11, np.linalg.inv(np.eye(2) + y.T @ y))
    assert_moments(chains.draw_samples(3000)["T"], exact.mean(), np.sqrt(exact.var()))


def test_hidden_markov_states_have_the_enumerated_probabilities():
    y, transitions = np.array([0.1, 1.4, 0.9, -0.3, 0.6, 1.1]), np.array([[0.8, 0.2], [0.3, 0.7]])
    chains = start_chains(
        "z[1] ~ dcat(P[1, ])  for (t in 2:6) { z[t] ~ dcat(P[z[t - 1], ]) }"
        "for (t in 1:6) { y[t] ~ dnorm(z[t] - 1, 4) }",
        ["z"],
        y=y,
        P=transitions,
    )
    paths = np.indices([2] * 6).reshape(6, -1).T
    previous = np.column_stack([np.zeros(64, int), paths[:, :-1]])
    weights = (transitions[previous, paths] * stats.norm.pdf(y, paths, 0.5)).prod(axis=1)
    probability = weights @ paths / weights.sum()
    assert_moments(
        chains.draw_samples(3000)["z"], probability + 1, np.sqrt(probability * (1 - probability))
    )


def test_funnel_of_weakly_informed_effects_is_sampled_to_its_neck():
    y = np.random.default_rng(3).normal(size=40)
    chains = start_chains(
        "u ~ dnorm(-1, 0.25)"
        "for (i in 1:40) { b[i] ~ dnorm(0, exp(-2 * u))  y[i] ~ dnorm(b[i], 1) }",
        ["u"],
        y=y,
    )

    def compute_density(u):
        return np.exp(
            60 + stats.norm.logpdf(u, -1, 2) + stats.norm.logpdf(y, 0, np.hypot(1, np.exp(u))).sum()
        )

    assert chains.kernels[0].startswith("NUTS")
    assert_moments(chains.draw_samples(2500)["u"], *integrate_moments(compute_density, -15, 3))


def test_unbounded_count_below_a_binomial_has_its_closed_form():
    chains = start_chains("N ~ dpois(30)  y ~ dbin(0.4, N)", ["N"], y=9)
    assert_moments(chains.draw_samples(3000)["N"], 9 + 18, np.sqrt(18))


def test_censored_observations_inform_their_parameter_and_are_imputed():
    chains = start_chains(
        "r ~ dgamma(2, 1)  for (i in 1:3) { t[i] ~ dexp(r)  c[i] ~ dinterval(t[i], 2) }",
        ["r", "t"],
        t=[0.5, 1.5, np.nan],
        c=[0, 0, 1],
    )
    draws = chains.draw_samples(3000)
    assert_moments(draws["r"], 4 / 5, 2 / 5)
    assert_moments((draws["t"][2] - 2) * draws["r"][0], 1, 1)


def test_observed_sum_is_kept():
    chains = start_chains("a ~ dpois(2)  b ~ dpois(6)  s ~ dsum(a, b)", ["a", "b"], s=12)
    draws = chains.draw_samples(3000)
    assert (draws["a"] + draws["b"] == 12).all()
    assert_moments(draws["a"], 3, 1.5)


def test_deviance_is_minus_twice_the_log_likelihood():
    chains = start_chains("a ~ dnorm(0, 1)  logit(p) <- a  y ~ dbin(p, 9)", ["a", "deviance"], y=2)
    draws = chains.draw_samples(20)
    np.testing.assert_allclose(
        draws["deviance"], -2 * stats.binom.logpmf(2, 9, special.expit(draws["a"]))
    )


def test_draws_depend_on_the_seed_and_not_on_the_thread_count():
    code = "s ~ dexp(1)  for (i in 1:30) { b[i] ~ dnorm(0, s)  y[i] ~ dpois(exp(b[i])) }"
    first, second, other = (
        start_chains(code, ["s"], seed, count, y=np.arange(30) % 4).draw_samples(300)["s"]
        for seed, count in ((1, 1), (1, 3), (2, 1))
    )
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("k ~ dpois(2)\ny ~ dnorm(x[k + 1], 1)", r"line 3: a subscript .* from 1 to 3"),
        ("k ~ dpois(2)\ny ~ dnorm(k, 1)\nm <- x[k + 1]", r"line 4: a subscript .* from 1 to 3"),
        ("k ~ dnorm(0, 1)\ny ~ dnorm(k + x[4], 1)", r"line 3: x\[4\] has the subscript 4"),
        ("k ~ dnorm(0, 1)\nm[2] <- k\ny ~ dnorm(m[1], 1)", r"line 4: m\[1\] has no value"),
        ("k ~ dnorm(0, 1)\nm <- m + k\ny ~ dnorm(m, 1)", "line 3: m is defined in terms of itself"),
        ("y ~ dnorm(0, 1)\nk ~ dnorm(0, -y)", "line 3: this node's parameters are invalid"),
        ("k ~ dpois(2) T(1.2, 1.8)\ny ~ dnorm(k, 1)", "line 2: the bounds leave k no possible"),
        ("k ~ dpois(2)\ny ~ dsum(k, 0.5)", "line 3: a sum of discrete nodes must be a whole"),
        ("k ~ dunif(0, 1)\ny ~ dunif(0, k)", "line 3: this node is impossible"),
        (
            "k ~ dnorm(0, 1)\nm[1:2] <- k * x\ny ~ dnorm(m[1], 1)",
            "line 3: .* size 2, and its definition 3",
        ),
    ],
)
def test_bad_model_is_refused_with_its_line(code, message):
    with pytest.raises(InputError, match=message):
        start_chains(code, ["k", *["m"] * ("m <- x" in code)], x=[1, 2, 3], y=2).draw_samples(500)


@pytest.mark.parametrize(("log_weight", "mode_count"), [(-40, 1), (-1, 2)])
def test_chain_leaves_a_distant_mode_only_if_its_mass_is_negligible(log_weight, mode_count):
    code = f"""model {{ x ~ dnorm(0, 1.0E-6)  zero ~ dloglik(
        max(-(x - 30)^2 * 5000, {log_weight} - log(100) - (x + 3000)^2 / 2)) }}"""
    graph = build_graph(parse_model(code), {"zero": np.zeros(1)})
    starts = [[{"x": np.array([x])}] for x in (30.0, 30.0, -3000.0, -3000.0)]
    draws = CompiledChains(graph, starts, ["x"], SamplerConfig(1, burn_in=0)).draw_samples(50)
    assert len(np.unique(draws["x"] > 0)) == mode_count


def test_dinterval_confines_an_element_of_a_simplex():
    chains = start_chains("p ~ ddirch(a)  c ~ dinterval(p[1], 0.5)", ["p"], a=[1, 1, 1], c=1)
    assert_moments(chains.draw_samples(3000)["p"][0], *integrate_moments(lambda p: 1 - p, 0.5, 1))


@pytest.mark.parametrize("bounds", ["T(-1.0E20, )", "T(, 1.0E300)", "T(-1.0E20, 1.0E20)"])
def test_distant_bound_leaves_the_posterior_unchanged(bounds):
    chains = start_chains(f"m ~ dnorm(0, 1) {bounds}  y ~ dlogis(m, 1)", ["m"], y=1)
    moments = integrate_moments(lambda m: stats.norm.pdf(m) * stats.logistic.pdf(1, m), -9, 9)
    assert_moments(chains.draw_samples(2000)["m"], *moments)


def test_discrete_unknown_keeps_the_ties_of_the_written_arithmetic():
    code = "k ~ dcat(p)  s <- step(1990.2 - (1990 + k / 10))  t <- trunc((k + 0.5) / 49 * 49 * 2)"
    draws = start_chains(code, ["k", "s", "t"], p=[1, 1, 1, 1]).draw_samples(50)
    np.testing.assert_array_equal(draws["s"], 1990.2 - (1990 + draws["k"] / 10) >= 0)
    np.testing.assert_array_equal(draws["t"], np.trunc((draws["k"] + 0.5) / 49 * 49 * 2))


def test_chain_that_leaves_a_negligible_mode_finds_a_better_one_in_between():
    code = """model { x ~ dflat()  zero ~ dloglik(
        max(-20 - (x + 3000)^2 / 2, -x^2 / 2, -60 - (x - 3000)^2 / 2)) }"""
    graph = build_graph(parse_model(code), {"zero": np.zeros(1)})
    starts = [[{"x": np.array([x])}] for x in (-3000.0, 3000.0) * 2]
    draws = CompiledChains(graph, starts, ["x"], SamplerConfig(1, burn_in=0)).draw_samples(50)
    assert abs(draws["x"]).max() < 5
