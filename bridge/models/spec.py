"""The specification of a model, which is independent of the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from bridge.errors import InputError, Option
from bridge.models.families import get_family
from bridge.models.families.base import OutcomeFamily
from bridge.models.model_space import (
    SINGLE_CASE_CHOICE_PRIORS,
    TWO_LEVEL_CHOICE_PRIORS,
    ChoicePriors,
)
from bridge.models.variants import AVERAGED_VARIANT, DEFAULT_VARIANT, PUBLISHED_VARIANTS
from bridge.models.variants.default import ModelVariant

type Pooling = Literal["separate", "homogeneous", "heterogeneous"]


@dataclass(frozen=True)
class ModelStructure:
    """The terms, errors and pooling of a built-in model."""

    title: str
    pooling: Pooling = "separate"
    has_trends: bool = True
    is_autocorrelated: bool = True
    is_averaged: bool = False


STRUCTURES = {
    "sa": ModelStructure("levels, trends and autocorrelation"),
    "si": ModelStructure("levels and trends", is_autocorrelated=False),
    "ns": ModelStructure("levels and autocorrelation", has_trends=False),
    "io": ModelStructure("levels only", has_trends=False, is_autocorrelated=False),
    "heterogeneous": ModelStructure("two levels, each case with its own errors", "heterogeneous"),
    "homogeneous": ModelStructure("two levels, all cases with the same errors", "homogeneous"),
    "averaged": ModelStructure("an average over onsets, trends and errors", is_averaged=True),
    "averaged-two-level": ModelStructure(
        "two levels, with an average over onsets, trends and errors",
        "heterogeneous",
        is_averaged=True,
    ),
}
PAPER_MODELS = tuple(name for name, structure in STRUCTURES.items() if not structure.is_averaged)
SINGLE_CASE_MODELS = tuple(name for name in PAPER_MODELS if STRUCTURES[name].pooling == "separate")
TWO_LEVEL_MODELS = tuple(name for name in PAPER_MODELS if name not in SINGLE_CASE_MODELS)
MAX_FOLLOW_UP = 10_000


@dataclass(frozen=True)
class ModelSpec:
    """A model's name and options.

    Attributes
    ----------
    priors
        Overrides by name, such as ``{"sigma": "uniform(0, 10)"}``, in the outcome's own unit.
    prior_width
        Multiplies the scale of every prior that has one, for sensitivity checks.
    time_origin
        The time of each phase's first session in Natesan Batley and Hedges' (2021) models.
    follow_up
        The session of treatment, from 1, at which ``between_case_smd`` is taken. By default it is
        based on the mean over the treatment sessions.
    no_trend
        Leave out the trend and every change in trend.
    is_standardised
        Whether each case's outcomes have been divided by its own SD, so that differences between
        the cases' levels have no meaning.
    choice_priors
        An averaged model's `ChoicePriors`, in place of its defaults, as a stored fit has them.
    """

    name: str
    as_published: bool = False
    family: str = "normal"
    priors: Mapping[str, str] = field(default_factory=dict)
    prior_width: float = 1.0
    time_origin: float = 1.0
    follow_up: int | None = None
    no_trend: bool = False
    is_standardised: bool = False
    choice_priors: tuple[float, ...] = ()

    def get_choice_priors(self) -> ChoicePriors:
        is_separate = self.structure.pooling == "separate"
        defaults = SINGLE_CASE_CHOICE_PRIORS if is_separate else TWO_LEVEL_CHOICE_PRIORS
        return ChoicePriors(*self.choice_priors or defaults)

    def __post_init__(self) -> None:
        if self.name not in STRUCTURES:
            raise InputError(
                f"There is no model {self.name!r}. Choose from {', '.join(STRUCTURES)}."
            )
        if self.follow_up is not None and self.follow_up not in range(1, MAX_FOLLOW_UP + 1):
            raise InputError(
                t"{Option('follow_up')} is {self.follow_up!r}; give a treatment session as a "
                t"whole number from 1 to {MAX_FOLLOW_UP:,}."
            )
        if self.structure.is_averaged and self.as_published:
            raise InputError(
                t"The model {self.name} is in neither paper. Drop {Option('as_published', True)}."
            )
        if self.no_trend and self.as_published:
            raise InputError(
                t"{Option('no_trend', True)} changes a published model. Drop it, or drop "
                t"{Option('as_published', True)}."
            )
        if self.outcome_family.has_latent_errors and self.as_published:
            raise InputError(
                t"The published models have a normal outcome. "
                t"Drop {Option('as_published', True)} or {Option('family', self.family)}."
            )

    @property
    def structure(self) -> ModelStructure:
        structure = STRUCTURES[self.name]
        if self.no_trend and structure.has_trends:
            return replace(structure, title=f"{structure.title}, trends left out", has_trends=False)
        return structure

    @property
    def allows_hierarchy(self) -> bool:
        """Whether the model can have clusters and moderators."""
        return self.structure.pooling != "separate" and not self.as_published

    @property
    def outcome_family(self) -> OutcomeFamily:
        return get_family(self.family)

    @property
    def variant(self) -> ModelVariant:
        if not self.as_published:
            return AVERAGED_VARIANT if self.structure.is_averaged else DEFAULT_VARIANT
        return next(variant for variant in PUBLISHED_VARIANTS if self.name in variant.model_names)


def choose_default_models(
    case_count: int, design: str, as_published: bool = False
) -> tuple[str, ...]:
    """Return the models to fit when the user names none, the main one first."""
    is_averaged = not as_published
    if case_count >= 3:
        return ("averaged-two-level" if is_averaged else "heterogeneous",)
    # A model with trends would attribute the steps of a changing criterion to the trend.
    names = ("ns", "io", "sa", "si") if design == "changing-criterion" else SINGLE_CASE_MODELS
    return ("averaged", *names) if is_averaged else names
