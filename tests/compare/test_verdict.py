from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.compare.result import DIFFERENT, SAME, TOO_FEW_DRAWS
from bridge.compare.verdict import compare_results
from bridge.errors import InputError
from bridge.posterior.draws import Draws
from bridge.posterior.summary import summarise_draws
from bridge.results.importers.summary_table import SummaryTable

DISTRIBUTIONS = {
    "normal": lambda random, size: random.normal(size=size),
    "t3": lambda random, size: random.standard_t(3, size),
    "cauchy": lambda random, size: random.standard_cauchy(size),
    "lognormal": lambda random, size: random.lognormal(0, 2, size),
    "count": lambda random, size: random.poisson(3, size),
    "binary": lambda random, size: random.random(size) < 0.99,
    "constant": lambda random, size: np.full(size, 1 / 3),
    "tiny": lambda random, size: 1e-200 * random.normal(size=size),
}


def sample_draws(seed, kinds=("normal",), samples=1000, chains=4):
    random = np.random.default_rng(seed)
    return Draws.from_mapping({k: 1.0 * DISTRIBUTIONS[k](random, (chains, samples)) for k in kinds})


def transform_draws(draws, transform):
    return replace(draws, values=transform(draws.values))


def format_table(draws, columns="mean sd mcse q2.5 median q97.5"):
    return SummaryTable.from_frame(summarise_draws(draws)[columns.split()].map("{:.4g}".format))


def build_table(**cells):
    return SummaryTable.from_frame(pd.DataFrame(cells, index=["normal"]))


COMPARISONS = {
    "draws": lambda a, b: compare_results(a, b),
    "draws and a table": lambda a, b: compare_results(a, format_table(b)),
    "a table without errors and draws": lambda a, b: compare_results(
        format_table(a, "mean sd q2.5 q97.5"), b
    ),
    "two tables": lambda a, b: compare_results(format_table(a), format_table(b)),
}


@pytest.mark.parametrize("form", COMPARISONS)
def test_independent_runs_of_any_distribution_are_same(form):
    pairs = [
        (sample_draws(k, DISTRIBUTIONS, 250), sample_draws(100 + k, DISTRIBUTIONS, 250))
        for k in range(30)
    ]
    assert [COMPARISONS[form](a, b).verdict for a, b in pairs].count(SAME) >= 28


@pytest.mark.parametrize("form", COMPARISONS)
@pytest.mark.parametrize("kind", ["normal", "t3", "count", "constant", "tiny"])
def test_shift_of_half_sd_is_different(form, kind):
    a, b = sample_draws(1, [kind]), sample_draws(2, [kind])
    shift = 0.5 * (summarise_draws(a)["sd"].iloc[0] or 0.01)
    assert (
        COMPARISONS[form](a, transform_draws(b, lambda values: values + shift)).verdict == DIFFERENT
    )


@pytest.mark.parametrize("form", COMPARISONS)
def test_doubled_sd_is_different(form):
    assert (
        COMPARISONS[form](
            sample_draws(1), transform_draws(sample_draws(2), lambda v: 2 * v)
        ).verdict
        == DIFFERENT
    )


def test_scores_of_independent_draws_are_standard_normal():
    random = np.random.default_rng(3)
    names = tuple(f"x[{k}]" for k in range(1, 1001))
    comparison = compare_results(*(Draws(names, random.normal(size=(1000, 4, 400))) for _ in "ab"))
    assert comparison.verdict == SAME
    for column in ("mean_z", "sd_z", "q2.5_z", "median_z", "q97.5_z"):
        assert comparison.table[column].std() == pytest.approx(1, abs=0.12)


def test_mean_score_matches_closed_form():
    a, b = transform_draws(sample_draws(1), lambda values: values + 0.2), sample_draws(2)
    expected = (a.values.mean() - b.values.mean()) / np.sqrt(2 / 4000)
    assert compare_results(a, b).table["mean_z"].iloc[0] == pytest.approx(expected, rel=0.06)
    assert compare_results(format_table(b), a).table["median_z"].iloc[0] < -3


def test_tenfold_rate_of_rare_value_is_different():
    random = np.random.default_rng(0)
    a, b = (Draws(("x",), 1.0 * (random.random((1, 4, 2500)) > p)) for p in (0.001, 0.01))
    assert compare_results(a, b).verdict == DIFFERENT


