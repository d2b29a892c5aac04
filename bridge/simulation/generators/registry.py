"""Load a study's generator, and call it with the random stream of one data set."""

import hashlib
import inspect
import json
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from bridge.data.build import build_study
from bridge.data.study import Study
from bridge.errors import InputError
from bridge.parameter_keys import format_element
from bridge.r.functions import RData, RFunction
from bridge.simulation.definition import Definition, format_suggestion, split_function_reference
from bridge.simulation.user_code import FunctionLoader

type Truth = dict[str, float]
type DataSet = Study | Mapping[str, Any]
type DataGenerator = Callable[..., tuple[Any, Mapping[str, Any]]]
"""Called as ``generator(rng, **factors, **constants)``; returns the data and the true values."""
type AnyGenerator = DataGenerator | RFunction

# Each name's import path and version. study.json stores the name and version, and a run resumes
# only if both match: raise a version whenever the data or the true values for any seed change.
GENERATORS = {
    "general": ("bridge.simulation.generators.general:general", 2),
    "natesan2021": ("bridge.simulation.generators.natesan2021:natesan2021", 1),
    "baek2020": ("bridge.simulation.generators.baek2020:baek2020", 1),
    "baek2020_follow_up": ("bridge.simulation.generators.baek2020:baek2020_follow_up", 1),
}
# The generators of stored studies whose parameter version is 1, where they differ from the above.
_FORMER_GENERATORS = {"general": ("bridge.simulation.generators.general:general_v1", 1)}
_FRAME_COLUMNS = ("case", "session", "phase", "outcome", "size", "criterion")


@dataclass(frozen=True, eq=False)
class GeneratedData:
    """What a generator returned. Estimator functions take any `data`; Bayesian models do not."""

    data: Any
    truth: Truth
    warnings: tuple[str, ...] = ()

    @property
    def python_data(self) -> Any:
        return self.data.value if isinstance(self.data, RData) else self.data

    @cached_property
    def data_set(self) -> DataSet:
        data = self.python_data
        return data if isinstance(data, Study | Mapping) else _convert_frame(data)


def load_generator(definition: Definition, loader: FunctionLoader | None = None) -> AnyGenerator:
    """Return the generator that `definition` names, after checking its settings."""
    name = definition.generator
    if isinstance(name, str) and name in GENERATORS:
        generator = pkgutil.resolve_name(GENERATORS[name][0])
    elif callable(name) or split_function_reference(name):
        generator = (loader or FunctionLoader(definition)).load_function("generator", name)
    else:
        advice = format_suggestion(name, [*GENERATORS, "FILE.py:FUNCTION", "FILE.R:FUNCTION"])
        raise definition.build_error("generator", f"there is no generator {name!r}. {advice}")
    _check_settings(definition, generator)
    return generator


def identify_builtin_generator(value: object) -> dict[str, Any] | None:
    """Return the stored identity of ``value`` if it is a built-in generator."""
    for name, (import_path, version) in (*GENERATORS.items(), *_FORMER_GENERATORS.items()):
        if pkgutil.resolve_name(import_path) is value:
            return {"builtin": name, "version": version}
    return None


def get_former_generator(generator: AnyGenerator) -> AnyGenerator:
    """Return the version of `generator` that studies of parameter version 1 used."""
    for name, (import_path, _) in _FORMER_GENERATORS.items():
        if pkgutil.resolve_name(GENERATORS[name][0]) is generator:
            return pkgutil.resolve_name(import_path)
    return generator


def generate_data_set(
    definition: Definition, condition: int, replication: int, generator: AnyGenerator | None = None
) -> tuple[DataSet, Truth]:
    """Return a data set as Bayesian models take it, and its true values."""
    generated = call_generator(
        definition, condition, replication, generator or load_generator(definition)
    )
    return generated.data_set, generated.truth


