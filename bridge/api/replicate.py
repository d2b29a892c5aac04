"""Rerun a published simulation study."""

from pathlib import Path

import pandas as pd

from bridge.api.fit import fit
from bridge.replication.paper import load_paper
from bridge.replication.result import Replication
from bridge.replication.runner import build_config, run_replication
from bridge.simulation.cluster import WorkerPool


def replicate(
    paper: str | Path,
    *,
    published: str | Path | pd.DataFrame | None = None,
    replications: int | None = None,
    cross_check: int | None = None,
    resetar: str | Path | pd.DataFrame | None = None,
    engine: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
) -> Replication:
    """Rerun a paper's simulations and compare each of its numbers and claims with ours.

    Parameters
    ----------
    paper
        "natesan2021" for Natesan Batley & Hedges (2021), or "baek2020" for Baek & Ferron (2020);
        or a study file, as for `simulate`.
    published
        The paper's numbers as CSV, a spreadsheet or a data frame, which a study file needs: a
        column for each factor, then model, parameter, measure, published and optionally
        replications and tolerance.
    replications
        Data sets per condition; by default the study file's number. Variants get a share of it.
    cross_check
        Data sets to refit with the other engine; by default 4 for the first paper, 2 for the
        second and 0 for a study file. JAGS follows the paper's own protocol.
    resetar
        The five cases of Resetar, Noell & Pellegrin (2006), in Table 4's order, for that table.
    workers, scheduler
        Local processes, or the address of a Dask scheduler.
    seed
        By default the study file's, which gives the recorded results.
    out
        A directory to write. One that holds this replication already is resumed or extended.
    """
    config = build_config(load_paper(paper, published), replications, cross_check, engine, seed)
    directory = None if out is None else Path(out).expanduser()
    with WorkerPool(workers, scheduler) as pool:
        return run_replication(config, resetar, directory, pool, fit)