@pytest.mark.parametrize("samples", [1, 2, 5, 60])
def test_short_runs_are_not_same(samples):
    assert (
        compare_results(
            sample_draws(1, DISTRIBUTIONS, samples), sample_draws(2, DISTRIBUTIONS)
        ).verdict
        == TOO_FEW_DRAWS
    )


def test_distant_short_runs_are_different():
    distant = transform_draws(sample_draws(2, samples=25), lambda values: values + 5)
    assert compare_results(sample_draws(1, samples=25), distant).verdict == DIFFERENT


@pytest.mark.parametrize(
    "defect",
    [np.array([0, 0, 0, 3.0])[:, None], np.linspace(0, 3, 1000), np.pad([np.nan], (0, 999))],
    ids=["shifted chain", "drift", "a missing draw"],
)
def test_runs_with_common_defect_are_not_same(defect):
    a, b = (transform_draws(sample_draws(seed), lambda values: values + defect) for seed in (1, 2))
    assert compare_results(a, b).verdict == TOO_FEW_DRAWS


def test_identical_short_runs_are_same_with_note():
    comparison = compare_results(sample_draws(1, samples=20), sample_draws(1, samples=20))
    assert (comparison.verdict, "identical" in comparison.reason) == (SAME, True)
    assert "too few" in comparison.notes[0]


@pytest.mark.parametrize(
    "round_values",
    [np.vectorize(lambda value: float(f"{value:.4g}")), lambda v: np.float32(v) * np.ones(1)],
)
def test_stored_precision_does_not_change_verdict(round_values):
    def sample_run(seed):
        values = {
            "deviance": 1234.3 + sample_draws(seed).values[0],
            "third": np.full((4, 1000), 1 / 3),
        }
        return Draws.from_mapping(values | {"thirds": sample_draws(seed, ["count"]).values[0] / 3})

    assert (
        compare_results(sample_run(1), transform_draws(sample_run(2), round_values)).verdict == SAME
    )


def test_large_counts_are_not_treated_as_rounded():
    a, b = (Draws(("n",), np.full((1, 4, 200), n)) for n in (12345.0, 12346.0))
    assert compare_results(a, b).verdict == DIFFERENT


def test_table_tolerance_follows_printed_digits():
    draws = transform_draws(sample_draws(1), lambda values: 0.34 + 0.01 * values)
    coarse = compare_results(draws, build_table(mean="0.3", sd="0.01", median="0.3"))
    assert coarse.verdict == SAME
    assert any("rounded by more than half an SD" in note for note in coarse.notes)
    assert (
        compare_results(draws, build_table(mean="0.30", sd="0.01", median="0.30")).verdict
        == DIFFERENT
    )


def test_table_ess_defaults_to_400():
    draws, table = sample_draws(1, samples=10_000), build_table(mean="0.100", sd="1.000")
    assert compare_results(draws, table).verdict == SAME
    assert compare_results(draws, table, table_ess=10_000).verdict == DIFFERENT
    assert (
        compare_results(draws, build_table(mean="0.100", sd="1.000", mcse="0.0100")).verdict
        == DIFFERENT
    )


@pytest.mark.parametrize(
    "column", [{"mcse": "0.100"}, {"Rhat": "1.2"}, {"n.eff": "20"}, {"sample": "100"}], ids=str
)
def test_table_with_low_ess_is_not_same(column):
    assert (
        compare_results(sample_draws(1), build_table(mean="0.00", sd="1.00", **column)).verdict
        == TOO_FEW_DRAWS
    )


def test_hpd_interval_is_not_compared_as_quantiles():
    random = np.random.default_rng(0)
    draws = Draws(("normal",), random.exponential(size=(1, 4, 5000)))
    assert (
        compare_results(draws, build_table(Lower95="0.000", Upper95="2.996", SSeff="20000")).verdict
        == SAME
    )
    assert (
        compare_results(draws, build_table(Lower95="0.000", Upper95="2.500", SSeff="20000")).verdict
        == DIFFERENT
    )


@pytest.mark.parametrize("wrong", [{"q97.5": "50.0"}, {"sd": "2.00"}, {"mean": "1.00"}], ids=str)
def test_one_wrong_table_value_is_different(wrong):
    assert (
        compare_results(
            sample_draws(1), build_table(**{"mean": "0.00", "sd": "1.00"} | wrong)
        ).verdict
        == DIFFERENT
    )


