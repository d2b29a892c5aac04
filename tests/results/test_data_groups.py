import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import bridge
from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.fitting.study_fit import compare_fits
from bridge.models.model import build_model
from bridge.models.parameters import derive_parameters
from bridge.models.spec import PAPER_MODELS, STRUCTURES, ModelSpec
from bridge.posterior.draws import Draws
from bridge.results import data_groups
from bridge.results.fit_nodes import rebuild_nodes

# ArviZ warns of a high Pareto k, which these tests compare and do not judge.
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


@pytest.fixture(scope="module")
def fit(series):
    data = series(Ana="A" * 15 + "B" * 15)
    return bridge.fit(data, model="ns", engine="native", samples=1000, seed=1)


@pytest.mark.parametrize("case_count", [1, 3])
@pytest.mark.parametrize(
    "spec",
    [
        *(ModelSpec(name) for name in STRUCTURES),
        *(ModelSpec(name, family="negative-binomial") for name in STRUCTURES),
        *(ModelSpec(name, as_published=True) for name in PAPER_MODELS),
    ],
    ids=lambda spec: f"{spec.name}-{spec.family}-{spec.as_published}",
)
def test_rebuilt_nodes_equal_engine_nodes(series, spec, case_count):
    data = series(**dict.fromkeys("xyz"[:case_count], "AAAAABBBBB")).round()
    model, rng = build_model(bridge.read_study(data), spec), np.random.default_rng(1)
    nodes = {n: rng.uniform(0.1, 0.9, (*shape, 2, 9)) for n, shape in model.node_shapes.items()}
    if model.space:
        nodes["onset_index"] = np.ceil(10 * nodes["onset_index"])
    rebuilt = rebuild_nodes(model, Draws.from_mapping(derive_parameters(model, nodes)))
    assert {"beta", "sigma"} <= set(rebuilt)
    for name, values in rebuilt.items():
        np.testing.assert_array_equal(values, nodes[name])


def test_groups_are_computed_on_first_access_only(fit, monkeypatch):
    monkeypatch.setattr(data_groups, "get_storage_limit", lambda: 1000)
    tree = replace(fit).datatree
    assert tree.log_likelihood["outcome"].shape == (4, 1000, 30)
    np.testing.assert_array_equal(tree.observed_data["outcome"], fit.model.study.outcome)
    with pytest.raises(bridge.InputError, match="120,000 numbers"):
        tree.posterior_predictive["outcome"].to_numpy()


def test_datatree_survives_pickling_and_netcdf(fit, tmp_path):
    import arviz

    pickle.loads(pickle.dumps(replace(fit).datatree)).to_netcdf(tmp_path / "tree.nc")
    assert arviz.from_netcdf(tmp_path / "tree.nc").equals(fit.datatree)


def test_loo_equals_r_loo_and_arviz(fit, rscript, tmp_path):
    import arviz

    if rscript("-e", 'cat(requireNamespace("loo", quietly = TRUE))', cwd=tmp_path) != "TRUE":
        pytest.skip("needs R's loo")
    np.savetxt(tmp_path / "terms.txt", fit.datatree.log_likelihood["outcome"].data.reshape(-1, 30))
    # R rounds the tail length 3 sqrt(4000 / r_eff) up and ArviZ down. This r_eff gives both 189.
    code = 'cat(loo::loo(as.matrix(read.table("terms.txt")), r_eff = 1.01)$estimates[c(1, 2, 4)])'
    expected = np.array(rscript("-e", code, cwd=tmp_path).split(), float)
    table = compare_fits({"ns": fit})
    np.testing.assert_allclose(table[["elpd", "p_loo", "se"]].iloc[0], expected, atol=1e-4)
    assert arviz.loo(fit.datatree).elpd == pytest.approx(expected[0], abs=0.02)


def test_loo_matches_exact_refits_with_autocorrelated_errors(fit):
    import arviz

    study, expected = fit.model.study, []
    for row in (indices := [1, 8, 14, 15, 22]):
        outcome = np.where(np.arange(30) == row, np.nan, study.outcome)
        model = build_model(replace(study, outcome=outcome), fit.model.spec)
        with NATIVE.start_chains(replace(model, priors=fit.model.priors), SamplerConfig(1)) as run:
            nodes = {name: values[0] for name, values in run.draw_samples(1000).items()}
        rho, neighbours = nodes["rho"], slice(row - 1, row + 2)
        lines = np.tensordot(model.design_matrix.values[neighbours], nodes["beta"], 1)
        before, error, after = study.outcome[neighbours, None, None] - lines
        mean, sd = rho * (before + after) / (1 + rho**2), nodes["sigma"] / np.sqrt(1 + rho**2)
        expected.append(special.logsumexp(stats.norm.logpdf(error, mean, sd), b=1 / rho.size))
    actual = arviz.loo(fit.datatree, pointwise=True).elpd_i[indices]
    np.testing.assert_allclose(actual, expected, atol=0.05)


def test_loo_prefers_true_model_and_flags_outlier(series):
    data = series(Ana="A" * 15 + "B" * 15)
    options = {"engine": "native", "samples": 1000, "seed": 1}
    trending = data.assign(outcome=data["outcome"] + data["session"])
    fits = {name: bridge.fit(trending, model=name, **options) for name in ("io", "si")}
    table = compare_fits(fits)
    assert list(table["model"]) == ["si", "io"]
    assert table["elpd_diff"][1] < -2 * table["se_diff"][1]
    data.loc[20, "outcome"] = 200
    outlier_fit = bridge.fit(data, model="io", **options)
    assert compare_fits({"io": outlier_fit})["unreliable_count"][0] == 1
