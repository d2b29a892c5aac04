"""Clusters and moderators in the collapsed program, against the dense normal posterior."""

from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from bridge import read_study
from bridge.diagnostics import compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.engine import JagsEngine
from bridge.engines.jags.model_program import build_program
from bridge.models.model import build_model
from bridge.models.spec import ModelSpec

SIGMA, RHO, TAU, CLUSTER_TAU = 0.3, 0.4, [0.3, 0.02, 0.2, 0.05], [0.2, 0.03, 0.5, 0.02]
MAX_Z_SCORE = 4.5


def build_fixed_scale_model(series, name, family, reading):
    """Return a model whose SDs are known. Its counts are so large that their logs are normal."""
    frame = series(Ana="AAABBB", Ben="AA.ABBB", Cleo="AABBB", Dev="AAABB.B")
    frame["outcome"] = frame["outcome"] / 7 + 11
    if family != "normal":
        frame["outcome"] = np.exp(frame["outcome"]).round()
    frame["site"] = frame["case"].map({"Ana": "x", "Ben": "y", "Cleo": "x", "Dev": "z"})
    frame["age"] = frame["case"].map({"Ana": 7, "Ben": 12, "Cleo": 8, "Dev": 30})
    study = read_study(frame, counts=family != "normal", **reading)
    default = build_model(study, ModelSpec(name, family=family))
    keys = default.design_matrix.term_keys
    fixed = {"sigma": SIGMA, "rho": RHO, "sigma_ratio": 1, "sd_log_sigma": 2e-4, "sd_z_rho": 2e-4}
    fixed |= {key.between_case_sd.name: sd for key, sd in zip(keys, TAU, strict=True)}
    fixed |= {key.between_cluster_sd.name: sd for key, sd in zip(keys, CLUSTER_TAU, strict=True)}
    priors = {
        n: f"uniform({x - 1e-4}, {x + 1e-4})" for n, x in fixed.items() if n in default.priors[0]
    }
    priors |= {"level_change_by:age": "normal(0.05, 0.03)"} if "moderator" in reading else {}
    return build_model(study, ModelSpec(name, family=family, priors=priors))


def compute_exact_moments(model):
    """Return each node's posterior mean and mean square, from one vector of independent normals."""
    study, space, hierarchy = model.study, model.space, model.hierarchy
    y = study.outcome if model.spec.family == "normal" else np.log(study.outcome)
    case_count, cluster_count = len(study.cases), len(hierarchy.clusters)
    names = [*model.design_matrix.term_names, *(key.name for key in hierarchy.slope_keys)]
    means, sds = np.transpose([model.priors[0][name].parameters for name in names])
    # Each block of four is theta, the slopes on a moderator, or a cluster's or case's deviations.
    memberships = np.equal.outer(hierarchy.case_cluster, range(cluster_count))
    blocks = np.c_[np.ones(case_count), hierarchy.moderators, memberships, np.eye(case_count)]
    means = np.r_[means, np.zeros(4 * (cluster_count + case_count))]
    sds = np.r_[sds, CLUSTER_TAU * cluster_count, TAU * case_count]
    unit = np.eye(len(means))
    outputs = {
        "beta": np.kron(blocks, np.eye(4)),
        "theta": unit[:4],
        "gamma": unit[4 : len(names)],
        "cluster_deviation": unit[len(names) : len(names) + 4 * cluster_count],
    }
    choices = [[(model.design_matrix.values, 1)], [(np.ones(4), 1)], [(study.case, 1)]]
    if space:
        choices = [
            zip(space.values, space.onset_probabilities, strict=True),
            zip(space.term_sets, space.term_set_probabilities, strict=True),
            [
                (study.case, 1 - model.space.choice_priors.restart),
                (study.phase, model.space.choice_priors.restart),
            ],
        ]
    lags = np.abs(np.subtract.outer(study.session, study.session))
    output, log_weights, moments = np.vstack(list(outputs.values())), [], []
    for (x, p), (is_included, q), (error_series, r) in product(*choices):
        design = (blocks[study.case, :, None] * x[:, None]).reshape(len(y), -1)
        mean, sd = (values * np.tile(is_included, blocks.shape[1]) for values in (means, sds))
        covariance = SIGMA**2 / (1 - RHO**2) * RHO**lags * np.equal.outer(*[error_series] * 2)
        covariance += design * sd**2 @ design.T
        log_density = stats.multivariate_normal.logpdf(y, design @ mean, covariance)
        log_weights.append(np.log(p * q * r) + log_density)
        cross = output * sd**2 @ design.T
        first = output @ mean + cross @ np.linalg.solve(covariance, y - design @ mean)
        variance = output**2 @ sd**2 - np.vecdot(cross, np.linalg.solve(covariance, cross.T).T)
        moments.append([first, first**2 + variance])
    averages = np.tensordot(special.softmax(log_weights), moments, axes=1)
    parts = np.split(averages, np.cumsum([len(each) for each in outputs.values()]), axis=1)
    return {name: part for name, part in zip(outputs, parts, strict=False) if part.size}


@pytest.mark.parametrize(
    ("name", "family", "reading"),
    [
        ("averaged-two-level", "normal", {"moderator": "age"}),
        ("heterogeneous", "normal", {}),
        ("homogeneous", "normal", {"moderator": "age", "cluster": "none"}),
        ("homogeneous", "poisson", {"moderator": "age"}),
    ],
)
def test_posterior_matches_dense_normal_equations(series, name, family, reading):
    model = build_fixed_scale_model(series, name, family, reading)
    config = SamplerConfig(1, chains=2, adapt=50, burn_in=20)
    with JagsEngine(in_process=True).start_chains(model, config) as chains:
        nodes = chains.draw_samples(400)
    for node, (mean, square) in compute_exact_moments(model).items():
        draws = nodes[node].reshape(-1, 2, 400) - mean[:, None, None]
        for values, expected in ((draws, 0), (draws**2, square - mean**2)):
            z_scores = (values.mean(axis=(1, 2)) - expected) / compute_mcse_mean(values)
            assert np.abs(z_scores).max() < MAX_Z_SCORE, node
    if model.hierarchy.clusters:
        level_sd = nodes["new_cluster_deviation"][2].std()
        assert level_sd == pytest.approx(CLUSTER_TAU[2], rel=MAX_Z_SCORE / np.sqrt(2 * 800))


@pytest.mark.parametrize("family", ["normal", "negative-binomial"])
def test_code_does_not_depend_on_outcomes_or_labels(series, family):
    codes = set()
    for seed, case_count in ((1, 6), (2, 12)):
        frame = series(seed, **{f"case {j}": "AAAABBBB" for j in range(case_count)}).round()
        frame["site"] = [f"site {j // 16}" for j in range(len(frame))]
        model = build_model(read_study(frame), ModelSpec("averaged-two-level", family=family))
        codes.add(build_program(model, SamplerConfig(1)).code)
    assert len(codes) == 1
