import re
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.data.read import read_study
from bridge.errors import InputError

reuse_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def replace_cell(frame, row, column, value):
    frame = frame.astype(object)
    frame.loc[row, column] = value
    return frame


def test_notes_describe_study(tidy):
    assert read_study(replace_cell(tidy, 2, "outcome", None).assign(room="4b")).notes == (
        "Read the data frame: 2 cases, 15 observations, 1 missing.",
        "Columns: case = case, session = session, phase = phase, outcome = outcome.",
        "Cases: Zoë and Ben.",
        "Design: multiple-baseline. Phases (observations): baseline (8) and treatment (7).",
        "The baseline is baseline, by its label.",
        "Not used: 1 column.",
    )
    assert read_study(tidy.assign(room="4b")).private_notes == ("Not used: room.",)


@reuse_fixtures
@given(st.permutations(range(16)))
def test_study_is_invariant_to_row_order(tidy, order):
    frame = tidy.assign(phase=[*"AAxyYxyx", *"AaYxxyxy"])
    first, second = (asdict(read_study(each)) for each in (frame, frame.iloc[list(order)]))
    np.testing.assert_equal(first | {"row": None}, second | {"row": None})


@pytest.mark.parametrize(
    "names",
    [
        ["Participant ID", "Session #", "Condition", "Score (%)"],
        ["CASENAME", "mt", "CondName", "values"],
        ["student", "Day", "Tx", "Words read"],
    ],
)
def test_common_headings_are_recognised(tidy, assert_tidy, names):
    assert_tidy(read_study(tidy.set_axis(names, axis=1)))


def test_column_options_override_headings(tidy, assert_tidy):
    frame = tidy.set_axis(["Kind", "Sitzung", "Bedingung", "Wert"], axis=1)
    assert_tidy(
        read_study(frame, case="kind", session="SITZUNG", phase="Bedingung", outcome="Wert")
    )


def test_missing_outcome_keeps_index_without_session_column(tidy):
    frame = replace_cell(tidy.drop(columns="session"), 1, ["phase", "outcome"], None)
    study = read_study(frame)
    assert study.session[:3].tolist() == [1, 3, 4]
    assert any("Left out" in note and "row 2" in note for note in study.notes)


@pytest.mark.filterwarnings("error")
def test_unused_column_of_huge_numbers_is_ignored(tidy, assert_tidy):
    assert_tidy(read_study(tidy.drop(columns="session").assign(barcode="9" * 400)))


def test_case_without_outcome_is_excluded_with_note(tidy):
    study = read_study(replace_cell(tidy, tidy["case"] == "Ben", "outcome", "NA"))
    assert study.cases == ("Zoë",)
    assert "Left out, with no outcome at all: Ben." in study.private_notes


def test_case_labels_stay_text(read_csv_text, tidy):
    text = tidy.to_csv(index=False).replace("Zoë", "007").replace("Ben", "NA")
    assert read_csv_text(text).cases == ("007", "NA")


@pytest.mark.parametrize("where", [{"Case": "zoë"}, {"case!": "Ben"}, {"case": ["Zoë"]}])
def test_where_includes_or_excludes_rows(tidy, where):
    assert read_study(tidy, where=where).cases == ("Zoë",)


def stack_measures(frame):
    return pd.concat([frame.assign(test="reading"), frame.assign(test="writing")])


INVALID_TABLES = {
    "Zoë has session 7 more than once, in rows 3 and 7. The one in row 3 stands between 2 and 4": (
        lambda f: replace_cell(f, 2, "session", 7)
    ),
    "an outcome but no phase in row 3": lambda f: replace_cell(f, 2, "phase", None),
    "an outcome but no case in row 3": lambda f: replace_cell(f, 2, "case", " "),
    "in row 3: 'ill'": lambda f: replace_cell(f, 2, "outcome", "ill"),
    "'treatmnet' in row 6 looks like a typo": lambda f: replace_cell(f, 5, "phase", "treatmnet"),
    "'Benn' in row 10 looks like a typo": lambda f: replace_cell(f, 9, "case", "Benn"),
    "session 8000000000 in row 8 is far from the other sessions": lambda f: replace_cell(
        f, 7, "session", 8e9
    ),
    "no baseline (baseline) observation for Ben": lambda f: f.drop(range(8, 13)),
    "choose one with where={'test': 'reading'}": stack_measures,
    "the phases start again, as the column test": lambda f: stack_measures(
        f.drop(columns="session")
    ),
    "give case='kid'": lambda f: f.drop(columns="session").rename(columns={"case": "kid"}),
    "session='visit'": lambda f: f.assign(visit=2 * f.pop("session")),
    "session='rows' if the rows": lambda f: f.assign(
        session=f.groupby(["case", "phase"]).cumcount()
    ),
    "may not be the session": lambda f: f.assign(time=f.pop("session") * 5 % 9),
    "outcome and score. Choose with outcome=": lambda f: f.assign(score=1),
    "Choose with phase=": lambda f: f.assign(condition=["am", "pm"] * 8),
    "the session could be day and week": lambda f: f.assign(day=f.pop("session"), week=[1, 2] * 8),
    "has no data": lambda f: f[:0],
}


