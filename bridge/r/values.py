"""Users' data in R's binary serialisation, version 2, with arrays indexed alike in both languages.

The format is in R Internals, section 1.8. Each call of a user's function sends and receives one
value, so this handles only plain data: rpy2 and rdata would take a millisecond for each call.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bridge.data.study import Study
from bridge.errors import InputError

_SYMBOL, _PAIRLIST, _CHARACTERS, _LOGICAL, _INTEGER, _DOUBLE = 1, 2, 9, 10, 13, 14
_STRINGS, _LIST, _RAW, _NULL, _REFERENCE = 16, 19, 24, 254, 255
_IS_OBJECT, _HAS_ATTRIBUTES, _HAS_TAG, _IS_UTF8 = 1 << 8, 1 << 9, 1 << 10, 1 << 15
_NA_INTEGER = -(2**31)
# The format's version, the writer's version of R, and the least version that can read it.
_HEADER = b"B\n" + struct.pack("=3i", 2, 0x040000, 0x020300)
_INT32 = struct.Struct("=i")


def serialize_value(value: Any) -> bytes:
    """Return what R's ``unserialize`` reads as `value`. A `Study` becomes its table."""
    return _HEADER + _pack_value(value)


def parse_value(content: bytes) -> Any:
    """Return the Python equivalent of a serialised result of ``as_plain_data`` in R.

    A named list becomes a dict, and a vector of length 1 a scalar unless it is a frame's column.
    """
    return _Parser(content, len(_HEADER)).read_value()


def _pack_value(value: Any) -> bytes:
    match value:
        case None:
            return _INT32.pack(_NULL)
        case str():
            return _pack_vector(_STRINGS, 1, _pack_text(value))
        case bytes():
            return _pack_vector(_RAW, len(value), value)
        case Study():
            return _pack_value(value.table)
        case pd.DataFrame() | Mapping():
            items = [(str(name), _pack_value(item)) for name, item in value.items()]
            attributes = {"names": _pack_strings([name for name, _ in items])}
            if isinstance(value, pd.DataFrame):
                attributes["class"] = _pack_value("data.frame")
                attributes["row.names"] = _pack_integers([_NA_INTEGER, -len(value)])  # 1:n
            return _pack_vector(_LIST, len(items), b"".join(item for _, item in items), attributes)
        case pd.Series() | pd.Index() | pd.Categorical() if value.dtype.name == "category":
            categorical = pd.Categorical(value)
            codes = categorical.codes.astype(np.int32)
            attributes = {"levels": _pack_strings(list(categorical.categories))}
            attributes["class"] = _pack_value("factor")
            return _pack_integers(np.where(codes < 0, _NA_INTEGER, codes + 1), attributes)
        case list() | tuple() if not _are_scalars_of_one_kind(value):
            return _pack_vector(_LIST, len(value), b"".join(map(_pack_value, value)))
        case int() | float() | list() | tuple() | range():
            return _pack_array(np.asarray(value))
        case _ if hasattr(value, "__array__"):
            return _pack_array(np.asarray(value))
    raise InputError(
        f"the data hold a {type(value).__name__}, which cannot be passed to R. Return a data "
        "frame, a Study, or a dict of numbers, texts and arrays"
    )


def _are_scalars_of_one_kind(items: list[Any] | tuple[Any, ...]) -> bool:
    return all(map(np.isscalar, items)) and len({isinstance(item, str) for item in items}) == 1


def _pack_array(array: np.ndarray) -> bytes:
    attributes = {"dim": _pack_integers(array.shape)} if array.ndim > 1 else {}
    # Integers become doubles, which are what a number typed in R is, and which do not overflow.
    if array.dtype.kind in "iuf":
        return _pack_vector(_DOUBLE, array.size, array.astype(float).tobytes("F"), attributes)
    if array.dtype.kind == "b":
        return _pack_vector(_LOGICAL, array.size, array.astype(np.int32).tobytes("F"), attributes)
    return _pack_strings(array.ravel("F").tolist(), attributes)


