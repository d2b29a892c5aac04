"""The result of a replication: its tables, its summary and its directory."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from bridge.engines.registry import ENGINES, JAGS, NATIVE
from bridge.errors import InputError, Option
from bridge.io.atomic import check_inputs_preserved, has_visible_entries
from bridge.io.csv import write_csv
from bridge.replication import comparison
from bridge.replication.charts import build_agreement_chart, build_anova_table
from bridge.replication.cross_check import CrossCheck, compare_engines
from bridge.replication.paper import Paper
from bridge.replication.published import EXAMPLE_STUDY, PublishedNumber
from bridge.replication.verdicts import (
    KIND_BY_MEASURE,
    LOCATION_TOLERANCE,
    MIN_REPLICATIONS,
    TOLERANCES,
    VERDICTS,
)
from bridge.reporting.figures import export_figure
from bridge.reporting.rendering import render_template
from bridge.reporting.replication_page import plot_chart, render_replication_page
from bridge.simulation.definition import Definition
from bridge.simulation.result import Simulation
from bridge.simulation.store import FAILED, KEY_COLUMNS, LOCK_NAME, NOT_CONVERGED, replace_file

FORMAT_VERSION = 1
RECORD_NAME, STUDIES_NAME, CROSS_CHECK = "replication.json", "studies", "cross_check"
_TABLE_NAMES = ["comparison", "claims", "readings", "eta_squared", "fits", "problems"]
_TABLE_NAMES += ["cross_check", "cross_check_estimates", "cross_check_fits", "verdict_counts"]


@dataclass(frozen=True, eq=False)
class ReplicationConfig:
    """What to run. `studies` are keyed by the stems of their files."""

    paper: Paper
    studies: Mapping[str, Definition]
    numbers: Sequence[PublishedNumber]
    published_replications: int | None
    cross_check_size: int

    @property
    def main_study(self) -> Definition:
        return self.studies[self.paper.studies[0]]

    @property
    def cross_check_study(self) -> Definition:
        """The main study with the other engine."""
        engine = next(name for name in ENGINES if name != self.main_study.engine)
        return self.main_study.model_copy(update={"engine": engine})


class Replication:
    """A paper's results compared with ours.

    Attributes
    ----------
    comparison, claims
        A row for each published number and for each verbal claim, with its verdict.
    readings
        The numbers under every other reading that was tried.
    eta_squared
        A built-in paper's ANOVAs, in %.
    verdict_counts
        For the user's own table, the verdicts on each model, parameter and measure.
    fits
        The number of fits in each study, and of those that did not converge, failed or warned.
    studies
        The simulations, with every fit's estimates, by the stems of their study files.
    example_fits
        For each model, its summary on the paper's real data and whether it converged.
    """

    def __init__(
        self,
        config: ReplicationConfig,
        studies: Mapping[str, Simulation],
        example_fits: Mapping[str, tuple[pd.DataFrame, bool]],
        directory: Path | None = None,
    ) -> None:
        self.config, self.studies, self.example_fits = config, studies, example_fits
        self.folder, paper = directory, config.paper
        has_title = not paper.is_builtin and "title" in config.main_study.model_fields_set
        self.title = f"Replication of {config.main_study.title if has_title else paper.citation}"
        measures = {n: comparison.StudyMeasures(d, studies[n]) for n, d in config.studies.items()}
        summaries = {model: summary for model, (summary, _) in example_fits.items()}
        self.comparison, self.readings = comparison.compare_numbers(
            paper, config.numbers, measures, summaries
        )
        self.claims = comparison.compare_claims(paper, measures)
        self.eta_squared, self.charts, self.verdict_counts = pd.DataFrame(), [], None
        if paper.build_charts:
            resampled = measures[paper.studies[0]].resampled
            self.eta_squared = build_anova_table(resampled, paper.anova_parameters)
            self.charts = paper.build_charts(resampled)
        if paper.table is not None:
            keys = ["model", "parameter", "measure"]
            rows = self.comparison.assign(
                **{key: [getattr(number.query, key) for number in config.numbers] for key in keys}
            )
            counts = pd.DataFrame({verdict: rows["verdict"] == verdict for verdict in VERDICTS})
            groups = counts.groupby([rows[key] for key in keys], sort=False)
            self.verdict_counts = groups.sum().reset_index()
            self.charts.append(build_agreement_chart(rows))
        self.fits = _count_fits(studies)
        self.cross_check = self._compare_engines() if CROSS_CHECK in studies else None

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by the stem of its file."""
        columns = [*KEY_COLUMNS, "status", "message", "min_ess", "max_r_hat"]
        by_study = {name: study.problems[columns] for name, study in self.studies.items()}
        rows = pd.concat(by_study, names=["study"]).reset_index("study").reset_index(drop=True)
        tables = {"comparison": self.comparison}
        if self.config.paper.is_builtin:
            tables |= {"claims": self.claims, "readings": self.readings}
            tables["eta_squared"] = self.eta_squared
        tables |= {"fits": self.fits, "problems": rows}
        if check := self.cross_check:
            tables |= {"cross_check": check.summary, "cross_check_estimates": check.pairs}
            tables["cross_check_fits"] = check.fits
        if self.verdict_counts is not None:
            tables["verdict_counts"] = self.verdict_counts
        return tables

    @property
    def summary_lines(self) -> list[str]:
        """The result in sentences, the most important first."""
        count, published = self.config.main_study.replications, self.config.published_replications
        suffix = "" if published in (count, None) else f"; the paper has {published:,}"
        totals = self.fits[["fits", "not_converged", "failed"]].sum()
        lines = [
            _format_verdict_counts(self.comparison, "published numbers"),
            *[_format_verdict_counts(self.claims, "claims in words")] * (len(self.claims) > 0),
            f"Replications a condition: {count:,}{suffix}.",
            "{:,} fits in all, of which {:,} did not converge and {:,} failed.".format(*totals),
        ]
        if warned_count := self.fits["warned"].sum():
            lines.append(f"{warned_count:,} fits gave a warning; problems.csv lists them.")
        if self.cross_check:
            lines.append(self.cross_check.describe_agreement())
        n = sum(row.study == EXAMPLE_STUDY and not row.reading for row in self.config.numbers)
        if n and not self.example_fits:
            lines.append(f"{n} more numbers come from the paper's real data, and need --resetar.")
        return lines

    @property
    def problems(self) -> list[str]:
        """The checks of our own work that failed. A number that does not reproduce is not one."""
        not_converged = self.fits.loc[self.fits["study"] != CROSS_CHECK, "not_converged"]
        check = self.cross_check
        failures = {
            "Some fits did not converge; problems.csv gives the reasons.": not_converged.any(),
            "Some fits failed; problems.csv gives the reasons.": self.fits["failed"].any(),
            "The engines disagree; see cross_check.csv.": check and not check.engines_agree,
            "Some numbers have no value of ours; comparison.csv gives the reasons.": (
                self.comparison["note"].str.startswith(comparison.UNDEFINED_NOTE).any()
            ),
        }
        for model, (_, is_converged) in self.example_fits.items():
            failures[f"The {model} model of Table 4 did not converge."] = not is_converged
        return [message for message, has_failed in failures.items() if has_failed]

    @property
    def record(self) -> dict[str, Any]:
        return {
            "paper": self.config.paper.name,
            "scedbridge": version("scedbridge"),
            "engine": self.config.main_study.engine,
            "seed": self.config.main_study.seed,
            "replications": self.config.main_study.replications,
            "cross_check": self.config.cross_check_size,
        }

    def render_page(self) -> str:
        kinds = {row.kind or KIND_BY_MEASURE.get(row.query.measure) for row in self.config.numbers}
        rules = [rule for kind, rule in TOLERANCES.items() if kind in kinds]
        tolerances = [(rule.title, rule.absolute, 100 * rule.relative) for rule in rules]
        return render_replication_page(
            self.title,
            self.tables,
            self.charts,
            lines=self.summary_lines,
            names=self.config.paper.glossary,
            problems=self.problems,
            enough=MIN_REPLICATIONS,
            location_tolerance=LOCATION_TOLERANCE,
            tolerances=pd.DataFrame(tolerances, columns=["kind", "absolute", "% of published"]),
            facts=self.record,
        )

    def write_files(self, directory: Path) -> None:
        """Replace the tables, figures and page. The record is last, and marks them as complete."""
        page, tables = self.render_page(), self.tables
        for name in (RECORD_NAME, *(f"{n}.csv" for n in _TABLE_NAMES if n not in tables)):
            (directory / name).unlink(missing_ok=True)
        for name, table in tables.items():
            with replace_file(directory / f"{name}.csv") as path:
                write_csv(table, path)
        for chart in self.charts:
            with replace_file(directory / "figures" / f"{chart.name}.svg") as path:
                path.write_bytes(export_figure(plot_chart(chart), "svg"))
        summary = self.summary_lines + self.problems
        record = json.dumps({"format": FORMAT_VERSION, **self.record, "summary": summary}, indent=2)
        for name, text in {"report.html": page, RECORD_NAME: record + "\n"}.items():
            with replace_file(directory / name) as path:
                path.write_text(text, encoding="utf-8")

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.summary_lines, *self.problems])

    def _repr_html_(self) -> str:
        return render_template("replication_display.html", result=self)

    def _compare_engines(self) -> CrossCheck:
        main, check = self.studies[self.config.paper.studies[0]], self.studies[CROSS_CHECK]
        by_engine = {study.record["identity"]["engine"]: study for study in (main, check)}
        native, jags = by_engine[NATIVE.name], by_engine[JAGS.name]
        fits = jags.fits.merge(check.fits[KEY_COLUMNS]).join(main.conditions, "condition")
        labels = [model.label for model in self.config.main_study.models if model.has_spec]
        estimates = native.estimates[native.estimates["model"].isin(labels)]
        return compare_engines(estimates, jags.estimates, fits[fits["model"].isin(labels)])


