"""Three-level fits of two real data sets, beside nlme's REML fits of the same designs.

    ./run python validation/three_levels_real.py STUDIES [leidig2018|shogren2004 ...]

nlme fits every term, an immediate onset and one error SD in all conditions, so of these models
only ``homogeneous`` is the same as its own.
"""

import sys
import time
from pathlib import Path
from typing import Any

import bridge
from bridge.r.nlme import fit_reml

FITS: dict[str, dict[str, Any]] = {
    "leidig2018": {"model": "homogeneous"},
    "shogren2004": {"direction": "direction"},
}


def main(directory: Path, names: list[str]) -> None:
    for name in names or FITS:
        start = time.process_time()
        fit = bridge.fit(directory / f"{name}.csv", seed=1, **FITS[name])
        seconds = time.process_time() - start
        print(f"{name}, {seconds:.0f} CPU s. {fit.convergence}\n{fit.sentence}")
        table = fit.summary[["median", "q2.5", "q97.5"]]
        table = table[["[" not in row or row.startswith("cluster_mean") for row in table.index]]
        print(table.round(3).to_string(), flush=True)
        if fit.model.spec.name == "homogeneous":
            reml = fit_reml(fit.model)
            print(
                *reml.failures, table.join(reml.table, how="inner").round(3).to_string(), sep="\n"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
