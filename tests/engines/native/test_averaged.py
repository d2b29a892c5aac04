from dataclasses import replace

import numpy as np
import pytest

from bridge.data.read import read_study
from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec
from bridge.posterior.summary import compute_statistics

CASES = {"Ana": "AAAAABBBBBBBBBB", "Ben": "AAAAAAA.BBBBBBBB", "Cy": "AAAAAAAAABBBBBBBB"}


def sample_parameters(model, lengths=(500,)):
    with NATIVE.start_chains(model, SamplerConfig(1, adapt=100, burn_in=20)) as chains:
        parts = [derive_parameters(model, chains.draw_samples(length)) for length in lengths]
    return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}


@pytest.fixture(params=["averaged", "averaged-two-level"])
def model(request, series):
    return build_model(read_study(series(**CASES)), ModelSpec(request.param))


def test_draws_do_not_depend_on_the_batches_in_which_they_are_requested(model):
    whole, parts = sample_parameters(model, [60]), sample_parameters(model, [1, 59])
    assert parts["mean_effect"] == pytest.approx(whole["mean_effect"], rel=1e-6)


def test_posterior_rescales_with_the_unit_and_origin(model):
    original = sample_parameters(model, [2000])
    rescaled = sample_parameters(model.with_outcome(1e6 + 1e-3 * model.study.outcome), [2000])
    sd = original["mean_effect"].std()
    assert 1e3 * rescaled["mean_effect"].mean() == pytest.approx(
        original["mean_effect"].mean(), abs=sd / 10
    )
    assert 1e3 * rescaled["mean_effect"].std() == pytest.approx(sd, rel=0.15)


def test_delayed_step_and_quiet_treatment_are_recovered(model):
    study, rng = model.study, np.random.default_rng(2)
    index = np.concatenate([np.cumsum(study.condition[study.case == j]) for j in range(3)])
    noise = rng.normal(size=len(index)) * np.where(study.condition, 0.3, 1.0)
    draws = sample_parameters(model.with_outcome(10.0 * (index > 3) + noise))
    assert (draws["onset_delay"] == 3).mean() > 0.95
    assert (draws["level_change"] == 0).mean() > 0.95
    assert draws["full_level_change"].mean() == pytest.approx(10, abs=1)
    assert np.median(draws["sigma_ratio"]) == pytest.approx(0.3, rel=0.6)


def test_constant_phase_leaves_the_draws_finite(model):
    outcome = np.where(model.study.condition, 0.0, model.study.outcome)
    draws = sample_parameters(model.with_outcome(outcome))
    assert draws["mean_effect"].mean() == pytest.approx(-20, abs=2.5)


def test_narrow_user_prior_fixes_the_coefficient(model):
    spec = replace(model.spec, priors={"level_change": "normal(4, 0.001)"})
    draws = sample_parameters(build_model(model.study, spec))
    assert draws["full_level_change"] == pytest.approx(4, abs=0.01)


def test_joint_steps_and_sweeps_sample_the_same_posterior(series):
    model = build_model(read_study(series(Ana="AAAAABB.BBBAAAACCCC")), ModelSpec("averaged"))
    draws = []
    for adapt in (0, 200):  # Without adaptation there is no joint proposal.
        with NATIVE.start_chains(model, SamplerConfig(1, adapt=adapt, burn_in=100)) as chains:
            draws.append(np.stack([*derive_parameters(model, chains.draw_samples(4000)).values()]))
    sweeps, joint = (compute_statistics(values, ("mean", "mcse")) for values in draws)
    z = (sweeps["mean"] - joint["mean"]) / np.hypot(sweeps["mcse"], joint["mcse"])
    assert np.nanmax(np.abs(z)) < 4
