from importlib.resources import files

import numpy as np
import pytest

import bridge
from bridge.bugs.job import prepare_program_arguments
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.diagnostics import compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.program import Program
from bridge.posterior.draws import flatten_nodes

EXAMPLE = files("bridge.examples") / "bugs"
MODELS = files("bridge.jags_models")


def sample_program(arguments, samples):
    with start_chains_in_process(
        Program(**arguments), SamplerConfig(1, chains=2, burn_in=1000)
    ) as chains:
        return flatten_nodes(chains.draw_samples(samples))


def assert_same_means(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        error = np.hypot(compute_mcse_mean(values), compute_mcse_mean(expected[name]))
        assert error < 0.15 * values.std(), name
        assert abs(values.mean() - expected[name].mean()) < 4 * error, name


def test_translation_without_data_is_commented_and_runs_in_jags():
    file = read_model(EXAMPLE / "latency_model.txt")
    data = load_inputs(file, EXAMPLE / "latency_data.txt").data
    code = bridge.translate(EXAMPLE / "latency_model.txt")
    assert all(f"# Line {line}: " in code for line in (4, 5, 8))
    arguments = prepare_program_arguments(
        file, data, monitors=["level", "change"], chain_count=2, seed=1
    )
    assert_same_means(
        sample_program(arguments, 3000), sample_program(arguments | {"code": code}, 3000)
    )


def test_ambiguous_dialect_is_translated_as_bugs_with_note():
    code = bridge.translate("model { s <- sum(y[1:n+1]) }")
    assert "give --dialect jags" in code.splitlines()[0] and "1:(n + 1)" in code


@pytest.mark.parametrize("name", ["homogeneous", "heterogeneous"])
def test_baek2020_models_agree_in_both_dialects(name):
    rng, cases = np.random.default_rng(1), 6
    time = np.tile(np.arange(10.0), (cases, 1))
    phase = (time >= 5).astype(float)
    since = np.maximum(time - 5, 0)
    beta = rng.normal([0, 0, 5, 0], [6, 2, 6, 2], (cases, 4))
    y = np.einsum("jk,kjt->jt", beta, [np.ones_like(time), time, phase, since])
    y += rng.normal(size=y.shape)
    data = {
        "J": cases,
        "n": [10] * cases,
        "y": y,
        "time": time,
        "phase": phase,
        "time_since": since,
    }
    monitors = ["theta", "sigma", "rho"] + ["sd_rho"] * (name == "heterogeneous")
    bugs, jags = (
        prepare_program_arguments(
            read_model(MODELS / f"{name}.{suffix}"), data, monitors=monitors, chain_count=2, seed=1
        )
        for suffix in ("bug", "jags")
    )
    assert jags["code"].strip() in (MODELS / f"{name}.jags").read_text(encoding="utf-8")
    assert_same_means(sample_program(bugs, 10_000), sample_program(jags, 10_000))
