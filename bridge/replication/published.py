"""A table of published numbers, each matched to the conditions, model and measure of a study."""

import math
import random
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from bridge.data.labels import Cell, format_label, is_missing, normalize_label
from bridge.data.table import Table
from bridge.errors import InputError
from bridge.formatting import format_level, format_list, truncate_text
from bridge.parameter_keys import to_wildcard
from bridge.replication.queries import Query
from bridge.replication.table_cells import (
    PrintedNumber,
    TableSource,
    find_decimal_mark,
    load_published_cells,
    parse_count,
    parse_number,
)
from bridge.simulation.definition import Definition, format_suggestion
from bridge.simulation.generators.registry import GeneratedData, derive_fit_seed
from bridge.simulation.identity import generate_probe_data
from bridge.simulation.job import SimulationJob
from bridge.simulation.measures import MEASURES

EXAMPLE_STUDY = "example"
"""The ``study`` of a built-in paper's estimates from real data."""
_REQUIRED_COLUMNS = ("model", "parameter", "measure", "published")
_OPTIONAL_COLUMNS = ("replications", "tolerance", "quantity", "remark")
_STANDARD_COLUMNS = (*_REQUIRED_COLUMNS, *_OPTIONAL_COLUMNS)
# These define a built-in paper's derived quantities. `where` is code, so users' tables have none.
_BUILTIN_COLUMNS = ("study", "kind", "where", "by", "statistic", "reading")
_IGNORED_COLUMN = re.compile(
    r"(notes?|comments?|remarks|source|page|table|row_name)|(column|unnamed)_.+"
)
_MEASURE_ALIASES = {
    "var": "variance",
    "estimate_variance": "variance",
    "0_coverage": "zero_coverage",
}
_PROPORTIONS = ("coverage", "zero_coverage")
_TRUTH_MEASURES = ("bias", "relative_bias", "rmse", "coverage")
_BOOLEAN_LABELS = {"true": True, "yes": True, "false": False, "no": False}
_MAX_PROBED_CONDITIONS = 12


@dataclass(frozen=True)
class PublishedNumber:
    """One row of a published table.

    Attributes
    ----------
    location
        The file and the row, for messages.
    query
        What to compute. Its `levels` hold the row's model and the factors that are not pooled.
    tolerance, replications
        The row's own tolerance, in the unit of `printed`, and the paper's data sets per condition.
    kind
        A key of `TOLERANCES`, or empty for the measure's default.
    reading
        Labels another reading of the first row that has the same `quantity`.
    """

    location: str
    quantity: str
    study: str
    query: Query
    printed: PrintedNumber
    tolerance: float | None = None
    replications: int | None = None
    kind: str = ""
    reading: str = ""
    remark: str = ""


def read_published_table(
    source: TableSource, studies: Mapping[str, Definition], is_builtin: bool = False
) -> list[PublishedNumber]:
    """Return the rows that have a number. They are of the first of `studies` unless they name one.

    Raises InputError for a row that names no condition, model or measure of its study.
    """
    table = load_published_cells(source)
    definitions = list(studies.values())[: None if is_builtin else 1]
    columns = _match_columns(table, definitions, is_builtin)
    parser = _RowParser(studies, find_decimal_mark(table))
    numbers, is_unformatted = [], []
    for index in range(len(table.locations)):
        row = {name: table.columns[heading][index] for name, heading in columns.items()}
        is_blank = is_missing(row["published"])
        # Footnotes have neither a number nor a measure, and a long table repeats its header.
        if (is_blank and row["measure"] is None) or normalize_label(
            row["published"]
        ) == "published":
            continue
        location = f"{table.source}, {table.format_rows([index])}"
        try:
            # A paper leaves some numbers out, but a row with too few cells also lacks one.
            number = parser.parse_row(row | {"published": 0.0} if is_blank else row, location)
        except InputError as error:
            raise InputError(t"{location}: {error}.") from None
        if is_blank:
            continue
        numbers.append(number)
        is_unformatted.append(isinstance(row["published"], float))
    if not numbers:
        raise table.build_error("the column published is empty. Type the paper's numbers there.")
    return _infer_percentages(_restore_trailing_zeros(numbers, is_unformatted))


