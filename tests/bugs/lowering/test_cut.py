import pytest

import bridge
from bridge.errors import InputError

PRIOR = "hits ~ dbin(hit, 10) hit ~ dbeta(1, 1)"
ELEMENTWISE = """for (i in 1:2) { m[i] ~ dnorm(0, 1) y[i] ~ dnorm(c[i], 1) }
                 c[1] <- m[1]
                 c[2] <- cut(m[2])"""


def test_cut_above_prediction_is_identity(sample_draws, assert_mean_close):
    body = f"{PRIOR} frozen <- cut(hit) tomorrow ~ dbin(frozen, 20)"
    draws = sample_draws(body, {"hits": 7}, dialect=None, samples=2000)
    assert_mean_close(draws["hit"], 8 / 12)
    assert_mean_close(draws["tomorrow"], 20 * 8 / 12)


def test_cut_is_checked_per_element(sample_draws, assert_mean_close, build_job):
    assert_mean_close(sample_draws(ELEMENTWISE, {"y": [2, None]}, samples=2000)["m[1]"], 1)
    with pytest.raises(InputError, match="line 4: cut cannot be run"):
        build_job(ELEMENTWISE, {"y": [None, 2]})


def test_cut_of_data_is_identity(sample_draws, assert_mean_close):
    body = "c <- cut(x) y ~ dnorm(m, c) m ~ dnorm(0, 1)"
    assert_mean_close(sample_draws(body, {"x": 3, "y": 2}, samples=2000)["m"], 1.5)


@pytest.mark.parametrize(
    "descendants",
    [
        "y ~ dnorm(frozen, 1)",
        "z ~ dnorm(frozen, 1) w <- 2 * z y ~ dnorm(w, 1)",
        "z ~ dnorm(frozen, 1)C(2, )",
        "z ~ dnorm(0, 1)I(frozen, )",
        "z ~ dloglik(frozen)",
        "m[1] <- 0 m[2] <- frozen z ~ dbern(0.5) k <- z + 1 y ~ dnorm(m[k], 1)",
        "z ~ dbern(frozen) k <- z + 1 y ~ dnorm(v[k], 1)",
        "s <- sqrt(y) s ~ dnorm(frozen, 1)",
    ],
)
def test_cut_above_likelihood_term_is_rejected(build_job, descendants):
    with pytest.raises(InputError, match=r"line 3: cut cannot be run in JAGS: .*cut\(hit\)"):
        build_job(f"{PRIOR}\nfrozen <- cut(hit)\n{descendants}", {"hits": 7, "y": 1, "v": [1, 2]})


def test_cut_is_rejected_when_dependencies_exceed_size_limit(build_job):
    body = """m ~ dnorm(0, 1)
              for (i in 1:5000) { c[i] <- cut(m) y[i] ~ dnorm(sum(c[]), 1) }"""
    with pytest.raises(InputError, match="line 3: cut cannot be run"):
        build_job(body, {"y": [1] * 5000})


def test_translating_cut_needs_data_only_above_distribution():
    assert "frozen <- hit" in bridge.translate(f"model {{ {PRIOR} frozen <- cut(hit) n <- k }}")
    with pytest.raises(InputError, match="data="):
        bridge.translate(f"model {{ {PRIOR} frozen <- cut(hit) y ~ dnorm(frozen, k) }}")
