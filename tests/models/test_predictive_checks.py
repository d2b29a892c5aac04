import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.data.study import Study
from bridge.models.model import build_model
from bridge.models.model_space import Onset
from bridge.models.predictive_checks import (
    compute_fitted_lines,
    compute_residual_autocorrelation,
    simulate_replicates,
)
from bridge.models.spec import ModelSpec


def make_single_case_study(sessions, outcome=None, size=None, treated_from=4):
    session = np.asarray(sessions, dtype=float)
    condition = (np.arange(len(session)) >= treated_from).astype(np.int64)
    outcome = np.arange(len(session)) % 3.0 if outcome is None else np.asarray(outcome, dtype=float)
    return Study(("a",), ("A", "B"), condition * 0, session, condition, outcome, size=size)


def make_constant_nodes(beta, **errors):
    """Return nodes whose 1,000 draws are all equal."""
    values = {"beta": [beta]} | {name: [value] for name, value in errors.items()}
    return {name: np.multiply.outer(value, np.ones((2, 500))) for name, value in values.items()}


def simulate_many_outcomes(model, nodes):
    return np.concatenate([simulate_replicates(model, nodes, seed).outcomes for seed in range(40)])


def test_projected_baseline_extends_baseline_trend():
    model = build_model(make_single_case_study(range(1, 9)), ModelSpec("si"))
    lines = compute_fitted_lines(model, make_constant_nodes([10, 1, 5, 2], sigma=1))
    assert lines.fitted.tolist() == [10, 11, 12, 13, 19, 22, 25, 28]
    assert lines.baseline.tolist() == [list(range(10, 18))] * 3


def test_natesan_projected_baseline_extends_first_phase_line():
    model = build_model(make_single_case_study(range(1, 9)), ModelSpec("si", as_published=True))
    lines = compute_fitted_lines(model, make_constant_nodes([10, 1, 30, 0], sigma=1))
    assert lines.fitted.tolist() == [11, 12, 13, 14, 30, 30, 30, 30]
    assert lines.baseline[1].tolist() == list(range(11, 19))


def test_band_equals_effect_interval_regardless_of_intercept_uncertainty():
    nodes = make_constant_nodes([0.0, 0.0], sigma=1)
    nodes["beta"][0, 0] = np.linspace(-500, 500, 1000).reshape(2, 500)
    nodes["beta"][0, 1] = np.linspace(0, 10, 1000).reshape(2, 500)
    lines = compute_fitted_lines(
        build_model(make_single_case_study(range(8)), ModelSpec("io")), nodes
    )
    assert lines.fitted[-1] - lines.baseline[:, -1] == pytest.approx([9.75, 5, 0.25])


@pytest.mark.parametrize("rho", [-0.6, 0.7])
def test_replicates_have_stationary_covariance_across_gaps(rho):
    sessions = np.array([1, 2, 3, 6, 7, 8, 10, 11])
    model = build_model(make_single_case_study(sessions), ModelSpec("ns"))
    outcomes = simulate_many_outcomes(model, make_constant_nodes([3, 2], sigma=2, rho=rho))
    expected = 4 / (1 - rho**2) * rho ** np.abs(np.subtract.outer(sessions, sessions))
    assert outcomes.mean(axis=0) == pytest.approx([3] * 4 + [5] * 4, abs=0.07)
    assert np.cov(outcomes.T) == pytest.approx(expected, abs=0.25)


def test_natesan_errors_restart_in_each_phase():
    model = build_model(make_single_case_study(range(8)), ModelSpec("ns", as_published=True))
    covariance = np.cov(
        simulate_many_outcomes(model, make_constant_nodes([0, 0], sigma=1, rho=0.8)).T
    )
    assert covariance[4, 3:6] == pytest.approx([0, 1, 0.8], abs=0.04)


@given(st.floats(-0.95, 0.95), st.lists(st.integers(0, 11), max_size=3))
def test_whitened_residuals_match_cholesky_factor(rho, missing):
    outcome = np.random.default_rng(0).normal(size=12)
    outcome[missing] = np.nan
    model = build_model(make_single_case_study(range(12), outcome), ModelSpec("ns"))
    observed_rows = np.flatnonzero(~np.isnan(outcome))
    covariance = 4 / (1 - rho**2) * rho ** np.abs(np.subtract.outer(observed_rows, observed_rows))
    expected = np.linalg.solve(
        np.linalg.cholesky(covariance), outcome[observed_rows] - 1 - (observed_rows >= 4)
    )
    actual = simulate_replicates(model, make_constant_nodes([1, 1], sigma=2, rho=rho)).residuals[0]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(("family", "dispersion"), [("poisson", 0), ("negative-binomial", 0.5)])