def check_parameters(numbers: Iterable[PublishedNumber], job: SimulationJob) -> None:
    """Raise InputError for a row whose model lacks its parameter, or its measure a true value."""
    definition = job.definition
    failure_messages: dict[int, str] = {}

    @cache
    def generate_probe(condition: int) -> GeneratedData:
        return generate_probe_data(job, condition)

    @cache
    def list_names(model_index: int, condition: int, calls_function: bool) -> Collection[str]:
        generated = generate_probe(condition)
        if not (estimator := job.estimators.get(model_index)):
            return job.prepare_fit(model_index, generated.data_set, generated.truth).sources
        if definition.parameters or not calls_function:
            return definition.parameters or generated.truth
        # Only a call shows which statistics without a true value the function returns.
        states = np.random.get_state(), random.getstate()  # noqa: NPY002
        record = estimator.fit_data(generated, derive_fit_seed(definition, condition, 1))
        np.random.set_state(states[0])  # noqa: NPY002
        random.setstate(states[1])
        if not record.parameters:
            failure_messages[model_index] = record.message.rstrip(".")
        return record.parameters

    first_rows: dict[tuple[str, str, str], PublishedNumber] = {}
    for number in numbers:
        if not number.query.statistic:
            query = number.query
            first_rows.setdefault((query.model, query.parameter, query.measure), number)
    for (model, parameter, measure), number in first_rows.items():
        model_index, known_names = definition.labels.index(model), set[str]()
        conditions = select_conditions(definition, number.query)
        probes = np.unique(np.linspace(0, len(conditions) - 1, _MAX_PROBED_CONDITIONS, dtype=int))
        for calls_function, condition in product((False, True), conditions[probes].tolist()):
            names = list_names(model_index, condition, calls_function)
            if calls_function:
                known_names.update(names)
            if match_parameter(parameter, names) or to_wildcard(parameter) in names:
                break
        else:
            advice = format_suggestion(parameter, sorted(known_names))
            if model_index in failure_messages and not known_names:
                advice = f"Its function fails: {failure_messages[model_index]}"
            raise InputError(f"{number.location}: {model} estimates no {parameter!r}. {advice}.")
        truth = generate_probe(condition).truth
        if measure in _TRUTH_MEASURES and not match_parameter(parameter, truth):
            raise InputError(
                f"{number.location}: {measure} needs a true value of {parameter}, and the "
                "generator gives none. Return one from the generator, or use mean or variance."
            )


def select_conditions(definition: Definition, query: Query) -> np.ndarray:
    """Return the indexes of the conditions that have the levels of `query`."""
    indexes, levels = np.zeros(1, dtype=np.int64), dict(query.levels)
    for name, all_levels in definition.factors.items():
        codes = [all_levels.index(levels[name])] if name in levels else range(len(all_levels))
        indexes = (indexes[:, None] * len(all_levels) + np.array(codes)).ravel()
    return indexes