def _pack_integers(values: Any, attributes: Mapping[str, bytes] | None = None) -> bytes:
    return _pack_vector(_INTEGER, len(values), np.asarray(values, np.int32).tobytes(), attributes)


def _pack_strings(values: list[Any], attributes: Mapping[str, bytes] | None = None) -> bytes:
    return _pack_vector(_STRINGS, len(values), b"".join(map(_pack_text, values)), attributes)


def _pack_text(value: Any) -> bytes:
    if not isinstance(value, str) and pd.isna(value) is True:
        return struct.pack("=2i", _CHARACTERS, -1)
    encoded = str(value).encode(errors="replace")
    return struct.pack("=2i", _CHARACTERS | _IS_UTF8, len(encoded)) + encoded


def _pack_vector(
    type_code: int, length: int, elements: bytes, attributes: Mapping[str, bytes] | None = None
) -> bytes:
    if not attributes:
        return struct.pack("=2i", type_code, length) + elements
    flags = type_code | _HAS_ATTRIBUTES | _IS_OBJECT * ("class" in attributes)
    cell = struct.pack("=2i", _PAIRLIST | _HAS_TAG, _SYMBOL)
    cells = b"".join(cell + _pack_text(name) + value for name, value in attributes.items())
    return struct.pack("=2i", flags, length) + elements + cells + _INT32.pack(_NULL)


@dataclass
class _Parser:
    content: bytes
    offset: int
    symbols: list[str] = field(default_factory=list)

    def read_value(self) -> Any:
        return _unwrap_scalar(self._read_object())

    def _read_object(self) -> Any:
        flags = self._read_integer()
        if (type_code := flags & 255) == _NULL:
            return None
        length = self._read_integer()
        elements: Any
        if type_code == _RAW:
            elements = self._read_bytes(length)
        elif type_code == _LIST:
            elements = [self._read_object() for _ in range(length)]
        elif type_code == _STRINGS:
            elements = np.array([self._read_text() for _ in range(length)], dtype=object)
        else:
            elements = self._read_numbers(type_code, length)
        if not flags & _HAS_ATTRIBUTES:
            return list(map(_unwrap_scalar, elements)) if type_code == _LIST else elements
        attributes = self._read_attributes()
        if "levels" in attributes:
            codes = np.nan_to_num(elements).astype(np.int64) - 1
            return pd.Categorical.from_codes(codes, attributes["levels"])
        if "dim" in attributes:
            return elements.reshape(attributes["dim"], order="F")
        if "class" in attributes:
            return pd.DataFrame(dict(zip(attributes["names"], elements, strict=True)))
        return dict(zip(attributes["names"], map(_unwrap_scalar, elements), strict=True))

    def _read_numbers(self, type_code: int, length: int) -> np.ndarray:
        if type_code == _DOUBLE:
            numbers = np.frombuffer(self._read_bytes(8 * length), float)
            # R's NA is a signalling NaN, on which NumPy's arithmetic would warn.
            return np.where(np.isnan(numbers), np.nan, numbers)
        integers = np.frombuffer(self._read_bytes(4 * length), np.int32)
        if (is_missing := integers == _NA_INTEGER).any():
            return np.where(is_missing, np.nan, integers)
        return integers.astype(bool if type_code == _LOGICAL else np.int64)

    def _read_attributes(self) -> dict[str, Any]:
        attributes = {}
        while self._read_integer() & 255 == _PAIRLIST:
            tag = self._read_integer()
            if tag & 255 != _REFERENCE:
                self.symbols.append(self._read_text() or "")
            name = self.symbols[(tag >> 8) - 1 if tag & 255 == _REFERENCE else -1]
            attributes[name] = self._read_object()
        return attributes

    def _read_text(self) -> str | None:
        _flags, length = self._read_integer(), self._read_integer()
        return None if length < 0 else self._read_bytes(length).decode(errors="replace")

    def _read_integer(self) -> int:
        self.offset += 4
        return _INT32.unpack_from(self.content, self.offset - 4)[0]

    def _read_bytes(self, count: int) -> bytes:
        self.offset += count
        return self.content[self.offset - count : self.offset]


def _unwrap_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.ndarray) and value.shape == (1,) else value
