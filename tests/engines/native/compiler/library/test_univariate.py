"""Every scalar distribution's density, tails, gradient and sampler, against SciPy."""

import numpy as np
import pytest
from scipy import optimize, stats

from bridge.bugs.distributions import DISTRIBUTIONS, UNTRANSLATED_DISTRIBUTIONS
from bridge.engines.native.compiler.density import ArgumentError
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library.distributions import bind_distribution
from bridge.engines.native.compiler.library.functions import apply_function


def define_by_survival(survival):
    class Lifetime(stats.rv_continuous):
        def _sf(self, x):
            return survival(x)

        def _cdf(self, x):
            return 1 - survival(x)

        def _pdf(self, x):
            return -survival(x + 1e-30j).imag / 1e-30

        def _ppf_single(self, probability):
            return optimize.brentq(lambda x: 1 - survival(x) - probability, 1e-9, 20, xtol=1e-14)

    return Lifetime(a=0)()


def define_tilted(survival, tilt):
    return define_by_survival(lambda x: tilt * survival(x) / (1 - (1 - tilt) * survival(x)))


REFERENCES = {
    ("dbern", 0.3): stats.bernoulli(0.3),
    ("dbin", 0.3, 9): stats.binom(9, 0.3),
    ("dbetabin", 2, 3, 9): stats.betabinom(9, 2, 3),
    ("dnegbin", 0.4, 3.5): stats.nbinom(3.5, 0.4),
    ("dpois", 2.5): stats.poisson(2.5),
    ("dhyper", 6, 14, 8, 2): stats.nchypergeom_fisher(20, 6, 8, 2),
    ("dbeta", 2, 5): stats.beta(2, 5),
    ("dchisqr", 5): stats.chi2(5),
    ("dnchisqr", 5, 3): stats.ncx2(5, 3),
    ("dnchisqr", 5, 900): stats.ncx2(5, 900),
    ("ddexp", 1, 2): stats.laplace(1, 0.5),
    ("dexp", 2): stats.expon(scale=0.5),
    ("df", 5, 30): stats.f(5, 30),
    ("df4", 5, 30, 1, 4): stats.f(5, 30, 1, 0.5),
    ("dgamma", 3, 2): stats.gamma(3, scale=0.5),
    ("dscaled.gamma", 2, 3): stats.f(3, 1, scale=0.25),
    ("dgen.gamma", 2, 3, 1.5): stats.gengamma(2, 1.5, scale=1 / 3),
    ("dgev", 1, 2, 0.1): stats.genextreme(-0.1, 1, 2),
    ("dgev", 1, 2, -0.3): stats.genextreme(0.3, 1, 2),
    ("dgpar", 1, 2, 0.1): stats.genpareto(0.1, 1, 2),
    ("dgpar", 1, 2, -0.4): stats.genpareto(-0.4, 1, 2),
    ("dlnorm", 1, 4): stats.lognorm(0.5, scale=np.e),
    ("dlogis", 1, 2): stats.logistic(1, 0.5),
    ("dnorm", 1, 4): stats.norm(1, 0.5),
    ("dpar", 9, 2): stats.pareto(9, scale=2),
    ("dt", 1, 4, 8): stats.t(8, 1, 0.5),
    ("dnt", 1, 4, 8): stats.nct(8, 2, scale=0.5),
    ("dunif", 1, 4): stats.uniform(1, 3),
    ("dweib", 2.5, 4): stats.weibull_min(2.5, scale=4**-0.4),
    ("dweib3", 2, 4, 1): stats.weibull_min(2, 1, 0.5),
    ("dtrap", 0, 1.5, 2.5, 4): stats.trapezoid(1.5 / 4, 2.5 / 4, 0, 4),
    ("dbs", 1.5, 0.7): stats.fatiguelife(1.5, scale=0.7),
    ("dburrX", 1.5, 0.7): stats.exponweib(1.5, 2, scale=1 / 0.7),
    ("dburrXII", 1.5, 3): stats.burr12(3, 1.5),
    ("dexp.power", 1.5, 0.7): stats.exponpow(1.5, scale=1 / 0.7),
    ("dexp.weib", 1.5, 0.7): stats.exponweib(0.7, 1.5),
    ("dext.exp", 1.5, 0.7): define_tilted(lambda x: np.exp(-0.7 * x), 1.5),
    ("dext.weib", 1.5, 0.7): define_tilted(lambda x: np.exp(-(x**1.5)), 0.7),
    ("dflex.weib", 1.5, 0.7): define_by_survival(lambda x: np.exp(-np.exp(1.5 * x - 0.7 / x))),
    ("dgen.exp", 1.5, 0.7): stats.exponweib(1.5, 1, scale=1 / 0.7),
    ("dgp.weib", 1.5, 0.7): define_by_survival(lambda x: np.exp(1 - (1 + x**1.5) ** 0.7)),
    ("dgpz", 1.5, 0.7): stats.gompertz(0.7 / 1.5, scale=1 / 1.5),
    ("dgumbel", 1.5, 0.7): stats.gumbel_r(1.5, 0.7),
    ("dinv.gauss", 1.5, 3): stats.invgauss(0.5, scale=3),
    ("dinv.weib", 4, 1.5): stats.invweibull(4, scale=1.5),
    ("dlin.fr", 1.5, 0.7): define_by_survival(lambda x: np.exp(-1.5 * x - 0.35 * x**2)),
    ("dlog.logis", 4, 1.5): stats.fisk(4, scale=1.5),
    ("dlog.weib", 1.5, 0.7): stats.gumbel_l(1.5, 0.7),
    ("dlogistic.exp", 1.5, 0.7): define_by_survival(lambda x: 1 / (1 + np.expm1(0.7 * x) ** 1.5)),
    ("dweib.modified", 1.5, 2, 0.3): define_by_survival(
        lambda x: np.exp(-1.5 * x**2 * np.exp(0.3 * x))
    ),
}
ENTRIES = DISTRIBUTIONS | UNTRANSLATED_DISTRIBUTIONS
COUNT_POSITIONS = {"dbin": [1], "dbetabin": [2], "dhyper": [0, 1, 2]}
PROBABILITIES = np.array([0.03, 0.31, 0.62, 0.97])


