"""Baek & Ferron (2020): two-level models with homogeneous or heterogeneous errors."""

from bridge.replication.charts import build_interaction_charts
from bridge.replication.paper import Paper

_PARAMETERS = "level_change trend_change sd_level_change sd_trend_change sigma[*]"
_FIGURES = {
    2: (
        "The relative bias and RMSE of the level-1 SD, against each case's own value.",
        "relative_bias sigma[*] errors model",
        "rmse sigma[*] errors model",
    ),
    3: (
        "The coverage of each case's own level-1 SD and autocorrelation.",
        "coverage sigma[*] errors model",
        "coverage rho[*] errors model",
    ),
}
_UNCORRELATED = {"study": "no_autocorrelation", "follow_up": "follow_up_no_autocorrelation"}

PAPER = Paper(
    name="baek2020",
    citation="Baek & Ferron (2020)",
    studies=("study", "follow_up"),
    variants={"no autocorrelation where cases differ": _UNCORRELATED},
    cross_check_size=2,
    glossary="Model 1 is homogeneous and Model 2 heterogeneous. The level-1 SD is sigma, and "
    "sigma[*] and rho[*] set each case's estimate against that case's own true value.",
    anova_parameters={"relative_bias": f"{_PARAMETERS} rho"}
    | dict.fromkeys(("rmse", "coverage", "width"), f"{_PARAMETERS} rho[*]"),
    build_charts=lambda measures: list(build_interaction_charts(measures, _FIGURES).values()),
    example_case_count=5,
)
