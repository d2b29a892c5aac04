"""The parent of a script's R, which ends it with scedbridge: ``python -m ... COMMAND...``."""

import os
import subprocess
import sys

from bridge.processes import exit_with_parent

if __name__ == "__main__":
    exit_with_parent()
    status = subprocess.run(sys.argv[1:], stdin=subprocess.DEVNULL).returncode
    os._exit(status if status >= 0 else 128 - status)  # As a shell reports a signal.
