from datetime import datetime

import numpy as np
import pandas as pd
import pytest

from bridge.data.read import read_study
from bridge.errors import InputError


def format_series(*values, separator="\t"):
    rows = [("phase", "outcome"), *zip("AABB", values, strict=True)]
    return "\n".join(map(separator.join, rows))


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1,234.5", "−2", "1e3", "+.5"], "\t", [1234.5, -2, 1000, 0.5]),
        (["1.234,5", "1\xa0000", "2", "0,333"], "\t", [1234.5, 1000, 2, 0.333]),
        (["1,234", "2", "3", "4"], ";", [1.234, 2, 3, 4]),
        (["1.234", "2.000", "3", "4"], ",", [1.234, 2, 3, 4]),
        (["45%", "0", "N/A", "7.5 %"], ",", [45, 0, np.nan, 7.5]),
    ],
)
def test_number_formats_are_parsed(read_csv_text, cells, separator, expected):
    np.testing.assert_array_equal(
        read_csv_text(format_series(*cells, separator=separator)).outcome, expected
    )


@pytest.mark.parametrize(
    ("cell", "separator", "decimal"), [("1,234", "\t", "point"), ("1.234", ";", "comma")]
)
def test_ambiguous_thousands_mark_requires_decimal_option(read_csv_text, cell, separator, decimal):
    text = format_series("900", cell, "950", "990", separator=separator)
    with pytest.raises(InputError, match="row 3 .* decimal='point'"):
        read_csv_text(text)
    assert read_csv_text(text, decimal=decimal).outcome[1] == 1234


@pytest.mark.parametrize("cell", ["absent", "<5", "inf", "1e400", "3,5", "1_0", "#DIV/0!", "5%"])
def test_invalid_number_error_names_row(read_csv_text, cell):
    with pytest.raises(InputError, match=r"column outcome .* row [24]"):
        read_csv_text(format_series("0.5", "2.5", cell, "4"))


@pytest.mark.parametrize(
    "variant",
    [None, "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y%m%d"]
    + ["%d.%m.%y", "%m/%d/%Y %I:%M %p", "%A, %B %d, %Y", "%Y年%m月%d日", "%Y. %m. %d."],
)
def test_dates_become_days(tidy, assert_tidy, variant):
    days = pd.Timestamp("2024-02-25") + pd.to_timedelta(tidy["session"], unit="D")
    assert_tidy(read_study(tidy.assign(session=days.dt.strftime(variant) if variant else days)))


def test_serial_dates_and_numbered_labels_are_sessions(tidy, assert_tidy):
    assert_tidy(read_study(tidy.assign(date=tidy["session"] + 45000).drop(columns="session")))
    assert_tidy(read_study(tidy.assign(session="Session " + tidy["session"].astype(str))))


def test_ambiguous_date_order_requires_dates_option(tidy, assert_tidy):
    dated = tidy.assign(session=[f"0{day}/03/2024" for day in tidy["session"]])
    with pytest.raises(InputError, match="dates='dmy' or dates='mdy'"):
        read_study(dated)
    assert_tidy(read_study(dated, dates="dmy"))
    assert read_study(dated, dates="mdy").session[1] == 32


def test_short_year_first_requires_dates_option(tidy, assert_tidy):
    dated = tidy.assign(session=[f"24-03-1{day}" for day in tidy["session"]])
    with pytest.raises(InputError, match="2011-03-24 or 2024-03-11. Give .* dates='ymd'"):
        read_study(dated)
    assert_tidy(read_study(dated, dates="ymd"))


def test_am_and_pm_times_are_ordered(tidy):
    hours = ["12:00 AM", "6:00 AM", "12:00 PM", "6:00 PM"]
    frame = tidy[2:6].assign(session=[f"3/14/2024 {hour}" for hour in hours])
    assert read_study(frame).session.tolist() == [1, 1.25, 1.5, 1.75]


def test_partially_converted_dates_are_rejected(tidy):
    cells = [datetime(2024, d, 1) if d <= 12 else f"{d}/01/2024" for d in tidy["session"] + 8]
    with pytest.raises(InputError, match="stored as text in rows 5, .* swapped the day and month"):
        read_study(tidy.assign(session=cells))


def test_spss_code_labelled_missing_is_nan(tidy, tmp_path):
    import pyreadstat

    tidy.loc[2, "outcome"] = 99
    labels = {"outcome": {99: "Missing"}}
    pyreadstat.write_sav(tidy, str(tmp_path / "study.sav"), variable_value_labels=labels)
    assert np.isnan(read_study(tmp_path / "study.sav").outcome).nonzero()[0].tolist() == [2]


def format_counts(third="3,10"):
    return f"phase,outcome,n\nA,0,10\nA,,\nB,{third}\nB,10,10\n"


def test_trials_column_sets_size(read_csv_text):
    study = read_csv_text(format_counts(), counts=True, trials="n")
    np.testing.assert_array_equal(study.size, [10, np.nan, 10, 10])


@pytest.mark.parametrize(
    ("third", "message"),
    [
        ("2.5,10", "outcome is not a whole number in row 4 .* round_counts=True"),
        ("-1,10", "outcome is negative in row 4"),
        ("11,10", "greater than n in row 4"),
        ("3,", "n is empty, zero or negative in row 4"),
        ("3,9.5", "n is not a whole number in row 4"),
    ],
)
def test_invalid_count_error_names_row(read_csv_text, third, message):
    with pytest.raises(InputError, match=message):
        read_csv_text(format_counts(third), counts=True, trials="n")


def test_round_counts_rounds_and_adds_note(read_csv_text):
    assert read_csv_text(format_counts("2.5,10")).outcome[2] == 2.5
    study = read_csv_text(format_counts("2.5,0.5"), counts=True, round_counts=True, exposure="n")
    assert (study.outcome[2], study.size[2]) == (3, 0.5)
    assert "Rounded 1 value of outcome to whole numbers, by at most 0.5." in study.notes
