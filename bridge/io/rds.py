"""Read R's serialization format (.rds, .RData) without R. Nothing in a file is evaluated."""

import bz2
import gzip
import io
import lzma
import re
from compression import zstd
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bridge.arrays import FloatArray
from bridge.errors import InputError
from bridge.io import limits

R_SUFFIXES = (".rds", ".rdata", ".rda")

_CODECS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip,
    b"BZh": bz2,
    b"\xfd7zXZ": lzma,
    b"\x28\xb5\x2f\xfd": zstd,
}
_HEADER = re.compile(
    rb"(?:RD[XAB][23]\r?\n)?(?:(X)\n(?=\0)|(A)\r?\n(?=[23]\r?\n\d{6}\r?\n)|(B)\n(?=[\0\2\3]))"
)
_LATIN1_FLAG = 1 << 2


def has_r_signature(content: bytes) -> bool:
    """Return whether `content` starts as serialized R data or a compressed stream does."""
    return content.startswith(tuple(_CODECS)) or bool(_HEADER.match(content))


def split_object_name(path: Path) -> tuple[Path, str | None]:
    """Split ``work.RData:fit`` into the file and the object name, None for a plain path."""
    file_name, _, object_name = str(path).rpartition(":")
    if not path.exists() and Path(file_name).is_file():
        return Path(file_name), object_name
    return path, None


def parse_rds(content: bytes, source: str) -> RValue:
    """Return the serialized object; for an .RData file, a pairlist of the objects by name."""
    from bridge.io.rds_parser import ObjectLimitError, parse_stream  # rdata imports xarray.

    try:
        content = _decompress_content(content, source)
        if not (header := _HEADER.match(content)):
            raise InputError(
                f"{source} cannot be read as an R object. If it is a compressed text file, "
                "unpack it; otherwise save it again with saveRDS."
            )
        format_code = header[header.lastindex or 0]
        return RValue(parse_stream(format_code, memoryview(content)[header.end() :]))
    except InputError:
        raise
    except ObjectLimitError:
        raise InputError(
            f"{source} holds more than the limit of {limits.MAX_R_OBJECTS:,} R objects. In R, save "
            'only the object that you need, with saveRDS(x, "x.rds").'
        ) from None
    except Exception:  # rdata and the codecs raise arbitrary exception types on corrupt input.
        raise InputError(
            f"{source} is cut short, damaged or nested too deeply to be read. In R, save only the "
            'object that you need, with saveRDS(x, "x.rds").'
        ) from None


def _decompress_content(content: bytes, source: str) -> bytes:
    codec = next((codec for magic, codec in _CODECS.items() if content.startswith(magic)), None)
    if codec is None:
        return content
    output = io.BytesIO()
    with codec.open(io.BytesIO(content)) as stream:
        while chunk := stream.read(2**24):
            output.write(chunk)
            if output.tell() > limits.MAX_R_BYTES:
                raise InputError(
                    f"{source} unpacks to more than the limit of {limits.MAX_R_BYTES / 1e9:g} GB. "
                    "In R, save only the object that you need."
                )
    return output.getvalue()


