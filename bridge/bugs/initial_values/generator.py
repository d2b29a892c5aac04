"""Generating initial values that are complete, within their bounds, and randomly jittered."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np
from numpy.random import Generator

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.bugs.analysis import support
from bridge.bugs.analysis.cycles import find_cycles_among_unknowns
from bridge.bugs.analysis.evaluate import NodeValues, RaggedArray, evaluate_vector
from bridge.bugs.analysis.graph import ExpandedStatement, ModelGraph, propagate_values
from bridge.bugs.analysis.support import clamp_to_support, compute_support, evaluate_per_element
from bridge.bugs.distributions import Distribution, get_distribution
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import find_reachable

# The jitter's scale, and the factor by which the distance from 0 shrinks, in the order tried.
_JITTER_STEPS = ((1, 1), (0.1, 1), (0.01, 1), (0, 1))
_SHRINKAGE_STEPS = ((1, 0.3), (0.1, 0.05), (0.001, 0.001))
_MAX_CYCLE_UPDATES = 300
# A search for latent values ends after so many rounds, or node visits, without progress.
_MAX_STALLED_ROUND_COUNT, _MAX_STALLED_VISIT_COUNT = 200, 5_000_000
_MAX_FAILED_SEARCH_COUNT = 2

type Point = dict[str, FloatArray]


def is_movable(distribution: Distribution) -> bool:
    """Return whether each element can take a continuous step independently of the others."""
    return not distribution.discrete and bool(distribution.centre) and distribution.spread != "0"


def find_unknown_limits(statement: ExpandedStatement, values: NodeValues) -> BoolArray:
    """Return which elements of `statement` have a bound that `values` do not determine."""
    mask = np.zeros(len(statement.iteration_index), bool)
    for limit in (limit for bound in statement.relation.bounds for limit in bound.children):
        mask |= np.isnan(evaluate_per_element(limit, statement, values))
    return mask


def _get_outer_counters(statement: ExpandedStatement) -> FloatArray:
    """Return the outermost loop's counter for each element of `statement`."""
    counters = statement.iterations.counters[statement.relation.loops[0].counter]
    return counters[statement.iteration_index]