def match_name(text: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that equals `text`, or else differs only in case and spacing."""
    if text in names:
        return text
    matches = [name for name in names if _normalize_name(name) == _normalize_name(text)]
    return matches[0] if len(matches) == 1 else None


def match_parameter(text: str, names: Collection[str]) -> str | None:
    """Like `match_name`, where ``sigma[*]`` stands for the elements of sigma among `names`."""
    return match_name(text, {*names, *map(to_wildcard, names)})


@cache
def _normalize_name(text: str) -> str:
    return re.sub(r"[ _-]+", "_", normalize_label(text)).strip(":")


def _match_columns(
    table: Table, definitions: Sequence[Definition], is_builtin: bool
) -> dict[str, str]:
    """Return the table's heading for each factor, constant and standard column that it has."""
    factors = list(dict.fromkeys(name for each in definitions for name in each.factors))
    standard = [*_STANDARD_COLUMNS, *_BUILTIN_COLUMNS * is_builtin]
    if clashes := sorted(set(factors) & set(standard)):
        cause = "a published table has a column of that name. Rename the factor"
        raise definitions[0].build_error(f"factors.{clashes[0]}", cause)
    known_names, columns = [*factors, *standard], {}
    for heading in table.columns:
        name = match_name(heading, known_names) or match_name(heading, definitions[0].constants)
        if name is not None and name not in columns:
            columns[name] = heading
        elif not _IGNORED_COLUMN.fullmatch(_normalize_name(heading).replace(":", "")):
            raise table.build_error(
                f"the column {heading!r} is neither a factor of the study nor a standard column. "
                f"{format_suggestion(heading, known_names)}; a column named note is ignored."
            )
    if missing := [name for name in (*factors, *_REQUIRED_COLUMNS) if name not in columns]:
        raise table.build_error(
            f"there is no column {missing[0]}. The table needs one for each factor, left empty "
            f"where a number is pooled over its levels, then {', '.join(_REQUIRED_COLUMNS)}."
        )
    return columns


@dataclass(frozen=True)
class _RowParser:
    """Its errors give the cause and the remedy, without the location or a final period."""

    studies: Mapping[str, Definition]
    decimal_mark: str | None

    def parse_row(self, row: Mapping[str, Cell], location: str) -> PublishedNumber:
        main_study = next(iter(self.studies))
        definition = self.studies[main_study]
        own_names = {*definition.factors, *definition.constants} - set(_STANDARD_COLUMNS)
        text = defaultdict(str, {k: format_label(v) for k, v in row.items() if k not in own_names})
        study = text["study"] or main_study
        definition = self.studies.get(study, definition)
        levels = {}
        for name, cell in row.items():
            if cell is not None and name in definition.factors:
                if (level := self._match_level(name, cell, definition.factors[name])) is not None:
                    levels[name] = level
            elif (
                cell is not None and name in definition.constants and name not in _STANDARD_COLUMNS
            ):
                self._match_level(name, cell, [definition.constants[name]])
        model, measure, parameter = text["model"], text["measure"], text["parameter"]
        if not text["statistic"]:
            model = _require_name("model", model, definition.labels)
            alias = _MEASURE_ALIASES.get(_normalize_name(measure), measure)
            measure = _require_name("measure", alias, MEASURES)
            if not parameter:
                raise InputError("parameter is empty. Name what the number is a measure of")
            entry = definition.models[definition.labels.index(model)]
            if measure == "posterior_sd" and not (entry.has_spec or entry.file):
                raise InputError(f"{model} is a function, and has no posterior_sd. Delete the row")
        query = Query(
            measure,
            parameter,
            text["where"],
            text["by"],
            text["statistic"],
            model,
            tuple(levels.items()),
        )
        printed = self._require_number("published", row["published"])
        return PublishedNumber(
            location,
            text["quantity"] or _describe_query(query, definition),
            study,
            query,
            printed,
            self._parse_tolerance(row.get("tolerance"), printed),
            _parse_replications(row.get("replications")),
            *(text[name] for name in ("kind", "reading", "remark")),
        )

    def _match_level(self, name: str, cell: Cell, levels: Sequence[Any]) -> Any:
        """Return the one of `levels` in `cell`, or None for a dash or NA, which means pooled."""
        label, number = format_label(cell), parse_number(cell, self.decimal_mark)
        texts = [level for level in levels if isinstance(level, str)]
        # A label has lost the zero of "1.0", and a spreadsheet may have made a number of the text.
        text = cell if isinstance(cell, str) and cell in texts else match_name(label, texts)
        if text is not None:
            return text
        value: float | None = _BOOLEAN_LABELS.get(normalize_label(cell))
        if number and not number.relation:
            value = float(number.value)
        for scale in (1, 100) if number and number.is_percent else (1,):
            for level in levels:
                is_number = isinstance(level, int | float) and value is not None
                if is_number and math.isclose(level * scale, value or 0, rel_tol=1e-9):
                    return level
        if is_missing(cell):
            return None
        raise InputError(
            f"the study has no condition with {name} = {truncate_text(label)}. Choose from "
            f"{format_list(levels, 20)}, or leave the cell empty to pool them"
        )

    def _require_number(self, column: str, cell: Cell) -> PrintedNumber:
        if (number := parse_number(cell, self.decimal_mark)) is None:
            raise InputError(
                f"{column} is {truncate_text(format_label(cell))!r}, which is not one unambiguous "
                "number. Write it like 0.95, 95.0% or <0.001, with no mark between thousands"
            )
        return number

    def _parse_tolerance(self, cell: Cell, printed: PrintedNumber) -> float | None:
        if is_missing(cell):
            return None
        number = self._require_number(
            "tolerance", cell.lstrip("±") if isinstance(cell, str) else cell
        )
        if number.value < 0 or number.relation:
            raise InputError(f"tolerance is {format_label(cell)}. Give a number of 0 or more")
        is_relative = number.is_percent and not printed.is_percent
        return float(number.value * abs(printed.value) / 100 if is_relative else number.value)


def _require_name(column: str, text: str, names: Sequence[str]) -> str:
    if (name := match_name(text, names)) is None:
        cause = (
            f"the study has no {column} {truncate_text(text)!r}" if text else f"{column} is empty"
        )
        raise InputError(f"{cause}. {format_suggestion(text, list(names))}")
    return name


def _parse_replications(cell: Cell) -> int | None:
    if (count := parse_count(cell)) is None and not is_missing(cell):
        raise InputError(
            f"replications is {truncate_text(format_label(cell))!r}. Give the paper's number of "
            "data sets per condition, or leave it empty"
        )
    return count


def _describe_query(query: Query, definition: Definition) -> str:
    levels = dict(query.levels)
    parts = [
        f"{name} = {format_level(levels[name])}" if name in levels else f"all {name}"
        for name in definition.factors
    ]
    name = f"{query.measure} of {query.parameter}, {query.model}"
    return f"{name}: {', '.join(parts)}" if parts else name


def _restore_trailing_zeros(
    numbers: list[PublishedNumber], is_unformatted: list[bool]
) -> list[PublishedNumber]:
    """A spreadsheet stores 0.90 as 0.9, so such a cell gets its measure's median of decimals."""
    exponents = defaultdict(list)
    for number in numbers:
        exponents[number.query.measure].append(number.printed.value.as_tuple().exponent)
    medians = {measure: statistics.median_low(each) for measure, each in exponents.items()}
    restored = []
    for number, may_lack_zeros in zip(numbers, is_unformatted, strict=True):
        # A sum has the decimals of its longer term.
        value = number.printed.value + Decimal(f"0e{medians[number.query.measure]}")
        printed = replace(number.printed, value=value) if may_lack_zeros else number.printed
        restored.append(replace(number, printed=printed))
    return restored


def _infer_percentages(numbers: list[PublishedNumber]) -> list[PublishedNumber]:
    """Read coverages as percentages if one without a % sign exceeds 1."""
    bare = [n for n in numbers if n.query.measure in _PROPORTIONS and not n.kind]
    for number in bare:
        if not 0 <= number.printed.value <= 100:
            raise InputError(
                f"{number.location}: {number.query.measure} is {number.printed.value}. Give a "
                "proportion from 0 to 1, or a percentage."
            )
    bare = [number for number in bare if not number.printed.is_percent]
    if not (large := next((number for number in bare if number.printed.value > 1), None)):
        return numbers
    if small := next((number for number in bare if 0 < number.printed.value <= 1), None):
        raise InputError(
            f"{small.location}: {small.printed.value} could be a proportion, or a percentage like "
            f"{large.printed.value} in {large.location}. Give every percentage a % sign."
        )
    converted = {id(n): replace(n, printed=replace(n.printed, is_percent=True)) for n in bare}
    return [converted.get(id(number), number) for number in numbers]
