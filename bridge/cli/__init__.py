"""The scedbridge command: argument parsing and printing, nothing else."""

import gc
import os
import sys
from importlib import import_module

import typer

from bridge.cli.signals import handle_termination_signals
from bridge.errors import BridgeError, format_message

# Each is a module of this package, whose `run_command` imports the API only when it is called.
COMMANDS = (
    "fit",
    "run",
    "run-script",
    "report",
    "translate",
    "diagnose",
    "diff",
    "effects",
    "randomization-test",
    "simulate",
    "replicate",
    "plan",
    "doctor",
)
_GC_THRESHOLD = 100_000


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help="Bayesian single-case research with JAGS, BUGS files and R.")(lambda: None)
    for name in names:
        app.command(name)(import_module(f"bridge.cli.{name.replace('-', '_')}").run_command)
    return app


def main() -> None:
    """Exit 0 when done, 1 when done but a check failed, and 2 when the work could not be done."""
    # Parallel work goes to processes; idle BLAS threads would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports allocate many objects and free few, so frequent collections are wasted.
    gc.set_threshold(_GC_THRESHOLD)
    requested = tuple(name for name in sys.argv[1:2] if name in COMMANDS)
    try:
        with handle_termination_signals():
            build_app(requested or COMMANDS)(prog_name="scedbridge")
    except (BridgeError, OSError) as error:
        print(f"Error: {format_message(error, as_flags=True)}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # Otherwise the interpreter's shutdown traverses every object several times.
