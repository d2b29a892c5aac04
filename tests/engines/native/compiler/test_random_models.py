"""The compiler against JAGS, on small random models."""

import numpy as np
import pytest
from bridge.validation.compiler_against_jags import (
    MAX_SCORE,
    compute_scores,
    generate_model,
    sample_engines,
)

# These once led a slice step to a point where the log density was rounding error.
REGRESSION_SEEDS = [110, 150, 151]


@pytest.mark.parametrize("seed", [*range(12), *REGRESSION_SEEDS])
def test_posterior_matches_jags(seed):
    scores = compute_scores(*sample_engines(generate_model(seed), seed, 1000))
    assert np.nanmax(list(scores.values())) < MAX_SCORE, scores


def test_comparison_detects_a_shift_of_a_third_of_an_sd():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 2, 1000))
    assert compute_scores({"x": first}, {"x": second})["x"] < MAX_SCORE
    assert compute_scores({"x": first + 1 / 3}, {"x": second})["x"] > MAX_SCORE
