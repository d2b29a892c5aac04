"""How often a report's cautions appear, for data that suit the model and data that do not.

Run: python benchmarks/report_cautions.py [REPLICATIONS]
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.study import Study
from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import PAPER_MODELS, ModelSpec, choose_default_models
from bridge.posterior.convergence import Convergence
from bridge.posterior.draws import Draws
from bridge.reporting.fit_page import FitReport, list_cautions
from bridge.results.run import Run
from bridge.sensitivity.refits import build_sensitivity_table, refit_alternatives

SEED = 20240
# An outcome from whether a session is treated, its time, standard normal errors and a generator.
type OutcomeFunction = Callable[
    [FloatArray, FloatArray, FloatArray, np.random.Generator], FloatArray
]


@dataclass(frozen=True)
class Scenario:
    name: str
    outcome: OutcomeFunction
    rho: float = 0.2
    model: str | None = None


def _compute_late_step(
    treated: FloatArray, _time: FloatArray, errors: FloatArray, _rng: np.random.Generator
) -> FloatArray:
    return 20 + 10 * treated * np.roll(treated, 3) + errors


SCENARIOS = (
    Scenario("normal, no effect", lambda b, t, e, g: 20 + e),
    Scenario("normal, effect of 1.5 SD", lambda b, t, e, g: 20 + 1.5 * b + e),
    Scenario("normal, effect of 5 SD", lambda b, t, e, g: 20 + 5 * b + e),
    Scenario("normal, rounded to half an SD", lambda b, t, e, g: np.round(40 + 10 * b + 2 * e)),
    Scenario("floor at 0", lambda b, t, e, g: np.maximum(0, 4 * b + e)),
    Scenario("ceiling at 100", lambda b, t, e, g: np.minimum(100, 60 + 40 * b + 10 * e)),
    Scenario("Poisson, mean 6 to 0.7", lambda b, t, e, g: 1.0 * g.poisson(6 - 5.3 * b)),
    Scenario("lognormal", lambda b, t, e, g: np.exp(1.5 * b + 0.8 * e)),
    Scenario("SD triples in treatment", lambda b, t, e, g: 20 + 5 * b + (1 + 2 * b) * e),
    Scenario("rho 0.8, fitted by io", lambda b, t, e, g: 20 + 5 * b + e, 0.8, "io"),
    Scenario("step of 10 SD, 3 sessions late", _compute_late_step),
    Scenario("the same, fitted by sa", _compute_late_step, model="sa"),
    Scenario("a trend and no effect", lambda b, t, e, g: 20 + 0.3 * t + e),
)
# Cases, and the sessions of each.
SIZES = ((1, 20), (1, 40), (4, 20))
CAUTION_PHRASES = {
    "misfit": ("does not suit", "misses a pattern", "wrong shape"),
    "prior": ("depends on the prior",),
}


def simulate_study(
    scenario: Scenario, case_count: int, session_count: int, rng: np.random.Generator
) -> Study:
    time = np.tile(np.arange(session_count, dtype=float), case_count)
    starts = np.linspace(0.3, 0.7, case_count) if case_count > 1 else np.array([0.5])
    treated = time >= np.repeat(starts * session_count, session_count)
    errors = rng.standard_normal((case_count, session_count))
    for t in range(1, session_count):
        errors[:, t] = scenario.rho * errors[:, t - 1] + np.sqrt(1 - scenario.rho**2) * errors[:, t]
    outcome = scenario.outcome(1.0 * treated, time, errors.ravel(), rng)
    names, case = (
        tuple(map(str, range(case_count))),
        np.repeat(np.arange(case_count), session_count),
    )
    return Study(names, ("A", "B"), case, time, treated.astype(np.int64), outcome)


def format_fit_cautions(study: Study, name: str | None, seed: int) -> str:
    name = name or choose_default_models(len(study.cases), study.design)[0]
    model = build_model(study, ModelSpec(name))
    with NATIVE.start_chains(
        model, SamplerConfig(seed, chains=2, adapt=200, burn_in=200)
    ) as chains:
        nodes = chains.draw_samples(1000)
    draws = Draws.from_mapping(derive_parameters(model, nodes, by_case=False))
    # The cautions read the draws alone, so summarising them would be wasted.
    run = Run(draws, None, Convergence(True, 1.0), (), {"schedule": {"seed": seed}})
    refits = refit_alternatives(model, seed, PAPER_MODELS)
    sensitivity = build_sensitivity_table(model, run, {}, refits)
    return " ".join(list_cautions(FitReport(run, model, nodes, sensitivity=sensitivity)))


def main(replications: int) -> None:
    rng = np.random.default_rng(SEED)
    print(f"% of {replications} data sets with a caution on {' / '.join(CAUTION_PHRASES)}")
    print(f"{'cases x sessions':32}", *(f"{f'{c} x {n}':>16}" for c, n in SIZES))
    for scenario in SCENARIOS:
        row = []
        for size in SIZES:
            texts = [
                format_fit_cautions(simulate_study(scenario, *size, rng), scenario.model, seed)
                for seed in range(replications)
            ]
            matches = [
                [any(p in text for p in phrases) for text in texts]
                for phrases in CAUTION_PHRASES.values()
            ]
            row.append(" / ".join(f"{100 * np.mean(values):.0f}" for values in matches))
        print(f"{scenario.name:32}", *(f"{cell:>16}" for cell in row), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
