"""The page of a single-case fit, and the statements that the terminal prints too.

Matplotlib and Jinja are imported only where they are used, since the statements need neither.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bridge.arrays import DrawsByNode
from bridge.data.study import Note, NoteKind
from bridge.formatting import format_count
from bridge.models import glossary, predictive_checks
from bridge.models.model import Model
from bridge.parameter_keys import ParameterKey
from bridge.reporting import cautions, fit_tables, fit_text
from bridge.reporting.graph_phases import GraphAxes, build_graph_scale, group_cases
from bridge.reporting.methods import format_fit_methods, list_references
from bridge.reporting.result_text import format_result_sentences
from bridge.results import estimates
from bridge.results.run import Run
from bridge.sensitivity.conclusions import EffectSensitivity, assess_sensitivity

if TYPE_CHECKING:
    from bridge.reporting.figures import FigureFactories

_MAX_CASES_SHOWN, _MAX_CLUSTERED_CASES_SHOWN, _MAX_FOREST_PLOTS = 100, 24, 4
_FOREST_CAPTION = (
    "Squares and lines are the clusters' mean effects with 95% credible intervals, each drawn "
    "towards the overall effect the more, the fewer its data. The diamond is the overall effect "
    "with its interval, and the bar is the 95% prediction interval for a new cluster."
)
_GRAPH_CAPTION = (
    "Points are the observations; their line breaks at a change of phase and at a gap in time. "
    "Dashed lines mark the changes of phase. The solid coloured line is the model's fit, and the "
    "dotted one is where the baseline would have led without treatment. The gap between them is "
    "the effect."
)
_BAND_CAPTION = (
    "Shading shows the gap's 95% credible interval, so the effect is clear wherever the solid line "
    "lies outside it."
)


@dataclass(frozen=True, eq=False)
class FitReport:
    """The contents of a fit's page.

    About 1,000 draws of `nodes` are enough. `alternatives` are shown side by side, by model name.
    `sensitivity` comes from `build_sensitivity_table` and `loo` from `build_loo_table`. `notes`
    say what was read.
    """

    run: Run
    model: Model
    nodes: DrawsByNode
    alternatives: Mapping[str, tuple[Model, Run]] = field(default_factory=dict)
    sensitivity: pd.DataFrame | None = None
    notes: Sequence[str] = ()
    axes: GraphAxes = GraphAxes()
    loo: pd.DataFrame | None = None

    @property
    def title(self) -> str:
        return Path(self.model.study.source).name

    @property
    def fits(self) -> dict[str, tuple[Model, Run]]:
        return {self.model.spec.name: (self.model, self.run), **self.alternatives}

    @property
    def headline_stem(self) -> str:
        return "mean_effect" if "mean_effect" in self.run.draws else "level_change"

    @cached_property
    def case_effects(self) -> pd.DataFrame:
        return estimates.build_case_effects_table(self.run, self.model)

    @cached_property
    def nonoverlap_table(self) -> fit_tables.ReportTable:
        return fit_tables.build_nonoverlap_table(self.model)

    @cached_property
    def hierarchy_tables(self) -> list[fit_tables.ReportTable]:
        return list(fit_tables.list_hierarchy_tables(self.run, self.model))

    @cached_property
    def cluster_tables(self) -> dict[str, fit_tables.ReportTable]:
        """The clusters' effects of each of the first treatments, by the name of its forest plot."""
        model, tables = self.model, dict[str, fit_tables.ReportTable]()
        labels = model.study.conditions[1:] if model.hierarchy and model.hierarchy.clusters else ()
        for index, label in enumerate(labels[:_MAX_FOREST_PLOTS]):
            if len(table := estimates.build_cluster_effects_table(self.run, model, index + 1)):
                title = "Mean effect of each cluster" + f" ({label})" * (len(labels) > 1)
                name = _format_figure_name("forest", index)
                tables[name] = fit_tables.describe_cluster_table(table, model, title)
        return tables

    @property
    def forest_caption(self) -> str:
        return f"{_FOREST_CAPTION} {fit_tables.describe_effect_scale(self.model)}"

    @property
    def loo_findings(self) -> list[str]:
        count = len(self.model.design_matrix.observed_rows)
        return [] if self.loo is None else fit_tables.list_loo_findings(self.loo, count)

    @property
    def methods(self) -> str:
        return format_fit_methods(self.run, self.model, self.loo is not None)

    @property
    def graph_names(self) -> list[str]:
        """The graphs that a page or a manuscript shows."""
        groups = group_cases(self.model.study)
        limit = _MAX_CLUSTERED_CASES_SHOWN if self.cluster_tables else _MAX_CASES_SHOWN
        totals = enumerate(accumulate(map(len, groups)))
        return [_format_figure_name("graph", index) for index, total in totals if total <= limit]

    @property
    def range_note(self) -> str:
        """A sentence on the observations outside the user's vertical range, or else ""."""
        study, (low, high) = self.model.study, self.axes.y_range or (-math.inf, math.inf)
        y = study.outcome * build_graph_scale(study, self.model.spec.outcome_family).outcome_factor
        # The axis extends a little past its last ticks.
        margin = 0.04 * (high - low)
        count = int(((y < low - margin) | (y > high + margin)).sum())
        return f"The vertical range leaves out {format_count(count, 'observation')}." * bool(count)

    @property
    def graph_caption(self) -> str:
        study = self.model.study
        sentences = [
            _GRAPH_CAPTION,
            _BAND_CAPTION if study.criterion is None else "Grey lines are the criteria.",
            self.range_note,
        ]
        if omitted_count := sum(map(len, group_cases(study)[len(self.graph_names) :])):
            sentences.append(f"{omitted_count:,} more cases are in the saved figures.")
        return " ".join(filter(None, sentences))

    @cached_property
    def fitted_lines(self) -> predictive_checks.FittedLines:
        return predictive_checks.compute_fitted_lines(self.model, self.nodes)

    @cached_property
    def replicates(self) -> predictive_checks.ReplicatedData:
        return predictive_checks.simulate_replicates(self.model, self.nodes)

    @cached_property
    def checks(self) -> list[predictive_checks.PredictiveCheck]:
        return predictive_checks.run_predictive_checks(self.model, self.replicates)

    @cached_property
    def sensitivity_results(self) -> list[EffectSensitivity]:
        return [] if self.sensitivity is None else list(assess_sensitivity(self.sensitivity))

    @cached_property
    def variants(self) -> pd.DataFrame | None:
        """The rows of `sensitivity` that have estimates, if there are two variants to compare."""
        rows = None if self.sensitivity is None else self.sensitivity.dropna(subset="mean")
        if rows is None or rows["variant"].nunique() < 2:
            return None
        suffixes = ["" if converged else " (not converged)" for converged in rows["converged"]]
        return rows.assign(variant=rows["variant"] + suffixes)

    def select_notes(self, kind: NoteKind) -> list[str]:
        return [str(note) for note in self.notes if isinstance(note, Note) and note.kind is kind]


