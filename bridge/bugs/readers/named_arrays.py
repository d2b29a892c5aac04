"""Sets of named arrays, and their merging into a model's data."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bridge.arrays import FloatArray
from bridge.bugs.limits import MAX_VALUES
from bridge.bugs.syntax.tree import ModelTree, Variable, find_nodes
from bridge.errors import InputError, Option
from bridge.io.r_dump import ArraysByName


@dataclass(frozen=True, eq=False)
class NamedArrays:
    """Arrays from one list, table or dict. `style` is the dialect that its format suggests.

    `heading` is the text before it in its file, or its name in R. If it could not be parsed,
    `error` is the message and each name maps to None.
    """

    source: str
    values: ArraysByName
    style: str | None = None
    heading: str = ""
    is_table: bool = False
    error: str = ""


def merge_data(
    parts: list[NamedArrays], model: ModelTree, number: int | None
) -> tuple[dict[str, FloatArray], list[str]]:
    """Return the arrays of data set `number` that `model` uses, and the unused names."""
    expressions = (x for r in model.relations for x in (r.target, *r.expressions))
    scalars = model.names - {x.name for x in find_nodes(Variable, expressions) if x.subscripts}
    arrays = {part: dict(_select_model_arrays(part, model.names, scalars)) for part in parts}
    data: dict[str, FloatArray] = {}
    for part in _select_data_set(arrays, model, number):
        if part.error:
            raise InputError(part.error)
        for name, array in arrays[part].items():
            combined = _combine_arrays(data[name], array) if name in data else array
            assert combined is not None
            data[name] = combined
    return data, [name for p in parts if not p.error for name in p.values if name not in arrays[p]]


def resize_array(array: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Return `array` truncated, or padded with NaN, to `shape`."""
    overlap = tuple(slice(min(sizes)) for sizes in zip(array.shape, shape, strict=True))
    result = np.full(shape, np.nan)
    result[overlap] = array[overlap]
    return result


def _select_model_arrays(
    part: NamedArrays, model_names: Set[str], scalar_names: Set[str]
) -> Iterator[tuple[str, FloatArray]]:
    for name in (name for name in part.values if name in model_names and not part.error):
        if (array := part.values[name]) is None:
            raise InputError(
                f"{part.source}: {name} is not an array of numbers. Code labels as 1, 2, ..., "
                "and fill out short rows with NA."
            )
        if array.size:
            # A constant in a table occupies the first cell of its column.
            is_constant = name in scalar_names and array.ndim == 1 and np.isnan(array[1:]).all()
            yield name, array[:1] if is_constant else array


def _select_data_set(
    arrays: dict[NamedArrays, dict[str, FloatArray]], model: ModelTree, number: int | None
) -> list[NamedArrays]:
    """Return mutually consistent parts. Conflicting ones are alternatives, chosen by `number`."""
    names = {p: model.names & p.values.keys() if p.error else set(arrays[p]) for p in arrays}
    conflicts = {
        (first, second): name
        for first, second in combinations(arrays, 2)
        for name in sorted(names[first] & names[second], reverse=True)
        if first.error
        or second.error
        or _combine_arrays(arrays[first][name], arrays[second][name]) is None
    }
    alternatives = [part for part in arrays if any(part in pair for pair in conflicts)]
    if not alternatives and number in (None, 1):
        return list(arrays)
    option = Option("data_number")
    if not alternatives:
        raise InputError(t"{option} is {number}, but there is one data set. Leave it out.")
    if number is None or not 1 <= number <= len(alternatives):
        choices = "; ".join(f"{n}: {part.source}" for n, part in enumerate(alternatives[:20], 1))
        if error := next((part.error for part in alternatives if part.error), ""):
            raise InputError(t"{error}\nOr choose another data set with {option} ({choices}).")
        raise InputError(
            t"{next(iter(conflicts.values()))} is given different values in different places "
            t"({choices}). Remove one, or choose with {option}."
        )
    selected: list[NamedArrays] = []
    # Parts that follow the chosen one take precedence over those before it.
    for part in dict.fromkeys([*alternatives[number - 1 :], *arrays]):
        if not any({(part, other), (other, part)} & conflicts.keys() for other in selected):
            selected.append(part)
    return selected


def _combine_arrays(first: FloatArray, second: FloatArray) -> FloatArray | None:
    """Merge two partial arrays, as BUGS does across files. Return None if they conflict."""
    if first.ndim != second.ndim or len(first) != len(second):
        return None
    shape = np.maximum(first.shape, second.shape)
    if np.prod(shape.astype(float)) > MAX_VALUES:
        raise InputError(f"The merged data exceed the limit of {MAX_VALUES:,} values.")
    a, b = (resize_array(array, tuple(shape)) for array in (first, second))
    return None if ((a < b) | (a > b)).any() else np.where(np.isnan(a), b, a)
