"""The entry point of ``effects``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.data.headings import NO_CLUSTER
from bridge.data.read import DataSource, read_study
from bridge.data.studies import read_studies
from bridge.data.study import Study
from bridge.effect_sizes.indices import MeasurementScale
from bridge.effect_sizes.result import (
    EffectOptions,
    Effects,
    compute_cluster_effect_sizes,
    compute_effect_sizes,
)
from bridge.io.atomic import create_optional_directory
from bridge.results.stored_effects import write_effects


def effects(
    data: DataSource,
    *,
    direction: str | None = None,
    scale: str = "other",
    intervals: float | None = None,
    minutes: float | None = None,
    pool_phases: bool = False,
    cluster: str | None = None,
    reml: bool = False,
    follow_up: int | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Effects:
    """Compute NAP, Tau, Tau-U, Tau-BC, PND, PEM, SMD and LRRi by case, and the between-case SMD.

    Parameters
    ----------
    data
        A file, a data frame or a study.
    direction
        Whether improvement is ``"up"`` (the default) or ``"down"``, or the column that says so.
    scale, intervals, minutes
        For the log response ratio: ``"count"``, ``"rate"`` with the `minutes` of a session,
        ``"percentage"`` or ``"proportion"`` with the `intervals` of a session, or ``"other"``.
    pool_phases
        Compare all of each condition's phases, not just the first.
    cluster
        The column of studies, or ``"sheets"``. Each study gets its own between-case SMD.
    reml
        Estimate the between-case SMD by REML, not by moments.
    follow_up
        Take the between-case SMD at this treatment session, from 1, in a REML fit with trends.
    out
        A directory for effects.csv, between_cases.csv and effects.json.
    **reading
        The options of `bridge.read_study`.
    """
    options = EffectOptions(
        MeasurementScale(scale, intervals, minutes), pool_phases, reml, follow_up
    )
    if cluster is None or cluster == NO_CLUSTER or isinstance(data, Study):
        study = read_study(data, direction=direction, cluster=cluster, **reading)
        result, source = compute_effect_sizes(study, options), study.path or data
    else:
        studies, notes = read_studies(data, str(cluster), direction=direction, **reading)
        result, source = compute_cluster_effect_sizes(studies, options), data
        result = replace(result, private_notes=(*notes, *result.private_notes))
    record = {
        "direction": direction or result.table["direction"].iloc[0],
        "scale": {"name": scale, "intervals": intervals, "minutes": minutes},
        "pool_phases": pool_phases,
        "cluster": cluster,
        "reml": reml,
        "follow_up": follow_up,
    }
    with create_optional_directory(out, overwrite, inputs=[source]) as output:
        if output is not None:
            write_effects(result, record, output.staging)
    return replace(result, folder=output.target if output else None)
