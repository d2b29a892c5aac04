"""Performance measures, their Monte Carlo standard errors, and eta squared.

References
----------
Morris, White & Crowther (2019), Using simulation studies to evaluate statistical methods,
Statistics in Medicine 38, 2074-2102.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from bridge.arrays import FloatArray, IntArray
from bridge.parameter_keys import to_wildcard


def _score_coverage(table: pd.DataFrame, value: pd.Series | float) -> pd.Series:
    is_covered = (table["lower"] <= value) & (value <= table["upper"])
    return is_covered.astype(float).where((table["upper"] - value).notna())


SCORE_FUNCTIONS: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "bias": lambda t: t["mean"] - t["truth"],
    "relative_bias": lambda t: (t["mean"] - t["truth"]) / t["truth"].where(t["truth"] != 0),
    "rmse": lambda t: (t["mean"] - t["truth"]) ** 2,
    "coverage": lambda t: _score_coverage(t, t["truth"]),
    "zero_coverage": lambda t: _score_coverage(t, 0.0),
    "width": lambda t: t["upper"] - t["lower"],
    "posterior_sd": lambda t: t["sd"],
    "mean": lambda t: t["mean"],
}
"""Score each row of a table of estimates. A measure is the mean score; the RMSE is its root."""
MEASURES = (*SCORE_FUNCTIONS, "variance")
ANOVA_MEASURES = tuple(name for name in MEASURES if name not in ("mean", "variance"))
_INTERVAL_MEASURES = ("coverage", "zero_coverage", "width")


def score_estimates(estimates: pd.DataFrame, measure: str) -> tuple[FloatArray, FloatArray]:
    """Return each row's score and weight. An interval measure skips rows without an interval."""
    scores = SCORE_FUNCTIONS[measure](estimates).to_numpy()
    if measure not in _INTERVAL_MEASURES:
        return scores, np.ones(len(scores))
    is_skipped = (estimates["lower"].isna() & estimates["mean"].notna()).to_numpy()
    return np.where(is_skipped, 0.0, scores), 1.0 - is_skipped


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def compute_measures(
    estimates: pd.DataFrame, by: Sequence[str] = ("condition", "model", "parameter")
) -> pd.DataFrame:
    """Return each measure and its Monte Carlo SE for each group of `estimates`.

    A measure is undefined if it is for any row, as relative bias is at a true 0. Rows of one data
    set in one group, such as its cases, are not independent, so they form one cluster in the SE.
    Where a group pools conditions, their differences count as noise, which is conservative.
    """
    table, group = _group_rows(estimates, by)
    n = table["n"].to_numpy()
    data_set = _encode_columns(estimates, ["condition", "replication"])
    data_set_count = data_set.max(initial=0) + 1
    cluster, keys = pd.factorize(group * data_set_count + data_set)
    group_of_cluster = keys // data_set_count
    cluster_counts = np.bincount(group_of_cluster, minlength=len(n))
    correction = cluster_counts / np.where(cluster_counts > 1, cluster_counts - 1, np.nan)
    for name in ("truth", "mean"):
        table[name] = np.bincount(group, estimates[name].to_numpy(), len(n)) / n
    for name in MEASURES:
        if name == "variance":
            squares = (estimates["mean"].to_numpy() - table["mean"].to_numpy()[group]) ** 2
            scores, weights = squares * (n / (n - 1))[group], np.ones(len(group))
        else:
            scores, weights = score_estimates(estimates, name)
        count = np.bincount(group, weights, len(n))
        mean = np.bincount(group, scores, len(n)) / count
        deviation = np.bincount(cluster, scores - weights * mean[group])
        mcse = np.sqrt(np.bincount(group_of_cluster, deviation**2, len(n)) * correction) / count
        if name == "variance":
            # The exact SE has this further term, without which it is 0 for two replications.
            mcse = np.sqrt(mcse**2 + 2 * mean**2 / (n * (n - 1.0)))
        if name == "rmse":  # The delta method.
            mean = np.sqrt(mean)
            mcse = mcse / np.where(mean > 0, 2 * mean, np.inf)
        table[name], table[f"{name}_mcse"] = mean, mcse
    return table


