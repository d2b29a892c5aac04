"""scedbridge randomization-test"""

from typing import Annotated, Any

from bridge.cli import options
from bridge.cli.options import create_option
from bridge.cli.printing import print_text

_LENGTH_HELP = "The fewest sessions that the randomisation allowed a phase."
_SCHEME_HELP = (
    "What was randomised: start-points or case-order; for alternating treatments, complete or "
    "blocks. [default: start-points, or complete]"
)
_RUN_HELP = "The most successive sessions of one alternating condition that were allowed."
_SAMPLES_HELP = "Assignments to draw if there are too many to enumerate. [default: up to 1000000]"


@options.add_reading_options
def run_command(
    data: options.DataArgument,
    min_phase_length: Annotated[int | None, create_option("N", _LENGTH_HELP)] = None,
    scheme: Annotated[str | None, create_option("NAME", _SCHEME_HELP)] = None,
    max_run: Annotated[int | None, create_option("N", _RUN_HELP)] = None,
    samples: Annotated[int | None, create_option("N", _SAMPLES_HELP)] = None,
    seed: options.SeedOption = None,
    out: options.OutOption = None,
    overwrite: options.OverwriteOption = False,
    **reading: Any,
) -> None:
    """Test a randomised design against all the assignments that it could have had."""
    from bridge.api.randomization_test import randomization_test
    from bridge.io.atomic import build_default_directory

    out = out or build_default_directory(f"{data.stem}-randomization")
    result = randomization_test(
        data,
        min_phase_length=min_phase_length,
        scheme=scheme,
        max_run=max_run,
        samples=samples,
        seed=seed,
        out=out,
        overwrite=overwrite,
        **reading,
    )
    print_text("\n".join([*result.study.notes, *result.study.private_notes, "", repr(result), ""]))
    print_text(f"Wrote {out / 'randomization.csv'}.")
