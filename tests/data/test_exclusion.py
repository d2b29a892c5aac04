"""The labels of excluded rows and sheets stay out of everything that is stored."""

import pandas as pd
import pytest

import bridge

EXCLUDED_NAME = "Zebulon"


@pytest.fixture
def frame(series):
    return series(Ana="AAAAABBBBB", **{EXCLUDED_NAME: "AAAAAABBBB"})


def assert_directory_is_clean(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    assert any(b"Ana" in path.read_bytes() for path in paths)
    assert [p.name for p in paths if EXCLUDED_NAME.lower().encode() in p.read_bytes().lower()] == []


def test_run_directory_omits_excluded_case(frame, tmp_path):
    frame.to_csv(tmp_path / "study.csv", index=False)
    options = {"engine": "native", "samples": 200, "seed": 1, "out": tmp_path / "run"}
    bridge.fit(tmp_path / "study.csv", where={"case!": EXCLUDED_NAME}, **options)
    assert_directory_is_clean(tmp_path / "run")


def pivot_cases(frame):
    wide = frame.pivot(index="session", columns="case")
    wide.columns = [f"{case} {kind}".removesuffix(" outcome") for kind, case in wide.columns]
    return wide


EXCLUSIONS = {
    "list": lambda f: (f, {"where": {"case!": [EXCLUDED_NAME.lower()]}}),
    "kept": lambda f: (f, {"where": {"case": "Ana"}}),
    "kept, then excluded": lambda f: (
        f,
        {"where": {"case": f"Ana,{EXCLUDED_NAME}", "case!": EXCLUDED_NAME}},
    ),
    "other column": lambda f: (f.assign(room=f["case"]), {"where": {"room!": EXCLUDED_NAME}}),
    "no outcome": lambda f: (f.assign(outcome=f["outcome"].where(f["case"] == "Ana")), {}),
    "case column": lambda f: (
        pivot_cases(f).assign(**{f"{EXCLUDED_NAME} notes": "ill"}),
        {"where": {"case!": EXCLUDED_NAME}},
    ),
    "not in --outcome": lambda f: (
        pivot_cases(f).drop(columns=f"{EXCLUDED_NAME} phase"),
        {"case": "columns", "outcome": "Ana"},
    ),
    "unused column": lambda f: (
        pivot_cases(f).drop(columns=f"{EXCLUDED_NAME} phase"),
        {"outcome": "Ana"},
    ),
    "equal phase columns": lambda f: (
        pivot_cases(f.assign(phase=[*"AAAAABBBBB"] * 2)).iloc[:, ::-1],
        {"outcome": "Ana"},
    ),
    "condition column": lambda f: (
        f.assign(
            phase=[*"AAAAABBB", EXCLUDED_NAME, EXCLUDED_NAME] * 2, case=["Ana"] * 10 + ["Bo"] * 10
        ).pivot(index=["case", "session"], columns="phase", values="outcome"),
        {"where": {"phase!": EXCLUDED_NAME}},
    ),
}


@pytest.mark.parametrize("name", EXCLUSIONS)
def test_effects_directory_omits_excluded_labels(frame, tmp_path, name):
    data, options = EXCLUSIONS[name](frame)
    bridge.effects(data, out=tmp_path / "effects", **options)
    assert_directory_is_clean(tmp_path / "effects")


@pytest.mark.parametrize("options", [{"where": {"sheets!": EXCLUDED_NAME}}, {"sheet": "Ana"}])
def test_notes_omit_excluded_sheets(frame, tmp_path, options):
    with pd.ExcelWriter(tmp_path / "study.xlsx") as writer:
        for name, rows in frame.groupby("case"):
            rows.drop(columns="case").to_excel(writer, sheet_name=name, index=False, startrow=1)
            writer.sheets[name]["A1"] = f"Scores of {name}"
        pd.DataFrame({"About": ["ill"]}).to_excel(writer, sheet_name=f"About {EXCLUDED_NAME}")
    bridge.effects(tmp_path / "study.xlsx", out=tmp_path / "effects", **options)
    assert_directory_is_clean(tmp_path / "effects")
