"""The joint kernels' coordinates: warps, centring and the metric."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.engines.native.compiler.execution.program import evaluate_nodes
from bridge.engines.native.compiler.ir.graph import Graph
from bridge.engines.native.compiler.kernels.metric import (
    DISTANT_KNOT,
    EffectDraws,
    fit_centring,
    fit_fisher_metric,
    fit_knots,
)
from bridge.engines.native.compiler.kernels.transforms import unwarp_values, warp_values


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(-12, 12), st.sampled_from([-3.0, 0.5, DISTANT_KNOT]))
def test_warp_inverts_unwarp_and_has_the_numerical_slope(log_value, knot):
    graph = Graph()
    x, knots = graph.create_inputs((1,)), graph.convert([knot])
    free = evaluate_nodes(unwarp_values(x, knots), x, log_value)
    outputs, step = graph.concatenate(warp_values(x, knots)), 1e-5 * np.maximum(free, 1)
    (low, _), (value, log_slope), (high, _) = (
        evaluate_nodes(outputs, x, free + k * step) for k in (-1, 0, 1)
    )
    assert value == pytest.approx(log_value, abs=1e-10)
    assert np.exp(log_slope) == pytest.approx((high - low) / (2 * step[0]), rel=1e-6)


def test_fit_knots_warps_a_half_normal_and_not_a_lognormal_or_half_cauchy():
    rng = np.random.default_rng(1)
    normal, cauchy = rng.normal(size=1000), rng.standard_cauchy(1000)
    knots = fit_knots(np.column_stack([np.log(abs(normal)), normal, np.log(abs(cauchy))]))
    assert abs(knots[0]) < 2
    assert knots[1:].tolist() == [DISTANT_KNOT] * 2


def test_metric_of_unmoved_chains_is_diagonal_and_shortens_steep_coordinates():
    points = np.random.default_rng(1).normal(size=(4, 1, 3))
    metric = fit_fisher_metric(points, np.broadcast_to([0, -0.5, 1e4], (4, 1, 3)), 8, None)
    assert len(metric.variances) == 0
    np.testing.assert_allclose(metric.scale, [1, 1, 0.01])


def test_fit_centring_recovers_the_likelihood_under_a_narrow_prior():
    rng, precision = np.random.default_rng(1), 25.0
    shifts, priors = rng.normal(0, 5, 500), rng.uniform(0.01, 0.06, (200, 1)) ** -2 * np.ones(500)
    values = rng.normal(shifts / (priors + precision), (priors + precision) ** -0.5)
    gradients = shifts - (priors + precision) * values
    draws = EffectDraws(values, np.zeros(values.shape), priors, gradients)
    fitted_precisions, fitted_shifts = fit_centring(draws, np.zeros(500, np.int64))
    np.testing.assert_allclose(fitted_precisions, [precision])
    np.testing.assert_allclose(fitted_shifts, shifts)
