import shlex
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import bridge
from bridge.cli import build_app
from bridge.data.read import read_study
from bridge.errors import InputError, Option

TABLES = Path(__file__).parent / "tables"


@pytest.mark.parametrize(
    "layout",
    [
        ["session", "Zoë", "Phase", "Ben", "Phase"],
        ["session", "Zoë score", "Zoë phase", "Ben score", "Ben phase"],
    ],
)
def test_case_columns_match_tidy_study(tidy, assert_tidy, layout):
    zoe, ben = tidy[:8].to_numpy(), tidy[8:].to_numpy()
    rows = zip(zoe[:, 1], zoe[:, 3], zoe[:, 2], ben[:, 3], ben[:, 2], strict=True)
    assert_tidy(read_study(pd.DataFrame(rows, columns=layout)))


def test_phase_columns_are_matched_by_name_before_order(tidy, assert_tidy):
    wide = tidy.pivot(index="session", columns="case")
    wide.columns = [case if kind == "outcome" else f"phase_{case}" for kind, case in wide.columns]
    assert_tidy(read_study(wide[["Ben", "Zoë", "phase_Zoë", "phase_Ben"]]))


def test_shared_phase_column_requires_case_or_outcome_option(read_csv_text):
    text = "session,phase,Ana,Ben\n1,A,1,5\n2,A,2,6\n3,B,3,7\n4,B,4,8\n"
    with pytest.raises(InputError, match="Ana and Ben. Choose with outcome=COL, or .*'columns'"):
        read_csv_text(text)
    assert read_csv_text(text, outcome="ben").outcome.tolist() == [5, 6, 7, 8]
    assert read_csv_text(text, case="columns").outcome.tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
    assert read_csv_text(text.replace("Ana,Ben", "P10,P2")).cases == ("P2", "P10")


def test_condition_columns_match_tidy_study(tidy, assert_tidy):
    assert_tidy(
        read_study(tidy.pivot(index=["case", "session"], columns="phase", values="outcome"))
    )


def test_two_measures_are_not_read_as_cases(read_csv_text):
    text = "session,phase,condition,hits,kicks\n1,A,A,7,5\n2,A,A,2,9\n3,B,B,3,7\n4,B,B,4,1\n"
    with pytest.raises(InputError, match="the outcome could be hits and kicks"):
        read_csv_text(text)


def format_study(study):
    """Format each case's outcomes in time order, with "|" at each change of phase."""
    phases = study.table.assign(index=study.phase).dropna(subset="outcome")
    return " / ".join(
        " | ".join(
            f"{rows['phase'].iloc[0]} {' '.join(f'{value:g}' for value in rows['outcome'])}"
            for _, rows in case.groupby("index")
        )
        for _, case in phases.groupby("case", sort=False)
    )


def read_as_suggested(path, error, **options):
    """Read `path` with the first complete option in `error`, as a keyword and as a flag."""
    first, *others = [option for option in error.options if option.value and option.name != "phase"]
    suggested = [first, *(option for option in others[:1] if option.name == "baseline")]
    suggested += [Option(name, value) for name, value in options.items()]
    flags = shlex.split(" ".join(option.format_flag() for option in suggested))
    result = CliRunner().invoke(
        build_app(("effects",)), ["effects", str(path), *flags], catch_exceptions=False
    )
    study = read_study(path, **eval(f"dict({', '.join(map(Option.format_keyword, suggested))})"))
    assert study.notes[0] in " ".join(result.output.split())
    return study


@pytest.mark.parametrize(
    ("name", "count", "design", "nap"),
    [
        ("side_by_side.csv", 12, "AB", 0),
        ("unnamed_first.csv", 9, "AB", 0.9),
        ("digitised_click_order.csv", 8, "AB", 0.875),
        ("digitised_two_headers.csv", 9, "AB", 0.9),
        ("columns_phase_line.csv", 9, "AB", 0.9),
        ("columns_abab.csv", 12, "reversal", 1),
        ("columns_goal.csv", 9, "AB", 0.9),
        ("columns_mean_row.csv", 9, "AB", 0.9),
        ("percent_format_mixed.xlsx", 8, "AB", 1),
        ("phase_and_condition.csv", 12, "reversal", 1),
    ],
)
def test_sample_file_gives_expected_nap(name, count, design, nap):
    result = bridge.effects(TABLES / name)
    assert (result.study.table["outcome"].count(), result.study.design) == (count, design)
    assert result.table["nap"].tolist() == [pytest.approx(nap)]


