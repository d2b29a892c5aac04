"""scedbridge run"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from bridge.cli import options
from bridge.cli.printing import print_run, print_text

_MODEL_HELP = "A text or .odc file; it may hold data and inits."
_INITS_HELP = "One chain's initial values (also .rds, .RData); repeatable."
_MONITOR_HELP = "A node to keep; repeatable. [default: the parameters]"
_ENGINE_HELP = "The sampler. auto is JAGS unless the model is large or beyond JAGS."
_DIC_NOTE = "pD is var(deviance) / 2. BUGS defines it otherwise, so its pD and DIC will differ."


def run_command(
    model: Annotated[Path, Argument(metavar="MODEL", help=_MODEL_HELP)],
    data: options.ModelDataOption = None,
    inits: Annotated[list[Path] | None, options.create_option("FILE", _INITS_HELP)] = None,
    monitor: Annotated[list[str] | None, options.create_option("NODE", _MONITOR_HELP)] = None,
    engine: Annotated[str, options.create_option("auto|jags|native", _ENGINE_HELP)] = "auto",
    dialect: options.DialectOption = None,
    model_number: options.ModelNumberOption = None,
    data_number: options.DataNumberOption = None,
    chains: options.ChainsOption = None,
    burn_in: options.BurnInOption = None,
    samples: options.SamplesOption = None,
    thin: options.ThinOption = None,
    seed: options.SeedOption = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Run a WinBUGS, OpenBUGS or JAGS model file, unedited."""
    from bridge.api.run import run
    from bridge.io.atomic import build_default_directory

    printed_notes: list[str] = []

    def print_notes(notes: Sequence[str]) -> None:
        print_text("".join(f"{note}\n" for note in notes))
        printed_notes.extend(notes)

    result = run(
        model,
        data,
        inits,
        monitor=monitor,
        engine=engine,
        dialect=dialect,
        model_number=model_number,
        data_number=data_number,
        chains=chains,
        burn_in=burn_in,
        samples=samples,
        thin=thin,
        seed=seed,
        out=out or build_default_directory(model.stem),
        overwrite=overwrite,
        on_read=print_notes,
    )
    for line in (*result.rewrites, *result.notes[len(printed_notes) :]):
        print_text(line)
    record = result.record
    print_text(f"Engine: {record['engine']}, {record['engine_reason']}.")
    if divergence_count := record.get("divergences"):
        print_text(f"Divergences: {divergence_count:,}.")
    print_run(result, result.summary, f"\nPosterior (seed {record['schedule']['seed']})")
    if result.deviance:
        print_text(", ".join(f"{name} {value:.2f}" for name, value in result.deviance.items()))
        print_text(_DIC_NOTE)
    print_text(f"\nReport: {result.folder}/report.html")
    raise Exit(0 if result.converged else 1)
