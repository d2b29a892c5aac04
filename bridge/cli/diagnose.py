"""scedbridge diagnose"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bridge.cli import options
from bridge.cli.printing import print_convergence, print_summary, print_table, print_text

_RESULT_HELP = "A run directory, a CODA index or its directory, or an .rds, .RData or netCDF file."


def run_command(
    result: Annotated[Path, Argument(metavar="RESULT", help=_RESULT_HELP)],
    only: Annotated[
        list[str] | None, Option(metavar="NODE", help="A node or array to diagnose. Repeatable.")
    ] = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Check any draws for convergence, with coda's diagnostics and plots."""
    from bridge.api.diagnose import diagnose
    from bridge.io.atomic import build_default_directory
    from bridge.posterior.coda_tables import CODA_DIAGNOSTIC_TITLES

    out = out or build_default_directory(f"diagnose-{result.stem}")
    run = diagnose(result, only=only or (), out=out, overwrite=overwrite)
    node_count, chain_count, draw_count = run.draws.values.shape
    print_summary(run.summary, f"Nodes: {node_count:,}. Draws: {chain_count} x {draw_count:,}.")
    for function, table in run.coda.tables.items():
        print_table(table, f"{function}: {CODA_DIAGNOSTIC_TITLES[function]}", index=False)
        if function == "gelman.diag" and run.coda.mpsrf is not None:
            print_text(f"Multivariate PSRF: {run.coda.mpsrf:.4f}")
        print_text()
    print_text("\n".join([*run.coda.notes, ""]))
    print_convergence(run.convergence)
    print_text(f"\nReport: {out}/report.html")
    raise Exit(0 if run.converged else 1)
