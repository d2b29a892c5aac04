"""Write, read and verify a run directory. docs/formats.md describes its files."""

import hashlib
import json
import math
import platform
import warnings
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bridge.data.study import Note, NoteKind
from bridge.errors import InputError
from bridge.formatting import format_list
from bridge.io.csv import read_result_csv, write_csv
from bridge.io.text import read_text
from bridge.posterior.coda_tables import CODA_DIAGNOSTIC_TITLES, CodaTables
from bridge.posterior.convergence import Convergence, check_convergence
from bridge.posterior.summary import SUMMARY_COLUMNS, summarise_draws
from bridge.results.hdf5_probe import check_hdf5_readable
from bridge.results.netcdf import RESTORE_REMEDY, read_netcdf, write_netcdf
from bridge.results.reproduction import read_bugs_source, read_program, write_reproduction
from bridge.results.run import Run

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
NOTE_KIND_NAMES = {
    NoteKind.ROW_FILTER: "row_filter",
    NoteKind.UNLIKE_CASES: "unlike_cases",
    NoteKind.UNUSED_CLUSTER: "unused_cluster",
}
"""The values of "read_kinds" in run.json. Any other note is "general"."""
_STATISTIC_KEYS = ("mpsrf", "max_r_hat", "min_ess")
# The other keys of run.json that are not part of `Run.record`.
_RESULT_KEYS = ("format", "verdict", "converged", "reasons", "draws", "coda", "program")
# Relative to a value or to its row's SD. Another machine may sum in another order.
_SUMMATION_TOLERANCE = 1e-8


def write_run(run: Run, directory: Path) -> None:
    """Write `run` to `directory`, normally the staging directory of `create_atomic_directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    tables = {f"coda/{function}.csv": table for function, table in run.coda.tables.items()}
    for name, table in {"summary.csv": run.summary, **tables}.items():
        (directory / name).parent.mkdir(exist_ok=True)
        write_csv(mark_unconverged_rows(table, run.convergence), directory / name)
    write_netcdf(run.draws, run.convergence.verdict, directory / "posterior.nc")
    write_reproduction(run, directory)
    text = json.dumps(_build_record(run, directory), indent=2, ensure_ascii=False, default=_to_json)
    (directory / "run.json").write_text(text + "\n", encoding="utf-8")


def mark_unconverged_rows(table: pd.DataFrame, convergence: Convergence) -> pd.DataFrame:
    """Return `table`, with a last column of "not converged" if the run did not converge."""
    return table if convergence.converged else table.assign(convergence=convergence.verdict)


def read_run(
    directory: str | Path, warn: Callable[[str], None] = warnings.warn, *, recompute: bool = False
) -> Run:
    """Open a run directory of this or any earlier release.

    The summary and verdict are always those of the draws. They are recomputed if `recompute` or if
    a file's hash has changed, and `warn` receives each contradiction with the stored files.
    """
    directory = Path(directory).expanduser()
    record = read_record(directory)
    path, summary_path = directory / "posterior.nc", directory / "summary.csv"
    if not path.is_file():
        raise InputError(f"{path} is missing. {RESTORE_REMEDY}")
    metadata = record["draws"] if isinstance(record.get("draws"), dict) else {}
    if not (is_intact := metadata.get("sha256") == _hash_file(path)):
        check_hdf5_readable(path)
    draws = read_netcdf(path)
    try:
        mpsrf, max_r_hat, min_ess = (
            math.nan if record[key] is None else float(record[key]) for key in _STATISTIC_KEYS
        )
        if draws.values.shape != (metadata["parameters"], metadata["chains"], metadata["samples"]):
            raise ValueError("it describes other draws than posterior.nc holds")
        for key, value_type in (("engine", str), ("versions", dict)):
            if not isinstance(record.get(key, value_type()), value_type):
                raise TypeError(f"{key} is not a {value_type.__name__}")
        is_stale = recompute or not is_intact
        cached = None if is_stale else _read_cached_summary(summary_path, metadata)
        converged, reasons = _read_converged(directory, record), tuple(map(str, record["reasons"]))
        run = Run(
            draws=draws,
            summary=summarise_draws(draws) if cached is None else cached,
            convergence=Convergence(converged, mpsrf, reasons, max_r_hat, min_ess),
            headline=tuple(metadata["headline"]),
            record=_drop_result_keys(record),
            coda=_read_coda_tables(directory, record["coda"], draws.names),
            program=record["program"]
            and read_program(directory, draws.chain_count, record["program"]),
            bugs_source=read_bugs_source(directory),
            folder=directory.resolve(),
        )
        actual = check_convergence(draws, run.headline, run.summary)
        if failures := tuple(map(str, record.get("sampler_failures", ()))):
            actual = replace(actual, converged=False, reasons=(*actual.reasons, *failures))
    except (KeyError, TypeError, ValueError) as error:
        raise _build_record_error(directory / "run.json", error) from None
    messages = find_table_mismatches(summary_path, run.summary) if cached is None else []
    stored_verdicts = {run.convergence.verdict, str(record.get("verdict", actual.verdict))}
    if wrong_verdicts := stored_verdicts - {actual.verdict}:
        messages.append(f"run.json says {min(wrong_verdicts)}; the draws are {actual.verdict}.")
        run = replace(run, convergence=actual)
    if "sha256" in metadata and not is_intact:
        warn(f"{path} was changed or damaged after the run. Its draws are used as they are now.")
        run = replace(run, convergence=actual, coda=CodaTables())
    for message in messages:
        warn(f"{directory}: {message}")
    return replace(run, inconsistencies=tuple(messages))


def read_record(directory: str | Path) -> dict[str, Any]:
    """Return the contents of run.json in `directory`."""
    if not (path := Path(directory, "run.json")).is_file():
        raise InputError(
            f"{directory} is not a run directory: it has no run.json. Give one from fit or run."
        )
    text = read_text(path)
    try:
        record: dict[str, Any] = json.loads(text)
        is_too_new = record["format"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _build_record_error(path, error) from None
    if is_too_new:
        raise InputError(
            f"{path} has format {record['format']}, and this scedbridge reads up to "
            f"{FORMAT_VERSION}. Upgrade scedbridge."
        )
    return record


def collect_versions(run: Run) -> dict[str, str]:
    """Return the versions that made `run`: those in its record, or else this process's."""
    versions = {"scedbridge": version("scedbridge"), "Python": platform.python_version()}
    return versions | {
        "NumPy": version("numpy"),
        **run.coda.versions,
        **run.record.get("versions", {}),
    }


