import numpy as np
import pytest
import xarray as xr

from bridge.errors import InputError
from bridge.posterior.draws import Draws
from bridge.results.importers.arviz import convert_datatree
from bridge.results.importers.dispatch import read_result
from bridge.results.netcdf import to_datatree, write_netcdf

VALUES = np.arange(2 * 5 * 6.0).reshape(2, 5, 2, 3)


def test_elements_have_one_based_indices_or_labels(tmp_path):
    from arviz_base import from_dict

    posterior = {
        "b": VALUES,
        "mu": VALUES[..., 0, 0],
        "u": VALUES[..., 1],
        "k": VALUES[..., 0, 0] > 9,
    }
    tree = from_dict(
        {"posterior": posterior}, coords={"case": ["Ann", "Zoë"]}, dims={"u": ["case"]}
    )
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    for draws in (convert_datatree(tree), read_result(tmp_path / "fit.nc")):
        assert draws.names[:2] == ("b[1,1]", "b[2,1]")
        assert draws.names[6:] == ("mu", "u[Ann]", "u[Zoë]", "k")
        np.testing.assert_array_equal(draws["b[1,3]"], VALUES[..., 0, 2])
        np.testing.assert_array_equal(draws["u[Zoë]"], VALUES[..., 1, 1])


def test_own_datatree_and_file_keep_names_and_labels(tmp_path):
    names = ("sigma", "sigma[Ann]", "sigma[Ben]", "b[2,1]", "b[1,2]", "b[2,2]")
    draws = Draws(names, VALUES.reshape(6, 2, 5), start=501, thin=2)
    write_netcdf(draws, "converged", tmp_path / "posterior.nc")
    for actual in (
        convert_datatree(to_datatree(draws, "converged")),
        read_result(tmp_path / "posterior.nc"),
    ):
        assert (set(actual.names), actual.start, actual.thin) == (set(names), 501, 2)
        np.testing.assert_array_equal(actual.select(names).values, draws.values)


def test_file_without_draws_or_truncated_raises(tmp_path):
    path = tmp_path / "weather.nc"
    xr.Dataset({"rain": ("day", [1.0, 2.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(InputError, match="no posterior group"):
        read_result(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match="damaged"):
        read_result(path)


def test_declared_size_above_limit_raises(tmp_path):
    import h5netcdf

    with h5netcdf.File(tmp_path / "huge.nc", "w") as file:
        file.dimensions = {"chain": 4, "draw": 10**9}
        file.create_variable("x", ("chain", "draw"), float, chunks=(1, 100))
    with pytest.raises(InputError, match="the limits are"):
        read_result(tmp_path / "huge.nc")


def test_corruption_that_hangs_hdf5_raises(tmp_path):
    path = tmp_path / "posterior.nc"
    write_netcdf(Draws(("a", "b"), VALUES[..., 0]), "converged", path)
    content = path.read_bytes()
    # The first object in the heap of strings now has the number 0 and the size 0.
    offset = content.index(b"GCOL") + 16
    path.write_bytes(content[:offset] + bytes(16) + content[offset + 16 :])
    with pytest.raises(InputError, match="damaged"):
        read_result(path)
