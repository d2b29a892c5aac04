import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.planning.design_space import find_smallest_designs, resolve_levels


@given(st.integers(3, 120), st.integers(3, 50))
def test_bisection_finds_the_threshold_in_few_steps(threshold, start):
    evaluated = []

    def has_target_power(point):
        evaluated.append(point)
        return point["treatment"] >= threshold

    levels = resolve_levels({"baseline": 5, "treatment": start, "effect": 1})
    [(point, reached)] = find_smallest_designs(levels, "treatment", has_target_power)
    assert (point["treatment"], point["baseline"], reached) == (
        min(threshold, 100),
        5,
        threshold <= 100,
    )
    assert len(evaluated) <= 12


def test_search_over_cases_starts_at_two_heterogeneous_cases():
    levels = resolve_levels({"baseline": 5, "treatment": 5, "effect": 1}, varies_cases=True)
    assert (levels["cases"], levels["sd_effect"]) == ([2], [0.5])


@pytest.mark.parametrize(
    ("vary", "expected"), [(None, [(10, 20, 2), (5, 10, 2)]), ("cases", [(4, 8, 5), (4, 8, 3)])]
)
def test_smallest_design_is_found_per_effect(vary, expected):
    levels = resolve_levels({"baseline": 4, "treatment": 8, "cases": 2, "effect": [1, 2]})
    designs = find_smallest_designs(
        levels, vary, lambda p: p["treatment"] * p["cases"] * p["effect"] >= 40
    )
    assert [(p["baseline"], p["treatment"], p["cases"]) for p, _ in designs] == expected
