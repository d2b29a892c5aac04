"""Clusters, predictors and directions through `fit`."""

import json
from pathlib import Path

import numpy as np
import pytest

import bridge
from bridge.engines.registry import JAGS, NATIVE, choose_engine
from bridge.fitting.study_fit import prepare_study
from bridge.models.model import build_model
from bridge.models.parameters import list_parameter_names
from bridge.models.spec import ModelSpec
from bridge.results.stored_model import read_stored_model, serialize_model, write_study

CASES = {name: "A" * (5 + index) + "B" * 8 for index, name in enumerate(["Ana", "Ben", "Cy", "Di"])}


def test_default_fit_uses_cluster_column():
    """On this file nlme's three levels give 2.9 [-4.5, 10.4], and two levels [1.3, 4.5]."""
    fit = bridge.fit(Path(__file__).with_name("clustered.csv"), seed=1, chains=2, samples=1000)
    assert fit.record["engine"] == "native"
    lower, median, upper = fit.summary.loc["mean_effect", ["q2.5", "median", "q97.5"]]
    assert median == pytest.approx(2.9, abs=0.7)
    assert -5 < lower < -1.5 and 7 < upper < 11
    table = fit.model.study.table
    means = table.groupby(["cluster", "phase"])["outcome"].mean().unstack()
    for label, step in (means["B"] - means["A"]).items():
        assert fit.draws[f"cluster_mean_effect[{label}]"].mean() == pytest.approx(step, abs=0.4)
    assert fit.draws["new_cluster_mean_effect"].std() > 1.8 * fit.draws["mean_effect"].std()


@pytest.mark.parametrize("model", ["averaged-two-level", "heterogeneous", "sa"])
def test_directions_and_covariate_recover_truth(series, model):
    frame = series(**CASES)
    frame["sleep"] = np.random.default_rng(1).normal(7, 2, len(frame))
    frame["outcome"] += 1.5 * frame["sleep"]
    is_down = frame["case"].isin(["Ben", "Di"])
    frame["goal"] = np.where(is_down, "decrease", "increase")
    frame.loc[is_down, "outcome"] = 60 - frame["outcome"]
    options = {"direction": "goal", "covariate": "sleep", "no_trend": True, "samples": 500}
    draws = bridge.fit(frame, model=model, engine="native", seed=1, **options).draws
    # The least-squares SEs are 0.6 and 0.15.
    assert draws["mean_effect"].mean() == pytest.approx(6, abs=1.8)
    assert draws["covariate:sleep"].mean() == pytest.approx(1.5, abs=0.45)
    assert draws["mean_effect[Ben]"].mean() > 3
    assert "trend" not in draws


def test_stored_model_keeps_clusters_predictors_and_scale(series, tmp_path):
    frame = series(**CASES)
    number = frame["case"].factorize()[0]
    frame = frame.assign(site=number // 2, age=number**2, sleep=frame.index % 3)
    study = bridge.read_study(
        frame, cluster="site", moderator="age", covariate="sleep", direction="down"
    )
    spec = ModelSpec("averaged-two-level", no_trend=True)
    model = build_model(*prepare_study(study, spec, True, True))
    write_study(model, tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"model": serialize_model(model)}))
    stored = read_stored_model(tmp_path)
    assert (stored.spec, list_parameter_names(stored)) == (model.spec, list_parameter_names(model))
    assert serialize_model(stored) == serialize_model(model)
    np.testing.assert_allclose(stored.space.values, model.space.values)
    np.testing.assert_allclose(stored.study.outcome, model.study.outcome)


@pytest.mark.parametrize(
    ("case_count", "phases", "expected"),
    [(4, "AAAAABBBBB", JAGS), (5, "AAABBB", NATIVE), (3, "AAABBB" * 2, NATIVE)],
)
def test_large_count_studies_get_averaged_model_natively(series, case_count, phases, expected):
    frame = series(**{f"case {index}": phases for index in range(case_count)}).round()
    model = build_model(bridge.read_study(frame), ModelSpec("averaged-two-level", family="poisson"))
    assert choose_engine("auto", model)[0] is expected