def find_table_mismatches(path: Path, expected: pd.DataFrame) -> list[str]:
    """Return one message if numbers in the CSV file `path` differ from `expected`, else none.

    Users save these files from a spreadsheet, so rounding, sorting and deletion are allowed.
    """
    import pandas as pd

    if (table := _read_parameter_table(path)) is None:
        return []
    table = table[table.index.isin(expected.index)]
    expected = expected.loc[table.index].select_dtypes("number")
    mismatches = []
    for column in expected.columns.intersection(table.columns):
        stored = pd.to_numeric(table[column], errors="coerce").to_numpy(float)
        actual = expected[column].to_numpy(float)
        tolerance = _SUMMATION_TOLERANCE * np.fmax(abs(stored), np.asarray(expected.get("sd", 0.0)))
        for row in np.flatnonzero(np.isfinite(stored) & (stored != actual)):
            exponent = int(Decimal(str(stored[row])).normalize().as_tuple().exponent)
            rounding = 0.5 * 10.0 ** min(exponent, 0)
            if not abs(stored[row] - actual[row]) <= tolerance[row] + rounding:
                label = f"{column} of {table.index[row]}"
                mismatches.append(f"{label} as {stored[row]:.9g}, not {actual[row]:.9g}")
    message = f"{path.name} does not match the draws: it gives the {format_list(mismatches, 1)}."
    return [message] if mismatches else []


