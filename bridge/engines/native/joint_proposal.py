"""An independence proposal for all scalars and discrete nodes of one case of an averaged model.

A cell is one combination of the discrete nodes. The proposal samples a cell, and then the scalars'
coordinates from a multivariate t whose mean depends on the cell. It is fitted by adaptive
importance sampling (Cappé et al., 2008). A poor fit costs time and never correctness.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compilation import jit_inline
from bridge.engines.native.variates import RngState, sample_normal, sample_uniform

_DEGREES_OF_FREEDOM = 6
_TABLE_SIZE = 2048
# In effective draws: the weights of a zero effect of each choice on the mean, of independence
# between the discrete nodes, and of `_DEFAULT_VARIANCE`.
_RIDGE_WEIGHT, _INDEPENDENCE_WEIGHT, _VARIANCE_WEIGHT = 4.0, 100.0, 1.0
_DEFAULT_VARIANCE = 0.1


class JointProposal(NamedTuple):
    """A proposal distribution.

    Attributes
    ----------
    table
        Cell indices, each repeated in proportion to its probability and at least once.
    choices, log_probabilities, means
        For each cell: the discrete nodes, its unnormalised log probability, and the t's mean.
    cholesky
        The lower triangular factor of the t's scale matrix.
    """

    table: IntArray
    choices: IntArray
    log_probabilities: FloatArray
    means: FloatArray
    cholesky: FloatArray


EMPTY_PROPOSAL = JointProposal(
    np.zeros(0, np.int64), np.zeros((0, 0), np.int64), np.zeros(0), *np.zeros((2, 0, 0))
)


@lru_cache(maxsize=16)
def _build_cell_design(choice_counts: tuple[int, ...]) -> tuple[IntArray, FloatArray]:
    """Return each cell's choices, in C order, and an indicator column for each choice."""
    choices = np.array(list(np.ndindex(choice_counts)), np.int64)
    blocks = [np.eye(count)[column] for count, column in zip(choice_counts, choices.T, strict=True)]
    return choices, np.hstack(blocks)


def fit_joint_proposal(
    choice_counts: tuple[int, ...], cells: IntArray, xs: FloatArray, weights: FloatArray
) -> JointProposal:
    """Fit the draws `cells` and `xs`, (draws, coordinates), whose `weights` sum to their ESS."""
    choices, design = _build_cell_design(choice_counts)
    cell_count, ess = len(choices), weights.sum()
    cell_weights = np.bincount(cells, weights, cell_count)
    mean = weights @ xs / ess
    sums = np.array([np.bincount(cells, weights * x, cell_count) for x in (xs - mean).T]).T
    gram = (design.T * cell_weights) @ design + _RIDGE_WEIGHT * np.eye(design.shape[1])
    means = mean + design @ np.linalg.solve(gram, design.T @ sums)
    residuals = xs - means[cells]
    scatter = (residuals.T * weights) @ residuals
    scatter += _VARIANCE_WEIGHT * _DEFAULT_VARIANCE * np.eye(len(mean))
    cholesky = np.linalg.cholesky(scatter / (ess + _VARIANCE_WEIGHT))

    independent = np.exp(design @ np.log(cell_weights @ design + 1))
    masses = cell_weights + _INDEPENDENCE_WEIGHT * independent / independent.sum()
    counts = (_TABLE_SIZE * masses / masses.sum()).astype(np.int64) + 1
    table = np.repeat(np.arange(cell_count), counts)
    return JointProposal(table, choices, np.log(counts), means, np.ascontiguousarray(cholesky))


@jit_inline
def _compute_log_density(proposal: JointProposal, cell: int, squared_distance: float) -> float:
    exponent = (_DEGREES_OF_FREEDOM + len(proposal.cholesky)) / 2
    log_kernel = math.log(1 + squared_distance / _DEGREES_OF_FREEDOM)
    return proposal.log_probabilities[cell] - exponent * log_kernel


@jit_inline
def sample_proposal(proposal: JointProposal, x: FloatArray, rng: RngState) -> tuple[int, float]:
    """Write a draw's coordinates to `x`, and return its cell and unnormalised log density."""
    cell = proposal.table[np.uint64(len(proposal.table) * sample_uniform(rng))]
    product, squared_distance = 1.0, 0.0
    for _ in range(_DEGREES_OF_FREEDOM // 2):
        product *= sample_uniform(rng)
    scale = math.sqrt(_DEGREES_OF_FREEDOM / (-2 * math.log(product)))
    for i in range(len(x)):
        x[i] = proposal.means[cell, i]
    for j in range(len(x)):
        deviate = scale * sample_normal(rng)
        squared_distance += deviate * deviate
        for i in range(j, len(x)):
            x[i] += proposal.cholesky[i, j] * deviate
    return cell, _compute_log_density(proposal, cell, squared_distance)


@jit_inline
def evaluate_proposal(
    proposal: JointProposal, cell: int, x: FloatArray, deviates: FloatArray
) -> float:
    """Return the unnormalised log density of `cell` and `x`. `deviates` is overwritten."""
    squared_distance = 0.0
    for i in range(len(x)):
        residual = x[i] - proposal.means[cell, i]
        for j in range(i):
            residual -= proposal.cholesky[i, j] * deviates[j]
        deviates[i] = residual / proposal.cholesky[i, i]
        squared_distance += deviates[i] * deviates[i]
    return _compute_log_density(proposal, cell, squared_distance)
