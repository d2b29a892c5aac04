import functools
import importlib
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bridge.simulation.fingerprint import compare_generators, compute_fingerprint
from bridge.simulation.generators import registry
from bridge.simulation.generators.general import general
from bridge.simulation.generators.studies import build_phased_study

SOURCE = """
import dataclasses
import functools
import numpy as np
SHIFT = {"size": np.array([1.0, 2.0])}
@functools.cache
def double(x):
    return x * 2
class Base:
    def __init__(self):
        self.offset = 5
@dataclasses.dataclass(init=False)
class Noise(Base):
    @property
    def width(self):
        return 7
square = lambda x: x**2
def generate(rng, scale=1):
    low, high = 0, 9
    y = rng.uniform(low, high)
    if y > 8.99:
        y = double(y) + Noise().width + square(y)
        y += scale
    return y + SHIFT["size"]
"""
DIGEST_KEYS = ["source_sha256", "bytecode_sha256"]


@pytest.fixture
def load_generator(tmp_path_factory):
    def load(source):
        path = tmp_path_factory.mktemp("source") / "generator.py"
        path.write_text(source, encoding="utf-8")
        namespace = {"__name__": "__main__"}
        exec(compile(source, path, "exec"), namespace)
        return namespace["generate"]

    return load


@pytest.fixture
def identify_source(load_generator):
    return lambda source: compute_fingerprint(load_generator(source)).identity


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("8.99", "8.98"),
        ("x * 2", "x * 3"),
        ("1.0, 2.0", "1.0, 2.5"),
        ("scale=1", "scale=2"),
        ("uniform", "normal"),
        ("(low, high)", "(high, low)"),
        ("        y += scale", "    y += scale"),
        ("offset = 5", "offset = 6"),
        ("return 7", "return 8"),
        ("x**2", "x**3"),
    ],
)
def test_behaviour_change_alters_both_digests(old, new, identify_source):
    before, after = identify_source(SOURCE), identify_source(SOURCE.replace(old, new))
    assert all(before[key] != after[key] for key in DIGEST_KEYS)
    assert compare_generators(before, after) is False


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("scale=1):", 'scale=1):\n    """Why."""'),
        ("(low, high)", "(\n        low,  # a comment\n        high,\n    )"),
        ("def generate", "def unused(): pass\n\n\ndef generate"),
    ],
)
def test_comments_layout_and_unused_code_alter_no_digest(old, new, identify_source):
    assert identify_source(SOURCE.replace(old, new)) == identify_source(SOURCE)


def test_source_digest_equals_the_one_computed_on_python_3_13(identify_source):
    assert (
        identify_source(SOURCE)["source_sha256"]
        == "5e5e0856af60adbaa741ad381df15ea1da4df10f7b29cdfb1ea08afa956f37a0"
    )


def test_source_digest_decides_on_another_python(identify_source):
    stored = identify_source(SOURCE) | {"python": "3.1.0", "bytecode_sha256": "other"}
    assert compare_generators(stored, identify_source(SOURCE)) is True
    assert compare_generators(stored, identify_source(SOURCE.replace("8.99", "8"))) is None


def test_source_edited_after_loading_is_not_hashed(load_generator):
    generator = load_generator(SOURCE)
    Path(generator.__code__.co_filename).write_text(SOURCE.replace("8.99", "8.0"), "utf-8")
    assert "source_sha256" not in compute_fingerprint(generator).identity


def test_generator_without_source_is_compared_by_bytecode():
    first, same, changed = (
        compute_fingerprint(eval(f"lambda rng: {value}")).identity for value in (1, 1, 2)
    )
    assert compare_generators(first, same) is True
    assert compare_generators(first, changed) is False


def test_closures_and_partials_are_hashed():
    def build_closure(values):
        return lambda rng: values

    study = build_phased_study(((2, 2),))
    values = [np.ones(2), np.zeros(2), study, replace(study, outcome=np.ones(4))]
    candidates = [*map(build_closure, values)]
    candidates += [functools.partial(build_closure, values=value) for value in (1, 2)]
    for key in DIGEST_KEYS:
        assert len({compute_fingerprint(each).identity[key] for each in candidates}) == 6
    assert compute_fingerprint(build_closure(np.ones(2))) == compute_fingerprint(candidates[0])


@pytest.mark.parametrize(
    "definition",
    [
        "import types; CONFIG = types.SimpleNamespace(rate=0.001)",
        "import argparse; CONFIG = argparse.Namespace(rate=0.001)",
        "class Config: __slots__ = ['rate']\nCONFIG = Config(); CONFIG.rate = 0.001",
        "class Config(dict):\n def rate(self): return 0.001\nCONFIG = Config()",
        "import fractions; CONFIG = fractions.Fraction('0.001')",
        "import collections; CONFIG = collections.deque([0.001])",
        "from scipy import stats; CONFIG = stats.bernoulli(0.001)",
        "from scipy import stats; CONFIG = stats.t(df=0.001).rvs",
        "import numpy as np; CONFIG = np.vectorize(lambda x: 0.001)",
        "import numpy as np; CONFIG = np.poly1d([0.001, 1])",
    ],
)
def test_value_inside_an_object_is_hashed(definition, identify_source):
    source = f"{definition}\ndef generate(rng): return CONFIG.rate"
    before, after = identify_source(source), identify_source(source.replace("0.001", "0.002"))
    assert identify_source(source) == before
    assert compare_generators(before, after) is False


def test_unused_namespace_attribute_is_not_hashed(identify_source):
    source = "import argparse\nARGS = argparse.Namespace(rate=1, replications=10)\n"
    source += "def generate(rng): return ARGS.rate"
    assert identify_source(source.replace("10", "20")) == identify_source(source)


@pytest.mark.parametrize(
    "source",
    [
        "import user_module\ndef generate(rng): return user_module.shift(2)",
        "def generate(rng):\n from user_module import shift\n return shift(2)",
    ],
)
def test_function_in_another_user_module_is_hashed(source, identify_source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    identities = []
    for body in ("1", "1 + x"):
        (tmp_path / "user_module.py").write_text(f"def shift(x): return {body}", encoding="utf-8")
        importlib.invalidate_caches()
        identities.append(identify_source(source))
        del sys.modules["user_module"]
    assert all(identities[0][key] != identities[1][key] for key in DIGEST_KEYS)


def test_builtin_generator_is_identified_by_name_and_version():
    identity = compute_fingerprint(general).identity
    assert identity == {"builtin": "general", "version": 2}
    assert compare_generators({"builtin": "general", "version": 0}, identity) is False


def test_wrapper_depends_on_the_version_of_a_builtin_but_not_its_name(identify_source, monkeypatch):
    source = """
import functools
from bridge.simulation.generators.general import general
from bridge.simulation.generators.studies import build_phased_study
@functools.wraps(general)
def generate(rng):
    return general(rng, effect=1), build_phased_study
"""
    before = identify_source(source)
    assert identify_source(source.replace("effect=1", "effect=2")) != before
    monkeypatch.setattr(general, "__name__", "renamed")
    monkeypatch.setattr(
        "bridge.simulation.generators.studies.build_phased_study.__name__", "renamed"
    )
    assert identify_source(source) == before
    monkeypatch.setitem(registry.GENERATORS, "general", (registry.GENERATORS["general"][0], 3))
    assert identify_source(source) != before
