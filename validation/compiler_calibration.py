"""Simulation-based calibration of each of the compiler's kernels (Talts et al., 2018).

    python validation/compiler_calibration.py [--replications N] [--kernels NAME ...] [--out FILE]

NumPy draws parameters from a model's priors and data from its likelihood. If the kernel is right,
the rank of each true value among its posterior draws is uniform, within each half of the data sets
too. One compiled model holds a batch of independent replications. Each kernel is also run with a
fault planted in the compiler, which the same test must detect.
"""

import argparse
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import special, stats

from bridge.arrays import FloatArray
from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.engines.interface import SamplerConfig
from bridge.engines.native.compiler import strategies
from bridge.engines.native.compiler.chains import CompiledChains
from bridge.engines.native.compiler.ir.graph import Graph, Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.kernels import gibbs, joint, transforms
from bridge.engines.native.compiler.library.univariate import FormulaDensity
from bridge.engines.native.compiler.selection import Trial

SIGNIFICANCE_LEVEL = 0.001
"""For one kernel's tests together, with Bonferroni's correction."""
_DRAW_COUNT, _BIN_COUNT, _THIN, _OBSERVATION_COUNT = 19, 5, 10, 3
_MIN_METHOD_SHARE = 0.7

type Fault = Callable[[], AbstractContextManager[Any]]


def _distort_variates(op: Op, distort: Callable[[Tensor], Tensor]) -> AbstractContextManager[Any]:
    create = Graph.create_distinct

    def create_distorted(graph: Graph, kind: Op, *args: Any) -> Tensor:
        nodes = create(graph, kind, *args)
        return distort(nodes) if kind == op else nodes

    return patch.object(Graph, "create_distinct", create_distorted)


def _square_jacobian(module: object) -> AbstractContextManager[Any]:
    def constrain_values(*args: Tensor) -> tuple[Tensor, Tensor]:
        values, log_slopes = transforms.constrain_values(*args)
        return values, 2 * log_slopes

    return patch.object(module, "constrain_values", constrain_values)


def _double_log_densities() -> AbstractContextManager[Any]:
    build = FormulaDensity.build_log_density
    return patch.object(FormulaDensity, "build_log_density", lambda *args: 2 * build(*args))


FAULTS: dict[str, Fault] = {
    "gamma variates 1 too large": partial(_distort_variates, Op.GAMMA, lambda x: x + 1),
    "normal variates 30% too small": partial(_distort_variates, Op.NORMAL, lambda x: 0.7 * x),
    "truncated normals halved": partial(_distort_variates, Op.TRUNCATED_NORMAL, lambda x: x / 2),
    "uniform variates squared": partial(_distort_variates, Op.UNIFORM, lambda x: x * x),
    "Jacobian squared in the sweep": partial(_square_jacobian, gibbs),
    "Jacobian squared in the joint density": partial(_square_jacobian, joint),
    "log densities doubled": _double_log_densities,
}


@dataclass(frozen=True)
class Scenario:
    """A model that `method` samples, with its simulator and the fault to plant.

    Attributes
    ----------
    prior, likelihood
        The statements for replication r, and for its observation y[r, j].
    simulate
        Returns the unknowns of one replication, and its y.
    """

    method: str
    prior: str
    likelihood: str
    simulate: Callable[[np.random.Generator], dict[str, Any]]
    fault: str
    batch_size: int = 500


def _simulate_poisson_rate(rng: np.random.Generator) -> dict[str, Any]:
    rate = rng.gamma(2, 1)
    return {"rate": rate, "y": rng.poisson(rate * np.arange(1, 4) / 3)}


def _simulate_categories(rng: np.random.Generator) -> dict[str, Any]:
    p = rng.dirichlet([0.7, 1, 2])
    return {"p": p, "y": 1 + rng.choice(3, _OBSERVATION_COUNT, p=p)}


def _simulate_precision_matrix(rng: np.random.Generator) -> dict[str, Any]:
    precision = stats.wishart(3, np.eye(2)).rvs(random_state=rng)
    y = rng.multivariate_normal([0, 0], np.linalg.inv(precision), _OBSERVATION_COUNT)
    return {"P": precision, "y": y}


def _simulate_regression(rng: np.random.Generator) -> dict[str, Any]:
    a = rng.normal()
    b = rng.normal(a)
    return {"a": a, "b": b, "y": rng.normal(a + b * np.arange(1, 4))}


def _simulate_bounded_mean(rng: np.random.Generator) -> dict[str, Any]:
    mean = stats.truncnorm(-0.5, 2).rvs(random_state=rng)
    return {"mean": mean, "y": rng.normal(mean, 1, _OBSERVATION_COUNT)}


