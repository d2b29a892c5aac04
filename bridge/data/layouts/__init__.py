"""The registry of table layouts, and the choice among their readings.

A layout is a module of this package with a function ``match_layout(table, options, is_forced)``.
That returns None if `table` has another layout, raises InputError if some cells are left over, and
otherwise returns the long table with its options. If `is_forced`, it needs no evidence in headings.
"""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from string.templatelib import Template

import numpy as np

from bridge.data.conditions import is_phase_word
from bridge.data.headings import PER_COLUMN, ReadOptions, get_heading
from bridge.data.roles import NoPhaseColumnError
from bridge.data.study import Study
from bridge.data.table import Table
from bridge.errors import InputError, Message, Option
from bridge.formatting import format_count, format_list

# Each is a module's name, with - for _. The order, most specific first, selects the error to show.
LAYOUTS = (
    "digitiser",
    "case-blocks",
    "condition-columns",
    "side-by-side",
    "phase-rows",
    "case-columns",
    "long",
)

type Parser = Callable[[Table, ReadOptions], Study]


def read_layout(table: Table, options: ReadOptions, layout: str | None, parse: Parser) -> Study:
    """Return the one study that the layouts find in `table`; `parse` reads a long table."""
    if layout is None and options.case == PER_COLUMN and PER_COLUMN not in table.columns:
        layout = "case-columns"
    names = [layout] if layout else [*LAYOUTS]
    studies, errors = _match_layouts(table, options, parse, names, is_forced=bool(layout))
    # The long layout leaves columns unused, so it must not hide another layout's leftover cells.
    if studies and not (errors and list(studies) == ["long"]):
        if are_equivalent(list(studies.values())):
            return next(iter(studies.values()))
        raise table.build_error(t"the table can be read in several ways.{_list_readings(studies)}")
    if not errors:
        raise table.build_error(
            t"the columns {format_list(table.columns, 30)} do not fit {Option('layout', layout)}. "
            t"Leave out {Option('layout')}, or see docs/data.md for the columns of each layout."
        )
    suffix = t""
    if not layout and isinstance(errors[0], NoPhaseColumnError):
        # Almost any columns can be forced to be cases, so that reading is no evidence.
        names.remove("case-columns")
        studies, _ = _match_layouts(table, options, parse, names, is_forced=True)
        last = get_heading([*table.columns][-1])
        if not (studies or options.baseline) and is_phase_word(last):
            studies, _ = _match_layouts(table, replace(options, baseline=last), parse, names, True)
            suffix = t" {Option('baseline', last)}"
    raise InputError(t"{errors[0]}{_list_readings(studies, suffix)}")


def _match_layouts(
    table: Table, options: ReadOptions, parse: Parser, names: list[str], is_forced: bool
) -> tuple[dict[str, Study], list[InputError]]:
    studies, errors = {}, []
    for name in names:
        module = import_module(f"{__name__}.{name.replace('-', '_')}")
        try:
            if match := module.match_layout(table, options, is_forced):
                studies[name] = parse(*match)
        except InputError as error:
            errors.append(error)
    return studies, errors


def are_equivalent(studies: list[Study]) -> bool:
    """Return whether `studies` differ in their labels at most."""
    arrays = [np.c_[each.case, each.session, each.condition, each.outcome] for each in studies]
    return all(np.array_equal(arrays[0], array, equal_nan=True) for array in arrays[1:])


def _list_readings(studies: dict[str, Study], suffix: Message = "") -> Template:
    message = t""
    for name, study in studies.items():
        message += (
            t" {Option('layout', name)}{suffix} reads {format_count(len(study.cases), 'case')} "
            t"and {format_count(np.isfinite(study.outcome).sum(), 'observation')} in the phases "
            t"{format_list(study.conditions, 6)}."
        )
    return message
