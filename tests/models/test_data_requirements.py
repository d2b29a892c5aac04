import pytest

from bridge import InputError, read_study
from bridge.models.data_requirements import check_data_requirements
from bridge.models.spec import ModelSpec


def check_frame(frame, name, **options):
    check_data_requirements(read_study(frame), ModelSpec(name, **options))


@pytest.mark.parametrize(
    ("cases", "model", "message"),
    [
        ({"Ana": "AAAAAB"}, "sa", "'Ana' has too few points.*one in the phase 'B'.*model='io'"),
        ({"Ana": "AABBB"}, "si", "'Ana' has too few points for the model si: 5, where it takes 6"),
        ({"Ana": "AAAABBBB"}, "homogeneous", "only 'Ana'"),
        ({"Ana": "ABBBBB", "Ben": "ABBBB"}, "homogeneous", "one at a time in the phase 'A'"),
    ],
)
def test_insufficient_data_error_names_the_case(series, cases, model, message):
    with pytest.raises(InputError, match=message):
        check_frame(series(**cases), model)


def test_constant_case_is_rejected_unless_sigma_is_pooled(series):
    frame = series(Ana="AAAABBBB", Ben="AAAAABBB", Cy="AAABBBBB")
    frame.loc[frame.case == "Ben", "outcome"] = [0] * 5 + [7] * 3
    with pytest.raises(InputError, match="'Ben' is constant within each phase.*homogeneous"):
        check_frame(frame, "heterogeneous")
    check_frame(frame, "homogeneous")
    with pytest.raises(InputError, match="constant"):
        check_frame(frame.assign(outcome=3), "homogeneous")


@pytest.mark.parametrize(
    ("transform", "message", "prior"),
    [
        (lambda y: y + 50, "a mean of", {"mu_intercept": "uniform(0, 200)"}),
        (lambda y: y + [30, -30] * 4, "a residual SD of", {"sigma": "uniform(0, 200)"}),
    ],
)
def test_data_outside_published_prior_are_rejected_until_it_is_overridden(
    series, transform, message, prior
):
    frame = series(Ana="AAAABBBB")
    frame["outcome"] = transform(frame.outcome)
    with pytest.raises(InputError, match=f"'Ana' has .*{message}"):
        check_frame(frame, "io", as_published=True)
    check_frame(frame, "io", as_published=True, priors=prior)


def test_published_models_reject_reversal(series):
    with pytest.raises(InputError, match="one baseline and then one treatment"):
        check_frame(series(Ana="AAABBBAAABBB"), "sa", as_published=True)


def test_binomial_rejects_more_successes_than_trials(series):
    frame = series(Ana="AAAABBBB").assign(outcome=[1, 2, 1, 3, 9, 11, 8, 9], n=10)
    with pytest.raises(InputError, match="11 successes in 10 trials at session 6"):
        check_data_requirements(read_study(frame, trials="n"), ModelSpec("io", family="binomial"))
