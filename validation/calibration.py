"""Simulation-based calibration of the native engine (Talts et al., 2018).

Parameters are drawn from a model's priors and data from its likelihood, by code that shares nothing
with the sampler. If the sampler is right, the rank of each true value among its posterior draws is
uniform. The log likelihood is ranked too, as it is the most sensitive (Modrák et al., 2023).
Ties, as in a discrete node or an excluded coefficient, are broken at random.

    python validation/calibration.py [--replications N] [--models NAME ...] [--out FILE]
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bridge.arrays import DrawsByNode, FloatArray
from bridge.data.study import Study
from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.models.model import Model, build_model
from bridge.models.prior import Prior
from bridge.models.spec import PAPER_MODELS, STRUCTURES, ModelSpec

SIGNIFICANCE_LEVEL = 0.01
"""For all the tests of one run together, with Bonferroni's correction."""
_DRAW_COUNT, _BIN_COUNT = 39, 10
_SESSIONS = np.array([1.0, 2, 3, 5, 6, 7, 8, 11, 12, 13])
_AVERAGED_SESSIONS = np.array([1.0, 2, 3, 5, 6, 7, 8, 11, 12, 13, 14, 16, 17, 18, 19, 21, 22, 23])

_DISTRIBUTIONS: dict[str, Callable[..., stats.rv_continuous]] = {
    "normal": stats.norm,
    "student_t": stats.t,
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "lognormal": lambda mean, sd: stats.lognorm(sd, scale=math.exp(mean)),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "beta": lambda a, b: stats.beta(a, b, -1, 2),
}

# Wrong likelihoods to fit, which the calibration must detect.
FAULTS: dict[str, Callable[[Model], Model]] = {
    "gaps ignored": lambda model: _replace_lags(model, np.minimum(model.design_matrix.lag, 1)),
    "autocorrelation ignored": lambda model: _replace_lags(model, 25 * model.design_matrix.lag),
}
AVERAGED_FAULTS: dict[str, Callable[[Model], Model]] = FAULTS | {
    "onset ignored": lambda model: _replace_space(
        model, values=np.repeat(model.space.values[:1], len(model.space.onsets), axis=0)
    ),
    "restart ignored": lambda model: _replace_space(
        model, is_phase_start=np.zeros_like(model.space.is_phase_start)
    ),
}


def _replace_space(model: Model, **arrays: np.ndarray) -> Model:
    return replace(model, space=replace(model.space, **arrays))


def _replace_lags(model: Model, lag: np.ndarray) -> Model:
    return replace(model, design_matrix=replace(model.design_matrix, lag=lag))


def build_template_model(spec: ModelSpec) -> Model:
    """Return one case or three, whose outcome fixes the priors.

    Each has ten sessions with two gaps in an AB design or, for an averaged model, 18 with four
    gaps in an ABAC design.
    """
    case_count = 1 if spec.structure.pooling == "separate" else 3
    sessions = _AVERAGED_SESSIONS if spec.structure.is_averaged else _SESSIONS
    case, session_index = np.divmod(np.arange(case_count * len(sessions)), len(sessions))
    condition = (session_index >= (5 if case_count == 1 else 4 + case)).astype(np.int64)
    if spec.structure.is_averaged:
        condition = np.select([session_index < 10, session_index < 13], [condition, 0], 2)
    outcome = 20 + 3 * np.cos(np.arange(len(case)))
    labels = tuple("abc"[:case_count]), tuple("ABC"[: condition.max() + 1])
    return build_model(Study(*labels, case, sessions[session_index], condition, outcome), spec)


def sample_prior(
    prior: Prior,
    rng: np.random.Generator,
    size: tuple[int, ...],
    lower_bound: FloatArray | float = -np.inf,
) -> FloatArray:
    distribution, (low, high) = _DISTRIBUTIONS[prior.distribution](*prior.parameters), prior.support
    return distribution.ppf(
        rng.uniform(distribution.cdf(np.maximum(low, lower_bound)), distribution.cdf(high), size)
    )


def sample_true_values(model: Model, rng: np.random.Generator, count: int) -> DrawsByNode:
    """Sample every node from its prior, shaped (*node dimensions, count)."""
    nodes = _sample_regression_nodes(model, rng, count)
    if (space := model.space) is None:
        return nodes
    shapes = {name: (*shape, count) for name, shape in model.node_shapes.items()}
    for name, probabilities in (
        ("onset_index", space.onset_probabilities),
        ("term_set_index", space.term_set_probabilities),
    ):
        nodes[name] = 1.0 + rng.choice(len(probabilities), shapes[name], p=probabilities)
    nodes["restart"] = (rng.random(shapes["restart"]) < model.space.choice_priors.restart).astype(
        float
    )
    nodes["sigma_ratio"] = sample_prior(model.priors[0]["sigma_ratio"], rng, shapes["sigma_ratio"])
    is_included = space.term_sets[nodes["term_set_index"].ravel().astype(int) - 1].T
    return nodes | {n: nodes[n] * is_included for n in ("beta", "theta", "tau") if n in nodes}


