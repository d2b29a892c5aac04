"""The cluster column, given or detected."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bridge.data.build import build_study
from bridge.data.read import read_study
from bridge.data.study import NoteKind
from bridge.errors import InputError


def build_frame(column="school", cluster_count=3, is_name_shared=False):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            column: f"S{cluster}",
            "case": f"P{case}" if is_name_shared else f"P{cluster}{case}",
            "session": session,
            "phase": "B" if session > 3 + case else "A",
            "outcome": 100 * cluster + 10 * case + rng.uniform(),
        }
        for cluster in range(cluster_count)
        for case in range(2)
        for session in range(1, 9)
    )


def assert_clusters_match_outcomes(study):
    assert study.clusters == ("S0", "S1", "S2")
    assert study.case_cluster.tolist() == [0, 0, 1, 1, 2, 2]
    assert (study.case_cluster[study.case] == study.outcome // 100).all()


def list_unused_notes(study):
    return [note for note in study.notes if note.kind is NoteKind.UNUSED_CLUSTER]


@pytest.mark.parametrize("column", ["cluster", "Study ID", "CLASS", "school", "site_name"])
@pytest.mark.parametrize("is_name_shared", [False, True])
def test_cluster_is_detected(column, is_name_shared):
    frame = build_frame(column, is_name_shared=is_name_shared).sample(frac=1, random_state=1)
    study = read_study(frame)
    assert_clusters_match_outcomes(study)
    assert study.cluster_label == column
    assert study.cases[0] == ("S0 / P0" if is_name_shared else "P00")


def test_shared_names_are_separate_cases_without_common_sessions():
    frame = build_frame(is_name_shared=True)
    assert_clusters_match_outcomes(read_study(frame.drop(columns="session")))
    frame["session"] += 20 * (frame["outcome"] // 100)
    assert_clusters_match_outcomes(read_study(frame))


def test_numeric_cluster_is_not_a_candidate_outcome():
    frame = build_frame("class").rename(columns={"outcome": "words"})
    frame["class"] = frame["words"] // 100
    assert read_study(frame).clusters == ("0", "1", "2")


def test_two_groups_need_the_option():
    frame = build_frame(cluster_count=2)
    study = read_study(frame)
    assert study.case_cluster is None
    assert "school" in list_unused_notes(study)[0]
    assert read_study(frame, cluster="School").clusters == ("S0", "S1")


def test_detection_can_be_turned_off():
    assert read_study(build_frame(), cluster="none").clusters == ()
    assert read_study(read_study(build_frame()), cluster="none").clusters == ()


def test_second_grouping_is_named():
    frame = build_frame("class", cluster_count=4)
    frame["school"] = frame["outcome"] // 200
    study = read_study(frame)
    assert study.cluster_label == "class"
    assert "school" in list_unused_notes(study)[0]


@pytest.mark.parametrize(("value", "cause"), [(None, "row 3"), ("S2", "changes within")])
def test_faulty_cluster_cell_is_reported(value, cause):
    frame = build_frame()
    frame.loc[2, "school"] = value
    assert cause in list_unused_notes(read_study(frame))[0]
    with pytest.raises(InputError, match=f"school.*{cause}"):
        read_study(frame, cluster="school")


@pytest.mark.parametrize(("value", "message"), [(None, "no school in row 3"), ("S0 x", "typo")])
def test_faulty_cluster_cell_is_refused_among_shared_names(value, message):
    frame = build_frame(is_name_shared=True)
    frame.loc[2, "school"] = value
    with pytest.raises(InputError, match=message):
        read_study(frame)


def test_constant_cluster_is_refused():
    with pytest.raises(InputError, match="school is S0 in every row"):
        read_study(build_frame(cluster_count=1), cluster="school")


def test_sheets_are_clusters(tmp_path):
    path = tmp_path / "review.xlsx"
    with pd.ExcelWriter(path) as writer:
        for name, part in build_frame(is_name_shared=True).groupby("school"):
            part.drop(columns="school").to_excel(writer, sheet_name=name, index=False)
    with pytest.raises(InputError, match="cluster='sheets'"):
        read_study(path)
    assert_clusters_match_outcomes(read_study(path, cluster="sheets"))


def test_build_study_separates_shared_names():
    assert_clusters_match_outcomes(build_study(**build_frame("cluster", is_name_shared=True)))


def read_full_study():
    frame = build_frame()
    frame["age"] = frame["outcome"] // 10
    frame["better"] = np.where(frame["school"] == "S1", "down", "up")
    frame["tutor"] = np.random.default_rng(1).choice(["x", "y", "z"], len(frame))
    frame.loc[1, ["outcome", "tutor"]] = None
    return read_study(frame, direction="better", moderator="age", covariate="tutor")


def test_columns_survive_json():
    study = read_full_study()
    record = json.loads(json.dumps(study.serialize_columns(), allow_nan=False))
    bare = build_study(**study.table[["case", "session", "phase", "outcome", "cluster"]])
    bare = replace(bare, clusters=(), case_cluster=None)
    restored = bare.restore_columns(record)
    pd.testing.assert_frame_equal(restored.table, study.table)
    assert restored.cluster_label == "school"
    pd.testing.assert_frame_equal(bare.restore_columns({}).table, bare.table)


def test_select_cases_keeps_every_column_aligned():
    study = read_full_study()
    expected = study.table[np.isin(study.case, [1, 4, 5])].reset_index(drop=True)
    selection = study.select_cases([1, 4, 5])
    pd.testing.assert_frame_equal(selection.table, expected)
    assert selection.clusters == ("S0", "S2")


def relabel_phases(frame, **labels):
    """Return `frame` with each named school's pair of labels in place of A and B."""
    pairs = zip(frame["school"], frame["phase"], strict=True)
    return frame.assign(phase=[labels.get(s, "AB")[phase == "B"] for s, phase in pairs])


