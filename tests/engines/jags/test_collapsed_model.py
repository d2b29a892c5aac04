"""JAGS' posteriors of the averaged models against ones computed from dense covariance matrices."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from bridge import read_study
from bridge.diagnostics import compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chain import Chain
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.engine import JagsEngine
from bridge.engines.jags.model_program import build_program, reshape_nodes
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec
from bridge.posterior.draws import flatten_nodes

CONFIG = SamplerConfig(11, chains=2, adapt=200, burn_in=50)
MODEL_NAMES = ("averaged", "averaged-two-level")
MAX_Z_SCORE = 4.5


def sample_nodes(model, samples):
    with JagsEngine(in_process=True).start_chains(model, CONFIG) as chains:
        return chains.draw_samples(samples)


def assert_mean_close(draws, expected, label):
    """Allow for Monte Carlo error, and for an event too rare to be among the `draws`."""
    mcse = np.nan_to_num(compute_mcse_mean(np.asarray(draws, float)[None])[0])
    assert abs(draws.mean() - expected) < MAX_Z_SCORE * mcse + 5 / draws.size, label


def build_error_covariances(study, sigma, rho, ratio, restart):
    """Return one matrix for each element of the arrays `sigma`, `rho` and `ratio`."""
    series = study.phase if restart else study.case
    lags = np.abs(np.subtract.outer(study.session, study.session))
    sd = np.where(study.condition, ratio[:, None], 1) * (sigma / np.sqrt(1 - rho**2))[:, None]
    correlation = rho[:, None, None] ** lags * np.equal.outer(series, series)
    return sd[:, :, None] * correlation * sd[:, None, :]


def enumerate_posterior(model, errors, log_prior, means, variances, taus):
    """Return the posterior over (restart, onset, term set, grid point), and conditional moments.

    `errors` maps restart to the grid's covariances, and `means` and `variances` are theta's prior
    at each grid point. The moments are those of the last case's coefficients, on a last axis.
    """
    space, study = model.space, model.study
    shape = 2, len(space.onsets), len(space.term_sets), len(log_prior)
    log_weight = np.empty(shape)
    mean, square = np.empty((2, *shape, space.values.shape[2]))
    is_last_case = study.case == study.case[-1]
    for index in np.ndindex(shape[:3]):
        restart, onset, term_set = index
        x, is_included = space.values[onset], space.term_sets[term_set]
        m, v, tau2 = (values * is_included for values in (means, variances, taus**2))
        covariance = errors[restart] + (x * v[:, None]) @ x.T
        covariance += np.equal.outer(study.case, study.case) * ((x * tau2) @ x.T)
        cross = x * v[:, None] + x * tau2 * is_last_case[:, None]
        residual = (study.outcome - m @ x.T)[..., None]
        solved = np.linalg.solve(covariance, np.concatenate([residual, cross], axis=2))
        deviance = np.linalg.slogdet(covariance)[1] + (residual * solved)[..., 0].sum(axis=1)
        probability = space.onset_probabilities[onset] * space.term_set_probabilities[term_set]
        probability *= (
            model.space.choice_priors.restart if restart else 1 - model.space.choice_priors.restart
        )
        log_weight[index] = log_prior + np.log(probability) - deviance / 2
        mean[index] = m + (cross * solved[..., :1]).sum(axis=1)
        square[index] = mean[index] ** 2 + v + tau2 - (cross * solved[..., 1:]).sum(axis=1)
    weight = np.exp(log_weight - log_weight.max())
    return weight / weight.sum(), mean, square


def assert_posterior_matches(nodes, weight, mean, square):
    for axis, name in enumerate(("restart", "onset_index", "term_set_index")):
        draws = nodes[name].reshape(nodes[name].shape[-2:]) - (name != "restart")
        for value in range(weight.shape[axis]):
            assert_mean_close(draws == value, weight.take(value, axis).sum(), (name, value))
    for k, draws in enumerate(nodes["beta"][-1]):
        assert_mean_close(draws, (weight * mean[..., k]).sum(), ("mean", k))
        assert_mean_close(draws**2, (weight * square[..., k]).sum(), ("square", k))


def get_normal_moments(model, count):
    """Return the coefficients' prior means and variances, repeated for `count` grid points."""
    parameters = [model.priors[0][name].parameters[-2:] for name in model.design_matrix.term_names]
    means, sds = np.transpose(parameters)
    return np.tile(means, (count, 1)), np.tile(sds**2, (count, 1))


def fix_prior(value):
    return f"uniform({value - 1e-4}, {value + 1e-4})"


