"""The entry points that open a result, and that exchange draws with a live R."""

import warnings
from dataclasses import replace
from typing import Any

from bridge.errors import InputError
from bridge.r import embedded
from bridge.results.importers.r_objects import extract_rpy2_draws
from bridge.results.run import Run
from bridge.results.sources import find_run, list_source_paths, load_draws


def load(source: Any) -> Run:
    """Open a result, with its summary and convergence verdict. A fit's directory gives a `Fit`.

    Parameters
    ----------
    source
        A run directory; CODA, RDS, RData or netCDF draws; a DataTree; or a live R mcmc.list.
    """
    run = find_run(source, warnings.warn) or Run.from_draws(load_draws(source, warnings.warn))
    if run is source:
        return run
    run = replace(run, input_paths=list_source_paths(source))
    if "model" in run.record:
        from bridge.fitting.stored_fit import restore_fit

        try:
            return restore_fit(run, warnings.warn)
        except InputError as error:
            warnings.warn(f"{error} Only the draws are opened.", stacklevel=2)
    return run


def to_r(source: Any) -> Any:
    """Return a result's draws as a live R ``mcmc.list``, an rpy2 object.

    Names, iteration labels and thinning are kept. ``source`` is anything that `load` takes.
    """
    return embedded.to_rpy2_mcmc_list(load_draws(source, warnings.warn))


def from_r(mcmc_list: Any) -> Run:
    """Return the run of a live R ``mcmc.list`` or ``mcmc``, given as an rpy2 object."""
    return Run.from_draws(extract_rpy2_draws(mcmc_list))
