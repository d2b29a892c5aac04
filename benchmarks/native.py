"""The native engine against JAGS, in CPU time.

python benchmarks/native.py [ess] [averaged] [counts] [batch] [scaling] [start]
"""

import argparse
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from bridge.validation.native_against_jags import StudyParameters, simulate_study

from bridge.arrays import DrawsByNode
from bridge.diagnostics import compute_ess_bulk
from bridge.engines.interface import SamplerConfig, override_config
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.model_program import build_program, reshape_nodes
from bridge.engines.registry import JAGS, NATIVE
from bridge.models.model import Model, build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import PAPER_MODELS, SINGLE_CASE_MODELS, TWO_LEVEL_MODELS, ModelSpec
from bridge.posterior.batch import fit_batch

SEEDS = (101, 102, 103)
_NATESAN_PARAMETERS = ("beta11", "beta21", "beta12", "beta22", "es1", "es2", "sigma", "rho")
_FIRST_DRAW_SCRIPT = """
from bridge.engines.registry import NATIVE
from bridge.engines.interface import SamplerConfig
import pickle, sys
model = pickle.load(sys.stdin.buffer)
with NATIVE.start_chains(model, SamplerConfig(1, adapt=100, burn_in=0)) as chains:
    chains.draw_samples(1)
"""


def build_example_model(spec: ModelSpec, cases: int, sessions: int, seed: int) -> Model:
    truth = StudyParameters(cases, sessions, rho=0.3, sigma=1.0, spread=0.5, level=5.0, stagger=0)
    return build_model(simulate_study(truth, np.random.default_rng(seed)), spec)


def measure_cpu_time[T](function: Callable[[], T]) -> tuple[T, float]:
    start_time = time.process_time()
    return function(), time.process_time() - start_time


def compute_ess_rate(model: Model, nodes: DrawsByNode, seconds: float) -> float:
    draws = np.stack(list(derive_parameters(model, nodes).values()))
    return float(np.nanmin(compute_ess_bulk(draws))) / seconds


def measure_jags_rate(model: Model, modules: tuple[str, ...]) -> float:
    config = SamplerConfig(1, chains=2, adapt=300, burn_in=300)
    program = replace(build_program(model, config), modules=modules)
    draw_count = 5000 if len(model.study.cases) == 1 else 2500
    with start_chains_in_process(program, config) as chains:
        draws, seconds = measure_cpu_time(lambda: chains.draw_samples(draw_count))
    return compute_ess_rate(model, reshape_nodes(model, draws), seconds)


def measure_native_rate(model: Model) -> float:
    config = override_config(NATIVE.choose_config(model), 1)
    with NATIVE.start_chains(model, config) as chains:
        return compute_ess_rate(model, *measure_cpu_time(lambda: chains.draw_samples(5000)))


def format_mean_rate(rates: Sequence[float]) -> str:
    return f"{float(f'{statistics.geometric_mean(rates):.2g}'):,.0f}"


def benchmark_ess() -> None:
    """The smallest bulk ESS over all reported parameters, per CPU second of sampling."""
    print("| Model | Priors | Design | JAGS | With `glm` | Native | Ratio |\n" + "|---" * 7 + "|")
    for name in PAPER_MODELS:
        for as_published in (False, True):
            for size in ((1, 10), (1, 30)) if name in SINGLE_CASE_MODELS else ((4, 10), (8, 20)):
                models = [
                    build_example_model(ModelSpec(name, as_published), *size, seed)
                    for seed in SEEDS
                ]
                rates = [
                    (
                        measure_jags_rate(m, ()),
                        measure_jags_rate(m, ("glm",)),
                        measure_native_rate(m),
                    )
                    for m in models
                ]
                ratio = statistics.geometric_mean(native / max(jags) for *jags, native in rates)
                means = map(format_mean_rate, zip(*rates, strict=True))
                cells = (
                    f"`{name}`",
                    "published" if as_published else "default",
                    "{} x {}".format(*size),
                )
                print("|", " | ".join([*cells, *means, f"{ratio:,.0f}"]), "|", flush=True)


def benchmark_averaged() -> None:
    """The same for the averaged models, whose JAGS code has no node that ``glm`` could sample."""
    print("| Model | Design | JAGS | Native | Ratio |\n" + "|---" * 5 + "|")
    for cases, sessions in (1, 10), (1, 30), (4, 10), (8, 20):
        spec = ModelSpec("averaged" if cases == 1 else "averaged-two-level")
        models = [build_example_model(spec, cases, sessions, seed) for seed in SEEDS]
        jags = [measure_jags_rate(model, ()) for model in models]
        native = [measure_native_rate(model) for model in models]
        ratio = statistics.geometric_mean(native) / statistics.geometric_mean(jags)
        figures = f"{format_mean_rate(jags)} | {format_mean_rate(native)} | {ratio:,.0f}"
        print(f"| `{spec.name}` | {cases} x {sessions} | {figures} |", flush=True)


def run_jags_fit(model: Model) -> None:
    config = override_config(JAGS.get_default_config(model.spec), 1)
    with start_chains_in_process(build_program(model, config), config) as chains:
        chains.draw_samples(config.samples)


