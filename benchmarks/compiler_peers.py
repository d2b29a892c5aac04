"""Measure the native compiler against Stan, NIMBLE and JAGS on eight classic examples.

    python benchmarks/compiler_peers.py EXAMPLES --models MODELS --peers PREFIX --cache DIRECTORY \\
        --out benchmarks/compiler_peers.csv

PREFIX is a conda environment with cmdstan and r-nimble. Rows are named EXAMPLE/ENGINE.
benchmarks/compiler.md has the method.
"""

import argparse
import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from bridge.validation.bugs_runs import SEED, ExampleRun, Row
from compiler_measurement import (
    CHAIN_COUNT,
    TARGET_ESS,
    Measurement,
    ResultTable,
    add_example_arguments,
    build_parser,
    compute_max_score,
    format_numbers,
    get_cpu_seconds,
    iterate_examples,
    load_native_kernels,
    measure_native,
    measure_sampler,
    prepare_example,
    print_ratios,
)

import bridge
from bridge.arrays import FloatArray
from bridge.bugs.job import ModelJob, prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.io.r_dump_writer import format_assignments
from bridge.parameter_keys import split_element

STAN_DIRECTORY = Path(__file__).resolve().with_name("stan")
R_SCRIPT = Path(__file__).resolve().with_suffix(".R")
ENGINES = ("native", "stan", "nimble", "rjags", "rjags-glm", "native-command", "jags-command")
_FIRST_COUNT = 1000


def build_peer_command(options: argparse.Namespace, *arguments: str | Path) -> list[str | Path]:
    return ["micromamba", "run", "--prefix", options.peers.resolve(), *arguments]


def compile_stan_program(name: str, options: argparse.Namespace) -> tuple[Path, float]:
    """Return the executable and the CPU seconds that compiling took, both cached by the source."""
    source = STAN_DIRECTORY / f"{name}.stan"
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:8]
    executable = options.cache.resolve() / f"{name}_{digest}"
    if not (record := executable.with_suffix(".seconds")).exists():
        options.cache.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, executable.with_suffix(".stan"))
        make = ["make", "-C", options.peers.resolve() / "bin/cmdstan", "STANCFLAGS=--O1"]
        command = build_peer_command(options, *make, executable)
        start_seconds = get_cpu_seconds()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        record.write_text(str(get_cpu_seconds() - start_seconds))
    return executable, float(record.read_text())


def _to_stan_value(array: FloatArray) -> object:
    values = array.astype(int) if (array == array.round()).all() else array
    return values.item() if values.size == 1 else values.tolist()


def measure_stan(
    name: str, job: ModelJob, elements: list[str], directory: Path, options: argparse.Namespace
) -> Measurement:
    executable, compile_seconds = compile_stan_program(name, options)
    data = {key.replace(".", "_"): _to_stan_value(x) for key, x in job.translation.data.items()}
    (directory / "data.json").write_text(json.dumps(data))
    columns = [re.sub(r"[\[,]", ".", each.replace(".", "_")).rstrip("]") for each in elements]

    def sample(count: int) -> Measurement:
        chains, seconds, setup_seconds = [], 0.0, compile_seconds
        for index in range(CHAIN_COUNT):
            arguments = f"sample num_samples={count} id={index + 1} random seed={SEED}"
            command = [executable, *arguments.split(), "data", "file=data.json"]
            start_seconds = get_cpu_seconds()
            output = subprocess.run(
                command, cwd=directory, check=True, capture_output=True, text=True
            ).stdout
            total = get_cpu_seconds() - start_seconds
            # Stan reports wall time, which only apportions the CPU time.
            warmup, sampling = map(float, re.findall(r"(\S+) seconds \([WS]", output))
            seconds += total * sampling / (warmup + sampling)
            setup_seconds += total * warmup / (warmup + sampling)
            chains.append(pd.read_csv(directory / "output.csv", comment="#", usecols=columns))
        values = np.array([chain[columns] for chain in chains]).transpose(2, 0, 1)
        return Measurement(dict(zip(elements, values, strict=True)), seconds, setup_seconds)

    return measure_sampler(sample, _FIRST_COUNT, options.seconds)


def translate_for_nimble(job: ModelJob) -> tuple[str, dict[str, FloatArray]]:
    """Return the JAGS model block in NIMBLE's syntax, and the data with the data block's values."""
    code = re.split(r"^model ", job.translation.code, flags=re.MULTILINE)[1]
    code = re.sub(r"~ (.*) T\((.*)\)$", r"~ T(\1, \2)", code, flags=re.MULTILINE)
    file = read_model(job.translation.code)
    graph = prepare_job(file, load_inputs(file, job.translation.data), dialect="jags").graph
    names = {each.target.name for each in file.model.relations if each.in_data_block}
    data = {**job.translation.data, **{name: graph.values[name] for name in names}}
    # The graph does not evaluate the index vectors that a translation of censoring adds.
    for name, text in re.findall(r"(\S+) <- c\(([^)]*)\)", job.translation.code):
        data[name] = np.array(text.split(","), float)
    return code.replace("ddirich", "ddirch"), data


