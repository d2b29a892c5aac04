"""A study's effect sizes as tables, with notes on how to read them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from html import escape
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bridge.arrays import FloatArray, IntArray, split_groups
from bridge.data.headings import DIRECTIONS
from bridge.data.limits import MAX_STEPS
from bridge.data.study import NoteKind, Study
from bridge.effect_sizes import indices
from bridge.effect_sizes.between_cases import compute_between_case_smd
from bridge.effect_sizes.indices import EffectSize, MeasurementScale
from bridge.errors import InputError, Option, format_message
from bridge.formatting import format_list

_DIRECTIONS = {"up": "an increase", "down": "a decrease"}
_MAX_DISPLAY_ROWS = 60
_MAX_SD_RATIO = 20
"""Between cases whose measures have different names, beyond which their units differ too."""
# Column names of effects.csv and between_cases.csv are a stored format.
_TITLES = {"nap": "NAP", "tau": "Tau", "tau_u": "Tau-U", "tau_bc": "Tau-BC"}
_TITLES |= {"pnd": "PND", "pem": "PEM", "smd": "SMD", "lrri": "LRRi"}
_WITH_INTERVALS = ("nap", "tau", "tau_bc", "smd", "lrri")
_ESTIMATE_COLUMNS = (
    *("estimate", "se", "lower", "upper", "df"),
    *("unadjusted", "mean_difference", "total_variance", "phi", "icc"),
)
_BETWEEN_CASE_COLUMNS = "phase_a", "phase_b", "method", "cases", "n_obs", *_ESTIMATE_COLUMNS, "note"


@dataclass(frozen=True)
class EffectOptions:
    """The keywords of `bridge.effects` that apply once a study is read."""

    scale: MeasurementScale
    pool_phases: bool = False
    reml: bool = False
    follow_up: int | None = None

    def __post_init__(self) -> None:
        value: Any = self.follow_up
        if value is not None and not (isinstance(value, Integral) and 1 <= int(value) <= MAX_STEPS):
            raise InputError(
                t"{Option('follow_up')} is {value!r}; give a session from 1 to {MAX_STEPS:,}."
            )


@dataclass(frozen=True, eq=False, repr=False)
class Effects:
    """The result of `bridge.effects`.

    Attributes
    ----------
    table
        One row for each case and treatment, as in effects.csv.
    between_cases
        One row for each treatment, as in between_cases.csv.
    study, studies
        What was read. With ``cluster``, `study` is None and `studies` has each cluster's.
    notes
        What was compared, and in which direction.
    private_notes
        What was excluded, and why a study could not be read. They are never stored.
    """

    table: pd.DataFrame
    between_cases: pd.DataFrame
    study: Study | None
    notes: tuple[str, ...]
    private_notes: tuple[str, ...] = ()
    studies: Mapping[str, Study] = field(default_factory=dict)
    folder: Path | None = None

    @property
    def reading_notes(self) -> list[str]:
        """The notes of `study`, or those of each of `studies` under its name."""
        if self.study is not None:
            return list(self.study.notes)
        return [f"{name}: {' '.join(each.notes)}" for name, each in self.studies.items()]

    @property
    def _has_several_treatments(self) -> bool:
        studies = [self.study] if self.study else self.studies.values()
        return any(len(each.conditions) > 2 for each in studies)

    def __repr__(self) -> str:
        table = self._format_table().to_string(index=False, max_rows=_MAX_DISPLAY_ROWS)
        return "\n\n".join(["\n".join(self.notes), table, "\n".join(self._format_footer())])

    def _repr_html_(self) -> str:
        head, foot = ("<br>".join(map(escape, x)) for x in (self.notes, self._format_footer()))
        table = self._format_table().to_html(index=False, max_rows=_MAX_DISPLAY_ROWS)
        return f"<p>{head}</p>{table}<p>{foot}</p>"

    def _format_table(self) -> pd.DataFrame:
        table = self.table[list(_TITLES)].map(lambda x: "undefined" if np.isnan(x) else f"{x:.2f}")
        if self._has_several_treatments:
            table.insert(0, "treatment", self.table["phase_b"].fillna(""))
        table.insert(0, "case", self.table["case"])
        if self.studies:
            table.insert(0, "cluster", self.table["cluster"])
        return table.rename(columns=_TITLES)

    def _format_footer(self) -> list[str]:
        has_several = self._has_several_treatments
        lines = [
            f"{f'{row.cluster}, ' if self.studies else ''}{row.case}"
            f"{f', {row.phase_b}' if has_several and row.n_b else ''} - {row.note}"
            for row in self.table[self.table["note"] != ""].itertuples()
        ]
        if (hidden_count := len(lines) - _MAX_DISPLAY_ROWS) > 0:
            lines[-hidden_count:] = [f"The column note of the table has {hidden_count:,} more."]
        for row in self.between_cases.itertuples():
            value = "" if np.isnan(row.estimate) else f"{row.estimate:.2f} from {row.cases} cases"
            if not np.isnan(row.se):
                value += f" (SE {row.se:.2f}, 95% interval {row.lower:.2f} to {row.upper:.2f})"
            text = " ".join(filter(None, [value and f"{value}.", row.note]))
            name = f" of {row.cluster}" if self.studies else ""
            phases = "" if pd.isna(row.phase_a) else f", {row.phase_b} minus {row.phase_a}"
            lines.append(f"Between-case SMD{name}{phases}: {text}")
        return lines


def build_case_table(study: Study, direction: str | None = None) -> pd.DataFrame:
    """Return `Effects.table` under the default options. `direction` yields to the study's own."""
    if direction and study.case_direction is None:
        study = replace(study, case_direction=np.full(len(study.cases), DIRECTIONS[direction]))
    is_pooled = study.design == "alternating-treatments"
    return pd.DataFrame(_build_case_rows(study, MeasurementScale(), is_pooled))


