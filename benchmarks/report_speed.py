"""The CPU time and size of report pages, from one case to 100 and from 10 nodes to 5,000.

Run: python benchmarks/report_speed.py
"""

import time
from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

from bridge.posterior.draws import Draws
from bridge.reporting.fit_page import FitReport, render_fit_page
from bridge.reporting.run_page import render_run_page
from bridge.results.run import Run


def print_cpu_time(label: str, function: Callable[[], object]) -> None:
    start = time.process_time()
    result = function()
    size = f"{len(result.encode()) / 1e6:6.2f} MB" if isinstance(result, str) else ""
    print(f"{label:34}{time.process_time() - start:6.2f} CPU s {size}", flush=True)


def main() -> None:
    rng = np.random.default_rng(7)
    print_cpu_time("importing Matplotlib, once", partial(import_module, "bridge.reporting.figures"))
    # Imported only now, as they bring Matplotlib with them.
    from report_cautions import SCENARIOS, simulate_study

    from bridge.api.fit import fit

    for case_count, session_count in ((8, 20), (1, 20), (100, 30), (1, 5000)):
        study = simulate_study(SCENARIOS[2], case_count, session_count, rng)
        fitted = fit(study, engine="native", samples=1000, seed=1)
        parts = fitted.model, fitted.nodes, fitted.alternatives, fitted.sensitivity
        print_cpu_time(
            f"fit, {case_count} x {session_count:,} sessions",
            partial(render_fit_page, FitReport(fitted, *parts)),
        )

    for node_count in (10, 5000):
        names = tuple(f"x[{k + 1}]" for k in range(node_count))
        run = Run.from_draws(Draws(names, rng.standard_normal((node_count, 4, 1000))))
        print_cpu_time(f"run, {node_count:,} nodes", partial(render_run_page, run, title="nodes"))


if __name__ == "__main__":
    main()
