from dataclasses import replace

import numpy as np
import pytest
from bridge.validation.native_against_jags import StudyParameters, simulate_study
from hypothesis import given
from hypothesis import strategies as st

from bridge.engines.interface import SamplerConfig
from bridge.engines.native import compilation, separate, two_level
from bridge.engines.registry import NATIVE
from bridge.errors import EngineError, InputError
from bridge.models.model import build_model
from bridge.models.spec import PAPER_MODELS, ModelSpec

STUDY = simulate_study(StudyParameters(3, 12, 0.3, 1.0, 0.5, missing=0.1), np.random.default_rng(0))
CONFIG = SamplerConfig(7, chains=2, adapt=64, burn_in=10)
ALL_SPECS = [ModelSpec(name, flag) for name in PAPER_MODELS for flag in (False, True)]


def sample_nodes(spec, *request_sizes, study=STUDY, config=CONFIG):
    with NATIVE.start_chains(build_model(study, spec), config) as chains:
        parts = [chains.draw_samples(samples) for samples in request_sizes]
    return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}


def assert_nodes_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name in actual:
        np.testing.assert_array_equal(actual[name], expected[name])


@pytest.mark.parametrize("spec", ALL_SPECS)
def test_nodes_match_model_node_shapes(spec):
    shapes = build_model(STUDY, spec).node_shapes
    actual = {name: values.shape for name, values in sample_nodes(spec, 5).items()}
    assert actual == {name: (*shape, 2, 5) for name, shape in shapes.items()}


@given(st.sampled_from(ALL_SPECS), st.lists(st.integers(0, 70), min_size=1), st.integers(1, 3))
def test_draws_are_independent_of_request_sizes(spec, request_sizes, thin):
    config = replace(CONFIG, thin=thin)
    assert_nodes_equal(
        sample_nodes(spec, *request_sizes, config=config),
        sample_nodes(spec, sum(request_sizes), config=config),
    )


@pytest.mark.parametrize("spec", ALL_SPECS)
def test_draws_are_independent_of_batch_size(spec, monkeypatch):
    expected = sample_nodes(spec, 50)
    for module in separate, two_level:
        monkeypatch.setattr(module, "SECONDS_PER_CALL", 1e-9)
    assert_nodes_equal(sample_nodes(spec, 50), expected)


@pytest.mark.parametrize("name", ["sa", "heterogeneous"])
def test_draws_differ_across_seeds_chains_and_cases(name):
    sigma = sample_nodes(ModelSpec(name), 20)["sigma"]
    reseeded = sample_nodes(ModelSpec(name), 20, config=replace(CONFIG, seed=8))["sigma"]
    series = np.concatenate([sigma, reseeded]).reshape(-1, 20)
    assert len(np.unique(series[:, -1])) == len(series)


@pytest.mark.parametrize("name", PAPER_MODELS)
@pytest.mark.parametrize(("origin", "unit"), [(1e6, 1.0), (0.0, 1e-6), (-3e9, 1e6)])
def test_draws_are_equivariant_under_affine_transformation(name, origin, unit):
    original = sample_nodes(ModelSpec(name), 200)
    transformed = sample_nodes(
        ModelSpec(name), 200, study=replace(STUDY, outcome=origin + unit * STUDY.outcome)
    )
    transformed["beta"][:, 0] -= origin
    if "theta" in transformed:
        transformed["theta"][0] -= origin
    for node, values in original.items():
        has_unit = node in ("beta", "theta", "tau", "sigma", "sigma_typical")
        np.testing.assert_allclose(transformed[node] / (unit if has_unit else 1), values, atol=1e-6)


@pytest.mark.parametrize("name", ["sa", "homogeneous"])
def test_long_burn_in_reports_progress_and_is_interruptible(name):
    reports = []

    def interrupt_burn_in(task, completed_count, total):
        reports.append((task, completed_count, total))
        if task == "Burning in":
            raise KeyboardInterrupt

    model, config = build_model(STUDY, ModelSpec(name)), replace(CONFIG, burn_in=10**9)
    with pytest.raises(KeyboardInterrupt), NATIVE.start_chains(model, config, interrupt_burn_in):
        pass
    assert ("Adapting", 64, 64) in reports
    assert 0 < reports[-1][1] < 10**6 < reports[-1][2]


def test_start_chains_rejects_inverted_sigma_bounds():
    priors = {"sigma_lower": "uniform(5, 6)", "sigma_upper": "uniform(1, 2)"}
    with pytest.raises(InputError, match="no value above sigma_lower"):
        sample_nodes(ModelSpec("heterogeneous", True, priors=priors), 1)


@pytest.mark.parametrize("name", ["sa", "heterogeneous"])
def test_overflowing_outcome_raises_engine_error(name):
    with np.errstate(all="ignore"), pytest.raises(EngineError, match="floating-point"):
        sample_nodes(ModelSpec(name, True), 5, study=replace(STUDY, outcome=STUDY.outcome * 1e200))


def test_jit_entry_compiles_without_writable_cache(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])

    def double_value(x):
        return 2 * x

    assert compilation.jit_entry(double_value)(21) == 42
