"""posterior.nc: draws as an ArviZ DataTree.

The group ``posterior`` holds one variable per node. The group ``scedbridge`` gives each parameter's
variable and flat index, so that arbitrary names are read back unchanged and in order.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bridge.arrays import FloatArray, IntArray
from bridge.errors import InputError
from bridge.parameter_keys import split_element
from bridge.posterior.draws import Draws

if TYPE_CHECKING:
    import xarray as xr

RESTORE_REMEDY = "Copy the whole run directory again, or repeat the run."
_INTEGER_SUBSCRIPT = re.compile(r"[1-9][0-9]{0,8}(,[1-9][0-9]{0,8})*")
# A sparser array, such as a diagonal, is stored with one dimension.
_MAX_CELLS_PER_ELEMENT = 4

type Coordinates = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class _Variable:
    """A netCDF variable that holds `rows` of the draws at `flat_indices` of its `axes`."""

    name: str
    rows: list[int]
    flat_indices: IntArray
    axes: Coordinates

    def build_array(self, draws: Draws) -> tuple[tuple[str, ...], FloatArray]:
        """Return the dimension names and the values, with NaN for undefined elements."""
        sampling_shape, shape = draws.values.shape[1:], tuple(map(len, self.axes.values()))
        array = np.full((*sampling_shape, int(np.prod(shape))), np.nan)
        for chain, chain_array in enumerate(array):
            chain_array.T[self.flat_indices] = draws.values[self.rows, chain]
        return ("chain", "draw", *self.axes), array.reshape(sampling_shape + shape)


def to_datatree(draws: Draws, verdict: str) -> xr.DataTree:
    import xarray as xr

    variables, coordinates, attributes = _describe_dataset(draws, verdict)
    arrays = {variable.name: variable.build_array(draws) for variable in variables}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays, coordinates, attributes)})


def write_netcdf(draws: Draws, verdict: str, path: Path) -> None:
    """Write netCDF 4 through h5py, since h5netcdf takes 4 ms for each variable."""
    import h5py

    variables, coordinates, attributes = _describe_dataset(draws, verdict)
    variable_names, flat_indices = np.empty(len(draws.names), object), np.arange(len(draws.names))
    # Built in memory, because HDF5 does not fail cleanly on a full disk.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        posterior = file.create_group("posterior", track_order=True)
        posterior.attrs.update(attributes)
        for name, labels in coordinates.items():
            _write_variable(posterior, name, (name,), labels)
        for variable in variables:
            _write_variable(posterior, variable.name, *variable.build_array(draws))
            variable_names[variable.rows] = variable.name
            flat_indices[variable.rows] = variable.flat_indices
        index = file.create_group("scedbridge", track_order=True)
        columns = {"parameter": draws.names, "home": variable_names, "position": flat_indices}
        for name, column in columns.items():
            _write_variable(index, name, ("parameter",), np.array(column))
    path.write_bytes(buffer.getbuffer())


def read_netcdf(path: Path) -> Draws:
    """Read a file that `write_netcdf` wrote."""
    import h5py

    try:
        # As a stream, so that HDF5's locks cannot conflict with ArviZ having the file open.
        with path.open("rb") as stream, h5py.File(stream, "r") as file:
            reject_external_data(file)
            posterior, index = file["posterior"], file["scedbridge"]
            names, variable_names = index["parameter"].asstr()[:], index["home"].asstr()[:]
            flat_indices = index["position"][:]
            chain_count, draw_count = len(posterior["chain"]), len(posterior["draw"])
            values = np.empty((len(names), chain_count, draw_count))
            for variable_name in set(variable_names):
                rows = np.flatnonzero(variable_names == variable_name)
                for chain in range(chain_count):
                    chain_array = posterior[variable_name][chain].reshape(draw_count, -1)
                    values[rows, chain] = chain_array.T[flat_indices[rows]]
            start, thin = (int(np.asarray(posterior.attrs[k]).item()) for k in ("start", "thin"))
    except (OSError, KeyError, ValueError, IndexError, RuntimeError, OverflowError) as error:
        raise InputError(
            f"{path} is missing, damaged or not from scedbridge ({error}). {RESTORE_REMEDY}"
        ) from None
    return Draws(tuple(names), values, start, thin)


def reject_external_data(file: Any) -> None:
    """Raise ValueError if the h5py `file` refers to other files, which could leak into a report."""
    import h5py

    def find_external(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name if isinstance(link, h5py.ExternalLink) else None
        item = file[name]
        is_external = isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)
        return name if is_external else None

    if name := file.visititems_links(find_external):
        raise ValueError(f"{name} is stored in another file")


def _write_variable(group: Any, name: str, axes: tuple[str, ...], values: NDArray[Any]) -> None:
    import h5py

    if values.dtype.kind in "UO":
        values = values.astype(h5py.string_dtype())
    dataset = group.create_dataset(name, data=values, track_order=True)
    # A netCDF dimension is an HDF5 dimension scale, which here is also its coordinate variable.
    if axes == (name,):
        dataset.make_scale(name)
    else:
        for dimension, axis in zip(dataset.dims, axes, strict=True):
            dimension.attach_scale(group[axis])


def _describe_dataset(draws: Draws, verdict: str) -> tuple[list[_Variable], Coordinates, dict]:
    """Return the variables, coordinates and attributes of the group ``posterior``."""
    variables = list(_group_variables(draws.names))
    coordinates = {"chain": np.arange(draws.chain_count), "draw": np.arange(draws.draw_count)}
    for variable in variables:
        coordinates |= variable.axes
    attributes = {"inference_library": "scedbridge", "convergence": verdict}
    return variables, coordinates, attributes | {"start": draws.start, "thin": draws.thin}


def _group_variables(names: tuple[str, ...]) -> Iterator[_Variable]:
    """Group elements into arrays. With a scalar ``sigma``, the array is ``sigma_by_case``."""
    used_names = {"chain", "draw"}

    def allocate_name(name: str) -> str:
        name = re.sub(r"[/\x00-\x1f]|^\W|\s$|^$", "_", name)
        while name in used_names:
            name += "_"
        used_names.add(name)
        return name

    arrays: dict[str, dict[int, str]] = {}
    for row, name in enumerate(names):
        array_name, subscript = split_element(name)
        if subscript is not None:
            arrays.setdefault(array_name, {})[row] = subscript
        else:
            yield _Variable(allocate_name(name), [row], np.array([0]), {})
    case_axes: dict[tuple[str, ...], str] = {}
    name_set = set(names)
    for array_name, subscripts in arrays.items():
        labels = tuple(subscripts.values())
        name = allocate_name(f"{array_name}_by_case" if array_name in name_set else array_name)
        if array_name in name_set:
            case_axes[labels] = case_axes.get(labels) or allocate_name("case")
            flat_indices, axes = np.arange(len(labels)), {case_axes[labels]: np.array(labels)}
        else:
            flat_indices, levels = _build_grid(labels)
            axes = {allocate_name(f"{name}_dim_{i}"): level for i, level in enumerate(levels)}
        yield _Variable(name, list(subscripts), flat_indices, axes)


def _build_grid(subscripts: tuple[str, ...]) -> tuple[IntArray, list[NDArray[Any]]]:
    """Return each element's flat index and each axis's labels, which keep BUGS' own indices."""
    ranks = {subscript.count(",") + 1 for subscript in subscripts}
    if len(ranks) == 1 and max(ranks) <= 16 and all(map(_INTEGER_SUBSCRIPT.fullmatch, subscripts)):
        indices = np.array([subscript.split(",") for subscript in subscripts], dtype=np.int64).T
        levels, codes = zip(*(np.unique(i, return_inverse=True) for i in indices), strict=True)
        shape = tuple(map(len, levels))
        if np.prod(shape, dtype=float) <= _MAX_CELLS_PER_ELEMENT * len(subscripts):
            return np.asarray(np.ravel_multi_index(codes, shape)), list(levels)
    return np.arange(len(subscripts)), [np.array(subscripts)]
