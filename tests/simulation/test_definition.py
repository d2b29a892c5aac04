import contextlib
import re
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import InputError
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import Definition, load_definition
from bridge.simulation.runner import run_simulation

EXAMPLE = (files("bridge.examples") / "study.toml").read_text(encoding="utf-8")


def test_conditions_are_full_grid_with_last_factor_fastest(build_definition):
    study = build_definition(factors={"rho": np.array([0.0, 0.5]), "cases": range(1, 3)})
    assert [tuple(c.values()) for c in study.conditions] == [(0, 1), (0, 2), (0.5, 1), (0.5, 2)]


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")]
)
def test_load_definition_ignores_encoding_and_line_endings(tmp_path, encoding, newline):
    text = EXAMPLE.replace("Four models", "Quatre modèles")
    (tmp_path / "clean.toml").write_text(text, encoding="utf-8")
    (tmp_path / "saved.toml").write_text(text, encoding=encoding, newline=newline)
    clean, saved = (load_definition(tmp_path / f"{name}.toml") for name in ("clean", "saved"))
    assert saved.model_dump() == clean.model_dump()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replications", "replicatons", "replicatons: there is no such key. Write replications"),
        ("seed = 1", "", "seed: this key is missing"),
        ("seed = 1", "seed = ", "not valid TOML: Invalid value (at line 3"),
        ("= 200", "= 0", "replications: 0 should be greater than or equal to 1"),
        ("= 200", '= "many"', "replications: 'many' should be a valid integer"),
        ("= 200", "= 1000000000", "the limits are"),
        ('"general"', '"genral"', "generator: there is no generator 'genral'. Write general"),
        ('"general"', '"absent.py:make"', "absent.py cannot be read: No such file"),
        ("[5, 10]", "5", "factors.baseline: give a list"),
        ("[5, 10]", "[5, 5]", "baseline has the same level twice"),
        ("[5, 10]", "[5, 7.5]", "factors.baseline: 7.5 should be a valid integer"),
        ("[5, 10]", "[1, 10]", "models[1]: case '1' has too few points"),
        ("0.6]", "1.0]", "factors.rho: 1.0 should be less than 1"),
        ("0.6]", "nan]", "factors.rho: give a list"),
        ("effect =", "efect =", "constants.efect: the generator has no such setting. Write effect"),
        ("effect =", "rho =", "rho is in both factors and constants"),
        ("treatment = 10", "", "treatment: the generator needs it"),
        ('"level_change"', '"levelchange"', "parameters: no model estimates levelchange. Write"),
        ('"level_change", ', "", "models[2]: si estimates none of the parameters"),
        ('"si"', '"sx"', "models[2]: There is no model 'sx'"),
        ('"si"', '"sa"', "two models have the label 'sa'"),
        ('"si"', '"homogeneous"', "models[2]: the model homogeneous compares"),
        ('"si"', '"si"\nprior = {}', "models[2].prior: there is no such key. Write priors"),
        ('"si"', '"si"\npriors = {rho = "beta(2,2)"}', "models[2]: The model si has no prior"),
        ('name = "si"', 'file = "absent.bug"', "models[2].file: "),
    ],
)
def test_invalid_study_file_is_rejected_by_key_before_fitting(tmp_path, old, new, message):
    path = tmp_path / "study.toml"
    path.write_text(EXAMPLE.replace(old, new), encoding="utf-8")
    with pytest.raises(InputError, match=f"study.toml.*{re.escape(message)}"):
        run_simulation(load_definition(path), tmp_path / "out", WorkerPool())
    assert not (tmp_path / "out").exists()


TOML_VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["name", "file", "x"]), inner),
    max_leaves=5,
)


@given(st.sampled_from(list(Definition.model_fields)), TOML_VALUES)
def test_arbitrary_value_loads_or_raises_input_error(key, value):
    with contextlib.suppress(InputError):
        study = load_definition({"seed": 1, "replications": 1, "models": ["io"], key: value})
        assert study.conditions and study.labels
