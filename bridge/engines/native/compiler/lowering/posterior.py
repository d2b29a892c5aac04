"""Divide a model's unknowns into those that need MCMC and those that are simulated forward."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.engines.native.compiler.execution.program import evaluate_nodes
from bridge.engines.native.compiler.ir.graph import CycleError, Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library.shapes import join_columns
from bridge.engines.native.compiler.lowering.statements import (
    MAX_LIMIT,
    LoweredModel,
    StochasticBlock,
    align_rows,
    build_interval_guard,
    get_finite_sides,
)
from bridge.engines.native.compiler.target import Target, Unknowns


@dataclass(frozen=True, eq=False)
class _Simulator:
    """Draws of a block's inputs given their parents, and the log probability of its censoring."""

    draws: Tensor
    log_probability: Tensor


@dataclass(frozen=True, eq=False)
class Posterior:
    """The target of MCMC, and the draws of the other unknowns given its state.

    Attributes
    ----------
    term_lines
        The line of each of `target.terms`, and then of each unknown's guard.
    """

    model: LoweredModel
    target: Target
    term_lines: IntArray
    simulated_inputs: Tensor
    simulated_draws: Tensor

    def build_output(self, nodes: Tensor) -> Tensor:
        """Return `nodes` of the model as functions of the target's unknowns and random variates."""
        nodes = self.model.resolve(nodes)
        return nodes.graph.substitute(nodes, self.simulated_inputs, self.simulated_draws)

    def sum_simulated_nodes(self, nodes: Tensor) -> tuple[IntArray, Tensor]:
        """Return the line and the sum of each block's simulated unknowns that `nodes` read."""
        graph, blocks = self.model.graph, self.model.blocks
        links = self.simulated_inputs, self.simulated_draws
        is_read = graph.find_ancestors(self.model.resolve(nodes), links)
        is_simulated = np.zeros(len(is_read), bool)
        is_simulated[self.simulated_inputs.ids] = True
        parts = {b: b.inputs[is_read[b.inputs.ids] & is_simulated[b.inputs.ids]] for b in blocks}
        parts = {
            block: inputs.apply(Op.ABS).sum() for block, inputs in parts.items() if len(inputs)
        }
        return np.array([block.relation.line for block in parts]), graph.concatenate(parts.values())

    def build_deviance(self) -> Tensor:
        terms = (block.log_density for block in self.model.blocks if block.is_observed)
        return -2 * self.model.graph.concatenate(terms).sum()

    def find_impossible_line(self, state: FloatArray) -> int:
        """Return the line of the first term that is not finite at `state` of the unknowns."""
        unknowns = self.target.unknowns
        terms = self.model.graph.concatenate([self.target.terms, unknowns.guards])
        values = evaluate_nodes(terms, unknowns.inputs, state)
        return int(self.term_lines[np.argmin(np.isfinite(values))])

    def complete_start(self, start: Mapping[str, FloatArray]) -> FloatArray:
        """Return the target's unknowns at `start`, with a typical value for each that it lacks."""
        model, graph = self.model, self.model.graph
        blocks = [block for block in model.blocks if block.inputs.ids.size]
        inputs = graph.concatenate(block.inputs for block in blocks)
        values = graph.concatenate(_build_start(model, block, start) for block in blocks)
        values, roots = model.resolve(values), self.target.unknowns.inputs
        while True:
            try:
                nodes = graph.substitute(roots, inputs, values)
                break
            except CycleError as error:
                node = Tensor(graph, np.array(error.args[0]))
                inner = np.clip(0.5, node.get_field("lower"), node.get_field("upper"))
                values = graph.where(
                    inputs.ids == node.ids,
                    np.where(node.get_field("is_integer"), np.floor(inner), inner),
                    values,
                )
        constants = nodes.get_constants()
        return evaluate_nodes(nodes) if np.isnan(constants).any() else constants


