"""Fit every study in a directory with default settings, and record convergence and CPU time.

./run python validation/real_studies.py DIRECTORY [ENGINE] > validation/real_studies.csv
"""

import csv
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import bridge

COLUMNS = "study measure cases observations engine converged draws min_ess max_r_hat cpu_s note"


def list_analyses(directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield each file, once for every measure that is stacked on the same cases and sessions."""
    for path in sorted(directory.glob("*.csv")):
        table = pd.read_csv(path)
        is_stacked = "measure" in table and table.duplicated(["case", "session"]).any()
        for measure in table["measure"].unique() if is_stacked else [""]:
            yield path, measure


def main(directory: Path, engine: str = "auto") -> None:
    writer = csv.DictWriter(sys.stdout, COLUMNS.split(), lineterminator="\n")
    writer.writeheader()
    for path, measure in list_analyses(directory):
        row: dict[str, object] = {"study": path.stem, "measure": measure}
        start_cpu_time = sum(os.times()[:4])
        try:
            where = {"measure": measure} if measure else None
            fit = bridge.fit(path, where=where, engine=engine, seed=1)
        except bridge.InputError as error:
            row["note"] = str(error).replace(f"{directory}/", "")
        else:
            row |= {
                "cases": len(fit.model.study.cases),
                "observations": len(fit.model.design_matrix.observed_rows),
                "engine": fit.record["engine"],
                "converged": fit.converged,
                "draws": fit.draws.draw_count,
                "min_ess": round(fit.convergence.min_ess),
                "max_r_hat": round(fit.convergence.max_r_hat, 4),
                "cpu_s": round(sum(os.times()[:4]) - start_cpu_time, 1),
            }
        writer.writerow(row)
        sys.stdout.flush()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
