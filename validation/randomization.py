"""The size of the randomization test under autocorrelated null data, and its speed.

Usage: python -m validation.randomization [REPLICATIONS]
"""

import sys
import time
from itertools import groupby

import numpy as np
from scipy.signal import lfilter
from scipy.stats import binom, ttest_ind

from bridge.data.build import build_study
from bridge.data.study import Study
from bridge.effect_sizes.randomization import RandomizationOptions, run_randomization_test

LEVEL = 0.05
BURN_IN = 100
# By name: the design, the cases, the sessions, the phases (0 for alternation) and the options.
SCENARIOS = {
    "AB": ("AB", 1, 45, 2, RandomizationOptions(3)),
    "multiple baseline": ("multiple-baseline", 3, 20, 2, RandomizationOptions(3)),
    "ABAB": ("reversal", 1, 24, 4, RandomizationOptions(3)),
    "alternating": ("alternating-treatments", 1, 14, 0, RandomizationOptions(max_run=2)),
    "12 cases, sampled": ("multiple-baseline", 12, 20, 2, RandomizationOptions(3, samples=200)),
}
NULL_PROCESSES = (0.0, 0.0), (0.8, 0.0), (-0.5, 0.0), (0.5, 0.2)
"""The autocorrelation, and the trend in innovation SDs per session."""
TIMED_SCENARIOS = {
    "12 cases of 30 sessions, AB": ("multiple-baseline", 12, 30, 2),
    "4 cases of 60 sessions, ABABAB": ("reversal", 4, 60, 6),
    "3 cases of 30 sessions, alternating": ("alternating-treatments", 3, 30, 0),
}


def draw_assignment(
    rng: np.random.Generator, length: int, phase_count: int, max_run: int | None
) -> np.ndarray:
    """Draw by rejection, which shares no code with the test's own schemes."""
    while True:
        if phase_count:
            changes = rng.choice(np.arange(1, length), phase_count - 1, replace=False)
            condition = (np.arange(length)[:, None] >= changes).sum(axis=1) % 2
        else:
            condition = rng.permutation(np.arange(length) % 2)
        runs = [len(list(run)) for _, run in groupby(condition)]
        if min(runs) >= 3 if phase_count else max(runs) <= (max_run or length):
            return condition


def simulate_study(
    rng: np.random.Generator,
    shape: tuple[str, int, int, int],
    max_run: int | None = None,
    phi: float = 0,
    trend: float = 0,
) -> Study:
    design, case_count, length, phase_count = shape
    errors = lfilter([1], [1, -phi], rng.normal(size=(case_count, BURN_IN + length)))[:, BURN_IN:]
    outcome = errors + trend * np.arange(length) + rng.normal(size=(case_count, 1))
    phase = np.ravel([draw_assignment(rng, length, phase_count, max_run) for _ in outcome])
    case, session = np.divmod(np.arange(outcome.size), length)
    return build_study(case, session, phase, outcome.ravel(), baseline=0, design=design)


def main(replications: int = 1000) -> int:
    # A valid test passes in all cells with probability 0.99 or more.
    limit = binom.isf(0.01 / (3 * len(SCENARIOS) * len(NULL_PROCESSES)), replications, LEVEL)
    print("| Design | phi | Trend | Mean | NAP | Two-sided | t test |\n" + "|---" * 7 + "|")
    rng, failure_count = np.random.default_rng(0), 0
    for name, (design, case_count, length, phase_count, options) in SCENARIOS.items():
        for phi, trend in NULL_PROCESSES:
            counts = np.zeros(4)
            for _ in range(replications):
                shape = design, case_count, length, phase_count
                study = simulate_study(rng, shape, options.max_run, phi, trend)
                by_case = study.outcome.reshape(case_count, -1)
                centred = (by_case - by_case.mean(axis=1, keepdims=True)).ravel()
                groups = centred[study.condition == 1], centred[study.condition == 0]
                p_values = run_randomization_test(study, options).table["p_value"]
                counts += np.r_[p_values, ttest_ind(*groups, alternative="greater").pvalue] <= LEVEL
            failure_count += (counts[:3] > limit).sum()
            rates = " | ".join(f"{count / replications:.3f}" for count in counts)
            print(f"| {name} | {phi:g} | {trend:g} | {rates} |", flush=True)
    print(f"\n{failure_count} rates are above {limit / replications:.3f}.\n")
    for name, shape in TIMED_SCENARIOS.items():
        study, start = simulate_study(rng, shape), time.process_time()
        run_randomization_test(study, RandomizationOptions(3, samples=1_000_000))
        print(f"A million assignments, {name}: {time.process_time() - start:.1f} CPU seconds")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
