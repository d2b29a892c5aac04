import gzip

import numpy as np
import pytest

from bridge.errors import InputError
from bridge.io import limits
from bridge.results.importers.dispatch import read_result

NAMES = ("b[1,1]", "b[2,1]", "b[1,2]", "b[2,2]", "b[1,3]", "b[2,3]", "tau.c")


@pytest.fixture(scope="module")
def values(r_outputs):
    return np.fromfile(r_outputs / "values.bin").reshape(2, 7, 1000).transpose(1, 0, 2)


@pytest.mark.parametrize(
    "file",
    [
        *("plain.rds", "xz.rds", "bzip2.rds", "uncompressed.rds", "version2.rds"),
        *("list_of_chains.rds", "runjags.rds", "R2jags.rds", "jagsUI.rds", "R2WinBUGS.rds"),
        *("workspace.RData", "many.RData", "several.RData:fits$R2jags"),
    ],
)
def test_container_keeps_draw_order_and_labels(r_outputs, values, file):
    draws = read_result(r_outputs / file)
    assert (draws.names, draws.start, draws.thin) == (NAMES, 103, 3)
    np.testing.assert_array_equal(draws.values, values)


def test_ascii_workspace_is_read(r_outputs, values):
    np.testing.assert_allclose(read_result(r_outputs / "ascii.RData").values, values, rtol=1e-14)


def test_single_chain_and_unnamed_node_are_read(r_outputs, values):
    np.testing.assert_array_equal(read_result(r_outputs / "one_chain.rds").values, values[:, 1:])
    np.testing.assert_array_equal(read_result(r_outputs / "one_node.rds")["var1"], values[-1])


def test_several_results_require_object_name(r_outputs):
    with pytest.raises(InputError, match=r"several results.*fits\$runjags.*other"):
        read_result(r_outputs / "several.RData")
    assert read_result(r_outputs / "several.RData:other").start == 1603
    with pytest.raises(InputError, match="no result called third"):
        read_result(r_outputs / "several.RData:third")


def test_object_without_draws_raises(r_outputs):
    with pytest.raises(InputError, match="holds no mcmc.list"):
        read_result(r_outputs / "no_draws.rds")


@pytest.mark.parametrize("file", ["plain.rds", "uncompressed.rds", "xz.rds"])
def test_truncated_file_raises(r_outputs, tmp_path, file):
    (tmp_path / file).write_bytes((r_outputs / file).read_bytes()[:-200])
    with pytest.raises(InputError, match="cut short"):
        read_result(tmp_path / file)


def test_decompressed_size_limit_is_enforced(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_R_BYTES", 10**6)
    (tmp_path / "big.rds").write_bytes(gzip.compress(bytes(2 * 10**6)))
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_result(tmp_path / "big.rds")


def test_object_count_limit_is_enforced(r_outputs, monkeypatch):
    monkeypatch.setattr(limits, "MAX_R_OBJECTS", 1000)
    with pytest.raises(InputError, match="limit of 1,000 R objects"):
        read_result(r_outputs / "many.RData")
