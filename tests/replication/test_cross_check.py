import numpy as np
import pandas as pd
import pytest

from bridge.replication.cross_check import compare_engines, draw_stratified_sample
from bridge.replication.paper import load_paper
from bridge.replication.runner import build_config


def load_conditions(paper):
    return pd.DataFrame(
        build_config(load_paper(paper), None, 0, "native", None).main_study.conditions
    )


def test_stratified_sample_balances_levels_and_pairs():
    grid = load_conditions("natesan2021")
    chosen = grid.loc[[condition for condition, _ in draw_stratified_sample(grid, 96)]]
    for name in grid:
        assert (
            chosen[name].value_counts().tolist()
            == [96 // grid[name].nunique()] * grid[name].nunique()
        )
        for other in grid.columns.drop(name):
            assert pd.crosstab(chosen[name], chosen[other]).min(axis=None) >= 3


def test_stratified_sample_is_nested_and_cycles_over_conditions():
    grid = load_conditions("baek2020")
    sample = draw_stratified_sample(grid, 48)
    assert sample[:5] == draw_stratified_sample(grid, 5)
    assert sorted(sample[:24]) == [(condition, 1) for condition in range(24)]
    assert sorted(sample[24:]) == [(condition, 2) for condition in range(24)]


def simulate_estimates(seed, mcse, shift=0.0, scale=1.0):
    """Estimates of 60 standard normal posteriors, with their Monte Carlo noise."""
    noise = np.random.default_rng(seed).normal(0, mcse, (3, 60))
    return pd.DataFrame(
        {
            "condition": range(60),
            "replication": 1,
            "model": "sa",
            "parameter": "rho",
            "mean": noise[0] + shift,
            "mcse": mcse,
            "sd": 1.0,
            "lower": -1.96 * scale + 2.7 * noise[1],
            "upper": 1.96 * scale + 2.7 * noise[2],
        }
    )


@pytest.mark.parametrize(
    ("perturbation", "agree"),
    [
        ({}, True),
        ({"shift": 0.3 * (np.arange(60) == 7)}, False),
        ({"scale": 1.1}, False),
        ({"shift": np.nan}, False),
    ],
)
def test_compare_engines_accepts_noise_and_rejects_shift_or_scale(perturbation, agree):
    jags = simulate_estimates(1, 0.005)
    check = compare_engines(simulate_estimates(2, 0.03, **perturbation), jags, jags)
    assert check.engines_agree is agree
    assert check.data_set_count == 60


def test_missing_fit_counts_as_disagreement():
    jags = simulate_estimates(1, 0.005)
    assert not compare_engines(simulate_estimates(2, 0.03).iloc[1:], jags, jags).engines_agree
