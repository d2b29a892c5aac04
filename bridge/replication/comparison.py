"""Compare each published number and claim with ours, under every reading of the paper."""

import csv
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bridge.arrays import FloatArray
from bridge.formatting import format_number
from bridge.replication import verdicts
from bridge.replication.paper import Paper
from bridge.replication.published import (
    EXAMPLE_STUDY,
    PublishedNumber,
    match_parameter,
    select_conditions,
)
from bridge.replication.queries import Query, ResampledMeasures
from bridge.replication.verdicts import CLOSE, NOT_REPRODUCED, REPRODUCED, UNDECIDED
from bridge.simulation.definition import Definition
from bridge.simulation.measures import compute_measures, pool_cases
from bridge.simulation.result import Simulation

type Row = Mapping[str, str]
type MeasuresByStudy = Mapping[str, StudyMeasures]

UNDECIDED_NOTE = "Undecided: the Monte Carlo error is too large to tell."
UNDEFINED_NOTE = "Undecided, since ours is undefined"
_UNDEFINED_CAUSES = {
    **dict.fromkeys(("coverage", "zero_coverage", "width"), "the model gives no interval"),
    "relative_bias": "it needs a true value other than 0",
    "variance": "it needs two estimates",
}
_BOUND_NOTES = {"": "", ">": "Published as a lower bound.", "<": "Published as an upper bound."}
_EXAMPLE_NOTE = "The authors read their data off graphs, so another reading of them will differ."


class _Evaluation(NamedTuple):
    """Our value under one reading of the paper. `label` is empty for the stated method."""

    label: str
    value: float
    mcse: float
    verdict: str
    note: str = ""

    def build_row(self, notes: list[str]) -> tuple[float, float, str, str]:
        is_undecided = self.verdict == UNDECIDED
        is_imprecise = is_undecided and not self.note.startswith(UNDEFINED_NOTE)
        note = " ".join(filter(None, [UNDECIDED_NOTE * is_imprecise, *notes]))
        return self.value, self.mcse, CLOSE if is_undecided else self.verdict, note


class StudyMeasures:
    """A study's measures by condition, and resamples of them for derived quantities."""

    def __init__(self, definition: Definition, simulation: Simulation) -> None:
        self.definition, self.simulation = definition, simulation
        self.get_by_condition = cache(self._compute_by_condition)

    @cached_property
    def resampled(self) -> ResampledMeasures:
        estimates, conditions = self.simulation.estimates, self.simulation.conditions
        return ResampledMeasures(estimates, conditions, self.definition.replications)

    def _compute_by_condition(self, model: str, parameter: str) -> dict[str, FloatArray]:
        """Return each measure and MCSE by condition index, with NaN where it is undefined."""
        estimates = self.simulation.estimates
        names = list(estimates["parameter"].cat.categories)
        table, name = self.simulation.condition_measures, match_parameter(parameter, names)
        if name is not None and name not in names:
            estimates = pool_cases(estimates)
            table = compute_measures(estimates[estimates["parameter"] == name])
        table = table[(table["model"] == model) & (table["parameter"] == name)]
        table = table.set_index("condition").drop(columns=["model", "parameter"])
        table = table.reindex(self.simulation.conditions.index)
        return {column: table[column].to_numpy(dtype=float) for column in table}