def _read_converged(directory: Path, record: dict[str, Any]) -> bool:
    """Return the convergence flag that `record` stores for the main model.

    Release 0.1.0 also set ``converged`` to false when only an alternative model in ``models/``
    failed. Its ``verdict`` always describes the main model.
    """
    if record["converged"] or record.get("verdict") != "converged":
        return bool(record["converged"])
    alternatives = (read_record(path.parent) for path in directory.glob("models/*/run.json"))
    return not all(alternative["converged"] for alternative in alternatives)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _drop_result_keys(record: Any) -> dict[str, Any]:
    return {key: record[key] for key in record if key not in _RESULT_KEYS + _STATISTIC_KEYS}


def _build_record(run: Run, directory: Path) -> dict[str, Any]:
    draws, program, coda = run.draws, run.program, run.coda
    return {
        "format": FORMAT_VERSION,
        "verdict": run.convergence.verdict,
        "converged": run.convergence.converged,
        "mpsrf": _encode_float(run.convergence.mpsrf),
        "max_r_hat": _encode_float(run.convergence.max_r_hat),
        "min_ess": _encode_float(run.convergence.min_ess),
        "reasons": run.convergence.reasons,
        "seed": run.record.get("schedule", {}).get("seed"),
        **_drop_result_keys(run.record),
        **_serialize_note_kinds(run.record.get("read", ())),
        "versions": collect_versions(run),
        "draws": {
            "parameters": len(draws.names),
            "chains": draws.chain_count,
            "samples": draws.draw_count,
            "start": draws.start,
            "thin": draws.thin,
            "headline": run.headline,
            "sha256": _hash_file(directory / "posterior.nc"),
            "summary_sha256": _hash_file(directory / "summary.csv"),
        },
        "coda": {
            "tables": list(coda.tables),
            "notes": coda.notes,
            "mpsrf": coda.mpsrf,
            "versions": dict(coda.versions),
        },
        "program": program
        and {
            "monitors": program.monitors,
            "modules": program.modules,
            "disabled_factories": program.disabled_factories,
            "names": dict(program.names),
        },
    }


def _serialize_note_kinds(notes: Any) -> dict[str, list[str]]:
    """Return the entry "read_kinds", unless `notes` are plain text from an earlier run.json."""
    kinds = [NOTE_KIND_NAMES.get(note.kind, "general") for note in notes if isinstance(note, Note)]
    return {"read_kinds": kinds} if kinds and len(kinds) == len(notes) else {}


def _encode_float(value: float) -> float | str | None:
    # JSON has neither NaN nor infinity.
    return None if math.isnan(value) else "inf" if math.isinf(value) else value


def _to_json(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value.tolist()


def _read_parameter_table(path: Path) -> pd.DataFrame | None:
    """Return the table by parameter; None if it is missing or in another CSV dialect."""
    try:
        return read_result_csv(path, text_columns=("parameter",)).set_index("parameter")
    except InputError, KeyError:
        return None


def _read_cached_summary(path: Path, metadata: dict[str, Any]) -> pd.DataFrame | None:
    """Return summary.csv if its hash is unchanged, to avoid summarising a large run again."""
    is_intact = path.is_file() and metadata.get("summary_sha256") == _hash_file(path)
    table = _read_parameter_table(path) if is_intact else None
    return None if table is None else table[list(SUMMARY_COLUMNS)].astype(float)


def _read_coda_tables(directory: Path, entry: dict[str, Any], names: tuple[str, ...]) -> CodaTables:
    tables, notes = {}, list(map(str, entry["notes"]))
    for function in (name for name in CODA_DIAGNOSTIC_TITLES if name in entry["tables"]):
        table = _read_parameter_table(directory / "coda" / f"{function}.csv")
        # The file may be a symbolic link to a private file, which diagnose would copy.
        if table is None or not table.index.isin(names).all():
            notes.append(f"{function}: its file in the run directory is missing or damaged.")
        else:
            tables[function] = table.reset_index().drop(columns="convergence", errors="ignore")
    mpsrf = None if entry["mpsrf"] is None else float(entry["mpsrf"])
    return CodaTables(tables, tuple(notes), mpsrf, dict(entry["versions"]))


def _build_record_error(path: Path, error: Exception) -> InputError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return InputError(f"{path} is damaged ({cause}). {RESTORE_REMEDY}")
