"""Repeat the steps of rjags' models in worker processes, while R is still running them."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from bridge.arrays import DrawsByNode
from bridge.engines.jags.chains import call_worker
from bridge.engines.jags.program import Program, Step
from bridge.errors import EngineError
from bridge.processes import spawn_connected_child

_MAX_WORKER_COUNT = 8


class _Replay(ExitStack):
    """A worker that holds one model at a time, and the thread that waits for it."""

    def __init__(self) -> None:
        super().__init__()
        self._executor = ThreadPoolExecutor(1)
        self.callback(self._executor.shutdown, cancel_futures=True)
        self._worker = spawn_connected_child(self, "bridge.engines.jags.worker")
        self._steps: list[Step] = []
        self.results: dict[int, Future[DrawsByNode]] = {}
        self.versions: dict[str, str] = {}
        self.error: EngineError | None = None

    def compile_model(self, program: Program) -> None:
        self._steps, self.results = [], {}
        self._executor.submit(self._call_worker, "compile", program, 0, 0, len(program.inits))

    def can_run(self, steps: Sequence[Step]) -> bool:
        return all(done == step for done, step in zip(self._steps, steps, strict=False))

    def submit_steps(self, steps: Sequence[Step]) -> None:
        for index in range(len(self._steps), len(steps)):
            self._steps.append(steps[index])
            self.results[index] = self._executor.submit(self._call_worker, "run_step", steps[index])

    def _call_worker(self, method: str, *arguments: object) -> Any:
        if self.error:
            raise self.error
        try:
            result = call_worker(self._worker, method, *arguments)
        except EngineError as error:
            self.error = error
            raise
        if method == "compile":
            self.versions = result
        return result


class ReplayPool(ExitStack):
    """The most recently used models. One that was evicted is run again from its start.

    A `Program` stands for one model, with as many chains as it has inits.
    """

    def __init__(self) -> None:
        super().__init__()
        self._replays: dict[Program, _Replay] = {}
        self.versions: dict[str, str] = {}

    def advance_model(self, program: Program, steps: Sequence[Step]) -> None:
        """Start those of `steps`, the model's whole history, that have not been started."""
        self._advance_replay(program, steps, required=range(0))

    def collect_draws(
        self, program: Program, steps: Sequence[Step], count: int
    ) -> list[DrawsByNode]:
        """Wait for `steps`, and return the traces of the last `count`."""
        indices = range(len(steps) - count, len(steps))
        replay = self._advance_replay(program, steps, indices)
        draws = [replay.results[index].result() for index in indices]
        # The draws just collected stay, because a later call may extend them.
        replay.results = {k: result for k, result in replay.results.items() if k >= indices.start}
        self.versions = replay.versions
        return draws

    def _advance_replay(self, program: Program, steps: Sequence[Step], required: range) -> _Replay:
        replay = self._replays.pop(program, None)
        is_current = replay is not None and replay.can_run(steps)
        if replay is None and len(self._replays) >= _MAX_WORKER_COUNT:
            replay = self._replays.pop(next(iter(self._replays)))
        if replay is not None and replay.error:
            replay.close()
            replay, is_current = None, False
        self._replays[program] = replay = replay or self.enter_context(_Replay())
        if is_current:
            replay.submit_steps(steps)
        if not (is_current and all(index in replay.results for index in required)):
            replay.compile_model(program)
            replay.submit_steps(steps)
        return replay
