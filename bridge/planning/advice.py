"""A plan's table as sentences. The first sentence is the recommendation."""

import pandas as pd

from bridge.formatting import format_level
from bridge.models.spec import STRUCTURES
from bridge.planning import calibration_criteria as criteria
from bridge.planning.calibration_criteria import INFLATED, LOW_COVERAGE, TRUSTED, has_effect
from bridge.planning.design_space import SIZE_OPTIONS, DesignPoint, count_sessions

_CONVENTIONAL_POWER = 0.8
# With fewer, the SE of a false-positive rate of 5% is over 1.5 points.
_MIN_REPLICATIONS = 200
_ONE_SIDED_Z = 1.645
# For each verdict: the warning's heading, its column, and the aggregation that gives the worst.
_WARNINGS = {
    INFLATED: ("Too many false positives, where 5% is right", "false_positive_rate", "max"),
    LOW_COVERAGE: ("95% intervals hold the truth too seldom", "coverage", "min"),
}


def choose_model(rows: pd.DataFrame) -> str | None:
    """Return the most powerful of the models that are trusted at every point."""
    trusted, point_count = rows[rows["verdict"] == TRUSTED], rows["model"].value_counts().max()
    trusted = trusted[trusted.groupby("model")["model"].transform("size") == point_count]
    groups = trusted.assign(power=trusted["power"].where(has_effect(trusted), 0)).groupby("model")
    means = groups[["power", "rmse"]].mean()
    return next(iter(means.sort_values(["power", "rmse"], ascending=[False, True]).index), None)


def describe_model_choice(rows: pd.DataFrame, model: str | None) -> list[str]:
    """Return the recommendation of `model`, from the `rows` of one parameter."""
    if model is None and rows["best"].any():
        return [
            "No one model can be trusted at every setting. The table marks the best one, where "
            "there is one, for each."
        ]
    if model is None:
        return [
            "No model can be trusted with this design: report any of their intervals with caution."
        ]
    rows = rows[rows["model"] == model]
    power = rows["power"][has_effect(rows)]
    clause = f"finds the effect in {_format_range(power)} of studies, and " if len(power) else ""
    lines = [
        f"Use {_format_model(model)}. It {clause}reports an effect in "
        f"{_format_range(rows['false_positive_rate'], 1)} of studies that have none."
    ]
    if len(power) and power.max() < _CONVENTIONAL_POWER:
        lines += [f"That is less than the {_CONVENTIONAL_POWER:.0%} power that is usually sought."]
    return lines


def describe_default_model(table: pd.DataFrame, model: str | None) -> list[str]:
    """Return what the averaged model costs in power, where another `model` is recommended."""
    is_averaged = table["model"].map(lambda name: STRUCTURES[name].is_averaged)
    rows = table[is_averaged & (table["parameter"] == "mean_effect") & has_effect(table)]
    if rows.empty or model in set(rows["model"]) or (rows["verdict"] != TRUSTED).any():
        return []
    return [
        f"The default model ({' or '.join(rows['model'].unique())}) assumes less about the onset, "
        f"trends and errors, and finds mean_effect in {_format_range(rows['power'])} of studies."
    ]


def list_warnings(rows: pd.DataFrame, model: str | None = None) -> list[str]:
    """Return a sentence per failed criterion, with each model's worst value in any parameter."""
    groups = {name: group.groupby("model", sort=False) for name, group in rows.groupby("verdict")}
    lines, suffix = [], " at worst" if rows["model"].duplicated().any() else ""
    for verdict, (heading, column, aggregation) in _WARNINGS.items():
        if verdict in groups:
            values = groups[verdict][column].agg(aggregation).items()
            lines.append(f"{heading}: {', '.join(f'{m} ({v:.1%}{suffix})' for m, v in values)}.")
    if criteria.NOT_CONVERGED in groups:
        names = ", ".join(groups[criteria.NOT_CONVERGED].groups)
        lines.append(f"Too many fits fail or do not converge: {names}.")
    if (count := rows["replications"].min()) < _MIN_REPLICATIONS:
        return [*lines, f"{count} replications give only a rough answer; raise --replications."]
    # An inflated model is also more powerful, so one that passes by chance tends to be chosen.
    chosen = rows[rows["best"] == 1 if model is None else rows["model"] == model]
    rate = chosen["false_positive_rate"]
    bounds = rate + _ONE_SIDED_Z * (rate * (1 - rate) / chosen["replications"]) ** 0.5
    return lines + [
        f"The false-positive rate of {name} could be as high as {bound:.1%}; raise "
        "--replications to be sure of it."
        for name, bound in bounds.groupby(chosen["model"], sort=False).max().items()
        if bound > criteria.MAX_FALSE_POSITIVE_RATE
    ]


def describe_design(
    rows: pd.DataFrame, point: DesignPoint, is_reached: bool, target: float, listed: list[str]
) -> str:
    """Return the result of a search, from the `rows` of one parameter at `point`."""
    truths = ", ".join(
        f"{name} {format_level(point[name])}" for name in listed if name not in SIZE_OPTIONS
    )
    prefix, size = f"With {truths}, the" if truths else "The", _format_size(point)
    outcome = "no model can be trusted"
    if len(ranked := criteria.sort_by_power(rows[rows["verdict"] == TRUSTED])):
        best = ranked.iloc[0]
        outcome = f"{_format_model(best['model'])} has {best['power']:.0%} power"
    if is_reached:
        return f"{prefix} smallest design with {target:.0%} power is {size}. There {outcome}."
    return (
        f"{prefix} target of {target:.0%} power is out of reach. In the largest design tried, "
        f"{size}, {outcome}."
    )


def _format_size(point: DesignPoint) -> str:
    parts = [f"{point['baseline']} baseline and {point['treatment']} treatment sessions"]
    if point["reversals"]:
        parts.append(f"run {point['reversals'] + 1} times")
    if point["cases"] > 1:
        parts.append(f"for {point['cases']} cases")
    if point["cases"] > 1 and point["stagger"]:
        parts.append(f"staggered by {point['stagger']}")
    return " ".join(parts) + f" ({count_sessions(point)} in all)"


def _format_model(name: str) -> str:
    return f"{name} ({STRUCTURES[name].title})"


def _format_range(rates: pd.Series, digits: int = 0) -> str:
    return " to ".join(dict.fromkeys(f"{rate:.{digits}%}" for rate in (rates.min(), rates.max())))
