"""The entry point of ``diagnose``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.compare.names import require_elements
from bridge.errors import Option
from bridge.io.atomic import create_optional_directory
from bridge.progress import open_progress_bar
from bridge.results import sources
from bridge.results.diagnosis import diagnose_run, write_diagnosis_tables
from bridge.results.run import Run


def diagnose(
    result: Any,
    *,
    only: Sequence[str] | str = (),
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Run:
    """Check draws against the convergence rule and, where R is installed, run coda's diagnostics.

    The run that is returned has the ``summary``, the ``convergence`` verdict and coda's tables in
    ``coda``, whose ``notes`` say which statistics are unavailable and why.

    Parameters
    ----------
    result
        Any source of draws that `diff` takes.
    only
        Nodes or arrays to diagnose; by default, all.
    out
        A directory for ``report.html``, ``summary.csv`` and coda's tables.
    """
    input_paths = sources.list_source_paths(result)
    notes: list[str] = []
    with (
        create_optional_directory(out, overwrite, inputs=input_paths) as output,
        open_progress_bar() as progress,
    ):
        progress("Reading the draws", 0, 2)
        run = _select_run(result, [only] if isinstance(only, str) else only, notes)
        progress("Running coda's diagnostics", 1, 2)
        run = diagnose_run(run, notes)
        if output is not None:
            from bridge.reporting.run_page import render_diagnosis_page

            write_diagnosis_tables(run, output.staging)
            label = sources.format_source_label(result, "the draws")
            page = render_diagnosis_page(run, title=f"Convergence of {label}")
            (output.staging / "report.html").write_text(page, encoding="utf-8")
    return replace(run, input_paths=input_paths)


def _select_run(source: Any, only: Sequence[str], notes: list[str]) -> Run:
    """Return the run of `source`, restricted to the nodes `only` if any, and extend `notes`."""
    if run := sources.find_run(source, notes.append, recompute=not only):
        notes += sources.describe_alternative_models(run)
        if not only:
            return run
    draws = sources.load_draws(run or source, notes.append)
    groups = [require_elements(n, draws.names, Option("only", n), "the result") for n in only]
    names = dict.fromkeys(name for group in groups for name in group)
    return Run.from_draws(draws.select(names) if only else draws)
