"""Cells as labels, normalised so that letter case and typography make no difference."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import lru_cache

type Cell = str | float | datetime | tuple[float, str] | None
"""None is an empty cell; a tuple is a number with a label, as in SPSS or for TRUE."""

_INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\xad\u200b\u2060\ufeff\ud800-\udfff]")
_TYPOGRAPHY = str.maketrans("‘’“”–—−", "''\"\"---")
_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "#null!", "missing", ".", "-", "--"}


@lru_cache(maxsize=4096, typed=True)
def format_label(cell: Cell) -> str:
    """Return the text of `cell`, so that 1, 1.0 and " 1" are one label."""
    match cell:
        case None:
            return ""
        case (_, str(name)):
            return format_label(name)
        case datetime():
            return cell.isoformat(" ").removesuffix(" 00:00:00")
        case float():
            return repr(cell).removesuffix(".0")
    text = " ".join(_INVISIBLE.sub("", " ".join(str(cell).split())).split())
    return unicodedata.normalize("NFC", re.sub(r"^(\d+)\.0+$", r"\1", text))


@lru_cache(maxsize=4096, typed=True)
def normalize_label(cell: Cell) -> str:
    """Return a key that ignores the letter case, spacing and typography of `cell`."""
    return unicodedata.normalize("NFKC", format_label(cell)).casefold().translate(_TYPOGRAPHY)


@lru_cache(maxsize=4096, typed=True)
def is_missing(cell: Cell) -> bool:
    if isinstance(cell, tuple):
        return normalize_label(cell) in ("missing", "missing value", "na", "n/a")
    return cell is None or (isinstance(cell, str) and normalize_label(cell) in _MISSING)


def normalize_spelling(cells: Sequence[Cell]) -> tuple[list[str], list[str]]:
    """Return each cell's label in its most frequent spelling, and a note for each change."""
    counts = Counter(map(format_label, cells))
    modal: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        modal.setdefault(normalize_label(text), text)
    spelling = {text: modal[normalize_label(text)] for text in sorted(counts)}
    notes = [f"{old} is read as {new}" for old, new in spelling.items() if old != new]
    return [spelling[format_label(cell)] for cell in cells], notes


def match_labels(query: object, labels: Collection[str]) -> list[str]:
    """Return the `labels` in `query`, a list or comma-separated text; [] if one is unknown."""
    by_key = {normalize_label(text): text for text in labels}
    if not isinstance(query, list | tuple | set):
        query = [query] if normalize_label(str(query)) in by_key else str(query).split(",")
    keys = [normalize_label(str(part)) for part in query]
    return [by_key[key] for key in keys] if by_key.keys() >= set(keys) else []


def build_sort_key(text: str) -> tuple[list[tuple[str, int, str]], str]:
    """Return a natural sort key, which puts Case 2 before Case 10."""
    pieces = re.findall(r"([^0-9]*)0*([0-9]*)", text.casefold())
    return [(letters, len(digits), digits) for letters, digits in pieces], text
