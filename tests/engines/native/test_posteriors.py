"""The draws against three references: dense matrices, JAGS, and simulation from the priors."""

from dataclasses import replace

import numpy as np
import pytest
from bridge.validation.calibration import (
    FAULTS,
    build_template_model,
    compute_rank_p_values,
    sample_true_values,
)
from bridge.validation.native_against_jags import StudyParameters, compare_engines, simulate_study
from scipy import stats

from bridge.compare.result import SAME
from bridge.diagnostics import compute_ess_bulk, compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.models.model import build_model
from bridge.models.spec import PAPER_MODELS, ModelSpec

ALL_MODELS = [(name, as_published) for name in PAPER_MODELS for as_published in (False, True)]


def sample_nodes(model, samples):
    with NATIVE.start_chains(model, SamplerConfig(1, adapt=300, burn_in=50)) as chains:
        return chains.draw_samples(samples)


def estimate_means_by_importance_sampling(model, count):
    """Return each node's (mean, standard error), from the priors and y's dense covariance."""
    study, design = model.study, model.design_matrix
    prior_draws = sample_true_values(model, np.random.default_rng(0), count)
    x, case = design.values[design.observed_rows], study.case[design.observed_rows]
    session, is_same_case = study.session[design.observed_rows], case[:, None] == case
    sigma, rho = (
        np.broadcast_to(prior_draws[n], (len(study.cases), count))[case].T[..., None]
        for n in ("sigma", "rho")
    )
    covariance = is_same_case * sigma**2 / (1 - rho**2) * rho ** np.abs(session[:, None] - session)
    if "tau" in prior_draws:
        covariance += is_same_case * ((x * prior_draws["tau"].T[:, None] ** 2) @ x.T)
    mean, sd = np.array([model.priors[0][term].parameters for term in design.term_names]).T
    covariance += (x * sd**2) @ x.T
    residual = study.outcome[design.observed_rows] - x @ mean
    solved = np.linalg.solve(covariance, residual[:, None])[..., 0]
    log_weights = -(solved @ residual + np.linalg.slogdet(covariance)[1]) / 2
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    coefficients = (mean + (solved @ x) * sd**2).T
    prior_draws.pop("beta")
    prior_draws |= {"theta": coefficients} if "tau" in prior_draws else {"beta": coefficients[None]}
    means = {name: values @ weights for name, values in prior_draws.items()}
    return {
        n: (m, np.sqrt((prior_draws[n] - m[..., None]) ** 2 @ weights**2)) for n, m in means.items()
    }


@pytest.mark.parametrize(
    ("name", "cases", "phases", "priors"),
    [
        ("sa", 1, 2, {}),
        ("sa", 1, 4, {"sigma": "half_t(3, 2)", "rho": "beta(2, 0.7)"}),
        ("ns", 1, 4, {"sigma": "uniform(0.2, 0.8)", "rho": "normal(0.2, 0.3)"}),
        ("sa", 1, 2, {"sigma": "gamma(2, 3)", "rho": "uniform(0, 1)", "trend": "normal(0, 1e-9)"}),
        ("homogeneous", 2, 4, {"sd_trend": "lognormal(-3, 1)", "sigma": "half_normal(2)"}),
        ("heterogeneous", 2, 2, {"sd_z_rho": "exponential(2)", "sigma": "gamma(4, 4)"}),
    ],
)
def test_posterior_means_match_importance_sampling(name, cases, phases, priors):
    study = simulate_study(
        StudyParameters(cases, 12, 0.4, 1.0, 0.5, 0.2, phases=phases), np.random.default_rng(3)
    )
    if cases > 1 and phases > 2:
        # The first case never receives the last treatment, so two of its columns are all zero.
        is_removed = (study.case == 0) & (study.condition == 2)
        study = replace(study, outcome=np.where(is_removed, np.nan, study.outcome))
    model = build_model(study, ModelSpec(name, priors=priors))
    draws = sample_nodes(model, 5000)
    for node, (mean, standard_error) in estimate_means_by_importance_sampling(
        model, 20_000
    ).items():
        difference = draws[node].mean(axis=(-2, -1)) - mean
        assert np.all(
            np.abs(difference) < 4 * np.hypot(standard_error, compute_mcse_mean(draws[node]))
        ), node


def test_io_posterior_is_student_t_under_flat_priors():
    study = simulate_study(StudyParameters(1, 10, 0.0, 2.0, 0.5), np.random.default_rng(1))
    flat_priors = dict.fromkeys(("intercept", "level_change"), "normal(0, 1e6)")
    model = build_model(
        study, ModelSpec("io", priors=flat_priors | {"sigma": "lognormal(0, 1000)"})
    )
    baseline, treatment = study.outcome.reshape(2, 5)
    standard_error = np.sqrt((baseline.var(ddof=1) + treatment.var(ddof=1)) / 5)
    draws = sample_nodes(model, 20_000)["beta"][0, 1, :, ::4].ravel()
    assert (
        stats.kstest(
            draws, stats.t(8, treatment.mean() - baseline.mean(), standard_error).cdf
        ).pvalue
        > 0.001
    )


def test_sigma_does_not_collapse_in_saturated_model():
    study = simulate_study(StudyParameters(1, 4, 0.0, 1.0, 0.5), np.random.default_rng(2))
    sigma = sample_nodes(build_model(study, ModelSpec("sa")), 50_000)["sigma"]
    assert sigma.min() > 1e-5
    assert compute_ess_bulk(sigma) > 100_000


@pytest.mark.parametrize("name", ["sa", "io", "homogeneous"])
def test_published_models_agree_with_jags_when_sigma_is_on_its_bound(name):
    cases = 4 if name == "homogeneous" else 1
    study = simulate_study(
        StudyParameters(cases, 12, 0.3, 6.0, 2.0, 0.1, level=2.0), np.random.default_rng(4)
    )
    model = build_model(study, ModelSpec(name, True, priors={"sigma": "uniform(0.1, 5)"}))
    assert compare_engines(model, seed=1, length_factor=2)["verdict"] == SAME


@pytest.mark.parametrize(("name", "as_published"), ALL_MODELS)
def test_ranks_of_true_values_are_uniform(name, as_published):
    p_values = compute_rank_p_values(
        build_template_model(ModelSpec(name, as_published)), 150, seed=1
    )
    assert p_values.min() > 0.001 / len(p_values)


@pytest.mark.parametrize(
    ("name", "priors"),
    [
        ("sa", {"mu_intercept": "half_normal(3)", "precision_sd": "gamma(2, 8)"}),
        ("heterogeneous", {"sigma_upper": "lognormal(1, 1)", "sigma_lower": "half_normal(2)"}),
    ],
)
def test_published_models_are_calibrated_under_custom_priors(name, priors):
    p_values = compute_rank_p_values(
        build_template_model(ModelSpec(name, True, priors=priors)), 200, seed=2
    )
    assert p_values.min() > 0.001 / len(p_values)


@pytest.mark.parametrize("fault", FAULTS)
def test_calibration_detects_wrong_likelihood(fault):
    p_values = compute_rank_p_values(
        build_template_model(ModelSpec("sa")), 400, seed=1, fault=FAULTS[fault]
    )
    assert p_values.min() < 0.001 / len(p_values)
