"""Time every command and its Python function on a small, a usual and a tenfold input.

    ./run python benchmarks/interfaces.py [NAME ...]

Prints Markdown. Times are wall-clock, so run it on an idle machine. The inputs are drawn afresh
from --seed. Memory is the peak over the command and all its child processes together.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import bridge
from bridge.simulation.generators.general import general

type Call = tuple[str, list[str], dict[str, Any]]

COMMAND = [sys.executable, "-m", "bridge"]
CASE_COUNTS = {"small": 1, "usual": 4, "tenfold": 40}
REPEATED_CALL_SCRIPT = """import time; start_time = time.perf_counter()
import bridge
log = open("seconds.txt", "w", buffering=1)
for out in ("first", "second"):
    bridge.{0}(*{1!r}, **{2!r}, **({{}} if "{0}" == "translate" else {{"out": "{3}-" + out}}))
    print(time.perf_counter() - start_time, file=log); start_time = time.perf_counter()
"""
REGRESSION = """model {
  for (i in 1:N) { y[i] ~ dnorm(a[g[i]], tau) }
  for (j in 1:G) { a[j] ~ dnorm(mu, tau.a) }
  mu ~ dflat(); tau ~ dgamma(0.001, 0.001); tau.a ~ dgamma(0.001, 0.001)
}"""
ANALYSIS = """
set.seed(1); g <- rep(seq_len({0}), each = 10); y <- rnorm({0})[g] + rnorm(length(g))
data <- list(N = length(y), G = {0}, g = g, y = y)
code <- textConnection(sub("dflat()", "dnorm(0, 1e-6)", readLines("model.txt"), fixed = TRUE))
model <- rjags::jags.model(code, data, n.chains = 3, quiet = TRUE)
draws <- rjags::coda.samples(model, c("mu", "tau"), 2000)
"""
RJAGS = """
library(rjags); load.module("glm")
read <- function(file) { e <- new.env(); sys.source(file, e); as.list(e, all.names = TRUE) }
model <- jags.model("model.jags", read("data.R"), lapply(sprintf("inits%d.R", 1:4), read), 4)
update(model, 1000)
n <- as.integer(commandArgs(TRUE))
draws <- coda.samples(model, c("theta", "tau", "beta", "sigma", "rho"), n)
print(summary(draws))
shown <- draws[, grep("^(theta|tau)", varnames(draws))]
pdf("plots.pdf"); plot(shown); autocorr.plot(shown); gelman.plot(shown); dev.off()
"""


def write_study(name: str, cases: int, rng: np.random.Generator) -> str:
    truth = {"effect": 2, "rho": 0.3, "sd_intercept": 1, "sd_effect": 0.5, "sigma_ratio": 2}
    study, _ = general(rng, baseline=8, treatment=12, cases=cases, stagger=cases <= 8, **truth)
    study.table.to_csv(name, index=False)
    return name


def build_calls(size: str, rng: np.random.Generator) -> dict[str, Callable[[], Call]]:
    """Return each command's function, arguments and options, with its input files written."""
    n = CASE_COUNTS[size]
    study = write_study(f"{size}.csv", n, rng)
    Path("model.txt").write_text(REGRESSION)
    group = np.repeat(np.arange(1, 10 * n + 1), 10)
    y = rng.normal(size=10 * n)[group - 1] + rng.normal(size=len(group))
    vectors = f"g=c({','.join(map(str, group))}), y=c({','.join(map(str, y))})"
    Path("data.txt").write_text(f"list(N={len(y)}, G={10 * n}, {vectors})")
    Path("study.toml").write_text(
        f"seed = 1\nreplications = {50 * n}\nmodels = ['sa', 'si', 'ns', 'io']\n"
        "[factors]\nrho = [0.0, 0.5]\n[constants]\nbaseline = 7\ntreatment = 9\neffect = 1.0"
    )

    Path("published.csv").write_text(
        "rho,model,parameter,measure,published\n0.5,ns,level_change,coverage,0.94\n"
    )
    Path("analysis.R").write_text(ANALYSIS.format(10 * n))

    def write_clusters() -> str:
        paths = [write_study(f"cluster-{k}.csv", 4, rng) for k in range(3 + n)]
        tables = [pd.read_csv(path).assign(site=k) for k, path in enumerate(paths)]
        table = pd.concat(tables)
        table["case"] = table["site"].astype(str) + "-" + table["case"].astype(str)
        table.to_csv(path := f"{size}-clusters.csv", index=False)
        return path

    def save_fit(seed: int) -> str:
        if not Path(directory := f"{size}-run{seed}").exists():
            bridge.fit(study, engine="native", seed=seed, out=directory)
        return directory

    design = {"baseline": 7, "treatment": 9, "effect": 1.5, "replications": 100 * n}
    return {
        "fit": lambda: ("fit", [study], {"seed": 1}),
        "fit-native": lambda: ("fit", [study], {"seed": 1, "engine": "native"}),
        "fit-cluster": lambda: ("fit", [write_clusters()], {"seed": 1, "cluster": "site"}),
        "run-native": lambda: (
            "run",
            ["model.txt"],
            {"data": "data.txt", "seed": 1, "engine": "native"},
        ),
        "run-script": lambda: ("run_script", ["analysis.R"], {}),
        "report": lambda: ("report", [save_fit(1)], {}),
        "report-docx": lambda: ("report", [save_fit(1)], {"format": "docx"}),
        "randomization-test": lambda: ("randomization_test", [study], {"min_phase_length": 3}),
        "replicate-study": lambda: ("replicate", ["study.toml"], {"published": "published.csv"}),
        "run": lambda: ("run", ["model.txt"], {"data": "data.txt", "seed": 1}),
        "translate": lambda: ("translate", ["model.txt"], {"data": "data.txt"}),
        "diagnose": lambda: ("diagnose", [save_fit(1)], {}),
        "diff": lambda: ("diff", [save_fit(1), save_fit(2)], {}),
        "effects": lambda: ("effects", [study], {}),
        "simulate": lambda: ("simulate", ["study.toml"], {}),
        "plan": lambda: ("plan", [], design),
        "replicate": lambda: ("replicate", ["baek2020"], {"replications": n + 1, "cross_check": 0}),
    }


