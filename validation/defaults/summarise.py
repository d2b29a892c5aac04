"""Coverage and width of level_change under the default and the published models.

    python validation/defaults/summarise.py DIRECTORY

Runs, or resumes, the four studies beside this file in DIRECTORY, and writes one_case.csv and
two_level.csv there. Exits 1 if a default model that is judged covers less than 90%.
"""

import sys
from pathlib import Path

import pandas as pd

import bridge
from bridge.io.csv import write_csv
from bridge.simulation.measures import compute_measures

MIN_COVERAGE = 0.9
# Each table's studies, with the factors that are kept apart and the model that is judged.
TABLES = {
    "one_case": {"one_case_stationary": (["rho"], "sa"), "one_case_restarting": (["rho"], None)},
    "two_level": {
        "two_level": (["cases", "length", "variance", "errors"], "heterogeneous"),
        "two_level_follow_up": (["size", "odd_rho"], "heterogeneous"),
    },
}
MEASURES = ["n", "coverage", "coverage_mcse", "width", "width_mcse", "bias", "rmse"]


def summarise_study(
    study: str, factors: list[str], judged_model: str | None, directory: Path
) -> pd.DataFrame:
    result = bridge.simulate(Path(__file__).with_name(f"{study}.toml"), out=directory / study)
    print(result)
    estimates = result.estimates.join(result.conditions, "condition")
    table = compute_measures(estimates, ["parameter", "model", *factors])
    conditions = [
        ", ".join(f"{name} {row[name]}" for name in factors) for _, row in table.iterrows()
    ]
    is_judged = (table["model"] == judged_model) & (table["parameter"] == "level_change")
    labels = table[["parameter", "model"]].assign(condition=conditions, judged=is_judged)
    return pd.concat([labels, table[MEASURES].round(4)], axis=1).assign(study=study)


def main(directory: Path) -> int:
    min_coverage = 1.0
    for name, studies in TABLES.items():
        table = pd.concat(
            summarise_study(study, *arguments, directory) for study, arguments in studies.items()
        )
        write_csv(table.set_index("study"), directory / f"{name}.csv")
        min_coverage = min(min_coverage, table.loc[table["judged"], "coverage"].min())
    print(f"The lowest coverage of level_change by a judged default is {min_coverage:.3f}.")
    return int(min_coverage < MIN_COVERAGE)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
