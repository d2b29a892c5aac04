"""Time run-script against plain Rscript: ``python benchmarks/run_script.py``."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bridge.r.installation import build_r_environment, require_r_home

SCRIPT = """
set.seed(1)
code <- "model {{ for (i in 1:200) {{ y[i] ~ dt(m, 1 / s^2, 4) }}
  m ~ dnorm(0, 0.01); s ~ dunif(0, 10) }}"
for (k in 1:{call_count}) {{
  model <- rjags::jags.model(textConnection(code), list(y = rnorm(200)), n.chains = 3, quiet = TRUE)
  draws <- rjags::coda.samples(model, c("m", "s"), {iteration_count})
}}
"""


def time_command(command: list[str | Path]) -> float:
    environment = os.environ | build_r_environment(require_r_home())
    start_time = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start_time


if __name__ == "__main__":
    for call_count, iteration_count in ((1, 1000), (1, 20_000), (20, 1000)):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "analysis.R")
            path.write_text(SCRIPT.format(call_count=call_count, iteration_count=iteration_count))
            plain = time_command([require_r_home() / "bin" / "Rscript", path])
            arguments = "run-script", path, "--out", Path(directory, "out")
            hosted = time_command([sys.executable, "-m", "bridge", *arguments])
        print(
            f"{call_count} x {iteration_count:,}: Rscript {plain:.1f} s, run-script {hosted:.1f} s"
        )
