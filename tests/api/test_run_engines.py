import json

import numpy as np
import pytest
from scipy.integrate import trapezoid
from scipy.stats import norm

import bridge
from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.engines.native.compiler.chains import CompiledChains
from bridge.errors import InputError
from bridge.fitting.model_engine import JAGS_MAX_NODES, choose_model_engine

CONFIG = {"chains": 2, "samples": 2500, "seed": 1}
NORMAL_MEAN = "model { y ~ dnorm(mu, 1) mu ~ dnorm(0, 1) }"
ONE_WAY_BOUND = "model { a ~ dnorm(0, 1)\n b ~ dnorm(0, 1)I(a, ) y ~ dnorm(b, 1) }"
WISHART = "P[1:2, 1:2] ~ dwish(S[, ], 3)"
PAIRS = np.array([[0.4, 0.9], [-1.2, -0.7], [0.3, -0.2], [2.1, 1.4], [-0.6, -1.0], [0.8, 0.1]])
PAIR_DATA = {"zero": [0, 0], "S": np.eye(2), "y": PAIRS[0]}


def assert_posterior_close(run, node, mean, sd=None, reference_error=0.0):
    """Assert the mean to within 4 standard errors, and the SD to within 6%."""
    row = run.summary.loc[node]
    assert row["mcse"] < 0.05 * row["sd"]
    assert abs(row["mean"] - mean) < 4 * np.hypot(row["mcse"], reference_error)
    assert sd is None or row["sd"] == pytest.approx(sd, rel=0.06)


def choose_automatically(body, data, inits=None):
    file = read_model(f"model {{ {body} }}")
    return choose_model_engine(
        "auto", prepare_job(file, load_inputs(file, data, inits), (), "bugs")
    )


@pytest.mark.parametrize(
    ("body", "construct"),
    [
        ("a ~ dnorm(0, 1) c <- cut(a) y[1] ~ dnorm(c, 1)", "cut with data below it"),
        ("a ~ dnorm(0, 1) c <- cut(a) new ~ dnorm(c, 1)", None),
        ("a ~ dnorm(0, 1) b ~ dflat()T(a, ) y[1] ~ dnorm(b, 1)", "one-way bound"),
        ("a ~ dnorm(0, 1) b ~ dnorm(0, 1)T(a, ) y[1] ~ dnorm(b, 1)", None),
        ("a ~ dnorm(0, 1) b ~ dnorm(0, 1)I(a, c) c ~ dnorm(0, 1)I(b, )", "one-way bound"),
        ("b ~ dnorm(0, 1)I(, c) c ~ dnorm(0, 1)I(b, )", None),
        (f"{WISHART} y[1:2] ~ dmt(zero[], P[, ], 5)", "Wishart matrix P"),
        (f"{WISHART} y[1] ~ dnorm(0, P[1, 1])", "Wishart matrix P"),
        (f"{WISHART} V[1:2, 1:2] <- inverse(P[, ]) y[1:2] ~ dmnorm(zero[], V[, ])", "Wishart"),
        (f"{WISHART} V[1:2, 1:2] <- inverse(P[, ]) y[1:2] ~ dmnorm(zero[], (P[, ]))", None),
        (f"{WISHART} new[1:2] ~ dmt(zero[], P[, ], 5)", None),
        ("u[1:2] ~ spatial.exp(zero[], y[], y[], 1, 1, 1)", "spatial.exp"),
    ],
)
def test_auto_is_native_only_for_construct_that_jags_cannot_express(body, construct):
    choice = choose_automatically(body, PAIR_DATA)
    assert choice.name == ("native" if construct else "jags")
    assert (construct or "the default") in choice.reason


@pytest.mark.parametrize(
    ("node_count", "inits", "engine"),
    [
        (JAGS_MAX_NODES, None, "jags"),
        (JAGS_MAX_NODES + 1, None, "native"),
        (JAGS_MAX_NODES + 1, {".RNG.name": "base::Super-Duper", ".RNG.seed": 1}, "jags"),
    ],
)
def test_auto_is_native_above_node_limit(node_count, inits, engine):
    body = "for (i in 1:n) { y[i] ~ dnorm(m, 1) constant[i] <- i } m ~ dnorm(0, 1)"
    data = {"n": node_count - 1, "y": np.zeros(node_count - 1)}
    assert choose_automatically(body, data, inits).name == engine


