"""Coverage, false positives and power of the default model. acceptance.md has the method.

    python validation/acceptance.py OUTPUT.csv [--seed N] [--data-sets N] [--subset REGEX]

Exits 1 if a required threshold is missed. A cell's data depend only on its name and the seed.
"""

import argparse
import math
import re
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from acceptance_scenarios import (
    HELD_OUT_SCENARIOS,
    NULL_MEAN_SCENARIO,
    SCENARIOS,
    PhaseLengths,
    Scenario,
    Truth,
    generate_data_set,
)

from bridge.data.study import Study
from bridge.io.csv import write_csv
from bridge.models.model import Model, build_model
from bridge.models.spec import ModelSpec
from bridge.posterior.batch import fit_batch
from bridge.simulation.generators.baek2020 import baek2020, baek2020_follow_up
from bridge.simulation.generators.natesan2021 import natesan2021

EFFECTS = ("level_change", "mean_effect")
MIN_ESS = 400
MIN_COVERAGE, MAX_FALSE_POSITIVE_RATE, MIN_POWER, MIN_POWER_RATIO = 0.9, 0.1, 0.85, 2
POWER_SCENARIOS = ("gradual", "gradual_from_0", "delayed", "poisson")
REVERSAL_SCENARIOS = ("null", "step", "null_sd_0.2", "poisson")
ONE_CASE_MODELS = ("averaged", "sa", "si")
TWO_LEVEL_MODELS = ("averaged-two-level", "heterogeneous", "sa", "si")

type DataSet = tuple[Study, Truth, Truth]


class Cell(NamedTuple):
    """A row of results. Its data sets are divided equally among the conditions in `generators`."""

    suite: str
    design: str
    scenario: str
    models: tuple[str, ...]
    generators: list[Callable[[np.random.Generator], DataSet]]

    @property
    def name(self) -> str:
        return f"{self.suite}/{self.design}/{self.scenario}"


def build_scenario_cell(suite: str, lengths: PhaseLengths, name: str, scenario: Scenario) -> Cell:
    design = f"{len(lengths)}x" + "+".join(map(str, lengths[0]))
    models = TWO_LEVEL_MODELS if lengths[1:] else ONE_CASE_MODELS
    generator = partial(generate_data_set, scenario=scenario, lengths=lengths)
    return Cell(suite, design, name, models if suite == "main" else models[:2], [generator])


def build_grid_cell(
    generator: Callable[..., tuple[Study, Truth]], models: tuple[str, ...], name: str, **grid: Any
) -> Cell:
    def generate(rng: np.random.Generator, **settings: Any) -> DataSet:
        study, truth = generator(rng, **settings)
        mean_time = (study.condition.sum() / len(study.cases) - 1) / 2
        truth["mean_effect"] = truth["level_change"] + truth["trend_change"] * mean_time
        return study, truth, truth

    conditions = [dict(zip(grid, levels, strict=True)) for levels in product(*grid.values())]
    generators = [partial(generate, **settings) for settings in conditions]
    return Cell("grids", generator.__name__, name, models[:2], list(generators))


def list_cells() -> Iterator[Cell]:
    for cases, (baseline, treatment) in product((1, 3), ((5, 15), (8, 10))):
        lengths = tuple((baseline + 3 * case, treatment) for case in range(cases))
        for name, scenario in SCENARIOS.items():
            yield build_scenario_cell("main", lengths, name, scenario)
    for name in REVERSAL_SCENARIOS:
        yield build_scenario_cell("main", ((5, 5, 5, 5),), name, SCENARIOS[name])

    four_cases = tuple((4 + 2 * case, 14 - 2 * case) for case in range(4))
    for lengths in (((4, 7),), ((12, 20),), four_cases):
        for name, scenario in HELD_OUT_SCENARIOS.items():
            yield build_scenario_cell("held_out", lengths, name, scenario)
    yield build_scenario_cell("held_out", four_cases, "null_mean", NULL_MEAN_SCENARIO)

    for restart, rho in product((False, True), (0, 0.2, 0.5, 0.8)):
        yield build_grid_cell(
            natesan2021,
            ONE_CASE_MODELS,
            f"{'restarting' if restart else 'stationary'}_rho_{rho}",
            length=[5, 8, 10, 15],
            sigma=[1, 2, 5],
            es1=[0.5, 1, 2, 5],
            es2=[0, 0.3, 0.5, 1],
            rho=[rho],
            restart=[restart],
        )
    grid = {"cases": [4, 8], "length": [10, 20], "variance": ["small", "large"]}
    for errors in ("homogeneous", "moderate", "severe"):
        yield build_grid_cell(baek2020, TWO_LEVEL_MODELS, errors, errors=[errors], **grid)
    grid = {"size": ["4x10", "8x20"], "odd_rho": ["half", "twice"]}
    yield build_grid_cell(baek2020_follow_up, TWO_LEVEL_MODELS, "outlying_case", **grid)


