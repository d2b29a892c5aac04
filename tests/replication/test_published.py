"""Published tables as people type them."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import InputError
from bridge.replication.published import read_published_table, select_conditions
from bridge.replication.table_cells import parse_number
from bridge.simulation.definition import load_definition

FACTORS = {"rho": [0.0, 0.5], "errors": ["Normal", "t"], "restart": [True, False]}
STUDY = load_definition(
    {"seed": 1, "replications": 1, "factors": FACTORS, "constants": {"cases": 4}, "models": ["ns"]}
)
HEADER = "rho,errors,restart,model,parameter,measure,published"


@pytest.fixture
def read_table(tmp_path):
    def read(*rows, header=HEADER):
        (path := tmp_path / "table.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return read_published_table(path, {"study": STUDY})

    return read


@pytest.mark.parametrize(
    ("text", "mark", "expected"),
    [
        (".950", None, "0.950"),
        ("−0,050", ".", "-0.050"),
        ("1.234", None, "1.234"),
        ("1,234", ",", "1.234"),
        ("1,234.50", None, "1234.50"),
        ("1.20e-3", None, "0.00120"),
        ("0.93*", None, "0.93"),
        ("1,234", None, None),
        ("1.234", ",", None),
        ("0.12 (0.03)", None, None),
        ("0.1 0.2", None, None),
    ],
)
def test_parse_number_keeps_printed_digits(text, mark, expected):
    number = parse_number(text, mark)
    assert (number and str(number.value)) == expected


@given(st.decimals(-9999, 9999, places=3), st.sampled_from(".,"))
def test_parse_number_inverts_formatting(value, mark):
    number = parse_number(str(value).replace(".", mark), mark)
    assert number.value.as_tuple() == value.as_tuple()


def test_row_selects_its_conditions_however_it_is_spelt(read_table):
    header = "Table 2\n\nRho;Errors;Restart;Model;Parameter;Measure;Published;Replications;Note"
    rows = ["0,50;normal;no;NS;rho;Relative bias;<0,010;1.000;p. 4", ";t;–;ns;rho;RMSE;0,2;;"]
    first, second = read_table(*rows, ";;;ns;rho;bias;—;;", "Note. A footnote.", header=header)
    selected = [STUDY.conditions[i] for i in select_conditions(STUDY, first.query)]
    assert selected == [{"rho": 0.5, "errors": "Normal", "restart": False}]
    assert (first.query.measure, first.replications) == ("relative_bias", 1000)
    assert (first.printed.relation, str(first.printed.value)) == ("<", "0.010")
    assert select_conditions(STUDY, second.query).tolist() == [2, 3, 6, 7]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.3,t,,ns,rho,bias,0.1", "row 3: the study has no condition with rho = 0.3"),
        ("0,t,,sa,rho,bias,0.1", "row 3: the study has no model 'sa'"),
        ("0,t,,,rho,bias,0.1", "row 3: model is empty"),
        ("0,t,,ns,rho,coverge,0.1", "row 3: .* Write coverage"),
        ("0,t,ns,rho,bias,0.1", "row 3: the study has no condition with restart = ns"),
        ("0,t,,ns,,bias,0.1", "row 3: parameter is empty"),
        ("0,t,,ns,rho,bias,O.1", "row 3: published is 'O.1'"),
        ("0,t,,ns,rho,coverage,950", "row 3: coverage is 950"),
        ("0,t,,ns,rho,coverage,0.9", "row 3: 0.9 could be a proportion"),
    ],
)
def test_invalid_row_is_refused_with_its_location(row, message, read_table):
    with pytest.raises(InputError, match=f"table.csv, {message}"):
        read_table("0,t,,ns,rho,coverage,94.5", row)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        (HEADER.removeprefix("rho,"), "t,,ns,rho,bias,0.1", "there is no column rho"),
        (f"{HEADER},replicatons", "0,t,,ns,rho,bias,0.1,100", "Write replications"),
        (f"{HEADER},where", "0,t,,ns,rho,bias,0.1,rho > 0", "'where' is neither a factor"),
        (f"{HEADER},cases", "0,t,,ns,rho,bias,0.1,8", "no condition with cases = 8"),
        (f"{HEADER},replications", "0,t,,ns,rho,bias,0.1,0", "replications is '0'"),
        (f"{HEADER},tolerance", "0,t,,ns,rho,bias,0.1,-1", "tolerance is -1"),
        (HEADER, "0,t,,ns,rho,bias,", "the column published is empty"),
    ],
)
def test_invalid_column_is_refused(header, row, message, read_table):
    with pytest.raises(InputError, match=message):
        read_table(row, header=header)


def test_workbook_keeps_decimals_percentages_and_merged_levels(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Typed from Table 2."])
    sheet = book.create_sheet("numbers")
    sheet.append(["errors", "rho", "restart", "model", "parameter", "measure", "published"])
    cells = [("rmse", 0.5, "0.00"), ("coverage", 0.95, "0.0%")]
    cells += [("bias", value, "General") for value in (0.1, 0.123, 0.045)]
    for measure, value, number_format in cells:
        sheet.append([None, 0.5, None, "ns", "rho", measure, value])
        sheet.cell(sheet.max_row, 7).number_format = number_format
    sheet.merge_cells("B2:B6")
    book.save(path := tmp_path / "table.xlsx")
    numbers = read_published_table(path, {"study": STUDY})
    assert [str(n.printed.value) for n in numbers] == ["0.50", "95.0", "0.100", "0.123", "0.045"]
    assert [n.printed.is_percent for n in numbers] == [False, True, False, False, False]
    assert {n.query.levels for n in numbers} == {(("rho", Decimal("0.5")),)}


@pytest.mark.parametrize("suffix", [".xlsx", ".xls", ".ods"])
def test_merged_numeric_level_applies_to_each_of_its_rows(tmp_path, suffix):
    header = ["errors", "rho", "restart", "model", "parameter", "measure", "published"]
    levels = [0.5, None, None, None]  # The last row is outside the merged range, and pooled.
    rows = [header, *(["t", rho, None, "ns", "rho", "bias", 0.25] for rho in levels)]
    path = tmp_path / f"table{suffix}"
    if suffix == ".xls":
        sheet = (book := xlwt.Workbook()).add_sheet("numbers")
        for (row, column), value in np.ndenumerate(np.array(rows, dtype=object)):
            if value is not None:
                sheet.write(row, column, value)
        sheet.merge(1, 3, 1, 1)
        book.save(path)
    else:
        with pd.ExcelWriter(path, engine="odf" if suffix == ".ods" else "openpyxl") as writer:
            pd.DataFrame(rows[1:], columns=header).to_excel(writer, index=False)
            sheet = writer.sheets["Sheet1"]
            if suffix == ".ods":
                sheet.childNodes[1].childNodes[1].setAttribute("numberrowsspanned", 3)
            else:
                sheet.merge_cells("B2:B4")
    numbers = read_published_table(path, {"study": STUDY})
    assert [dict(n.query.levels).get("rho") for n in numbers] == [0.5, 0.5, 0.5, None]


def test_workbook_with_undetectable_merged_cells_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"Save the table as \.xlsx"):
        read_published_table(tmp_path / "table.xlsb", {"study": STUDY})
