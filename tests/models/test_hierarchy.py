"""Clusters, moderators, covariates, directions and units, apart from sampling."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bridge import read_study
from bridge.errors import InputError, format_message
from bridge.fitting.study_fit import prepare_study
from bridge.models.data_requirements import build_checked_model
from bridge.models.glossary import describe_parameter
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters, list_parameter_keys
from bridge.models.spec import ModelSpec

AVERAGED = ModelSpec("averaged-two-level")


@pytest.fixture
def frame(series):
    """Six cases in three schools, whose treatment phases last 4, 4, 6, 6, 8 and 8 sessions."""
    table = series(**{f"case {j}": "A" * 5 + "B" * (4 + j // 2 * 2) for j in range(6)})
    number = table["case"].str[-1].astype(int)
    return table.assign(
        school=np.array(["north", "south", "west"])[number // 2],
        age=number + 6,
        setting=np.array(["clinic", "home", "park"])[number % 3],
        goal=np.where(number % 2, "down", "up"),
        sleep=np.random.default_rng(1).normal(size=len(table)),
    )


def fill_nodes(model, **values):
    nodes = {name: np.full((*shape, 1, 1), 0.5) for name, shape in model.node_shapes.items()}
    return nodes | {name: np.array(value, float)[..., None, None] for name, value in values.items()}


@pytest.mark.parametrize("name", ["heterogeneous", "averaged-two-level"])
def test_cluster_and_moderator_effects_match_their_definitions(frame, name):
    model = build_model(read_study(frame, moderator="age"), ModelSpec(name))
    nodes = fill_nodes(
        model,
        theta=[20, 0, 5, 1],
        gamma=[9, 9, 0.4, 0.2],
        tau=[1, 9, 3, 0],
        cluster_tau=[2, 9, 3, 1.6],
        cluster_deviation=[[9, 9, 2, -1], [0] * 4, [0] * 4],
        new_cluster_deviation=[9, 9, -3, 2],
        onset_index=1,
    )
    actual = {key: draws.item() for key, draws in derive_parameters(model, nodes).items()}
    # The mean time in treatment is 2.5 in all and 1.5 in north, whose cases are 2 years younger.
    expected = {
        "mean_effect": 5 + 2.5,
        "level_change_by:age": 0.4,
        "mean_effect_by:age": 0.4 + 0.2 * 2.5,
        "cluster_level_change[north]": 5 + 2 - 2 * 0.4,
        "cluster_mean_effect[north]": 5 + 2 - 2 * 0.4 + 1.5 * (1 - 1 - 2 * 0.2),
        "new_cluster_mean_effect": 5 - 3 + 2.5 * 3,
        "sd_mean_effect": 3,
        "sd_cluster_mean_effect": 5,
        "between_case_smd": 7.5 / np.sqrt(1 + 4 + 0.25 / 0.75),
    }
    assert {key: actual[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["homogeneous", "averaged-two-level"])
def test_every_parameter_and_prior_has_a_definition(frame, name):
    study = read_study(frame, moderator=["age", "setting"], covariate="sleep")
    model = build_model(study, ModelSpec(name))
    keys = list_parameter_keys(model)
    assert {"mean_effect_by:setting:home", "covariate:sleep"} <= {key.name for key in keys}
    assert {"level_change_by:setting:park", "sd_cluster_covariate:sleep"} <= set(model.priors[0])
    assert all(describe_parameter(key, model.spec) for key in keys)


@pytest.mark.parametrize("phases", ["AAAABBBBB", "AAABBBAAABBB"])
def test_direction_negates_the_line_but_not_the_weights_of_effects(series, phases):
    table = series(Ana=phases, Ben=phases)
    table["goal"] = np.where(table["case"] == "Ben", "down", "up")
    spec = replace(AVERAGED, follow_up=3)
    plain, directed = (build_model(read_study(table, direction=d), spec) for d in (None, "goal"))
    signs = np.where(plain.study.case, -1, 1)[:, None]
    np.testing.assert_allclose(directed.space.values[..., 1:], plain.space.values[..., 1:] * signs)
    np.testing.assert_allclose(directed.space.values[..., 0], 1)
    for key, weights in plain.space.effect_weights.items():
        np.testing.assert_allclose(directed.space.effect_weights[key], weights, atol=1e-12)


def test_covariate_has_no_onset_and_no_part_in_any_effect(series):
    table = series(Ana="AAABBBBAAABBBB")
    table["sleep"] = (table["phase"] == "B") * np.arange(len(table)) % 3
    model = build_model(read_study(table, covariate="sleep"), ModelSpec("averaged"))
    assert model.design_matrix.term_names[-1] == "covariate:sleep"
    assert np.allclose(model.space.values[..., -1], table["sleep"] - table["sleep"].mean())
    assert not any(weights[..., -1].any() for weights in model.space.effect_weights.values())


@pytest.mark.parametrize("name", ["sa", "heterogeneous", "averaged", "averaged-two-level"])
def test_no_trend_leaves_only_levels(frame, name):
    model = build_model(read_study(frame), ModelSpec(name, no_trend=True))
    assert model.design_matrix.term_names == ("intercept", "level_change")


@pytest.mark.parametrize(
    ("selection", "factor", "expected"),
    [
        ("school == 'west'", 1.5, False),
        ("school == 'west'", 10, True),
        ("school == 'west'", 0.01, True),
        ("case == 'case 0'", 0.01, True),
    ],
)
def test_cases_in_different_units_are_standardised(frame, selection, factor, expected):
    reference = prepare_study(read_study(frame), AVERAGED, True, False)[0]
    frame.loc[frame.eval(selection), "outcome"] *= factor
    study, spec = prepare_study(read_study(frame), AVERAGED, None, False)
    assert spec.is_standardised == expected
    np.testing.assert_allclose(study.outcome, (reference.outcome if expected else frame["outcome"]))
    names = {key.name for key in list_parameter_keys(build_model(study, spec))}
    assert ("between_case_smd" in names) != expected
    assert not prepare_study(read_study(frame), AVERAGED, False, False)[1].is_standardised


def test_standardised_step_is_unbiased_in_short_series():
    rng, case_count = np.random.default_rng(1), 1000
    is_treated = np.tile(np.arange(10) >= 5, case_count)
    table = pd.DataFrame(
        {"case": np.repeat(range(case_count), 10), "phase": np.where(is_treated, "B", "A")}
    )
    table["outcome"] = 7 * (3 * is_treated + rng.normal(size=len(table)))
    outcome = prepare_study(read_study(table), AVERAGED, True, False)[0].outcome
    # Without Hedges' factor the mean is 3.45; its SE is 0.045.
    assert outcome[is_treated].mean() - outcome[~is_treated].mean() == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize(
    ("reading", "spec", "standardise", "message"),
    [
        ({"cluster": "school"}, ModelSpec("sa"), None, "--cluster does not go with the model sa"),
        ({"moderator": "age"}, ModelSpec("averaged"), None, "--moderator does not go with"),
        ({"cluster": "school"}, ModelSpec("homogeneous", True), None, "Drop --as-published"),
        ({"covariate": "sleep"}, ModelSpec("sa", True), None, "--covariate changes a published"),
        ({}, ModelSpec("homogeneous", family="poisson"), True, "--standardise is for a normal"),
    ],
)
def test_options_that_the_model_cannot_use_are_refused(frame, reading, spec, standardise, message):
    with pytest.raises(InputError) as error:
        prepare_study(read_study(frame, **reading), spec, standardise, "cluster" in reading)
    assert message in format_message(error.value, as_flags=True)


def test_detected_clusters_that_the_model_cannot_use_are_noted(frame):
    study = prepare_study(read_study(frame), ModelSpec("sa"), None, False)[0]
    assert not study.clusters
    assert "'school' are not used by the model sa" in study.notes[-1]


def test_clusters_of_one_case_each_are_refused(frame):
    study = read_study(frame.assign(school="school of " + frame["case"]), cluster="school")
    with pytest.raises(InputError, match="each cluster in 'school' has one case"):
        build_checked_model(study, AVERAGED)


def test_constant_case_cannot_be_standardised(frame):
    frame.loc[frame["case"] == "case 3", "outcome"] = 4.0
    with pytest.raises(InputError, match="residual SD in case 'case 3'") as error:
        prepare_study(read_study(frame), AVERAGED, True, False)
    assert "--no-standardise" in format_message(error.value, as_flags=True)
