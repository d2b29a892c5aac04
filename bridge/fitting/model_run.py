"""Sample a user's BUGS or JAGS model, retrying from other initial values where needed."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.bugs.analysis.checks import check_observations, check_reads
from bridge.bugs.analysis.monitors import find_top_level_parameters
from bridge.bugs.initial_values import chains as chain_checks
from bridge.bugs.initial_values.dispersion import START_FRACTIONS, Disperser
from bridge.bugs.jags_lowering import jags_errors
from bridge.bugs.jags_lowering.listing import describe_dialect
from bridge.bugs.job import ModelJob
from bridge.engines.interface import Chains, SamplerConfig
from bridge.engines.jags.chains import start_chains
from bridge.engines.jags.program import Program
from bridge.errors import EngineError, InputError
from bridge.fitting.model_engine import JAGS_REQUESTED, EngineChoice, EngineLimitationError
from bridge.formatting import format_list
from bridge.parameter_keys import split_element
from bridge.posterior.draws import flatten_nodes
from bridge.progress import ProgressCallback
from bridge.r.diagnostics import compute_coda_tables
from bridge.r.session import open_r_session
from bridge.reporting.run_page import render_run_page
from bridge.results.run import BugsSource, Run
from bridge.results.sampling import get_run_fields, hash_input_files, sample_run
from bridge.results.storage import write_run

type _Start = dict[str, FloatArray]
type _Result = tuple[Run, ModelJob, list[_Start]]  # With the job as amended, and the starts used.

_DEFAULT_CONFIG = SamplerConfig(0, burn_in=2000, samples=2500)
_TRIAL_CONFIG = SamplerConfig(0, chains=1, adapt=3, burn_in=3)
_MAX_NODE_UPDATES = 150_000_000  # About a minute of one core in JAGS.
_NATIVE_SPEEDUP = 10
_NATIVE_BURN_IN = 200  # The native engine has already tuned its kernels to mix in a few iterations.
_MAX_START_COUNT = 16 + len(START_FRACTIONS)
_NOT_DISPERSED_NOTE = (
    "JAGS stopped when run from dispersed initial values, so the chains started close together and "
    "R-hat cannot detect a second mode. To check for one, give widely spaced --inits."
)
_IGNORED_GENERATOR_NOTE = (
    "The native engine ignores the .RNG entries of the inits, and follows --seed."
)
_NATIVE_DRAWS_NOTE = (
    "rjags cannot repeat the native engine's draws. reproduce.R samples the same model in JAGS."
)
# Some of JAGS' samplers do not check for these.
_INFINITE_DEVIANCE_NOTE = (
    "There is no DIC: the deviance is infinite in some draws, where the data are impossible. Look "
    "for a probability that leaves 0 to 1, or a count that is not a whole number."
)


class _StuckChainsError(Exception):
    """The chains, whose indices are ``args``, did not reach the posterior's typical set."""


@dataclass(frozen=True, eq=False, repr=False)
class ModelRun(Run):
    """A run of a user's model.

    Attributes
    ----------
    deviance
        The mean deviance Dbar, pD = var(deviance) / 2, and DIC; None if there is no deviance.
    rewrites, notes
        How the model was changed to run in its engine, and what else was decided for the user.
    """

    dialect: str = "bugs"
    deviance: Mapping[str, float] | None = None
    rewrites: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def write_files(self, directory: Path, title: str) -> None:
        write_run(self, directory)
        facts = {"Files": ", ".join(path.name for path in self.input_paths) or "none"}
        page = render_run_page(
            self,
            title=title,
            facts=facts,
            deviance=self.deviance,
            rewrites=self.rewrites,
            notes=self.notes,
        )
        (directory / "report.html").write_text(page, encoding="utf-8")


def build_default_config(job: ModelJob, engine: EngineChoice = JAGS_REQUESTED) -> SamplerConfig:
    """Limit extension by the model's size and not by a clock, so that a seed repeats a run."""
    chain_count = max(_DEFAULT_CONFIG.chains, len(job.user_inits))
    node_count = sum(len(statement.iteration_index) for statement in job.graph.statements)
    update_count = _MAX_NODE_UPDATES * (_NATIVE_SPEEDUP if engine.is_native else 1)
    max_samples = update_count // (chain_count * max(node_count, 1)) // 100 * 100
    max_samples = min(max(max_samples, 5000), _DEFAULT_CONFIG.max_samples)
    burn_in = _NATIVE_BURN_IN if engine.is_native else _DEFAULT_CONFIG.burn_in
    return replace(_DEFAULT_CONFIG, chains=chain_count, burn_in=burn_in, max_samples=max_samples)


def list_job_notes(
    job: ModelJob, config: SamplerConfig, engine: EngineChoice = JAGS_REQUESTED
) -> list[str]:
    """Return the notes that are known before sampling. The first is on the dialect."""
    notes = [describe_dialect(job.translation, engine.is_native), *job.notes]
    if (set_count := len(job.user_inits)) > config.chains:
        notes.append(f"Only the first {config.chains} of {set_count} sets of inits are used.")
    return notes


