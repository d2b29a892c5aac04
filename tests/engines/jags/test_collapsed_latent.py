"""The averaged count models in JAGS, against importance sampling from their priors."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bridge.data.read import read_study
from bridge.diagnostics import compute_ess_bulk, compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.engine import JagsEngine
from bridge.engines.native.engine import NativeEngine
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec

PRIOR_DRAW_COUNT = 150_000
MAX_Z_SCORE = 4.5


def build_count_model(series, family="poisson", priors=None, name=None, size=None, **options):
    """Return the model for `series`, a list of (phase labels, outcomes), one pair per case."""
    frame = pd.concat(
        pd.DataFrame({"case": f"case {index}", "phase": list(phases), "outcome": outcomes})
        .assign(session=range(1, len(phases) + 1))
        for index, (phases, outcomes) in enumerate(series)
    )  # fmt: skip
    if size:
        frame["size"] = size
        options["trials" if family == "binomial" else "exposure"] = "size"
    name = name or ("averaged" if len(series) < 3 else "averaged-two-level")
    spec = ModelSpec(name, family=family, priors=priors or {})
    return build_model(read_study(frame, counts=True, **options), spec)


def sample_posterior(model, samples, seed=1):
    config = SamplerConfig(seed, chains=2, adapt=100, burn_in=20)
    with JagsEngine(in_process=True).start_chains(model, config) as chains:
        return chains.draw_samples(samples)


def sample_prior(prior, rng, shape):
    p = prior.parameters
    distribution = {
        "normal": lambda: stats.norm(*p),
        "student_t": lambda: stats.t(*p),
        "uniform": lambda: stats.uniform(p[0], p[1] - p[0]),
        "lognormal": lambda: stats.lognorm(p[1], scale=np.exp(p[0])),
        "beta": lambda: stats.beta(*p, loc=-1, scale=2),
    }[prior.distribution]()
    values = distribution.rvs(2 * np.prod(shape), random_state=rng)
    return rng.choice(values[(prior.lower < values) & (values < prior.upper)], shape)


def sample_prior_nodes(model, rng, count):
    """Return `count` prior draws of a single case's or a two-level model's nodes."""
    space, design, priors = model.space, model.design_matrix, model.priors[0]
    case_shape = len(model.study.cases), count
    nodes = {
        "onset_index": rng.choice(len(space.onsets), count, p=space.onset_probabilities) + 1,
        "term_set_index": rng.choice(len(space.term_sets), count, p=space.term_set_probabilities)
        + 1,
        "restart": rng.random(count) < model.space.choice_priors.restart,
        "sigma_ratio": sample_prior(
            priors["sigma_ratio"], rng, (len(model.study.conditions) - 1, count)
        ),
    }
    for name in ("sigma", "rho", "dispersion", "sd_log_sigma", "sd_z_rho"):
        if name in priors:
            nodes[name] = sample_prior(priors[name], rng, count)
    is_included = space.term_sets[nodes["term_set_index"] - 1].T
    theta = is_included * [sample_prior(priors[name], rng, count) for name in design.term_names]
    if model.spec.structure.pooling == "separate":
        return nodes | {
            "beta": theta[None],
            "sigma": nodes["sigma"][None],
            "rho": nodes["rho"][None],
        }
    tau = is_included * [
        sample_prior(priors[name], rng, count) for name in design.between_case_sd_names
    ]
    return nodes | {
        "theta": theta,
        "tau": tau,
        "beta": rng.normal(theta, tau, (case_shape[0], *theta.shape)),
        "sigma_typical": nodes["sigma"],
        "rho_typical": nodes["rho"],
        "sigma": rng.lognormal(np.log(nodes["sigma"]), nodes["sd_log_sigma"], case_shape),
        "rho": np.tanh(rng.normal(np.arctanh(nodes["rho"]), nodes["sd_z_rho"], case_shape)),
    }


def compute_importance_weights(model, nodes, rng):
    """Simulate the latent errors given `nodes`, and return the normalised likelihoods."""
    study, space, design = model.study, model.space, model.design_matrix
    log_weights = series = 0.0
    for row, lag, is_start in zip(
        design.observed_rows, design.lag, space.is_phase_start, strict=True
    ):
        case, condition, y = study.case[row], study.condition[row], study.outcome[row]
        rho, size = nodes["rho"][case], study.size_or_ones[row]
        carry = rho**lag * (lag > 0) * ~(is_start & nodes["restart"])
        series = rng.normal(
            carry * series, nodes["sigma"][case] * np.sqrt((1 - carry**2) / (1 - rho**2))
        )
        link = (space.values[nodes["onset_index"] - 1, row].T * nodes["beta"][case]).sum(axis=0)
        link += series * (nodes["sigma_ratio"][condition - 1] if condition else 1)
        mean = size * np.exp(np.clip(link, -30, 30))
        if model.spec.family == "binomial":
            log_weights += stats.binom.logpmf(y, size, special.expit(link))
        elif model.spec.family == "poisson":
            log_weights += stats.poisson.logpmf(y, mean)
        else:
            shape = nodes["dispersion"] ** -2
            log_weights += stats.nbinom.logpmf(y, shape, shape / (shape + mean))
    return special.softmax(log_weights)


def compute_z_scores(model, samples, prior_draw_count=PRIOR_DRAW_COUNT):
    """Compare each node's distribution function at the quartiles of its JAGS draws."""
    rng = np.random.default_rng(1)
    expected_nodes = sample_prior_nodes(model, rng, prior_draw_count)
    weights = compute_importance_weights(model, expected_nodes, rng)
    assert 1 / (weights @ weights) > 300
    z_scores = {}
    for name, node in sample_posterior(model, samples).items():
        expected_rows = expected_nodes[name].reshape(-1, prior_draw_count)
        for index, draws in enumerate(node.reshape(-1, *node.shape[-2:])):
            for quartile in np.quantile(draws, [0.25, 0.5, 0.75], method="lower"):
                if quartile < draws.max():
                    actual, expected = (draws <= quartile) * 1.0, expected_rows[index] <= quartile
                    variance = np.sum((weights * (expected - weights @ expected)) ** 2)
                    se = np.sqrt(variance + compute_mcse_mean(actual[None]).item() ** 2)
                    z_scores[name, index, quartile] = (actual.mean() - weights @ expected) / se
    return z_scores


