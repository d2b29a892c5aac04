import numpy as np
import pytest
from numba import njit
from scipy import stats

from bridge.engines.native.variates import (
    create_rng_states,
    sample_normal,
    sample_truncated_normal,
    sample_uniform,
)


@njit
def sample_variates(low, high, rng, count):
    draws = np.empty((3, count))
    for i in range(count):
        draws[0, i], draws[1, i] = sample_uniform(rng), sample_normal(rng)
        draws[2, i] = sample_truncated_normal(low, high, rng)
    return draws


def test_uniform_and_normal_variates_pass_chi_squared_tests():
    uniforms, normals, _ = sample_variates(-1.0, 1.0, create_rng_states(1), 2_000_000)
    assert stats.chisquare(np.histogram(uniforms, 100, (0, 1))[0]).pvalue > 0.001
    edges = np.array([-np.inf, *np.linspace(-4.2, 4.2, 85), np.inf])
    expected = len(normals) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(normals, edges)[0], expected).pvalue > 0.001
    assert abs(np.corrcoef(uniforms[1:], uniforms[:-1])[0, 1]) < 0.003


@pytest.mark.parametrize(
    "bounds", [(-1, 30), (-0.2, 5), (-0.5, 0.6), (2, 2.1), (8, np.inf), (-90, -60), (-np.inf, 0.1)]
)
def test_truncated_normal_matches_scipy(bounds):
    draws = sample_variates(*map(float, bounds), create_rng_states(2), 20_000)[2]
    assert stats.kstest(draws, stats.truncnorm(*bounds).cdf).pvalue > 0.001
