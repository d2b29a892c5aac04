import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from bridge.io.csv import read_result_csv, write_csv


def test_write_csv_escapes_formulas_but_not_numbers(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@A1", "-a", " +b"], "x": [-0.1, 1 / 3, np.nan, 2]})
    write_csv(frame, tmp_path / "a.csv")
    expected = "'=name,x\n'=1+1,-0.1\n'@A1,0.3333333333333333\n'-a,\n' +b,2.0\n"
    assert (tmp_path / "a.csv").read_text() == expected


@given(
    st.lists(
        st.tuples(st.text("'=+-@ \t,\"\n07NAé", min_size=1), st.floats(allow_nan=False)), min_size=1
    )
)
def test_csv_round_trips_exactly(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_csv(pd.DataFrame(rows, columns=["case", "x"]).set_index("case"), path)
    assert list(read_result_csv(path).itertuples(index=False, name=None)) == rows
