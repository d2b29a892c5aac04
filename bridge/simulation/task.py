"""A worker's task: generate data sets and fit them."""

import pickle
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray, IntArray
from bridge.engines.interface import Chains, SamplerConfig, override_config
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.engine import JagsEngine
from bridge.errors import BridgeError, format_message
from bridge.models.model import Model
from bridge.models.parameters import derive_parameters, list_headline_names
from bridge.posterior.convergence import DEFAULT_RULE
from bridge.posterior.draws import Draws, flatten_nodes
from bridge.r.diagnostics import compute_coda_tables
from bridge.r.session import close_shared_session, use_shared_session
from bridge.results.chain_extension import sample_until_converged
from bridge.results.run import Run
from bridge.simulation.generators.registry import call_generator, derive_fit_seed
from bridge.simulation.job import PreparedFit, SimulationJob
from bridge.simulation.store import CONVERGED, FAILED, NOT_CONVERGED, FitRecord, TaskResult
from bridge.simulation.user_code import ENVIRONMENT_ERRORS, describe_error

DATA_ERROR_PREFIX = "No usable data set: "
"""Starts the stored message of a fit whose data set could not be generated."""
_NON_FINITE_MESSAGE = (
    "The native engine's draws were not finite, also on restarting. Check for a case that the "
    "model fits exactly, and for priors far from the data's scale."
)
_SUMMARY_COLUMNS = ["mean", "median", "sd", "q2.5", "q97.5", "mcse", "ess_bulk"]
# For each stored column, coda's table and its reduction to the worst value over the parameters.
_CODA_REDUCTIONS = {
    "coda_max_psrf": ("gelman.diag", lambda table: table["Point est."].max()),
    "coda_min_ess": ("effectiveSize", lambda table: table["effectiveSize"].min()),
    "coda_max_geweke": ("geweke.diag", lambda table: table["z"].abs().max()),
    "coda_heidel_passed": ("heidel.diag", lambda table: (table["stest"] == "passed").mean()),
}
# JAGS gives wrong draws when two threads use it, and a cluster's workers may have several.
_jags_lock = threading.Lock()
_deserialize_job = lru_cache(maxsize=4)(pickle.loads)


def run_task(serialized_job: bytes, keys: IntArray) -> TaskResult:
    """Run the fits whose condition, replication and model index are the rows of `keys`."""
    job: SimulationJob = _deserialize_job(serialized_job)
    definition, start_time = job.definition, time.monotonic()
    # The fits of one data set are adjacent in `keys`.
    generate_data = lru_cache(1)(partial(call_generator, definition, generator=job.generator))
    derive_seed = lru_cache(1)(partial(derive_fit_seed, definition))
    records: dict[int, FitRecord] = {}
    batches, generator_warnings = defaultdict(list), {}
    for row, (condition, replication, model_index) in enumerate(keys.tolist()):
        seed = derive_seed(condition, replication)
        try:
            generated = generate_data(condition, replication)
            generator_warnings[row] = generated.warnings
            if estimator := job.estimators.get(model_index):
                records[row] = estimator.fit_data(generated, seed)
                continue
            fit = job.prepare_fit(model_index, generated.data_set, generated.truth)
        except ENVIRONMENT_ERRORS:
            raise
        except Exception as error:
            cause = format_message(describe_error(error), as_flags=True)
            records[row] = FitRecord(FAILED, DATA_ERROR_PREFIX + cause)
            continue
        if isinstance(fit.model, Model) and definition.sampler.fits_in_batches:
            batches[model_index, tuple(fit.sources.values())].append((row, fit, seed))
        else:
            records[row] = _fit_with_jags(job, fit, seed)
    for entries in batches.values():
        rows, fits, seeds = zip(*entries, strict=True)
        batch_records = _fit_in_batch(fits, seeds, definition.sampling.min_ess)
        records.update(zip(rows, batch_records, strict=True))
    ordered = [records[i].add_warnings(generator_warnings.get(i, ())) for i in range(len(keys))]
    result = TaskResult.from_records(keys, ordered)
    return replace(result, elapsed_seconds=time.monotonic() - start_time)


