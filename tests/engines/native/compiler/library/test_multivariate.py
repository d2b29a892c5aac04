"""The vector and matrix distributions, against SciPy; their coordinates, against the Jacobian."""

import numpy as np
import pytest
from scipy import stats

from bridge.engines.native.compiler.ir.derivatives import collect_linear_terms
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library.distributions import bind_distribution
from bridge.engines.native.compiler.library.functions import apply_function

WEIGHTS = np.array([0.4, 1.0, 0.6])
MEAN = np.array([1.0, -1.0, 0.5])
MATRIX = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.4], [0.1, -0.4, 3.0]])
INVERSE = np.linalg.inv(MATRIX)
REFERENCES = {
    "dmulti": ([WEIGHTS, 7], stats.multinomial(7, WEIGHTS / 2)),
    "ddirch": ([WEIGHTS], stats.dirichlet(WEIGHTS)),
    "dmnorm": ([MEAN, MATRIX], stats.multivariate_normal(MEAN, INVERSE)),
    "dmnorm.vcov": ([MEAN, MATRIX], stats.multivariate_normal(MEAN, MATRIX)),
    "dmt": ([MEAN, MATRIX, 6], stats.multivariate_t(MEAN, INVERSE, 6)),
    "dwish": ([MATRIX, 4.5], stats.wishart(4.5, INVERSE)),
}


def bind_constants(workspace, name, parameters):
    args = list(map(workspace.create_constant, parameters))
    return bind_distribution(workspace.graph, name, args, None)


def compute_log_density(reference, x):
    return reference.logpmf(x) if hasattr(reference, "logpmf") else reference.logpdf(x)


def assert_same_distribution(actual, expected):
    """Compare each element, and one mixture of all of them."""
    weights = np.random.default_rng(0).normal(size=actual[0].size)
    projections = np.column_stack([np.eye(len(weights)), weights])
    samples = [(x.reshape(len(x), -1) @ projections).round(9) for x in (actual, expected)]
    assert stats.ks_2samp(*samples, method="asymp").pvalue.min() > 1e-4


@pytest.mark.parametrize("name", REFERENCES)
def test_log_density_and_gradient_match_references(workspace, name):
    (parameters, reference), is_discrete = REFERENCES[name], name == "dmulti"
    x = reference.rvs(size=3, random_state=1)
    args = [
        workspace.create_constant(value)
        if value is parameters[-1] and is_discrete
        else workspace.create_unknown(value)
        for value in parameters
    ]
    density = bind_distribution(workspace.graph, name, args, x.shape[1:])
    nodes = workspace.graph.convert(x) if is_discrete else workspace.create_rows(x)
    terms = density.build_log_density(nodes)
    expected = [float(compute_log_density(reference, row)) for row in x]
    assert workspace.evaluate(terms.sum()) == pytest.approx(expected)
    workspace.assert_gradient_matches(terms)
    (centre,) = workspace.evaluate(density.build_centre())
    assert np.isfinite(compute_log_density(reference, centre))


@pytest.mark.parametrize("name", REFERENCES)
def test_sampler_matches_scipy(workspace, name):
    parameters, reference = REFERENCES[name]
    draws = workspace.evaluate(bind_constants(workspace, name, parameters).sample(2000, None, None))
    assert_same_distribution(draws, reference.rvs(size=8000, random_state=1))


def test_scaled_wishart_sampler_gives_half_t_standard_deviations(workspace):
    density = bind_constants(workspace, "dscaled.wishart", [WEIGHTS, 4])
    covariances = np.linalg.inv(workspace.evaluate(density.sample(1000, None, None)))
    scores = np.sqrt(np.diagonal(covariances, 0, 1, 2)) / WEIGHTS
    assert stats.kstest(scores**2, stats.f(1, 4).cdf).pvalue.min() > 1e-4


@pytest.mark.parametrize("name", ["dmnorm", "dmnorm.vcov"])
@pytest.mark.parametrize("bandwidth", [0, 1, 24])
def test_large_matrix_matches_scipy(workspace, name, bandwidth):
    size, distances = 24, abs(np.subtract.outer(np.arange(24), np.arange(24)))
    decay, mean = workspace.create_unknown(0.4, 0, 1), workspace.create_unknown(np.zeros(size))
    entries = decay[:, None, None] ** (distances + 1.0) * (distances <= bandwidth)
    density = bind_distribution(workspace.graph, name, [mean, entries], None)
    (matrix,) = workspace.evaluate(entries)
    covariance = np.linalg.inv(matrix) if name == "dmnorm" else matrix
    reference = stats.multivariate_normal(np.zeros(size), covariance)
    x = reference.rvs(random_state=1)
    terms = density.build_log_density(workspace.create_constant(x))
    assert workspace.evaluate(terms.sum()) == pytest.approx(reference.logpdf(x))
    workspace.assert_gradient_matches(terms)
    draws = workspace.evaluate(density.sample(200, None, None))
    distances = (draws @ np.linalg.inv(covariance) * draws).sum(axis=1)
    assert stats.kstest(distances, stats.chi2(size).cdf).pvalue > 1e-4


