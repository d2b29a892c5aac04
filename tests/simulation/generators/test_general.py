import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import InputError
from bridge.simulation.generators.general import general


def generate_studies(count, **settings):
    rng = np.random.default_rng(3)
    return [general(rng, **settings) for _ in range(count)]


def generate_outcomes(count, **settings):
    return np.array([study.outcome for study, _ in generate_studies(count, **settings)])


def test_mean_is_piecewise_linear_in_units_of_sigma():
    settings = {"effect": 1.5, "trend": 0.25, "trend_change": -0.5, "level": 10, "sigma": 2}
    mean = generate_outcomes(4000, baseline=3, treatment=3, **settings).mean(axis=0)
    assert mean == pytest.approx([10, 10.5, 11, 14.5, 14, 13.5], abs=0.12)


def test_truths_include_derived_parameters():
    [(_, truth)] = generate_studies(
        1, baseline=3, treatment=5, effect=1.5, trend_change=0.5, sigma=2, rho=0.6
    )
    assert truth["level_change"] == 3
    assert truth["mid_effect"] == 3 + 1 * 2
    assert truth["level_change_std"] == pytest.approx(1.5 * 0.8)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [1, 1, 1, 1]),
        ({"delay": 2}, [0, 0, 1, 1]),
        ({"onset": "gradual", "time_constant": 2}, 1 - np.exp(-np.arange(1, 5) / 2)),
        ({"onset": "gradual", "delay": 1}, 1 - np.exp(-np.arange(4) / 3)),
    ],
)
@pytest.mark.parametrize("cases", [1, 3])
def test_onset_shapes_the_mean_and_the_true_effects(settings, weights, cases):
    settings = settings | {"effect": 800, "trend_change": 100, "trend": 50, "cases": cases}
    [(study, truth)] = generate_studies(1, baseline=2, treatment=4, **settings)
    effects = (800 + 100 * np.arange(4)) * weights
    assert study.outcome[:6] - 50 * np.arange(6) == pytest.approx([0, 0, *effects], abs=4)
    assert truth["level_change"] == truth["level_change_std"] == pytest.approx(effects[0])
    assert truth["mean_effect"] == pytest.approx(effects.mean())
    assert truth["full_level_change"] == 800
    if cases > 1:
        assert truth["between_case_smd"] == pytest.approx(effects.mean())


def test_delay_applies_to_each_phase_of_a_reversal():
    [(study, truth)] = generate_studies(
        1, baseline=3, treatment=3, reversals=1, effect=900, delay=1
    )
    assert (study.outcome / 900).round().tolist() == [0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1]
    assert [truth[f"phase_change:{n}"] for n in "123"] == pytest.approx([600, -300, 300])


def test_delay_of_a_whole_phase_is_rejected():
    with pytest.raises(InputError, match="delay is 4; it must be less than treatment"):
        generate_studies(1, baseline=3, treatment=4, delay=4)


@pytest.mark.parametrize(("restart", "expected"), [(False, 0.8), (True, 0)])
def test_restart_removes_correlation_between_phases_only(restart, expected):
    outcomes = generate_outcomes(2000, baseline=2, treatment=2, rho=0.8, restart=restart)
    assert np.diag(np.corrcoef(outcomes.T), 1) == pytest.approx([0.8, expected, 0.8], abs=0.07)
    assert outcomes.std(axis=0) == pytest.approx([1 / 0.6] * 4, rel=0.06)


def test_case_effects_have_requested_mean_and_sd():
    data_sets = generate_studies(
        1000, baseline=4, treatment=4, cases=3, effect=2, sd_effect=0.5, sigma_ratio=4
    )
    effects = np.array([[t[f"level_change[{j}]"] for j in "123"] for _, t in data_sets])
    assert (effects.mean(), effects.std()) == pytest.approx((2, 0.5), abs=0.03)
    assert {t["level_change"] for _, t in data_sets} == {2}
    assert sorted(data_sets[0][1][f"sigma[{j}]"] for j in "123") == pytest.approx([0.5, 1, 2])
    scaled = [s.outcome[:4] / t["sigma[1]"] for s, t in data_sets]
    assert np.std(scaled) == pytest.approx(1, abs=0.04)


def test_treatment_sigma_scales_error_sd():
    sd = generate_outcomes(3000, baseline=1, treatment=1, treatment_sigma=3).std(axis=0)
    assert sd == pytest.approx([1, 3], rel=0.05)


@pytest.mark.parametrize(
    ("settings", "design", "conditions"),
    [
        ({"cases": 2, "stagger": 1}, "multiple-baseline", "AABB" + "AAABB"),
        ({"reversals": 1}, "reversal", "AABBAABB"),
        ({"treatments": 2}, "several-treatments", "AABBCC"),
        ({"treatments": 2, "design": "alternating-treatments"}, "alternating-treatments", "AABCCB"),
        ({"treatments": 3, "design": "changing-criterion"}, "changing-criterion", "AABBCCDD"),
    ],
)
def test_each_design_has_expected_conditions(settings, design, conditions):
    [(study, truth)] = generate_studies(1, baseline=2, treatment=2, effect=1.5, **settings)
    assert study.design == design
    assert "".join(study.conditions[c] for c in study.condition) == conditions
    assert truth.get("level_change:C", 3) == 3


@pytest.mark.parametrize(
    ("family", "level", "means", "variance"),
    [
        ("poisson", 5, [5, 10], 5),
        ("negative-binomial", 5, [5, 10], 5 + (0.4 * 5) ** 2),
        ("binomial", 0.2, [4, 20 / 3], 20 * 0.2 * 0.8),
    ],
)
def test_count_outcomes_have_family_moments(family, level, means, variance):
    counts = generate_outcomes(
        4000, baseline=1, treatment=1, family=family, level=level, effect=np.log(2), sigma=1e-6
    )
    assert counts.mean(axis=0) == pytest.approx(means, rel=0.03)
    assert counts[:, 0].var() == pytest.approx(variance, rel=0.1)


@given(st.integers(1, 4), st.integers(0, 3), st.integers(0, 2), st.floats(-0.99, 0.99))
def test_any_design_has_finite_outcomes_and_truths(cases, stagger, reversals, rho):
    sizes = {"cases": cases, "stagger": stagger, "reversals": reversals}
    [(study, truth)] = generate_studies(1, baseline=3, treatment=4, rho=rho, sd_rho=0.3, **sizes)
    assert len(study.outcome) == cases * 7 * (reversals + 1) + stagger * sum(range(cases))
    assert np.isfinite([*study.outcome, *truth.values()]).all()


def test_design_above_session_limit_is_rejected():
    with pytest.raises(InputError, match="the limit is 100,000"):
        generate_studies(1, baseline=10_000, treatment=10_000, cases=1000)


@given(st.integers(2, 9), st.floats(-0.9, 0.9), st.floats(0.1, 10))
def test_homogeneous_errors_have_exactly_zero_sds(cases, rho, sigma):
    [(_, truth)] = generate_studies(1, baseline=3, treatment=3, cases=cases, rho=rho, sigma=sigma)
    assert (truth["sd_log_sigma"], truth["sd_z_rho"]) == (0, 0)
