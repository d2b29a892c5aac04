"""The identity of a generator in study.json, by which a changed generator is detected.

A built-in generator is identified by its name and version. A user's generator is identified by two
digests of its code, defaults and closure, and of the functions and values that it uses from the
user's own modules. One reads the code as syntax trees, and so survives a new Python. The other
reads the bytecode in memory, and so covers code that has no source file. Comments, docstrings and
layout affect neither, and nor do the names and code of scedbridge itself.
"""

import argparse
import ast
import dataclasses
import dis
import functools
import hashlib
import importlib
import importlib.util
import inspect
import linecache
import platform
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from bridge.data.study import Study
from bridge.r.functions import RFunction
from bridge.simulation.generators.registry import identify_builtin_generator

type GeneratorIdentity = Mapping[str, Any]

_LIBRARY_PATHS = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
# Release 0.1.0 stored a digest of Python 3.13 bytecode. These are of the built-in generators.
_LEGACY_DIGESTS = {
    "7b57cb4b60407356f506e25c4425ed2f3d2561ba301be05a762a3b59899b0a78": "general",
    "21d93a5da53fa2a88c9a2a403d17f339993600f08390fef478d811df7e1d154c": "natesan2021",
    "14ffcb1af2eb39ccf93ae230101c5138eea5f9bc68e8eb04e2e7f2acb3dbdf5b": "baek2020",
    "39edb60bfc5ae53d38bc7752ae910c3e328f11c8f24e5070b8dfd00077352844": "baek2020_follow_up",
}


@dataclasses.dataclass(frozen=True)
class Fingerprint:
    """``modules`` are the user's modules that the generator uses, which a worker may lack."""

    identity: GeneratorIdentity
    modules: set[ModuleType]


class _SourceUnavailableError(Exception):
    """A function has no source file, or the file no longer compiles to the code in memory."""


def compute_fingerprint(generator: Any) -> Fingerprint:
    """Identify ``generator`` for study.json. An estimator function is identified likewise."""
    if isinstance(generator, RFunction):
        return Fingerprint({"r_sha256": generator.file.digest, "name": generator.name}, set())
    if builtin_identity := identify_builtin_generator(generator):
        return Fingerprint(builtin_identity, set())
    root_module = getattr(generator, "__module__", None)
    bytecode_hasher = _ObjectHasher(root_module, _serialize_bytecode)
    identity = {
        "python": platform.python_version(),
        "bytecode_sha256": bytecode_hasher.compute_digest(generator),
    }
    with suppress(_SourceUnavailableError):
        source_hasher = _ObjectHasher(root_module, _serialize_source)
        identity["source_sha256"] = source_hasher.compute_digest(generator)
    return Fingerprint(identity, bytecode_hasher.modules)


def compare_generators(stored: GeneratorIdentity | str, current: GeneratorIdentity) -> bool | None:
    """Return whether two identities are of one generator, or None if they cannot decide it."""
    if isinstance(stored, str):
        if stored not in _LEGACY_DIGESTS:
            return None
        stored = {"builtin": _LEGACY_DIGESTS[stored], "version": 1}
    if {"builtin", "r_sha256"} & {*stored, *current}:
        return stored == current
    for key in ("source_sha256", "bytecode_sha256"):
        if key in current and stored.get(key) == current[key]:
            return True
    return False if stored.get("python") == current["python"] else None


@dataclasses.dataclass
class _ObjectHasher:
    """Traverses the objects reachable from a generator, which is defined in ``root_module``."""

    root_module: str | None
    serialize_code: Callable[[CodeType], list[Any]]
    modules: set[ModuleType] = dataclasses.field(default_factory=set)
    visited: dict[int, Any] = dataclasses.field(default_factory=dict)

    def compute_digest(self, value: Any) -> str:
        return hashlib.sha256("\n".join(self._iterate_tokens(value)).encode()).hexdigest()

    def _iterate_tokens(self, value: Any) -> Iterator[str]:
        if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
            yield f"{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, Number | str | bytes | range | slice | re.Pattern | None):
            yield repr(value)
        elif isinstance(value, PurePath):
            yield repr(str(value))
        elif isinstance(value, set | frozenset):
            yield from sorted("\n".join(self._iterate_tokens(item)) for item in value)
        elif isinstance(value, tuple) or id(value) not in self.visited:
            self.visited[id(value)] = value
            for child in self._list_children(value):
                yield from self._iterate_tokens(child)

    def _list_children(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple | deque | Mapping):
            items = [*value.items()] if isinstance(value, Mapping) else [len(value), *value]
            return [type(value), *items] if self._is_user_module(type(value).__module__) else items
        if isinstance(value, np.vectorize):
            return [value.pyfunc]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, CodeType):
            return self.serialize_code(value)
        if inspect.ismethod(value):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, ModuleType):
            return ["scedbridge" if _is_scedbridge(value.__name__) else value.__name__]
        if isinstance(value, Study):
            return [value.table]
        module_name = _get_module_name(value)
        if _is_scedbridge(module_name):
            return [identify_builtin_generator(value) or "scedbridge"]
        if isinstance(value, FunctionType) and self._is_user_module(module_name):
            return self._list_function_children(value)
        if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if isinstance(value, type) and self._is_user_module(value.__module__):
            return [*value.__bases__, *_iterate_class_members(value)]
        if isinstance(value, type) or inspect.isroutine(value):
            return [value.__name__]
        if self._is_user_module(type(value).__module__):
            return [type(value), object.__getstate__(value)]  # Its __dict__ and its slots.
        if type(value).__module__.startswith("scipy.stats") and hasattr(value, "kwds"):
            return [value.dist.name, value.args, value.kwds]  # A frozen distribution.
        if hasattr(value, "__array__"):
            return [np.asarray(value).tolist()]
        return [type(value).__name__]

    def _list_function_children(self, function: FunctionType) -> list[Any]:
        code_objects = list(_iterate_code_objects(function.__code__))
        names = sorted({name for code in code_objects for name in code.co_names})
        values = [function.__globals__[name] for name in names if name in function.__globals__]
        values += [cell.cell_contents for cell in function.__closure__ or ()]
        values += [module for code in code_objects for module in _import_user_modules(code)]
        # The list grows during the loop, so that `package.module.function` is reached. Attributes
        # that the code does not name, such as a script's number of replications, may change.
        expanded_ids = set()
        for value in values:
            is_user_module = isinstance(value, ModuleType) and self._is_user_module(value.__name__)
            is_namespace = is_user_module or isinstance(value, argparse.Namespace | SimpleNamespace)
            if is_namespace and id(value) not in expanded_ids:
                expanded_ids.add(id(value))
                values.extend([vars(value)[name] for name in names if name in vars(value)])
        return [function.__code__, function.__defaults__, function.__kwdefaults__, *values]

    def _is_user_module(self, name: str | None) -> bool:
        if _is_scedbridge(name):
            return False
        module = sys.modules.get(name or "")
        if module is None or name == "__main__":
            return True
        if not _is_user_file(getattr(module, "__file__", None)):
            return name == self.root_module
        self.modules.add(module)
        return True


