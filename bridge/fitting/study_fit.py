"""Fit built-in models to a single-case study."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from html import escape
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bridge.arrays import DrawsByNode
from bridge.data.study import Note, NoteKind, Study
from bridge.engines.interface import Engine, SamplerConfig, override_config
from bridge.engines.jags.model_program import build_program
from bridge.engines.registry import choose_engine
from bridge.errors import InputError, Option
from bridge.io.atomic import AtomicDirectory, create_atomic_directory
from bridge.io.csv import write_csv
from bridge.models.data_requirements import build_checked_model
from bridge.models.model import Model
from bridge.models.parameters import derive_parameters, list_headline_names, list_parameter_names
from bridge.models.spec import ModelSpec
from bridge.models.units import find_unit_difference, standardise_outcomes
from bridge.progress import ProgressCallback, ignore_progress
from bridge.r.diagnostics import compute_coda_tables
from bridge.r.session import open_r_session
from bridge.reporting import fit_page
from bridge.results.cross_validation import FittedNodes, build_loo_table
from bridge.results.estimates import build_effects_table
from bridge.results.fit_nodes import has_unstored_coefficients, rebuild_nodes
from bridge.results.run import Run
from bridge.results.sampling import get_run_fields, sample_run
from bridge.results.storage import mark_unconverged_rows, write_run
from bridge.results.stored_model import serialize_model, write_study
from bridge.sensitivity import refits

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Run):
    """A fitted study.

    Attributes
    ----------
    nodes
        About 1,000 of the engine's draws, for fitted lines and predictive checks.
    alternatives
        The papers' single-case models, if they were fitted side by side.
    """

    model: Model
    nodes: DrawsByNode
    alternatives: Mapping[str, Fit] = field(default_factory=dict)
    _refits: dict[str, refits.Refit] = field(default_factory=dict)

    @property
    def converged(self) -> bool:
        """Whether this model and its alternatives all meet the convergence rule."""
        return all(run.convergence.converged for run in (self, *self.alternatives.values()))

    @cached_property
    def datatree(self) -> xr.DataTree:
        """The draws, the data, and the pointwise likelihood and replicates, computed on access."""
        from bridge.results.data_groups import add_fit_groups

        return add_fit_groups(super().datatree, self.model, self.draws)

    @property
    def effects(self) -> pd.DataFrame:
        """Each effect with its 95% interval and the probability that it is positive."""
        return build_effects_table(self, self.model)

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        """The effects under the other models, and under wider and narrower priors."""
        return refits.build_sensitivity_table(
            self.model, self, self._other_runs, self._get_refits()
        )

    @cached_property
    def loo(self) -> pd.DataFrame | None:
        """The leave-one-out cross-validation of the models in `sensitivity`, if it is defined."""
        others = {name: refit.fit for name, refit in self._get_refits().items() if refit.fit}
        return compare_fits({self.model.spec.name: self, **self.alternatives}, others)

    def _get_refits(self) -> dict[str, refits.Refit]:
        if not self._refits:
            seed = self.record["schedule"]["seed"]
            self._refits.update(refits.refit_alternatives(self.model, seed, self.alternatives))
        return self._refits

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        return fit_page.format_result(self._build_report())

    @property
    def cautions(self) -> list[str]:
        """The warnings from the data, the model checks and the sensitivity refits."""
        return fit_page.list_cautions(self._full_report)

    def figure(self, name: str = "graph") -> Figure:
        """Return the report's figure `name`, to change or to save with its ``savefig``."""
        report = self._build_report() if name == "graph" else self._full_report
        if name not in (factories := fit_page.list_fit_figures(report)):
            raise InputError(f"There is no figure {name!r}. Choose from {', '.join(factories)}.")
        return factories[name]()

    def save(self, out: str | Path, *, overwrite: bool = False, figures: str | None = None) -> None:
        """Write the run directory, as ``fit(..., out=...)`` does."""
        with create_atomic_directory(out, overwrite, inputs=self.input_paths) as output:
            self._write_main_files(output.staging, figures)
            for name, fit in self.alternatives.items():
                fit._write_run(output.staging / "models" / name)

    def _write_run(self, directory: Path) -> None:
        write_run(self, directory)
        write_study(self.model, directory)
        write_csv(
            mark_unconverged_rows(self.effects, self.convergence), directory / "estimates.csv"
        )

    def _write_main_files(
        self, directory: Path, figures: str | None, progress: ProgressCallback = ignore_progress
    ) -> None:
        """Write all but the alternatives' runs. `figures` is a file format, or None."""
        self._write_run(directory)
        progress("Trying other models and priors", 0, 2)
        write_csv(self.sensitivity, directory / "sensitivity.csv")
        progress("Writing the report", 1, 2)
        if self.loo is not None:
            write_csv(self.loo, directory / "loo.csv")
        report = replace(self._full_report, loo=self.loo)
        (directory / "report.html").write_text(fit_page.render_fit_page(report), encoding="utf-8")
        if figures is not None:
            from bridge.reporting.figures import save_figures

            save_figures(fit_page.list_fit_figures(report), directory / "figures", figures)

    @property
    def _other_runs(self) -> dict[str, tuple[Model, Run]]:
        return {name: (fit.model, fit) for name, fit in self.alternatives.items()}

    @cached_property
    def _full_report(self) -> fit_page.FitReport:
        return self._build_report(self.sensitivity)

    def _build_report(self, sensitivity: pd.DataFrame | None = None) -> fit_page.FitReport:
        model, others = self.model, self._other_runs
        return fit_page.FitReport(self, model, self.nodes, others, sensitivity, model.study.notes)

    def _repr_html_(self) -> str:
        from bridge.reporting.figures import to_data_uri

        graph = f'<img alt="The data and the fitted lines" src="{to_data_uri(self.figure())}">'
        return f"<p>{escape(self.sentence)}</p>{graph}{super()._repr_html_()}"


