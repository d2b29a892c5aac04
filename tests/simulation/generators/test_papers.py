import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.simulation.generators.baek2020 import baek2020, baek2020_follow_up
from bridge.simulation.generators.natesan2021 import natesan2021


def generate_data_sets(generator, count=3000, **settings):
    rng = np.random.default_rng(1)
    data_sets = [generator(rng, **settings) for _ in range(count)]
    return np.array([study.outcome for study, _ in data_sets]), [truth for _, truth in data_sets]


@given(
    length=st.integers(3, 20),
    sigma=st.floats(0.5, 5),
    es1=st.floats(-5, 5),
    es2=st.floats(-1, 1),
    es2_is_slope=st.booleans(),
)
def test_natesan2021_truths_satisfy_equations_7_and_8(length, sigma, es1, es2, es2_is_slope):
    settings = {"length": length, "sigma": sigma, "es1": es1, "es2": es2, "rho": 0.2}
    _, t = natesan2021(np.random.default_rng(0), **settings, es2_is_slope=es2_is_slope)
    middle = length + length / 2
    assert (t["beta12"] - t["beta11"]) / sigma == pytest.approx(es1, abs=1e-9)
    assert t["beta12"] + middle * t["beta22"] - t["beta11"] == pytest.approx(t["es2"], abs=1e-9)
    assert t["beta22" if es2_is_slope else "es2"] == es2


def test_natesan2021_outcome_means_equal_true_lines():
    y, (t, *_) = generate_data_sets(natesan2021, length=5, sigma=1, es1=5, es2=0.5, rho=0.0)
    treated = t["beta12"] + t["beta22"] * np.arange(1, 6)
    assert y.mean(axis=0) == pytest.approx([2] * 5 + list(treated), abs=0.07)
    assert t["level_change"] == pytest.approx(treated[0] - 2)
    assert t["mid_effect"] == pytest.approx(treated.mean() - 2)


@pytest.mark.parametrize(
    ("restart", "first_sd", "correlation"), [(True, 2, 0), (False, 2 / 0.6, 0.8)]
)
def test_natesan2021_errors_restart_or_are_stationary(restart, first_sd, correlation):
    y, _ = generate_data_sets(
        natesan2021, length=5, sigma=2, es1=1, es2=1, rho=0.8, restart=restart
    )
    assert y[:, [0, 5]].std(axis=0) == pytest.approx(first_sd, rel=0.05)
    assert np.corrcoef(y[:, 4], y[:, 5])[0, 1] == pytest.approx(correlation, abs=0.06)
    assert np.polyfit(y[:, 2], y[:, 3], 1)[0] == pytest.approx(0.8, abs=0.04)


def test_least_squares_recovers_baek2020_effects_and_variances():
    y, (t, *_) = generate_data_sets(
        baek2020, cases=4, length=20, variance="large", errors="homogeneous"
    )
    time = np.arange(20)
    x = np.column_stack([time >= 0, time >= 6, time, np.maximum(time - 6, 0)])
    solve = np.linalg.pinv(x)
    beta = y[:, :20] @ solve.T
    terms = ["intercept", "level_change", "trend", "trend_change"]
    assert beta.mean(axis=0) == pytest.approx([t[term] for term in terms], abs=0.08)
    noise = np.diag(solve @ (0.2 ** abs(time[:, None] - time) / 0.96) @ solve.T)
    assert beta.var(axis=0) - noise == pytest.approx([2, 2, 0.2, 0.2], rel=0.12)


@pytest.mark.parametrize(("errors", "sds"), [("moderate", (0.17, 0.1)), ("severe", (0.35, 0.2))])
def test_baek2020_heterogeneity_has_published_sds(errors, sds):
    _, truths = generate_data_sets(
        baek2020, 1500, cases=4, length=10, variance="small", errors=errors
    )
    sigma, rho = (np.array([t[f"{name}[2]"] for t in truths]) for name in ("sigma", "rho"))
    assert (sigma.mean(), rho.mean()) == pytest.approx((1, 0.2), abs=0.025)
    assert (sigma.std(), rho.std()) == pytest.approx(sds, rel=0.06)


@pytest.mark.parametrize(
    ("errors", "lose_rho", "expected"),
    [("moderate", False, 0.2), ("moderate", True, 0.0), ("homogeneous", True, 0.2)],
)
def test_lose_rho_affects_heterogeneous_conditions_only(errors, lose_rho, expected):
    settings = {"cases": 4, "length": 4000, "variance": "small", "errors": errors}
    y, truths = generate_data_sets(baek2020, 40, **settings, lose_rho=lose_rho)
    time = np.arange(1000)
    residual = y[:, :1000].T - np.polyval(np.polyfit(time, y[:, :1000].T, 1), time[:, None])
    autocorrelation = (residual[1:] * residual[:-1]).sum() / (residual**2).sum()
    assert autocorrelation == pytest.approx(expected, abs=0.05)
    assert truths[0]["rho"] == 0.2


def test_follow_up_has_one_case_with_16_times_variance():
    _, t = baek2020_follow_up(np.random.default_rng(3), size="8x20", odd_rho="twice")
    errors = sorted((t[f"sigma[{j}]"] ** 2, t[f"rho[{j}]"]) for j in range(1, 9))
    assert errors == [(1, 0.2)] * 7 + [(16, 0.4)]
