import os
import subprocess
import sys

# It has no __main__ guard, and it calls simulate inside a running event loop, as a notebook does.
SCRIPT = """
import asyncio, functools
import numpy as np, pandas as pd
import bridge
from beside import PHASES

print("started")

@functools.cache
def sessions():
    return np.arange(1, 11)

def make(rng, jump):
    outcome = rng.normal(size=10) + jump * (sessions() > 5)
    frame = pd.DataFrame({"session": sessions(), "phase": PHASES, "outcome": outcome})
    return frame, {"level_change": jump}

async def cell():
    return bridge.simulate(
        generator=make, factors={"jump": [0, 20]}, models=["io"], replications=5, seed=1, workers=1
    )

result = asyncio.run(cell())
print(result.measures["mean"].round(-1).abs().tolist(), "<table>" in result._repr_html_())
"""


def test_unguarded_script_runs_own_generator_and_leaves_no_files(tmp_path):
    directory = tmp_path / "mes données"
    directory.mkdir()
    (directory / "étude 1.py").write_text(SCRIPT, encoding="utf-8")
    (directory / "beside.py").write_text("PHASES = list('AAAAABBBBB')", encoding="utf-8")
    command = [sys.executable, "-B", "étude 1.py"]
    variables = os.environ | {"TMPDIR": str(directory)}
    process = subprocess.run(
        command, cwd=directory, env=variables, capture_output=True, text=True, timeout=300
    )
    assert process.stdout == "started\n[0.0, 20.0] True\n", process.stderr
    assert all(line.startswith("Fitting") for line in process.stderr.splitlines())
    assert len(list(directory.iterdir())) == 2
