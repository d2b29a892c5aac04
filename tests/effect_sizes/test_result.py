"""The reference values are the output of SingleCaseES 0.7.4 and scdhlm 0.7.4 under R 4.2."""

import numpy as np
import pandas as pd
import pytest

import bridge

pytestmark = pytest.mark.shared


def compute_effects(shared, study, measure, **options):
    where = {"measure": measure} if measure else None
    return bridge.effects(shared / f"data/studies/{study}.csv", where=where, **options)


@pytest.fixture(scope="module")
def results(shared):
    reference = pd.read_csv(shared / "data/reference/case_effect_sizes.csv").fillna({"measure": ""})
    actual = []
    for (study, measure, improvement, scale), rows in reference.groupby(
        ["study", "measure", "improvement", "lrri_scale"]
    ):
        direction = {"increase": "up", "decrease": "down"}[improvement]
        table = compute_effects(shared, study, measure, direction=direction, scale=scale).table
        actual.append(table.set_index("case").loc[rows["case"]].set_index(rows.index))
    assert len(reference) == 134
    return pd.concat(actual).sort_index(), reference.replace([np.inf, -np.inf], np.nan)


@pytest.mark.parametrize(
    "column",
    [
        "n_a",
        "n_b",
        "nap",
        "nap_se",
        "tau",
        "tau_se",
        "tau_u",
        "pnd",
        "pem",
        "smd",
        "smd_se",
        "lrri",
        "lrri_se",
    ],
)
def test_index_equals_singlecasees(results, column):
    actual, expected = results
    np.testing.assert_allclose(actual[column], expected[column], rtol=0, atol=1e-6)


@pytest.mark.parametrize("column", ["tau_bc", "tau_bc_se"])
def test_tau_bc_equals_singlecasees_without_near_ties(results, column):
    actual, expected = results
    is_untied = expected["tau_bc_near_ties"] == 0
    assert is_untied.sum() == 122
    np.testing.assert_allclose(
        actual[column][is_untied], expected[column][is_untied], rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("column", ["nap_lower", "nap_upper"])
def test_nap_interval_equals_singlecasees_within_uniroot_tolerance(results, column):
    actual, expected = results
    inside = expected["nap"].between(0, 1, inclusive="neither")
    tolerance = np.finfo(float).eps ** 0.25
    np.testing.assert_allclose(
        actual[column][inside], expected[column][inside], rtol=0, atol=tolerance
    )


def test_undefined_index_has_reason(results):
    actual, _ = results
    undefined = actual.select_dtypes("number").isna().any(axis=1)
    assert undefined.sum() == 7
    assert (actual["note"][undefined] != "").all()


def test_between_case_smd_equals_scdhlm(shared):
    reference = pd.read_csv(shared / "data/reference/between_case_smd.csv").fillna({"measure": ""})
    reference = reference[reference["method"] != "g_mlm"].rename(columns={"rho": "icc"})
    actual = pd.concat(
        compute_effects(shared, row.study, row.measure).between_cases
        for row in reference.itertuples()
    )
    columns = [
        "cases",
        "n_obs",
        "estimate",
        "se",
        "unadjusted",
        "df",
        "phi",
        "icc",
        "mean_difference",
        "total_variance",
    ]
    assert len(actual) == 18
    np.testing.assert_allclose(actual[columns], reference[columns], rtol=0, atol=1e-6)
