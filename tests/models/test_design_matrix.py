import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bridge import read_study
from bridge.models.design_matrix import build_design_matrix
from bridge.models.spec import ModelSpec


def build_columns(frame, name="sa", **options):
    design = build_design_matrix(read_study(frame), ModelSpec(name, **options))
    return design, {t: list(c) for t, c in zip(design.term_names, design.values.T, strict=True)}


def test_lags_count_skipped_sessions_and_missing_outcomes(series):
    frame = series(Ana="AA.AABBB.B")
    frame.loc[frame.session == 6, "outcome"] = np.nan
    design, columns = build_columns(frame)
    assert columns["trend"] == [0, 1, 3, 4, 5, 6, 7, 9]
    assert columns["trend_change"] == [0, 0, 0, 0, 0, 1, 2, 4]
    assert list(design.lag) == [0, 1, 2, 1, 2, 1, 2]
    assert design.half_duration[0, 1] == 2


def test_trend_change_restarts_in_each_reversal_phase(series):
    _, columns = build_columns(series(Ana="AAABBBAAABBBB"))
    assert columns["level_change"] == [0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1, 1]
    assert columns["trend_change"] == [0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 1, 2, 3]


def test_second_treatment_is_estimable_only_in_cases_that_receive_it(series):
    design, columns = build_columns(series(Ana="AAABBBCCC", Ben="AAAABBB"))
    assert list(columns)[4:] == ["level_change:C", "trend_change:C"]
    assert design.is_estimable.sum(axis=1).tolist() == [6, 4]


def test_natesan_time_starts_at_one_and_errors_restart_in_each_phase(series):
    design, columns = build_columns(series(Ana="AAABBB"), as_published=True)
    assert columns["beta21"] == [1, 2, 3, 0, 0, 0]
    assert columns["beta22"] == [0, 0, 0, 1, 2, 3]
    assert list(design.lag) == [0, 1, 1, 0, 1, 1]


@given(st.sampled_from([0.1, 0.5, 7.0, 30.0]), st.integers(0, 10_000))
def test_lags_are_invariant_to_time_unit_and_origin(series, unit, origin):
    frame = series(Ana="AA.AAABB..BBB")
    design, _ = build_columns(frame.assign(session=frame.session * unit + origin))
    assert list(design.lag) == [0, 1, 2, 1, 1, 1, 1, 3, 1, 1]


def test_half_duration_ignores_trailing_missing_outcomes(series):
    frame = series(Ana="AAAA" + "B" * 30)
    frame.loc[frame.session > 9, "outcome"] = np.nan
    assert build_columns(frame)[0].half_duration[0, 1] == 2


def test_single_session_follow_up_has_level_and_no_trend(series):
    frame = series(Ana="AAABBBC", Ben="AAAABBB..C")
    assert list(build_columns(frame, "homogeneous")[1])[4:] == ["level_change:C"]
    frame = series(Ana="AAABBBCC", Ben="AAAABBBCC")
    frame.loc[6, "outcome"] = np.nan
    assert build_columns(frame)[0].is_estimable[:, -1].tolist() == [False, True]
