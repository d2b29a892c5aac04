import subprocess
import sys

SCRIPT = """
import signal, time
from bridge.cli.signals import handle_termination_signals

class Handle:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

with handle_termination_signals():
    Handle()
    time.sleep(20)
"""


def test_signal_in_finaliser_stops_command():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (143, "Stopped.\n")
