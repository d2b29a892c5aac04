"""Child processes that exit when their parent does, even if it is killed.

They are plain programs, because multiprocessing reruns a script that has no ``__main__`` guard.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from bridge.errors import EngineError

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


def build_child_environment() -> dict[str, str]:
    """Return this process's environment and import path, with one thread per numerical library."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return os.environ | dict.fromkeys(_THREAD_LIMITS, "1") | {"PYTHONPATH": path}


def spawn_child(
    module: str,
    *arguments: str,
    variables: Mapping[str, str] | None = None,
    log: IO[bytes] | None = None,
    pass_fds: tuple[int, ...] = (),
    cwd: str | None = None,
) -> subprocess.Popen[bytes]:
    """Run `module`, which must call `exit_with_parent`. Ctrl-C reaches only this process."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        pass_fds=pass_fds,
        cwd=cwd,
        env=build_child_environment() | dict(variables or {}),
        process_group=0,
    )


def spawn_connected_child(
    stack: ExitStack, module: str, *arguments: str, **options: Any
) -> Connection:
    """Return a pipe to a `spawn_child(**options)` that is killed when `stack` closes.

    The child's first argument is the file descriptor of its end.
    """
    parent_end, child_end = Pipe()
    stack.enter_context(parent_end)
    with child_end:
        fd = child_end.fileno()
        child = spawn_child(module, str(fd), *arguments, pass_fds=(fd,), **options)
    stack.callback(kill_child, child)
    return parent_end


def serve_requests(handle_request: Callable[..., Any], out_of_memory_message: str) -> None:
    """Answer the parent's requests until the pipe closes, in a child of `spawn_connected_child`.

    A request is a tuple, and calls ``handle_request(send, *request)``. The reply is
    ``("done", result)`` or ``("failed", message)``. The handler may `send` other
    ``(kind, content)`` events before it.
    """
    with Connection(int(sys.argv[1])) as parent, suppress(EOFError, ConnectionError):
        while True:
            try:
                parent.send(("done", handle_request(parent.send, *parent.recv())))
            except (EngineError, OSError) as error:
                parent.send(("failed", str(error)))
            except MemoryError:
                parent.send(("failed", out_of_memory_message))
                return  # Part of the request may still be in the pipe.


def kill_child(child: subprocess.Popen[bytes]) -> None:
    """Kill the process group of `child`, and wait for it."""
    # Once a child has been waited for, its PID may be reused.
    if child.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    with child:
        pass


def exit_with_parent(cleanup: Callable[[], None] = lambda: None) -> None:
    """Call `cleanup` and exit when standard input closes, as it does if the parent dies."""

    def wait_for_parent() -> None:
        os.read(0, 1)
        cleanup()
        os.killpg(0, signal.SIGKILL)

    # The parent reports a child's death, so an interrupt needs no traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=wait_for_parent, daemon=True).start()