def assert_same_series(study, expected):
    assert study.clusters == expected.clusters
    for name in ("case", "session", "condition"):
        np.testing.assert_array_equal(getattr(study, name), getattr(expected, name))
    np.testing.assert_allclose(study.outcome, expected.outcome)


@pytest.mark.parametrize(
    ("labels", "conditions"),
    [
        ({"S0": ("A", "Praise"), "S1": ("A", "Tokens")}, ("A", "treatment")),
        ({"S0": ("Baseline", "Praise"), "S1": ("0", "1")}, ("baseline", "treatment")),
        ({"S2": ("No choice", "B")}, ("baseline", "B")),
    ],
)
def test_clusters_may_name_their_phases_differently(labels, conditions):
    study = read_study(relabel_phases(build_frame(), **labels))
    assert study.conditions == conditions
    assert_same_series(study, read_study(build_frame()))


def test_treatments_stay_apart_on_request_or_if_a_cluster_has_both():
    frame = relabel_phases(build_frame(), S0=("A", "Praise"))
    assert read_study(frame, design="several-treatments").conditions == ("A", "B", "Praise")
    frame.loc[(frame["school"] == "S1") & (frame["session"] > 6), "phase"] = "Praise"
    assert read_study(frame).conditions == ("A", "B", "Praise")


@pytest.mark.parametrize("labels", [("B", "C"), ("Praise", "Praise")])
def test_cluster_without_baseline_is_refused(labels):
    with pytest.raises(InputError, match="no baseline"):
        read_study(relabel_phases(build_frame(), S0=labels))


def test_second_column_of_studies_is_no_evidence_of_unlike_cases():
    frame = build_frame("cluster")
    study = read_study(frame.assign(study=frame["cluster"] + " et al."))
    assert NoteKind.UNLIKE_CASES not in [note.kind for note in study.notes]


def test_shared_names_in_two_groups_suggest_cluster_option():
    with pytest.raises(InputError, match="Give cluster='school'"):
        read_study(build_frame(cluster_count=2, is_name_shared=True))


def write_workbook(path, sheets):
    with pd.ExcelWriter(path) as writer:
        for name, part in sheets.items():
            part.drop(columns="school", errors="ignore").to_excel(
                writer, sheet_name=name, index=False
            )
    return path


