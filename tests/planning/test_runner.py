from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from bridge.data.study import Predictor
from bridge.models.model import build_model
from bridge.models.model_space import Onset
from bridge.models.spec import ModelSpec
from bridge.parameter_keys import ParameterKey
from bridge.planning.planner import Planner, PlannerConfig
from bridge.planning.posterior_generator import build_posterior_generator
from bridge.planning.runner import plan_design, plan_fitted_study
from bridge.posterior.draws import Draws
from bridge.progress import ignore_progress
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.generators.general import general


@pytest.fixture(scope="module")
def build_config():
    with WorkerPool(1) as pool:
        yield lambda models, count: PlannerConfig(models, count, 1, pool, ignore_progress)


@pytest.fixture
def run_plan(build_config):
    def run(models, replications, target=None, vary=None, **design):
        return plan_design(build_config(models, replications), design, target, vary)

    return run


def test_io_power_equals_t_test_power_for_independent_errors(run_plan):
    row = run_plan(["io"], 2000, baseline=6, treatment=10, effect=1.5, rho=0).table.iloc[0]
    shifted, critical = stats.nct(14, 1.5 / np.sqrt(1 / 6 + 1 / 10)), stats.t(14).ppf(0.975)
    exact = shifted.sf(critical) + shifted.cdf(-critical)
    assert abs(row["power"] - exact) < 3 * row["power_mcse"] + 0.01
    assert abs(row["false_positive_rate"] - 0.05) < 3 * row["false_positive_rate_mcse"] + 0.005
    assert row["rmse"] == pytest.approx(np.sqrt(1 / 6 + 1 / 10), abs=3 * row["rmse_mcse"])


def test_si_is_inflated_and_not_recommended_at_high_rho(run_plan, tmp_path):
    plan = run_plan(["si"], 400, baseline=10, treatment=10, effect=2, rho=[0, 0.4, 0.8])
    table = plan.table.query("parameter == 'level_change'")
    rate = table["false_positive_rate"].tolist()
    assert rate[0] < 0.08 < rate[1] < rate[2]
    assert table["verdict"].tolist() == ["trusted", "inflated", "inflated"]
    assert plan.model is None and plan.advice[0].startswith("No one model can be trusted")
    plan.write_files(tmp_path)
    assert "No one model" in (tmp_path / "report.html").read_text("utf-8")


def test_each_design_uses_supported_models_only(run_plan):
    plan = run_plan(["io", "homogeneous"], 3, baseline=4, treatment=4, effect=1, cases=[1, 3])
    pairs = plan.table[["cases", "model"]].drop_duplicates().to_numpy().tolist()
    assert pairs == [[1, "io"], [3, "io"], [3, "homogeneous"]]


def test_each_design_includes_its_default_model(run_plan):
    plan = run_plan([], 2, baseline=4, treatment=4, effect=1, cases=[1, 3])
    models = plan.table.groupby("cases")["model"].agg(set)
    assert models[1] == {"averaged", "sa", "si", "ns", "io"}
    assert models[3] - models[1] == {"averaged-two-level", "heterogeneous", "homogeneous"}
    assert "averaged" not in models[3] and plan.parameter == "level_change"


def test_delayed_effect_is_judged_on_mean_effect(run_plan):
    plan = run_plan(["ns", "averaged"], 100, baseline=6, treatment=12, effect=8, delay=3)
    assert (plan.parameter, plan.model) == ("mean_effect", "averaged")
    assert plan.table.query("model == 'averaged'")["power"].tolist() == pytest.approx(
        [1, 0], abs=0.05
    )


def test_plan_plots_options_that_are_not_numbers(run_plan, tmp_path):
    design = {"onset": ["immediate", "gradual"], "restart": [False, True]}
    plan = run_plan(["io"], 2, baseline=4, treatment=4, effect=1, **design)
    assert (plan.settings["--onset"], plan.settings["--time-constant"]) == (
        "gradual, immediate",
        "3 (default)",
    )
    plan.write_files(tmp_path)
    assert [text.get_text() for text in plan.figure().axes[0].get_xticklabels()] == [
        "gradual",
        "immediate",
    ]


def test_target_power_selects_smallest_listed_design(run_plan):
    # The t test's power at these sizes is 0.37, 0.87 and 0.95.
    plan = run_plan(["io"], 400, 0.8, baseline=[3, 12], treatment=12, effect=1.3, rho=0)
    assert plan.smallest[["baseline", "reached"]].to_numpy().tolist() == [[12, True]]
    assert plan.advice[0].startswith("The smallest design with 80% power is 12 baseline")


def build_fit_with_gaps(name, cases, values_by_name):
    study, _ = general(np.random.default_rng(0), baseline=5, treatment=5, cases=cases)
    outcome = np.where(np.arange(len(study.case)) == 2, np.nan, study.outcome)
    study = replace(study, outcome=outcome, session=study.session + 3 * study.condition)
    draws = {
        key: np.resize(np.array(value, dtype=float), (2, 50))
        for key, value in values_by_name.items()
    }
    return build_model(study, ModelSpec(name)), Draws.from_mapping(draws)


def test_posterior_generator_keeps_gaps_and_uses_joint_draws():
    values_by_name = {"intercept": [10, 20], "level_change": [1, 5], "sigma": 1e-6}
    fitted, draws = build_fit_with_gaps("io", 1, values_by_name)
    generator, rng = build_posterior_generator(fitted, draws), np.random.default_rng(0)
    data_sets = [generator(rng, effect=True) for _ in range(20)]
    assert {(t["intercept"], t["level_change"]) for _, t in data_sets} == {(10, 1), (20, 5)}
    for study, truth in [*data_sets, generator(rng, effect=False)]:
        assert study.session is fitted.study.session and np.isnan(study.outcome[2])
        assert study.outcome[-1] - study.outcome[0] == pytest.approx(
            truth["level_change"], abs=1e-4
        )
    assert truth["level_change"] == 0


