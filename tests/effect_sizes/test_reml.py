"""The REML between-case SMD against lmeInfo's stored output, nlme and dense formulas."""

import subprocess

import numpy as np
import pandas as pd
import pytest

import bridge


def simulate_frame(seed=0):
    """Return five cases with trends, AR(1) errors and skipped sessions."""
    rng, session = np.random.default_rng(seed), np.arange(1, 21)
    root = np.linalg.cholesky(0.4 ** np.abs(session - session[:, None]))
    parts = []
    for case, start in enumerate((5, 7, 9, 11, 13)):
        treated, elapsed = session >= start, np.maximum(session - start, 0)
        mean = rng.normal(10, 2) + 0.1 * session + 2 * treated + 0.3 * elapsed
        columns = {"session": session, "phase": 1 * treated, "elapsed": elapsed, "case": case}
        parts.append(pd.DataFrame(columns | {"outcome": mean + root @ rng.normal(size=20)}))
    return pd.concat(parts).query("session != 2 * case + 2 and session != 17")


def compute_smd(frame, **options):
    return bridge.effects(frame, **options).between_cases.iloc[0]


@pytest.mark.shared
def test_reml_equals_lmeinfo(shared):
    reference = pd.read_csv(shared / "data/reference/between_case_smd.csv").fillna({"measure": ""})
    reference = reference[reference["method"] == "g_mlm"].rename(columns={"rho": "icc"})
    actual = pd.DataFrame(
        compute_smd(
            shared / f"data/studies/{row.study}.csv",
            where={"measure": row.measure} if row.measure else None,
            reml=True,
        )
        for row in reference.itertuples()
    )
    assert len(actual) == 18
    columns = ["estimate", "se", "phi", "icc"]
    np.testing.assert_allclose(actual[columns], reference[columns], rtol=0, atol=1e-3)
    np.testing.assert_allclose(actual["df"], reference["df"], rtol=1e-3)


def test_follow_up_equals_nlme(tmp_path):
    frame = simulate_frame()
    frame.to_csv(tmp_path / "data.csv", index=False)
    code = """
        fit <- nlme::lme(outcome ~ session + phase + elapsed, read.csv("data.csv"), ~ 1 | case,
                         nlme::corAR1(form = ~ session | case))
        between <- nlme::getVarCov(fit)[1]
        cat(sum(nlme::fixef(fit) * c(0, 0, 1, 5)), between + fit$sigma^2,
            between / (between + fit$sigma^2), coef(fit$modelStruct$corStruct, FALSE))
    """
    output = subprocess.check_output(["Rscript", "-e", code], cwd=tmp_path, text=True)
    actual = compute_smd(frame, follow_up=6)[["mean_difference", "total_variance", "icc", "phi"]]
    np.testing.assert_allclose(actual.astype(float), np.array(output.split(), float), rtol=1e-3)


def test_follow_up_uncertainty_equals_dense_formulas():
    frame = simulate_frame()
    smd = compute_smd(frame, follow_up=6)
    x = np.c_[np.ones(len(frame)), frame[["session", "phase", "elapsed"]]]
    case, session = frame["case"].to_numpy(), frame["session"].to_numpy()

    def build_covariance(theta):
        lag = np.abs(session - session[:, None])
        return (case == case[:, None]) * (theta[0] + theta[1] * theta[2] ** lag)

    theta = np.array([smd.icc, 1 - smd.icc, smd.phi])
    precision = np.linalg.inv(build_covariance(theta))
    covariance = np.linalg.inv(x.T @ precision @ x)
    p = precision - precision @ x @ covariance @ x.T @ precision
    steps = 1e-6 * np.eye(3)
    terms = [p @ (build_covariance(theta + h) - build_covariance(theta - h)) / 2e-6 for h in steps]
    df = 2 / np.linalg.inv([[np.trace(a @ b) / 2 for a in terms] for b in terms])[:2, :2].sum()
    correction, contrast = 1 - 3 / (4 * df - 1), np.array([0, 0, 1, 5])
    g = correction * smd.unadjusted
    variance = correction**2 * df / (df - 2) * (contrast @ covariance @ contrast + g**2) - g**2
    np.testing.assert_allclose([smd.df, smd.estimate, smd.se], [df, g, variance**0.5], rtol=1e-6)


def test_follow_up_does_not_depend_on_units():
    frame = simulate_frame()
    moved = frame.assign(session=7 * frame["session"] + 1000, outcome=1e-6 * frame["outcome"] + 1)
    expected = compute_smd(frame, follow_up=4).estimate
    assert compute_smd(moved, follow_up=4).estimate == pytest.approx(expected, rel=1e-4)


def test_follow_up_states_its_limits():
    frame = simulate_frame()
    assert "after treatment session 16" in compute_smd(frame, follow_up=17).note
    assert "no variation" in compute_smd(frame.assign(outcome=frame["elapsed"]), follow_up=2).note
    reversal = frame.assign(phase=frame["phase"] * (frame["session"] < 18))
    assert "never return to baseline" in compute_smd(reversal, follow_up=2).note
    with pytest.raises(bridge.InputError, match="follow_up= is 0"):
        bridge.effects(frame, follow_up=0)
