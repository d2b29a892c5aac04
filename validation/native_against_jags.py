"""Compare the native engine's posteriors with JAGS', on simulated data sets and on real studies.

    python validation/native_against_jags.py [--studies DIRECTORY] [--data-sets N] [--out FILE]

Every reported parameter is compared as ``scedbridge diff`` compares two runs, which wrongly calls
up to 1% of equal pairs different. So a pair that it does not call the same is run again, with new
seeds and four times as long, and only a second difference counts as one. The first verdict is kept
with the last. Comparisons that the output file already holds are not run again.
"""

import argparse
import contextlib
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from bridge.compare.result import DIFFERENT, SAME, TOO_FEW_DRAWS
from bridge.compare.verdict import compare_results
from bridge.data.read import read_study
from bridge.data.study import Design, Study
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.engine import JagsEngine
from bridge.engines.registry import NATIVE
from bridge.errors import InputError
from bridge.models.data_requirements import check_data_requirements
from bridge.models.model import Model, build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import PAPER_MODELS, SINGLE_CASE_MODELS, STRUCTURES, ModelSpec
from bridge.posterior.draws import Draws

STATISTICS = ("mean", "sd", "q2.5", "q97.5")
# JAGS' time grows with the study, so only this many of a real one's cases are fitted.
_MAX_CASE_COUNT = 5


@dataclass(frozen=True)
class StudyParameters:
    """The design and true parameters of a simulated study. `spread` scales how cases differ."""

    cases: int
    sessions: int
    rho: float
    sigma: float
    spread: float
    missing: float = 0.0
    level: float = 10.0
    phases: int = 2
    stagger: int = 1


# The fields of a random `StudyParameters` that each scenario overrides.
SCENARIOS: dict[str, dict[str, float]] = {
    "ordinary": {},
    "rho near 1": {"rho": 0.97},
    "sigma on its bound": {"sigma": 6.0},
    "five points a phase": {"sessions": 10, "stagger": 0},
    "three cases": {"cases": 3},
    "alike cases": {"spread": 0.0},
    "gaps": {"missing": 0.25, "sessions": 20},
    "near 1e6": {"level": 1e6},
    "ABAC": {"phases": 4, "sessions": 20},
}
_DEFAULT_ONLY_SCENARIOS = ("near 1e6", "ABAC")


@dataclass(frozen=True)
class AveragedScenario:
    """A study for the averaged models, in baseline SDs. `phases` has a digit for each condition."""

    phases: str = "01"
    phase_length: int = 8
    design: Design = "AB"
    effect: float = 3.0
    trend_change: float = 0.0
    delay: int = 0
    time_constant: float = 0.0
    sigma_ratio: float = 1.0
    rho: float = 0.3
    missing: float = 0.0
    level: float = 10.0
    extra_cases: int = 0
    priors: Mapping[str, str] = field(default_factory=dict)


AVERAGED_SCENARIOS = {
    "ordinary": AveragedScenario(extra_cases=1),
    "no effect": AveragedScenario(effect=0.0),
    "gradual": AveragedScenario(effect=5.0, time_constant=2.5, phase_length=10),
    "delayed": AveragedScenario(effect=4.0, delay=3),
    "trend change": AveragedScenario(effect=0.0, trend_change=0.5),
    "smaller SD": AveragedScenario(sigma_ratio=0.2),
    "larger SD": AveragedScenario(sigma_ratio=4.0, effect=8.0),
    "gaps": AveragedScenario(missing=0.3, phase_length=12, rho=0.6),
    "rho near 1": AveragedScenario(rho=0.95),
    "four points a phase": AveragedScenario(phase_length=4, level=1e6),
    "ABAB": AveragedScenario("0101", 5, "reversal", time_constant=1.0),
    "ABC": AveragedScenario("012", 6, sigma_ratio=1.5, missing=0.1),
    "alternating": AveragedScenario("0120210121020112", 1, "alternating-treatments"),
    "changing criterion": AveragedScenario("0123", 4, "changing-criterion"),
    "user priors": AveragedScenario(
        priors={
            "level_change": "normal(2, 1.5)",
            "trend": "normal(0.1, 0.2)",
            "sigma": "uniform(0.2, 3)",
            "rho": "normal(0.2, 0.4)",
            "sigma_ratio": "gamma(4, 4)",
        }
    ),
}


