"""Data and initial values from an .rds or .RData file, converted as rjags converts them."""

from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bridge.arrays import FloatArray
from bridge.bugs.limits import MAX_DIMENSIONS, MAX_VALUES
from bridge.bugs.readers.formats.tables import group_columns, read_table, split_heading
from bridge.bugs.readers.named_arrays import NamedArrays
from bridge.errors import InputError
from bridge.formatting import format_list
from bridge.io.jags_rng import NAME_KEY, RNG_KEYS, encode_rng_name
from bridge.io.r_dump import ArraysByName, InvalidNumberError, parse_numbers
from bridge.io.rds import RValue

_TIME_CLASSES = {"Date", "POSIXt"}


def extract_array_sets(
    root: RValue, path: Path, object_name: str | None, model_names: Set[str]
) -> list[NamedArrays]:
    """Return each list, data frame or set of top-level objects that holds any of `model_names`.

    Other names map to None, unconverted. A set's `heading` is its object's name, if it has one.
    """
    converter, objects = _RValueConverter(path.name, {*model_names, *RNG_KEYS}), dict(root.items)
    if object_name is not None and object_name not in objects:
        raise InputError(
            f"{path.name} holds no object called {object_name}. "
            f"Choose from {', '.join(list(objects)[:20]) or 'another file'}."
        )
    # list(data = list(...), inits = list(list(...), ...)) is read like a workspace.
    is_bundle = _is_list_of_lists(root) and any(map(_is_list_of_lists, objects.values()))
    if object_name is None and root.type_name != "LIST" and not is_bundle:
        sets = converter.convert_container("", root)
    else:
        objects = {name: value for name, value in objects.items() if object_name in (None, name)}
        sets = converter.convert_workspace(objects)
    if not sets and object_name is None and _contains_frame(root):  # A list with a frame per case.
        sets = [NamedArrays(path.name, read_table(path, model_names), is_table=True)]
    if all(converter.model_names.isdisjoint(each.values) for each in sets):
        raise InputError(
            f"{path.name} holds no object, list element or column named as in the model "
            f"({format_list(sorted(model_names))}). In R, save a named list, as in "
            'saveRDS(list(y = y, N = N), "data.rds"); for a function that returns inits, use '
            'saveRDS(replicate(4, inits(), simplify = FALSE), "inits.rds").'
        )
    return sets


def _contains_frame(value: RValue, max_depth: int = 2) -> bool:
    elements = (element for _, element in value.items if max_depth)
    return any(_is_frame(each) or _contains_frame(each, max_depth - 1) for each in elements)


def _is_list_of_lists(value: RValue) -> bool:
    return {x.type_name == "VEC" and not _is_frame(x) for _, x in value.items} == {True}


def _is_frame(value: RValue) -> bool:
    return "data.frame" in value.classes


@dataclass
class _RValueConverter:
    source: str
    model_names: Set[str]
    value_count: int = 0

    def convert_workspace(self, objects: dict[str, RValue]) -> list[NamedArrays]:
        # A data frame that the model names is a matrix.
        arrays = {n: x for n, x in objects.items() if x.type_name != "VEC" or n in self.model_names}
        sets = [NamedArrays(self.source, self.convert_items(list(arrays.items())), "jags")]
        for name in (name for name in objects if name not in arrays):
            sets += self.convert_container(name, objects[name])
        return [each for each in sets if not self.model_names.isdisjoint(each.values)]

    def convert_container(self, name: str, value: RValue) -> list[NamedArrays]:
        """Convert a data frame, a list, or a list with one list per chain. Fits are skipped."""
        if is_frame := _is_frame(value):
            sets = [self.convert_frame(value)]
        elif value.classes and "list" not in value.classes:
            return []
        elif _is_list_of_lists(value):
            sets = [self.convert_items(chain.items) for _, chain in value.items]
        else:
            sets = [self.convert_items(value.items)]
        # All or none, so that a chain with an empty list keeps its index.
        if all(map(self.model_names.isdisjoint, sets)):
            return []
        source, style = self.source + f":{name}" * bool(name), None if is_frame else "jags"
        return [NamedArrays(source, arrays, style, name, is_frame) for arrays in sets]

    def convert_items(self, items: list[tuple[str, RValue]]) -> ArraysByName:
        arrays: ArraysByName = {}
        for name, value in items:
            if name in arrays and name in self.model_names:
                raise InputError(f"{self.source}: {name} is given twice. Keep one.")
            if value.type_name != "NILVALUE":
                arrays[name] = self.convert_array(name, value) if name in self.model_names else None
        return arrays

    def convert_array(self, name: str, value: RValue) -> FloatArray | None:
        """Return None for a non-numeric value. A factor gives its codes, a data frame a matrix."""
        if name == NAME_KEY:
            return encode_rng_name(" ".join(value.strings))
        if _is_frame(value):
            columns = [self.convert_array(name, column) for _, column in value.items]
            arrays = [column for column in columns if column is not None]
            return np.column_stack(arrays) if arrays and len(arrays) == len(columns) else None
        if not value.is_numeric or _TIME_CLASSES.intersection(value.classes):
            return None
        self.value_count += value.length
        if self.value_count > MAX_VALUES or len(value.shape) > MAX_DIMENSIONS:
            raise InputError(
                f"{self.source}: with {name} the data exceed the limit of {MAX_VALUES:,} values "
                f"or {MAX_DIMENSIONS} dimensions. Save only the data that the model uses."
            )
        # R's NA is a signalling NaN, on which NumPy's arithmetic would warn.
        numbers = np.where(np.isnan(value.numbers), np.nan, value.numbers)
        return numbers.reshape(value.shape or -1, order="F")

    def convert_frame(self, frame: RValue) -> ArraysByName:
        """Read each column as a vector, or as a column of a matrix if its name is ``x[,2]``."""
        arrays: ArraysByName = {}
        vectors: list[tuple[str, FloatArray]] = []
        for heading, column in frame.items:
            name = split_heading(heading)[0]
            array = self.convert_column(name, column) if name in self.model_names else None
            if array is not None and array.ndim == 1:
                vectors.append((heading, array))
            else:
                arrays[name] = array
        return arrays | group_columns(vectors, self.source)

    def convert_column(self, name: str, column: RValue) -> FloatArray | None:
        """Read labels that are all numerals as numbers, as in a CSV file of the same frame."""
        with suppress(InvalidNumberError):
            if labels := column.strings:
                return parse_numbers(labels)
        return self.convert_array(name, column)
