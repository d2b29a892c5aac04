"""Bijections between an interval and the real line."""

import math

import numpy as np

from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op

MAX_LOG = 690.0  # The exponential of more overflows.
_MIN_DISTANCE = 1e-300


def _find_finite_sides(lower: Tensor, upper: Tensor) -> tuple[np.ndarray, np.ndarray]:
    return lower.get_constants() != -math.inf, upper.get_constants() != math.inf


def constrain_values(free: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Return the vector `free` mapped between its limits, and the log of that map's slope."""
    graph, (has_lower, has_upper) = free.graph, _find_finite_sides(lower, upper)
    values, log_slopes = free.ids.copy(), graph.convert(np.zeros(len(free))).ids
    for mask, limit, sign in (
        (has_lower & ~has_upper, lower, 1),
        (has_upper & ~has_lower, upper, -1),
    ):
        values[mask], log_slopes[mask] = (limit[mask] + sign * free[mask].exp()).ids, free.ids[mask]
    mask = has_lower & has_upper
    share, width = free[mask].apply(Op.ILOGIT), upper[mask] - lower[mask]
    values[mask] = (lower[mask] + width * share).ids
    log_slopes[mask] = (width.log() + share.log() + (1 - share).log()).ids
    return Tensor(graph, values), Tensor(graph, log_slopes)


def warp_values(free: Tensor, knots: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``knots + log(softplus(free))``, and the log of that map's slope.

    If the result is log x, then x is exponential in `free` below exp(`knots`) and linear above. So
    the normal upper tail of an SD that may be 0 stays normal, where a logarithm makes it steep.
    """
    logs = free.apply(Op.SOFTPLUS).log()
    return knots + logs, free.apply(Op.ILOGIT).log() - logs


def unwarp_values(values: Tensor, knots: Tensor) -> Tensor:
    """Invert `warp_values`."""
    softplus = (values - knots).clip(-MAX_LOG, MAX_LOG).exp()
    return softplus + (-(-softplus).apply(Op.EXPM1)).log()


def unconstrain_values(values: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Invert `constrain_values`. A value beyond a limit, as after a cut's update, is reflected."""
    graph, (has_lower, has_upper) = values.graph, _find_finite_sides(lower, upper)
    below, above = (
        graph.where(mask, distance.apply(Op.ABS).clip(_MIN_DISTANCE, math.inf), 1.0).log()
        for mask, distance in ((has_lower, values - lower), (has_upper, upper - values))
    )
    return graph.where(has_lower | has_upper, graph.where(has_lower, below - above, above), values)
