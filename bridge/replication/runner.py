"""Run a paper's studies, their variants, the cross-check and the real-data example."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bridge.data.read import DataSource, read_study
from bridge.data.study import Study
from bridge.errors import InputError, Option
from bridge.parameter_keys import format_element
from bridge.progress import ProgressCallback
from bridge.replication.cross_check import draw_stratified_sample
from bridge.replication.paper import Paper
from bridge.replication.published import check_parameters, read_published_table
from bridge.replication.result import (
    CROSS_CHECK,
    STUDIES_NAME,
    Replication,
    ReplicationConfig,
    check_output_directory,
)
from bridge.results.run import Run
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import MAX_FITS, Definition, check_integer_option, load_definition
from bridge.simulation.progress_log import open_progress_display
from bridge.simulation.result import Simulation
from bridge.simulation.runner import run_simulation

_MAX_CROSS_CHECK_SIZE = 10_000


def build_config(
    paper: Paper,
    replications: int | None,
    cross_check: int | None,
    engine: str | None,
    seed: int | None,
) -> ReplicationConfig:
    """Apply the user's options. Variants keep their share of the replications, rounded up."""
    check_integer_option(Option("replications", replications), 1, MAX_FITS)
    main_name, *other_names = paper.studies
    other_names += [name for stems in paper.variants.values() for name in stems.values()]

    def load_study(name: str, count: int | None) -> Definition:
        path = paper.get_study_path(name)
        return load_definition(path, replications=count, engine=engine, seed=seed)

    studies = {main_name: (main := load_study(main_name, replications))}
    published_count = load_study(main_name, None).replications if paper.is_builtin else None
    for name in other_names:
        share = load_study(name, None).replications * main.replications / (published_count or 1)
        studies[name] = load_study(name, math.ceil(share))
    size = paper.cross_check_size if cross_check is None else cross_check
    max_size = min(main.replications * len(main.conditions), _MAX_CROSS_CHECK_SIZE)
    check_integer_option(Option("cross_check", size), 0, max_size)
    if paper.table is None:
        numbers = read_published_table(paper.get_path("published.csv"), studies, is_builtin=True)
    else:
        numbers = read_published_table(paper.table, studies)
    if not paper.is_builtin and len(counts := {n.replications for n in numbers}) == 1:
        published_count = counts.pop()
    config = ReplicationConfig(paper, studies, numbers, published_count, int(size))
    if size:
        _check_both_engines(config)
    return config


def run_replication(
    config: ReplicationConfig,
    example: DataSource | None,
    directory: Path | None,
    pool: WorkerPool,
    fit: Callable[..., Run],
) -> Replication:
    """Start, resume or extend a replication in `directory`, or in temporary storage if None."""
    if directory is not None:
        inputs = [example.path if isinstance(example, Study) else example, config.paper.table]
        check_output_directory(directory, inputs=[*inputs, *config.main_study.input_paths])
    example_fits = {} if example is None else _fit_example(config, example, fit)
    with open_progress_display() as progress:
        studies = run_studies(config, directory and directory / STUDIES_NAME, pool, progress)
    result = Replication(config, studies, example_fits, directory)
    if directory is not None:
        result.write_files(directory)
    return result


def run_studies(
    config: ReplicationConfig, directory: Path | None, pool: WorkerPool, progress: ProgressCallback
) -> dict[str, Simulation]:
    """Return each study's simulation by name, and the cross-check's as CROSS_CHECK."""

    def run_study(name: str, study: Definition, **options: Any) -> Simulation:
        def report_progress(task: str, done: int, total: int) -> None:
            progress(f"{task}: {name.replace('_', ' ')}", done, total)

        path, is_builtin = directory and directory / name, config.paper.is_builtin
        runs_coda = not study.sampler.fits_in_batches and bool(
            is_builtin or config.cross_check_size
        )
        if name in config.studies:
            numbers = [number for number in config.numbers if number.study == name]
            options["check_job"] = partial(check_parameters, numbers)
            options["writes_summaries"] = path is not None and not is_builtin
        return run_simulation(study, path, pool, report_progress, runs_coda=runs_coda, **options)

    results = {name: run_study(name, study) for name, study in config.studies.items()}
    if size := config.cross_check_size:
        subset = draw_stratified_sample(pd.DataFrame(config.main_study.conditions), size)
        results[CROSS_CHECK] = run_study(CROSS_CHECK, config.cross_check_study, subset=subset)
    return results


def _check_both_engines(config: ReplicationConfig) -> None:
    option, study = Option("cross_check"), config.cross_check_study
    if not any(model.has_spec for model in study.models):
        raise InputError(
            t"{option} refits built-in models with the other engine, and {config.paper.citation} "
            t"has none. Leave the option out."
        )


def _fit_example(
    config: ReplicationConfig, source: DataSource, fit: Callable[..., Run]
) -> dict[str, tuple[pd.DataFrame, bool]]:
    """Return each model's summary, with the cases numbered from 1, and whether it converged."""
    paper, main = config.paper, config.main_study
    if paper.example_case_count is None:
        raise InputError(t"{Option('resetar')} is for Table 4 of baek2020, not for {paper.name}.")
    study = read_study(source)
    if len(study.cases) != paper.example_case_count:
        raise InputError(
            t"{study.source} has {len(study.cases)} case(s), and the study in Table 4 has "
            t"{paper.example_case_count}. Give {Option('resetar')} that study's data, or use `fit` "
            t"for other data."
        )
    numbered_names = {
        format_element(name, [case]): format_element(name, [number])
        for number, case in enumerate(study.cases, 1)
        for name in ("sigma", "rho")
    }
    options = {"as_published": True, "engine": main.engine, "seed": main.seed, "samples": 25_000}
    runs = {model: fit(study, model=model, **options) for model in main.labels}
    return {m: (run.summary.rename(index=numbered_names), run.converged) for m, run in runs.items()}
