import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.results.stored_model import read_stored_model

SHORT_CONFIG = {"seed": 3, "chains": 2, "burn_in": 100, "samples": 300, "thin": 1}
THREE_CASES = {"Ana": "AAAABBBBBB", "Ben": "AAA.AABBBBB", "Cy": "..AAAAAABBBB"}


@pytest.mark.parametrize("engine", ["jags", "native"])
@pytest.mark.parametrize("model", ["sa", "heterogeneous"])
def test_fit_is_equivariant_to_unit_origin_and_row_order(series, model, engine):
    frame = series(**THREE_CASES)
    other = frame.assign(outcome=frame.outcome * 1e-3 + 50).sample(frac=1, random_state=1)
    a, b = (bridge.fit(f, model=model, engine=engine, **SHORT_CONFIG).draws for f in (frame, other))
    assert a.names == b.names
    assert np.allclose(a["level_change"], b["level_change"] * 1e3, atol=1e-4)
    assert np.allclose(a["intercept[Ben]"], (b["intercept[Ben]"] - 50) * 1e3, atol=1e-4)
    assert np.allclose(a["mid_effect_std"], b["mid_effect_std"], atol=1e-4)


def test_single_case_gets_five_models_with_applicable_priors(series, tmp_path):
    priors = {"rho": "uniform(0, 1)", "sigma_ratio": "uniform(2, 3)"}
    frame, directory = series(Ana="AAAAABBBBB"), tmp_path / "run"
    fit = bridge.fit(frame, engine="native", prior=priors, out=directory, **SHORT_CONFIG)
    assert [fit.model.spec.name, *fit.alternatives] == ["averaged", "sa", "si", "ns", "io"]
    assert fit.draws["sigma_ratio"].min() >= 2
    assert fit.alternatives["ns"].draws["rho"].min() >= 0
    assert len(set(fit.sensitivity["variant"])) == 7
    stored_run = bridge.load(directory / "models" / "io")
    assert "trend" not in stored_run.draws
    assert fit.alternatives["io"].folder == stored_run.folder
    assert fit.alternatives["io"].coda.tables.keys() == stored_run.coda.tables.keys()
    assert "gelman.diag" in stored_run.coda.tables


def test_alternative_has_lengths_and_draws_of_named_model(series):
    frame, lengths = series(Ana="AAAAABBBBB"), {"seed": 3, "chains": 1, "samples": 50}
    alternative = bridge.fit(frame, **lengths).alternatives["ns"]
    named = bridge.fit(frame, model="ns", **lengths)
    assert alternative.record == named.record
    assert named.record["engine"] == "jags"
    assert np.array_equal(alternative.draws.values, named.draws.values)


@pytest.mark.parametrize(
    ("cases", "as_published", "expected"),
    [
        (THREE_CASES, False, ["averaged-two-level"]),
        (THREE_CASES, True, ["heterogeneous"]),
        ({"Ana": "AAAAABBBBB"}, True, ["sa", "si", "ns", "io"]),
    ],
)
def test_default_model_depends_on_case_count_and_variant(series, cases, as_published, expected):
    fit = bridge.fit(series(**cases), as_published=as_published, engine="native", **SHORT_CONFIG)
    assert [fit.model.spec.name, *fit.alternatives] == expected


def test_follow_up_sets_session_of_between_case_smd_and_is_stored(series, tmp_path):
    frame, options = series(**THREE_CASES), {"engine": "native", "model": "homogeneous"}
    draws = bridge.fit(frame, follow_up=4, out=tmp_path, **options, **SHORT_CONFIG).draws
    variance = draws["sd_intercept"] ** 2 + draws["sigma"] ** 2 / (1 - draws["rho"] ** 2)
    expected = (draws["level_change"] + 3 * draws["trend_change"]) / np.sqrt(variance)
    assert np.allclose(draws["between_case_smd"], expected)
    assert read_stored_model(tmp_path).spec.follow_up == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"follow_up": value}, "whole number from 1") for value in (0, 2.5, 10**9, "3")),
        ({"follow_up": 2, "model": "sa"}, "the model sa does not have"),
        ({"follow_up": 2, "family": "poisson"}, "the poisson family does not have"),
    ],
)
def test_invalid_follow_up_is_refused(series, options, message):
    with pytest.raises(bridge.InputError, match=f"follow_up=.*{message}"):
        bridge.fit(series(**THREE_CASES).round(), **options)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("path", "follow_up", "references"),
    [
        ("data/studies/schutte2008.csv", 9, (-1.4, -1.1)),  # REML
        ("cases/studies/mb_gradual.csv", None, (2.94,)),  # The moment estimator
    ],
)
def test_between_case_smd_interval_contains_other_estimators(shared, path, follow_up, references):
    fit = bridge.fit(shared / path, engine="native", follow_up=follow_up, **SHORT_CONFIG)
    lower, median, upper = fit.summary.loc["between_case_smd", ["q2.5", "median", "q97.5"]]
    assert all(lower < value < upper and 0.5 < median / value < 2 for value in references)


