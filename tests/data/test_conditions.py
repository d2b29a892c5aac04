import pytest

from bridge import InputError, read_study


def read_relabelled(frame, labels):
    return read_study(frame.assign(phase=frame.phase.map(dict(zip("ABCD", labels, strict=False)))))


@pytest.mark.parametrize(
    "labels",
    [
        ["A", "B", "A'", "B'"],
        ["Baseline I", "Praise I", "Baseline II", "Praise II"],
        ["Baseline (A1)", "Praise (B1)", "Baseline (A2)", "Praise (B2)"],
        ["A1: Baseline", "B1: Praise", "A2: Baseline", "B2: Praise"],
        ["First baseline", "First praise", "Second baseline", "Second praise"],
    ],
)
def test_numbered_repeats_merge_into_two_conditions(series, labels):
    study = read_relabelled(series(Ana="AAABBBCCCDDD"), labels)
    assert study.design == "reversal"
    assert study.condition.tolist() == [0, 0, 0, 1, 1, 1] * 2


def test_treatments_with_different_letters_are_not_merged(series):
    labels = ["Baseline (A1)", "Treatment (B)", "Baseline (A2)", "Treatment (C)"]
    assert read_relabelled(series(Ana="AAABBBCCCDDD"), labels).conditions[1:] == tuple(labels[1::2])


@pytest.mark.parametrize("label", ["Baseline (A)", "A - Baseline", "A (baseline)", "Grundrate"])
def test_baseline_is_found_by_label_after_treatment(series, label):
    assert read_relabelled(series(Ana="BBBAAABBB"), [label, "Praise"]).conditions == (
        label,
        "Praise",
    )


@pytest.mark.parametrize("labels", [["Extended baseline", "Praise"], ["Alone", "Treatment phase"]])
def test_likely_treatment_is_not_baseline_by_time_order(series, labels):
    with pytest.raises(InputError, match="baseline=LABEL"):
        read_relabelled(series(Ana="BBBAAABBB"), labels)
    assert read_relabelled(series(Ana="AAABBBAAA"), labels).conditions == tuple(labels)
