"""Diagnostics and summaries of draws, computed by R's coda and posterior packages."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bridge.arrays import FloatArray
from bridge.errors import EngineError
from bridge.formatting import format_list
from bridge.posterior.coda_tables import CODA_DIAGNOSTIC_TITLES, CodaTables
from bridge.posterior.convergence import MAX_HEADLINE_COUNT
from bridge.posterior.draws import Draws
from bridge.r.session import RSession, choose_process_count, open_r_session

if TYPE_CHECKING:
    import pandas as pd

_POOLED_FUNCTIONS = ("gelman.diag", "effectiveSize")
_SCALED_COLUMNS = ("mean", "halfwidth", "lower", "upper")
_MAX_VALUES_PER_CALL = 5_000_000  # R copies its arguments, so a large run is sent in chunks.


def compute_coda_tables(draws: Draws, session: RSession | None = None) -> CodaTables:
    """Run coda on the first `MAX_HEADLINE_COUNT` parameters of `draws`.

    Without R or coda there are no tables, and one note says what to install. Pass a `session`
    that was opened before sampling to overlap R's start-up with it.
    """
    notes = []
    if (count := len(draws.names)) > MAX_HEADLINE_COUNT:
        notes.append(f"coda was run on the first {MAX_HEADLINE_COUNT} of {count:,} nodes.")
        draws = draws.select(draws.names[:MAX_HEADLINE_COUNT])
    if not draws.names:
        return CodaTables(notes=("No coda tables: there is no parameter to diagnose.",))
    # Rescale draws that coda would treat as constant or overflow on. A power of two is exact.
    with np.errstate(all="ignore"):
        _, exponent = np.frexp(np.ptp(draws.values, axis=(1, 2)))
    scale = np.where((exponent < -16) | (exponent > 128), np.ldexp(0.5, exponent), 1.0)
    try:
        with nullcontext(session) if session else open_r_session() as session:
            scaled = replace(draws, values=draws.values / scale[:, None, None])
            result = session.call("diagnose_draws", scaled, choose_process_count(draws))
    except EngineError as error:
        return CodaTables(notes=(f"No coda tables: {' '.join(str(error).split())}",))
    tables = {}
    functions_by_error: dict[str, list[str]] = {}
    for function in CODA_DIAGNOSTIC_TITLES:
        table = _build_table(result["tables"][function], draws, scale, function)
        for description in _describe_errors(table):
            functions_by_error.setdefault(description, []).append(function)
        if (has_value := table.pop("error") == "").any():
            tables[function] = table[has_value].reset_index(drop=True)
    notes += [f"{', '.join(functions)} {text}" for text, functions in functions_by_error.items()]
    multivariate, subject = result["multivariate"], "gelman.diag's multivariate PSRF"
    if "error" in multivariate:
        notes.append(f"{subject} could not be had: {_format_clause(multivariate['error'][0])}.")
    elif names := [draws.names[int(column) - 1] for column in multivariate["excluded"]]:
        cause = "constant, not finite, or a linear function of the others"
        notes.append(f"{subject} leaves out {format_list(names, 6)}: {cause}.")
    mpsrf = float(multivariate["mpsrf"][0]) if "mpsrf" in multivariate else None
    versions = dict(zip(("R", "coda"), result["versions"], strict=True))
    return CodaTables(tables, tuple(notes), mpsrf, versions)


def summarise_with_package(package: str, draws: Draws, session: RSession) -> pd.DataFrame:
    """Return the summary by `package`, "coda" or "posterior", under scedbridge's column names."""
    import pandas as pd

    step = max(1, _MAX_VALUES_PER_CALL // (draws.chain_count * draws.draw_count))
    tables = []
    for first in range(0, len(draws.names), step):
        chunk = draws.select(draws.names[first : first + step])
        result = session.call(f"summarise_with_{package}", chunk, choose_process_count(chunk))
        tables.append(pd.DataFrame(result["values"].T, list(chunk.names), result["columns"]))
    return pd.concat(tables)


def _build_table(result: dict, draws: Draws, scale: FloatArray, function: str) -> pd.DataFrame:
    import pandas as pd

    repeats = 1 if function in _POOLED_FUNCTIONS else draws.chain_count
    columns: dict[str, Any] = {"parameter": np.repeat(draws.names, repeats)}
    if function not in _POOLED_FUNCTIONS:
        columns["chain"] = np.tile(np.arange(1, repeats + 1), len(draws.names))
    for name, values in zip(result["columns"], result["values"], strict=True):
        columns[name] = values * np.repeat(scale, repeats) if name in _SCALED_COLUMNS else values
        if name in ("stest", "htest"):
            columns[name] = pd.Series(values).map({1.0: "passed", 0.0: "failed"})
    return pd.DataFrame(columns | {"error": result["errors"]})


def _describe_errors(table: pd.DataFrame) -> Iterator[str]:
    """Yield one phrase per error, with its parameters and, unless all are affected, its chains."""
    chain_count = len(table) // table["parameter"].nunique()
    for error, rows in table[table["error"] != ""].groupby("error", sort=False):
        labels = []
        for name, group in rows.groupby("parameter", sort=False):
            chains = ", ".join(map(str, group.get("chain", ())))
            labels.append(name if len(group) == chain_count else f"{name} (chain {chains})")
        scope = "" if len(rows) == len(table) else f" for {format_list(labels, 6)}"
        yield f"could not be had{scope}: {_format_clause(str(error))}."


def _format_clause(r_message: str) -> str:
    return r_message.replace("You need", "it needs").rstrip(". \n")
