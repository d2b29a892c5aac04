import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import bridge
from bridge.results.run import Run
from bridge.results.storage import write_run
from bridge.results.stored_model import read_stored_model, write_study

STORED_RUN = Path(__file__).parents[1] / "posterior" / "run-format-1"


@pytest.fixture
def run_copy(tmp_path, monkeypatch):
    monkeypatch.setattr("bridge.results.audit.version", lambda _: "0.1.0")  # The stored release.
    return shutil.copytree(STORED_RUN, tmp_path / "copy")


def edit_cell(path, row, column, change):
    table = pd.read_csv(path, index_col=0)
    table.iloc[row, table.columns.get_loc(column)] += change
    table.to_csv(path)


def test_format_1_directory_opens_for_every_command(tmp_path):
    comparison = bridge.diff(STORED_RUN, STORED_RUN / "posterior.nc", out=tmp_path / "diff")
    assert comparison.same
    assert not any("changed" in note or "not checked" in note for note in comparison.notes)
    run = bridge.diagnose(STORED_RUN, out=tmp_path / "diagnosis")
    assert (run.inconsistencies, run.converged) == ((), False)
    assert run.summary["mean"].equals(bridge.load(STORED_RUN).summary["mean"])
    model = read_stored_model(STORED_RUN)
    assert (model.spec.name, len(model.study.outcome)) == ("sa", 20)


@pytest.mark.parametrize(
    ("file", "column", "message"),
    [
        ("summary.csv", "mean", "summary.csv does not match the draws: it gives the mean of"),
        ("summary.csv", "r_hat", "it gives the r_hat of"),
        ("estimates.csv", "p_positive", "estimates.csv does not match the draws"),
        ("study.csv", "outcome", "data.R does not match study.csv"),
    ],
)
def test_edited_value_makes_run_different(run_copy, file, column, message):
    edit_cell(run_copy / file, 1, column, -0.01)
    for comparison in (bridge.diff(STORED_RUN, run_copy), bridge.diff(run_copy, STORED_RUN)):
        assert comparison.verdict == "different"
        assert "copy was changed after the run" in comparison.reason
        assert message in comparison.reason


def test_rounding_sorting_and_deleting_rows_is_not_an_edit(run_copy):
    for file in ("summary.csv", "estimates.csv"):
        pd.read_csv(run_copy / file).round(2).iloc[:0:-1].to_csv(run_copy / file, index=False)
    assert bridge.diff(STORED_RUN, run_copy).same
    pd.testing.assert_frame_equal(bridge.load(run_copy).summary, bridge.load(STORED_RUN).summary)


def test_edited_summary_and_verdict_are_recomputed(run_copy):
    edit_cell(run_copy / "summary.csv", 0, "mean", 5)
    record = json.loads((run_copy / "run.json").read_text("utf-8"))
    (run_copy / "run.json").write_text(json.dumps(record | {"converged": True, "reasons": []}))
    with pytest.warns(UserWarning, match="summary.csv does not match|run.json says converged"):
        run = bridge.load(run_copy)
    assert run.summary["mean"].iloc[0] == pytest.approx(run.draws.values[0].mean())
    assert not run.converged
    assert not bridge.diagnose(run_copy).converged


def test_rjags_detects_effect_edited_together_with_summary(run_copy):
    run = bridge.load(run_copy)
    run.draws["mid_effect_std"][:] *= 1.001
    write_run(replace(run, summary=Run.from_draws(run.draws).summary), run_copy)
    (run_copy / "estimates.csv").unlink()
    comparison = bridge.diff(run_copy, with_="rjags")
    assert comparison.verdict == "different"
    assert "The draws of mid_effect_std do not follow" in comparison.reason


def test_mismatch_from_another_release_is_only_noted(run_copy, monkeypatch):
    monkeypatch.setattr("bridge.results.audit.version", lambda _: "9.0")
    edit_cell(run_copy / "study.csv", 1, "outcome", 1)
    comparison = bridge.diff(STORED_RUN, run_copy)
    assert comparison.same
    assert any("data.R does not match" in note and "0.1.0" in note for note in comparison.notes)


def test_different_input_hashes_are_noted():
    run = bridge.load(STORED_RUN)
    other = replace(run, record={**run.record, "inputs": {"other.csv": "0" * 64}})
    assert "different contents" in bridge.diff(run, other).notes[0]
    assert not any("different contents" in note for note in bridge.diff(run, run).notes)


def test_missing_study_file_is_noted_as_unchecked(run_copy):
    (run_copy / "study.csv").unlink()
    comparison = bridge.diff(STORED_RUN, run_copy)
    assert comparison.same
    assert any("not checked" in note for note in comparison.notes)


@pytest.fixture(scope="module")
def mixed_convergence_directory(tmp_path_factory):
    """Save a converged fit whose only alternative model did not converge."""
    data = Path(__file__).parents[2] / "examples" / "simulated_one_case.csv"
    main = bridge.fit(data, model="io", seed=1)
    alternative = bridge.fit(data, model="si", seed=1, samples=20)
    assert (main.converged, alternative.converged) == (True, False)
    directory = tmp_path_factory.mktemp("fit") / "run"
    fit = replace(main, alternatives={"si": alternative})
    for run, path in ((fit, directory), (alternative, directory / "models" / "si")):
        write_run(run, path)
        write_study(run.model, path)
    return directory


def update_record(directory, **entries):
    record = json.loads((directory / "run.json").read_text("utf-8"))
    (directory / "run.json").write_text(json.dumps(record | entries))


def test_converged_flag_describes_main_model_only(mixed_convergence_directory):
    record = json.loads((mixed_convergence_directory / "run.json").read_text("utf-8"))
    assert (record["verdict"], record["converged"]) == ("converged", True)
    for directory in (mixed_convergence_directory, mixed_convergence_directory / "models" / "si"):
        assert bridge.diff(directory, directory).same


def test_first_release_flag_is_an_edit_only_if_all_alternatives_converged(
    mixed_convergence_directory, tmp_path
):
    directory = shutil.copytree(mixed_convergence_directory, tmp_path / "run")
    update_record(directory, converged=False)
    assert bridge.diff(directory, directory).same
    assert bridge.load(directory).convergence.converged
    update_record(directory / "models" / "si", converged=True)
    assert "run.json says not converged" in bridge.diff(directory, directory).reason


@pytest.mark.parametrize("entries", [{"converged": True}, {"verdict": "converged"}], ids=str)
def test_editing_either_convergence_key_is_detected(run_copy, entries):
    update_record(run_copy, **entries)
    assert "run.json says converged" in bridge.diff(STORED_RUN, run_copy).reason
