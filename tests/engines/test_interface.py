import math
from dataclasses import fields

import pytest

from bridge import read_study
from bridge.engines.interface import SamplerConfig, override_config, serialize_config
from bridge.engines.native.engine import requires_compiler
from bridge.engines.registry import JAGS, NATIVE, choose_engine, get_engine
from bridge.errors import InputError, Option
from bridge.models.model import build_model
from bridge.models.spec import ModelSpec


def test_serialize_config_stores_every_field_under_its_released_key():
    config = SamplerConfig(seed=1, chains=2, adapt=3, burn_in=4, samples=5, thin=6, max_samples=7)
    keys = ["seed", "chains", "adapt", "burn_in", "samples", "thin", "max_samples"]
    assert serialize_config(config) == dict(zip(keys, range(1, 8), strict=True))
    assert len(fields(SamplerConfig)) == len(keys)


@pytest.mark.parametrize("name", ["seed", "chains", "burn_in", "samples", "thin"])
@pytest.mark.parametrize("value", [-1, 4.5, 2**63, math.inf, math.nan])
def test_config_rejects_invalid_value_and_names_option(name, value):
    with pytest.raises(InputError, match=f"{name}= is {value}; give a whole number") as raised:
        SamplerConfig(**{"seed": 1, name: value})
    assert raised.value.options == (Option(name),)


def test_override_config_disables_extension_only_if_samples_is_set():
    defaults = SamplerConfig(0, thin=3)
    assert override_config(defaults, 1, samples=None, thin=None) == SamplerConfig(1, thin=3)
    assert override_config(defaults, 1, samples=50).max_samples == 50


@pytest.mark.parametrize(
    ("spec", "is_compiled"),
    [
        (ModelSpec("sa"), False),
        (ModelSpec("sa", priors={"sigma": "half_normal(1)", "trend": "normal(0, 1)"}), False),
        (ModelSpec("sa", priors={"trend": "cauchy(0, 1)"}), True),
        (ModelSpec("io", priors={"level_change": "half_normal(1)"}), True),
        (ModelSpec("sa", True, priors={"mu_intercept": "cauchy(0, 1)"}), True),
        (ModelSpec("sa", True, priors={"mu_slope": "uniform(0, 1)"}), True),
        (ModelSpec("sa", family="poisson"), True),
    ],
)
def test_native_engine_compiles_counts_and_nonconjugate_priors(series, spec, is_compiled):
    model = build_model(read_study(series(Ana="AAAABBBB").assign(outcome=range(8))), spec)
    assert requires_compiler(model) == is_compiled


def test_get_engine_lists_choices_for_unknown_name():
    assert (get_engine("jags"), get_engine("native")) == (JAGS, NATIVE)
    with pytest.raises(InputError, match="no engine 'stan'. Choose from jags, native"):
        get_engine("stan")


@pytest.mark.parametrize(
    ("case_count", "phases", "spec", "expected", "reason"),
    [
        (8, "A" * 25 + "B" * 25, ModelSpec("averaged-two-level"), JAGS, "at this size"),
        (9, "AAABBB", ModelSpec("averaged-two-level"), NATIVE, "8 cases"),
        (1, "A" * 200 + "B" * 201, ModelSpec("sa"), NATIVE, "400 observations"),
        (1, "AAABBB" * 6, ModelSpec("averaged"), NATIVE, "12 terms"),
        (3, "AAABBB" * 2, ModelSpec("averaged-two-level"), NATIVE, "5 terms"),
        (9, "AAABBB", ModelSpec("homogeneous", as_published=True), JAGS, "published"),
        (9, "AAABBB", ModelSpec("sa", family="poisson"), NATIVE, "8 cases"),
        (9, "AAABBB", ModelSpec("sa", priors={"trend": "cauchy(0, 1)"}), NATIVE, "8 cases"),
    ],
)
def test_auto_engine_depends_on_size(series, case_count, phases, spec, expected, reason):
    frame = series(**{f"case {index}": phases for index in range(case_count)}).round()
    model = build_model(read_study(frame), spec)
    engine, actual_reason = choose_engine("auto", model)
    assert engine is expected
    assert reason in actual_reason
    assert [choose_engine(name, model)[0] for name in ("jags", "native")] == [JAGS, NATIVE]


@pytest.mark.parametrize(("phases", "expected"), [("AAABBBB", NATIVE), ("AAABBBBBBBB", JAGS)])
def test_auto_engine_is_native_for_a_short_case_with_a_constant_phase(series, phases, expected):
    frame, spec = series(a=phases, b=phases, c=phases), ModelSpec("averaged-two-level")
    assert choose_engine("auto", build_model(read_study(frame), spec))[0] is JAGS
    frame.loc[frame.index[:3], "outcome"] = 2.0
    assert choose_engine("auto", build_model(read_study(frame), spec))[0] is expected