def _build_start(
    model: LoweredModel, block: StochasticBlock, start: Mapping[str, FloatArray]
) -> Tensor:
    graph, name, shape = model.graph, block.relation.target.name, block.value.shape
    given = np.ravel(start.get(name, math.nan))
    is_usable = given.size == model.elements.arrays[name].size
    given = given[block.indices] if is_usable else np.full(shape, math.nan)
    value = graph.convert(given)
    if np.isnan(given).any():
        value = graph.where(np.isnan(given), _build_inner_value(block), value)
    if block.is_observed:
        return value[block.value.get_field("op") == Op.INPUT]
    return block.density.invert_coordinates(value) if block.coordinates else value


def _build_inner_value(block: StochasticBlock) -> Tensor:
    """Return the centre if it is within the bounds, or else a value a little inside them."""
    centre = align_rows(block.density.build_centre(), block.value.shape)
    if not any(side is not None for side in get_finite_sides(block.restriction)):
        return centre
    lower, upper = block.get_bounds()
    if block.density.is_discrete:
        return centre.clip(-(-lower).apply(Op.FLOOR), upper.apply(Op.FLOOR))
    margin = ((upper - lower) / 4).clip(0.0, 0.1)
    return centre.clip(lower + margin, upper - margin)


def _build_simulator(block: StochasticBlock) -> _Simulator | None:
    draws = block.density.sample(len(block.value), *get_finite_sides(block.restriction))
    if draws is None or (log_probability := block.build_log_probability()) is None:
        return None
    draws = block.density.invert_coordinates(draws) if block.coordinates else draws
    return _Simulator(draws.rearrange(np.reshape, block.inputs.shape), log_probability)


def _list_observed_terms(block: StochasticBlock) -> list[Tensor]:
    guards = build_interval_guard(block.value, block.get_bounds())
    return [block.log_density, guards, *block.parameter_guards]


def _find_sampled_rows(
    model: LoweredModel, simulators: Mapping[StochasticBlock, _Simulator]
) -> dict[StochasticBlock, BoolArray]:
    """Return a mask per unobserved block of the rows that cannot be simulated forward."""
    graph, latent = model.graph, [block for block in model.blocks if not block.is_observed]
    roots = [each for b in model.blocks if b.is_observed for each in _list_observed_terms(b)]
    roots += [block.inputs for block in latent if block not in simulators]
    roots += [simulator.log_probability for simulator in simulators.values()]
    roots += [new for old, new in model.identities if (old.get_field("op") == Op.INPUT).all()]
    parents = []
    for block in latent:
        columns = [block.log_density, block.inputs, *block.get_bounds(), *block.parameter_guards]
        table = graph.reduce(Op.TABLE, join_columns(*columns))
        parents.append(align_rows(table, block.inputs.shape))
    inputs, root_nodes = graph.concatenate(b.inputs for b in latent), graph.concatenate(roots)
    nodes = model.resolve(graph.concatenate([*parents, root_nodes]))
    root_nodes = graph.concatenate([nodes[len(inputs) :], *model.determined])
    is_informed = graph.find_ancestors(root_nodes, (inputs, nodes[: len(inputs)]))
    return {block: is_informed[block.inputs.ids].any(axis=1) for block in latent}


def _describe_unknowns(block: StochasticBlock, rows: BoolArray | None) -> Tensor:
    """Return columns of input, lower, upper, location and scale for the unknowns in `rows`."""
    graph, inputs = block.value.graph, block.inputs
    pair = block.density.get_location_scale() or (graph.convert([0.0]), graph.convert([1.0]))
    if block.coordinates:
        limits = [inputs.get_field(side) for side in ("lower", "upper")]
        priors = (align_rows(each, inputs.shape) for each in pair)
        return graph.stack([inputs, *limits, *priors])[rows].rearrange(np.reshape, (-1, 5))
    location, scale = (align_rows(each, block.value.shape) for each in pair)
    table = graph.stack([block.value, *block.get_bounds(), location, scale])
    table = table[block.value.get_field("op") == Op.INPUT if rows is None else rows]
    return table.rearrange(np.reshape, (-1, 5))


