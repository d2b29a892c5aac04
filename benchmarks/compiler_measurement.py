"""The measurement that the compiler's benchmarks share: effective draws per CPU second."""

import argparse
import csv
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from bridge.validation.bugs_examples import build_example_run, find_model
from bridge.validation.bugs_runs import SEED, ExampleRun, Row

from bridge.arrays import DrawsByNode, FloatArray
from bridge.bugs.job import ModelJob, prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.diagnostics import compute_ess_bulk, compute_mcse_mean, compute_r_hat
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chain import Chain
from bridge.engines.jags.program import Program
from bridge.engines.native.compiler.chains import CompiledChains
from bridge.errors import EngineError
from bridge.posterior.draws import flatten_nodes

CHAIN_COUNT = 4
TARGET_ESS = 400
MAX_R_HAT = 1.01
MIN_RELIABLE_ESS = 50
_MIN_SECONDS = 0.1
_MAX_STORED_VALUES = 2_000_000
_MAX_START_COUNT = 16


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its finished children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@dataclass(frozen=True)
class Measurement:
    """Each element's draws, of shape (chains, samples), and the CPU seconds spent on them."""

    draws: dict[str, FloatArray]
    seconds: float
    setup_seconds: float
    kernels: str = ""

    @cached_property
    def values(self) -> FloatArray:
        return np.array(list(self.draws.values()))

    @cached_property
    def ess(self) -> float:
        return float(np.nanmin(compute_ess_bulk(self.values)))

    @cached_property
    def r_hat(self) -> float:
        return float(np.nanmax(compute_r_hat(self.values)))

    @property
    def ess_per_second(self) -> float:
        return self.ess / self.seconds

    @property
    def is_converged(self) -> bool:
        return self.ess >= TARGET_ESS and self.r_hat <= MAX_R_HAT

    def select_draws(self, chain_count: int | None = None, count: int | None = None) -> Measurement:
        """Return the first `count` draws of the first chains, with their share of `seconds`."""
        values = self.values[:, :chain_count, :count]
        seconds = self.seconds * values.size / self.values.size
        return replace(self, draws=dict(zip(self.draws, values, strict=True)), seconds=seconds)


def measure_sampler(
    sample: Callable[[int], Measurement], count: int, max_seconds: float
) -> Measurement:
    """Repeat `sample` with a larger `count` until one run converges or reaches `max_seconds`."""
    while True:
        result = sample(count)
        if result.is_converged and result.seconds >= _MIN_SECONDS:
            return result
        limit = min(max_seconds / result.seconds, _MAX_STORED_VALUES / result.values.size)
        if limit < 1.5:
            return result
        growth = max(2, 2 * TARGET_ESS / result.ess, 1.5 * _MIN_SECONDS / result.seconds)
        count = int(count * (limit if 2 * growth > limit else growth))


def _select_elements(job: ModelJob, nodes: DrawsByNode) -> dict[str, FloatArray]:
    for name, mask in job.monitors.masks.items():
        if mask is not None:
            nodes[name][~mask.reshape(nodes[name].shape[:-2])] = np.nan
    return flatten_nodes(nodes)


def start_native_chains(job: ModelJob, burn_in: int = 200) -> CompiledChains:
    """Set up the chains as `run` does, but in one thread."""
    disperser = job.create_disperser(SEED)
    starts = [job.generate_starts(index, SEED, disperser) for index in range(CHAIN_COUNT)]
    config = SamplerConfig(SEED, CHAIN_COUNT, burn_in=burn_in)
    return CompiledChains(job.native_graph, starts, job.monitor_names, config, thread_count=1)


def measure_native(job: ModelJob, max_seconds: float, chain_count: int) -> Measurement:
    """Measure the first `chain_count` chains. Set-up covers all, up to the end of the burn-in."""
    start_seconds = get_cpu_seconds()
    chains = start_native_chains(job)
    chains.draw_samples(1)  # Compiles the monitors.
    setup_seconds = get_cpu_seconds() - start_seconds

    def sample(count: int) -> Measurement:
        start_seconds = get_cpu_seconds()
        nodes = chains.draw_samples(count)
        seconds = get_cpu_seconds() - start_seconds
        draws, kernels = _select_elements(job, nodes), "; ".join(chains.kernels)
        return Measurement(draws, seconds, setup_seconds, kernels).select_draws(chain_count)

    return measure_sampler(sample, 200, max_seconds)


def _start_jags_chain(job: ModelJob, modules: tuple[str, ...]) -> tuple[Chain, float]:
    """Return a chain from the first start that JAGS accepts, and its seconds per iteration."""
    for start in [*islice(job.generate_starts(0, SEED), _MAX_START_COUNT), {}]:
        program = Program(**job.build_program_arguments([start]))
        try:
            chain = Chain(replace(program, modules=program.modules + modules), 0, SEED, int)
            start_seconds = get_cpu_seconds()
            chain._run_iterations(10)  # The public methods would end the adaptation.
            return chain, (get_cpu_seconds() - start_seconds) / 10
        except EngineError as error:
            message = str(error)
    raise EngineError(message)