def _simulate_robust_scale(rng: np.random.Generator) -> dict[str, Any]:
    location, scale = rng.uniform(-1, 2), rng.gamma(2, 1)
    y = rng.logistic(location, scale, _OBSERVATION_COUNT)
    return {"location": location, "scale": scale, "y": y}


def _simulate_binomial_size(rng: np.random.Generator) -> dict[str, Any]:
    size = rng.poisson(9)
    return {"size": size, "y": rng.binomial(size, 0.4, _OBSERVATION_COUNT)}


def _simulate_markov_states(rng: np.random.Generator) -> dict[str, Any]:
    first = rng.choice(3, p=[1 / 6, 2 / 6, 3 / 6]) + 1
    second, shift = rng.binomial(1, first / 4), rng.logistic()
    y = rng.normal(first - second + shift * (np.arange(1, 4) == 3))
    return {"first": first, "second": second, "shift": shift, "y": y}


def _simulate_random_effect(rng: np.random.Generator) -> dict[str, Any]:
    scale = rng.gamma(2, 0.5)
    effect = rng.normal(0, scale)
    y = rng.binomial(4, special.expit(effect), _OBSERVATION_COUNT)
    return {"scale": scale, "effect": effect, "y": y}


def _simulate_odds(rng: np.random.Generator) -> dict[str, Any]:
    odds = rng.lognormal()
    return {"odds": odds, "y": rng.binomial(1, odds / (np.arange(1, 4) + odds))}


_MARKOV_STATES = (
    "first[r] ~ dcat(1:3) second[r] ~ dbern(first[r] / 4) shift[r] ~ dlogis(0, 1)",
    "y[r, j] ~ dnorm(first[r] - second[r] + shift[r] * (j == 3), 1)",
    _simulate_markov_states,
    "uniform variates squared",
)
SCENARIOS = {
    "gamma": Scenario(
        "conjugate gamma",
        "rate[r] ~ dgamma(2, 1)",
        "y[r, j] ~ dpois(rate[r] * j / 3)",
        _simulate_poisson_rate,
        "gamma variates 1 too large",
    ),
    "beta": Scenario(
        "conjugate beta",
        "p[r, 1:3] ~ ddirch(c(0.7, 1, 2))",
        "y[r, j] ~ dcat(p[r, 1:3])",
        _simulate_categories,
        "gamma variates 1 too large",
    ),
    "wishart": Scenario(
        "conjugate gamma",
        "P[r, 1:2, 1:2] ~ dwish(identity, 3)",
        "y[r, j, 1:2] ~ dmnorm(c(0, 0), P[r, 1:2, 1:2])",
        _simulate_precision_matrix,
        "gamma variates 1 too large",
    ),
    "normal": Scenario(
        "conjugate normal",
        "a[r] ~ dnorm(0, 1) b[r] ~ dnorm(a[r], 1)",
        "y[r, j] ~ dnorm(a[r] + b[r] * j, 1)",
        _simulate_regression,
        "normal variates 30% too small",
    ),
    "truncated-normal": Scenario(
        "conjugate normal",
        "mean[r] ~ dnorm(0, 1) T(-0.5, 2)",
        "y[r, j] ~ dnorm(mean[r], 1)",
        _simulate_bounded_mean,
        "truncated normals halved",
    ),
    "slice": Scenario(
        "slice:",
        "location[r] ~ dunif(-1, 2) scale[r] ~ dgamma(2, 1)",
        "y[r, j] ~ dlogis(location[r], 1 / scale[r])",
        _simulate_robust_scale,
        "Jacobian squared in the sweep",
    ),
    "integer-slice": Scenario(
        "slice:",
        "size[r] ~ dpois(9)",
        "y[r, j] ~ dbin(0.4, size[r])",
        _simulate_binomial_size,
        "log densities doubled",
    ),
    "enumeration": Scenario("enumeration", *_MARKOV_STATES),
    "summed-out": Scenario("summed out", *_MARKOV_STATES, batch_size=100),
    "nuts": Scenario(
        "NUTS",
        "scale[r] ~ dgamma(2, 2) effect[r] ~ dnorm(0, 1 / scale[r]^2)",
        "y[r, j] ~ dbin(ilogit(effect[r]), 4)",
        _simulate_random_effect,
        "Jacobian squared in the joint density",
        batch_size=25,
    ),
    "independence": Scenario(
        "independence Metropolis",
        "odds[r] ~ dlnorm(0, 1)",
        "y[r, j] ~ dbern(odds[r] / (j + odds[r]))",
        _simulate_odds,
        "Jacobian squared in the joint density",
        batch_size=8,
    ),
}


