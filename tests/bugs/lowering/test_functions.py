"""Every function in Appendix II of the OpenBUGS manual is either evaluated or rejected by name."""

import math

import numpy as np
import pytest
from scipy import special, stats

import bridge
from bridge.errors import InputError

V, M = np.array([3.0, 1.0, 3.0, 2.0]), np.array([[2.0, 0.5], [0.5, 1.0]])
DATA = {"v": V, "M": M, "grid": [1, 2, 3, 4], "rows": [[9, 8, 7], [1, 5, 3]]}
VALUES = {
    **{f"{name}(0.3)": getattr(np, name)(0.3) for name in ("sin", "cos", "tan", "exp", "log")},
    **{f"{name}(0.3)": getattr(np, name)(0.3) for name in ("sinh", "cosh", "tanh", "sqrt")},
    **{f"arc{n}(0.3)": getattr(np, f"arc{n}")(0.3) for n in ("sin", "cos", "tan", "sinh", "tanh")},
    "arccosh(2)": math.acosh(2),
    "abs(-2)": 2,
    "cloglog(0.3)": math.log(-math.log(0.7)),
    "icloglog(0.3)": 1 - math.exp(-math.exp(0.3)),
    "logit(0.3)": special.logit(0.3),
    "ilogit(0.3)": special.expit(0.3),
    "phi(0.3)": stats.norm.cdf(0.3),
    "probit(0.3)": stats.norm.ppf(0.3),
    "equals(2, 2) + 2 * equals(1, 2)": 1,
    "gammap(2, 3)": stats.gamma.cdf(3, 2),
    "logfact(4)": math.log(24),
    "loggam(4)": math.log(6),
    "max(1, 2) - min(1, 2)": 1,
    "pow(2, 3)": 8,
    "round(2.6) + round(-2.6) + round(0.5)": 1,
    "step(0) + 2 * step(-0.1)": 1,
    "trunc(-1.5)": -1,
    "trunc(2) + trunc(2.9) + trunc(-3)": 1,
    "inprod(v[], grid[])": 22,
    "interp.lin(1.5, grid[], v[])": 2,
    "logdet(M[, ])": math.log(1.75),
    "inverse(M[, ], 1, 2)": np.linalg.inv(M)[0, 1],
    "mean(v[])": V.mean(),
    "prod(v[])": 18,
    "sd(v[])": V.std(ddof=1),
    "sum(v[])": 9,
    "rank(v[], 1)": 4,
    "rank(v[], 4)": 2,
    "rank(rows[2, 2:3], 1)": 2,
    "ranked(v[], 2)": 2,
    "ranked(v[], 3) + ranked(v[], 4)": 6,
    "ranked(v[], 2.9) + rank(v[], 2.9)": 3,
    "rank(rows[, ], 2)": 5,
    "rank(rows[, ], 6)": 2,
    "ranked(rows[, ], 2)": 3,
    "ranked(v[1:2 + 2], 4)": 3,
    "geometric.mean(v[])": stats.gmean(V),
    "logfact(3.7) + logfact(1.9999999)": math.log(12),
    "equals(1.0E-7, 0) + 2 * equals(1.0E-5, 0)": 1,
    "interp.lin(0, grid[], v[])": 5,
    "interp.lin(1, grid[2:4], v[2:4])": -1,
    "interp.lin(9, grid[], v[])": 2,
    "8 - 2 - 1 + 12 / 2 / 3 * -2": 1,
}


def test_scalar_functions_match_reference_values(sample_draws, build_job):
    body = "\n".join(f"x[{i}] <- {source}" for i, source in enumerate(VALUES, 1))
    draws = sample_draws(body, DATA, monitors=["x"], samples=4)
    jags_values = {source: draws[f"x[{i}]"][0, 0] for i, source in enumerate(VALUES, 1)}
    assert jags_values == pytest.approx(VALUES)
    graph_values = build_job(body, DATA, monitors=["x"]).graph.values["x"]
    assert dict(zip(VALUES, graph_values, strict=True)) == pytest.approx(VALUES)


def test_vector_functions_and_links_match_reference_values(sample_draws):
    body = """s[1:4] <- sort(v[]) W[1:2, 1:2] <- inverse(M[, ])
              log(a) <- 1 logit(b) <- 1 probit(c) <- 1 cloglog(d) <- 1"""
    expected = {"s[2]": 2, "W[1,2]": -0.5 / 1.75, "a": math.e, "b": special.expit(1)}
    expected |= {"c": stats.norm.cdf(1), "d": 1 - math.exp(-math.e)}
    draws = sample_draws(body, DATA, monitors=["s W a b c d"], samples=4)
    assert {name: draws[name][0, 0] for name in expected} == pytest.approx(expected)


def test_truncated_value_can_be_subscript(sample_draws, assert_mean_close):
    assert_mean_close(sample_draws("u ~ dunif(1, 5) x <- v[trunc(u)]", DATA)["x"], V.mean())


def test_cumulative_resolves_node_defined_in_another_loop(sample_draws):
    body = """for (i in 1:2) { y[i] ~ dnorm(m[i], 1)T(0, ) }
              for (k in 1:1) { F <- cumulative(y[k + 1], 3) }"""
    draws = sample_draws(body, {"m": [9, 2], "y": [1, 1]}, monitors=["F"], samples=4)
    assert draws["F"][0, 0] == pytest.approx(stats.truncnorm.cdf(3, -2, np.inf, 2))


