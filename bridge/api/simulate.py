"""Run a simulation study."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import load_definition
from bridge.simulation.generators.registry import DataGenerator
from bridge.simulation.progress_log import open_progress_display
from bridge.simulation.result import Simulation
from bridge.simulation.runner import run_simulation


def simulate(
    study: str | Path | Mapping[str, Any] | None = None,
    *,
    generator: DataGenerator | str | None = None,
    replications: int | None = None,
    engine: str | None = None,
    seed: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    **keys: Any,
) -> Simulation:
    """Generate data sets over a grid of conditions, fit models to them and score the fits.

    Parameters
    ----------
    study
        A TOML study file, or a mapping with its keys. Any key can also be given as a keyword
        (``factors``, ``constants``, ``models``, ``parameters``, ``sampling``, ``title``), and a
        keyword wins over the file.
    generator
        Called as ``generator(rng, **factors, **constants)`` with a NumPy Generator. It returns the
        data (a data frame, a Study or, for model files, a dict) and a dict of the true values.
    workers
        Local processes; by default one per core.
    scheduler
        The address of a Dask scheduler whose workers are to do the fits.
    out
        A directory for the results. Giving it again resumes or extends the run. Without it, nothing
        is kept on disk.
    """
    keys |= {"generator": generator, "replications": replications, "engine": engine, "seed": seed}
    definition = load_definition({} if study is None else study, **keys)
    with WorkerPool(workers, scheduler) as pool, open_progress_display() as progress:
        return run_simulation(definition, out, pool, progress, writes_summaries=out is not None)
