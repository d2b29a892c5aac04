"""scedbridge replicate"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from bridge.cli.printing import print_table, print_text
from bridge.cli.simulate import (
    EngineOption,
    ResumableOutOption,
    SchedulerOption,
    WorkersOption,
    add_resume_hint,
)

_MAX_PRINTED_ROWS = 16


def run_command(
    paper: Annotated[
        str,
        Argument(
            metavar="PAPER|STUDY.toml",
            help="natesan2021, baek2020, or a study file, whose Python and R files will be run.",
        ),
    ],
    published: Annotated[
        Path | None,
        Option(
            metavar="TABLE",
            help="The paper's numbers, as CSV or a spreadsheet: a column for each factor, then "
            "model, parameter, measure, published and optionally replications and tolerance.",
        ),
    ] = None,
    replications: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Data sets per condition. [default: the study's]"),
    ] = None,
    cross_check: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            help="Data sets to refit in JAGS under the paper's protocol. "
            "[default: 4 for natesan2021, 2 for baek2020, else 0]",
        ),
    ] = None,
    resetar: Annotated[
        Path | None,
        Option(metavar="FILE", help="The data of Resetar et al. (2006), for baek2020's Table 4."),
    ] = None,
    engine: EngineOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    seed: Annotated[int | None, Option(metavar="N", help="[default: the study's]")] = None,
    out: ResumableOutOption = None,
) -> None:
    """Rerun a published simulation study and say what reproduces."""
    from bridge.io.atomic import build_default_directory
    from bridge.replication.paper import load_paper

    # An unknown name is refused before the slow imports.
    name = load_paper(paper, published).name
    from bridge.api.replicate import replicate
    from bridge.replication.comparison import UNDECIDED_NOTE, UNDEFINED_NOTE

    directory = out or build_default_directory(name)
    with add_resume_hint(directory):
        result = replicate(
            paper,
            published=published,
            replications=replications,
            cross_check=cross_check,
            resetar=resetar,
            engine=engine,
            workers=workers,
            scheduler=scheduler,
            seed=seed,
            out=directory,
        )
    table = result.comparison.drop(columns="note")
    is_undecided = result.comparison["note"].str.startswith((UNDECIDED_NOTE, UNDEFINED_NOTE))
    table.loc[is_undecided, "verdict"] += " (undecided)"
    if len(table) > _MAX_PRINTED_ROWS and result.verdict_counts is not None:
        table = result.verdict_counts
    print_table(table, result.title, index=False, max_rows=_MAX_PRINTED_ROWS)
    print_text("\n" + "\n".join(result.summary_lines))
    for problem in result.problems:
        print_text(problem, colour="red", bold=True)
    if len(fits := result.tables["problems"]):
        model, message = fits.sort_values("status").iloc[-1][["model", "message"]]
        print_text(f"For example, {model}: {message}")
    print_text(f"\nWrote {directory / 'comparison.csv'} and {directory / 'report.html'}.")
    if result.problems:
        raise Exit(1)
