"""Simulate each model's performance at design points, with and without the effect."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bridge.data.study import Study
from bridge.engines.registry import NATIVE
from bridge.errors import InputError, Option
from bridge.models.data_requirements import check_design_requirements
from bridge.models.spec import PAPER_MODELS, SINGLE_CASE_MODELS, ModelSpec, choose_default_models
from bridge.parameter_keys import ParameterKey
from bridge.planning.design_space import SIZE_OPTIONS, DesignPoint, remove_effect
from bridge.progress import ProgressCallback
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import MAX_FITS, load_definition
from bridge.simulation.generators.registry import DataGenerator
from bridge.simulation.runner import run_simulation

MEASURES = ("power", "false_positive_rate", "coverage", "rmse", "width")
# An interval's ends then err by about 0.13 posterior SDs, which moves power by under 0.003.
_MIN_ESS = 400


@dataclass(frozen=True)
class PlannerConfig:
    """The options of every plan. Empty `model_names` and None `replications` select defaults."""

    model_names: Sequence[str]
    replications: int | None
    seed: int
    pool: WorkerPool
    progress: ProgressCallback


class Planner:
    """Runs one simulation for the points of each size, and caches the measures by point.

    Models are ranked on the first of `parameters`. `unsupported` collects the errors of the models
    that some design is too small for.
    """

    def __init__(
        self,
        config: PlannerConfig,
        generator: DataGenerator,
        parameters: Sequence[ParameterKey],
        family: str,
        has_several_cases: bool,
        has_hierarchy: bool = False,
    ) -> None:
        self.config, self.generator, self.parameters = config, generator, parameters
        names = config.model_names or (PAPER_MODELS if has_several_cases else SINGLE_CASE_MODELS)
        self.family = family
        self.specs = [ModelSpec(name, family=family) for name in dict.fromkeys(names)]
        is_compiled = has_hierarchy or self.specs[0].outcome_family.has_latent_errors
        self.replications = config.replications or (200 if is_compiled else 1000)
        self.unsupported: dict[str, InputError] = {}
        self._cache: dict[frozenset, pd.DataFrame] = {}

    def compute_table(self, points: Sequence[DesignPoint]) -> pd.DataFrame:
        """Return a row for each point, model and parameter."""
        by_size: dict[tuple, dict[frozenset, DesignPoint]] = {}
        for point in [*points, *map(remove_effect, points)]:
            if (key := frozenset(point.items())) not in self._cache:
                by_size.setdefault(tuple(map(point.get, SIZE_OPTIONS)), {})[key] = point
        groups = [list(group.values()) for group in by_size.values()]
        specs = [self.select_models(group[0]) for group in groups]
        counts = [self.replications * len(g) * len(s) for g, s in zip(groups, specs, strict=True)]
        if sum(counts) > MAX_FITS:
            raise InputError(
                t"The plan takes {sum(counts):,} fits, and the limit is {MAX_FITS:,}. Shorten the "
                t"lists, lower {Option('replications')} or name fewer models in {Option('model')}."
            )
        for index, group in enumerate(groups):
            self._simulate_points(group, specs[index], sum(counts[:index]), sum(counts))
        return pd.concat(map(self._build_rows, points), ignore_index=True)

    def select_models(self, point: DesignPoint) -> list[ModelSpec]:
        """Return the specs that the design at `point` supports; raise InputError if none."""
        study, _ = self.generator(np.random.default_rng(0), **point)
        specs, errors = [], {}
        for spec in self._list_specs(study):
            try:
                check_design_requirements(study, spec)
                specs.append(spec)
            except InputError as error:
                errors[spec.name] = error
        if not any(_has_parameter(spec, self.parameters[0]) for spec in specs):
            cause = next(iter(errors.values()), "none of them has a trend change.")
            raise InputError(t"No model suits this design: {cause}")
        self.unsupported |= errors
        return specs

    def _list_specs(self, study: Study) -> list[ModelSpec]:
        """Return the named models, or else the papers' preceded by the default for `study`."""
        name = choose_default_models(len(study.cases), study.design)[0]
        if self.config.model_names or name in PAPER_MODELS:
            return self.specs
        return [ModelSpec(name, family=self.family), *self.specs]

    def _simulate_points(
        self, points: list[DesignPoint], specs: list[ModelSpec], done_count: int, total_count: int
    ) -> None:
        def report_progress(task: str, done: int, _: int) -> None:
            if task != "Summarising":
                self.config.progress(task, done_count + done, total_count)

        specs = [spec for spec in specs if _has_parameter(spec, self.parameters[0])]
        names = [key.name for key in self.parameters if any(_has_parameter(s, key) for s in specs)]
        definition = load_definition(
            {"seed": self.config.seed, "generator": self.generator, "parameters": names},
            replications=1,  # The grid holds points that were not requested; `subset` decides.
            engine=NATIVE.name,
            factors={name: sorted({point[name] for point in points}) for name in points[0]},
            sampling={"min_ess": _MIN_ESS},
            models=[{"name": spec.name, "family": spec.family} for spec in specs],
        )
        conditions = [definition.conditions.index(point) for point in points]
        subset = [(c, r + 1) for c in conditions for r in range(self.replications)]
        result = run_simulation(definition, None, self.config.pool, report_progress, subset=subset)
        measures = result.measures.astype({"model": str, "parameter": object})
        # A model whose fits all failed has no parameter, and its failures must still be shown.
        measures = measures.fillna({"parameter": names[0]}).astype({"parameter": str})
        for condition, point in zip(conditions, points, strict=True):
            rows = measures[measures["condition"] == condition]
            self._cache[frozenset(point.items())] = rows.set_index(["model", "parameter"])

    def _build_rows(self, point: DesignPoint) -> pd.DataFrame:
        measures = self._cache[frozenset(point.items())]
        null = self._cache[frozenset(remove_effect(point).items())].reindex(measures.index)
        # Rounding removes the error of the subtraction, as in 0.050000000000000044.
        table = measures.assign(
            power=(1 - measures["zero_coverage"]).round(12),
            power_mcse=measures["zero_coverage_mcse"],
            false_positive_rate=(1 - null["zero_coverage"]).round(12),
            false_positive_rate_mcse=null["zero_coverage_mcse"],
            replications=self.replications,
        )
        if point != remove_effect(point):
            table[["not_converged", "failed"]] += null[["not_converged", "failed"]].fillna(0)
        columns = [*MEASURES, *(f"{name}_mcse" for name in MEASURES), "bias", "bias_mcse"]
        columns += ["replications", "not_converged", "failed"]
        return table[columns].reset_index().assign(**point)


def _has_parameter(spec: ModelSpec, key: ParameterKey) -> bool:
    return spec.structure.has_trends or key.stem != "trend_change"
