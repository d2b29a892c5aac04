import pytest

from bridge import InputError, read_study


def test_typo_repeated_through_phase_is_rejected(series):
    frame = series(Ana="AAABBBBB", Ben="AAAACCC").replace({"B": "treatment", "C": "treatmnet"})
    with pytest.raises(InputError, match="'treatmnet' in rows 13, 14 and 15"):
        read_study(frame)


@pytest.mark.parametrize("labels", [("dose 5 mg", "dose 15 mg"), ("signalled", "unsignalled")])
def test_similar_treatments_of_different_cases_are_kept_and_noted(series, labels):
    frame = series(Ana="AAABBBBBB", Ben="AAAACCCCC").replace(dict(zip("BC", labels, strict=True)))
    study = read_study(frame)
    assert study.conditions[1:] == labels
    assert "No case has more than one of the treatments" in " ".join(study.notes)


def test_truncated_case_is_typo_but_prefixed_phase_is_not(series):
    frame = series(Benjamin="AAAABBBBBC").replace({"B": "intervention", "C": "post-intervention"})
    assert len(read_study(frame).conditions) == 3
    frame.loc[2, "case"] = "Benjam"
    with pytest.raises(InputError, match="'Benjam' in row 3"):
        read_study(frame)


def test_full_width_letters_are_the_same_label(tidy, assert_tidy):
    frame = tidy.copy()
    frame.loc[0, "phase"] = "".join(chr(ord(letter) + 0xFEE0) for letter in "baseline")
    assert_tidy(read_study(frame))
