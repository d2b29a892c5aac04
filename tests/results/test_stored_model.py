import json
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

import bridge
from bridge.errors import InputError
from bridge.models.model import build_model
from bridge.models.spec import ModelSpec
from bridge.results.audit import load_audited_run
from bridge.results.stored_model import read_stored_model, serialize_model, write_study

RUN_DIRECTORY = Path(__file__).parents[1] / "posterior" / "run-format-1"
# Written by release 0.1.0, which had neither mean_effect nor follow_up.
TWO_LEVEL_DIRECTORY = Path(__file__).parent / "run-two-level-format-1"


def read_model_entry():
    return json.loads((RUN_DIRECTORY / "run.json").read_text("utf-8"))["model"]


def test_serialize_model_reproduces_first_release_entry():
    assert serialize_model(read_stored_model(RUN_DIRECTORY)) == read_model_entry() | {
        "spacing": 1.0,
        "follow_up": 1,
        "no_trend": False,
        "is_standardised": False,
        "columns": {},
        "choice_priors": [],
    }


@pytest.mark.parametrize(
    "spec",
    [
        ModelSpec("sa", as_published=True, time_origin=0.0),
        ModelSpec("ns", priors={"rho": "beta(4, 4)"}, prior_width=2.0),
        ModelSpec("averaged", follow_up=3),
        ModelSpec("averaged", choice_priors=(0.5, 0.6, 0.3, 0.1)),
        ModelSpec("sa", no_trend=True, is_standardised=True),
    ],
)
def test_model_spec_survives_a_round_trip(spec, tmp_path):
    model = build_model(read_stored_model(RUN_DIRECTORY).study, spec)
    write_study(model, tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"model": serialize_model(model)}), "utf-8")
    assert read_stored_model(tmp_path).spec == spec
    assert len(fields(ModelSpec)) == 10, "Give the new field a key in run.json."


def test_unknown_model_key_is_refused(tmp_path):
    shutil.copy(RUN_DIRECTORY / "study.csv", tmp_path)
    record = {"model": read_model_entry() | {"moderators": ["age"]}}
    (tmp_path / "run.json").write_text(json.dumps(record), "utf-8")
    with pytest.raises(InputError, match="run.json: model has the unknown key 'moderators'"):
        read_stored_model(tmp_path)


def test_first_release_smd_passes_audit_as_first_session_follow_up():
    notes = []
    run = load_audited_run(TWO_LEVEL_DIRECTORY, notes, recompute=True)
    assert "between_case_smd" in run.draws
    assert "mean_effect" not in run.draws
    assert (run.inconsistencies, notes) == ((), [])
    assert read_stored_model(TWO_LEVEL_DIRECTORY).spec.follow_up == 1


def test_first_release_run_serves_diff_with_rjags_and_plan():
    assert bridge.diff(TWO_LEVEL_DIRECTORY, with_="rjags").same
    assert "heterogeneous" in set(bridge.plan(TWO_LEVEL_DIRECTORY, replications=2).table["model"])


def test_averaged_fit_without_recorded_choice_priors_keeps_those_it_was_fitted_with(tmp_path):
    model = build_model(read_stored_model(RUN_DIRECTORY).study, ModelSpec("averaged"))
    entry = serialize_model(model)
    del entry["choice_priors"]
    write_study(model, tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"model": entry}), "utf-8")
    assert read_stored_model(tmp_path).space.choice_priors == (2 / 3, 0.7, 0.15, 0.15)