def check_output_directory(directory: Path, *, inputs: Iterable[object]) -> None:
    """Raise InputError if `directory` holds `inputs`, or anything but an earlier replication."""
    remedy = t"Choose another {Option('out')}."
    if directory.exists() and not directory.is_dir():
        raise InputError(t"{directory} is a file, not a directory. {remedy}")
    markers = directory / STUDIES_NAME / "study" / LOCK_NAME, directory / RECORD_NAME
    if not any(map(Path.exists, markers)) and has_visible_entries(directory):
        raise InputError(t"{directory} is not empty and holds no replication to resume. {remedy}")
    names = [RECORD_NAME, STUDIES_NAME, "figures", "report.html"]
    names += [f"{name}.csv" for name in _TABLE_NAMES]
    check_inputs_preserved([directory / name for name in names], inputs)


def _count_fits(studies: Mapping[str, Simulation]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "study": name,
            "engine": "function"
            if model in study.record["identity"].get("estimators", ())
            else study.record["identity"]["engine"],
            "model": model,
            "fits": len(fits),
            "not_converged": int((fits["status"] == NOT_CONVERGED).sum()),
            "failed": int((fits["status"] == FAILED).sum()),
            "warned": int(study.has_warning[fits.index].sum()),
            "least_ess": fits["min_ess"].min(),
            "cpu_seconds": fits["seconds"].sum(),
        }
        for name, study in studies.items()
        for model, fits in study.fits.groupby("model", observed=True)
    )


def _format_verdict_counts(table: pd.DataFrame, noun: str) -> str:
    counts = ", ".join(f"{(table['verdict'] == verdict).sum()} {verdict}" for verdict in VERDICTS)
    text = f"{len(table)} {noun}: {counts}."
    if undecided := table["note"].str.startswith(comparison.UNDECIDED_NOTE).sum():
        text += f" Of the close ones, {undecided} are undecided within the Monte Carlo error."
    return text
