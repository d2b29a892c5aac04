"""Simulations that release 0.1.0 wrote on Python 3.13. Never regenerate them.

They also pin the built-in generators' data, which may change only with a new generator version.
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import bridge
from bridge.errors import InputError
from bridge.replication.paper import load_paper
from bridge.replication.runner import build_config
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import load_definition
from bridge.simulation.identity import find_unreproduced_fits
from bridge.simulation.result import read_simulation
from bridge.simulation.runner import run_simulation

FIXTURES = Path(__file__).parent / "release-0.1.0"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "copy")


def select_replications(simulation, query):
    return simulation.estimates.query(query).reset_index(drop=True)


def assert_extension_equals_fresh_run(stored, extended, fresh, tolerance=0.0):
    """Stored fits are kept and new ones are exact. JAGS' initial values may differ by release."""
    is_stored = f"replication <= {stored.fits['replication'].max()}"
    assert_frame_equal(select_replications(extended, is_stored), stored.estimates, check_exact=True)
    assert len(extended.fits) == len(fresh.fits) > len(stored.fits)
    actual, expected = (select_replications(s, f"not ({is_stored})") for s in (extended, fresh))
    assert_frame_equal(actual, expected, rtol=tolerance, atol=tolerance)
    # Release 0.1.0 computed the native engine's MCSE from the bulk ESS.
    actual, expected = (select_replications(s, "model != 'step'") for s in (extended, fresh))
    assert_frame_equal(actual.drop(columns="mcse"), expected.drop(columns="mcse"))
    assert find_unreproduced_fits(extended, fresh).empty


@pytest.mark.parametrize(("name", "replication_count"), [("general", 3), ("custom", 4)])
def test_stored_simulation_extends_to_a_fresh_run(name, replication_count, directory, workers):
    definition = load_definition(directory / f"{name}.toml", replications=replication_count)
    stored = read_simulation(directory / name)
    extended = run_simulation(definition, directory / name, workers)
    assert_extension_equals_fresh_run(stored, extended, run_simulation(definition, None, workers))

    unused_workers = WorkerPool()
    run_simulation(definition, directory / name, unused_workers)
    assert "client" not in vars(unused_workers), "The stored fits were verified a second time."


@pytest.mark.parametrize("states_follow_up", [False, True])
def test_stored_simulation_keeps_its_parameter_definitions(states_follow_up, directory, workers):
    """The refitted replication 2 has no mean_effect, and its SMD is that of the first session."""
    out, definition = (
        directory / "all_parameters",
        load_definition(directory / "all_parameters.toml"),
    )
    expected = read_simulation(out).estimates
    fits = pq.ParquetFile(out / "fits.parquet").read()
    pq.write_table(fits.filter(pc.field("replication") == 1), out / "fits.parquet")
    if states_follow_up:
        definition = load_definition(
            directory / "all_parameters.toml",
            constants=definition.constants | {"follow_up": 1},
            models=[{"name": name, "follow_up": 1} for name in definition.labels],
        )
    for _ in range(2):
        actual = run_simulation(definition, out, workers).estimates
        assert_frame_equal(actual.drop(columns="mcse"), expected.drop(columns="mcse"))


def test_follow_up_1_gives_the_former_smd_in_a_new_simulation(workers):
    path, query = FIXTURES / "all_parameters.toml", "parameter == 'between_case_smd'"
    stored = read_simulation(FIXTURES / "all_parameters").estimates.query(query)
    constants = load_definition(path).constants | {"follow_up": 1}
    models = [{"name": "heterogeneous", "follow_up": 1}]
    former, current = (
        run_simulation(load_definition(path, **keys), None, workers).estimates.query(query)
        for keys in ({"constants": constants, "models": models}, {})
    )
    assert former["truth"].tolist() == stored["truth"].tolist() == [1, 1]
    assert former["mean"].tolist() == pytest.approx(stored["mean"].tolist(), abs=0.2)
    assert current["truth"].tolist() == [2, 2]
    assert (current["mean"].to_numpy() > former["mean"].to_numpy()).all()


def test_stored_replication_extends_to_a_fresh_run(directory, workers):
    out = directory / "baek2020"
    stored = read_simulation(out / "studies" / "study")
    result = bridge.replicate("baek2020", replications=2, cross_check=0, workers=1, out=out)
    fresh = run_simulation(result.config.main_study, None, workers)
    # Different workers ran these: newly compiled Numba code differs from cached code by 1e-14.
    assert_extension_equals_fresh_run(stored, result.studies["study"], fresh, tolerance=1e-9)
    stored_record = json.loads((FIXTURES / "baek2020" / "replication.json").read_bytes())
    assert json.loads((out / "replication.json").read_bytes()).keys() == stored_record.keys()


def test_interrupted_natesan2021_replication_resumes(directory, workers):
    config = build_config(load_paper("natesan2021"), 2, 0, "native", None)
    out, keys = directory / "natesan2021" / "studies" / "study", [(300, 1), (300, 2)]
    stored = read_simulation(out)
    extended = run_simulation(config.main_study, out, workers, subset=keys)
    fresh = run_simulation(config.main_study, None, workers, subset=keys)
    assert_extension_equals_fresh_run(stored, extended, fresh)


def test_generator_change_after_replication_1_is_rejected(directory, workers):
    """The digest of the generated data covers replication 1 only, so the refits must detect it."""
    definition = load_definition(directory / "custom.toml", replications=4)
    path = directory / "generator.py"
    source = path.read_text("utf-8").replace(
        "rng.standard_t(5, count)", "np.minimum(rng.standard_t(5, count), 3)"
    )
    path.write_text(source, encoding="utf-8")
    before = {file: file.read_bytes() for file in (directory / "custom").glob("[!.]*.*")}
    with pytest.raises(InputError, match="change in generator. Refitting does not reproduce"):
        run_simulation(definition, directory / "custom", workers)
    assert before == {file: file.read_bytes() for file in before}


def test_unknown_keys_are_never_dropped(directory):
    path, definition = directory / "general/study.json", load_definition(directory / "general.toml")
    record = json.loads(path.read_bytes()) | {"comment": "kept"}
    path.write_text(json.dumps(record), encoding="utf-8")
    assert (
        run_simulation(definition, path.parent, WorkerPool(), subset=[]).record["comment"] == "kept"
    )
    record["identity"]["estimator"] = "median"
    path.write_text(json.dumps(record), encoding="utf-8")
    with pytest.raises(InputError, match="change in estimator"):
        run_simulation(definition, path.parent, WorkerPool(), subset=[])


@pytest.mark.parametrize(
    ("column", "rows", "shift_in_mcse", "expected_count"),
    [
        ("mean", "replication > 0", 0, 0),
        ("mean", "replication == 2", 0.1, 4),  # The controls show an unchanged sampler.
        ("mean", "replication > 0", 3, 0),  # Another sampler, within Monte Carlo error.
        ("mean", "replication > 0", 10, 12),
        ("truth", "replication == 3", 0.1, 4),
    ],
)
def test_find_unreproduced_fits(column, rows, shift_in_mcse, expected_count):
    stored = read_simulation(FIXTURES / "custom")
    estimates = stored.estimates.copy()
    estimates[column] += estimates.eval(rows) * shift_in_mcse * estimates["mcse"]
    assert (
        len(find_unreproduced_fits(stored, replace(stored, estimates=estimates))) == expected_count
    )
