import numpy as np
import pytest

from bridge import read_study
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec


def derive_single_draw(frame, spec, **nodes):
    model = build_model(read_study(frame), spec)
    one_draw = {name: np.array(value, float)[..., None, None] for name, value in nodes.items()}
    return {name: value.item() for name, value in derive_parameters(model, one_draw).items()}


def test_effects_are_standardised_by_stationary_sd(series):
    derived = derive_single_draw(
        series(Ana="AAABBBBB"), ModelSpec("sa"), beta=[[9, 1, 5, 2]], sigma=[4], rho=[0.6]
    )
    assert derived["mid_effect"] == 5 + 2 * 2
    assert derived["level_change_std"] == pytest.approx(1.0)
    assert derived["mid_effect_std"] == pytest.approx(1.8)


def test_natesan_effects_match_equations_7_and_8(series):
    spec = ModelSpec("si", as_published=True)
    derived = derive_single_draw(series(Ana="AAAABBBBBB"), spec, beta=[[2, 0.5, 8, 1.5]], sigma=[2])
    assert derived["es1"] == 3
    assert derived["es2"] == (8 + 7 * 1.5) - (2 + 7 * 0.5)
    assert derived["level_change"] == (8 + 1.5 * 1) - (2 + 0.5 * 5)


def test_untreated_case_is_excluded_from_average_effect(series):
    frame = series(Ana="AAABBB", Ben="AAAAAA")
    derived = derive_single_draw(frame, ModelSpec("io"), beta=[[1, 4], [3, 100]], sigma=[1, 3])
    assert "level_change[Ben]" not in derived
    assert (derived["level_change"], derived["intercept"], derived["sigma"]) == (4, 2, 2)


def test_between_case_smd_includes_between_case_variance(series):
    nodes = {"beta": np.zeros((2, 4)), "theta": [0, 0, 26, 0], "tau": [12, 1, 1, 1]}
    frame = series(Ana="AAABBB", Ben="AAAABB")
    derived = derive_single_draw(frame, ModelSpec("homogeneous"), **nodes, sigma=4, rho=0.6)
    assert derived["between_case_smd"] == pytest.approx(2.0)
    assert "sigma[Ana]" not in derived


def test_later_treatment_has_contrast_and_counts_have_ratios(series):
    frame = series(Ana="AAABBBCCC").round()
    derived = derive_single_draw(
        frame, ModelSpec("io", family="poisson"), beta=[[1, 0.5, 2]], sigma=[1]
    )
    assert derived["contrast:C"] == 1.5
    assert derived["level_change_rate_ratio:C"] == pytest.approx(np.exp(2))
