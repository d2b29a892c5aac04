"""Linear algebra on stacks of matrices, shape (rows, size, size)."""

from collections.abc import Callable

import numpy as np

from bridge.arrays import BoolArray, FloatArray
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library.shapes import (
    broadcast_rows,
    get_operands,
    reshape_values,
)

MAX_SCALARISED_SIZE = 10
"""A larger dense matrix is factorised by a loop, not by one node for each operation."""
_SQUARING_COUNT, _TAYLOR_ORDER = 16, 5  # Accurate to 1e-9 up to a matrix norm of 1,000.


def transpose(matrix: Tensor) -> Tensor:
    return matrix.rearrange(np.swapaxes, -1, -2)


def get_diagonal(matrix: Tensor) -> Tensor:
    return matrix.rearrange(np.diagonal, 0, -2, -1)


def symmetrise(matrix: Tensor) -> Tensor:
    return (matrix + transpose(matrix)) * 0.5


def multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    return (left[:, :, None, :] * transpose(right)[:, None, :, :]).sum()


def find_nonzero_entries(matrix: Tensor) -> BoolArray:
    """Return the mask, shape (size, size), of the entries that are not 0 in every row."""
    return (matrix.get_constants() != 0).any(axis=0)


def _split_common_factor(matrix: Tensor) -> tuple[Tensor, FloatArray] | None:
    """Return a scalar node for each row and constant matrices, if `matrix` is their product."""
    graph, constants = matrix.graph, matrix.get_constants()
    if (matrix.get_field("op") == Op.CONSTANT).all():
        return graph.convert(np.ones(len(matrix))), constants
    is_scaled, is_zero = matrix.get_field("op") == Op.TIMES, constants == 0
    bases = np.where(is_scaled, matrix.get_field("a"), matrix.ids)
    if np.isfinite(constants[~is_zero]).any() or not (is_zero | (bases == bases[:, :1, :1])).all():
        return None
    factors = np.where(is_scaled, matrix.get_field("value"), 1.0 * ~is_zero)
    signs = np.where(factors[:, 0, 0] < 0, -1.0, 1.0)
    return Tensor(graph, bases[:, 0, 0]) * signs, factors * signs[:, None, None]


def _apply_numerically(function: Callable[..., FloatArray], matrices: FloatArray) -> FloatArray:
    """Return `function` of each of `matrices`, and NaN for one that it rejects."""
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full_like(matrices, np.nan)
        return np.concatenate(
            [_apply_numerically(function, h) for h in np.array_split(matrices, 2)]
        )


def _is_sparse(matrix: Tensor) -> bool:
    """Return whether factorising `matrix`, with its fill-in, takes about size^2 operations."""
    size, is_nonzero = matrix.shape[-1], find_nonzero_entries(matrix)
    remaining_count = MAX_SCALARISED_SIZE**3 // 3 + size**2
    for column in range(size):
        below = column + 1 + np.flatnonzero(is_nonzero[column + 1 :, column])
        if (remaining_count := remaining_count - len(below) ** 2) < 0:
            return False
        is_nonzero[np.ix_(below, below)] = True
    return True