def run_job(
    job: ModelJob,
    config: SamplerConfig,
    initial_notes: Sequence[str],
    input_paths: tuple[Path, ...],
    progress: ProgressCallback,
    engine: EngineChoice = JAGS_REQUESTED,
) -> ModelRun:
    """Sample `job` until it converges. `initial_notes` are those of `list_job_notes`."""
    if engine.is_native:
        run, job, starts = _sample_natively(job, config, progress, engine.native_construct)
    else:
        run, job, starts = _sample_with_retries(job, config, progress)
    notes = [describe_dialect(job.translation, engine.is_native)]
    notes += dict.fromkeys([*initial_notes[1:], *job.notes])
    notes += [
        f"{'The sampler' if engine.is_native else 'JAGS'} could not start from the values in "
        f"{inits.source}, under which the data are impossible or overflow. Chain {index + 1} "
        "started from other values."
        for index, inits in enumerate(job.user_inits[: config.chains])
        if not inits.is_subset_of(starts[index])
    ]
    details: dict[str, Any] = {"dialect": job.translation.dialect, "deviance": None}
    if job.has_deviance and "deviance" in run.draws:
        if np.isfinite(deviance := run.draws["deviance"]).all():
            mean, penalty = float(deviance.mean()), float(deviance.var(ddof=1) / 2)
            details["deviance"] = {"Dbar": mean, "pD": penalty, "DIC": mean + penalty}
        else:
            notes.append(_INFINITE_DEVIANCE_NOTE)
        if not run.converged:
            sources = [inits.source for inits in job.user_inits]
            notes += chain_checks.describe_stuck_chains(deviance, sources)
    rewrites = job.translation.list_rewrites(engine.is_native)
    details |= {"rewrites": tuple(map(str, rewrites)), "notes": tuple(notes)}
    record = {"command": "run", "inputs": hash_input_files(input_paths)}
    record |= {"engine": engine.name, "engine_reason": engine.reason}
    run = replace(run, record={**record, **run.record, **details}, input_paths=input_paths)
    if neutral := job.translation.neutral:
        source = BugsSource(neutral.context.model.text + "\n", neutral.context.data or {})
        run = replace(run, bugs_source=source)
    return ModelRun(**get_run_fields(run), **details)


def _sample_natively(
    job: ModelJob, config: SamplerConfig, progress: ProgressCallback, native_construct: str | None
) -> _Result:
    """Sample from dispersed starts in the compiled model, and restart each stuck chain once."""
    from bridge.engines.native.compiler.chains import CompiledChains, UnsupportedModelError

    indices, seed = range(config.chains), config.seed
    disperser = job.create_disperser(seed) if len(job.user_inits) < config.chains else None
    dispersed = set(indices[len(job.user_inits) :])
    starts: list[_Start] = [{} for _ in indices]

    def generate_starts(index: int) -> Iterator[_Start]:
        """Yield the candidates of chain `index`, and keep the latest in `starts`."""
        candidates = job.generate_starts(index, seed, disperser if index in dispersed else None)
        if index >= len(job.user_inits) and index not in dispersed:
            candidates = chain([job.create_central_start(index, seed)], candidates)
        for starts[index] in chain(islice(candidates, _MAX_START_COUNT), [{}]):
            yield starts[index]

    while True:
        try:
            candidates = [generate_starts(index) for index in indices]
            chains = CompiledChains(
                job.native_graph, candidates, job.monitor_names, config, progress
            )
            run, names = _sample_chains(nullcontext(chains), job, config, progress, dispersed)
            break
        except UnsupportedModelError as error:
            raise EngineLimitationError(t"{error}") from None
        except InputError:
            # Where these find the cause, they also name the element.
            check_observations(job.graph)
            check_reads(job.graph)
            raise
        except _StuckChainsError as error:
            job = _add_restart_note(job, error.args)
            dispersed -= set(error.args)
    notes = [_IGNORED_GENERATOR_NOTE] * job.has_jags_generator
    if native_construct:
        note = f"rjags cannot repeat this run, as JAGS cannot express {native_construct}."
    else:
        note = _NATIVE_DRAWS_NOTE
        inits = [next(job.generate_starts(index, seed)) for index in indices]
        run = replace(run, program=Program(**job.build_program_arguments(inits), names=names))
    return run, replace(job, notes=(*job.notes, *notes, note)), starts


def _add_restart_note(job: ModelJob, indices: Sequence[int]) -> ModelJob:
    note = (
        "Restarted from undispersed initial values, after drifting or staying at a "
        f"much higher deviance: chain {format_list(index + 1 for index in indices)}."
    )
    return replace(job, notes=(*job.notes, note))