@pytest.mark.parametrize("message", INVALID_TABLES)
def test_invalid_table_error_names_cause_and_location(tidy, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_study(INVALID_TABLES[message](tidy))


def test_session_span_over_limit_is_rejected_even_if_confirmed(tidy):
    with pytest.raises(InputError, match="the outlying session"):
        read_study(replace_cell(tidy, 7, "session", 8e9), session="session")


def test_stacked_series_are_filtered_or_read_as_cases(tidy, assert_tidy):
    assert_tidy(read_study(stack_measures(tidy), where={"test": "writing"}))
    assert read_study(stack_measures(tidy), case="case,test").cases[:2] == (
        "Zoë / reading",
        "Zoë / writing",
    )


@pytest.mark.parametrize(
    ("note", "change"),
    [
        ("spacing of sessions is 7", lambda f: f.assign(session=7 * f["session"])),
        ("differ in unit (min and s)", lambda f: f.assign(unit=["s"] * 8 + ["min"] * 8)),
        ("-99 is read as an observation", lambda f: replace_cell(f, 2, "outcome", -99)),
        ("Observed only in baseline: Ben", lambda f: f[:13]),
        (
            "may be typos in the session or the label: Zoë at 0",
            lambda f: replace_cell(f, 7, "session", 0),
        ),
    ],
)
def test_anomaly_adds_note(tidy, note, change):
    assert note in " ".join(read_study(change(tidy)).notes)


CORRUPTIONS = [
    "",
    ",",
    ";",
    "\n",
    '"',
    "\t",
    " ",
    "1e999",
    "-",
    "A",
    "baseline",
    "case",
    "1/2/03",
    "²",
]


@reuse_fixtures
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 30), st.sampled_from(CORRUPTIONS))))
def test_corrupted_file_gives_valid_study_or_input_error(read_csv_text, tidy, edits):
    text = tidy.to_csv(index=False)
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    try:
        study = read_csv_text(text)
    except InputError as error:
        assert "study.csv" in str(error)
    else:
        assert (np.diff(study.session)[np.diff(study.case) == 0] > 0).all()
        assert not np.isinf(study.outcome).any()


GUIDE = "Methods Guide - DCES Models 1-2.xlsx"
AS_SAVED = [
    ("2HCH996Z.csv", {}, 3, 72),
    ("Alber-Morgan-2007.csv", {}, 4, 119),
    ("BCSMD Site 1 Take 3.csv", {}, 3, 50),
    ("BCSMD Site 1 Take 3.txt", {}, 3, 50),
    ("Carson-weird.csv", {}, 2, 63),
    ("Some weird SCD file.csv", {}, 2, 63),
    ("Kattenberg-data.csv", {"phase": "Daytype", "outcome": "SRL_SCORE_MEAN"}, 6, 143),
    ("Krupp (2011) Study Hall Setting wo Maintenance.csv", {}, 3, 67),
    ("Musser.csv", {}, 5, 120),
    ("Narozanic and Blair_datasets_long_academic.csv", {}, 3, 35),
    ("Narrative Production Data 080720b.csv", {}, 44, 1171),
    ("Wright & McCathren data (wide).csv", {"outcome": "Problem_behavior"}, 4, 97),
    ("ex_2011b1.txt", {}, 1, 13),
    ("test.csv", {}, 50, 1381),
    ("Lane.2007.EC.74.1.47.xlsx", {"where": {"OutcomeName": "Oral Reading Fluency"}}, 7, 153),
    ("Some SCDs.xlsx", {"sheet": "Carson"}, 3, 47),
    ("Some SCDs.xlsx", {"sheet": "Anglesea"}, 3, 55),
    ("Some SCDs.xlsx", {"sheet": "Mesa"}, 2, 63),
    ("Raw Data.xlsx", {"outcome": "AFQ-Y"}, 9, 108),
    (GUIDE, {"sheet": "Case Harris for App rev"}, 4, 56),
    (GUIDE, {"sheet": "Peltier for App rev"}, 12, 232),
    ("AlberMorgan.rds", {}, 4, 119),
    ("Laski.RData", {}, 8, 128),
]


@pytest.mark.shared
@pytest.mark.parametrize(("name", "options", "cases", "observations"), AS_SAVED)
def test_as_saved_file_has_expected_counts(shared, name, options, cases, observations):
    study = read_study(shared / "data/as-saved" / name, **options)
    assert (len(study.cases), np.isfinite(study.outcome).sum()) == (cases, observations)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("sheet", "name"), [("Carson", "carson2008"), ("Anglesea", "anglesea2008")]
)
def test_phase_counter_is_not_the_condition(shared, sheet, name):
    saved = read_study(shared / "data/as-saved/Some SCDs.xlsx", sheet=sheet)
    clean = read_study(shared / f"data/studies/{name}.csv")
    np.testing.assert_array_equal(saved.condition, clean.condition)
    np.testing.assert_allclose(saved.outcome, clean.outcome)


@pytest.mark.shared
def test_sheet_with_summary_rows_is_rejected(shared):
    path, sheet = shared / "data/as-saved" / GUIDE, "Peltier Fig Data"
    with pytest.raises(InputError, match=f"sheet {sheet}: .* rows 29.* summaries"):
        read_study(path, sheet=sheet)
    study = read_study(pd.read_excel(path, sheet, nrows=26, engine="openpyxl"))
    assert (len(study.cases), np.isfinite(study.outcome).sum()) == (12, 232)


@pytest.mark.shared
def test_published_studies_round_trip_except_mistyped_session(shared):
    paths = sorted((shared / "data/studies").glob("*.csv"))
    assert len(paths) == 19
    for path in paths:
        frame, where = pd.read_csv(path), None
        if path.stem == "facon2008":
            with pytest.raises(InputError, match="The one in row 30 stands between 28 and 30"):
                read_study(path)
            frame.loc[28, "session"] = 29
            assert read_study(frame).design == "changing-criterion"
            continue
        if frame.duplicated(["case", "session"]).any():
            where = {"measure": frame["measure"][0]}
            frame = frame[frame["measure"] == where["measure"]]
        study = read_study(path, where=where)
        assert study.conditions[0] in ("baseline", "A", "SSR", "No Choice")
        ours = study.table.set_index(study.row - 2).sort_index()
        pd.testing.assert_frame_equal(ours, frame[ours.columns], check_dtype=False)
