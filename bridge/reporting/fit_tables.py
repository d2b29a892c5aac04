"""The tables that a fit's page and its manuscript share, with their titles and notes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import pandas as pd

from bridge.effect_sizes.result import build_case_table
from bridge.formatting import format_count, format_list
from bridge.models.model import Model
from bridge.results import estimates
from bridge.results.run import Run

SUMMARY_ROW_LABELS = "Overall", "New cluster"

# Sivula et al. (2025): below these, the SE of a difference in elpd is not to be trusted.
_MIN_ELPD_DIFFERENCE, _MIN_LOO_OBSERVATIONS = 4, 100
_MAX_NONOVERLAP_CASES = 200


@dataclass(frozen=True, eq=False)
class ReportTable:
    """The columns of `frame` that have `headings`, some with fixed `decimals`."""

    title: str
    frame: pd.DataFrame
    headings: Mapping[str, str]
    note: str = ""
    decimals: Mapping[str, int] = field(default_factory=dict)

    @property
    def shown(self) -> pd.DataFrame:
        return self.frame[[name for name in self.headings if name in self.frame]]


def get_estimate_headings(model: Model) -> dict[str, str]:
    """Return the heading of each column of a table of effects that `model` needs."""
    median = {"median": "Median"} if model.spec.outcome_family.link_name else {}
    headings = {"mean": "Mean", **median, "q2.5": "2.5%", "q97.5": "97.5%"}
    up, down = ("better", "worse") if model.is_directed else ("increase", "decrease")
    headings["p_positive"] = f"P({up})"
    return headings | ({"p_negative": f"P({down})"} if model.space else {})


def list_hierarchy_tables(run: Run, model: Model) -> Iterator[ReportTable]:
    """Yield the SDs at both levels and the moderators' slopes, where `model` has them."""
    headings, scale = get_estimate_headings(model), describe_effect_scale(model)
    if model.hierarchy and model.hierarchy.clusters:
        labels = {"effect": "Effect", "level": "SD between", "median": "Median"}
        note = "The SD between cases is that within a cluster."
        if model.hierarchy.moderator_names:
            note += " Both SDs are what the moderators leave unexplained."
        note += f" {scale}"
        labels |= {name: headings[name] for name in ("q2.5", "q97.5")}
        yield ReportTable(
            "Variation of the effects", estimates.build_spread_table(run, model), labels, note
        )
    if model.hierarchy and model.hierarchy.moderator_names:
        labels = {"meaning": "Moderator", "effect": "Slope of"} | headings
        note = (
            "Each slope holds the other moderators constant, and the overall effect is that at "
            f"their means. A slope is an association and need not be a cause. {scale}"
        )
        yield ReportTable("Moderators", estimates.build_moderator_table(run, model), labels, note)


def describe_cluster_table(table: pd.DataFrame, model: Model, title: str) -> ReportTable:
    """Return the `table` of `build_cluster_effects_table` with its headings and last two labels."""
    frame = table.assign(cluster=[*table["cluster"][:-2], *SUMMARY_ROW_LABELS])
    headings = {"cluster": "Cluster", "case_count": "Cases"} | get_estimate_headings(model)
    note = f"The last row is the prediction for a new cluster. {describe_effect_scale(model)}"
    return ReportTable(title, frame, headings, note)


def describe_effect_scale(model: Model) -> str:
    if link := model.spec.outcome_family.link_name:
        return f"Values are on the {link} scale."
    unit = "each case's residual SDs" if model.spec.is_standardised else "the outcome's unit"
    return f"Values are in {unit}."


def build_nonoverlap_table(model: Model) -> ReportTable:
    study = model.study
    headings = {"case": "Case", "phase_b": "Treatment", "n_a": "Baseline n", "n_b": "Treatment n"}
    headings |= {"nap": "NAP", "nap_lower": "2.5%", "nap_upper": "97.5%", "tau_u": "Tau-U"}
    if len(study.conditions) < 3:
        del headings["phase_b"]
    scope = "first baseline phase with its first phase of a treatment"
    if study.design == "alternating-treatments":
        scope = "baseline sessions with those of a treatment"
    note = (
        f"Each row compares a case's {scope}. NAP above 0.5 and Tau-U above 0 mean "
        f"{'an improvement' if model.is_directed else 'an increase'}. Tau-U is corrected for the "
        "baseline's trend and can exceed 1. NAP's interval is a 95% confidence interval that "
        "assumes independent observations. An empty cell is undefined."
    )
    if (omitted_count := len(study.cases) - _MAX_NONOVERLAP_CASES) > 0:
        study = study.select_cases(range(_MAX_NONOVERLAP_CASES))
        note += f" The command effects gives the other {format_count(omitted_count, 'case')}."
    frame = build_case_table(study)
    decimals = dict.fromkeys(("nap", "nap_lower", "nap_upper", "tau_u"), 2)
    return ReportTable("Nonoverlap of each case", frame, headings, note, decimals)


def describe_loo_table(table: pd.DataFrame) -> ReportTable:
    """Return the `table` of `build_loo_table` with its headings."""
    numbers = {"elpd": "elpd", "se": "SE", "p_loo": "p_loo"}
    if len(table) > 1:
        numbers |= {"elpd_diff": "Difference", "se_diff": "SE of difference"}
    headings = {"model": "Model", **numbers, "unreliable_count": "High Pareto k"}
    note = (
        "elpd is the log density of each observation given all the others, summed: higher is "
        "better. p_loo is the effective number of parameters. The last column counts the "
        "observations that are too influential for the approximation. This measures how well a "
        "model fills in a missing session, not how well it estimates the effect."
    )
    title = "Leave-one-out cross-validation (LOO)"
    return ReportTable(title, table, headings, note, dict.fromkeys(numbers, 1))


def list_loo_findings(table: pd.DataFrame, observation_count: int) -> list[str]:
    """Return what makes the `table` of `build_loo_table` unreliable, then its conclusion."""
    causes = [
        f"{row['model']} (a high Pareto k at {format_count(row['unreliable_count'], 'session')})"
        if row["converged"]
        else f"{row['model']} (not converged)"
        for row in table.to_dict("records")
        if row["unreliable_count"] or not row["converged"]
    ]
    findings = [f"LOO is unreliable for {format_list(causes)}."] if causes else []
    if len(table) < 2:
        return findings
    best, others = table["model"].iloc[0], table.iloc[1:]
    is_worse = -others["elpd_diff"] > (2 * others["se_diff"]).clip(lower=_MIN_ELPD_DIFFERENCE)
    conclusion = "no model predicts clearly better than another."
    if is_worse.any():
        conclusion = (
            f"{best} predicts clearly better than {format_list(others['model'][is_worse])}."
        )
    findings.append(f"{'At face value' if causes else 'By LOO'}, {conclusion}")
    if observation_count < _MIN_LOO_OBSERVATIONS:
        findings.append(f"With {observation_count} observations, the SEs are probably too small.")
    return findings
