import itertools

import numpy as np
import pandas as pd
import pytest

from bridge.simulation.measures import compute_eta_squared

# R 4.5: d <- expand.grid(a = 1:3, b = 1:2, c = 1:4); d$y <- sin(1:24) + d$a * d$b / 3 + d$c / 2
# s <- summary(aov(y ~ (factor(a) + factor(b) + factor(c))^2, d))[[1]][["Sum Sq"]]; s / sum(s)
# and the same for d[-c(2, 9, 17), ].
R_FULL_GRID = [
    0.1984076927,
    0.1576450207,
    0.4985858374,
    0.0766370082,
    0.0000406027,
    0.0014228568,
    0.0672609814,
]
R_INCOMPLETE_GRID = [
    0.2082925543,
    0.1895833569,
    0.4785724923,
    0.0548195034,
    0.0006540811,
    0.0042805127,
    0.0637974994,
]


@pytest.fixture
def grid():
    table = pd.DataFrame(itertools.product(range(1, 5), (1, 2), (1, 2, 3)), columns=["c", "b", "a"])
    table["y"] = np.sin(np.arange(1, 25)) + table["a"] * table["b"] / 3 + table["c"] / 2
    return table.assign(incomplete=table["y"].drop([1, 8, 16]), constant=0.1, single=1)


def test_eta_squared_equals_r_aov_with_and_without_missing_cells(grid):
    shares = compute_eta_squared(grid[["y", "incomplete"]], grid[["a", "b", "single", "c"]])
    assert list(shares.index) == ["a", "b", "c", "a:b", "a:c", "b:c", "residual"]
    assert shares["y"].tolist() == pytest.approx(R_FULL_GRID, abs=1e-9)
    assert shares["incomplete"].tolist() == pytest.approx(R_INCOMPLETE_GRID, abs=1e-9)


def test_eta_squared_is_nan_for_constant_response(grid):
    assert compute_eta_squared(grid[["constant"]], grid[["a", "b"]]).isna().all(axis=None)
