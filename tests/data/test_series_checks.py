import pytest

from bridge import InputError, read_study


def test_probes_within_phase_are_not_a_reversal(series):
    frame = series(Ana="AAAABBBBGBBBBGBBB")
    with pytest.raises(InputError, match="where={'phase!': 'G'}"):
        read_study(frame)
    assert read_study(frame, where={"phase!": "G"}).design == "AB"
    assert read_study(frame, design="reversal").conditions == ("A", "B", "G")


def test_consecutive_cases_are_not_one_reversal(tidy):
    frame = tidy.assign(session=range(16)).rename(columns={"case": "teacher"})
    with pytest.raises(InputError, match="case='teacher'"):
        read_study(frame)
    assert read_study(frame, case="teacher").cases == ("Zoë", "Ben")
