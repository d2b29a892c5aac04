"""Parse BUGS ``list(...)`` data and R's ``dump`` and ``dput`` output, without evaluating it."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from lark import Lark, Token, Tree, UnexpectedInput

from bridge.arrays import FloatArray
from bridge.errors import InputError
from bridge.io.jags_rng import NAME_KEY, encode_rng_name
from bridge.io.limits import MAX_DIMENSIONS, MAX_NESTING, MAX_VALUES
from bridge.io.text import build_syntax_error

type ArraysByName = dict[str, FloatArray | None]
"""Arrays by name; None for a non-numeric value."""
type _Entries = list[tuple[str | None, Any]]
type _Value = FloatArray | _Entries | None

_CONSTANTS = {
    **dict.fromkeys(("NA", "NA_real_", "NA_integer_", "NaN"), np.nan),
    **dict.fromkeys(("TRUE", "T"), 1.0),
    **dict.fromkeys(("FALSE", "F"), 0.0),
}
_DECIMAL = re.compile(r"([-+]?)\s*((?:\d+(?:\.\d*)?|\.\d+)(?:[eEdD][-+]?\d+)?|Inf)L?", re.ASCII)
_HEXADECIMAL = re.compile(r"[-+]?0x[0-9a-f]{1,16}(\.[0-9a-f]*)?(p[-+]?\d{1,4})?", re.ASCII)
# Text that matches goes cell by cell, because float() also accepts "1_000" and "infinity".
_SPECIAL_CHARACTER = re.compile(r"[^-+.,\da-fxpENA\s]", re.ASCII)
_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|#[^\n]*""")
_R_ONLY_SYNTAX = re.compile(r"\d(?:L\b|:\d)|NA_|<-")


class InvalidNumberError(Exception):
    """``args[0]`` is the index of the cell that is not a number."""


def parse_numbers(cells: Sequence[str]) -> FloatArray:
    """Parse BUGS and R numeric literals. NA becomes NaN."""
    joined = ",".join(cells)
    if not _SPECIAL_CHARACTER.search(joined) and joined.count(",") == len(cells) - 1:
        literals = joined.replace("NA", "nan").split(",")
        with suppress(ValueError, OverflowError):
            if "x" not in joined:
                return np.array(literals, float)
            return np.array([float.fromhex(c) if "x" in c else float(c) for c in literals])
    numbers = np.full(len(cells), np.inf)
    for index, cell in enumerate(map(str.strip, cells)):
        if cell in _CONSTANTS:
            numbers[index] = _CONSTANTS[cell]
        elif match := _DECIMAL.fullmatch(cell):
            numbers[index] = float(match[1] + match[2].lower().replace("d", "e"))
        elif _HEXADECIMAL.fullmatch(cell):
            with suppress(OverflowError):
                numbers[index] = float.fromhex(cell)
        else:
            raise InvalidNumberError(index)
    return numbers


def parse_array_sets(text: str, source: str, first_line: int = 1) -> tuple[list[ArraysByName], str]:
    """Return each set of named arrays in `text`, and the dialect of its syntax: "bugs" or "jags".

    Top-level arrays form one set, and so does each list or each element of a list of lists.
    """
    converter = _Converter(source, MAX_VALUES)
    text = _strip_comments(text)
    entries = converter.convert_text("\n" * (first_line - 1) + text)
    lists = [value for _, value in entries if isinstance(value, list)]
    top_level = [(name, value) for name, value in entries if not isinstance(value, list)]
    sets: list[_Entries] = []
    for items in [top_level, *lists] if top_level else lists:
        is_nested = items and all(isinstance(value, list) for _, value in items)
        sets += [value for _, value in items] if is_nested else [items]
    is_r_syntax = converter.has_column_major or _R_ONLY_SYNTAX.search(text)
    dialect = "jags" if is_r_syntax and not converter.has_row_major else "bugs"
    return [_index_by_name(items, f"{source}, line {first_line}") for items in sets], dialect


