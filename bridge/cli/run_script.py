"""scedbridge run-script"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, echo

from bridge.cli import options
from bridge.cli.printing import print_table, print_text

_DIRECTORY_HELP = "Where R starts. [default: the script's directory, or here if its files are]"


def run_command(
    script: Annotated[Path, Argument(metavar="SCRIPT.R", help="An R script that you trust.")],
    working_directory: Annotated[Path | None, options.create_option("DIR", _DIRECTORY_HELP)] = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Run an R script's code, unedited, and take over its JAGS or BUGS calls.

    This executes the script with your permissions, as Rscript would: it can read, write and delete
    your files. Read a script before you run it.

    Calls of rjags, R2jags, jagsUI and runjags are repeated through pyjags and compared with R's
    draws. bugs() of R2WinBUGS and R2OpenBUGS is sampled here, with no WinBUGS.
    """
    from bridge.api.run_script import run_script
    from bridge.io.atomic import build_default_directory

    result = run_script(
        script,
        working_directory=working_directory,
        out=out or build_default_directory(script.stem),
        overwrite=overwrite,
        on_output=lambda text: echo(text, nl=False),
    )
    print_text("\n".join(["", *result.notes]))
    if result.calls.empty:
        print_text("The script made no call of rjags, R2jags, jagsUI, runjags or bugs().")
    else:
        print_table(result.calls.loc[:, :"converged"].astype(object), "Sampling calls")
    for number, note in result.calls["note"][result.calls["note"] != ""].items():
        print_text(f"Call {number}: {note}")
    if not result.calls["converged"].all():
        print_text("Not converged at the script's lengths: see those calls' reports.", colour="red")
    print_text(f"\nCalls: {result.folder}/calls.csv")
    raise Exit(1 if result.failed else 0)
