import json
import pickle
from pathlib import Path

import numpy as np

from bridge.data.read import read_study
from bridge.data.study import NoteKind
from bridge.models.model import build_model
from bridge.models.spec import ModelSpec
from bridge.results.stored_model import read_stored_model, serialize_model, write_study


def test_notes_are_strings_whose_kind_survives_pickling(tidy):
    frame = tidy.assign(unit=["s"] * 8 + ["min"] * 8)
    notes = pickle.loads(pickle.dumps(read_study(frame, where={"session!": 8}))).notes
    assert {note.kind: note[:18] for note in notes if note.kind is not NoteKind.GENERAL} == {
        NoteKind.ROW_FILTER: "--where session!=.",
        NoteKind.UNLIKE_CASES: "The cases differ i",
    }
    assert json.loads(json.dumps(notes)) == list(notes)


def test_study_keeps_absolute_path_of_its_file(tidy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tidy.to_csv("a.csv", index=False)
    assert read_study(read_study("a.csv")).path == tmp_path / "a.csv"
    assert read_study(tidy).path is None


SURVEYS = Path(__file__).parent / "tables" / "two_surveys.csv"


def build_sleep_model(**options):
    return build_model(read_study(SURVEYS, outcome="sleep", **options), ModelSpec("sa"))


def test_rows_without_outcome_do_not_set_lag_unit():
    full, filtered = build_sleep_model(), build_sleep_model(where={"survey": "sleep"})
    assert full.study.spacing == filtered.study.spacing
    assert set(full.design_matrix.lag[1:]) <= {0, 1}
    np.testing.assert_allclose(
        full.design_matrix.values[full.design_matrix.observed_rows], filtered.design_matrix.values
    )


def test_stored_model_keeps_lag_unit_of_its_release(tmp_path):
    model = build_sleep_model()
    write_study(model, tmp_path)
    record = serialize_model(model)
    (tmp_path / "run.json").write_text(json.dumps({"model": record}))
    assert read_stored_model(tmp_path).study.spacing == model.study.spacing
    del record["spacing"]
    (tmp_path / "run.json").write_text(json.dumps({"model": record}))
    assert read_stored_model(tmp_path).study.spacing == np.median(np.diff(model.study.session))
