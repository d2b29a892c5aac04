"""Measure the native compiler on simulated data: at large sizes, and on other kinds of model.

    python benchmarks/compiler_scale.py sizes --out benchmarks/compiler_sizes.csv
    python benchmarks/compiler_scale.py kinds --out benchmarks/compiler_kinds.csv

The rows of `sizes` are named MODEL/SIZE. benchmarks/compiler.md has the method.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from bridge.validation.bugs_runs import SEED, Row
from compiler_measurement import (
    CHAIN_COUNT,
    ResultTable,
    build_parser,
    compare_with_jags,
    format_numbers,
    get_cpu_seconds,
    load_native_kernels,
    print_ratios,
    start_native_chains,
)
from compiler_models import OTHER_KINDS, SCALABLE_MODELS, SimulatedModel

from bridge.bugs.job import ModelJob, prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model

SIZES = {
    10_000: ("logistic", "mixed_model"),
    100_000: tuple(SCALABLE_MODELS),
    1_000_000: ("logistic", "mixed_model"),
}
_ITERATION_COUNT = 20


def prepare_model(model: SimulatedModel) -> ModelJob:
    file = read_model(f"model {{{model.statements}\n}}")
    inputs = load_inputs(file, model.data, model.inits)
    return prepare_job(file, inputs, model.monitors.split(), "jags", with_deviance=False)


def measure_size(name: str, size: int) -> Row:
    """Return the costs of one model. The peak memory is the process's, so use a new one."""
    load_native_kernels()
    model = SCALABLE_MODELS[name](np.random.default_rng(SEED), size)
    times = [get_cpu_seconds()]
    job = prepare_model(model)
    times.append(get_cpu_seconds())
    chains = start_native_chains(job, burn_in=0)
    chains.draw_samples(1)
    times.append(get_cpu_seconds())
    chains.draw_samples(_ITERATION_COUNT)
    front_end, setup, sampling = np.diff([*times, get_cpu_seconds()])
    numbers = {
        "front_end_seconds": front_end,
        "setup_seconds": setup,
        "iteration_milliseconds": 1000 * sampling / (_ITERATION_COUNT * CHAIN_COUNT),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
    }
    return format_numbers(numbers) | {"kernels": "; ".join(chains.kernels)}


def main() -> None:
    parser = build_parser(__doc__, max_seconds=4)
    parser.add_argument("benchmark", choices=("sizes", "kinds"))
    options = parser.parse_args()
    table = ResultTable(options.out, options.only)
    if options.benchmark == "kinds":
        load_native_kernels()
        for name in filter(table.is_pending, OTHER_KINDS):
            job = prepare_model(OTHER_KINDS[name](np.random.default_rng(SEED)))
            table.save_row(name, compare_with_jags(job, options.seconds))
        print_ratios("other kinds", list(table.rows.values()))
        return
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for size, names in SIZES.items():
            for name in names:
                if table.is_pending(f"{name}/{size}"):
                    table.save_row(f"{name}/{size}", pool.submit(measure_size, name, size).result())


if __name__ == "__main__":
    main()
