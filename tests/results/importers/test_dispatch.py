"""A corrupt file of any format gives a comparable result or an InputError."""

import gzip
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.compare.verdict import compare_results
from bridge.errors import InputError
from bridge.posterior.draws import Draws
from bridge.results.export import write_coda, write_rds
from bridge.results.importers import dispatch
from bridge.results.sources import load_result

DRAWS = Draws(("a", "b[1,2]"), np.arange(24.0).reshape(2, 2, 6) / 7)
TABLE = b"node\tmean\tsd\tMC error\t2.5%\t95% CI\na\t1.5\t0.2\t1E-3\t1.1\t[1, 2]\n"
TABLE += b"b[1,2]\t1\t2\tNA\t0\t0-1\n"
REPLACEMENTS = [
    b"",
    b"\0",
    b"\xff" * 4,
    b"\x7f\xff\xff\xff",
    b"\n",
    b"\t",
    b"-",
    b"1e999",
    b'"',
    b"[",
    b"0",
]
EDITS = st.lists(
    st.tuples(
        st.floats(0, 1), st.integers(0, 4), st.sampled_from(REPLACEMENTS) | st.binary(max_size=4)
    ),
    max_size=4,
)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = write_coda(DRAWS, tmp_path_factory.mktemp("damaged") / "files")
    path = write_rds(DRAWS, directory / "draws.rds")
    path.write_bytes(gzip.decompress(path.read_bytes()))
    (directory / "table.txt").write_bytes(TABLE)
    return directory


@pytest.mark.parametrize("file", ["CODAindex.txt", "CODAchain1.txt", "draws.rds", "table.txt"])
@given(edits=EDITS)
def test_corrupt_file_raises_only_input_error(directory, file, edits):
    content = original = (directory / file).read_bytes()
    for fraction, length, replacement in edits:
        offset = int(fraction * len(content))
        content = content[:offset] + replacement + content[offset + length :]
    (directory / file).write_bytes(content)
    try:
        with suppress(InputError):
            result = dispatch.read_result(directory / file, lambda _: None)
            assert compare_results(result, DRAWS).verdict
    finally:
        (directory / file).write_bytes(original)


def test_table_above_size_limit_raises(tmp_path):
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(dispatch.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 20 MB"):
        dispatch.read_result(tmp_path / "big.txt")


def test_directory_with_zero_or_several_results_raises(tmp_path):
    with pytest.raises(InputError, match="not a run directory"):
        dispatch.read_result(tmp_path)
    for name in ("aindex.txt", "achain1.txt", "bindex.txt", "bchain1.txt"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match="several CODA indexes: aindex.txt, bindex.txt"):
        dispatch.read_result(tmp_path)


@pytest.mark.parametrize(("kind", "integer_rounding"), [("xlsx", 0.5), ("frame", 0.05)])
def test_numeric_cells_infer_trailing_zeros(tmp_path, kind, integer_rounding):
    columns = {"node": ["a", "b", "deviance"], "mean": [2, 0.48, 1235], "sd": [0.05, 0.19, 1.87]}
    pd.DataFrame(columns).to_excel(tmp_path / "paper.xlsx", index=False)
    table = load_result(
        pd.DataFrame(columns) if kind == "frame" else tmp_path / "paper.xlsx", print
    )
    assert list(table.rounding["mean"]) == pytest.approx([0.005, 0.005, integer_rounding])


def test_distant_spreadsheet_cell_raises_input_error(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = "mean", 1
    workbook.save(tmp_path / "paper.xlsx")
    with pytest.raises(InputError, match="stray cell"):
        dispatch.read_result(tmp_path / "paper.xlsx")
