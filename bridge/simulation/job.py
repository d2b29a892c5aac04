"""What a worker receives: a study's definition, functions and model files, all in memory."""

import functools
import io
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np

from bridge.data.study import Study
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.program import Program
from bridge.errors import InputError
from bridge.models.families import get_family
from bridge.models.model import Model, build_model
from bridge.models.parameters import list_parameter_names
from bridge.parameter_keys import split_element, to_wildcard
from bridge.simulation.definition import Definition
from bridge.simulation.estimators import Estimator, load_estimators
from bridge.simulation.generators.registry import (
    AnyGenerator,
    DataSet,
    Truth,
    get_former_generator,
    load_generator,
)
from bridge.simulation.user_code import FunctionLoader

if TYPE_CHECKING:
    from bridge.bugs.readers.model_file import ModelFile

PARAMETER_VERSION = 2
"""The version of the built-in models' parameter definitions. A stored study keeps its own.

In version 1 there is no ``mean_effect``, and ``follow_up`` is 1 by default.
"""
_MAX_CACHED_MODELS = 2000


@dataclass(frozen=True, eq=False)
class UserModel:
    """A JAGS or BUGS file that a study names."""

    text: str
    parsed: ModelFile
    dialect: str | None

    def build_program(self, data: DataSet, names: Iterable[str], config: SamplerConfig) -> Program:
        """Return the program for `data`, monitoring the nodes that hold the elements `names`."""
        from bridge.bugs.job import prepare_program_arguments

        if isinstance(data, Study):
            # docs/simulation.md documents these names.
            arrays: dict[str, Any] = {} if data.size is None else {"size": data.size}
            arrays |= {"N": len(data.case), "J": len(data.cases), "y": data.outcome}
            arrays |= {"case": data.case + 1, "session": data.session, "phase": data.condition}
            data = arrays
        arguments = prepare_program_arguments(
            self.parsed,
            data,
            monitors=sorted({split_element(name)[0] for name in names}),
            chain_count=config.chains,
            seed=config.seed,
            dialect=self.dialect,
        )
        return Program(**arguments)


@dataclass(frozen=True, eq=False)
class PreparedFit:
    """A model with one data set. `sources` maps each recorded parameter to the model's name."""

    model: Model | UserModel
    data: DataSet
    truth: Truth
    sources: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class SimulationJob:
    """`user_models` and `estimators`, by model index, spare workers the need for a shared disk."""

    definition: Definition
    generator: AnyGenerator
    user_models: Mapping[int, UserModel]
    estimators: Mapping[int, Estimator]
    runs_coda: bool
    parameter_version: int
    _cache: dict[Any, tuple[Model, dict[str, str]]] = field(default_factory=dict, init=False)

    def prepare_fit(self, model_index: int, data: DataSet, truth: Truth) -> PreparedFit:
        """Bind a model to `data`. Data sets of one design share all but their outcomes."""
        if user_model := self.user_models.get(model_index):
            nodes = user_model.parsed.model.defined_names
            sources = {n: n for n in self._list_parameters(truth) if split_element(n)[0] in nodes}
            return PreparedFit(user_model, data, truth, sources)
        if not isinstance(data, Study):
            raise InputError("a built-in model needs a data frame or a Study, but got a dict")
        if np.isinf(data.outcome).any():
            raise InputError("the generated outcomes are not all finite")
        entry = self.definition.models[model_index]
        get_family(entry.family).check_outcomes(data)
        key = model_index, tuple(truth), _build_design_key(data)
        if cached := self._cache.get(key):
            return PreparedFit(cached[0].with_outcome(data.outcome), data, truth, cached[1])
        if len(self._cache) >= _MAX_CACHED_MODELS:
            self._cache.clear()
        spec, names = entry.build_spec(), self._list_parameters(truth)
        if self.parameter_version == 1:
            spec = replace(spec, follow_up=spec.follow_up or 1)
            names = [name for name in names if not name.startswith("mean_effect")]
        model = build_model(data, spec)
        sources = _match_parameters(model, names)
        self._cache[key] = model, sources
        return PreparedFit(model, data, truth, sources)

    def serialize(self, user_modules: Iterable[ModuleType]) -> bytes:
        """Pickle the job, with `user_modules` by value, since workers may not have them."""
        buffer = io.BytesIO()
        with ExitStack() as stack:
            try:
                for module in user_modules:
                    if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                        cloudpickle.register_pickle_by_value(module)
                        stack.callback(cloudpickle.unregister_pickle_by_value, module)
                _Pickler(buffer).dump(replace(self))  # The copy has an empty cache.
            except (TypeError, AttributeError, cloudpickle.pickle.PicklingError) as error:
                cause = f"it cannot be sent to the workers ({error}). Create such objects inside it"
                key = "generator or function" if self.estimators else "generator"
                raise self.definition.build_error(key, cause) from None
        return buffer.getvalue()

    def _list_parameters(self, truth: Truth) -> list[str]:
        """Return the names to record, with wildcards expanded over the names in `truth`."""
        names = []
        for name in self.definition.parameters or truth:
            is_wildcard = split_element(name)[1] == "*"
            names += [n for n in truth if to_wildcard(n) == name] if is_wildcard else [name]
        return names


def load_job(
    definition: Definition, runs_coda: bool = False, parameter_version: int = PARAMETER_VERSION
) -> SimulationJob:
    """Load the generator, estimators and model files that `definition` names."""
    loader = FunctionLoader(definition)
    generator, user_models = load_generator(definition, loader), {}
    if parameter_version == 1:
        generator = get_former_generator(generator)
    for index, entry in enumerate(definition.models):
        if entry.file is not None:
            from bridge.bugs.readers.formats.document import read_document
            from bridge.bugs.readers.model_file import read_model

            path = definition.resolve_path(entry.file)
            with definition.attribute_errors(f"models[{index + 1}].file"):
                user_models[index] = UserModel(read_document(path), read_model(path), entry.dialect)
    estimators = load_estimators(definition, loader)
    return SimulationJob(
        definition, generator, user_models, estimators, runs_coda, parameter_version
    )


def _build_design_key(study: Study) -> tuple[object, ...]:
    """Return a hashable value of all that a model takes from `study`, but its observed outcomes."""
    predictors = (*study.moderators, *study.covariates)
    arrays = [study.case, study.session, study.condition, np.isnan(study.outcome), study.size]
    arrays += [study.case_cluster, study.case_direction, *(each.values for each in predictors)]
    labels = study.design, study.cases, study.conditions, study.clusters, study.fixed_spacing
    contents = (None if array is None else array.tobytes() for array in arrays)
    return *labels, *((each.name, each.levels) for each in predictors), *contents


def _match_parameters(model: Model, names: Iterable[str]) -> dict[str, str]:
    available = set(list_parameter_names(model))
    per_case = {array for array, case in map(split_element, available) if case is not None}
    sources = {}
    for name in names:
        array, case = split_element(name)
        if name in available:
            sources[name] = name
        elif case in model.study.cases and array in available and array not in per_case:
            sources[name] = array  # A parameter that all cases share is the estimate for each.
    return sources


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # Cached functions pickle by name alone, which fails for those of a script or notebook.
        if isinstance(obj, functools._lru_cache_wrapper):
            return _restore_cached_function, (obj.__wrapped__, obj.cache_parameters())
        return super().reducer_override(obj)


def _restore_cached_function(function: Any, settings: dict[str, Any]) -> Any:
    return functools.lru_cache(**settings)(function)
