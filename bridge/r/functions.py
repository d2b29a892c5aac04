"""Users' R functions, called in this process's shared R session."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bridge.errors import EngineError, InputError
from bridge.r.session import RProcessError, close_shared_session, use_shared_session
from bridge.r.values import parse_value, serialize_value

_SEED_MODULUS = 2**31 - 1


@dataclass(frozen=True)
class CallResult:
    """A call's `value`, or its `error` message, with its warnings and CPU time."""

    value: Any = None
    error: str | None = None
    warnings: tuple[str, ...] = ()
    seconds: float = 0.0


@dataclass(frozen=True)
class RData:
    """A data set in R's serialisation."""

    content: bytes

    @cached_property
    def value(self) -> Any:
        """The data as a data frame, a dict, a list, an array or a scalar."""
        return _call_wrapper("unserialize", self.content).value


@dataclass(frozen=True)
class RFile:
    """A user's R file, with its `text` so that workers need not read it.

    Attributes
    ----------
    arguments
        The names of each function's arguments.
    digest
        Of the code of the file and of its `sourced_paths`, without comments and layout.
    """

    path: str
    text: str
    arguments: Mapping[str, tuple[str, ...]]
    digest: str
    sourced_paths: tuple[str, ...]


@dataclass(frozen=True)
class RFunction:
    file: RFile
    name: str

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.file.arguments[self.name]

    def generate_data(self, seed: int, settings: Mapping[str, Any]) -> CallResult:
        """Return a result whose value is the `RData` and the true values for `settings`."""
        result = self._call("call_user_generator", seed, dict(settings))
        if result.error is not None:
            raise InputError(f"R stopped: {result.error}")
        return replace(result, value=(RData(result.value["data"]), result.value["truth"] or {}))

    def estimate_parameters(self, seed: int, data: RData) -> CallResult:
        return self._call("call_user_estimator", seed, data.content)

    def _call(self, wrapper: str, seed: int, *arguments: Any) -> CallResult:
        file = self.file
        with use_shared_session() as session:
            # Outside the try block, since a session that cannot start is no failure of one call.
            if session.loaded_digests.get(file.path) != file.digest:
                try:
                    digest = load_r_file(Path(file.path), file.text).digest
                except InputError as error:
                    raise EngineError(t"On a worker, {error}") from None
                if digest != file.digest:
                    raise EngineError(
                        f"A file that {file.path} sources differs on a worker, or has changed "
                        "since the run began. Restore it and resume."
                    )
            try:
                return _call_wrapper(
                    wrapper, file.path, self.name, seed % _SEED_MODULUS, *arguments
                )
            except RProcessError:
                close_shared_session()
                return CallResult(error="R's process ended, in a crash or a call of quit().")


def load_r_file(path: Path, text: str) -> RFile:
    """Run `text`, the content of the file at `path`."""
    with use_shared_session() as session:
        result = _call_wrapper("load_user_file", str(path), text)
        if result.error is not None:
            raise InputError(f"{path.name} cannot be run: {result.error}")
        digest = hashlib.sha256("\n".join(result.value["tokens"]).encode()).hexdigest()
        session.loaded_digests[str(path)] = digest
    arguments = {name: tuple(each) for name, each in (result.value["arguments"] or {}).items()}
    return RFile(str(path), text, arguments, digest, tuple(result.value["files"]))


def _call_wrapper(name: str, *arguments: Any) -> CallResult:
    """Call a function of ``user_functions.R``. Of R's errors, only a missing package is raised."""
    request = serialize_value({"name": name, "arguments": dict(enumerate(arguments))})
    with use_shared_session() as session:
        reply, seconds = session.call("answer_user_request", request)
    result = parse_value(reply)
    if package := result.get("missing_package"):
        raise EngineError(
            f'R lacks the package {package}; in R, run install.packages("{package}").'
        )
    return CallResult(result.get("value"), result.get("error"), tuple(result["warnings"]), seconds)
