"""The errors that reach the user as a message, without a traceback.

A message that names an option is a template string that interpolates an `Option`::

    raise InputError(t"{Option('burn_in')} is {value}; give a whole number.")

Python callers then read ``burn_in=``, and the command prints ``--burn-in``.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert

type Message = str | Template


@dataclass(frozen=True)
class Option:
    """A keyword of a public function, which is also a flag of its command.

    Attributes
    ----------
    value
        The value to show with it: True or False for a switch, None for no value.
    placeholder
        What the user has to supply, such as "COLUMN", where there is no `value` to show.
    """

    name: str
    value: object = None
    placeholder: str = ""

    def format_keyword(self) -> str:
        return f"{self.name}={self.placeholder if self.value is None else repr(self.value)}"

    def format_flag(self) -> str:
        flag = "--" + self.name.strip("_").replace("_", "-")
        if self.value is False:
            return f"--no-{flag[2:]}"
        if self.value is None or self.value is True:
            return f"{flag} {self.placeholder}".rstrip()
        return f"{flag} {shlex.quote(str(self.value))}"


class BridgeError(Exception):
    """The work could not be done. The message gives the cause and the remedy."""

    def __init__(self, message: Message) -> None:
        super().__init__(format_message(message))
        self.parts = tuple(_flatten_message(message))

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that the message names."""
        return tuple(part for part in self.parts if isinstance(part, Option))


class InputError(BridgeError, ValueError):
    """Bad input. The message names the file, the location, the cause and the remedy."""


class EngineError(BridgeError, RuntimeError):
    """JAGS, R or a worker process is missing, refused the job or died."""


def format_message(message: Message | Exception, *, as_flags: bool = False) -> str:
    """Return the text of `message`, with options as Python keywords or, if `as_flags`, as flags."""
    format_option = Option.format_flag if as_flags else Option.format_keyword
    parts = _flatten_message(message)
    return "".join(part if isinstance(part, str) else format_option(part) for part in parts)


def _flatten_message(message: object) -> Iterator[str | Option]:
    """Yield the text and options of `message`, and of the templates and errors nested in it."""
    match message:
        case Option():
            yield message
        case BridgeError():
            yield from message.parts
        case Template():
            for part in message:
                yield from _flatten_message(part)
        case Interpolation(value=Option() | BridgeError() | Template() as value):
            yield from _flatten_message(value)
        case Interpolation(value, _, conversion, format_spec):
            yield format(convert(value, conversion), format_spec)
        case _:
            yield str(message)
