"""scedbridge report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from bridge.cli import options
from bridge.cli.options import create_option
from bridge.cli.printing import print_text

_FORMAT_HELP = "docx has APA-style tables, the graph at 300 dpi and a methods paragraph."
_COMPARE_HELP = "Another fit of the same data, to compare by cross-validation. Repeatable."


def run_command(
    run: Annotated[Path, Argument(metavar="RUN", help="A directory that fit or run wrote.")],
    format: Annotated[str, create_option("html|docx", _FORMAT_HELP)] = "html",
    x_label: Annotated[str | None, create_option("TEXT", "The time axis' title.")] = None,
    y_label: Annotated[str | None, create_option("TEXT", "The outcome axis' title.")] = None,
    y_range: Annotated[str | None, create_option("A,B", "The outcome axis' ends.")] = None,
    compare: Annotated[list[Path] | None, create_option("RUN", _COMPARE_HELP)] = None,
    figures: Annotated[str | None, create_option("svg|pdf|png", "Also save each figure.")] = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Rebuild a saved run's report, as a page or a Word document, without sampling."""
    from bridge.api.report import report
    from bridge.io.atomic import build_default_directory

    result = report(
        run,
        format=format,
        x_label=x_label,
        y_label=y_label,
        y_range=y_range,
        compare=compare or (),
        figures=figures,
        out=out or build_default_directory(f"report-{run.stem}"),
        overwrite=overwrite,
    )
    for note in (*result.notes, *result.inconsistencies):
        print_text(note, colour="yellow")
    if not result.converged:
        print_text("Not converged: do not rely on this report's numbers.", colour="red", bold=True)
    print_text(f"Report: {result.path}")
    raise Exit(0 if result.converged and not result.inconsistencies else 1)
