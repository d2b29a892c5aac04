"""Measure how often the verdict of `scedbridge diff` is right.

    python validation/diff_verdict.py [--pairs 100] [--out validation/diff_verdict.csv]

validation/diff.md describes the scenarios.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import ndtr

from bridge.arrays import FloatArray
from bridge.compare.result import DIFFERENT, SAME, TOO_FEW_DRAWS, Comparison
from bridge.compare.verdict import compare_results
from bridge.diagnostics import compute_ess_bulk
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.program import Program
from bridge.io.csv import write_csv
from bridge.posterior.draws import Draws, flatten_nodes
from bridge.posterior.summary import summarise_draws
from bridge.results.importers.summary_table import SummaryTable

# An observed child makes JAGS run a Markov chain over a node, where it would draw independently.
MODEL = """model {
  for (i in 1:8) { y[i] ~ dnorm(intercept + slope * (i - 3), tau) }
  intercept ~ dnorm(0, 1.0E-4)
  slope ~ dnorm(0, 1.0E-4)
  tau ~ dgamma(0.01, 0.01)
  sigma <- 1 / sqrt(tau)

  other ~ dnorm(0, 2)
  normal ~ dnorm(other, 2)
  weight ~ dgamma(1.5, 1.5)
  t3 ~ dnorm(0, weight)
  vague[1] ~ dnorm(normal, 1.0E-12)
  vague[2] ~ dnorm(t3, 1.0E-12)
  cauchy <- tan(3.14159265 * (phi(other * sqrt(2)) - 0.5))
  lognormal <- exp(2 * normal)

  count ~ dpois(3)
  vague[3] ~ dnorm(count, 1.0E-12)
  binary <- step(intercept - 4)
  rare <- step(other - 1.6)
  constant <- 1 / 3
}"""
NODES = "intercept slope sigma normal t3 cauchy lognormal count binary rare constant"
PROGRAM = Program(
    MODEL,
    {"y": np.array([2.9, 2.1, 4.4, 4.0, 6.3, 5.2, 7.9, 7.1]), "vague": np.zeros(3)},
    ({},) * 4,
    tuple(NODES.split()),
)
SHIFTED_NODES = ("normal", "sigma", "t3", "count")
LARGE_NODE_COUNT = 2000
BUGS_TABLE = "mean sd mcse q2.5 median q97.5", ".4g"
TABLE_FORMATS = {
    "a BUGS table": BUGS_TABLE,
    "a two-decimal table with no MC error": ("mean sd q2.5 q97.5", ".2f"),
    "a table of means and SDs": ("mean sd", ".2f"),
}

type Trials = Iterator[tuple[str, Comparison]]


def run_jags(seed: int, samples: int) -> Draws:
    with start_chains_in_process(PROGRAM, SamplerConfig(seed, adapt=100, burn_in=100)) as chains:
        return Draws.from_mapping(flatten_nodes(chains.draw_samples(samples)))


def truncate_draws(draws: Draws, samples: float, chains: int = 4) -> Draws:
    return replace(draws, values=draws.values[:, :chains, : round(samples)])


def format_table(summary: pd.DataFrame, columns: str, style: str) -> SummaryTable:
    return SummaryTable.from_frame(summary[columns.split()].map(f"{{:{style}}}".format))


def build_bugs_table(draws: Draws) -> SummaryTable:
    return format_table(summarise_draws(draws), *BUGS_TABLE)


def shift_node(draws: Draws, node: str, sd: float, random: np.random.Generator) -> Draws:
    """Raise the mean of `node` by a fifth of `sd`. A count stays an integer."""
    values = draws.values.copy()
    row = values[draws.names.index(node)]
    row += random.poisson(0.2 * sd, row.shape) if node == "count" else 0.2 * sd
    return replace(draws, values=values)


def select_row(node: str, comparison: Comparison) -> Comparison:
    """Keep only the row of the node whose ESS is to be reported."""
    return replace(comparison, table=comparison.table.loc[[node]])


def generate_jags_trials(pair_count: int, seed: int) -> Trials:
    pilot = run_jags(seed, 50_000)
    cost = dict(zip(pilot.names, pilot.draw_count / compute_ess_bulk(pilot.values), strict=True))
    max_cost = np.nanmax(list(cost.values()))
    samples = int(max(1200 * max_cost, *(4000 * cost[node] for node in SHIFTED_NODES))) + 1
    random = np.random.default_rng(seed)
    for pair in range(pair_count):
        runs = [run_jags(seed + 1 + 2 * pair + k, samples) for k in (0, 1)]
        # A target of 1,200 keeps the estimated ESS of most runs at 1,000 or more.
        a, b = (truncate_draws(draws, 1200 * max_cost) for draws in runs)
        yield "one model: all 11 nodes", compare_results(a, b)
        yield "one model: a short run against a long one", compare_results(a, runs[1])
        for node in ("normal", "t3", "cauchy", "count", "rare"):
            single = (truncate_draws(draws.select([node]), 1000 * cost[node]) for draws in runs)
            yield f"one model: {node} alone", compare_results(*single)
        summary = summarise_draws(b)
        tables = {name: format_table(summary, *each) for name, each in TABLE_FORMATS.items()}
        for name, table in tables.items():
            yield f"one model: draws against {name}", compare_results(a, table)
        yield (
            "one model: two BUGS tables",
            compare_results(build_bugs_table(a), tables["a BUGS table"]),
        )
        for name, size, chains in (("four chains", 150, 4), ("one chain", 100, 1)):
            short = (truncate_draws(draws, size * max_cost, chains) for draws in runs)
            yield f"too short: {name}", compare_results(*short)
        for statistic, factor in (("sd", 10), ("sd", 0.1), ("mean", 10), ("q97.5", 10)):
            edited = summary.copy()
            edited.loc["sigma", statistic] *= factor
            comparison = compare_results(
                a.select(["sigma"]), format_table(edited, *BUGS_TABLE), only=["sigma"]
            )
            yield f"misprinted: {statistic} of sigma times {factor:g}", comparison
        node = SHIFTED_NODES[pair % len(SHIFTED_NODES)]
        a, b = (truncate_draws(draws, 4000 * cost[node]) for draws in runs)
        b = shift_node(b, node, pilot[node].std(), random)
        yield "shifted: one of 11 nodes", select_row(node, compare_results(a, b))
        if node == "normal":
            comparison = compare_results(a, build_bugs_table(b))
            yield "shifted: normal, against a BUGS table", select_row(node, comparison)


def build_draws(values: FloatArray) -> Draws:
    return Draws(tuple(f"x[{k + 1}]" for k in range(len(values))), values)


def sample_autoregressive(
    random: np.random.Generator,
    node_count: int,
    samples: int,
    autocorrelation: float = 0.2,
    correlation: float = 0.0,
) -> FloatArray:
    """Sample standard normal chains; each odd-indexed node has `correlation` with the previous."""
    noise = random.normal(0, np.sqrt(1 - autocorrelation**2), (node_count, 4, samples + 50))
    values = lfilter([1], [1, -autocorrelation], noise)[..., 50:]
    values[1::2] = correlation * values[:-1:2] + np.sqrt(1 - correlation**2) * values[1::2]
    return values


def transform_marginals(values: FloatArray) -> Draws:
    """Make a quarter each of the nodes normal, lognormal, Cauchy and counts."""
    values[1::4] = np.exp(values[1::4])
    values[2::4] = np.tan(np.pi * (ndtr(values[2::4]) - 0.5))
    values[3::4] = np.floor(np.exp(values[3::4]))
    return build_draws(values)


def sample_contaminated(
    random: np.random.Generator, proportion: float, values: list[float]
) -> Draws:
    """Sample 10,000 normal draws, of which `proportion` are shifted by one of `values`."""
    draws = sample_autoregressive(random, 1, 2500)
    outliers = random.choice(values, draws.shape) + draws
    return build_draws(np.where(random.random(draws.shape) < proportion, outliers, draws))


def sample_metropolis_t3(random: np.random.Generator, run_count: int) -> FloatArray:
    """Sample t(3) by random-walk Metropolis, which makes long excursions into the tails."""
    state = random.standard_t(3, (run_count, 1, 4))
    draws = np.empty((*state.shape, 4000))
    for iteration in range(draws.shape[-1]):
        proposal = state + random.normal(0, 3, state.shape)
        is_accepted = random.random(state.shape) < ((3 + state**2) / (3 + proposal**2)) ** 2
        draws[..., iteration] = state = np.where(is_accepted, proposal, state)
    return draws


def generate_numpy_trials(pair_count: int, seed: int) -> Trials:
    random = np.random.default_rng(seed)
    for metropolis_runs in np.split(sample_metropolis_t3(random, 2 * pair_count), pair_count):
        a, b = map(build_draws, metropolis_runs)
        yield "equal: t3 by random-walk Metropolis", compare_results(a, b)
        yield (
            "equal: t3 by random-walk Metropolis, against a table",
            compare_results(a, build_bugs_table(b)),
        )
        a, b = (
            transform_marginals(sample_autoregressive(random, 8, 1500, 0.7, 0.95)) for _ in "ab"
        )
        yield "equal: 8 nodes, correlation 0.95, autocorrelation 0.7", compare_results(a, b)
        normals = sample_autoregressive(random, 4, 1000, 0.5)
        a, b = (build_draws(np.stack([x, y * np.exp(x)])) for x, y in np.split(normals, 2))
        yield "equal: a funnel", compare_results(a, b)
        a, b = (sample_contaminated(random, 0.005, [-50, 50]) for _ in "ab")
        yield "equal: 0.5% outliers on both sides", compare_results(a, b)
        yield "equal: 0.5% outliers, against a table", compare_results(a, build_bugs_table(b))
        clean = sample_contaminated(random, 0, [0])
        yield "outliers: 0.5% at -50 and 50", compare_results(clean, b)
        yield (
            "outliers: 0.5% at -50 and 50, against a table",
            compare_results(build_bugs_table(clean), b),
        )
        for proportion, value in ((0.005, 10), (0.001, 100)):
            b = sample_contaminated(random, proportion, [value])
            yield f"outliers: {proportion:.1%} at {value}", compare_results(clean, b)
        for correlations in ((0.95, -0.95), (0.0, 0.3)):
            a, b = (
                transform_marginals(sample_autoregressive(random, 2, 400, correlation=correlation))
                for correlation in correlations
            )
            yield (
                "dependence: correlation {:g} against {:g}".format(*correlations),
                compare_results(a, b),
            )


def generate_large_trials(pair_count: int, seed: int) -> Trials:
    random = np.random.default_rng(seed)

    def sample_nodes(node_count: int, samples: int) -> Draws:
        return transform_marginals(sample_autoregressive(random, node_count, samples, 0.2, 0.8))

    for _ in range(pair_count // 2):
        a, b = sample_nodes(100, 450), sample_nodes(100, 450)
        yield "equal: 100 nodes", compare_results(a, b)
        table = build_bugs_table(b)
        yield "equal: 100 nodes, against a table", compare_results(a, table)
        yield "equal: 100 nodes, two tables", compare_results(build_bugs_table(a), table)
    label = f"{LARGE_NODE_COUNT:,} nodes"
    for _ in range(pair_count // 10):
        yield (
            f"equal: {label}",
            compare_results(*(sample_nodes(LARGE_NODE_COUNT, 450) for _ in "ab")),
        )
    # The limit depends only on the node count, so one pair tests each normal node.
    a, b = (sample_nodes(LARGE_NODE_COUNT, 1500) for _ in "ab")
    b.values[0::4] += 0.2
    comparison = compare_results(a, b)
    for node in a.names[0::4]:
        row = replace(select_row(node, comparison), verdict=comparison.table.loc[node, "verdict"])
        yield f"shifted: normal among {label}", row


def compute_rates(trials: Trials) -> pd.DataFrame:
    """Return each scenario's proportion of each verdict, and the median ESS of its slowest node."""
    verdicts: dict[str, Counter[str | None]] = defaultdict(Counter)
    ess_values = defaultdict(list)
    for scenario, comparison in trials:
        verdicts[scenario][comparison.verdict] += 1
        ess_values[scenario].append(comparison.table["ess_a"].min())
    columns = {"same": SAME, "different": DIFFERENT, "too_few": TOO_FEW_DRAWS}
    rows = [
        {
            "scenario": scenario,
            "pairs": counts.total(),
            "ess": round(np.median(ess_values[scenario])),
        }
        | {name: round(counts[verdict] / counts.total(), 4) for name, verdict in columns.items()}
        for scenario, counts in verdicts.items()
    ]
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=100, help="fewer are run with many nodes")
    parser.add_argument("--seed", type=int, default=20_000)
    parser.add_argument("--out", type=Path, help="a CSV file to write")
    arguments = parser.parse_args()
    generators = generate_jags_trials, generate_numpy_trials, generate_large_trials
    table = compute_rates(chain(*(each(arguments.pairs, arguments.seed) for each in generators)))
    print(table.to_string(index=False))
    if arguments.out:
        write_csv(table, arguments.out)


if __name__ == "__main__":
    main()
