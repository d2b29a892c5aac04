import numpy as np

from bridge.posterior.draws import Draws
from bridge.results.run import Run


def test_repr_shows_verdict_and_escapes_names():
    values = np.random.default_rng(1).normal(size=(1, 2, 50))
    run = Run.from_draws(Draws(("a[<b>]",), values))
    assert "Not converged" in run._repr_html_()
    assert "<b>" not in run._repr_html_()
    assert "Not converged" in repr(run)


def test_large_run_has_short_repr_and_headline_of_varying_nodes():
    values = np.random.default_rng(1).normal(size=(500, 2, 20))
    values[0] = 1
    run = Run.from_draws(Draws(tuple(f"x[{i}]" for i in range(1, 501)), values))
    assert run.headline == run.draws.names[1:51]
    assert len(repr(run).splitlines()) < 70
