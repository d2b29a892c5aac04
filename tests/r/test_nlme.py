"""nlme's estimates against the restricted likelihood, maximised here from its formula."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from bridge.data.read import read_study
from bridge.data.study import Study
from bridge.models.model import build_model
from bridge.models.spec import ModelSpec
from bridge.r.nlme import fit_reml


def simulate_study(case_count, rho=-0.5):
    """Sessions 5 and 6 are skipped, and one outcome of each case is missing."""
    rng, session = np.random.default_rng(1), np.delete(np.arange(1.0, 27), [4, 5])
    errors = np.linalg.cholesky(rho ** np.abs(session - session[:, None]))
    treated = (session > 12).astype(np.int64)
    terms = np.column_stack([session**0, session, treated, treated * (session - 13)])
    y = np.array(
        [
            terms @ rng.normal(3, [4, 1, 4, 1]) + errors @ rng.normal(size=24) * 2
            for _ in range(case_count)
        ]
    )
    y[:, 15] = np.nan
    case = np.repeat(np.arange(case_count), 24)
    labels = tuple("ABCDEF"[:case_count])
    return Study(
        labels,
        ("A", "B"),
        case,
        np.tile(session, case_count),
        np.tile(treated, case_count),
        y.ravel(),
    )


def evaluate_restricted_deviance(x, y, v):
    weighted = np.linalg.solve(v, x).T
    beta = np.linalg.solve(weighted @ x, weighted @ y)
    quadratic_form = (y - x @ beta) @ np.linalg.solve(v, y - x @ beta)
    return np.linalg.slogdet(v)[1] + np.linalg.slogdet(weighted @ x)[1] + quadratic_form, beta


def maximise_reml(model, rows, is_two_level):
    x, y = model.design_matrix.values[rows], model.study.outcome[rows]
    time, case = model.study.session[rows], model.study.case[rows]

    def compute_deviance(theta):
        sigma, rho, between = np.exp(theta[0]), np.tanh(theta[1]), np.exp(theta[2:])
        v = sigma**2 / (1 - rho**2) * rho ** np.abs(time - time[:, None])
        v = (v + ((x * between**2) @ x.T if is_two_level else 0)) * (case == case[:, None])
        total, beta = evaluate_restricted_deviance(x, y, v)
        return total, [*beta, sigma, rho, *between]

    optimum = minimize(
        lambda theta: compute_deviance(theta)[0], np.zeros(6 if is_two_level else 2), tol=1e-6
    )
    return compute_deviance(optimum.x)[1]


def test_single_case_model_matches_reml_per_case():
    model = build_model(simulate_study(2), ModelSpec("sa"))
    rows = model.design_matrix.observed_rows[
        model.study.case[model.design_matrix.observed_rows] == 1
    ]
    names = [f"{name}[B]" for name in (*model.design_matrix.term_names, "sigma", "rho")]
    actual = fit_reml(model).table.loc[names, "reml"]
    np.testing.assert_allclose(actual, maximise_reml(model, rows, is_two_level=False), rtol=1e-3)


def test_two_level_model_matches_reml():
    model = build_model(simulate_study(5), ModelSpec("homogeneous"))
    actual = fit_reml(model).table["reml"]
    assert list(actual.index[4:7]) == ["sigma", "rho", "sd_intercept"]
    np.testing.assert_allclose(
        actual, maximise_reml(model, model.design_matrix.observed_rows, True), rtol=2e-3
    )


def test_heterogeneous_model_estimates_sigma_per_case():
    study = simulate_study(4)
    noise = np.random.default_rng(2).normal(size=96) * 20 * (study.case == 2)
    model = build_model(replace(study, outcome=study.outcome + noise), ModelSpec("heterogeneous"))
    sigma = fit_reml(model).table["reml"].filter(like="sigma[")
    assert sigma["sigma[C]"] > 5 * sigma.drop("sigma[C]").max()


def test_three_level_model_with_predictors_matches_reml():
    rng = np.random.default_rng(3)
    case, session = np.divmod(np.arange(180), 10)
    cluster, treated = case // 3, 1 * (session > 2 + case % 3)
    age, sleep = rng.uniform(6, 12, 18)[case], rng.normal(size=180)
    sign = np.where(case % 4, 1, -1)
    z = np.c_[np.ones(180), sign * treated, sign * (sleep - sleep.mean())]
    x = np.c_[z, z[:, :2] * (age - age.mean())[:, None]]
    deviations = rng.normal(0, 3, (6, 3))[cluster] + rng.normal(0, 2, (18, 3))[case]
    y = x @ [20, 5, 1, 0.5, 1] + (z * deviations).sum(axis=1) + rng.normal(size=180)
    columns = {"site": cluster, "case": case, "session": session, "phase": treated, "outcome": y}
    frame = pd.DataFrame(columns | {"age": age, "sleep": sleep, "better": sign})
    study = read_study(frame, moderator="age", covariate="sleep", direction="better")
    actual = fit_reml(build_model(study, ModelSpec("homogeneous", no_trend=True))).table["reml"]

    def compute_deviance(theta):
        sigma, rho, sds = np.exp(theta[0]), np.tanh(theta[1]), np.exp(theta[2:])
        errors = sigma**2 / (1 - rho**2) * rho ** np.abs(session - session[:, None])
        v = (errors + (z * sds[:3] ** 2) @ z.T) * (case == case[:, None])
        v += (z * sds[3:] ** 2) @ z.T * (cluster == cluster[:, None])
        total, beta = evaluate_restricted_deviance(x, y, v)
        return total, [*beta, sigma, rho, *sds]

    optimum = minimize(lambda theta: compute_deviance(theta)[0], np.zeros(8), tol=1e-4)
    terms = "intercept", "level_change", "covariate:sleep"
    names = [*terms, "intercept_by:age", "level_change_by:age", "sigma", "rho"]
    names += [f"{prefix}_{term}" for prefix in ("sd", "sd_cluster") for term in terms]
    assert list(actual.index) == names
    np.testing.assert_allclose(actual, compute_deviance(optimum.x)[1], rtol=2e-3, atol=1e-3)
