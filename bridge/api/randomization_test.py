"""The entry point of ``randomization-test``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.data.headings import AUTO_DIRECTION
from bridge.data.read import DataSource, read_study
from bridge.effect_sizes.randomization import (
    RandomizationOptions,
    RandomizationTest,
    run_randomization_test,
)
from bridge.io.atomic import create_optional_directory
from bridge.results.stored_effects import write_randomization_test


def randomization_test(
    data: DataSource,
    *,
    min_phase_length: int | None = None,
    direction: str | None = None,
    scheme: str | None = None,
    max_run: int | None = None,
    samples: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> RandomizationTest:
    """Test the null hypothesis of no effect. It is valid only if `scheme` randomised the design.

    Parameters
    ----------
    data
        A file, a data frame or a study.
    min_phase_length
        The fewest sessions that the randomisation allowed a phase.
    direction
        Whether improvement is ``"up"`` or ``"down"``, or the column that says so. By default it is
        up, unless a column gives the cases opposite directions.
    scheme
        For phase designs ``"start-points"`` (the default) or ``"case-order"``; for alternating
        treatments ``"complete"`` (the default) or ``"blocks"``.
    max_run
        With ``"complete"``, the most successive sessions of one condition that were allowed.
    samples, seed
        The assignments to draw if there are too many to enumerate, by default up to a million,
        and their seed, by default 0.
    out
        A directory for randomization.csv and randomization.json.
    **reading
        The options of `bridge.read_study`.
    """
    options = RandomizationOptions(min_phase_length, scheme, max_run, samples, seed or 0)
    study = read_study(data, direction=direction or AUTO_DIRECTION, **reading)
    with create_optional_directory(out, overwrite, inputs=[study.path]) as output:
        result = run_randomization_test(study, options)
        if output is not None:
            write_randomization_test(result, output.staging)
    return replace(result, folder=output.target if output else None)
