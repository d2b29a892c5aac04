"""scedbridge effects"""

from typing import Annotated, Any

from typer import Option

from bridge.cli import options
from bridge.cli.options import create_option
from bridge.cli.printing import print_text

_SCALE_HELP = "For the log response ratio: count, rate, percentage, proportion or other."
_POOL_HELP = "Compare all phases of a condition, not the first."
_REML_HELP = "Estimate the between-case SMD by REML, not by moments."
_FOLLOW_UP_HELP = "Take the between-case SMD at treatment session N, in a REML fit with trends."


@options.add_reading_options
def run_command(
    data: options.DataArgument,
    scale: Annotated[str, create_option("NAME", _SCALE_HELP)] = "other",
    intervals: Annotated[float | None, create_option("N", "Intervals per percentage.")] = None,
    minutes: Annotated[float | None, create_option("N", "Minutes behind each rate.")] = None,
    pool_phases: Annotated[bool, Option("--pool-phases", help=_POOL_HELP)] = False,
    reml: Annotated[bool, Option("--reml", help=_REML_HELP)] = False,
    follow_up: Annotated[int | None, create_option("N", _FOLLOW_UP_HELP)] = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
    **reading: Any,
) -> None:
    """Compute NAP, Tau-U and other effect sizes by case, and the between-case SMD."""
    from bridge.api.effects import effects
    from bridge.io.atomic import build_default_directory

    out = out or build_default_directory(f"{data.stem}-effects")
    result = effects(
        data,
        scale=scale,
        intervals=intervals,
        minutes=minutes,
        pool_phases=pool_phases,
        reml=reml,
        follow_up=follow_up,
        out=out,
        overwrite=overwrite,
        **reading,
    )
    print_text("\n".join([*result.reading_notes, *result.private_notes, "", repr(result), ""]))
    print_text(f"Wrote {out / 'effects.csv'}, with standard errors and intervals.")