def format_result(report: FitReport) -> str:
    mark = [] if report.run.convergence.converged else ["Not converged, so not to be relied on:"]
    return " ".join([*mark, *format_result_sentences(report.run, report.model)])


def list_cautions(report: FitReport) -> list[str]:
    """Return the cautions about unlike cases, misfit, and sensitivity to the model or prior."""
    return [
        *report.run.inconsistencies,
        *(
            report.select_notes(NoteKind.UNLIKE_CASES)
            or cautions.format_unit_cautions(report.model)
        ),
        *report.select_notes(NoteKind.UNUSED_CLUSTER),
        *cautions.format_design_cautions(report.model),
        *cautions.format_misfit_cautions(report.model.spec, report.checks),
        *cautions.format_sensitivity_cautions(report.sensitivity_results),
    ]


def list_fit_figures(report: FitReport) -> FigureFactories:
    """Return a factory for each figure, by name. "data" is "graph" without the model's lines."""
    graphs, data_graphs, others = _group_figures(report)
    return {**graphs, **data_graphs, **others}


def _format_figure_name(stem: str, index: int) -> str:
    return f"{stem}-{index + 1}" if index else stem


def _group_figures(report: FitReport) -> tuple[FigureFactories, FigureFactories, FigureFactories]:
    from bridge.reporting.chain_plots import list_chain_figures
    from bridge.reporting.figures import plot_with_unconverged_mark
    from bridge.reporting.fit_plots import plot_forest, plot_intervals, plot_predictive_checks
    from bridge.reporting.graph import plot_study

    model, graphs, data_graphs, others = report.model, {}, {}, {}
    for index, cases in enumerate(group_cases(model.study)):
        factory = partial(
            plot_study, model.study, cases, family=model.spec.family, options=report.axes
        )
        graphs[_format_figure_name("graph", index)] = partial(factory, report.fitted_lines)
        data_graphs[_format_figure_name("data", index)] = factory
    for name, table in report.cluster_tables.items():
        others[name] = partial(plot_forest, table.frame, model)
    case_effects = report.case_effects
    if 1 < case_effects["case"].nunique() <= _MAX_CASES_SHOWN:
        others["cases"] = partial(plot_intervals, case_effects, "case")
    others["checks"] = partial(plot_predictive_checks, model, report.replicates)
    if (variants := report.variants) is not None:
        fitted = next(iter(variants.loc[variants["kind"] == "fitted", "variant"]), None)
        rows = variants[~variants["parameter"].str.startswith("mid_effect")]
        others["sensitivity"] = partial(plot_intervals, rows, "variant", fitted)
    if not report.run.convergence.converged:
        for group in graphs, others:
            group |= {name: partial(plot_with_unconverged_mark, group[name]) for name in group}
    return graphs, data_graphs, {**others, **list_chain_figures(report.run, only_headline=True)}