def build_count_model(name: str, cases: int, seed: int) -> Model:
    study = build_example_model(ModelSpec("sa"), cases, 16, seed).study
    outcome = np.random.default_rng(seed).poisson(np.where(study.condition, 4, 10)).astype(float)
    return build_model(replace(study, outcome=outcome), ModelSpec(name, family="poisson"))


def benchmark_counts() -> None:
    """Poisson models: ESS per CPU second of sampling, and CPU seconds for a data set of a plan."""
    print("| Model | JAGS | Native | Ratio | JAGS, s | Native, s | Ratio |\n" + "|---" * 7 + "|")
    for name, cases in ("sa", 1), ("averaged", 1), ("heterogeneous", 3), ("averaged-two-level", 3):
        model = build_count_model(name, cases, SEEDS[0])
        jags = measure_jags_rate(model, build_program(model, SamplerConfig(1)).modules)
        native = measure_native_rate(model)
        other = build_count_model(name, cases, SEEDS[1])
        jags_seconds = measure_cpu_time(partial(run_jags_fit, other))[1]
        fit_natively = partial(fit_batch, [other], [1], ("level_change", "mean_effect"), 400)
        seconds = measure_cpu_time(fit_natively)[1]
        rates = f"{format_mean_rate([jags])} | {format_mean_rate([native])} | {native / jags:.1f}"
        times = f"{jags_seconds:.1f} | {seconds:.2f} | {jags_seconds / seconds:.1f}"
        print(f"| `{name}` | {rates} | {times} |", flush=True)


def measure_batch_seconds(models: list[Model], names: tuple[str, ...], min_ess: int) -> float:
    fit_batch(models[:1], [0], names, min_ess)
    same_design_models = [models[0].with_outcome(model.study.outcome) for model in models]
    result, seconds = measure_cpu_time(
        lambda: fit_batch(same_design_models, range(len(models)), names, min_ess)
    )
    assert result.converged.all()
    return seconds / len(models)


def benchmark_batch() -> None:
    """A batch fit with its summaries, against JAGS' sampling alone under the paper's protocol."""
    print("| Published model | Design | ESS | Native, ms | JAGS, s | Ratio |\n" + "|---" * 6 + "|")
    for name in SINGLE_CASE_MODELS:
        models = [build_example_model(ModelSpec(name, True), 1, 20, seed) for seed in range(300)]
        reported = fit_batch(models[:1], [0]).names
        native_seconds = measure_batch_seconds(
            models, tuple(n for n in _NATESAN_PARAMETERS if n in reported), 1000
        )
        jags_seconds = measure_cpu_time(lambda model=models[0]: run_jags_fit(model))[1]
        ratio = jags_seconds / native_seconds
        figures = f"{1e3 * native_seconds:.1f} | {jags_seconds:.1f} | {ratio:,.0f}"
        print(f"| `{name}` | 1 x 20 | 1,000 | {figures} |", flush=True)
    for name in TWO_LEVEL_MODELS:
        for size in (4, 10), (8, 20):
            models = [build_example_model(ModelSpec(name, True), *size, seed) for seed in range(40)]
            terms = models[0].design_matrix.term_names
            names = (*terms, *(f"sd_{term}" for term in terms), "sigma", "rho")
            native_seconds = measure_batch_seconds(models, names, 400)
            print(f"| `{name}` | {size[0]} x {size[1]} | 400 | {1e3 * native_seconds:.1f} | | |")


def benchmark_scaling() -> None:
    """Microseconds for one iteration of one chain, for each case."""
    sizes = [(5, 20), (50, 20), (500, 20), (5, 200), (5, 20_000)]
    print("| Model |", " | ".join(f"{j} x {n:,}" for j, n in sizes), "|\n" + "|---" * 6 + "|")
    for name in ("sa", *TWO_LEVEL_MODELS):
        cells = []
        for cases, sessions in sizes:
            model = build_example_model(ModelSpec(name), cases, sessions, 1)
            samples = 50_000 // cases
            with NATIVE.start_chains(model, SamplerConfig(1, adapt=200, burn_in=0)) as chains:
                seconds = measure_cpu_time(lambda c=chains, n=samples: c.draw_samples(n))[1]
            cells.append(f"{1e6 * seconds / (4 * samples * cases):.2f}")
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


def benchmark_startup() -> None:
    """CPU seconds of a new process up to its first draw, with an empty cache and a full one."""
    with tempfile.TemporaryDirectory() as cache:
        for name, cases in ("sa", 1), ("heterogeneous", 4):
            model, seconds = pickle.dumps(build_example_model(ModelSpec(name), cases, 20, 1)), []
            for _ in range(2):
                start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
                environment = os.environ | {"NUMBA_CACHE_DIR": cache}
                subprocess.run(
                    [sys.executable, "-c", _FIRST_DRAW_SCRIPT],
                    input=model,
                    env=environment,
                    check=True,
                )
                seconds.append(
                    sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
                )
            print(f"{name}: cold {seconds[0]:.1f} s, warm {seconds[1]:.2f} s")


if __name__ == "__main__":
    parts = {
        "ess": benchmark_ess,
        "averaged": benchmark_averaged,
        "counts": benchmark_counts,
        "batch": benchmark_batch,
        "scaling": benchmark_scaling,
        "start": benchmark_startup,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=list(parts), help="all of them by default")
    for part in parser.parse_args().parts or parts:
        print(f"\n{parts[part].__doc__}\n")
        parts[part]()
