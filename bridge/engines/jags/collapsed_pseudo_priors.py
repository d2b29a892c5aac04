"""Pseudo-priors for the SDs of the terms that an averaged two-level model currently excludes.

Such an SD does not enter the likelihood, so it may have any proper distribution (Carlin and Chib,
1995). Under its wide prior it is seldom small enough for the term to return. It gets the same
distribution on about the scale of its posterior, which affects the mixing and never the results.
"""

import numpy as np

from bridge.arrays import FloatArray
from bridge.engines.jags.default_model import NamedArrays
from bridge.models.model import Model

# Where a term is in doubt, its SD between units is about this many SEs of one unit's coefficient.
_SD_PER_STANDARD_ERROR = 0.7
_LATENT_VARIANCE = 0.15


def compute_pseudo_precisions(model: Model, data: NamedArrays, x: FloatArray) -> NamedArrays:
    """Return for each level and term the factor on the prior precision of an excluded term's SD.

    `x` has the standardised columns, shape (rows, terms), and `data` the priors' scales.
    """
    information = _compute_case_information(model, data, x)
    by_level = {"case": information}
    if "cluster_sd_scale" in data and model.hierarchy:
        by_level["cluster"] = np.zeros((len(model.hierarchy.clusters), x.shape[1]))
        np.add.at(by_level["cluster"], model.hierarchy.case_cluster, information)
    factors = {}
    for level, values in by_level.items():
        mean = values.sum(axis=0) / np.maximum((values > 1e-9).sum(axis=0), 1)
        factor = mean * (data[f"{level}_sd_scale"] / _SD_PER_STANDARD_ERROR) ** 2
        # In single precision, so that the draws do not depend on the last digits of LAPACK.
        factors[f"{level}_pseudo_precision"] = factor.clip(1, 1e6).astype(np.float32).astype(float)
    return factors


def _compute_case_information(model: Model, data: NamedArrays, x: FloatArray) -> FloatArray:
    """Return the precision of each case's least-squares coefficients, given the permanent terms."""
    assert model.space
    case = model.study.case[model.design_matrix.observed_rows]
    is_permanent, has_pilot = model.space.term_sets.all(axis=0), "target" in data
    weights = np.ones(len(case))
    if has_pilot:
        weights = 1 / np.sqrt(1 / data["target_precision"] + _LATENT_VARIANCE)
    table = np.column_stack([x, data["target" if has_pilot else "y"]]) * weights[:, None]
    squares, residual_counts = np.zeros((len(model.study.cases), table.shape[1])), 0
    for index in np.unique(case):
        rows = table[case == index]
        columns = rows[:, :-1][:, is_permanent]
        coefficients, _, rank, _ = np.linalg.lstsq(columns, rows)
        squares[index] = ((rows - columns @ coefficients) ** 2).sum(axis=0)
        residual_counts += len(rows) - int(rank)
    variance = 1.0 if has_pilot else squares[:, -1].sum() / max(residual_counts, 1)
    return squares[:, :-1] / max(variance, 1e-12)