def compute_effect_sizes(study: Study, options: EffectOptions) -> Effects:
    """Compute the indices of each case, in its direction or else upwards, and the pooled SMD."""
    scale = options.scale
    if study.size is not None:
        label = f"{study.outcome_label} per trial or unit of exposure"
        study = replace(study, outcome=study.outcome / study.size, size=None, outcome_label=label)
    # Points read off a graph may exceed the ceiling slightly.
    if scale.ceiling and (maximum := np.nanmax(study.outcome)) > 1.05 * scale.ceiling:
        raise InputError(
            t"{study.source}: {study.outcome_label} reaches {maximum:g}, so it is not a "
            t"{scale.name}. Choose another {Option('scale')}."
        )
    is_pooled = options.pool_phases or study.design == "alternating-treatments"
    table = pd.DataFrame(_build_case_rows(study, scale, is_pooled))
    smds = [
        compute_between_case_smd(study, index, options.reml, options.follow_up)
        for index in range(1, len(study.conditions))
    ]
    between_cases = pd.DataFrame({n: [getattr(x, n) for x in smds] for n in _BETWEEN_CASE_COLUMNS})
    notes = [
        _describe_direction(table, study.outcome_label),
        "Each row compares all of a case's baseline sessions with all of a treatment's."
        if is_pooled
        else "Each row compares a case's first baseline phase with its first phase of a treatment.",
        f"The log response ratio takes the outcome's scale as {scale.name} (--scale).",
        "Standard errors and intervals for a case assume independent observations.",
    ]
    if study.design == "reversal" and not is_pooled:
        notes.append("Give --pool-phases to use a reversal's later phases too.")
    if options.follow_up is not None:
        notes.append(
            f"The between-case SMD is taken at treatment session {options.follow_up}, from a REML "
            "fit with a baseline trend and a change in trend."
        )
    if study.clusters:
        notes.append(
            f"The between-case SMD pools the {len(study.clusters):,} groups of "
            f"{study.cluster_label}. Give that column as --cluster for each one's."
        )
    return Effects(table, between_cases, study, tuple(notes), study.private_notes)


def _describe_direction(table: pd.DataFrame, outcome_label: str) -> str:
    direction, *others = table["direction"].unique()
    change = f"{_DIRECTIONS[direction]} in {outcome_label} (--direction {direction})"
    change = "in each case's own direction" if others else change
    return f"Improvement is {change}: NAP and PEM above 0.5, the others above 0."


def compute_cluster_effect_sizes(
    studies: Mapping[str, Study | InputError], options: EffectOptions
) -> Effects:
    """Compute each study's effect sizes. One that cannot be used gets a row that says so."""
    results, errors, smd_tables = {}, {}, {}
    for name, study in studies.items():
        try:
            if isinstance(study, InputError):
                raise study
            results[name] = result = compute_effect_sizes(study, options)
        except InputError as error:
            # The message may list excluded columns or values, so it is not stored.
            errors[name] = format_message(error, as_flags=True)
            smd_tables[name] = pd.DataFrame({"note": ["Undefined: the data could not be used."]})
            continue
        direction, *others = result.table["direction"].unique()
        smd_tables[name] = table = result.between_cases.assign(
            direction=None if others else direction
        )
        for note in (note for note in study.notes if note.kind is NoteKind.UNLIKE_CASES):
            if _has_unlike_scales(study):
                table[list(_ESTIMATE_COLUMNS)] = np.nan
                table["note"] = "Undefined: the cases' outcomes are on different scales."
            table["note"] = (table["note"] + f" {note}").str.strip()
    if not results:
        raise InputError(f"No study could be used. {next(iter(errors.values()))}")
    table = _stack_tables({name: result.table for name, result in results.items()})
    columns = ["cluster", *_BETWEEN_CASE_COLUMNS[:-1], "direction", "note"]
    between_cases = _stack_tables(smd_tables)[columns].astype({"cases": "Int64", "n_obs": "Int64"})
    notes = [_describe_direction(table, "the outcome")]
    notes += dict.fromkeys(note for result in results.values() for note in result.notes[1:])
    estimated = set(between_cases.dropna(subset="estimate")["cluster"])
    if unusable := [name for name in studies if name not in estimated]:
        notes.append(
            f"No between-case SMD for {len(unusable):,} of {len(studies):,} studies: "
            f"{format_list(unusable, len(unusable))}."
        )
    private_notes = [*dict.fromkeys(note for x in results.values() for note in x.private_notes)]
    private_notes += [f"{name} could not be used: {text}" for name, text in errors.items()]
    used = {name: result.study for name, result in results.items() if result.study}
    return Effects(table, between_cases, None, tuple(notes), tuple(private_notes), used)


