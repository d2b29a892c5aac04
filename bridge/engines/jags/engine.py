"""The built-in models in JAGS."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from bridge.arrays import DrawsByNode
from bridge.engines.interface import Chains, Engine, SamplerConfig
from bridge.engines.jags import chains, collapsed_model
from bridge.engines.jags.model_program import build_program, is_collapsed, reshape_nodes
from bridge.models.model import Model
from bridge.models.spec import ModelSpec
from bridge.progress import ProgressCallback, ignore_progress


class _ModelChains:
    """JAGS chains whose draws have the shapes in ``Model.node_shapes``."""

    def __init__(self, model: Model, jags_chains: Chains) -> None:
        self._model, self._chains = model, jags_chains
        self.iteration, self.is_adapted = jags_chains.iteration, jags_chains.is_adapted
        self.versions = jags_chains.versions

    def draw_samples(self, samples: int) -> DrawsByNode:
        return reshape_nodes(self._model, self._chains.draw_samples(samples))


def _get_collapsed_config(spec: ModelSpec) -> SamplerConfig:
    is_latent = spec.outcome_family.has_latent_errors
    return collapsed_model.LATENT_CONFIG if is_latent else collapsed_model.NORMAL_CONFIG


@dataclass(frozen=True)
class JagsEngine(Engine):
    """Runs one process per chain or, if `in_process`, the chains in the calling thread."""

    in_process: bool = False
    pool: chains.WorkerPool | None = None

    name = "jags"
    is_reproducible_in_r = True

    def get_default_config(self, spec: ModelSpec) -> SamplerConfig:
        if spec.variant.chain_lengths:
            return SamplerConfig(0, **spec.variant.chain_lengths)
        if spec.structure.is_averaged:
            return _get_collapsed_config(spec)
        if spec.outcome_family.has_latent_errors:
            return SamplerConfig(0, burn_in=5000, samples=4000, thin=5)
        if spec.structure.pooling == "separate":
            return SamplerConfig(0, burn_in=10_000, samples=5000)
        return SamplerConfig(0, burn_in=4000, samples=4000, thin=3)

    def choose_config(self, model: Model) -> SamplerConfig:
        spec = model.spec
        return _get_collapsed_config(spec) if is_collapsed(model) else self.get_default_config(spec)

    @contextmanager
    def reuse_processes(self, on_idle: Callable[[], object] | None = None) -> Iterator[Engine]:
        with chains.WorkerPool(on_idle) as pool:
            yield replace(self, pool=pool)

    @contextmanager
    def start_chains(
        self, model: Model, config: SamplerConfig, progress: ProgressCallback = ignore_progress
    ) -> Iterator[Chains]:
        program = build_program(model, config)
        with (
            chains.start_chains_in_process(program, config)
            if self.in_process
            else chains.start_chains(program, config, progress, self.pool)
        ) as jags_chains:
            yield _ModelChains(model, jags_chains)
