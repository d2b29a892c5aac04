"""The validated definition of a simulation study, read from a TOML file or a mapping."""

import difflib
import itertools
import math
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BaseModel, ConfigDict, Field, JsonValue, PrivateAttr, model_validator

from bridge.engines.interface import MAX_CHAINS, MAX_SEED, Engine
from bridge.engines.registry import NATIVE, get_engine
from bridge.errors import BridgeError, InputError, Message, Option, format_message
from bridge.io.text import read_text
from bridge.models.spec import ModelSpec

MAX_CONDITIONS = 100_000
MAX_FITS = 5_000_000
EFFECTS_NAME = "effects"
"""The ``name`` in ``[[models]]`` of the estimators of `bridge.effects`."""
_MAX_FILE_BYTES = 1_000_000
_FUNCTION_REFERENCE = re.compile(r"(.+\.(?:py|[Rr])):([^:/]+)")

type Condition = dict[str, Any]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class ModelEntry(_StrictModel):
    """One of ``[[models]]``: built in by ``name``, or the user's ``file`` or ``function``."""

    name: str | None = None
    label: str = ""
    as_published: bool = False
    family: str = "normal"
    priors: dict[str, str] = {}
    prior_width: float = Field(default=1.0, gt=0)
    time_origin: float = 1.0
    follow_up: int | None = Field(default=None, ge=1)
    file: str | None = None
    dialect: Literal["bugs", "jags"] | None = None
    function: str | Callable[..., Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _add_default_label(cls, content: Any) -> Any:
        entry = {"name": content} if isinstance(content, str) else content
        entry = {"function": entry} if callable(entry) else entry
        if not isinstance(entry, dict) or entry.get("label"):
            return entry
        if function := entry.get("function"):
            return entry | {"label": getattr(function, "__name__", str(function).split(":")[-1])}
        return entry | {"label": str(entry.get("name") or Path(str(entry.get("file"))).stem)}

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if [self.name, self.file, self.function].count(None) != 2:
            raise ValueError(
                "give either name, for a built-in model, or file or function, for your own"
            )
        keys = set(self.model_dump(exclude_defaults=True)) - {"label", "name", "function"}
        file_keys = {"file", "dialect"}
        valid_keys = keys - file_keys if self.has_spec else file_keys if self.file else set()
        if invalid_keys := sorted(keys - valid_keys):
            raise ValueError(f"{invalid_keys[0]} does not apply to this kind of model; remove it")
        if isinstance(self.function, str) and not split_function_reference(self.function):
            raise ValueError(
                f"function is {self.function!r}; write it as FILE.py:FUNCTION or FILE.R:FUNCTION"
            )
        if self.has_spec:
            self.build_spec()
        return self

    @property
    def has_spec(self) -> bool:
        """Whether this is a built-in Bayesian model, which the study's engine samples."""
        return self.name not in (None, EFFECTS_NAME)

    def build_spec(self) -> ModelSpec:
        return ModelSpec(
            name=str(self.name),
            as_published=self.as_published,
            family=self.family,
            priors=self.priors,
            prior_width=self.prior_width,
            time_origin=self.time_origin,
            follow_up=self.follow_up,
        )


class SamplingSettings(_StrictModel):
    """``[sampling]``. ``min_ess`` is for the native engine and the rest are for JAGS."""

    min_ess: float = Field(default=1000.0, ge=50, le=100_000)
    chains: int | None = Field(default=None, ge=1, le=MAX_CHAINS)
    burn_in: int | None = Field(default=None, ge=0, le=10**9)
    samples: int | None = Field(default=None, ge=4, le=10**8)
    thin: int | None = Field(default=None, ge=1, le=10**6)

    @property
    def config_overrides(self) -> dict[str, int]:
        return self.model_dump(exclude={"min_ess"}, exclude_none=True)


class Definition(_StrictModel):
    """The keys of a study file, which docs/simulation.md describes."""

    title: str = "Simulation study"
    seed: int = Field(ge=0, le=MAX_SEED)
    replications: int = Field(ge=1)
    generator: str | Callable[..., Any] = "general"
    engine: Annotated[str, pydantic.AfterValidator(lambda n: get_engine(n).name)] = NATIVE.name
    parameters: Annotated[list[str], Field(min_length=1)] | None = None
    factors: dict[str, Annotated[list[bool | int | float | str], Field(min_length=1)]] = {}
    constants: dict[str, JsonValue] = {}
    sampling: SamplingSettings = SamplingSettings()
    models: list[ModelEntry] = Field(min_length=1)

    _source: str = PrivateAttr("The study")
    _path: Path | None = PrivateAttr(None)
    _directory: Path = PrivateAttr(default_factory=Path.cwd)

    @pydantic.field_validator("factors")
    @classmethod
    def _check_levels(cls, factors: dict[str, list[Any]]) -> dict[str, list[Any]]:
        for name, levels in factors.items():
            if len(set(levels)) < len(levels):
                raise ValueError(f"{name} has the same level twice; give each once")
            if len({isinstance(level, str) for level in levels}) > 1:
                raise ValueError(f"{name} mixes text and numbers; give levels of one kind")
        return factors

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if duplicates := sorted(self.factors.keys() & self.constants.keys()):
            raise ValueError(f"{duplicates[0]} is in both factors and constants; keep one")
        if duplicates := [label for label in self.labels if self.labels.count(label) > 1]:
            raise ValueError(
                f"two models have the label {duplicates[0]!r}; give each its own label"
            )
        for model in self.models:
            if model.has_spec:
                model.build_spec()  # Validates its options.
        count = math.prod(map(len, self.factors.values()))
        fit_count = count * self.replications * len(self.models)
        if count > MAX_CONDITIONS or fit_count > MAX_FITS:
            raise ValueError(
                f"factors and replications make {count:,} conditions and {fit_count:,} fits, and "
                f"the limits are {MAX_CONDITIONS:,} and {MAX_FITS:,}; split the study"
            )
        return self

    @cached_property
    def conditions(self) -> list[Condition]:
        """The full grid, the last factor fastest. A condition is stored as its index."""
        grid = itertools.product(*self.factors.values())
        return [dict(zip(self.factors, levels, strict=True)) for levels in grid]

    @property
    def sampler(self) -> Engine:
        return get_engine(self.engine)

    @property
    def labels(self) -> list[str]:
        return [model.label for model in self.models]

    @property
    def input_paths(self) -> list[Path]:
        """The study file, and the files of models and functions that it names."""
        names = [model.file for model in self.models if model.file]
        functions = self.generator, *(model.function for model in self.models)
        names += [parts[0] for parts in map(split_function_reference, functions) if parts]
        return [*filter(None, [self._path]), *map(self.resolve_path, names)]

    def resolve_path(self, file: str) -> Path:
        """Return the path of `file`, which is relative to the study file."""
        return self._directory / Path(file).expanduser()

    def build_error(self, key: str, cause: Message | Exception) -> InputError:
        """Return the error for an unusable value of `key`."""
        return _build_key_error(self._source, key, cause)

    @contextmanager
    def attribute_errors(self, key: str) -> Iterator[None]:
        """Report a BridgeError in the block as an error in the value of `key`."""
        try:
            yield
        except BridgeError as error:
            raise self.build_error(key, error) from None


def load_definition(source: str | Path | Mapping[str, Any], **overrides: Any) -> Definition:
    """Read a study file or its equivalent. `overrides` replace top-level keys unless None."""
    if isinstance(source, Mapping):
        name, path, content = "The study", None, dict(source)
    else:
        name, path = str(source), Path(source).expanduser()
        try:
            content = tomllib.loads(read_text(path, _MAX_FILE_BYTES))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path} is not valid TOML: {error}. Correct it there.") from None
    content |= {key: value for key, value in overrides.items() if value is not None}
    try:
        definition = Definition.model_validate(_to_toml_types(content))
    except pydantic.ValidationError as error:
        # A misspelt key is also reported as missing, and the misspelling is more informative.
        detail = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise _build_key_error(name, *_describe_validation_error(detail)) from None
    if path:
        definition._source, definition._path = name, path.absolute()
        definition._directory = path.resolve().parent
    return definition


