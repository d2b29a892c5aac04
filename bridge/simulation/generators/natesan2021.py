"""The data of Natesan Batley & Hedges (2021). docs/replication.md lists what is unstated."""

import math
from dataclasses import replace

import numpy as np

from bridge.data.study import Study
from bridge.models.autoregression import simulate_ar1_errors
from bridge.simulation.generators.studies import build_phased_study

_BASELINE_LEVEL = 2.0


def natesan2021(
    rng: np.random.Generator,
    *,
    length: int,
    sigma: float,
    es1: float,
    es2: float,
    rho: float,
    restart: bool = True,
    es2_is_slope: bool = False,
) -> tuple[Study, dict[str, float]]:
    """Generate a flat baseline and a sloping treatment, each of `length` sessions (Eq. 3, 7, 8).

    With `restart`, the errors restart from N(0, sigma^2) in each phase, as in the paper; otherwise
    they are one stationary series. With `es2_is_slope`, `es2` is the treatment slope itself;
    otherwise Eq. 8 is solved for the slope.
    """
    study = build_phased_study(((length, length),))
    jump, midpoint = es1 * sigma, 1.5 * length
    slope = es2 if es2_is_slope else (es2 - jump) / midpoint
    row = np.arange(2 * length)
    line = _BASELINE_LEVEL + study.condition * (jump + slope * (row - length + 1))
    lag = np.minimum(row % length if restart else row, 1)
    outcome = line + simulate_ar1_errors(rng, lag, sigma, rho, not restart)
    return replace(study, outcome=outcome), {
        "beta11": _BASELINE_LEVEL,
        "beta21": 0.0,
        "beta12": _BASELINE_LEVEL + jump,
        "beta22": slope,
        "es1": es1,
        "es2": jump + midpoint * slope if es2_is_slope else es2,
        "sigma": sigma,
        "rho": rho,
        "level_change": jump + slope,
        "trend_change": slope,
        "mid_effect": jump + slope * (length + 1) / 2,
        "level_change_std": (jump + slope) * math.sqrt(1 - rho**2) / sigma,
    }
