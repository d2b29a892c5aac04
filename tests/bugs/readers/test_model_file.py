import pytest

from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model


def build_commented_job(comments):
    file = read_model(f"model {{\n y ~ dnorm(mu, 1) mu ~ dnorm(0, 1)\n{comments}\n}}")
    return prepare_job(file, load_inputs(file, {"y": 1}), with_deviance=False)


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ("", ()),
        ("#modules# glm", ("glm",)),
        ("#modules# glm on", ("glm",)),
        ("#modules# glm off", ()),
        ("#modules# glm(off)", ()),
        ("#modules# glm OFF", ()),
        ("#modules# glm off, mix on", ("mix",)),
        ("#modules# mix, glm off", ("mix",)),
        ("#modules# glm, mix off", ("glm",)),
        ("#modules# mix glm", ("glm", "mix")),
        ("#modules# glm on\n#modules# glm off", ()),
        ("#modules# glm off #monitor# mu", ()),
        ("#modules# /tmp/glm on, runjags", ()),
        ("#factories# glm::Generic sampler on", ()),
    ],
)
def test_modules_comment_loads_only_active_jags_modules(comments, expected):
    assert build_commented_job(comments).modules == expected


@pytest.mark.parametrize(
    ("comments", "expected"),
    [
        ("#factories# bugs::Conjugate sampler off", ("bugs::Conjugate",)),
        ("#factories# bugs::Conjugate(sampler)", ()),
        ("#factories# bugs::RW1 sampler on, bugs::Sum sampler off", ("bugs::Sum",)),
        ("#factories# base::Trace monitor off, base::BaseRNG rng off", ()),
        ("#factories# mix::TemperedMix sampler off", ()),
        ("#modules# mix\n#factories# mix::TemperedMix sampler off", ("mix::TemperedMix",)),
    ],
)
def test_factories_comment_disables_samplers_of_loaded_modules(comments, expected):
    assert build_commented_job(comments).disabled_factories == expected
