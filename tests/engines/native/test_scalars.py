import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import special, stats

from bridge.engines.native.scalars import (
    GRID,
    build_precision_table,
    build_truncation_table,
    compute_log_normal_mass,
)
from bridge.models.prior import Prior

PUBLISHED_PRIOR = Prior("uniform", (0.01, 1.0), 0.0)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (PUBLISHED_PRIOR, stats.uniform(0.01, 0.99)),
        (Prior("gamma", (2.0, 3.0)), stats.gamma(2, 0, 1 / 3)),
    ],
)
def test_precision_table_matches_gamma_mixture(prior, distribution):
    mode, sd = distribution.ppf(stats.qmc.Sobol(2, seed=1).random(2**17)).T
    rate = (mode + np.sqrt(mode**2 + 4 * sd**2)) / (2 * sd**2)
    table = build_precision_table(prior, prior)
    total = np.trapezoid(np.exp(table + GRID), GRID)
    for index in np.searchsorted(GRID, [-9, -3, -1, 0, 1]):
        expected = stats.gamma.pdf(np.exp(GRID[index]), 1 + mode * rate, scale=1 / rate).mean()
        assert np.exp(table[index]) / total == pytest.approx(expected, rel=0.004)


@pytest.mark.parametrize(
    ("upper", "distribution"),
    [
        (Prior("uniform", (0.0, 100.0), 0.0), stats.uniform(0, 100)),
        (Prior("lognormal", (2.0, 1.0), 0.0), stats.lognorm(1, scale=np.exp(2))),
    ],
)
def test_truncation_table_matches_log_survival_function(upper, distribution):
    is_interior = np.abs(GRID) < 10
    table = build_truncation_table(Prior("uniform", (0.0, 100.0), 0.0), upper)[is_interior]
    expected = -distribution.logsf(100 / (1 + np.exp(-GRID[is_interior])))
    assert table - table[0] == pytest.approx(expected - expected[0], abs=1e-4)


@njit
def call_log_normal_mass(low, high):
    return compute_log_normal_mass(low, high)


@given(st.floats(-200, 200), st.floats(1e-3, 300))
def test_log_normal_mass_matches_scipy_in_far_tails(low, width):
    a, b = (low, low + width) if low + width / 2 < 0 else (-low - width, -low)
    expected = special.log_ndtr(b) + np.log(-np.expm1(special.log_ndtr(a) - special.log_ndtr(b)))
    assert call_log_normal_mass(low, low + width) == pytest.approx(expected, abs=2e-5)
