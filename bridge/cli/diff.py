"""scedbridge diff"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bridge.cli import options
from bridge.cli.printing import print_table, print_text

_SOURCE_HELP = "A run directory, CODA files, an .rds, .RData or netCDF file, or a summary table."
_WITH_HELP = "In place of B, check the run in R: rjags, coda, posterior or nlme."
_MAP_HELP = "Pair a node or array of A with one of B. Repeatable."
_ONLY_HELP = "A node or array of A to compare. Repeatable. [default: all; every row of a table]"
_TABLE_ESS_HELP = "The ESS of a table that gives no MC error. [default: 400]"


def run_command(
    a: Annotated[Path, Argument(metavar="A", help=_SOURCE_HELP)],
    b: Annotated[Path | None, Argument(metavar="[B]", help="Another such result.")] = None,
    with_: Annotated[str | None, Option("--with", metavar="PACKAGE", help=_WITH_HELP)] = None,
    map: Annotated[list[str] | None, Option("--map", metavar="NAME=NAME", help=_MAP_HELP)] = None,
    only: Annotated[list[str] | None, Option(metavar="NODE", help=_ONLY_HELP)] = None,
    table_ess: Annotated[float | None, Option(metavar="N", help=_TABLE_ESS_HELP)] = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Say whether two results are the same, or check a run against R."""
    mapping = options.parse_pairs("--map", map)
    from bridge.api.diff import diff
    from bridge.io.atomic import build_default_directory

    comparison = diff(
        a,
        b,
        with_=with_,
        map=mapping,
        only=only or (),
        table_ess=table_ess,
        out=out or build_default_directory(f"diff-{a.stem}"),
        overwrite=overwrite,
    )
    title = ""
    if comparison.has_z_scores:
        print_text(f"A: {comparison.labels[0]}\nB: {comparison.labels[1]}\n")
        title = "A minus B, in Monte Carlo standard errors (z)"
    print_table(comparison.build_overview_table(), title)
    print_text("\n".join(["", *comparison.all_notes]))
    if verdict := comparison.verdict:
        colour = {"same": "green", "different": "red"}.get(verdict, "yellow")
        print_text(f"Verdict: {verdict}.", colour=colour, bold=True)
    print_text(f"{comparison.reason}\n\nReport: {comparison.folder}/report.html")
    raise Exit(1 if comparison.failed else 0)
