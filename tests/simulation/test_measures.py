import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.simulation.measures import (
    MEASURES,
    compute_cumulative_measures,
    compute_measures,
    pool_cases,
)


def build_estimates(mean, truth=2.0, half_width=1.0, **columns):
    mean = np.asarray(mean, dtype=float)
    keys = {"condition": 0, "replication": np.arange(1, len(mean) + 1), "model": "m"}
    values = {
        "truth": truth,
        "mean": mean,
        "sd": half_width / 2,
        "lower": mean - half_width,
        "upper": mean + half_width,
    }
    return pd.DataFrame(keys | {"parameter": "p"} | values | columns)


def test_measures_equal_closed_form():
    row = compute_measures(build_estimates([0.5, 2.0, 2.5, 5.0])).iloc[0]
    expected = {"n": 4, "bias": 0.5, "relative_bias": 0.25, "rmse": (11.5 / 4) ** 0.5}
    expected |= {"coverage": 0.5, "zero_coverage": 0.25, "width": 2, "posterior_sd": 0.5}
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    assert row["bias_mcse"] == pytest.approx((10.5 / 3 / 4) ** 0.5)


def test_undefined_measures_are_nan():
    at_zero = compute_measures(build_estimates([1, 2], truth=[0.0, 1.0])).iloc[0]
    assert np.isnan(at_zero["relative_bias"]) and at_zero["bias"] == 1
    unknown = compute_measures(build_estimates([1, 2], truth=np.nan)).iloc[0]
    assert unknown[["bias", "rmse", "coverage"]].isna().all() and unknown["zero_coverage"] == 0.5
    assert np.isnan(compute_measures(build_estimates([1])).iloc[0]["bias_mcse"])


@pytest.mark.parametrize("cases", [1, 4])
def test_mcse_equals_empirical_sd_with_dependent_cases(cases):
    rng = np.random.default_rng(2)
    condition, replication, _ = np.indices((600, 80, cases)).reshape(3, -1)
    mean, half_width = rng.normal(1.5, 1, 48_000), rng.uniform(1, 2, 48_000)
    mean = np.repeat(mean, cases) + rng.normal(0, 0.3, len(condition))
    rows = build_estimates(
        mean, half_width=np.repeat(half_width, cases), condition=condition, replication=replication
    )
    measures = compute_measures(rows)
    for name in MEASURES:
        assert measures[f"{name}_mcse"].mean() == pytest.approx(measures[name].std(), rel=0.1), name


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=12))
def test_cumulative_measures_equal_those_of_first_replications(means):
    rows = build_estimates(means)
    for _, point in compute_cumulative_measures(rows.iloc[::-1]).iterrows():
        first = compute_measures(rows[rows["replication"] <= point["replications"]]).iloc[0]
        assert [point["rmse"], point["coverage"]] == pytest.approx(
            [first["rmse"], first["coverage"]]
        )


def test_pool_cases_replaces_subscripts_by_wildcard():
    rows = pool_cases(build_estimates([1, 2, 3], parameter=["sigma[1]", "sigma", "sigma[Ben]"]))
    assert rows["parameter"].tolist() == ["sigma[*]", "sigma", "sigma[*]"]
