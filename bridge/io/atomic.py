"""Write output files and directories atomically and under a lock, never replacing an input."""

import errno
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from bridge.errors import BridgeError, InputError, Option

MANIFEST_NAME = ".scedbridge"
"""Lists what scedbridge put in a directory, which is all that overwriting may remove."""

_WORKSPACE = ".scedbridge-work"
_STAGING, _COMMITTED, _REPLACED = "new", "whole", "old"
_IGNORED_NAMES = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found", _WORKSPACE}
_DISK_FULL_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_OUT = Option("out")
_SYNC_THREAD_COUNT = 16


def build_default_directory(stem: str) -> Path:
    """Return a path under runs/ that is unique even among runs started in the same second."""
    name = re.sub(r"[^\w-]+", "-", stem).strip("-")[:50] or "run"
    return Path("runs") / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"


def list_entries(directory: Path) -> list[Path]:
    """List `directory`, without system files and the workspace of an unfinished run."""
    return [path for path in directory.iterdir() if path.name not in _IGNORED_NAMES]


def has_visible_entries(directory: Path) -> bool:
    """Return whether `directory` exists and has an entry that is neither hidden nor ignored."""
    return directory.is_dir() and any(path.name[0] != "." for path in list_entries(directory))


def check_inputs_preserved(outputs: Iterable[Path], inputs: Iterable[object]) -> None:
    """Raise InputError if removing or replacing `outputs` would affect one of `inputs`.

    Files are compared by device and inode, so links, mounts and letter case make no difference.

    Parameters
    ----------
    outputs
        Files and directory trees that the caller may remove or replace. They need not exist.
    inputs
        The paths that the caller reads. In-memory values among them are ignored.
    """
    protected = {
        file_id: source
        for source in inputs
        if isinstance(source, str | os.PathLike)
        for file_id in _get_file_ids(os.path.expanduser(source))  # noqa: PTH111
    }
    for output in outputs:
        for path in chain([output], output.rglob("*")):
            for file_id in protected.keys() & _get_file_ids(path):
                raise InputError(
                    t"Writing {output} would remove or replace the input {protected[file_id]}. "
                    t"Choose another output path ({_OUT})."
                )


def _get_file_ids(path: str | Path) -> set[tuple[int, int]]:
    """Return the device and inode of `path` and, for a symbolic link, also of its target."""
    file_ids = set()
    for get_status in (os.lstat, os.stat):
        with suppress(OSError, ValueError):
            status = get_status(path)
            file_ids.add((status.st_dev, status.st_ino))
    return file_ids


@contextmanager
def acquire_output_lock(
    lock_path: Path, out: str | Path, *, outputs: Iterable[Path], inputs: Iterable[object]
) -> Iterator[None]:
    """Hold the exclusive lock on the output `out`, which the system releases if the process dies.

    The parent directories of `lock_path` are created. See `check_inputs_preserved` for `outputs`
    and `inputs`, which are checked first.
    """
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        try:
            check_inputs_preserved(outputs, inputs)
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock_path, blocking=False))
        except Timeout:
            message = t"Another run is writing {out}. Wait for it or choose another {_OUT}."
            raise InputError(message) from None
        except OSError as error:
            message = t"{out} cannot be written: {error.strerror}. Choose another {_OUT}."
            raise InputError(message) from None
        yield