def test_single_case_posterior_matches_integration_on_grid(series):
    frame = series(Ana="AA.AABB.BBB")
    frame["outcome"] -= 5 * (frame.session == 6)
    priors = {
        "sigma": "lognormal(0.5, 0.5)",
        "rho": "beta(3, 2)",
        "sigma_ratio": "lognormal(0.2, 0.5)",
    }
    model = build_model(read_study(frame), ModelSpec("averaged", priors=priors))
    steps = np.linspace(-4, 4, 13)
    points = product(0.5 + 0.5 * steps, (np.arange(12) + 0.5) / 12, 0.2 + 0.5 * steps)
    log_sigma, half_rho, log_ratio = np.transpose(list(points))
    log_prior = stats.norm(0.5, 0.5).logpdf(log_sigma) + stats.norm(0.2, 0.5).logpdf(log_ratio)
    log_prior += stats.beta(3, 2).logpdf(half_rho)
    grid = {"sigma": np.exp(log_sigma), "rho": 2 * half_rho - 1, "sigma_ratio": np.exp(log_ratio)}
    errors = [build_error_covariances(model.study, *grid.values(), restart) for restart in (0, 1)]
    moments = get_normal_moments(model, len(log_prior))
    weight, mean, square = enumerate_posterior(model, errors, log_prior, *moments, np.zeros(4))

    nodes = sample_nodes(model, 5000)
    assert_posterior_matches(nodes, weight, mean, square)
    for name, values in grid.items():
        assert_mean_close(nodes[name].reshape(2, -1), (weight * values).sum(), name)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        ("normal(3, 2)", stats.norm(3, 2)),
        ("student_t(3, -1, 2)", stats.t(3, -1, 2)),
        ("half_normal(3)", stats.halfnorm(0, 3)),
        ("uniform(1, 5)", stats.uniform(1, 4)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_two_level_posterior_matches_enumeration_under_any_prior(series, prior, distribution):
    """The scales are fixed, and the grid is over the level change, whose prior varies."""
    frame = series(Ana="AA.ABBBAABB", Ben="AAAABB.BAAB")
    sigma, rho, ratio = 2.0, -0.4, 1.5
    study = read_study(frame)
    design = build_model(study, ModelSpec("averaged-two-level")).design_matrix
    taus = np.array([2, 0.1, 1.5, 0.3, 1, 0.5])
    fixed = {"sigma": sigma, "rho": rho, "sigma_ratio": ratio}
    fixed |= dict(zip(design.between_case_sd_names, taus, strict=True))
    priors = {name: fix_prior(value) for name, value in fixed.items()}
    priors |= dict.fromkeys(("sd_log_sigma", "sd_z_rho"), fix_prior(2e-4))
    priors |= {"level_change": prior, "trend": "normal(0.2, 0.3)"}
    model = build_model(study, ModelSpec("averaged-two-level", priors=priors))

    edges = np.linspace(*np.clip(distribution.support(), -8, 18), 41)
    levels = (edges[1:] + edges[:-1]) / 2
    means, variances = get_normal_moments(model, len(levels))
    means[:, 2], variances[:, 2] = levels, 0
    scales = np.array([[sigma], [rho], [ratio]])
    errors = [build_error_covariances(study, *scales, restart) for restart in (0, 1)]
    log_prior = distribution.logpdf(levels)
    weight, mean, square = enumerate_posterior(model, errors, log_prior, means, variances, taus)

    nodes = sample_nodes(model, 1000)
    assert_posterior_matches(nodes, weight, mean, square)
    assert_mean_close(nodes["theta"][2], (weight * levels).sum(), "theta")


def test_excluded_terms_are_exactly_zero(series):
    study = read_study(series(Ana="AAABBBAABB", Ben="AAAABBBAAB"))
    model = build_model(study, ModelSpec("averaged-two-level", priors={"trend": "uniform(0, 1)"}))
    nodes = sample_nodes(model, 50)
    term_sets = model.space.term_sets[nodes["term_set_index"].astype(int) - 1]
    is_included = np.moveaxis(term_sets, -1, 0)
    assert not is_included.all()
    for draws in (nodes["theta"], nodes["tau"], *nodes["beta"]):
        np.testing.assert_array_equal(draws != 0, is_included)


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("averaged", {"Ana": "AAA.ABBBB"}),
        ("averaged", {"Ana": "AAABBBCCC"}),
        *product(MODEL_NAMES, [{"Ana": "AAA.ABBBB", "Ben": "AAAAABB.BB"}]),
        *product(MODEL_NAMES, [{"Ana": "AAABBBAACCC", "Ben": "AAAABBAAACC"}]),
    ],
)
def test_program_names_map_elements_to_parameters(series, name, cases):
    model = build_model(read_study(series(**cases)), ModelSpec(name))
    program = build_program(model, CONFIG)
    with start_chains_in_process(program, SamplerConfig(1, 2, adapt=0, burn_in=0)) as chains:
        node_draws = chains.draw_samples(5)
    parameters = derive_parameters(model, reshape_nodes(model, node_draws))
    monitored = flatten_nodes(node_draws)
    assert set(program.names) == set(monitored)
    for element, parameter in program.names.items():
        np.testing.assert_array_equal(monitored[element], parameters[parameter])
    assert "Ana" not in program.code


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_every_prior_can_be_replaced(series, name):
    study = read_study(series(Ana="AAAABBBB", Ben="AAAAABBBB"))
    priors = dict.fromkeys(build_model(study, ModelSpec(name)).priors[0], "uniform(0.5, 0.6)")
    model = build_model(study, ModelSpec(name, priors=priors))
    nodes = sample_nodes(model, 20)
    is_separate = name == "averaged"
    names = ("beta", "sigma", "rho") if is_separate else ("theta", "tau")
    for node in (*names, "sigma_ratio", *model.hyperparameter_names):
        draws = nodes[node][nodes[node] != 0]
        assert 0.5 <= draws.min() <= draws.max() <= 0.6, node


def test_discrete_nodes_are_sampled_by_enumeration(series):
    model = build_model(read_study(series(Ana="AAAAABBBBBBBB")), ModelSpec("averaged"))
    chain = Chain(build_program(model, CONFIG), 0, 1, lambda _: None)
    samplers = [sampler for sampler, *_ in chain._console.dumpSamplers()]
    assert sorted(samplers) == ["base::Finite"] * 3 + ["base::RealSlicer"] * 3