def _uses_method(descriptions: list[str], method: str) -> bool:
    return any(description.startswith(method) for description in descriptions)


@contextmanager
def _isolate_method(method: str) -> Iterator[None]:
    """Select a strategy that has `method`, without the companion sweep that could hide a fault."""

    def get_cost(trial: Trial) -> float:
        return 0.0 if _uses_method(trial.strategy.describe(), method) else math.inf

    with (
        patch.object(Trial, "cost", property(get_cost)),
        patch.object(strategies, "repeat_kernels", return_value=[]),
    ):
        yield


@contextmanager
def _plant_fault(name: str) -> Iterator[None]:
    """Keep the faulty kernel in use, although the compiler would often replace it."""
    with FAULTS[name](), patch.object(Trial, "is_unreliable", False):
        yield


def _start_chains(scenario: Scenario, names: list[str], y: FloatArray, seed: int) -> CompiledChains:
    observations = f"for (j in 1:{_OBSERVATION_COUNT}) {{ {scenario.likelihood} }}"
    file = read_model(f"model {{ for (r in 1:{len(y)}) {{ {scenario.prior} {observations} }} }}")
    data = {"y": y} | ({"identity": np.eye(2)} if "identity" in file.model.names else {})
    job = prepare_job(file, load_inputs(file, data), names, "jags", with_deviance=False)
    config = SamplerConfig(seed, chains=2, burn_in=20, thin=_THIN)
    starts = [job.generate_starts(chain, seed) for chain in range(config.chains)]
    return CompiledChains(job.native_graph, starts, job.monitor_names, config)


def compute_adjusted_p_value(
    scenario: Scenario, replications: int, seed: int, has_fault: bool = False
) -> float:
    """Return the smallest p-value of the tests of uniform ranks, times their number."""
    rng, ranks, method_uses = np.random.default_rng(seed), [], []
    simulations = [scenario.simulate(rng) for _ in range(replications)]
    nodes = {name: np.array([each[name] for each in simulations], float) for name in simulations[0]}
    y = nodes.pop("y")
    for start in range(0, replications, scenario.batch_size):
        rows = slice(start, start + scenario.batch_size)
        fault = _plant_fault(scenario.fault) if has_fault else nullcontext()
        with fault, _isolate_method(scenario.method):
            chains = _start_chains(scenario, list(nodes), y[rows], int(rng.integers(2**31)))
            draws = chains.draw_samples(_DRAW_COUNT // 2 + 1)
            method_uses.append(_uses_method(chains.kernels, scenario.method))
        differences = [draws[n] - values[rows][..., None, None] for n, values in nodes.items()]
        errors = np.hstack([x.reshape(len(x), -1, _DRAW_COUNT + 1)[..., 1:] for x in differences])
        ranks.append(rng.integers((errors < 0).sum(2), (errors <= 0).sum(2), endpoint=True))
    # The compiler still replaces a kernel that diverges or sticks in a batch.
    if np.mean(method_uses) < _MIN_METHOD_SHARE:
        raise RuntimeError(f"{scenario.method} ran in only {np.mean(method_uses):.0%} of batches.")
    bins = np.vstack(ranks) * _BIN_COUNT // (_DRAW_COUNT + 1)
    # Over all data sets, even draws from the prior would have uniform ranks.
    order = np.argsort(abs(y).reshape(replications, -1).sum(axis=1), kind="stable")
    subsets = [order, *np.array_split(order, 2)]
    counts = [
        np.bincount(column, minlength=_BIN_COUNT) for rows in subsets for column in bins[rows].T
    ]
    return min(1.0, len(counts) * stats.chisquare(counts, axis=1).pvalue.min())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replications", type=int, default=2000)
    parser.add_argument("--kernels", nargs="+", choices=list(SCENARIOS), default=list(SCENARIOS))
    parser.add_argument("--out", type=Path, help="a CSV file")
    options, rows = parser.parse_args(), []
    for seed, (name, scenario) in enumerate(SCENARIOS.items()):
        for fault in ("", scenario.fault) if name in options.kernels else ():
            count = options.replications // (2 if fault else 1)
            p_value = compute_adjusted_p_value(scenario, count, seed, bool(fault))
            rows.append((name, fault, count, p_value, p_value > SIGNIFICANCE_LEVEL))
    table = pd.DataFrame(rows, columns=["kernel", "fault", "replications", "p", "uniform"])
    print(table.to_string(index=False))
    if options.out:
        table.to_csv(options.out, index=False, float_format="%.2g", encoding="utf-8")
    raise SystemExit(int((table["uniform"] != (table["fault"] == "")).any()))


if __name__ == "__main__":
    main()
