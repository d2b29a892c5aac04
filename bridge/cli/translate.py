"""scedbridge translate"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from bridge.cli import options
from bridge.cli.printing import print_text


def run_command(
    model: Annotated[Path, Argument(metavar="MODEL", help="A text or .odc file.")],
    data: options.ModelDataOption = None,
    dialect: options.DialectOption = None,
    model_number: options.ModelNumberOption = None,
    data_number: options.DataNumberOption = None,
) -> None:
    """Print a BUGS model as JAGS code, with each rewrite explained."""
    from bridge.api.translate import translate

    code = translate(
        model, data=data, dialect=dialect, model_number=model_number, data_number=data_number
    )
    print_text(code.rstrip("\n"))