def parametrize_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: "-".join(map(str, case)))


def bind_case(workspace, case):
    """Bind the counts among the parameters as constants, and the others as unknowns."""
    name, *parameters = case
    args = [
        workspace.create_constant(value)
        if position in COUNT_POSITIONS.get(name, ())
        else workspace.create_unknown(value)
        for position, value in enumerate(parameters)
    ]
    return bind_distribution(workspace.graph, name, args, ())


def compute_log_density(reference, x):
    return reference.logpmf(x) if hasattr(reference.dist, "pmf") else reference.logpdf(x)


def fix_uniform_variates(nodes, values):
    graph = nodes.graph
    ancestors = Tensor(graph, np.flatnonzero(graph.find_ancestors(nodes)))
    return graph.substitute(nodes, ancestors[ancestors.get_field("op") == Op.UNIFORM], values)


def test_every_scalar_distribution_has_a_reference():
    names = {name for name, entry in ENTRIES.items() if not entry.multivariate}
    untested = names - {case[0] for case in REFERENCES}
    assert untested <= {"dcat", "dflat", "dloglik", "spatial.unipred"}


@parametrize_cases(REFERENCES)
def test_log_density_and_gradient_match_references(workspace, case):
    density, reference = bind_case(workspace, case), REFERENCES[case]
    x = reference.ppf(PROBABILITIES)
    nodes = workspace.graph.convert(x) if density.is_discrete else workspace.create_rows(x)
    terms = density.build_log_density(nodes)
    assert workspace.evaluate(terms.sum()) == pytest.approx(compute_log_density(reference, x))
    workspace.assert_gradient_matches(terms)


