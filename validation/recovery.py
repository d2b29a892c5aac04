"""Does each design and family recover a known truth, with about nominal coverage?

    ./run python validation/recovery.py DIRECTORY > validation/recovery.csv

DIRECTORY keeps the simulations, so that the command resumes. An effect passes if its 95% interval
covers the truth in at least 90% of data sets, allowing two Monte Carlo SEs.
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import bridge
from bridge.parameter_keys import ParameterKey

DESIGNS = {
    "reversal": {"reversals": 1},
    "several-treatments": {"treatments": 2},
    "changing-criterion": {"treatments": 4, "design": "changing-criterion"},
    "alternating-treatments": {"treatments": 2, "design": "alternating-treatments"},
}
FAMILIES = ("poisson", "negative-binomial", "binomial")
EFFECTS = ("level_change", "trend_change", "mid_effect", "contrast")


def build_studies() -> dict[tuple[str, str], dict[str, Any]]:
    studies = {}
    for model, cases in (("sa", 1), ("heterogeneous", 4)):
        constants = {"baseline": 7, "treatment": 7, "cases": cases, "stagger": 2, "rho": 0.3}
        for name, design in DESIGNS.items():
            truth = {"effect": 1.5, "trend": 0.05, "sd_intercept": 1, "sd_effect": 0.5}
            studies[name, model] = {
                "constants": constants | design | truth | {"sigma_ratio": 2},
                "models": [model],
                "replications": 400,
            }
        for family in FAMILIES:
            truth = {"effect": 0.7, "trend": 0.01, "sd_intercept": 0.4, "sd_effect": 0.2}
            studies[family, model] = {
                "constants": constants | truth | {"family": family},
                "models": [{"name": model, "family": family}],
                "replications": 200 if cases == 1 else 60,
                "engine": "jags",
                "sampling": {"chains": 2, "burn_in": 300, "samples": 1500, "thin": 1},
            }
    return studies


def main(directory: Path) -> int:
    tables = {}
    for (name, model), study in build_studies().items():
        overall = bridge.simulate(study, seed=1, out=directory / f"{name}-{model}").overall
        effects = overall[[ParameterKey.parse(n).stem in EFFECTS for n in overall["parameter"]]]
        tables[name, model] = effects.set_index("parameter")
    table = pd.concat(tables, names=["study", "model"])
    table = table[["n", "bias", "bias_mcse", "coverage", "coverage_mcse", "width"]].round(3)
    table["passes"] = table["coverage"] + 2 * table["coverage_mcse"] >= 0.9
    table.to_csv(sys.stdout)
    return 0 if table["passes"].all() else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
