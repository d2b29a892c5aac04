import numpy as np
import pytest

from bridge.errors import InputError

NA = np.nan
BODY = """for (i in 1:2) { y[i] ~ dnorm(m, t) } m <- a[2] a[1] <- 0 a[2] ~ dnorm(0, 1.0E-6)
          t ~ dgamma(0.001, 0.001) p ~ dunif(0, 0.01)"""


def generate_first_starts(job, chains=4, seed=1):
    return [next(job.generate_starts(chain, seed)) for chain in range(chains)]


def test_inits_of_observed_logical_or_undefined_nodes_are_ignored_with_note(build_job):
    job = build_job(BODY, {"y": [1, NA]}, {"y": [5, 6], "m": 1, "a": [0, 3], "other": 1, "t": 2})
    (start,) = generate_first_starts(job, 1)
    np.testing.assert_array_equal([*start["y"], *start["a"], *start["t"]], [NA, 6, NA, 3, 2])
    assert "part of y, m, part of a and other" in job.notes[0]


def test_generated_starts_are_distinct_feasible_and_reproducible(build_job):
    job = build_job(BODY, {"y": [1, 2]}, {"a": [NA, 50]})
    starts = generate_first_starts(job)
    assert starts[0]["a"][1] == 50
    for name in "atp":
        assert len({start[name][-1] for start in starts}) == 4
    assert all(0 < s["p"] < 0.01 and 0.1 < s["t"] < 10 and 30 < s["a"][1] < 70 for s in starts)
    assert (
        starts[3]["t"]
        == generate_first_starts(job)[3]["t"]
        != generate_first_starts(job, seed=2)[3]["t"]
    )


def test_starts_shrink_until_linear_predictor_does_not_overflow(sample_draws):
    draws = sample_draws("y ~ dbin(p, 10) logit(p) <- b * 5000 b ~ dnorm(0, 1.0E-6)", {"y": 5})
    assert draws["p"].mean() == pytest.approx(0.5, abs=0.02)


def test_latent_states_start_with_positive_likelihood(sample_draws):
    body = "z ~ dbern(0.1) y ~ dbern(z * 0.5) N ~ dpois(1) k ~ dbin(0.5, N)"
    draws = sample_draws(body, {"y": 1, "k": 12}, samples=50)
    assert draws["z"].min() == 1 and draws["N"].min() >= 12


@pytest.mark.parametrize(
    ("inits", "message"),
    [
        ({"t": -1}, "t is -1.*nothing below 0.*line 3"),
        ({"a": [[1, 2], [3, 4]]}, "a has the size 2 x 2, but in the model it has 2"),
    ],
)
def test_invalid_inits_raise_input_error(build_job, inits, message):
    with pytest.raises(InputError, match=message):
        build_job(BODY, {"y": [1, 2]}, inits)


@pytest.mark.parametrize(
    "likelihood",
    [
        "y[i] ~ dcat(p[i, ])  p[i, 1] <- step(-z[i])  p[i, 3] <- step(z[i] - limits[2])"
        "  p[i, 2] <- 1 - p[i, 1] - p[i, 3]",
        "k[i] ~ dinterval(z[i], limits[])",
    ],
)
def test_latent_values_start_within_their_observed_categories(build_job, likelihood):
    categories = np.arange(60) % 3
    job = build_job(
        f"for (i in 1:60) {{ z[i] ~ dnorm(m, 1)  {likelihood} }}  m ~ dnorm(0, 0.01)",
        {"y": categories + 1, "k": categories, "limits": [0, 0.7]},
    )
    for start in generate_first_starts(job):
        np.testing.assert_array_equal(np.digitize(start["z"], [0, 0.7]), categories)
