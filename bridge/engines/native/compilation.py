"""The Numba decorators of this package, and their cache."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from numba import njit
from numba.core.caching import FunctionCache

SECONDS_PER_CALL = 0.1
"""The target duration of a compiled call, which can neither report progress nor be interrupted."""

# No compiled function allocates, so reference counting (_nrt) is off. fastmath keeps NaN and
# infinity, by which invalid proposals are rejected.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
    "_nrt": False,
}
_INTERNAL_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_SOURCE_PATHS = sorted(Path(__file__).parent.glob("*.py"))
_SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCE_PATHS))).hexdigest()[:12]


class _StandaloneCache(FunctionCache):
    """Loads code that needs no Numba runtime, without 0.3 s of imports that only compiling uses."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return self._load_overload(sig, target_context)


def jit_entry[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, and cache it on disk if possible."""
    # Numba invalidates its cache when the function's file changes, but not its callees' files.
    function.__qualname__ += f"_{_SOURCE_HASH}"
    dispatcher = njit(nogil=True, **_OPTIONS)(function)
    # RuntimeError: neither the package's directory nor the user's cache is writable.
    with suppress(RuntimeError):
        dispatcher._cache = _StandaloneCache(function)
    return cast(F, dispatcher)


def jit_internal[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls.

    The process that compiles it runs this copy, and later ones run the copy that was optimised
    again within its cached entry point. If LLVM fuses other multiplications and additions in the
    second copy, a seed's draws differ in their last bits; `jit_inline` leaves only one copy.
    """
    return cast(F, njit(**_INTERNAL_OPTIONS)(function))


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Compile an internal function whose call overhead would match its work."""
    return cast(F, njit(forceinline=True, **_INTERNAL_OPTIONS)(function))
