"""Unwind on SIGINT, SIGTERM and SIGHUP, so that child processes and partial files are removed."""

import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class SignalExit(SystemExit):
    """A signal ended the command. Notes added while unwinding are printed."""


@contextmanager
def handle_termination_signals() -> Iterator[None]:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A signal that nohup or a shell's & ignores stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _raise_signal_exit)
    sys.unraisablehook = _resend_signal
    try:
        yield
    except SignalExit as error:
        # Interrupted libraries log errors during shutdown.
        logging.disable()
        sys.unraisablehook = lambda _: None
        with suppress(OSError):  # The terminal may be closed.
            print("Stopped.", *getattr(error, "__notes__", ()), file=sys.stderr)
        raise


def _raise_signal_exit(number: int, _: object) -> None:
    raise SignalExit(128 + number)


def _resend_signal(unraisable: sys.UnraisableHookArgs) -> None:
    """Resend a signal whose exception Python dropped in a finaliser; Numba runs thousands."""
    if not isinstance(unraisable.exc_value, SignalExit):
        sys.__unraisablehook__(unraisable)
        return
    arguments = threading.get_ident(), unraisable.exc_value.args[0] - 128
    threading.Timer(0.05, signal.pthread_kill, arguments).start()
