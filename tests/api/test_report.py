import io
import json
import re
import shutil
from pathlib import Path

import arviz
import docx
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bridge
from bridge.engines.native.engine import NativeEngine
from bridge.fitting.study_fit import Fit

TESTS = Path(__file__).parents[1]
STORED_RUNS = [TESTS / "posterior/run-format-1", TESTS / "results/run-two-level-format-1"]
CASES = ("<w:b/> & {x}", "=1+1 -2", "Zoë")
OPTIONS = {"engine": "native", "samples": 1500, "seed": 1}


@pytest.fixture(scope="module")
def data(series):
    frame = series(
        **dict(zip(CASES, ("AAAAABBBBBBB", "AAAAAAABBBBB", "AAAAAAAAABBB"), strict=True))
    )
    return frame.assign(site="North")


@pytest.fixture(scope="module")
def fit(data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report") / "fit"
    options = {"model": "homogeneous", "prior": {"level_change": "normal(0, 7)"}, **OPTIONS}
    return bridge.fit(data, where={"site": "North"}, out=directory, **options)


@pytest.fixture
def forbid_sampling(monkeypatch):
    monkeypatch.setattr(NativeEngine, "start_chains", None)


def read_document(report):
    document = docx.Document(io.BytesIO(report.content))
    tables = [[[cell.text for cell in row.cells] for row in t.rows] for t in document.tables]
    return document, " ".join(paragraph.text for paragraph in document.paragraphs), tables


def test_loaded_fit_equals_fit(fit, forbid_sampling):
    loaded = bridge.load(fit.folder)
    assert type(loaded) is Fit
    assert (loaded.sentence, loaded.cautions) == (fit.sentence, fit.cautions)
    assert [n.kind for n in loaded.model.study.notes] == [n.kind for n in fit.model.study.notes]
    pd.testing.assert_frame_equal(loaded.effects, fit.effects)
    pd.testing.assert_frame_equal(loaded.sensitivity, fit.sensitivity)
    pd.testing.assert_frame_equal(loaded.loo, fit.loo)
    assert loaded.datatree.equals(fit.datatree)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_two_level_fit_cross_validates_its_refits_as_a_full_fit_would(data, fit):
    assert sorted(fit.loo["model"]) == ["heterogeneous", "homogeneous"]
    options = {"model": "heterogeneous", "prior": fit.model.spec.priors, **OPTIONS}
    expected = arviz.loo(bridge.fit(data, **options).datatree).elpd
    assert fit.loo.set_index("model").elpd["heterogeneous"] == pytest.approx(expected, abs=1)
    assert "Difference" in (fit.folder / "report.html").read_text()


def test_stored_three_level_fit_is_loaded_and_reported(forbid_sampling):
    directory = TESTS / "results/run-three-level-format-1"  # Written by release 0.3.0.
    loaded, report = bridge.load(directory), bridge.report(directory)
    assert loaded.model.study.clusters == ("Site A", "Site B", "Site C")
    assert loaded.model.is_directed and loaded.model.spec.no_trend
    stored = pd.read_csv(directory / "estimates.csv", index_col="parameter")["mean"]
    pd.testing.assert_series_equal(loaded.effects.set_index("parameter")["mean"], stored)
    assert report.notes == report.inconsistencies == ()
    assert b"Site C" in report.content and b"mean_effect_by:age" in report.content


@pytest.mark.parametrize("directory", STORED_RUNS, ids=lambda path: path.name)
def test_first_release_fit_is_loaded_and_reported(directory, forbid_sampling):
    loaded = bridge.load(directory)
    assert f"by {loaded.summary.at['level_change', 'mean']:.1f} " in loaded.sentence
    assert np.isfinite(loaded.datatree.log_likelihood["outcome"]).all()
    assert b"Not converged" in bridge.report(directory).content
    _, text, _ = read_document(bridge.report(directory, format="docx"))
    assert "did not converge" in text
    assert "scedbridge 0.1.0, Python 3.13" in text


def test_document_states_record_and_keeps_user_text(fit, forbid_sampling):
    document, text, tables = read_document(bridge.report(fit.folder, format="docx"))
    for expected in ("level_change ~ normal(0, 7)", "4 chains", "1,500 draws", "seed 1"):
        assert expected in text
    assert f"was {fit.convergence.max_r_hat:.3f} (criterion" in text
    assert "Vehtari, A., Gelman, A., Simpson" in text
    assert "JAGS" not in text
    assert "Estimates are posterior means, with" in text
    assert not re.search(r"\b0 (adaptation|burn-in)", text)
    effects, cases, nonoverlap, _ = tables
    assert effects[0][:3] == ["Effect", "Mean", "95% CrI"]
    assert float(effects[1][1]) == pytest.approx(fit.effects["mean"][0], abs=0.005)
    assert len({len(x) for row in effects for x in re.findall(r"\.\d+", row[1] + row[2])}) == 1
    assert [row[0] for row in cases[1:]] == list(CASES)
    expected_indices = bridge.effects(fit.model.study).table[["nap", "tau_u"]]
    indices = [[float(row[3]), float(row[5])] for row in nonoverlap[1:]]
    np.testing.assert_allclose(indices, expected_indices, atol=0.0051)
    (shape,) = document.inline_shapes
    (part,) = document.part.package.image_parts
    assert Image.open(io.BytesIO(part.blob)).width / shape.width.inches >= 300


def test_command_applies_axis_titles_and_range(fit, scedbridge, tmp_path):
    options = "--x-label", "Day <b>", "--y-label", "$words$", "--y-range", "-10,25"
    process = scedbridge("report", fit.folder, *options, "--figures", "svg", "--out", "page")
    assert process.returncode == (0 if fit.converged else 1), process.stderr
    hidden_count = (fit.model.study.outcome > 26.4).sum()
    assert f"leaves out {hidden_count} observations" in process.stdout
    texts = re.findall(
        r">([^<>]+)</text>", (tmp_path / "page/figures/graph.svg").read_text("utf-8")
    )
    assert {"Day &lt;b&gt;", "$words$", "−10", "25"} <= set(texts)
    assert "30" not in texts


def test_other_fits_are_compared_only_on_same_outcomes(fit, data):
    other = bridge.fit(data, model="io", **OPTIONS)
    _, _, tables = read_document(bridge.report(fit, format="docx", compare=other))
    assert {row[0] for row in tables[-1][1:]} == {"homogeneous", "io (fit 2)"}
    with pytest.raises(bridge.InputError, match="not a fit of the same outcomes"):
        bridge.report(fit, compare=[STORED_RUNS[0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"y_range": value}, "two numbers") for value in ("5", "9,1", "0,inf", "a,b", 3, (1, 1))),
        ({"format": "pdf"}, "html or docx"),
        ({"x_label": "x" * 101}, "at most 100"),
    ],
)
def test_bad_option_is_refused(fit, options, message):
    with pytest.raises(bridge.InputError, match=message):
        bridge.report(fit.folder, **options)


