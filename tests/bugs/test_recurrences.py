from itertools import accumulate

import numpy as np
import pytest
from scipy.signal import lfilter

from bridge.bugs.analysis.graph import build_graph
from bridge.bugs.syntax.parser import parse_model

STEP_COUNT = 8000
NOISE = np.random.default_rng(1).normal(size=STEP_COUNT)
AUTOREGRESSION = lfilter([1], [1, -0.9], NOISE)


def fold_constants(body, step_count=STEP_COUNT, **data):
    data = {"n": [step_count], "x": NOISE, **data}
    arrays = {name: np.asarray(value, float) for name, value in data.items()}
    return build_graph(parse_model(f"model {{ {body} }}"), arrays)


@pytest.mark.parametrize(
    "body",
    [
        "s[1] <- x[1] for (t in 2:n) { s[t] <- 0.9 * s[t - 1] + x[t] }",
        "for (t in 2:n) { s[t] <- m[t] + x[t] m[t] <- 0.9 * s[t - 1] } s[1] <- x[1]",
        "r[n] <- x[1] for (t in 1:(n - 1)) { r[t] <- 0.9 * r[t + 1] + x[n + 1 - t] }"
        "for (t in 1:n) { s[t] <- r[n + 1 - t] }",
        "c[1] <- x[1] s[1] <- x[1] for (t in 2:n) { c[t] <- c[t - 1] + x[t] d[t] <- c[t] - c[t - 1]"
        " s[t] <- 0.9 * s[t - 1] + d[t] }",
    ],
)
def test_long_recurrence_matches_linear_filter(body):
    assert fold_constants(body).values["s"] == pytest.approx(AUTOREGRESSION, abs=1e-9)


def test_vector_recurrence_matches_matrix_power():
    transition = np.array([[0.999, 0.001], [0.002, 0.998]])
    body = """p[1, 1] <- 1 p[1, 2] <- 0
              for (t in 2:n) { for (k in 1:2) { q[t, k] <- inprod(p[t - 1, ], P[, k]) }
                               p[t, 1:2] <- q[t, 1:2] * 1 }"""
    actual = fold_constants(body, 500, P=transition).values["p"][-1]
    assert actual == pytest.approx(np.linalg.matrix_power(transition, 499)[0])


def test_long_recurrence_can_set_loop_ranges():
    sizes = np.arange(STEP_COUNT) % 3 + 1
    body = """stop[1] <- 0 for (g in 1:n) { stop[g + 1] <- stop[g] + size[g]
              for (i in (stop[g] + 1):stop[g + 1]) { group[i] <- g } }"""
    values = fold_constants(body, size=sizes).values
    assert values["stop"].tolist() == list(accumulate(sizes, initial=0))
    assert np.array_equal(values["group"], np.repeat(np.arange(STEP_COUNT) + 1, sizes))


def test_recurrence_is_unknown_after_unknown_input():
    noise = np.where(np.arange(STEP_COUNT) == 7000, np.nan, NOISE)
    body = "s[1] <- x[1] for (t in 2:n) { s[t] <- 0.9 * s[t - 1] + x[t] }"
    values = fold_constants(body, x=noise).values["s"]
    assert values[:7000] == pytest.approx(AUTOREGRESSION[:7000]) and np.isnan(values[7000:]).all()


def test_long_stochastic_recurrence_starts_in_few_evaluations(build_job, monkeypatch):
    from bridge.bugs.analysis import evaluate

    calls, evaluate_vector = [], evaluate.evaluate_vector
    monkeypatch.setattr(
        evaluate, "evaluate_vector", lambda *args: calls.append(1) or evaluate_vector(*args)
    )
    body = """s[1] ~ dnorm(0, 1) for (t in 2:n) { s[t] ~ dnorm(m[t], 1) m[t] <- b * s[t - 1] }
              b ~ dunif(-1, 1) for (t in 1:n) { y[t] ~ dnorm(s[t], 1) }"""
    job = build_job(body, {"n": STEP_COUNT, "y": NOISE})
    assert abs(next(job.generate_starts(0, seed=1))["b"]) < 1
    assert len(calls) < 100
