import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.data.study import Note, NoteKind
from bridge.models.spec import PAPER_MODELS
from bridge.reporting.fit_page import (
    format_result,
    list_cautions,
    list_fit_figures,
    render_fit_page,
)
from bridge.sensitivity.refits import build_sensitivity_table, refit_alternatives

STAGGERED = ["A" * start + "B" * (16 - start) for start in (5, 8, 11)]


@pytest.mark.parametrize("as_published", [False, True])
@pytest.mark.parametrize("name", PAPER_MODELS)
def test_page_is_self_contained_and_states_every_prior(
    make_study, make_report, parse_page, name, as_published
):
    study = make_study(STAGGERED, "multiple-baseline", effect=-10)
    report = make_report(study, name, samples=200, as_published=as_published)
    page = parse_page(render_fit_page(report))
    assert all(link.startswith(("data:", "#")) for link in page.links)
    assert "script" not in page.tags
    for priors in report.model.priors:
        assert all(f"{parameter}{prior}" in page.text for parameter, prior in priors.items())
    assert {"Trace", "Density", "Autocorrelation", "Brooks-Gelman-Rubin"} <= set(page.figures[-1])


def test_user_text_is_escaped_in_page_and_figures(make_study, make_report, parse_page):
    cases = ("<script>x", "$a^{$ & 李", "_{{ 7*7 }}")
    labels = {"conditions": ("<i>", "$b$"), "outcome_label": "<u>", "source": "<s>.csv"}
    report = make_report(make_study(STAGGERED, cases=cases, **labels), "heterogeneous", 200)
    page = parse_page(render_fit_page(replace(report, notes=["<q>"])))
    assert not page.tags & {"script", "i", "u", "s", "q"}
    assert all(case in page.text for case in cases)
    assert {*cases, "<i>", "$b$", "<u>"} <= set(page.figures[0])


def test_unconverged_run_is_marked_in_every_output(make_study, make_report, parse_page):
    study = make_study(STAGGERED[:1])
    short, long = make_report(study, "io", samples=20), make_report(study, "io")
    assert format_result(short).startswith("Not converged")
    page = parse_page(render_fit_page(short))
    assert page.text.index("Not converged") < page.text.index("Under “B”")
    assert "Not converged" in page.figures[0]
    assert "Not converged" not in render_fit_page(long) + format_result(long)
    side_by_side = parse_page(
        render_fit_page(replace(long, alternatives={"ns": (short.model, short.run)}))
    )
    assert "ns (not converged)" in side_by_side.text
    assert "these did not converge: ns." in side_by_side.text


def test_trend_without_effect_gives_model_sensitivity_caution(make_study, make_report):
    study = make_study(["A" * 15 + "B" * 15], effect=0)
    report = make_report(replace(study, outcome=study.outcome + study.session), "sa")
    run = replace(report.run, record={"schedule": {"seed": 1}})
    refits = refit_alternatives(report.model, run.record["schedule"]["seed"], ())
    report = replace(report, sensitivity=build_sensitivity_table(report.model, run, {}, refits))
    (caution,) = list_cautions(report)
    assert "depends on the model: " in caution
    assert caution in render_fit_page(report)
    assert list(list_fit_figures(report)) == ["graph", "data", "checks", "sensitivity", "chains"]


@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1e9, 0), (1, 1e7)])
def test_page_keeps_precision_at_any_unit_and_origin(
    make_study, make_report, parse_page, unit, origin
):
    study = make_study(STAGGERED[:1])
    report = make_report(replace(study, outcome=origin + unit * study.outcome), "io")
    change = format_result(report).split(" by ")[1].split()[0].replace(",", "")
    assert float(change) == pytest.approx(report.run.summary["mean"]["level_change"], rel=1e-3)
    ticks = [
        label.get_text() for label in list_fit_figures(report)["graph"]().axes[0].get_yticklabels()
    ]
    assert len(set(ticks)) == len(ticks) > 2
    assert "nan" not in parse_page(render_fit_page(report)).text.split()


def test_page_of_120_cases_is_small_and_counts_omitted_cases(make_study, make_report, parse_page):
    report = make_report(make_study(STAGGERED * 40, "multiple-baseline"), "homogeneous", 50)
    html = render_fit_page(report)
    assert len(html) < 3_000_000
    assert "20 more cases" in parse_page(html).text
    assert "graph-12" in list_fit_figures(report)


