"""GeoBUGS' priors, against the dense precision and covariance matrices that define them."""

import numpy as np
import pytest
from scipy import spatial, stats

from bridge.engines.native.compiler.density import ArgumentError
from bridge.engines.native.compiler.library.distributions import bind_distribution
from bridge.engines.native.compiler.library.functions import apply_function

# Two components, of 4 and 2 areas, and area 3, which has no neighbour.
WEIGHTS = np.zeros((7, 7))
WEIGHTS[[0, 0, 1, 3, 5], [1, 3, 3, 4, 6]] = [1, 2, 0.5, 1, 3]
WEIGHTS += WEIGHTS.T
LAPLACIAN, RANK = np.diag(WEIGHTS.sum(axis=1)) - WEIGHTS, 4
FIELD = np.array([[0.3, -1.0, 0, 0.5, 1.1, -0.7, -0.2], [1.0, 0.4, 0, -0.6, 0.1, 0.2, -1.1]])
SITES = np.random.default_rng(0).uniform(0, 3, (15, 2))


def list_neighbours(workspace, matrix):
    sources, targets = np.nonzero(matrix)
    columns = targets + 1, matrix[sources, targets], np.count_nonzero(matrix, axis=1)
    return list(map(workspace.create_constant, columns))


def bind_intrinsic(workspace, name, precision, matrix=WEIGHTS):
    args = [*list_neighbours(workspace, matrix), precision]
    return bind_distribution(workspace.graph, name, args, None)


def compute_kernel(name, precision, x):
    if name == "car.l1":
        return RANK * np.log(precision) - precision * (WEIGHTS * abs(x - x[:, None])).sum() / 2
    precision, x = np.atleast_2d(precision, x)
    return (RANK * np.linalg.slogdet(precision)[1] - np.trace(precision @ x @ LAPLACIAN @ x.T)) / 2


@pytest.mark.parametrize(
    ("name", "precision", "x"),
    [
        ("car.normal", 1.7, FIELD[0]),
        ("car.l1", 1.7, FIELD[0]),
        ("mv.car", np.array([[2.0, 0.6], [0.6, 1.0]]), FIELD),
    ],
)
def test_intrinsic_density_has_the_rank_of_the_neighbourhood(workspace, name, precision, x):
    scales = np.array([1.0, 2.5, 0.3])
    precisions, fields = np.multiply.outer(scales, precision), np.multiply.outer(scales**2, x)
    density = bind_intrinsic(workspace, name, workspace.create_rows(precisions))
    terms = density.build_log_density(workspace.create_rows(fields))
    expected = [compute_kernel(name, *pair) for pair in zip(precisions, fields, strict=True)]
    assert np.diff(workspace.evaluate(terms.sum())) == pytest.approx(np.diff(expected))
    workspace.assert_gradient_matches(terms)


@pytest.mark.parametrize(("name", "precision"), [("car.normal", 2), ("mv.car", np.eye(2))])
def test_coordinates_are_an_orthonormal_basis_of_the_constraint(workspace, name, precision):
    density = bind_intrinsic(workspace, name, workspace.create_constant(precision))
    coordinates, variable_count = density.create_coordinates(1), len(np.atleast_2d(precision))
    inputs = np.random.default_rng(0).normal(size=(1, 5 * variable_count))
    workspace.assign_values(coordinates.inputs, inputs)
    basis = workspace.differentiate_numerically(coordinates.value.ravel())
    is_linked = WEIGHTS.any(axis=0)
    projection = np.diag(is_linked) - np.outer(is_linked, is_linked) / 6
    assert basis.T @ basis == pytest.approx(np.kron(np.eye(variable_count), projection), abs=1e-8)
    assert workspace.evaluate(density.invert_coordinates(coordinates.value)) == pytest.approx(
        inputs
    )


@pytest.mark.parametrize("is_star", [False, True])
def test_each_area_reads_logarithmically_many_coordinates(workspace, is_star):
    matrix = np.eye(500, k=1)
    if is_star:
        matrix = np.triu(np.outer(np.arange(500) == 0, np.ones(500)), 1)
    density = bind_intrinsic(
        workspace, "car.normal", workspace.create_constant(1), matrix + matrix.T
    )
    coordinates = density.create_coordinates(1)
    areas, _ = workspace.graph.list_dependencies(coordinates.value[0], coordinates.inputs[0], 10**7)
    assert np.bincount(areas).max() <= 2 * np.log2(500)