def measure_process(
    command: list[Any], exit_statuses: tuple[int, ...] = (0, 1), **options: Any
) -> tuple[float, float]:
    """Return wall seconds and peak megabytes."""
    start_time, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
        while process.returncode is None:
            with suppress(psutil.Error):
                processes = [
                    parent := psutil.Process(process.pid),
                    *parent.children(recursive=True),
                ]
                peak = max(peak, sum(member.memory_info().rss for member in processes))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
        elapsed = time.perf_counter() - start_time
        log.seek(0)
        if "Traceback" in (output := log.read()) or process.returncode not in exit_statuses:
            raise SystemExit(f"{command} failed:\n{output}")
    return elapsed, peak / 1e6


def time_call(label: str, size: str, call: Call) -> None:
    function, arguments, options = call
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    if function != "translate":
        flags.append(f"--out={label}-{size}-command")
    command = [*COMMAND, function.replace("_", "-"), *arguments, *flags]
    seconds, megabytes = measure_process(command)
    script = REPEATED_CALL_SCRIPT.format(*call, f"{label}-{size}")
    measure_process([sys.executable, "-c", script], exit_statuses=(0,))
    cold, warm = map(float, Path("seconds.txt").read_text().split())
    print(
        f"| {label} | {size} | {seconds:.1f} | {megabytes:.0f} | {cold:.1f} | {warm:.2f} |",
        flush=True,
    )


def benchmark_start_up(rng: np.random.Generator) -> None:
    print(f"\n--help: {measure_process([*COMMAND, '--help'])[0]:.2f} s")
    seconds, _ = measure_process([*COMMAND, "fit", "--no"], exit_statuses=(2,))
    print(f"An unknown option: {seconds:.2f} s")
    print(f"doctor: {measure_process([*COMMAND, 'doctor'])[0]:.1f} s")
    uncached = os.environ | {"NUMBA_CACHE_DIR": str(Path("numba").resolve())}
    Path("cold.txt").write_text("model { x ~ dt(0, 1, 4) }")
    for name, path in {"fit": write_study("cold.csv", 4, rng), "run": "cold.txt"}.items():
        seconds, _ = measure_process([*COMMAND, name, path, "--engine=native"], env=uncached)
        print(f"A first native {name}, which compiles: {seconds:.1f} s")


def benchmark_against_rjags(rng: np.random.Generator) -> None:
    """Time rjags on the same model, with a short burn-in and the length for the same ESS."""
    study = write_study("eight.csv", 8, rng)
    bridge.fit(study, engine="native", seed=1)
    native_time, _ = measure_process(
        [*COMMAND, "fit", study, "--engine=native", "--seed=1", "--out=eight"]
    )
    ess = bridge.load("eight").convergence.min_ess
    pilot = bridge.fit(study, engine="jags", seed=1, thin=1, samples=10_000, burn_in=1000)
    iterations = round(10_000 * ess / pilot.convergence.min_ess)
    Path("eight/plain.R").write_text(RJAGS)
    rjags_time, _ = measure_process(
        ["Rscript", "plain.R", iterations], exit_statuses=(0,), cwd="eight"
    )
    print(
        f"\nEight cases to an ESS of {ess:,.0f}: native fit with its report {native_time:.1f} s; "
        f"rjags, 4 x {iterations:,} iterations and coda's plots, {rjags_time:.1f} s; "
        f"ratio {native_time / rjags_time:.2f}"
    )


def fill_numba_cache() -> None:
    """Compile every sampler, which `benchmark_start_up` times on its own."""
    rng = np.random.default_rng(0)
    for case_count in 1, 3:
        bridge.fit(write_study("warm.csv", case_count, rng), engine="native", out=f"{case_count}")
    bridge.run("model { x ~ dt(0, 1, 4)  y ~ dnorm(x, 1) }", {"y": 1}, engine="native")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="commands, start-up or rjags; by default all")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--size", choices=CASE_COUNTS, help="by default all")
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print("| Command | Input | Whole command, s | Peak MB | Python, first call | Second call |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        fill_numba_cache()
        for size in [arguments.size] if arguments.size else CASE_COUNTS:
            for label, call in build_calls(size, rng).items():
                if label in (arguments.names or [label]):
                    time_call(label, size, call())
        for label, benchmark in {
            "start-up": benchmark_start_up,
            "rjags": benchmark_against_rjags,
        }.items():
            if label in (arguments.names or [label]):
                benchmark(rng)


if __name__ == "__main__":
    main()
