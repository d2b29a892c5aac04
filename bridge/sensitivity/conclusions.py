"""Whether a fit's conclusions hold under other models and other priors."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from bridge.models.spec import STRUCTURES
from bridge.parameter_keys import ParameterKey
from bridge.results.estimates import CLEAR_PROBABILITY

# A direction is doubtful below this. The gap to CLEAR_PROBABILITY keeps a result that varies
# slightly about one threshold from counting as a different conclusion.
_DOUBTFUL_PROBABILITY = 0.90
# By kind of alternative: how far an estimate may move, in half-widths of its 95% interval.
_MAX_SHIFTS = {"model": 1.0, "prior": 0.5}
_DIRECTION_COLUMNS = ("p_positive", "p_negative")

type _Row = dict[Any, Any]


class EffectSensitivity(NamedTuple):
    """An effect's row as fitted, against the converged alternatives of one `kind`.

    `other` is the row that most contradicts its direction or, if none does, the most distant one.
    `is_marginal` means that some of the 95% intervals contain 0 and some do not.
    """

    kind: str
    fitted: _Row
    other: _Row
    changes_conclusion: bool
    changes_size: bool
    is_marginal: bool


def assess_sensitivity(table: pd.DataFrame) -> Iterator[EffectSensitivity]:
    """Yield a result for each mean effect and kind of alternative in a sensitivity `table`.

    An averaged model is assessed against other priors only: each named model makes assumptions
    that it averages over, so they are expected to be vaguer or more confident.
    """
    rows = [
        row
        for row in table.dropna(subset="mean").to_dict("records")
        if row["converged"] and ParameterKey.parse(row["parameter"]).stem == "mean_effect"
    ]
    for kind in _MAX_SHIFTS:
        for fitted in (row for row in rows if row["kind"] == "fitted"):
            if kind == "model" and STRUCTURES[fitted["variant"]].is_averaged:
                continue
            name = fitted["parameter"]
            if others := [row for row in rows if (row["kind"], row["parameter"]) == (kind, name)]:
                yield _assess_effect(kind, fitted, others)


def _assess_effect(kind: str, fitted: _Row, others: list[_Row]) -> EffectSensitivity:
    direction = choose_direction_column(fitted, *others)
    conflicting = [row for row in others if _is_conflict(fitted, row)]
    column = direction if conflicting else "mean"
    other = max(conflicting or others, key=lambda row: abs(row[column] - fitted[column]))
    max_shift = _MAX_SHIFTS[kind] * (fitted["q97.5"] - fitted["q2.5"]) / 2
    changes_size = not conflicting and abs(other["mean"] - fitted["mean"]) > max_shift
    is_marginal = len({row["q2.5"] <= 0 <= row["q97.5"] for row in (fitted, *others)}) > 1
    return EffectSensitivity(kind, fitted, other, bool(conflicting), changes_size, is_marginal)


def choose_direction_column(*rows: _Row) -> str:
    """Return "p_positive" or "p_negative", whichever has the highest value in `rows`."""
    return max(_DIRECTION_COLUMNS, key=lambda column: max(row[column] for row in rows))


def _is_conflict(*rows: _Row) -> bool:
    ranges = (sorted(row[column] for row in rows) for column in _DIRECTION_COLUMNS)
    return any(high >= CLEAR_PROBABILITY and low < _DOUBTFUL_PROBABILITY for low, high in ranges)