def compare_fits(
    fits: Mapping[str, Fit], others: Mapping[str, FittedNodes] | None = None
) -> pd.DataFrame | None:
    """Cross-validate `fits` and `others`; None if the first fit has no pointwise likelihood."""
    usable = {name: fit for name, fit in fits.items() if not has_unstored_coefficients(fit.model)}
    if next(iter(fits)) not in usable:
        return None
    nodes = {name: FittedNodes.from_run(fit.model, fit) for name, fit in usable.items()}
    return build_loo_table({**nodes, **(others or {})})


@dataclass(frozen=True)
class FitJob:
    """A model with its engine, the reason for that engine, and its chain lengths."""

    model: Model
    engine: Engine
    engine_reason: str
    config: SamplerConfig


def prepare_study(
    study: Study, spec: ModelSpec, standardise: bool | None, is_cluster_named: bool
) -> tuple[Study, ModelSpec]:
    """Return `study` and `spec` without what the model cannot use, and in one unit.

    `standardise` None divides each case by its SD only if a population's cases differ in unit.
    """
    if spec.as_published and (study.covariates or study.case_direction is not None):
        option = Option("covariate" if study.covariates else "direction")
        raise InputError(
            t"{option} changes a published model. Drop it, or drop {Option('as_published', True)}."
        )
    if not spec.allows_hierarchy:
        study = _remove_clusters(study, spec, is_cluster_named)
    if spec.outcome_family.has_latent_errors or spec.as_published:
        if standardise:
            raise InputError(
                t"{Option('standardise', True)} is for a normal outcome with the default priors; "
                t"effects on counts have no unit. Drop it."
            )
        return study, spec
    reason = "as requested" if standardise else None
    if standardise is None and spec.structure.pooling != "separate":
        reason = find_unit_difference(study)
    if reason is None:
        return study, spec
    return standardise_outcomes(study, reason), replace(spec, is_standardised=True)


def _remove_clusters(study: Study, spec: ModelSpec, is_cluster_named: bool) -> Study:
    """Refuse a request that needs a population of cases, and note clusters that were detected."""
    remedy = t"Use {Option('model', 'averaged-two-level')}, homogeneous or heterogeneous"
    subject = f"the model {spec.name}, which fits each case on its own"
    if spec.as_published:
        subject, remedy = "a published model", t"Drop {Option('as_published', True)}"
    if study.moderators or (study.clusters and is_cluster_named):
        option = Option("moderator" if study.moderators else "cluster")
        raise InputError(t"{option} does not go with {subject}. {remedy}, or drop {option}.")
    if not study.clusters:
        return study
    text = f"The clusters in {study.cluster_label!r} are not used by {subject}."
    study = replace(study, clusters=(), case_cluster=None)
    return study.add_notes(Note(text, NoteKind.UNUSED_CLUSTER))


def build_models(study: Study, spec: ModelSpec, alternative_names: Sequence[str]) -> list[Model]:
    """Return the model of `spec`, followed by the alternatives that `study` supports."""
    _check_follow_up(spec)
    models = [build_checked_model(study, spec)]
    for alternative in refits.build_alternative_specs(models[0], alternative_names).values():
        with suppress(InputError):  # The sensitivity table says why a model was left out.
            models.append(build_checked_model(study, alternative))
    return models


