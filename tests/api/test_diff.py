import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.posterior.draws import Draws
from bridge.results.run import Run
from bridge.results.storage import write_run


def sample_run(seed, names=("a", "b[1]", "b[2]"), shift=0.0, samples=500):
    values = np.random.default_rng(seed).normal(size=(len(names), 4, samples))
    values[0] += shift
    return Run.from_draws(Draws(names, values))


def test_run_is_same_as_every_source_format(tmp_path):
    other = sample_run(2)
    write_run(other, tmp_path / "run")
    sources = [
        *(other, other.datatree, other.summary, tmp_path / "run", str(tmp_path / "run")),
        *(tmp_path / "run" / name for name in ("posterior.nc", "summary.csv")),
        *(other.to_coda(tmp_path / "coda"), other.to_rds(tmp_path / "draws.rds")),
    ]
    for source in sources:
        comparison = bridge.diff(sample_run(1), source)
        assert comparison.same
        assert list(comparison.table["mean_b"]) == pytest.approx(list(other.summary["mean"]))
        assert bridge.diff(sample_run(1, shift=0.5), source).verdict == "different"


def test_output_lists_every_node_and_escapes_names(tmp_path):
    names = ("<script>alert(1)</script>", "=1+1", "$x^$")
    bridge.diff(
        sample_run(1, (*names, "a"), shift=1), sample_run(2, (*names, "z")), out=tmp_path / "out"
    )
    table = pd.read_csv(tmp_path / "out" / "diff.csv", index_col="parameter")
    assert list(table.index) == [names[0], "'=1+1", names[2], "a", "z"]
    assert list(table["verdict"]) == ["different", "same", "same", "only in A", "only in B"]
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "data:image/svg+xml" in page


@pytest.mark.parametrize("tables", [(), (0,), (1,), (0, 1)])
def test_report_handles_constant_discrete_and_infinite_nodes(tmp_path, tables):
    runs = []
    for seed in (1, 2):
        draws = sample_run(seed, ("constant", "count", "cauchy", "infinite")).draws
        draws.values[:3] = 0 * draws.values[0], draws.values[1].round(), np.tan(draws.values[2])
        draws.values[3, 0, 0] = np.inf
        runs.append(Run.from_draws(draws))
    sides = [side.summary if k in tables else side for k, side in enumerate(runs)]
    comparison = bridge.diff(*sides, out=tmp_path / "out")
    assert list(comparison.table["verdict"][:3]) == ["same"] * 3
    assert ("Densities" in (comparison.folder / "report.html").read_text("utf-8")) == (
        len(tables) < 2
    )


def test_report_of_thousands_of_nodes_is_small_and_lists_worst_first(tmp_path):
    names = tuple(f"x[{k}]" for k in range(1, 2001))
    a, b = (Draws(names, np.random.default_rng(k).normal(size=(2000, 2, 200))) for k in (1, 2))
    b.values[1500] += 1
    comparison = bridge.diff(a, b, out=tmp_path / "out")
    assert comparison.build_overview_table().index[0] == "x[1501]"
    assert (comparison.folder / "report.html").stat().st_size < 500_000


def test_assert_same_raises_with_cause_unless_same():
    assert bridge.assert_same(sample_run(1), sample_run(2)).same
    with pytest.raises(AssertionError, match="Different.*of a;"):
        bridge.assert_same(sample_run(1, shift=0.5), sample_run(2))
    with pytest.raises(AssertionError, match="Too few draws"):
        bridge.assert_same(sample_run(1, samples=20), sample_run(2))
    with pytest.raises(AssertionError, match=r"Only one of the results has b\[1\] and b\[2\]"):
        bridge.assert_same(sample_run(1), sample_run(2, ("a",)), all_nodes=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give either"),
        ({"b": "x", "with_": "coda"}, "Give either"),
        ({"with_": "coda", "only": "a"}, "go with a second result"),
        ({"with_": "stan"}, "choose from"),
        ({"b": 3}, "is not a result"),
        ({"b": "absent.rds"}, "absent.rds is not a file"),
        ({"b": sample_run(2), "table_ess": 0}, "table_ess="),
    ],
)
def test_bad_input_is_refused_without_output(tmp_path, options, message):
    with pytest.raises(bridge.InputError, match=message):
        bridge.diff(sample_run(1), out=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_notebook_html_shows_verdict_and_escapes_names():
    html = bridge.diff(sample_run(1, ("<b>", "<i>")), sample_run(2, ("<b>",)))._repr_html_()
    assert "Same." in html
    assert "<b>" not in html
    assert "<i>" not in html
