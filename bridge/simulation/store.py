"""A simulation's directory, which grows as fits finish and is consistent at every moment.

``study.json`` identifies the study. Each finished task becomes a file in ``parts/``, and those are
merged periodically into ``fits.parquet``. Both hold one row per fit, with its estimates as a nested
list, so a fit is stored atomically.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from bridge.arrays import FloatArray, IntArray
from bridge.errors import BridgeError, InputError, Option
from bridge.io.atomic import acquire_output_lock, create_atomic_file, has_visible_entries
from bridge.simulation.fingerprint import compare_generators

FORMAT_VERSION = 1
RECORD_NAME, MERGED_NAME, PARTS_NAME, LOCK_NAME = "study.json", "fits.parquet", "parts", ".lock"
SUMMARY_TABLES = ("measures", "eta_squared", "cumulative", "problems")
CONVERGED, NOT_CONVERGED, FAILED = "converged", "not converged", "failed"
WARNING_PREFIX = "Warning: "
"""Starts the message of a fit that gave estimates and a warning."""
KEY_COLUMNS = ["condition", "replication", "model"]
ESTIMATE_COLUMNS = ("truth", "mean", "median", "sd", "lower", "upper", "mcse", "ess")
CODA_COLUMNS = [
    "coda_mpsrf",
    "coda_max_psrf",
    "coda_min_ess",
    "coda_max_geweke",
    "coda_heidel_passed",
]
PARAMETER_VERSION_KEY = "parameter definitions"
MAX_MESSAGE_LENGTH = 1000
_MAX_PART_COUNT = 1000
_ESTIMATE_FIELDS = [("parameter", pa.string()), *((n, pa.float64()) for n in ESTIMATE_COLUMNS)]
_SCHEMA = pa.schema(
    [
        *((name, pa.int32()) for name in ("condition", "replication")),
        *((name, pa.string()) for name in ("model", "status", "message")),
        *((name, pa.float64()) for name in ("seconds", "min_ess", "max_r_hat", *CODA_COLUMNS)),
        ("estimates", pa.list_(pa.struct(_ESTIMATE_FIELDS))),
    ]
)
_WRITE_OPTIONS = {
    # Dictionary-encoding floats takes longer than writing them.
    "use_dictionary": ["model", "status", "message", "estimates.list.element.parameter"],
    "write_page_checksum": True,
}


class _IdentitySchema(TypedDict):
    factors: list[tuple[str, list[bool | int | float | str]]]
    parameters: list[str] | None
    generator: NotRequired[str | dict[str, Any]]


class _RecordSchema(TypedDict):
    """The keys of ``study.json`` that readers rely on."""

    title: str
    models: list[str]
    planned: int
    identity: _IdentitySchema


class StoreWriteError(BridgeError):
    """A file of the directory could not be written."""


@dataclass(frozen=True, eq=False)
class FitRecord:
    """One stored fit. `values` has shape (parameters, ESTIMATE_COLUMNS); `seconds` is CPU time."""

    status: str
    message: str = ""
    parameters: Sequence[str] = ()
    values: FloatArray = field(default_factory=lambda: np.empty((0, len(ESTIMATE_COLUMNS))))
    seconds: float = 0.0
    min_ess: float = np.nan
    max_r_hat: float = np.nan
    coda: Mapping[str, float] = field(default_factory=dict)

    def add_warnings(self, warnings: Sequence[str]) -> FitRecord:
        """Return a copy whose message starts with `warnings`, unless it has a worse problem."""
        if not warnings or self.status != CONVERGED:
            return self
        texts = filter(None, [*warnings, self.message.removeprefix(WARNING_PREFIX)])
        return replace(self, message=(WARNING_PREFIX + "; ".join(texts))[:MAX_MESSAGE_LENGTH])


@dataclass(frozen=True, eq=False)
class TaskResult:
    """A task's fits as columns, which pickle cheaply. `keys` has shape (fits, KEY_COLUMNS)."""

    keys: IntArray
    fits: dict[str, Any]
    parameter_counts: IntArray
    parameters: list[str]
    values: FloatArray
    elapsed_seconds: float = 0.0

    @classmethod
    def from_records(cls, keys: IntArray, records: Sequence[FitRecord]) -> TaskResult:
        rows = [(r.status, r.message, r.seconds, r.min_ess, r.max_r_hat) for r in records]
        columns = ("status", "message", "seconds", "min_ess", "max_r_hat")
        fits: dict[str, Any] = {name: [row[i] for row in rows] for i, name in enumerate(columns)}
        fits |= {name: [r.coda.get(name, np.nan) for r in records] for name in CODA_COLUMNS}
        counts = np.array([len(record.parameters) for record in records])
        names = [name for record in records for name in record.parameters]
        return cls(keys, fits, counts, names, np.concatenate([r.values for r in records]))


