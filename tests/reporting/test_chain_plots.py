import numpy as np
import pytest

from bridge.posterior.draws import Draws
from bridge.reporting.chain_plots import build_density_plot, select_plotted_names
from bridge.results.run import Run


def test_density_of_uniform_draws_is_flat():
    plot = build_density_plot(np.random.default_rng(0).uniform(size=(4, 2500)))
    curve = plot.curves.mean(axis=0)
    assert curve / curve.mean() == pytest.approx(1, abs=0.15)


def test_integer_draws_are_counted_not_smoothed():
    plot = build_density_plot(np.array([[0.0, 0, 0, 1] * 50]))
    assert plot.curves[0].tolist() == [0, 150, 150, 50, 50, 0]


def test_select_plotted_names_includes_worst_mixing_parameter():
    values = np.random.default_rng(0).normal(size=(100, 4, 500))
    values[0], values[97, 0] = 1, values[97, 0] + 5
    names = select_plotted_names(Run.from_draws(Draws(tuple(f"x{k}" for k in range(100)), values)))
    assert names[0] == "x1"
    assert "x97" in names
    assert len(names) == 12
