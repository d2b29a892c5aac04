"""The R process: ``python -m bridge.r.worker FD TEMPORARY_DIRECTORY [PACKAGE...]``."""

import shutil
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from bridge.errors import EngineError
from bridge.processes import exit_with_parent, serve_requests
from bridge.r.embedded import RWarning, _start_r, call_r_function, convert_to_python


def _call_function(send: Callable[[object], None], name: str, arguments: tuple[Any, ...]) -> Any:
    """Call the R function `name`, and `send` each of its warnings to the parent."""
    if name == "answer_user_request":
        return _answer_user_request(*arguments)
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return convert_to_python(call_r_function(name, *arguments))
        finally:
            for warning in caught:
                if warning.category is RWarning:
                    send(("warning", str(warning.message)))


def _answer_user_request(request: bytes) -> tuple[bytes, float]:
    """Return the serialised reply of the R function of this name, and its CPU time."""
    r, scripts = _start_r()
    r_request = r.ByteSexpVector.from_memoryview(memoryview(request))
    start_time = time.process_time()
    reply = scripts["answer_user_request"](r_request)
    return np.asarray(reply, np.uint8).tobytes(), time.process_time() - start_time


if __name__ == "__main__":
    exit_with_parent(lambda: shutil.rmtree(sys.argv[2], ignore_errors=True))
    for package in sys.argv[3:]:
        # The error recurs, and is reported, when a request needs the package.
        with suppress(EngineError):
            _call_function(lambda _: None, "load_package", (package,))
    serve_requests(_call_function, "R ran out of memory. Use fewer parameters or draws.")
