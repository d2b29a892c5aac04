import numpy as np
import pytest

from bridge.models.autoregression import Ar1Process, simulate_ar1_errors


def simulate_many_series(lag, **settings):
    errors = simulate_ar1_errors(np.random.default_rng(1), np.tile(lag, 40_000), **settings)
    return errors.reshape(40_000, -1)


@pytest.mark.parametrize("rho", [-0.6, 0.0, 0.8])
def test_simulate_ar1_errors_has_stationary_covariance_across_gaps(rho):
    time = np.array([0, 1, 4, 5])
    errors = simulate_many_series([0, 1, 3, 1], sigma=2.0, rho=rho)
    correlation = np.cov(errors.T) * (1 - rho**2) / 4
    assert correlation == pytest.approx(rho ** np.abs(time[:, None] - time), abs=0.025)


def test_nonstationary_series_starts_with_innovation_sd():
    errors = simulate_many_series([0, 1], sigma=2.0, rho=0.8, is_stationary=False)
    assert errors.var(axis=0) == pytest.approx([4, 4 * 1.64], rel=0.03)


def test_simulate_ar1_errors_rejects_unit_root():
    with pytest.raises(ValueError, match="strictly between"):
        simulate_ar1_errors(np.random.default_rng(1), np.array([0, 1]), 1.0, 1.0)


def test_whiten_errors_recovers_innovations_of_every_draw():
    lag, rho = np.array([0, 1, 3, 0, 1]), np.array([[-0.5], [0.9]])
    process = Ar1Process.from_parameters(lag, np.array([[1.0], [2.0]]), rho)
    errors = process.simulate_errors(np.random.default_rng(1))
    expected = np.random.default_rng(1).standard_normal((2, 5))
    assert process.whiten_errors(errors) == pytest.approx(expected)
