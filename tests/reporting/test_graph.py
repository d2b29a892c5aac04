from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.data.read import read_study
from bridge.models.predictive_checks import FittedLines
from bridge.reporting.graph import plot_study
from bridge.reporting.graph_phases import group_cases


def plot_all_cases(study, **options):
    return plot_study(study, list(range(len(study.cases))), **options)


def get_segments(axes, gid="data"):
    """Return the sessions that each unbroken line passes through."""
    segments = []
    for line in (line for line in axes.lines if line.get_gid() == gid):
        x, y = line.get_xdata(), line.get_ydata()
        segments += [
            x[r][~np.isnan(y[r])].tolist()
            for r in np.split(np.arange(len(x)), np.flatnonzero(np.isnan(y)))
        ]
    return sorted(segment for segment in segments if segment)


def get_phase_line_times(figure):
    """Return the sessions at which each dashed line runs downwards."""
    to_session = figure.transFigure - figure.axes[0].transData
    lines = (to_session.transform(line.get_xydata())[:, 0] for line in figure.artists)
    return [list(dict.fromkeys(x.round(6))) for x in lines]


def get_texts(axes):
    return [text.get_text() for text in axes.texts]


def test_paths_break_at_phase_changes_gaps_and_missing_values(make_study):
    study = make_study(["AAAABB BBBB"])
    study.outcome[7] = np.nan
    assert get_segments(plot_all_cases(study).axes[0]) == [[1, 2, 3, 4], [5, 6], [8], [10, 11]]


def test_multiple_baseline_has_one_staggered_line_and_shared_axes(make_study):
    figure = plot_all_cases(make_study(["AAABBBBBB", "AAAAABB", "AAAAAAABBB"], "multiple-baseline"))
    assert get_phase_line_times(figure) == [[3.5, 5.5, 7.5]]
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in figure.axes}) == 1
    assert [get_texts(axes) for axes in figure.axes] == [
        ["Case 1", "A", "B"],
        ["Case 2"],
        ["Case 3"],
    ]


def test_untreated_case_has_no_phase_line(make_study):
    figure = plot_all_cases(make_study(["AAABBB", "AAAAAA"], "multiple-baseline"))
    (line,) = figure.artists
    assert line.get_ydata().min() == pytest.approx(figure.axes[0].get_position().y0)


def test_probes_are_unconnected_when_most_sessions_are_skipped(make_study):
    figure = plot_all_cases(make_study(["A  A  A  A  A  AABB  B  B"], "multiple-baseline"))
    assert [path for path in get_segments(figure.axes[0]) if len(path) > 1] == [[16, 17], [18, 19]]


def test_weekly_sessions_in_days_are_connected(make_study):
    study = make_study(["AAABBB"])
    assert get_segments(plot_all_cases(replace(study, session=7 * study.session)).axes[0]) == [
        [7, 14, 21],
        [28, 35, 42],
    ]


def test_reversal_panels_have_separate_lines_and_labels(make_study):
    figure = plot_all_cases(make_study(["AAABBBAAABBB", "BBBBAAAABBBB"], "reversal"))
    assert get_phase_line_times(figure) == [[3.5], [6.5], [9.5], [4.5], [8.5]]
    assert [get_texts(axes)[1:] for axes in figure.axes] == [list("ABAB"), list("BAB")]


def test_alternating_treatments_have_separate_paths_and_markers(make_study):
    figure = plot_all_cases(make_study(["AAAABCCBCBBCBBBBB"], "alternating-treatments"))
    (axes,) = figure.axes
    assert get_segments(axes) == [[1, 2, 3, 4], [5, 8, 10, 11], [6, 7, 9, 12], [13, 14, 15, 16, 17]]
    assert get_phase_line_times(figure) == [[4.5], [12.5]]
    assert len({line.get_marker() for line in axes.lines}) == 3
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["A", "B", "C"]


def test_changing_criterion_has_horizontal_line_per_step(make_study):
    criterion = np.repeat([np.nan, 55, 99], 3)
    (axes,) = plot_all_cases(
        make_study(["AAABBBCCC"], "changing-criterion", criterion=criterion)
    ).axes
    (line,) = (line for line in axes.lines if line.get_gid() == "criterion")
    points = line.get_xydata()
    assert points[~np.isnan(points[:, 1])].tolist() == [[3.6, 55], [6.4, 55], [6.6, 99], [9.4, 99]]
    assert axes.get_ylim()[1] > 99


