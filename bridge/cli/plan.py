"""scedbridge plan"""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bridge.cli.options import OutOption, OverwriteOption
from bridge.cli.printing import print_table, print_text
from bridge.cli.simulate import SchedulerOption, WorkersOption
from bridge.errors import InputError
from bridge.errors import Option as ErrorOption

Texts = list[str] | None


def _add_help(metavar: str, text: str, default: float | str | None = None) -> Any:
    suffix = "" if default is None else f" [default: {default}]"
    return Option(metavar=metavar, help=text + suffix, show_default=False)


def run_command(
    context: typer.Context,
    run: Annotated[
        Path | None, Argument(metavar="[RUN]", help="A directory from fit, instead of a design.")
    ] = None,
    baseline: Annotated[Texts, _add_help("N", "Sessions in a baseline phase.")] = None,
    treatment: Annotated[Texts, _add_help("N", "Sessions in a treatment phase.")] = None,
    effect: Annotated[Texts, _add_help("D", "The level change, in units of sigma.")] = None,
    cases: Annotated[Texts, _add_help("N", "Cases.", 1)] = None,
    rho: Annotated[Texts, _add_help("R", "The errors' autocorrelation.", 0.2)] = None,
    trend: Annotated[Texts, _add_help("D", "Baseline slope, in sigmas a session.", 0)] = None,
    trend_change: Annotated[Texts, _add_help("D", "Change of slope in treatment.", 0)] = None,
    onset: Annotated[Texts, _add_help("KIND", "immediate or gradual.", "immediate")] = None,
    time_constant: Annotated[Texts, _add_help("N", "Of a gradual onset, in sessions.", 3)] = None,
    delay: Annotated[Texts, _add_help("N", "Treatment sessions before any effect.", 0)] = None,
    restart: Annotated[bool, Option("--restart", help="Errors restart in each phase.")] = False,
    stagger: Annotated[Texts, _add_help("N", "Extra baseline sessions per case.", 0)] = None,
    reversals: Annotated[Texts, _add_help("N", "Repeats of both phases; 1 is ABAB.", 0)] = None,
    sd_intercept: Annotated[Texts, _add_help("D", "SD of the level between cases.", 1)] = None,
    sd_effect: Annotated[Texts, _add_help("D", "SD of the effect between cases.", 0.5)] = None,
    sd_trend: Annotated[Texts, _add_help("D", "SD of the trend between cases.", 0)] = None,
    sd_trend_change: Annotated[Texts, _add_help("D", "SD of the trend change.", 0)] = None,
    sd_rho: Annotated[Texts, _add_help("D", "SD of atanh(rho) between cases.", 0)] = None,
    sigma_ratio: Annotated[Texts, _add_help("X", "Largest case sigma over smallest.", 1)] = None,
    treatment_sigma: Annotated[Texts, _add_help("X", "Treatment over baseline sigma.", 1)] = None,
    target_power: Annotated[
        float | None, Option(metavar="P", help="Find the smallest design with this power.")
    ] = None,
    vary: Annotated[
        str | None,
        Option(metavar="WHAT", help="sessions, baseline, treatment or cases. [default: sessions]"),
    ] = None,
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="Compare only these. [default: all]")
    ] = None,
    replications: Annotated[
        int | None, Option(metavar="N", help="Data sets with the effect, and as many without.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same answer.")] = 1,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    out: OutOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find the power of a design, and which model to trust with it.

    Any number of the design may be a list, such as --treatment 5,10,15.
    """
    from bridge.api.plan import plan
    from bridge.io.atomic import build_default_directory
    from bridge.planning.calibration_criteria import NOT_CONVERGED
    from bridge.planning.design_space import DEFAULTS

    design: dict[str, Any] = {"onset": _split_lists(onset) or None, "restart": restart or None}
    design |= {n: _parse_numbers(n, context.params[n]) for n in DEFAULTS if n not in design}
    result = plan(
        run,
        model=_split_lists(model),
        target_power=target_power,
        vary=vary,
        replications=replications,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
        out=out or build_default_directory("plan"),
        overwrite=overwrite,
        **design,
    )
    print_text(result.advice[0], bold=True)
    print_text("\n".join([*result.advice[1:], ""]))
    print_table(result.display_table, "Monte Carlo SEs are in brackets.", index=False)
    print_text("\nSettings", bold=True)
    print_text("\n".join(f"  {name} {value}" for name, value in result.settings.items()))
    print_text("\n" + "\n".join(result.notes))
    print_text(f"\nTable and plots: {result.folder}/plan.csv and report.html")
    if (result.table["verdict"] == NOT_CONVERGED).any():
        raise typer.Exit(1)


def _split_lists(texts: Texts) -> list[str]:
    return [part.strip() for text in texts or () for part in text.split(",")]


def _parse_numbers(name: str, texts: Texts) -> list[float] | None:
    try:
        return [float(part) for part in _split_lists(texts)] or None
    except ValueError:
        option = ErrorOption(name, " ".join(texts or ()))
        raise InputError(t"{option}: give a number, or a list such as 5,10,15.") from None