def test_tables_without_common_statistic_are_not_same():
    assert (
        compare_results(build_table(mean="0.0"), build_table(median="0.0")).verdict == TOO_FEW_DRAWS
    )


def test_no_common_node_raises():
    with pytest.raises(InputError, match="no node in common.*map=, such as normal with t3"):
        compare_results(sample_draws(1), sample_draws(2, ["t3"]))


def test_unmatched_nodes_are_listed_and_only_selects():
    a, b = (
        sample_draws(1, ["normal", "t3", "count"]),
        sample_draws(2, ["cauchy", "count", "normal"]),
    )
    comparison = compare_results(a, b, only=["count"])
    assert (list(comparison.table.index), comparison.only_a, comparison.only_b) == (
        ["count"],
        ("t3",),
        ("cauchy",),
    )
    with pytest.raises(InputError, match="only='t3'"):
        compare_results(a, b, only=["t3"])


@given(st.integers(0, 99), st.floats(-0.4, 0.4), st.integers(-300, 300))
def test_scores_are_antisymmetric_and_scale_invariant(seed, shift, power):
    a = sample_draws(seed, ["t3"], 150)
    b = transform_draws(sample_draws(100 + seed, ["t3"], 200), lambda values: values + shift)
    scaled = [transform_draws(draws, lambda values: values * 2.0**power) for draws in (b, a)]
    one, other = compare_results(a, b), compare_results(*scaled)
    assert one.verdict == other.verdict
    np.testing.assert_allclose(
        one.table.filter(like="_z"), -other.table.filter(like="_z"), atol=1e-6
    )


def test_reported_statistic_has_largest_score():
    row = compare_results(
        transform_draws(sample_draws(1, ["cauchy"]), lambda v: v + 1), sample_draws(2, ["cauchy"])
    ).table
    assert (row["statistic"].item(), row["z"].item()) == ("median", row["median_z"].item())


def test_sd_ratio_of_1_17_is_different_under_light_tails():
    for seed in range(5):
        a, b = (
            sample_draws(seed, samples=300),
            transform_draws(sample_draws(9 + seed, samples=300), lambda v: 1.17 * v),
        )
        assert compare_results(a, b).verdict == DIFFERENT


@pytest.mark.parametrize(
    "wrong",
    [{"sd": "1.30"}, {"upper": "19.60"}, {"lower": "-19.60"}, {"sd": "0.80", "upper": "1.60"}],
    ids=str,
)
def test_wrong_sd_or_end_beside_interval_is_different(wrong):
    correct = {"mean": "0.00", "sd": "1.00", "lower": "-1.96", "upper": "1.96"}
    assert compare_results(sample_draws(1), build_table(**correct)).verdict == SAME
    assert compare_results(sample_draws(1), build_table(**correct | wrong)).verdict == DIFFERENT


@pytest.mark.parametrize("kind", DISTRIBUTIONS)
def test_hpd_and_equal_tailed_intervals_are_same(kind):
    draws, verdicts = sample_draws(0, [kind]), []
    for seed in range(1, 11):
        ordered = np.sort(sample_draws(seed, [kind], 100).values.ravel())
        for first in (10, np.argmin(ordered[379:] - ordered[:21])):
            ends = pd.DataFrame({"lower": ordered[first], "upper": ordered[first + 379]}, [kind])
            table = SummaryTable.from_frame(ends.map("{:.4g}".format))
            verdicts.append(compare_results(draws, table).verdict)
    assert verdicts == [SAME] * 20


def test_sd_alone_is_not_same_and_mean_alone_is_noted():
    assert (
        compare_results(
            transform_draws(sample_draws(1), lambda v: v + 9), build_table(sd="1.00")
        ).verdict
        == TOO_FEW_DRAWS
    )
    comparison = compare_results(sample_draws(1), build_table(mean="0.00"))
    assert comparison.verdict == SAME
    assert any("only the centres were compared" in note for note in comparison.notes)


@pytest.mark.parametrize("column", ["mean", "sd", "Rhat"])
def test_infinite_table_value_is_not_same(column):
    correct = {"mean": "0.00", "sd": "1.00", "lower": "-1.96", "upper": "1.96", "Rhat": "1.00"}
    assert compare_results(sample_draws(1), build_table(**correct)).verdict == SAME
    assert (
        compare_results(sample_draws(1), build_table(**correct | {column: "Inf"})).verdict
        == TOO_FEW_DRAWS
    )
