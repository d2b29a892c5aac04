"""A plan's design options, the grid of their values, and the search for the smallest design."""

import inspect
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bridge.errors import InputError, Option
from bridge.simulation.definition import format_suggestion
from bridge.simulation.generators.general import general
from bridge.simulation.generators.registry import find_setting_error

type DesignPoint = dict[str, Any]
"""One value for each option: the settings of the general generator."""
type Levels = Mapping[str, list[Any]]

MAX_POINTS = 500
MIN_SESSIONS, MAX_SESSIONS, MIN_CASES, MAX_CASES = 3, 100, 2, 30
SEARCH_VARIABLES = ("sessions", "baseline", "treatment", "cases")
SIZE_OPTIONS = ("baseline", "treatment", "cases", "stagger", "reversals")
# None marks an option that has no default. Baek & Ferron (2020) take 0.2 as the typical rho.
DEFAULTS: DesignPoint = {"baseline": None, "treatment": None, "cases": 1, "stagger": 0}
DEFAULTS |= {"reversals": 0, "effect": None, "rho": 0.2, "trend": 0.0, "trend_change": 0.0}
DEFAULTS |= {"treatment_sigma": 1.0, "sd_intercept": 1.0, "sd_effect": 0.5, "sd_trend": 0.0}
DEFAULTS |= {"sd_trend_change": 0.0, "sd_rho": 0.0, "sigma_ratio": 1.0}
# These enter a point only if given. A data set's seed depends on all of its point's options.
_OPTIONAL_DEFAULTS = {"onset": "immediate", "time_constant": 3.0, "delay": 0, "restart": False}
DEFAULTS |= _OPTIONAL_DEFAULTS
_SINGLE_CASE_VALUES = {name: 0.0 for name in DEFAULTS if name.startswith("sd_")}
_SINGLE_CASE_VALUES |= {"stagger": 0, "sigma_ratio": 1.0}


def resolve_levels(options: Mapping[str, Any], varies_cases: bool = False) -> dict[str, list[Any]]:
    """Return each option's validated values, with defaults for those not in `options`.

    Between-case options are omitted if every design has one case. With `varies_cases`, for a
    search over the number of cases, the minimum is two.
    """
    for name in options.keys() - DEFAULTS.keys():
        raise InputError(f"plan has no option {name}. {format_suggestion(name, list(DEFAULTS))}.")
    levels = {name: _parse_levels(name, options.get(name, DEFAULTS[name])) for name in DEFAULTS}
    omitted = _OPTIONAL_DEFAULTS.keys() - options.keys()
    if "gradual" in levels["onset"]:
        omitted -= {"time_constant"}
    elif "time_constant" in options:
        raise InputError(t"{Option('time_constant')} needs {Option('onset', 'gradual')}.")
    levels = {name: values for name, values in levels.items() if name not in omitted}
    if varies_cases and levels["cases"] == [1]:
        levels["cases"] = [2]
    if levels["cases"] == [1]:
        for name, neutral_value in _SINGLE_CASE_VALUES.items():
            if levels.pop(name) != [neutral_value] and name in options:
                remedy = Option("cases", placeholder="N")
                raise InputError(t"{Option(name)} compares cases, and there is one. Add {remedy}.")
    if (count := math.prod(map(len, levels.values()))) > MAX_POINTS:
        raise InputError(
            f"The lists make {count:,} combinations, and the limit is {MAX_POINTS}. Shorten them, "
            "or write a study file for scedbridge simulate."
        )
    return levels


def expand_grid(levels: Levels) -> list[DesignPoint]:
    return [dict(zip(levels, row, strict=True)) for row in itertools.product(*levels.values())]


def remove_effect(point: DesignPoint) -> DesignPoint:
    return point | {n: type(point[n])(0) for n in ("effect", "trend_change") if n in point}


def has_immediate_onset(levels: Levels) -> bool:
    return "gradual" not in levels.get("onset", ()) and not any(levels.get("delay", ()))


def count_sessions(point: DesignPoint) -> int:
    """Return the number of sessions, summed over the cases."""
    cases, cycles = point["cases"], point["reversals"] + 1
    stagger_total = point.get("stagger", 0) * cases * (cases - 1) // 2
    return cases * cycles * (point["baseline"] + point["treatment"]) + stagger_total


