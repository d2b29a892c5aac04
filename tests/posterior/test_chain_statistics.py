import numpy as np
import pytest
from statsmodels.tsa.stattools import acf

from bridge.posterior.chain_statistics import compute_autocorrelations, compute_shrink_factors


def test_autocorrelations_match_statsmodels():
    chains = np.random.default_rng(0).normal(size=(2, 200)).cumsum(axis=1)
    expected = np.array([acf(chain, nlags=10) for chain in chains])
    assert compute_autocorrelations(chains, 10) == pytest.approx(expected)


def test_shrink_factor_falls_to_one_when_chains_agree():
    chains = np.random.default_rng(0).normal(size=(2, 40_000))
    chains[0, :20_000] += 2
    early, late = compute_shrink_factors(chains, np.array([20_000, 40_000]))
    # Means 2 apart have a variance of 2, so V / W = 1 + (1 + 1 / 2) * 2.
    assert (early, late) == pytest.approx((2, 1), abs=0.03)
