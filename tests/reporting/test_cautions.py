from dataclasses import replace

import numpy as np
import pytest

from bridge.engines.interface import SamplerConfig
from bridge.engines.registry import NATIVE
from bridge.models.model import build_model
from bridge.models.predictive_checks import run_predictive_checks, simulate_replicates
from bridge.models.spec import ModelSpec
from bridge.reporting.cautions import format_misfit_cautions

TREATED = np.repeat([0.0, 1.0], 20)


def format_cautions(model, nodes):
    checks = run_predictive_checks(model, simulate_replicates(model, nodes))
    return " ".join(format_misfit_cautions(model.spec, checks))


@pytest.fixture
def measure_caution_rate(make_study):
    """Measure the share of fits to simulated data whose cautions contain a phrase."""

    def measure(phrase, simulate_outcome, name="sa", cases=1, replications=20):
        rng, count = np.random.default_rng(1), 0
        for seed in range(replications):
            values = np.concatenate([simulate_outcome(rng, j) for j in range(cases)]).astype(float)
            study = make_study(["A" * 20 + "B" * 20] * cases, outcome=values)
            model = build_model(study, ModelSpec(name))
            with NATIVE.start_chains(
                model, SamplerConfig(seed, chains=1, adapt=100, burn_in=100)
            ) as chains:
                count += phrase in format_cautions(model, chains.draw_samples(600))
        return count / replications

    return measure


@pytest.mark.parametrize("transform", [np.asarray, np.round])
def test_normal_data_rarely_trigger_caution_even_when_rounded(measure_caution_rate, transform):
    def simulate_outcome(rng, _):
        return transform(rng.normal(20 + 5 * TREATED, 1.5))

    assert measure_caution_rate("model", simulate_outcome, replications=60) <= 0.1


@pytest.mark.parametrize(
    ("phrase", "simulate_outcome"),
    [
        ("floor", lambda g, _: np.maximum(0, g.normal(4 * TREATED))),
        ("ceiling", lambda g, _: np.minimum(7, g.normal(3 + 4 * TREATED))),
        ("below 0", lambda g, _: g.poisson(8 - 7.5 * TREATED)),
        ("above 100", lambda g, _: g.normal(40 + 57 * TREATED, 9).clip(0, g.normal(100, 0.1, 40))),
        ("does not suit", lambda g, _: g.lognormal(1.5 * TREATED)),
        ("varies more in treatment", lambda g, _: g.normal(50, 1 + 4 * TREATED)),
        ("outliers", lambda g, _: g.normal(50, 1, 40) + 12 * (np.arange(40) == 9)),
    ],
)
def test_non_normal_data_trigger_caution(measure_caution_rate, phrase, simulate_outcome):
    assert measure_caution_rate(phrase, simulate_outcome) >= 0.75


def test_autocorrelation_triggers_caution_in_model_without_rho(measure_caution_rate):
    assert (
        measure_caution_rate("The default model", lambda g, _: g.normal(size=40).cumsum(), "io")
        >= 0.75
    )


def simulate_delayed_step(rng, _):
    return rng.normal(50 + 10 * (np.arange(40) >= 24))


def simulate_unequal_sds(rng, _):
    return rng.normal(50, 1 + 4 * TREATED)


@pytest.mark.parametrize(
    ("phrase", "simulate_outcome"),
    [("wrong shape", simulate_delayed_step), ("suit all phases", simulate_unequal_sds)],
)
def test_caution_names_misfit_that_default_model_removes(
    measure_caution_rate, phrase, simulate_outcome
):
    assert measure_caution_rate(phrase, simulate_outcome) >= 0.75
    assert measure_caution_rate("A normal model", simulate_outcome) <= 0.15
    assert measure_caution_rate(".", simulate_outcome, "averaged") <= 0.15


def test_wrong_shape_in_averaged_model_advises_no_other_model(measure_caution_rate):
    def simulate_outcome(rng, _):
        return rng.normal(50 + 15 * TREATED * (np.arange(40) < 32))

    assert measure_caution_rate("wrong shape", simulate_outcome, "averaged", 1, 8) >= 0.75
    assert measure_caution_rate("--model", simulate_outcome, "averaged", 1, 8) == 0


def test_unequal_case_sds_trigger_caution_in_homogeneous_model(measure_caution_rate):
    def simulate_outcome(rng, case):
        return rng.normal(50 + 5 * TREATED, 1 + case)

    assert measure_caution_rate("SD in each case", simulate_outcome, "homogeneous", 4, 8) >= 0.75


def build_count_model(make_study, family):
    """Return a model of counts, with nodes that hold its true values."""
    study = make_study(["A" * 30 + "B" * 30], outcome=np.ones(60), size=np.full(60, 10.0))
    truth = {"beta": [[-2, 1.5]], "sigma": [0.3], "rho": [0.3]}
    truth |= {"dispersion": [0.4]} if family == "negative-binomial" else {}
    nodes = {name: np.multiply.outer(value, np.ones((1, 600))) for name, value in truth.items()}
    return build_model(study, ModelSpec("ns", family=family)), nodes


@pytest.mark.parametrize("family", ["poisson", "negative-binomial", "binomial"])
def test_counts_from_fitted_model_rarely_trigger_caution(make_study, family):
    model, nodes = build_count_model(make_study, family)
    data_sets = simulate_replicates(model, nodes, seed=5).outcomes[:60]
    assert np.mean([bool(format_cautions(model.with_outcome(y), nodes)) for y in data_sets]) <= 0.15


def test_excess_zeros_trigger_caution_in_poisson_model(make_study):
    model, nodes = build_count_model(make_study, "poisson")
    counts = simulate_replicates(model, nodes, seed=5).outcomes[0] * (np.arange(60) % 2)
    text = format_cautions(replace(model, study=replace(model.study, outcome=counts)), nodes)
    assert "A Poisson model does not suit these data: values pile up at a floor" in text
