import csv
import shutil
import subprocess

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from bridge.data.limits import MAX_COLUMNS, MAX_ROWS
from bridge.data.read import read_study
from bridge.errors import InputError

needs_r = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


def write_workbook(path, sheets):
    with pd.ExcelWriter(path, engine="odf" if path.suffix == ".ods" else "openpyxl") as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return path


@pytest.mark.parametrize("name", ["a.xlsx", "a.ods"])
def test_workbook_matches_tidy_study_with_sheet_row_numbers(tmp_path, tidy, assert_tidy, name):
    notes = pd.DataFrame({"About": ["Scored weekly."]})
    study = read_study(write_workbook(tmp_path / name, {"Notes": notes, "Data": tidy}))
    assert_tidy(study)
    assert study.row[0] == 4
    assert "Left out, with no table of data: Notes." in study.private_notes


@pytest.mark.parametrize("dropped", [[], ["case"]])
def test_sheet_per_case_is_one_study(tmp_path, tidy, assert_tidy, dropped):
    sheets = {name: rows.drop(columns=dropped) for name, rows in tidy.groupby("case")}
    assert_tidy(read_study(write_workbook(tmp_path / "a.xlsx", sheets)))


def test_sheet_per_study_requires_sheet_option(tmp_path, tidy, assert_tidy):
    path = write_workbook(tmp_path / "a.xlsx", {"Pilot": tidy.assign(outcome=1), "Main": tidy})
    with pytest.raises(InputError, match="Pilot and Main. Choose one with sheet="):
        read_study(path)
    with pytest.raises(InputError, match="Choose from Pilot, Main"):
        read_study(path, sheet="Other")
    assert_tidy(read_study(path, sheet="main"))


def test_merged_cell_fills_its_rows(tmp_path, tidy, assert_tidy):
    tidy.set_index(["case", "phase", "session"]).to_excel(tmp_path / "a.xlsx", merge_cells=True)
    assert_tidy(read_study(tmp_path / "a.xlsx"))


def test_far_corner_cell_raises_input_error(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "case", 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="stray cell"):
        read_study(tmp_path / "a.xlsx")


@pytest.mark.parametrize("name", ["a.xlsx", "a.sav", "a.rds"])
def test_corrupt_file_error_names_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"PK\x03\x04" + bytes(40))
    with pytest.raises(InputError, match=f"{name}(: it)? cannot be read as"):
        read_study(tmp_path / name)


def test_spss_value_labels_apply_to_phases_not_outcomes(tmp_path, tidy, assert_tidy):
    coded = tidy.assign(phase=(tidy["phase"] == "treatment") + 1.0)
    coded.loc[len(coded)] = ["Ben", 9, 2.0, 99]
    pyreadstat.write_sav(
        coded,
        tmp_path / "a.sav",
        variable_value_labels={"phase": {1: "baseline", 2: "treatment"}, "outcome": {9: "often"}},
        missing_ranges={"outcome": [99]},
    )
    study = read_study(tmp_path / "a.sav")
    assert "16 observations, 1 missing" in study.notes[0]
    assert_tidy(read_study(study.table.dropna()))


@needs_r
def test_r_files_match_tidy_study(tmp_path, tidy, assert_tidy):
    tidy.to_csv(tmp_path / "a.csv", index=False)
    code = """
        d <- read.csv("a.csv", stringsAsFactors = TRUE, encoding = "UTF-8")
        d$session <- as.Date("2024-02-25") + d$session
        cases <- structure(split(d[-1], d$case), class = c("scdf", "list"))
        saveRDS(d, "frame.rds"); saveRDS(cases, "list.rds"); n <- 3
        save(d, cases, n, file = "both.RData")
        saveRDS(setNames(cases, c("x", "x")), "twins.rds")
    """
    (tmp_path / "save.R").write_text(code)
    subprocess.run(["Rscript", "save.R"], cwd=tmp_path, check=True)
    assert_tidy(read_study(tmp_path / "frame.rds"))
    assert_tidy(read_study(tmp_path / "list.rds"))
    assert_tidy(read_study(tmp_path / "both.RData", sheet="cases"))
    with pytest.raises(InputError, match="objects d, cases. Choose one with sheet="):
        read_study(tmp_path / "both.RData")
    with pytest.raises(InputError, match="same name"):
        read_study(tmp_path / "twins.rds")


def test_data_frame_index_and_extension_dtypes_are_read(tidy, assert_tidy):
    frame = tidy.convert_dtypes().astype({"phase": "category"}).set_index(["case", "session"])
    assert_tidy(read_study(frame))
    flagged = tidy.assign(phase=tidy["phase"] == "treatment")
    assert read_study(flagged).conditions == ("False", "True")


def test_array_cells_and_duplicate_index_names_are_ignored(tidy, assert_tidy):
    frame = tidy.assign(raw=[tidy["outcome"].to_numpy()] * len(tidy))
    assert_tidy(read_study(frame.set_index([tidy["case"].rename("key")] * 2)))


