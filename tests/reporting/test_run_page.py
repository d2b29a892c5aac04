from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bridge.engines.jags.program import Program
from bridge.posterior.draws import Draws
from bridge.reporting.run_page import render_diagnosis_page, render_run_page
from bridge.results.run import Run


def make_run(values):
    return Run.from_draws(Draws(tuple(f"x[{k + 1}]" for k in range(len(values))), values))


def sample_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_run_page_shows_dic_rewrites_and_code(parse_page):
    program = Program("model { y <- a<b }", {}, (), ())
    run = replace(
        make_run(sample_normal(3, 4, 1000)), program=program, record={"schedule": {"seed": 77}}
    )
    parts = {"deviance": {"DIC": 1021.37}, "rewrites": ["I(,) is T(,)"], "notes": ["<b> unused"]}
    text = parse_page(render_run_page(run, title="rats", facts={"Model": "rats.bug"}, **parts)).text
    expected = (
        "Converged",
        "1,021.4",
        "I(,) is T(,)",
        "<b> unused",
        "y <- a<b",
        "rats.bug",
        "seed: 77",
    )
    assert [part for part in expected if part not in text] == []


def test_page_of_5000_nodes_is_small_and_plots_unconverged_node(parse_page):
    values = sample_normal(5000, 2, 40)
    values[4320, 0] += 50
    html = render_diagnosis_page(make_run(values), title="large")
    page = parse_page(html)
    assert len(html) < 600_000
    assert "4,700 more rows are not shown" in page.text
    assert "x[4321]" in page.figures[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        np.ones((2, 4, 50)),
        sample_normal(2, 1, 50),
        sample_normal(2, 3, 4),
        sample_normal(2, 20, 50),
        1e-200 * sample_normal(1, 2, 50),
        1e150 * sample_normal(1, 2, 50),
        1e16 + 2 * (sample_normal(1, 2, 50) > 0),
        1.0 * (sample_normal(1, 2, 3000) > 3.3),
        np.arange(2.0)[None, :, None] * np.ones((1, 2, 50)),
        np.where(sample_normal(2, 2, 50) > 2, np.inf, 1.0),
        np.where(sample_normal(2, 2, 50) > 2, np.nan, sample_normal(2, 2, 50)),
    ],
    ids=[
        "constant",
        "one-chain",
        "short",
        "many-chains",
        "tiny",
        "huge",
        "coarse",
        "rare",
        "stuck",
        "infinite",
        "missing",
    ],
)
def test_page_renders_for_degenerate_draws(parse_page, values):
    page = parse_page(render_diagnosis_page(make_run(values), title="degenerate"))
    assert "x[1]" in page.text
    assert "nan" not in page.text.split()


@given(
    arrays(
        float, st.tuples(st.just(1), st.integers(1, 3), st.integers(1, 12)), elements=st.floats()
    ),
    st.sampled_from([0, 1, 1e15]),
)
def test_page_renders_for_arbitrary_draws(parse_page, values, origin):
    with np.errstate(all="ignore"):
        assert (
            "x[1]" in parse_page(render_diagnosis_page(make_run(values + origin), title="any")).text
        )
