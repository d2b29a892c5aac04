"""Estimators that are functions: the user's own in Python or R, and those of ``effects``."""

import copy
import inspect
import math
import random
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bridge.data.study import Study
from bridge.effect_sizes.between_cases import compute_between_case_smd
from bridge.effect_sizes.result import build_case_table
from bridge.errors import InputError, format_message
from bridge.formatting import format_list
from bridge.parameter_keys import format_element, split_element, to_wildcard
from bridge.r.functions import CallResult, RData, RFunction
from bridge.r.values import serialize_value
from bridge.simulation.definition import EFFECTS_NAME, Definition
from bridge.simulation.generators.registry import GeneratedData, Truth
from bridge.simulation.store import CONVERGED, FAILED, MAX_MESSAGE_LENGTH, FitRecord
from bridge.simulation.user_code import (
    ENVIRONMENT_ERRORS,
    FunctionLoader,
    UserFunction,
    describe_error,
)

_CASE_INDICES = ("nap", "tau", "tau_u", "tau_bc", "pnd", "pem", "smd", "lrri")
_RETURN_REMEDY = "Map each parameter's name to an estimate, or to (estimate, lower, upper)."


@dataclass(frozen=True, eq=False)
class Estimator:
    """A function of one data set. `parameters` are the names to record, or None for all."""

    function: UserFunction
    parameters: frozenset[str] | None
    takes_rng: bool = False

    def prepare_argument(self, generated: GeneratedData) -> Any:
        """Return the data for the function, which cannot change those of the other models."""
        if isinstance(self.function, RFunction):
            data = generated.data
            return data if isinstance(data, RData) else RData(serialize_value(data))
        if self.function is not estimate_effect_sizes:
            return copy.deepcopy(generated.python_data)
        if not isinstance(generated.data_set, Study):
            raise InputError(f"{EFFECTS_NAME} needs a data frame or a Study, but got a dict")
        return generated.data_set

    def fit_data(self, generated: GeneratedData, seed: int) -> FitRecord:
        """Call the function. Its error makes a failed fit, and its warnings the fit's message."""
        data = self.prepare_argument(generated)
        if isinstance(self.function, RFunction):
            result = self.function.estimate_parameters(seed, data)
        else:
            result = self._call_python(self.function, data, seed)
        try:
            if result.error is not None:
                raise InputError(result.error or "An error without a message.")
            names, rows, undefined_names = self._parse_estimates(result.value, generated.truth)
        except InputError as error:
            return FitRecord(FAILED, str(error)[:MAX_MESSAGE_LENGTH], seconds=result.seconds)
        notes = list(result.warnings)
        if undefined_names:
            notes.append(f"no finite estimate, or no interval, for {format_list(undefined_names)}")
        return FitRecord(CONVERGED, "", names, np.array(rows), result.seconds).add_warnings(notes)

    def _call_python(self, function: Callable[..., Any], data: Any, seed: int) -> CallResult:
        options: dict[str, Any] = {"rng": np.random.default_rng(seed)} if self.takes_rng else {}
        if function is estimate_effect_sizes:
            options["parameters"] = self.parameters
        # Code that uses the global generators must not depend on which worker runs it.
        np.random.seed(seed % 2**32)  # noqa: NPY002
        random.seed(seed)
        value, message, start_time = None, None, time.thread_time()
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                value = function(data, **options)
            except ENVIRONMENT_ERRORS:
                raise
            except (Exception, SystemExit) as error:
                message = format_message(describe_error(error), as_flags=True)
        texts = tuple(dict.fromkeys(str(warning.message) for warning in caught))
        return CallResult(value, message, texts, time.thread_time() - start_time)

    def _parse_estimates(
        self, returned: Any, truth: Truth
    ) -> tuple[list[str], list[tuple[float, ...]], list[str]]:
        """Return the recorded names, their ESTIMATE_COLUMNS, and the names with undefined parts."""
        if not hasattr(returned, "items") or not len(returned):
            raise InputError(f"The function returned {returned!r:.60}. {_RETURN_REMEDY}")
        rows: list[tuple[float, ...]] = []
        names, undefined_names, nan = [], [], math.nan
        for key, value in returned.items():
            name, selected = str(key), self.parameters
            if selected and name not in selected and to_wildcard(name) not in selected:
                continue
            estimate, *bounds = _parse_numbers(name, value)
            has_undefined_bound = any(map(math.isnan, bounds))
            if has_undefined_bound or not math.isfinite(estimate):
                undefined_names.append(name)
            if math.isfinite(estimate):
                lower, upper = bounds if bounds and not has_undefined_bound else (nan, nan)
                names.append(name)
                rows.append((truth.get(name, nan), estimate, nan, nan, lower, upper, nan, nan))
        if undefined_names and not names:
            raise InputError(f"No finite estimate of {format_list(undefined_names)}.")
        if not names:
            raise InputError(
                f"The function returned {format_list(returned.keys())}, and none is among the "
                "study's parameters. Name them alike."
            )
        return names, rows, undefined_names


