import json
from dataclasses import replace

import pandas as pd
import pytest

import bridge
from bridge.io.csv import read_result_csv
from bridge.progress import ignore_progress
from bridge.replication.comparison import UNDECIDED_NOTE
from bridge.replication.paper import load_paper
from bridge.replication.result import Replication
from bridge.replication.runner import build_config, run_studies
from bridge.replication.verdicts import VERDICTS
from bridge.simulation.cluster import WorkerPool


@pytest.fixture(scope="module")
def baek(tmp_path_factory):
    out = tmp_path_factory.mktemp("replicate") / "résultat 1"
    return bridge.replicate("baek2020", replications=2, cross_check=0, workers=1, out=out)


@pytest.fixture(scope="module")
def natesan(tmp_path_factory):
    """Natesan Batley & Hedges on a subgrid, with a short cross-check in real JAGS."""
    config = build_config(load_paper("natesan2021"), 2, 2, "native", None)
    factors = {"length": [5, 15], "sigma": [1, 2], "es1": [0.5, 5], "es2": [1], "rho": [0.5, 0.8]}
    sampling = config.main_study.sampling.model_copy(
        update={"min_ess": 400.0, "burn_in": 1000, "samples": 4000}
    )
    studies = {
        name: type(study)(**study.model_dump() | {"factors": factors, "sampling": sampling})
        for name, study in config.studies.items()
    }
    config = replace(config, studies=studies)
    with WorkerPool(1) as workers:
        results = run_studies(config, tmp_path_factory.mktemp("first"), workers, ignore_progress)
    return Replication(config, results, {})


def test_comparison_has_verdict_for_every_simulated_number(baek):
    table = pd.read_csv(baek.folder / "comparison.csv")
    assert list(table) == ["quantity", "published", "ours", "mcse", "verdict", "note"]
    assert len(table) == 16 + 32 + 4 + 48
    assert table[["published", "ours", "mcse"]].dtypes.eq(float).all()
    assert set(table["verdict"]) <= set(VERDICTS)
    assert (
        baek.summary_lines[-1].startswith("30 more numbers")
        and "--resetar" in baek.summary_lines[-1]
    )


def test_compared_value_equals_mean_of_simulation_measures(baek):
    measures = baek.studies["study"].measures
    rows = measures.query("model == 'heterogeneous' and parameter == 'level_change'")
    ours = baek.comparison.set_index("quantity")["ours"]
    assert ours["Fixed effects: shift in level, RMSE, Model 2"] == pytest.approx(rows.rmse.mean())


def test_few_replications_are_reported_and_leave_eta_squared_undecided(baek):
    assert "Replications a condition: 2; the paper has 1,000." in baek.summary_lines
    eta = baek.comparison[baek.comparison["quantity"].str.startswith("Eta")]
    assert eta["note"].str.startswith(UNDECIDED_NOTE).tolist() == [True] * 4


def test_rho_hypothesis_is_labelled_variant(baek):
    labels = baek.readings.query("quantity == 'Table 1: autocorrelation, relative bias, Model 1'")
    assert labels["reading"].tolist() == ["no autocorrelation where cases differ"]


def test_rerun_is_idempotent_and_rejects_other_seed(baek):
    before = (baek.folder / "comparison.csv").read_bytes()
    rerun = bridge.replicate("baek2020", replications=2, cross_check=0, out=baek.folder)
    assert rerun.fits.equals(baek.fits)
    with pytest.raises(bridge.InputError, match="change in seed"):
        bridge.replicate("baek2020", replications=2, cross_check=0, seed=1, out=baek.folder)
    assert (baek.folder / "comparison.csv").read_bytes() == before
    assert json.loads((baek.folder / "replication.json").read_bytes())["format"] == 1


def test_natesan2021_zero_coverage_patterns_sum_to_100(natesan):
    assert natesan.comparison["ours"][:4].sum() == pytest.approx(100)
    assert natesan.comparison["ours"].notna().all()
    assert natesan.claims["margin"].notna().all()


def test_natesan2021_page_has_ten_figures_and_cross_check(natesan):
    page = natesan.render_page()
    assert [f"Figure {n}." in page for n in range(1, 11)] == [True] * 10
    assert "The native engine agrees with JAGS on 2 data sets" in page
    assert "Natesan" in natesan._repr_html_()


def test_cross_check_engines_agree(natesan):
    assert len(natesan.cross_check.fits) == 2 * 4
    assert natesan.cross_check.pairs["gap"].abs().max() < 0.25
    assert natesan.problems == []


def test_unrelated_directory_is_rejected_unchanged(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(bridge.InputError, match="holds no replication"):
        bridge.replicate("baek2020", replications=1, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["report.html"]


@pytest.mark.parametrize(
    ("paper", "message"), [("natesan2021", "Table 4 of baek2020"), ("baek2020", "has 1 case")]
)
def test_invalid_resetar_data_are_rejected(paper, message):
    data = pd.DataFrame({"session": range(8), "phase": list("AAAABBBB"), "outcome": range(8)})
    with pytest.raises(bridge.InputError, match=message):
        bridge.replicate(paper, resetar=data)


def test_file_of_a_study_object_is_never_replaced(series, tmp_path):
    (tmp_path / "replication.json").touch()
    series(Ana="AAAABBBB").to_csv(path := tmp_path / "fits.csv", index=False)
    with pytest.raises(bridge.InputError, match="replace the input"):
        bridge.replicate("baek2020", resetar=bridge.read_study(path), out=tmp_path)


@pytest.mark.shared
def test_resetar_data_reproduce_table_4(baek, shared):
    file = shared / "data" / "studies" / "resetar2006_probable.csv"
    result = bridge.replicate(
        "baek2020", replications=2, cross_check=0, resetar=file, out=baek.folder
    )
    table = result.comparison.set_index("quantity").filter(like="Table 4", axis=0)
    assert len(table) == 30
    assert set(table.filter(like="person", axis=0)["verdict"]) == {"reproduced"}


def test_problems_csv_gives_the_reason_for_each_failed_fit(baek, tmp_path):
    study = baek.studies["follow_up"]
    fits = study.fits.copy()
    fits.loc[3, ["status", "message"]] = "failed", "The reason."
    studies = {**baek.studies, "follow_up": replace(study, fits=fits)}
    result = Replication(baek.config, studies, {}, tmp_path)
    result.write_files(tmp_path)
    assert result.problems == ["Some fits failed; problems.csv gives the reasons."]
    (row,) = read_result_csv(tmp_path / "problems.csv").to_dict("records")
    expected = {
        "study": "follow_up",
        **fits.loc[3, ["condition", "replication", "model", "message"]],
    }
    assert {key: row[key] for key in expected} == expected
