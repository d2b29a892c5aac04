import json
import signal
import subprocess
import sys
import time

import psutil
import pytest

COLUMNS = "parameter,mean,sd,mcse,q2.5,median,q97.5,ess_bulk,ess_tail,r_hat"


def test_fit_converges_and_does_not_overwrite(scedbridge, examples, tmp_path):
    arguments = "fit", examples / "simulated_one_case.csv", "--model", "sa", "--out", "run"
    process = scedbridge(*arguments, "--seed", 1, "--figures", "pdf")
    assert process.returncode == 0, process.stderr
    summary = (tmp_path / "run" / "summary.csv").read_text()
    assert summary.splitlines()[0] == COLUMNS
    assert (tmp_path / "run" / "figures" / "graph.pdf").read_bytes().startswith(b"%PDF")
    record = (tmp_path / "run" / "run.json").read_text()
    assert str(examples) not in record
    assert "gelman.diag" in json.dumps(json.loads(record)["coda"])

    assert scedbridge(*arguments).returncode == 2
    assert (tmp_path / "run" / "summary.csv").read_text() == summary


def test_unconverged_run_is_saved_marked_and_exits_1(scedbridge, examples, tmp_path):
    data = examples / "simulated_reading.csv"
    process = scedbridge("fit", data, "--engine", "native", "--samples", 50, "--out", "run")
    assert process.returncode == 1
    files = "summary.csv", "estimates.csv", "report.html"
    for text in (process.stdout, *((tmp_path / "run" / name).read_text() for name in files)):
        assert "not converged" in text.lower()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "ols"], "no model 'ols'"),
        (["--engine", "stan"], "no engine 'stan'"),
        (["--prior", "slope=normal(0,1)"], "no prior called 'slope'"),
        (["--follow-up", "3"], "--follow-up sets the session of between_case_smd"),
        (["--chains", "0"], "--chains is 0"),
        (["--trials", "session"], "--family binomial"),
    ],
)
def test_bad_option_exits_2_without_output(scedbridge, examples, tmp_path, flags, message):
    process = scedbridge("fit", examples / "simulated_one_case.csv", *flags)
    assert process.returncode == 2
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL]
)
def test_signal_leaves_no_process_and_no_result(examples, tmp_path, signal_number):
    data = examples / "simulated_one_case.csv"
    command = [sys.executable, "-m", "bridge", "fit", data, "--burn-in=900000000", "--out=run"]
    # A test runner that was started in the background passes on ignored signals.
    fit = psutil.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: (
            signal_number == signal.SIGKILL or signal.signal(signal_number, signal.SIG_DFL)
        ),
    )
    while fit.poll() is None and sum(c.cpu_times().user > 0.3 for c in fit.children()) < 4:
        time.sleep(0.05)
    children = fit.children(recursive=True)
    fit.send_signal(signal_number)
    # The pipe closes only when every process that inherited it has ended.
    _, stderr = fit.communicate(timeout=60)
    assert len(children) >= 4
    assert stderr == (b"" if signal_number == signal.SIGKILL else b"Stopped.\n")
    _, alive = psutil.wait_procs(children, timeout=5)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert not (tmp_path / "run").exists()


def test_large_study_uses_native_engine_and_prints_reason(scedbridge, series, tmp_path):
    series(Ann="A" * 300 + "B" * 300).to_csv(tmp_path / "long.csv", index=False)
    process = scedbridge("fit", "long.csv", "--model", "io", "--seed", 1, "--out", "run")
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["engine"] == "native"
    assert "observations" in record["engine_reason"]
    assert f"Engine: native, {record['engine_reason']}." in process.stdout
    assert process.stdout.partition("p_negative\n")[2].split()[:2] == ["io", "mean_effect"]


@pytest.mark.parametrize("arguments", [[], ["fit"], ["effects"], ["run"], ["diff"]], ids=str)
def test_help_does_not_import_numpy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "bridge", *arguments, "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in process.stderr
    assert "numpy" not in process.stderr
