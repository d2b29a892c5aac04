"""The compiler's Numba decorators, and raw pointers for compiled code."""

import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, is_jitted

from bridge.engines.native.compilation import jit_internal

type Pointer = Any
"""A C pointer in compiled code. It can be indexed, with no bounds check."""


def _find_source_paths(function: Any, paths: dict[Any, str]) -> dict[Any, str]:
    """Add the source file of `function`, and of each compiled function that it calls."""
    paths[function] = inspect.getfile(function)
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        if is_jitted(callee) and callee.py_func not in paths:
            _find_source_paths(callee.py_func, paths)
    return paths


def jit_cached[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls and that may allocate, and cache it on disk."""
    # Numba invalidates its cache when the function's file changes, but not its callees' files.
    paths = {*_find_source_paths(function, {}).values(), __file__}
    paths.add(str(Path(__file__).parent / "ir" / "operations.py"))
    source = b"".join(Path(path).read_bytes() for path in sorted(paths))
    function.__qualname__ += f"_{hashlib.sha256(source).hexdigest()[:12]}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(F, njit(cache=True, **options)(function))
    except RuntimeError:  # Neither the package's directory nor the user's cache is writable.
        return cast(F, njit(**options)(function))


def jit_typed[F: Callable[..., Any]](function: F) -> F:
    """Compile an internal function once for all integer types and literals of its arguments."""
    dispatcher: Any = jit_internal(function)
    resolve_call = dispatcher.get_call_template

    def widen_type(argument: Any) -> Any:
        is_integer = isinstance(argument, types.Integer | types.IntEnumMember)
        return types.int64 if is_integer else types.unliteral(argument)

    dispatcher.get_call_template = lambda args, kws: resolve_call(tuple(map(widen_type, args)), kws)
    return cast(F, dispatcher)


def _define_pointer_cast(element_type: Any) -> Callable[[int], Pointer]:
    @intrinsic
    def cast_address(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element_type)(types.int64), emit

    return cast(Callable[[int], Pointer], cast_address)


as_float_pointer = _define_pointer_cast(types.float64)
as_int32_pointer = _define_pointer_cast(types.int32)
as_int64_pointer = _define_pointer_cast(types.int64)
as_uint64_pointer = _define_pointer_cast(types.uint64)


def _emit_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return_type = context.get_value_type(signature.return_type)
    function_type = ir.FunctionType(return_type, [arg.type for arg in args[1:]])
    return builder.call(builder.inttoptr(args[0], function_type.as_pointer()), args[1:])


_define_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


@_define_intrinsic
def call_loop(_: Any, function: Any, memory: Any, stream: Any) -> Any:
    """Call the generated loop at the address `function`, on two addresses."""
    return types.int64(types.int64, types.int64, types.int64), _emit_call


@_define_intrinsic
def call_special_function(_: Any, function: Any, a: Any, b: Any, c: Any) -> Any:
    """Call the C function at the address `function`, which takes at most three doubles."""
    return types.float64(types.int64, *[types.float64] * 3), _emit_call
