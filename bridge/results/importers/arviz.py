"""Draws from ArviZ: a DataTree in memory, or a netCDF file that any sampler wrote."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from bridge.errors import InputError
from bridge.posterior.draws import Draws, list_element_names
from bridge.results.hdf5_probe import check_hdf5_readable
from bridge.results.importers.validation import build_draws, check_size
from bridge.results.netcdf import read_netcdf, reject_external_data

HDF5_SIGNATURE = b"\x89HDF"
_SAMPLING_AXES = ("chain", "draw")


def read_arviz(path: Path) -> Draws:
    """Read the ``posterior`` group of a netCDF file, or its root if it has no such group."""
    import h5py

    check_hdf5_readable(path)
    try:
        with h5py.File(path, "r", locking=False) as file:
            reject_external_data(file)
            if "scedbridge" in file:
                return read_netcdf(path)
            group = "posterior" if "posterior" in file else None
        import xarray as xr

        with (
            warnings.catch_warnings(action="ignore"),
            xr.open_dataset(path, group=group, engine="h5netcdf", cache=False) as posterior,
        ):
            return convert_datatree(posterior, str(path))
    except InputError:
        raise
    except Exception as error:  # HDF5 raises arbitrary exception types on corrupt input.
        raise InputError(
            f"{path} is damaged or not netCDF-4 ({str(error)[:200]}). Save it again with to_netcdf."
        ) from None


def convert_datatree(tree: Any, source: str = "The DataTree") -> Draws:
    """Convert a DataTree or its ``posterior`` Dataset. 0-based indices become 1-based."""
    posterior = getattr(tree, "posterior", tree)
    variables = {
        str(name): variable
        for name, variable in posterior.data_vars.items()
        if set(_SAMPLING_AXES) <= set(variable.dims) and variable.dtype.kind in "biuf"
    }
    if not variables:
        raise InputError(
            f"{source} has no posterior group with the dimensions chain and draw. Give the result "
            "of sampling, as ArviZ saves it."
        )
    shape = [posterior.sizes[axis] for axis in _SAMPLING_AXES]
    node_count = sum(math.prod(v.shape) // max(math.prod(shape), 1) for v in variables.values())
    check_size(source, node_count, *shape)
    names: list[str] = []
    values = np.empty((node_count, *shape))
    for name, variable in variables.items():
        axes = [axis for axis in variable.dims if axis not in _SAMPLING_AXES]
        stem = name.removesuffix("_by_case")
        labels = [_list_labels(variable[axis].to_numpy()) for axis in axes]
        elements = list_element_names(stem if stem in variables else name, labels)
        array = variable.load().transpose(*reversed(axes), *_SAMPLING_AXES).to_numpy()
        values[len(names) : len(names) + len(elements)] = array.reshape(-1, *shape)
        names += elements
    attributes = posterior.attrs if posterior.attrs.get("inference_library") == "scedbridge" else {}
    start, thin = (int(attributes.get(key, 1)) for key in ("start", "thin"))
    return build_draws(source, names, values, start, thin)


def _list_labels(labels: np.ndarray) -> list[str]:
    if labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels))):
        labels = labels + 1
    return [label.decode() if isinstance(label, bytes) else str(label) for label in labels]