def test_auto_is_native_where_jags_finds_no_sampler():
    body = f"""{WISHART} for (i in 1:2) {{ for (j in 1:2) {{ Q[i, j] <- P[j, i] }} }}
               y[1:2] ~ dmnorm(zero[], Q[, ])"""
    run = bridge.run(f"model {{ {body} }}", PAIR_DATA, **CONFIG)
    assert run.record["engine_reason"] == "because JAGS cannot sample this model"
    assert run.program is None
    expected = 4 * np.linalg.inv(np.eye(2) + np.outer(PAIRS[0], PAIRS[0]))
    assert_posterior_close(run, "P[1,2]", expected[0, 1])


def test_unknown_engine_is_refused():
    with pytest.raises(InputError, match="engine='stan': choose from auto, jags, native"):
        bridge.run(NORMAL_MEAN, {"y": 1}, engine="stan")


def test_one_way_bound_confines_only_bounded_node():
    run = bridge.run(ONE_WAY_BOUND, {"y": 0}, dialect="bugs", **CONFIG)
    # Given a, b is normal with precision 2, truncated below at a.
    a = np.linspace(-8, 8, 2001)
    conditional_means = norm.pdf(a * 2**0.5) / norm.sf(a * 2**0.5) / 2**0.5
    assert_posterior_close(run, "a", 0, 1)
    assert_posterior_close(run, "b", trapezoid(norm.pdf(a) * conditional_means, a))
    log_likelihood = norm.logpdf(run.draws["b"]) + norm.logsf(run.draws["a"])
    assert run.draws["deviance"] == pytest.approx(-2 * log_likelihood)


def test_bound_can_be_one_way_in_some_iterations_and_mutual_in_others():
    body = """x[1] ~ dnorm(0, 1) x[4] <- 100
              for (k in 2:3) { x[k] ~ dnorm(0, 1)I(x[k - 1], x[k + 1]) }"""
    run = bridge.run(f"model {{ {body} }}", dialect="bugs", **CONFIG)
    # Given x[1], x[3] is the larger of two standard normals above it.
    grid = np.linspace(-6, 9, 1501)
    density = np.triu(norm.pdf(grid) * (norm.sf(grid)[:, None] - norm.sf(grid)))[:-1]
    means = density @ grid / density.sum(axis=1)
    assert_posterior_close(run, "x[1]", 0, 1)
    assert_posterior_close(run, "x[3]", np.average(means, weights=norm.pdf(grid[:-1])))


def test_cut_gives_cut_distribution():
    body = """a ~ dnorm(0, 1) z ~ dnorm(a, 1)
              b ~ dnorm(0, 1) m <- cut(a) + b y ~ dnorm(m, 4)"""
    run = bridge.run(f"model {{ {body} }}", {"z": 2, "y": -3}, **CONFIG)
    # a is normal(1, 1/2), and given a, b is normal(0.8 (y - a), 1/5).
    assert_posterior_close(run, "a", 1, 0.5**0.5)
    assert_posterior_close(run, "b", -3.2, (0.2 + 0.8**2 * 0.5) ** 0.5)


def test_wishart_precision_under_dmt_matches_importance_sampling():
    body = f"{WISHART} for (k in 1:6) {{ y[k, 1:2] ~ dmt(zero[], P[, ], 5) }}"
    run = bridge.run(f"model {{ {body} }}", PAIR_DATA | {"y": PAIRS}, **CONFIG)
    factors = np.random.default_rng(1).normal(size=(400_000, 2, 3))
    priors = factors @ factors.mT
    distances = np.einsum("ki,nij,kj->nk", PAIRS, priors, PAIRS, optimize=True)
    weights = np.linalg.det(priors) ** 3 * np.prod(1 + distances / 5, axis=1) ** -3.5
    expected = np.average(priors, axis=0, weights=weights)
    for i, j in ((0, 0), (0, 1), (1, 1)):
        assert_posterior_close(run, f"P[{i + 1},{j + 1}]", expected[i, j], reference_error=0.01)


def test_car_normal_run_matches_closed_form_and_has_no_r_files(scedbridge, tmp_path):
    (tmp_path / "plots.txt").write_text(
        """model {
          for (k in 1:3) { yield[k] ~ dnorm(fitted[k], 1)  fitted[k] <- level + plot[k] }
          plot[1:3] ~ car.normal(next[], w[], count[], 1)
          level ~ dflat()
        }
        list(yield = c(1, 2, 6), next = c(2, 1, 3, 2), w = c(1, 1, 1, 1), count = c(1, 2, 1))
        list(level = 0, plot = c(0, 0, 0))"""
    )
    process = scedbridge("run", "plots.txt", "--seed", 1, "--out", "run")
    assert process.returncode == 0, process.stderr
    assert "Engine: native, because JAGS cannot express car.normal at line 3." in process.stdout
    assert "rjags cannot repeat this run" in process.stdout
    assert not list((tmp_path / "run").glob("*.R"))
    stored = read_model(tmp_path / "run/model.bugs")
    assert load_inputs(stored, tmp_path / "run/data.bugs").data["yield"].tolist() == [1, 2, 6]
    run = bridge.load(tmp_path / "run")
    assert_posterior_close(run, "level", 3, 3**-0.5)
    for index, mean in enumerate((-1.125, -0.25, 1.375), 1):
        assert_posterior_close(run, f"plot[{index}]", mean)
    with pytest.raises(InputError, match="only the native engine runs, so rjags cannot repeat"):
        bridge.diff(run, with_="rjags")