def test_posterior_generator_resamples_two_level_coefficients():
    values_by_name = {
        "level_change": 4,
        "sd_level_change": 2,
        "sigma[1]": 1,
        "sigma[2]": 3,
        "rho": 0.3,
    }
    generator = build_posterior_generator(*build_fit_with_gaps("heterogeneous", 2, values_by_name))
    rng = np.random.default_rng(0)
    truths = [generator(rng, effect=False)[1] for _ in range(500)]
    assert np.std([t["level_change[1]"] for t in truths]) == pytest.approx(2, rel=0.1)
    assert {(t["level_change"], t["sigma[2]"], t["rho[1]"]) for t in truths} == {(0, 3, 0.3)}


@pytest.mark.parametrize(
    ("name", "cases"), [("averaged", 1), ("averaged", 2), ("averaged-two-level", 3)]
)
def test_posterior_generator_draws_onsets_sd_ratios_and_restarts(name, cases):
    onsets = build_fit_with_gaps(name, cases, {"sigma": 1})[0].space.onsets
    values_by_name = {"full_level_change": 1000, "sigma": 1, "rho": 0.9, "term_set_index": 1}
    values_by_name |= {"onset_index": [1, 1 + onsets.index(Onset(delay=2))]}
    values_by_name |= {"restart": [0, 1], "sigma_ratio": [1, 0.1]}
    generator = build_posterior_generator(*build_fit_with_gaps(name, cases, values_by_name))
    rng = np.random.default_rng(0)
    data_sets = [generator(rng, effect=True) for _ in range(1000)]
    # The phases are four sessions apart.
    for level_change, mean_effect, ratio, correlation in [
        (1000, 1000, 1, 0.9**4),
        (0, 600, 0.1, 0),
    ]:
        selected = [(s, t) for s, t in data_sets if t["level_change"] == level_change]
        outcomes = np.array([study.outcome[4:10] for study, _ in selected])
        assert selected[0][1]["mean_effect"] == pytest.approx(mean_effect)
        assert outcomes[:, 1:].mean() == pytest.approx(mean_effect, abs=1)
        assert outcomes[:, 1].std() / outcomes[:, 0].std() == pytest.approx(ratio, rel=0.15)
        assert np.corrcoef(outcomes.T)[0, 1] == pytest.approx(correlation, abs=0.15)


def test_plan_from_simple_model_warns_of_omitted_terms(build_config):
    fitted, draws = build_fit_with_gaps("io", 1, {"level_change": 30, "sigma": 1})
    run = SimpleNamespace(draws=draws, converged=False)
    plan = plan_fitted_study(build_config(["io"], 50), fitted, run)
    assert plan.table["power"][0] == 1 and plan.table["false_positive_rate"][0] < 0.2
    assert "had not converged" in plan.recommendation
    assert "no trend or autocorrelation" in plan.recommendation


@pytest.mark.parametrize("trials", [1, 10])
def test_binomial_design_with_few_trials_is_supported(trials, build_config):
    config, keys = build_config(["sa", "io"], 2), [ParameterKey("level_change")]
    specs = [ModelSpec(name, family="binomial") for name in ("sa", "io")]
    planner = Planner(config, general, keys, "binomial", has_several_cases=False)
    point = {"baseline": 5, "treatment": 5, "family": "binomial", "trials": trials}
    assert planner.select_models(point) == specs


def test_search_skips_unsupported_designs(run_plan):
    plan = run_plan(["si"], 300, 0.8, "treatment", baseline=2, treatment=5, effect=50, rho=0)
    assert plan.smallest[["treatment", "reached"]].to_numpy().tolist() == [[4, True]]


@pytest.mark.parametrize("name", ["heterogeneous", "averaged-two-level"])
def test_posterior_generator_resamples_clusters_and_keeps_predictors(name):
    values_by_name = {"sigma": 1e-6, "sd_cluster_level_change": 2, "covariate:dose": 3}
    values_by_name |= dict.fromkeys(("level_change_by:age", "full_level_change_by:age"), 0.5)
    values_by_name |= dict.fromkeys(("onset_index", "term_set_index", "sigma_ratio"), 1)
    fitted, draws = build_fit_with_gaps(name, 4, values_by_name)
    study = replace(
        fitted.study,
        clusters=("a", "b"),
        case_cluster=np.array([0, 0, 1, 1]),
        moderators=(Predictor("age", np.array([5.0, 9, 7, 7])),),
        covariates=(Predictor("dose", 1.0 * (fitted.study.session == 2)),),
    )
    generator = build_posterior_generator(build_model(study, fitted.spec), draws)
    rng = np.random.default_rng(0)
    data_sets = [generator(rng, effect=False) for _ in range(500)]
    effects = np.array([[t[f"level_change[{c}]"] for c in study.cases] for _, t in data_sets])
    np.testing.assert_allclose(effects[:, 1] - effects[:, 0], 0.5 * 4)
    np.testing.assert_allclose(effects.std(axis=0), 2, rtol=0.1)
    assert abs(np.corrcoef(effects[:, 0], effects[:, 2])[0, 1]) < 0.15
    assert np.diff(data_sets[0][0].outcome[:2]) == pytest.approx(3, abs=1e-4)
