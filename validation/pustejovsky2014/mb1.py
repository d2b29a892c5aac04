"""Model MB1 of Pustejovsky, Hedges & Shadish (2014), and its moment estimator."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import nctdtrinc

from bridge.data.build import build_study
from bridge.data.study import Study
from bridge.effect_sizes.between_cases import compute_between_case_smd

EFFECT = 1.0
MIN_PHASE_LENGTH = 3


def list_start_sessions(m: int, n: int) -> list[int]:
    """Return each case's first treatment session, from 1, in the authors' designs."""
    if n >= MIN_PHASE_LENGTH * (m + 1):
        return [1 + round(j * n / (m + 1)) for j in range(1, m + 1)]
    start_count = n - 2 * MIN_PHASE_LENGTH + 1
    if start_count > m - 1:
        offsets = [round(j * (start_count - 1) / (m - 1)) for j in range(m)]
    else:
        offsets = sorted(j % start_count for j in range(m))
    return [MIN_PHASE_LENGTH + 1 + offset for offset in offsets]


@cache
def build_design(phi: float, rho: float, m: int, n: int) -> tuple[Study, np.ndarray]:
    """Return the study without outcomes, and the Cholesky factor of one case's covariance."""
    sessions = np.arange(1, n + 1)
    is_treated = sessions >= np.array(list_start_sessions(m, n))[:, None]
    phase = np.where(is_treated.ravel(), "B", "A")
    study = build_study(np.repeat(range(1, m + 1), n), np.tile(sessions, m), phase, np.zeros(m * n))
    covariance = rho + (1 - rho) * phi ** np.abs(sessions[:, None] - sessions)
    return study, np.linalg.cholesky(covariance)


def generate_data(
    rng: np.random.Generator, phi: float, rho: float, m: int, n: int
) -> tuple[Study, dict[str, float]]:
    """Generate `m` cases of `n` sessions with a total variance of 1, of which `rho` is between."""
    study, factor = build_design(phi, rho, m, n)
    outcome = EFFECT * study.condition + (rng.standard_normal((m, n)) @ factor.T).ravel()
    effects = "D_bar", "delta_hat", "delta_hat_unadj", "delta_noncentral", "g_AB", "g_noncentral"
    truth = dict.fromkeys(effects, EFFECT) | {"S_sq": 1.0, "phi_hat": phi, "rho_hat": rho}
    return replace(study, outcome=outcome), truth


def estimate_by_moments(study: Study) -> dict[str, object]:
    """Return the estimate of ``effects`` under the authors' names, and a noncentral t interval."""
    smd = compute_between_case_smd(study)
    bounds = [math.nan] * 2
    if not math.isnan(smd.se):
        # The SE's formula, solved for kappa: the mean difference's SE in units of the total SD.
        correction, inflation = 1 - 3 / (4 * smd.df - 1), smd.df / (smd.df - 2)
        excess = smd.estimate**2 * (inflation - 1 / correction**2)
        kappa = math.sqrt(((smd.se / correction) ** 2 - excess) / inflation)
        bounds = kappa * nctdtrinc(smd.df, [0.975, 0.025], smd.unadjusted / kappa)
    return {
        "D_bar": smd.mean_difference,
        "S_sq": smd.total_variance,
        "delta_hat_unadj": smd.unadjusted,
        "phi_hat": smd.phi,
        "rho_hat": smd.icc,
        "delta_hat": (smd.estimate, smd.lower, smd.upper),
        "delta_noncentral": (smd.estimate, *bounds),
        "V_delta_hat": smd.se**2,
    }
