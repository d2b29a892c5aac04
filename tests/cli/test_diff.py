import numpy as np
import pytest

from bridge.posterior.draws import Draws
from bridge.results.export import write_coda


@pytest.fixture(autouse=True)
def coda_files(tmp_path):
    values = np.random.default_rng(1).normal(size=(2, 4, 1000))
    write_coda(Draws(("mu", "extra"), values), tmp_path / "my coda")


@pytest.mark.parametrize(
    ("row", "verdict", "status"),
    [
        ("0.01,1.00,0.010", "same", 0),
        ("0.51,1.00,0.010", "different", 1),
        ("0.01,1.00,0.200", "too few draws to tell", 1),
    ],
)
def test_only_same_exits_0(scedbridge, tmp_path, row, verdict, status):
    (tmp_path / "paper.csv").write_text(f"node,mean,sd,MC error\nlevel,{row}\n")
    process = scedbridge("diff", "my coda", "paper.csv", "--map", "mu=level")
    assert (process.returncode, process.stderr) == (status, "")
    assert f"Verdict: {verdict}." in process.stdout
    assert "Only in A, so not compared: extra." in process.stdout
    assert len(list(tmp_path.glob("runs/diff-*/diff.csv"))) == 1


def test_no_common_node_exits_2_with_one_message(scedbridge, tmp_path):
    (tmp_path / "paper.csv").write_text("node,mean\nlevel,0.0\n")
    process = scedbridge("diff", "my coda", "paper.csv")
    assert process.returncode == 2
    assert "no node in common" in process.stderr
    assert process.stderr.count("\n") == 1
