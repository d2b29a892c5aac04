import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formatting import (
    format_interval,
    format_number,
    format_percent,
    format_probability,
    format_tick_labels,
)


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (12.3456, None, "12.3"),
        (1_000_002.51, 0.3, "1,000,002.510"),
        (3.2e-9, None, "3.20e-09"),
        (-0.0001, 5, "0.00"),
        (12000, None, "12,000"),
        (math.nan, None, ""),
        (-math.inf, None, "-Inf"),
    ],
)
def test_format_number_keeps_significant_digits(value, spread, text):
    assert format_number(value, spread) == text


@given(st.floats(-1e3, 1e3), st.integers(-14, 14))
def test_format_number_is_accurate_to_one_percent_of_spread(value, power):
    spread = 10.0**power
    written = float(format_number(value * spread, spread).replace(",", ""))
    assert abs(written - value * spread) <= spread / 100


def test_format_interval_preserves_sign_of_small_end():
    assert format_interval(-0.003, 50) == "-0.003 to 50.0"


def test_probabilities_are_never_formatted_as_certain():
    assert (format_probability(1.0), format_probability(0.0), format_percent(1.0)) == (
        "> 0.999",
        "< 0.001",
        "above 99.9%",
    )


def test_tick_labels_are_distinct_and_free_of_rounding_error():
    assert format_tick_labels([-0.1, 1e-17, 0.1, 0.30000000000000004]) == [
        "−0.1",
        "0",
        "0.1",
        "0.3",
    ]
    assert len(set(format_tick_labels([1e6, 1e6 + 0.01, 1e6 + 0.02]))) == 3