def _fit_in_batch(
    fits: Sequence[PreparedFit], seeds: Sequence[int], required_ess: float
) -> Iterator[FitRecord]:
    from bridge.posterior.batch import fit_batch

    start_time = time.thread_time()
    sources = list(fits[0].sources.values())
    names = list(dict.fromkeys(sources))
    models = [fit.model for fit in fits if isinstance(fit.model, Model)]
    batch = fit_batch(models, seeds, names, required_ess)
    columns = batch.mean, batch.median, batch.sd, batch.lower, batch.upper, batch.mcse, batch.ess
    estimates = np.stack(columns, axis=-1)[:, [names.index(name) for name in sources]]
    values = np.concatenate([np.stack([_get_truths(fit) for fit in fits]), estimates], axis=-1)
    min_ess = np.fmin.reduce(batch.ess, axis=1, initial=np.nan).tolist()
    max_r_hat = np.fmax.reduce(batch.r_hat, axis=1, initial=np.nan).tolist()
    seconds = (time.thread_time() - start_time) / len(fits)
    for i, fit in enumerate(fits):
        measurements = tuple(fit.sources), values[i], seconds, min_ess[i], max_r_hat[i]
        if batch.failed[i]:
            yield FitRecord(FAILED, _NON_FINITE_MESSAGE, seconds=seconds)
        elif batch.converged[i]:
            yield FitRecord(CONVERGED, "", *measurements)
        else:
            message = (
                f"Not converged after {batch.draws[i]} draws, nor on restarting: "
                f"ess_bulk={min_ess[i]:.0f} (minimum {required_ess:g}), "
                f"r_hat={max_r_hat[i]:.3f} (maximum {DEFAULT_RULE.max_r_hat})."
            )
            yield FitRecord(NOT_CONVERGED, message, *measurements)


def _get_truths(fit: PreparedFit) -> FloatArray:
    """Return the true values, shape (parameters, 1), with NaN where the generator gave none."""
    return np.array([fit.truth.get(name, np.nan) for name in fit.sources])[:, None]


def _fit_with_jags(job: SimulationJob, fit: PreparedFit, seed: int) -> FitRecord:
    with _jags_lock:
        start_time = time.thread_time()
        try:
            run = _sample_with_jags(fit, seed, job.definition.sampling.config_overrides)
        except BridgeError as error:
            message = format_message(error, as_flags=True)
            return FitRecord(FAILED, message, seconds=time.thread_time() - start_time)
        seconds = time.thread_time() - start_time
        coda, notes = _run_coda(run.draws.select(run.headline)) if job.runs_coda else ({}, ())
    if missing := [name for name, source in fit.sources.items() if source not in run.draws]:
        message = f"The model has no element {missing[0]}. Give its truth the node's shape."
        return FitRecord(FAILED, message, seconds=seconds)
    estimates = run.summary.loc[list(fit.sources.values()), _SUMMARY_COLUMNS].to_numpy()
    values, convergence = np.hstack([_get_truths(fit), estimates]), run.convergence
    measurements = tuple(fit.sources), values, seconds, convergence.min_ess, convergence.max_r_hat
    message = " ".join([*convergence.reasons, *notes])
    return FitRecord(convergence.verdict, message, *measurements, coda)


def _sample_with_jags(fit: PreparedFit, seed: int, overrides: dict[str, int]) -> Run:
    model, required_names = fit.model, set(fit.sources.values())
    chain_context: AbstractContextManager[Chains]
    if isinstance(model, Model):
        engine = JagsEngine(in_process=True)
        config = override_config(engine.get_default_config(model.spec), seed, **overrides)
        chain_context = engine.start_chains(model, config)
    else:
        config = override_config(SamplerConfig(seed), seed, **overrides)
        program = model.build_program(fit.data, required_names, config)
        chain_context = start_chains_in_process(program, config)

    def choose_headline(names: tuple[str, ...]) -> Sequence[str]:
        return list_headline_names(model, names) if isinstance(model, Model) else names

    def select_parameters(nodes: DrawsByNode) -> dict[str, FloatArray]:
        if isinstance(model, Model):
            draws = derive_parameters(model, nodes)
            names = required_names.union(choose_headline(tuple(draws)))
        else:
            draws, names = flatten_nodes(nodes), required_names
        return {name: values for name, values in draws.items() if name in names}

    with chain_context as chains:
        return sample_until_converged(chains, config, select_parameters, choose_headline)


def _run_coda(draws: Draws) -> tuple[dict[str, float], tuple[str, ...]]:
    """Return coda's diagnostics by column name, or else the notes on why R gave none."""
    with use_shared_session() as session:
        coda = compute_coda_tables(draws, session)
    if not coda:
        close_shared_session()
        return {}, coda.notes
    diagnostics = {} if coda.mpsrf is None else {"coda_mpsrf": float(coda.mpsrf)}
    for column, (table_name, reduce_table) in _CODA_REDUCTIONS.items():
        if table_name in coda.tables:
            diagnostics[column] = float(reduce_table(coda[table_name]))
    return diagnostics, ()
