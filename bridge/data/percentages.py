"""Convert percentages and proportions of known trials to counts."""

import re

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.headings import ReadOptions
from bridge.data.labels import format_label
from bridge.data.table import Table
from bridge.data.values import reject_rows
from bridge.errors import Option

CEILINGS = {"percentage": 100.0, "proportion": 1.0}
PERCENT_HEADING = re.compile(r"(?i)%|percent|pct|prozent|pourcent|porcent")
# How improbable it must be that counts fit a whole number of trials by chance as percentages.
_MAX_CHANCE = 1e-3


def convert_to_counts(
    table: Table, name: str, outcome: FloatArray, trials: FloatArray, options: ReadOptions
) -> tuple[FloatArray, str, list[str]]:
    """Return `outcome` as successes out of `trials`, its recorded unit, and a note on that."""
    observed = ~np.isnan(outcome)
    unit = options.recorded_as or _detect_unit(table, name, outcome[observed], trials[observed])
    if unit == "count":
        return outcome, unit, []
    counts = outcome * trials / CEILINGS[unit]
    nearest = np.floor(counts + 0.5)
    remedy = t"Correct it, or say how it was recorded with {Option('recorded_as')}."
    is_outside = (nearest < 0) | (nearest > trials)
    reject_rows(table, is_outside, outcome, f"{name} is outside the range of a {unit}", remedy)
    error = np.abs(counts - nearest)
    rounding_error = _compute_rounding_error(outcome[observed])
    is_inexact = error > rounding_error * trials / CEILINGS[unit]
    # Shares read off a graph fit only roughly, but whole numbers that do not fit suggest an error.
    if options.counts and not options.round_counts and rounding_error > 0.1:
        problem = f"{name} is not the {unit} of a whole number of the trials"
        remedy = (
            t"Check {Option('trials')}. If the values were read off a graph, give "
            t"{Option('round_counts', True)}; if they are counts, {Option('recorded_as', 'count')}."
        )
        reject_rows(table, is_inexact, outcome, problem, remedy)
    note = f"{name} is read as a {unit} of the trials, and converted to counts"
    if options.counts and is_inexact.any():
        note += f", rounded by at most {np.nanmax(error):.2g}"
    return nearest if options.counts else np.where(is_inexact, counts, nearest), unit, [f"{note}."]


def _compute_rounding_error(values: FloatArray) -> float:
    """Return half a unit of the last decimal digit that `values` use, up to the sixth."""
    exact = (n for n in range(6) if np.abs(values - values.round(n)).max() < 1e-9)
    return 0.5 * 10.0 ** -next(exact, 6) + 1e-9


def _detect_unit(table: Table, name: str, values: FloatArray, trials: FloatArray) -> str:
    """Return count, percentage or proportion for the observed `values` of the column `name`."""
    tolerance = _compute_rounding_error(values) * trials / 100
    counts = values * trials / 100
    is_exact = (np.abs(counts - counts.round()) <= tolerance).all()
    is_integer = np.abs(values - values.round()).max() < 1e-9
    if any(format_label(cell).endswith("%") for cell in set(table.columns[name])):
        return "percentage"
    if not is_integer and values.max() <= 1 and not (is_exact and trials.min() > 100):
        return "proportion"
    if PERCENT_HEADING.search(name):
        return "percentage"
    if values.max() > 105 or values.min() < -5 or (trials == 100).all():
        return "count"
    # One or two counts above their trials are more probably typos.
    exceeding_count = np.count_nonzero(values.round() > trials)
    if exceeding_count > 2 and (is_exact or not is_integer or 4 * exceeding_count > len(values)):
        return "percentage"
    distinct = np.unique(np.c_[values, tolerance][values > 0], axis=0)
    if not is_exact or np.minimum(2 * distinct[:, 1], 1).prod() > _MAX_CHANCE:
        return "count"
    if exceeding_count or not is_integer:
        return "percentage"
    raise table.build_error(
        t"the values of {name} ({table.format_labels(name, 6)}) could be counts or percentages of "
        t"the trials. Give {Option('recorded_as', 'count')} or "
        t"{Option('recorded_as', 'percentage')}."
    )
