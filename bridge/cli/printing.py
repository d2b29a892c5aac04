"""Print tables and verdicts as plain text, so that no name is interpreted as markup."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    import pandas as pd

    from bridge.fitting.study_fit import Fit
    from bridge.posterior.convergence import Convergence
    from bridge.results.run import Run

_MAX_ROWS, _MAX_CLUSTER_ROWS = 60, 40


def print_text(text: str = "", *, colour: str | None = None, bold: bool | None = None) -> None:
    """Print `text` without control characters, which a user's label could contain."""
    lines = "\n".join(_sanitise_text(line) for line in text.split("\n"))
    typer.secho(lines, fg=colour, bold=bold)


def print_table(
    table: pd.DataFrame, title: str = "", *, index: bool = True, max_rows: int = _MAX_ROWS
) -> None:
    """Print aligned columns, never truncated or wrapped: numbers to four digits, NaN as empty."""
    import pandas as pd

    head = table.head(max_rows).reset_index() if index else table.head(max_rows)
    columns = []
    for name, values in head.items():
        cells = ["" if pd.isna(value) else _format_cell(value) for value in values]
        columns.append(_align_column(_sanitise_text(str(name)), cells))
    header, *rows = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    if title:
        print_text(title, bold=True)
    print_text(header, bold=True)
    print_text("\n".join(rows))
    if len(table) > max_rows:
        print_text(f"... and {len(table) - max_rows:,} more rows.")


def print_summary(summary: pd.DataFrame, title: str) -> None:
    from bridge.posterior.summary import format_summary

    print_table(format_summary(summary), title)
    print_text()


def print_convergence(convergence: Convergence) -> None:
    if convergence.converged:
        print_text(str(convergence), colour="green")
        return
    print_text("Not converged: do not rely on these numbers.", colour="red", bold=True)
    for reason in convergence.reasons:
        print_text(f"  {reason}")


def print_run(run: Run, summary: pd.DataFrame, title: str) -> None:
    """Print `summary`, the verdict and, without R, the note on how to get coda's tables."""
    print_summary(summary, title)
    print_convergence(run.convergence)
    for note in () if run.coda else run.coda.notes:
        print_text(note)


def print_fit(fit: Fit) -> None:
    """Print the result in words, its tables, the verdict and the cautions."""
    import pandas as pd

    from bridge.reporting.fit_page import FitReport
    from bridge.results.estimates import build_onset_table

    print_text(f"{fit.sentence}\n", bold=True)
    model_name, record = fit.model.spec.name, fit.record
    tables = {}
    for name, each in {model_name: fit, **fit.alternatives}.items():
        # The report has the alternatives' other effects.
        effects = each.effects if each is fit else each.effects.head(1)
        tables[name if each.convergence.converged else f"{name} (not converged)"] = effects
    effects = pd.concat(tables, names=["model", None]).reset_index("model")
    _print_estimates(effects.drop(columns="effect"), "Effects, with 95% credible intervals")
    report = FitReport(fit, fit.model, fit.nodes)
    for table in (*report.cluster_tables.values(), *report.hierarchy_tables):
        if len(table.frame) <= _MAX_CLUSTER_ROWS + 2:
            _print_estimates(table.shown, table.title)
        else:
            print_text(f"{table.title}: {len(table.frame):,} rows, which are in the report.\n")
    onsets = build_onset_table(fit, fit.model)
    if len(onsets) and (onsets["p_immediate"] < 0.5).any():
        onsets = onsets if onsets["case"].any() else onsets.drop(columns="case")
        _print_estimates(onsets, "Onset of the effect")
    print_text(f"Engine: {record['engine']}, {record['engine_reason']}.\n")
    title = f"Parameters of {model_name} (seed {record['schedule']['seed']})"
    print_run(fit, fit.summary.loc[list(fit.headline)], title)
    for name, alternative in fit.alternatives.items():
        if not alternative.converged:
            print_text(f"The model {name}:")
            print_convergence(alternative.convergence)
    for caution in fit.cautions:
        print_text(f"Caution: {caution}", colour="yellow")
    print_text(f"\nReport: {fit.folder}/report.html")


def _print_estimates(table: pd.DataFrame, title: str) -> None:
    """Print `table` to the precision of the report, with plain numbers."""
    import pandas as pd

    from bridge.reporting.rendering import format_table

    text = format_table(table, dict.fromkeys(table.filter(regex="^p_"), 3), len(table))
    cells = pd.DataFrame(text.rows, columns=text.columns)
    numeric = cells.columns[text.is_numeric]
    cells[numeric] = cells[numeric].replace(",", "", regex=True)
    print_table(cells, title, index=False)
    print_text()


def _sanitise_text(text: str) -> str:
    return "".join(" " if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return _sanitise_text(str(value))


def _align_column(name: str, cells: Sequence[str]) -> list[str]:
    """Return the heading `name` and `cells`, right-aligned if numeric and else left-aligned."""
    from rich.cells import cell_len

    is_numeric = all(c.lstrip("+-")[:1].isdigit() or c in ("", "inf", "-inf") for c in cells)
    width = max(map(cell_len, [name, *cells]))
    pairs = ((" " * (width - cell_len(cell)), cell) for cell in [name, *cells])
    return [padding + cell if is_numeric else cell + padding for padding, cell in pairs]
