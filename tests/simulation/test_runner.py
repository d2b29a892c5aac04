import os
import resource

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bridge
from bridge.errors import BridgeError, InputError
from bridge.r.session import get_r_status
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import load_definition
from bridge.simulation.generators.general import general
from bridge.simulation.generators.registry import generate_data_set
from bridge.simulation.result import read_simulation
from bridge.simulation.runner import run_simulation

SHORT_CHAINS = {"chains": 2, "burn_in": 200, "samples": 2000}


def test_extended_run_equals_single_run(build_definition, workers, tmp_path):
    first = run_simulation(build_definition(replications=2), tmp_path / "a", workers)
    extended = run_simulation(build_definition(title="Renamed"), tmp_path / "a", workers)
    direct = run_simulation(build_definition(), tmp_path / "b", workers)
    assert len(extended.fits) == 16
    assert_frame_equal(extended.estimates, direct.estimates, check_exact=True)
    retained = extended.fits.query("replication <= 2")
    assert retained["seconds"].tolist() == first.fits["seconds"].tolist()

    unused = WorkerPool()
    truncated = run_simulation(build_definition(replications=2), tmp_path / "a", unused)
    assert "client" not in vars(unused)
    assert_frame_equal(truncated.estimates, first.estimates)
    assert len(read_simulation(tmp_path / "a").fits) == 16


def build_outlier_generator(limit):
    def generate(rng, **settings):
        return general(rng, **settings | {"effect": 2 + (rng.random() > limit)})

    return generate


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"seed": 6}, "seed"),
        ({"engine": "jags"}, "engine"),
        ({"factors": {"rho": [0.0, 0.6]}}, "factors"),
        ({"constants": {"baseline": 5, "treatment": 7}}, "constants"),
        ({"parameters": ["level_change"]}, "parameters"),
        ({"sampling": {"min_ess": 300}}, "sampling"),
        ({"models": ["io", {"name": "ns", "priors": {"rho": "beta(2, 2)"}}]}, "models"),
        ({"generator": build_outlier_generator(0.9998)}, "generator"),
    ],
)
def test_changed_study_is_rejected_without_writing(
    build_definition, workers, tmp_path, change, key
):
    keys = {"replications": 1, "generator": build_outlier_generator(0.9999)}
    run_simulation(build_definition(**keys), tmp_path, workers)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    with pytest.raises(InputError, match=f"different study: there is a change in {key}"):
        run_simulation(build_definition(**keys | change), tmp_path, workers)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("*.*")}


def test_changed_default_priors_are_rejected(build_definition, workers, tmp_path, monkeypatch):
    run_simulation(build_definition(replications=1), tmp_path, workers)
    variant_class = type(build_definition().models[0].build_spec().variant)
    original = variant_class.build_priors
    monkeypatch.setattr(
        variant_class,
        "build_priors",
        lambda *arguments: {
            name: prior.scale_width(2) for name, prior in original(*arguments).items()
        },
    )
    with pytest.raises(InputError, match="change in priors"):
        run_simulation(build_definition(), tmp_path, workers)


def test_unknown_prior_is_rejected_before_fitting(build_definition, workers, tmp_path):
    study = build_definition(models=["io", {"name": "ns", "priors": {"trend": "cauchy(0, 5)"}}])
    with pytest.raises(InputError, match=r"models\[2\]: .* no prior called 'trend'"):
        run_simulation(study, tmp_path / "out", workers)
    assert not (tmp_path / "out").exists()


