import numpy as np
import pandas as pd

from bridge.cli.printing import print_convergence, print_summary, print_table
from bridge.posterior.convergence import Convergence


def test_labels_are_printed_without_markup_or_control_characters(capsys):
    labels = ["sigma[bold]", "x[/red]", "y[\x1b[2J:smile:]"]
    print_table(pd.DataFrame({"parameter": labels, "z": [1.23456, np.nan, 20000.0]}), index=False)
    assert capsys.readouterr().out.splitlines() == [
        "parameter           z",
        "sigma[bold]     1.235",
        "x[/red]",
        "y[ [2J:smile:]  20000",
    ]


def test_estimates_are_rounded_to_sd_precision(capsys):
    summary = pd.DataFrame({"mean": [1000.123456, 5432.1], "sd": [0.0123, 321.0]}, ["a", "b"])
    print_summary(summary, title="")
    _, a, b = (line.split() for line in capsys.readouterr().out.strip("\n").splitlines())
    assert (a, b) == (["a", "1000.1235", "0.0123"], ["b", "5432", "321"])


def test_truncated_table_states_omitted_row_count(capsys):
    print_table(pd.DataFrame({"n": range(5000)}), index=False)
    assert capsys.readouterr().out.endswith("... and 4,940 more rows.\n")


def test_unconverged_verdict_lists_reasons(capsys):
    print_convergence(Convergence(False, 1.2, ("The MPSRF is 1.200, above 1.05.",)))
    verdict, reason = capsys.readouterr().out.splitlines()
    assert verdict.startswith("Not converged")
    assert "1.200" in reason
