"""Data and inits from files that real R saved."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.errors import InputError
from bridge.r.installation import require_r_home

MODEL = """model {
  for (i in 1:N) { y[i] ~ dnorm(b[g[i]] + x[i, 2] * flag[i] + z[1, i, 2], 1) }
  for (k in 1:2) { b[k] ~ dnorm(0, 1) }
}"""
EXPECTED = {
    "N": [3],
    "y": [1.5, np.nan, 0.1],
    "g": [2, 1, 2],
    "flag": [1, 0, np.nan],
    "x": [[1, 4], [2, 5], [3, 6]],
    "z": [[[1, 4], [2, 5], [3, 6]]],
}
SCRIPT = """
N <- 3L; y <- c(1.5, NA, 0.1); g <- factor(c("b", "a", "b")); flag <- c(TRUE, FALSE, NA)
x <- matrix(1:6, 3); z <- array(1:6, c(1, 3, 2))
dat <- list(N = N, y = y, g = g, flag = flag, x = x, z = z, unused = 1:1e9, title = "text")
chains <- list(list(b = c(1, 2), .RNG.name = "base::Super-Duper"), list(b = c(3, 4)))
saveRDS(dat, "list.rds")
saveRDS(dat, "ascii.txt", ascii = TRUE)
saveRDS(modifyList(dat, list(x = as.data.frame(x))), "frame_as_matrix.rds")
save(dat, file = "list.RData")
save(N, y, g, flag, x, z, file = "objects.RData")
frame <- data.frame(y, g, flag, name = "Ana"); frame$x <- x
save(frame, N, z, file = "frame.RData")
saveRDS(chains, "chains.rds")
saveRDS(list(inits = chains, data = dat), "bundle.rds")
saveRDS(chains[[2]], "chain.rds")
b <- c(3, 4); save(b, file = "chain.RData")
fit <- lm(y ~ 1, y = TRUE); helper <- function() 1
save(chains, fit, helper, dat, y, file = "workspace.RData")
save(b, dat, file = "truth.RData")
saveRDS(function() list(b = rnorm(2)), "function.rds")
inits <- function() list(b = c(1, 2))
saveRDS(replicate(4, inits(), simplify = FALSE), "replicated.rds")
saveRDS(list(y = 1:1e9), "large.rds")
saveRDS(list(y = c("a", "b")), "text.rds")
saveRDS(list(y = 1, y = 2), "twice.rds")
saveRDS(data.frame(y = factor(c(10, 20))), "numerals.rds")
saveRDS(list(y = factor(c(10, 20))), "codes.rds")
saveRDS(list(Ana = data.frame(y = 1:2), Bo = data.frame(y = 3)), "cases.rds")
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("r_objects")
    (output_directory / "save.R").write_text(SCRIPT)
    subprocess.run([require_r_home() / "bin/Rscript", "save.R"], cwd=output_directory, check=True)
    return output_directory


@pytest.mark.parametrize(
    "name",
    [
        *("list.rds", "ascii.txt", "frame_as_matrix.rds", "list.RData", "objects.RData"),
        *("frame.RData", "workspace.RData", "bundle.rds", "truth.RData:dat"),
    ],
)
def test_each_container_gives_arrays_in_r_orientation(directory, name):
    data = load_inputs(read_model(MODEL), directory / name).data
    assert data.keys() == EXPECTED.keys()
    for key, values in EXPECTED.items():
        assert_array_equal(data[key], np.array(values, float), strict=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("chains.rds", [[1, 2], [3, 4]]),
        ("workspace.RData", [[1, 2], [3, 4]]),
        ("workspace.RData:chains", [[1, 2], [3, 4]]),
        ("bundle.rds", [[1, 2], [3, 4]]),
        ("chain.rds", [[3, 4]]),
        ("chain.RData", [[3, 4]]),
        ("replicated.rds", [[1, 2]] * 4),
    ],
)
def test_inits_are_read_per_chain(directory, name, expected):
    inputs = load_inputs(read_model(MODEL), directory / "list.rds", directory / name)
    assert [chain.values["b"].tolist() for chain in inputs.inits] == expected
    assert "b" not in inputs.data


@pytest.mark.parametrize(
    ("name", "expected"),
    [("numerals.rds", [10, 20]), ("codes.rds", [1, 2]), ("cases.rds", [1, 2, 3])],
)
def test_frames_read_as_tables_and_lists_as_in_rjags(directory, name, expected):
    assert load_inputs(read_model(MODEL), directory / name).data["y"].tolist() == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("truth.RData", "separate object b.*truth.RData:dat"),
        ("truth.RData:other", "no object called other. Choose from b, dat"),
        ("function.rds", r"replicate\(4, inits\(\), simplify = FALSE\)"),
        ("large.rds", "limit of 20,000,000 values"),
        ("text.rds", "y is not an array of numbers"),
        ("twice.rds", "y is given twice"),
    ],
)
def test_unusable_object_is_refused(directory, name, message):
    with pytest.raises(InputError, match=message):
        load_inputs(read_model(MODEL), directory / name)
