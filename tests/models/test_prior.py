import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import InputError
from bridge.models.prior import Prior, parse_prior

UNBOUNDED = (-math.inf, math.inf)


def test_parse_prior_reads_bugs_precision():
    assert parse_prior("trend", "dnorm(1, 0.04)", *UNBOUNDED) == Prior("normal", (1, 5))
    assert parse_prior("trend", "dt(1, 0.25, 3)", *UNBOUNDED) == Prior("student_t", (3, 1, 2))


def test_parse_prior_truncates_to_parameter_bounds():
    assert parse_prior("rho", "uniform(0, 5)", -1, 1).support == (0, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("normal(0)", r"write normal\(mean, sd\)"),
        ("normal(0, -1)", "sd must be positive"),
        ("normal(0, nan)", "plain numbers"),
        ("normal(0, 1) T(0,)", "plain numbers"),
        ("uniform(3, 1)", "leaves no values"),
        ("gamma(1, 1)", "can be negative"),
        ("beta(2, 2)", "for rho alone"),
        ("weibull(1, 1)", "write one of"),
    ],
)
def test_parse_prior_reports_cause_of_invalid_text(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_prior("trend", text, *UNBOUNDED)


@given(st.floats(-1e7, 1e7), st.floats(1e-4, 1e4))
def test_prior_text_round_trips_within_tolerance(mean, sd):
    parsed = parse_prior("trend", str(Prior("normal", (mean, sd))), *UNBOUNDED)
    assert parsed.parameters == pytest.approx((mean, sd), abs=sd * 1e-4)


@pytest.mark.parametrize("text", [0.5, None, "normal(0, 1e-300)", "uniform(-1e308, 1e308)"])
def test_parse_prior_rejects_non_text_and_extreme_values(text):
    with pytest.raises(InputError, match="The prior trend="):
        parse_prior("trend", text, -float("inf"), float("inf"))
