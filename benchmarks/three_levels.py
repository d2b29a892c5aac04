"""The CPU time of a three-level fit of studies of 4 cases: natively, in JAGS, and as it grows.

Run: python -m benchmarks.three_levels [--jags-samples N] [STUDY_COUNT ...]

A native time is that of the whole `fit`, report included. JAGS runs one short chain, whose time is
scaled to the native fit's smallest ESS over the headline parameters; it is charged for no report.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import bridge
from bridge.diagnostics import compute_ess_bulk
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.engine import JagsEngine
from bridge.fitting.study_fit import Fit
from bridge.models.parameters import derive_parameters
from validation.three_levels import Scenario, simulate_frame


def time_native_fit(study_count: int) -> tuple[Fit, float]:
    frame, _ = simulate_frame(Scenario(study_count, 4), np.random.default_rng(1))
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        fit = bridge.fit(frame, engine="native", seed=1, out=Path(directory) / "run")
        return fit, time.process_time() - start


def estimate_jags_seconds(fit: Fit, ess: float, sample_count: int) -> float:
    """Return the CPU seconds that four JAGS chains need for the effective sample size `ess`."""
    start = time.process_time()
    config = SamplerConfig(1, 1, adapt=100, burn_in=0)
    with JagsEngine(in_process=True).start_chains(fit.model, config) as chains:
        ready = time.process_time()
        nodes = chains.draw_samples(sample_count)
    sampling_seconds = time.process_time() - ready
    parameters = derive_parameters(fit.model, nodes, by_case=False)
    jags_ess = np.nanmin(compute_ess_bulk(np.array([parameters[name] for name in fit.headline])))
    return 4 * (ready - start) + sampling_seconds * ess / jags_ess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study_counts", nargs="*", type=int, default=[30, 100, 300])
    parser.add_argument("--jags-samples", type=int, default=500, help="0 leaves JAGS out")
    arguments = parser.parse_args()
    time_native_fit(3)  # Imports, and compiles the kernels on first use.
    for index, study_count in enumerate(arguments.study_counts):
        fit, seconds = time_native_fit(study_count)
        ess = fit.summary.loc[list(fit.headline), "ess_bulk"].min()
        verdict = fit.convergence.verdict
        print(f"{study_count} studies: {seconds:.0f} CPU s, ESS {ess:,.0f}, {verdict}", flush=True)
        if index == 0 and arguments.jags_samples:
            jags_seconds = estimate_jags_seconds(fit, ess, arguments.jags_samples)
            print(f"  JAGS: {jags_seconds:,.0f} CPU s, {jags_seconds / seconds:.1f} times as long")


if __name__ == "__main__":
    main()
