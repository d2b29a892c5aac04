"""Embedded R cannot be stopped again, so these checks run in one process of their own."""

import subprocess
import sys

SCRIPT = """
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bridge
from bridge.posterior.draws import Draws
from bridge.results.run import Run

signal.signal(signal.SIGINT, handler := lambda *_: None)
values = np.random.default_rng(1).normal(size=(3, 2, 50))
run = Run.from_draws(Draws(("b[1,2]", "sigma[Zoë]", 'stop("ran")'), values, start=1005, thin=5))
mcmc_list = run.to_r()
assert signal.getsignal(signal.SIGINT) is handler

from rpy2.robjects import r

assert list(r("coda::is.mcmc.list")(mcmc_list)) == [True]
assert tuple(r("coda::varnames")(mcmc_list)) == run.draws.names
assert list(r("function(x) coda::mcpar(x[[2]])")(mcmc_list)) == [1005, 1250, 5]
assert r("function(x) x[[2]][7, 3]")(mcmc_list)[0] == values[2, 1, 6]

round_trip = ThreadPoolExecutor(1).submit(bridge.from_r, mcmc_list).result().draws
assert (round_trip.names, round_trip.start, round_trip.thin) == (run.draws.names, 1005, 5)
assert (round_trip.values == values).all()

single = bridge.load(r("coda::mcmc(c(3L, 1L, NA, 2L), start = 11)")).draws
assert (single.names, single.start) == (("var1",), 11)
np.testing.assert_array_equal(single.values, [[[3, 1, np.nan, 2]]])

for form in ("array", "df", "list", "matrix"):
    converted = bridge.from_r(r(f"posterior::as_draws_{form}")(mcmc_list)).draws
    assert converted.names == run.draws.names
    np.testing.assert_array_equal(converted.values, values)

add_weights = r("function(x) posterior::weight_draws(posterior::as_draws(x), 1:100)")
for invalid, cause in (
    (r("data.frame(a = 1)"), "posterior::as_draws_array"),
    (add_weights(mcmc_list), "weighted"),
    (r("coda::mcmc(cbind(a = 1:5, a = 1:5))"), "two nodes called a"),
    (values, "not an R mcmc.list"),
):
    with pytest.raises(bridge.InputError, match=cause):
        bridge.from_r(invalid)
"""


def test_draws_round_trip_through_live_mcmc_list():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