def test_replicates_are_drawn_from_posterior_predictive(sample_draws, assert_mean_close):
    body = """for (i in 1:1) { y[i] ~ dnorm(mu, 1) r[i] <- replicate.post(y[i])
              p[i] <- post.p.value(y[i]) } mu ~ dnorm(0, 1)
              w[1:2] ~ dmnorm(zero[], M[, ]) rM[1:2] <- replicate.postM(w[1:2])
              pM[1:2] <- p.valueM(w[1:2])"""
    draws = sample_draws(
        body, DATA | {"y": [2], "w": [1, 0], "zero": [0, 0]}, monitors=["r p rM pM"]
    )
    assert_mean_close(draws["r"], 1)
    assert_mean_close(draws["p"], stats.norm.cdf(2, 1, 1.5**0.5))
    assert_mean_close(draws["rM[2]"] ** 2, 2 / 1.75)
    assert_mean_close(draws["pM[1]"], stats.norm.cdf(1, 0, 1.75**-0.5))


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ("dnorm(m, 1)C(2, )", stats.truncnorm.mean(2, np.inf)),
        ("dnorm(m, 1)I(-1, 0)", stats.truncnorm.mean(-1, 0)),
        ("dnorm(m, 1)C(-1, 3)T(-2, 1)", 0),
        ("dpois(2)C(3, )", stats.poisson(2).expect(lb=3, conditional=True)),
    ],
)
def test_replicate_keeps_censoring_bounds(sample_draws, assert_mean_close, distribution, expected):
    body = f"y ~ {distribution} m ~ dunif(0, 1.0E-6) r <- replicate.post(y)"
    assert_mean_close(sample_draws(body, monitors=["r"], samples=2000)["r"], expected)


def test_bounded_replicate_does_not_inform_its_parents(sample_draws, assert_mean_close):
    body = "y ~ dnorm(m, 1)C(1, ) m ~ dnorm(0, 1) r <- replicate.post(y)"
    assert_mean_close(sample_draws(body, {"y": 2}, monitors=["m"])["m"], 1)


@pytest.mark.parametrize(
    ("distribution", "call", "expected"),
    [
        ("dpois(2)", "density(y, 1.5)", stats.poisson.pmf(1, 2)),
        ("dbin(0.3, 5)", "density(y, 2.5)", special.binom(5, 2.5) * 0.21**2.5),
        ("dgeom(0.3)", "cumulative(y, 2.5)", stats.geom.cdf(2, 0.3)),
        ("dweib(2, 1)", "R(y, 7)", math.exp(-49)),
        ("dweib(2, 1)", "hrf(y, 2.5)", 5),
        ("dpois(2)", "R(y, 1)", stats.poisson.sf(1, 2)),
    ],
)
def test_distribution_functions_match_closed_forms(sample_draws, distribution, call, expected):
    draws = sample_draws(f"y ~ {distribution} x <- {call}", {"y": 1}, monitors=["x"], samples=4)
    assert draws["x"][0, 0] == pytest.approx(expected, rel=1e-6, abs=0)


def test_inverse_link_names_are_links(sample_draws):
    draws = sample_draws("phi(a) <- 0.2 exp(b) <- 2", monitors=["a b"], samples=4)
    assert draws["a"][0, 0] == pytest.approx(stats.norm.cdf(0.2))
    assert draws["b"][0, 0] == pytest.approx(math.exp(2))


def test_unknown_rank_is_floored(sample_draws, assert_mean_close):
    assert_mean_close(sample_draws("k ~ dunif(1, 3) x <- ranked(v[], k)", DATA)["x"], 1.5)


@pytest.mark.parametrize("prior", ["dunif(0.9, 4)", "dunif(1, 5.1)", "dpois(2)T(1, )"])
def test_unknown_rank_outside_vector_is_rejected(prior):
    model = f"model {{ k ~ {prior}\nx <- ranked(v[], k) }}"
    with pytest.raises(InputError, match="line 2: an unknown subscript or rank is outside"):
        bridge.run(model, {"v": V}, {"k": 2}, chains=1, seed=1)


@pytest.mark.parametrize("call", ["ranked(v[])", "cut(u, 1)", "gammap(u)"])
def test_wrong_argument_count_is_rejected(call):
    with pytest.raises(InputError, match="line 1: .*the argument count is"):
        bridge.translate(f"model {{ u ~ dnorm(0, 1) x <- {call} }}")


@pytest.mark.parametrize("rank", ["0.5", "5"])
def test_constant_rank_outside_vector_is_rejected(build_job, rank):
    with pytest.raises(InputError, match="line 3: the rank in ranked.* is out of range"):
        build_job(f"u ~ dnorm(0, 1)\nx <- ranked(v[], {rank})", DATA)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("integral", "x <- integral(F(s), 0, 1, 0.001) F(s) <- s"),
        ("solution", "x <- solution(F(s), 0, 1, 0.001) F(s) <- s"),
        ("ode", "x[1:2, 1:1] <- ode(v[1:1], grid[], D(C[1:1], t), 0, 0.01) D(C[1], t) <- -C[1]"),
        ("D", "D(C[1], t) <- -C[1]"),
        ("eigen.vals", "x[1:2] <- eigen.vals(M[, ])"),
        ("prior.p.value", "x <- prior.p.value(u)"),
        ("replicate.prior", "x <- replicate.prior(u)"),
        ("dstable", "x ~ dstable(1.5, 0, 0, 1)"),
        ("jump.lin.pred", "x[1:2] <- jump.lin.pred(M[, ], u, 1)"),
        ("car.l1", "x[1:2] ~ car.l1(v[], v[], v[], 1)"),
        ("spatial.exp", "x[1:4] ~ spatial.exp(v[], v[], v[], 1, 1, 1)"),
    ],
)
def test_unsupported_construct_is_rejected_with_name_and_line(build_job, name, source):
    with pytest.raises(InputError, match=f"line 3: {name} cannot be run"):
        build_job(f"u ~ dnorm(0, 1)\n{source}", DATA, dialect=None)
