from dataclasses import fields, replace
from importlib.resources import files

import numpy as np
import pytest
from bridge.validation.native_against_jags import StudyParameters, simulate_study

from bridge.diagnostics import compute_ess_bulk, compute_mcse_mean, compute_r_hat
from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.errors import InputError
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec
from bridge.posterior.batch import BatchSummary, fit_batch
from bridge.simulation.definition import load_definition
from bridge.simulation.generators.registry import derive_fit_seed, generate_data_set


def build_example_model(name, seed, cases=1, as_published=False):
    study = simulate_study(StudyParameters(cases, 12, 0.3, 1.0, 0.5), np.random.default_rng(seed))
    return build_model(study, ModelSpec(name, as_published))


def test_summaries_match_engine_draws():
    model, config = (
        build_example_model("heterogeneous", 0, 3),
        SamplerConfig(5, 2, 100, 10, 300, max_samples=300),
    )
    batch = fit_batch([model], [5], schedule=config)
    with NATIVE.start_chains(model, config) as chains:
        parameters = derive_parameters(model, chains.draw_samples(300))
    values = np.stack(list(parameters.values()))
    pooled = values.reshape(len(values), -1)
    assert batch.names == tuple(parameters)
    assert batch.mean[0] == pytest.approx(pooled.mean(axis=1))
    assert batch.sd[0] == pytest.approx(pooled.std(axis=1, ddof=1))
    quantiles = np.concatenate([batch.lower, batch.median, batch.upper])
    assert quantiles == pytest.approx(np.quantile(pooled, [0.025, 0.5, 0.975], axis=1))
    assert batch.positive[0] == pytest.approx((pooled > 0).mean(axis=1))
    assert batch.ess[0] == pytest.approx(compute_ess_bulk(values))
    assert batch.r_hat[0] == pytest.approx(compute_r_hat(values))
    assert batch.mcse[0] == pytest.approx(compute_mcse_mean(values))
    assert (batch.draws[0], batch.converged[0], batch.failed[0]) == (600, False, False)


def test_fit_is_independent_of_batch():
    models = [
        build_example_model(name, seed, as_published=seed > 3)
        for seed in range(8)
        for name in ("sa", "io")
    ]
    models.insert(3, build_example_model("homogeneous", 0, 3))
    names = ["level_change", "sigma", "rho"]
    batch = fit_batch(models, range(len(models)), names)
    for seed, model in enumerate(models):
        single = fit_batch([model], [seed], names)
        for field in fields(BatchSummary)[1:]:
            np.testing.assert_array_equal(
                getattr(single, field.name)[0], getattr(batch, field.name)[seed]
            )


def test_short_fit_is_extended_to_min_ess():
    config = SamplerConfig(0, adapt=100, burn_in=10, samples=4)
    batch = fit_batch(
        [build_example_model("homogeneous", 1, 3)], [1], min_ess=3000, schedule=config
    )
    assert batch.converged.all()
    assert batch.ess.min() >= 3000
    assert batch.r_hat.max() <= 1.01


def test_absent_name_is_nan_and_converges():
    batch = fit_batch([build_example_model("io", 0)], [1], ["rho", "sigma"])
    assert np.isnan([batch.mean[0, 0], batch.positive[0, 0], batch.ess[0, 0]]).all()
    assert (batch.positive[0, 1], batch.converged[0]) == (1, True)


def test_failed_fit_is_flagged_and_isolated():
    valid_model = build_example_model("sa", 0, as_published=True)
    overflowing_model = replace(
        valid_model, study=replace(valid_model.study, outcome=valid_model.study.outcome * 1e200)
    )
    with np.errstate(all="ignore"):
        batch = fit_batch([overflowing_model, valid_model], [1, 2], ["sigma"])
    assert (batch.failed.tolist(), batch.converged.tolist()) == ([True, False], [False, True])
    assert np.isnan(batch.mean[:, 0]).tolist() == [True, False]


def test_batch_of_no_models_is_empty():
    assert fit_batch([], [], ["sigma"]).mean.shape == (0, 1)


@pytest.mark.parametrize(("seeds", "min_ess"), [([], 1000), ([1], 0), ([1], np.nan), ([-1], 1000)])
def test_invalid_arguments_raise(seeds, min_ess):
    with pytest.raises(InputError):
        fit_batch([build_example_model("io", 0)], seeds, min_ess=min_ess)


def build_natesan_fit(condition, replication, model_name):
    """Return the model and sampler seed of one fit in the first paper's study at seed 4242."""
    definition = load_definition(files("bridge.validation") / "natesan2021/study.toml", seed=4242)
    study, _ = generate_data_set(definition, condition, replication)
    model = build_model(study, ModelSpec(model_name, as_published=True))
    return model, derive_fit_seed(definition, condition, replication)


def test_adaptation_survives_a_proposal_that_rounds_to_the_boundary():
    model, seed = build_natesan_fit(255, 84, "ns")
    # An explicit schedule rules out a restart, which would hide the failure.
    config = SamplerConfig(0, adapt=300, burn_in=8, samples=330)
    assert fit_batch([model], [seed], ["sigma", "rho"], schedule=config).converged.all()


def test_slow_fit_is_restarted_and_agrees_with_a_long_run():
    model, seed = build_natesan_fit(157, 58, "sa")
    names = ["beta11", "beta22", "sigma", "rho"]
    first_attempt = SamplerConfig(0, adapt=300, burn_in=8, samples=330, max_samples=25_000)
    assert not fit_batch([model], [seed], names, schedule=first_attempt).converged.any()
    restarted = fit_batch([model], [seed], names)
    assert restarted.converged.all()
    reference = fit_batch(
        [model], [1], names, schedule=SamplerConfig(0, adapt=20_000, samples=20_000)
    )
    mcse = reference.sd * np.sqrt(1 / restarted.ess + 1 / reference.ess)
    assert (np.abs(restarted.mean - reference.mean) < 4 * mcse).all()
