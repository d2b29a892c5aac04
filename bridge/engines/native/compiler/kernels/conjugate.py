"""Exact draws from conditionals that the graph shows to be gamma, beta or jointly normal."""

import math

import numpy as np

from bridge.arrays import IntArray
from bridge.bugs.analysis.evaluate import enumerate_repeats
from bridge.engines.native.compiler.ir.derivatives import build_gradient, collect_linear_terms
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.target import Target

_POLYNOMIAL_OPS = [*range(Op.INPUT, Op.SQRT), Op.SUM, Op.SELECT, Op.LOOKUP, Op.TABLE]
_MIN_PRECISION = 1e-30  # A bounded flat prior has the precision 0 where no datum reads it.
_MIN_BUDGET, _BUDGET_PER_NODE = 1_000_000, 8


def draw_gamma_or_beta(target: Target) -> tuple[str, Tensor] | None:
    """Return the family and the draws, if the unknowns are independent and of one of them."""
    graph, x = target.graph, target.unknowns.inputs
    upper = target.unknowns.upper.get_constants()
    is_gamma, is_beta = (upper == math.inf).all(), (upper == 1).all()
    if (target.unknowns.lower.get_constants() != 0).any() or not (is_gamma or is_beta):
        return None
    _, atoms, coefficients = collect_linear_terms(target.terms.sum(), x)
    statistics = graph.concatenate([x.log(), x if is_gamma else (1 - x).log()])
    if ((positions := statistics.find_positions(atoms)) < 0).any():
        return None
    totals = graph.sum_groups(coefficients, positions, len(statistics))
    first = graph.create_distinct(Op.GAMMA, x.shape, totals[: len(x)] + 1)
    if is_gamma:
        return "gamma", first / -totals[len(x) :]
    second = graph.create_distinct(Op.GAMMA, x.shape, totals[len(x) :] + 1)
    return "beta", (first / (first + second)).clip(-math.inf, 1 - 2**-53)


def draw_normal(target: Target) -> Tensor | None:
    """Return draws if the unknowns are jointly normal, or independent truncated normals."""
    graph, unknowns, x = target.graph, target.unknowns, target.unknowns.inputs
    total, budget = target.terms.sum(), max(_MIN_BUDGET, _BUDGET_PER_NODE * target.node_count)
    cone = Tensor(graph, np.flatnonzero(graph.find_ancestors(total)))
    if not np.isin(cone[cone.reads(x)].get_field("op"), _POLYNOMIAL_OPS).all():
        return None
    gradient = build_gradient(total, x)
    if graph.list_dependencies(gradient, x, budget) is None:
        return None
    rows, atoms, coefficients = collect_linear_terms(gradient, x)
    columns = x.find_positions(atoms)
    if (columns < 0).any() or (rows == columns).sum() < len(x):
        return None
    shift, diagonal = graph.substitute(gradient, x, 0.0), -coefficients[rows == columns]
    limits = graph.concatenate([unknowns.lower, unknowns.upper])
    if np.isinf(limits.get_constants()).all():
        is_upper = rows < columns
        entries = -coefficients[is_upper]
        return _solve_sparse(diagonal, rows[is_upper], columns[is_upper], entries, shift, budget)
    if len(rows) > len(x) or limits.reads(x).any():
        return None
    variance = 1 / diagonal.clip(_MIN_PRECISION, math.inf)
    mean, sd = shift * variance, variance.apply(Op.SQRT)
    lower, upper = (unknowns.lower - mean) / sd, (unknowns.upper - mean) / sd
    score = graph.create_distinct(Op.TRUNCATED_NORMAL, x.shape, lower, upper)
    return (mean + sd * score).clip(unknowns.lower, unknowns.upper)


def _choose_pivots(rows: IntArray, columns: IntArray, is_pending: np.ndarray) -> np.ndarray:
    """Return a mask of the pending variables whose degree is below all their neighbours'."""
    count = len(is_pending)
    degrees = np.bincount(np.concatenate([rows, columns]), minlength=count)
    # Scattered tie-breaks take a constant share of a chain in each round.
    keys = degrees + np.arange(count) * 0.6180339887498949 % 1
    is_pivot = is_pending.copy()
    is_pivot[np.where(keys[rows] > keys[columns], rows, columns)] = False
    return is_pivot


def _solve_sparse(
    diagonal: Tensor, rows: IntArray, columns: IntArray, entries: Tensor, shift: Tensor, budget: int
) -> Tensor | None:
    """Draw from N(Q^-1 shift, Q^-1) by sparse elimination; None if its fill exceeds `budget`.

    Q has `diagonal`, and `entries` at (`rows`, `columns`) above it.
    """
    graph, count = diagonal.graph, len(diagonal)
    is_pending, rounds = np.ones(count, bool), []
    while is_pending.any():
        is_pivot = _choose_pivots(rows, columns, is_pending)
        pivots, is_touched = np.flatnonzero(is_pivot), is_pivot[rows] | is_pivot[columns]
        owners = np.where(is_pivot[rows], rows, columns)[is_touched]
        others = np.where(is_pivot[rows], columns, rows)[is_touched]
        order = np.lexsort((others, owners))
        owners, others, couplings = owners[order], others[order], entries[is_touched][order]
        later_counts = np.searchsorted(owners, owners, "right") - np.arange(len(owners)) - 1
        if (budget := budget - int(later_counts.sum()) - count // 100) < 0:
            return None
        # Rounding can make a pivot of a nearly singular Q negative.
        variance = 1 / diagonal[pivots].apply(Op.ABS)
        positions = np.searchsorted(pivots, owners)
        multipliers = couplings * variance[positions]
        noise = variance.apply(Op.SQRT) * graph.create_distinct(Op.NORMAL, pivots.shape)
        rounds.append((pivots, shift[pivots] * variance + noise, positions, others, multipliers))
        diagonal = _subtract_at(diagonal, others, multipliers * couplings)
        shift = _subtract_at(shift, others, multipliers * shift[owners])
        first, offsets = enumerate_repeats(later_counts)
        second = first + offsets + 1
        keys = np.concatenate(
            [(rows * count + columns)[~is_touched], others[first] * count + others[second]]
        )
        terms = graph.concatenate([entries[~is_touched], -(multipliers[first] * couplings[second])])
        keys, groups = np.unique(keys, return_inverse=True)
        (rows, columns), entries = divmod(keys, count), graph.sum_groups(terms, groups, len(keys))
        is_pending &= ~is_pivot
    draws = Tensor(graph, np.zeros(count, np.int64))
    for pivots, unconditional, positions, others, multipliers in reversed(rounds):
        draws.ids[pivots] = _subtract_at(unconditional, positions, multipliers * draws[others]).ids
    return draws


def _subtract_at(vector: Tensor, positions: IntArray, terms: Tensor) -> Tensor:
    changed, groups = np.unique(positions, return_inverse=True)
    ids = vector.ids.copy()
    ids[changed] = (vector[changed] - vector.graph.sum_groups(terms, groups, len(changed))).ids
    return Tensor(vector.graph, ids)