@dataclass(frozen=True, eq=False)
class InitialValueGenerator:
    graph: ModelGraph
    _bases: dict[Hashable, Point] = field(default_factory=dict, init=False)
    _failed_searches: list[NodeValues] = field(default_factory=list, init=False)

    def generate_candidates(
        self, inits: NodeValues, rng: Generator, keep_inits: bool
    ) -> Iterator[NodeValues]:
        """Yield feasible starts near `inits`, which are themselves jittered unless `keep_inits`."""
        get_base = cache(partial(self._get_base, inits, rng))
        has_binary = any(s.relation.distribution.name == "dbern" for s in self.unknown_statements)
        fixed, has_candidate = inits if keep_inits else {}, False
        for steps in (_JITTER_STEPS, _SHRINKAGE_STEPS):
            # Occupancy and survival data are possible only if their latent indicators are 1.
            for prefer_ones in (True, False)[: 1 + has_binary]:
                for scale, shrinkage in steps:
                    point = self._add_jitter(get_base(prefer_ones), fixed, rng, scale, shrinkage)
                    if support.is_feasible(self.graph, point):
                        has_candidate = True
                        yield self._select_unknowns(point)
            if keep_inits and steps is _JITTER_STEPS:
                yield inits
        if not has_candidate and len(self._failed_searches) < _MAX_FAILED_SEARCH_COUNT:
            point = self._add_jitter(get_base(True), fixed, rng, 1, 1)
            if support.is_feasible(self.graph, point := self._resample_latents(point, fixed, rng)):
                yield self._select_unknowns(point)
            else:
                self._failed_searches.append(inits)

    @np.errstate(all="ignore")
    def _resample_latents(self, point: Point, fixed: NodeValues, rng: Generator) -> Point:
        """Move the latent parents of each impossible observation at random until it is possible.

        A parent is matched to an observation by the value of the outermost loop's counter, as
        for the ``z[i]`` that ``step`` confines to the category of ``y[i]``.
        """
        graph, base, min_count, stalled_count = self.graph, point, math.inf, 0
        movable = [
            s for s, d in self.unknown_statements.items() if is_movable(d) and s.relation.loops
        ]
        limit = min(_MAX_STALLED_ROUND_COUNT, _MAX_STALLED_VISIT_COUNT / graph.variable_node_count)
        while stalled_count < limit:
            moved, count = self._select_unknowns(point), 0
            for child in (each for each in graph.statements if each.relation.loops):
                is_infeasible = support.find_infeasible_elements(child, graph, point)
                counters = _get_outer_counters(child)[is_infeasible]
                ancestors = find_reachable({child.name}, graph.model.parents)
                for parent in (each for each in movable if each.name in ancestors):
                    mask = np.isin(_get_outer_counters(parent), counters)
                    mask &= np.isnan(parent.read_values(graph.values))
                    mask &= np.isnan(parent.read_values(fixed)) if parent.name in fixed else True
                    # Cauchy steps reach both a narrow interval nearby and a distant one.
                    new = parent.read_values(base) + rng.standard_cauchy(len(mask))
                    new = clamp_to_support(new, *self.compute_limits(parent, point), False)
                    moved[parent.name].flat[parent.get_flat_indices(point)[mask]] = new[mask]
                    count += int(mask.sum())
            if not count:
                break
            stalled_count = 0 if count < min_count else stalled_count + 1
            point, min_count = self.complete_point(moved, rng), min(count, min_count)
        return point

    def create_trial_point(self) -> Point:
        """Return every node's value at an arbitrary but reproducible point."""
        rng = np.random.default_rng(0)
        return self._add_jitter(self._get_base({}, rng, True), {}, rng, 0.5, 1)

    @cached_property
    def unknown_statements(self) -> dict[ExpandedStatement, Distribution]:
        names = self.graph.unobserved_masks
        unknown = (s for s in self.graph.statements if s.relation.stochastic and s.name in names)
        return {s: distribution for s in unknown if (distribution := get_distribution(s.relation))}

    @cached_property
    def _cyclic_statements(self) -> list[ExpandedStatement]:
        cyclic = find_cycles_among_unknowns(self.graph)
        return [s for s, d in self.unknown_statements.items() if s in cyclic and not d.multivariate]

    @cached_property
    def _observed_bounds(self) -> Point:
        return support.compute_observed_lower_bounds(self.graph)

    def compute_limits(
        self, statement: ExpandedStatement, values: NodeValues
    ) -> tuple[FloatArray, FloatArray]:
        """Return each element's support, narrowed by the observations that it must exceed."""
        lower, upper = compute_support(statement, values)
        if (bounds := self._observed_bounds.get(statement.name)) is not None:
            lower = np.fmax(lower, bounds[statement.get_flat_indices(values)])
        return lower, upper

    def complete_point(self, inits: NodeValues, rng: Generator, prefer_ones: bool = True) -> Point:
        """Return `inits` with a central value for every other node whose parents have values."""
        point = {name: array.copy() for name, array in self.graph.values.items()}
        for name, array in inits.items():
            np.copyto(point[name], array, where=self.graph.unobserved_masks[name])

        def compute_centres(
            statement: ExpandedStatement, rows: IntArray, known: NodeValues
        ) -> RaggedArray:
            distribution, call = self.unknown_statements[statement], statement.relation.distribution
            subset = statement[rows]
            if call.name == "dcat":
                weights = evaluate_vector(call.args[0], subset.iterations, known)
                centres = _sample_categories(weights, len(rows), rng)[subset.iteration_index]
            else:
                prefer_zeros = call.name == "dbern" and not prefer_ones
                template = "a == 1" if prefer_zeros else distribution.centre or "0 / 0"
                centres = evaluate_per_element(expand_formula(template, *call.args), subset, known)
            centres = np.where(find_unknown_limits(subset, known), np.nan, centres)
            limits = self.compute_limits(subset, known)
            centres = clamp_to_support(centres, *limits, distribution.discrete)
            return RaggedArray(subset.iteration_index, centres)

        unknown = self.unknown_statements
        statements = [s for s in self.graph.statements if s in unknown or not s.relation.stochastic]
        propagate_values(statements, point, compute_centres)
        return point

    def _select_unknowns(self, point: NodeValues) -> Point:
        masks = self.graph.unobserved_masks
        return {name: np.where(mask, point[name], np.nan) for name, mask in masks.items()}

    def _get_base(self, inits: NodeValues, rng: Generator, prefer_ones: bool) -> Point:
        """Return `_create_base`, which all chains share unless it draws categories from `rng`."""
        if any(s.relation.distribution.name == "dcat" for s in self.unknown_statements):
            return self._create_base(inits, rng, prefer_ones)
        key = prefer_ones, *((name, array.tobytes()) for name, array in inits.items())
        if key not in self._bases:
            self._bases[key] = self._create_base(inits, rng, prefer_ones)
        return self._bases[key]

    def _create_base(self, inits: NodeValues, rng: Generator, prefer_ones: bool) -> Point:
        """Complete `inits`, and separate nodes that bound each other, which BUGS allows to tie."""
        point = self.complete_point(inits, rng, prefer_ones)
        statements, unchanged_count = self._cyclic_statements, 0
        for step in range(_MAX_CYCLE_UPDATES):
            if unchanged_count == len(statements):
                break
            statement = statements[step % len(statements)]
            old, limits = statement.read_values(point), compute_support(statement, point)
            is_discrete = self.unknown_statements[statement].discrete
            new = clamp_to_support(np.nan_to_num(old), *limits, is_discrete)
            new = np.where(np.isnan(statement.read_values(self.graph.values)), new, old)
            unchanged_count = unchanged_count + 1 if np.array_equal(new, old) else 0
            if not unchanged_count:
                point[statement.name].flat[statement.get_flat_indices(point)] = new
                point = self.complete_point(self._select_unknowns(point), rng)
        return point

    @np.errstate(all="ignore")
    def _add_jitter(
        self, base: NodeValues, fixed: NodeValues, rng: Generator, scale: float, shrinkage: float
    ) -> Point:
        """Return `base` shrunk, with uniform noise on the elements that `fixed` does not set."""

        def is_free(statement: ExpandedStatement) -> np.ndarray | bool:
            return np.isnan(statement.read_values(fixed)) if statement.name in fixed else True

        moved = self._select_unknowns(base)
        for statement, distribution in self.unknown_statements.items():
            if not is_movable(distribution):
                continue
            args, x = statement.relation.distribution.args, statement.read_values(base)
            lower, upper = self.compute_limits(statement, base)
            formula = expand_formula(distribution.spread, *args, x=statement.relation.target)
            spread = evaluate_per_element(formula, statement, base)
            # Overflow comes from values far from 0, or for a positive node far from 1.
            origin = clamp_to_support(np.where(lower == 0, 1.0, 0.0), lower, upper, False)
            x = x + (1 - shrinkage) * (origin - x)
            # Less than half the distance to a bound, which may be another node that also moves.
            max_step = np.fmin(np.fmax(1, abs(x) / 4), 0.49 * np.fmin(x - lower, upper - x))
            step = scale * np.fmin(spread, max_step) * is_free(statement)
            indices = statement.get_flat_indices(base)
            moved[statement.name].flat[indices] = x + step * rng.uniform(-1, 1, len(x))
        point, has_violation = self.complete_point(moved, rng), False
        for statement in self.unknown_statements:
            x, (lower, upper) = statement.read_values(point), self.compute_limits(statement, point)
            is_outside = ((x < lower) | (x > upper)) & is_free(statement)
            moved[statement.name].flat[statement.get_flat_indices(point)[is_outside]] = np.nan
            has_violation |= bool(is_outside.any())
        return self.complete_point(moved, rng) if has_violation else point


@np.errstate(all="ignore")
def _sample_categories(weights: RaggedArray, iteration_count: int, rng: Generator) -> FloatArray:
    """Sample one 1-based category per iteration, as the argmin of Exponential(1) / `weights`."""
    iteration_index, values = weights
    counts = np.bincount(iteration_index, minlength=iteration_count)
    if not counts.all():
        return np.full(iteration_count, np.nan)
    offsets = np.cumsum(counts) - counts
    order = np.lexsort((rng.exponential(size=len(values)) / np.maximum(values, 0), iteration_index))
    # The last term is NaN where a weight is unknown.
    return order[offsets] - offsets + 1 + 0 * np.bincount(iteration_index, values)
