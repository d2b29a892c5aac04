"""Locate and check the R installation without starting it."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from bridge.errors import EngineError

MIN_R_VERSION = (4, 0)
R_HOME_VARIABLE = "SCEDBRIDGE_R_HOME"
_INSTALL_COMMAND = 'pip install ".[r]" or uv tool install --python 3.14 ".[r]" in the clone'


def find_r_home() -> Path | None:
    """Return the R of `R_HOME_VARIABLE`, else of this Python environment, R_HOME or PATH."""
    if R_HOME_VARIABLE in os.environ:
        return _validate_home(os.environ[R_HOME_VARIABLE])
    # The environment's R precedes the system's, because conda's rpy2 fails with any other.
    return (
        _validate_home(Path(sys.prefix, "lib", "R"))
        or _validate_home(os.environ.get("R_HOME", ""))
        or _find_home_on_path()
    )


def read_r_version(home: Path) -> str | None:
    try:
        description = (home / "library" / "base" / "DESCRIPTION").read_bytes()
    except OSError:
        return None
    match = re.search(rb"^Version: (\d+(?:\.\d+)+)", description, re.MULTILINE)
    return match[1].decode() if match else None


def require_r_home() -> Path:
    """Return R's home directory, or raise a one-line EngineError that says what to install."""
    home, has_rpy2 = find_r_home(), find_spec("rpy2") is not None
    if home is None and R_HOME_VARIABLE in os.environ:
        raise EngineError(
            f"{R_HOME_VARIABLE} names no R; set it to what `R RHOME` prints, or unset it."
        )
    if home is None:
        rpy2_step = "" if has_rpy2 else f", then run {_INSTALL_COMMAND}"
        raise EngineError(f"R was not found; install R and its coda package{rpy2_step}.")
    if (version := read_r_version(home)) and tuple(map(int, version.split("."))) < MIN_R_VERSION:
        minimum = ".".join(map(str, MIN_R_VERSION))
        raise EngineError(f"R {version} in {home} is too old; install R {minimum} or newer.")
    if not has_rpy2:
        raise EngineError(f"rpy2 is not installed; run {_INSTALL_COMMAND}.")
    return home


def build_r_environment(home: Path) -> dict[str, str]:
    """Return the variables that activating the conda environment of `home` would set."""
    variables = {"R_HOME": str(home)}
    if home.is_relative_to(sys.prefix):
        directories = [str(Path(sys.prefix, "bin")), *os.get_exec_path()]
        variables["PATH"] = os.pathsep.join(dict.fromkeys(directories))
    return variables


def _validate_home(home: str | Path) -> Path | None:
    return Path(home).absolute() if home and Path(home, "bin", "R").is_file() else None


def _find_home_on_path() -> Path | None:
    try:
        process = subprocess.run(["R", "RHOME"], capture_output=True, text=True, timeout=20)
    except OSError, subprocess.TimeoutExpired:
        return None
    return _validate_home(process.stdout.strip().rpartition("\n")[2])
