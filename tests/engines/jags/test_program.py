from dataclasses import replace

import numpy as np
import pyjags
import pytest
from pyjags.console import SAMPLER_FACTORY, Console

from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.program import JAGS_MODULES, SAMPLER_FACTORIES, Program
from bridge.errors import InputError

BINOMIAL_PROGRAM = Program(
    "model { y ~ dbin(p, 4)  p ~ dbeta(2, 2) }", {"y": np.array(3.0)}, (), ("p",)
)
CONFIG = SamplerConfig(1, chains=1, adapt=10, burn_in=10)


def sample_probability(program):
    with start_chains_in_process(program, CONFIG) as chains:
        return chains.draw_samples(20)["p"]


@pytest.mark.parametrize("field", ["modules", "disabled_factories"])
@pytest.mark.parametrize("name", ["../glm", "/tmp/glm", "glm.so", "GLM", "", None, ["glm"]])
def test_program_rejects_unknown_component(field, name):
    with pytest.raises(InputError, match=f"{field} contains .* not part of JAGS"):
        replace(BINOMIAL_PROGRAM, **{field: (name,)})


def test_component_constants_match_jags():
    sample_probability(replace(BINOMIAL_PROGRAM, modules=JAGS_MODULES[2:]))
    assert tuple(pyjags.list_modules()) == JAGS_MODULES
    assert {name for name, _ in Console.listFactories(SAMPLER_FACTORY)} == set(SAMPLER_FACTORIES)


def test_disabled_factory_applies_to_one_program_only():
    expected = sample_probability(BINOMIAL_PROGRAM)
    disabled = sample_probability(
        replace(BINOMIAL_PROGRAM, disabled_factories=("bugs::BinomSlice",))
    )
    assert not np.array_equal(disabled, expected)
    assert np.array_equal(sample_probability(BINOMIAL_PROGRAM), expected)
