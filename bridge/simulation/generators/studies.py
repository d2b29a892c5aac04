"""The steps that generators share: build a design, then simulate its outcomes and true values."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.models.autoregression import simulate_ar1_errors
from bridge.models.model import Model, build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec


@lru_cache(maxsize=256)
def build_phased_study(lengths: tuple[tuple[int, ...], ...]) -> Study:
    """Return a study of zeros from each case's phase `lengths`: A, B, A, ... Cases count from 1."""
    condition = [np.repeat(np.arange(len(phases)) % 2, phases) for phases in lengths]
    sizes = [len(rows) for rows in condition]
    is_staggered = len({phases[0] for phases in lengths}) > 1
    return Study(
        cases=tuple(str(j + 1) for j in range(len(lengths))),
        conditions=("A", "B"),
        case=np.repeat(np.arange(len(lengths)), sizes),
        session=np.concatenate([np.arange(1.0, size + 1) for size in sizes]),
        condition=np.concatenate(condition),
        outcome=np.zeros(sum(sizes)),
        design="reversal" if len(lengths[0]) > 2 else "multiple-baseline" if is_staggered else "AB",
        source="the simulated data",
    )


def build_generating_model(
    study: Study, family: str, is_two_level: bool, follow_up: int | None = None
) -> Model:
    """Return the model in which the papers' others are nested, so that it has their parameters."""
    name = "heterogeneous" if is_two_level else "sa"
    return build_model(study, ModelSpec(name, family=family, follow_up=follow_up))


def simulate_study(
    rng: np.random.Generator,
    model: Model,
    nodes: dict[str, FloatArray],
    treatment_sigma: float = 1.0,
) -> Study:
    """Simulate the observed rows of `model.study` from one true value of each of its `nodes`.

    Terms beyond the last column of ``nodes["beta"]`` are 0. `treatment_sigma` is the innovation SD
    during treatment over the baseline's.
    """
    study, design = model.study, model.design_matrix
    rows = design.observed_rows
    case, condition = study.case[rows], study.condition[rows]

    def expand_to_rows(name: str, *shape: int) -> FloatArray:
        return np.broadcast_to(nodes.get(name, 0.0), (len(study.cases), *shape))[case]

    values, lag, error_scale = design.values[rows], design.lag, np.ones(len(rows))
    if model.space:
        values = model.space.values[expand_to_rows("onset_index").astype(np.int64) - 1, rows]
        lag = np.where(model.space.is_phase_start & (expand_to_rows("restart") == 1), 0, lag)
        ratios = expand_to_rows("sigma_ratio", len(study.conditions) - 1)
        error_scale = np.where(condition > 0, ratios[np.arange(len(rows)), condition - 1], 1.0)
    beta = nodes["beta"][case]
    sigma = nodes["sigma"][case] * np.where(condition > 0, treatment_sigma, 1.0)
    predictor = (values[:, : beta.shape[1]] * beta).sum(axis=1)
    predictor += error_scale * simulate_ar1_errors(rng, lag, sigma, nodes["rho"][case])
    outcome, size = np.full(len(study.case), np.nan), study.size_or_ones[rows]
    family = model.spec.outcome_family
    outcome[rows] = family.simulate_outcomes(rng, predictor, size, expand_to_rows("dispersion"))
    return replace(study, outcome=outcome)


def derive_truths(model: Model, nodes: dict[str, FloatArray]) -> dict[str, float]:
    """Return the true parameters, by the code that derives estimates from draws."""
    draws = {name: np.asarray(value)[..., None, None] for name, value in nodes.items()}
    if model.hyperparameter_names:
        log_sigma, z_rho = np.log(draws["sigma"]), np.arctanh(draws["rho"])
        # Centred on the first case, equal values have an SD of exactly 0, and no relative bias.
        sds = [(values - values[0]).std(0) for values in (log_sigma, z_rho)]
        hyperparameters = np.exp(log_sigma.mean(0)), sds[0], np.tanh(z_rho.mean(0)), sds[1]
        draws |= dict(zip(model.hyperparameter_names, hyperparameters, strict=True))
    return {name: value.item() for name, value in derive_parameters(model, draws).items()}
