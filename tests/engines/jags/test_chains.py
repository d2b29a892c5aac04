import os
import signal
from dataclasses import replace

import numpy as np
import psutil
import pytest

from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import WorkerPool, start_chains, start_chains_in_process
from bridge.engines.jags.program import Program
from bridge.errors import EngineError

# JAGS' gamma variates are wrong if chains run in threads of one process.
GAMMA_PROGRAM = Program(
    "model { a ~ dunif(1, 50)\n for (i in 1:3) { x[i] ~ dgamma(a, 1) } }",
    {"x": np.array([20, np.nan, 25])},
    (),
    ("a", "x"),
)
CONFIG = SamplerConfig(7, chains=3, adapt=100, burn_in=50, thin=3)


def list_workers():
    return [p for p in psutil.Process().children() if "jags.worker" in " ".join(p.cmdline())]


def test_draws_are_independent_of_process_and_request_size():
    with start_chains(GAMMA_PROGRAM, CONFIG) as chains:
        worker_draws = np.concatenate(
            [chains.draw_samples(7)["x"], chains.draw_samples(33)["x"]], axis=-1
        )
    with start_chains_in_process(GAMMA_PROGRAM, CONFIG) as chains:
        in_process_draws = chains.draw_samples(40)["x"]
    assert worker_draws.shape == (3, 3, 40)
    assert np.array_equal(worker_draws, in_process_draws)
    assert len(set(worker_draws[1, :, 0])) == 3
    assert not list_workers()


def test_worker_pool_reuses_processes_without_changing_draws():
    with start_chains_in_process(GAMMA_PROGRAM, CONFIG) as chains:
        expected = chains.draw_samples(20)["x"]
    with WorkerPool() as pool:
        for program in (GAMMA_PROGRAM, replace(GAMMA_PROGRAM, modules=("glm",)), GAMMA_PROGRAM):
            with start_chains(program, CONFIG, pool=pool) as chains:
                pool_draws = chains.draw_samples(20)["x"]
            assert len(list_workers()) == 3
    assert np.array_equal(pool_draws, expected)
    assert not list_workers()


def test_killed_worker_raises_and_terminates_other_workers():
    with (
        pytest.raises(EngineError, match="chain . died"),
        start_chains(GAMMA_PROGRAM, CONFIG) as chains,
    ):
        os.kill(list_workers()[1].pid, signal.SIGKILL)
        chains.draw_samples(10)
    assert not list_workers()


def test_worker_forwards_complete_jags_error():
    invalid_program = Program("model { x ~ dnorm(m, 1) }", {}, (), ("x",))
    with (
        pytest.raises(EngineError, match="(?s)line 1.*Unknown variable m"),
        start_chains(invalid_program, CONFIG),
    ):
        pass


def test_worker_imports_neither_h5py_nor_arviz():
    with start_chains(GAMMA_PROGRAM, CONFIG) as chains:
        paths = [mapping.path for mapping in list_workers()[0].memory_maps()]
    assert set(chains.versions) == {"pyjags", "JAGS"}
    assert any("/pyjags/" in path for path in paths)
    # ArviZ has no extension module of its own, but imports pandas.
    assert not [path for path in paths if "/h5py/" in path or "/pandas/" in path]


def test_progress_counts_iterations_of_all_chains():
    last_report = {}

    def record_progress(task, completed_count, total):
        last_report[task] = completed_count, total

    with start_chains(GAMMA_PROGRAM, CONFIG, record_progress) as chains:
        chains.draw_samples(10)
        chains.draw_samples(20)
    assert last_report == {"Burning in": (450, 450), "Sampling": (90, 90), "Extending": (180, 180)}
