"""The built-in generator, for any design. docs/simulation.md describes its settings."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.errors import InputError
from bridge.models.design_matrix import build_design_matrix
from bridge.models.families import get_family
from bridge.models.families.base import OutcomeFamily
from bridge.models.model import Model
from bridge.models.model_space import Onset, build_model_space
from bridge.simulation.generators.studies import (
    build_generating_model,
    build_phased_study,
    derive_truths,
    simulate_study,
)

MAX_SESSIONS = 100_000
# Prefixes of the true values that only the averaged models estimate.
_AVERAGED_PREFIXES = ("full_level_change", "follow_up_effect", "phase_change", "sigma_ratio")

SessionCount = Annotated[int, Field(ge=1, le=10_000)]
EffectSize = Annotated[float, Field(ge=-1000, le=1000)]
StandardDeviation = Annotated[float, Field(ge=0, le=1000)]
FamilyName = Annotated[str, AfterValidator(lambda name: get_family(name).name)]
SigmaRatio = Annotated[float, Field(ge=0.001, le=1000)]


def general(
    rng: np.random.Generator,
    *,
    baseline: SessionCount,
    treatment: SessionCount,
    cases: Annotated[int, Field(ge=1, le=1000)] = 1,
    stagger: Annotated[int, Field(ge=0, le=1000)] = 0,
    reversals: Annotated[int, Field(ge=0, le=50)] = 0,
    treatments: Annotated[int, Field(ge=1, le=25)] = 1,
    design: Literal["phases", "alternating-treatments", "changing-criterion"] = "phases",
    effect: EffectSize = 0.0,
    trend: EffectSize = 0.0,
    trend_change: EffectSize = 0.0,
    onset: Literal["immediate", "gradual"] = "immediate",
    time_constant: Annotated[float, Field(ge=0.01, le=1000)] = 3.0,
    delay: Annotated[int, Field(ge=0, le=10_000)] = 0,
    rho: Annotated[float, Field(gt=-1, lt=1)] = 0.0,
    restart: bool = False,
    sd_intercept: StandardDeviation = 0.0,
    sd_effect: StandardDeviation = 0.0,
    sd_trend: StandardDeviation = 0.0,
    sd_trend_change: StandardDeviation = 0.0,
    sd_rho: Annotated[float, Field(ge=0, le=1)] = 0.0,
    sigma_ratio: SigmaRatio = 1.0,
    treatment_sigma: SigmaRatio = 1.0,
    family: FamilyName = "normal",
    level: float | None = None,
    sigma: Annotated[float, Field(gt=0)] | None = None,
    trials: Annotated[int, Field(ge=1, le=10**6)] = 20,
    dispersion: Annotated[float, Field(gt=0, le=10)] = 0.4,
    follow_up: SessionCount | None = None,
) -> tuple[Study, dict[str, float]]:
    """Generate lines with a level and a trend change per treatment, their onset, and AR(1) errors.

    Effects, trends and their SDs between cases are in units of sigma, or on the link scale for
    counts. With one case there is no variation between cases. With several, a parameter's truth
    is that of the population from which they are drawn.
    """
    if delay >= treatment:
        raise InputError(f"delay is {delay}; it must be less than treatment, which is {treatment}.")
    sizes = baseline, treatment, cases, stagger, reversals, treatments
    model = _build_design_model(*sizes, design, family, trials, follow_up)
    true_onset = Onset(delay, time_constant if onset == "gradual" else 0.0)
    averaged = _build_onset_model(model, true_onset)
    outcome_family = model.spec.outcome_family
    sigma = outcome_family.default_sigma if sigma is None else sigma
    unit = 1.0 if outcome_family.has_latent_errors else sigma
    means = {"trend": trend, "level_change": effect, "trend_change": trend_change}
    sds = {"trend": sd_trend, "level_change": sd_effect, "trend_change": sd_trend_change}
    theta, tau = [_compute_intercept(outcome_family, level)], [sd_intercept * unit]
    for key in model.design_matrix.term_keys[1:]:
        is_later_step = key.condition and key.stem == "level_change"
        step = model.study.conditions.index(key.condition) if is_later_step else 1
        theta.append(means[key.stem] * step * unit)
        tau.append(sds[key.stem] * unit)

    is_two_level = cases > 1
    beta = theta + np.multiply(tau, is_two_level) * rng.standard_normal((cases, len(theta)))
    power = is_two_level * rng.permutation(np.linspace(-0.5, 0.5, cases))
    nodes = {"beta": beta, "sigma": sigma * sigma_ratio**power, "rho": np.full(cases, float(rho))}
    if is_two_level:
        nodes |= {"theta": np.array(theta), "tau": np.array(tau)}
    if is_two_level and sd_rho:
        nodes["rho"] = np.tanh(rng.normal(math.atanh(rho), sd_rho, cases))
    if outcome_family.dispersion_prior:
        nodes["dispersion"] = np.full(model.node_shapes["dispersion"], dispersion)
    choices = {"onset_index": 1.0, "term_set_index": 1.0, "restart": restart, "sigma_ratio": 1.0}
    nodes |= {name: np.full(averaged.node_shapes[name], value) for name, value in choices.items()}
    study = simulate_study(rng, averaged, nodes, treatment_sigma)

    truth = derive_truths(model, nodes)
    nodes["sigma_ratio"] *= treatment_sigma
    for name, value in derive_truths(averaged, _pad_coefficients(averaged, nodes)).items():
        if name.startswith(_AVERAGED_PREFIXES) or (name in truth and true_onset != Onset()):
            truth[name] = value
    return study, truth


def general_v1(rng: np.random.Generator, **settings: Any) -> tuple[Study, dict[str, float]]:
    """Generate as version 1 did: with fewer true values, and the SMD at the first session."""
    settings.setdefault("follow_up", 1)
    study, truth = general(rng, **settings)
    added_prefixes = "mean_effect", *_AVERAGED_PREFIXES
    return study, {name: v for name, v in truth.items() if not name.startswith(added_prefixes)}


def _pad_coefficients(model: Model, nodes: dict[str, FloatArray]) -> dict[str, FloatArray]:
    """Return `nodes` with zeros for the trailing terms of `model`, which are its phase offsets."""
    padded = dict(nodes)
    for name in nodes.keys() & {"beta", "theta", "tau"}:
        padded[name] = np.zeros(model.node_shapes[name])
        padded[name][..., : nodes[name].shape[-1]] = nodes[name]
    return padded


@lru_cache(maxsize=1024)
def _build_onset_model(model: Model, onset: Onset) -> Model:
    """Return the averaged counterpart of `model` with `onset` alone. Its priors are not valid."""
    name = "averaged" if model.spec.structure.pooling == "separate" else "averaged-two-level"
    spec = replace(model.spec, name=name)
    design = build_design_matrix(model.study, spec)
    space = build_model_space(
        model.study, design, spec.follow_up, spec.get_choice_priors(), [onset]
    )
    return replace(model, spec=spec, design_matrix=design, space=space)


def _compute_intercept(family: OutcomeFamily, level: float | None) -> float:
    level = family.default_level if level is None else level
    if not family.level_range[0] < level < family.level_range[1]:
        raise InputError(
            f"level is {level:g}; for the {family.name} family give the baseline's "
            f"{family.level_description}."
        )
    return family.apply_link(level)


@lru_cache(maxsize=1024)
def _build_design_model(
    baseline: int,
    treatment: int,
    cases: int,
    stagger: int,
    reversals: int,
    treatments: int,
    design: str,
    family: str,
    trials: int,
    follow_up: int | None,
) -> Model:
    if design != "phases" and treatments < 2:
        raise InputError(f"the design {design} needs treatments of at least 2.")
    cycle = baseline, treatment * treatments
    session_count = cases * sum(cycle) * (reversals + 1) + stagger * cases * (cases - 1) // 2
    if session_count > MAX_SESSIONS:
        raise InputError(
            f"the design has {session_count:,} sessions; the limit is {MAX_SESSIONS:,}. Shorten it."
        )
    phase_lengths = ((baseline + j * stagger, cycle[1], *cycle * reversals) for j in range(cases))
    study = build_phased_study(tuple(phase_lengths))
    if treatments > 1:
        order = np.repeat(np.arange(1, treatments + 1), treatment)
        if design == "alternating-treatments":  # Counterbalanced: B C C B B C ...
            blocks = np.tile(np.arange(1, treatments + 1), (treatment, 1))
            blocks[1::2] = blocks[1::2, ::-1]
            order = blocks.ravel()
        condition = study.condition.copy()
        condition[condition > 0] = np.tile(order, cases * (reversals + 1))
        labels = tuple(chr(ord("A") + k) for k in range(treatments + 1))
        kind = "several-treatments" if design == "phases" else design
        study = replace(study, conditions=labels, condition=condition, design=kind)  # type: ignore[arg-type]
    if get_family(family).requires_size:
        study = replace(study, size=np.full(session_count, float(trials)))
    return build_generating_model(study, family, cases > 1, follow_up)
