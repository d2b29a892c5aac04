"""The scenarios of acceptance.py. Their data and true values use none of the models' code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.study import Study

type PhaseLengths = tuple[tuple[int, ...], ...]
type Truth = dict[str, float]

_TRIAL_COUNT, _GAMMA_SHAPE = 20, 6
_INTERCEPT_SD, _EFFECT_CV, _COUNT_HALF_RANGE = 2.0, 0.25, 0.4


@dataclass(frozen=True)
class Scenario:
    """A mean of ``level + trend * t + effect * shape(k)`` at session k = 0, 1, ... of a treatment.

    Normal errors are AR(1), with an innovation SD of 1 in the baseline and `treatment_sd` in
    treatment. Counts are independent, and binomial ones are percentages.

    With several cases, normal intercepts have an SD of 2 and effects a CV of 0.25, plus an SD of
    `effect_sd`. For counts, the initial and the final level each vary uniformly by 40% of their
    distance from the nearest bound. Case j's effect is delayed by ``delays[j % len(delays)]``.
    """

    effect: float = 0.0
    shape: Callable[[FloatArray], FloatArray] = np.ones_like
    delays: tuple[int, ...] = (0,)
    level: float = 0.0
    trend: float = 0.0
    rho: float = 0.2
    treatment_sd: float = 1.0
    restart: bool = False
    effect_sd: float = 0.0
    missing_fraction: float = 0.0
    distribution: Literal["normal", "t3", "binomial", "poisson", "negative-binomial"] = "normal"


def build_exponential_shape(time_constant: float, offset: int = 1) -> Callable[..., FloatArray]:
    return lambda k: 1 - np.exp(-(k + offset) / time_constant)


_GRADUAL = Scenario(85, build_exponential_shape(3), level=10, distribution="binomial")
SCENARIOS = {
    "null": Scenario(),
    "step": Scenario(3),
    "null_sd_0.2": Scenario(treatment_sd=0.2),
    "null_sd_3": Scenario(treatment_sd=3),
    "null_rho_0.8": Scenario(rho=0.8),
    "null_restart": Scenario(rho=0.8, restart=True),
    "null_trend_0.15": Scenario(trend=0.15),
    "null_trend_0.5": Scenario(trend=0.5),
    "slope_change": Scenario(0.5, lambda k: k),
    "gradual": _GRADUAL,
    "gradual_from_0": replace(_GRADUAL, shape=build_exponential_shape(3, offset=0)),
    "delayed": Scenario(10, delays=(4,)),
    "poisson": Scenario(-11.3, level=12, distribution="poisson"),
    "negative_binomial": Scenario(-19, level=20, distribution="negative-binomial"),
}
HELD_OUT_SCENARIOS = {
    "null_rho_-0.4": Scenario(rho=-0.4),
    "null_sd_0.4_rho_0.5": Scenario(rho=0.5, treatment_sd=0.4, restart=True),
    "null_trend_-0.3": Scenario(trend=-0.3),
    "null_heavy_tails": Scenario(distribution="t3"),
    "step_1.5": Scenario(1.5),
    "step_6_against_trend": Scenario(-6, trend=0.2, rho=0.4),
    "step_4_heavy_tails": Scenario(4, distribution="t3"),
    "step_4_gaps": Scenario(4, rho=0.5, missing_fraction=0.25),
    "gradual_fast": Scenario(5, build_exponential_shape(1.5)),
    "gradual_slow": Scenario(8, build_exponential_shape(6)),
    "delayed_by_case": Scenario(6, delays=(2, 0, 4, 1)),
    "poisson_rise": Scenario(7, level=2, distribution="poisson"),
}
NULL_MEAN_SCENARIO = Scenario(effect_sd=1.5)


def generate_data_set(
    rng: np.random.Generator, scenario: Scenario, lengths: PhaseLengths
) -> tuple[Study, Truth, Truth]:
    """Return a study with phases A, B, A, ..., the population's effects and its own cases' mean."""
    levels, effects = _draw_case_parameters(rng, scenario, len(lengths))
    columns, shapes = [], []
    for case, phases in enumerate(lengths):
        condition = np.repeat(np.arange(len(phases)) % 2, phases)
        phase_index = np.concatenate([np.arange(float(length)) for length in phases])
        time = np.arange(float(len(condition)))
        elapsed = phase_index - scenario.delays[case % len(scenario.delays)]
        shape = condition * (elapsed >= 0) * scenario.shape(np.maximum(elapsed, 0))
        mean = levels[case] + scenario.trend * time + effects[case] * shape
        outcome = _draw_outcomes(rng, scenario, mean, condition, phase_index == 0)
        # The first three sessions of a phase are always observed.
        is_observed = (phase_index < 3) | (rng.random(len(time)) >= scenario.missing_fraction)
        columns.append(np.array([np.full(len(time), case), time + 1, condition, outcome]))
        columns[-1] = columns[-1][:, is_observed]
        shapes.append((shape[phases[0]], shape[is_observed & (condition == 1)].mean()))
    case_index, session, condition, outcome = np.concatenate(columns, axis=1)
    study = Study(
        cases=tuple(str(case + 1) for case in range(len(lengths))),
        conditions=("A", "B"),
        case=case_index.astype(np.int64),
        session=session,
        condition=condition.astype(np.int64),
        outcome=outcome,
        design="reversal" if len(lengths[0]) > 2 else "multiple-baseline" if lengths[1:] else "AB",
    )
    population, sample = (
        dict(zip(("level_change", "mean_effect"), values.mean(axis=0), strict=True))
        for values in (scenario.effect * np.array(shapes), effects[:, None] * shapes)
    )
    return study, population, sample


def _draw_case_parameters(
    rng: np.random.Generator, scenario: Scenario, case_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return each case's level and effect, whose expectations are those of `scenario`."""
    if case_count == 1:
        return np.array([scenario.level]), np.array([scenario.effect])
    if scenario.distribution in ("normal", "t3"):
        effect_sd = np.hypot(_EFFECT_CV * scenario.effect, scenario.effect_sd)
        levels = rng.normal(scenario.level, _INTERCEPT_SD, case_count)
        return levels, rng.normal(scenario.effect, effect_sd, case_count)
    means = np.array([scenario.level, scenario.level + scenario.effect])
    distances = np.minimum(means, 100 - means) if scenario.distribution == "binomial" else means
    initial, final = (means + distances * _COUNT_HALF_RANGE * rng.uniform(-1, 1, (case_count, 2))).T
    return initial, final - initial


def _draw_outcomes(
    rng: np.random.Generator,
    scenario: Scenario,
    mean: FloatArray,
    condition: FloatArray,
    is_phase_start: FloatArray,
) -> FloatArray:
    if scenario.distribution == "binomial":
        return rng.binomial(_TRIAL_COUNT, mean / 100) * 100 / _TRIAL_COUNT
    if scenario.distribution == "poisson":
        return rng.poisson(mean).astype(float)
    if scenario.distribution == "negative-binomial":
        return rng.poisson(rng.gamma(_GAMMA_SHAPE, mean / _GAMMA_SHAPE)).astype(float)
    errors = np.where(condition, scenario.treatment_sd, 1.0)
    if scenario.distribution == "t3":
        errors *= rng.standard_t(3, len(mean)) / np.sqrt(3)
    else:
        errors *= rng.standard_normal(len(mean))
    for row in range(len(mean)):
        if row == 0 or (scenario.restart and is_phase_start[row]):
            errors[row] /= np.sqrt(1 - scenario.rho**2)
        else:
            errors[row] += scenario.rho * errors[row - 1]
    return mean + errors
