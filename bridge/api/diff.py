"""The entry points of ``diff``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge.compare.result import Comparison
from bridge.compare.verdict import compare_results
from bridge.errors import InputError, Option
from bridge.formatting import format_list
from bridge.io.atomic import create_optional_directory
from bridge.io.csv import write_csv
from bridge.results.audit import load_audited_run
from bridge.results.run import Run
from bridge.results.sources import format_source_label, list_source_paths, load_draws, load_result


def diff(
    a: Any,
    b: Any = None,
    *,
    with_: str | None = None,
    map: Mapping[str, str] | None = None,
    only: Sequence[str] | str = (),
    table_ess: float | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Compare two results within Monte Carlo error, or one run with R.

    Parameters
    ----------
    a, b
        Each a run or its directory, CODA files, an ``.rds`` or ``.RData`` file, ArviZ netCDF or a
        DataTree, a live ``mcmc.list``, or a summary table as a file or a data frame.
    with_
        In place of ``b``: ``"rjags"``, ``"coda"``, ``"posterior"`` or ``"nlme"``.
    map
        Names in ``b`` by names in ``a``, of nodes or whole arrays, where they do not match.
    only
        Nodes or arrays of ``a`` to compare; by default, all that both have.
    table_ess
        The ESS of a table's rows that give no MC error; 400 by default.
    out
        A directory for ``diff.csv`` and ``report.html``.
    """
    if (b is None) == (with_ is None):
        raise InputError(t"Give either a second result or an R tool: {Option('with_', 'rjags')}.")
    if with_ is not None and (map or only or table_ess is not None):
        options = t"{Option('map')}, {Option('only')} and {Option('table_ess')}"
        raise InputError(t"{options} go with a second result. Leave them out here.")
    with create_optional_directory(out, overwrite, inputs=list_source_paths(a, b)) as output:
        notes: list[str] = []
        labels = format_source_label(a, "Result 1"), format_source_label(b, "Result 2")
        runs = [load_audited_run(each, notes, recompute=with_ is not None) for each in (a, b)]
        if with_ is None:
            # Posteriors from different data can agree within Monte Carlo error.
            hashes = [set(run.record.get("inputs", {}).values()) if run else set() for run in runs]
            if all(hashes) and hashes[0] != hashes[1]:
                notes.append("The two runs read files with different contents.")
            sides = load_result(runs[0] or a, notes.append), load_result(runs[1] or b, notes.append)
            only = [only] if isinstance(only, str) else only
            comparison = compare_results(
                *sides, mapping=map, only=only, labels=labels, table_ess=table_ess
            )
        else:
            from bridge.compare.against_r import compare_with_r

            run = runs[0] or Run.from_draws(load_draws(a, notes.append))
            comparison = compare_with_r(run, with_)
        comparison = replace(comparison, notes=tuple(dict.fromkeys([*notes, *comparison.notes])))
        for label, stored_run in zip(labels, runs, strict=True):
            if stored_run and stored_run.inconsistencies:
                comparison = comparison.mark_edited(label, stored_run.inconsistencies)
        if output is not None:
            from bridge.reporting.diff_page import render_diff_page

            write_csv(comparison.build_full_table(), output.staging / "diff.csv")
            (output.staging / "report.html").write_text(render_diff_page(comparison), "utf-8")
    return replace(comparison, folder=output.target if output else None)


def assert_same(a: Any, b: Any = None, *, all_nodes: bool = False, **options: Any) -> Comparison:
    """Raise AssertionError, with the nodes at fault, unless `diff` finds the two the same.

    Too few draws fail too. With ``all_nodes``, so does a node that only one side has. The other
    options are those of `diff`.
    """
    __tracebackhide__ = True  # pytest then points at the caller.
    comparison = diff(a, b, **options)
    if not comparison.same:
        raise AssertionError(repr(comparison))
    if all_nodes and (unmatched := [*comparison.only_a, *comparison.only_b]):
        raise AssertionError(f"Only one of the results has {format_list(unmatched, 20)}.")
    return comparison