def load_estimators(definition: Definition, loader: FunctionLoader) -> dict[int, Estimator]:
    """Return the estimator of each of ``[[models]]`` that is a function, by its index."""
    parameters = frozenset(definition.parameters) if definition.parameters else None
    estimators = {}
    for index, entry in enumerate(definition.models):
        if entry.name == EFFECTS_NAME:
            estimators[index] = Estimator(estimate_effect_sizes, parameters)
        elif entry.function is not None:
            function = loader.load_function(key := f"models[{index + 1}].function", entry.function)
            with definition.attribute_errors(key):
                estimators[index] = Estimator(function, parameters, _check_signature(function))
    return estimators


def estimate_effect_sizes(study: Study, parameters: frozenset[str] | None) -> dict[str, Any]:
    """Return the estimates of `bridge.effects` for the first treatment, with an increase as better.

    With several cases, ``nap[1]`` is case 1's and ``nap`` their mean. The indices of single cases,
    which are slower, are computed only if `parameters` is None or names one.
    """
    estimates: dict[str, Any] = {}
    if len(study.cases) >= 3:
        smd = compute_between_case_smd(study)
        estimates["between_case_smd"] = smd.estimate, smd.lower, smd.upper
        for name in ("unadjusted", "mean_difference", "total_variance", "phi", "icc"):
            estimates[name] = getattr(smd, name)
    if parameters and not any(split_element(name)[0] in _CASE_INDICES for name in parameters):
        return estimates
    table = build_case_table(study)
    rows = [row for row in table.to_dict("records") if row["phase_b"] == study.conditions[1]]
    # The log response ratio is undefined for most normal data, so it must be asked for.
    for name in (name for name in _CASE_INDICES if parameters or name != "lrri"):
        columns = [c for c in (name, f"{name}_lower", f"{name}_upper") if c in table]
        estimates[name] = float(np.mean([row[name] for row in rows]))
        for row in rows:
            key = format_element(name, [row["case"]]) if len(study.cases) > 1 else name
            estimates[key] = [row[column] for column in columns]
    return estimates


def _check_signature(function: UserFunction) -> bool:
    """Raise InputError unless `function` can take the data alone; return whether it takes `rng`."""
    cause = "it must take the data as its first argument, and need no other"
    if isinstance(function, RFunction):
        if not function.arguments:
            raise InputError(cause)
        return False
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some compiled functions have none.
        return False
    options = {"rng": None} if "rng" in list(signature.parameters)[1:] else {}
    try:
        signature.bind(None, **options)
    except TypeError:
        raise InputError(f"{cause} but rng") from None
    return bool(options)


def _parse_numbers(name: str, value: Any) -> list[float]:
    """Return an estimate, or an estimate and its bounds. None and R's NA become NaN."""
    if isinstance(value, float):
        return [value]
    numbers = []
    if not isinstance(value, str | Mapping):
        with suppress(TypeError, ValueError):
            numbers = np.asarray(value, dtype=float).ravel().tolist()
    if len(numbers) not in (1, 3):
        raise InputError(f"The function returned {value!r:.60} for {name}. {_RETURN_REMEDY}")
    if len(numbers) == 3 and numbers[1] > numbers[2]:
        raise InputError(
            f"The interval for {name} has lower={numbers[1]:g} above upper={numbers[2]:g}. "
            f"{_RETURN_REMEDY}"
        )
    return numbers
