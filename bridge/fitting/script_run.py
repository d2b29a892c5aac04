"""Follow a running R script, and keep a run for each of its sampling calls."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bridge.compare.result import SAME
from bridge.errors import BridgeError, InputError, format_message
from bridge.fitting.model_run import ModelRun
from bridge.fitting.script_calls import CallRepeater, SamplingCall, sample_bugs_call
from bridge.formatting import format_count
from bridge.io.csv import write_csv
from bridge.io.rds import RValue
from bridge.r.diagnostics import compute_coda_tables
from bridge.r.script_process import ScriptProcess
from bridge.r.session import RSession
from bridge.results.export import write_rds
from bridge.results.run import Run
from bridge.results.sampling import hash_input_files
from bridge.results.storage import read_run, write_run

MAX_REPORT_COUNT = 10
"""A report and coda's tables take half a second, which would dominate a loop of quick calls."""
_REPORT_NOTE = (
    f"Only the first {MAX_REPORT_COUNT} calls have a report.html. For another's, run scedbridge "
    "diagnose on its directory."
)
_MAX_ERROR_LINES = 8
_LENGTHS = ("chains", "adapt", "burn_in", "samples", "thin")
CALL_COLUMNS = (
    *("call", "function", "line", "verdict", "identical", "converged", "engine"),
    *(*_LENGTHS, "generators", "seeds", "modules", "note"),
)


@dataclass(frozen=True, eq=False, repr=False)
class ScriptRun:
    """The sampling calls of a script.

    Attributes
    ----------
    calls
        The contents of calls.csv, indexed by ``call`` from 1.
    notes
        Each way in which the script was not run as plain R would run it.
    folder
        The output directory, if there is one.
    """

    calls: pd.DataFrame
    notes: tuple[str, ...]
    folder: Path | None = None
    unsaved_runs: tuple[Run, ...] = ()

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        """The run of each call. Saved runs are read on first use, as a loop may make thousands."""
        if self.folder is None:
            return self.unsaved_runs
        return tuple(read_run(self.folder / f"call-{number}") for number in self.calls.index)

    @property
    def failed(self) -> bool:
        """Whether a repeated call is not the same as R's, or a call of bugs() did not converge."""
        rows = zip(self.calls["verdict"], self.calls["converged"], strict=True)
        return not all(
            converged if pd.isna(verdict) else verdict == SAME for verdict, converged in rows
        )

    def __repr__(self) -> str:
        return "\n".join([self.calls.loc[:, :"converged"].to_string(), *self.notes])


class ScriptError(InputError):
    """The script stopped. `result` holds the calls that had finished."""

    result: ScriptRun


