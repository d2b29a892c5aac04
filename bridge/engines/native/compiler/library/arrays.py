"""The functions of whole vectors and matrices."""

import math
import operator
from collections.abc import Callable

import numpy as np

from bridge.bugs.limits import MAX_VALUES
from bridge.engines.native.compiler.density import ArgumentError
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library import matrices, shapes
from bridge.engines.native.compiler.library.elementwise import build_maximum, build_minimum, select
from bridge.engines.native.compiler.library.shapes import flatten_values, join_columns, read_vector

type _Combiner = Callable[[Tensor, Tensor], Tensor]


def reduce_pairwise(combine: _Combiner, x: Tensor) -> Tensor:
    """Reduce the vectors `x` by a balanced tree, whose levels are vectorised."""
    if not x.shape[1]:
        raise ArgumentError("the argument has no elements")
    while (length := x.shape[1]) > 1:
        half = length // 2
        x = join_columns(combine(x[:, :half], x[:, half : 2 * half]), x[:, 2 * half :])
    return x[:, 0]


def accumulate(combine: _Combiner, x: Tensor) -> Tensor:
    """Return the running results of `combine` along the vectors `x`."""
    result = x.rearrange(np.copy)
    for index in range(1, x.shape[1]):
        result.ids[:, index] = combine(result[:, index - 1], x[:, index]).ids
    return result


def look_up(vectors: Tensor, index: Tensor) -> Tensor:
    """Return each row's element at `index`, which counts from 0 and must be in range."""
    return vectors.graph.reduce(Op.TABLE, vectors).apply(Op.LOOKUP, index)


def build_log_sum_exp(x: Tensor) -> Tensor:
    peak = reduce_pairwise(build_maximum, x).apply(Op.DETACH)
    return (x - peak[:, None]).exp().sum().log() + peak


def _build_mean(x: Tensor) -> Tensor:
    return flatten_values(x).sum() / math.prod(x.shape[1:])


def _build_sd(x: Tensor) -> Tensor:
    deviations = flatten_values(x) - _build_mean(x)[:, None]
    return ((deviations * deviations).sum() / (deviations.shape[1] - 1)) ** 0.5


def _build_inner_product(a: Tensor, b: Tensor) -> Tensor:
    a, b = flatten_values(a), flatten_values(b)
    if a.shape[1] != b.shape[1]:
        raise ArgumentError(f"inprod has arguments of lengths {a.shape[1]:,} and {b.shape[1]:,}")
    return (a * b).sum()


def _build_matrix_product(a: Tensor, b: Tensor) -> Tensor:
    left = a if a.ids.ndim > 2 else flatten_values(a)[:, None, :]
    right = b if b.ids.ndim > 2 else flatten_values(b)[:, :, None]
    if a.ids.ndim + b.ids.ndim == 3:  # A row or a column, times a 1 x 1 matrix.
        return flatten_values(a) * flatten_values(b)
    if max(a.ids.ndim, b.ids.ndim) > 3 or left.shape[2] != right.shape[1]:
        left_shape, right_shape = (shapes.describe_shape(x.shape[1:]) for x in (a, b))
        raise ArgumentError(f"%*% cannot multiply {left_shape} by {right_shape}")
    return matrices.multiply_matrices(left, right)


def _build_transpose(x: Tensor) -> Tensor:
    if x.ids.ndim > 3:
        raise ArgumentError(f"t takes a matrix, but has {shapes.describe_shape(x.shape[1:])}")
    return matrices.transpose(x) if x.ids.ndim == 3 else x


def _build_rank(x: Tensor) -> Tensor:
    """Return the ranks from 1. Equal elements are ranked by their position."""
    x = read_vector("the argument of rank, order or sort", x)
    if not np.isnan(values := x.get_constants()).any():
        return x.graph.convert(values.argsort(kind="stable").argsort() + 1.0)
    i, j = np.tril_indices(length := x.shape[1], -1)
    precedes = x[:, j] <= x[:, i]
    counts = np.full((len(x), length, length), x.graph.convert(0.0).ids)
    counts[:, i, j], counts[:, j, i] = precedes.ids, (-precedes).ids
    return Tensor(x.graph, counts).sum() + (length - np.arange(length))


def _arrange_by_rank(keys: Tensor, values: Tensor) -> Tensor:
    ranks = _build_rank(keys)
    if not np.isnan(constants := ranks.get_constants()).any():
        return values.rearrange(np.take_along_axis, constants.argsort(), 1)
    has_rank = ranks[:, None, :].apply(Op.EQUAL, 1 + np.arange(ranks.shape[1])[:, None])
    return has_rank.apply(Op.MASKED_MULTIPLY, values[:, None, :]).sum()


