import numpy as np
import pytest

from bridge.errors import InputError
from bridge.posterior.draws import Draws
from bridge.results.export import write_coda, write_rds
from bridge.results.importers.dispatch import read_result

NAMES = ("b[1,2]", "sigma[Zoë O'Neil]", 'x["a" #1]', "system('ls')", "back\\slash", "edge")


@pytest.fixture
def special_draws():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 2, 2000)) * 10.0 ** rng.integers(-200, 200, (6, 2, 2000))
    values[-1, 0, :4] = np.nan, np.inf, -np.inf, 0
    return Draws(NAMES, values, start=99_999, thin=7)


@pytest.mark.parametrize("write", [write_coda, write_rds])
def test_export_round_trips_exactly(tmp_path, special_draws, write):
    actual = read_result(write(special_draws, tmp_path / "my résults"))
    assert (actual.names, actual.start, actual.thin) == (NAMES, 99_999, 7)
    np.testing.assert_array_equal(actual.values, special_draws.values)


def test_r_reads_exports_as_identical_mcmc_list(r_outputs, rscript, tmp_path):
    draws = read_result(r_outputs / "plain.rds")
    write_rds(draws, tmp_path / "export.rds")
    write_coda(draws, tmp_path / "coda")
    script = """
        library(coda)
        expected <- readRDS(commandArgs(TRUE))
        chains <- lapply(sprintf("coda/CODAchain%d.txt", 1:2), read.coda, "coda/CODAindex.txt",
                         quiet = TRUE)
        for (k in 1:2) rownames(chains[[k]]) <- NULL
        cat(identical(readRDS("export.rds"), expected), identical(mcmc.list(chains), expected))
    """
    assert rscript("-e", script, r_outputs / "plain.rds", cwd=tmp_path) == "TRUE TRUE"


def test_r_reads_special_names_and_numbers(rscript, tmp_path, special_draws):
    write_rds(special_draws, tmp_path / "export.rds")
    write_coda(special_draws, tmp_path / "coda")
    script = """
        invisible(Sys.setlocale("LC_CTYPE", "C.UTF-8"))
        rds <- readRDS("export.rds")[[1]]
        text <- coda::read.coda("coda/CODAchain1.txt", "coda/CODAindex.txt", quiet = TRUE)
        writeBin(c(rds, text), "values.bin")
        writeLines(c(colnames(rds), colnames(text)), "names.txt", useBytes = TRUE)
    """
    rscript("-e", script, cwd=tmp_path)
    for values in np.fromfile(tmp_path / "values.bin").reshape(2, 6, -1):
        np.testing.assert_array_equal(values, special_draws.values[:, 0])
    assert tuple((tmp_path / "names.txt").read_text("utf-8").splitlines()) == NAMES * 2


@pytest.mark.parametrize("write", [write_coda, write_rds])
def test_existing_export_requires_overwrite(tmp_path, special_draws, write):
    write(special_draws, tmp_path / "out")
    with pytest.raises(InputError, match="already"):
        write(special_draws.select(["edge"]), tmp_path / "out")
    assert read_result(tmp_path / "out").names == NAMES
    write(special_draws.select(["edge"]), tmp_path / "out", overwrite=True)
    assert read_result(tmp_path / "out").names == ("edge",)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
