"""The rules for when a published number or claim is reproduced, fixed before any study was run."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import pandas as pd
from scipy.special import stdtrit

REPRODUCED, CLOSE, NOT_REPRODUCED = VERDICTS = "reproduced", "close", "not reproduced"
UNDECIDED = "undecided"
"""The Monte Carlo error is too large to decide. The tables show this as CLOSE, with a note."""
# Noise shrinks eta squared and pushes extremes and shares of conditions outwards, by an amount
# that a standard error does not show. With fewer replications they are undecided.
MIN_REPLICATIONS = 50


class Tolerance(NamedTuple):
    """The larger of `absolute` and `relative` applies, after multiplying our value by `unit`."""

    title: str
    absolute: float
    relative: float
    unit: float = 1.0

    def compute_limit(self, published: float) -> float:
        return max(self.absolute, self.relative * abs(published))


TOLERANCES = {
    "percent": Tolerance("Percentages", 2.0, 0.0, unit=100.0),
    "proportion": Tolerance("Coverage", 0.02, 0.0),
    "size": Tolerance("RMSEs, widths, SDs and variances", 0.0, 0.1),
    "bias": Tolerance("Relative biases", 0.02, 0.1),
    "eta_percent": Tolerance("Eta squared, in %", 3.0, 0.1, unit=100.0),
    "eta": Tolerance("Eta squared", 0.03, 0.1),
    "estimate": Tolerance("Estimates from real data", 0.05, 0.1),
    "count": Tolerance("Counts", 0.0, 0.0),
}
KIND_BY_MEASURE = {
    **dict.fromkeys(("coverage", "zero_coverage"), "proportion"),
    **dict.fromkeys(("rmse", "width", "posterior_sd", "variance"), "size"),
    "relative_bias": "bias",
}
"""The tolerance of a row that gives none. Other measures take `LOCATION_TOLERANCE`."""
LOCATION_TOLERANCE = 0.1
"""For a mean or a bias, which have the data's unit: a multiple of the SD of the estimates."""
# Each takes a row per level and a column per resample, and returns the claim's minimum margin.
_MARGIN_RULES: dict[str, Callable[..., pd.Series]] = {
    "rising": lambda v: v.diff().min(),
    "falling": lambda v: (-v).diff().min(),
    "order": lambda v, *levels: v.loc[list(levels)].diff().min(),
    "lowest": lambda v, level: v.drop(level).min() - v.loc[level],
    "highest": lambda v, level: v.loc[level] - v.drop(level).max(),
    "above": lambda v, bound: v.min() - float(bound),
    "below": lambda v, bound: float(bound) - v.max(),
    "within": lambda v, bound: float(bound) - (v.max() - v.min()),
}


def classify_number(
    printed: Decimal,
    relation: str,
    tolerance: float,
    value: float,
    mcse: float,
    published_mcse: float = 0.0,
) -> str:
    """Return the verdict on `value` against a `printed` number, or a bound (`relation` < or >).

    The gap is the distance to the values that round to `printed`, or that satisfy the bound. A
    number is reproduced when the gap is within `tolerance` plus two of the paper's own SEs, and a
    bound when it is within those SEs alone, provided that `mcse` is small enough to tell. Either is
    not reproduced when the gap exceeds twice the tolerance plus two SEs of the difference.
    """
    if math.isnan(value) or math.isnan(mcse):
        return UNDECIDED
    published, rounding = float(printed), 0.5 * 10.0 ** int(printed.as_tuple().exponent)
    gaps = {"": abs(value - published) - rounding, ">": published - value, "<": value - published}
    gap = gaps[relation] - 1e-12 * abs(published)  # The error of binary arithmetic.
    if gap > 2 * tolerance + 2 * math.hypot(mcse, published_mcse):
        return NOT_REPRODUCED
    if mcse > max(tolerance + 2 * published_mcse, 0.0 if relation else rounding):
        return UNDECIDED
    return REPRODUCED if gap <= (0.0 if relation else tolerance) + 2 * published_mcse else CLOSE


def compute_mcse_inflation(measure: str, replications: int, published_ratio: float) -> float:
    """Return the factor by which the SE from fewer than MIN_REPLICATIONS may be too small.

    It is Student's quantile over 2. The SE of a variance or an RMSE is also proportional to the
    value, so it is taken at the published one, which is `published_ratio` times ours.
    """
    if not 1 < replications < MIN_REPLICATIONS:
        return 1.0
    scale = max(1.0, published_ratio) if measure in ("variance", "rmse") else 1.0
    return scale * float(stdtrit(replications - 1, 0.975)) / 2


def classify_claim(margin: float, mcse: float) -> str:
    """Return the verdict on a claim, which is decided if `margin` exceeds two Monte Carlo SEs."""
    if not abs(margin) > 2 * mcse:
        return UNDECIDED
    return REPRODUCED if margin > 0 else NOT_REPRODUCED


def compute_claim_margin(test: str, values: pd.DataFrame, factor: str) -> pd.Series:
    """Return the minimum, over the levels of `factor`, of the margin by which `test` holds.

    `test` is a rule and its arguments, such as "order si sa" or "below 0.05". "flattest X" says
    that `values` have their smallest range in level X of `factor`.
    """
    rule, *arguments = test.split()
    if not factor:
        return _MARGIN_RULES[rule](values, *arguments)
    groups = {level: v.droplevel(factor) for level, v in values.groupby(factor, observed=True)}
    if rule == "flattest":
        ranges = pd.DataFrame({level: v.max() - v.min() for level, v in groups.items()}).T
        return _MARGIN_RULES["lowest"](ranges, *arguments)
    return pd.DataFrame([_MARGIN_RULES[rule](v, *arguments) for v in groups.values()]).min()
