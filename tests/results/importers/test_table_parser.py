import numpy as np
import pandas as pd
import pytest

from bridge.errors import InputError
from bridge.results.importers.dispatch import read_result
from bridge.results.importers.table_parser import parse_summary_table

FULL = {"mean": 1.52, "sd": 0.25, "q2.5": -1.03, "median": 1.5, "q97.5": 2.01}
INTERVAL = {"mean": 1.52, "sd": 0.25, "lower95": -1.03, "upper95": 2.01}
HPD = INTERVAL | {"median": 1.5, "mcse": 0.004, "ess": 3906, "r_hat": 1.001}

# Each program's layout, with invented values for a node b[1,2] and another.
LAYOUTS = {
    "WinBUGS log": (
        "stats(*)\n\nNode statistics\n"
        "\t node\t mean\t sd\t MC error\t2.5%\tmedian\t97.5%\tstart\tsample\n"
        "\tb[1,2]\t1.52\t0.25\t4.0E-3\t-1.03\t1.5\t2.01\t501\t9000\n"
        "\tc\t1.0\t1.0\t0.01\t1.0\t1.0\t1.0\t501\t9000\n"
        "dic.stats()\n\nDIC\n\tDbar\tDhat\tpD\tDIC\t\ny\t12.1\t10.0\t2.1\t14.2\t\n",
        FULL | {"mcse": 0.004, "draws": 9000},
    ),
    "OpenBUGS": (
        "\t\tmean\tsd\tMC_error\tval2.5pc\tmedian\tval97.5pc\tstart\tsample\n"
        "\tb[1,2]\t1.52\t0.25\t0.004\t-1.03\t1.5\t2.01\t1\t9000\n"
        "\tc\t1\t1\t0.1\t1\t1\t1\t1\t9000\n",
        FULL | {"mcse": 0.004, "draws": 9000},
    ),
    "WinBUGS pasted with spaces": (
        "node mean sd MC error 2.5% median 97.5%\nb[1, 2] 1.52 0.25 0.004 -1.03 1.5 2.01\n"
        "c 1 1 0.1 1 1 1",
        FULL | {"mcse": 0.004},
    ),
    "runjags": (
        "\nJAGS model summary statistics from 20000 samples (chains = 2; adapt+burnin = 5000):\n\n"
        "       Lower95 Median Upper95 Mean   SD Mode\n"
        "b[1,2]   -1.03    1.5    2.01 1.52 0.25   --\n"
        "c            1      1       1    1    0    1\n\n"
        "       MCerr MC%ofSD SSeff   AC.10  psrf\n"
        "b[1,2] 0.004     1.6  3906 -0.0012 1.001\nc         --      --    --      --    --\n\n"
        "Total time taken: 1.2 seconds\n",
        HPD,
    ),
    "runjags through knitr": (
        "#>        Lower95 Median Upper95 Mean   SD Mode MCerr MC%ofSD SSeff\n"
        "#> b[1,2]   -1.03    1.5    2.01 1.52 0.25   NA 0.004     1.6  3906\n"
        "#> c            1      1       1    1    0    1    NA      NA    NA\n"
        "#>          AC.10  psrf\n#> b[1,2] -0.0012 1.001\n#> c           NA    NA\n",
        HPD,
    ),
    "R2jags": (
        'Inference for Bugs model at "m.txt", fit using jags,\n'
        " 3 chains, each with 2000 iterations (first 1000 discarded)\n"
        " n.sims = 3000 iterations saved\n"
        "       mu.vect sd.vect  2.5% 50% 97.5%  Rhat n.eff\n"
        "b[1,2]    1.52    0.25 -1.03 1.5  2.01 1.001  3000\nc 1 1 1 1 1 1 1\n\n"
        "For each parameter, n.eff is a crude measure of effective sample size,\n\n"
        "DIC info (using the rule, pD = var(deviance)/2)\npD = 2.1 and DIC = 30.2\n",
        FULL | {"r_hat": 1.001, "crude_ess": 3000},
    ),
    "jagsUI": (
        "MCMC ran for 0.002 minutes at time 2020-01-01 10:00:00.\n\n"
        "       mean   sd  2.5% 50% 97.5%\nb[1,2] 1.52 0.25 -1.03 1.5  2.01\nc 1 1 1 1 1\n"
        "       overlap0 f\nb[1,2]     TRUE 0.9\nc FALSE 1\n\n"
        "Successful convergence based on Rhat values (all < 1.1).\n",
        FULL,
    ),
    "CSV with a title": (
        "Table 2,,,,,\n\nParameter,Mean,SD,2.5%,Median,97.5%\nFixed effects,,,,,\n"
        "b[1,2],1.52,0.25,-1.03,1.5,2.01\n,,,,,\nc,1,,,,\nNote. 4 chains,,,,,\n",
        FULL,
    ),
    "decimal commas": ('Node;M;SD;95% CI\nb[1,2];1,52;0,25;"[-1,03; 2,01]"\nc;1;1;\n', INTERVAL),
    "typeset": (
        "Parameter  Mean (SD)  95% CrI\nb[1,2] 1.52 (0.25) [−1.03, 2.01]\nc 1 (1) [0, 2]",
        INTERVAL,
    ),
    "Markdown": (
        "| | Estimate | Posterior SD | 95% HDI |\n|---|---|---|---|\n"
        "| b[1,2] | 1.52* | 0.25 | -1.03 to 2.01 |\n| c | 1 | 1 | 0–2 |",
        INTERVAL,
    ),
    "LaTeX": (
        "Node & Mean & SD & Lower & Upper \\\\ \\hline\nb[1,2] & 1.52 & 0.25 & -1.03 & 2.01 \\\\\n"
        "c & 1 & 1 & 0 & 2 \\\\",
        INTERVAL,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_maps_values_to_columns(layout):
    text, expected = LAYOUTS[layout]
    table = parse_summary_table(text, "t")
    assert [name.replace(" ", "") for name in table.names] == ["b[1,2]", "c"]
    assert table.values.iloc[0].to_dict() == expected


@pytest.mark.parametrize(
    "file", ["coda.txt", "coda_narrow.txt", "coda.csv", "coda.dat", "coda_european.csv"]
)
def test_coda_summary_is_within_rounding_of_draws(r_outputs, file):
    table, draws = read_result(r_outputs / file), read_result(r_outputs / "plain.rds")
    assert table.names == draws.names
    assert list(table.values) == ["mean", "sd", "mcse", "q2.5", "q25", "median", "q75", "q97.5"]
    exact = {"mean": draws.values.mean((1, 2)), "q75": np.quantile(draws.values, 0.75, (1, 2))}
    for column, expected in exact.items():
        assert (abs(table.values[column] - expected) <= table.rounding[column] + 1e-13).all()


def test_coda_summary_of_unnamed_node_is_read(r_outputs):
    table = read_result(r_outputs / "coda_one_node.txt")
    assert table.names == ("var1",)
    assert table.values.loc["var1", ["mean", "median"]].tolist() == pytest.approx(
        [3, 2.67], abs=0.2
    )


def test_spreadsheet_is_read_as_text(tmp_path):
    pd.DataFrame([FULL], index=["b"]).to_excel(tmp_path / "paper.xlsx", startrow=2, startcol=1)
    assert read_result(tmp_path / "paper.xlsx").values.loc["b"].to_dict() == FULL


def test_rounding_follows_digits_except_bugs_padding():
    typed = parse_summary_table("node mean\na 0.50\nb 12350.0\nc 1.2e-3\nd 1,234.5", "t")
    assert typed.rounding["mean"].tolist() == pytest.approx([0.005, 0.05, 5e-5, 0.05])
    assert typed.values.loc["d", "mean"] == 1234.5
    assert (
        parse_summary_table("node\tmean\tMC error\nb\t12350.0\t1.0", "t").rounding.loc["b", "mean"]
        == 5
    )


def test_multiword_names_are_preserved():
    table = parse_summary_table("  mean sd\nLevel change 1.5 0.2\nCase 1   2.5 0.3", "t")
    assert table.values["mean"].to_dict() == {"Level change": 1.5, "Case 1": 2.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("node mean sd median\na 1.0 0.2 1.0\nb 1.0 0.9", "line 3: 3 cells are under 4"),
        ("node mean sd\na 1.0 0.2\n\nb 1.0 0.9 0.1", "line 4: 4 cells are under 3"),
        ("node mean sd\na 1.0 0.2\nb 1.O 0.9", "node b, column mean: '1.O' is not a number"),
        ("node,mean\na,1.0\nb,l.5", "node b, column mean: 'l.5' is not a number"),
        ("node,mean,sd\na,1,5,0,2", "line 2: 5 cells"),
        ("node,mean,sd\na,1.0,0.2\n,1.0,0.2", "no node's name"),
        ("node mean sd\na 1.0 0.2\na 2.0 0.2", "line 3: a is listed again"),
        ("node mean sd mean sd\na 1.0 0.2 2.0 0.2", "repeated"),
        ("node mean sd\na 1.0 -0.2", "sd is negative"),
        ("node mean 97.5% 2.5%\na 1.0 0.2 1.8", "q97.5 is below q2.5"),
        ("node\tmean\na\t1,234", "thousands or decimals"),
        ("case,session,phase,outcome\nAnn,1,A,3", "no draws or summary table"),
        ("node mean\n" + "x" * 5000, "line 2: over 2,000 characters"),
        ("\n" * 300_000, "more than 200,000 lines"),
    ],
    ids=lambda text: text[:30],
)
def test_ambiguous_table_raises(text, message):
    with pytest.raises(InputError, match=message):
        parse_summary_table(text, "t")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_comments_and_other_tables_are_not_unread_rows(layout):
    assert parse_summary_table(LAYOUTS[layout][0], "t").unread_rows == ()


@pytest.mark.parametrize("file", ["coda.txt", "coda_narrow.txt", "coda_one_node.txt"])
def test_coda_output_has_no_unread_rows(r_outputs, file):
    assert read_result(r_outputs / file).unread_rows == ()


@pytest.mark.parametrize(
    "text",
    [
        "node,mean,sd\na,1.0,0.2\nb,NA,NA",
        "node,mean,sd\na,1.0,0.2\nb,Inf,",
        "node,mean,sd\na,1.0,0.2\nb,fixed,fixed",
        "node,mean,sd\na,1.0,0.2\nb,0.5 ± 0.1,",
        "node,mean,sd\na,1.0,0.2\nb 0.5 0.1",
        "node,mean,Rhat\na,1.0,1.0\nb,,1.0",
        "node mean sd\na 1.0 0.2\nb NaN NaN",
        "node mean sd\na 1.0 0.2\nb,0.5,0.1",
        "node mean sd\na 1.0 0.2\nb = 0.5 0.1",
        "node mean sd\na 1.0 0.2\n\nb <0.01 <0.01",
        "node mean sd\na 1.0 0.2\n Random effects\nb 0.5 0.1",
    ],
    ids=lambda text: text[-20:],
)
def test_row_without_usable_values_is_reported(text):
    table = parse_summary_table(text, "t")
    assert (table.names, table.unread_rows) == (("a",), ("b",))


def test_row_without_content_is_reported_as_blank():
    table = parse_summary_table("node,mean,sd\na,1.0,0.2\nb,,", "t")
    assert (table.unread_rows, table.blank_rows) == ((), ("b",))


@pytest.mark.parametrize("delimiter", [",", " "])
def test_node_named_like_a_heading_is_a_row(delimiter):
    table = parse_summary_table("node,mean\na,1.0\nsd,1.2\nc,3.0".replace(",", delimiter), "t")
    assert table.values["mean"].to_dict() == {"a": 1.0, "sd": 1.2, "c": 3.0}


@pytest.mark.parametrize("name", ["p", "q", "x", "m", "sd"])
@pytest.mark.parametrize(("delimiter", "missing"), [(" ", "NA"), ("\t", ""), (",", "")])
def test_node_named_like_a_heading_is_a_row_despite_missing_value(name, delimiter, missing):
    text = f"node,mean,sd\n{name},0.53,{missing}\nb,2.0,0.2".replace(",", delimiter)
    assert parse_summary_table(text, "t").values["mean"].to_dict() == {name: 0.53, "b": 2.0}


@pytest.mark.parametrize(
    "cell",
    [
        *("\x1b[31ma\x1b[0m", "\x1b[01;31m\x1b[Ka\x1b[m\x1b[K", "\x1b[38:5:1ma\x1b(B\x1b[m"),
        *("\x1b]8;;x\aa\x1b]8;;\a", "\x1b]8;;x\x1b\\a\x1b]8;;\x1b\\"),
    ],
    ids=["colour", "grep", "tput", "link", "link with string terminator"],
)
def test_ansi_escapes_are_ignored(cell):
    table = parse_summary_table(f"node,mean,sd\n{cell},1.0,0.2\nb,2.0,0.2", "t")
    assert table.values["mean"].to_dict() == {"a": 1.0, "b": 2.0}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_line_break_in_quoted_cell_is_a_space(delimiter, newline):
    text = '"node","posterior\nmean","sd"\n"level\nchange",1.0,0.2\n"b ""c""",2.0,0.2'
    table = parse_summary_table(text.replace(",", delimiter).replace("\n", newline), "t")
    assert table.values["mean"].to_dict() == {"level change": 1.0, 'b "c"': 2.0}
    assert table.unread_rows + table.blank_rows == ()


def test_line_numbers_count_line_breaks_in_cells():
    with pytest.raises(InputError, match="line 4: 4 cells"):
        parse_summary_table('node,mean,sd\n"a\nb",1.0,0.2\nc,1.0,0.2,3.0', "t")


def test_row_with_unclosed_bracket_is_reported():
    assert parse_summary_table("node,mean,sd\na[1,1.0,0.2\nb,2.0,0.2", "t").unread_rows == ("a[1",)


@pytest.mark.parametrize(
    "text", ["Parameter,Estimate,SE\nb,18.1,53.6", "Parameter,Estimate (SE)\nb,18.1 (53.6)"]
)
def test_standard_error_is_the_sd_of_a_table_without_one(text):
    assert parse_summary_table(text, "table").values.loc["b", "sd"] == 53.6


@pytest.mark.parametrize(
    "row", ["rho,fixed,,", "Effect of the treatment on reading fluency,n/a,n/a,n/a"]
)
def test_delimited_row_without_numbers_is_reported_as_unread(row):
    table = parse_summary_table(f"node,mean,sd,median\nb,1.5,0.5,1.4\n{row}", "table")
    assert table.unread_rows == (row.split(",")[0],)
