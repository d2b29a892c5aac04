"""Load the Python and R functions that a study names, and describe their errors."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from bridge.errors import EngineError, InputError, Message
from bridge.io.text import read_text
from bridge.r.functions import RFile, RFunction, load_r_file
from bridge.simulation.definition import Definition, split_function_reference

type UserFunction = Callable[..., Any] | RFunction

ENVIRONMENT_ERRORS = (ImportError, MemoryError, OSError, EngineError)
"""These stop a run. Stored as a failed fit, a fault of the machine would outlast its repair."""


@dataclass
class FunctionLoader:
    """Runs each file of a study once, so that its functions share their classes and values."""

    definition: Definition
    _modules: dict[Path, ModuleType | RFile] = field(default_factory=dict)

    def load_function(self, key: str, reference: str | Callable[..., Any]) -> UserFunction:
        """Return the function for "file.py:name" or "file.R:name", the value of `key`."""
        if callable(reference):
            return reference
        file, name = split_function_reference(reference) or (reference, "")
        path = self.definition.resolve_path(file)
        with self.definition.attribute_errors(key):
            if path not in self._modules:
                load_file = _import_file if path.suffix == ".py" else load_r_file
                self._modules[path] = load_file(path, read_text(path))
            module = self._modules[path]
            if isinstance(module, RFile) and name in module.arguments:
                return RFunction(module, name)
            if not callable(function := vars(module).get(name)):
                raise InputError(f"{file} has no function {name!r}. Define it")
            return function


def describe_error(error: BaseException) -> Message:
    """Return the message of an error in a user's code, after its type unless an InputError."""
    return t"{error}" if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


def _import_file(path: Path, text: str) -> ModuleType:
    module = ModuleType("scedbridge_generator")
    module.__file__ = str(path)
    # As for a script, modules beside the file can be imported, also from inside the function.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    sys.modules[module.__name__] = module
    try:
        exec(compile(text, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(t"{path.name} cannot be run: {describe_error(error)}") from error
    finally:
        del sys.modules[module.__name__]
    return module
