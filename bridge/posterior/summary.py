"""The summary table of a set of draws, as numbers and as text."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from bridge import diagnostics
from bridge.arrays import FloatArray
from bridge.posterior.draws import Draws

if TYPE_CHECKING:
    import pandas as pd

# In evaluation order: ranking comes first, because the quantiles reuse its sort.
_STATISTICS: dict[str, Callable[[diagnostics.DrawBlock], FloatArray]] = {
    "r_hat": diagnostics.compute_block_r_hat,
    "ess_bulk": diagnostics.compute_block_ess_bulk,
    "ess_tail": diagnostics.compute_block_ess_tail,
    "mean": lambda block: block.mean,
    "sd": lambda block: block.sd,
    "mcse": diagnostics.compute_block_mcse_mean,
    "q2.5": lambda block: block.compute_quantile(0.025),
    "median": lambda block: block.compute_quantile(0.5),
    "q97.5": lambda block: block.compute_quantile(0.975),
}
SUMMARY_COLUMNS = ("mean", "sd", "mcse", "q2.5", "median", "q97.5", "ess_bulk", "ess_tail", "r_hat")
_DIAGNOSTIC_FORMATS = {"ess_bulk": ".0f", "ess_tail": ".0f", "r_hat": ".3f", "mcse": ".2g"}


def compute_statistics(
    draws: ArrayLike, columns: Sequence[str] = SUMMARY_COLUMNS
) -> dict[str, FloatArray]:
    """Return the summary `columns` of `draws`, shape (..., chains, draws), from one sort."""
    order = sorted(columns, key=list(_STATISTICS).index)
    rows = diagnostics.apply_blockwise(
        lambda block: np.array([_STATISTICS[column](block) for column in order]), draws
    )
    return {column: rows[order.index(column)] for column in columns}


def summarise_draws(draws: Draws) -> pd.DataFrame:
    """Return one row per parameter, with NaN for an undefined statistic."""
    import pandas as pd

    return pd.DataFrame(compute_statistics(draws.values), pd.Index(draws.names, name="parameter"))


def format_statistic(value: float, format_spec: str = "z.4g") -> str:
    return "" if math.isnan(value) else format(value, format_spec)


def format_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """Return `summary` as text, each row's estimates to the third significant digit of its SD."""
    import pandas as pd

    rows = []
    for row in summary.to_dict("records"):
        sd = row.get("sd", math.nan)
        spec = f"z.{max(0, 2 - math.floor(math.log10(sd)))}f" if 1e-5 <= sd < 1e7 else "z.4g"
        rows.append([format_statistic(row[key], _DIAGNOSTIC_FORMATS.get(key, spec)) for key in row])
    return pd.DataFrame(rows, index=summary.index, columns=summary.columns)
