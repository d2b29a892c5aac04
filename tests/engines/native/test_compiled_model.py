import numpy as np
import pytest

from bridge.data.read import read_study
from bridge.diagnostics import compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.model_program import build_program
from bridge.engines.native.chains import NativeChains
from bridge.engines.native.compiled_model import CompiledModelChains
from bridge.models.model import build_model
from bridge.models.spec import ModelSpec
from bridge.posterior.batch import fit_batch


def test_nearly_normal_prior_gives_the_specialised_samplers_posterior(series):
    study = read_study(series(Ana="AAAAAABBBBBBBB"))
    priors = "normal(1, 2)", "student_t(10000, 1, 2)"
    models = [build_model(study, ModelSpec("ns", priors={"level_change": p})) for p in priors]
    fits = fit_batch(models, [1, 2], ["level_change", "sigma", "rho"], min_ess=2000)
    assert fits.converged.all()
    assert (np.abs(fits.mean[0] - fits.mean[1]) < 4 * np.hypot(*fits.mcse)).all()


def test_batch_recovers_each_data_sets_rate_ratio(series):
    study = read_study(series(Ana="A" * 10 + "B" * 10).assign(outcome=range(20)))
    template, rng = build_model(study, ModelSpec("io", family="poisson")), np.random.default_rng(1)
    outcomes = [rng.poisson(np.where(study.condition, rate, 200)) * 1.0 for rate in (50, 400)]
    fits = fit_batch([template.with_outcome(y) for y in outcomes], [1, 2], ["level_change"], 400)
    expected = [np.log(y[10:].mean() / y[:10].mean()) for y in outcomes]
    assert fits.converged.all()
    assert fits.mean[:, 0] == pytest.approx(expected, abs=0.05)


def test_pseudo_priors_and_warps_leave_the_terms_and_their_sds_unchanged(series):
    frame = series(**dict.fromkeys("abcd", "A" * 25 + "B" * 25))
    noise = np.random.default_rng(1).normal(size=len(frame))
    frame["outcome"] = noise + 3 * (frame["phase"] == "B") + 0.03 * frame["session"]
    model = build_model(read_study(frame), ModelSpec("averaged-two-level"))
    config = SamplerConfig(1, adapt=100, burn_in=50)
    assert build_program(model, config).data["case_pseudo_precision"].max() > 4
    # The specialised sampler draws an excluded term's SD from its prior, and warps no SD.
    statistics = []
    for chains in CompiledModelChains, NativeChains:
        nodes = chains(model, config).draw_samples(1500)
        indicators = nodes["term_set_index"] == np.arange(1, 5)[:, None, None]
        statistics.append(
            np.array([*indicators, *nodes["tau"], nodes["sd_log_sigma"], nodes["sd_z_rho"]])
        )
    first, second = (each.mean(axis=(1, 2)) for each in statistics)
    assert first[:4].max() < 0.95
    tolerance = 4 * np.hypot(*(np.nan_to_num(compute_mcse_mean(each)) for each in statistics))
    assert (abs(first - second) <= tolerance).all()