def test_run_directory_is_required_and_never_replaced(fit, tmp_path):
    with pytest.raises(bridge.InputError, match="not a run directory"):
        bridge.report(tmp_path)
    with pytest.raises(bridge.InputError, match="replace the input"):
        bridge.report(fit.folder, out=fit.folder, overwrite=True)


def test_damaged_parts_are_reported_and_draws_still_open(fit, tmp_path, forbid_sampling):
    directory = shutil.copytree(fit.folder, tmp_path / "fit")
    (directory / "sensitivity.csv").write_text("variant,mean\nio,x\n")
    study = pd.read_csv(directory / "study.csv")
    study.assign(outcome=study["outcome"] + study["session"]).to_csv(
        directory / "study.csv", index=False
    )
    report = bridge.report(directory)
    assert "sensitivity.csv is damaged" in report.notes[0]
    assert "does not match study.csv" in report.inconsistencies[0]
    assert b"does not match study.csv" in report.content
    (directory / "study.csv").unlink()
    with pytest.warns(UserWarning, match="Only the draws are opened"):
        assert bridge.load(directory).draws.names == fit.draws.names


def test_note_kinds_are_inferred_for_earlier_records(fit, tmp_path):
    path = shutil.copytree(fit.folder, tmp_path / "fit") / "run.json"
    record = json.loads(path.read_text("utf-8"))
    assert "row_filter" in record.pop("read_kinds")
    path.write_text(json.dumps(record))
    notes = bridge.load(path.parent).model.study.notes
    assert [note.kind for note in notes] == [note.kind for note in fit.model.study.notes]


def test_bugs_run_is_reported(tmp_path):
    (tmp_path / "mean.bug").write_text("model { y ~ dnorm(mu, 1)  mu ~ dnorm(0, 1) }")
    run = bridge.run(tmp_path / "mean.bug", {"y": 1.0}, seed=1, out=tmp_path / "run")
    assert b"Deviance and DIC" in bridge.report(run.folder).content
    _, text, (table,) = read_document(bridge.report(run.folder, format="docx"))
    assert "JAGS (Plummer, 2003)" in text
    assert float(dict(row[:2] for row in table)["mu"]) == pytest.approx(0.5, abs=0.05)
    with pytest.raises(bridge.InputError, match="y_range= does not apply"):
        bridge.report(run.folder, y_range=(0, 1))


def test_fit_turns_cases_by_an_unnamed_direction_column(data):
    is_down = data["case"] == CASES[0]
    mirrored = data.assign(
        outcome=data["outcome"] * np.where(is_down, -1, 1),
        direction=np.where(is_down, "down", "up"),
    )
    fits = [bridge.fit(each, model="io", **OPTIONS) for each in (data, mirrored)]
    expected, actual = (each.summary.at["mean_effect", "mean"] for each in fits)
    assert actual == pytest.approx(expected, rel=0.02)


def test_unclustered_cases_on_unlike_scales_are_standardised(data):
    factors = np.where(data["case"] == CASES[0], 100, 1)
    rescaled = data.assign(outcome=data["outcome"] * factors)
    expected = bridge.fit(data, model="homogeneous", standardise=True, **OPTIONS)
    actual = bridge.fit(rescaled, model="homogeneous", **OPTIONS)
    np.testing.assert_allclose(actual.model.study.outcome, expected.model.study.outcome)
