"""run honours the generators that initial values set, as rjags does."""

import os
import subprocess

import numpy as np
import pytest

import bridge
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.io.jags_rng import RngSettings, parse_rng_settings
from bridge.r.installation import build_r_environment, require_r_home
from bridge.results.sources import load_draws

MODEL = "model { y ~ dnorm(m, 1 / s^2); m ~ dnorm(0, 0.1); s ~ dunif(0, 5) }"
SCRIPT = f"""
rjags::load.module("lecuyer")
inits <- list(
  list(m = 1, .RNG.name = "base::Wichmann-Hill", .RNG.seed = 3e9 + 0.5),
  list(.RNG.name = "base::Super-Duper", .RNG.seed = 7),
  rjags::parallel.seeds("lecuyer::RngStream", 1)[[1]]
)
saveRDS(inits, "inits.rds")
model <- rjags::jags.model(textConnection("{MODEL}"), list(y = 2), inits, 3, 1000)
update(model, 10)
saveRDS(rjags::coda.samples(model, c("m", "s"), 20), "draws.rds")
"""


def parse_generators(inits):
    chains = load_inputs(read_model(MODEL), {"y": 2}, inits).inits
    return [parse_rng_settings(chain.values, chain.source) for chain in chains]


def test_run_gives_the_draws_of_rjags_and_saves_the_generators(tmp_path):
    (tmp_path / "script.R").write_text(SCRIPT)
    environment = os.environ | build_r_environment(home := require_r_home())
    subprocess.run([home / "bin/Rscript", "script.R"], cwd=tmp_path, env=environment, check=True)
    lengths = {"chains": 3, "burn_in": 10, "samples": 20}
    run = bridge.run(MODEL, {"y": 2}, tmp_path / "inits.rds", out=tmp_path / "out", **lengths)
    expected = load_draws(tmp_path / "draws.rds", pytest.fail)
    np.testing.assert_array_equal(run.draws.select(expected.names).values, expected.values)
    assert bridge.load(run.folder).program.generators == run.program.generators
    assert bridge.diff(run.folder, with_="rjags").same


@pytest.mark.parametrize(
    "text",
    [
        'list(m = 1, .RNG.name = "base::Super-Duper", .RNG.seed = 5)',
        '".RNG.name" <- "base::Super-Duper"\n`.RNG.seed` <- 5L',
    ],
)
def test_text_files_and_dicts_set_the_generator(tmp_path, text):
    (path := tmp_path / "inits.R").write_text(text)
    inits = [path, {".RNG.name": "base::Super-Duper", ".RNG.seed": 5}, {".RNG.seed": 6}, {"m": 0}]
    expected = RngSettings("base::Super-Duper", 5)
    assert parse_generators(inits) == [expected, expected, RngSettings(seed=6), None]


@pytest.mark.parametrize(
    ("inits", "expected"),
    [
        ({".RNG.name": "Super-Duper"}, ".RNG.name must be one of base::"),
        ({".RNG.name": 1}, ".RNG.name must be"),
        ({".RNG.seed": -1}, ".RNG.seed must be"),
        ({".RNG.seed": [1, 2]}, ".RNG.seed must be"),
        ({".RNG.seed": "one"}, ".RNG.seed must be"),
        ({".RNG.state": [1, 2]}, "625 integers"),
        ({".RNG.state": [-5] * 625}, "not a state"),
    ],
)
def test_invalid_generator_is_refused(inits, expected):
    with pytest.raises(bridge.InputError, match=expected):
        bridge.run(MODEL, {"y": 2}, inits)
