"""A finished run: its draws, their summary and convergence, and its provenance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bridge.arrays import FloatArray
from bridge.engines.jags.program import Program
from bridge.io.rds import split_object_name
from bridge.posterior.coda_tables import CodaTables
from bridge.posterior.convergence import MAX_HEADLINE_COUNT, Convergence, check_convergence
from bridge.posterior.draws import Draws
from bridge.posterior.summary import format_summary, summarise_draws
from bridge.r.embedded import to_rpy2_mcmc_list
from bridge.results.export import write_coda, write_rds
from bridge.results.importers.coda import find_chain_files, find_index_files, find_index_for_chain
from bridge.results.netcdf import to_datatree

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_MAX_DISPLAY_ROWS = 60
_RUN_FILE_PATTERNS = ("*.R", "*.bugs", "*.csv", "*.html", "*.jags", "*.json", "*.nc", "coda/*.csv")


class BugsSource(NamedTuple):
    """A model in the BUGS dialect as it was written, and the data that it uses."""

    code: str
    data: Mapping[str, FloatArray]


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Draws with their summary and convergence verdict.

    Attributes
    ----------
    headline
        The parameters that enter the MPSRF and coda's diagnostics.
    record
        JSON values for run.json: the input hashes, engine, sampler settings and model.
    program
        What JAGS ran or, for the native engine, would run for the same posterior.
    bugs_source
        The model, if it is in the BUGS dialect. `program`, if there is one, is its translation.
    folder, inconsistencies
        The run directory, if saved, and a message for each file that contradicts the draws.
    input_paths
        The absolute paths that the run was read or fitted from, which no export replaces.
    """

    draws: Draws
    summary: pd.DataFrame
    convergence: Convergence
    headline: tuple[str, ...]
    record: Mapping[str, Any] = field(default_factory=dict)
    coda: CodaTables = field(default_factory=CodaTables)
    program: Program | None = None
    bugs_source: BugsSource | None = None
    folder: Path | None = None
    inconsistencies: tuple[str, ...] = ()
    input_paths: tuple[Path, ...] = ()

    @classmethod
    def from_draws(cls, draws: Draws, headline: Sequence[str] | None = None) -> Run:
        """Summarise and check `draws`. `headline` defaults to the first non-constant parameters."""
        summary = summarise_draws(draws)
        if headline is None:
            headline = list(summary.index[summary["sd"] > 0]) or draws.names
        headline = tuple(headline[:MAX_HEADLINE_COUNT])
        return cls(draws, summary, check_convergence(draws, headline, summary), headline)

    @property
    def converged(self) -> bool:
        return self.convergence.converged

    @cached_property
    def datatree(self) -> xr.DataTree:
        """The draws for ArviZ. If ``sigma`` exists, ``sigma[Ben]`` is in ``sigma_by_case``.

        A BUGS model's run also has its data, pointwise likelihood and replicates.
        """
        tree = to_datatree(self.draws, self.convergence.verdict)
        if not (self.program or self.bugs_source) or "model" in self.record:
            return tree
        from bridge.results.observed_nodes import add_run_groups

        return add_run_groups(tree, self.bugs_source, self.program, self.draws)

    def to_r(self) -> Any:
        """Return the draws as a live R ``mcmc.list``, an rpy2 object."""
        return to_rpy2_mcmc_list(self.draws)

    def to_coda(self, folder: str | Path, overwrite: bool = False) -> Path:
        """Export the draws as a CODA index and one file per chain."""
        return write_coda(self.draws, folder, overwrite, inputs=list_input_paths(self))

    def to_rds(self, path: str | Path, overwrite: bool = False) -> Path:
        """Export the draws as an ``mcmc.list`` for R's ``readRDS``. This needs no R."""
        return write_rds(self.draws, path, overwrite, inputs=list_input_paths(self))

    def __repr__(self) -> str:
        caption, table = self._format_preview()
        return f"{caption}\n{self.convergence}\n{table.to_string()}"

    def _repr_html_(self) -> str:
        caption, table = self._format_preview()
        verdict = escape(str(self.convergence))
        return f"<p>{caption} <strong>{verdict}</strong></p>{table.to_html(border=0)}"

    def _format_preview(self) -> tuple[str, pd.DataFrame]:
        parameter_count, chain_count, draw_count = self.draws.values.shape
        caption = f"{chain_count} x {draw_count:,} draws of {parameter_count:,} parameters."
        if parameter_count > _MAX_DISPLAY_ROWS:
            caption += f" The first {_MAX_DISPLAY_ROWS} are shown."
        return caption, format_summary(self.summary.head(_MAX_DISPLAY_ROWS)).rename_axis(None)


def list_input_paths(*sources: object) -> list[Path]:
    """Return the absolute files and directories that hold `sources`, which no output may replace.

    Each source is a path as `read_result` accepts it, or a `Run`. Other values have no paths.
    """
    paths: list[Path] = []
    for source in sources:
        if isinstance(source, Run):
            paths += [*source.input_paths, *list_input_paths(source.folder)]
        elif isinstance(source, str | Path):
            paths += _expand_path(Path(source).expanduser().absolute())
    return paths


def _expand_path(path: Path) -> list[Path]:
    if (path / "run.json").exists():
        roots = [path, *path.glob("models/*")]
        matches = (root.glob(pattern) for root in roots for pattern in _RUN_FILE_PATTERNS)
        return roots + [file for files in matches for file in files]
    try:
        if not path.exists():
            return [split_object_name(path)[0]]
        indexes = find_index_files(path) if path.is_dir() else [find_index_for_chain(path) or path]
        return [path, *indexes, *(chain for index in indexes for chain in find_chain_files(index))]
    except OSError:  # An unlistable directory has no CODA files that a reader could find.
        return [path]
