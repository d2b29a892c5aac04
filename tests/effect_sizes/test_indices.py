import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bridge.effect_sizes import indices
from bridge.effect_sizes.indices import MeasurementScale, Z, compute_log_response_ratio, compute_smd
from bridge.errors import InputError

phases = st.lists(st.integers(0, 6), min_size=2, max_size=15).map(lambda x: np.array(x, float))


@given(phases, phases)
def test_nap_equals_normalised_mann_whitney_statistic(a, b):
    share = stats.mannwhitneyu(b, a, method="asymptotic").statistic / (len(a) * len(b))
    assert indices.compute_nap(a, b).value == pytest.approx(share)


@given(phases, phases)
def test_nap_interval_solves_newcombe_equation(a, b):
    nap, m, n = indices.compute_nap(a, b), len(a), len(b)
    h = (m + n) / 2 - 1
    assert 0 <= nap.lower <= nap.value <= nap.upper <= 1 and nap.lower < nap.upper
    for x in (nap.lower, nap.upper):
        variance = x * (1 - x) * (1 + h * (1 - x) / (2 - x) + h * x / (1 + x)) / (m * n)
        assert (nap.value - x) ** 2 == pytest.approx(Z**2 * variance, abs=1e-10)


def test_nap_variance_is_unbiased():
    rng = np.random.default_rng(1)
    naps = [indices.compute_nap(rng.normal(size=8), rng.normal(size=10)) for _ in range(1000)]
    assert np.mean([nap.se**2 for nap in naps]) == pytest.approx(19 / (12 * 80), rel=0.03)


@given(phases, phases, st.sampled_from([0.1, -0.7, 1 / 3]))
def test_tau_bc_is_invariant_to_linear_trend_with_ties(a, b, slope):
    index_a, index_b = np.arange(len(a)), len(a) + np.arange(len(b))
    trended = indices.compute_tau_bc(a + slope * index_a, b + slope * index_b, index_a, index_b)
    assert trended.value == pytest.approx(indices.compute_tau_bc(a, b, index_a, index_b).value)


def test_overlap_indices_match_hand_calculation():
    a, b = np.array([1.0, 3, 2]), np.array([2.0, 4, 5, 3])
    assert indices.compute_tau(a, b).value == pytest.approx((9 - 1) / 12)
    assert indices.compute_tau_u(a, b).value == pytest.approx((9 - 1 - 1) / 12)
    assert (indices.compute_pnd(a, b).value, indices.compute_pem(a, b).value) == (0.5, 3.5 / 4)


A, B = np.array([1.0, 2, 3]), np.array([4.0, 6, 8])


def test_smd_and_lrri_match_hand_calculation():
    assert compute_smd(A, B).value == pytest.approx(4 * 4 / 7)
    ratio = compute_log_response_ratio(A, B, True, MeasurementScale())
    assert ratio.value == pytest.approx(np.log(3) + 4 / 216 - 1 / 24)
    assert ratio.se == pytest.approx(np.sqrt(4 / 108 + 1 / 12))


def test_smd_is_undefined_for_constant_baseline():
    result = compute_smd(np.full(3, 0.1), B)
    assert np.isnan(result.value) and "does not vary" in result.note


def test_lrri_of_decreasing_percentage_uses_complement():
    falling = compute_log_response_ratio(100 - A, 100 - B, False, MeasurementScale("percentage"))
    assert falling.value == pytest.approx(
        compute_log_response_ratio(A, B, True, MeasurementScale()).value
    )


@pytest.mark.parametrize(
    ("scale", "step"),
    [
        (MeasurementScale("rate", minutes=20), 0.05),
        (MeasurementScale("percentage", intervals=40), 2.5),
    ],
)
def test_lrri_of_zero_baseline_is_equal_across_known_scales(scale, step):
    on_counts = compute_log_response_ratio(0 * A, B, True, MeasurementScale("count"))
    assert on_counts.value == pytest.approx(np.log(36) + 4 / 216 - 2 / 9)
    assert compute_log_response_ratio(0 * A, B * step, True, scale).value == pytest.approx(
        on_counts.value
    )
    assert np.isnan(compute_log_response_ratio(0 * A, B, True, MeasurementScale()).value)


def test_intervals_require_percentage_or_proportion_scale():
    with pytest.raises(InputError, match="scale='percentage'"):
        MeasurementScale("count", intervals=10)
