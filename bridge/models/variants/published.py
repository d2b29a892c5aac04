"""The base class of the papers' variants. Their JAGS code is a file in ``jags_models/``."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.errors import InputError, Option
from bridge.models.design_matrix import DesignMatrix
from bridge.models.variants.default import ModelVariant

if TYPE_CHECKING:
    from bridge.models.model import Model
    from bridge.models.spec import ModelSpec

MAX_PUBLISHED_STEPS = 100_000
_AS_PUBLISHED = Option("as_published", True)


class ScaleLimit(NamedTuple):
    """The range of a statistic of the data that the priors in `prior_names` allow."""

    lower: float
    upper: float
    prior_names: tuple[str, ...]


type ScaleMeasurement = tuple[str, float, ScaleLimit]


class PublishedVariant(ModelVariant, ABC):
    """A paper's models as printed: one baseline, one treatment and priors on a fixed scale."""

    model_names: ClassVar[tuple[str, ...]]
    """The models for which ``as_published=True`` selects this variant."""
    residual_sd_limit: ClassVar[ScaleLimit]
    phase_mean_limit: ClassVar[ScaleLimit]
    has_stationary_errors = False

    @abstractmethod
    def select_jags_predictors(self, columns: dict[str, FloatArray]) -> dict[str, FloatArray]:
        """Return the model file's predictors, by name, from the design matrix's `columns`."""

    @abstractmethod
    def sample_initial_values(self, model: Model, rng: Generator) -> dict[str, FloatArray]:
        """Return one chain's initial values for the model file's nodes."""

    def check_design(self, study: Study) -> None:
        for case_index, label in enumerate(study.cases):
            rows = study.case == case_index
            condition = study.condition[rows]
            is_treated = ~np.isnan(study.outcome[rows]) & (condition == 1)
            lacks_phase = self.has_line_per_phase and not is_treated.any()
            if condition.max() > 1 or (np.diff(condition) < 0).any() or lacks_phase:
                raise InputError(
                    t"the published models take one baseline and then one treatment, and case "
                    t"{label!r} has other phases. Drop {_AS_PUBLISHED}."
                )

    def check_scale(self, study: Study, spec: ModelSpec, design: DesignMatrix) -> None:
        if design.lag.sum() > MAX_PUBLISHED_STEPS:
            raise InputError(
                t"its sessions span more than {MAX_PUBLISHED_STEPS:,} steps, each of which is a "
                t"node in the published models. Check the sessions, or drop {_AS_PUBLISHED}."
            )
        for description, value, limit in self.measure_scale(study, design):
            # A prior that the user replaced sets no limit.
            is_limited = spec.priors.keys().isdisjoint(limit.prior_names)
            if is_limited and not limit.lower <= value <= limit.upper:
                raise InputError(
                    t"{description} of {value:.4g}, and the published priors hold only "
                    t"{limit.lower:g} to {limit.upper:g}. Drop {_AS_PUBLISHED} to get priors that "
                    t"scale with the data."
                )

    def measure_scale(self, study: Study, design: DesignMatrix) -> Iterator[ScaleMeasurement]:
        """Yield the description, value and limit of each statistic that the priors constrain."""
        for label, rows in design.split_rows_by_case(study).items():
            residual_sd, degrees_of_freedom = design.fit_least_squares(study, rows)
            if degrees_of_freedom:
                yield f"case {label!r} has a residual SD", residual_sd, self.residual_sd_limit
            y, condition = study.outcome[rows], study.condition[rows]
            for index in np.unique(condition):
                description = f"case {label!r} has in the phase {study.conditions[index]!r} a mean"
                yield description, y[condition == index].mean(), self.phase_mean_limit
