"""Natesan Batley & Hedges (2021): single-case models with slopes, autocorrelation or both."""

import numpy as np
import pandas as pd

from bridge.replication.charts import MEASURE_LABELS, NOMINAL_VALUES, build_interaction_charts
from bridge.replication.paper import Paper
from bridge.replication.queries import Query, ResampledMeasures
from bridge.reporting.replication_page import Chart, ChartPanel
from bridge.simulation.measures import compute_cumulative_measures

_PARAMETERS = "beta11 beta21 beta12 beta22 es1 es2 sigma rho"
_INTERVAL_COUNT = 120
_INTERACTION_FIGURES = {
    2: ("The RMSE of rho.", "rmse rho es1 model", "rmse rho length rho"),
    3: (
        "How often intervals for rho hold 0.",
        "zero_coverage rho length rho",
        "zero_coverage rho sigma model",
    ),
    4: (
        "How often intervals for rho hold its true value, and their width.",
        "coverage rho rho model",
        "width rho rho model",
    ),
    6: (
        "The RMSE of the baseline slope (beta21) and the treatment slope (beta22).",
        "rmse beta21 length sigma",
        "rmse beta22 length sigma",
    ),
    7: (
        "The RMSE of the baseline intercept (beta11) and the treatment intercept (beta12).",
        "rmse beta11 sigma rho",
        "rmse beta12 es1 model",
    ),
    8: (
        "The RMSE and relative bias of the treatment intercept.",
        "rmse beta12 sigma es1",
        "relative_bias beta12 es1 model",
    ),
    9: (
        "The relative bias of ES1, and how often intervals for ES2 hold 0.",
        "relative_bias es1 es1 model",
        "zero_coverage es2 rho model",
    ),
}


def _build_cumulative_chart(estimates: pd.DataFrame) -> Chart:
    curves, panels = compute_cumulative_measures(estimates[estimates["model"] == "sa"]), []
    for name in ("rmse", "coverage"):
        table = curves.pivot(index="replications", columns="parameter", values=name)
        panels.append(ChartPanel("curves", MEASURE_LABELS[name], table, NOMINAL_VALUES.get(name)))
    caption = "Figure 1. The SA model over all conditions, as replications accumulate."
    return Chart("figure-1", caption, tuple(panels))


def _build_interval_chart(estimates: pd.DataFrame) -> Chart:
    rho, panels = estimates[estimates["parameter"] == "rho"], []
    for model in ("ns", "sa"):
        rows = rho[rho["model"] == model]
        order = np.argsort((rows["upper"] - rows["lower"]).to_numpy())
        indexes = order[np.linspace(0, len(rows) - 1, _INTERVAL_COUNT).astype(int)]
        panels.append(ChartPanel("intervals", f"rho in {model.upper()}", rows.iloc[indexes]))
    caption = f"Figure 5. {_INTERVAL_COUNT} intervals for rho, evenly spaced in order of width."
    return Chart("figure-5", caption, tuple(panels))


def _build_zero_coverage_chart(measures: ResampledMeasures) -> Chart:
    patterns = {"rho": "rho", "both": "rho & beta22", "the slope only": "!rho & beta22"}
    patterns |= {"the slope": "beta22", "rho only": "rho & !beta22", "neither": "!rho & !beta22"}
    panels = []
    for label, pattern in patterns.items():
        query = Query("zero_coverage", pattern, "model == 'sa' and rho > 0 and es2 > 0")
        panels.append(ChartPanel("histogram", f"0 in {label}", query.evaluate(measures)[[0]]))
    caption = (
        "Figure 10. How often the SA model's intervals for rho and the treatment slope hold 0, "
        "in the conditions where neither rho nor ES2 is 0."
    )
    return Chart("figure-10", caption, tuple(panels))


def _build_charts(measures: ResampledMeasures) -> list[Chart]:
    charts = build_interaction_charts(measures, _INTERACTION_FIGURES)
    charts[1] = _build_cumulative_chart(measures.estimates)
    charts[5] = _build_interval_chart(measures.estimates)
    charts[10] = _build_zero_coverage_chart(measures)
    return [charts[number] for number in sorted(charts)]


PAPER = Paper(
    name="natesan2021",
    citation="Natesan Batley & Hedges (2021)",
    studies=("study",),
    variants={
        "the repository's time origin and SI prior": {"study": "repository"},
        "ES2 as the treatment slope": {"study": "es2_as_slope"},
    },
    cross_check_size=4,
    glossary="SA has slopes and autocorrelation, SI slopes alone, NS autocorrelation alone and IO "
    "neither. As in Eq. 3, beta11 and beta12 are the two phases' intercepts and beta21 and "
    "beta22 their slopes; the paper's results sometimes swap beta12 and beta21.",
    anova_parameters={
        "rmse": _PARAMETERS,
        "relative_bias": "beta12 es1 es2",
        "bias": "es1 es2",
        "coverage": _PARAMETERS,
        "zero_coverage": "beta22 es2 rho",
        "posterior_sd": _PARAMETERS,
    },
    build_charts=_build_charts,
)
