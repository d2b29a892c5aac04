"""Evaluate the log density of observed nodes, or replicate them, at each stored draw."""

import math
from collections.abc import Mapping

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.bugs.analysis.graph import ModelGraph
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.kernels.runner import ChainRunner, build_evaluation
from bridge.engines.native.compiler.lowering.statements import (
    LoweredModel,
    StochasticBlock,
    get_finite_sides,
    lower_model,
)
from bridge.errors import InputError
from bridge.formatting import format_list

type StoredArrays = Mapping[str, tuple[IntArray, FloatArray]]
"""By array: the flat indices of its stored elements, and their draws, (elements, chains, draws)."""


@np.errstate(all="ignore")
def evaluate_observed_node(
    source: ModelGraph, stored: StoredArrays, name: str, indices: IntArray, replicates: bool
) -> FloatArray:
    """Return a value for each of the flat `indices` of `name`, shape (chains, draws, indices).

    It is a new draw if `replicates`, or NaN where the distribution has no sampler. Otherwise it is
    the log density given the node's parents, which a multivariate node has at its lowest index, or
    the log probability of an unobserved node's censoring.
    """
    model = lower_model(source)
    graph = model.graph
    ids = graph.convert(np.full(source.values[name].size, math.nan)).ids
    for block in (block for block in model.blocks if _get_name(block) == name):
        if replicates:
            positions = block.indices
            nodes = block.density.sample(len(block.value), *get_finite_sides(block.truncation))
        else:
            positions = block.indices.reshape(len(block.indices), -1).min(axis=1)
            nodes = block.log_density.sum() if block.is_observed else block.build_log_probability()
        if nodes is not None:
            ids[positions] = nodes.ids
        elif not replicates and np.isin(positions, indices).any():
            raise InputError(f"The probability of the censored values of {name} has no formula.")
    outputs, inputs = _bind_stored_elements(model, Tensor(graph, ids[indices]), stored)
    kernel, cells = build_evaluation(outputs)
    state = np.concatenate([values for _, values in stored.values()]).transpose(1, 2, 0)
    return ChainRunner(graph, 0, 1).replay(
        [kernel], inputs.get_addresses(), state, cells.get_addresses()
    )


def _bind_stored_elements(
    model: LoweredModel, outputs: Tensor, stored: StoredArrays
) -> tuple[Tensor, Tensor]:
    """Return `outputs` as functions of a new input for each stored element, and those inputs."""
    graph = model.graph
    elements = graph.concatenate(model.elements.get_elements(n, i) for n, (i, _) in stored.items())
    inputs = graph.create_inputs(elements.shape)
    old, new = [model.resolve(elements)], [inputs]
    # An identity can bypass a simplex's or a matrix's elements, and read its coordinates.
    for block in (block for block in model.blocks if block.coordinates):
        if (positions := elements.find_positions(block.value)).min() >= 0:
            old.append(block.inputs)
            new.append(block.density.invert_coordinates(inputs[positions]))
    replaced, replacements = graph.concatenate(old), graph.concatenate(new)
    is_variable = np.isnan(replaced.get_constants())
    outputs = graph.substitute(
        model.resolve(outputs), replaced[is_variable], replacements[is_variable]
    )
    if names := {_get_name(b) for b in model.blocks if _reads_block(outputs, b)}:
        raise InputError(
            f"The draws lack {format_list(sorted(names))}. Run again and monitor them."
        )
    return outputs, inputs


def _get_name(block: StochasticBlock) -> str:
    return block.relation.target.name


def _reads_block(outputs: Tensor, block: StochasticBlock) -> bool:
    return bool(block.inputs.ids.size and outputs.reads(block.inputs.ravel()).any())
