"""The default fit's statements about simulated studies whose true effects are known."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.results.estimates import build_onset_table

STUDIES = Path(__file__).parent / "studies"


@cache
def fit_study(name, model=None):
    return bridge.fit(STUDIES / f"{name}.csv", model=model, engine="native", seed=1)


def test_noisy_baseline_without_effect_has_no_clear_effect_or_onset():
    fit = fit_study("null_noisy_baseline")
    assert "not clearly different" in fit.sentence.split("At the start")[0]
    assert "immediate" not in fit.sentence
    assert build_onset_table(fit, fit.model).empty


def test_gradual_rise_is_clear_and_curve_follows_data():
    fit = fit_study("gradual")
    headline, rest = fit.sentence.split("At the start")
    assert "higher than the projected baseline" in headline
    assert "immediate" in rest
    assert fit.effects["parameter"][0] == "mean_effect"
    lines = (line for line in fit.figure().axes[0].lines if line.get_gid() == "fitted")
    fitted = np.concatenate([line.get_ydata()[:-1] for line in lines])
    assert fitted == pytest.approx(fit.model.study.outcome, abs=15)


def test_delayed_rise_is_clear_and_begins_at_fifth_session():
    fit = fit_study("mb_delayed")
    assert "higher than the projected baseline" in fit.sentence.split("At the start")[0]
    assert "probably delayed" in fit.sentence
    assert "began at session 5 of “B”" in fit.sentence
    assert "decrease" not in fit.sentence
    level_change = fit.effects.set_index("parameter").loc["level_change"]
    assert level_change["p_positive"] + level_change["p_negative"] < 0.05
    assert build_onset_table(fit, fit.model)["p_session_5"].item() > 0.95
    assert not any("model" in caution for caution in fit.cautions)


def test_growing_effect_has_large_between_case_smd():
    fit = fit_study("mb_gradual")
    assert fit.summary["q2.5"]["between_case_smd"] > 1
    assert "During “B” it rose" in fit.sentence


@pytest.mark.parametrize("model", [None, "averaged"])
def test_outcome_that_never_reverses_is_not_reported_as_effect(model):
    fit = fit_study("abab_no_reversal", model)
    assert "rose once and did not return" in fit.sentence
    assert "higher than" not in fit.sentence
    steps = fit.summary["mean"][[f"phase_change:{number}" for number in (1, 2, 3)]]
    assert steps.tolist() == pytest.approx([30, 0, 0], abs=3)


@pytest.mark.parametrize("name", ["gradual", "mb_delayed", "abab_no_reversal"])
def test_straight_line_is_blamed_instead_of_normal_distribution(name):
    cautions = fit_study(name, "sa").cautions
    assert cautions[0].startswith("The fitted line has the wrong shape")
    assert "The default model" in cautions[0]
    assert not any("does not suit" in caution for caution in cautions)


def fit_natively(**phases_and_outcomes):
    rows = [
        (case, session, phase, outcome)
        for case, (phases, outcomes) in phases_and_outcomes.items()
        for session, (phase, outcome) in enumerate(zip(phases, outcomes, strict=True), 1)
    ]
    frame = pd.DataFrame(rows, columns=["case", "session", "phase", "outcome"])
    return bridge.fit(frame, model="averaged", engine="native", samples=500, seed=1)


def test_constant_baseline_is_no_unit_for_the_effect():
    sentence = fit_natively(
        Ana=("A" * 8 + "B" * 8, [0] * 8 + [9, 12, 8, 11, 10, 13, 9, 10])
    ).sentence
    assert "higher than" in sentence and "SDs" not in sentence


def test_reversal_of_one_case_is_judged_without_the_trend_of_another():
    noise = np.random.default_rng(1).normal(size=24)
    rise = 30 * (np.arange(24) >= 6) + noise
    fall = 5 * (np.arange(24) >= 12) - 4 * np.arange(24) + noise[::-1]
    fit = fit_natively(Ana=("AAAAAABBBBBB" * 2, rise), Ben=("A" * 12 + "B" * 12, fall))
    assert "did not return" in fit.sentence


def test_reversal_with_too_many_phases_to_compare_has_a_caution():
    outcomes = np.tile([0, 0, 0, 0, 9, 9, 9, 9], 8) + np.random.default_rng(1).normal(size=64)
    fit = fit_natively(Ana=("AAAABBBB" * 8, outcomes))
    assert any("repeated phases" in caution for caution in fit.cautions)
