"""Estimate power, and choose a model, for a design or a fitted study."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bridge.engines.interface import MAX_SEED
from bridge.errors import InputError, Option
from bridge.fitting.study_fit import Fit
from bridge.io.atomic import create_optional_directory
from bridge.planning.planner import PlannerConfig
from bridge.planning.result import Plan
from bridge.planning.runner import plan_design, plan_fitted_study
from bridge.results.run import list_input_paths
from bridge.results.storage import read_run
from bridge.results.stored_model import read_stored_model
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import check_integer_option
from bridge.simulation.progress_log import open_progress_display

_MAX_REPLICATIONS = 100_000


def plan(
    run: str | Path | Fit | None = None,
    *,
    model: str | Sequence[str] | None = None,
    target_power: float | None = None,
    vary: str | None = None,
    replications: int | None = None,
    seed: int = 1,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    **design: float | str | Sequence[float | str] | None,
) -> Plan:
    """Simulate a design, and report each model's power, false-positive rate and accuracy.

    Parameters
    ----------
    run
        A fitted study or its directory, instead of a design. Its sessions and gaps are kept, and
        true values are drawn from its posterior.
    model
        The models to compare; by default, all that the design can support.
    target_power, vary
        Find the smallest design with this power, among those listed or else by changing
        "sessions" (the default), "baseline", "treatment" or "cases".
    replications
        Data sets with the effect, and as many without. By default 1,000, or 200 for a run of
        counts, which are slower to fit.
    **design
        ``baseline`` and ``treatment`` (sessions per phase) and ``effect`` (the level change in
        units of sigma); optionally ``cases``, ``stagger``, ``reversals``, ``rho``, ``trend``,
        ``trend_change``, ``onset`` ("immediate" or "gradual"), ``time_constant``, ``delay``,
        ``restart``, ``treatment_sigma``, ``sd_intercept``, ``sd_effect``, ``sd_trend``,
        ``sd_trend_change``, ``sd_rho`` and ``sigma_ratio``. Each may be a list.
    """
    design = {name: value for name, value in design.items() if value is not None}
    check_integer_option(Option("replications", replications), 2, _MAX_REPLICATIONS)
    check_integer_option(Option("seed", seed), 0, MAX_SEED)
    for name, value in (design | {"target_power": target_power, "vary": vary}).items():
        if run is not None and value is not None:
            raise InputError(t"A run has its own design. Drop the run or {Option(name)}.")
    model_names = [model] if isinstance(model, str) else model or ()
    with (
        create_optional_directory(out, overwrite, inputs=list_input_paths(run)) as output,
        WorkerPool(workers, scheduler) as pool,
        open_progress_display() as progress,
    ):
        config = PlannerConfig(model_names, replications, seed, pool, progress)
        if run is None:
            result = plan_design(config, design, target_power, vary)
        elif isinstance(run, str | Path):
            result = plan_fitted_study(config, read_stored_model(run), read_run(run))
        elif isinstance(run, Fit):
            result = plan_fitted_study(config, run.model, run)
        else:
            raise InputError("plan needs the result of fit, or its directory.")
        if output is not None:
            result = replace(result, folder=output.target)
            result.write_files(output.staging)
    return result