def test_spatial_prediction_is_conditional_normal():
    body = """s[1:2] ~ spatial.exp(zero[], x[], zero[], 1, 0.5, 1)
              new ~ spatial.unipred(0, 1, 0, s[])"""
    run = bridge.run(f"model {{ {body} }}", {"s": [1, 2], "x": [0, 3], "zero": [0, 0]}, **CONFIG)
    covariance = np.exp(-0.5 * abs(np.subtract.outer([0, 3, 1], [0, 3, 1])))
    weights = np.linalg.solve(covariance[:2, :2], covariance[2, :2])
    assert_posterior_close(run, "new", weights @ [1, 2], (1 - weights @ covariance[2, :2]) ** 0.5)


def test_spatial_prediction_needs_spatial_field():
    text = "model { for (i in 1:2) { s[i] ~ dnorm(0, 1) }\n new ~ spatial.unipred(0, 1, 0, s[]) }"
    with pytest.raises(InputError, match=r"line 2: the last argument of spatial.unipred, s\[\]"):
        bridge.run(text, **CONFIG)


def test_native_run_is_saved_and_agrees_with_rjags(tmp_path):
    text = "model { y ~ dnorm(var, 1)I(2, ) var ~ dnorm(0, 1) }"
    run = bridge.run(text, engine="native", seed=1, out=tmp_path / "run")
    record = json.loads((tmp_path / "run/run.json").read_text(encoding="utf-8"))
    assert (record["engine"], record["engine_reason"]) == ("native", "as requested")
    assert record["kernels"] and record["divergences"] == 0
    loaded = bridge.load(tmp_path / "run")
    assert loaded.converged and np.array_equal(loaded.draws["var"], run.draws["var"])
    assert bridge.diff(tmp_path / "run", with_="rjags").verdict != "different"


def test_unreliable_run_stays_unconverged_when_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(CompiledChains, "is_reliable", False)
    run = bridge.run(NORMAL_MEAN, {"y": 1}, engine="native", out=tmp_path / "run", **CONFIG)
    assert not run.converged and "divergences" in run.convergence.reasons[-1]
    assert bridge.load(tmp_path / "run").convergence.reasons == run.convergence.reasons


def test_jags_dialect_reads_censoring_as_truncation_in_native_engine():
    text = "model { a ~ dnorm(0, 1) b ~ dnorm(0, 1)I(a, ) }"
    assert_posterior_close(bridge.run(text, dialect="jags", engine="native", **CONFIG), "a", 0, 1)


def test_native_engine_takes_dimensions_from_data_block():
    text = """data { D <- dim(X) for (i in 1:D[2]) { z[i] <- 2 * X[1, i] } }
              model { for (i in 1:D[2]) { z[i] ~ dnorm(m, 1) } m ~ dnorm(0, 1) }"""
    run = bridge.run(text, {"X": [[1, 2, 3], [0, 0, 0]]}, engine="native", **CONFIG)
    assert_posterior_close(run, "m", 3, 0.5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for (i in 1:2) { z ~ dnorm(u, 1) }", "z is defined more than once"),
        ("z <- u z ~ dnorm(0, 1)", "z is defined more than once"),
        ("z ~ dnorm(u, 1)I(0, )", "JAGS has no censoring"),
        ("for (i in 1:2) { y[i] ~ dbin(u, 5) }", r"y\[2\] is 9.*nothing above 5"),
        ("z ~ dnorm(y[3], 1)", r"y\[3\] is needed here, but is NA in the data"),
    ],
)
def test_native_engine_refuses_invalid_jags_model(body, message):
    text = f"model {{ u ~ dunif(0, 1)\n{body} }}"
    with pytest.raises(InputError, match=f"line 2: {message}"):
        bridge.run(text, {"y": [1, 9, None]}, dialect="jags", engine="native", **CONFIG)