def render_fit_page(report: FitReport) -> str:
    from bridge.reporting.figures import to_data_uri
    from bridge.reporting.rendering import render_template
    from bridge.reporting.run_page import build_run_context

    run, model = report.run, report.model
    graphs, _, others = _group_figures(report)
    keys = [ParameterKey(k.stem, scale=k.scale) for k in estimates.list_population_keys(run, model)]
    titles = [cautions.describe_check(check)[0] for check in report.checks]
    return render_template(
        "fit.html",
        title=report.title,
        report=report,
        filter_notes=report.select_notes(NoteKind.ROW_FILTER),
        result=format_result_sentences(run, model),
        cautions=list_cautions(report),
        graphs=[to_data_uri(graphs[name]()) for name in report.graph_names],
        images={name: to_data_uri(factory()) for name, factory in others.items()},
        effects=estimates.build_effects_table(run, model),
        estimate_headings=fit_tables.get_estimate_headings(model),
        loo_table=None if report.loo is None else fit_tables.describe_loo_table(report.loo),
        references=list_references(report.methods),
        onsets=estimates.build_onset_table(run, model),
        definitions={key.name: glossary.describe_parameter(key, model.spec) for key in keys},
        effect_titles=glossary.EFFECT_TITLES,
        alternatives=fit_text.build_model_comparison_table(report.fits)
        if report.alternatives
        else None,
        unconverged=[n for n, (_, r) in report.alternatives.items() if not r.convergence.converged],
        checks=pd.DataFrame(report.checks).assign(name=titles),
        misfit_cautions=cautions.format_misfit_cautions(model.spec, report.checks),
        sensitivity_cautions=cautions.format_sensitivity_cautions(report.sensitivity_results),
        description=fit_text.describe_model(model),
        formulas=fit_text.format_formulas(model),
        priors=fit_text.build_priors_table(run, model),
        **build_run_context(run),
    )
