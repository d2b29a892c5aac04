"""Write the authors' results as published tables: convert_results.py RESULTS.csv DIRECTORY.

RESULTS.csv is scdhlm's ``MB1results``, with the columns phi, rho, m, n, stat, mean and var.
"""

import sys
import tomllib
from decimal import Decimal
from pathlib import Path

import pandas as pd

REPLICATIONS = 20_000
SIGNIFICANT_DIGITS = 5
STATISTICS = {
    "moments": (
        "D_bar",
        "S_sq",
        "delta_hat_unadj",
        "phi_hat",
        "rho_hat",
        "delta_hat",
        "V_delta_hat",
    ),
    "reml": ("g_AB", "V_g_AB"),
}
# The mean of a coverage indicator is the coverage of that parameter's interval.
COVERAGES = {
    "moments": {"HPS_coverage1": "delta_noncentral", "HPS_coverage2": "delta_hat"},
    "reml": {"RML_coverage1": "g_noncentral", "RML_coverage2": "g_AB"},
}


def build_table(results: pd.DataFrame, model: str) -> pd.DataFrame:
    """Return the rows for the conditions of the study file of `model`."""
    study = tomllib.loads(Path(__file__).with_name(f"{model}.toml").read_text("utf-8"))
    factors = study["factors"]
    results = results[results[list(factors)].isin(factors).all(axis=1)]
    sources = [(name, "mean", name, "mean") for name in STATISTICS[model]]
    sources += [(name, "var", name, "variance") for name in STATISTICS[model]]
    sources += [(stat, "mean", name, "coverage") for stat, name in COVERAGES[model].items()]
    tables = []
    for statistic, column, parameter, measure in sources:
        rows = results[results["stat"] == statistic]
        printed = [f"{Decimal(f'{value:.{SIGNIFICANT_DIGITS - 1}e}'):f}" for value in rows[column]]
        labels = {"model": model, "parameter": parameter, "measure": measure}
        tables.append(rows[list(factors)].assign(**labels, published=printed))
    return pd.concat(tables).assign(replications=REPLICATIONS)


if __name__ == "__main__":
    for name in STATISTICS:
        table = build_table(pd.read_csv(sys.argv[1]), name)
        table.to_csv(Path(sys.argv[2], f"{name}.csv"), index=False)