@pytest.mark.parametrize(
    ("name", "options", "cause", "expected"),
    [
        ("thousands_semicolon.csv", {}, "1,020 in row 3", "A 980 1020 990 1005 | B 1800"),
        ("session_typo.csv", {}, "77 in row 8 is between 6 and 8", "A 1 2 3 2 | B 8 9 8 9"),
        ("ema.csv", {"outcome": "mood"}, "column datetime", "control 70 45 49 56 50 61 | tea 79"),
        (
            "cases_overall.xlsx",
            {"case": "sheets", "outcome": "worry", "phase": "column A"},
            "sheet Overall",
            "LB 3 5 4 6 | Int 6 8 5 9 10 / LB 5 7 6 8 | Int 8 10 7 11 12",
        ),
    ],
)
def test_sample_file_is_refused_with_working_flag(name, options, cause, expected):
    with pytest.raises(InputError, match=cause) as error:
        read_study(TABLES / name, **options)
    study = read_as_suggested(TABLES / name, error.value, **options)
    assert format_study(study).startswith(expected)


AB = "Baseline 3 5 4 | Praise 8 9 7"
TWO_CASES = f"{AB} / Baseline 1 2 2 1 | Praise 6 5"
# "/" separates rows.
READABLE = {
    "no header": ("Baseline,3/Baseline,5/Baseline,4/Praise,8/Praise,9/Praise,7", AB),
    "no header, sessions": (
        "1,Baseline,3/2,Baseline,5/3,Baseline,4/4,Praise,8/5,Praise,9/6,Praise,7",
        AB,
    ),
    "no header, first missing": ("A,NA/A,3/A,5/B,8/B,9", "A 3 5 | B 8 9"),
    "title above unnamed column": (
        "Worry diary/,worry/LB1,3/LB2,5/Int,8/Int,9",
        "LB 3 5 | Int 8 9",
    ),
    "title with a number": ("Age,7/phase,score/A,3/A,5/B,8/B,9", "A 3 5 | B 8 9"),
    "side by side, unequal": ("Baseline,Praise/3,8/5,9/4,7/,6", f"{AB} 6"),
    "side by side, ABAB": (
        "A1,B1,A2,B2/3,8,4,9/5,9,2,7/4,,,8",
        "A 3 5 4 | B 8 9 | A 4 2 | B 9 7 8",
    ),
    "side by side, binary": ("Pre,Treatment/7,0/9,1/6,0", "Pre 7 9 6 | Treatment 0 1 0"),
    "side by side, summaries": (",Baseline,Praise/,3,8/,5,9/,4,7/Mean,4,8/SD,1,1", AB),
    "side by side, row index": (",Baseline,Praise/0,3,8/1,5,9/2,4,7", AB),
    "side by side, goal": ("Baseline,Praise,Goal/3,8,10/5,9,10/4,7,10", AB),
    "side by side, German": ("Grundrate;Lob/3,5;8/5;9,5", "Grundrate 3.5 5 | Lob 8 9.5"),
    "side by side, case column": (
        "Student,Baseline,Praise/Al,3,8/Al,5,9/Al,4,7/Bo,1,6/Bo,2,5/Bo,2,/Bo,1,",
        TWO_CASES,
    ),
    "unnamed sessions": (",Baseline,Praise/1,3,/2,5,/3,4,/4,,8/5,,9/6,,7", AB),
    "foreign sessions": ("Tag,Baseline,Praise/1,3,/2,5,/4,4,/5,,8/6,,9/8,,7", AB),
    "no sessions": ("Baseline,Praise/3,/5,/4,/,8/,9/,7", AB),
    "reversed columns": ("Session,Praise,Baseline/1,,3/2,,5/3,,4/4,8,/5,9,/6,7,", AB),
    "trend and mean lines": (
        "Day,Baseline,Praise,Baseline mean,Trend,Aim line/1,3,,4,3.5,/2,5,,4,4,/3,4,,4,4.5,4"
        "/4,,8,,5,/5,,9,,5.5,/6,,7,,6,/20,,,,,15",
        AB,
    ),
    "phase line in two rows": (
        "Session,Baseline,Praise,Strich/1,3,,/2,5,,/3,4,,/3.5,,,0/3.5,,,10/4,,8,/5,,9,/6,,7,",
        AB,
    ),
    "treatment named goal": (
        "Session,Baseline,Goal/1,3,/2,5,/3,,8/4,,9/5,,7",
        "Baseline 3 5 | Goal 8 9 7",
    ),
    "Spanish with summaries": (
        "Sesión;Línea base;Elogio;Meta/1;3;;9/2;5;;9/3;;8;9/4;;7;9/Promedio;4;7,5;",
        "Línea base 3 5 | Elogio 8 7",
    ),
    "case and phase in headings": (
        "Session,Al Baseline,Al Praise,Bo Baseline,Bo Praise/1,3,,1,/2,5,,2,/3,4,,2,/4,,8,1,"
        "/5,,9,,6/6,,7,,5",
        TWO_CASES,
    ),
    "blocks of long tables": (
        "Al,,,,Bo,,/Session,Phase,Score,,Session,Phase,Score/1,Baseline,3,,1,Baseline,1"
        "/2,Baseline,5,,2,Baseline,2/3,Baseline,4,,3,Baseline,2/4,Praise,8,,4,Baseline,1"
        "/5,Praise,9,,5,Praise,6/6,Praise,7,,6,Praise,5",
        TWO_CASES,
    ),
    "blocks of condition columns": (
        ",Al,,Bo,/Session,Baseline,Praise,Baseline,Praise/1,3,,1,/2,5,,2,/3,4,,2,/4,,8,1,"
        "/5,,9,,6/6,,7,,5",
        TWO_CASES,
    ),
    "blocks side by side": (
        "Al,,Bo,/Baseline,Praise,Baseline,Praise/3,8,1,6/5,9,2,5/4,7,2,/,,1,",
        TWO_CASES,
    ),
    "digitiser, two cases": (
        "Al_Baseline,,Al_Praise,,Bo_Baseline,,Bo_Praise,/X,Y,X,Y,X,Y,X,Y"
        "/1.01,3,4.02,8,1,1,5,6/2.98,4,5,9,2,2,6.1,5/2.02,5,6,7,3,2,,/,,,,4,1,,",
        TWO_CASES,
    ),
    "digitiser, ABAB": (
        "Baseline 1,,Praise 1,,Baseline 2,,Praise 2,/X,Y,X,Y,X,Y,X,Y"
        "/1,3,3,8,5,4,7,9/2,5,4,9,6,2,8,7",
        "Baseline 3 5 | Praise 8 9 | Baseline 4 2 | Praise 9 7",
    ),
    "digitiser, phase line": (
        "Baseline,,Phase line,,Praise,/X,Y,X,Y,X,Y/1,3,3.5,0,4,8/2,5,3.5,10,5,9/3,4,,,6,7",
        AB,
    ),
    "digitiser, named axes": ("Baseline,,Praise,/Day,Score,Day,Score/1,3,4,8/2,5,5,9/3,4,6,7", AB),
    "digitiser, one header": (
        "Baseline X,Baseline Y,Praise X,Praise Y/1,3,4,8/2,5,5,9/3,4,6,7",
        AB,
    ),
    "sessions per phase": ("Day,Baseline,Day,Praise/1,3,4,8/2,5,5,9/3,4,6,7", AB),
    "row per phase": ("Baseline,3,5,4/Praise,8,9,7,6", f"{AB} 6"),
    "title with fields": (
        "Student:,Al,Condition:,DRO,Date:,2024-01-02/Day,Baseline,Praise"
        "/1,3,/2,5,/3,4,/4,,8/5,,9/6,,7",
        AB,
    ),
    "treatment with a summary word": ("Phase,Y/A,3/Total task,8", "A 3 | Total task 8"),
    "level treatment named goal": ("Baseline,Goal/3,/,8/,8/,8", "Baseline 3 | Goal 8 8 8"),
    "long with goal": ("Week,Phase,WCPM,Goal/1,A,3,9/2,A,5,9/3,B,8,9/4,B,9,9", "A 3 5 | B 8 9"),
    "long with total": ("Session,Phase,Score/1,A,3/2,A,5/3,B,8/4,B,9/Total,,25", "A 3 5 | B 8 9"),
    "case named Max": ("Child,Phase,Score/Max,A,3/Max,B,8/7,A,5/7,B,9", "A 5 | B 9 / A 3 | B 8"),
    "baseline in second column": ("Praise,Baseline/8,3/9,5/7,4", AB),
    "treatment before baseline": (
        "Intervention,Baseline/8,3/9,5/7,",
        "Baseline 3 5 | Intervention 8 9 7",
    ),
    "side by side, BAB": ("Tx,Baseline,Tx/8,3,7/9,5,6", "Tx 8 9 | Baseline 3 5 | Tx 7 6"),
    "row per case": ("Student,BL1,BL2,Tx1/Al,3,5,8/Bo,1,2,6", "BL 3 5 | Tx1 8 / BL 1 2 | Tx1 6"),
    "weekday labels": (",Baseline,Praise/Mon,3,8/Tue,5,9/Wed,4,7", AB),
    "Markdown": ("|Session|Phase|Y|/|---|:-:|--:|/|1|A|3|/|2|B|8|", "A 3 | B 8"),
    "weekday beside date": ("Date,Day,Phase,Y/2024-03-04,Mon,A,3/2024-03-05,Tue,B,8", "A 3 | B 8"),
    "row counter": ("Trial,Phase,Hits/1,A,3/2,A,5/3,B,8", "A 3 5 | B 8"),
    "late follow-up": ("Day,Phase,Y/1,A,3/2,A,5/3,B,8/4,B,9/5,B,7/40,C,6", "A 3 5 | B 8 9 7 | C 6"),
    "early probe": ("Day,Phase,Y/1,A,3/31,A,5/32,A,4/33,B,8/34,B,9/35,B,7", "A 3 5 4 | B 8 9 7"),
    "case columns with mean": (
        "Session,Phase,P1,P2,Mean/1,A,3,5,4/2,B,8,6,7",
        "A 3 | B 8 / A 5 | B 6",
    ),
}


