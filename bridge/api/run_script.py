"""The entry point of ``run-script``."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bridge.api.run import run
from bridge.engines.jags.replay import ReplayPool
from bridge.errors import InputError, Option
from bridge.fitting.script_calls import CallRepeater
from bridge.fitting.script_run import ScriptMonitor, ScriptRun, build_script_error
from bridge.io.atomic import create_optional_directory
from bridge.io.text import read_bytes
from bridge.r.script_process import choose_working_directory, start_script
from bridge.r.session import open_r_session


def run_script(
    script: str | Path,
    *,
    working_directory: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    on_output: Callable[[str], object] | None = None,
) -> ScriptRun:
    """Run an R script unedited, and take over its sampling calls. This executes the script's code.

    Calls of rjags, R2jags, jagsUI and runjags are repeated through pyjags and compared with R's
    draws. ``bugs()`` of R2WinBUGS and R2OpenBUGS is sampled here, with no WinBUGS.

    Parameters
    ----------
    working_directory
        Where R starts; by default the directory of `script`, or the current one if more of the
        paths that the script quotes are there.
    out
        A directory for ``calls.csv`` and the run directories ``call-1``, ``call-2``, ...
    on_output
        Called with what R prints, as it arrives. By default that goes to ``sys.stdout``.

    Raises
    ------
    InputError
        If the script stops. It names the line, and its ``result`` holds the finished calls, which
        are also written to `out`.
    """
    read_bytes(path := Path(script).expanduser())  # Refuses what is not a readable file.
    path = path.absolute()
    directory = Path(working_directory or choose_working_directory(path)).expanduser()
    if not directory.is_dir():
        option = Option("working_directory", str(working_directory))
        raise InputError(t"{option} is not a directory. Give one that exists, or leave it out.")
    interruption: BaseException | None = None
    with ExitStack() as stack:
        output = stack.enter_context(create_optional_directory(out, overwrite, inputs=[path]))
        process = stack.enter_context(start_script(path, directory))
        repeater = CallRepeater(stack.enter_context(ReplayPool()), process.read_payload)
        session = stack.enter_context(open_r_session("coda"))
        staging = output.staging if output else None
        monitor = ScriptMonitor(path, process, repeater, run, session, staging)
        try:
            monitor.follow_script(on_output or sys.stdout.write)
        except BaseException as error:
            if not monitor.rows:
                raise
            interruption = error  # Raised once the finished calls are committed.
        result = monitor.finish_run()
        if monitor.error and not monitor.rows:
            raise build_script_error(monitor.error, result)
    result = replace(result, folder=output.target if output else None)
    if interruption:
        if result.folder:
            interruption.add_note(f"The finished calls are in {result.folder}.")
        raise interruption
    if monitor.error:
        raise build_script_error(monitor.error, result)
    return result
