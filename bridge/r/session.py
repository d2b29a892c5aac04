"""R in a child process, where it can neither crash a run nor intercept Ctrl-C."""

import atexit
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bridge.errors import EngineError
from bridge.posterior.draws import Draws
from bridge.processes import spawn_connected_child
from bridge.r.embedded import RWarning
from bridge.r.installation import build_r_environment, find_r_home, read_r_version, require_r_home

R_PACKAGES = ("coda", "rjags", "posterior", "nlme")
# rpy2 starts R three times, and R spends most of each start attaching its default packages.
_FAST_START_VARIABLES = {"R_DEFAULT_PACKAGES": "utils", "R_ENABLE_JIT": "0"}
_shared_session_stack = ExitStack()
_shared_session_lock = threading.RLock()


class RProcessError(EngineError):
    """The R process has ended."""


class RSession:
    """A connection to the R process, or the error that kept it from starting.

    `loaded_digests` identifies, by path, the code of the users' files that it has run.
    """

    def __init__(self, worker: Connection | EngineError, log_path: Path | None = None) -> None:
        self._worker, self._log_path = worker, log_path
        self.loaded_digests: dict[str, str] = {}

    def call(self, function: str, *arguments: Any) -> Any:
        """Call `function`, with the conversions of `convert_to_r` and `convert_to_python`."""
        if isinstance(self._worker, EngineError):
            raise self._worker
        warning_messages = []
        try:
            self._worker.send((function, arguments))
            while (response := self._worker.recv())[0] == "warning":
                warning_messages.append(response[1])
        except EOFError, OSError:
            log = self._log_path.read_text("utf-8", "replace").strip() if self._log_path else ""
            cause = f" ({log.splitlines()[-1]})" if log else ""
            raise RProcessError(f"R's process died{cause}; `scedbridge doctor` checks R.") from None
        for message in warning_messages:
            warnings.warn(message, RWarning, stacklevel=2)
        if response[0] == "failed":
            raise EngineError(response[1])
        return response[1]


@contextmanager
def open_r_session(*packages: str) -> Iterator[RSession]:
    """Start R and load `packages` in the background. The first call reports a missing R."""
    with ExitStack() as stack:
        try:
            session = _spawn_worker(stack, packages)
        except EngineError as error:
            session = RSession(error)
        yield session


@contextmanager
def use_shared_session() -> Iterator[RSession]:
    """Lock and yield this process's session, which stays open since R takes a second to start."""
    with _shared_session_lock:
        yield _open_shared_session()


@atexit.register
def close_shared_session() -> None:
    with _shared_session_lock:
        _shared_session_stack.close()
        _open_shared_session.cache_clear()


@cache
def _open_shared_session() -> RSession:
    return _shared_session_stack.enter_context(open_r_session())


def choose_process_count(draws: Draws) -> int:
    """Return the number of processes for R to fork. For few draws, forking is slower."""
    return min(os.cpu_count() or 1, 4) if draws.values.size > 120_000 else 1


def _spawn_worker(stack: ExitStack, packages: tuple[str, ...]) -> RSession:
    variables = build_r_environment(require_r_home()) | _FAST_START_VARIABLES
    # Also the working directory: R would run the .Rprofile of an untrusted run directory.
    variables["TMPDIR"] = cwd = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
    with (log_path := Path(cwd, "log")).open("wb") as log:
        worker = spawn_connected_child(
            stack, "bridge.r.worker", cwd, *packages, variables=variables, log=log, cwd=cwd
        )
    return RSession(worker, log_path)


@dataclass(frozen=True)
class RStatus:
    """The state of the R installation. Each error gives its cause and remedy.

    `error_message` is None if R starts. `jags_version` is that of the JAGS linked to rjags.
    """

    home: Path | None
    version: str | None
    error_message: str | None = None
    package_versions: Mapping[str, str] = field(default_factory=dict)
    package_errors: Mapping[str, str] = field(default_factory=dict)
    jags_version: str | None = None

    def has_package(self, package: str) -> bool:
        return package in self.package_versions


def get_r_status(packages: tuple[str, ...] = R_PACKAGES) -> RStatus:
    """Start R and load each of `packages`, which is the only reliable test."""
    home, versions, errors = find_r_home(), {}, {}
    with open_r_session() as session:
        try:
            r_version = session.call("load_package", "base")[0]
        except EngineError as error:
            return RStatus(home, read_r_version(home) if home else None, str(error))
        for package in packages:
            try:
                versions[package] = session.call("load_package", package)[0]
            except EngineError as error:
                errors[package] = " ".join(str(error).split())
        jags_version = session.call("get_jags_version")[0] if "rjags" in versions else None
    return RStatus(home, r_version, None, versions, errors, jags_version)