def parse_assignments(
    text: str, source: str, dotted_names: Sequence[str] = ()
) -> dict[str, FloatArray]:
    """Return the arrays that `format_assignments` wrote, but no dotted name except those given."""
    # Stored runs must open at any size, and a literal takes at least one character.
    entries = _Converter(source, max(MAX_VALUES, len(text))).convert_text(_strip_comments(text))
    arrays = {}
    for name, array in _index_by_name(entries, source).items():
        if name.startswith(".") and name not in dotted_names:
            continue
        if array is None:
            raise InputError(f"{source}: {name} is not a numeric array. Restore the file.")
        arrays[name] = array
    return arrays


def _strip_comments(text: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or "", text) if "#" in text else text


@cache
def _load_parser() -> Lark:
    return Lark((files("bridge.io") / "r_dump.lark").read_text(encoding="utf-8"), parser="lalr")


def _index_by_name(entries: _Entries, location: str) -> ArraysByName:
    arrays: ArraysByName = {}
    for name, value in entries:
        if name is None:
            raise InputError(f"{location}: a value has no name. Write each as name = value.")
        if name in arrays:
            raise InputError(f"{location}: {name} is given twice. Keep one.")
        arrays[name] = None if isinstance(value, list) else value
    return arrays


@dataclass
class _Converter:
    """Converts a parse tree to arrays, allocating at most `max_value_count` elements."""

    source: str
    max_value_count: int
    value_count: int = 0
    has_row_major: bool = False
    has_column_major: bool = False

    def build_error(self, token: Token, message: str, line_offset: int = 0) -> InputError:
        return InputError(f"{self.source}, line {(token.line or 1) + line_offset}: {message}")

    def reserve_values(self, count: float, token: Token) -> int:
        if not 0 <= count <= self.max_value_count - self.value_count:
            raise self.build_error(
                token, f"the data exceed the limit of {self.max_value_count:,} values."
            )
        self.value_count += int(count)
        return int(count)

    def convert_text(self, text: str) -> _Entries:
        try:
            tree = _load_parser().parse(text)
        except UnexpectedInput as error:
            remedy = "Check the commas and brackets. Data are never run, so give plain numbers."
            raise build_syntax_error(error, text, self.source, remedy) from None
        return self.convert_entries(tree.children, in_list=False, depth=0)

    def convert_entries(self, trees: Any, in_list: bool, depth: int) -> _Entries:
        entries: _Entries = []
        for key, value in (tree.children for tree in trees):
            name = key and "".join(key.children[0].strip("\"'`").split())
            if name == NAME_KEY:
                entries.append((name, encode_rng_name(value.children[0].strip("\"'"))))
            else:
                entries.append((name, self.convert_value(value, in_list, depth + 1)))
        return entries

    def convert_value(self, tree: Tree, in_list: bool, depth: int) -> _Value:
        token: Any = tree.children[0]
        if depth > MAX_NESTING:
            raise self.build_error(token, f"brackets are nested more than {MAX_NESTING} deep.")
        if tree.data == "string" or token in ("NULL", "NA_character_"):
            return None
        if tree.data == "call":
            return self.convert_call(token, tree.children[1:], in_list, depth)
        if tree.data == "sequence":
            start, stop = (self.convert_numbers(end, str(end)).item() for end in tree.children)
            count = self.reserve_values(abs(stop - start) + 1, token)
            return start + math.copysign(1, stop - start) * np.arange(count)
        text = token[token.index("(") + 1 : -1] if tree.data == "numbers" else str(token)
        return self.convert_numbers(token, text)

    def convert_numbers(self, token: Any, text: str) -> FloatArray:
        self.reserve_values(text.count(",") + 1, token)
        cells = text.split(",") if text.strip() else []
        try:
            return parse_numbers(cells)
        except InvalidNumberError as error:
            cell = cells[error.args[0]]
            prefix = ",".join(cells[: error.args[0]]) + cell[: len(cell) - len(cell.lstrip())]
            raise self.build_error(
                token,
                f"{' '.join(cell.split())[:30]!r} is not a number. Put one comma between values, "
                "and NA for a missing one. Data are read, never run.",
                prefix.count("\n"),
            ) from None

    def convert_call(self, name: Token, trees: Any, in_list: bool, depth: int) -> _Value:
        entries = self.convert_entries(trees, in_list or name == "list", depth)
        if name == "list":
            return entries
        if name == "c":
            arrays = [value.ravel("F") for _, value in entries if isinstance(value, np.ndarray)]
            return np.concatenate([np.empty(0), *arrays]) if len(arrays) == len(entries) else None
        if name not in _FUNCTIONS:
            raise self.build_error(
                name, f"{name}() would have to be run, and data are only read. Give its values."
            )
        parameters, build = _FUNCTIONS[name]
        arguments = {key: value for key, value in entries if key}
        positional = [value for key, value in entries if not key]
        # A named .Data in a list marks BUGS' own format, which is row-major.
        is_row_major = in_list and ".Data" in arguments
        arguments |= zip([p for p in parameters if p not in arguments], positional, strict=False)
        values = arguments.pop(parameters[0], None)
        if not isinstance(values, np.ndarray):
            return values
        try:
            return build(self, name, values, arguments, is_row_major)
        except InputError:
            raise
        except ValueError, TypeError, KeyError, AttributeError, ArithmeticError:
            message = f"{name}() lacks its sizes, or they are not counts."
            raise self.build_error(name, message) from None

    def reshape_values(
        self, token: Token, values: FloatArray, sizes: Any, is_row_major: bool
    ) -> FloatArray:
        shape = [int(size) for size in sizes]
        if shape != list(sizes) or min(shape) < 0 or len(shape) > MAX_DIMENSIONS:
            raise ValueError
        if values.size == 1 and token != "structure":
            values = np.repeat(values, self.reserve_values(math.prod(shape), token))
        if math.prod(shape) != values.size:
            raise self.build_error(
                token,
                f"the array has {values.size:,} values, but its dimensions "
                f"{' x '.join(map(str, shape))} need {math.prod(shape):,}. Correct one of them.",
            )
        return values.ravel("F").reshape(shape, order="C" if is_row_major else "F")

    def build_structure(
        self, token: Token, values: FloatArray, arguments: dict, is_row_major: bool
    ) -> FloatArray:
        sizes = arguments.get(".Dim", arguments.get("dim"))
        if sizes is None:
            return values
        self.has_row_major |= is_row_major
        self.has_column_major |= not is_row_major
        return self.reshape_values(token, values, sizes, is_row_major)

    def build_array(self, token: Token, values: FloatArray, arguments: dict, _: bool) -> FloatArray:
        return self.reshape_values(token, values, arguments["dim"], is_row_major=False)

    def build_matrix(
        self, token: Token, values: FloatArray, arguments: dict, _: bool
    ) -> FloatArray:
        row_count, column_count, by_row = (
            arguments[key].item() if key in arguments else None for key in ("nrow", "ncol", "byrow")
        )
        row_count = row_count or values.size / (column_count or 1)
        sizes = [row_count, column_count or values.size / row_count]
        return self.reshape_values(token, values, sizes, by_row == 1)

    def repeat_values(
        self, token: Token, values: FloatArray, arguments: dict, _: bool
    ) -> FloatArray:
        if arguments.keys() - {"times", "each"}:
            raise ValueError
        each, times = (int(arguments[k].item()) if k in arguments else 1 for k in ("each", "times"))
        self.reserve_values(values.size * max(each, 1) * max(times, 1), token)
        return np.tile(np.repeat(values, each), times)


# Each supported R function's positional parameters and its implementation.
_FUNCTIONS: dict[str, tuple[tuple[str, ...], Callable[..., FloatArray | None]]] = {
    "structure": ((".Data",), _Converter.build_structure),
    "array": (("data", "dim"), _Converter.build_array),
    "matrix": (("data", "nrow", "ncol", "byrow"), _Converter.build_matrix),
    "rep": (("x", "times"), _Converter.repeat_values),
    "as.integer": (("x",), lambda _, __, values, *___: np.trunc(values).ravel("F")),
    "as.numeric": (("x",), lambda _, __, values, *___: values.ravel("F")),
    **dict.fromkeys(("integer", "numeric", "logical", "character"), (("n",), lambda *_: None)),
}
