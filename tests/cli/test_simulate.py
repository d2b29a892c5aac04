import resource
import signal
import subprocess
import sys
import time

import psutil
from pandas.testing import assert_frame_equal

import bridge
from bridge.simulation.result import read_simulation

STUDY = """
seed = 1
replications = 150
parameters = ["level_change"]
factors = {rho = [0.0, 0.5]}
constants = {baseline = 5, treatment = 5}
sampling = {min_ess = 200}
models = [{name = "io"}, {name = "ns"}]
"""
COMMAND = "simulate", "study.toml", "--workers", "1", "--out", "résultat 1"


def interrupt_run(directory, signal_number, before_signal=lambda run: None):
    """Signal a long run once it has stored more fits, and wait for all its processes to end."""
    parts = directory / "résultat 1/parts"
    before = len(list(parts.glob("*.parquet")))
    command = [sys.executable, "-m", "bridge", *COMMAND, "--replications", "100000"]
    run = subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True)
    try:
        while len(list(parts.glob("*.parquet"))) < before + 2:
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.01)
        children = psutil.Process(run.pid).children(recursive=True)
        before_signal(run)
        run.send_signal(signal_number)
        stderr = run.communicate(timeout=120)[1]
    finally:
        run.kill()
    deadline = time.monotonic() + 60
    while any(map(is_alive, children)):
        assert time.monotonic() < deadline, "a worker outlived its run"
        time.sleep(0.05)
    return stderr


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_run_resumes_after_signals_concurrent_run_and_full_disk(scedbridge, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY, encoding="utf-8")
    directory = tmp_path / "résultat 1"

    def start_concurrent_run(run):
        run.send_signal(signal.SIGSTOP)
        concurrent = scedbridge(*COMMAND)
        assert concurrent.returncode == 2 and "Another run is writing" in concurrent.stderr

    interrupt_run(tmp_path, signal.SIGKILL, start_concurrent_run)
    saved = read_simulation(directory).fits
    assert len(saved) and not (directory / "measures.csv").exists()

    stderr = interrupt_run(tmp_path, signal.SIGTERM)
    assert stderr.endswith("run the same command with --out 'résultat 1'\n")
    assert "Traceback" not in stderr

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    full = scedbridge(*COMMAND, preexec_fn=limit_file_size)
    assert full.returncode == 2 and "The fits saved so far are safe" in full.stderr

    process = scedbridge(*COMMAND)
    assert process.returncode == 0, process.stderr
    assert "600 fits; 600 converged" in process.stdout
    stored = read_simulation(directory)
    assert len(stored.fits.merge(saved)) == len(saved)
    assert not stored.fits.duplicated(["condition", "replication", "model"]).any()
    uninterrupted = bridge.simulate(tmp_path / "study.toml", workers=2).estimates
    resumed = stored.estimates.query("replication <= 150").reset_index(drop=True)
    assert_frame_equal(resumed, uninterrupted, check_exact=True)
