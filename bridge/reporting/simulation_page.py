"""The page of a simulation study."""

from typing import Any, Protocol

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bridge.parameter_keys import split_element, to_wildcard
from bridge.reporting.figures import COLOURS, GREY, create_grid, to_data_uri, use_report_style
from bridge.reporting.rendering import render_template

_MAX_PARAMETERS, _MAX_FACTORS, _MAX_POINTS = 8, 6, 200
_MARKERS = "osD^vPX*"
_TITLES = {"rmse": "RMSE", "coverage": "Coverage"}
# Cohen's (1988) threshold for a medium effect.
_NOTABLE_SHARE = 0.06


class SimulationTables(Protocol):
    """The attributes that the page reads from `bridge.simulation.result.Simulation`."""

    @property
    def record(self) -> dict[str, Any]: ...
    @property
    def factors(self) -> list[str]: ...
    @property
    def measures(self) -> pd.DataFrame: ...
    @property
    def eta_squared(self) -> pd.DataFrame: ...
    @property
    def cumulative(self) -> pd.DataFrame: ...
    def average_by_level(self, parameter: str, factor: str, measure: str) -> pd.DataFrame: ...


def render_simulation_page(simulation: SimulationTables) -> str:
    measures, models = simulation.measures, simulation.record["models"]
    varied = [name for name in simulation.factors if measures[name].nunique() > 1][:_MAX_FACTORS]
    parameters = measures.dropna(subset="rmse")["parameter"]
    names = parameters.cat.remove_unused_categories().cat.categories
    scalar_names = [name for name in names if split_element(name)[1] is None]
    plotted_names = (scalar_names or list(names))[:_MAX_PARAMETERS]
    by_factor = {
        name: to_data_uri(plot_measures_by_factor(simulation, name, varied))
        for name in plotted_names
        if varied
    }
    curves = simulation.cumulative
    curves = curves[curves["parameter"].isin([to_wildcard(name) for name in plotted_names])]
    image = to_data_uri(plot_cumulative_measures(curves, models)) if len(curves) else None
    shares = simulation.eta_squared
    is_notable = (shares.drop(columns=["parameter", "term"]) >= _NOTABLE_SHARE).any(axis=1)
    return render_template(
        "simulation.html",
        title=simulation.record["title"],
        simulation=simulation,
        by_factor=by_factor,
        cumulative_image=image,
        notable=shares[is_notable & (shares["term"] != "residual")],
    )


@use_report_style()
def plot_measures_by_factor(simulation: SimulationTables, name: str, factors: list[str]) -> Figure:
    """Plot the RMSE and coverage of the parameter `name` at the levels of each factor."""
    models = simulation.record["models"]
    columns = 2 if len(factors) in (1, 2, 4) else 3 if len(factors) in (3, 6) else len(factors)
    figure, all_axes = create_grid(2 * len(factors), columns, height=1.2, top=0.3)
    panels = [(measure, factor) for measure in _TITLES for factor in factors]
    for axes, (measure, factor) in zip(all_axes, panels, strict=True):
        table = simulation.average_by_level(name, factor, measure)
        is_numeric = table.index.dtype.kind in "iuf"
        table = table.sort_index() if is_numeric else table
        x = table.index if is_numeric else range(len(table))
        for model in table:
            axes.plot(x, table[model], **get_model_style(models.index(model)))
        if not is_numeric or len(table) <= 4:
            labels = [f"{level:g}" if is_numeric else str(level) for level in table.index]
            axes.set_xticks(x, labels)
        _label_axes(axes, measure, _TITLES[measure], factor)
    add_model_legend(figure, models)
    return figure


@use_report_style()
def plot_cumulative_measures(curves: pd.DataFrame, models: list[str]) -> Figure:
    """Plot each parameter's RMSE and coverage against the number of replications."""
    groups = list(curves.groupby("parameter", observed=True))
    column_count = 2 if len(groups) < 4 else 4
    figure, all_axes = create_grid(2 * len(groups), column_count, height=1.1, top=0.3)
    panels = [(name, rows, measure) for name, rows in groups for measure in _TITLES]
    for axes, (name, rows, measure) in zip(all_axes, panels, strict=True):
        for model, curve in rows.groupby("model", observed=True):
            points = curve.iloc[:: -(len(curve) // _MAX_POINTS + 1)]
            style = get_model_style(models.index(model))
            style.update(marker="" if len(points) > 1 else style["marker"])
            axes.plot(points["replications"], points[measure], **style)
        axes.locator_params("x", nbins=4, integer=True)
        _label_axes(axes, measure, f"{name}: {_TITLES[measure]}", "Replications")
    add_model_legend(figure, models)
    return figure


def get_model_style(index: int) -> dict[str, Any]:
    """Return the colour of model `index`, and a marker that distinguishes it in greyscale."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def add_model_legend(figure: Figure, models: list[str]) -> None:
    lines = [Line2D([], [], **get_model_style(index)) for index in range(len(models))]
    figure.legend(lines, models, loc="upper center", ncols=min(len(models), 6))


def _label_axes(axes: Axes, measure: str, title: str, x_label: str) -> None:
    axes.set(title=title, xlabel=x_label)
    axes.locator_params("y", nbins=4)
    if measure == "coverage":
        axes.axhline(0.95, color=GREY, linestyle=":", zorder=0)
    else:
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