@contextmanager
def create_atomic_file(path: Path, *, inputs: Iterable[object]) -> Iterator[Path]:
    """Yield a temporary ``.*.partial`` path, which replaces `path` if the block succeeds.

    The parent directories are created. See `check_inputs_preserved` for `inputs`.
    """
    check_inputs_preserved([path], inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield temporary_path
        _sync_file(temporary_path)
        temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@dataclass(frozen=True)
class AtomicDirectory:
    """A hidden `staging` directory to fill, and the resolved `target` that receives its files."""

    staging: Path
    target: Path


@contextmanager
def create_atomic_directory(
    out: str | Path, overwrite: bool = False, *, inputs: Iterable[object]
) -> Iterator[AtomicDirectory]:
    """Yield a staging directory, whose contents appear in `out` only if the block succeeds.

    A target that is occupied, read-only, locked by another run or holds one of `inputs` is
    refused before the block starts. With `overwrite`, an earlier result stays until the new one
    is complete. An existing directory is filled and never swapped: it may be a mount point or a
    working directory.
    """
    target = Path(out).expanduser().resolve()
    try:
        with _open_workspace(target, out, inputs) as workspace:
            _check_target(target, out, overwrite)
            staging = workspace / _STAGING
            staging.mkdir()
            yield AtomicDirectory(staging, target)
            _write_manifest(staging)
            _commit_staging(staging, target, out, overwrite)
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        raise BridgeError(
            t"{out} was not written: {os.strerror(error.errno)}. Free some space or choose "
            t"another {_OUT}. No earlier result was changed."
        ) from None


def create_optional_directory(
    out: str | Path | None, overwrite: bool, *, inputs: Iterable[object]
) -> AbstractContextManager[AtomicDirectory | None]:
    """Behave as `create_atomic_directory`, but yield None if `out` is None."""
    return nullcontext() if out is None else create_atomic_directory(out, overwrite, inputs=inputs)


@contextmanager
def _open_workspace(target: Path, out: str | Path, inputs: Iterable[object]) -> Iterator[Path]:
    """Lock a hidden directory in or beside `target`, and recover from any killed run."""
    sibling_path = target.parent / f".{target.name}.partial"
    workspace = target / _WORKSPACE if target.is_dir() else sibling_path
    for path in (workspace, workspace / _COMMITTED, workspace / _REPLACED):
        if path.is_symlink():
            raise InputError(t"{path} is a symbolic link. Remove it or choose another {_OUT}.")
    # A directory without a manifest is never replaced, and may be too large to scan.
    outputs = [workspace] if _read_manifest(target) is None else [target]
    with acquire_output_lock(workspace / "lock", out, outputs=outputs, inputs=inputs):
        _complete_pending_commit(workspace, target)
        try:
            yield workspace
        finally:
            _complete_pending_commit(workspace, target)
            shutil.rmtree(workspace, ignore_errors=True)


def _complete_pending_commit(workspace: Path, target: Path) -> None:
    """Move a committed result into `target` and delete uncommitted files. Idempotent."""
    committed, replaced = workspace / _COMMITTED, workspace / _REPLACED
    if (committed / MANIFEST_NAME).exists():
        replaced.mkdir(exist_ok=True)
        previous_names = _read_manifest(target) or ()
        for path in reversed(_list_in_commit_order(target)):
            if path.name in previous_names:
                path.rename(replaced / path.name)
        (committed / MANIFEST_NAME).replace(target / MANIFEST_NAME)
    if committed.exists():
        for path in _list_in_commit_order(committed):
            path.rename(target / path.name)
    for directory in (committed, replaced, workspace / _STAGING):
        shutil.rmtree(directory, ignore_errors=True)


def _list_in_commit_order(directory: Path) -> list[Path]:
    """List JSON records last, because readers take one as proof of a complete result."""
    return sorted(list_entries(directory), key=lambda path: path.suffix == ".json")


def _read_manifest(directory: Path) -> set[str] | None:
    try:
        return set(json.loads((directory / MANIFEST_NAME).read_bytes())["files"])
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        return None


def _list_relative_paths(directory: Path) -> list[str]:
    paths = (
        path.relative_to(directory) for path in directory.rglob("*") if path.name != MANIFEST_NAME
    )
    return sorted(path.as_posix() for path in paths if _IGNORED_NAMES.isdisjoint(path.parts))


def _check_target(target: Path, out: str | Path, overwrite: bool) -> None:
    if target.exists() and not target.is_dir():
        raise InputError(t"{out} is a file, not a directory. Choose another {_OUT}.")
    if not target.exists() or not list_entries(target):
        return
    if (manifest := _read_manifest(target)) is None:
        raise InputError(
            t"{out} is not empty and is not a result of scedbridge, so it is never replaced. "
            t"Choose another {_OUT}, such as {Path(out, 'result')}."
        )
    if not overwrite:
        remedy = t"Choose another {_OUT}, or replace it with {Option('overwrite', True)}."
        raise InputError(t"{out} already holds a result. {remedy}")
    if added := [name for name in _list_relative_paths(target) if name not in manifest]:
        raise InputError(
            t"{out} holds {added[0]}, which is not part of the earlier result and would be lost. "
            t"Move what was added to the directory, or choose another {_OUT}."
        )


def _write_manifest(staging: Path) -> None:
    manifest = json.dumps({"format": 1, "files": _list_relative_paths(staging)})
    (staging / MANIFEST_NAME).write_text(manifest, encoding="utf-8")
    # Concurrent flushes share the file system's journal commits.
    with ThreadPoolExecutor(_SYNC_THREAD_COUNT) as executor:
        list(executor.map(_sync_file, filter(Path.is_file, staging.rglob("*"))))


def _sync_file(path: Path) -> None:
    """Flush `path` to disk: a full disk may be reported only when the data leave the cache."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def _commit_staging(staging: Path, target: Path, out: str | Path, overwrite: bool) -> None:
    try:
        _check_target(target, out, overwrite)
    except InputError:
        path = staging.rename(staging.parent.with_name(build_default_directory(target.name).name))
        message = f"{out} changed during the run and is left as it is. The new result is in {path}."
        raise InputError(message) from None
    staging.rename(staging.with_name(_COMMITTED) if target.exists() else target)
