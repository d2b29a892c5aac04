"""The text of a BlackBox compound document (.odc), with its folds opened.

A document is a tree of stores. Each has a type, a length, and the offsets of its first child and
its next sibling, so stores of unknown types can be walked. Text stores list pieces, which are
runs of characters or embedded views; a fold is a pair of views, the first holding hidden text.
"""

import struct
from dataclasses import dataclass, field

from bridge.bugs.limits import MAX_NESTING
from bridge.errors import InputError

MAGIC = b"CDOo"

_NIL, _LINK, _STORE, _ELEMENT, _NEW_LINK = range(0x80, 0x85)
_NEW_BASE, _NEW_EXTENSION, _OLD_TYPE = range(0xF0, 0xF3)
_TEXT, _FOLD = b"TextModels.StdModel", b"StdFolds.Fold"
_VERSION_BYTES = 6
_MAX_ATTRIBUTES = 32
_END_OF_PIECES = 0xFF
# Line and paragraph ends, and BlackBox's own spaces and hyphens.
_CHARACTERS = str.maketrans("\r\x0e\x8f\x90\x91", "\n\n --", "\x00\x8b\xad")


@dataclass(frozen=True)
class _OdcStore:
    type_name: bytes
    text: str | None
    end: int
    sibling: int


@dataclass
class _StoreReader:
    content: bytes
    types: list[bytes] = field(default_factory=list)

    def read_integers(self, offset: int, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}i", self.content, offset)

    def read_store(self, offset: int, depth: int = 0) -> _OdcStore:
        tag = self.content[offset]
        if tag in (_NIL, _LINK, _NEW_LINK):
            end = offset + (9 if tag == _NIL else 13)
            comment, distance = self.read_integers(end - 8, 2)
            return _OdcStore(b"", None, end, end + distance if distance > 0 or comment % 2 else 0)
        if tag not in (_STORE, _ELEMENT) or depth > MAX_NESTING:
            raise ValueError
        type_name, offset = self.read_type_name(offset + 1)
        _, sibling, child, length = self.read_integers(offset, 4)
        start, end = offset + 16, offset + 16 + length
        if not start <= end <= len(self.content):
            raise ValueError
        if type_name == _TEXT:
            text: str | None = self.read_text(start + _VERSION_BYTES, end, depth)
        else:
            text = self.read_children(offset + 12 + child if child > 0 else 0, start, end, depth)
        return _OdcStore(type_name, text, end, offset + 8 + sibling if sibling > 0 else 0)

    def read_type_name(self, offset: int) -> tuple[bytes, int]:
        """Return a type's name and end offset. Only its first occurrence is named in full."""
        first_index = len(self.types)
        while (tag := self.content[offset]) in (_NEW_EXTENSION, _NEW_BASE):
            end = self.content.index(0, offset)
            self.types.append(self.content[offset + 1 : end].removesuffix(b"Desc").rstrip(b"^"))
            offset = end + 1
            if tag == _NEW_BASE:
                return self.types[first_index], offset
        if tag != _OLD_TYPE:
            raise ValueError
        (type_index,) = self.read_integers(offset + 1, 1)
        return self.types[first_index if len(self.types) > first_index else type_index], offset + 5

    def read_children(self, offset: int, start: int, end: int, depth: int) -> str | None:
        texts = []
        while offset:
            if not start <= offset < end or (child := self.read_store(offset, depth + 1)).end > end:
                raise ValueError
            if child.text is not None:
                texts.append(child.text)
            offset, start = child.sibling, child.end
        return "\n".join(texts) if texts else None

    def read_text(self, offset: int, end: int, depth: int) -> str:
        cursor = offset + 4 + self.read_integers(offset, 1)[0]
        offset += 4
        attribute_count = 0
        # The text so far, then for each open fold its hidden text and its visible text so far.
        folds: list[tuple[str, list[str]]] = [("", [])]
        while (attribute := self.content[offset]) != _END_OF_PIECES:
            offset += 1
            if attribute == attribute_count:
                offset = self.read_store(offset, depth + 1).end
                attribute_count = min(attribute_count + 1, _MAX_ATTRIBUTES)
            (length,), offset = self.read_integers(offset, 1), offset + 4
            size = abs(length) or 1
            if not offset < cursor <= end - size:
                raise ValueError
            if length:
                piece = self.content[cursor : cursor + size]
                text = piece.decode("latin-1" if length > 0 else "utf-16-le", "replace")
                folds[-1][1].append(text.translate(_CHARACTERS))
            else:
                view = self.read_store(offset + 8, depth + 1)
                offset = view.end
                _add_view(view, folds)
            cursor += size
        return "".join(hidden + "".join(visible) for hidden, visible in folds)


def _add_view(view: _OdcStore, folds: list[tuple[str, list[str]]]) -> None:
    if view.type_name != _FOLD:
        folds[-1][1].append(" " if view.text is None else f"\n{view.text}\n")
    elif view.text is not None:
        if len(folds) > MAX_NESTING:
            raise ValueError
        folds.append((view.text, []))
    elif len(folds) > 1:
        # Whether the fold was saved expanded or collapsed, its longer text is the content.
        hidden, visible = folds.pop()
        label, content = sorted([hidden, "".join(visible)], key=len)
        heading = " ".join(label.split())
        folds[-1][1].append(f"\n# {heading}\n{content}\n")


def extract_odc_text(content: bytes, source: str) -> str:
    try:
        return _StoreReader(content).read_store(len(MAGIC) + 4).text or ""
    except ValueError, IndexError, struct.error:
        raise InputError(
            f"{source} is a damaged .odc document, or is nested more than {MAX_NESTING} deep. "
            "Copy it again, or open it in BUGS and save it as plain text."
        ) from None
