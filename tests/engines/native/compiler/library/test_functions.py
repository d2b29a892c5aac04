"""Every function of JAGS, against JAGS' own value and against finite differences."""

import numpy as np
import pytest

from bridge.bugs.syntax.parser import expand_formula, parse_model
from bridge.bugs.syntax.tree import Call, Number, find_nodes
from bridge.bugs.syntax.vocabulary import FUNCTION_MODULES
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.program import Program
from bridge.engines.native.compiler.density import ArgumentError
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library.functions import apply_function

_ROOT = np.random.default_rng(0).normal(size=(12, 12))
VALUES = {
    "p": 0.3,
    "q": -1.7,
    "r": 2.6,
    "u": [0.5, -1.25, 2.0, 0.25],
    "v": [0.2, 0.7, 0.1, 1.4],
    "ties": [2.0, 1.0, 2.0, 1.0, 0.0],
    "knots": [-2.0, -1.0, 0.0, 1.0, 1.5, 2.0],
    "A": [[1.0, 2.0, 3.0, 4.0], [0.5, -1.0, 0.0, 2.5]],
    "S": [[2.0, 0.5, 0.1], [0.5, 1.0, 0.2], [0.1, 0.2, 3.0]],
    "Q": [[-0.5, 0.3, 0.2], [1.0, -4.0, 3.0], [0.1, 0.1, -0.2]],
    "B": _ROOT @ _ROOT.T + np.eye(12),
}
TRIGONOMETRIC = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
INVERSES = [arc + name for name in TRIGONOMETRIC for arc in ("a", "arc")]
PARAMETERS = {
    "beta": "r, 2",
    "chisqr": "r",
    "dexp": "q, r",
    "exp": "r",
    "f": "r, 5",
    "gamma": "r, 2",
    "gen.gamma": "r, 2, 1.5",
    "lnorm": "q, r",
    "logis": "q, r",
    "nchisqr": "r, 2",
    "norm": "q, r",
    "nt": "p, r, 5",
    "par": "r, 0.1",
    "scaled.gamma": "r, 3",
    "t": "q, r, 4",
    "weib": "r, 2",
}
COUNT_PARAMETERS = {
    "bin": "p, 9",
    "betabin": "r, 2, 9",
    "hyper": "6, 14, 8, r",
    "negbin": "p, r",
    "pois": "r",
}
SMOOTH_EXPRESSIONS = [
    *(f"{name}(u)" for name in [*TRIGONOMETRIC, "abs"]),
    *(f"{name}(q)" for name in ("exp", "icloglog", "ilogit", "phi")),
    *(f"{name}({'r' if name.endswith('cosh') else '-p'})" for name in INVERSES),
    *(f"{name}(p)" for name in ("cloglog", "log", "logit", "probit", "sqrt", "loggam", "logfact")),
    *(f"{name}(u)" for name in ("max", "min", "mean", "prod", "sd", "sum", "sort")),
    *(f"{name}(u, r, A)" for name in ("c", "max", "min", "sum")),
    *(f"{f}{s}(0.4, {args})" for s, args in PARAMETERS.items() for f in [*"dpq", "logdensity."]),
    *(f"{f}{s}(3, {a})" for s, a in COUNT_PARAMETERS.items() for f in [*"dp", "logdensity."]),
    *["atan(1000 * r)", "asin(0.999)", "-(p - q - r) / r / q * u * v + 1", "v^q", "q^3", "r^0.5"],
    *["pow(v, u)", "inprod(u, v)", "A %*% u", "u %*% t(A)", "u %*% v", "A %*% t(A)", "t(A)"],
    *["rep(u, 2)", "rep(u, c(1, 0, 2, 3))", "ifelse(u > 0, v, q)", "mexp(Q * r)", "dsum(u, v)"],
    *(f"interp.lin({x}, knots, knots^3)" for x in ("p", "q", "r", "2 * q")),
    *(f"{name}((S + t(S)) / 2)" for name in ("inverse", "logdet")),
    *["logdensity.unif(p, q, r)", "logdensity.bern(1, p)", "logdensity.cat(2, v)"],
    *["logdensity.multi(c(1, 0, 2, 3), v, 6)", "logdensity.normmix(p, u, v, v)"],
    *(f"logdensity.ordered.{f}({k}, p, knots)" for f in ("logit", "probit") for k in (1, 3, 6, 7)),
]
EXPRESSIONS = [
    *SMOOTH_EXPRESSIONS,
    *(f"u {operator} 0.5" for operator in ("<", "<=", ">", ">=", "==", "!=")),
    *(f"{name}(2 * u)" for name in ("round", "trunc", "step")),
    *(f"{name}({x})" for name in ("rank", "order") for x in ("u", "ties")),
    *(f"q{s}({x}, {args})" for s, args in COUNT_PARAMETERS.items() for x in (0.01, 0.6)),
    *["qpois(1, r)", "dround(0.125, 2)", "dround(0.375, 2)"],
    *["p && q", "(p < 0) || (q > 0)", "equals(p, 0.1 + 0.2)", "step(0)", "sort(ties)"],
    *["length(u)", "dim(A)", "dinterval(1, knots)", "dround(q / 3, 2)", "inverse(B)", "logdet(B)"],
    *["logdet(inverse(B))", "inverse(r * S)", "logdet(r * B)", "inverse(r)"],
    *["pgamma(q, r, 2)", "pbeta(r, 2, 2)", "dexp(q, r)", "pbin(12, p, 9)", "pnorm(u, p, r)"],
    *["logdensity.dirch(v / sum(v), v)", "logdensity.wish(S, S, 4)"],
    *(f"logdensity.{s}(c(p, q, r), c(1, 2, 3), S)" for s in ("mnorm", "mnorm.vcov")),
    *["logdensity.mt(c(p, q, r), c(1, 2, 3), S, 4)", "logdensity.mstate(3, 2, r, Q)"],
    *["logdensity.interval(3, p, knots)", "logdensity.round(2.6, r + 0.01, 1)"],
    # JAGS' density has another normaliser, so only a difference is comparable.
    "logdensity.scaled.wishart(S, c(1, 2, 3), r) - logdensity.scaled.wishart(S / 2, c(1, 2, 3), r)",
]


