import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from bridge.errors import InputError
from bridge.io.r_dump import parse_array_sets

any_array = arrays(float, array_shapes(max_dims=3), elements=st.floats(allow_infinity=False))
gaps = st.sampled_from(["", " ", "\n", " # a comment, with (brackets\n"])


def parse_single_set(text):
    (values,), _ = parse_array_sets(text, "d.txt")
    return values


def format_cells(values, gap):
    return f",{gap}".join("NA" if np.isnan(value) else repr(float(value)) for value in values)


@given(any_array, gaps)
def test_bugs_arrays_are_row_major(array, gap):
    cells, sizes = format_cells(array.ravel(), gap), format_cells(array.shape, gap)
    text = f"list({gap}y = structure(.Data ={gap}c({cells}), .Dim = c({sizes})))"
    assert_array_equal(parse_single_set(text)["y"], array)


@given(any_array, gaps, st.sampled_from([".Dim", "dim"]))
def test_r_arrays_are_column_major(array, gap, word):
    cells, sizes = format_cells(array.ravel("F"), gap), format_cells(array.shape, "")
    value = f"structure(c({cells}), {word} = c({sizes}))"
    assert_array_equal(parse_single_set(f'"y" <-\n{value}')["y"], array)
    assert_array_equal(parse_single_set(f"list(y = {value})")["y"], array)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("c(0.00000E+00, -1.5E-2, .5, 3., - 2, 1.0D2)", [0, -0.015, 0.5, 3, -2, 100]),
        ("c(1L, NA_integer_, TRUE, F, -Inf, 0x1.8p+1)", [1, np.nan, 1, 0, -np.inf, 3]),
        ("0x1.8p+1", [3]),
        ("c(a = 1, b = 2)", [1, 2]),
        ("c(3:1, 7)", [3, 2, 1, 7]),
        (
            "structure(1:6, dim = 2:3, dimnames = list(NULL, c('a', 'b', 'c')))",
            [[1, 3, 5], [2, 4, 6]],
        ),
        ("structure(.Data = c(1, 2), .\nDim = c(1, 2))", [[1, 2]]),
        ('structure(c(2L, 1L), levels = c("#a", "b"), class = "factor")', [2, 1]),
        ("matrix(c(1, 2, 3, 4), 2, byrow = TRUE)", [[1, 2], [3, 4]]),
        ("array(0, c(1, 2))", [[0, 0]]),
        ("rep(c(1, 2), each = 2)", [1, 1, 2, 2]),
        ("as.integer(c(1, 2))", [1, 2]),
    ],
)
def test_r_and_bugs_literals_are_parsed(text, value):
    assert_array_equal(parse_single_set(f"list(x = {text})")["x"], value)


def test_dput_data_frame_yields_columns():
    text = (
        'structure(list(x = 1:2, id = c("a", "b")), class = "data.frame", row.names = c(NA, -2L))'
    )
    values = parse_single_set(text)
    assert values["x"].tolist() == [1, 2] and values["id"] is None


def test_nested_lists_yield_one_set_each():
    sets, _ = parse_array_sets("list(list(a = 1), list(a = 2 b = 3))", "i.txt")
    assert [{name: v.item() for name, v in s.items()} for s in sets] == [{"a": 1}, {"a": 2, "b": 3}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("list(x = c(1,\n2 3))", "line 2: '2 3' is not a number"),
        ("list(x = c(1,,2))", "'' is not a number"),
        ("list(x = c(1_000))", "'1_000' is not a number"),
        ("list(x = y)", "'y' is not a number"),
        ("list(x = system('touch pwned'))", r"system\(\) would have to be run"),
        ("list(x = 1, x = 2)", "x is given twice"),
        ("list(x = structure(.Data = c(1, 2, 3), .Dim = c(2, 2)))", "3 values.*need 4"),
        ("list(x = 1:1e12)", "limit"),
        ("list(x = rep(0, 1e12))", "limit"),
        ("list(x = array(0, c(1e6, 1e6)))", "limit"),
        ("x <- " + "c(" * 2000 + "1" + ")" * 2000, "nested"),
    ],
    ids=range(11),
)
def test_invalid_data_raise_input_error(text, message):
    with pytest.raises(InputError, match=message):
        parse_single_set(text)


def test_million_values_are_parsed():
    assert (
        parse_single_set(f"list(x = c({', '.join(map(str, range(10**6)))}))")["x"].sum()
        == 499_999_500_000
    )


def test_long_invalid_digit_string_is_rejected():
    with pytest.raises(InputError, match="is not a number"):
        parse_array_sets(f"list(y = c(1, {'1' * 300_000}x))", "d.txt")
