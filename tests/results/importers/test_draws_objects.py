"""posterior's and jags.samples' objects, against the mcmc.list of the same seeded rjags run."""

import gzip
import re
from compression import zstd
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from bridge.errors import InputError
from bridge.io import limits
from bridge.posterior.draws import Draws
from bridge.results.export import write_coda
from bridge.results.importers.arviz import convert_datatree
from bridge.results.importers.dispatch import read_result

FORMS = ["array", "df", "list", "matrix", "rvars"]


@pytest.fixture(scope="module")
def directory(rscript, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("draws_objects")
    rscript(Path(__file__).with_name("draws_objects.R"), cwd=output_directory)
    return output_directory


@pytest.fixture(scope="module")
def expected(directory):
    return read_result(directory / "chains.rds")


def assert_draws_equal(actual, expected):
    assert actual.names == expected.names
    assert_array_equal(actual.values, expected.values, strict=True)


@pytest.mark.parametrize("name", [*FORMS, "shuffled_df", "shuffled_array", "plain_df"])
def test_posterior_object_keeps_chains_order_and_names(directory, expected, name):
    assert_draws_equal(read_result(directory / f"{name}.rds"), expected)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        *(("traces", "chains"), ("trace_and_mean", "chains")),
        *(("trace", "chains_b"), ("trace_ranges", "chains_ranges")),
    ],
)
def test_jags_samples_equals_coda_samples(directory, name, reference):
    draws = read_result(directory / f"{name}.rds")
    assert_draws_equal(draws, read_result(directory / f"{reference}.rds"))
    assert (draws.start, draws.thin) == (103, 3)


def test_subset_of_rows_keeps_regular_iteration_labels(directory, expected):
    draws = read_result(directory / "subset_df.rds")
    assert_array_equal(draws.values, expected.values[:, ::2, 5::2])
    assert (draws.start, draws.thin) == (6, 2)
    draws = read_result(directory / "irregular_df.rds")
    assert_array_equal(draws.values, expected.values[..., [0, 1, 6]])
    assert (draws.start, draws.thin) == (1, 1)


def test_indexed_draws_matrix_is_one_chain_as_in_posterior(directory, expected):
    draws = read_result(directory / "shuffled_matrix.rds")
    assert_array_equal(draws.values, expected.values.reshape(7, 1, 60))


def test_rvar_elements_are_named_as_in_posterior(directory):
    draws = read_result(directory / "named_rvars.rds")
    assert "b[Bo,3]" in draws
    assert_draws_equal(draws, read_result(directory / "named_rvars_array.rds"))


def test_constant_rvar_is_broadcast_to_all_draws(directory, expected):
    draws = read_result(directory / "constant_rvars.rds")
    assert_draws_equal(draws.select(draws.names[2:]), expected.select(expected.names[:6]))
    assert_array_equal(draws["k[2]"], np.full((3, 20), 3.0), strict=True)


def test_resampled_matrix_keeps_its_row_order(directory):
    draws = read_result(directory / "resampled_matrix.rds")
    assert_draws_equal(draws, read_result(directory / "resampled_matrix_array.rds"))


def test_r_code_in_each_refusal_gives_readable_draws(directory, expected, rscript):
    refusals = {
        **{f"weighted.{form}": ("weighted draws", 60) for form in [*FORMS, "mcmc"]},
        "unequal_df": ("15 to 20 draws", 45),
        "unequal_list": ("15 to 20 draws", 45),
        "labelled_df": ("group is not numeric", 60),
        "repeated_df": ("repeated or missing", 120),
        "plain_matrix": ("holds no mcmc.list", 60),
        "plain_array": ("holds no mcmc.list", 60),
    }
    script = []
    for name, (cause, _) in refusals.items():
        with pytest.raises(InputError, match=cause) as error:
            read_result(directory / f"{name}.rds")
        advice = re.search(r"posterior::.*\)", str(error.value))[0]
        input_name = "df" if name == "repeated_df" else name
        script.append(f'x <- y <- readRDS("{input_name}.rds"); saveRDS({advice}, "{name}.fixed")')
    (directory / "advice.R").write_text("\n".join(script))
    rscript("advice.R", cwd=directory)
    for name, (_, draw_count) in refusals.items():
        draws = read_result(directory / f"{name}.fixed")
        assert (draws.names, draws.chain_count * draws.draw_count) == (
            expected.names,
            draw_count,
        ), name
        assert np.isin(draws["tau.c"], expected["tau.c"]).all()


def test_mean_monitors_are_not_draws(directory):
    with pytest.raises(InputError, match="trace of jags.samples"):
        read_result(directory / "means.rds")


def test_weights_are_refused_in_tables_coda_and_arviz(tmp_path):
    (tmp_path / "table.csv").write_text("node,mean,sd\na,1,2\n.log_weight,0,1\n")
    with pytest.raises(InputError, match="weighted draws"):
        read_result(tmp_path / "table.csv")
    values = np.ones((2, 2, 5))
    with pytest.raises(InputError, match="weighted draws"):
        read_result(write_coda(Draws(("a", ".log_weight"), values), tmp_path / "coda"))
    with pytest.raises(InputError, match="weighted draws"):
        convert_datatree(
            xr.Dataset(dict.fromkeys(["a", ".log_weight"], (("chain", "draw"), values[0])))
        )


def test_zstd_is_read_within_the_size_limit(directory, expected, tmp_path, monkeypatch):
    path = tmp_path / "recompressed"
    path.write_bytes(zstd.compress(gzip.decompress((directory / "chains.rds").read_bytes())))
    for each in [path, *directory.glob("zstd.rds")]:  # R writes zstd from version 4.5.
        assert_draws_equal(read_result(each), expected)
    monkeypatch.setattr(limits, "MAX_R_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_result(path)