def _sample_with_retries(
    job: ModelJob, config: SamplerConfig, progress: ProgressCallback
) -> _Result:
    """Sample from dispersed starts. If JAGS stops, apply each remedy at most once and retry."""
    indices, seed = range(config.chains), config.seed
    disperser = job.create_disperser(seed) if len(job.user_inits) < config.chains else None
    starts = [next(job.generate_starts(index, seed, disperser)) for index in indices]
    dispersed = set(indices[len(job.user_inits) :])
    has_eliminated = has_searched = needs_search = False
    message = ""
    while True:
        try:
            if needs_search:
                progress("Looking for starting values", 0, 1)
                has_searched = True
                results = [
                    _find_accepted_start(job, i, seed, disperser if i in dispersed else None)
                    for i in indices
                ]
                starts, needs_search = [start for _, start in results], False
                if not any(rejection_count for rejection_count, _ in results):
                    raise EngineError(message)
            restartable = dispersed if disperser else set()
            program = Program(**job.build_program_arguments(starts))
            chains = start_chains(program, config, progress)
            run, names = _sample_chains(chains, job, config, progress, restartable)
            return replace(run, program=replace(program, names=names)), job, starts
        except _StuckChainsError as error:
            # The best-fitting chain keeps its start. A mode that fits much worse can dominate
            # only through the prior, and a chain from the prior's bulk then returns to it.
            for index in error.args:
                starts[index] = job.create_central_start(index, seed)
            job, has_searched = _add_restart_note(job, error.args), False
            dispersed -= set(error.args)
        except EngineError as error:
            if not jags_errors.is_jags_error(message := str(error)):
                raise
            is_start_error = jags_errors.is_initial_value_error(message)
            if not has_eliminated and jags_errors.is_dead_node_error(message, job.translation):
                job, has_eliminated = job.eliminate_dead_nodes(), True
                has_searched = needs_search = False
            elif "Slicer stuck" in message and (fallback := job.disable_binomial_slicer()):
                job, has_searched, needs_search = fallback, False, False
            elif is_start_error and not has_searched:
                needs_search = True
            elif is_start_error and disperser and not needs_search:
                # JAGS accepted the starts, and stopped later.
                job = replace(job, notes=(*job.notes, _NOT_DISPERSED_NOTE))
                disperser, has_searched = None, False
                starts = [next(job.generate_starts(index, seed)) for index in indices]
            else:
                refusal = jags_errors.translate_jags_error(message, job.translation)
                if jags_errors.is_jags_limitation(message):
                    refusal = EngineLimitationError(t"{refusal}")
                raise refusal from None


def _find_accepted_start(
    job: ModelJob, chain_index: int, seed: int, disperser: Disperser | None
) -> tuple[int, _Start]:
    """Return the number of starts that JAGS rejected, and the first that it accepts."""
    errors: list[EngineError] = []
    candidates = islice(job.generate_starts(chain_index, seed, disperser), _MAX_START_COUNT)
    for start in chain(candidates, [{}]):
        try:
            # Some samplers find a start impossible only when they first run.
            with start_chains(Program(**job.build_program_arguments([start])), _TRIAL_CONFIG):
                return len(errors), start
        except EngineError as error:
            if not jags_errors.is_initial_value_error(str(error)):
                raise
            errors.append(error)
    raise errors[0]


def _sample_chains(
    chains: AbstractContextManager[Chains],
    job: ModelJob,
    config: SamplerConfig,
    progress: ProgressCallback,
    restartable: set[int],
) -> tuple[Run, dict[str, str]]:
    """Return the run and its `Program.names`.

    Raise _StuckChainsError once a batch shows a `restartable` chain to be stuck.
    """
    user_names = {jags_name: name for name, jags_name in job.translation.renamed_nodes.items()}
    element_names: dict[str, str] = {}

    def name_draws(nodes: DrawsByNode) -> dict[str, FloatArray]:
        if job.has_deviance and restartable and (stuck := _find_failed_chains(nodes) & restartable):
            raise _StuckChainsError(*sorted(stuck))
        for name, mask in job.monitors.masks.items():
            if mask is not None and mask.size == np.prod(nodes[name].shape[:-2]):
                nodes[name][~mask.reshape(nodes[name].shape[:-2])] = np.nan
        elements = flatten_nodes(nodes)
        for element in elements:
            name = split_element(element)[0]
            element_names[element] = user_names.get(name, name) + element.removeprefix(name)
        return {element_names[element]: values for element, values in elements.items()}

    def choose_headline(names: tuple[str, ...]) -> list[str]:
        top_level = {user_names.get(name, name) for name in find_top_level_parameters(job.graph)}
        return [name for name in names if split_element(name)[0] in top_level] or list(names)

    count = job.monitored_element_count
    with open_r_session("coda") as session:
        run = sample_run(chains, config, name_draws, choose_headline, count, progress)
        progress("Running coda's diagnostics", 0, 1)
        coda = compute_coda_tables(run.draws.select(run.headline), session)
    return replace(run, coda=coda), element_names if user_names else {}


def _find_failed_chains(nodes: DrawsByNode) -> set[int]:
    """Return the indices of the chains that are stuck or drifting in the batch `nodes`."""
    shape = nodes["deviance"].shape[-2:]
    deviance = nodes["deviance"].reshape(shape)
    indices = set(chain_checks.find_stuck_chains(deviance))
    for draws in nodes.values():
        indices.update(chain_checks.find_drifting_chains(draws.reshape(-1, *shape), deviance))
    return indices
