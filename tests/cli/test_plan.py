from importlib.resources import files

import bridge
from bridge.io.csv import read_result_csv

COLUMNS = ["model", "parameter", "power", "false_positive_rate", "coverage", "rmse", "width"]
QUICK_OPTIONS = "--replications", 20, "--workers", 1, "--out", "plan"


def test_plan_prints_recommendation_first_and_marks_defaults(scedbridge, tmp_path):
    design = "--baseline", 6, "--treatment", "5,10", "--effect", 1.5, "--trend-change", 0.2
    process = scedbridge("plan", *design, *QUICK_OPTIONS)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith(("Use ", "No "))
    assert "--rho 0.2 (default)" in process.stdout
    table = read_result_csv(tmp_path / "plan/plan.csv")
    assert list(table)[:12] == COLUMNS + [f"{name}_mcse" for name in COLUMNS[2:]]
    counts = table["parameter"].value_counts().to_dict()
    assert counts == {"level_change": 10, "mean_effect": 10, "trend_change": 6}
    assert table["power"].between(0, 1).all()


def test_plan_accepts_run_directory(scedbridge, tmp_path):
    data = str(files("bridge.examples") / "simulated_one_case.csv")
    fit = bridge.fit(data, model="averaged", engine="native", seed=1)
    fit.save(tmp_path / "run")
    process = scedbridge("plan", "run", *QUICK_OPTIONS)
    assert process.returncode == 0, process.stderr
    assert "drawn from the posterior of averaged" in process.stdout
    table = read_result_csv(tmp_path / "plan/plan.csv")
    assert set(table["model"]) == {"averaged", "sa", "si", "ns", "io"}
    assert table["parameter"].unique().tolist() == ["mean_effect", "level_change"]


def test_non_numeric_list_exits_with_status_2(scedbridge):
    process = scedbridge("plan", "--baseline", "5-10", "--treatment", 5, "--effect", 1)
    assert process.returncode == 2
    assert process.stderr.startswith("Error: --baseline 5-10: give a number")
