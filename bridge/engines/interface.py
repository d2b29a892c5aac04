"""The sampler's configuration, and the interface that every engine implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

from bridge.arrays import DrawsByNode
from bridge.errors import InputError, Option
from bridge.models.model import Model
from bridge.models.spec import ModelSpec
from bridge.progress import ProgressCallback, ignore_progress

MAX_CHAINS = 64
MAX_SEED = 2**63 - 1
_LIMITS = {
    "seed": (0, MAX_SEED),
    "chains": (1, MAX_CHAINS),
    "burn_in": (0, 10**9),
    "samples": (4, 10**8),
    "thin": (1, 10**6),
}


@dataclass(frozen=True)
class SamplerConfig:
    """The seed of a run, and its lengths per chain.

    ``samples`` draws are kept, one in every ``thin``. A run that has not converged is extended
    until it holds ``max_samples``; equal values mean no extension.
    """

    seed: int
    chains: int = 4
    adapt: int = 1000
    burn_in: int = 5000
    samples: int = 2500
    thin: int = 1
    max_samples: int = 100_000

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            if not low <= value <= high or value != int(value):
                raise InputError(
                    t"{Option(name)} is {value}; give a whole number from {low:,} to {high:,}."
                )


def override_config(defaults: SamplerConfig, seed: int, **lengths: int | None) -> SamplerConfig:
    """Apply `seed` and the `lengths` that are not None. Setting ``samples`` turns off extension."""
    overrides = {name: value for name, value in lengths.items() if value is not None}
    if "samples" in overrides:
        overrides.setdefault("max_samples", overrides["samples"])
    return replace(defaults, seed=seed, **overrides)


def serialize_config(config: SamplerConfig) -> dict[str, int]:
    """Return the "schedule" entry of run.json. The keys are a stored format and never change."""
    return {
        "seed": config.seed,
        "chains": config.chains,
        "adapt": config.adapt,
        "burn_in": config.burn_in,
        "samples": config.samples,
        "thin": config.thin,
        "max_samples": config.max_samples,
    }


class Chains(Protocol):
    """Adapted and burnt-in chains, which resume where they stopped."""

    iteration: int
    """The iterations run before the first kept draw."""
    is_adapted: bool
    """Whether every sampler finished adapting. If not, the draws are valid but mix more slowly."""
    versions: dict[str, str]
    """The version of each library that made the draws."""

    def draw_samples(self, samples: int) -> DrawsByNode:
        """Return each node's next draws, shape (*dimensions, chains, `samples`)."""


class Engine(ABC):
    """A sampler of the built-in models. Its chains return the nodes in ``Model.node_shapes``."""

    name: ClassVar[str]
    is_reproducible_in_r: ClassVar[bool] = False
    """Whether rjags gives identical draws."""
    fits_in_batches: ClassVar[bool] = False
    """Whether simulations use ``fit_batch``, which samples to a minimum ESS, not fixed lengths."""

    def check_model(self, model: Model) -> None:  # noqa: B027
        """Raise an InputError if the engine cannot fit `model` with its priors."""

    @abstractmethod
    def get_default_config(self, spec: ModelSpec) -> SamplerConfig:
        """Return the lengths for `spec` where the user sets none. The seed is a placeholder."""

    def choose_config(self, model: Model) -> SamplerConfig:
        """Return the default lengths for `model`, whose clusters may call for another sampler."""
        return self.get_default_config(model.spec)

    def reuse_processes(
        self, on_idle: Callable[[], object] | None = None
    ) -> AbstractContextManager[Engine]:
        """Yield this engine with any worker processes persisting from one model to the next.

        `on_idle` is called at most once, if this process has to wait for them.
        """
        return nullcontext(self)

    @abstractmethod
    def start_chains(
        self, model: Model, config: SamplerConfig, progress: ProgressCallback = ignore_progress
    ) -> AbstractContextManager[Chains]:
        """Yield adapted and burnt-in chains, or raise as `check_model` does."""
