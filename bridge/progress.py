"""A progress bar, drawn only in a terminal, on standard error, or in a notebook."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

type ProgressCallback = Callable[[str, int, int], None]
"""Called with the task's description, the completed step count and the total step count."""

_REDRAW_SECONDS = 0.25


def ignore_progress(task: str, done: int, total: int) -> None:
    """Discard a progress update."""


@contextmanager
def open_progress_bar() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        yield ignore_progress
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task_id, next_redraw = bar.add_task("Starting", total=None), 0.0

    def update_bar(task: str, done: int, total: int) -> None:
        nonlocal next_redraw
        is_due = task != bar.tasks[0].description or time.monotonic() > next_redraw
        bar.update(task_id, description=task, completed=done, total=total)
        if is_due and bar.console.is_jupyter:
            output.update(bar.make_tasks_table(bar.tasks))
            next_redraw = time.monotonic() + _REDRAW_SECONDS

    with ExitStack() as stack:
        if bar.console.is_jupyter:
            # Rich's own notebook display needs ipywidgets, and warns without it.
            from IPython.display import display

            output = display({"text/plain": ""}, raw=True, display_id=True)
            stack.callback(output.update, {"text/plain": ""}, raw=True)
        else:
            stack.enter_context(bar)
        yield update_bar
