"""The convergence rule, for a single run, for batches of fits and for refits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bridge.arrays import FloatArray
from bridge.diagnostics import compute_mpsrf
from bridge.formatting import format_list
from bridge.posterior.draws import Draws
from bridge.posterior.summary import summarise_draws

if TYPE_CHECKING:
    import pandas as pd

MAX_HEADLINE_COUNT = 50  # The MPSRF grows with the parameter count, even for independent draws.
MIN_DRAW_COUNT = 6  # With fewer draws per chain the ESS is undefined.


@dataclass(frozen=True)
class ConvergenceRule:
    """Thresholds that every parameter must meet. A statistic that is undefined does not fail."""

    max_r_hat: float = 1.01
    min_ess: float = 1000
    max_mpsrf: float = 1.05

    def compute_ratios(self, diagnostics: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
        """Return the factor by which each of `diagnostics` needs longer chains; above 1 it fails.

        The ESS is proportional to the chain length, and a PSRF's excess over 1 to its inverse.
        """
        limits = {"r_hat": self.max_r_hat, "mpsrf": self.max_mpsrf}
        with np.errstate(divide="ignore"):
            return {
                name: (values - 1) / (limits[name] - 1) if name in limits else self.min_ess / values
                for name, values in diagnostics.items()
                if name in (*limits, "ess_bulk", "ess_tail")
            }

    def compute_max_ratio(self, diagnostics: Mapping[str, FloatArray]) -> FloatArray:
        """Return the largest ratio over the statistics and their last axis, the parameters."""
        ratios = np.concatenate(list(self.compute_ratios(diagnostics).values()), axis=-1)
        return np.fmax.reduce(ratios, axis=-1, initial=0.0)


DEFAULT_RULE = ConvergenceRule()
APPROXIMATE_RULE = ConvergenceRule(max_r_hat=1.05, min_ess=100)  # For rough interval endpoints.


@dataclass(frozen=True)
class Convergence:
    """Whether draws meet the rule, the worst statistics (NaN if undefined) and each failure."""

    converged: bool
    mpsrf: float
    reasons: tuple[str, ...] = ()
    max_r_hat: float = np.nan
    min_ess: float = np.nan

    @property
    def verdict(self) -> str:
        return "converged" if self.converged else "not converged"

    def __str__(self) -> str:
        if not self.converged:
            return " ".join(["Not converged.", *self.reasons])
        statistics = {
            f"MPSRF {self.mpsrf:.3f}": self.mpsrf,
            f"largest R-hat {self.max_r_hat:.3f}": self.max_r_hat,
            f"smallest ESS {self.min_ess:,.0f}": self.min_ess,
        }
        defined = ", ".join(text for text, value in statistics.items() if not np.isnan(value))
        return f"Converged: {defined or 'every parameter is constant'}."


def check_convergence(
    draws: Draws, headline: Sequence[str] | None = None, summary: pd.DataFrame | None = None
) -> Convergence:
    """Apply `DEFAULT_RULE` to the MPSRF of `headline` and to every parameter's R-hat and ESS.

    `headline` defaults to the first parameters, and `summary` to that of `draws`.
    """
    summary = summarise_draws(draws) if summary is None else summary
    headline = (draws.names if headline is None else headline)[:MAX_HEADLINE_COUNT]
    rule, mpsrf = DEFAULT_RULE, compute_mpsrf(draws.select(headline).values)
    r_hat, bulk, tail = (summary[column].to_numpy() for column in ("r_hat", "ess_bulk", "ess_tail"))
    ratios = rule.compute_ratios({"r_hat": r_hat, "ess_bulk": bulk, "ess_tail": tail})
    reasons = []
    if mpsrf > rule.max_mpsrf:
        reasons.append(f"The MPSRF is {mpsrf:.3f}, above {rule.max_mpsrf}.")
    for failure, values, ratio, decimals in (
        (f"R-hat is above {rule.max_r_hat}", r_hat, ratios["r_hat"], 3),
        (f"Bulk ESS is below {rule.min_ess:,}", np.floor(bulk), ratios["ess_bulk"], 0),
        (f"Tail ESS is below {rule.min_ess:,}", np.floor(tail), ratios["ess_tail"], 0),
    ):
        rows = [row for row in np.argsort(-ratio, kind="stable") if ratio[row] > 1]
        if labels := [f"{summary.index[row]} ({values[row]:.{decimals}f})" for row in rows]:
            reasons.append(f"{failure} for {format_list(labels, 3)}.")
    if draws.draw_count < MIN_DRAW_COUNT:
        reasons.append(f"{draws.draw_count} draws per chain are too few to estimate the ESS.")
    undefined_names = summary.index[summary["median"].isna()]
    if nan_names := [name for name in undefined_names if np.isnan(draws[name]).any()]:
        reasons.append(f"Some draws of {format_list(nan_names, 3)} are missing or not numbers.")
    max_r_hat = float(np.fmax.reduce(r_hat, initial=np.nan))
    min_ess = float(np.fmin.reduce(np.fmin(bulk, tail), initial=np.nan))
    return Convergence(not reasons, mpsrf, tuple(reasons), max_r_hat, min_ess)
