"""One BUGS example, run by scedbridge or by OpenBUGS from the same files."""

import math
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import bridge

if TYPE_CHECKING:
    import pandas as pd

type Row = dict[str, str]

SEED = 1
_SUMMARY_COLUMNS = ("node", "mean", "sd", "mc_error", "q2.5", "median", "q97.5", "start", "sample")


@dataclass(frozen=True)
class ExampleRun:
    """The files and lengths of a run, with one chain per inits file and `samples` stored draws."""

    model: Path
    data: list[Path]
    inits: list[Path]
    monitors: list[str]
    burn_in: int
    samples: int
    thin: int = 1
    engine: str = "auto"

    @property
    def chain_count(self) -> int:
        return len(self.inits) or 2

    def extend_length(self, factor: int) -> ExampleRun:
        thin = math.ceil(factor / 10)
        samples = self.samples * factor // thin
        return replace(self, burn_in=self.burn_in * factor, samples=samples, thin=thin)

    def run_scedbridge(self) -> pd.DataFrame:
        return bridge.run(
            self.model,
            self.data,
            self.inits,
            monitor=self.monitors,
            engine=self.engine,
            chains=self.chain_count,
            burn_in=self.burn_in,
            samples=self.samples,
            thin=self.thin,
            seed=SEED,
        ).summary

    def run_openbugs(self, program: Path) -> dict[str, Row]:
        """Run the OpenBUGS executable `program`, and return its summary row for each node."""
        with tempfile.TemporaryDirectory() as directory:

            def copy_file(path: Path) -> str:
                return f"'{shutil.copy(path, directory)}'"

            script = [
                f"modelCheck({copy_file(self.model)})",
                *(f"modelData({copy_file(path)})" for path in self.data),
                f"modelCompile({self.chain_count})",
                f"modelSetRN({SEED})",
                *(f"modelInits({copy_file(path)}, {n})" for n, path in enumerate(self.inits, 1)),
                "modelGenInits()",
                f"modelUpdate({self.burn_in})",
                *(f"samplesSet('{node}')" for node in self.monitors),
                f"modelUpdate({self.samples}, {self.thin})",
                "samplesStats('*')",
                "modelQuit()\n",
            ]
            output = subprocess.run(
                [program.resolve()],
                input="\n".join(script),
                cwd=directory,
                capture_output=True,
                text=True,
                check=True,
            ).stdout
        lines = [line.split() for line in output.splitlines()]
        rows = [line for line in lines if len(line) == len(_SUMMARY_COLUMNS) and line[-1].isdigit()]
        if not rows:
            raise RuntimeError(f"OpenBUGS printed no table:\n{output}")
        return {row[0]: dict(zip(_SUMMARY_COLUMNS, row, strict=True)) for row in rows}
