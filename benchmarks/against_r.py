"""scedbridge against rjags on the same draws, and the cost of transferring draws to R.

    python benchmarks/against_r.py [sampling|handover] [--iterations N ...]

Times are wall-clock, so run it on an idle machine; the ratios are for two cores.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import numpy as np

from bridge.posterior.draws import Draws
from bridge.r.diagnostics import compute_coda_tables
from bridge.r.embedded import build_mcmc_list
from bridge.r.installation import require_r_home
from bridge.r.session import open_r_session

DRAW_COUNT = 2500


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def time_process(label: str, *command: object, expected_output: str) -> float:
    before = os.times()
    process = subprocess.run(
        [str(argument) for argument in command], capture_output=True, text=True
    )
    after = os.times()
    if expected_output not in process.stdout:
        raise SystemExit(f"{label} failed:\n{process.stdout}{process.stderr}")
    wall, cpu = after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4])
    print(f"  {label:52}{wall:7.1f} s ({cpu:.1f} CPU s)")
    return wall


def benchmark_sampling(iterations: int) -> None:
    """Half of the iterations are burn-in, and the rest are thinned to 2,500 draws a chain."""
    data = files("bridge.examples") / "simulated_reading.csv"
    thin = max(1, iterations // (2 * DRAW_COUNT))
    options = {"burn_in": iterations // 2, "samples": DRAW_COUNT, "thin": thin, "seed": 1}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    script = f"import sys, bridge; print(bridge.fit(sys.argv[1], **{options}).summary)"
    print(f"heterogeneous, 4 cases, 4 chains of {iterations:,} iterations")
    with tempfile.TemporaryDirectory() as directory:
        out = Path(directory, "run")
        command = time_process(
            "scedbridge fit, with coda, refits, report and files",
            *(sys.executable, "-m", "bridge", "fit", data, *flags, "--out", out),
            expected_output="level_change",
        )
        function = time_process(
            "bridge.fit in a script, with coda",
            *(sys.executable, "-c", script, data),
            expected_output="level_change",
        )
        rjags = time_process(
            "Rscript reproduce.R, draws checked to be identical",
            *(require_r_home() / "bin" / "Rscript", out / "reproduce.R"),
            expected_output="identical",
        )
    print(f"  times as fast as rjags: command {rjags / command:.2f}, script {rjags / function:.2f}")


def benchmark_transfer() -> None:
    values = np.random.default_rng(1).normal(size=(50, 4, 100_000))
    draws = Draws(tuple(f"x[{i}]" for i in range(1, 51)), values)
    with open_r_session("coda") as session:
        session.call("load_package", "base")
        transfer_time = time_call(lambda: session.call("length", draws))
        tables = []
        coda = time_call(lambda: tables.append(compute_coda_tables(draws, session))) - transfer_time
    if len(tables[0].tables) != 6:
        raise SystemExit(" ".join(tables[0].notes))
    build_mcmc_list(draws.select(["x[1]"]))
    conversion_time = time_call(lambda: build_mcmc_list(draws))
    print("4 x 100,000 x 50 draws")
    print(f"  {'coda, six diagnostics':52}{coda:7.1f} s")
    for label, seconds in (
        ("sent to the R process", transfer_time),
        ("converted to a live mcmc.list", conversion_time),
    ):
        print(f"  {label:52}{seconds:7.2f} s, {seconds / coda:.1%} of that")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=["sampling", "handover"])
    parser.add_argument("--iterations", type=int, nargs="+", default=[30_000, 100_000])
    arguments = parser.parse_args()
    if arguments.part != "handover":
        for length in arguments.iterations:
            benchmark_sampling(length)
    if arguments.part != "sampling":
        benchmark_transfer()
