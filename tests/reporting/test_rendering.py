import numpy as np
import pandas as pd
import pytest

from bridge.reporting.rendering import format_table


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (1e-3, [["12.5000", "4.0000", "21.0000"], ["0.0020", "0.0010", "0.0030"]]),
        (1e-9, [["12.5", "4.0", "21.0"], ["2.00e-09", "1.00e-09", "3.00e-09"]]),
    ],
)
def test_estimates_share_decimals_unless_too_long(unit, expected):
    frame = pd.DataFrame({"mean": [12.5, 2 * unit], "q2.5": [4, unit], "q97.5": [21, 3 * unit]})
    assert format_table(frame).rows == expected


def test_undefined_cells_are_empty():
    frame = pd.DataFrame({"r_hat": [np.nan], "note": [None], "passed": [True]})
    assert format_table(frame).rows == [["", "", "yes"]]


def test_rows_past_limit_are_counted():
    table = format_table(pd.DataFrame({"x": range(10)}), limit=3)
    assert (len(table.rows), table.omitted_count) == (3, 7)