def _build_order(x: Tensor) -> Tensor:
    return _arrange_by_rank(x, x.graph.convert(1.0 + np.arange(math.prod(x.shape[1:]))[None]))


def _build_repeats(x: Tensor, times: Tensor) -> Tensor:
    x, counts = flatten_values(x), shapes.get_fixed_integers("the second argument of rep", times)
    if len(counts) not in (1, x.shape[1]) or (counts < 0).any():
        raise ArgumentError("rep takes one count of at least 0, or one for each element")
    if counts.mean() * x.ids.size > MAX_VALUES:
        raise ArgumentError(f"rep gives more than the limit of {MAX_VALUES:,} values")
    if len(counts) == 1:
        return x.rearrange(np.tile, (1, counts[0]))
    return x.rearrange(np.repeat, counts, 1)


def _interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """Return the linear interpolant, which is constant outside the increasing `knots`."""
    shapes.check_shape("the first argument of interp.lin", x, ())
    knots = read_vector("the second argument of interp.lin", knots)
    values = read_vector("the third argument of interp.lin", values, knots.shape[1])
    if (np.diff(knots.get_constants()) < 0).any():
        raise ArgumentError("the second argument of interp.lin must be in increasing order")
    widths, zero = knots[:, 1:] - knots[:, :-1], x.graph.convert([0.0])
    slopes = (values[:, 1:] - values[:, :-1]) / select(widths > 0, widths, 1)
    segment = count_at_most(knots, x)
    start, height = (look_up(join_columns(v[:, 0], v), segment) for v in (knots, values))
    return height + look_up(join_columns(zero, slopes, zero), segment) * (x - start)


def count_at_most(vectors: Tensor, x: Tensor) -> Tensor:
    """Return the number of elements of the sorted `vectors` that are at most `x`."""
    if vectors.shape[1] <= 4 or (x.get_field("op") == Op.CONSTANT).all() and len(x) <= len(vectors):
        return (vectors <= x[:, None]).sum()
    limits, points = vectors.get_constants(), x.get_constants()
    if len(limits) == 1 and not np.isnan(limits.sum() + points.sum()):
        return x.graph.convert(np.searchsorted(limits[0], points, side="right"))
    return x.graph.reduce(Op.TABLE, vectors).apply(Op.SEARCH, x)


def build_interval_index(x: Tensor, cutpoints: Tensor) -> Tensor:
    """Return dinterval's value, the number of `cutpoints` below `x`."""
    shapes.check_shape("the first argument of dinterval", x, ())
    return (read_vector("the second argument of dinterval", cutpoints) < x[:, None]).sum()


def build_rounded(x: Tensor, digits: Tensor) -> Tensor:
    """Return dround's value, `x` rounded to `digits` decimals, with ties to even."""
    for position, argument in (("first", x), ("second", digits)):
        shapes.check_shape(f"the {position} argument of dround", argument, ())
    scale = x.graph.convert(10.0) ** digits
    rounded = (x * scale + 0.5).apply(Op.FLOOR)
    is_odd = rounded - 2 * (rounded * 0.5).apply(Op.FLOOR)
    return (rounded - is_odd * (rounded - x * scale).apply(Op.EQUAL, 0.5)) / scale


def _bind_matrix_function(name: str, function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(shapes.read_square_matrix(f"the argument of {name}", x))


ARRAY_FUNCTIONS: dict[str, tuple[int | None, Callable[..., Tensor]]] = {
    "c": (None, join_columns),
    "sum": (None, lambda *args: join_columns(*args).sum()),
    "prod": (None, lambda *args: reduce_pairwise(operator.mul, join_columns(*args))),
    "max": (None, lambda *args: reduce_pairwise(build_maximum, join_columns(*args))),
    "min": (None, lambda *args: reduce_pairwise(build_minimum, join_columns(*args))),
    "mean": (1, _build_mean),
    "sd": (1, _build_sd),
    "inprod": (2, _build_inner_product),
    "%*%": (2, _build_matrix_product),
    "t": (1, _build_transpose),
    "length": (1, lambda x: x.graph.convert([math.prod(x.shape[1:])])),
    "dim": (1, lambda x: x.graph.convert([x.shape[1:] or (1,)])),
    "rep": (2, _build_repeats),
    "rank": (1, _build_rank),
    "order": (1, _build_order),
    "sort": (1, lambda x: _arrange_by_rank(x, flatten_values(x))),
    "interp.lin": (3, _interpolate),
    "dinterval": (2, build_interval_index),
    "dround": (2, build_rounded),
    "inverse": (1, _bind_matrix_function("inverse", matrices.build_inverse)),
    "mexp": (1, _bind_matrix_function("mexp", matrices.build_exponential)),
    "logdet": (1, _bind_matrix_function("logdet", matrices.build_log_determinant)),
}
"""The argument count, or None for any, and the builder of each function."""
