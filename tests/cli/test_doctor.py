import os


def parse_statuses(output):
    return {line.split()[1]: line.split()[0] for line in output.split("\n\n")[0].splitlines()}


def test_complete_toolchain_is_ok(scedbridge):
    process = scedbridge("doctor")
    assert process.returncode == 0
    assert set(parse_statuses(process.stdout).values()) == {"ok"}
    assert {"JAGS", "R", "coda", "rjags", "posterior", "nlme"} <= set(
        parse_statuses(process.stdout)
    )


def test_missing_r_is_reported_and_exits_0(scedbridge):
    process = scedbridge("doctor", env=os.environ | {"SCEDBRIDGE_R_HOME": ""})
    assert process.returncode == 0
    assert parse_statuses(process.stdout)["R"] == "missing"
    assert "Models can be fitted." in process.stdout


def test_broken_pyjags_exits_1_with_remedy(scedbridge, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "pyjags.py").write_text("import os; os._exit(1)")
    overrides = {"SCEDBRIDGE_R_HOME": "", "PYTHONPATH": str(tmp_path / "broken")}
    process = scedbridge("doctor", env=os.environ | overrides)
    assert process.returncode == 1
    assert "pip install --force-reinstall pyjags" in process.stdout
