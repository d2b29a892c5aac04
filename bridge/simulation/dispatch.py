"""Submit fits to the workers in tasks of about one second, and yield the results."""

import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError

from distributed import Future, KilledWorker

from bridge.arrays import IntArray
from bridge.errors import BridgeError, EngineError
from bridge.simulation.cluster import WorkerPool
from bridge.simulation.store import FAILED, FitRecord, TaskResult
from bridge.simulation.task import run_task
from bridge.simulation.user_code import describe_error

_TARGET_TASK_SECONDS = 1.0
_MAX_TASK_SIZE = 4000
_POLL_SECONDS = 0.05
_CRASH_MESSAGE = "Every worker that tried this fit died, in a crash or for lack of memory."


def dispatch_fits(
    pool: WorkerPool, job: bytes, keys: IntArray, on_poll: Callable[[int], None]
) -> Generator[TaskResult]:
    """Yield each fit in `keys` once. `on_poll` periodically receives the pool's thread count.

    Dask reruns the tasks of a lost worker, and abandons a task that was on several lost workers.
    Its fits are then retried in isolation, so that only a fit that crashes is marked failed.
    """
    running: dict[Future, IntArray] = {}
    retries: deque[IntArray] = deque()
    task_size, thread_count, polled_at, is_isolated = 1, 0, -1.0, False
    try:
        while len(keys) or running or retries:
            if time.monotonic() - polled_at > 0.5:
                thread_count, polled_at = pool.count_threads(), time.monotonic()
                on_poll(thread_count)
            if retries and not running:
                task, is_isolated = retries.popleft(), True
                running[pool.submit(run_task, job, task)] = task
            # One running and one queued task per thread. The last are small, to end together.
            while len(keys) and not (retries or is_isolated) and len(running) < 2 * thread_count:
                size = min(task_size, max(1, task_size // 8, len(keys) // (2 * thread_count)))
                task, keys = keys[:size], keys[size:]
                running[pool.submit(run_task, job, task)] = task
            if not (completed := [future for future in running if future.done()]):
                time.sleep(_POLL_SECONDS)
            for future in completed:
                try:
                    result = _fetch_result(future)
                except KilledWorker:
                    task = running.pop(future)
                    if is_isolated:
                        yield TaskResult.from_records(task, [FitRecord(FAILED, _CRASH_MESSAGE)])
                    else:
                        retries.extend(task[:, None])
                    is_isolated = False
                    continue
                if result is not None:
                    del running[future]
                    task_size, is_isolated, pool.crash_count = _choose_task_size(result), False, 0
                    yield result
    finally:
        for future in running:
            future.release()


def _fetch_result(future: Future) -> TaskResult | None:
    try:
        return future.result(timeout=5)
    except KilledWorker, BridgeError:
        raise
    except CancelledError:
        raise EngineError("The Dask scheduler was lost or cancelled the work.") from None
    except Exception as error:
        if future.status != "error":
            return None  # The worker that held the result crashed, and Dask computes it again.
        raise EngineError(
            t"A worker could not do its task: {describe_error(error)}. Workers need the same "
            t"scedbridge as this machine, and whatever the study's functions import."
        ) from error


def _choose_task_size(previous: TaskResult) -> int:
    size, seconds = len(previous.keys), max(previous.elapsed_seconds, 1e-6)
    return int(max(1, min(8 * size, _MAX_TASK_SIZE, size * _TARGET_TASK_SECONDS / seconds)))