def measure_in_r(
    engine: str, job: ModelJob, directory: Path, options: argparse.Namespace
) -> Measurement:
    command: list[str | Path] = ["Rscript", R_SCRIPT, engine, str(CHAIN_COUNT), *job.monitor_names]
    code, data = job.translation.code, job.translation.data
    if engine == "nimble":
        command, (code, data) = build_peer_command(options, *command), translate_for_nimble(job)
    (directory / "model.txt").write_text(code)
    (directory / "data.R").write_text(format_assignments(data))
    (directory / "inits.R").write_text(format_assignments(next(job.generate_starts(0, SEED))))
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=directory, stdin=pipe, stdout=pipe, text=True) as process:

        def sample(count: int) -> Measurement:
            assert process.stdin and process.stdout
            print(count, file=process.stdin, flush=True)
            line = next(line for line in process.stdout if line.startswith("result\t"))
            _, setup_seconds, seconds, *names = line.split()
            values = np.fromfile(directory / "draws.bin").reshape(CHAIN_COUNT, len(names), count)
            draws = dict(zip(names, values.swapaxes(0, 1), strict=True))
            return Measurement(draws, float(seconds), float(setup_seconds))

        return measure_sampler(sample, _FIRST_COUNT, options.seconds)


def measure_command(engine: str, run: ExampleRun, directory: Path) -> Measurement:
    """Time the whole of `scedbridge run`, with its default lengths, diagnostics and report."""
    command = [sys.executable, "-m", "bridge", "run", str(run.model), f"--engine={engine}"]
    command += [f"--data={path}" for path in run.data] + [f"--inits={path}" for path in run.inits]
    command += [f"--monitor={name}" for name in run.monitors]
    start_seconds = get_cpu_seconds()
    subprocess.run([*command, f"--seed={SEED}", f"--out={directory / 'run'}"], capture_output=True)
    seconds, draws = get_cpu_seconds() - start_seconds, bridge.load(directory / "run").draws
    names = [name for name in draws.names if split_element(name)[0] in run.monitors]
    return Measurement({name: draws[name] for name in names}, seconds, 0)


def compute_convergence_seconds(result: Measurement) -> float:
    """Return the time of the shortest converged prefix, or else project it from the ESS."""
    for count in np.geomspace(100, result.values.shape[-1], 20).round().astype(int):
        if (prefix := result.select_draws(count=count)).is_converged:
            return result.setup_seconds + prefix.seconds
    return result.setup_seconds + result.seconds * max(1, TARGET_ESS / result.ess)


def measure_engine(
    name: str, engine: str, run: ExampleRun, native: Measurement, options: argparse.Namespace
) -> Row:
    """Return the row of `engine`, whose posterior means are compared with those of `native`."""
    job = prepare_example(run)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if is_command := engine.endswith("-command"):
            result = measure_command(engine.removesuffix("-command"), run, directory)
        elif engine == "stan":
            result = measure_stan(name, job, list(native.draws), directory, options)
        else:
            result = native if engine == "native" else measure_in_r(engine, job, directory, options)
    numbers = {"ess": result.ess, "r_hat": result.r_hat}
    if is_command:
        numbers["total_seconds"] = result.seconds
    else:
        numbers |= {"ess_per_second": result.ess_per_second, "setup_seconds": result.setup_seconds}
        numbers["total_seconds"] = compute_convergence_seconds(result)
    numbers["max_score"] = compute_max_score(native, result)
    return format_numbers(numbers) | {"flag": "" if result.is_converged else "not converged"}


def print_summary(table: ResultTable) -> None:
    frame = pd.DataFrame(table.rows.values(), columns=["name", "ess_per_second", "total_seconds"])
    frame.index = pd.MultiIndex.from_tuples(tuple(name.split("/")) for name in frame["name"])
    rates, totals = (
        pd.to_numeric(frame[column]).unstack().reindex(columns=ENGINES)
        for column in ("ess_per_second", "total_seconds")
    )
    print(f"ESS per second\n{rates.dropna(axis=1, how='all')}\nSeconds to convergence\n{totals}")
    print(f"Geometric mean\n{np.exp(np.log(totals).mean()).round(1).to_string()}")
    ratios = (rates["native"] / rates[["stan", "nimble"]].max(axis=1)).dropna()
    rows = [{"name": str(name), "ratio": str(ratio)} for name, ratio in ratios.items()]
    print_ratios("native over the better of Stan and NIMBLE", rows)


def main() -> None:
    parser = build_parser(__doc__, max_seconds=10)
    add_example_arguments(parser)
    parser.add_argument("--peers", type=Path, required=True, metavar="PREFIX")
    parser.add_argument("--cache", type=Path, required=True, help="for Stan's executables")
    options = parser.parse_args()
    table = ResultTable(options.out, options.only)
    load_native_kernels()
    for name, example in iterate_examples(options):
        engines = [engine for engine in ENGINES if table.is_pending(f"{name}/{engine}")]
        if engines and (STAN_DIRECTORY / f"{name}.stan").exists():
            # Some examples' other inits are extreme, and would leave a peer's chain stuck.
            run = replace(example, inits=example.inits[:1])
            native = measure_native(prepare_example(run), options.seconds, CHAIN_COUNT)
            for engine in engines:
                row = measure_engine(name, engine, run, native, options)
                table.save_row(f"{name}/{engine}", row)
    print_summary(table)


if __name__ == "__main__":
    main()
