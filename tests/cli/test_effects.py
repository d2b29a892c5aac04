import pandas as pd
import pytest

import bridge
from bridge.io.csv import read_result_csv

NAME = "=<b>Ana</b>"
STUDY = pd.DataFrame(
    {
        "case": [NAME] * 12 + ["Ben"] * 3,
        "phase": list("AAABBBAAABBB" + "AAA"),
        "outcome": [7, 9, 8, 3, 2, 4, 3, 3, 3, 1, 1, 2, 5, 6, 5],
    }
)


def test_command_describes_input_and_writes_effects_table(scedbridge, tmp_path):
    STUDY.to_csv(tmp_path / "étude 1.csv", index=False)
    process = scedbridge("effects", "étude 1.csv", "--direction", "down", "--out", "out")
    assert process.returncode == 0, process.stderr
    for text in ("2 cases, 15 observations", "Improvement is a decrease", "stays in baseline"):
        assert text in process.stdout
    assert f"\n'{NAME}," in (tmp_path / "out/effects.csv").read_text()
    written, table = read_result_csv(tmp_path / "out/effects.csv"), bridge.effects(STUDY).table
    assert written["case"].tolist() == [NAME, "Ben"]
    assert (written["nap"][0], table["nap"][0]) == (1, 0)
    assert written["smd"][0] == -table["smd"][0] == pytest.approx(5 * 4 / 7)


def test_bad_input_exits_2_and_writes_nothing(scedbridge, tmp_path):
    STUDY.to_csv(tmp_path / "a.csv", index=False)
    process = scedbridge("effects", "a.csv", "--where", "case=Cy")
    assert process.returncode == 2 and "Traceback" not in process.stderr
    assert "The values of case are" in process.stderr
    assert not (tmp_path / "runs").exists()


def test_pool_phases_includes_later_phases():
    row = bridge.effects(STUDY, direction="down", pool_phases=True).table.iloc[0]
    assert (row["n_a"], row["n_b"], row["nap"]) == (6, 6, pytest.approx(31.5 / 36))
    assert pd.isna(row["tau_u"]) and "Tau-U: the baseline does not all come before" in row["note"]


def test_counts_with_exposure_are_compared_as_rates():
    result = bridge.effects(STUDY.assign(minutes=STUDY["outcome"]), exposure="minutes")
    assert result.table["nap"][0] == 0.5


def test_notebook_html_escapes_names():
    assert "<b>" not in bridge.effects(STUDY)._repr_html_()
