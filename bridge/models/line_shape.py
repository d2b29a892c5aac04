"""A statistic of how much better a freer line fits the data than a model's own terms."""

from math import ceil

import numpy as np

from bridge.arrays import FloatArray
from bridge.models.autoregression import Ar1Process
from bridge.models.design_matrix import split_phases
from bridge.models.model import Model

# The freer line tries this many breakpoints at the start of a phase, and twice as many across it.
_BREAKPOINT_COUNT, _MIN_SEGMENT_LENGTH = 6, 2
_RHO_GRID = (0.0, 0.5, 0.85)


def compute_shape_ratio(model: Model, residuals: FloatArray) -> FloatArray | None:
    """Return the innovation SD about the model's own terms, over that about a freer line.

    `residuals` are unwhitened, shape (draws, observed rows). The freer line has a level and a slope
    in each phase, and the best single step or bend there. Both lines are refitted by generalised
    least squares, so that a posterior draw's own offset from the data cancels, and each at its best
    rho, since a high rho hides a wrong line. The result is a geometric mean over phases, so that
    unequal SDs do not raise it. It is None if the phases are too short.
    """
    study, is_observed = model.study, ~np.isnan(model.study.outcome)
    phases = [rows[is_observed[rows]] for rows in split_phases(study) if is_observed[rows].any()]
    degrees_of_freedom = np.array([max(len(rows) - 2, 0) for rows in phases])
    if degrees_of_freedom.sum() <= 2:
        return None
    observed_index, design = np.cumsum(is_observed) - 1, model.design_matrix
    case_starts = np.flatnonzero(np.diff(study.case[is_observed])) + 1
    rss = np.full((2, len(residuals), len(phases)), np.inf)
    for rho in _RHO_GRID:
        errors = Ar1Process.from_parameters(design.lag, 1.0, rho)
        by_case = (
            np.split(errors.whiten_errors(values), case_starts, axis=1)
            for values in (residuals, design.values[is_observed].T)
        )
        squares = np.hstack(list(map(_remove_terms, *by_case, strict=True))) ** 2
        for index, rows in enumerate(phases):
            columns = observed_index[rows]
            free_rss = _compute_free_rss(residuals[:, columns], study.session[rows], rho)
            rss[..., index] = np.minimum(
                rss[..., index], [squares[:, columns].sum(axis=1), free_rss]
            )
    # One session's pooled variance keeps a phase of identical outcomes from deciding the result.
    rss += rss[1].sum(axis=1, keepdims=True) / degrees_of_freedom.sum() + 1e-12
    return np.exp(np.average(np.log(rss[0] / rss[1]), axis=1, weights=degrees_of_freedom) / 2)


def _compute_free_rss(values: FloatArray, session: FloatArray, rho: float) -> FloatArray:
    """Return the residual sum of squares of a phase's `values`, whitened, about the freer line."""
    errors = Ar1Process.from_parameters(np.minimum(np.arange(len(session)), 1), 1.0, rho)
    line = errors.whiten_errors(np.array([np.ones(len(session)), session - session[0]]))
    residuals = _remove_terms(errors.whiten_errors(values), line)
    rss: FloatArray = np.sum(residuals**2, axis=1)
    indices = np.arange(_MIN_SEGMENT_LENGTH, len(session) - _MIN_SEGMENT_LENGTH + 1)
    if len(indices) < 2:
        return rss
    stride = ceil(len(indices) / (2 * _BREAKPOINT_COUNT))
    elapsed = session - session[np.union1d(indices[:_BREAKPOINT_COUNT], indices[::stride]), None]
    breaks = errors.whiten_errors(np.vstack([elapsed >= 0, np.minimum(elapsed, 0)]))
    breaks = _remove_terms(breaks, line)
    breaks /= np.linalg.norm(breaks, axis=1, keepdims=True)
    return np.maximum(rss - np.max((residuals @ breaks.T) ** 2, axis=1), 0)


def _remove_terms(values: FloatArray, terms: FloatArray) -> FloatArray:
    """Return the residuals of each row of `values` after least squares on the rows of `terms`."""
    columns = terms.T / (np.abs(terms).max(axis=1) + ~terms.any(axis=1))
    return values - values @ columns @ np.linalg.pinv(columns)
