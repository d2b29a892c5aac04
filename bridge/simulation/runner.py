"""Run the fits of a study that its directory does not hold yet."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bridge.arrays import BoolArray
from bridge.errors import BridgeError, EngineError, InputError, Option
from bridge.progress import ProgressCallback, ignore_progress
from bridge.r.functions import RFunction
from bridge.r.session import close_shared_session
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import Definition
from bridge.simulation.fingerprint import compute_fingerprint
from bridge.simulation.identity import compute_identity, find_unreproduced_fits
from bridge.simulation.job import PARAMETER_VERSION, SimulationJob, load_job
from bridge.simulation.result import RESERVED_COLUMNS, Simulation, read_simulation, write_summaries
from bridge.simulation.store import (
    KEY_COLUMNS,
    FitStore,
    StoreWriteError,
    has_unversioned_fits,
    iterate_fits,
    open_store,
)


def run_simulation(
    definition: Definition,
    directory: str | Path | None,
    pool: WorkerPool,
    progress: ProgressCallback = ignore_progress,
    *,
    subset: Iterable[tuple[int, int]] | None = None,
    runs_coda: bool = False,
    writes_summaries: bool = False,
    check_job: Callable[[SimulationJob], None] = lambda _: None,
) -> Simulation:
    """Start, resume or extend a study in `directory`, which is temporary if None.

    Parameters
    ----------
    subset
        Pairs of condition (from 0) and replication (from 1) to fit instead of the whole grid.
    runs_coda
        Also record coda's diagnostics of each JAGS fit, where the workers have R.
    writes_summaries
        Also write the tables and the report, while the directory is still locked.
    check_job
        Called after the study's own checks, before anything is written or fitted.
    """
    for name in RESERVED_COLUMNS.intersection(definition.factors):
        cause = "the results have a column of that name. Rename the factor"
        raise definition.build_error(f"factors.{name}", cause)
    output_directory = None if directory is None else Path(directory).expanduser()
    is_version_1 = output_directory is not None and has_unversioned_fits(output_directory)
    try:
        job = load_job(definition, runs_coda, 1 if is_version_1 else PARAMETER_VERSION)
        functions = {definition.labels[i]: each.function for i, each in job.estimators.items()}
        generator = compute_fingerprint(job.generator)
        estimators = {label: compute_fingerprint(each) for label, each in functions.items()}
        payload = job.serialize(generator.modules.union(*(f.modules for f in estimators.values())))
        identities = {label: each.identity for label, each in estimators.items()}
        identity = compute_identity(job, generator.identity, identities)
        check_job(job)
    finally:
        close_shared_session()  # Each worker starts its own.
    r_functions = [f for f in (job.generator, *functions.values()) if isinstance(f, RFunction)]
    sourced_paths = [path for function in r_functions for path in function.file.sourced_paths]
    mask = _build_fit_mask(definition, subset)
    record = {
        "title": definition.title,
        "scedbridge": version("scedbridge"),
        "models": definition.labels,
        "planned": int(mask.sum()),
        "identity": identity,
    }
    with (
        nullcontext(output_directory) if output_directory else _create_temporary(pool) as path,
        open_store(
            path,
            record,
            inputs=[*definition.input_paths, *sourced_paths],
            verify_fits=lambda: _verify_stored_fits(path, record, payload, pool, progress),
        ) as store,
    ):
        _run_missing_fits(store, mask, payload, pool, progress, is_resumable=directory is not None)
        progress("Summarising", 0, 1)
        store.merge_parts()
        simulation = read_simulation(path, mask)
        if writes_summaries:
            write_summaries(simulation, path)
    return replace(simulation, folder=None) if directory is None else simulation


@contextmanager
def _create_temporary(pool: WorkerPool) -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory(dir=pool.temporary_directory) as directory:
            yield Path(directory)
    except StoreWriteError:
        raise BridgeError(
            f"The temporary directory {tempfile.gettempdir()} has no space for the fits. Free some "
            "space there, or set TMPDIR to another directory."
        ) from None


def _verify_stored_fits(
    path: Path, record: dict[str, Any], job: bytes, pool: WorkerPool, progress: ProgressCallback
) -> None:
    """Rerun every fit stored in `path`, and raise InputError unless the results are the same."""
    stored = read_simulation(path)
    fits = stored.fits
    shape = fits["replication"].max() + 1, len(stored.conditions), len(record["models"])
    mask = np.zeros(shape, dtype=bool)
    mask[fits["replication"], fits["condition"], fits["model"].cat.codes] = True

    def report_progress(task: str, done: int, total: int) -> None:
        progress("Verifying the stored fits" if task == "Fitting" else task, done, total)

    with _create_temporary(pool) as refit_directory, open_store(refit_directory, record) as store:
        _run_missing_fits(store, mask, job, pool, report_progress, is_resumable=False)
        unreproduced = find_unreproduced_fits(stored, read_simulation(refit_directory))
    if len(unreproduced):
        condition, replication, model = unreproduced.iloc[0]
        changed = "generator or function" if "estimators" in record["identity"] else "generator"
        raise InputError(
            t"{path} holds the fits of a different study: there is a change in {changed}. "
            t"Refitting does not reproduce {len(unreproduced):,} of its {len(fits):,} fits, such "
            t"as condition {condition}, replication {replication}, model {model}. Undo the change "
            t"to resume, or choose another {Option('out')}."
        )


def _build_fit_mask(definition: Definition, subset: Iterable[tuple[int, int]] | None) -> BoolArray:
    """Return the requested fits, indexed by replication (from 1), condition and model."""
    shape = len(definition.conditions), len(definition.models)
    if subset is None:
        mask = np.ones((definition.replications + 1, *shape), dtype=bool)
    else:
        condition, replication = np.array(list(subset), dtype=int).reshape(-1, 2).T
        mask = np.zeros((replication.max(initial=0) + 1, *shape), dtype=bool)
        mask[replication, condition] = True
    mask[0] = False
    return mask


def _run_missing_fits(
    store: FitStore,
    mask: BoolArray,
    job: bytes,
    pool: WorkerPool,
    progress: ProgressCallback,
    is_resumable: bool,
) -> None:
    stored = pa.concat_tables(iterate_fits(store.directory, KEY_COLUMNS))
    stored = stored.filter(pc.field("replication") < len(mask))
    model = pc.index_in(stored["model"], pa.array(store.labels)).to_numpy()
    is_missing, done_count = mask.copy(), 0
    is_missing[stored["replication"].to_numpy(), stored["condition"].to_numpy(), model] = False
    # In order of replication, so that an unfinished run is balanced and the time left is right.
    if not len(keys := np.argwhere(is_missing)[:, [1, 0, 2]]):
        return
    from bridge.simulation.dispatch import dispatch_fits

    def report_progress(thread_count: int) -> None:
        progress("Fitting" if thread_count else "Waiting for workers", done_count, len(keys))

    try:
        with closing(dispatch_fits(pool, job, keys, report_progress)) as results:
            for result in results:
                store.add_result(result)
                done_count += len(result.keys)
    except EngineError as error:
        if not (is_resumable and done_count + len(stored)):
            raise
        out = Option("out", str(store.directory))
        raise EngineError(t"{error} The finished fits are stored; give {out} to resume.") from error