def test_page_renders_with_missing_outcomes_and_untreated_case(make_study, make_report, parse_page):
    study = make_study([*STAGGERED, "A" * 9, "AAAAB"], "multiple-baseline")
    study.outcome[[0, 6, 15, 16]] = np.nan
    page = parse_page(render_fit_page(make_report(study, "heterogeneous", 200)))
    assert "and over 4 cases" in page.text
    assert "Case 4" in page.figures[0]
    assert "Case 4" not in page.figures[1]


def test_fit_page_import_does_not_load_matplotlib():
    code = "import sys, bridge.reporting.fit_page; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("lower", "kind", "text"),
    [(1.0, "good", "No. The other models and priors"), (-0.1, "result", "Only at the margin.")],
)
def test_sensitivity_banner_distinguishes_marginal_agreement(
    make_study, make_report, lower, kind, text
):
    columns = {"variant": ["io", "ns", "wide"], "kind": ["fitted", "model", "prior"]}
    columns |= {"parameter": "mean_effect", "mean": 2.0, "q2.5": [1.0, lower, 1.0], "q97.5": 3.0}
    rows = pd.DataFrame(columns).assign(p_positive=0.97, p_negative=0.03, converged=True, note="")
    unfitted = pd.DataFrame([{"variant": "si", "kind": "model", "note": "Too few points."}])
    report = make_report(make_study(STAGGERED[:1]), "io")
    html = render_fit_page(replace(report, sensitivity=pd.concat([rows, unfitted])))
    assert f'<div class="banner {kind}">\n<p><strong>{text}' in html
    assert "Not fitted: si. Too few points." in html


def test_notes_are_selected_by_kind_not_by_text(make_study, make_report, parse_page):
    notes = [
        Note("Rows were filtered.", NoteKind.ROW_FILTER),
        Note("Units differ.", NoteKind.UNLIKE_CASES),
        Note("--where is a column's name."),
    ]
    report = replace(make_report(make_study(STAGGERED[:1]), "io"), notes=notes)
    assert list_cautions(report) == ["Units differ."]
    text = parse_page(render_fit_page(report)).text
    assert [text.count(note) for note in notes] == [2, 2, 1]


@pytest.mark.parametrize(
    "where",
    [{"case!": "Zebulon"}, {"site!": "Xanadu"}, {"site": "North"}, {"case": ["Ana", "Ben"]}],
)
def test_page_omits_labels_and_values_of_excluded_rows(series, parse_page, tmp_path, where):
    frame = series(Ana="AAAAABBBBB", Zebulon="AAAABBBBBB", Ben="AAAAAABBBB").assign(site="North")
    frame.loc[frame["case"] == "Zebulon", ["phase", "outcome", "site"]] = "Quirk", 98765.0, "Xanadu"
    frame.to_csv(tmp_path / "data.csv", index=False)
    options = {"model": "io", "engine": "native", "samples": 300, "seed": 1}
    bridge.fit(tmp_path / "data.csv", where=where, out=tmp_path / "fit", **options)
    page = parse_page((tmp_path / "fit" / "report.html").read_text())
    text = page.text + str(page.figures)
    assert "Ben" in page.figures[0]
    assert [
        word for word in ("Zebulon", "Xanadu", "Quirk", "98765", "98,765") if word in text
    ] == []


@pytest.mark.parametrize("name", ["averaged", "averaged-two-level"])
@pytest.mark.parametrize(
    ("pattern", "design"),
    [
        ("AAAAABBBBBAAAAABBBBBCCC", "reversal"),
        ("ABC" * 6, "alternating-treatments"),
        ("AAAAABBBCCCDDDEEE", "changing-criterion"),
    ],
)
def test_averaged_page_states_every_prior_onset_and_parameter(
    make_study, make_report, parse_page, name, pattern, design
):
    report = make_report(make_study([pattern] * 3, design), name, samples=200, follow_up=2)
    text = parse_page(render_fit_page(report)).text
    assert all(f"{parameter}{prior}" in text for parameter, prior in report.model.priors[0].items())
    assert text.count(" delayed: 0 up to k") == sum(o.delay > 0 for o in report.model.space.onsets)
    assert "Probability that the change began at each session" in text
    assert ("The effect at session 2 of treatment divided by" in text) == (name != "averaged")
    assert "nan" not in text.split()
