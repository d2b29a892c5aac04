"""A family is one new file in bridge/models/families; nothing else has to know of it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bridge
from bridge.models.families import load_families

EXPONENTIAL_FAMILY = """
import numpy as np

from bridge.models.families.base import OutcomeFamily, JagsLikelihood


class Exponential(OutcomeFamily):
    name = title = "exponential"
    formulas = ("y ~ exponential with mean m", "log(m) = line + e")

    def build_jags_likelihood(self, y, size, centre, scale, data):
        code = ("duration[i] ~ dexp(exp(-centre[i] - link[i]))",)
        return JagsLikelihood({"duration": y}, np.log(y) - centre, code)

    def simulate_outcomes(self, rng, predictor, size, dispersion):
        return rng.exponential(self.invert_link(predictor))

    def compute_variance(self, rate, size, dispersion):
        return rate**2

    def compute_log_density(self, y, predictor, size, dispersion):
        return -predictor - y * np.exp(-predictor)


FAMILIES = (Exponential(),)
"""

STUDY = """
seed = 1
replications = 4
engine = "jags"
parameters = ["level_change"]
sampling = { chains = 2, burn_in = 500, samples = 500 }
constants = { baseline = 20, treatment = 20, effect = 2.0, family = "exponential" }
models = [{ name = "io", family = "exponential" }]
"""


def test_new_family_file_is_fitted_simulated_and_reported(tmp_path):
    package = tmp_path / "site" / "bridge"
    shutil.copytree(Path(bridge.__file__).parent, package)
    (package / "models" / "families" / "exponential.py").write_text(EXPONENTIAL_FAMILY)
    (tmp_path / "study.toml").write_text(STUDY)
    durations = np.random.default_rng(1).exponential(np.repeat([2.0, 20.0], 20))
    data = pd.DataFrame({"phase": np.repeat(["A", "B"], 20), "outcome": durations})
    data.to_csv(tmp_path / "data.csv", index=False)

    for command in (
        "fit data.csv --family exponential --model io --samples 500 --seed 1 --out fit",
        "fit data.csv --family exponential --model averaged --samples 200 --seed 1 --out averaged",
        "simulate study.toml --workers 1 --out simulation",
    ):
        process = subprocess.run(
            [sys.executable, "-m", "bridge", *command.split()],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(package.parent)},
            capture_output=True,
            text=True,
        )
        # Chains this short may miss the convergence rule, which is exit status 1.
        assert process.returncode in (0, 1) and "Traceback" not in process.stderr, process.stderr

    estimates = pd.read_csv(tmp_path / "fit" / "estimates.csv", index_col="parameter")
    sample_ratio = durations[20:].mean() / durations[:20].mean()
    median_ratio = estimates.loc["level_change_rate_ratio", "median"]
    assert median_ratio == pytest.approx(sample_ratio, rel=0.25)
    estimates = pd.read_csv(tmp_path / "averaged" / "estimates.csv", index_col="parameter")
    assert estimates.loc["mean_effect", "median"] == pytest.approx(np.log(sample_ratio), abs=0.6)
    assert "y ~ exponential with mean m" in (tmp_path / "fit" / "report.html").read_text()
    overall = bridge.read_simulation(tmp_path / "simulation").overall
    # The mean of four estimates has an SE of about 0.17.
    assert overall["mean"].item() == pytest.approx(2.0, abs=0.6)


@pytest.mark.parametrize("family", load_families().values(), ids=load_families())
def test_simulated_outcomes_have_the_stated_mean_and_variance(family):
    size = np.full(100_000, 12.0 if family.size_option else 1.0)
    dispersion = np.array(0.5 if family.dispersion_prior else 0.0)
    predictor = np.full(size.shape, family.apply_link(0.4))
    outcomes = family.simulate_outcomes(np.random.default_rng(1), predictor, size, dispersion)
    expected_variance = family.compute_variance(family.invert_link(predictor), size, dispersion)[0]
    assert outcomes.mean() == pytest.approx(0.4 * size[0], rel=0.02)
    assert outcomes.var() == pytest.approx(expected_variance, rel=0.04, abs=1e-12)
