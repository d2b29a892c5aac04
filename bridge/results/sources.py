"""Convert the sources that diff, diagnose and load accept to a run, draws or a summary table."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from bridge.errors import InputError
from bridge.posterior.draws import Draws
from bridge.r.embedded import is_r_object
from bridge.results.importers.arviz import convert_datatree
from bridge.results.importers.dispatch import read_result
from bridge.results.importers.r_objects import extract_rpy2_draws
from bridge.results.importers.summary_table import SummaryTable
from bridge.results.run import Run, list_input_paths
from bridge.results.storage import read_run


def load_result(source: Any, warn: Callable[[str], None]) -> Draws | SummaryTable:
    """Read a path, a run, a DataTree, a live ``mcmc.list`` or a data frame of summaries."""
    if isinstance(source, Run):
        return source.draws
    if isinstance(source, Draws | SummaryTable):
        return source
    if isinstance(source, str | Path):
        return read_result(source, warn)
    if isinstance(source, pd.DataFrame):
        return SummaryTable.from_frame(source)
    if is_r_object(source):
        return extract_rpy2_draws(source)
    if hasattr(source, "data_vars") or hasattr(source, "posterior"):
        return convert_datatree(source)
    raise InputError(
        f"A {type(source).__name__} is not a result. Give a path, what fit or run returned, an "
        "ArviZ DataTree, an R mcmc.list or a data frame of summaries."
    )


def find_run(source: Any, warn: Callable[[str], None], *, recompute: bool = False) -> Run | None:
    """Return `source` if it is a run, `read_run` if it is a run directory, and otherwise None."""
    if isinstance(source, str | Path) and Path(source, "run.json").expanduser().exists():
        return read_run(source, warn, recompute=recompute)
    return source if isinstance(source, Run) else None


def list_source_paths(*sources: object) -> tuple[Path, ...]:
    """As `list_input_paths`, and including the file from which xarray opened a source."""
    encodings = (getattr(source, "encoding", None) for source in sources)
    files = (encoding.get("source") for encoding in encodings if isinstance(encoding, dict))
    return tuple(list_input_paths(*sources, *files))


def describe_alternative_models(run: Run) -> list[str]:
    """Return a note on the alternative models in `run`'s directory, which no check covers."""
    paths = run.folder.glob("models/*/run.json") if run.folder else ()
    names = ", ".join(sorted(f"models/{path.parent.name}" for path in paths))
    return [f"This covers the main model only. Give {names} separately."] if names else []


def format_source_label(source: Any, default: str) -> str:
    """Return the path of `source`, of which an absolute one shows only its last two parts."""
    path = source.folder if isinstance(source, Run) else source
    if not isinstance(path, str | Path):
        return default
    parts = Path(path).parts
    return "/".join(parts[-2:] if Path(path).is_absolute() else parts) or "."


def load_draws(source: Any, warn: Callable[[str], None]) -> Draws:
    """As `load_result`, but raise InputError for a summary table."""
    if isinstance(result := load_result(source, warn), SummaryTable):
        raise InputError(
            f"{format_source_label(source, 'This')} is a summary table, and this needs the draws. "
            "Give a run directory, CODA files, or an .rds, .RData or netCDF file."
        )
    return result
