import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def rscript():
    program = shutil.which("Rscript", path=Path(sys.prefix, "bin")) or shutil.which("Rscript")
    if (
        not program
        or subprocess.run([program, "-e", "library(rjags)"], capture_output=True).returncode
    ):
        pytest.skip("needs R with rjags")

    def run_rscript(*arguments, cwd):
        process = subprocess.run([program, *arguments], cwd=cwd, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_rscript


@pytest.fixture(scope="session")
def r_outputs(rscript, tmp_path_factory):
    """The output directory of results.R."""
    directory = tmp_path_factory.mktemp("from R é")
    rscript(Path(__file__).with_name("results.R"), cwd=directory)
    return directory
