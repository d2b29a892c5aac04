"""The pages of any run: a BUGS model's, or the diagnosis of draws from elsewhere."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

from bridge.posterior.coda_tables import CODA_DIAGNOSTIC_TITLES
from bridge.posterior.convergence import DEFAULT_RULE
from bridge.reporting.rendering import render_template
from bridge.results.run import Run

_MAX_UNCONVERGED_ROWS, _MAX_SETTING_LENGTH = 10, 400
# The page shows these parts of a saved run's record in sections of their own.
_SECTION_KEYS = {"coda", "convergence", "draws", "format", "headline", "program"}
_SECTION_KEYS |= {"deviance", "notes", "read", "read_kinds", "rewrites"}


def render_run_page(
    run: Run,
    *,
    title: str,
    facts: Mapping[str, str] | None = None,
    deviance: Mapping[str, float] | None = None,
    rewrites: Sequence[str] = (),
    notes: Sequence[str] = (),
    kind: str = "model run",
) -> str:
    """Render the page of a BUGS or JAGS model's run.

    `facts` label what was run, such as its files. `deviance` has the mean deviance, pD and the
    DIC by name, and `rewrites` a line for each change that made the model run in JAGS.
    """
    from bridge.reporting.chain_plots import list_chain_figures
    from bridge.reporting.figures import to_data_uri

    images = {name: to_data_uri(factory()) for name, factory in list_chain_figures(run).items()}
    context = {"facts": facts, "deviance": deviance, "rewrites": rewrites, "notes": notes}
    context |= build_run_context(run)
    return render_template("run.html", title=title, kind=kind, images=images, **context)


def render_stored_run_page(run: Run, title: str) -> str:
    """Render the page of a BUGS or JAGS model's run from its record alone."""
    record = run.record
    return render_run_page(
        run,
        title=title,
        facts={"Files": ", ".join(record.get("inputs") or ()) or "none"},
        deviance=record.get("deviance"),
        rewrites=record.get("rewrites", ()),
        notes=[*run.inconsistencies, *record.get("notes", ())],
    )


def render_diagnosis_page(run: Run, *, title: str) -> str:
    return render_run_page(run, title=title, kind="diagnosis")


def build_run_context(run: Run) -> dict[str, Any]:
    """Return the variables that ``sampling.html`` reads."""
    ratios = DEFAULT_RULE.compute_ratios(dict(run.summary.items()))
    is_unconverged = reduce(or_, (ratio > 1 for ratio in ratios.values()))
    worst = run.summary[is_unconverged].sort_values("r_hat", ascending=False)
    return {
        "run": run,
        "converged": run.convergence.converged,
        "is_unconverged": is_unconverged,
        "worst": worst[["r_hat", "ess_bulk", "ess_tail"]].head(_MAX_UNCONVERGED_ROWS),
        "rule": DEFAULT_RULE,
        "coda_titles": CODA_DIAGNOSTIC_TITLES,
        "settings": {
            key.replace("_", " ").capitalize(): text[:_MAX_SETTING_LENGTH]
            + "…" * (len(text) > _MAX_SETTING_LENGTH)
            for key, value in run.record.items()
            if key not in _SECTION_KEYS and (text := _format_setting(value))
        },
    }


def _format_setting(value: Any) -> str:
    if isinstance(value, Mapping):
        parts = ((key, _format_setting(item)) for key, item in value.items())
        return "; ".join(f"{key}: {text}" for key, text in parts if text)
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_setting, value))
    return "" if value is None else str(value)
