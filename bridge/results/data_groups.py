"""ArviZ's groups observed_data, log_likelihood and posterior_predictive.

The last two hold a value for every draw and observation, so each is computed on first access.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike
from xarray.backends import BackendArray
from xarray.core import indexing

from bridge.arrays import DrawsByNode, FloatArray
from bridge.errors import InputError
from bridge.models.model import Model
from bridge.models.pointwise import compute_log_likelihood, simulate_predictive_outcomes
from bridge.posterior.draws import Draws, get_storage_limit
from bridge.results.fit_nodes import has_unstored_coefficients, rebuild_nodes


class DataVariable(NamedTuple):
    """An observed variable. `terms` has the shape and coordinates of its log densities.

    The functions return arrays shaped (chains, draws, ...) as `terms` and as `observed`.
    """

    observed: xr.DataArray
    terms: xr.DataArray
    compute_log_likelihood: Callable[[], FloatArray]
    simulate_replicates: Callable[[], FloatArray]


class _LazyArray(BackendArray):
    """The result of ``compute()``, in xarray's interface for arrays that load on demand."""

    def __init__(
        self, compute: Callable[[], FloatArray], shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self._compute, self.shape, self.dtype = compute, shape, np.dtype(dtype)

    @cached_property
    def _values(self) -> FloatArray:
        if self.size > get_storage_limit():
            raise InputError(
                f"A value for every draw and observation makes {self.size:,} numbers, and the "
                f"limit is {get_storage_limit():,}. Fit again with fewer samples."
            )
        values = self._compute()
        if self.dtype.kind == "i":  # The replicate of a count under a vague prior can overflow.
            if np.isnan(values).any():
                raise InputError("Some draws give no replicates: their parameters are invalid.")
            values = values.clip(-(2.0**62), 2.0**62)
        return values.astype(self.dtype, copy=False)

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(
            key, self.shape, support, self._values.__getitem__
        )


def add_fit_groups(tree: xr.DataTree, model: Model, draws: Draws) -> xr.DataTree:
    """Return `tree` with the variable "outcome" of `model`, along "observation", in each group."""
    table = model.study.table.iloc[model.design_matrix.observed_rows]
    labels = {"case": str, "session": float, "phase": str}
    coordinates: dict[str, Any] = {"observation": np.arange(len(table))}
    coordinates |= {n: ("observation", table[n].to_numpy(dtype)) for n, dtype in labels.items()}
    dtype = np.int64 if model.spec.outcome_family.is_count else float
    observed = xr.DataArray(table["outcome"].to_numpy(dtype), coordinates, "observation")
    functions = compute_log_likelihood, simulate_predictive_outcomes
    variable = DataVariable(
        observed, observed, *(partial(_evaluate_draws, f, model, draws) for f in functions)
    )
    return add_data_groups(tree, {"outcome": variable})


def _evaluate_draws(
    function: Callable[[Model, DrawsByNode], FloatArray], model: Model, draws: Draws
) -> FloatArray:
    if has_unstored_coefficients(model):
        raise InputError(
            "A case has a phase without any outcome, whose effect is not among the draws but "
            "reaches into its next phase. Remove that phase's rows and fit again."
        )
    return function(model, rebuild_nodes(model, draws, draws.values[0].size))


def add_data_groups(tree: xr.DataTree, variables: Mapping[str, DataVariable]) -> xr.DataTree:
    """Return the posterior of `tree`, and the three groups with each of `variables`."""
    posterior = tree["posterior"].to_dataset()
    sampling = {name: posterior[name] for name in ("chain", "draw")}

    def build_lazy_array(
        compute: Callable[[], FloatArray], template: xr.DataArray, dtype: DTypeLike
    ) -> xr.DataArray:
        array = _LazyArray(compute, (*map(len, sampling.values()), *template.shape), dtype)
        variable = xr.Variable((*sampling, *template.dims), indexing.LazilyIndexedArray(array))
        return xr.DataArray(variable).assign_coords(sampling | dict(template.coords))

    items = variables.items()
    groups = {
        "observed_data": {name: each.observed for name, each in items},
        "log_likelihood": {
            n: build_lazy_array(each.compute_log_likelihood, each.terms, float) for n, each in items
        },
        "posterior_predictive": {
            n: build_lazy_array(v.simulate_replicates, v.observed, v.observed.dtype)
            for n, v in items
        },
    }
    datasets = {group: xr.Dataset(arrays) for group, arrays in groups.items()}
    return xr.DataTree.from_dict({"posterior": posterior, **datasets})
