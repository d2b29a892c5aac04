import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from bridge.errors import InputError
from bridge.io.csv import read_result_csv
from bridge.simulation import store
from bridge.simulation.result import read_simulation, write_summaries
from bridge.simulation.store import (
    CONVERGED,
    ESTIMATE_COLUMNS,
    FAILED,
    FitRecord,
    TaskResult,
    open_store,
)

STORED = Path(__file__).parent / "stored"
RECORD = {
    "title": "=1+1 <script>",
    "scedbridge": "0",
    "models": ["$<i>$"],
    "planned": 6,
    "identity": {
        "seed": 1,
        "engine": "native",
        "factors": [["kind", ["=cmd()", "b"]]],
        "constants": {},
        "parameters": None,
    },
}


def build_result(replication, status=CONVERGED):
    values = np.full((1, len(ESTIMATE_COLUMNS)), float(replication))
    record = FitRecord(status) if status == FAILED else FitRecord(status, "", ["p"], values)
    return TaskResult.from_records(
        np.array([[0, replication, 0], [1, replication, 0]]), [record] * 2
    )


def test_unfinished_run_reports_missing_fit_count(tmp_path):
    with open_store(tmp_path, RECORD) as fit_store:
        assert len(read_simulation(tmp_path).measures) == 0
        fit_store.add_result(build_result(2))
        assert "Unfinished: 4 fits" in repr(read_simulation(tmp_path))


def test_interrupted_merge_yields_no_duplicates(tmp_path):
    with open_store(tmp_path, RECORD) as fit_store:
        for replication in (2, 1):
            fit_store.add_result(build_result(replication))
        parts = {path: path.read_bytes() for path in (tmp_path / "parts").iterdir()}
        fit_store.merge_parts()
        for path, content in parts.items():
            path.write_bytes(content)
        fit_store.add_result(build_result(3))
        assert read_simulation(tmp_path).estimates["mean"].tolist() == [1, 2, 3] * 2
        fit_store.merge_parts()
    assert len(read_simulation(tmp_path).fits) == 6


def test_parts_are_merged_at_max_part_count(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_MAX_PART_COUNT", 3)
    with open_store(tmp_path, RECORD) as fit_store:
        for replication in range(1, 8):
            fit_store.add_result(build_result(replication))
    assert len(list((tmp_path / "parts").iterdir())) == 1
    assert len(read_simulation(tmp_path).fits) == 14


@pytest.mark.parametrize("status", [CONVERGED, FAILED])
def test_summaries_escape_user_text(tmp_path, status):
    with open_store(tmp_path, RECORD) as fit_store:
        fit_store.add_result(build_result(1, status))
    result = read_simulation(tmp_path)
    write_summaries(result, tmp_path)
    assert "0,'=cmd()," in (tmp_path / "measures.csv").read_text("utf-8")
    for page in ((tmp_path / "report.html").read_text("utf-8"), result._repr_html_()):
        assert "<script>" not in page and "<i>" not in page


def test_unrelated_directory_is_rejected_unchanged(tmp_path):
    (tmp_path / "thesis.docx").touch()
    with (
        pytest.raises(InputError, match="not a simulation's directory"),
        open_store(tmp_path, RECORD),
    ):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.docx"]


def test_uncreatable_directory_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(InputError, match="cannot be written"),
        open_store(tmp_path / "file/x", RECORD),
    ):
        pass


def test_truncated_file_error_names_file_and_remedy(tmp_path):
    directory = shutil.copytree(STORED, tmp_path / "copy")
    (directory / "fits.parquet").write_bytes((directory / "fits.parquet").read_bytes()[:-20])
    with pytest.raises(InputError, match="fits.parquet is damaged.*done again"):
        read_simulation(directory)


@pytest.mark.parametrize("pattern", [b"max_r_hat", np.float64(0.123).tobytes()])
def test_single_byte_corruption_is_detected(tmp_path, pattern):
    with open_store(tmp_path, RECORD) as fit_store:
        fit = FitRecord(FAILED, seconds=0.123)
        fit_store.add_result(TaskResult.from_records(np.array([[0, 1, 0]]), [fit]))
    (path,) = tmp_path.glob("parts/*.parquet")
    path.write_bytes(path.read_bytes().replace(pattern, b"x" + pattern[1:]))
    with pytest.raises(InputError, match="is damaged"):
        read_simulation(tmp_path)


@pytest.mark.parametrize("change", [{"planned": "6"}, {"models": [None]}, {"identity": {}}])
def test_invalid_record_entry_is_rejected(tmp_path, change):
    (tmp_path / "study.json").write_text(json.dumps({"format": 1} | RECORD | change))
    with pytest.raises(InputError, match="study.json is missing or damaged"):
        read_simulation(tmp_path)


def test_newer_format_version_is_rejected(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps({"format": store.FORMAT_VERSION + 1}), "utf-8")
    with pytest.raises(InputError, match="later scedbridge"):
        read_simulation(tmp_path)


def test_format_1_fixture_gives_stored_measures():
    """Never regenerate this directory; add another when the format changes."""
    result, expected = read_simulation(STORED), read_result_csv(STORED / "measures.csv")
    assert (len(result.fits), result.factors) == (16, ["rho"])
    for name in ("n", "bias", "rmse_mcse", "coverage", "width"):
        assert result.measures[name].tolist() == pytest.approx(expected[name].tolist())
