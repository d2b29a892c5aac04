"""``diff`` on runs of the averaged models, whose draws have point masses and rare indicators."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import bridge
from bridge.compare.verdict import compare_results
from bridge.posterior.draws import Draws
from bridge.r.installation import R_HOME_VARIABLE
from bridge.results.run import Run
from bridge.results.storage import write_run
from bridge.results.stored_model import write_study

STUDIES = {
    "one case": {"Ana": "AAAA.ABBBBBB"},
    "two treatments": {"Ana": "AAAABBBBCCCC", "Ben": "AAAAABBBBAAA"},
    "two levels": {"Zoë": "AAAABBBBAABB", "Ben": "AAAAABB.BAAB", "Ann": "AAAAAABBBB"},
    # The phase x has no outcome, but a gradual onset carries its terms into the next phase.
    "unobserved phase": {"Ana": "AAAABBBCCCC", "Ben": "AAAAxxxCCCC", "Ann": "AAAAABBBCCC"},
}


def save_fit(frame, directory, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(R_HOME_VARIABLE, "")
        fit = bridge.fit(frame, seed=1, **options)
    write_run(fit, directory)
    write_study(fit.model, directory)
    return directory


@pytest.fixture(scope="module")
def run_directories(series, tmp_path_factory):
    directories = {}
    for label, cases in STUDIES.items():
        frame = series(**cases)
        frame.loc[frame.phase == "x", ["phase", "outcome"]] = "B", np.nan
        directories[label] = save_fit(
            frame,
            tmp_path_factory.mktemp("run"),
            model="averaged" if len(cases) < 3 else "averaged-two-level",
            prior={"trend": "uniform(-1, 1)"} if label == "two treatments" else {},
            engine="jags",
            chains=2,
            burn_in=0,
            samples=60,
        )
    return directories


@pytest.mark.parametrize("label", STUDIES)
def test_rjags_repeats_untouched_run_exactly(run_directories, label):
    comparison = bridge.diff(run_directories[label], with_="rjags")
    assert "identical to the last digit" in comparison.reason
    assert not any("not checked" in note for note in comparison.notes)


@pytest.mark.filterwarnings("ignore:.*ESS has been capped")
@pytest.mark.parametrize("package", ["coda", "posterior"])
@pytest.mark.parametrize("label", ["one case", "two levels"])
def test_summaries_agree_with_r(run_directories, label, package):
    comparison = bridge.diff(run_directories[label], with_=package)
    assert comparison.same, repr(comparison)


@pytest.mark.parametrize("label", ["one case", "two levels"])
def test_nlme_fits_nearest_model_and_says_so(run_directories, label):
    comparison = bridge.diff(run_directories[label], with_="nlme")
    assert any("nearest single one" in note for note in comparison.notes)
    assert "level_change" not in comparison.table.index
    row = comparison.table.loc["full_level_change"]
    assert row["reml_lower"] < row["mean"] < row["reml_upper"]


@pytest.mark.parametrize("name", ["mean_effect", "onset_delayed"])
def test_edited_derived_draws_are_detected(run_directories, tmp_path, name):
    directory = shutil.copytree(run_directories["two levels"], tmp_path / "copy")
    run = bridge.load(directory)
    run.draws[name][0, 0] += 1
    write_run(replace(run, summary=Run.from_draws(run.draws).summary), directory)
    assert f"The draws of {name} do not follow" in bridge.diff(directory, directory).reason


def test_native_run_agrees_with_rjags_at_default_lengths(series, tmp_path):
    save_fit(series(**STUDIES["one case"]), tmp_path, model="averaged", engine="native")
    assert re.search(r"burn_in`? <- 100\b", (tmp_path / "settings.R").read_text("utf-8"))
    comparison = bridge.diff(tmp_path, with_="rjags")
    assert comparison.same, comparison.reason
    assert {"onset_index", "sigma_ratio", "full_level_change"} <= set(comparison.table.index)


def sample_mixture_draws(rng, probability):
    """Return a persistent indicator, and a coefficient that is exactly 0 where that is 0."""
    indicator = np.repeat(rng.random((4, 1000)) < probability, 3, axis=1).astype(float)
    slab = rng.normal(3, 1, indicator.shape)
    return Draws.from_mapping({"indicator": indicator, "coefficient": indicator * slab})


@pytest.mark.parametrize("probability", [0.0002, 0.002, 0.025, 0.5, 0.975, 0.9998])
def test_equal_point_masses_are_called_same(probability):
    rng = np.random.default_rng(1)
    verdicts = [
        compare_results(*(sample_mixture_draws(rng, probability) for _ in "AB")).verdict
        for _ in range(20)
    ]
    assert verdicts.count("same") >= 19, verdicts


@pytest.mark.parametrize("probabilities", [(0.0, 0.02), (0.01, 0.04), (0.45, 0.55)])
def test_unequal_point_masses_are_called_different(probabilities):
    rng = np.random.default_rng(2)
    comparison = compare_results(*(sample_mixture_draws(rng, p) for p in probabilities))
    assert (comparison.table["verdict"] == "different").all()