def simulate_averaged_study(
    scenario: AveragedScenario, case_count: int, rng: np.random.Generator
) -> Study:
    """Return cases with staggered baselines, whose means follow the conditions with a delay."""
    parts = []
    for case in range(case_count):
        phases = np.array(list(scenario.phases), dtype=np.int64)
        condition = np.append(np.zeros(case, np.int64), np.repeat(phases, scenario.phase_length))
        target = condition * scenario.effect * rng.normal(1, 0.2)
        target = np.append(np.zeros(scenario.delay), target)[: len(condition)]
        decay = math.exp(-1 / scenario.time_constant) if scenario.time_constant else 0.0
        mean = lfilter([1 - decay], [1, -decay], target) + rng.normal(scenario.level, 2)
        mean += scenario.trend_change * np.cumsum(condition > 0)
        innovations = rng.normal(0, math.exp(rng.normal(0, 0.2)), len(condition))
        errors = lfilter([1], [1, -scenario.rho], innovations)
        outcome = mean + errors * np.where(condition, scenario.sigma_ratio, 1)
        outcome[1:-1][rng.random(len(outcome) - 2) < scenario.missing] = np.nan
        parts.append(
            (np.full(len(outcome), case), np.arange(len(outcome)) + 1.0, condition, outcome)
        )
    case, session, condition, outcome = map(np.concatenate, zip(*parts, strict=True))
    labels = tuple(f"case {j}" for j in range(case_count)), tuple("ABCD"[: condition.max() + 1])
    return Study(*labels, case, session, condition, outcome, scenario.design)


def generate_averaged_models(name: str, count: int) -> Iterator[tuple[str, Model]]:
    is_two_level = STRUCTURES[name].pooling != "separate"
    for index, (label, scenario) in zip(range(count), itertools.cycle(AVERAGED_SCENARIOS.items())):
        rng = np.random.default_rng([list(STRUCTURES).index(name), index])
        case_count = (int(rng.integers(3, 5)) if is_two_level else 1) + scenario.extra_cases
        study = simulate_averaged_study(scenario, case_count, rng)
        yield f"{label} {index}", build_model(study, ModelSpec(name, priors=scenario.priors))


