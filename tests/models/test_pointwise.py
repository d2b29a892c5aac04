from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import bridge
from bridge.models.model import build_model
from bridge.models.pointwise import compute_log_likelihood, simulate_predictive_outcomes
from bridge.models.spec import PAPER_MODELS, ModelSpec


def build_nodes(model, sigma, rho, draw_count=1, **values):
    """Return draws that are all equal, with the line at a constant `level`."""
    values = {"sigma": sigma, "rho": rho, "dispersion": 0.5, "sigma_ratio": 2.0} | values
    nodes = {
        name: np.full((*shape, 1, draw_count), float(values.get(name, 1)))
        for name, shape in model.node_shapes.items()
    }
    nodes["beta"][:] = 0
    nodes["beta"][:, 0] = values["level"]
    return nodes


def build_covariance(sessions, is_treated, sigma, rho, ratio=1.0, restarts=False):
    factors = np.where(is_treated, ratio, 1.0)
    correlation = rho ** np.abs(sessions[:, None] - sessions)
    if restarts:
        correlation = correlation * (is_treated[:, None] == is_treated)
    return np.outer(factors, factors) * correlation * sigma**2 / (1 - rho**2)


@pytest.mark.parametrize(
    ("name", "restart"),
    [*((name, 0) for name in PAPER_MODELS), ("averaged", 1), ("averaged-two-level", 0)],
)
def test_normal_term_is_joint_density_over_density_of_other_observations(series, name, restart):
    study = bridge.read_study(series(Ana="AAA.ABBB..BB", Ben="AAAAABBBB", Cy="AAAAAABBB"))
    model = build_model(study, ModelSpec(name))
    rho = 0.6 * model.spec.structure.is_autocorrelated
    actual = compute_log_likelihood(model, build_nodes(model, 2, rho, level=22, restart=restart))
    expected = []
    for rows in model.design_matrix.split_rows_by_case(study).values():
        ratio, errors = 2.0 if model.space else 1.0, study.outcome[rows] - 22
        is_treated = study.condition[rows] > 0
        covariance = build_covariance(study.session[rows], is_treated, 2, rho, ratio, restart)
        joint = stats.multivariate_normal.logpdf(errors, cov=covariance)
        for is_other in ~np.eye(len(rows), dtype=bool):
            others = covariance[np.ix_(is_other, is_other)]
            expected.append(joint - stats.multivariate_normal.logpdf(errors[is_other], cov=others))
    np.testing.assert_allclose(actual[0, 0], expected, rtol=1e-9)


def integrate_on_grid(compute_mass, outcomes, sigma, rho):
    """Return log p(y[i] | the others) by the forward algorithm, on a fine grid of the error."""
    sd = sigma / np.sqrt(1 - rho**2)
    grid = np.linspace(-7 * sd, 7 * sd, 801)
    transition = stats.norm.pdf(grid, rho * grid[:, None], sigma) * (grid[1] - grid[0])

    likelihoods = compute_mass(np.array(outcomes)[:, None], grid)

    def compute_log_probability(omitted_index):
        masses = stats.norm.pdf(grid, 0, sd) * (grid[1] - grid[0])
        for index, likelihood in enumerate(likelihoods):
            masses = (masses if index == omitted_index else masses * likelihood) @ transition
        return np.log(masses.sum())

    joint = compute_log_probability(None)
    return [joint - compute_log_probability(i) for i in range(len(outcomes))]


MASS_FUNCTIONS = {
    "poisson": lambda y, link: stats.poisson.pmf(y, np.exp(link)),
    "negative-binomial": lambda y, link: stats.nbinom.pmf(y, 4, 4 / (4 + np.exp(link))),
    "binomial": lambda y, link: stats.binom.pmf(y, 20, special.expit(link)),
}


@pytest.mark.parametrize(("sigma", "rho"), [(0.3, 0.0), (0.5, 0.9), (1.5, -0.5), (0.2, 0.98)])
@pytest.mark.parametrize(
    ("family", "level", "outcomes"),
    [
        ("poisson", 0.5, [6, 3, 9, 0, 0, 0, 1, 0]),
        ("poisson", 6.0, [380, 520, 610, 300, 290, 410, 700, 450]),
        ("negative-binomial", 1.0, [6, 3, 15, 0, 2, 0, 1, 0]),
        ("binomial", 1.0, [6, 11, 9, 20, 20, 19, 20, 20]),
    ],
)
def test_count_term_matches_grid_integration(series, family, level, outcomes, sigma, rho):
    study = bridge.read_study(series(Ana="AAAABBBB").assign(outcome=outcomes))
    study = replace(study, size=np.full(8, 20.0)) if family == "binomial" else study
    model = build_model(study, ModelSpec("ns", family=family))
    actual = compute_log_likelihood(model, build_nodes(model, sigma, rho, level=level))
    expected = integrate_on_grid(
        lambda y, error: MASS_FUNCTIONS[family](y, level + error), outcomes, sigma, rho
    )
    np.testing.assert_allclose(actual[0, 0], expected, atol=0.02 if rho else 1e-4)


@pytest.mark.parametrize("family", ["poisson", "negative-binomial"])
def test_count_term_is_accurate_for_outcomes_from_model(series, family):
    study = bridge.read_study(series(Ana="AAAAAABBBBBB").round())
    model = build_model(study, ModelSpec("ns", family=family))
    nodes = build_nodes(model, 0.5, 0.7, level=0.5)
    for seed in range(3):
        outcomes = simulate_predictive_outcomes(model, nodes, seed)[0, 0]
        expected = integrate_on_grid(
            lambda y, error: MASS_FUNCTIONS[family](y, 0.5 + error), outcomes, 0.5, 0.7
        )
        actual = compute_log_likelihood(model.with_outcome(outcomes), nodes)
        np.testing.assert_allclose(actual[0, 0], expected, atol=0.02)


def test_replicates_have_covariance_of_model(series):
    study = bridge.read_study(series(Ana="AAA.ABBBB"))
    model = build_model(study, ModelSpec("averaged"))
    nodes = build_nodes(model, 1, 0.6, 40_000, level=22, restart=0)
    outcomes = simulate_predictive_outcomes(model, nodes)[0]
    rows = model.design_matrix.observed_rows
    expected = build_covariance(study.session[rows], study.condition[rows] > 0, 1, 0.6, 2.0)
    np.testing.assert_allclose(np.cov(outcomes.T), expected, atol=0.2)
    np.testing.assert_allclose(outcomes.mean(axis=0), 22, atol=0.06)
