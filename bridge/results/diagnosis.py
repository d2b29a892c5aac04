"""Add coda's diagnostics to any run, with notes on what is undefined or misleading."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from bridge.formatting import format_list
from bridge.io.csv import write_csv
from bridge.posterior.coda_tables import CodaTables
from bridge.posterior.convergence import DEFAULT_RULE, MAX_HEADLINE_COUNT
from bridge.r.diagnostics import compute_coda_tables
from bridge.results.run import Run
from bridge.results.storage import mark_unconverged_rows

_WORST_NODE_COUNT = 10


def diagnose_run(run: Run, notes: Sequence[str]) -> Run:
    """Return `run` with coda's tables, whose notes start with `notes`."""
    coda = run.coda or _run_coda(run)
    notes = [*notes, *_describe_undefined(run), *coda.notes, *_describe_missed_drift(run, coda)]
    return replace(run, coda=replace(coda, notes=tuple(dict.fromkeys(notes))))


def write_diagnosis_tables(run: Run, directory: Path) -> None:
    for name, table in {"summary": run.summary, **run.coda.tables}.items():
        write_csv(mark_unconverged_rows(table, run.convergence), directory / f"{name}.csv")


def _run_coda(run: Run) -> CodaTables:
    """Run coda, which is slow, on at most the first nodes and those with the worst R-hat."""
    names, r_hat = run.draws.names, run.summary["r_hat"]
    if len(names) <= MAX_HEADLINE_COUNT:
        return compute_coda_tables(run.draws)
    worst = r_hat[r_hat > DEFAULT_RULE.max_r_hat].nlargest(_WORST_NODE_COUNT).index
    selected = set(list(dict.fromkeys([*worst, *run.headline]))[:MAX_HEADLINE_COUNT])
    coda = compute_coda_tables(run.draws.select(name for name in names if name in selected))
    note = (
        f"coda was run on {len(selected)} of the {len(names):,} nodes: the first, and those with "
        "the worst R-hat. Choose others with --only. R-hat and ESS cover them all."
    )
    return replace(coda, notes=(note, *coda.notes)) if coda else coda


def _describe_undefined(run: Run) -> Iterator[str]:
    """Yield the reasons for empty cells of the summary, and for an undefined MPSRF."""
    if run.draws.chain_count == 1:
        yield (
            "With one chain there is no MPSRF, and R-hat compares its two halves: it can show "
            "drift, but not a mode that the chain never visited."
        )
    elif np.isnan(run.convergence.mpsrf):
        yield "The MPSRF is undefined: it needs more draws than nodes, and a node that varies."
    sd, is_finite = run.summary["sd"], np.isfinite(run.summary["mean"])
    has_bulk, has_tail = run.summary["ess_bulk"].notna(), run.summary["ess_tail"].notna()
    lacks_tail = (sd > 0) & has_bulk & ~has_tail
    for subject, mask, cause in (
        ("R-hat and ESS are", sd == 0, "constant"),
        ("The mean, SD and MCSE are", ~is_finite, "some draws are missing or infinite"),
        ("The ESS is", (sd > 0) & ~has_bulk, "too few draws"),
        ("The tail ESS is", lacks_tail, "over 5% of the draws take the largest value"),
    ):
        if mask.any():
            yield f"{subject} undefined for {format_list(sd.index[mask], 6)}: {cause}."


def _describe_missed_drift(run: Run, coda: CodaTables) -> Iterator[str]:
    """Yield a note if heidel.diag misses a drift, which inflates the variance that it scales by."""
    if (table := coda.tables.get("heidel.diag")) is None:
        return
    has_passed = (table["stest"] == "passed").groupby(table["parameter"], sort=False).all()
    r_hat = run.summary["r_hat"].reindex(has_passed.index[has_passed])
    if names := [f"{name} ({value:.2f})" for name, value in r_hat[r_hat > 1.1].items()]:
        yield (
            f"heidel.diag passes {format_list(names, 6)}, but the R-hat in brackets shows chains "
            "that drift or disagree. Trust R-hat and the trace plot."
        )
