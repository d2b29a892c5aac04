import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.compare.names import match_names
from bridge.errors import InputError


@pytest.mark.parametrize(
    ("name_a", "name_b"),
    [
        ("b[1,2]", "b[1, 2]"),
        ("b[1,2]", "b.1.2"),
        ("b[1,2]", "b.1.2."),
        ("b[1,2]", "b[1][2]"),
        ("b[1,2]", "`b[1,2]`"),
        ("beta[2]", "beta_2"),
        ("beta[2]", "β₂"),
        ("beta0", "β0"),
        ("tau.c", "tau_c"),
        ("deviance", "Deviance"),
        ("lambda", "λ"),
        ("level_change[Ben]", "Level change[Ben]"),
        ("b", "b[1]"),
    ],
)
def test_naming_conventions_match(name_a, name_b):
    assert match_names([name_a], [name_b]) == {name_a: name_b}
    assert match_names([name_b], [name_a]) == {name_b: name_a}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (["b[1,2]"], ["b[2,1]", "b[12]"]),
        (["b"], ["b[1]", "b[2]"]),
        (["sigma"], ["sigma2"]),
        (["Sigma", "SIGMA"], ["sigma"]),
        (["beta0", "beta1"], ["beta[1]", "beta[2]"]),
        (["sigma"], ["sigma[Ben]"]),
    ],
)
def test_ambiguous_names_do_not_match(a, b):
    assert match_names(a, b) == {}


def test_zero_based_array_matches_one_based_array():
    assert match_names(["b[0]", "b[1]"], ["b[1]", "b[2]"]) == {"b[0]": "b[1]", "b[1]": "b[2]"}


def test_exact_match_takes_precedence():
    assert match_names(["Tau", "tau"], ["tau", "Tau"]) == {"Tau": "Tau", "tau": "tau"}


def test_mapping_covers_arrays_and_overrides_equal_names():
    a, b = ["b[1]", "b[2]", "x", "y"], ["beta.2", "beta.1", "x", "y"]
    matches = match_names(a, b, {"b": "beta", "x": "y"})
    assert matches == {"b[1]": "beta.1", "b[2]": "beta.2", "x": "y"}


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"alpah": "x"}, "first result has no node alpah. It has alpha"),
        ({"alpha": "z"}, "second result has no node z"),
        ({"alpha": "x", "b[1]": "x"}, "pairs x with two nodes"),
        ({"b": "x"}, "no index in common"),
    ],
)
def test_invalid_mapping_is_refused(mapping, message):
    with pytest.raises(InputError, match=message):
        match_names(["alpha", "b[1]", "b[2]"], ["x"], mapping)


NAMES = st.lists(st.text("abB01.,_[] β", max_size=7), unique=True, max_size=8)


@given(NAMES, NAMES)
def test_matching_is_injective_symmetric_and_reflexive(a, b):
    pairs = match_names(a, b)
    assert match_names(b, a) == {name_b: name_a for name_a, name_b in pairs.items()}
    assert len(set(pairs.values())) == len(pairs)
    assert match_names(a, a) == dict(zip(a, a, strict=True))
