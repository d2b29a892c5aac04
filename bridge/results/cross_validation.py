"""Compare fits of one study by Pareto-smoothed leave-one-out cross-validation (PSIS-LOO)."""

import math
import warnings
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from bridge.arrays import DrawsByNode, FloatArray
from bridge.models.model import Model
from bridge.models.pointwise import compute_log_likelihood
from bridge.results.fit_nodes import rebuild_nodes
from bridge.results.run import Run

LOO_COLUMN_TYPES: dict[str, type] = {
    "model": str,
    **dict.fromkeys(("elpd", "se", "p_loo", "elpd_diff", "se_diff"), float),
    "unreliable_count": int,
    "converged": bool,
}
# Long studies use fewer draws. A count's density costs about this many times a normal one's.
_MAX_ELEMENTS, _MIN_DRAWS, _MAX_DRAWS, _COUNT_COST = 2_000_000, 400, 4000, 50
_MAX_PARETO_K = 0.7


class FittedNodes(NamedTuple):
    """A model, draws of the nodes that its outcomes depend on, and whether they converged."""

    model: Model
    nodes: DrawsByNode
    converged: bool

    @classmethod
    def from_run(cls, model: Model, run: Run) -> FittedNodes:
        nodes = rebuild_nodes(model, run.draws, _choose_draw_count(model))
        return cls(model, nodes, run.convergence.converged)


def _choose_draw_count(model: Model) -> int:
    cost = _COUNT_COST if model.spec.outcome_family.has_latent_errors else 1
    return min(max(_MAX_ELEMENTS // (cost * len(model.study.case)), _MIN_DRAWS), _MAX_DRAWS)


def build_loo_table(fits: Mapping[str, FittedNodes]) -> pd.DataFrame:
    """Return a row for each of `fits`, which share their observations, the best first.

    ``elpd_diff`` and ``se_diff`` are against the best. ``unreliable_count`` counts the observations
    whose Pareto k is undefined or above the limit of Vehtari et al. (2024).
    """
    pointwise = {label: _compute_pointwise_loo(fit) for label, fit in fits.items()}
    labels = sorted(fits, key=lambda label: -pointwise[label][0].sum())
    rows = []
    for label in labels:
        elpd, penalty, is_unreliable = pointwise[label]
        difference = elpd - pointwise[labels[0]][0]
        totals = elpd.sum(), _compute_sum_se(elpd), penalty.sum()
        differences = difference.sum(), _compute_sum_se(difference)
        rows.append((label, *totals, *differences, is_unreliable.sum(), fits[label].converged))
    return pd.DataFrame(rows, columns=list(LOO_COLUMN_TYPES))


def _compute_pointwise_loo(fit: FittedNodes) -> tuple[FloatArray, ...]:
    """Return each observation's elpd and p_loo, and whether they are unreliable."""
    from arviz_stats.base import array_stats

    step = max(fit.nodes["beta"][0, 0].size // _choose_draw_count(fit.model), 1)
    nodes = {name: draws[..., ::step] for name, draws in fit.nodes.items()}
    log_likelihood = compute_log_likelihood(fit.model, nodes)
    # ArviZ warns where it cannot fit a tail, which the count of unreliable observations reports.
    with warnings.catch_warnings(action="ignore"):
        elpd, pareto_k, penalty = array_stats.loo(log_likelihood, chain_axis=0, draw_axis=1)
    limit = min(1 - 1 / math.log10(log_likelihood[..., 0].size), _MAX_PARETO_K)
    return elpd, penalty, ~(pareto_k <= limit)


def _compute_sum_se(values: FloatArray) -> float:
    return math.sqrt(len(values) * values.var(ddof=1))