def check_search(levels: Levels, target_power: float | None, vary: str | None) -> None:
    if vary is not None and vary not in SEARCH_VARIABLES:
        raise InputError(t"{Option('vary', vary)}: choose from {', '.join(SEARCH_VARIABLES)}.")
    lists_sizes = any(len(levels.get(name, ())) > 1 for name in SIZE_OPTIONS)
    target = Option("target_power", target_power)
    if vary is not None and (target_power is None or lists_sizes):
        raise InputError(t"{Option('vary', vary)} needs {target} and one design, not lists.")
    if target_power is not None and not 0 < target_power < 1:
        raise InputError(t"{target}: give a proportion, such as 0.8.")
    effects = levels["effect"] if any(levels["effect"]) else levels["trend_change"]
    if target_power is not None and 0 in effects:
        raise InputError(t"No design has power with no effect. Give a nonzero {Option('effect')}.")


def find_smallest_designs(
    levels: Levels, vary: str | None, has_target_power: Callable[[DesignPoint], bool]
) -> list[tuple[DesignPoint, bool]]:
    """Return a design for each combination of the true values, and whether it reaches the target.

    Among listed sizes, this is the one with the fewest sessions. Otherwise `vary` is searched by
    bisection, which assumes that power increases with it. The fallback is the largest design.
    """
    sizes = expand_grid({name: values for name, values in levels.items() if name in SIZE_OPTIONS})
    designs = []
    for truth in expand_grid({n: values for n, values in levels.items() if n not in SIZE_OPTIONS}):
        candidates = [size | truth for size in sorted(sizes, key=count_sessions)]
        if len(candidates) > 1:
            smallest = next(filter(has_target_power, candidates), None)
            designs.append((smallest or candidates[-1], smallest is not None))
        else:
            designs.append(_bisect_size(candidates[0], vary or "sessions", has_target_power))
    return designs


def _parse_levels(name: str, value: Any) -> list[Any]:
    if value is None:
        raise InputError(
            t"{Option(name)} is missing. Give {Option('baseline')}, {Option('treatment')} and "
            t"{Option('effect')}, or a run directory."
        )
    if name in ("onset", "restart"):
        levels = np.ravel(value).tolist() or [None]
    else:
        levels = _parse_numbers(name, value)
    if name in ("baseline", "treatment") and min(levels) < 2:
        raise InputError(t"{Option(name, min(levels))}: a phase takes at least 2 sessions.")
    if cause := find_setting_error(inspect.signature(general).parameters[name], levels):
        raise InputError(t"{Option(name)}: {cause}.")
    return sorted(set(levels))


def _parse_numbers(name: str, value: Any) -> list[Any]:
    try:
        numbers = np.array(value, dtype=float).ravel()
    except TypeError, ValueError:
        numbers = np.array([np.nan])
    if not (numbers.size and np.isfinite(numbers).all()):
        raise InputError(t"{Option(name, value)}: give a number or a list of numbers.")
    is_count = name in (*SIZE_OPTIONS, "delay")
    return [int(v) if is_count and v.is_integer() else v + 0.0 for v in numbers.tolist()]


def _list_candidates(start: DesignPoint, vary: str) -> list[DesignPoint]:
    """Return every design that a search from `start` may try, in order of size."""
    if vary == "cases":
        return [start | {"cases": n} for n in range(MIN_CASES, max(MAX_CASES, start["cases"]) + 1)]
    phases = ["baseline", "treatment"] if vary == "sessions" else [vary]
    longest = max(start[phase] for phase in phases)
    return [
        start | {p: max(MIN_SESSIONS, round(length * start[p] / longest)) for p in phases}
        for length in range(MIN_SESSIONS, max(MAX_SESSIONS, longest) + 1)
    ]


def _bisect_size(
    start: DesignPoint, vary: str, has_target_power: Callable[[DesignPoint], bool]
) -> tuple[DesignPoint, bool]:
    """Bracket by doubling from `start`, since small designs simulate faster, and then bisect."""
    candidates = _list_candidates(start, vary)
    low, high = -1, candidates.index(start) if start in candidates else 0
    while not has_target_power(candidates[high]):
        if high == len(candidates) - 1:
            return candidates[-1], False
        low, high = high, min(2 * high + MIN_SESSIONS, len(candidates) - 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if has_target_power(candidates[middle]) else (middle, high)
    return candidates[high], True