def compare_numbers(
    paper: Paper,
    numbers: Sequence[PublishedNumber],
    studies: MeasuresByStudy,
    example: Mapping[str, pd.DataFrame],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return comparison.csv and readings.csv. `example` holds each model's real-data summary."""
    comparison, readings, other_readings = [], [], defaultdict(list)
    for number in numbers:
        if number.reading:
            other_readings[number.quantity].append(number)
    for number in numbers:
        if number.reading or (number.study == EXAMPLE_STUDY and not example):
            continue
        quantity, published = number.quantity, float(number.printed.value)
        stated, *others = [
            _evaluate_number(reading, variant, studies.get(study), example)
            for variant, study in _list_variants(paper, number.study)
            for reading in (number, *other_readings[quantity])
        ]
        notes = [stated.note, _BOUND_NOTES[number.printed.relation], number.remark]
        if stated.verdict not in (REPRODUCED, UNDECIDED):
            texts = [f"{e.label}: {format_number(e.value)} ({e.verdict})" for e in others]
            notes += [_EXAMPLE_NOTE * (number.study == EXAMPLE_STUDY), _format_readings(texts)]
        comparison.append((quantity, published, *stated.build_row(notes)))
        readings += [(quantity, e.label, published, e.value, e.mcse, e.verdict) for e in others]
    columns = ["published", "ours", "mcse", "verdict"]
    return (
        pd.DataFrame(comparison, columns=["quantity", *columns, "note"]),
        pd.DataFrame(readings, columns=["quantity", "reading", *columns]),
    )


def compare_claims(paper: Paper, studies: MeasuresByStudy) -> pd.DataFrame:
    """Return claims.csv: the verdict on each verbal claim, and its minimum ``margin``."""
    table, rows = [], []
    if paper.is_builtin:
        with paper.get_path("claims.csv").open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file))
    for row in rows:
        (stated, values), *others = [
            _evaluate_claim(row, label, studies[study].resampled)
            for label, study in _list_variants(paper, row["study"])
        ]
        texts = [f"{e.label}: {e.verdict}" for e, _ in others if stated.verdict == NOT_REPRODUCED]
        margin, mcse, verdict, note = stated.build_row([_format_readings(texts)])
        table.append((row["claim"], margin, mcse, verdict, values, note))
    return pd.DataFrame(table, columns=["claim", "margin", "mcse", "verdict", "values", "note"])


def _list_variants(paper: Paper, study: str) -> list[tuple[str, str]]:
    """Return the label and the file stem of `study` as published, and then of its variants."""
    variants = [(label, stems[study]) for label, stems in paper.variants.items() if study in stems]
    return [("", study), *variants]


def _evaluate_number(
    number: PublishedNumber,
    variant: str,
    study: StudyMeasures | None,
    example: Mapping[str, pd.DataFrame],
) -> _Evaluation:
    query, printed, sd = number.query, number.printed, math.nan
    notes: list[str] = []
    if study is None:
        table = example[query.model].loc[query.parameter.split(" | ")]
        # The average of the MCSEs bounds the MCSE of the average.
        value, mcse = float(table["mean"].mean()), float(table["mcse"].mean())
    elif query.statistic:
        resamples = query.evaluate(study.resampled).iloc[0]
        value, mcse = _summarise_resamples(resamples, query.compute_min_mcse(study.resampled))
    else:
        value, mcse, sd, notes = _average_conditions(query, study)
    if number.kind:
        rule = verdicts.TOLERANCES[number.kind]
        unit, tolerance = rule.unit, rule.compute_limit(float(printed.value))
    else:
        unit = 100.0 if printed.is_percent else 1.0
        tolerance = unit * verdicts.LOCATION_TOLERANCE * sd
        if kind := verdicts.KIND_BY_MEASURE.get(query.measure):
            tolerance = unit * verdicts.TOLERANCES[kind].compute_limit(float(printed.value) / unit)
    tolerance = tolerance if number.tolerance is None else number.tolerance
    value, mcse, published_mcse = unit * value, unit * mcse, 0.0
    if study and number.replications and mcse > 0:
        published_mcse = mcse * math.sqrt(study.definition.replications / number.replications)
        notes.append(
            f"The paper's own Monte Carlo SE is {format_number(published_mcse, digits=2)}."
        )
    # A bias that is printed as "< .001" is that small in magnitude.
    is_magnitude = printed.relation == "<" and printed.value > 0 and query.measure.endswith("bias")
    compared = abs(value) if is_magnitude else value
    inflation = 1.0
    if study and not query.statistic:
        ratio, count = float(printed.value) / (value or math.inf), study.definition.replications
        inflation = verdicts.compute_mcse_inflation(query.measure, count, ratio)
    verdict = verdicts.classify_number(
        printed.value, printed.relation, tolerance, compared, inflation * mcse, published_mcse
    )
    if study and query.statistic and _has_too_few_replications(query, study.resampled):
        verdict = UNDECIDED
    label = ", and ".join(filter(None, (variant, number.reading)))
    return _Evaluation(label, value, mcse, verdict, " ".join(notes))


