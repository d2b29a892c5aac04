import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from bridge.errors import EngineError
from bridge.posterior.draws import Draws
from bridge.r import installation
from bridge.r.diagnostics import compute_coda_tables
from bridge.r.embedded import RWarning
from bridge.r.session import get_r_status, open_r_session

DRAWS = Draws(("a",), np.random.default_rng(1).normal(size=(1, 2, 50)))


def get_only_note():
    coda = compute_coda_tables(DRAWS)
    (note,) = coda.notes
    assert not coda
    assert "\n" not in note
    return note


def create_broken_r_home(home, version):
    (home / "bin").mkdir()
    (home / "bin" / "R").touch()
    (home / "library" / "base").mkdir(parents=True)
    (home / "library" / "base" / "DESCRIPTION").write_text(f"Package: base\nVersion: {version}\n")
    return str(home)


def test_r_conditions_are_converted_and_session_survives():
    with open_r_session() as session:
        with pytest.raises(EngineError, match='R stopped: Zoë\'s "fault"'):
            session.call("stop", 'Zoë\'s "fault"')
        with pytest.warns(RWarning, match="NaNs produced"):
            assert np.isnan(session.call("sqrt", -1.0)[0])
        with pytest.warns(RWarning, match="capped"):
            antithetic = Draws(
                ("a", "b"), np.diff(np.random.default_rng(1).normal(size=(2, 2, 999)))
            )
            session.call("summarise_with_posterior", antithetic, 2)
        assert session.call("identity", 'stop("ran")') == ['stop("ran")']


def test_environment_r_is_used_without_activation(monkeypatch, tmp_path):
    if not installation.require_r_home().is_relative_to(sys.prefix):
        pytest.skip("this environment has no R of its own")
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("R_HOME", create_broken_r_home(tmp_path, "4.4.0"))
    assert compute_coda_tables(DRAWS)


def test_missing_r_gives_install_note(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("R_HOME", raising=False)
    monkeypatch.setitem(sys.modules, "rpy2", None)
    assert get_only_note() == (
        "No coda tables: R was not found; install R and its coda package, "
        'then run pip install ".[r]" or uv tool install --python 3.14 ".[r]" in the clone.'
    )


def test_missing_rpy2_gives_install_note(monkeypatch):
    monkeypatch.setitem(sys.modules, "rpy2", None)
    assert 'pip install ".[r]"' in get_only_note()


@pytest.mark.parametrize(("version", "cause"), [("3.6.3", "too old"), ("4.4.0", "cannot start R")])
def test_old_or_broken_r_gives_cause(monkeypatch, tmp_path, version, cause):
    monkeypatch.setenv(installation.R_HOME_VARIABLE, create_broken_r_home(tmp_path, version))
    assert cause in get_only_note()


def test_missing_coda_gives_install_note(monkeypatch, tmp_path):
    for package in (installation.require_r_home() / "library").iterdir():
        if package.name != "coda":
            (tmp_path / package.name).symlink_to(package)
    profile = tmp_path / "profile"
    profile.write_text('assign(".lib.loc", Sys.getenv("ONLY"), environment(.libPaths))\n')
    monkeypatch.setenv("ONLY", str(tmp_path))
    monkeypatch.setenv("R_PROFILE_USER", str(profile))
    assert 'R lacks the package coda; in R, run install.packages("coda").' in get_only_note()
    status = get_r_status(("coda", "nlme"))
    assert (status.has_package("coda"), status.has_package("nlme"), status.error_message) == (
        False,
        True,
        None,
    )


def test_killed_r_raises_engine_error():
    with open_r_session() as session:
        os.kill(int(session.call("Sys.getpid")[0]), signal.SIGKILL)
        with pytest.raises(EngineError, match="R's process died"):
            session.call("Sys.getpid")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_busy_r_exits_with_parent(signal_number, tmp_path):
    code = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from bridge.r.session import open_r_session\n"
        "with open_r_session() as r:\n"
        "    print(int(r.call('Sys.getpid')[0]), flush=True); r.call('Sys.sleep', 600)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=-1, stderr=-1, env=environment
    ) as parent:
        child_pid = int(parent.stdout.readline())
        time.sleep(0.1)
        parent.send_signal(signal_number)
        parent.wait(30)
    for _ in range(300):
        state = subprocess.run(
            ["ps", "-o", "stat=", "-p", str(child_pid)], capture_output=True
        ).stdout
        if state.strip()[:1] in (b"", b"Z"):
            assert not list(tmp_path.iterdir())
            return
        time.sleep(0.1)
    pytest.fail("R outlived its parent")