def test_count_replicates_have_lognormal_mixture_moments(family, dispersion):
    model = build_model(
        make_single_case_study(range(8), size=np.full(8, 2.0)), ModelSpec("ns", family=family)
    )
    nodes = make_constant_nodes([1, 0], sigma=0.4, rho=0.6, dispersion=dispersion)
    latent = 0.4**2 / (1 - 0.6**2)
    mean = 2 * np.exp(1 + latent / 2)
    variance = mean + mean**2 * ((1 + dispersion**2) * np.exp(latent) - 1)
    outcomes = simulate_many_outcomes(model, nodes)
    assert outcomes.mean() == pytest.approx(mean, rel=0.02)
    assert outcomes.var() == pytest.approx(variance, rel=0.05)
    expected = (model.study.outcome - mean) / np.sqrt(variance)
    assert simulate_replicates(model, nodes).residuals[0] == pytest.approx(expected, rel=1e-3)


def test_binomial_replicates_are_within_trials_and_have_unit_residuals():
    trials = np.arange(5.0, 25.0)
    model = build_model(
        make_single_case_study(range(20), size=trials), ModelSpec("io", family="binomial")
    )
    replicated = simulate_replicates(model, make_constant_nodes([-1, 2], sigma=0.8))
    assert np.all((replicated.outcomes >= 0) & (replicated.outcomes <= trials))
    assert replicated.replicated_residuals.mean() == pytest.approx(0, abs=0.03)
    assert replicated.replicated_residuals.std() == pytest.approx(1, abs=0.03)


def test_residual_autocorrelation_matches_r_acf():
    # acf(c(2, 4, 1, 5, 7, 3, 8, 6), lag.max = 3)
    series = np.array([[2.0, 4, 1, 5, 7, 3, 8, 6]])
    actual = compute_residual_autocorrelation(
        build_model(make_single_case_study(range(8)), ModelSpec("io")), series, 3
    )
    assert actual[0] == pytest.approx([-0.029761905, 0.130952381, 0.196428571])


def test_residual_autocorrelation_skips_pairs_across_gaps_and_cases():
    case, session = np.repeat([0, 1], 4), np.array([1.0, 2, 5, 6, 1, 2, 3, 4])
    study = Study(("a", "b"), ("A", "B"), case, session, np.tile([0, 0, 1, 1], 2), session)
    residuals = np.array([[0.0, 1, -1, 1, -1, 0, 0, 0]])
    actual = compute_residual_autocorrelation(build_model(study, ModelSpec("io")), residuals, 1)
    assert actual[0] == pytest.approx([-1 / 4])


def make_averaged_nodes(model, beta, onset, **errors):
    onset_index = model.space.onsets.index(onset) + 1
    defaults = {"sigma": 1, "rho": 0, "sigma_ratio": [1], "restart": 0}
    return make_constant_nodes(beta, onset_index=onset_index, **defaults | errors)


def test_fitted_line_averages_each_draws_onset():
    model = build_model(make_single_case_study(range(8)), ModelSpec("averaged"))
    nodes = make_averaged_nodes(model, [10, 1, 6, 0], Onset(delay=2))
    nodes["onset_index"][0, 0] = 1
    lines = compute_fitted_lines(model, nodes)
    assert lines.fitted == pytest.approx([10, 11, 12, 13, 17, 18, 22, 23])
    assert lines.baseline[1] == pytest.approx(range(10, 18))


@pytest.mark.parametrize("restart", [0, 1])
def test_replicates_follow_onset_sigma_ratio_and_restart(restart):
    model = build_model(make_single_case_study(range(8)), ModelSpec("averaged"))
    errors = {"sigma": 0.8, "rho": 0.6, "sigma_ratio": [0.5], "restart": restart}
    nodes = make_averaged_nodes(model, [0, 0, 6, 0], Onset(delay=1), **errors)
    session, sd = np.arange(8), np.repeat([1, 0.5], 4)
    expected = np.outer(sd, sd) * 0.6 ** np.abs(np.subtract.outer(session, session))
    if restart:
        expected *= np.equal.outer(sd, sd)
    outcomes, line = simulate_many_outcomes(model, nodes), 6.0 * (session >= 5)
    assert outcomes.mean(axis=0) == pytest.approx(line, abs=0.03)
    assert np.cov(outcomes.T) == pytest.approx(expected, abs=0.03)
    whitened = np.linalg.solve(np.linalg.cholesky(expected), model.study.outcome - line)
    assert simulate_replicates(model, nodes).residuals[0] == pytest.approx(whitened)