def test_stored_model_round_trips_special_characters(series, tmp_path):
    labels = {"Ana": "=1+1", "Ben": "007", "Cy": "<b>Zoë $x$ / [2]"}
    frame = series(**THREE_CASES).replace({"case": labels})
    frame.loc[3, "outcome"] = np.nan
    directory = tmp_path / "café run"
    fit = bridge.fit(
        frame, engine="native", prior={"trend": "normal(0, 1)"}, out=directory, **SHORT_CONFIG
    )
    stored_model = read_stored_model(directory)
    pd.testing.assert_frame_equal(stored_model.study.table, fit.model.study.table)
    assert (stored_model.spec, stored_model.priors) == (fit.model.spec, fit.model.priors)
    assert bridge.load(directory).draws.names == fit.draws.names
    assert "<b>Zoë" not in (directory / "report.html").read_text(encoding="utf-8")


def test_script_needs_no_main_guard_and_working_directory_shadows_no_module(examples, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "random.py").write_text("raise SystemExit('shadowed')")
    data = json.dumps(str(examples / "simulated_one_case.csv"))
    script = tmp_path / "script.py"
    script.write_text(f"import bridge\nprint(bridge.fit({data}, model='io', seed=1).converged)")
    process = subprocess.run([sys.executable, script], cwd=tmp_path / "work", capture_output=True)
    assert process.stdout.split() == [b"True"], process.stderr


@pytest.mark.shared
def test_published_model_1_matches_reference_means_for_resetar(shared):
    data = shared / "data" / "studies" / "resetar2006_probable.csv"
    fit = bridge.fit(data, model="homogeneous", as_published=True, seed=1, samples=8000)
    # From a separate JAGS run; a tenth of a posterior SD allows for both runs' error.
    reference = {"intercept": 28.9, "level_change": 24.3, "sd_intercept": 14.8, "sigma": 13.38}
    for name, mean in (reference | {"sd_level_change": 11.5, "rho": 0.34}).items():
        row = fit.summary.loc[name]
        assert row["mean"] == pytest.approx(mean, abs=row["sd"] / 10), name


def test_unsupported_alternative_model_is_omitted(series):
    frame = series(Ana="ABBBCCCDDDEEE")
    fit = bridge.fit(frame, design="changing-criterion", engine="native", **SHORT_CONFIG)
    assert [fit.model.spec.name, *fit.alternatives] == ["averaged", "ns", "io"]
    assert "too few points" in fit.sensitivity.set_index("variant").loc["sa", "note"]


def test_row_filter_and_unit_caution_precede_graph(series, tmp_path):
    frame = series(**THREE_CASES, Di="AAABBB")
    frame["unit"] = np.where(frame.case == "Cy", "per minute", "percent")
    fit = bridge.fit(
        frame, where={"case!": "Di"}, engine="native", out=tmp_path / "run", **SHORT_CONFIG
    )
    assert fit.cautions[0].startswith("The cases differ in unit")
    header_html = (tmp_path / "run" / "report.html").read_text().partition('<h2 id="graph">')[0]
    assert fit.cautions[0] in header_html
    assert "--where case!=... keeps" in header_html


def test_tilde_expands_in_input_and_output_paths(series, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    series(Ana="AAAAABBBBB").to_csv(tmp_path / "study.csv", index=False)
    fit = bridge.fit("~/study.csv", model="io", engine="native", out="~/run", **SHORT_CONFIG)
    assert fit.folder == tmp_path / "run"
    assert read_stored_model("~/run").study.cases == ("Ana",)