def _sample_regression_nodes(model: Model, rng: np.random.Generator, count: int) -> DrawsByNode:
    priors, terms = model.priors[0], model.design_matrix.term_names
    case_count = len(model.study.cases)

    def sample_node(name: str, *shape: int) -> FloatArray:
        return sample_prior(priors[name], rng, (*shape, count))

    def sample_normal(mean: FloatArray, sd: FloatArray, *shape: int) -> FloatArray:
        return rng.normal(mean, sd, (*shape, count))

    shapes = model.node_shapes
    nodes = {n: sample_node(n, *shapes[n]) for n in ("sigma", "rho") if n in shapes and n in priors}
    if model.spec.variant.has_line_per_phase:
        means = [name for name in ("mu_intercept", "mu_slope") if name in priors]
        mode, sd = (sample_node(name, len(means)) for name in ("precision_mode", "precision_sd"))
        rate = (mode + np.sqrt(mode**2 + 4 * sd**2)) / (2 * sd**2)
        beta_sd = rng.gamma(1 + mode * rate, 1 / rate) ** -0.5
        beta = sample_normal(
            np.stack([sample_node(name, 2) for name in means], axis=1), beta_sd, 2, len(means)
        )
        return nodes | {"beta": beta.reshape(1, -1, count)}
    theta = np.array([sample_node(term) for term in terms])
    if "tau" not in shapes:
        return nodes | {"beta": theta[None]}
    tau = np.array([sample_node(f"sd_{term}") for term in terms])
    nodes |= {"theta": theta, "tau": tau, "beta": sample_normal(theta, tau, case_count, len(terms))}
    if not model.hyperparameter_names:
        return nodes
    if model.spec.variant.has_bounded_error_population:
        lower = sample_node("sigma_lower")
        upper = sample_prior(priors["sigma_upper"], rng, (count,), lower)
        hyper = lower, upper, *_sample_bounded_rhos(model, rng, count)
        errors = {"sigma": rng.uniform(lower, upper, (case_count, count)), "rho": hyper[4]}
    else:
        hyper = tuple(map(sample_node, ("sigma", "sd_log_sigma", "rho", "sd_z_rho")))
        errors = {
            "sigma": np.exp(sample_normal(np.log(hyper[0]), hyper[1], case_count)),
            "rho": np.tanh(sample_normal(np.arctanh(hyper[2]), hyper[3], case_count)),
        }
    return nodes | errors | dict(zip(model.hyperparameter_names, hyper, strict=False))


def _sample_bounded_rhos(
    model: Model, rng: np.random.Generator, count: int
) -> tuple[FloatArray, ...]:
    """Sample (mean, SD, cases) by joint rejection, since the bound is not renormalised."""
    accepted = np.empty((2 + len(model.study.cases), 0))
    while accepted.shape[1] < count:
        mean, sd = (sample_prior(model.priors[0][n], rng, (20_000,)) for n in ("rho", "sd_rho"))
        proposed = np.vstack([mean, sd, rng.normal(mean, sd, (len(accepted) - 2, 20_000))])
        accepted = np.hstack([accepted, proposed[:, (np.abs(proposed[2:]) < 1).all(axis=0)]])
    return accepted[0, :count], accepted[1, :count], accepted[2:, :count]