REFERENCE_MODELS = {
    "poisson with a gap and exposure": lambda: build_count_model(
        [("AAABBBBB", [4, 6, 3, 4, np.nan, 1, 0, 1])], size=2.0
    ),
    "negative binomial with three conditions": lambda: build_count_model(
        [("AAABBBCC", [3, 5, 2, 1, 0, 1, 4, 2])], "negative-binomial"
    ),
    "binomial reversal with bounded priors": lambda: build_count_model(
        [("AABBBAABBB", [0, 1, 1, 3, 2, 1, 0, 2, 2, 3])],
        "binomial",
        {
            "intercept": "student_t(3, -1, 1)",
            "level_change": "half_normal(2)",
            "trend": "uniform(-0.1, 0.4)",
            "sigma": "uniform(0, 2)",
            "rho": "uniform(0, 0.95)",
        },
        size=3,
    ),
    "two-level binomial": lambda: build_count_model(
        [("AABBB", [0, 0, 1, 2, 2]), ("AAABBB", [1, 0, 1, 1, 2, 1]), ("AABBB", [2, 1, 1, 2, 2])],
        "binomial",
        {"intercept": "normal(-0.5, 1)", "level_change": "normal(1, 1)"},
        size=2,
    ),
}


@pytest.mark.parametrize("name", REFERENCE_MODELS)
def test_posterior_matches_importance_sampling(name):
    z_scores = compute_z_scores(REFERENCE_MODELS[name](), 1500)
    assert {key: z for key, z in z_scores.items() if not abs(z) < MAX_Z_SCORE} == {}