@parametrize_cases(REFERENCES)
def test_support_centre_and_constraints_match_scipy(workspace, case):
    density, reference = bind_case(workspace, case), REFERENCES[case]
    lower, upper = (workspace.evaluate(end)[0] for end in density.get_support())
    assert (lower, upper) == pytest.approx(reference.support())
    assert np.isfinite(compute_log_density(reference, workspace.evaluate(density.build_centre())))
    assert all(workspace.evaluate(condition).all() for condition in density.build_constraints())


@parametrize_cases(REFERENCES)
def test_interval_probability_and_gradient_match_references(workspace, case):
    density, reference = bind_case(workspace, case), REFERENCES[case]
    x = reference.ppf(PROBABILITIES)
    low, high = np.append(x[:-1], [-np.inf, x[1], -100]), np.append(x[1:], [x[1], np.inf, x[2]])
    below, above = reference.cdf(low - density.is_discrete), reference.cdf(high)
    lower, upper = map(workspace.graph.convert, (low, high))
    bounds = [(lower, upper), (lower, None), (None, upper)]
    actual = workspace.graph.stack([density.build_log_probability(*each) for each in bounds])
    expected = np.stack([above - below, 1 - below, above], axis=1)
    assert np.exp(workspace.evaluate(actual)) == pytest.approx(expected, rel=1e-6)
    workspace.assert_gradient_matches(actual)


@parametrize_cases([case for case in REFERENCES if case[0] != "dnorm"])
def test_bounded_sampler_inverts_the_cdf(workspace, case):
    density, reference = bind_case(workspace, case), REFERENCES[case]
    low, high = reference.ppf([0.55, 0.9])
    uniforms = np.array([0.125, 0.375, 0.625, 0.875])
    for bounds in [(low, high), (low, None), (None, high)]:
        limits = [None if end is None else workspace.create_constant(end) for end in bounds]
        actual = workspace.evaluate(fix_uniform_variates(density.sample(4, *limits), uniforms))
        start = 0 if bounds[0] is None else reference.cdf(low - density.is_discrete)
        stop = 1 if bounds[1] is None else reference.cdf(high)
        expected = reference.ppf(start + uniforms * (stop - start))
        assert np.sort(actual) == pytest.approx(expected, rel=1e-6)


def test_direct_samplers_match_scipy(workspace):
    cases, count = [case for case in REFERENCES if ENTRIES[case[0]].native.sampler], 3000
    variates = [bind_case(workspace, case).sample(count, None, None) for case in cases]
    draws = workspace.evaluate(workspace.graph.stack(variates))
    for case, x in zip(cases, draws.T, strict=True):
        points = REFERENCES[case].ppf(np.linspace(0.02, 0.98, 25))
        distance = abs((x[:, None] <= points).mean(axis=0) - REFERENCES[case].cdf(points)).max()
        assert stats.kstwo(count).sf(distance) > 1e-4, case


@pytest.mark.parametrize("bounds", [(1.5, 2), (30, None), (None, -20), (-21, -20.9)])
def test_truncated_normal_matches_scipy_in_the_tails(workspace, bounds):
    density = bind_case(workspace, ("dnorm", 1, 4))
    limits = [end and workspace.create_constant(end) for end in bounds]
    low, high = bounds[0] or -np.inf, bounds[1] or np.inf
    reference = stats.truncnorm(2 * (low - 1), 2 * (high - 1), 1, 0.5)
    draws = workspace.evaluate(density.sample(1000, *limits))
    assert stats.kstest(draws, reference.cdf).pvalue > 1e-4
    expected = stats.norm(1, 0.5).logpdf(draws[0]) - reference.logpdf(draws[0])
    assert workspace.evaluate(density.build_log_probability(*limits)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("case", "lower"),
    [
        (("dpois", 2.5), 60),
        (("dnegbin", 0.4, 3.5), 200),
        (("dgamma", 3, 2), 100),
        (("dweib", 2.5, 4), 5),
        (("dlnorm", 1, 4), 1e4),
        (("dt", 1, 4, 8), 1e4),
        (("dlogis", 1, 2), 100),
    ],
)
def test_far_upper_tail_keeps_its_precision(workspace, case, lower):
    density, reference = bind_case(workspace, case), REFERENCES[case]
    start, stop = map(workspace.create_constant, (lower, 2 * lower))
    tail = reference.sf(lower - density.is_discrete)
    actual = workspace.evaluate(density.build_log_probability(start, stop))
    assert actual == pytest.approx(np.log(tail - reference.sf(2 * lower)))
    (x,) = workspace.evaluate(fix_uniform_variates(density.sample(1, start, None), 0.99))
    assert reference.sf(x + 1e-6 * x) <= 0.01 * tail <= reference.sf(x - 1e-6 * x)


