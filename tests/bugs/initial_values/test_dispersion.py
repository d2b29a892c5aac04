"""Multimodal posteriors: the default starts must put chains in different modes on every seed."""

import numpy as np
import pytest

from bridge.bugs.initial_values.chains import find_drifting_chains
from bridge.bugs.initial_values.dispersion import compute_data_ranges
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.program import Program
from bridge.posterior.draws import flatten_nodes

SEEDS = range(8)
CLUSTERS = np.array([9.5, 10, 10.5, 9.8, 10.2, 59.5, 60, 60.5, 59.8, 60.2, 60.1])
THREE_CLUSTERS = np.array([1, 1.1, 1.2, 29.8, 29.9, 30, 30.1, 30.2, 90, 90.1, 90.2])
VAGUE_PRIOR = "mu ~ dnorm(0, 1.0E-6)"


def build_location_model(prior=VAGUE_PRIOR, location="mu", precision=1):
    return f"for (i in 1:11) {{ y[i] ~ dt({location}, {precision}, 4) }} {prior}"


def generate_starts(job, seed, chain_count=4):
    disperser = job.create_disperser(seed)
    return [next(job.generate_starts(chain, seed, disperser)) for chain in range(chain_count)]


def sample_chain_medians(job, node, seed):
    program = Program(**job.build_program_arguments(generate_starts(job, seed)))
    with start_chains_in_process(program, SamplerConfig(seed, adapt=200, burn_in=0)) as chains:
        return np.median(flatten_nodes(chains.draw_samples(50))[node], axis=1)


# Body, data, node, and the interval that contains the dominant mode and no other.
CASES = {
    "vague": (build_location_model(), {"y": CLUSTERS}, "mu", (55, 65)),
    "negative": (build_location_model(), {"y": -CLUSTERS}, "mu", (-65, -55)),
    "far": (build_location_model(), {"y": 1070 - CLUSTERS}, "mu", (1005, 1015)),
    "small_scale": (
        build_location_model(precision=1e8),
        {"y": CLUSTERS / 1e4},
        "mu",
        (0.0055, 0.0065),
    ),
    "large_scale": (
        build_location_model("mu ~ dflat()", precision=1e-8),
        {"y": CLUSTERS * 1e4},
        "mu",
        (5.5e5, 6.5e5),
    ),
    "uniform": (build_location_model("mu ~ dunif(-1000, 1000)"), {"y": CLUSTERS}, "mu", (55, 65)),
    "gamma": (build_location_model("mu ~ dgamma(0.01, 0.01)"), {"y": CLUSTERS}, "mu", (55, 65)),
    "log_link": (build_location_model(location="exp(mu)"), {"y": CLUSTERS}, "mu", (4, 4.2)),
    "slope": (
        build_location_model(location="mu * x[i]"),
        {"y": CLUSTERS, "x": np.full(11, -0.1)},
        "mu",
        (-650, -550),
    ),
    "vector_element": (
        "for (j in 1:2) { mu[j] ~ dnorm(0, 1.0E-6) for (i in 1:11) { y[j, i] ~ dt(mu[j], 1, 4) } }",
        {"y": np.array([np.linspace(-501, -499, 11), CLUSTERS])},
        "mu[2]",
        (55, 65),
    ),
    "inner_product": (
        build_location_model("for (j in 1:2) { b[j] ~ dnorm(0, 1.0E-6) }", "inprod(b[], x[])"),
        {"y": CLUSTERS, "x": [0, 2]},
        "b[2]",
        (27, 33),
    ),
    "hierarchical": (
        build_location_model("mu ~ dnorm(m, 1.0E-4) m ~ dnorm(0, 1.0E-6)"),
        {"y": CLUSTERS},
        "mu",
        (55, 65),
    ),
    "interior_cluster": (build_location_model(), {"y": THREE_CLUSTERS}, "mu", (25, 35)),
    "interior_cluster_of_logical_node": (
        build_location_model(f"m <- -2 * mu {VAGUE_PRIOR}", "m"),
        {"y": THREE_CLUSTERS},
        "mu",
        (-17, -13),
    ),
    "indicator": (
        "z ~ dbern(0.5) mu ~ dnorm(50 * z, 1) y ~ dnorm(mu, 0.001)",
        {"y": -40},
        "mu",
        (-5, 5),
    ),
    "sign": (
        f"y ~ dnorm(mu * mu, 1) z ~ dnorm(mu, 0.001) {VAGUE_PRIOR}",
        {"y": 900, "z": -30},
        "mu",
        (-31, -29),
    ),
    "second_root": (
        f"y ~ dnorm(pow(100 - mu, 2), 1) z ~ dnorm(mu, 0.01) {VAGUE_PRIOR}",
        {"y": 900, "z": 130},
        "mu",
        (129, 131),
    ),
    "multivariate": (
        "for (i in 1:11) { y[i, 1:2] ~ dmt(mu[], P[,], 4) }"
        " for (j in 1:2) { mu[j] ~ dnorm(0, 1.0E-6) }",
        {"y": np.c_[np.zeros(11), CLUSTERS], "P": np.eye(2)},
        "mu[2]",
        (55, 65),
    ),
    "prior_data_conflict": (
        "y ~ dt(mu, 100, 20) mu ~ dt(0, 100, 10)",
        {"y": 50},
        "mu",
        (49, 51),
    ),
    "scale_parameter": (
        "for (i in 1:4) { y[i] ~ dnorm(0, pow(sigma, -2)) } sigma ~ dt(30, 10000, 2)T(0, )",
        {"y": [-1e3, 1e3, -1e3, 1e3]},
        "sigma",
        (300, 5000),
    ),
    "zeros_trick": (
        "for (i in 1:11) { z[i] ~ dpois(phi[i])"
        " phi[i] <- 1000 + 2.5 * log(1 + pow(y[i] - mu, 2) / 4) }"
        f" {VAGUE_PRIOR}",
        {"y": CLUSTERS, "z": np.zeros(11)},
        "mu",
        (55, 65),
    ),
}


