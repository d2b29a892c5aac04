"""Runs that need dispersed starts or another sampler to be right."""

import subprocess

import pytest
from scipy import stats

import bridge
from bridge.errors import InputError

BIMODAL = """model { for (i in 1:11) { y[i] ~ dt(mu, 1, 4) } mu ~ dnorm(0, 1.0E-6) }
list(y = c(9.5, 10, 10.5, 9.8, 10.2, 59.5, 60, 60.5, 59.8, 60.2, 60.1))"""
BETA_BOUNDARY = "model { passed ~ dbin(p, 4) p ~ dbeta(2, 0.1) }"


def assert_mean_close(run, node, expected):
    assert run.converged
    mean, mcse = run.summary.loc[node, ["mean", "mcse"]]
    assert abs(mean - expected) < 4 * mcse


def test_bimodal_posterior_is_right_or_not_converged():
    run = bridge.run(BIMODAL, seed=1)
    assert not run.converged or run.summary.loc["mu", "mean"] == pytest.approx(59.94, abs=0.1)


def test_chain_in_negligible_mode_is_restarted():
    model = "model { y ~ dnorm(mu * mu, 100) z ~ dnorm(mu, 1) mu ~ dnorm(0, 1.0E-6) }"
    run = bridge.run(model, {"y": 100, "z": 10}, {"mu": 10}, seed=1)
    assert_mean_close(run, "mu", 10)
    assert run.notes[-1].startswith("Restarted from undispersed initial values")


def test_restart_keeps_worse_fitting_mode_that_prior_favours():
    # The mode at 0 has nearly all the mass, and the higher deviance.
    model = "model { y ~ dt(mu, 100, 10) mu ~ dt(0, 100, 20) }"
    run = bridge.run(model, {"y": 50}, {"mu": 50}, seed=1)
    assert not run.converged
    assert abs(run.draws["mu"].mean(axis=1)).min() < 1


def test_stuck_binomial_slicer_is_replaced_and_reproducible_in_r(tmp_path):
    run = bridge.run(BETA_BOUNDARY, {"passed": 4}, {"p": 0.8}, seed=1, out=tmp_path / "run")
    assert_mean_close(run, "p", stats.beta(6, 0.1).mean())
    assert "bugs::BinomSlice is disabled" in run.notes[-1]
    assert bridge.load(run.folder).program.disabled_factories == ("bugs::BinomSlice",)
    assert "identical" in bridge.diff(run.folder, with_="rjags").reason
    command = ["Rscript", run.folder / "reproduce.R"]
    assert "identical" in subprocess.check_output(command, text=True)


def test_stuck_slicer_advice_gives_exact_posterior():
    template = "model {{ y ~ dnorm(p, 1) {} }}"
    with pytest.raises(InputError, match=r"p <- g / \(g \+ h\)"):
        bridge.run(template.format("p ~ dbeta(2, 0.1)"), {"y": 1}, seed=1)
    prior = "p <- g / (g + h) g ~ dgamma(2, 1) h ~ dgamma(0.1, 1)"
    run = bridge.run(template.format(prior), {"y": 1}, monitor="p", seed=1)
    # The substitution q = 1 - p moves the singularity to 0, where it is representable.
    mean_product, normaliser = (
        stats.beta(0.1, 2).expect(lambda q, power=power: q**power * stats.norm.pdf(q))
        for power in (1, 0)
    )
    assert_mean_close(run, "p", 1 - mean_product / normaliser)