@pytest.fixture(scope="module")
def jags_values():
    body = "\n".join(f"y{index} <- {text}" for index, text in enumerate(EXPRESSIONS))
    code = f"model {{\n{body}\nunused ~ dnorm(0, 1)\n}}"
    names = [f"y{index}" for index in range(len(EXPRESSIONS))]
    data = {name: np.array(VALUES[name]) for name in parse_model(code).names & VALUES.keys()}
    program = Program(code, data, ({},), tuple(names), modules=("glm", "mix", "msm"))
    with start_chains_in_process(program, SamplerConfig(1, chains=1, adapt=0, burn_in=0)) as chains:
        draws = chains.draw_samples(1)
    return {text: draws[name][..., 0, 0] for name, text in zip(names, EXPRESSIONS, strict=True)}


def build_expression(text, create_argument, create_constant):
    arguments = {}

    def build_nodes(expression):
        if isinstance(expression, Call):
            return apply_function(expression.name, list(map(build_nodes, expression.args)))
        if isinstance(expression, Number):
            return create_constant(float(expression.text))
        if expression.name not in arguments:
            arguments[expression.name] = create_argument(VALUES[expression.name])
        return arguments[expression.name]

    return build_nodes(expand_formula(text))


def test_every_function_of_jags_is_tested():
    tested = {call.name for call in find_nodes(Call, list(map(expand_formula, EXPRESSIONS)))}
    untested = {f"logdensity.{stem}" for stem in ("pick", "rw1", "sample", "sum")}
    assert FUNCTION_MODULES.keys() - tested == {":", "!", *untested}


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_value_matches_jags(workspace, jags_values, text):
    for create_argument in (workspace.create_constant, workspace.create_unknown):
        nodes = build_expression(text, create_argument, workspace.create_constant)
        actual, expected = workspace.evaluate(nodes)[0], np.squeeze(jags_values[text])
        np.testing.assert_allclose(actual, expected, 1e-7, 1e-12, strict=True)


@pytest.mark.parametrize("text", [text for text in SMOOTH_EXPRESSIONS if text != "asin(0.999)"])
def test_gradient_matches_finite_differences(workspace, text):
    nodes = build_expression(text, workspace.create_unknown, workspace.create_constant).ravel()
    workspace.assert_gradient_matches(nodes * np.arange(1, len(nodes) + 1))


def test_unknown_link_lists_the_links(workspace):
    (relation,) = parse_model("model { sqrt(y) <- 1 }").relations
    with pytest.raises(ArgumentError, match="no link sqrt. The links are log, logit"):
        apply_function(relation.formula.name, [workspace.create_constant(1)])


def test_cut_has_its_own_operation(workspace):
    nodes = apply_function("cut", [workspace.create_unknown([1.0, 2.0])])
    assert (nodes.get_field("op") == Op.CUT).all()


def test_each_row_is_evaluated_with_the_shared_arguments(workspace):
    rows, vector = np.arange(12.0).reshape(3, 4), workspace.create_unknown(VALUES["u"])
    products = apply_function("inprod", [workspace.create_rows(rows), vector])
    scaled = apply_function("*", [products, vector])
    assert workspace.evaluate(scaled) == pytest.approx(np.outer(rows @ VALUES["u"], VALUES["u"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exp(p, q)", "exp takes 1 argument, but has 2"),
        ("sum()", "at least 1 argument"),
        ("u + A", "cannot combine a vector of length 4 with a 2 x 4 matrix"),
        ("inprod(u, ties)", "lengths 4 and 5"),
        ("A %*% A", "cannot multiply a 2 x 4 matrix by a 2 x 4 matrix"),
        ("inverse(A)", "must be a square matrix"),
        ("rep(u, r)", "must be fixed by the data"),
        ("rep(u, 1e15)", "more than the limit"),
        ("interp.lin(p, c(2, 1), c(1, 2))", "increasing order"),
        ("pnormal(p, 0, 1)", "does not have the function pnormal"),
    ],
)
def test_bad_arguments_name_the_cause(workspace, text, message):
    with pytest.raises(ArgumentError, match=message):
        build_expression(text, workspace.create_unknown, workspace.create_constant)


def test_negation_is_1_only_at_0(workspace):
    nodes = apply_function("!", [workspace.create_unknown([0, 1, -2.5])])
    assert workspace.evaluate(nodes).tolist() == [[1, 0, 0]]
