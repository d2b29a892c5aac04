"""The entry point of ``report``."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import InputError, Option
from bridge.fitting.stored_fit import find_table, restore_fit
from bridge.fitting.study_fit import Fit, compare_fits
from bridge.io.atomic import create_optional_directory
from bridge.reporting import fit_page
from bridge.reporting.chain_plots import list_chain_figures
from bridge.reporting.figures import check_figure_format, save_figures
from bridge.reporting.graph_phases import GraphAxes
from bridge.reporting.methods import format_run_methods
from bridge.reporting.run_page import render_stored_run_page
from bridge.results.audit import load_audited_run
from bridge.results.run import Run, list_input_paths
from bridge.results.sources import format_source_label

FORMATS = ("html", "docx")


@dataclass(frozen=True)
class Report:
    """The result of `bridge.report`.

    Attributes
    ----------
    content, path
        The bytes of the page or the document, and its file if ``out`` was given.
    methods
        The methods paragraph.
    converged, inconsistencies
        The run's verdict, and a message for each of its files that contradicts its draws.
    notes
        What was left out of the report.
    """

    content: bytes = field(repr=False)
    methods: str
    converged: bool
    inconsistencies: tuple[str, ...]
    notes: tuple[str, ...]
    path: Path | None = None


def report(
    run: str | Path | Run,
    *,
    format: str = "html",
    x_label: str | None = None,
    y_label: str | None = None,
    y_range: Sequence[float] | str | None = None,
    compare: Sequence[str | Path | Fit] | str | Path | Fit = (),
    figures: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> Report:
    """Rebuild the report of a run from its draws, without sampling.

    Parameters
    ----------
    run
        A directory that `fit` or `run` wrote, or what either returned.
    format
        html, or docx: APA-style tables, the graph at 300 dpi and a methods paragraph.
    x_label, y_label, y_range
        The titles of a fit's graph, and the ends of its vertical axis, such as ``(0, 100)``.
    compare
        Other fits of the same outcomes, to compare by leave-one-out cross-validation.
    out, overwrite, figures
        The directory for report.html or report.docx, whether it may replace an earlier one, and a
        format (svg, pdf or png) in which to save the figures too.
    """
    if format not in FORMATS:
        raise InputError(t"{Option('format')} is {format!r}; give {' or '.join(FORMATS)}.")
    if figures is not None:
        check_figure_format(figures)
    axes = GraphAxes.from_options(x_label, y_label, y_range)
    others = [compare] if isinstance(compare, str | Path | Run) else list(compare)
    notes: list[str] = []
    with create_optional_directory(out, overwrite, inputs=list_input_paths(run, *others)) as output:
        source = _open_run(run, notes)
        if isinstance(source, Fit):
            contents = _build_fit_report(source, axes, others, notes)
            notes += filter(None, [contents.range_note])
            content, methods = _render_fit(contents, format), contents.methods
            factories = fit_page.list_fit_figures(contents)
        elif others or axes != GraphAxes():
            options = {"compare": others or None, "x_label": x_label, "y_label": y_label}
            name = next((n for n, value in options.items() if value is not None), "y_range")
            label = format_source_label(run, "This run")
            raise InputError(t"{label} is not from fit, so {Option(name)} does not apply. Drop it.")
        else:
            content, methods = _render_run(source, format), format_run_methods(source)
            factories = list_chain_figures(source)
        result = Report(content, methods, source.converged, source.inconsistencies, tuple(notes))
        if output is None:
            return result
        (output.staging / f"report.{format}").write_bytes(content)
        if figures is not None:
            save_figures(factories, output.staging / "figures", figures)
    return replace(result, path=output.target / f"report.{format}")


def _open_run(source: Any, notes: list[str]) -> Run:
    if (run := load_audited_run(source, notes, recompute=False, notes_alternatives=False)) is None:
        label = source if isinstance(source, str | Path) else f"A {type(source).__name__}"
        raise InputError(
            f"{label} is not a run directory: it has no run.json. Give one from fit or run; "
            "diagnose reports on other draws."
        )
    if isinstance(source, Fit):
        return source
    return restore_fit(run, notes.append) if run.folder and "model" in run.record else run


def _build_fit_report(
    fit: Fit, axes: GraphAxes, others: Sequence[Any], notes: list[str]
) -> fit_page.FitReport:
    alternatives = {name: (each.model, each) for name, each in fit.alternatives.items()}
    compared = {fit.model.spec.name: fit, **fit.alternatives}
    for number, source in enumerate(others, start=2):
        other, label = _open_run(source, notes), format_source_label(source, f"fit {number}")
        if not (isinstance(other, Fit) and _has_same_outcomes(fit, other)):
            raise InputError(
                t"{Option('compare')}: {label} is not a fit of the same outcomes on the same "
                t"scale. A count's probability cannot be compared with a normal density either."
            )
        notes += [f"{label}: {text}" for text in other.inconsistencies]
        compared[f"{other.model.spec.name} ({label})"] = other
    sensitivity, study_notes = find_table(fit, "sensitivity"), fit.model.study.notes
    loo = None if others else find_table(fit, "loo")
    loo = compare_fits(compared) if loo is None else loo
    return fit_page.FitReport(
        fit, fit.model, fit.nodes, alternatives, sensitivity, study_notes, axes, loo
    )


def _has_same_outcomes(fit: Fit, other: Fit) -> bool:
    first, second = (
        (each.model.study.table.dropna(subset="outcome"), each.model.spec.outcome_family.is_count)
        for each in (fit, other)
    )
    return (
        first[1] == second[1]
        and np.array_equal(first[0]["case"], second[0]["case"])
        and np.allclose(first[0]["outcome"], second[0]["outcome"], rtol=1e-9, atol=0)
    )


def _render_fit(contents: fit_page.FitReport, file_format: str) -> bytes:
    if file_format == "html":
        return fit_page.render_fit_page(contents).encode()
    from bridge.reporting.manuscript import render_fit_manuscript

    return render_fit_manuscript(contents)


def _render_run(run: Run, file_format: str) -> bytes:
    title = next(iter(run.record.get("inputs") or ()), "Model run")
    if file_format == "html":
        return render_stored_run_page(run, title).encode()
    from bridge.reporting.manuscript import render_run_manuscript

    return render_run_manuscript(run, title, run.inconsistencies)