def test_criterion_steps_share_one_label():
    columns = {"phase": list("AAABBBBBB"), "criterion": np.repeat([np.nan, 5, 8], 3)}
    figure = plot_all_cases(
        read_study(pd.DataFrame(columns | {"session": range(1, 10), "outcome": range(9)}))
    )
    assert get_texts(figure.axes[0])[1:] == ["A", "B"]
    assert get_phase_line_times(figure) == [[3.5], [6.5]]


def test_baseline_is_projected_only_through_treatment(make_study):
    study = make_study(["AAABBBAAABBB"], "reversal")
    (axes,) = plot_all_cases(study, lines=FittedLines(study.outcome, np.full((3, 12), 50.0))).axes
    assert get_segments(axes, "projected") == [[4, 5, 6], [10, 11, 12]]
    assert len(get_segments(axes, "fitted")) == 4


def test_counts_with_varying_trials_are_plotted_as_percentages(make_study):
    study = make_study(
        ["AABB"], outcome=np.array([1.0, 2, 9, 10]), size=np.array([10.0, 20, 10, 20])
    )
    rates = np.array([0.1, 0.1, 0.7, 0.7])
    (axes,) = plot_all_cases(
        study, lines=FittedLines(rates, np.full((3, 4), 0.1)), family="binomial"
    ).axes
    maxima = {line.get_gid(): np.nanmax(line.get_ydata()) for line in axes.lines}
    assert maxima == pytest.approx({"data": 90, "fitted": 70, "projected": 10})


def test_case_in_different_unit_has_separate_scale(make_study):
    study = make_study(["AAABBB", "AAABBB"])
    study.outcome[6:] /= 1000
    assert plot_all_cases(study).axes[1].get_ylim()[1] < 0.1


def test_long_phase_label_is_abbreviated_with_footnote(make_study):
    conditions = "Baseline", "Differential reinforcement"
    figure = plot_all_cases(
        make_study(["A" * 30 + "BB" + "A" * 30], "reversal", conditions=conditions)
    )
    assert get_texts(figure.axes[0])[1:] == ["Baseline", "DR", "Baseline"]
    assert "DR = Differential reinforcement" in [text.get_text() for text in figure.texts]


@given(
    st.lists(st.text("ABC ", min_size=1, max_size=12).filter(str.strip), min_size=1, max_size=2),
    st.sampled_from(["AB", "reversal", "alternating-treatments"]),
    st.sampled_from([1e-9, -1.0, 0.0, 1e12]),
    st.sampled_from([0, 1e6]),
)
def test_every_observation_is_plotted_once_within_axis_limits(
    make_study, patterns, design, unit, origin
):
    study = make_study(patterns, design)
    study = replace(study, outcome=unit * (origin + study.outcome))
    for case, axes in enumerate(plot_all_cases(study).axes):
        case_rows = study.case == case
        assert sorted(sum(get_segments(axes), [])) == study.session[case_rows].tolist()
        assert axes.get_ylim()[0] < study.outcome[case_rows].min()
        assert axes.get_ylim()[1] > study.outcome[case_rows].max()


def test_group_cases_splits_evenly(make_study):
    groups = group_cases(make_study(["AB"] * 35))
    assert [len(group) for group in groups] == [9, 9, 9, 8]
    assert sum(groups, []) == list(range(35))


@pytest.mark.shared
def test_published_multiple_baseline_line_steps_at_treatment_starts(shared):
    study = read_study(shared / "data/studies/resetar2006_probable.csv")
    assert get_phase_line_times(plot_all_cases(study)) == [[5.5, 7.5, 9.5, 12.5, 19.5]]


@pytest.mark.parametrize("case_count", [1, 3, 6])
@pytest.mark.parametrize(
    ("family", "low", "ceiling"),
    [("normal", 0, 100), ("normal", 70, 100), ("normal", 1, 7), ("binomial", 0, 13)],
)
def test_ticks_stay_within_bounded_scale(make_study, family, low, ceiling, case_count):
    outcome = np.tile(np.r_[np.linspace(low, ceiling, 6).round(), [ceiling] * 4], case_count)
    size = np.full(len(outcome), float(ceiling)) if family == "binomial" else None
    study = make_study(["AAAAAABBBB"] * case_count, outcome=outcome, size=size)
    # The projected baseline rises far past the ceiling.
    factor = ceiling if family == "binomial" else 1
    lines = FittedLines(outcome / factor, np.tile(study.session * ceiling / 6 / factor, (3, 1)))
    for axes in plot_study(study, list(range(case_count)), lines, family).axes:
        ticks = axes.get_yticks()
        assert 0 <= ticks[0] <= low
        assert ticks[-1] == ceiling
