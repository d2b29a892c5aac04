"""The steps that fit and run share: sample until converged, and record the settings."""

import hashlib
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from bridge.arrays import DrawsByNode, FloatArray
from bridge.engines.interface import Chains, SamplerConfig, serialize_config
from bridge.formatting import format_count
from bridge.io.text import read_bytes
from bridge.posterior.draws import check_storage_limit
from bridge.progress import ProgressCallback
from bridge.results.chain_extension import sample_until_converged
from bridge.results.run import Run


@runtime_checkable
class KernelReport(Protocol):
    """What the chains of a compiled model report besides their draws."""

    @property
    def kernels(self) -> Sequence[str]: ...
    @property
    def divergence_count(self) -> int: ...
    @property
    def is_reliable(self) -> bool: ...


def choose_seed(seed: int | None) -> int:
    return secrets.randbelow(10**6) if seed is None else seed


def hash_input_files(sources: Iterable[object]) -> dict[str, str]:
    """Return the SHA-256 of each file among `sources` by base name, so that no path is stored."""
    hashes: dict[str, str] = {}
    for path in (Path(each).expanduser() for each in sources if isinstance(each, str | Path)):
        name = path.name if path.name not in hashes else f"{path.name} ({len(hashes) + 1})"
        hashes[name] = hashlib.sha256(read_bytes(path)).hexdigest()
    return hashes


def get_run_fields(run: Run) -> dict[str, Any]:
    """Return the keywords that construct a subclass of `Run` from `run`."""
    return {field.name: getattr(run, field.name) for field in fields(Run)}


def sample_run(
    chain_context: AbstractContextManager[Chains],
    config: SamplerConfig,
    name_draws: Callable[[DrawsByNode], Mapping[str, FloatArray]],
    choose_headline: Callable[[tuple[str, ...]], Sequence[str]],
    min_parameter_count: int,
    progress: ProgressCallback,
) -> Run:
    """Run `sample_until_converged`, and add the sampler's keys of run.json.

    `min_parameter_count` lets too large a request be refused before any chain starts.
    """
    check_storage_limit(min_parameter_count, config.chains, config.samples)
    with chain_context as chains:
        run = sample_until_converged(chains, config, name_draws, choose_headline, progress)
    record = {"schedule": serialize_config(config), "adaptation_finished": chains.is_adapted}
    run = replace(run, record=record | {"versions": chains.versions})
    return _record_kernels(run, chains) if isinstance(chains, KernelReport) else run


def _record_kernels(run: Run, report: KernelReport) -> Run:
    """Record `report`. An unreliable sampler makes the run not converged, whatever its draws."""
    record = {**run.record, "kernels": list(report.kernels), "divergences": report.divergence_count}
    if report.is_reliable:
        return replace(run, record=record)
    failure = (
        f"The sampler had {format_count(report.divergence_count, 'divergence')}, so it may have "
        "missed part of the posterior. Reparameterise the model, or give it less vague priors."
    )
    reasons = (*run.convergence.reasons, failure)
    convergence = replace(run.convergence, converged=False, reasons=reasons)
    return replace(run, convergence=convergence, record=record | {"sampler_failures": [failure]})
