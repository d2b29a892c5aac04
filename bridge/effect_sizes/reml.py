"""Restricted maximum likelihood for fixed effects, random case intercepts and AR(1) errors."""

from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray, IntArray, split_groups

MAX_PHI = 0.999
_MAX_ICC = 1 - 1e-9


@dataclass(frozen=True, eq=False)
class RemlFit:
    """The estimates, with the `covariance` of the `coefficients`.

    Attributes
    ----------
    total_variance, icc, phi
        The variance between and within cases, its share between them, and the autocorrelation.
    df
        Satterthwaite's degrees of freedom of `total_variance`, from the expected information.
    """

    coefficients: FloatArray
    covariance: FloatArray
    total_variance: float
    icc: float
    phi: float
    df: float


def fit_random_intercepts(
    design: FloatArray, outcome: FloatArray, case: IntArray, time: IntArray
) -> RemlFit:
    """Fit rows sorted by `case`, numbered from 0, and `time`, in lags. `design` has full rank."""
    from scipy.optimize import minimize

    # An orthonormal design and standardised residuals keep the cross-products well conditioned.
    basis, triangle = np.linalg.qr(design)
    least_squares = basis.T @ outcome
    scale = (residual := outcome - basis @ least_squares).std()
    data = np.c_[np.ones(len(case)), basis, residual / scale]
    is_first, lag = np.diff(case, prepend=-1) != 0, np.abs(np.diff(time, prepend=0))
    starts, residual_df = np.flatnonzero(is_first), len(case) - design.shape[1]

    def factorize_products(phi: float, icc: float) -> tuple[FloatArray, float]:
        """Return R with R'R = [X y]' V^-1 [X y], and log |V|, at a total variance of 1."""
        correlation = np.where(is_first, 0, phi**lag)
        sd = np.sqrt((1 - icc) * (1 - correlation**2))
        white = (data - correlation[:, None] * np.roll(data, 1, axis=0)) / sd[:, None]
        sums = np.add.reduceat(white[:, :1] * white, starts)
        inflation = 1 + icc * sums[:, 0]
        # Subtracting this share of each case's projection on its intercept whitens that too.
        share = (1 - inflation**-0.5) / sums[:, 0]
        white = white[:, 1:] - white[:, :1] * (share[:, None] * sums[:, 1:])[case]
        log_determinant = 2 * np.log(sd).sum() + np.log(inflation).sum()
        return np.linalg.qr(white, mode="r"), float(log_determinant)

    def compute_deviance(point: FloatArray) -> float:
        factor, log_determinant = factorize_products(point[0], -np.expm1(-point[1]))
        logs = 2 * np.log(np.abs(np.diag(factor)))
        return float(log_determinant + logs[:-1].sum() + residual_df * logs[-1])

    # A high autocorrelation and a high icc explain the same thing, so there can be two optima.
    bounds = [(-MAX_PHI, MAX_PHI), (0, -np.log1p(-_MAX_ICC))]
    settings = {"jac": "3-point", "bounds": bounds, "options": {"ftol": 1e-13, "gtol": 1e-7}}
    optima = [minimize(compute_deviance, start, **settings) for start in ([0.1, 1], [0.8, 0.05])]
    point = min(optima, key=lambda optimum: optimum.fun).x
    phi, icc = float(point[0]), float(-np.expm1(-point[1]))
    factor, _ = factorize_products(phi, icc)
    variance = float(scale**2 * factor[-1, -1] ** 2 / residual_df)
    root = np.linalg.inv(factor[:-1, :-1])
    coefficients = np.linalg.solve(triangle, least_squares + scale * root @ factor[:-1, -1])
    information = _compute_information(basis @ root, case, time, phi, icc)
    root = np.linalg.solve(triangle, root)
    df = 2 / np.linalg.pinv(information, hermitian=True)[:2, :2].sum()
    return RemlFit(coefficients, variance * root @ root.T, variance, icc, phi, float(df))


def _compute_information(
    design: FloatArray, case: IntArray, time: IntArray, phi: float, icc: float
) -> FloatArray:
    """Return tr(P V_i P V_j) / 2 for the variances between and within cases, and `phi`.

    With X' V^-1 X = I for `design`, P = V^-1 - V^-1 X X' V^-1, and each term is a sum over cases.
    """
    traces, projected = np.zeros((3, 3)), np.zeros((3, design.shape[1], design.shape[1]))
    for rows in split_groups(case):
        lag = np.abs(time[rows, None] - time[rows])
        slope = (1 - icc) * lag * phi ** np.maximum(lag - 1, 0)
        derivatives = np.stack([np.ones(lag.shape), phi**lag, slope])
        precision = np.linalg.inv(icc + (1 - icc) * derivatives[1])
        products, weighted = precision @ derivatives, precision @ design[rows]
        moved = derivatives @ weighted
        traces += np.einsum("iab,jba->ij", products, products)
        traces -= 2 * np.einsum("iak,jak->ij", moved, precision @ moved)
        projected += weighted.T @ moved
    return np.asarray(traces + np.einsum("iab,jba->ij", projected, projected)) / 2
