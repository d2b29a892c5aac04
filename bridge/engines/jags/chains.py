"""Run a program's chains, one process each: JAGS gives wrong draws from threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, cast

import numpy as np

from bridge.arrays import DrawsByNode
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.program import Program, derive_chain_seeds
from bridge.errors import EngineError
from bridge.processes import spawn_connected_child
from bridge.progress import ProgressCallback, ignore_progress

type Broadcast = Callable[[str, tuple[int, int], str, int], list[Any]]
"""Call a method of every `Chain` with arguments, as a named task of so many iterations each."""


class JagsChains:
    """Adapted and burnt-in `Chains`, whose iterations are counted as rjags counts them."""

    def __init__(
        self, broadcast: Broadcast, config: SamplerConfig, versions: dict[str, str]
    ) -> None:
        self._broadcast, self._thin, self._task = broadcast, config.thin, "Sampling"
        lengths = config.adapt, config.burn_in
        results = broadcast("run_warmup", lengths, "Burning in", sum(lengths))
        self.iteration: int = results[0][0]
        self.is_adapted = all(is_adapted for _, is_adapted in results)
        self.versions = versions

    def draw_samples(self, samples: int) -> DrawsByNode:
        task, self._task = self._task, "Extending"
        draws = self._broadcast("draw_samples", (samples, self._thin), task, samples * self._thin)
        names = list(draws[0])
        return {name: np.concatenate([chain.pop(name) for chain in draws], -2) for name in names}


class WorkerPool(ExitStack):
    """Processes that run one program after another until the ``with`` block exits.

    `on_idle` is called once, while the first chains burn in.
    """

    def __init__(self, on_idle: Callable[[], object] | None = None) -> None:
        super().__init__()
        self._on_idle = on_idle
        self._workers: list[Connection] = []

    def acquire_workers(self, count: int) -> list[Connection]:
        while len(self._workers) < count:
            self._workers.append(spawn_connected_child(self, "bridge.engines.jags.worker"))
        return self._workers[:count]

    def notify_idle(self) -> None:
        on_idle, self._on_idle = self._on_idle, None
        if on_idle:
            on_idle()


@contextmanager
def start_chains(
    program: Program,
    config: SamplerConfig,
    progress: ProgressCallback = ignore_progress,
    pool: WorkerPool | None = None,
) -> Iterator[JagsChains]:
    """Compile, adapt and burn in. Without a `pool`, the processes end with the ``with`` block."""
    seeds = derive_chain_seeds(config.seed, config.chains)
    with nullcontext(pool) if pool else WorkerPool() as pool:
        workers = pool.acquire_workers(len(seeds))
        _send_requests(workers, [("compile", (program, *pair)) for pair in enumerate(seeds)])
        versions = _receive_replies(workers, lambda _: None)[0]

        def broadcast(method: str, arguments: tuple[int, int], task: str, count: int) -> list[Any]:
            _send_requests(workers, [(method, arguments)] * len(workers))
            pool.notify_idle()
            total = count * len(workers)
            return _receive_replies(workers, lambda completed: progress(task, completed, total))

        yield JagsChains(broadcast, config, versions)


@contextmanager
def start_chains_in_process(program: Program, config: SamplerConfig) -> Iterator[JagsChains]:
    """Give the draws of `start_chains` by running the chains sequentially. Not thread-safe."""
    from bridge.engines.jags.chain import VERSIONS, Chain

    seeds = derive_chain_seeds(config.seed, config.chains)
    chains = [Chain(program, index, seed, lambda _: None) for index, seed in enumerate(seeds)]

    def broadcast(method: str, arguments: tuple[int, int], *_: object) -> list[Any]:
        return [getattr(chain, method)(*arguments) for chain in chains]

    try:
        yield JagsChains(broadcast, config, VERSIONS)
    finally:
        chains.clear()  # A model must be freed before its samplers' modules are unloaded.


def call_worker(worker: Connection, method: str, *arguments: object) -> Any:
    """Return the result of "compile" or of a method of the worker's `Chain`."""
    _send_requests([worker], [(method, arguments)])
    return _receive_replies([worker], lambda _: None)[0]


def _send_requests(workers: list[Connection], requests: Sequence[object]) -> None:
    for worker, request in zip(workers, requests, strict=True):
        with suppress(ConnectionError):  # `_receive_replies` reports a dead worker.
            worker.send(request)


def _receive_replies(workers: list[Connection], on_progress: Callable[[int], None]) -> list[Any]:
    """Return one reply per worker, or raise as soon as any fails. Report their total iterations."""
    replies: dict[Connection, Any] = {}
    iteration_count = 0
    while pending := [worker for worker in workers if worker not in replies]:
        for worker in cast(list[Connection], wait(pending)):
            try:
                kind, content = worker.recv()
            except EOFError, OSError:
                raise EngineError(
                    f"The process of chain {workers.index(worker) + 1} died: it was killed, ran "
                    "out of memory or crashed in JAGS. Nothing was saved; run it again."
                ) from None
            if kind == "failed":
                raise EngineError(content)
            if kind == "progress":
                iteration_count += content
                on_progress(iteration_count)
            else:
                replies[worker] = content
    return [replies[worker] for worker in workers]