@pytest.mark.parametrize("name", READABLE)
def test_layout_is_read_without_flags(read_csv_text, name):
    text, expected = READABLE[name]
    assert format_study(read_csv_text(text.replace("/", "\n"))) == expected


AMBIGUOUS = {
    "sessions beside full rows": ("Session,Baseline,Praise/1,3,8/2,5,9/3,4,7", AB),
    "unknown headings": ("Tag,Vorher,Lob/1,3,/2,5,/3,,8/4,,9", "Vorher 3 5 | Lob 8 9"),
    "measurements as phase": ("Ohne,Intervention/3,8/5,9/4,7", "Ohne 3 5 4 | Intervention 8 9 7"),
    "leftover column": (
        "Session,Baseline,Praise,Minutes/1,3,,20/2,5,,25/3,4,,20/4,,8,15/5,,9,20/6,,7,20",
        AB,
    ),
    "unlabelled last row": ("Baseline,Praise/3,8/5,9/4,7/4,8", "Baseline 3 5 4 4 | Praise 8 9 7 8"),
    "summary as phase": ("Phase,Score/A,3/A,5/B,8/B,9/Mean,6.25/SD,2.8", "A 3 5 | B 8 9"),
    "summary as case": ("Case,Phase,Y/Al,A,3/Al,B,8/Average,A,3/Average,B,8", "A 3 | B 8"),
    "digitised time": ("Visit,Phase,Score/1.02,A,3/2.97,B,8/4,B,9/2.01,A,5", "A 3 5 | B 8 9"),
    "unknown marker": ("Day,Baseline,Praise,Mark/1,3,,/2,5,,/3,4,,/4,,,99/5,,8,/6,,9,/7,,7,", AB),
    "unknown counter": ("Trial,Baseline,Praise/1,3,8/2,5,9/3,4,7", AB),
    "X beside a score": ("X,Score,Phase/1.3,3,A/3.4,8,B/2.5,5,A", "A 3 5 | B 8"),
    "mistyped first session": ("Day,Phase,Y/11,A,3/2,A,5/3,B,8/4,B,9", "A 3 5 | B 8 9"),
    "typo within range": ("Day,Phase,Y/1,A,3/2,A,5/13,A,4/4,B,8/20,B,9", "A 3 5 4 | B 8 9"),
    "mistyped year": (
        "Date,Phase,Y/2024-03-01,A,3/2024-03-02,A,5/2023-03-03,B,8/2024-03-04,B,9/2024-03-05,B,7",
        "A 3 5 | B 8 9 7",
    ),
    "codes or outcomes": (
        "Session,Treatment,Withdrawal/1,2,12/2,2,14/3,1,11/4,1,15",
        "Treatment 2 2 1 1 | Withdrawal 12 14 11 15",
    ),
    "mistyped last session": (
        "Day,Phase,Y/1,A,3/2,A,5/3,A,4/4,B,8/5,B,9/66,B,7",
        "A 3 5 4 | B 8 9 7",
    ),
    "day and month": ("Date,Phase,Y/28.2,Baseline,3/1.3,Praise,8", "Baseline 3 | Praise 8"),
    "counter headed No": ("No,Baseline,Tx/1,3,8/2,5,9/3,4,7", "Baseline 3 5 4 | Tx 8 9 7"),
    "unknown case heading": (
        "Kid,Baseline,Praise/Al,3,8/Al,5,9/Al,4,7/Bo,1,6/Bo,2,5",
        f"Baseline 1 2 | Praise 6 5 / {AB}",
    ),
    "second table below": (
        "Baseline,Praise/3,8/5,9/4,7/,/1,6/2,5/2,6/3,9",
        "Baseline 3 5 4 1 2 2 3 | Praise 8 9 7 6 5 6 9",
    ),
    "phase means": (
        "Phase,Y/A,3/A,5/A M,4/Praise,8/Praise,9/Praise average,8.5/SD,2",
        "A 3 5 | Praise 8 9",
    ),
    "thousands with points": ("Phase,Y/A,980/A,1.020/B,1.800/B,950", "A 980 1.02 | B 1.8 950"),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_ambiguous_table_is_refused_with_working_flag(read_csv_text, tmp_path, name):
    text, expected = AMBIGUOUS[name]
    with pytest.raises(InputError) as error:
        read_csv_text(text.replace("/", "\n"))
    assert format_study(read_as_suggested(tmp_path / "study.csv", error.value)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Session,Baseline,Praise/1,3,/2,5,/3,4,4/4,,9", "Praise in row 4 is left over"),
        ("Session,Baseline,Praise/1,3,/2,5,/3,,8/4,,9/,4,8.5", "in row 6 is left over"),
        ("Day,Phase,Mean,SD/1,A,3,1/2,A,5,2/3,B,8,1/4,B,9,3", "could be Mean and SD"),
        ("Day,Phase,Total,Minutes/1,A,3,20/2,A,5,25/3,B,8,20", "could be Total and Minutes"),
        ("Session,Phase,Time,Age/1,A,35,7/2,A,50,7/3,B,18,7", "could be Time and Age"),
        ("Day,Phase,Child compliance,Child crying/1,A,3,7/2,B,8,2", "outcome could be Child"),
        ("Baseline,Praise/3,8/5,ill/4,7", "row 3 .*'ill'"),
        ("1,A,3/session,phase,score/2,A,5/3,B,8", "row 1 holds data"),
        ("Al,,Bo,/X,Y,X,Y/1,3,1,8/2,5,2,9", "named like a baseline"),
        ("A,,B,,A,,B,/X,Y,X,Y,X,Y,X,Y/1,3,3,8,1.1,4,4,9/2,5,4.1,9,3.1,2,5,7", "overlap in X"),
    ],
)
def test_leftover_cells_are_named(read_csv_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_csv_text(text.replace("/", "\n"))


def test_row_of_dashes_below_header_is_not_a_session(read_csv_text):
    study = read_csv_text("Baseline,Praise\n-,-\n3,8\n5,9\n")
    assert (study.session.tolist(), study.outcome.tolist()) == ([1, 2, 3, 4], [3, 5, 8, 9])


def test_outcome_option_orders_side_by_side_columns(read_csv_text):
    study = read_csv_text("Tx,Baseline\n8,3\n9,5\n", outcome="Tx,Baseline")
    assert format_study(study) == "Tx 8 9 | Baseline 3 5"


def test_layout_option_forces_or_refuses(read_csv_text, scedbridge):
    assert read_csv_text("phase,Al,Bo\nA,3,5\nB,8,9\n", layout="case-columns").cases == ("Al", "Bo")
    with pytest.raises(InputError, match="do not fit layout='digitiser'"):
        read_csv_text("phase,outcome\nA,3\nB,8\n", layout="digitiser")
    process = scedbridge("effects", TABLES / "side_by_side.csv", "--layout", "wide")
    assert process.returncode == 2 and "--layout must be one of digitiser" in process.stderr