def split_function_reference(reference: object) -> tuple[str, str] | None:
    """Return the file and the name in "file.py:name" or "file.R:name", or else None."""
    match = _FUNCTION_REFERENCE.fullmatch(reference) if isinstance(reference, str) else None
    return (match[1], match[2]) if match else None


def check_integer_option(option: Option, minimum: int, maximum: int) -> None:
    """Raise InputError unless the value of `option` is None or an integer within the bounds."""
    value = option.value
    if value is not None and not (isinstance(value, Integral) and minimum <= int(value) <= maximum):
        raise InputError(t"{option}: give a whole number from {minimum:,} to {maximum:,}.")


def format_suggestion(name: str, known_names: list[str]) -> str:
    """Suggest the closest of `known_names`, or else list them all."""
    if matches := difflib.get_close_matches(name, known_names, 1, 0.7):
        return f"Write {matches[0]} if that is what you mean"
    return f"Choose from {', '.join(known_names)}"


def _to_toml_types(value: Any) -> Any:
    """Convert arrays, ranges, tuples and paths to the lists and strings that TOML would give."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _to_toml_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_to_toml_types(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _describe_validation_error(error: Any) -> tuple[str, Message | Exception]:
    """Return the key and the cause of one of pydantic's errors."""
    path, kind = error["loc"], error["type"]
    # Below these depths, pydantic's locations name the members of a union rather than keys.
    path = path[: {"factors": 2, "constants": 2, "generator": 1}.get(path and path[0], 4)]
    path = path[:3] if path[2:3] == ("function",) else path
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    if kind == "extra_forbidden":
        tables: dict[str, type[BaseModel]] = {"models": ModelEntry, "sampling": SamplingSettings}
        known_keys = list(tables.get(path[0], Definition).model_fields)
        return key, f"there is no such key. {format_suggestion(path[-1], known_keys)}"
    if kind == "missing":
        return key, "this key is missing. Add it"
    if kind == "value_error":
        return key, error["ctx"]["error"]
    if len(path) == 2 and path[0] == "factors":
        return key, "give a list of numbers or texts, such as [5, 10]; one value goes in constants"
    return key, error["msg"].replace("Input", f"{error['input']!r:.60}", 1)


def _build_key_error(source: str, key: str, cause: Message | Exception) -> InputError:
    period = "" if format_message(cause).endswith(".") else "."
    return InputError(t"{source}{', ' if key else ''}{key}: {cause}{period}")
