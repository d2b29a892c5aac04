"""Simplification, differentiation, scheduling and machine code, against NumPy and SciPy."""

import gc
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from bridge.engines.native.compiler.execution.program import Program, evaluate_nodes
from bridge.engines.native.compiler.ir.derivatives import build_gradient, merge_like_terms
from bridge.engines.native.compiler.ir.graph import CycleError, Graph
from bridge.engines.native.compiler.ir.operations import Op

EDGE_VALUES = [0, 1, -1, np.inf, -np.inf, np.nan, 709, -706, 800, 1e300, 1e-300]
# Each has a graph form and a NumPy form, and is smooth and finite at finite operands.
OPERATIONS = [
    (lambda a, b, c: a + b, lambda a, b, c: a + b),
    (lambda a, b, c: a * c - b, lambda a, b, c: a * c - b),
    (lambda a, b, c: c - a, lambda a, b, c: c - a),
    (lambda a, b, c: a * b, lambda a, b, c: a * b),
    (lambda a, b, c: a / (1 + b * b), lambda a, b, c: a / (1 + b * b)),
    (lambda a, b, c: a.apply(Op.ILOGIT).exp(), lambda a, b, c: np.exp(special.expit(a))),
    (lambda a, b, c: (1 - a.apply(Op.ILOGIT)).log(), lambda a, b, c: special.log_expit(-a)),
    (lambda a, b, c: a.apply(Op.ILOGIT).log(), lambda a, b, c: special.log_expit(a)),
    (
        lambda a, b, c: ((1 + a * a) * (2 + b * b)).apply(Op.SQRT).log(),
        lambda a, b, c: np.log((1 + a * a) * (2 + b * b)) / 2,
    ),
    (
        lambda a, b, c: (1 + a * a) ** b.apply(Op.PHI),
        lambda a, b, c: (1 + a * a) ** special.ndtr(b),
    ),
    (lambda a, b, c: b + a.sum() / len(c), lambda a, b, c: b + a.mean()),
]


@pytest.mark.parametrize(
    ("op", "function"),
    [
        (Op.EXP, np.exp),
        (Op.LOG, np.log),
        (Op.LOG1P, np.log1p),
        (Op.SOFTPLUS, lambda x: np.logaddexp(0, x)),
        (Op.ILOGIT, special.expit),
    ],
)
@pytest.mark.parametrize("row_count", [1, 2000])
@np.errstate(all="ignore")
def test_generated_function_is_accurate_to_a_few_ulps(op, function, row_count):
    rng = np.random.default_rng(1)
    values = rng.normal(size=row_count) * 10 ** rng.uniform(-8, 2.2, row_count)
    values = np.concatenate([values, EDGE_VALUES]) if row_count > 1 else abs(values)
    x = Graph().create_inputs(values.shape)
    np.testing.assert_allclose(evaluate_nodes(x.apply(op), x, values), function(values), 2e-15)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([1, 2, 3, 5, 13, 64, 130]), st.integers(1, 9))
def test_random_expression_has_numpy_value_and_numerical_gradient(seed, row_count, depth):
    rng = np.random.default_rng(seed)
    patterns = [np.arange(row_count), np.zeros(row_count, int), rng.integers(0, 3, row_count)]
    steps = [
        (
            rng.integers(len(OPERATIONS)),
            *rng.integers(0, 3 + k, 2),
            rng.choice([0, 1, -1, 0.3], row_count),
        )
        for k in range(depth)
    ]

    def compute_total(x, form):
        stack = [x[pattern] for pattern in patterns]
        for operation, first, second, constants in steps:
            stack.append(OPERATIONS[operation][form](stack[first], stack[second], constants))
        return (stack[-1] + stack[-2]).sum()

    values = rng.normal(size=max(row_count, 3)) / 2
    x = Graph().create_inputs(values.shape)
    total = compute_total(x, 0)
    gradients = [build_gradient(each, x) for each in (total, merge_like_terms(total[None], x)[0])]
    results = evaluate_nodes(x.graph.concatenate([total, *gradients]), x, values)
    assert results[0] == pytest.approx(compute_total(values, 1), rel=1e-10, abs=1e-10)
    assert x.graph.substitute(total, x, values).get_constants() == pytest.approx(results[0])
    direction = 1e-6 * rng.normal(size=len(values))
    difference = (compute_total(values + direction, 1) - compute_total(values - direction, 1)) / 2
    for gradient in np.split(results[1:], 2):
        assert gradient @ direction == pytest.approx(difference, rel=1e-5, abs=1e-11)


def test_sum_and_map_of_one_tree_get_different_loops():
    rng = np.random.default_rng(2)
    values, weights, order = rng.normal(size=40), rng.normal(size=(2, 40)), rng.permutation(40)
    x = Graph().create_inputs((40,))
    outputs = x.graph.concatenate(
        [x[order[::2]] * weights[0, :20], (x[order[1::2]] * weights[1, :20]).sum()]
    )
    expected = [*(values[order[::2]] * weights[0, :20]), values[order[1::2]] @ weights[1, :20]]
    np.testing.assert_allclose(evaluate_nodes(outputs, x, values), expected)


def test_long_recursion_is_evaluated_in_order():
    graph, count = Graph(), 20_000
    x, previous = graph.create_inputs((1,)), graph.create_distinct(Op.PLACEHOLDER, (count,))
    series = x * previous + 1
    series = graph.substitute(
        series, previous, graph.concatenate([graph.convert([0.0]), series[:-1]])
    )
    expected = (1 - 0.9999 ** np.arange(1, count + 1)) / (1 - 0.9999)
    np.testing.assert_allclose(evaluate_nodes(series, x, 0.9999), expected, 1e-9)


def test_cyclic_substitution_is_refused():
    x = Graph().create_inputs((2,))
    with pytest.raises(CycleError):
        x.graph.substitute(x, x, x[::-1] + 1)


def test_poisson_likelihood_of_two_groups_costs_the_same_at_any_size():
    work = []
    for row_count in (100, 10_000):
        x = Graph().create_inputs((2,))
        mean = x[np.arange(row_count) % 2].exp()
        total = (mean.log() * np.random.default_rng(3).poisson(4, row_count) - mean).sum()
        work.append(Program(x.graph.create_inputs((1,)), merge_like_terms(total[None], x)).work)
    assert work[0] == work[1]


def test_log_probability_near_one_does_not_absorb_other_terms():
    x = Graph().create_inputs((1,))
    total = merge_like_terms(x.exp().apply(Op.ILOGIT).log() - x * x, x)
    assert evaluate_nodes(total, x, 100.0) == -10_000


def test_outgrown_storage_is_released():
    def build_graph():
        Graph().create_inputs((600_000,)).exp()

    build_graph()
    tracemalloc.start()
    try:
        build_graph()
        gc.collect()
        retained_bytes, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert retained_bytes < peak_bytes / 8