def build_posterior(model: LoweredModel) -> Posterior:
    simulators = {}
    for block in model.blocks:
        with model.locate_errors(block.relation):
            if not block.is_observed and (simulator := _build_simulator(block)):
                simulators[block] = simulator
    try:
        return _assemble_posterior(model, simulators)
    except CycleError:  # Nodes on a directed cycle have no order in which to be simulated.
        return _assemble_posterior(model, {})


def _assemble_posterior(
    model: LoweredModel, simulators: Mapping[StochasticBlock, _Simulator]
) -> Posterior:
    graph, sampled_rows = model.graph, _find_sampled_rows(model, simulators)
    terms, tables, simulated, draws, term_lines, unknown_blocks = [], [], [], [], [], []
    for index, block in enumerate(model.blocks):
        rows = sampled_rows.get(block)
        if rows is None:
            block_terms = _list_observed_terms(block)
        else:
            block_terms = [block.log_density[rows]]
            is_constrained = rows | block.is_censored
            for guard in block.parameter_guards if is_constrained.any() else []:
                block_terms.append(guard if len(guard) == 1 else guard[is_constrained])
            if not rows.all():
                block_terms.append(simulators[block].log_probability[~rows])
                simulated.append(block.inputs[~rows])
                draws.append(simulators[block].draws[~rows])
        terms.append(graph.concatenate(block_terms))
        term_lines.append(np.full(len(terms[-1]), block.relation.line))
        if block.inputs.ids.size and (rows is None or rows.any()):
            tables.append(_describe_unknowns(block, rows))
            unknown_blocks.append(np.full(len(tables[-1]), index))
    table = graph.concatenate(tables).rearrange(np.reshape, (-1, 5))
    inputs, table = table[:, 0], model.resolve(table)
    guards = build_interval_guard(table[:, 0], (table[:, 1], table[:, 2]))
    block_indices = np.concatenate([np.empty(0, np.int64), *unknown_blocks])
    lines = np.array([block.relation.line for block in model.blocks], np.int64)[block_indices]
    is_free = inputs.ids == table.ids[:, 0]
    lower, upper = (
        graph.where(sign * side.get_constants() > MAX_LIMIT, sign * math.inf, side)
        for sign, side in ((-1, table[:, 1]), (1, table[:, 2]))
    )
    is_term = ~is_free | (lower.ids != table.ids[:, 1]) | (upper.ids != table.ids[:, 2])
    all_terms = graph.concatenate([model.resolve(graph.concatenate(terms)), guards[is_term]])
    is_kept = all_terms.get_constants() != 0
    all_lines = np.concatenate([*term_lines, lines[is_term]])[is_kept]
    groups, names = _label_groups(model, inputs, block_indices)
    unknowns = Unknowns(inputs, lower, upper, guards, table[:, 3], table[:, 4], groups)
    target = Target(unknowns[is_free], all_terms[is_kept], names)
    old, new = graph.concatenate(simulated), model.resolve(graph.concatenate(draws))
    graph.substitute(new, old, new)  # Raises CycleError now, and not when a monitor is built.
    return Posterior(model, target, np.concatenate([all_lines, lines[is_free]]), old, new)


def _label_groups(
    model: LoweredModel, inputs: Tensor, block_indices: IntArray
) -> tuple[IntArray, tuple[str, ...]]:
    """Group the unknowns by array, by distribution and by which of their limits are finite."""
    keys = [(b.relation.target.name, b.relation.distribution.name) for b in model.blocks]
    codes = np.array([keys.index(key) for key in keys], np.int64)[block_indices]
    kinds = 2 * np.isfinite(inputs.get_field("lower")) + np.isfinite(inputs.get_field("upper"))
    labels, groups = np.unique(4 * codes + kinds, return_inverse=True)
    return groups, tuple(keys[label // 4][0] for label in labels)
