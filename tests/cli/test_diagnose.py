import numpy as np
import pytest

from bridge.posterior.draws import Draws
from bridge.results.export import write_rds


@pytest.mark.parametrize(
    ("drift", "status", "verdict"), [(0, 0, "Converged"), (3, 1, "Not converged")]
)
def test_exit_status_follows_convergence(scedbridge, tmp_path, drift, status, verdict):
    values = np.random.default_rng(1).normal(size=(1, 2, 2000)) + np.linspace(0, drift, 2000)
    write_rds(Draws(("mu",), values), tmp_path / "draws.rds")
    process = scedbridge("diagnose", "draws.rds", "--out", "out")
    assert (process.returncode, process.stderr) == (status, "")
    assert f"\n{verdict}:" in process.stdout
    assert (tmp_path / "out" / "report.html").is_file()
