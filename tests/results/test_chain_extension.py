import numpy as np
import pytest
from scipy.signal import lfilter

from bridge.engines.interface import SamplerConfig
from bridge.errors import InputError
from bridge.posterior import draws
from bridge.posterior.draws import flatten_nodes
from bridge.results.chain_extension import sample_until_converged


class AutoregressiveChains:
    """Chains whose ESS is known: (1 - rho) / (1 + rho) of their length."""

    iteration = 700

    def __init__(self, rho, seed=1, node_count=3):
        noise = np.random.default_rng(seed).normal(size=(node_count, 4, 40_000))
        self.values, self.requested_counts = lfilter([1], [1, -rho], noise), []

    def draw_samples(self, samples):
        offset = sum(self.requested_counts)
        self.requested_counts.append(samples)
        return {"x": self.values[..., offset : offset + samples]}


def sample_run(chains, **lengths):
    return sample_until_converged(chains, SamplerConfig(1, **lengths), flatten_nodes, list)


def test_converged_chains_are_not_extended_and_have_rjags_labels():
    run = sample_run(AutoregressiveChains(0), samples=1000, thin=3)
    assert run.converged
    assert (run.draws.draw_count, run.draws.start, run.draws.thin) == (1000, 703, 3)


@pytest.mark.parametrize("seed", range(5))
def test_slow_chains_are_extended_in_few_rounds_with_bounded_excess(seed):
    chains = AutoregressiveChains(0.9, seed)
    run = sample_run(chains, samples=1000, max_samples=40_000)
    assert run.converged
    assert len(chains.requested_counts) <= 4
    assert run.draws.draw_count < 3 * 250 * 19
    np.testing.assert_array_equal(run.draws.values, chains.values[..., : run.draws.draw_count])


@pytest.mark.parametrize(
    ("max_samples", "reason"), [(3000, "the cap on extension"), (1000, "as set")]
)
def test_extension_stops_at_max_samples_with_reason(max_samples, reason):
    run = sample_run(AutoregressiveChains(0.99), samples=1000, max_samples=max_samples)
    assert not run.converged
    assert run.draws.draw_count == max_samples
    assert reason in run.convergence.reasons[-1]


def test_extension_stops_at_storage_limit(monkeypatch):
    monkeypatch.setattr(draws, "MAX_STORED_DRAWS", 3 * 4 * 2000)
    run = sample_run(AutoregressiveChains(0.99), samples=1000)
    assert run.draws.draw_count == 2000
    assert "stored numbers" in run.convergence.reasons[-1]


def test_request_above_storage_limit_raises_after_one_draw():
    chains = AutoregressiveChains(0)
    with pytest.raises(InputError, match=r"9\.6 GB.*samples=\d+ or fewer"):
        sample_run(chains, samples=10**8)
    assert chains.requested_counts == [1]


def test_nan_draws_do_not_trigger_extension():
    chains = AutoregressiveChains(0)
    chains.values[1, :, 0] = np.nan
    run = sample_run(chains, samples=1000, max_samples=5000)
    assert run.draws.draw_count == 1000
    assert run.convergence.reasons == ("Some draws of x[2] are missing or not numbers.",)