@dataclass
class FitStore:
    """A directory that this process has locked for writing. `labels` are the models'."""

    directory: Path
    labels: Sequence[str]
    part_count: int = 0

    def add_result(self, result: TaskResult) -> None:
        condition, replication, model = result.keys.T
        fields = [pa.array(result.parameters, pa.string()), *result.values.T]
        estimates = pa.ListArray.from_arrays(
            np.concatenate([[0], np.cumsum(result.parameter_counts)]),
            pa.StructArray.from_arrays(fields, fields=list(pa.struct(_ESTIMATE_FIELDS))),
        )
        columns = {"condition": condition, "replication": replication, "estimates": estimates}
        columns |= {"model": [self.labels[index] for index in model], **result.fits}
        name = f"{replication[0]}-{condition[0]}-{model[0]}.parquet"
        with replace_file(self.directory / PARTS_NAME / name) as path:
            pq.write_table(pa.table(columns, _SCHEMA), path, **_WRITE_OPTIONS)
        self.part_count += 1
        if self.part_count >= _MAX_PART_COUNT:
            self.merge_parts()

    def merge_parts(self) -> None:
        """Merge the parts into one file. If this is interrupted, readers skip the duplicates."""
        if parts := list((self.directory / PARTS_NAME).glob("*.parquet")):
            with replace_file(self.directory / MERGED_NAME) as path:
                _write_row_groups(iterate_fits(self.directory), path)
        for part in parts:
            part.unlink()
        self.part_count = 0


@contextmanager
def open_store(
    directory: Path,
    record: dict[str, Any],
    *,
    inputs: Iterable[object] = (),
    verify_fits: Callable[[], None] | None = None,
) -> Iterator[FitStore]:
    """Lock `directory` for the study in `record`; refuse it if it holds anything else.

    `inputs` are paths that must not be replaced. If the stored identity cannot decide whether the
    generator has changed, `verify_fits` is called before any write, and raises InputError if it
    has. Without `verify_fits`, such a directory is refused.
    """
    try:
        if has_visible_entries(directory):
            read_record(directory)
    except OSError as error:
        raise InputError(
            t"{directory} cannot be read: {error.strerror}. Choose another {Option('out')}."
        ) from None
    names = RECORD_NAME, MERGED_NAME, PARTS_NAME, "report.html"
    outputs = [directory / name for name in (*names, *(f"{n}.csv" for n in SUMMARY_TABLES))]
    outputs += directory.glob(".*.partial")
    with acquire_output_lock(directory / LOCK_NAME, directory, outputs=outputs, inputs=inputs):
        if _has_fits(directory):
            stored = read_record(directory)
            _check_identity(directory, stored["identity"], record["identity"], verify_fits)
            planned_count = max(record["planned"], stored["planned"])
            record = stored | record | {"planned": planned_count, "format": FORMAT_VERSION}
        with replace_file(directory / RECORD_NAME) as path:
            path.write_text(json.dumps({"format": FORMAT_VERSION} | record, indent=2), "utf-8")
        for path in [*directory.glob(".*.partial"), *directory.glob(f"{PARTS_NAME}/.*.partial")]:
            path.unlink()
        yield FitStore(directory, record["models"])