@dataclass
class ScriptMonitor:
    """Handles the events of `process`, and writes each call's run to `directory` if there is one.

    `run_model` is `bridge.run`. `error` is the message of the error that stopped the script.
    """

    script: Path
    process: ScriptProcess
    repeater: CallRepeater
    run_model: Callable[..., ModelRun]
    coda_session: RSession
    directory: Path | None
    rows: list[dict[str, Any]] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str = ""

    def follow_script(self, on_output: Callable[[str], object]) -> None:
        """Return when R has exited and each of its calls is kept."""
        inputs, last_error = hash_input_files([self.script]), ""
        for name, event in self.process.iterate_events(on_output):
            match event["kind"].strings[0]:
                case "advance":
                    self.repeater.advance_model(event)
                case "call":
                    if call := self.repeater.repeat_call(event):
                        self._keep_call(call, event, inputs)
                case "bugs":
                    try:
                        call = sample_bugs_call(event, self.run_model)
                    except BridgeError as error:
                        self.process.reject_request(name, format_message(error))
                    else:
                        write_rds(call.run.draws, self.process.get_reply_path(name))
                        self._keep_call(call, event, inputs)
                case "note":
                    self.notes.append(event["text"].strings[0])
                case "syntax_error":
                    last_error = _describe_syntax_error(event["text"].strings[0], self.script)
                case "error":
                    last_error = _describe_error(event, self.script)
        if (status := self.process.child.returncode) == 1 and last_error:
            self.error = last_error
        elif status:
            self.error = (
                f"{self.script.name}: R exited with status {status}. The script called quit, or R "
                "crashed or was killed; see the end of its output."
            )

    def finish_run(self) -> ScriptRun:
        """Write calls.csv and R's output, and return the calls that have been kept."""
        calls = pd.DataFrame(self.rows, columns=list(CALL_COLUMNS)).set_index("call")
        calls = calls.astype({"line": "Int64", "identical": "boolean", "converged": bool})
        if self.process.child.poll() is not None:
            self.notes += self.process.recover_originals()
        notes = tuple(dict.fromkeys(self.notes))
        if self.directory:
            write_csv(calls, self.directory / "calls.csv")
            shutil.copyfile(self.process.log_path, self.directory / "output.txt")
            text = "".join(f"{line}\n" for line in (*notes, self.error) if line)
            (self.directory / "notes.txt").write_text(text, encoding="utf-8")
        return ScriptRun(calls, notes, unsaved_runs=tuple(self.runs))

    def _keep_call(self, call: SamplingCall, event: RValue, inputs: dict[str, str]) -> None:
        number, run, line = len(self.rows) + 1, call.run, event["line"].numbers[0]
        origin = {"function": event["name"].strings[0], "line": int(line) if line > 0 else None}
        record = {"inputs": inputs | run.record.get("inputs", {}), "script": origin}
        run = replace(run, record={**run.record, **record}, input_paths=(self.script,))
        if not (has_report := number <= MAX_REPORT_COUNT) and self.directory:
            self.notes.append(_REPORT_NOTE)
        if call.verdict and has_report:
            run = replace(
                run, coda=compute_coda_tables(run.draws.select(run.headline), self.coda_session)
            )
        if self.directory is None:
            self.runs.append(run)
        else:
            # An interrupt must not leave part of a run under the name of a call.
            partial = self.directory / "partial"
            try:
                if has_report:
                    run.write_files(partial, title=f"{self.script.name}, call {number}")
                else:
                    write_run(run, partial)
                if call.r_draws:
                    write_rds(call.r_draws, partial / "r_draws.rds")
                partial.rename(self.directory / f"call-{number}")
            finally:
                shutil.rmtree(partial, ignore_errors=True)
        self.rows.append({"call": number, **origin, **_summarise_call(call)})


def _summarise_call(call: SamplingCall) -> dict[str, Any]:
    run, schedule = call.run, call.run.record["schedule"]
    row = {"verdict": call.verdict, "identical": call.is_identical, "converged": run.converged}
    row |= {"engine": run.record.get("engine"), "seeds": schedule["seed"], "note": call.note}
    if run.program and call.verdict:
        generators = [generator for generator in run.program.generators if generator]
        row["generators"] = " ".join(generator.name for generator in generators)
        row["seeds"] = " ".join("state" if each.state else str(each.seed) for each in generators)
        row["modules"] = " ".join(run.program.modules)
    return row | {name: schedule[name] for name in _LENGTHS}


def _describe_syntax_error(text: str, script: Path) -> str:
    location, _, cause = text.removeprefix(f"{script}:").partition("\n")[0].partition(" ")
    if not location[:1].isdigit():
        return (
            f"{script.name} is not valid R: {text.replace(str(script), script.name)}. Correct it."
        )
    return f"{script.name}, line {location.partition(':')[0]}: {cause}. Correct the syntax."


def _describe_error(event: RValue, script: Path) -> str:
    locations = list(zip(event["files"].strings, map(int, event["lines"].numbers), strict=True))
    lines = [line for file, line in locations if file == str(script)]
    context = [f"called from line {lines[0]}"] if lines[0] != lines[-1] else []
    if locations[-1][0] != str(script):
        context.append(f"at line {locations[-1][1]} of {Path(locations[-1][0]).name}")
    location = f"{script.name}, line {lines[-1]}" + f" ({', '.join(context)})" * bool(context)
    function = "".join(f" in {name}()" for name in event["call"].strings if name[:1].isalpha())
    text_lines = event["text"].strings[0].strip().splitlines()
    # JAGS lists every node that it cannot resolve.
    text = "\n".join(text_lines[:_MAX_ERROR_LINES] + ["..."] * (len(text_lines) > _MAX_ERROR_LINES))
    message = f"{location}: R stopped{function}: {text.removesuffix('.')}."
    for package in event["stand_ins"].strings:
        message += (
            f" {package} is not installed, and only its main functions are provided. If this line "
            f'needs the package itself, run install.packages("{package}") in R.'
        )
    return message


def build_script_error(message: str, result: ScriptRun) -> ScriptError:
    if result.folder:
        message += f"\nKept in {result.folder}: {format_count(len(result.calls), 'finished call')}."
    error = ScriptError("\n".join([message, *result.notes]))
    error.result = result
    return error
