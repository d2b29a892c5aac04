"""The interaction plots and the table of eta squared that the papers share."""

from collections.abc import Mapping

import pandas as pd

from bridge.replication.queries import Query, ResampledMeasures, decompose_measure
from bridge.reporting.replication_page import Chart, ChartPanel

MEASURE_LABELS = {
    "rmse": "RMSE",
    "bias": "Bias",
    "relative_bias": "Relative bias",
    "coverage": "Coverage",
    "zero_coverage": "0-coverage",
    "width": "Width",
    "posterior_sd": "Posterior SD",
    "mean": "Mean",
    "variance": "Variance",
}
NOMINAL_VALUES = {"coverage": 0.95, "relative_bias": 0.0}
_MODEL_NUMBERS = {"homogeneous": "1", "heterogeneous": "2"}


def build_anova_table(measures: ResampledMeasures, parameters: Mapping[str, str]) -> pd.DataFrame:
    """Return eta squared in %, with a row per measure and parameter and a column per term."""
    shares = {}
    for measure, names in parameters.items():
        for name in names.split():
            values = measures.compute_table(measure, name)[[0]]
            shares[f"{MEASURE_LABELS[measure]} of {name}"] = 100 * decompose_measure(values)[0]
    terms = max((column.index for column in shares.values()), key=len)
    return pd.DataFrame(shares).loc[terms].T.rename_axis("outcome")


def build_agreement_chart(comparison: pd.DataFrame) -> Chart:
    """Plot ours against the published numbers, for each value of the column ``measure``."""
    panels = [
        ChartPanel("agreement", MEASURE_LABELS[str(measure)], rows)
        for measure, rows in comparison.groupby("measure", sort=False)
    ]
    return Chart("agreement", "Each published number against ours.", tuple(panels))


def build_interaction_charts(
    measures: ResampledMeasures, figures: Mapping[int, tuple[str, ...]]
) -> dict[int, Chart]:
    """Build `figures`, each a caption and then "MEASURE PARAMETER X_FACTOR LINE_FACTOR" panels."""
    charts = {}
    for number, (caption, *panel_specs) in figures.items():
        panels = []
        for measure, parameter, x_factor, line_factor in map(str.split, panel_specs):
            means = Query(measure, parameter, by=f"{x_factor} {line_factor}").evaluate(measures)[0]
            rows, columns = means.index.unique(x_factor), means.index.unique(line_factor)
            table = means.unstack(line_factor).loc[rows, columns].rename(columns=_MODEL_NUMBERS)
            title = f"{MEASURE_LABELS[measure]} of {parameter}"
            panels.append(ChartPanel("levels", title, table, NOMINAL_VALUES.get(measure)))
        charts[number] = Chart(f"figure-{number}", f"Figure {number}. {caption}", tuple(panels))
    return charts
