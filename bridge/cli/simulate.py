"""scedbridge simulate"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bridge.cli.options import SeedOption
from bridge.cli.printing import print_table, print_text
from bridge.cli.signals import SignalExit

EngineOption = Annotated[
    str | None, Option(metavar="jags|native", help="Sampler. [default: the study's, or native]")
]
WorkersOption = Annotated[
    int | None, Option(metavar="N", help="Processes on this machine. [default: one per core]")
]
SchedulerOption = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use the workers of a running Dask scheduler.")
]
ResumableOutOption = Annotated[
    Path | None,
    Option(
        metavar="DIR",
        help="Output directory; give it again to resume or extend. [default: a new one in runs/]",
    ),
]
_PRINTED_COLUMNS = ["parameter", "model", "bias", "rmse", "coverage", "zero_coverage", "width"]


def run_command(
    study: Annotated[Path, Argument(metavar="STUDY.toml", help="The study file.")],
    replications: Annotated[
        int | None, Option(metavar="N", help="Data sets per condition.")
    ] = None,
    engine: EngineOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    seed: SeedOption = None,
    out: ResumableOutOption = None,
) -> None:
    """Run a simulation study: bias, RMSE and coverage of models over a grid of conditions."""
    from bridge.api.simulate import simulate
    from bridge.io.atomic import build_default_directory

    directory = out or build_default_directory(study.stem)
    with add_resume_hint(directory):
        result = simulate(
            study,
            replications=replications,
            engine=engine,
            seed=seed,
            workers=workers,
            scheduler=scheduler,
            out=directory,
        )
    print_text(repr(result), bold=True)
    print_text()
    print_table(result.overall[_PRINTED_COLUMNS].round(3), "Over all conditions", index=False)
    if not result.problems.empty:
        print_text()
        print_table(result.counts, "Fits")
        model, message = result.problems.sort_values("status").iloc[-1][["model", "message"]]
        print_text(f"problems.csv lists them. For example, {model}: {message}")
    print_text(f"\nEach condition's measures and Monte Carlo SEs: {directory / 'measures.csv'}")
    print_text(f"Report: {directory / 'report.html'}")
    if not result.all_converged:
        raise typer.Exit(1)


@contextmanager
def add_resume_hint(directory: Path) -> Iterator[None]:
    """On SIGINT or SIGTERM, name `directory`, which may be a default unknown to the user."""
    try:
        yield
    except SignalExit as signal_exit:
        if directory.is_dir():
            out = shlex.quote(str(directory))
            signal_exit.add_note(f"To resume, run the same command with --out {out}")
        raise
