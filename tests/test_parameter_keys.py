from hypothesis import given
from hypothesis import strategies as st

from bridge.parameter_keys import ParameterKey, format_element, split_element, to_wildcard

LABELS = st.text(min_size=1)


def test_name_orders_scale_condition_and_case():
    key = ParameterKey("level_change", "C").with_scale("std").with_case("Ben")
    assert key.name == "level_change_std:C[Ben]"
    assert ParameterKey("trend_change", "C").between_case_sd.name == "sd_trend_change:C"


@given(st.none() | LABELS)
def test_parse_inverts_name_for_any_condition_label(condition):
    key = ParameterKey("mid_effect", condition)
    assert ParameterKey.parse(key.name) == key


@given(LABELS)
def test_split_element_inverts_format_element_for_any_case_label(label):
    name = format_element("sigma", [label])
    assert split_element(name) == ("sigma", label)
    assert to_wildcard(name) == "sigma[*]"


def test_scalar_has_no_subscript_and_no_wildcard():
    assert split_element("sigma") == ("sigma", None)
    assert to_wildcard("sigma") == "sigma"
