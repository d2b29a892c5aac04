"""Test an HDF5 file in a child process: one corrupt byte can hang or crash the HDF5 library."""

import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from bridge.errors import InputError
from bridge.processes import build_child_environment

_MIN_CPU_SECONDS, _MAX_CPU_SECONDS = 3, 120
_BYTES_PER_SECOND = 2_000_000


def check_hdf5_readable(path: Path) -> None:
    """Raise InputError if reading the names and attributes in `path` fails, hangs or crashes."""
    cpu_seconds = min(_MIN_CPU_SECONDS + path.stat().st_size // _BYTES_PER_SECOND, _MAX_CPU_SECONDS)
    command = [sys.executable, "-P", "-m", __name__, str(path), str(cpu_seconds)]
    process = subprocess.run(command, capture_output=True, input=b"", env=build_child_environment())
    if process.returncode:
        raise InputError(f"{path} is damaged or is not netCDF-4. Copy it, or save it again.")


def _read_metadata(name: str, item: Any) -> None:
    # Continue after an error: the real reader may skip the part that fails, and hang on the next.
    for key in item.attrs:
        with suppress(Exception):
            item.attrs.get(key)
    with suppress(Exception):
        if item.dtype == "O":
            item[()]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[2]), int(sys.argv[2])))
    import h5py

    with h5py.File(sys.argv[1], "r", locking=False) as file:
        _read_metadata("/", file)
        file.visititems(_read_metadata)