def test_full_temporary_directory_error_names_tmpdir(build_definition, workers):
    assert run_simulation(build_definition(), None, workers).folder is None
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(BridgeError, match="set TMPDIR"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
            run_simulation(build_definition(), None, workers)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_failed_fits_are_counted_and_reported(build_definition, workers, tmp_path):
    parent_pid = os.getpid()

    def generate_or_raise(rng, **settings):
        if rng.random() < 0.2 and os.getpid() != parent_pid:
            raise ArithmeticError("<b>no luck</b>")
        return general(rng, **settings)

    study = build_definition(generator=generate_or_raise, replications=10)
    result = run_simulation(study, tmp_path, workers, writes_summaries=True)
    failed = result.counts["failed"]
    assert 0 < failed["io"] == failed["ns"] < 20
    assert (result.measures["n"] + result.measures["failed"] == 10).all()
    assert "ArithmeticError: <b>no luck</b>" in (tmp_path / "problems.csv").read_text("utf-8")
    assert f"{failed.sum()} failed" in (tmp_path / "report.html").read_text("utf-8")


def test_shared_sigma_is_scored_against_each_case(build_definition, workers, tmp_path):
    constants = {"baseline": 5, "treatment": 5, "cases": 3, "sigma_ratio": 4}
    models = ["homogeneous", "heterogeneous"]
    study = build_definition(
        constants=constants, models=models, parameters=["sigma[*]"], replications=1
    )
    rows = run_simulation(study, tmp_path, workers).estimates.query("condition == 0")
    assert rows.groupby("model", observed=True)["mean"].nunique().tolist() == [1, 3]
    assert sorted(rows["truth"]) == pytest.approx([0.5, 0.5, 1, 1, 2, 2])


def test_jags_subset_agrees_with_native(build_definition, workers, tmp_path):
    native = run_simulation(
        build_definition(sampling={"min_ess": 4000}), tmp_path / "native", workers
    )
    study = build_definition(engine="jags", sampling=SHORT_CHAINS)
    jags = run_simulation(
        study, tmp_path / "jags", workers, subset=[(1, 3), (0, 2)], runs_coda=True
    )
    pairs = jags.estimates.merge(
        native.estimates, on=["condition", "replication", "model", "parameter"]
    )
    assert len(jags.fits) == 4 and len(pairs) == 6
    z = (pairs["mean_x"] - pairs["mean_y"]) / np.hypot(pairs["mcse_x"], pairs["mcse_y"])
    assert z.abs().max() < 4
    if get_r_status(("coda",)).has_package("coda"):
        assert jags.fits["coda_mpsrf"].between(0.99, 1.2).all()
        assert (jags.fits["coda_min_ess"] > 100).all()


@pytest.mark.parametrize(("name", "cases"), [("averaged", 1), ("averaged-two-level", 3)])
def test_averaged_models_recover_a_delayed_effect_on_both_engines(
    name, cases, build_definition, workers
):
    constants = {"baseline": 6, "treatment": 8, "cases": cases, "effect": 8, "delay": 2}
    keys = {"constants": constants, "factors": {}, "models": [name], "replications": 4}
    keys["parameters"] = ["mean_effect", "level_change", "full_level_change"]
    for engine, sampling in (("native", {"min_ess": 200}), ("jags", SHORT_CHAINS)):
        result = run_simulation(
            build_definition(engine=engine, sampling=sampling, **keys), None, workers
        )
        means = result.estimates.groupby("parameter")[["truth", "median"]].mean()
        assert means.loc[keys["parameters"], "truth"].tolist() == [6, 0, 8]
        assert means["median"].tolist() == pytest.approx(means["truth"].tolist(), abs=2)


def test_unconverged_fits_are_counted_and_included_in_measures(build_definition, workers, tmp_path):
    study = build_definition(
        engine="jags", sampling=SHORT_CHAINS | {"samples": 50}, models=["ns"], replications=2
    )
    result = run_simulation(study, tmp_path, workers)
    assert result.counts["not converged"].sum() == 4
    assert (result.measures[["n", "not_converged"]] == 2).all(axis=None)
    assert "ESS is below" in result.problems["message"][0]


USER_FILES = {
    "study.toml": """
        seed = 1
        replications = 3
        generator = "make.py:make"
        constants = {n = 8}
        sampling = {chains = 2, burn_in = 100, samples = 3000}
        models = [{file = "mean.bug"}]
    """,
    "make.py": """
import os

import numpy as np
def make(rng, n):
    return {"y": rng.normal(3, 1, n), "n": n, "unused": 1}, {"mu": 3, "other": 1}
""",
    # BUGS' I(,) is not JAGS syntax.
    "mean.bug": "model { for (i in 1:n) { y[i] ~ dnorm(mu, 1) }\n mu ~ dnorm(0, 1.0E-6)I(-100,) }",
}


def test_model_file_gives_closed_form_posterior(workers, tmp_path):
    for name, text in USER_FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    study = load_definition(tmp_path / "study.toml")
    rows = run_simulation(study, tmp_path / "out", workers).estimates
    means = [generate_data_set(study, 0, r)[0]["y"].mean() for r in (1, 2, 3)]
    assert rows["mean"].tolist() == pytest.approx(means, abs=0.03)
    assert rows["sd"].tolist() == pytest.approx([8**-0.5] * 3, rel=0.06)

    (tmp_path / "mean.bug").write_text(USER_FILES["mean.bug"].replace("E-6", "E-2"), "utf-8")
    with pytest.raises(InputError, match="change in priors or model files"):
        run_simulation(study, tmp_path / "out", workers)


def test_model_file_receives_study_as_arrays(build_definition, workers, tmp_path):
    (tmp_path / "step.bug").write_text(
        """model {
          for (i in 1:N) { y[i] ~ dnorm(a[case[i]] + level_change * phase[i], 1) }
          for (j in 1:J) { a[j] ~ dnorm(0, 0.001) }
          level_change ~ dnorm(0, 0.001)
        }""",
        encoding="utf-8",
    )
    models = ["io", {"file": tmp_path / "step.bug"}]
    study = build_definition(
        models=models, parameters=["level_change"], replications=1, sampling=SHORT_CHAINS
    )
    means = run_simulation(study, tmp_path / "out", workers).estimates.groupby("model")["mean"]
    assert means.get_group("step").tolist() == pytest.approx(
        means.get_group("io").tolist(), abs=0.1
    )


def test_each_data_set_is_fitted_with_its_own_covariate():
    def generate_study(rng):
        dose = rng.normal(size=16)
        columns = {"session": np.arange(1, 17), "phase": ["A"] * 8 + ["B"] * 8, "dose": dose}
        frame = pd.DataFrame(columns | {"outcome": 5 * dose + rng.normal(0, 0.1, 16)})
        return bridge.read_study(frame, covariate="dose"), {"covariate:dose": 5}

    options = {"models": ["io"], "replications": 12, "seed": 1, "workers": 1}
    assert bridge.simulate(generator=generate_study, **options).measures["rmse"].item() < 0.1