def test_indefinite_precision_has_no_density(workspace):
    matrix = np.diag([-1.0, -2.0, 1.0])
    constant = bind_constants(workspace, "dmnorm", [MEAN, matrix])
    assert not workspace.evaluate(constant.build_constraints()[0]).any()
    args = [workspace.create_constant(MEAN), workspace.create_unknown(matrix)]
    terms = bind_distribution(workspace.graph, "dmnorm", args, None).build_log_density(args[0])
    assert np.isnan(workspace.evaluate(terms.sum()))


@pytest.mark.parametrize(
    ("name", "parameters", "reference"),
    [
        ("dmnorm", [1, 4], stats.norm(1, 0.5)),
        ("dmt", [1, 4, 3], stats.t(3, 1, 0.5)),
        ("dmt", [1, 4, 1e17], stats.norm(1, 0.5)),
        ("dwish", [2, 5], stats.gamma(2.5)),
    ],
)
def test_dimension_one_has_the_shape_of_a_scalar(workspace, name, parameters, reference):
    density = bind_constants(workspace, name, parameters)
    terms = density.build_log_density(workspace.create_unknown(0.7))
    assert workspace.evaluate(terms.sum()) == pytest.approx(reference.logpdf(0.7), abs=1e-4)
    assert density.sample(5, None, None).shape == (5,)


@pytest.mark.parametrize(
    ("name", "free_elements"), [("ddirch", np.s_[:2]), ("dwish", np.tril_indices(3))]
)
def test_coordinates_have_the_jacobian_and_identities_of_their_map(workspace, name, free_elements):
    parameters, reference = REFERENCES[name]
    density = bind_constants(workspace, name, parameters)
    coordinates, x = density.create_coordinates(1), reference.rvs(size=2, random_state=1)[0]
    inputs = workspace.evaluate(density.invert_coordinates(workspace.create_constant(x)))
    workspace.assign_values(coordinates.inputs, inputs)
    assert workspace.evaluate(coordinates.value)[0] == pytest.approx(x)
    jacobian = workspace.differentiate_numerically(coordinates.value[0][free_elements])
    expected = reference.logpdf(x) + np.linalg.slogdet(jacobian)[1]
    assert workspace.evaluate(coordinates.log_density.sum()) == pytest.approx(expected)
    ((expression, simplified),) = coordinates.identities
    assert workspace.evaluate(expression) == pytest.approx(workspace.evaluate(simplified))


@pytest.mark.parametrize("size", [2, 3, 14])
@pytest.mark.parametrize("prior", ["ddirch", "dwish"])
def test_identity_makes_the_likelihood_conjugate(workspace, prior, size):
    graph, ones = workspace.graph, np.ones(size)
    parameters = [ones] if prior == "ddirch" else [np.eye(size), size]
    coordinates = bind_constants(workspace, prior, parameters).create_coordinates(1)
    name, args = "dmulti", [coordinates.value, workspace.create_constant(size)]
    if prior == "dwish":
        name, args = "dmnorm", [workspace.create_constant(0 * ones), coordinates.value]
    terms = bind_distribution(graph, name, args, None).build_log_density(graph.convert([ones]))
    total = graph.substitute(terms.sum(), *coordinates.identities[0])
    first = coordinates.inputs[0, :1]
    atoms = collect_linear_terms(total, first).atoms
    expected = graph.stack([first.log(), (1 - first).log() if prior == "ddirch" else first])
    assert set(atoms.ids) == set(expected.ids[0])


def test_identity_reaches_weights_that_an_unknown_subscript_selects(workspace):
    graph = workspace.graph
    coordinates = bind_constants(workspace, "ddirch", [WEIGHTS]).create_coordinates(2)
    workspace.assign_values(coordinates.inputs, [[0.2, 0.5], [0.6, 0.25]])
    tables = graph.reduce(Op.TABLE, coordinates.value.rearrange(np.transpose))
    weights = tables.apply(Op.LOOKUP, workspace.create_rows([[1], [0], [1]]))
    terms = bind_distribution(graph, "dcat", [weights], ()).build_log_density(graph.convert([2]))
    terms = graph.substitute(terms, *coordinates.identities[0])
    assert workspace.evaluate(terms.sum()) == pytest.approx(np.log([0.1, 0.4, 0.1]))
    assert not terms[:, 1].reads(coordinates.inputs.ravel()).any()


