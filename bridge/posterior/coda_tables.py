"""The results of R's coda diagnostics for a set of draws."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

CODA_DIAGNOSTIC_TITLES = {
    "gelman.diag": "Gelman-Rubin scale reduction",
    "heidel.diag": "Heidelberger-Welch stationarity and half-width",
    "geweke.diag": "Geweke's z, first 10% against last 50%",
    "raftery.diag": "Raftery-Lewis run length for the 2.5% quantile",
    "effectiveSize": "Effective size, summed over chains",
    "HPDinterval": "95% highest posterior density interval",
}


@dataclass(frozen=True, eq=False)
class CodaTables:
    """coda's diagnostics. The object is false if there are none.

    `tables` is keyed by coda's function name. Each has a ``parameter`` column, a ``chain`` column
    for a per-chain function, and coda's own columns. `notes` gives the cause of each missing
    statistic. `mpsrf` is that of ``gelman.diag``, and `versions` those of R and coda.
    """

    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    mpsrf: float | None = None
    versions: Mapping[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.tables)

    def __getitem__(self, function: str) -> pd.DataFrame:
        return self.tables[function]
