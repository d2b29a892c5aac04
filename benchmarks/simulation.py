"""Time simulate and plan as whole commands, with the peak memory of all their processes.

python benchmarks/simulation.py [workers] [overhead] [storage] [plan] [python] [r]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np
import psutil

STUDY = str(files("bridge.validation") / "natesan2021" / "study.toml")
FUNCTION_STUDY = """
seed = 1
generator = "{file}:generate"
factors.size = [10, 20]
models = [{{ function = "{file}:estimate" }}]
"""
QUICK_PYTHON = """
def generate(rng, size):
    return {"y": rng.normal(1, 1, size)}, {"mu": 1}

def estimate(data):
    mean, margin = data["y"].mean(), 1.96 / len(data["y"]) ** 0.5
    return {"mu": (mean, mean - margin, mean + margin)}
"""
MIXED_R = """
generate <- function(size) {
  data <- expand.grid(session = 1:size, case = 1:4)
  data$treated <- as.numeric(data$session > 2 + data$case)
  data$y <- data$treated + rnorm(4)[data$case] + rnorm(4 * size)
  list(data = data, truth = list(effect = 1))
}
estimate <- function(data) {
  fit <- nlme::lme(y ~ treated, data, ~ 1 | case, nlme::corAR1(form = ~ session | case))
  list(effect = nlme::intervals(fit, which = "fixed")$fixed[2, c(2, 1, 3)])
}
"""


def measure_command(label: str, *arguments: object, is_python: bool = True) -> float:
    """Run a command, or Python's arguments, print its time and memory, and return the wall time."""
    with tempfile.TemporaryDirectory() as directory:
        before, started, peak = psutil.Process().cpu_times(), time.perf_counter(), 0
        command = [*[sys.executable] * is_python, *map(str, arguments)]
        process = psutil.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in processes))
            time.sleep(0.1)
        wall, after = time.perf_counter() - started, psutil.Process().cpu_times()
    if process.returncode not in (0, 1):
        sys.exit(f"{label} failed.")
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    print(f"{label:<42}{wall:8.1f} s{cpu:8.1f} CPU s{peak / 1e6:8.0f} MB", flush=True)
    return wall


def benchmark_workers(replications: int) -> None:
    simulate = "-m", "bridge", "simulate", STUDY, "--replications"
    measure_command("warming up", *simulate, 1, "--workers", 1)
    fits = f"{768 * 4 * replications:,} fits"
    one = measure_command(f"{fits}, one worker", *simulate, replications, "--workers", 1)
    two = measure_command(f"{fits}, two workers", *simulate, replications, "--workers", 2)
    print(f"Two workers are {one / two:.2f} times as fast as one.")


def benchmark_overhead(_: int) -> None:
    """Print the time that a worker spends on a fit outside the sampler and its summary."""
    from bridge.simulation.definition import load_definition
    from bridge.simulation.job import load_job
    from bridge.simulation.task import run_task

    job = load_job(load_definition(STUDY)).serialize(())
    keys = np.array([(c, 1, model) for c in range(0, 768, 3) for model in range(4)])
    run_task(job, keys)
    started = time.process_time()
    fitting = np.mean(run_task(job, keys).fits["seconds"]) * 1e3
    rest = (time.process_time() - started) / len(keys) * 1e3 - fitting
    print(f"A fit takes {fitting:.2f} ms, and the runner adds {rest:.2f} ms.")


def benchmark_storage(_: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        script = Path(__file__).resolve()
        measure_command("store 307,200 fits of 10 parameters", script, "--fill", directory)
        measure_command("resume and summarise them", script, "--resume", directory)


def fill_store(directory: Path) -> None:
    """Store random numbers as the first paper's fits, in tasks of the size that a run makes."""
    from bridge.simulation.cluster import WorkerPool
    from bridge.simulation.definition import load_definition
    from bridge.simulation.runner import run_simulation
    from bridge.simulation.store import (
        CONVERGED,
        ESTIMATE_COLUMNS,
        FitRecord,
        TaskResult,
        open_store,
    )

    record = run_simulation(load_definition(STUDY), directory, WorkerPool(), subset=[]).record
    rng, names = np.random.default_rng(0), [f"p{k}" for k in range(10)]
    keys = np.argwhere(np.ones((100, 768, 4)))[:, [1, 0, 2]] + [0, 1, 0]
    with open_store(directory, record) as store:
        for task in np.array_split(keys, 600):
            values = rng.normal(size=(len(task), len(names), len(ESTIMATE_COLUMNS)))
            records = [FitRecord(CONVERGED, "", names, each) for each in values]
            store.add_result(TaskResult.from_records(task.astype(int), records))


def benchmark_plan(_: int) -> None:
    design = "--baseline", 6, "--treatment", 10, "--effect", 1.5, "--rho", 0.3
    for cases in (1, 4):
        label = f"plan, {cases} case(s), 1,000 replications"
        measure_command(label, "-m", "bridge", "plan", *design, "--cases", cases)


def benchmark_python(_: int) -> None:
    """Print what the whole command adds to each fit of a quick estimator, on one worker."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "quick.py").write_text(QUICK_PYTHON)
        (study := Path(directory, "study.toml")).write_text(FUNCTION_STUDY.format(file="quick.py"))
        simulate = "-m", "bridge", "simulate", study, "--workers", 1, "--replications"
        few = measure_command("2 fits of a quick estimator", *simulate, 1)
        many = measure_command("100,000 fits", *simulate, 50_000)
    print(
        f"A fit takes {many / 100:.3f} ms with start-up and {(many - few) / 100:.3f} ms without, "
        "generator and estimator included."
    )


def benchmark_r(replications: int) -> None:
    """Compare two workers with a plain loop in R over the same generator and estimator."""
    count = 50 * replications
    with tempfile.TemporaryDirectory() as directory:
        (script := Path(directory, "mixed.R")).write_text(MIXED_R)
        (study := Path(directory, "study.toml")).write_text(FUNCTION_STUDY.format(file="mixed.R"))
        loop = f"for (size in c(10, 20)) for (i in 1:{count}) try(estimate(generate(size)$data))"
        rscript = "Rscript", "-e", "source(commandArgs(TRUE))", "-e", loop, script
        plain = measure_command(f"{2 * count:,} nlme fits, a loop in R", *rscript, is_python=False)
        simulate = "-m", "bridge", "simulate", study, "--workers", 2, "--replications"
        fixed = measure_command("2 fits, two workers", *simulate, 1)
        ours = measure_command(f"{2 * count:,} fits, two workers", *simulate, count)
    print(
        f"Two workers take {ours / plain:.2f} of the loop's time, and "
        f"{(ours - fixed) / plain:.2f} without start-up."
    )


def main() -> None:
    functions: tuple[Callable[[int], None], ...]
    functions = benchmark_workers, benchmark_overhead, benchmark_storage, benchmark_plan
    functions += benchmark_python, benchmark_r
    parts = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="default: all")
    parser.add_argument("--replications", type=int, default=40)
    parser.add_argument("--fill", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--resume", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fill:
        fill_store(arguments.fill)
    elif arguments.resume:
        import bridge

        bridge.simulate(STUDY, out=arguments.resume)
    else:
        for name in arguments.parts or parts:
            parts[name](arguments.replications)


if __name__ == "__main__":
    main()