def test_dirichlet_keeps_structural_zeros(workspace):
    concentrations = np.array([[2.0, 0.0, 3.0, 0.0], [0.0, 1.5, 2.0, 4.0], [0.0, 0.0, 1.0, 0.0]])
    density = bind_distribution(
        workspace.graph, "ddirch", [workspace.graph.convert(concentrations)], None
    )
    coordinates = density.create_coordinates(3)
    workspace.assign_values(coordinates.inputs, 0.25)
    expected = [[0.25, 0, 0.75, 0], [0, 0.25, 0.1875, 0.5625], [0, 0, 1, 0]]
    assert workspace.evaluate(coordinates.value).tolist() == expected
    log_densities = stats.beta.logpdf(0.25, [[2, 1], [1.5, 2], [1, 1]], [[3, 1], [6, 4], [1, 1]])
    assert workspace.evaluate(coordinates.log_density.sum()) == pytest.approx(log_densities.sum(1))
    observed = density.build_log_density(workspace.graph.convert(expected)).sum()
    assert workspace.evaluate(observed)[0] == pytest.approx(log_densities[0, 0])
    assert ((workspace.evaluate(density.sample(3, None, None)) > 0) == (concentrations > 0)).all()


def test_multinomial_coordinates_keep_the_total(workspace):
    density = bind_constants(workspace, "dmulti", [[1, 3, 0], 5])
    coordinates = density.create_coordinates(2)
    counts = workspace.graph.convert([[2, 3, 0], [6, 0, 0]])
    workspace.assign_values(coordinates.inputs, density.invert_coordinates(counts).get_constants())
    assert workspace.evaluate(coordinates.value)[0].tolist() == [2, 3, 0]
    expected = stats.binom.logpmf([2, 6], 5, 0.25)
    assert workspace.evaluate(coordinates.log_density.sum()) == pytest.approx(expected)


@pytest.mark.parametrize("weights", [[1.0, 0.0, 3.0], [0.0, 1.0, 2.0, 0.0, 4.0, 3.0, 5.0, 0.0]])
@pytest.mark.parametrize("lower", [None, 2.5])
def test_categorical_sampler_and_probability_match_the_weights(workspace, weights, lower):
    density = bind_distribution(workspace.graph, "dcat", [workspace.create_unknown(weights)], ())
    limit = lower and workspace.create_constant(lower)
    masked = np.where(np.arange(len(weights)) + 1 >= (lower or 0), weights, 0)
    draws = workspace.evaluate(density.sample(2000, limit, None)).astype(int)
    counts = np.bincount(draws - 1, minlength=len(weights))
    low, high = stats.binom.interval(1 - 1e-4, 2000, masked / masked.sum())
    assert ((low <= counts) & (counts <= high)).all()
    log_probability = workspace.evaluate(density.build_log_probability(limit, None))
    assert log_probability == pytest.approx(np.log(masked.sum() / sum(weights)))


def test_categorical_with_shared_weights_does_not_grow_with_the_data(workspace):
    weights = workspace.create_unknown(np.arange(1.0, 51))
    density = bind_distribution(workspace.graph, "dcat", [weights], ())
    categories = np.arange(100_000) % 50 + 1
    terms = density.build_log_density(workspace.graph.convert(categories))
    assert len(workspace.graph) < 500
    assert workspace.evaluate(terms).sum(axis=1) == pytest.approx(np.log(categories / 1275))


def test_normal_mixture_sampler_matches_its_components(workspace):
    draws = workspace.evaluate(
        bind_constants(workspace, "dnormmix", [MEAN, WEIGHTS, WEIGHTS]).sample(2000, None, None)
    )
    components = stats.norm(MEAN, WEIGHTS**-0.5)
    assert stats.kstest(draws, lambda x: components.cdf(x[:, None]) @ WEIGHTS / 2).pvalue > 1e-4


def test_sparse_log_determinant_needs_no_table(workspace):
    diagonal = workspace.create_unknown(np.full(200, 3.0))
    matrix = diagonal[:, None, :] * np.eye(200) + (np.eye(200, k=1) + np.eye(200, k=-1))
    actual = apply_function("logdet", [matrix])
    assert actual.get_field("op") != Op.LOG_DETERMINANT
    assert workspace.evaluate(actual) == pytest.approx(
        np.linalg.slogdet(workspace.evaluate(matrix))[1]
    )