def _has_unlike_scales(study: Study) -> bool:
    sds = pd.Series(study.outcome / study.size_or_ones).groupby(study.case).std()
    return bool(sds.max() > _MAX_SD_RATIO * sds[sds > 0].min())


def _stack_tables(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["cluster", None]).reset_index("cluster").reset_index(drop=True)


def _build_case_rows(
    study: Study, scale: MeasurementScale, is_pooled: bool
) -> Iterator[dict[str, Any]]:
    """Yield the rows of effects.csv. A case that stays in baseline gets a row that says so."""
    observed, phase = np.flatnonzero(~np.isnan(study.outcome)), study.phase
    ratio = study.outcome / study.size_or_ones
    undefined = dict.fromkeys(_TITLES, EffectSize(note="undefined, as the case stays in baseline"))
    for rows in map(observed.take, split_groups(study.case[observed])):
        condition, outcome = study.condition[rows], ratio[rows]
        is_up = study.case_direction is None or study.case_direction[study.case[rows[0]]] > 0
        for treatment in sorted(set(condition.tolist()) - {0}) or [1]:
            a, b = np.flatnonzero(condition == 0), np.flatnonzero(condition == treatment)
            if b.size and not is_pooled:
                a, b = _select_first_phases(phase[rows], a, b)
            yield {
                "case": study.cases[study.case[rows[0]]],
                "phase_a": study.conditions[0],
                "phase_b": study.conditions[treatment] if b.size else None,
                "n_a": len(a),
                "n_b": len(b),
                "direction": "up" if is_up else "down",
            } | _flatten_estimates(
                _compare_phases(outcome, a, b, is_up, scale) if b.size else undefined
            )


def _select_first_phases(phase: IntArray, a: IntArray, b: IntArray) -> tuple[IntArray, IntArray]:
    """Restrict indices `a` and `b` to the first baseline and the next, or else last, treatment."""
    start = next(iter(b[b > a[0]]), b[-1])
    return a[phase[a] == phase[a[0]]], b[phase[b] == phase[start]]


def _compare_phases(
    outcome: FloatArray, index_a: IntArray, index_b: IntArray, is_up: bool, scale: MeasurementScale
) -> dict[str, EffectSize]:
    """Return every effect size of `outcome[index_b]` against `outcome[index_a]`."""
    raw_a, raw_b = outcome[index_a], outcome[index_b]
    a, b = (raw_a, raw_b) if is_up else (-raw_a, -raw_b)
    unordered = EffectSize(note="the baseline does not all come before the treatment")
    return {
        "nap": indices.compute_nap(a, b),
        "tau": indices.compute_tau(a, b),
        "tau_u": indices.compute_tau_u(a, b) if index_a[-1] < index_b[0] else unordered,
        "tau_bc": indices.compute_tau_bc(a, b, index_a, index_b),
        "pnd": indices.compute_pnd(a, b),
        "pem": indices.compute_pem(a, b),
        "smd": indices.compute_smd(a, b),
        "lrri": indices.compute_log_response_ratio(raw_a, raw_b, is_up, scale),
    }


def _flatten_estimates(estimates: dict[str, EffectSize]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    titles_by_reason = defaultdict(list)
    for name, estimate in estimates.items():
        columns[name] = estimate.value + 0.0  # No -0.0.
        if name in _WITH_INTERVALS:
            columns |= {f"{name}_{key}": getattr(estimate, key) for key in ("se", "lower", "upper")}
        if estimate.note:
            titles_by_reason[estimate.note].append(_TITLES[name])
    notes = (
        f"{'All' if len(titles) == len(_TITLES) else ', '.join(titles)}: {reason}."
        for reason, titles in titles_by_reason.items()
    )
    return columns | {"note": " ".join(notes)}
