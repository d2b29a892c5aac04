"""``effects`` for each study of a synthesis."""

import numpy as np
import pandas as pd
import pytest

import bridge


def build_study(seed, labels=("A", "B"), case_count=3):
    case, session = np.divmod(np.arange(12 * case_count), 12)
    is_treated = session > 3 + case
    outcome = np.random.default_rng(seed).normal(10 + case + 2 * is_treated)
    phase = np.array(labels)[1 * is_treated]
    return pd.DataFrame({"case": case, "session": session, "phase": phase, "outcome": outcome})


@pytest.fixture
def studies():
    return {
        "First": build_study(0),
        "Second": build_study(1, ("baseline", "praise")),
        "Small": build_study(2, case_count=2),
        "Untreated": build_study(3, ("A", "A")),
    }


def stack_studies(studies):
    return pd.concat(studies, names=["paper", None]).reset_index("paper").reset_index(drop=True)


def assert_matches_separate_calls(result, studies):
    table = result.between_cases.set_index("cluster")
    assert list(table.index) == list(studies)
    for name in ("First", "Second"):
        expected = bridge.effects(studies[name]).between_cases["estimate"][0]
        assert table.loc[name, "estimate"] == pytest.approx(expected)
    assert "2 of 4 studies: Small and Untreated" in result.notes[-1]
    assert "three cases" in table.loc["Small", "note"]
    assert "every observation is in the phase A" in result.private_notes[-1]
    assert result.table["cluster"].tolist() == ["First"] * 3 + ["Second"] * 3 + ["Small"] * 2


def test_column_gives_each_study(studies):
    assert_matches_separate_calls(bridge.effects(stack_studies(studies), cluster="paper"), studies)


def test_sheets_give_each_study(studies, tmp_path):
    studies["Second"].columns = ["Student", "Day", "Condition", "Score"]
    with pd.ExcelWriter(path := tmp_path / "review.xlsx") as writer:
        for name, frame in (studies | {"Withheld": build_study(4)}).items():
            frame.to_excel(writer, sheet_name=name, index=False)
    out = tmp_path / "out"
    result = bridge.effects(path, cluster="sheets", where={"sheets!": "Withheld"}, out=out)
    assert_matches_separate_calls(result, studies)
    assert not any("Withheld" in file.read_text() for file in out.iterdir())


def test_direction_column_turns_each_case():
    frame = build_study(0).assign(better=lambda f: np.where(f["case"] == 1, "decrease", "increase"))
    result, upwards = bridge.effects(frame, direction="better"), bridge.effects(frame)
    assert result.table["direction"].tolist() == ["up", "down", "up"]
    np.testing.assert_allclose(result.table["tau"], upwards.table["tau"] * [1, -1, 1])
    assert "opposite directions" in result.between_cases["note"][0]


def test_study_with_unlike_units_has_no_smd():
    mixed = build_study(1).assign(unit=lambda f: np.where(f["case"] == 0, "rate", "share"))
    mixed.loc[mixed["case"] == 0, "outcome"] *= 100
    frame = stack_studies({"Like": build_study(0).assign(unit="rate"), "Mixed": mixed})
    table = bridge.effects(frame, cluster="paper").between_cases
    assert table["estimate"].isna().tolist() == [False, True]
    assert "different scales" in table["note"][1]
