"""Do the default model's intervals cover the truth with clusters, and with counts?

    ./run python validation/three_levels.py [--engine jags] [--replications N] [SCENARIO ...]

The data are simulated in plain NumPy and fitted with one short chain. An effect passes if its
95% interval covers the truth in at least 90% of data sets, allowing two Monte Carlo SEs.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from bridge import read_study
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.engine import JagsEngine
from bridge.engines.registry import NATIVE
from bridge.models.data_requirements import build_checked_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec

RHO, TRIALS, NEGATIVE_BINOMIAL_SHAPE = 0.2, 20, 6
SAMPLE_COUNT = 250
ENGINES = {"native": NATIVE, "jags": JagsEngine(in_process=True)}


class Scenario(NamedTuple):
    """A multiple baseline in each cluster with an immediate step, on the link scale.

    The intercept and the step both have the SD `cluster_sd` between clusters and `case_sd` within.
    """

    cluster_count: int
    case_count: int = 3
    family: str = "normal"
    intercept: float = 10.0
    effect: float = 1.0
    sigma: float = 1.0
    case_sd: float = 0.5
    cluster_sd: float = 2.0


_COUNTS = {"case_count": 4, "sigma": 0.3, "case_sd": 0.3, "cluster_sd": 0.0}
SCENARIOS = {
    "4 clusters": Scenario(4),
    "10 clusters": Scenario(10),
    "poisson": Scenario(1, family="poisson", intercept=2.5, effect=-2.0, **_COUNTS),
    "negative-binomial": Scenario(1, family="negative-binomial", intercept=3, effect=-2, **_COUNTS),
    "binomial": Scenario(1, family="binomial", intercept=-1.5, effect=2.0, **_COUNTS),
}


def simulate_frame(
    scenario: Scenario, rng: np.random.Generator
) -> tuple[pd.DataFrame, dict[str, float]]:
    """Return one data set, and the true value of each parameter to check."""
    means = np.array([scenario.intercept, scenario.effect])
    *clusters, new_cluster = rng.normal(means, scenario.cluster_sd, (scenario.cluster_count + 1, 2))
    frames = []
    for cluster, case in np.ndindex(scenario.cluster_count, scenario.case_count):
        intercept, effect = rng.normal(clusters[cluster], scenario.case_sd)
        is_treated = np.arange(16) >= 4 + 2 * case
        errors = rng.normal(0, scenario.sigma, len(is_treated))
        errors[0] /= np.sqrt(1 - RHO**2)
        for index in range(1, len(errors)):
            errors[index] += RHO * errors[index - 1]
        columns = {"case": f"{cluster}-{case}", "session": np.arange(len(errors)) + 1}
        columns["phase"] = np.where(is_treated, "B", "A")
        columns["outcome"] = sample_outcomes(
            scenario.family, intercept + effect * is_treated + errors, rng
        )
        frames.append(pd.DataFrame(columns))
        if scenario.cluster_count > 1:
            frames[-1]["study"] = f"study {cluster}"
    truth = {"mean_effect": scenario.effect, "level_change": scenario.effect}
    if scenario.cluster_count > 1:
        truth["cluster_mean_effect[study 0]"] = clusters[0][1]
        truth["new_cluster_mean_effect"] = new_cluster[1]
        truth["sd_cluster_mean_effect"] = scenario.cluster_sd
    return pd.concat(frames, ignore_index=True), truth


def sample_outcomes(family: str, link: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    match family:
        case "poisson":
            return rng.poisson(np.exp(link))
        case "negative-binomial":
            shape = NEGATIVE_BINOMIAL_SHAPE
            return rng.negative_binomial(shape, shape / (shape + np.exp(link)))
        case "binomial":
            return rng.binomial(TRIALS, expit(link))
    return link


def run_replication(scenario: Scenario, seed: int, engine: str) -> list[dict[str, object]]:
    frame, truth = simulate_frame(scenario, np.random.default_rng(seed))
    trials = TRIALS if scenario.family == "binomial" else None
    study = read_study(frame, counts=scenario.family != "normal", trials=trials)
    model = build_checked_model(study, ModelSpec("averaged-two-level", family=scenario.family))
    with ENGINES[engine].start_chains(model, SamplerConfig(seed, 1, adapt=40, burn_in=0)) as chains:
        parameters = derive_parameters(model, chains.draw_samples(SAMPLE_COUNT))
    rows = []
    for name, value in truth.items():
        lower, median, upper = np.quantile(parameters[name], [0.025, 0.5, 0.975])
        measures = {"coverage": lower <= value <= upper, "bias": median - value}
        rows.append({"parameter": name, **measures, "width": upper - lower})
    return rows


def summarise_rows(rows: list[dict[str, object]]) -> pd.DataFrame:
    groups = pd.DataFrame(rows).groupby("parameter", sort=False)
    table = groups.mean().assign(n=groups.size())
    return table.assign(passes=table["coverage"] + 2 * np.sqrt(0.9 * 0.1 / table["n"]) >= 0.9)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--engine", choices=ENGINES, default="native")
    arguments = parser.parse_args()
    count, tables = arguments.replications, {}
    for name in arguments.scenarios or SCENARIOS:
        fits = (run_replication(SCENARIOS[name], seed, arguments.engine) for seed in range(count))
        tables[name] = summarise_rows([row for rows in fits for row in rows])
    table = pd.concat(tables, names=["scenario"])
    table.round(3).to_csv(sys.stdout)
    return int(not table["passes"].all())


if __name__ == "__main__":
    sys.exit(main())