def test_sheets_may_differ_in_columns_labels_and_layout(tmp_path):
    frame = relabel_phases(build_frame(), S0=("0", "1"), S1=("1", "2"))
    sheets = dict(list(frame.groupby("school")))
    sheets["S1"].columns = ["school", "Student", "Day", "Condition", "Score"]
    wide = sheets["S2"].pivot(index="session", columns="case", values=["outcome", "phase"])
    wide.columns = [f"{case} {name}" for name, case in wide.columns]
    sheets["S2"] = wide.sort_index(axis=1).reset_index()
    study = read_study(write_workbook(tmp_path / "review.xlsx", sheets), cluster="sheets")
    assert_same_series(study, read_study(build_frame()))
    assert NoteKind.UNLIKE_CASES not in [note.kind for note in study.notes]


def test_sheets_keep_predictors_filters_and_evidence_of_units(tmp_path):
    frame = build_frame(cluster_count=4)
    frame["age"] = frame["outcome"] // 10
    frame["goal"] = np.where(frame["school"] == "S1", "decrease", "increase")
    sheets = {name: part[::-1] for name, part in frame.groupby("school")}
    sheets["S1"] = sheets["S1"].rename(columns={"outcome": "Tantrums", "age": "AGE"})
    path = write_workbook(tmp_path / "review.xlsx", sheets)
    options = {"moderator": "age", "direction": "auto", "where": {"case!": "P00,P30,P31"}}
    study = read_study(path, cluster="sheets", **options)
    assert study.cases == ("P01", "P10", "P11", "P20", "P21")
    assert study.moderators[0].values.tolist() == [1, 10, 11, 20, 21]
    assert study.case_direction.tolist() == [1, -1, -1, 1, 1]
    assert NoteKind.UNLIKE_CASES in [note.kind for note in study.notes]
    assert not any(name in " ".join(study.notes) for name in ("P00", "P30", "S3"))


def test_unreadable_sheet_is_named_with_a_remedy(tmp_path):
    sheets = dict(list(build_frame().groupby("school")))
    sheets["S1"] = sheets["S1"].assign(phase="A")
    with pytest.raises(InputError, match=r"sheet S1: every observation.*'sheets!': 'S1'"):
        read_study(write_workbook(tmp_path / "review.xlsx", sheets), cluster="sheets")


@pytest.mark.parametrize(
    ("name", "words", "expected"),
    [
        ("Direction", ("up", "down"), [1, 1, -1, -1, 1, 1]),
        ("Improvement", ("Increase.", "-"), [1, 1, -1, -1, 1, 1]),
        ("goal", ("increase", "decrease"), [1, 1, -1, -1, 1, 1]),
        ("goalDirection_1", ("up", "down"), [1, 1, -1, -1, 1, 1]),
        ("ability", ("high", "low"), None),
        ("prevalence", ("high", "low"), None),
        ("REDIRECTION", ("high", "low"), None),
        ("stimulus valence", ("positive", "negative"), None),
        ("direction", ("down", "down"), None),
    ],
)
def test_opposite_directions_are_detected(name, words, expected):
    frame = build_frame()
    frame[name] = np.where(frame["school"] == "S1", words[1], words[0])
    signs = read_study(frame, direction="auto").case_direction
    assert (None if signs is None else signs.tolist()) == expected
    assert read_study(frame).case_direction is None


def test_sheets_may_name_their_directions_differently(tmp_path):
    sheets = {name: part.assign(direction="up") for name, part in build_frame().groupby("school")}
    sheets["S1"] = sheets["S1"].drop(columns="direction").assign(improvement="down")
    path = write_workbook(tmp_path / "review.xlsx", sheets)
    study = read_study(path, cluster="sheets", direction="auto")
    assert study.case_direction.tolist() == [1, 1, -1, -1, 1, 1]


def test_missing_value_code_in_moderator_is_noted():
    frame = build_frame()
    frame["age"] = np.where(frame["case"] == "P00", -99, 5 + frame["outcome"] // 100)
    assert "-99 is read as a value of age" in " ".join(read_study(frame, moderator="age").notes)


def test_misspelt_direction_is_refused_by_row():
    frame = build_frame()
    frame["direction"] = np.where(frame["school"] == "S1", "down", "up")
    frame.loc[2, "direction"] = "upp"
    with pytest.raises(InputError, match="'upp' in row 3"):
        read_study(frame, direction="auto")
