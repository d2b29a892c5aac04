import numpy as np
import pytest
from scipy.signal import lfilter

from bridge.posterior.convergence import check_convergence
from bridge.posterior.draws import Draws

pytestmark = pytest.mark.filterwarnings("error")


def sample_noise(seed, chains=4):
    return np.random.default_rng(seed).normal(size=(chains, 2000))


def test_constant_collinear_and_discrete_nodes_converge():
    a, b = sample_noise(1), sample_noise(2)
    arrays = {"a": a, "b": b, "sum": a + b, "fixed": 0 * a + 0.1, "binary": 1.0 * (a > 1)}
    arrays |= {"even": 1.0 * (b > np.median(b)), "overflowing": np.where(b > 3, np.inf, b)}
    convergence = check_convergence(Draws.from_mapping(arrays))
    assert convergence.converged, convergence.reasons
    assert convergence.mpsrf < 1.01


def test_single_chain_is_checked_by_split_r_hat():
    assert check_convergence(Draws.from_mapping({"a": sample_noise(3, chains=1)})).converged
    drifting = sample_noise(3, chains=1) + np.linspace(0, 1, 2000)
    assert "R-hat is above 1.01 for a" in str(
        check_convergence(Draws.from_mapping({"a": drifting}))
    )


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.zeros((4, 2000)) + [[0], [0], [1], [1]], "R-hat is above 1.01 for x (inf)"),
        (np.zeros((4, 2000)) + [[0.1], [0.2], [0.3], [0.7]], "R-hat is above 1.01 for x (inf)"),
        (sample_noise(4) * [[1], [1], [1], [3]], "R-hat is above 1.01 for x"),
        (sample_noise(4) + np.linspace(0, 100, 2000), "R-hat is above 1.01 for x"),
        (lfilter([1], [1, -0.9], sample_noise(4)), "Bulk ESS is below 1,000 for x"),
        (np.where(sample_noise(4) > 3, np.nan, sample_noise(4)), "Some draws of x are missing"),
    ],
    ids=["stuck in pairs", "stuck apart", "one wide chain", "drift", "slow", "NaN"],
)
def test_unconverged_node_outside_headline_is_named(values, reason):
    convergence = check_convergence(
        Draws.from_mapping({"good": sample_noise(5), "x": values}), headline=["good"]
    )
    assert not convergence.converged
    assert reason in str(convergence)
    assert "good" not in str(convergence)


def test_mpsrf_detects_joint_nonconvergence():
    a = sample_noise(6)
    b = a + 0.01 * (sample_noise(7) + np.arange(4)[:, None])
    (reason,) = check_convergence(Draws.from_mapping({"a": a, "b": b})).reasons
    assert reason.startswith("The MPSRF is")


def test_too_few_draws_are_unconverged():
    assert "too few" in str(check_convergence(Draws.from_mapping({"a": sample_noise(8)[:, :4]})))
