"""Trials given as a number, and outcomes recorded as shares of them."""

import numpy as np
import pandas as pd
import pytest

from bridge.data.read import read_study
from bridge.errors import InputError

COUNTS = np.array([1, 5, 2, 7, 4, 0, 11, 19, 14, 23, 17, 29])


def read_counts(outcome, name="outcome", **options):
    frame = pd.DataFrame({"phase": ["A"] * 6 + ["B"] * 6, name: outcome})
    return read_study(frame, counts=True, **options)


@pytest.mark.parametrize(
    ("outcome", "name", "trials"),
    [
        (COUNTS, "outcome", 60),
        (COUNTS, "outcome", "30"),
        (COUNTS, "outcome", 100),
        (COUNTS / 60, "outcome", 60),
        ((COUNTS / 60).round(2), "outcome", 60),
        (COUNTS / 0.6, "outcome", 60),
        ((COUNTS / 0.6).round(1), "outcome", 60),
        ((COUNTS / 0.3).round(), "outcome", 30),
        ((COUNTS / 0.6).round(), "Intervals (%)", 60),
        ([f"{count / 0.6:.0f}%" for count in COUNTS], "outcome", 60),
        (COUNTS / 2, "outcome", 200),
    ],
)
def test_outcome_becomes_counts(outcome, name, trials):
    study = read_counts(outcome, name, trials=trials)
    assert study.outcome.tolist() == COUNTS.tolist()
    assert (study.size == float(trials)).all()


def test_ambiguous_unit_needs_the_option():
    outcome = 2 * COUNTS % 50
    with pytest.raises(InputError, match="could be counts or percentages"):
        read_counts(5 * (np.arange(12) % 9), trials=40)
    for unit, expected in ("count", outcome), ("percentage", outcome / 2):
        assert (read_counts(outcome, trials=50, recorded_as=unit).outcome == expected).all()


def test_one_excessive_count_is_not_a_percentage():
    with pytest.raises(InputError, match="greater than the number of trials in row 12"):
        read_counts([*COUNTS[:-1], 92], trials=90)


def test_digitised_percentages_are_rounded():
    study = read_counts(COUNTS / 0.3 + 0.21, trials=30)
    assert (study.outcome == COUNTS).all()
    assert any("rounded by at most 0.063" in note for note in study.notes)


def test_whole_percentages_must_fit_the_trials():
    outcome = (COUNTS / 0.3).round() + 1
    with pytest.raises(InputError, match="not the percentage of a whole number.*round_counts"):
        read_counts(outcome, trials=30)
    assert (read_counts(outcome, trials=30, round_counts=True).outcome == COUNTS).all()


def test_trials_apply_to_a_study_read_earlier():
    study = read_study(pd.DataFrame({"phase": ["A"] * 6 + ["B"] * 6, "outcome": COUNTS / 0.3}))
    study = read_study(study, trials=30, counts=True)
    assert (read_study(study, trials=30, counts=True).outcome == COUNTS).all()


@pytest.mark.parametrize("trials", [0, -3, 2.5, "nan", "inf"])
def test_invalid_number_of_trials_is_refused(trials):
    with pytest.raises(InputError, match="give a whole number from 1"):
        read_counts(COUNTS, trials=trials)