def _eliminate(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return L and d of L diag(d) L' by Gaussian elimination, which skips the zeros."""
    graph, size = matrix.graph, matrix.shape[-1]
    remainder = Tensor(graph, matrix.ids.copy())
    factor = broadcast_rows(graph.convert(np.eye(size)[None]), len(matrix)).rearrange(np.copy)
    for column in range(size - 1):
        is_nonzero = (remainder[:, column + 1 :, column].get_constants() != 0).any(axis=0)
        below = column + 1 + np.flatnonzero(is_nonzero)
        multipliers = remainder[:, below, column] / remainder[:, column, column, None]
        factor.ids[:, below, column] = multipliers.ids
        i, j = np.tril_indices(len(below))
        update = multipliers[:, i] * remainder[:, below[j], column]
        remainder.ids[:, below[i], below[j]] = (remainder[:, below[i], below[j]] - update).ids
    return factor, get_diagonal(remainder)


def _build_table(matrix: Tensor) -> Tensor:
    return matrix.graph.reduce(Op.TABLE, reshape_values(matrix, (matrix.shape[-1] ** 2,)))


def _apply_to_table(op: Op, matrix: Tensor) -> Tensor:
    size = matrix.shape[-1]
    return _read_lower_triangle(matrix.graph.apply(op, _build_table(matrix), value=size**2), size)


def _read_lower_triangle(table: Tensor, size: int) -> Tensor:
    """Return the symmetric matrix that has the lower triangle of `table`."""
    i, j = np.indices((size, size))
    return table[:, None, None].apply(Op.LOOKUP, np.maximum(i, j) * size + np.minimum(i, j))


def factorise(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the unit lower-triangular L and the vector d of `matrix` = L diag(d) L'."""
    graph, size = matrix.graph, matrix.shape[-1]
    if split := _split_common_factor(matrix):
        root = _apply_numerically(np.linalg.cholesky, split[1])
        diagonal = np.diagonal(root, 0, 1, 2)
        return graph.convert(root / diagonal[:, None, :]), split[0][:, None] * diagonal**2
    if _is_sparse(matrix):
        return _eliminate(matrix)
    entries = _apply_to_table(Op.CHOLESKY, matrix)
    roots = get_diagonal(entries)
    factor = graph.where(np.tri(size, k=-1, dtype=bool), entries / roots[:, None, :], np.eye(size))
    return factor, roots * roots


def _find_inverted_table(matrix: Tensor) -> Tensor | None:
    """Return the table of which `matrix` is the whole INVERSE, if it is one."""
    size = matrix.shape[-1]
    if not (matrix.get_field("op") == Op.LOOKUP).all():
        return None
    inverse = get_operands(matrix[:, 0, 0], "a")
    if not (
        (inverse.get_field("op") == Op.INVERSE) & (inverse.get_field("value") == size**2)
    ).all():
        return None
    is_complete = (_read_lower_triangle(inverse, size).ids == matrix.ids).all()
    return get_operands(inverse, "a") if is_complete else None


def build_log_determinant(matrix: Tensor) -> Tensor:
    """Return the log determinant of a symmetric `matrix`; NaN unless it is positive definite."""
    if (original := _find_inverted_table(matrix)) is not None:
        return -original.apply(Op.LOG_DETERMINANT)
    if _split_common_factor(matrix) or _is_sparse(matrix):
        return factorise(matrix)[1].log().sum()
    return _build_table(matrix).apply(Op.LOG_DETERMINANT)


def solve_triangular(factor: Tensor, right: Tensor, is_transposed: bool = False) -> Tensor:
    """Return X of L X = `right`, or of L' X = `right`, for the unit lower-triangular `factor`."""
    if is_transposed:
        return solve_triangular(transpose(factor)[:, ::-1, ::-1], right[:, ::-1])[:, ::-1]
    solution = broadcast_rows(right, max(len(factor), len(right))).rearrange(np.copy)
    for row, is_nonzero in enumerate(find_nonzero_entries(factor)):
        if len(columns := np.flatnonzero(is_nonzero[:row])):
            known = (factor[:, row, columns, None] * solution[:, columns]).sum(axis=1)
            solution.ids[:, row] = (solution[:, row] - known).ids
    return solution


def compose_symmetric(factor: Tensor, diagonal: Tensor) -> Tensor:
    """Return `factor` diag(`diagonal`) `factor`', with the same node in both triangles."""
    size = factor.shape[1]
    i, j = np.tril_indices(size)
    entries = (factor[:, i] * factor[:, j] * diagonal[:, None, :]).sum()
    positions = np.zeros((size, size), int)
    positions[i, j] = positions[j, i] = np.arange(len(i))
    return entries[:, positions]


def build_exponential(matrix: Tensor) -> Tensor:
    """Return exp(`matrix`), by scaling and squaring its difference from the identity."""
    scaled, identity = matrix * 2.0**-_SQUARING_COUNT, np.eye(matrix.shape[-1])
    excess = scaled * (1 / _TAYLOR_ORDER)
    for order in range(_TAYLOR_ORDER - 1, 0, -1):
        excess = (scaled + multiply_matrices(scaled, excess)) * (1 / order)
    for _ in range(_SQUARING_COUNT):
        excess = 2 * excess + multiply_matrices(excess, excess)
    return excess + identity


def build_inverse(matrix: Tensor) -> Tensor:
    graph, size = matrix.graph, matrix.shape[-1]
    if split := _split_common_factor(matrix):
        return (1 / split[0])[:, None, None] * _apply_numerically(np.linalg.inv, split[1])
    if not (find_nonzero_entries(matrix) & ~(is_diagonal := np.eye(size, dtype=bool))).any():
        return graph.where(is_diagonal, 1 / get_diagonal(matrix)[:, :, None], 0)
    if size > MAX_SCALARISED_SIZE:
        return _apply_to_table(Op.INVERSE, matrix)
    factor, diagonal = _eliminate(matrix)
    inverse_factor = solve_triangular(factor, graph.convert(np.eye(size)[None]))
    return compose_symmetric(transpose(inverse_factor), 1 / diagonal)
