import numpy as np
import pytest

from bridge.data.build import build_study
from bridge.errors import InputError


def build_from_phases(*cases, length=3, **options):
    """Each case is a list of labels, or a string of one-letter labels, for `length` sessions."""
    rows = [
        (f"Case {number}", session, label, session % 3)
        for number, labels in enumerate(cases, start=1)
        for session, label in enumerate(np.repeat(list(labels), length), start=1)
    ]
    return build_study(*zip(*rows, strict=True), **options)


@pytest.mark.parametrize(
    ("cases", "length", "design"),
    [
        (["AB"], 3, "AB"),
        (["AB", "AB"], 3, "AB"),
        (["ABB", "AAB", "AAA"], 3, "multiple-baseline"),
        (["ABAB"], 2, "reversal"),
        (["BAB", "BAB"], 3, "reversal"),
        (["ABABAB", "ABABC"], 3, "reversal"),
        (["ABC", "AB"], 3, "several-treatments"),
        (["AAAABCCBCBBCBBBBB"], 1, "alternating-treatments"),
    ],
)
def test_detect_design(cases, length, design):
    study = build_from_phases(*cases, length=length)
    assert (study.design, study.conditions[0]) == (design, "A")


@pytest.mark.parametrize(
    ("labels", "conditions"),
    [
        (["usual", "adapted"], ("usual", "adapted")),
        (["Tokens", "Baseline", "Tokens"], ("Baseline", "Tokens")),
        (["2", "1"], ("2", "1")),
        (["A", "Z", "C"], ("A", "Z", "C")),
        (["A1", "B1", "A2", "B2"], ("A", "B")),
        (["BL", "Game 1", "Game 2"], ("BL", "Game 1", "Game 2")),
        (["BL 1", "Dose 5", "BL 2", "Dose 10"], ("BL", "Dose 5", "Dose 10")),
        (["Baseline", "Game", "Return to baseline"], ("Baseline", "Game")),
    ],
)
def test_conditions_are_ordered_by_label_and_time(labels, conditions):
    assert build_from_phases(labels).conditions == conditions


@pytest.mark.parametrize(
    "cases", [["BA"], ["10"], ["XY", "YX"], [["treatment", "follow-up"]], ["XYXYXYXY"]]
)
def test_ambiguous_baseline_requires_option(cases):
    with pytest.raises(InputError, match="Case 1.* baseline="):
        build_from_phases(*cases, length=1)
    assert build_from_phases(*cases, baseline=cases[0][1]).conditions[0] == cases[0][1]


def test_case_without_baseline_is_rejected():
    with pytest.raises(InputError, match="no baseline .* Case 2"):
        build_from_phases("AB", "BB")


def test_study_without_treatment_is_rejected():
    with pytest.raises(InputError, match="every observation is in the phase A"):
        build_from_phases("AA")


def test_cases_are_sorted_by_treatment_start_then_name():
    study = build_from_phases("AAA", *["AAB"] * 9, "ABB")
    assert study.cases == ("Case 11", *(f"Case {n}" for n in range(2, 11)), "Case 1")


@pytest.mark.parametrize(
    ("labels", "steps"),
    [("ABBB", ("B step 1", "B step 2", "B step 3")), ("ABCD", ("B", "C", "D"))],
)
def test_each_criterion_step_is_a_condition(labels, steps):
    written_once = [np.nan, np.nan, 5, np.nan, 8, 8, 5, np.nan]
    study = build_from_phases(labels, length=2, criterion=written_once)
    assert (study.design, study.conditions) == ("changing-criterion", ("A", *steps))
    assert study.condition.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert study.criterion[2:].tolist() == [5, 5, 8, 8, 5, 5]


def test_constant_criterion_is_not_changing_criterion():
    assert build_from_phases("AB", criterion=[80] * 6).design == "AB"
    with pytest.raises(InputError, match="two steps"):
        build_from_phases("AB", criterion=[80] * 6, design="changing-criterion")


def test_design_option_overrides_detection():
    study = build_from_phases(["A1", "B1", "A2", "B2"], design="several-treatments")
    assert (study.design, study.conditions) == ("several-treatments", ("A", "B1", "B2"))


def test_case_count_over_limit_is_rejected():
    with pytest.raises(InputError, match="2,001 cases"):
        build_from_phases(*["AB"] * 2001, length=1)