def _get_module_name(value: Any) -> str | None:
    """Return the defining module. ``functools.wraps`` overwrites a function's ``__module__``."""
    if isinstance(value, FunctionType):
        return value.__globals__.get("__name__")
    return getattr(value, "__module__", None)


def _is_scedbridge(module_name: object) -> bool:
    return isinstance(module_name, str) and module_name.partition(".")[0] == "bridge"


def _is_user_file(path: str | None) -> bool:
    return path is not None and not path.startswith(_LIBRARY_PATHS)


def _iterate_class_members(cls: type) -> Iterator[Any]:
    """Yield the members that the class body defines, without those that Python generates."""
    for name, member in vars(cls).items():
        is_method = isinstance(member, FunctionType) and member.__code__.co_qualname.endswith(
            f"{cls.__name__}.{name}"
        )
        if is_method or name == "__call__" or not name.startswith("__"):
            yield member


def _iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code_objects(constant)


def _import_user_modules(code: CodeType) -> Iterator[ModuleType]:
    """Yield the user's modules that an import statement in ``code`` names."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME" and not _is_scedbridge(instruction.argval):
            # An import that fails is reported if and when the generator executes it.
            with suppress(Exception):
                spec = importlib.util.find_spec(instruction.argval.partition(".")[0])
                if spec and spec.has_location and _is_user_file(spec.origin):
                    yield importlib.import_module(instruction.argval)


def _serialize_bytecode(code: CodeType) -> list[Any]:
    """List the instructions without what depends on layout: padding, fused pairs and offsets."""
    steps: list[tuple[str, Any]] = []
    index_by_offset = {}
    for step in dis.get_instructions(code):
        index_by_offset[step.offset] = len(steps)
        if opnames := re.findall("LOAD_FAST|STORE_FAST", step.opname):
            steps += zip(opnames, step.argval if len(opnames) > 1 else [step.argval], strict=True)
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append(("JUMP " * (step.opcode in dis.hasjrel) + step.opname, step.argval))
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [
        parameters,
        *((op, index_by_offset[arg] if op.startswith("JUMP ") else arg) for op, arg in steps),
    ]


def _serialize_source(code: CodeType) -> list[Any]:
    """List the syntax tree of the function that compiles to ``code``."""
    linecache.checkcache(code.co_filename)
    try:
        tree, code_objects = _parse_source("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        raise _SourceUnavailableError from None
    definitions = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", ()), node][0].lineno == code.co_firstlineno
    ]
    if code not in code_objects or len(definitions) != 1:
        raise _SourceUnavailableError
    return [_serialize_syntax(definitions[0])]


@functools.lru_cache(maxsize=16)
def _parse_source(source: str) -> tuple[ast.Module, list[CodeType]]:
    tree = ast.parse(source)
    return tree, list(_iterate_code_objects(compile(tree, "", "exec", dont_inherit=True)))


def _serialize_syntax(node: Any) -> str:
    """Like ``ast.dump``, but without docstrings or the empty fields that a new Python may add."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return ""
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, list):
        return f"[{','.join(filter(None, map(_serialize_syntax, node)))}]"
    if not isinstance(node, ast.AST):
        return repr(node)
    fields = sorted((name, value) for name, value in ast.iter_fields(node) if value)
    return f"{type(node).__name__}({','.join(f'{k}={_serialize_syntax(v)}' for k, v in fields)})"
