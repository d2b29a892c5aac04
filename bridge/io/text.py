"""Read users' files as bytes or text, and locate syntax errors in them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.errors import InputError

if TYPE_CHECKING:
    from lark import UnexpectedInput

MAX_BYTES = 200_000_000


def read_bytes(path: str | Path, max_bytes: int = MAX_BYTES) -> bytes:
    try:
        with Path(path).open("rb") as file:
            is_too_large = os.fstat(file.fileno()).st_size > max_bytes
            content = b"" if is_too_large else file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    if is_too_large or len(content) > max_bytes:
        limit = f"{max_bytes / 1e6:g} MB"
        raise InputError(f"{path} is larger than the limit of {limit}. Save only what you need.")
    return content


def read_text(path: str | Path, max_bytes: int = MAX_BYTES) -> str:
    """Decode a file in UTF-8, UTF-16 or Windows-1252, and end its lines with ``\\n``."""
    from charset_normalizer import from_bytes

    matches = from_bytes(
        read_bytes(path, max_bytes),
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        threshold=float("inf"),  # The library's noise score is for prose, and rejects tables.
        preemptive_behaviour=False,
    )
    # Nearly any bytes are valid Windows-1252, so it is the fallback.
    match = min(matches, key=lambda each: each.encoding == "cp1252", default=None)
    if match is None or "\0" in str(match):
        raise InputError(f"{path} is not a text file that can be read. Save it as UTF-8 text.")
    return str(match).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def build_syntax_error(error: UnexpectedInput, text: str, source: str, remedy: str) -> InputError:
    """Name the line and the unexpected token, and show the surrounding `text`."""
    token = getattr(error, "token", None)
    unexpected = repr(str(token if token is not None else getattr(error, "char", ""))[:30])
    if token is not None and token.type == "$END":
        unexpected = "the end of the text"
    location, context = f"{source}, line {error.line}", error.get_context(text, 50).rstrip("\n")
    return InputError(f"{location}: {unexpected} was not expected. {remedy}\n{context}")
