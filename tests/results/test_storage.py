import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from bridge.engines.interface import SamplerConfig, serialize_config
from bridge.engines.jags.program import Program
from bridge.errors import InputError
from bridge.posterior.coda_tables import CodaTables
from bridge.posterior.draws import Draws
from bridge.results.run import Run
from bridge.results.storage import read_run, write_run

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "posterior" / "run-format-1"
HEADER = "parameter,mean,sd,mcse,q2.5,median,q97.5,ess_bulk,ess_tail,r_hat"


def build_run(draw_count):
    values = np.random.default_rng(1).normal(size=(4, 2, draw_count))
    values[3] = 2
    run = Run.from_draws(Draws(("mu", "mu[Zoë]", "=1+1", "NA"), values, start=11))
    data = {"y": np.array([[0.1, np.nan], [np.pi, 4]])}
    inits = ({"mu": np.array([0.3])}, {"mu": np.array([-1 / 3])})
    table = pd.DataFrame({"parameter": ["mu"], "chain": [1], "z": [0.1]})
    return replace(
        run,
        record={"engine": "jags", "schedule": serialize_config(SamplerConfig(7, chains=2))},
        program=Program("model {}", data, inits, ("mu",), ("glm",), {"mu": "mu"}),
        coda=CodaTables({"geweke.diag": table}, ("A note.",), 1.01, {"R": "4.5"}),
    )


@pytest.mark.parametrize("draw_count", [50, 2000])
def test_run_round_trips(tmp_path, draw_count):
    run = build_run(draw_count)
    write_run(run, tmp_path)
    loaded = read_run(tmp_path)
    np.testing.assert_array_equal(loaded.draws.values, run.draws.values)
    pd.testing.assert_frame_equal(loaded.summary, run.summary, check_exact=True)
    pd.testing.assert_frame_equal(loaded.coda["geweke.diag"], run.coda["geweke.diag"])
    assert (loaded.convergence, loaded.headline) == (run.convergence, run.headline)
    assert (loaded.coda.notes, loaded.coda.mpsrf) == (run.coda.notes, run.coda.mpsrf)
    assert loaded.record["schedule"] == run.record["schedule"]
    np.testing.assert_equal(asdict(loaded.program), asdict(run.program))


def test_summary_has_convergence_column_only_if_unconverged(tmp_path):
    write_run(build_run(2000), tmp_path / "good")
    write_run(build_run(50), tmp_path / "short")
    assert (tmp_path / "good/summary.csv").read_text().splitlines()[0] == HEADER
    header, *rows = (tmp_path / "short/summary.csv").read_text().splitlines()
    assert header == HEADER + ",convergence"
    assert all(row.endswith(",not converged") for row in rows)
    assert rows[2].startswith("'=1+1,")
    assert rows[3] == "NA,2.0,0.0,,2.0,2.0,2.0,,,,not converged"


@pytest.mark.parametrize("offset", [0, 1])
def test_run_json_is_strict_for_nan_or_infinite_mpsrf(tmp_path, offset):
    run = Run.from_draws(Draws(("a",), np.zeros((1, 2, 20)) + [[0], [offset]]))
    write_run(run, tmp_path)
    json.loads((tmp_path / "run.json").read_text(), parse_constant=pytest.fail)
    np.testing.assert_equal(read_run(tmp_path).convergence.mpsrf, run.convergence.mpsrf)


def test_summary_in_other_csv_dialect_is_recomputed(tmp_path):
    run = build_run(50)
    write_run(run, tmp_path)
    run.summary.to_csv(tmp_path / "summary.csv", sep=";", decimal=",", encoding="cp1252")
    pd.testing.assert_frame_equal(read_run(tmp_path).summary, run.summary)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", None, "not a run directory"),
        ("run.json", '{"format": 1', "run.json is damaged"),
        ("run.json", '{"format": 1}', "it lacks 'mpsrf'"),
        ("run.json", "[]", "run.json is damaged"),
        ("run.json", '{"format": 2}', "Upgrade scedbridge"),
        ("posterior.nc", "text", "posterior.nc is damaged"),
        ("posterior.nc", None, "posterior.nc is missing"),
    ],
)
def test_damaged_directory_raises_with_cause(tmp_path, name, content, message):
    directory = shutil.copytree(FORMAT_1_DIRECTORY, tmp_path / "run")
    (directory / name).unlink()
    if content:
        (directory / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_run(directory)


def test_changed_draws_invalidate_summary_and_verdict(tmp_path):
    write_run(build_run(2000), tmp_path)
    with h5py.File(tmp_path / "posterior.nc", "r+") as file:
        file["posterior/mu"][0] += 10
    messages = []
    run = read_run(tmp_path, messages.append)
    assert "changed or damaged after the run" in messages[0]
    assert "summary.csv does not match" in run.inconsistencies[0]
    assert not run.converged
    assert run.summary.loc["mu", "mean"] == pytest.approx(5, abs=0.1)


def test_format_1_directory_opens():
    """The fixture is never rewritten: it represents users' stored runs."""
    run = read_run(FORMAT_1_DIRECTORY)
    stored = pd.read_csv(FORMAT_1_DIRECTORY / "summary.csv", index_col="parameter")
    assert (run.draws.chain_count, run.draws.draw_count, run.draws.thin) == (2, 40, 2)
    np.testing.assert_allclose(run.draws.values.mean(axis=(1, 2)), stored["mean"], rtol=1e-12)
    assert run.draws.names == tuple(stored.index)
    assert not run.converged
    assert "level_change" in run.datatree.posterior
    assert "level_change" in set(run.coda["HPDinterval"]["parameter"])
    assert run.program.code.count("model") >= 1
    assert run.record["seed"] == 1
    assert (len(run.coda.tables), len(run.program.inits), run.inconsistencies) == (5, 2, ())
