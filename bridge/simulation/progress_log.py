"""Progress with the remaining time, also where standard error is a log file and has no bar."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from bridge.progress import ProgressCallback, ignore_progress, open_progress_bar

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 10.0, 300.0


@contextmanager
def open_progress_display() -> Iterator[ProgressCallback]:
    with open_progress_bar() as bar:
        yield ProgressLog() if bar is ignore_progress else bar


class ProgressLog:
    """A progress callback that prints a line at doubling intervals."""

    def __init__(self) -> None:
        self._interval = _MIN_INTERVAL_SECONDS
        self._next_time = time.monotonic() + self._interval
        self._task, self._start_time, self._start_count = ("", 0), 0.0, 0

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        # The rate is measured from the first result, to exclude the workers' start-up.
        if (task, total) != self._task or not 0 < self._start_count <= done:
            self._task, self._start_time, self._start_count = (task, total), now, done
        if now < self._next_time:
            return
        self._interval = min(2 * self._interval, _MAX_INTERVAL_SECONDS)
        self._next_time = now + self._interval
        line = f"{task}: {done:,} of {total:,}"
        if done > self._start_count:
            seconds = (now - self._start_time) / (done - self._start_count) * (total - done)
            line += f", about {timedelta(seconds=round(seconds))} left"
        print(line, file=sys.stderr, flush=True)
