"""Expected values come from R's posterior package. tests/r compares the MPSRF with coda's."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from bridge.diagnostics import (
    apply_blockwise,
    compute_block_ess_mean,
    compute_block_ess_quantile,
    compute_ess_bulk,
    compute_mcse_mean,
    compute_mpsrf,
    compute_r_hat,
)
from bridge.posterior.draws import Draws
from bridge.posterior.summary import SUMMARY_COLUMNS, compute_statistics, summarise_draws
from bridge.r.diagnostics import summarise_with_package
from bridge.r.installation import require_r_home
from bridge.r.session import open_r_session

pytestmark = pytest.mark.filterwarnings("error", "ignore:R. The ESS has been capped")


@pytest.fixture(scope="module")
def r_session():
    with open_r_session() as session:
        yield session


def sample_ar1(rng, rho, shape):
    return lfilter([1], [1, -rho], rng.normal(size=shape))


def build_edge_case_draws(seed, chain_count, draw_count):
    rng, shape = np.random.default_rng(seed), (chain_count, draw_count)
    return Draws.from_mapping(
        {
            "independent": rng.normal(size=shape),
            "slow": sample_ar1(rng, 0.97, shape),
            "antithetic": sample_ar1(rng, -0.8, shape),
            "walk": rng.normal(size=shape).cumsum(axis=1),
            "cauchy": rng.standard_cauchy(size=shape),
            "counts": rng.poisson(3, size=shape).astype(float),
            "rounded": sample_ar1(rng, 0.6, shape).round(1),
            "offset": rng.normal(size=shape) + np.arange(chain_count)[:, None],
            "far from zero": 1e6 + rng.normal(size=shape),
            "constant": np.full(shape, 0.1),
        }
    )


@pytest.mark.parametrize(
    ("chain_count", "draw_count"),
    [(4, 1000), (3, 501), (1, 300), (2, 71), (4, 13), (4, 10), (2, 7), (3, 4)],
)
def test_summary_equals_r_posterior(r_session, chain_count, draw_count):
    draws = build_edge_case_draws(draw_count, chain_count, draw_count)
    expected = summarise_with_package("posterior", draws, r_session)
    np.testing.assert_allclose(
        summarise_draws(draws), expected[list(SUMMARY_COLUMNS)], rtol=1e-8, atol=1e-13
    )


def test_quantile_ess_equals_r_posterior(tmp_path):
    values, probabilities = build_edge_case_draws(1, 4, 401).values, (0.025, 0.5, 0.9)
    values.tofile(tmp_path / "draws")
    script = """
        x <- array(readBin("draws", "double", 1e6), c(401, 4, 10))
        for (p in c(0.025, 0.5, 0.9))
          cat(sprintf("%.17g", apply(x, 3, posterior::ess_quantile, probs = p)), "")
    """
    rscript = require_r_home() / "bin" / "Rscript"
    output = subprocess.check_output([rscript, "-e", script], cwd=tmp_path, text=True)
    expected = np.array(output.replace("NA", "nan").split(), dtype=float).reshape(3, 10)
    actual = apply_blockwise(
        lambda block: np.array([compute_block_ess_quantile(block, p) for p in probabilities]),
        values,
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize("rho", [0, 0.5, 0.95])
def test_ess_of_ar1_matches_closed_form(rho):
    draws = sample_ar1(np.random.default_rng(2), rho, (20, 4, 5000))
    actual = apply_blockwise(compute_block_ess_mean, draws).mean()
    assert actual == pytest.approx(20_000 * (1 - rho) / (1 + rho), rel=0.1)


def test_array_functions_match_summary_for_any_leading_shape():
    values = build_edge_case_draws(3, 4, 4001).values
    statistics = compute_statistics(values)
    functions = {"ess_bulk": compute_ess_bulk, "r_hat": compute_r_hat, "mcse": compute_mcse_mean}
    for column, function in functions.items():
        actual = function(values.reshape(2, 5, 4, -1))
        np.testing.assert_allclose(actual, statistics[column].reshape(2, 5), rtol=1e-12)
        assert function(values[1]) == pytest.approx(statistics[column][1], rel=1e-12)


@given(st.integers(0, 1000), st.integers(-900, 900))
def test_statistics_are_scale_equivariant(seed, exponent):
    values, scale = build_edge_case_draws(seed, 2, 60).values, 2.0**exponent
    before, after = compute_statistics(values), compute_statistics(values * scale)
    for column in SUMMARY_COLUMNS:
        factor = 1 if column in ("ess_bulk", "ess_tail", "r_hat") else scale
        np.testing.assert_allclose(after[column] / factor, before[column], rtol=1e-12)


def test_nan_draw_affects_only_its_row():
    values = np.random.default_rng(4).normal(size=(3, 2, 100))
    clean = compute_statistics(values)
    values[1, 0, 5] = np.nan
    for column, actual in compute_statistics(values).items():
        assert np.isnan(actual[1])
        np.testing.assert_array_equal(actual[::2], clean[column][::2])


def test_summary_of_no_parameters_is_empty():
    assert summarise_draws(Draws((), np.empty((0, 4, 100)))).shape == (0, len(SUMMARY_COLUMNS))


def test_sampling_imports_no_heavy_library():
    code = (
        "import sys, bridge.results.chain_extension;"
        "print({'pandas', 'scipy.stats', 'xarray', 'h5py'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def sample_offset_chains(seed, parameter_count=3):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(parameter_count, 4, 200)) + 0.3 * rng.normal(
        size=(parameter_count, 4, 1)
    )


def test_mpsrf_of_one_parameter_matches_formula():
    (x,) = draws = sample_offset_chains(1, parameter_count=1)
    ratio = x.mean(axis=1).var(ddof=1) / x.var(axis=1, ddof=1).mean()
    assert compute_mpsrf(draws) == pytest.approx(np.sqrt(199 / 200 + 2 * ratio), rel=1e-12)


@given(st.integers(0, 1000))
def test_mpsrf_ignores_constant_and_collinear_parameters(seed):
    a, b, c = draws = sample_offset_chains(seed)
    redundant = [a, np.full_like(a, 0.1), b * 1e-30, 1e4 + 3 * a - b, c * 1e200, c]
    assert compute_mpsrf(redundant) == pytest.approx(compute_mpsrf(draws), rel=1e-8)


def test_mpsrf_is_nan_for_one_chain_or_constants():
    assert np.isnan(compute_mpsrf(sample_offset_chains(1)[:, :1]))
    assert np.isnan(compute_mpsrf(np.ones((2, 4, 10))))
    assert np.isnan(compute_mpsrf(np.ones((0, 4, 10))))


def test_mpsrf_is_infinite_for_stuck_difference():
    a = sample_offset_chains(2)[0]
    assert compute_mpsrf([a, a + np.arange(4)[:, None]]) == np.inf


def test_mpsrf_does_not_modify_draws():
    draws = sample_offset_chains(3)
    compute_mpsrf(draws)
    np.testing.assert_array_equal(draws, sample_offset_chains(3))