@pytest.mark.parametrize(
    ("case", "x", "expected"),
    [
        (("dbern", 0), 0, 0),
        (("dbern", 1), 1, 0),
        (("dbern", 0), 1, -np.inf),
        (("dbin", 1, 4), 4, 0),
        (("dbin", 0.5, 0), 0, 0),
        (("dpois", 0), 0, 0),
        (("dpois", 0), 2, -np.inf),
        (("dnegbin", 0.5, 0), 0, 0),
        (("dnegbin", 0.5, 0), 2, -np.inf),
        (("dnegbin", 1, 3), 0, 0),
        (("dpois", 2), 0.5, np.log(2**0.5 * np.exp(-2) / (np.pi**0.5 / 2))),
        (("dt", 0, 1, 1e17), 1, stats.norm.logpdf(1)),
        (("dloglik", -3), 0, -3),
        (("dflat",), 7, 0),
    ],
)
@pytest.mark.parametrize("is_observed", [True, False])
def test_log_density_at_edge_cases(workspace, case, x, expected, is_observed):
    node = workspace.create_constant(x) if is_observed else workspace.create_unknown(x)
    terms = bind_case(workspace, case).build_log_density(node)
    assert workspace.evaluate(terms.sum()) == pytest.approx(expected, rel=1e-4)


@parametrize_cases(
    [("dnorm", 0, -1), ("dbern", 1.1), ("dpois", -1), ("dunif", 2, 1), ("dgamma", -0.5, 1)]
)
def test_invalid_parameter_violates_a_constraint(workspace, case):
    conditions = bind_case(workspace, case).build_constraints()
    assert not all(workspace.evaluate(condition).all() for condition in conditions)


def test_truncated_normal_has_no_spurious_mode_at_a_distant_mean(workspace):
    means, x = workspace.create_rows(-np.geomspace(1e3, 1e150, 40)), workspace.create_constant(1)
    density = bind_distribution(workspace.graph, "dnorm", [means, x], ())
    total = density.build_log_density(x).sum() - density.build_log_probability(x - 1, None)
    assert (workspace.evaluate(total) < -900).all()


def test_logit_link_stays_on_the_link_scale(workspace):
    probability = apply_function("ilogit", [workspace.create_unknown(800)])
    density = bind_distribution(workspace.graph, "dbern", [probability], ())
    assert workspace.evaluate(density.build_log_density(workspace.create_constant(0)).sum()) == -800


@pytest.mark.parametrize(
    ("name", "parameters", "event_shape", "message"),
    [
        ("dnorm", [0], (), "dnorm takes 2 arguments, but has 1"),
        ("dnorm", [[0, 1], 1], (), "parameter 1 of dnorm must be a scalar, but is a vector"),
        ("dnorm", [0, 1], (3,), "its target is a vector of length 3"),
        ("dnormal", [0, 1], (), "does not have the distribution dnormal"),
        ("dmnorm", [[0, 0], np.eye(3)], None, "must be a 2 x 2 matrix, but is a 3 x 3 matrix"),
        ("dwish", [np.ones((2, 3)), 3], None, "must be a square matrix"),
    ],
)
def test_bad_arguments_name_the_cause(workspace, name, parameters, event_shape, message):
    args = list(map(workspace.create_constant, parameters))
    with pytest.raises(ArgumentError, match=message):
        bind_distribution(workspace.graph, name, args, event_shape)