def test_random_walk_has_steps_of_variance_proportional_to_time(workspace):
    times, x = np.array([0.0, 1.0, 3.0, 3.5]), np.array([0.5, -1.0, 0.2, 0.3])
    args = [workspace.create_rows([2.0, 5.0]), workspace.create_constant(times)]
    density = bind_distribution(workspace.graph, "drw1", args, (4,))
    actual = workspace.evaluate(density.build_log_density(workspace.create_constant(x)).sum())
    expected = stats.norm.logpdf(np.diff(x), 0, np.sqrt(np.diff(times) / [[2], [5]])).sum(axis=1)
    assert np.diff(actual) == pytest.approx(np.diff(expected))


def test_proper_autoregression_and_its_limits_match_dense_algebra(workspace):
    variances = np.linspace(0.5, 2, 7)
    matrix = variances[:, None] * WEIGHTS
    adj, weights, num = list_neighbours(workspace, matrix)
    structure = [weights, adj, num, workspace.create_constant(variances)]
    mean, precision, dependence = map(workspace.create_unknown, (FIELD[1], 1.7, 0.12))
    args = [mean, *structure, precision, dependence]
    density = bind_distribution(workspace.graph, "car.proper", args, (7,))
    terms = density.build_log_density(workspace.create_unknown(FIELD[0]))
    covariance = np.linalg.solve(np.eye(7) - 0.12 * matrix, np.diag(variances)) / 1.7
    expected = stats.multivariate_normal(FIELD[1], covariance).logpdf(FIELD[0])
    assert workspace.evaluate(terms.sum()) == pytest.approx(expected)
    workspace.assert_gradient_matches(terms)
    limits = [apply_function(f, structure).get_constants()[0] for f in ("min.bound", "max.bound")]
    assert limits == pytest.approx(1 / np.sort(np.linalg.eigvals(matrix).real)[[0, -1]])


def compute_correlations(name):
    distances = spatial.distance.cdist(SITES, SITES)
    if name == "spatial.exp":
        return np.exp(-((0.8 * distances) ** 1.5))
    ratios = np.minimum(distances / 2, 1)
    return 2 / np.pi * (np.arccos(ratios) - ratios * np.sqrt(1 - ratios**2))


@pytest.mark.parametrize(("name", "shape"), [("spatial.exp", [0.8, 1.5]), ("spatial.disc", [2])])
def test_field_and_prediction_factorise_the_joint_normal(workspace, name, shape):
    joint = stats.multivariate_normal(np.full(15, 0.4), compute_correlations(name) / 1.7)
    x, count = joint.rvs(random_state=1), 12
    columns = [joint.mean, *SITES.T]
    parameters = [workspace.create_unknown(value, 0) for value in (1.7, *shape)]
    field_args = [*(workspace.create_constant(c[:count]) for c in columns), *parameters]
    observed, predicted = map(workspace.create_constant, np.split(x, [count]))
    terms = bind_distribution(workspace.graph, name, field_args, None).build_log_density(observed)
    marginal = stats.multivariate_normal(joint.mean[:count], joint.cov[:count, :count])
    assert workspace.evaluate(terms.sum()) == pytest.approx(marginal.logpdf(x[:count]))
    args = [*(workspace.create_constant(c[count:]) for c in columns), observed, *field_args]
    prediction = bind_distribution(workspace.graph, f"{name}.pred", args, (3,))
    total = terms.sum() + prediction.build_log_density(predicted).sum()
    assert workspace.evaluate(total) == pytest.approx(joint.logpdf(x))
    workspace.assert_gradient_matches(total)


def test_single_site_prediction_at_an_observed_site_is_the_observation(workspace):
    observed, x, y = np.arange(15.0), *SITES.T
    field_args = map(workspace.create_constant, (observed, np.zeros(15), x, y, 1.7, 0.8, 1))
    args = [*map(workspace.graph.convert, ([0], x[:4], y[:4])), *field_args]
    prediction = bind_distribution(workspace.graph, "spatial.exp.pred", args, ())
    assert workspace.evaluate(prediction.sample(4, None, None)) == pytest.approx(
        observed[:4], abs=1e-3
    )


@pytest.mark.parametrize(
    ("adj", "weights", "num", "message"),
    [
        ([2, 1], [1, 2], [1, 1], "area 1 gives area 2 the weight 1 and gets 2"),
        ([2, 3], [1, 1], [1, 1, 0], "must be symmetric"),
        ([2, 2], [1, 1], [1, 1], r"adj\[2\] is 2, but a neighbour of area 2"),
        ([2, 5], [1, 1], [1, 1], "from 1 to 2"),
        ([2, 1], [1, 1], [1, 2], "sum to the lengths"),
        ([2, 1.5], [1, 1], [1, 1], "whole numbers"),
    ],
)
def test_bad_neighbourhood_names_the_cause(workspace, adj, weights, num, message):
    args = list(map(workspace.create_constant, (adj, weights, num, 1)))
    with pytest.raises(ArgumentError, match=message):
        bind_distribution(workspace.graph, "car.normal", args, None)
