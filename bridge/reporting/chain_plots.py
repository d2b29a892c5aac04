"""Trace, density, autocorrelation and Brooks-Gelman-Rubin plots of any draws."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from bridge.arrays import FloatArray
from bridge.posterior import chain_statistics
from bridge.posterior.convergence import DEFAULT_RULE
from bridge.posterior.draws import Draws
from bridge.reporting import figures
from bridge.reporting.figures import BLACK, GREY, PAGE_WIDTH, FigureFactories, choose_round_ticks
from bridge.reporting.small_multiples import LinePlot, PlotCanvas
from bridge.results.run import Run

_MAX_PARAMETERS, _MAX_CHAINS, _MAX_TRACE_POINTS, _MAX_LAG = 12, 7, 250, 30
# Each column's title, the label of its shared x axis, and its left edge and width in points.
_COLUMNS = (
    ("Trace", "Iteration", 50, 165),
    ("Density", "", 230, 85),
    ("Autocorrelation", "Lag", 340, 75),
    ("Brooks-Gelman-Rubin", "Iteration", 446, 80),
)


def select_plotted_names(run: Run, only_headline: bool = False) -> list[str]:
    """Return the headline parameters, the worst-mixing ones if not converged, then the rest."""
    # Outside these SDs the sums of squares behind the plots underflow or overflow.
    summary = run.summary[run.summary["sd"].between(1e-140, 1e140)]
    worst = []
    if not run.convergence.converged:
        lowest_ess = summary[["ess_bulk", "ess_tail"]].min(axis=1).nsmallest(2)
        worst = [*summary["r_hat"].nlargest(2).index, *lowest_ess.index]
    headline = [name for name in run.headline if name in summary.index]
    first = headline[: _MAX_PARAMETERS - len(worst)]
    rest = [] if only_headline else summary.index[: 2 * _MAX_PARAMETERS]
    return list(dict.fromkeys([*first, *worst, *headline, *rest]))[:_MAX_PARAMETERS]


def list_chain_figures(run: Run, only_headline: bool = False) -> FigureFactories:
    """Return the factory of the figure "chains", unless they are too short or all constant."""
    names = select_plotted_names(run, only_headline) if run.draws.draw_count > 1 else []
    return {"chains": partial(plot_chains, run.draws.select(names))} if names else {}


@figures.use_report_style()
def plot_chains(draws: Draws) -> Figure:
    """Plot a row of four panels for each parameter, with a colour for each chain."""
    height, pitch, bottom_margin = 38, 60, 28
    figure_height = bottom_margin + pitch * len(draws.names) + 8
    canvas = PlotCanvas(72 * PAGE_WIDTH, figure_height)
    for title, x_label, left, width in _COLUMNS:
        canvas.add_text(left + width / 2, figure_height - 11, title, size=9, color=GREY)
        canvas.add_text(left + width / 2, 4, x_label)
    iterations = draws.start + draws.thin * np.arange(draws.draw_count, dtype=float)
    for row, name in enumerate(reversed(draws.names)):
        bottom, chains = bottom_margin + row * pitch, draws[name][:_MAX_CHAINS]
        plots = (
            _build_trace_plot(iterations, chains),
            build_density_plot(chains),
            _build_autocorrelation_plot(chains),
            _build_shrink_factor_plot(iterations, draws[name]),
        )
        title = figures.truncate_label(name, 34)
        canvas.add_text(_COLUMNS[0][2], bottom + height + 4, title, 8.5, "left", weight="bold")
        for plot, (_, x_label, left, width) in zip(plots, _COLUMNS, strict=True):
            x_ticks = () if x_label and row else plot.x_ticks
            canvas.add_plot(replace(plot, x_ticks=x_ticks), left, bottom, width, height)
    return canvas.figure


def _build_trace_plot(iterations: FloatArray, chains: FloatArray) -> LinePlot:
    indices = np.unique(np.linspace(0, len(iterations) - 1, _MAX_TRACE_POINTS).astype(int))
    x, y = iterations[indices], chains[:, indices]
    x_range, y_range = (x[0], x[-1]), chain_statistics.compute_padded_range(y)
    ticks = choose_round_ticks(*x_range, 4), choose_round_ticks(*y_range, 3)
    return LinePlot(x, y, x_range, y_range, *ticks, line_width=0.4)


def build_density_plot(chains: FloatArray) -> LinePlot:
    # A few thousand draws per chain determine a curve this small.
    thinned = chains[:, :: max(1, chains.shape[1] // 2500)]
    x, y, x_range = chain_statistics.estimate_densities(thinned)
    return LinePlot(x, y, x_range, (0, y.max() or 1), choose_round_ticks(*x_range, 3))


def _build_autocorrelation_plot(chains: FloatArray) -> LinePlot:
    max_lag = min(_MAX_LAG, chains.shape[1] - 1)
    y = chain_statistics.compute_autocorrelations(chains, max_lag)
    x_range, y_range = (0, max_lag), (min(-0.15, y.min()), 1)
    return LinePlot(np.arange(max_lag + 1.0), y, x_range, y_range, x_range, (0, 1), reference=0)


def _build_shrink_factor_plot(iterations: FloatArray, chains: FloatArray) -> LinePlot:
    chain_count, draw_count = chains.shape
    x_range = iterations[0], iterations[-1]
    if chain_count < 2 or draw_count < 8:
        note = "needs two chains" if chain_count < 2 else "too few draws"
        return LinePlot(iterations[:0], np.empty((0, 0)), x_range, (0, 1), note=note)
    lengths = np.unique(np.linspace(max(4, draw_count / 25), draw_count, 25).round().astype(int))
    x, y = iterations[lengths - 1], chain_statistics.compute_shrink_factors(chains, lengths)
    largest = np.fmax.reduce(y, initial=1.1)
    top = float(np.ceil(10 * largest - 1e-9) / 10 if largest < 10 else np.ceil(largest))
    y_range = np.fmin.reduce(y, initial=1 - 0.12 * (top - 1)), top
    ticks = choose_round_ticks(*x_range, 2)[-1:], (1, top)
    return LinePlot(x, y[None], x_range, y_range, *ticks, [BLACK], reference=DEFAULT_RULE.max_mpsrf)
