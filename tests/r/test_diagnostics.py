import subprocess

import numpy as np
import pytest
from scipy.signal import lfilter

from bridge.diagnostics import compute_mpsrf
from bridge.posterior.coda_tables import CODA_DIAGNOSTIC_TITLES
from bridge.posterior.draws import Draws
from bridge.r.diagnostics import compute_coda_tables
from bridge.r.installation import require_r_home
from bridge.r.session import open_r_session

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def r_session():
    with open_r_session("coda") as session:
        yield session


def sample_ar1(parameter_count, chain_count=2, draw_count=1000):
    return lfilter(
        [1],
        [1, -0.5],
        np.random.default_rng(1).normal(size=(parameter_count, chain_count, draw_count)),
    )


def test_coda_tables_equal_plain_r(r_session, tmp_path):
    draws = Draws(("a", "b[Zoë]"), 5 + sample_ar1(2, 3, 4000), start=1002, thin=2)
    draws.values.tofile(tmp_path / "draws")
    script = """
        library(coda); x <- array(readBin("draws", "double", 1e6), c(4000, 3, 2))
        x <- mcmc.list(lapply(1:3, function(i) mcmc(x[, i, ], start = 1002, thin = 2)))
        g <- gelman.diag(x, autoburnin = FALSE)
        cat(sprintf("%.17g", c(g$mpsrf, g$psrf[2, 2], effectiveSize(x)[2],
          heidel.diag(x)[[3]][2, 3], geweke.diag(x)[[3]]$z[2],
          raftery.diag(x)[[3]]$resmatrix[2, 2], HPDinterval(x)[[3]][2, 1])))
    """
    command = [require_r_home() / "bin" / "Rscript", "-e", script]
    expected = np.array(subprocess.check_output(command, cwd=tmp_path).split(), dtype=float)
    coda = compute_coda_tables(draws, r_session)
    cells = {"gelman.diag": "Upper C.I.", "effectiveSize": "effectiveSize", "heidel.diag": "pvalue"}
    cells |= {"geweke.diag": "z", "raftery.diag": "N", "HPDinterval": "lower"}
    actual = [coda.mpsrf, *(coda[function][column].iloc[-1] for function, column in cells.items())]
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
    assert (list(coda.tables), coda.notes) == (list(CODA_DIAGNOSTIC_TITLES), ())
    assert list(coda["geweke.diag"].iloc[-1][:2]) == ["b[Zoë]", 3]
    assert compute_mpsrf(draws.values) == pytest.approx(expected[0], rel=1e-12)


def test_degenerate_nodes_affect_only_their_rows(r_session):
    a, b, c = sample_ar1(3)
    c[1] = 0.5
    draws = Draws.from_mapping({"a": a, "b": b, "sum": a + b, "fixed": 0 * a, "stuck": c})
    coda = compute_coda_tables(draws, r_session)
    assert coda.mpsrf == pytest.approx(compute_mpsrf(draws.values), rel=1e-10)
    assert list(coda["geweke.diag"]["parameter"]) == ["a", "a", "b", "b", "sum", "sum", "stuck"]
    notes = " ".join(coda.notes)
    assert "could not be had for fixed and stuck (chain 2): the draws are constant" in notes
    assert "leaves out sum and fixed" in notes


@pytest.mark.parametrize(
    ("shape", "note"),
    [
        ((2, 1, 1000), "gelman.diag could not be had: it needs at least two chains."),
        ((1, 2, 1000), "it needs two parameters"),
        ((2, 2, 4), "raftery.diag could not be had: it needs at least 937 draws per chain."),
        ((60, 2, 20), "coda was run on the first 50 of 60 nodes."),
    ],
)
def test_unavailable_statistic_gives_note_and_other_tables(r_session, shape, note):
    coda = compute_coda_tables(
        Draws(tuple(f"x[{i}]" for i in range(shape[0])), sample_ar1(*shape)), r_session
    )
    assert note in " ".join(coda.notes)
    assert len(coda["HPDinterval"]) == min(shape[0], 50) * shape[1]


def test_tables_are_invariant_to_scale_and_iteration_labels(r_session):
    (x,) = sample_ar1(1)
    coda = compute_coda_tables(
        Draws.from_mapping({"x": x, "tiny": x * 1e-12}, start=1_000_010, thin=10), r_session
    )
    ess, lower = coda["effectiveSize"]["effectiveSize"], coda["HPDinterval"]["lower"]
    assert ess[1] == pytest.approx(ess[0])
    assert lower[2] * 1e12 == pytest.approx(lower[0])
    assert len(coda["geweke.diag"]) == 4
