import re
from dataclasses import replace

import numpy as np
import pytest

from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec
from bridge.posterior.draws import Draws
from bridge.reporting.result_text import format_result_sentences
from bridge.results.estimates import build_case_effects_table, build_effects_table
from bridge.results.run import Run


def make_run(model, changes):
    """Return a run with sigma 2 and normal level changes, whose (mean, SD) are `changes`."""
    noise = np.random.default_rng(0).normal(size=(len(model.study.cases), len(changes), 2, 20_000))
    mean, sd = np.array(changes).T[:, :, None, None]
    beta = np.concatenate([noise[:, :1], mean + sd * noise], axis=1)
    nodes = {"beta": beta, "sigma": np.full_like(beta[:, 0], 2)}
    return Run.from_draws(Draws.from_mapping(derive_parameters(model, nodes)))


def extract_numbers(sentence):
    return [float(text) for text in re.findall(r"-?\d+\.?\d*", sentence)]


@pytest.mark.parametrize(("change", "word"), [(10, "higher"), (-10, "lower")])
def test_sentence_states_direction_size_and_interval(make_study, change, word):
    model = build_model(make_study(["AAABBB"]), ModelSpec("io"))
    (sentence,) = format_result_sentences(make_run(model, [(change, 1)]), model)
    assert sentence.startswith(f"Under “B”, the outcome was {word} than the baseline level by")
    assert extract_numbers(sentence) == pytest.approx([10, 95, 8.04, 11.96, 5, 99.9], abs=0.06)


def test_interval_containing_zero_is_not_reported_as_change(make_study):
    model = build_model(make_study(["AAABBB"]), ModelSpec("io"))
    (sentence,) = format_result_sentences(make_run(model, [(-1, 1)]), model)
    assert "not clearly different" in sentence
    assert sentence.endswith("the probability of a decrease is 84%.")


def test_ratio_is_reported_by_median_and_compared_with_one(make_study):
    model = build_model(make_study(["AAABBB"]), ModelSpec("io", family="poisson"))
    run = make_run(model, [(np.log(0.25), 0.5)])
    raw, ratio, *_ = build_effects_table(run, model).to_dict("records")
    assert ratio["parameter"] == "mean_effect_rate_ratio"
    assert ratio["p_positive"] == raw["p_positive"] < 0.01
    assert extract_numbers(format_result_sentences(run, model)[0])[0] == pytest.approx(
        0.25, abs=0.005
    )


def test_each_treatment_has_sentence_and_contrast(make_study):
    model = build_model(make_study(["AAABBBCCC", "AAABBB"], "several-treatments"), ModelSpec("io"))
    first, second, contrast = format_result_sentences(make_run(model, [(10, 1), (5, 1)]), model)
    assert first.startswith("Under “B”, on average over 2 cases, the outcome")
    assert second.startswith("Under “C”, the outcome")
    assert contrast.startswith("The effect of “C” was clearly lower than that of “B”")


def test_labels_with_brackets_and_colons_are_not_parsed_as_names(make_study):
    labels = {"cases": ("a]:[b", "1"), "conditions": ("A", "B", "dose [2]: high")}
    model = build_model(make_study(["AAABBBCCC"] * 2, **labels), ModelSpec("io"))
    run = make_run(model, [(10, 1), (5, 1)])
    stems = [n + s for n in ("mean_effect", "level_change", "contrast") for s in ("", "_std")]
    assert build_effects_table(run, model)["parameter"].tolist() == [
        *stems[:4],
        *(f"{stem}:dose [2]: high" for stem in stems),
    ]
    assert build_case_effects_table(run, model)["case"].tolist() == ["a]:[b", "1"] * 4


def test_each_alternating_condition_has_sentence(make_study, make_report):
    report = make_report(make_study(["ABCDE" * 5], "alternating-treatments"), "io", samples=200)
    sentences = format_result_sentences(report.run, report.model)
    assert [sentence[:9] for sentence in sentences] == [f"Under “{c}”" for c in "BCDE"]


@pytest.mark.parametrize(
    ("levels", "trend", "expected"),
    [
        ((0, 20, 0, 20), 0, "was higher than the projected baseline"),
        ((0, 10, 0, 10), 1.5, "was higher than the projected baseline"),
        ((0, 0, 0, 0), 1.5, "not clearly different"),
        ((0, -20, -20, -20), 0, "fell once and did not return"),
        ((0, 40, 36, 40), 0, "rose once and did not return"),
        ((0, 20, 20, 40), 0, "rose twice and did not return"),
        ((0, 20, 0, 0), 0, "at only 2 of the 3 changes"),
    ],
)
def test_reversal_headline_claims_effect_only_if_changes_agree(
    make_study, make_report, levels, trend, expected
):
    study = make_study([("A" * 8 + "B" * 8) * 2], "reversal", effect=0, seed=1)
    outcome = study.outcome + np.repeat(levels, 8) + trend * study.session
    report = make_report(replace(study, outcome=outcome), "averaged")
    sentences = format_result_sentences(report.run, report.model)
    assert expected in sentences[0]
    (steps,) = (sentence for sentence in sentences if sentence.startswith("Phase by phase"))
    assert re.findall("from “(.)” to “(.)”", steps) == [("A", "B"), ("B", "A"), ("A", "B")]


def test_separate_cases_have_their_own_onsets(make_study, make_report):
    study = make_study(["A" * 8 + "B" * 12] * 2, effect=0)
    outcome = study.outcome + 20 * (study.session > np.where(study.case, 11, 8))
    report = make_report(replace(study, outcome=outcome), "averaged")
    (onset,) = (s for s in format_result_sentences(report.run, report.model) if "delayed" in s)
    assert onset.startswith("For “Case 2”, the change was probably delayed")
    assert "began at session 4 of “B”" in onset


def test_opposite_effects_of_cases_are_counted(make_study, make_report):
    study = make_study(["A" * 8 + "B" * 8] * 3, effect=0)
    outcome = study.outcome + np.array([10, 10, -20])[study.case] * study.condition
    report = make_report(replace(study, outcome=outcome), "averaged-two-level", samples=300)
    headline, counts, *_ = format_result_sentences(report.run, report.model)
    assert "not clearly different" in headline
    assert counts == "Case by case, it was clearly higher in 2 and clearly lower in 1 of the 3."