@dataclass(frozen=True, eq=False)
class RValue:
    """A lazy view of an rdata ``RObject``. An absent or mistyped part is empty, like R's NULL."""

    node: Any = None

    @cached_property
    def type_name(self) -> str:
        """The SEXP type in rdata's spelling: REAL, INT, LGL, STR, VEC (list), LIST (pairlist)."""
        if self._altrep_class == "deferred_string":
            return "STR"
        if self._is_sequence:
            return "REAL"
        return self._node_type if self._unwrapped is self else self._unwrapped.type_name

    @property
    def is_numeric(self) -> bool:
        """Whether `numbers` applies. It does for logicals and factors too."""
        return self.type_name in ("REAL", "INT", "LGL")

    @cached_property
    def attributes(self) -> dict[str, RValue]:
        if self._node_type == "ALTREP":
            return dict(RValue(self.node.value[2]).items)
        return dict(RValue(self.node and self.node.attributes).items)

    def get_attribute(self, name: str) -> RValue:
        return self.attributes.get(name, RValue())

    @cached_property
    def classes(self) -> list[str]:
        return self.attributes["class"].strings if "class" in self.attributes else []

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(size) for size in self.get_attribute("dim").numbers)

    @property
    def length(self) -> int:
        """The element count of a numeric vector, obtained without expanding a sequence."""
        if self._unwrapped is not self:
            return self._unwrapped.length
        if self._is_sequence:
            return int(RValue(self.node.value[1]).numbers[0])
        return len(self.node.value) if self.is_numeric else 0

    @cached_property
    def items(self) -> list[tuple[str, RValue]]:
        """The elements of a list or pairlist. An unnamed element gets its 1-based index as name."""
        if self._unwrapped._node_type == "VEC":
            names = dict(enumerate(self.get_attribute("names").strings))
            elements = enumerate(self._unwrapped.node.value)
            return [(names.get(k) or str(k + 1), RValue(element)) for k, element in elements]
        items, cell = [], self
        while cell._node_type == "LIST":
            items.append((RValue(cell.node.tag)._symbol_name, RValue(cell.node.value[0])))
            cell = RValue(cell.node.value[1])
        return items

    def __getitem__(self, name: str) -> RValue:
        return dict(self.items).get(name, RValue())

    @property
    def numbers(self) -> FloatArray:
        """The elements in R's order, with NaN for NA and a factor's 1-based codes."""
        if self._is_sequence:
            count, first, step = RValue(self.node.value[1]).numbers
            # 1:1e9 is serialized in a few bytes, and no reader accepts that many values.
            return first + step * np.arange(count if count <= limits.MAX_VALUES else 0)
        if self._unwrapped is not self:
            numbers = self._unwrapped.numbers
        elif self.is_numeric:
            numbers = np.ma.filled(self.node.value.astype(np.float64, copy=False), np.nan)
        else:
            return np.empty(0)
        if "integer64" in self.classes:  # bit64 stores an int64 in the bits of each double.
            integers = numbers.view(np.int64)
            return np.where(integers == np.iinfo(np.int64).min, np.nan, integers)
        return numbers

    @property
    def labels(self) -> list[str | None]:
        """The elements of a character vector or factor, with None for NA."""
        if "factor" in self.classes:
            levels = dict(enumerate(self.get_attribute("levels").labels, 1))
            return [levels.get(code) for code in self.numbers.tolist()]
        if self._altrep_class == "deferred_string":
            numbers = RValue(self.node.value[1].value[0]).numbers.tolist()
            return [f"{number:.15g}" if number == number else None for number in numbers]
        if self._unwrapped is not self:
            return self._unwrapped.labels
        return list(map(_decode_string, self.node.value)) if self._node_type == "STR" else []

    @property
    def strings(self) -> list[str]:
        """The elements of a character vector, with "NA" for NA."""
        return ["NA" if label is None else label for label in self.labels]

    @property
    def _node_type(self) -> str:
        return self.node.info.type.name if self.node else "NILVALUE"

    @property
    def _symbol_name(self) -> str:
        symbol = RValue(self.node and (self.node.referenced_object or self.node))
        return _decode_string(symbol.node.value) or "" if symbol._node_type == "SYM" else ""

    @cached_property
    def _altrep_class(self) -> str:
        is_altrep = self._node_type == "ALTREP"
        return RValue(self.node.value[0].value[0])._symbol_name if is_altrep else ""

    @property
    def _is_sequence(self) -> bool:
        return self._altrep_class.startswith("compact_")

    @cached_property
    def _unwrapped(self) -> RValue:
        """The vector inside the ALTREP wrapper with which R sets attributes without a copy."""
        is_wrapper = self._altrep_class.startswith("wrap_")
        return RValue(self.node.value[1].value[0]) if is_wrapper else self


def _decode_string(node: Any) -> str | None:
    encoding = "cp1252" if node.info.gp & _LATIN1_FLAG else "utf-8"
    return None if node.value is None else node.value.decode(encoding, "replace")
