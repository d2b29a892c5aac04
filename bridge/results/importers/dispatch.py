"""Detect the format of a file or directory and read it with the matching importer."""

import warnings
from collections.abc import Callable
from pathlib import Path

from bridge.data.labels import format_label
from bridge.data.sources import read_sheets
from bridge.errors import InputError
from bridge.io.limits import MAX_R_BYTES
from bridge.io.rds import R_SUFFIXES, has_r_signature, parse_rds, split_object_name
from bridge.io.text import read_bytes, read_text
from bridge.posterior.draws import Draws
from bridge.results.importers import coda
from bridge.results.importers.arviz import HDF5_SIGNATURE, read_arviz
from bridge.results.importers.r_objects import extract_draws
from bridge.results.importers.summary_table import SummaryTable
from bridge.results.importers.table_parser import parse_summary_table
from bridge.results.storage import read_run

MAX_TABLE_BYTES = 20_000_000


def read_result(
    source: str | Path, warn: Callable[[str], None] = warnings.warn
) -> Draws | SummaryTable:
    """Read a run directory, CODA files, an R object, ArviZ netCDF or a summary table.

    A CODA index or its directory selects all chains, and a chain's file that chain alone.
    ``results.RData:fit`` selects one of several R objects. `warn` receives each omission.
    """
    path, object_name = split_object_name(Path(source).expanduser())
    if path.is_dir():
        is_run = (path / "run.json").exists()
        return read_run(path, warn).draws if is_run else coda.read_directory(path, warn)
    if not path.is_file():
        raise InputError(f"{source} is not a file or a directory. Check the path.")
    with path.open("rb") as stream:
        signature, suffix = stream.read(32), path.suffix.lower()
    if object_name is not None or has_r_signature(signature) or suffix in R_SUFFIXES:
        root = parse_rds(read_bytes(path, MAX_R_BYTES), str(path))
        return extract_draws(root, str(path), object_name)
    if signature.startswith(HDF5_SIGNATURE) or suffix == ".nc":
        return read_arviz(path)
    if suffix in (".xlsx", ".xls", ".ods"):
        rows = [row for sheet in read_sheets(path)[:1] for row in sheet.rows]
        text = "\n".join("\t".join(map(format_label, row)) for row in rows)
        return parse_summary_table(text, str(path), is_numeric=True)
    if suffix == ".odc":
        from bridge.bugs.readers.formats.odc import extract_odc_text

        text = extract_odc_text(read_bytes(path, MAX_TABLE_BYTES), str(path))
    elif draws := coda.read_file(path, warn):
        return draws
    elif coda.is_coda_text(text := read_text(path, MAX_TABLE_BYTES)):
        raise InputError(
            f"{path} looks like a CODA file, but the other files of its set were not found. Keep "
            "them in one directory, as NAMEindex.txt, NAMEchain1.txt, NAMEchain2.txt and so on."
        )
    return parse_summary_table(text, str(path))