def _average_conditions(
    query: Query, study: StudyMeasures
) -> tuple[float, float, float, list[str]]:
    """Return a measure's mean over the query's conditions, its MCSE, the SD and notes."""
    columns = study.get_by_condition(query.model, query.parameter)
    selected = select_conditions(study.definition, query)
    rows = selected[~np.isnan(columns[query.measure][selected])]
    if not (count := len(rows)):
        has_estimates = not np.isnan(columns["mean"][selected]).all()
        cause = (
            _UNDEFINED_CAUSES.get(query.measure, "it needs a true value") if has_estimates else ""
        )
        return (
            math.nan,
            math.nan,
            math.nan,
            [f"{UNDEFINED_NOTE}: {cause or 'there is no estimate'}."],
        )
    notes = []
    if count < len(selected):
        notes.append(f"Ours is defined in {count:,} of the {len(selected):,} conditions.")
    # The conditions' data sets are independent.
    mcse = np.sqrt((columns[f"{query.measure}_mcse"][rows] ** 2).sum()) / count
    if query.measure.endswith("coverage"):  # If every interval covers, the estimated SE is 0.
        mcse = np.maximum(mcse, 1 / (count * study.definition.replications))
    value, sd = columns[query.measure][rows].mean(), np.sqrt(columns["variance"][rows].mean())
    return float(value), float(mcse), float(sd), notes


def _evaluate_claim(row: Row, label: str, measures: ResampledMeasures) -> tuple[_Evaluation, str]:
    by = f"{row['each']} {row['by']}".strip()
    query = Query(row["measure"], row["parameter"], row["where"], by, row["statistic"])
    values = query.evaluate(measures)
    margins = verdicts.compute_claim_margin(row["test"], values, row["each"])
    margin, mcse = _summarise_resamples(margins, query.compute_min_mcse(measures))
    is_undecided = _has_too_few_replications(query, measures)
    verdict = UNDECIDED if is_undecided else verdicts.classify_claim(margin, mcse)
    return _Evaluation(label, margin, mcse, verdict), _format_values(values[0], row["each"])


def _summarise_resamples(resamples: pd.Series, min_mcse: float) -> tuple[float, float]:
    """Return the value and its MCSE, which is NaN for one replication, which has no resamples."""
    return float(resamples.iloc[0]), float(np.maximum(resamples.iloc[1:].std(), min_mcse))


def _has_too_few_replications(query: Query, measures: ResampledMeasures) -> bool:
    return query.is_biased_by_noise and measures.replications < verdicts.MIN_REPLICATIONS


def _format_readings(texts: list[str]) -> str:
    return f"Other readings: {'; '.join(texts)}." if texts else ""


def _format_values(values: pd.Series, factor: str = "") -> str:
    """Return text such as "model sa: rho 0 = 0.91, 0.2 = 0.88; ..."."""
    if factor:
        groups = values.groupby(factor, sort=False)
        return "; ".join(f"{factor} {k}: {_format_values(v.droplevel(factor))}" for k, v in groups)
    if values.index.name is None:
        return format_number(values.iloc[0])
    pairs = (f"{level} = {format_number(v)}" for level, v in values.items() if not math.isnan(v))
    return f"{values.index.name} {', '.join(pairs)}"
