"""The data of Baek & Ferron (2020). docs/replication.md lists what the paper leaves unstated."""

from dataclasses import replace
from typing import Literal

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.models.autoregression import simulate_ar1_errors
from bridge.parameter_keys import ParameterKey
from bridge.simulation.generators.studies import build_phased_study

type Truth = dict[str, float]

_FIXED_EFFECTS = {"intercept": 0.0, "level_change": 2.0, "trend": 0.0, "trend_change": 0.2}
_BETWEEN_CASE_VARIANCES = {"small": (0.5, 0.5, 0.05, 0.05), "large": (2.0, 2.0, 0.2, 0.2)}
_MEAN_SIGMA, _MEAN_RHO = 1.0, 0.2
# Half the range of the cases' uniform sigma, and the SD of their normal rho.
_HETEROGENEITY = {"homogeneous": (0.0, 0.0), "moderate": (0.3, 0.1), "severe": (0.6, 0.2)}


def baek2020(
    rng: np.random.Generator,
    *,
    cases: int,
    length: int,
    variance: Literal["small", "large"],
    errors: Literal["homogeneous", "moderate", "severe"],
    lose_rho: bool = False,
) -> tuple[Study, Truth]:
    """Generate a multiple baseline whose cases differ in sigma and rho (Eq. 1 and 2, and Method).

    With `lose_rho`, heterogeneous cases get independent errors and are still scored against the
    drawn rho. This is a hypothesis about how the published results arose.
    """
    half_range, rho_sd = _HETEROGENEITY[errors]
    sigma = _MEAN_SIGMA + half_range * rng.uniform(-1, 1, cases)
    rho = rng.normal(_MEAN_RHO, rho_sd, cases)
    while (is_explosive := np.abs(rho) >= 1).any():
        rho[is_explosive] = rng.normal(_MEAN_RHO, rho_sd, is_explosive.sum())
    is_independent = lose_rho and errors != "homogeneous"
    study, truth = _generate_cases(rng, length, variance, sigma, rho, is_independent)
    return study, truth | {"sigma": _MEAN_SIGMA, "rho": _MEAN_RHO}


_FOLLOW_UP_SIZES = {"4x10": (4, 10), "8x20": (8, 20)}
# The outlying case's autocorrelation, and the other cases'.
_FOLLOW_UP_RHO = {"half": (0.2, 0.4), "twice": (0.4, 0.2)}


def baek2020_follow_up(
    rng: np.random.Generator,
    *,
    size: Literal["4x10", "8x20"],
    odd_rho: Literal["half", "twice"],
    lose_rho: bool = False,
) -> tuple[Study, Truth]:
    """Generate a multiple baseline where one random case has 16 times the variance (Table 2)."""
    cases, length = _FOLLOW_UP_SIZES[size]
    is_outlier = np.arange(cases) == rng.integers(cases)
    sigma, rho = np.where(is_outlier, 4.0, 1.0), np.where(is_outlier, *_FOLLOW_UP_RHO[odd_rho])
    study, truth = _generate_cases(rng, length, "small", sigma, rho, lose_rho)
    return study, truth | {"sigma": float(sigma.mean()), "rho": float(rho.mean())}


def _generate_cases(
    rng: np.random.Generator,
    length: int,
    variance: str,
    sigma: FloatArray,
    rho: FloatArray,
    is_independent: bool,
) -> tuple[Study, Truth]:
    """Generate cases whose treatment starts are evenly spaced from 30% to 70% of `length`."""
    starts = np.rint(np.linspace(0.3, 0.7, len(sigma)) * length).astype(int)
    study = build_phased_study(tuple((start, length - start) for start in starts.tolist()))
    case, treated, time = study.case, study.condition, study.session - 1
    between_sds = np.sqrt(_BETWEEN_CASE_VARIANCES[variance])
    beta = rng.normal(list(_FIXED_EFFECTS.values()), between_sds, (len(sigma), len(between_sds)))
    design = np.column_stack([np.ones_like(time), treated, time, treated * (time - starts[case])])
    lag, applied_rho = (time > 0).astype(np.int64), 0.0 if is_independent else rho[case]
    errors = simulate_ar1_errors(rng, lag, sigma[case], applied_rho, is_stationary=False)
    truth = dict(_FIXED_EFFECTS)
    for term, sd in zip(_FIXED_EFFECTS, between_sds, strict=True):
        truth[ParameterKey(term).between_case_sd.name] = float(sd)
    for name, values in (("sigma", sigma), ("rho", rho)):
        for label, value in zip(study.cases, values, strict=True):
            truth[ParameterKey(name, case=label).name] = float(value)
    return replace(study, outcome=(design * beta[case]).sum(axis=1) + errors), truth