@pytest.mark.parametrize(
    ("code", "value"), [("0%", 0.57), ("0.0%;[Red]-0.0%", 0.57), ('0"%"', 57), (r"0\%", 57)]
)
def test_xlsx_percent_format_is_read_as_displayed(tmp_path, code, value):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    for row in [], [None, "phase", "outcome"], [None, "A", 20], [None, "B", value]:
        sheet.append(row)
    sheet["C4"].number_format = sheet["F9"].number_format = code
    book.save(tmp_path / "a.xlsx")
    assert read_study(tmp_path / "a.xlsx").outcome.tolist() == [20, 57]


def test_ods_percentage_is_read_as_displayed_in_repeated_rows(tmp_path):
    from odf import opendocument, table, text

    sheet = table.Table(name="Data")
    for phase, value, kind, count in [("A", 20, "float", 2), ("B", 0.57, "percentage", 2)]:
        row = table.TableRow(numberrowsrepeated=count)
        row.addElement(table.TableCell(numbercolumnsrepeated=2))
        row.addElement(cell := table.TableCell(valuetype="string"))
        cell.addElement(text.P(text=phase))
        row.addElement(table.TableCell(valuetype=kind, value=value))
        sheet.addElement(row)
    document = opendocument.OpenDocumentSpreadsheet()
    document.spreadsheet.addElement(sheet)
    document.save(tmp_path / "a.ods")
    assert read_study(tmp_path / "a.ods").outcome.tolist() == [20, 20, 57, 57]


@pytest.mark.parametrize(("code", "value"), [("0%", 0.57), ("0.0%", 0.57), ('0"%"', 57)])
def test_xls_percent_format_is_read_as_displayed(tmp_path, code, value):
    import xlwt

    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    for row, cells in enumerate([["phase", "outcome"], ["A", 20], ["B"]], start=1):
        for column, cell in enumerate(cells, start=1):
            sheet.write(row, column, cell)
    sheet.write(3, 2, value, xlwt.easyxf(num_format_str=code))
    book.save(str(tmp_path / "a.xls"))
    assert read_study(tmp_path / "a.xls").outcome.tolist() == [20, 57]


TEXT_VARIANTS = {
    "semicolons and decimal commas": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "tabs and decimal commas": lambda f: f.to_csv(index=False, sep="\t", decimal=","),
    "quoted decimal commas": lambda f: f.to_csv(index=False, decimal=","),
    "aligned with spaces": lambda f: f.to_string(index=False),
    "R's write.table": lambda f: f.to_csv(sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC),
    "R's write.csv": lambda f: f.to_csv(),
    "a title": lambda f: "Reading, spring term\nDate:,2024-05-01\n\n" + f.to_csv(index=False),
    "a line for Excel": lambda f: "sep=;\n" + f.to_csv(index=False, sep=";"),
    "CR line ends": lambda f: f.to_csv(index=False, lineterminator="\r"),
    "stray spaces": lambda f: f.to_csv(index=False).replace(",", " ,\xa0"),
    "blank rows and columns": lambda f: f.to_csv(index=False).replace("\n", ",, \n,,,,,\n"),
    "capitals": lambda f: f.rename(columns=str.upper).to_csv(index=False),
    "mixed letter case": lambda f: f.to_csv(index=False).replace("Ben,7,treat", "BEN,7,Treat"),
    "a footnote": lambda f: f.to_csv(index=False) + "Scored by the teacher\n",
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_text_variant_matches_tidy_study(read_csv_text, tidy, assert_tidy, variant):
    assert_tidy(read_csv_text(TEXT_VARIANTS[variant](tidy)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_windows_encoding_matches_tidy_study(read_csv_text, tidy, assert_tidy, encoding):
    assert_tidy(read_csv_text(tidy.to_csv(index=False), encoding))


def test_unquoted_decimal_comma_is_rejected(read_csv_text, tidy):
    with pytest.raises(InputError, match="row 2 has 5 values under 4 column names"):
        read_csv_text(tidy.to_csv(index=False).replace(".", ","))


def test_unclosed_quote_is_rejected(read_csv_text, tidy):
    with pytest.raises(InputError, match="row 11 .* quotation mark"):
        read_csv_text(tidy.to_csv(index=False).replace("Ben,2", '"Ben,2'))


@pytest.mark.parametrize(
    ("line", "times", "unit"),
    [("1,A\n", MAX_ROWS + 2, "rows"), ("1," * (MAX_COLUMNS + 1) + "\n", 2, "columns")],
    ids=["long", "wide"],
)
def test_file_over_size_limit_is_rejected(read_csv_text, line, times, unit):
    with pytest.raises(InputError, match=f"limit of [0-9,]+ {unit}"):
        read_csv_text(line * times)
