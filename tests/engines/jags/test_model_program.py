"""JAGS' posteriors against closed forms, numerical integration and hand-written models."""

import numpy as np
import pytest
from scipy import stats

from bridge import read_study
from bridge.diagnostics import compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chain import Chain
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.model_program import build_program, reshape_nodes
from bridge.engines.jags.program import Program
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import PAPER_MODELS, ModelSpec
from bridge.posterior.draws import flatten_nodes

CONFIG = SamplerConfig(11, chains=2, adapt=300, burn_in=500)
MAX_Z_SCORE = 4


def sample_posterior(frame, spec, samples=8000, **read_options):
    model = build_model(read_study(frame, **read_options), spec)
    with start_chains_in_process(build_program(model, CONFIG), CONFIG) as chains:
        return derive_parameters(model, reshape_nodes(model, chains.draw_samples(samples)))


def compute_mcse(draws):
    return compute_mcse_mean(np.asarray(draws, float)[None])[0]


def assert_mean_close(draws, expected, expected_mcse=0.0):
    assert abs(draws.mean() - expected) < MAX_Z_SCORE * np.hypot(compute_mcse(draws), expected_mcse)


def build_design(frame, has_trends):
    time, treated = frame.session.to_numpy(float), (frame.phase == "B").to_numpy(float)
    columns = {"intercept": np.ones(len(frame)), "level_change": treated}
    if has_trends:
        columns |= {"trend": time - 1, "trend_change": treated * (time - time[treated == 1][0])}
    return list(columns), np.column_stack(list(columns.values()))


@pytest.mark.parametrize("name", ["io", "si"])
def test_posterior_is_student_t_under_flat_priors(series, name):
    frame = series(Ana="AAA.AAAABBBB..BBBB")
    terms, x = build_design(frame, name == "si")
    flat_priors = dict.fromkeys(terms, "normal(0, 1e5)") | {"sigma": "uniform(0, 1000)"}
    draws = sample_posterior(frame, ModelSpec(name, priors=flat_priors))
    estimate, (rss,), *_ = np.linalg.lstsq(x, frame.outcome)
    df = len(frame) - len(terms) - 1
    scales = np.sqrt(rss / df * np.diag(np.linalg.inv(x.T @ x)))
    exact = {t: stats.t(df, m, s) for t, m, s in zip(terms, estimate, scales, strict=True)}
    for p in (0.025, 0.5, 0.975):
        for term in terms:
            assert_mean_close(draws[term] < exact[term].ppf(p), p)
        assert_mean_close(rss / draws["sigma"] ** 2 < stats.chi2(df).ppf(p), p)


@pytest.mark.parametrize("name", ["ns", "sa"])
@pytest.mark.parametrize("disturbance", [lambda t: 4 * np.sin(t / 2), lambda t: 3 * (-1.0) ** t])
def test_posterior_with_gaps_matches_numerical_integration(series, name, disturbance):
    frame = series(Ana="AAA.AAAAABBBB..BBBBB")
    frame["outcome"] += disturbance(frame.session)
    draws = sample_posterior(frame, ModelSpec(name))
    terms, x = build_design(frame, name == "sa")
    y, outcome_sd = frame.outcome.to_numpy() - frame.outcome.mean(), frame.outcome.std()
    variance = (
        np.array([10 * outcome_sd / (10 if t.startswith("trend") else 1) for t in terms]) ** 2
    )

    # Midpoints in log sigma and rho, with the coefficients integrated out of the dense covariance.
    grids = np.linspace(-1, 3.5, 60), (np.arange(200) + 0.5) / 100 - 1
    log_sigma, rho = (grid.ravel() for grid in np.meshgrid(*grids))
    lags = np.abs(np.subtract.outer(*[frame.session.to_numpy()] * 2))
    errors = (np.exp(2 * log_sigma) / (1 - rho**2))[:, None, None] * rho[:, None, None] ** lags
    covariance = errors + (x * variance) @ x.T
    solved = np.linalg.solve(covariance, y)
    log_weight = -(np.linalg.slogdet(covariance)[1] + solved @ y) / 2
    weight = np.exp(log_weight - log_weight.max()) * stats.norm(np.log(outcome_sd / 2), 1.5).pdf(
        log_sigma
    )
    weight /= weight.sum()

    assert_mean_close(draws["rho"], weight @ rho)
    assert_mean_close(draws["sigma"], weight @ np.exp(log_sigma))
    for k, term in list(enumerate(terms))[1:]:
        cross_covariance = x[:, k] * variance[k]
        mean = solved @ cross_covariance
        conditional_variance = (
            variance[k] - np.linalg.solve(covariance, cross_covariance) @ cross_covariance
        )
        assert_mean_close(draws[term], weight @ mean)
        assert_mean_close(draws[term] ** 2, weight @ (mean**2 + conditional_variance))


