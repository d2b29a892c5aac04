import numpy as np
import pytest

from bridge.bugs.job import prepare_job
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model
from bridge.diagnostics import compute_mcse_mean
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains_in_process
from bridge.engines.jags.program import Program
from bridge.engines.native.compiler.chains import CompiledChains
from bridge.posterior.draws import flatten_nodes


@pytest.fixture
def build_job():
    """Return a function that prepares a ModelJob from the body of a model."""

    def build(body, data=None, inits=None, monitors=(), dialect="bugs"):
        file = read_model(f"model {{\n{body}\n}}")
        job = prepare_job(file, load_inputs(file, data, inits), monitors, dialect)
        job.translation.check_code()
        return job

    return build


@pytest.fixture
def engine():
    return "jags"


@pytest.fixture
def sample_draws(build_job, engine):
    """Return a function that runs two chains and returns their draws by element name."""

    def sample(body, data=None, inits=None, monitors=(), samples=5000, dialect="bugs"):
        job = build_job(body, data, inits, monitors, dialect)
        starts = [next(job.generate_starts(chain, 1)) for chain in range(2)]
        config = SamplerConfig(1, chains=2, adapt=200, burn_in=100)
        if engine == "native":
            candidates = [[start] for start in starts]
            chains = CompiledChains(job.native_graph, candidates, job.monitor_names, config)
            return flatten_nodes(chains.draw_samples(min(samples, 5000)))
        program = Program(**job.build_program_arguments(starts))
        with start_chains_in_process(program, config) as chains:
            return flatten_nodes(chains.draw_samples(samples))

    return sample


@pytest.fixture
def assert_mean_close():
    """Return a function that asserts a mean to within 4 MCSEs, and an MCSE below 0.05 SDs."""

    def check_mean(values, expected):
        mcse = float(compute_mcse_mean(values))
        assert mcse < 0.05 * np.std(values)
        assert abs(values.mean() - expected) < 4 * mcse, (values.mean(), expected, mcse)

    return check_mean


@pytest.fixture
def compute_posterior_mean():
    """Return a function that integrates an unnormalised density by the midpoint rule."""

    def compute_mean(density, lower, upper):
        edges = np.linspace(lower, upper, 4001)
        grid = (edges[1:] + edges[:-1]) / 2
        return np.average(grid, weights=density(grid))

    return compute_mean
