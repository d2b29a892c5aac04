from dataclasses import replace

import numpy as np
import pytest

from bridge.compare.against_r import compare_with_coda, compare_with_posterior
from bridge.posterior.draws import Draws
from bridge.results.run import Run

pytestmark = pytest.mark.filterwarnings("ignore::bridge.r.embedded.RWarning")


@pytest.fixture(scope="module")
def run():
    a, b, c = np.random.default_rng(1).normal(size=(3, 2, 300))
    values = {"a": a - a.mean(), "b": b, "sum": a + b, "fixed": 0 * a + 0.1, "tiny": c * 1e-20}
    values |= {"even": 1.0 * (b > np.median(b)), "stuck": 0 * a + [[0.1], [0.3]]}
    values |= {"gap": np.where(c > 2, np.nan, c), "overflow": np.where(c > 2, np.inf, c)}
    return Run.from_draws(Draws.from_mapping(values), headline=["a", "b", "sum", "fixed", "tiny"])


def get_row(comparison, parameter, statistic):
    return comparison.table.set_index("statistic", append=True).loc[(parameter, statistic)]


def test_coda_agrees_on_equal_definitions_and_explains_others(run):
    comparison = compare_with_coda(run)
    assert comparison.same, comparison.table[comparison.table["verdict"] == "different"]
    assert get_row(comparison, "(headline)", "mpsrf")["verdict"] == "same"
    for statistic in ("mcse", "ess_bulk", "r_hat"):
        row = get_row(comparison, "b", statistic)
        assert (row["verdict"], row["note"][:6]) == ("defined differently", "coda's")
        assert row["coda"] == pytest.approx(row["scedbridge"], rel=0.3)


def test_posterior_agrees_except_where_it_gives_na(run):
    comparison = compare_with_posterior(run)
    assert comparison.same, comparison.table[comparison.table["verdict"] == "different"]
    skipped_rows = comparison.table[comparison.table["verdict"] != "same"]
    assert set(skipped_rows.index) == {"tiny", "even"}
    assert "equally far" in get_row(comparison, "even", "r_hat")["note"]


@pytest.mark.parametrize(
    ("compare_function", "statistic"),
    [(compare_with_coda, "sd"), (compare_with_posterior, "ess_tail")],
)
def test_error_in_seventh_digit_is_different(run, compare_function, statistic):
    summary = run.summary.copy()
    summary.loc["b", statistic] *= 1 + 1e-7
    comparison = compare_function(replace(run, summary=summary))
    assert comparison.verdict == "different"
    assert list(comparison.table.index[comparison.table["verdict"] == "different"]) == ["b"]
