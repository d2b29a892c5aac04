import io
from dataclasses import replace

import docx
import numpy as np
import pytest

import bridge
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import ModelSpec
from bridge.posterior.convergence import Convergence
from bridge.posterior.draws import Draws
from bridge.reporting import cautions
from bridge.reporting.fit_page import FitReport, format_result, list_fit_figures, render_fit_page
from bridge.reporting.graph import plot_study
from bridge.reporting.manuscript import render_fit_manuscript
from bridge.results.fit_nodes import rebuild_nodes
from bridge.results.run import Run


def build_report(series, cluster_count, **options):
    """Return a report of invented draws: the effect is 6 overall, and 6 + g in cluster g."""
    data = series(**{f"c{index}": "AAAABBBB" for index in range(2 * cluster_count)})
    case = data.index // 8
    data = data.assign(study=[f"<{index // 2}>" for index in case], age=case % 2)
    data["setting"] = np.array(["clinic", "home", "school"])[case % 3]
    model = build_model(bridge.read_study(data, **options), ModelSpec("homogeneous", no_trend=True))
    rng = np.random.default_rng(1)
    nodes = {n: rng.uniform(0.4, 0.6, (*shape, 2, 50)) for n, shape in model.node_shapes.items()}
    nodes["theta"][1] += 5.5
    nodes["cluster_tau"] += 2.5
    offsets = [int(label.strip("<>")) - 0.5 for label in model.hierarchy.clusters]
    nodes["cluster_deviation"][:, 1] += np.array(offsets)[:, None, None]
    nodes["new_cluster_deviation"][1] = np.linspace(-2, 14, 100).reshape(2, 50) - nodes["theta"][1]
    draws = Draws.from_mapping(derive_parameters(model, nodes))
    run = replace(Run.from_draws(draws), convergence=Convergence(True, 1.0))
    return FitReport(run, model, rebuild_nodes(model, draws))


def test_page_states_levels_prediction_moderator_and_direction(series, parse_page):
    report = build_report(series, 3, moderator="age", direction="down")
    sentence = format_result(report)
    for expected in (
        "over 6 cases in 3 clusters, the outcome was better than",
        "an SD of 3.0 between clusters and 0.",
        "prediction interval of the improvement is -1.6 to 13.6",
        "clearly varied with “age” (per unit: 0.",
    ):
        assert expected in sentence
    page = parse_page(render_fit_page(report))
    forest, *graphs = page.figures[:4]
    assert {"<0>", "<1>", "<2>", "Overall", "New cluster", "6.00 [−1.60, 13.60]"} <= set(forest)
    assert all(f"Study: <{index}>" in graph for index, graph in enumerate(graphs))
    assert "P(better)" in page.text


@pytest.mark.parametrize("cluster_count", [5, 70])
def test_forest_plot_draws_every_cluster_and_labels_few(series, cluster_count):
    (axes,) = list_fit_figures(build_report(series, cluster_count))["forest"]().axes
    means = axes.collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(np.sort(means), 6 + np.arange(cluster_count), atol=0.05)
    assert ("<4>" in [text.get_text() for text in axes.texts]) == (cluster_count == 5)


def test_manuscript_cites_every_table_and_has_every_prior(series):
    report = build_report(series, 4, moderator=["age", "setting"])
    document = docx.Document(io.BytesIO(render_fit_manuscript(report)))
    text = " ".join(paragraph.text for paragraph in document.paragraphs)
    assert "with “setting” (home minus clinic: " in text
    assert "Figures 1–4 show the data, and Figure 5 the mean effect of each cluster" in text
    assert f"and Table {len(document.tables)} the " in text
    assert "posterior means (medians for SDs)" in text
    text += " ".join(cell.text for row in document.tables[-1].rows for cell in row.cells)
    assert all(name in text for name in report.model.priors[0])


@pytest.mark.parametrize(("name", "ceiling"), [("On task (%)", 100), ("share", 1)])
def test_shares_of_trials_are_graphed_as_recorded(series, name, ceiling):
    data = series(a="AAAABBBB").drop(columns="outcome")
    data[name] = ceiling * np.array([3, 9, 12, 6, 51, 57, 60, 54]) / 60
    study = bridge.read_study(data, trials=60, counts=True)
    stored = replace(study, recorded_as="count").restore_columns(study.serialize_columns())
    (axes,) = plot_study(stored, [0], family="binomial").axes
    assert axes.get_yticks()[-1] == ceiling
    points = np.concatenate([line.get_ydata() for line in axes.lines])
    np.testing.assert_allclose(np.unique(points[~np.isnan(points)]), np.sort(data[name]))


@pytest.mark.parametrize(("factor", "expected_count"), [(2, 0), (100, 1)])
def test_unclustered_cases_on_unlike_scales_raise_caution(series, factor, expected_count):
    data = series(**dict.fromkeys("abc", "AAAAAABBBBBB"))
    data.loc[data["case"] == "a", "outcome"] *= factor
    model = build_model(bridge.read_study(data), ModelSpec("heterogeneous"))
    assert len(cautions.format_unit_cautions(model)) == expected_count