@pytest.mark.parametrize(
    ("family", "likelihood"),
    [
        ("poisson", "dpois(n[i] * exp(link[i]))"),
        ("binomial", "dbin(ilogit(link[i]), n[i])"),
        ("negative-binomial", "dnegbin(size / (size + n[i] * exp(link[i])), size)"),
    ],
)
@pytest.mark.parametrize(
    ("outcome", "n"),
    [
        pytest.param([0, 3, 1, 0, 2, 4, 9, 7, 10, 12, 6, 11], [10, 12] * 6, id="small"),
        pytest.param(
            [50, 54, 46, 0, 56, 49, 20, 22, 19, 23, 18, 21], [400] * 12, id="outlying zero"
        ),
    ],
)
def test_count_models_match_direct_parameterisation(series, family, likelihood, outcome, n):
    frame = series(Ana="AAAAAABBBBBB").assign(outcome=outcome, n=n)
    priors = {"intercept": "normal(0, 2)", "level_change": "normal(0, 2)"}
    size_option = {"trials" if family == "binomial" else "exposure": "n"}
    draws = sample_posterior(
        frame, ModelSpec("ns", family=family, priors=priors), 15_000, **size_option
    )
    code = f"""model {{
      e[1] ~ dnorm(0, (1 - rho^2) / sigma^2)
      for (i in 2:12) {{ e[i] ~ dnorm(rho * e[i - 1], sigma^-2) }}
      for (i in 1:12) {{
        link[i] <- intercept + level_change * (i > 6) + e[i]
        y[i] ~ {likelihood}
      }}
      intercept ~ dnorm(0, 0.25); level_change ~ dnorm(0, 0.25)
      sigma ~ dlnorm(log(0.4), 0.75^-2); half ~ dbeta(2, 2); rho <- 2 * half - 1
      dispersion ~ dlnorm(log(0.4), 0.75^-2); size <- dispersion^-2
    }}"""
    names = ("intercept", "level_change", "sigma", "rho")
    data = {"y": frame.outcome.to_numpy(), "n": frame.n.to_numpy()}
    with start_chains_in_process(Program(code, data, (), names), CONFIG) as chains:
        expected = flatten_nodes(chains.draw_samples(15_000))
    for name in names:
        assert_mean_close(draws[name], expected[name].mean(), compute_mcse(expected[name]))
    square = expected["level_change"] ** 2
    assert_mean_close(draws["level_change"] ** 2, square.mean(), compute_mcse(square))


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("name", PAPER_MODELS)
def test_program_names_map_elements_to_parameters(series, name, as_published):
    frame = series(Ana="AAA.ABBBB", Ben="AAAAABB.BB")
    model = build_model(read_study(frame), ModelSpec(name, as_published))
    program = build_program(model, CONFIG)
    with start_chains_in_process(program, CONFIG) as chains:
        node_draws = chains.draw_samples(5)
    parameters, monitored = (
        derive_parameters(model, reshape_nodes(model, node_draws)),
        flatten_nodes(node_draws),
    )
    assert set(program.names) == set(monitored)
    for element, parameter in program.names.items():
        assert np.array_equal(monitored[element], parameters[parameter])
    assert "Ana" not in program.code


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("name", PAPER_MODELS)
def test_every_prior_can_be_replaced(series, name, as_published):
    frame = series(Ana="AAAABBBB", Ben="AAAAABBBB")
    default_priors = build_model(read_study(frame), ModelSpec(name, as_published)).priors[0]
    priors = dict.fromkeys(default_priors, "uniform(0.5, 0.6)")
    priors |= {"sigma_upper": "uniform(3, 4)"} if "sigma_upper" in default_priors else {}
    draws = sample_posterior(frame, ModelSpec(name, as_published, priors=priors), 50)
    typical_names = (
        {"sigma": "sigma_typical", "rho": "rho_typical"} if name == "heterogeneous" else {}
    )
    reported = [
        typical_names.get(n, n) for n in default_priors if n in draws and n != "sigma_upper"
    ]
    assert reported
    for parameter in reported:
        assert 0.5 <= draws[parameter].min() <= draws[parameter].max() <= 0.6, parameter


@pytest.mark.parametrize("name", ["homogeneous", "heterogeneous"])
def test_two_level_models_avoid_biased_glm_sampler(series, name):
    model = build_model(read_study(series(Ana="AAAABBBB", Ben="AAAAABBBB")), ModelSpec(name))
    chain = Chain(build_program(model, CONFIG), 0, 1, lambda _: None)
    samplers = {sampler for sampler, *_ in chain._console.dumpSamplers()}
    assert {sampler for sampler in samplers if sampler.startswith("glm::")} == {"glm::Generic"}


def test_published_data_interpolate_time_at_skipped_steps(series):
    model = build_model(read_study(series(Ana="AA..ABB.BB")), ModelSpec("sa", as_published=True))
    data = build_program(model, CONFIG).data
    assert data["time"][0].tolist() == [[1, 2, 3, 4, 5]] * 2
    assert np.isnan(data["y"][0]).sum(axis=1).tolist() == [2, 1]
