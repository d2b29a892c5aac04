"""Extensions of rdata's parser for the objects in saved fits and workspaces.

rdata fails on raw vectors, package environments, some byte code and long pairlists. They are
skipped or parsed here, following the serialization format in R Internals, section 1.8.
"""

import struct
import warnings
from functools import lru_cache
from typing import Any

from rdata.conversion.to_r import build_r_object
from rdata.parser import RObject, RObjectType
from rdata.parser._ascii import ParserASCII
from rdata.parser._binary import ParserBinary
from rdata.parser._parser import Parser, parse_r_object_info
from rdata.parser._xdr import ParserXDR

from bridge.io import limits

_PAIRLIST_TYPES = {2, 3, 5, 6, 17}
_WEAK_REFERENCE, _RAW, _PACKAGE, _BASE_NAMESPACE, _UNBOUND = 23, 24, 248, 250, 252
_BYTE_CODE, _REPEAT, _DEFINITION = 21, 243, 244
_CALLS, _CALLS_WITH_ATTRIBUTES = {2, 6}, {239, 240}
_HAS_ATTRIBUTES = 1 << 9
_STRING = 9
_unpack_integer = struct.Struct(">i").unpack
_parse_flags = lru_cache(maxsize=256)(parse_r_object_info)
_NULL = build_r_object(RObjectType.NILVALUE)


class ObjectLimitError(Exception):
    """The stream holds more than ``limits.MAX_R_OBJECTS`` objects."""


def parse_stream(format_code: bytes, body: memoryview) -> RObject:
    """Parse the uncompressed `body` that follows the format line: X (XDR), B (native) or A."""
    parser = _PARSERS[format_code](body, expand_altrep=False, altrep_constructor_dict={})
    with warnings.catch_warnings(action="ignore"):
        return parser.parse_all().object


class _ExtendedParser(Parser):
    _pending_flags: int | None = None
    _object_count = 0

    def parse_int(self) -> int:
        flags, self._pending_flags = self._pending_flags, None
        return super().parse_int() if flags is None else flags

    def parse_R_object(
        self,
        reference_list: list[RObject] | None = None,
        bytecode_rep_list: list[RObject | None] | None = None,
        info_int: int | None = None,
    ) -> RObject:
        references = [] if reference_list is None else reference_list
        flags = self.parse_int()
        type_code = flags & 255
        self._object_count += 1
        if self._object_count > limits.MAX_R_OBJECTS:
            raise ObjectLimitError
        if type_code == _STRING and not flags & _HAS_ATTRIBUTES:
            length = self.parse_int()
            return RObject(
                _parse_flags(flags), self.parse_string(length) if length >= 0 else None, None
            )
        if type_code in _PAIRLIST_TYPES:
            return self._parse_pairlist(flags, references)
        if type_code == _RAW:
            self._skip_bytes(self.parse_int())
        elif type_code == _BYTE_CODE:
            self.parse_int()
            self._skip_code(references)
        elif type_code == _PACKAGE:
            self.parse_int()
            self._parse_vector_value(references)
        elif type_code not in (_WEAK_REFERENCE, _BASE_NAMESPACE, _UNBOUND):
            self._pending_flags = flags
            return super().parse_R_object(references)
        if type_code in (_PACKAGE, _WEAK_REFERENCE):
            references.append(_NULL)
        if flags & _HAS_ATTRIBUTES:
            self.parse_R_object(references)
        return _NULL

    def _parse_pairlist(self, flags: int, references: list[RObject]) -> RObject:
        """Parse iteratively, because rdata recurses once per element."""
        cells = []
        while flags & 255 in _PAIRLIST_TYPES:
            info = _parse_flags(flags)
            attributes = self.parse_R_object(references) if info.attributes else None
            tag = self.parse_R_object(references) if info.tag else None
            cells.append((info, self.parse_R_object(references), attributes, tag))
            flags = self.parse_int()
        self._pending_flags = flags
        tail = self.parse_R_object(references)
        for info, head, attributes, tag in reversed(cells):
            tail = RObject(info, (head, tail), attributes, tag)
        return tail

    def _skip_bytes(self, count: int) -> None:
        self.parse_string(count)

    def _skip_code(self, references: list[RObject]) -> None:
        self.parse_R_object(references)
        for _ in range(self.parse_int()):
            type_code = self.parse_int()
            if type_code == _BYTE_CODE:
                self._skip_code(references)
            else:
                self._skip_constant(type_code, references)

    def _skip_constant(self, type_code: int, references: list[RObject]) -> None:
        while type_code in {_DEFINITION, *_CALLS, *_CALLS_WITH_ATTRIBUTES}:
            if type_code == _DEFINITION:
                self.parse_int()
                type_code = self.parse_int()
            if type_code in _CALLS_WITH_ATTRIBUTES:
                self.parse_R_object(references)
            self.parse_R_object(references)
            self._skip_constant(self.parse_int(), references)
            type_code = self.parse_int()
        if type_code == _REPEAT:
            self.parse_int()
        else:
            self.parse_R_object(references)


class _XdrParser(_ExtendedParser, ParserXDR):
    """The big-endian format, which is R's default."""

    def parse_int(self) -> int:
        # Most of a saved fit is such integers, and rdata makes an array of each.
        flags, self._pending_flags = self._pending_flags, None
        return _unpack_integer(self.file.read(4))[0] if flags is None else flags


class _NativeParser(_ExtendedParser, ParserBinary):
    """The format of serialize(xdr = FALSE)."""


class _AsciiParser(_ExtendedParser, ParserASCII):
    """The format of ascii = TRUE, with one line per raw byte."""

    def _skip_bytes(self, count: int) -> None:
        for _ in range(count):
            int(self._readline(), 16)


_PARSERS: dict[bytes, Any] = {b"X": _XdrParser, b"B": _NativeParser, b"A": _AsciiParser}
