"""Choosing the engine for a user's BUGS or JAGS model."""

from dataclasses import dataclass

from bridge.bugs.job import ModelJob
from bridge.engines.registry import AUTO, ENGINES, JAGS, NATIVE
from bridge.errors import InputError, Option

JAGS_MAX_NODES = 20_000
"""The largest model that `AUTO` gives to JAGS, which takes minutes beyond it."""


class EngineLimitationError(InputError):
    """The model may be valid, but the engine has no means to sample it."""


@dataclass(frozen=True)
class EngineChoice:
    """An engine's name, and the reason for the choice.

    Attributes
    ----------
    has_fallback
        Whether the other engine takes over after an `EngineLimitationError`.
    native_construct
        The part of the model that JAGS cannot express, if any.
    """

    name: str = JAGS.name
    reason: str = "as requested"
    has_fallback: bool = False
    native_construct: str | None = None

    @property
    def is_native(self) -> bool:
        return self.name == NATIVE.name

    def choose_fallback(self) -> EngineChoice:
        if self.is_native:
            return EngineChoice(JAGS.name, "because the native engine cannot sample this model")
        return EngineChoice(
            NATIVE.name, "because JAGS cannot sample this model", native_construct="this model"
        )


JAGS_REQUESTED = EngineChoice()


def choose_model_engine(name: str, job: ModelJob) -> EngineChoice:
    """Return the engine `name` or, for `AUTO`, JAGS unless `job` is beyond it."""
    if name == JAGS.name:
        job.translation.check_code()
    obstacle = job.translation.jags_obstacle
    construct = f"{obstacle.construct} at line {obstacle.line}" if obstacle else None
    if name in ENGINES:
        return EngineChoice(name, native_construct=construct)
    if name != AUTO:
        raise InputError(t"{Option('engine', name)}: choose from {AUTO}, {', '.join(ENGINES)}.")
    if construct:
        reason = f"because JAGS cannot express {construct}"
        return EngineChoice(NATIVE.name, reason, native_construct=construct)
    if job.has_jags_generator:
        return EngineChoice(JAGS.name, "because the inits set its random number generator", True)
    if job.graph.variable_node_count > JAGS_MAX_NODES:
        return EngineChoice(NATIVE.name, f"the default above {JAGS_MAX_NODES:,} nodes", True)
    return EngineChoice(JAGS.name, "the default at this size", True)
