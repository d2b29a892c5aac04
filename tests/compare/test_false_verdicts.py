"""Differences that the means and central quantiles of the matched nodes do not show."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import ndtr

import bridge
from bridge.compare import dependence
from bridge.compare.result import DIFFERENT, INCOMPLETE, SAME, TOO_FEW_DRAWS
from bridge.compare.verdict import compare_results
from bridge.posterior.draws import Draws
from bridge.posterior.summary import summarise_draws
from bridge.results.importers.summary_table import SummaryTable
from bridge.results.importers.table_parser import parse_summary_table

MARGINALS = {
    "normal": lambda z: z,
    "lognormal": lambda z: np.exp(2 * z),
    "cauchy": lambda z: np.tan(np.pi * (ndtr(z) - 0.5)),
    "count": lambda z: np.floor(np.exp(z)),
    "binary": lambda z: 1.0 * (z > 0),
}


def sample_normal(seed, node_count=1, draw_count=1000, autocorrelation=0.0):
    noise = np.random.default_rng(seed).normal(size=(node_count, 4, draw_count + 100))
    return lfilter([np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], noise)[..., 100:]


def sample_correlated(seed, correlation, **options):
    """Sample normal nodes of which the first and the last have the given `correlation`."""
    values = sample_normal(seed, **{"node_count": 2} | options)
    values[-1] = correlation * values[0] + np.sqrt(1 - correlation**2) * values[-1]
    return values


def build_draws(values):
    return Draws(tuple(f"x[{k + 1}]" for k in range(len(values))), values)


def compare_values(a, b):
    return compare_results(build_draws(a), build_draws(b))


def build_table(values, columns="mean sd q2.5 median q97.5", **overrides):
    frame = summarise_draws(build_draws(values))[columns.split()].assign(**overrides)
    return SummaryTable.from_frame(frame.map("{:.4g}".format))


def add_outliers(values, proportion, magnitude, signs):
    random, result = np.random.default_rng(9), values.copy()
    indices = random.choice(values.size, round(proportion * values.size), replace=False)
    result.flat[indices] = magnitude * np.resize(signs, len(indices))
    return result


@pytest.mark.parametrize("marginal", MARGINALS)
@pytest.mark.parametrize("correlations", [(0.95, -0.95), (0.0, 0.3), (0.99, 0.9)], ids=str)
def test_different_correlation_is_different(marginal, correlations):
    a, b = (MARGINALS[marginal](sample_correlated(*pair)) for pair in enumerate(correlations))
    comparison = compare_values(a, b)
    assert comparison.verdict == DIFFERENT
    assert list(comparison.table["statistic"]) == ["dependence"] * 2


def test_reported_correlation_is_spearmans():
    reason = compare_values(sample_correlated(1, 0.5), sample_correlated(2, -0.5)).reason
    words = reason.partition("rank correlation with x[2] is ")[2].split()
    expected = 6 / np.pi * np.arcsin(0.5 / 2)
    assert (float(words[0]), float(words[4])) == pytest.approx((expected, -expected), abs=0.04)


def test_uncorrelated_dependence_is_different():
    a, b = sample_normal(1, 3), sample_normal(2, 3)
    funnel, independent = (
        np.stack([a[0], a[1] * np.exp(a[0])]),
        np.stack([b[0], b[1] * np.exp(b[2])]),
    )
    assert "folded-rank" in compare_values(funnel, independent).reason


def test_one_different_pair_is_located_among_many_nodes():
    a, b = (sample_correlated(k, r, node_count=600, draw_count=200) for k, r in enumerate((0, 0.7)))
    table = compare_values(a, b).table
    assert list(table.index[table["verdict"] == DIFFERENT]) == ["x[1]", "x[600]"]


def test_note_states_window_when_pairs_exceed_limit(monkeypatch):
    monkeypatch.setattr(dependence, "_MAX_PAIR_COUNT", 100)
    comparison = compare_values(sample_normal(1, 150, 100), sample_normal(2, 150, 100))
    assert "Dependence was compared only between nodes up to 100 rows apart." in comparison.notes


def test_equal_dependence_is_same_for_autocorrelated_chains_of_any_marginal():
    def sample_nodes(seed):
        z = sample_correlated(seed, 0.9, draw_count=1500, autocorrelation=0.6)
        return np.concatenate([*(f(z) for f in MARGINALS.values()), 0 * z, 1.0 * (z > 2.5)])

    verdicts = [compare_values(sample_nodes(k), sample_nodes(50 + k)).verdict for k in range(10)]
    assert verdicts.count(SAME) >= 9


def test_rounding_of_stored_draws_does_not_change_dependence():
    a, b = (1234.3 + sample_correlated(seed, 0.99) for seed in (1, 2))
    assert compare_values(a / 1000, np.round(b) / 1000).verdict == SAME


@pytest.mark.parametrize("signs", [(1,), (-1,), (1, -1)], ids=str)
@pytest.mark.parametrize(
    ("proportion", "magnitude"), [(0.005, 50), (0.005, 8), (0.01, 1e6), (0.02, 20)]
)
def test_outliers_on_one_side_are_different(proportion, magnitude, signs):
    clean, contaminated = (
        sample_normal(1),
        add_outliers(sample_normal(2), proportion, magnitude, signs),
    )
    assert compare_values(clean, contaminated).verdict == DIFFERENT
    assert compare_values(contaminated, clean).verdict == DIFFERENT


def test_outliers_too_few_to_test_prevent_same():
    contaminated = add_outliers(sample_normal(2), 0.0005, 100, (1,))
    assert compare_values(sample_normal(1), contaminated).verdict == TOO_FEW_DRAWS


def test_single_excursion_is_not_counted_as_many_outliers():
    values = sample_normal(2)
    values[0, 0, 500:520] = 50
    assert compare_values(sample_normal(1), values).verdict == TOO_FEW_DRAWS


def test_outliers_on_both_sides_are_same():
    a, b = (add_outliers(sample_normal(seed), 0.005, 50, (1, -1)) for seed in (1, 2))
    assert compare_values(a, b).verdict == SAME


def test_outliers_are_different_when_either_side_is_a_table():
    clean, contaminated = sample_normal(1), add_outliers(sample_normal(2), 0.005, 50, (1, -1))
    for a in (build_draws(clean), build_table(clean)):
        for b in (build_draws(contaminated), build_table(contaminated)):
            assert (compare_results(a, b).verdict, compare_results(b, a).verdict) == (
                DIFFERENT,
                DIFFERENT,
            )


@pytest.mark.parametrize("factor", [0.1, 10, 1000])
@pytest.mark.parametrize("columns", ["mean sd", "mean sd mcse", "mean sd mcse q2.5 median q97.5"])
@pytest.mark.parametrize("skew", [0.01, 0.5], ids=["symmetric", "skewed"])
def test_sd_wrong_by_a_power_of_ten_is_different(skew, columns, factor):
    a, b = (np.exp(skew * sample_normal(seed)) for seed in (1, 2))
    wrong = build_table(b, columns, sd=factor * b.std())
    for correct in (build_draws(a), build_table(a, columns)):
        assert compare_results(correct, build_table(b, columns)).verdict == SAME
        assert {
            compare_results(correct, wrong).verdict,
            compare_results(wrong, correct).verdict,
        } == {DIFFERENT}


@pytest.mark.parametrize(
    "overrides", [{"mean": 53.6}, {"q97.5": 73.2}, {"q2.5": -34.0}, {"sd": 10.0}], ids=str
)
@pytest.mark.parametrize("mcse", [0.05, 0.5])
def test_gross_figure_is_different_whatever_the_monte_carlo_error(overrides, mcse):
    a, b = (5.36 + sample_normal(seed, draw_count=120) for seed in (1, 2))
    wrong = build_table(b, mcse=mcse, **overrides)
    for correct in (build_draws(a), build_table(a)):
        assert {
            compare_results(correct, wrong).verdict,
            compare_results(wrong, correct).verdict,
        } == {DIFFERENT}


def build_array_draws():
    return Draws(("a", "b[1]", "b[2]", "c"), sample_normal(1, 4))


def parse_rows(*rows):
    lines = [row if "," in row else f"{row},0.00,1.00" for row in rows]
    return parse_summary_table("\n".join(["node,mean,sd", *lines]), "table")


@pytest.mark.parametrize("row", ["other", "c,NA,NA", "other,NA,NA", "c,,"])
def test_uncompared_table_row_prevents_same(row):
    table = parse_rows("a", row)
    for other in (build_array_draws(), parse_rows("a", "c")):
        for sides in ((other, table), (table, other)):
            comparison = compare_results(*sides)
            assert (comparison.verdict, comparison.failed) == (INCOMPLETE, True)
            assert compare_results(*sides, only=["a"]).verdict == SAME


def test_subheading_and_unlisted_draws_do_not_prevent_same():
    assert compare_results(build_array_draws(), parse_rows("Fixed effects,,", "a")).verdict == SAME


@pytest.mark.parametrize("pattern", ["b[{}]", "B{}"])
def test_only_does_not_exclude_elements_of_a_selected_array(pattern):
    table = parse_rows("other", *map(pattern.format, (1, 2, 3)))
    comparison = compare_results(build_array_draws(), table, only=["b"])
    assert comparison.verdict == INCOMPLETE
    assert f"1 of the 4 rows of B: {pattern.format(3)}." in comparison.reason
    assert compare_results(build_array_draws(), table, only=["b[1]", "b[2]"]).verdict == SAME


def test_difference_takes_precedence_over_uncompared_rows():
    comparison = compare_results(build_array_draws(), parse_rows("a,1.00,1.00", "other"))
    assert comparison.verdict == DIFFERENT
    assert any("rows of B: other" in note for note in comparison.notes)


def test_assert_same_and_report_name_uncompared_rows(tmp_path):
    frame = pd.DataFrame({"mean": ["0.00", "9.00"], "sd": "1.00"}, index=["a", "other"])
    with pytest.raises(AssertionError, match="Incomplete.*other"):
        bridge.assert_same(build_array_draws(), frame, out=tmp_path / "out")
    assert "Incomplete" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.parametrize("marginal", ["cauchy", "lognormal"])
def test_tables_of_short_heavy_tailed_runs_are_not_different(marginal):
    def build_short_table(seed):
        values = MARGINALS[marginal](sample_normal(seed, 100, draw_count=12))
        return build_table(values, sample=48)

    verdicts = compare_results(build_short_table(1), build_short_table(2)).table["verdict"]
    assert (verdicts == DIFFERENT).mean() <= 0.02