def read_record(directory: Path) -> dict[str, Any]:
    try:
        record = json.loads(content := (directory / RECORD_NAME).read_bytes())
        if not (is_newer := record["format"] > FORMAT_VERSION):
            TypeAdapter(_RecordSchema).validate_json(content, strict=True)
    except OSError, ValueError, KeyError, TypeError, RecursionError:
        raise InputError(
            f"{directory} is not a simulation's directory: its {RECORD_NAME} is missing or "
            "damaged. Name another directory."
        ) from None
    if is_newer:
        raise InputError(f"{directory} was written by a later scedbridge. Upgrade to open it.")
    return record


def has_unversioned_fits(directory: Path) -> bool:
    """Return whether `directory` holds fits from before the parameter definitions had a version."""
    return _has_fits(directory) and PARAMETER_VERSION_KEY not in read_record(directory)["identity"]


def _has_fits(directory: Path) -> bool:
    return (directory / MERGED_NAME).exists() or any((directory / PARTS_NAME).glob("*.parquet"))


def iterate_fits(directory: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield tables that hold every stored fit once. Safe to call while a run is writing."""
    # Parts first: one that is deleted meanwhile is by then in the merged file.
    parts = {}
    for path in sorted((directory / PARTS_NAME).glob("*.parquet")):
        for table in _read_row_groups(path, columns):
            parts[tuple(table[name][0].as_py() for name in KEY_COLUMNS)] = table
    for table in _read_row_groups(directory / MERGED_NAME, columns):
        if parts:
            for key in zip(*(table[name].to_pylist() for name in KEY_COLUMNS), strict=True):
                parts.pop(key, None)
        yield table
    yield from parts.values()
    yield _SCHEMA.empty_table().select(columns or _SCHEMA.names)


@contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which then replaces `path` atomically."""
    try:
        # The inputs were checked against every output before the run started.
        with create_atomic_file(path, inputs=()) as temporary_path:
            yield temporary_path
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise StoreWriteError(
            t"{path} cannot be written: {cause}. The fits saved so far are safe; correct that "
            t"and run again with the same {Option('out')}."
        ) from None


def _read_row_groups(path: Path, columns: list[str] | None) -> Iterator[pa.Table]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            if file.schema_arrow != _SCHEMA:
                raise ValueError("its columns are not those of fits")
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, columns, use_threads=False)
                table.validate(full=True)
                yield table
    except FileNotFoundError:
        return
    except (OSError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it, or delete it to have its fits done again."
        ) from None


def _write_row_groups(tables: Iterator[pa.Table], path: Path) -> None:
    with pq.ParquetWriter(path, _SCHEMA, **_WRITE_OPTIONS) as writer:
        buffer, row_count = [], 0
        for table in tables:
            buffer.append(table)
            if (row_count := row_count + len(table)) >= 20_000:
                writer.write_table(pa.concat_tables(buffer))
                buffer, row_count = [], 0
        if row_count:
            writer.write_table(pa.concat_tables(buffer))


def _check_identity(
    directory: Path,
    stored: dict[str, Any],
    current: dict[str, Any],
    verify_fits: Callable[[], None] | None,
) -> None:
    """Raise InputError unless every key of either identity is unchanged."""
    matches: dict[str, bool | None] = {k: stored.get(k) == current.get(k) for k in current | stored}
    if "generator" in stored and "generator" in current:
        matches["generator"] = compare_generators(stored["generator"], current["generator"])
    if matches.get("models") and matches.pop("estimators", None) is not None:
        for label, identity in current["estimators"].items():
            stored_identity = stored.get("estimators", {}).get(label, {})
            matches[f"the function of {label}"] = compare_generators(stored_identity, identity)
    for key, is_match in matches.items():
        if is_match is False or (is_match is None and verify_fits is None):
            raise InputError(
                t"{directory} holds the fits of a different study: there is a change in {key}. "
                t"Undo the change to resume, or choose another {Option('out')}."
            )
    if verify_fits and None in matches.values():
        verify_fits()
