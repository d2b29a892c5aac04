import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.data.read import read_study
from bridge.errors import InputError
from bridge.models.model import build_model
from bridge.models.model_space import ONSETS, Onset
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec


def derive_effects(model, beta, onset):
    """Return the parameters of a one-case averaged `model` at the coefficients `beta`."""
    nodes = {name: np.full((*shape, 1, 1), 0.5) for name, shape in model.node_shapes.items()}
    nodes["beta"][0, :, 0, 0] = beta
    nodes["onset_index"][:] = model.space.onsets.index(onset) + 1
    return {name: draws.item() for name, draws in derive_parameters(model, nodes).items()}


@pytest.fixture
def build_averaged(series):
    return lambda phases: build_model(read_study(series(Ana=phases)), ModelSpec("averaged"))


def test_onset_weights_follow_their_formulas():
    index = np.arange(6.0)
    assert Onset().compute_weights(index).tolist() == [1] * 6
    assert Onset(2, ramp_length=3).compute_weights(index) * 3 == pytest.approx([0, 0, 1, 2, 3, 3])
    assert Onset(time_constant=2).compute_weights(index) == pytest.approx(
        1 - np.exp(-(index + 1) / 2)
    )


def test_prior_probabilities_sum_by_kind_of_onset(build_averaged):
    space = build_averaged("A" * 5 + "B" * 10).space
    for kind, expected in {"immediate": 0.8, "gradual": 0.1, "delayed": 0.1}.items():
        is_kind = [onset.kind == kind for onset in space.onsets]
        assert space.onset_probabilities[is_kind].sum() == pytest.approx(expected)
    assert space.term_set_probabilities.sum() == pytest.approx(1)


def test_delay_leaves_two_sessions_of_a_short_phase(build_averaged):
    assert max(onset.delay for onset in build_averaged("AAAAABBB").space.onsets) == 1


def test_effects_are_those_of_the_fitted_curve(build_averaged):
    model = build_averaged("A" * 5 + "B" * 9)

    @given(st.sampled_from(ONSETS), st.floats(-9, 9), st.floats(-1, 1))
    def check_effects(onset, level, slope):
        effects = derive_effects(model, [3.0, 0.2, level, slope], onset)
        curve = (level + slope * np.arange(9)) * onset.compute_weights(np.arange(9.0))
        expected = {"level_change": curve[0], "mid_effect": curve[4], "mean_effect": curve.mean()}
        assert {name: effects[name] for name in expected} == pytest.approx(expected, abs=1e-9)

    check_effects()


def test_phase_changes_of_a_behaviour_that_does_not_reverse(build_averaged):
    model = build_averaged("AAAABBBBAAAABBBB")
    effects = derive_effects(model, [10, 0, 30, 0, 30, -30], Onset())
    assert [effects[f"phase_change:{n}"] for n in (1, 2, 3)] == pytest.approx([30, 0, 0])


def test_later_treatment_starts_from_the_level_of_the_one_before(build_averaged):
    model = build_averaged("AAAABBBBBCCCCC")
    effects = derive_effects(model, [10, 0, 4, 0, 9, 0], Onset(delay=2))
    assert (effects["level_change"], effects["level_change:C"]) == pytest.approx((0, 4))
    assert effects["mean_effect:C"] == pytest.approx((2 * 4 + 3 * 9) / 5)


@pytest.mark.parametrize(("follow_up", "expected"), [(None, 5.0), (1, 2.0), (6, 12.0)])
@pytest.mark.parametrize("name", ["heterogeneous", "averaged-two-level"])
def test_between_case_smd_uses_the_mean_effect_or_the_follow_up(series, name, follow_up, expected):
    study = read_study(series(Ana="AAABBBB", Ben="AAAABBBB", Cy="AAAAABBBB"))
    model = build_model(study, ModelSpec(name, follow_up=follow_up))
    nodes = {node: np.ones((*shape, 1, 1)) for node, shape in model.node_shapes.items()}
    nodes["theta"][:, 0, 0] = [0, 0, 2, 2]
    nodes["tau"][0], nodes["sigma"][:], nodes["rho"][:] = 3, 4, 0
    assert derive_parameters(model, nodes)["between_case_smd"].item() == pytest.approx(expected / 5)


def test_averaged_model_has_no_published_variant():
    with pytest.raises(InputError, match="as_published"):
        ModelSpec("averaged", as_published=True)


def test_baseline_trend_is_no_effect_after_a_baseline_of_one_session(build_averaged):
    effects = derive_effects(build_averaged("ABBBBBBB"), [3.0, 2.0, 5.0, 0.0], Onset())
    assert (effects["mean_effect"], effects["level_change"]) == pytest.approx((5, 5))


def test_untreated_case_is_left_out_of_the_average_onset_and_sd_ratio(series):
    model = build_model(read_study(series(Ana="AAAABBBB", Ben="AAAAAAAA")), ModelSpec("averaged"))
    nodes = {name: np.full((*shape, 1, 1), 0.5) for name, shape in model.node_shapes.items()}
    nodes["onset_index"][:, 0, 0], nodes["sigma_ratio"][:, 0, 0, 0] = [1, 2], [3, 9]
    parameters = derive_parameters(model, nodes)
    assert (parameters["onset_immediate"].item(), parameters["sigma_ratio"].item()) == (1, 3)
