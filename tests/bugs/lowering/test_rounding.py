"""The expected values are those that OpenBUGS 3.2.3 gives."""

import math

import pytest

from bridge.errors import InputError

DATA = {"v": [30, 10, 20, 50, 40], "n": 5}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for (i in 1:n/2) { x[i] <- i }", [1, 2]),
        ("for (i in 1:n/2*2) { x[i] <- i }", [1, 2, 3, 4]),
        ("for (i in n/2:n*2/3) { x[i - 1] <- i }", [2, 3]),
        ("for (i in (0 - n)/2:-1) { x[i + 4] <- i }", [-3, -2, -1]),
        ("for (i in 1:4) { x[i] <- v[i/2*2 + 1] }", [30, 20, 20, 40]),
        ("for (i in 1:3) { x[i] <- v[(i - 4)/2 + 3] }", [30, 10, 10]),
        ("for (i in 1:2) { x[(2*i + 1)/2] <- sum(v[n/2:4]) / i }", [80, 40]),
        ("for (i in 1:3) { for (j in 1:i/3) { x[j] <- i } } x[2] <- n / 2", [3, 2.5]),
    ],
)
def test_index_divisions_are_floored(sample_draws, body, expected):
    draws = sample_draws(body, DATA, monitors=["x"], samples=4)
    assert [value[0, 0] for value in draws.values()] == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("z ~ dunif(1, 3) x <- v[z]", 20),
        ("z ~ dbern(0.5) k <- pow(z + 1, 2) x <- v[k]", 40),
        ("z ~ dbern(0.5) k <- 1 + 1.7 * z j <- k x <- v[j]", 20),
    ],
)
def test_unknown_subscripts_are_truncated(sample_draws, assert_mean_close, body, expected):
    assert_mean_close(sample_draws(body, DATA, monitors=["x"], samples=1000)["x"], expected)


def test_logfact_of_unknown_drops_fraction(sample_draws):
    draws = sample_draws("z ~ dunif(3, 3.9) x <- logfact(z)", monitors=["x"], samples=4)
    assert draws["x"] == pytest.approx(math.log(6))


@pytest.mark.parametrize(
    "expression",
    ["v[(n + 1)/2]", "v[2 * z + 1]", "v[X[1, 1] + z]", "logfact(n + z)", "equals(u, 0.5)"],
)
def test_exact_arithmetic_is_not_rewritten(build_job, expression):
    body = f"z ~ dbern(0.5) u ~ dunif(0, 1) x <- {expression}"
    assert build_job(body, DATA | {"X": [[1, 0.5]]}, dialect=None).translation.rewrites == ()


@pytest.mark.parametrize("expression", ["v[n/2*2]", "logfact(u)", "equals(1.0E-7, 0)"])
def test_semantic_difference_requires_dialect(build_job, expression):
    with pytest.raises(InputError, match="dialect"):
        build_job(f"u ~ dunif(0, 1) x <- {expression}", DATA, dialect=None)
