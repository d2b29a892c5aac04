import pandas as pd


def test_single_replication_leaves_all_numbers_undecided(scedbridge, tmp_path):
    process = scedbridge(
        "replicate", "baek2020", "--replications", 1, "--cross-check", 0, "--workers", 1
    )
    assert process.returncode == 0, process.stderr
    (directory,) = (tmp_path / "runs").iterdir()
    table = pd.read_csv(directory / "comparison.csv")
    assert table["mcse"].isna().all()
    assert set(table["verdict"]) == {"close"}
    assert "100 are undecided" in process.stdout
    assert "close (undecided)" in process.stdout
    assert (directory / "figures" / "figure-3.svg").exists()


def test_unknown_paper_error_lists_papers(scedbridge):
    process = scedbridge("replicate", "natesan")
    assert process.returncode == 2
    assert "baek2020 or natesan2021" in process.stderr
