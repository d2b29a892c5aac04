import re

import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.posterior.draws import Draws


def sample_draws(node_count=2, chain_count=4, samples=1000):
    values = np.random.default_rng(5).normal(size=(node_count, chain_count, samples))
    return Draws(tuple(f"x[{k + 1}]" for k in range(node_count)), values)


def diagnose_with_coda(draws, **options):
    run = bridge.diagnose(draws, **options)
    if any(note.startswith("No coda tables") for note in run.coda.notes):
        pytest.skip("needs R with coda")
    return run, " ".join(run.coda.notes)


def test_constant_and_collinear_nodes_are_noted(tmp_path):
    x = sample_draws().values
    values = {"a": x[0], "b": x[1], "sum": x[0] + x[1], "fixed": 0 * x[0]}
    run, notes = diagnose_with_coda(Draws.from_mapping(values), out=tmp_path / "out")
    assert run.converged
    assert run.coda.mpsrf == pytest.approx(1, abs=0.01)
    assert "R-hat and ESS are undefined for fixed: constant" in notes
    assert "leaves out sum" in notes
    assert "data:image/svg+xml" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert list(pd.read_csv(tmp_path / "out" / "gelman.diag.csv")["parameter"])[:2] == ["a", "b"]


def test_single_chain_notes_unavailable_statistics(tmp_path):
    run, notes = diagnose_with_coda(sample_draws(1, 1, 4000), out=tmp_path / "out")
    assert "With one chain there is no MPSRF" in notes
    assert re.search("gelman.diag .*needs at least two chains", notes)
    assert "geweke.diag" in run.coda.tables


@pytest.mark.parametrize("samples", [1, 4])
def test_very_short_chains_are_not_converged(tmp_path, samples):
    run = bridge.diagnose(sample_draws(samples=samples), out=tmp_path / "out")
    assert not run.converged
    assert "The ESS is undefined for x[1] and x[2]: too few draws." in run.coda.notes


def test_drift_that_heidel_passes_is_noted():
    draws = sample_draws(1, 1, 2000)
    draws.values[0, 0, 1200:] += 100
    run, notes = diagnose_with_coda(draws)
    assert list(run.coda["heidel.diag"]["stest"]) == ["passed"]
    assert not run.converged
    assert "heidel.diag passes x[1]" in notes


def test_worst_node_among_thousands_is_passed_to_coda():
    draws = sample_draws(2000, 2, 100)
    draws.values[1776, 0] += 3
    run, notes = diagnose_with_coda(draws)
    assert "for x[1777] (" in str(run.convergence)
    assert "x[1777]" in list(run.coda["gelman.diag"]["parameter"])
    assert "50 of the 2,000 nodes" in notes


def test_only_selects_nodes_and_table_is_refused():
    run = bridge.diagnose(sample_draws(), only="x[2]")
    assert list(run.summary.index) == ["x[2]"]
    with pytest.raises(bridge.InputError, match="needs the draws"):
        bridge.diagnose(run.summary)