def _compute_conditional_moments(
    model: Model, nodes: DrawsByNode
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each row's mean, its coefficient on the previous error, and its innovation SD."""
    case, lag = model.study.case, model.design_matrix.lag[:, None]
    shape = len(model.study.cases), nodes["beta"].shape[-1]
    sigma, rho = (np.broadcast_to(nodes.get(n, 0.0), shape)[case] for n in ("sigma", "rho"))
    ar_coefficient = np.where(lag > 0, rho**lag, 0.0)
    x, ratio = model.design_matrix.values[..., None], np.ones_like(sigma)
    if space := model.space:
        x = np.moveaxis(space.values[nodes["onset_index"].ravel().astype(int) - 1], 0, -1)
        ar_coefficient *= 1 - space.is_phase_start[:, None] * nodes["restart"].ravel()
        ratios = np.vstack([np.ones(shape[1]), nodes["sigma_ratio"].reshape(-1, shape[1])])
        ratio = ratios[model.study.condition]
    sd = ratio * sigma * np.sqrt((1 - ar_coefficient**2) / (1 - rho**2))
    ar_coefficient *= ratio / np.roll(ratio, 1, axis=0)
    mean = (x * nodes["beta"][case]).sum(axis=1)
    if not model.spec.variant.has_stationary_errors:
        sd = np.where(lag > 0, sd, sigma)
    return mean, ar_coefficient, sd


def sample_outcomes(model: Model, nodes: DrawsByNode, rng: np.random.Generator) -> FloatArray:
    mean, ar_coefficient, sd = _compute_conditional_moments(model, nodes)
    errors = rng.normal(0, sd)
    for t in range(1, len(errors)):
        errors[t] += ar_coefficient[t] * errors[t - 1]
    return mean + errors


def _compute_log_likelihood(model: Model, nodes: DrawsByNode, outcome: FloatArray) -> FloatArray:
    mean, ar_coefficient, sd = _compute_conditional_moments(model, nodes)
    errors = outcome - mean
    whitened = (errors - ar_coefficient * np.roll(errors, 1, axis=0)) / sd
    return -(whitened**2 / 2 + np.log(sd)).sum(axis=0)


def _compute_test_quantities(
    model: Model, nodes: DrawsByNode, outcome: FloatArray
) -> dict[str, FloatArray]:
    log_likelihood = _compute_log_likelihood(model, nodes, outcome)
    quantities = {"log_likelihood": log_likelihood}
    if model.space:
        # A few rows inform these two, and the other rows' noise hides them in the log likelihood.
        for name, other_model, other_nodes in (
            ("restart", model, nodes | {"restart": 1 - nodes["restart"]}),
            ("gaps", FAULTS["gaps ignored"](model), nodes),
        ):
            other = _compute_log_likelihood(other_model, other_nodes, outcome)
            quantities[f"log_likelihood_ratio_{name}"] = log_likelihood - other
    for name, shape in model.node_shapes.items():
        for index in np.ndindex(shape):
            quantities[name + (str([i + 1 for i in index]) if index else "")] = nodes[name][index]
    return quantities


def compute_rank_p_values(
    model: Model, replications: int, seed: int, fault: Callable[[Model], Model] = lambda m: m
) -> pd.Series:
    """Return, for each quantity, the p-value of a chi-squared test that its ranks are uniform."""
    rng, fitted = np.random.default_rng(seed), fault(model)
    tie_rng = np.random.default_rng([seed, 1])
    true_values = sample_true_values(model, rng, replications)
    outcomes = sample_outcomes(model, true_values, rng)
    true_quantities = _compute_test_quantities(model, true_values, outcomes)
    ranks = np.empty((replications, len(true_quantities)), dtype=np.int64)
    for index, outcome in enumerate(outcomes.T):
        # Not with_outcome, which would scale the default priors to these data.
        replicate = replace(fitted, study=replace(model.study, outcome=outcome))
        config = SamplerConfig(int(rng.integers(2**62)), chains=3, adapt=100, burn_in=20, thin=10)
        with NATIVE.start_chains(replicate, config) as chains:
            draws = chains.draw_samples(_DRAW_COUNT // 3)
        pooled = {name: values.reshape(*values.shape[:-2], -1) for name, values in draws.items()}
        quantities = _compute_test_quantities(model, pooled, outcome[:, None])
        differences = np.array([quantities[n] - true[index] for n, true in true_quantities.items()])
        ranks[index] = tie_rng.integers(
            (differences < 0).sum(axis=1), (differences <= 0).sum(axis=1), endpoint=True
        )
    counts = [
        np.bincount(column * _BIN_COUNT // (_DRAW_COUNT + 1), minlength=_BIN_COUNT)
        for column in ranks.T
    ]
    return pd.Series(stats.chisquare(counts, axis=1).pvalue, index=list(true_quantities))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--models", nargs="+", choices=list(STRUCTURES), default=list(STRUCTURES))
    parser.add_argument("--out", type=Path, help="a CSV file, whose other models' rows are kept")
    options = parser.parse_args()
    runs = [
        (ModelSpec(n, as_published), "") for n in PAPER_MODELS for as_published in (False, True)
    ]
    runs += [(ModelSpec(name), fault) for name in ("sa", "heterogeneous") for fault in FAULTS]
    averaged_names = [name for name in STRUCTURES if name not in PAPER_MODELS]
    runs += [(ModelSpec(n), fault) for fault in ("", *AVERAGED_FAULTS) for n in averaged_names]
    columns = ["model", "priors", "fault", "replications", "quantities", "worst", "p"]
    rows = []
    if options.out and options.out.exists():
        stored = pd.read_csv(options.out, keep_default_na=False)
        rows = stored.loc[~stored["model"].isin(options.models), columns].to_numpy().tolist()
    for seed, (spec, fault) in enumerate(runs):
        if spec.name not in options.models:
            continue
        replications = options.replications // (5 if fault else 1)
        p_values = compute_rank_p_values(
            build_template_model(spec), replications, seed, AVERAGED_FAULTS.get(fault, lambda m: m)
        )
        priors = "published" if spec.as_published else "default"
        result = len(p_values), p_values.idxmin(), p_values.min()
        rows.append((spec.name, priors, fault, replications, *result))
    table = pd.DataFrame(rows, columns=columns)
    has_no_fault = table["fault"] == ""
    table["uniform"] = table["p"] > SIGNIFICANCE_LEVEL / table.loc[has_no_fault, "quantities"].sum()
    print(table.to_string(index=False))
    if options.out:
        table.to_csv(options.out, index=False, float_format="%.2g", encoding="utf-8")
    raise SystemExit(int((table["uniform"] != has_no_fault).any()))


if __name__ == "__main__":
    main()
