"""Compare the dependence between nodes in two sets of draws.

Each node gives two features: its rank among both sides' pooled draws, and that rank's distance
from the centre, which reveals non-monotone dependence such as a funnel. The correlations of all
pairs of features are screened on a subsample. The most discrepant are then tested on all draws,
with a Bonferroni limit over every screened pair.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

from bridge.arrays import FloatArray, IntArray
from bridge.compare.posterior_statistics import compute_mean_ess, compute_rounding_bound, compute_z

FALSE_ALARM_RATE = 0.002
MIN_NODE_ESS = 100
"""A node with a smaller bulk ESS on either side is not tested for dependence."""

_MAX_PAIR_COUNT = 3000**2
_MIN_WINDOW = 100
_MAX_CANDIDATE_COUNT = 100
_SCREENING_VALUE_COUNT = 500_000
_SCREENING_DRAW_RANGE = 256, 4096
_BLOCK_NODE_COUNT = 128
# Covers the second-order error of a correlation whose first-order error vanishes, as at -1 or 1.
_CORRELATION_TOLERANCE = 0.005


@dataclass(frozen=True)
class PairDifference:
    """Two nodes, by index, whose features' correlation differs beyond Monte Carlo error."""

    nodes: tuple[int, int]
    is_monotone: bool
    correlations: tuple[float, float]
    z: float
    limit: float


@dataclass(frozen=True, eq=False)
class NodeDraws:
    """One side's draws, shaped (chains, draws) per node, and each node's bulk ESS."""

    values: list[FloatArray]
    bulk_ess: FloatArray


def get_window_size(node_count: int) -> int:
    """Return how many following nodes each node is paired with."""
    return min(node_count - 1, max(_MIN_WINDOW, _MAX_PAIR_COUNT // node_count))


def find_pair_differences(a: NodeDraws, b: NodeDraws, digits: int) -> list[PairDifference]:
    """Return the pairs that differ, by ascending ``abs(z)``.

    Both sides are rounded to `digits` significant digits, since rounding weakens a correlation.
    """
    node_count = len(a.values)
    if node_count < 2:
        return []
    window = get_window_size(node_count)
    test_count = 4 * (node_count * window - window * (window + 1) // 2)
    differences = []
    for pair in _screen_feature_pairs(a, b, digits, window):
        nodes, feature_indices = np.divmod(pair, 2)
        samples = [np.stack([side.values[node].ravel() for node in nodes]) for side in (a, b)]
        features = _compute_features(samples[0], samples[1], digits)
        correlations, variances, sizes = np.transpose(
            [
                _estimate_correlation(values[[0, 1], feature_indices], side, nodes)
                for side, values in zip((a, b), features, strict=True)
            ]
        )
        # The larger variance serves both sides, since one may have missed a rare joint event.
        error = np.sqrt(variances.max() * np.sum(1 / sizes))
        difference = correlations[0] - correlations[1]
        z = float(compute_z(difference, np.array(_CORRELATION_TOLERANCE), error))
        limit = -stdtrit(max(sizes.min() / 5, 1), FALSE_ALARM_RATE / test_count / 2)
        if abs(z) > limit:
            details = tuple(nodes), not feature_indices.any(), tuple(correlations)
            differences.append(PairDifference(*details, z, limit))
    return sorted(differences, key=lambda difference: abs(difference.z))


def _compute_features(a: FloatArray, b: FloatArray, digits: int) -> list[FloatArray]:
    """Map draws shaped (nodes, draws) to each side's standardised (nodes, 2, draws) features."""
    pooled = np.hstack([a, b])
    unit = 2 * compute_rounding_bound(pooled, digits)
    rounded = np.where(unit > 0, np.round(pooled / unit) * unit, pooled)
    ranks = pd.DataFrame(rounded.T).rank().to_numpy().T - (pooled.shape[1] + 1) / 2
    sides = np.split(np.stack([ranks, abs(ranks)], axis=1), [a.shape[1]], axis=2)
    centred = [side - side.mean(axis=2, keepdims=True) for side in sides]
    return [side / side.std(axis=2, keepdims=True) for side in centred]


def _estimate_correlation(
    features: FloatArray, side: NodeDraws, nodes: IntArray
) -> tuple[float, float, float]:
    """Return two features' correlation, and the variance and ESS of its influence function."""
    x, y = features
    correlation = np.mean(x * y)
    influence = x * y - correlation * (x**2 + y**2) / 2
    influence_ess = compute_mean_ess(influence.reshape(1, *side.values[0].shape))[0]
    return correlation, influence.var(), np.fmin(influence_ess, side.bulk_ess[nodes].min())


def _subsample_features(a: NodeDraws, b: NodeDraws, digits: int) -> list[NDArray[np.float32]]:
    """Return each side's features on evenly spaced draws, as unit-length rows, two per node."""
    node_count = len(a.values)
    draw_count = int(np.clip(_SCREENING_VALUE_COUNT // node_count, *_SCREENING_DRAW_RANGE))
    indices = [
        np.linspace(0, size - 1, min(size, draw_count), dtype=int)
        for size in (a.values[0].size, b.values[0].size)
    ]
    results = [np.empty((node_count, 2, len(index)), np.float32) for index in indices]
    for start in range(0, node_count, _BLOCK_NODE_COUNT):
        rows = slice(start, start + _BLOCK_NODE_COUNT)
        samples = [
            np.stack([values.take(index) for values in side.values[rows]])
            for side, index in zip((a, b), indices, strict=True)
        ]
        features = _compute_features(samples[0], samples[1], digits)
        # A feature that is constant or rests on a few draws would fill the list of candidates.
        is_usable = np.all([(f**2).max(axis=2) < f.shape[2] / 5 for f in features], axis=0)
        for result, values in zip(results, features, strict=True):
            result[rows] = np.where(is_usable[..., None], values, 0) / np.sqrt(values.shape[2])
    return [result.reshape(2 * node_count, -1) for result in results]


def _screen_feature_pairs(a: NodeDraws, b: NodeDraws, digits: int, window: int) -> IntArray:
    """Return the index pairs of the features whose correlation differs most between the sides."""
    features = _subsample_features(a, b, digits)
    feature_count = len(features[0])
    nodes = np.arange(feature_count) // 2
    partners, discrepancies = np.zeros(feature_count, dtype=int), np.zeros(feature_count)
    for start in range(0, feature_count, 2 * _BLOCK_NODE_COUNT):
        rows = slice(start, start + 2 * _BLOCK_NODE_COUNT)
        columns = slice(start, rows.stop + 2 * window)
        r_a, r_b = (side[rows] @ side[columns].T for side in features)
        # The standard error of a correlation r is proportional to 1 - r**2.
        scaled = abs(r_a - r_b) / (2.02 - r_a**2 - r_b**2)
        row_nodes = nodes[rows, None]
        scaled *= (nodes[columns] > row_nodes) & (nodes[columns] <= row_nodes + window)
        partners[rows], discrepancies[rows] = start + scaled.argmax(axis=1), scaled.max(axis=1)
    selected = np.argsort(-discrepancies, kind="stable")[:_MAX_CANDIDATE_COUNT]
    # Twice a discrepancy over this error is roughly a z. One under 2 cannot reach the limit.
    error = np.sqrt(sum(1 / side.shape[1] for side in features))
    selected = selected[discrepancies[selected] > error]
    return np.column_stack([selected, partners[selected]])
