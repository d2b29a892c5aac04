import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from bridge.engines.native.proposal_distributions import compute_position, compute_quantile
from bridge.engines.native.scalars import SCALAR_DTYPE


@pytest.mark.parametrize("w", [-1.0, 1.0])
def test_quantile_is_finite_at_the_boundary(w):
    scalar = np.rec.array(np.zeros(1, SCALAR_DTYPE))[0]
    scalar.scale = 1.0
    x, jacobian = compute_quantile.py_func(scalar, w)
    assert np.isfinite([x, jacobian]).all()
    assert x * w > 1000


@njit
def run_round_trip(scalars, w):
    x, jacobian = compute_quantile(scalars[0], w)
    return x, jacobian, compute_position(scalars[0], x)


@given(st.floats(-0.999, 0.999), st.floats(-0.7, 0.7))
def test_position_inverts_quantile_and_jacobian_matches_finite_difference(w, skew):
    scalars = np.zeros(1, SCALAR_DTYPE)
    scalars["centre"], scalars["scale"], scalars["skew"] = 3, 2, skew
    _, jacobian, recovered_w = run_round_trip(scalars, w)
    difference = run_round_trip(scalars, w + 1e-7)[0] - run_round_trip(scalars, w - 1e-7)[0]
    assert recovered_w == pytest.approx(w, abs=1e-12)
    assert 2 * jacobian == pytest.approx(difference / 2e-7, rel=1e-5)