CELLS = {cell.name: cell for cell in list_cells()}


def build_models(studies: list[Study], name: str) -> Iterator[Model]:
    """Yield a model per study. Studies with the same sessions share a design matrix."""
    templates: dict[bytes, Model] = {}
    for study in studies:
        key = study.session.tobytes() + study.condition.tobytes()
        if key not in templates:
            templates[key] = build_model(study, ModelSpec(name))
        yield templates[key].with_outcome(study.outcome)


def run_cell(name: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    """Return a row per model and effect. A failed fit counts as a miss and as no detection."""
    cell, rows = CELLS[name], []
    rng = np.random.default_rng([options.seed, zlib.crc32(name.encode())])
    repeat_count = math.ceil(options.data_sets / len(cell.generators))
    data_sets = [generate(rng) for _ in range(repeat_count) for generate in cell.generators]
    studies, populations, samples = zip(*data_sets, strict=True)
    seeds = rng.integers(2**31, size=len(studies)).tolist()
    for model in cell.models[: 1 if options.default_only else None]:
        start_time = time.process_time()
        fits = fit_batch(list(build_models(list(studies), model)), seeds, EFFECTS, MIN_ESS)
        cpu_seconds = time.process_time() - start_time
        # A model that fits each case separately estimates the mean of those cases.
        truths = samples if ModelSpec(model).structure.pooling == "separate" else populations
        for effect, lower, upper in zip(EFFECTS, fits.lower.T, fits.upper.T, strict=True):
            truth = np.array([values[effect] for values in truths])
            rows.append(
                {
                    **{key: getattr(cell, key) for key in ("suite", "design", "scenario")},
                    "model": model,
                    "effect": effect,
                    "n": len(truth),
                    "coverage": np.mean((lower <= truth) & (truth <= upper)),
                    "excludes_zero": np.mean((lower > 0) | (upper < 0)),
                    "median_width": np.nanmedian(upper - lower),
                    "unconverged": np.sum(~fits.converged),
                    "cpu_seconds": round(cpu_seconds, 1),
                }
            )
    for row in rows[: len(EFFECTS)]:
        row["verdict"] = ", ".join(list_failures(row, rows)) or "pass"
    return rows


def list_failures(row: dict[str, Any], cell_rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the thresholds that a `row` of the default model misses."""
    mcse = math.sqrt(MIN_COVERAGE * (1 - MIN_COVERAGE) / row["n"])
    allowance = 0 if row["suite"] == "grids" else 2 * mcse
    rate = row["excludes_zero"]
    if row["coverage"] < MIN_COVERAGE - allowance:
        yield "coverage"
    if row["scenario"].startswith("null") and rate > MAX_FALSE_POSITIVE_RATE + allowance:
        yield "false positives"
    if row["effect"] == "mean_effect" and row["design"] in ("1x5+15", "1x8+10"):
        if row["scenario"] in POWER_SCENARIOS and rate < MIN_POWER:
            yield "power"
        rates = {(other["model"], other["effect"]): other["excludes_zero"] for other in cell_rows}
        if row["scenario"] == "step" and rate < MIN_POWER_RATIO * rates.get(("sa", EFFECTS[1]), 0):
            yield "power against sa"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Check the default model's calibration.")
    parser.add_argument("output", type=Path, help="the CSV file to write")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--data-sets", type=int, default=400, help="the minimum per cell")
    parser.add_argument("--subset", default="", help="a regex for SUITE/DESIGN/SCENARIO")
    parser.add_argument("--default-only", action="store_true", help="skip the other models")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    if not any(re.search(options.subset, name) for name in CELLS):
        parser.error(f"--subset {options.subset!r} matches no cell, such as {next(iter(CELLS))}")
    return options


def main() -> int:
    options, rows = parse_arguments(), []
    names = [name for name in CELLS if re.search(options.subset, name)]
    with ProcessPoolExecutor(options.workers) as executor:
        results = executor.map(partial(run_cell, options=options), names)
        for name, cell_rows in zip(names, results, strict=True):
            rows += cell_rows
            write_csv(pd.DataFrame(rows).round(4).set_index("suite"), options.output)
            level, mean = cell_rows[: len(EFFECTS)]
            print(
                f"{name:<48} coverage {level['coverage']:.3f} / {mean['coverage']:.3f}, "
                f"excludes 0 {mean['excludes_zero']:.3f}, width {mean['median_width']:5.1f}, "
                f"{mean['cpu_seconds']} s: {level['verdict']} / {mean['verdict']}",
                flush=True,
            )
    failure_count = sum(row.get("verdict", "pass") != "pass" for row in rows)
    print(f"{failure_count} of {len(EFFECTS) * len(names)} rows miss a threshold.")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
