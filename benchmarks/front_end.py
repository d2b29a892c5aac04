"""CPU time and peak memory from a model's text to its chains' initial values, by data size.

python benchmarks/front_end.py [MODEL...] [--sizes N...]
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model

CHAIN_COUNT = 4
_PRIORS = "a ~ dnorm(0, 0.01) b ~ dunif(-1, 1) tau ~ dgamma(1, 1)"

# By name: the model's statements, and its outcomes from a standard normal sample.
MODELS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "linear": ("for (i in 1:n) { y[i] ~ dnorm(m[i], tau) m[i] <- a + b * x[i] }", np.copy),
    "logistic": (
        "for (i in 1:n) { y[i] ~ dbern(p[i]) logit(p[i]) <- a + b * x[i] + u[g[i]] }"
        "for (j in 1:J) { u[j] ~ dnorm(0, tau) }",
        lambda z: z > 0,
    ),
    "counts": (
        "for (i in 1:n) { y[i] ~ dpois(m[i]) m[i] <- tau * exp(a + b * x[i]) }",
        lambda z: np.floor(abs(z)),
    ),
    "censored": (
        "for (i in 1:n) { y[i] ~ dnorm(m[i], tau)I(0.5, ) m[i] <- a + b * x[i] }",
        lambda z: np.where(z > 0.5, np.nan, z),
    ),
    "constant-recursion": (
        "s[1] <- 0 for (i in 2:n) { s[i] <- 0.9 * s[i - 1] + x[i] }"
        "for (i in 1:n) { y[i] ~ dnorm(m[i], tau) m[i] <- a + b * s[i] }",
        np.copy,
    ),
    "logical-recursion": (
        "m[1] <- a for (i in 2:n) { m[i] <- b * m[i - 1] + x[i] }"
        "for (i in 1:n) { y[i] ~ dnorm(m[i], tau) }",
        np.copy,
    ),
    "stochastic-recursion": (
        "s[1] ~ dnorm(a, 1) for (i in 2:n) { s[i] ~ dnorm(m[i], tau) m[i] <- b * s[i - 1] }"
        "for (i in 1:n) { y[i] ~ dnorm(s[i], 1) }",
        np.copy,
    ),
}


def measure_front_end(name: str, size: int) -> dict[str, float]:
    """Return the CPU seconds of each stage, and the process's peak memory in megabytes."""
    body, build_outcomes = MODELS[name]
    x, z = np.random.default_rng(1).normal(size=(2, size))
    data: dict[str, Any] = {"n": size, "x": x, "y": build_outcomes(z)}
    data |= {"J": size // 10, "g": np.arange(size) % (size // 10) + 1}
    times = [time.process_time()]
    file = read_model(f"model {{ {body} {_PRIORS} }}")
    job = prepare_job(file, load_inputs(file, data), dialect="bugs")
    assert job.native_graph.statements
    times.append(time.process_time())
    disperser = job.create_disperser(seed=1)
    for chain in range(CHAIN_COUNT):
        next(job.generate_starts(chain, 1, disperser))
    times.append(time.process_time())
    lowering, starts = np.diff(times)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"lowering_seconds": lowering, "starts_seconds": starts, "megabytes": megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", choices=list(MODELS), metavar="MODEL")
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    options = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for name in options.models or MODELS:
            for size in options.sizes:
                result = pool.submit(measure_front_end, name, size).result()
                figures = "  ".join(f"{key} {value:6.1f}" for key, value in result.items())
                print(f"{name:22}{size:>10,}  {figures}", flush=True)


if __name__ == "__main__":
    main()