def _check_follow_up(spec: ModelSpec) -> None:
    if spec.follow_up is None:
        return
    purpose = t"{Option('follow_up')} sets the session of between_case_smd"
    if spec.outcome_family.has_latent_errors:
        raise InputError(t"{purpose}, which the {spec.family} family does not have. Drop it.")
    if spec.is_standardised:
        raise InputError(t"{purpose}, which standardised outcomes do not have. Drop it.")
    if spec.structure.pooling == "separate":
        raise InputError(
            t"{purpose}, which the model {spec.name} does not have. Drop it or, for several "
            t"cases, use {Option('model', 'averaged-two-level')}, homogeneous or heterogeneous."
        )


def build_fit_job(
    model: Model, engine_name: str, seed: int, lengths: Mapping[str, int | None]
) -> FitJob:
    """Choose the engine, and take its defaults for the `lengths` that are None."""
    engine, reason = choose_engine(engine_name, model)
    config = override_config(engine.choose_config(model), seed, **lengths)
    return FitJob(model, engine, reason, config)


def fit_models(
    jobs: Sequence[FitJob],
    record: Mapping[str, Any],
    progress: ProgressCallback,
    output: AtomicDirectory | None,
    figures: str | None,
) -> Fit:
    """Return the fit of ``jobs[0]``, with the others as its alternatives.

    `record` adds to run.json. The files go to `output`, with the figures in the format `figures`.
    """
    model, names = jobs[0].model, [job.model.spec.name for job in jobs]
    refitted: dict[str, refits.Refit] = {}

    def prepare_report() -> None:
        """Do the report's serial work while JAGS or R is busy."""
        if output is None:
            return
        for name in ("bridge.reporting.figures", "arviz_stats"):
            import_module(name)
        if not refitted:
            progress("Trying other models and priors (slow on first use)", 0, 1)
            refitted.update(refits.refit_alternatives(model, jobs[0].config.seed, names))

    # R is killed before the executor is joined, so that an interrupt does not wait for coda.
    with ThreadPoolExecutor(1) as executor, open_r_session("coda") as session, ExitStack() as stack:
        engines = {
            engine: stack.enter_context(engine.reuse_processes(prepare_report))
            for engine in {job.engine for job in jobs}
        }
        pending = []
        for job in jobs:
            fit = _fit_model(replace(job, engine=engines[job.engine]), record, progress)
            headline_draws = fit.draws.select(fit.headline)
            pending.append((fit, executor.submit(compute_coda_tables, headline_draws, session)))
        stack.close()
        prepare_report()
        progress("Running coda's diagnostics", 0, 1)
        (fit, coda), *others = pending
        alternatives = {other.model.spec.name: other for other, _ in others}
        fit = replace(fit, coda=coda.result(), alternatives=alternatives, _refits=refitted)
        # The report needs no alternative's coda tables, so it is written while R computes them.
        if output is not None:
            fit = replace(fit, folder=output.target)
            fit._write_main_files(output.staging, figures, progress)
        for name, (other, coda) in zip(names[1:], others, strict=True):
            path = output.target / "models" / name if output else None
            alternatives[name] = replace(other, coda=coda.result(), folder=path)
            if output is not None:
                alternatives[name]._write_run(output.staging / "models" / name)
    return fit


def _fit_model(job: FitJob, record: Mapping[str, Any], progress: ProgressCallback) -> Fit:
    """Return the fit of `job` without coda's tables."""
    model, engine, config = job.model, job.engine, job.config

    def report_progress(task: str, completed: int, total: int) -> None:
        progress(f"{model.spec.name}: {task}", completed, total)

    run = sample_run(
        engine.start_chains(model, config, report_progress),
        config,
        partial(derive_parameters, model),
        lambda names: list_headline_names(model, names),
        len(list_parameter_names(model)),
        report_progress,
    )
    model_record = {"model": serialize_model(model), "read": list(model.study.notes)}
    engine_record = {"engine": engine.name, "engine_reason": job.engine_reason}
    record = {**record, **engine_record, **model_record, **run.record}
    input_paths = (model.study.path,) if model.study.path else ()
    run = replace(run, record=record, program=build_program(model, config), input_paths=input_paths)
    return Fit(**get_run_fields(run), model=model, nodes=rebuild_nodes(model, run.draws))
