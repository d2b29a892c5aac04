"""The page of a plan."""

from typing import Protocol

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bridge.formatting import format_level
from bridge.reporting.figures import GREY, LIGHT_GREY, create_grid, to_data_uri, use_report_style
from bridge.reporting.rendering import render_template
from bridge.reporting.simulation_page import add_model_legend, get_model_style

_MAX_PANEL_ROWS = 8
_TITLES = {"power": "Power", "false_positive_rate": "False positives", "coverage": "Coverage"}


class PlanTables(Protocol):
    """The attributes that the page reads from `bridge.planning.result.Plan`."""

    @property
    def table(self) -> pd.DataFrame: ...
    @property
    def varied_options(self) -> list[str]: ...
    @property
    def parameter(self) -> str: ...
    @property
    def rate_limit(self) -> float: ...
    @property
    def target_power(self) -> float | None: ...


def render_plan_page(plan: PlanTables) -> str:
    omitted = max(0, len(_group_panel_rows(plan)[1]) - _MAX_PANEL_ROWS)
    title, image = "Power, and which model to trust", to_data_uri(plot_plan(plan))
    return render_template("plan.html", title=title, plan=plan, image=image, omitted_count=omitted)


@use_report_style()
def plot_plan(plan: PlanTables) -> Figure:
    """Plot a row of panels for each combination of the options that are not on the x axis."""
    x_option, panel_rows = _group_panel_rows(plan)
    panel_rows = panel_rows[:_MAX_PANEL_ROWS]
    models = list(plan.table["model"].unique())
    figure, all_axes = create_grid(3 * len(panel_rows), 3, height=1.7, top=0.35)
    panels = [(label, rows, measure) for label, rows in panel_rows for measure in _TITLES]
    for axes, (label, rows, measure) in zip(all_axes, panels, strict=True):
        for model, model_rows in rows.groupby("model", sort=False):
            _draw_rates(axes, model_rows, measure, x_option, models.index(model))
        axes.set_title(f"Power at {label}" if label and measure == "power" else _TITLES[measure])
        if x_option is None:
            axes.set(xticks=[], xlim=(-0.7, len(models) - 0.3))
        else:
            axes.set_xlabel(x_option)
            if pd.api.types.is_any_real_numeric_dtype(rows[x_option]):
                axes.locator_params("x", nbins=5, integer=rows[x_option].dtype.kind == "i")
        _draw_target(axes, measure, plan)
    add_model_legend(figure, models)
    return figure


def _group_panel_rows(plan: PlanTables) -> tuple[str | None, list[tuple[str, pd.DataFrame]]]:
    rows = plan.table[plan.table["parameter"] == plan.parameter]
    if not plan.varied_options:
        return None, [("", rows)]
    x_option = max(plan.varied_options, key=lambda name: rows[name].nunique())
    # An option that `x_option` determines, as in a search over both phases, needs no rows.
    others = [
        name for name in plan.varied_options if rows.groupby(x_option)[name].nunique().max() > 1
    ]
    if not others:
        return x_option, [("", rows)]
    return x_option, [
        (", ".join(f"{n} {format_level(v)}" for n, v in zip(others, values, strict=True)), group)
        for values, group in rows.groupby(others)
    ]


def _draw_rates(
    axes: Axes, rows: pd.DataFrame, measure: str, x_option: str | None, index: int
) -> None:
    style = get_model_style(index)
    rows = rows if x_option is None else rows.sort_values(x_option)
    x = pd.Series(index, rows.index) if x_option is None else rows[x_option]
    x = x.astype(str) if x.dtype == bool else x
    error = 1.96 * rows[f"{measure}_mcse"]
    axes.vlines(x, rows[measure] - error, rows[measure] + error, style["color"], linewidth=0.8)
    axes.plot(x, rows[measure], markerfacecolor="white", markersize=5, **style)
    is_trusted = rows["verdict"] == "trusted"
    axes.plot(x[is_trusted], rows[measure][is_trusted], linestyle="", markersize=5, **style)


def _draw_target(axes: Axes, measure: str, plan: PlanTables) -> None:
    targets = {"power": plan.target_power or 0.8, "false_positive_rate": 0.05, "coverage": 0.95}
    axes.axhline(targets[measure], color=GREY, linestyle=":", zorder=0)
    low, high = axes.get_ylim()
    if measure == "false_positive_rate":
        high = max(high, 0.15)
        axes.axhspan(plan.rate_limit, high, color=LIGHT_GREY, alpha=0.4, linewidth=0, zorder=0)
        axes.set_ylim(0, high)
    else:
        axes.set_ylim(0 if measure == "power" else min(low, 0.85), 1.01)
    axes.locator_params("y", nbins=5)