def call_generator(
    definition: Definition, condition: int, replication: int, generator: AnyGenerator
) -> GeneratedData:
    """Generate one data set. `condition` counts from 0, `replication` from 1."""
    settings = definition.conditions[condition] | definition.constants
    seed = _derive_seed("data", definition, condition, replication)
    warnings: tuple[str, ...] = ()
    if isinstance(generator, RFunction):
        call = generator.generate_data(seed, settings)
        result, warnings = call.value, call.warnings
    else:
        result = generator(np.random.default_rng(seed), **settings)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise InputError("it must return two things: the data, and a dict of the true values")
    return GeneratedData(result[0], _flatten_truth(result[1]), warnings)


def derive_fit_seed(definition: Definition, condition: int, replication: int) -> int:
    """Return the sampler's seed for a data set, which is independent of the data's seed."""
    return _derive_seed("fit", definition, condition, replication) >> 65


def _derive_seed(purpose: str, definition: Definition, condition: int, replication: int) -> int:
    # The levels' values and not their index, so that a data set is the same in any grid.
    levels = sorted(definition.conditions[condition].items())
    pairs = [f"{name}={value if isinstance(value, str) else value + 0.0}" for name, value in levels]
    text = "\n".join([purpose, str(definition.seed), str(replication), *pairs])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=16).digest())


def _convert_frame(frame: Any) -> Study:
    if not {"session", "phase", "outcome"} <= set(getattr(frame, "columns", ())):
        raise InputError(
            "its data must be a data frame with the columns session, phase, outcome and, for "
            "several cases, case; or a Study; or, for a model file, a dict"
        )
    columns = {name: frame[name].to_numpy() for name in _FRAME_COLUMNS if name in frame}
    return build_study(columns.pop("case", np.ones(len(frame), dtype=int)), **columns)


def _flatten_truth(truth: Mapping[str, Any]) -> Truth:
    """Replace each vector or matrix in `truth` by its elements, named as in JAGS."""
    scalars = {}
    for name, value in truth.items():
        if isinstance(value, float | int) or np.ndim(value) == 0:
            scalars[name] = float(value)
        else:
            for index, element in np.ndenumerate(value):
                scalars[format_element(name, (i + 1 for i in index))] = float(element)
    return scalars


def _check_settings(definition: Definition, generator: AnyGenerator) -> None:
    named: dict[str, inspect.Parameter] = {}
    if isinstance(generator, RFunction):
        names = [name for name in generator.arguments if name != "..."]
        takes_any_name = "..." in generator.arguments
    else:
        if not (arguments := list(inspect.signature(generator).parameters.values())):
            cause = "its first argument must take a NumPy Generator"
            raise definition.build_error("generator", cause)
        named = {
            a.name: a for a in arguments[1:] if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)
        }
        names = list(named)
        takes_any_name = arguments[-1].kind == inspect.Parameter.VAR_KEYWORD
    settings: dict[str, tuple[str, list[Any]]]
    settings = {name: ("factors", levels) for name, levels in definition.factors.items()}
    settings |= {name: ("constants", [value]) for name, value in definition.constants.items()}
    for name, (table, values) in settings.items():
        if name in named and (error := find_setting_error(named[name], values)):
            raise definition.build_error(f"{table}.{name}", error)
        if name not in names and not takes_any_name:
            advice = format_suggestion(name, names) if names else "Add it to the function"
            cause = f"the generator has no such setting. {advice}"
            raise definition.build_error(f"{table}.{name}", cause)
    # R evaluates arguments lazily, so one without a default need not be given.
    for name, argument in named.items():
        if argument.default is argument.empty and name not in settings:
            cause = "the generator needs it. Add it to factors or constants"
            raise definition.build_error(name, cause)


def find_setting_error(argument: inspect.Parameter, values: list[Any]) -> str | None:
    """Return the reason why one of `values` violates the annotation of `argument`, if any does."""
    annotation = argument.annotation
    if annotation is inspect.Parameter.empty or isinstance(annotation, str):
        return None
    try:
        adapter = TypeAdapter(annotation)
        for value in values:
            adapter.validate_json(json.dumps(value), strict=True)
    except ValidationError as error:
        return error.errors()[0]["msg"].replace("Input", f"{value!r:.60}", 1)
    except PydanticUserError:
        pass  # A user's annotation that pydantic does not know is no reason to refuse the study.
    return None