@pytest.mark.parametrize(("body", "data", "node", "interval"), CASES.values(), ids=CASES)
def test_some_chain_reaches_dominant_mode(build_job, body, data, node, interval):
    job = build_job(body, data, monitors=[node.partition("[")[0]])
    for seed in SEEDS:
        medians = sample_chain_medians(job, node, seed)
        assert ((interval[0] < medians) & (medians < interval[1])).any(), (seed, medians)


@pytest.mark.parametrize("user_chain_count", [1, 2, 3])
def test_chains_without_user_inits_cover_other_mode(build_job, user_chain_count):
    job = build_job(build_location_model(), {"y": CLUSTERS}, [{"mu": 10}] * user_chain_count)
    for seed in SEEDS:
        values = [start["mu"].item() for start in generate_starts(job, seed)]
        assert values[:user_chain_count] == [10] * user_chain_count
        assert values[user_chain_count] == pytest.approx(60, abs=2)


def test_first_two_chains_cover_data_range_without_isolated_outlier(build_job):
    job = build_job(build_location_model(), {"y": [*CLUSTERS[:-1], 1e6]})
    for seed in SEEDS:
        values = [start["mu"].item() for start in generate_starts(job, seed, 8)]
        assert sorted(values[:2]) == pytest.approx([10, 60], abs=2)
        assert len(set(values)) == 8 and max(map(abs, values)) < 125


def test_overflow_in_one_statement_does_not_shrink_another(build_job):
    body = build_location_model() + " k ~ dpois(exp(100 * b * b * b)) b ~ dnorm(0, 1.0E-6)"
    job = build_job(body, {"y": CLUSTERS, "k": 3})
    for seed in SEEDS:
        starts = generate_starts(job, seed)
        assert max(start["mu"].item() for start in starts) > 58
        assert all(100 * start["b"].item() ** 3 < np.log(1e12) for start in starts)


def test_compute_data_ranges_inverts_link_and_linear_predictor(build_job):
    body = """for (i in 1:2) { r[i] ~ dbin(p[i], 9) logit(p[i]) <- a - x[i] / b }
              a ~ dnorm(0, 1) b ~ dnorm(0, 1)"""
    job = build_job(body, {"r": [2, 7], "x": [4, 8]})
    start = {"a": np.array([0.5]), "b": np.array([2.0])}
    point = job.generator.complete_point(start, np.random.default_rng(0))
    ranges = compute_data_ranges(job.graph, point)
    logits, x = np.log([1 / 3, 3]), np.array([4, 8])
    assert ranges["a"][:2, 0] == pytest.approx(logits + x / 2)
    assert ranges["b"][:2, 0] == pytest.approx(sorted(x / (0.5 - logits)))


@pytest.mark.parametrize(
    ("is_random_walk", "deviance_offset", "expected"),
    [(True, 0, [2]), (False, 0, []), (True, -5, [])],
)
def test_find_drifting_chains_excludes_stationary_or_better_chain(
    is_random_walk, deviance_offset, expected
):
    draws, deviance = np.random.default_rng(0).normal(size=(2, 4, 2500))
    draws[2] = 30 + (0.02 * draws[2].cumsum() if is_random_walk else draws[2])
    deviance[2] += deviance_offset
    assert find_drifting_chains(draws[None], deviance) == expected