def measure_jags(job: ModelJob, max_seconds: float, modules: tuple[str, ...]) -> Measurement:
    """Measure one chain, after a warm-up of 200 to 2,000 iterations."""
    start_seconds = get_cpu_seconds()
    chain, iteration_seconds = _start_jags_chain(job, modules)
    count = int(np.clip(max_seconds / 4 / iteration_seconds, 100, 1000))
    chain.run_warmup(count, count)
    setup_seconds = get_cpu_seconds() - start_seconds

    def sample(count: int) -> Measurement:
        start_seconds = get_cpu_seconds()
        nodes = chain.draw_samples(count, 1)
        seconds = get_cpu_seconds() - start_seconds
        return Measurement(_select_elements(job, nodes), seconds, setup_seconds)

    return measure_sampler(sample, count, max_seconds)


def compute_max_score(first: Measurement, second: Measurement) -> float:
    """Return the largest difference between the two runs' means, in its standard errors."""
    pair = [np.array([each.draws[name] for name in first.draws]) for each in (first, second)]
    differences = np.subtract(*(values.mean(axis=(1, 2)) for values in pair))
    return float(np.nanmax(abs(differences) / np.hypot(*map(compute_mcse_mean, pair))))


def compare_with_jags(job: ModelJob, max_seconds: float) -> Row:
    """Measure one long chain of the native engine, of JAGS and of JAGS with glm."""
    results, errors = {"native": measure_native(job, max_seconds, 1)}, []
    for engine, modules in {"jags": (), "glm": ("glm",)}.items():
        try:
            results[engine] = measure_jags(job, max_seconds, modules)
        except EngineError as error:
            errors.append(f"{engine}: {' '.join(str(error).split())}")
    row = {f"{name}_ess_per_second": each.ess_per_second for name, each in results.items()}
    row |= {f"{name}_ess": each.ess for name, each in results.items()}
    native, is_low = results.pop("native"), False
    if best := max(results.values(), key=lambda each: each.ess_per_second, default=None):
        row["ratio"] = native.ess_per_second / best.ess_per_second
        row["max_score"] = compute_max_score(native, best)
        is_low = min(native.ess, best.ess) < MIN_RELIABLE_ESS
    return format_numbers(row | {"native_setup_seconds": native.setup_seconds}) | {
        "flag": "low ESS" * is_low,
        "kernels": native.kernels,
        "detail": "; ".join(errors),
    }


def format_numbers(numbers: dict[str, float]) -> Row:
    return {name: f"{float(f'{value:.4g}'):.10g}" for name, value in numbers.items()}


def print_ratios(label: str, rows: list[Row]) -> None:
    if ratios := {row["name"]: float(row["ratio"]) for row in rows if row.get("ratio")}:
        slowest = min(ratios, key=ratios.__getitem__)
        print(
            f"{label}: {len(ratios)} models, geometric mean {geometric_mean(ratios.values()):.1f}, "
            f"minimum {ratios[slowest]:.2f} ({slowest})"
        )


def read_rows(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


class ResultTable:
    """Rows by name, saved to `path` as they are measured. `rerun_names` restricts the run."""

    def __init__(self, path: Path, rerun_names: list[str] | None) -> None:
        self._path, self._rerun_names = path, rerun_names
        self.rows = {row["name"]: row for row in read_rows(path)} if path.exists() else {}

    def is_pending(self, name: str) -> bool:
        return name in self._rerun_names if self._rerun_names else name not in self.rows

    def save_row(self, name: str, row: Row) -> None:
        self.rows[name] = {"name": name, **row}
        print(name, *(f"{key}={value:.60}" for key, value in row.items() if value), flush=True)
        columns = dict.fromkeys(key for each in self.rows.values() for key in each)
        with self._path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(columns), lineterminator="\n")
            writer.writeheader()
            writer.writerows(self.rows.values())


def build_parser(description: str | None, max_seconds: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="a CSV file to write, or to resume")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rerun only these rows")
    parser.add_argument(
        "--seconds", type=float, default=max_seconds, help="the limit on one run's sampling"
    )
    return parser


def add_example_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("examples", type=Path)
    parser.add_argument("--models", type=Path, help="the directory of model files")


def iterate_examples(options: argparse.Namespace) -> Iterator[tuple[str, ExampleRun]]:
    for example in read_rows(options.examples / "index.csv"):
        model = find_model(example, options.examples, options.models or options.examples)
        name = example["example"]
        yield name, build_example_run(example, options.examples / name, model)


def prepare_example(run: ExampleRun) -> ModelJob:
    file = read_model(run.model)
    inputs = load_inputs(file, run.data, run.inits)
    return prepare_job(file, inputs, run.monitors, with_deviance=False)


def load_native_kernels() -> None:
    """Load the cached kernels, so that the first model's set-up time does not include them."""
    file = read_model("model { y ~ dpois(exp(x)); x ~ dnorm(0, 1) }")
    start_native_chains(prepare_job(file, load_inputs(file, {"y": 1}))).draw_samples(1)
