"""A fit's engine nodes, rebuilt from its named draws."""

import numpy as np

from bridge.arrays import DrawsByNode
from bridge.errors import InputError
from bridge.models.model import DISCRETE_NODES, Model
from bridge.models.parameters import derive_parameters
from bridge.posterior.draws import Draws

# With the design, these determine the distribution of every outcome.
_CASE_NODES = ("beta", "sigma", "rho", "dispersion", "sigma_ratio", *DISCRETE_NODES)
_PLOT_DRAW_COUNT = 1000


def has_unstored_coefficients(model: Model) -> bool:
    """Return whether a gradual onset carries a phase with no outcome into one that has some."""
    if model.space is None:
        return False
    rows = model.design_matrix.observed_rows
    is_stored = model.design_matrix.is_estimable[model.study.case[rows]]
    return bool((model.space.values.any(axis=0)[rows] & ~is_stored).any())


def rebuild_nodes(model: Model, draws: Draws, max_count: int = _PLOT_DRAW_COUNT) -> DrawsByNode:
    """Return the nodes that the outcomes depend on, thinned to about `max_count` draws in all.

    A coefficient that its case has no observation of is not stored, and is 0 here.
    """
    shapes, rng = model.node_shapes, np.random.default_rng(0)
    # A node's element passes through `derive_parameters` unchanged, so its value identifies it.
    probes = {node: rng.uniform(0.1, 0.9, (*shape, 1, 1)) for node, shape in shapes.items()}
    derived = reversed(derive_parameters(model, probes).items())
    names = {value.item(): name for name, value in derived if name in draws}
    step = min(max(draws.chain_count * draws.draw_count // max_count, 1), draws.draw_count)
    sampling_shape, nodes = draws.values[0, :, ::step].shape, {}
    for node in filter(shapes.__contains__, _CASE_NODES):
        is_required = model.design_matrix.is_estimable.ravel() if node == "beta" else True
        sources = [names.get(value) for value in probes[node].ravel().tolist()]
        if (is_required & np.array([name is None for name in sources])).any():
            raise InputError(
                f"The draws lack {node} for the study and the model that are stored with them. "
                "Fit the study again."
            )
        rows = np.zeros((len(sources), *sampling_shape))
        for row, name in zip(rows, sources, strict=True):
            row[:] = 0 if name is None else draws[name][:, ::step]
        nodes[node] = rows.reshape(*shapes[node], *sampling_shape)
    return nodes