def simulate_study(truth: StudyParameters, rng: np.random.Generator) -> Study:
    """Return cases of unequal length, with their own lines, SDs and autocorrelations."""
    parts = []
    for case in range(truth.cases):
        length = truth.sessions + case * truth.stagger
        time = np.arange(length)
        condition = np.array([0, 1, 0, 2])[time * truth.phases // length]
        level, level_change, trend_change = rng.normal(
            [truth.level, 3, 0.1], truth.spread * np.array([2, 2, 0.2])
        )
        errors = rng.normal(0, truth.sigma * np.exp(rng.normal(0, 0.3 * truth.spread)), length)
        rho = np.tanh(rng.normal(np.arctanh(truth.rho), 0.3 * truth.spread))
        for t in range(1, length):
            errors[t] += rho * errors[t - 1]
        outcome = level + condition * (level_change + trend_change * (time - length // 2)) + errors
        outcome[1:-1][rng.random(length - 2) < truth.missing] = np.nan
        parts.append((np.full(length, case), time + 1.0, condition, outcome))
    case, session, condition, outcome = map(np.concatenate, zip(*parts, strict=True))
    labels = tuple(f"case {j}" for j in range(truth.cases)), tuple("ABC"[: condition.max() + 1])
    return Study(*labels, case, session, condition, outcome)


def generate_simulated_models(name: str, count: int) -> Iterator[tuple[str, Model]]:
    scenarios = [(scenario, False) for scenario in SCENARIOS]
    scenarios += [
        (scenario, True) for scenario in SCENARIOS if scenario not in _DEFAULT_ONLY_SCENARIOS
    ]
    for index, (scenario, as_published) in zip(range(count), itertools.cycle(scenarios)):
        rng = np.random.default_rng([list(PAPER_MODELS).index(name), index])
        cases = 1 if name in SINGLE_CASE_MODELS else int(rng.integers(4, 6))
        sessions = int(rng.integers(12, 31 if cases == 1 else 15))
        truth = StudyParameters(cases, sessions, *rng.uniform([-0.5, 0.5, 0.2], [0.7, 3.0, 1.0]))
        priors = {}
        if scenario == "sigma on its bound":
            bounded_name = "sigma_upper" if as_published and name == "heterogeneous" else "sigma"
            priors = {bounded_name: "uniform(0.1, 5)"}
        study = simulate_study(replace(truth, **SCENARIOS[scenario]), rng)
        spec = ModelSpec(name, as_published, priors=priors)
        yield f"{scenario} {index}", build_model(study, spec)


def load_real_models(name: str, directory: Path) -> Iterator[tuple[str, Model]]:
    """Yield each study's first measure, under each variant that ``fit`` would accept."""
    for path in sorted(directory.glob("*.csv")):
        table = pd.read_csv(path).drop_duplicates(["case", "session"])
        table = table[table["case"].isin(table["case"].unique()[:_MAX_CASE_COUNT])]
        study = read_study(
            table[["case", "session", "phase", "outcome"]], baseline=_find_baseline(table)
        )
        for as_published in False, True:
            with contextlib.suppress(InputError):
                spec = ModelSpec(name, as_published)
                check_data_requirements(study, spec)
                yield path.stem, build_model(study, spec)


def _find_baseline(table: pd.DataFrame) -> str | None:
    return next((b for b in ("SSR", "No Choice") if b in set(table["phase"])), None)


def compare_engines(model: Model, seed: int, length_factor: int = 1) -> dict[str, object]:
    is_two_level = model.spec.structure.pooling != "separate"
    thin = (3 if model.spec.as_published else 1) * (3 if is_two_level else 1) * length_factor
    config = SamplerConfig(seed, chains=2, adapt=300, burn_in=300 * thin, thin=thin)
    draw_count = 1500 if is_two_level else 4000
    if model.space:
        draw_count = 4000
        config = replace(config, adapt=200, burn_in=100, thin=length_factor)
    with JagsEngine(in_process=True).start_chains(model, config) as chains:
        jags_draws = chains.draw_samples(draw_count)
    config = SamplerConfig(seed, adapt=500, burn_in=100, thin=length_factor)
    with NATIVE.start_chains(model, config) as chains:
        native_draws = chains.draw_samples(2500)
    parameters = (derive_parameters(model, nodes) for nodes in (jags_draws, native_draws))
    comparison = compare_results(*map(Draws.from_mapping, parameters))
    table = comparison.table
    return {
        "verdict": comparison.verdict,
        "parameters": len(table),
        "judged": int(table["verdict"].isin([SAME, DIFFERENT]).sum()),
        "jags_ess": round(table["ess_a"].min()),
        "native_ess": round(table["ess_b"].min()),
        "largest_z": table["z"].abs().max(),
    } | {f"rms_z_{s}": (table[f"{s}_z"] ** 2).mean() ** 0.5 for s in STATISTICS}


def compare_with_retries(model: Model, seed: int) -> dict[str, object]:
    """Return the first run's verdict and z-scores, with the other columns from the last run."""
    runs = [compare_engines(model, seed)]
    if runs[0]["verdict"] != SAME:
        runs.append(compare_engines(model, seed + 1, 4))
    if [run["verdict"] for run in runs] == [TOO_FEW_DRAWS, DIFFERENT]:
        runs.append(compare_engines(model, seed + 2, 4))
    scores = {name: value for name, value in runs[0].items() if name.startswith("rms")}
    return {"first_verdict": runs[0]["verdict"]} | runs[-1] | scores


def summarize_comparisons(table: pd.DataFrame) -> pd.DataFrame:
    """Return each model's verdict counts, and the RMS of its first runs' z-scores."""
    by_model = table.groupby("model", sort=False)
    counts = pd.crosstab(table["model"], table["verdict"])
    first_difference_counts = (
        by_model["first_verdict"].agg(lambda v: (v == DIFFERENT).sum()).rename("at first")
    )
    rms = by_model[[f"rms_z_{s}" for s in STATISTICS]].agg(lambda z: (z**2).mean() ** 0.5)
    return pd.concat([counts, first_difference_counts, rms.round(2)], axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=Path, help="a directory of real studies as CSV files")
    parser.add_argument(
        "--data-sets", type=int, help="simulated, for each model; 50, or 30 if averaged"
    )
    parser.add_argument("--out", type=Path, help="a CSV file with a row for each comparison")
    parser.add_argument("--models", nargs="+", choices=list(STRUCTURES), default=list(STRUCTURES))
    options = parser.parse_args()
    is_resumed = options.out and options.out.exists()
    rows = pd.read_csv(options.out).to_dict("records") if is_resumed else []
    completed_keys = {(row["model"], row["priors"], row["data"]) for row in rows}
    for name in options.models:
        studies = load_real_models(name, options.studies) if options.studies else ()
        if STRUCTURES[name].is_averaged:
            simulated = generate_averaged_models(name, options.data_sets or 30)
        else:
            simulated = generate_simulated_models(name, options.data_sets or 50)
        for label, model in itertools.chain(simulated, studies):
            key = name, "published" if model.spec.as_published else "default", label
            if key in completed_keys:
                continue
            result = compare_with_retries(model, zlib.crc32(" ".join(key).encode()))
            rows.append(dict(zip(("model", "priors", "data"), key, strict=True)) | result)
            if options.out:
                pd.DataFrame(rows).to_csv(options.out, index=False, float_format="%.2f")
    table = pd.DataFrame(rows)
    print(summarize_comparisons(table).to_string())
    raise SystemExit(int((table["verdict"] == DIFFERENT).any()))


if __name__ == "__main__":
    main()
