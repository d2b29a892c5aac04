import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from bridge.errors import InputError
from bridge.posterior.draws import Draws
from bridge.results.netcdf import read_netcdf, to_datatree, write_netcdf

NAMES = (
    *("sigma", "sigma[Ben]", "sigma[Zoë, 2/3]", "level_change:C/D", "level_change:C/D[Ben]"),
    *("m[1,2]", "m[2,2]", "m[2,3]", "chain", "draw[1]", "case", "d[1,1]", "d[2,2]"),
    *(f"d[{i},{i}]" for i in range(3, 9)),
)


def build_draws(names):
    values = np.random.default_rng(1).normal(size=(len(names), 2, 30))
    return Draws(tuple(names), values, start=1005, thin=5)


def assert_draws_equal(a, b):
    assert (a.names, a.start, a.thin) == (b.names, b.start, b.thin)
    np.testing.assert_array_equal(a.values, b.values)


def test_arviz_opens_file_and_finds_each_parameter(tmp_path):
    import arviz

    draws = build_draws(NAMES)
    write_netcdf(draws, "not converged", tmp_path / "posterior.nc")
    posterior = arviz.from_netcdf(tmp_path / "posterior.nc").posterior
    xr.testing.assert_identical(
        posterior.to_dataset(), to_datatree(draws, "not converged").posterior.to_dataset()
    )
    np.testing.assert_array_equal(posterior["sigma"], draws["sigma"])
    np.testing.assert_array_equal(posterior["sigma_by_case"][:, :, 0], draws["sigma[Ben]"])
    np.testing.assert_array_equal(posterior["m"].sel(m_dim_0=2, m_dim_1=3), draws["m[2,3]"])
    assert posterior["m"].sel(m_dim_0=1, m_dim_1=3).isnull().all()
    assert posterior["d"].shape == (2, 30, 8)
    assert posterior.attrs["convergence"] == "not converged"
    assert_draws_equal(read_netcdf(tmp_path / "posterior.nc"), draws)


labels = st.text(st.sampled_from("ab1 0,/.[]:é\n-_"), max_size=4)
names = st.one_of(labels, st.builds("{}[{}]".format, st.sampled_from(["a", "b", "."]), labels))


@given(st.lists(names, min_size=1, max_size=6, unique=True))
def test_arbitrary_names_round_trip(tmp_path_factory, parameter_names):
    path = tmp_path_factory.getbasetemp() / "any names é.nc"
    write_netcdf(build_draws(parameter_names), "converged", path)
    assert_draws_equal(read_netcdf(path), build_draws(parameter_names))


def test_truncated_file_raises(tmp_path):
    path = tmp_path / "posterior.nc"
    write_netcdf(build_draws(NAMES), "converged", path)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match="posterior.nc is missing, damaged"):
        read_netcdf(path)
