"""Checks and changes of the arguments' shapes, which are (rows, *value_shape)."""

import math
from collections.abc import Sequence

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.density import ArgumentError
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.formatting import format_count


def describe_shape(shape: tuple[int, ...]) -> str:
    if len(shape) < 2:
        return f"a vector of length {shape[0]:,}" if shape else "a scalar"
    return f"a {' x '.join(map(str, shape))} {'matrix' if len(shape) == 2 else 'array'}"


def check_arity(name: str, args: Sequence[Tensor], arity: int | None) -> None:
    """Raise ArgumentError unless there are `arity` arguments, or at least one if it is None."""
    if len(args) != (max(len(args), 1) if arity is None else arity):
        expected = "at least 1 argument" if arity is None else format_count(arity, "argument")
        raise ArgumentError(f"{name} takes {expected}, but has {len(args)}")


def check_shape(description: str, x: Tensor, expected: tuple[int, ...]) -> None:
    if x.shape[1:] != expected:
        raise ArgumentError(
            f"{description} must be {describe_shape(expected)}, "
            f"but is {describe_shape(x.shape[1:])}"
        )


def flatten_values(x: Tensor) -> Tensor:
    """Return each row's elements in column-major order, shape (rows, size)."""
    ids = np.transpose(x.ids, (0, *range(x.ids.ndim - 1, 0, -1)))
    return Tensor(x.graph, ids.reshape(len(x), math.prod(x.shape[1:])))


def reshape_values(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.rearrange(np.reshape, (len(x), *shape))


def drop_unit_axes(x: Tensor) -> Tensor:
    """Drop the axes of length 1 after the first, as the language does."""
    return reshape_values(x, tuple(length for length in x.shape[1:] if length != 1))


def read_vector(description: str, x: Tensor, length: int | None = None) -> Tensor:
    """Return a vector or scalar argument with the shape (rows, length)."""
    if x.ids.ndim > 2:
        raise ArgumentError(f"{description} must be a vector, but is {describe_shape(x.shape[1:])}")
    if length is not None:
        check_shape(description, x, (length,) * (length != 1))
    return flatten_values(x)


def read_square_matrix(description: str, x: Tensor, size: int | None = None) -> Tensor:
    """Return a square matrix or scalar argument with the shape (rows, size, size)."""
    if size is not None:
        check_shape(description, x, (size, size) * (size != 1))
    if x.ids.ndim == 1:
        return x[:, None, None]
    if x.shape[1:] != (x.shape[1], x.shape[1]):
        shape = describe_shape(x.shape[1:])
        raise ArgumentError(f"{description} must be a square matrix, but is {shape}")
    return x


def broadcast_rows(x: Tensor, row_count: int) -> Tensor:
    return x.rearrange(np.broadcast_to, (row_count, *x.shape[1:]))


def join_columns(*parts: Tensor) -> Tensor:
    """Return the flattened values of `parts` side by side, shape (rows, total_size)."""
    (row_count,) = np.broadcast_shapes(*((len(part),) for part in parts))
    columns = [broadcast_rows(flatten_values(part), row_count).ids for part in parts]
    return Tensor(parts[0].graph, np.concatenate(columns, axis=1))


def get_operands(x: Tensor, name: str) -> Tensor:
    """Return the operand `name`, "a" or "b", of each of the nodes `x`."""
    return Tensor(x.graph, x.get_field(name).astype(np.int64))


def get_fixed_values(description: str, x: Tensor) -> FloatArray:
    """Return the flat values of an argument that must be known, and equal in all rows."""
    values = flatten_values(x).get_constants()
    if not (np.isfinite(values) & (values == values[:1])).all():
        raise ArgumentError(f"{description} must be fixed by the data, and equal in all iterations")
    return values[0]


def get_fixed_integers(description: str, x: Tensor) -> IntArray:
    values = get_fixed_values(description, x)
    if (values != np.rint(values)).any():
        raise ArgumentError(f"{description} must hold whole numbers")
    return values.clip(-(2**62), 2**62).astype(np.int64)