def test_separate_cases_mix_at_a_floor_of_zeros_and_find_a_delayed_onset():
    baseline = [11, 14, 9, 12, 13]
    delayed = [1000 + y for y in (5, -30, 22, 0, -12, 31, -8, 10)] + [
        98,
        110,
        103,
        91,
        100,
        95,
        107,
    ]
    model = build_count_model(
        [("A" * 5 + "B" * 10, baseline + [0] * 10), ("A" * 5 + "B" * 10, delayed)]
    )
    parameters = derive_parameters(model, sample_posterior(model, 500))
    assert np.quantile(parameters["mean_effect[case 0]"], 0.975) < -2
    assert np.mean(parameters["onset_delay[case 1]"] == 3) > 0.9
    assert np.median(parameters["full_level_change[case 1]"]) == pytest.approx(np.log(0.1), abs=0.2)
    assert np.nanmin(compute_ess_bulk(np.array(list(parameters.values())))) > 50


@pytest.mark.parametrize(
    "priors",
    [
        {"level_change": "dnorm(0, 1e-6)", "intercept": "uniform(-1000, 1000)"},
        {"level_change": "uniform(1, 1.01)", "trend": "normal(0, 1e-6)"},
        {"sigma": "gamma(2, 4)", "sigma_ratio": "uniform(1, 2)", "rho": "normal(0.3, 0.1)"},
    ],
)
def test_chains_start_and_stay_within_extreme_priors(priors):
    model = build_count_model([("AAAABBBB", [5, 8, 6, 7, 0, 1, 0, 0])], priors=priors)
    nodes = sample_posterior(model, 50)
    assert all(np.isfinite(node).all() for node in nodes.values())
    low, high = model.priors[0]["level_change"].support
    level = nodes["beta"][0, model.design_matrix.term_names.index("level_change")]
    assert low <= level.min() < level.max() <= high


def test_large_counts_match_the_native_sampler_on_their_logarithms():
    phases = "A" * 6 + "B" * 8
    noise = np.random.default_rng(2).normal(0, 0.3, len(phases))
    counts = np.rint(1e6 * np.exp(noise + 0.8 * (np.arange(len(phases)) > 6)))
    model = build_count_model([(phases, counts)])
    priors = {n: str(p) for n, p in model.priors[0].items() if n not in ("rho", "sigma_ratio")}
    frame = pd.DataFrame({"phase": list(phases), "outcome": np.log(counts)})
    normal_model = build_model(read_study(frame), ModelSpec("averaged", priors=priors))
    with NativeEngine().start_chains(normal_model, SamplerConfig(1, burn_in=500)) as chains:
        expected_nodes = chains.draw_samples(5000)
    for name, node in sample_posterior(model, 1500).items():
        actual, expected = (a.reshape(-1, *a.shape[-2:]) for a in (node, expected_nodes[name]))
        se = np.hypot(compute_mcse_mean(actual), compute_mcse_mean(expected))
        difference = actual.mean(axis=(1, 2)) - expected.mean(axis=(1, 2))
        assert (np.abs(difference) < MAX_Z_SCORE * se).all(), name


@pytest.mark.parametrize("case_count", [1, 3])
@pytest.mark.parametrize(
    ("design", "phases"),
    [("alternating-treatments", "AAABCBCCBBC"), ("changing-criterion", "AAABBBCCCDD")],
)
def test_other_designs_return_every_node(design, phases, case_count):
    outcomes = np.random.default_rng(1).poisson(5, (case_count, len(phases)))
    series = [(phases, row) for row in outcomes]
    model = build_count_model(series, "negative-binomial", design=design)
    nodes = sample_posterior(model, 10)
    assert {name: node.shape[:-2] for name, node in nodes.items()} == model.node_shapes
    assert all(np.isfinite(node).all() for node in nodes.values())