def compute_cumulative_measures(estimates: pd.DataFrame) -> pd.DataFrame:
    """Return the RMSE and coverage of each model and parameter after 1, 2, ... replications."""
    table, group = _group_rows(estimates, ["model", "parameter", "replication"])
    for name in ("rmse", "coverage"):
        scores, weights = score_estimates(estimates, name)
        table[name] = np.bincount(group, scores, len(table))
    table["interval_count"] = np.bincount(group, weights, len(table))
    curve = _encode_columns(table, ["model", "parameter"])
    sums = table[["n", "interval_count", "rmse", "coverage"]].groupby(curve).cumsum(skipna=False)
    table["rmse"] = np.sqrt(sums["rmse"] / sums["n"])
    table["coverage"] = sums["coverage"] / sums["interval_count"]
    table = table.drop(columns=["n", "interval_count"])
    return table.rename(columns={"replication": "replications"})


def pool_cases(estimates: pd.DataFrame) -> pd.DataFrame:
    """Rename ``sigma[1]``, ``sigma[2]``, ... to ``sigma[*]``, so that measures pool the cases."""
    names = estimates["parameter"].astype("category").cat
    codes, pooled = pd.factorize(pd.Index(map(to_wildcard, names.categories)))
    return estimates.assign(parameter=pd.Categorical.from_codes(codes[names.codes], pooled))


def compute_eta_squared(responses: pd.DataFrame, factors: pd.DataFrame) -> pd.DataFrame:
    """Return each term's share of the sum of squares of each column of `responses`.

    The index is "a", ..., "a:b", ..., "residual". Sums of squares are sequential, as in R's
    ``aov``. Rows without a response and factors with one level are omitted. Responses that are
    missing in the same rows share one decomposition, which statsmodels would repeat for each.
    """
    codes = {name: pd.factorize(v)[0] for name, v in factors.items() if v.nunique() > 1}
    terms = [*((name,) for name in codes), *combinations(codes, 2)]
    values = responses.to_numpy(dtype=float)
    shares = np.full((len(terms) + 1, values.shape[1]), np.nan)
    is_present = np.isfinite(values)
    pattern = pd.factorize(pd.Index([column.tobytes() for column in is_present.T]))[0]
    for columns in (np.flatnonzero(pattern == k) for k in np.unique(pattern)):
        if (rows := is_present[:, columns[0]]).sum() > 1:
            levels = [np.column_stack([codes[name][rows] for name in term]) for term in terms]
            shares[:, columns] = _decompose_variance(values[rows][:, columns], levels)
    return pd.DataFrame(shares, [*map(":".join, terms), "residual"], list(responses))


def _decompose_variance(values: FloatArray, levels_by_term: list[IntArray]) -> FloatArray:
    """Project `values` on each term's indicators, orthogonalised against the preceding terms."""
    centred = values - values.mean(axis=0)
    total = (centred**2).sum(axis=0)
    basis, sums = np.full((len(values), 1), len(values) ** -0.5), []
    for levels in levels_by_term:
        cell = pd.factorize(np.ravel_multi_index(tuple(levels.T), levels.max(axis=0) + 1))[0]
        term_basis = (cell[:, None] == np.arange(cell.max() + 1)).astype(float)
        term_basis -= basis @ (basis.T @ term_basis)
        eigenvalues, eigenvectors = np.linalg.eigh(term_basis.T @ term_basis)
        is_nonzero = eigenvalues > 1e-8
        term_basis = term_basis @ (eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero]))
        basis = np.hstack([basis, term_basis])
        sums.append(((term_basis.T @ centred) ** 2).sum(axis=0))
    sums.append(np.maximum(total - sum(sums), 0))
    is_constant = np.ptp(values, axis=0) <= 1e-12 * np.abs(values).max(axis=0)
    return np.array(sums) / np.where(is_constant, np.nan, total)


def _encode_columns(table: pd.DataFrame, columns: Sequence[str]) -> IntArray:
    """Number the distinct rows of `columns` in sorted order, with less memory than groupby."""
    codes = np.zeros(len(table), dtype=np.int64)
    for name in columns:
        column, levels = pd.factorize(table[name], sort=True, use_na_sentinel=False)
        codes = pd.factorize(codes * len(levels) + column, sort=True)[0]
    return codes


def _group_rows(estimates: pd.DataFrame, by: Sequence[str]) -> tuple[pd.DataFrame, IntArray]:
    """Return a table of the groups' keys and sizes ``n``, and each row's group index."""
    group = _encode_columns(estimates, by)
    n = np.bincount(group)
    last_row = np.empty(len(n), dtype=np.int64)
    last_row[group] = np.arange(len(group))
    return estimates[list(by)].iloc[last_row].reset_index(drop=True).assign(n=n), group
