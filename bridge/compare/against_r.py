"""Check a run in R: repeat it in rjags, recompute its summaries, or fit its model by REML."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bridge.arrays import DrawsByNode, FloatArray
from bridge.compare.result import DIFFERENT, SAME, Comparison
from bridge.compare.verdict import compare_results
from bridge.engines.interface import SamplerConfig
from bridge.errors import InputError, Option
from bridge.formatting import format_list
from bridge.models.parameters import list_coefficient_keys
from bridge.parameter_keys import split_element
from bridge.posterior.draws import Draws
from bridge.progress import open_progress_bar
from bridge.r.diagnostics import compute_coda_tables, summarise_with_package
from bridge.r.nlme import fit_reml
from bridge.r.rjags import RjagsSampler, start_rjags
from bridge.r.session import open_r_session
from bridge.results.audit import find_model
from bridge.results.chain_extension import sample_until_converged
from bridge.results.reproduction import is_sampled_by_jags, map_monitored_names, write_reproduction
from bridge.results.run import Run

TOLERANCE = 1e-8
"""Relative, for summaries; in posterior SDs, for draws from two builds of JAGS."""
OTHER_DEFINITION = "defined differently"

_RJAGS_LABELS = "scedbridge", "rjags"
_MAX_RJAGS_DRAWS = 200_000
_LOCATION_STATISTICS = "mean", "q2.5", "median", "q97.5"
_CODA_NOTES = {
    "mcse": "coda's time-series SE fits an AR model to each chain; ours uses the split-chain ESS",
    "ess_bulk": "coda's effectiveSize sums an AR estimate over chains; ours ranks and splits them",
    "r_hat": "coda's PSRF uses whole chains of raw draws; ours ranks, folds and splits them",
}
_CODA_COLUMNS = {"ess_bulk": ("effectiveSize",) * 2, "r_hat": ("gelman.diag", "Point est.")}

type _Row = tuple[str, str, float, float]
"""A parameter, a statistic, and its values in scedbridge and in R."""


def compare_with_r(run: Run, package: str) -> Comparison:
    """Compare `run` with the result of the R `package`."""
    functions = {
        "rjags": compare_with_rjags,
        "coda": compare_with_coda,
        "posterior": compare_with_posterior,
        "nlme": compare_with_nlme,
    }
    if package not in functions:
        raise InputError(t"{Option('with_', package)}: choose from {', '.join(functions)}.")
    with open_progress_bar() as progress:
        progress(f"Running {package} in R", 0, 1)
        comparison = functions[package](run)
    notes = () if run.convergence.converged else (f"The run itself: {run.convergence}",)
    return replace(comparison, notes=notes + comparison.notes)


def compare_with_rjags(run: Run) -> Comparison:
    """Compare draw for draw if JAGS sampled `run`, and otherwise within Monte Carlo error."""
    source = run.folder or "This result"
    if run.program is None and run.record.get("command") == "run" and not is_sampled_by_jags(run):
        raise InputError(
            t"{source} is of a model that only the native engine runs, so rjags cannot repeat it. "
            t"Compare it with a second run, or check its summaries with {Option('with_', 'coda')}."
        )
    if run.program is None:
        raise InputError(
            f"{source} holds no readable model, data and inits, so rjags cannot repeat it. Give a "
            "directory as fit or run wrote it."
        )
    draws = run.draws.select(map_monitored_names(run.program, run.draws).values())
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = run.folder
        if directory is None or not (directory / "settings.R").is_file():
            try:
                write_reproduction(run, directory := Path(temporary_directory))
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    t"{source} has no settings.R, and the schedule in run.json is invalid "
                    t"({error}). Copy the whole run directory again, or repeat the run."
                ) from None
        with start_rjags(directory) as rjags:
            if is_sampled_by_jags(run):
                comparison = _compare_exactly(draws, rjags.draw(draws.draw_count))
            else:
                lengths = {"samples": rjags.draw_count, "max_samples": _MAX_RJAGS_DRAWS}
                config = SamplerConfig(0, draws.chain_count, **lengths)
                r_run = sample_until_converged(_RjagsChains(rjags), config, dict, lambda _: ())
                comparison = compare_results(draws, r_run.draws, labels=_RJAGS_LABELS)
    notes = [f"rjags used JAGS {rjags.jags_version}."]
    if count := len(run.draws.names) - len(draws.names):
        notes.append(f"Parameters computed from these outside JAGS, and so not listed: {count}.")
    return replace(comparison, notes=(*comparison.notes, *notes))


@dataclass
class _RjagsChains:
    """Adapts rjags to `Chains`, so that the convergence rule sets its length."""

    rjags: RjagsSampler
    iteration: int = 0
    is_adapted: bool = True
    versions: dict[str, str] = field(default_factory=dict)

    def draw_samples(self, samples: int) -> DrawsByNode:
        draws = self.rjags.draw(samples)
        return dict(zip(draws.names, draws.values, strict=True))


@np.errstate(all="ignore")
def _compare_exactly(draws: Draws, r_draws: Draws) -> Comparison:
    if (r_draws.names, r_draws.chain_count) != (draws.names, draws.chain_count):
        raise InputError(
            "settings.R names other parameters or chains than posterior.nc holds. "
            "Copy the whole run directory again."
        )
    rows = []
    for a, b in zip(draws.values, r_draws.values, strict=True):
        differences = np.abs(a - b)[(a != b) & ~(np.isnan(a) & np.isnan(b))]
        largest = differences.max(initial=0)
        verdict = SAME if not differences.size or largest <= TOLERANCE * a.std() else DIFFERENT
        rows.append((verdict, a.mean(), b.mean(), differences.size, largest))
    columns = ["verdict", "mean_scedbridge", "mean_rjags", "unequal_draws", "largest_difference"]
    table = pd.DataFrame(rows, pd.Index(draws.names, name="parameter"), columns)
    count, unequal_count = draws.values.size, int(table["unequal_draws"].sum())
    verdict, notes, subject = SAME, [], f"{unequal_count:,} of {count:,} draws differ"
    reason = f"All {count:,} draws of {len(table):,} parameters are identical to the last digit."
    if (table["verdict"] == DIFFERENT).any():
        verdict, marginal = DIFFERENT, compare_results(draws, r_draws, labels=_RJAGS_LABELS)
        notes.append(f"As independent runs, the verdict is: {marginal.verdict}. {marginal.reason}")
        reason = (
            f"{subject}. The model, data or inits were changed after the run, or R's JAGS is "
            "another version or build."
        )
    elif unequal_count:
        reason = (
            f"The chains took the same path, but {subject} by rounding (under {TOLERANCE:g} SD): "
            "R's JAGS is built with another linear algebra library."
        )
    return Comparison(verdict, reason, table, _RJAGS_LABELS, tuple(notes), draws=(draws, r_draws))


def compare_with_coda(run: Run) -> Comparison:
    with open_r_session() as session:
        summary = summarise_with_package("coda", run.draws, session)
        coda = compute_coda_tables(run.draws.select(run.headline), session)
    rows: list[_Row] = [("(headline)", "mpsrf", run.convergence.mpsrf, coda.mpsrf or np.nan)]
    notes = [coda.notes[-1].rstrip(".") if coda.mpsrf is None else ""]
    rows += _pair_statistics(run, summary)
    for name, statistic, *_ in rows[1:]:
        is_finite = np.isfinite(run.summary.at[name, "mean"])
        notes.append(_CODA_NOTES.get(statistic, "") if is_finite else "coda needs finite draws")
    for statistic, (function, column) in _CODA_COLUMNS.items():
        if function in coda.tables:
            values = coda[function].set_index("parameter")[column]
            rows += _pair_statistics(run, values.to_frame(statistic))
            notes += [_CODA_NOTES[statistic]] * len(values)
    return _compare_summaries(run, "coda", rows, notes)


def compare_with_posterior(run: Run) -> Comparison:
    with open_r_session() as session:
        rows = _pair_statistics(run, summarise_with_package("posterior", run.draws, session))
    notes = [_explain_posterior_na(row, run.draws[row[0]]) for row in rows]
    return _compare_summaries(run, "posterior", rows, notes)


def _pair_statistics(run: Run, r_summary: pd.DataFrame) -> list[_Row]:
    summary = run.summary.loc[r_summary.index, r_summary.columns]
    rows = zip(r_summary.index, summary.to_numpy(), r_summary.to_numpy(), strict=True)
    return [(name, *cells) for name, a, b in rows for cells in zip(summary, a, b, strict=True)]


def _explain_posterior_na(row: _Row, draws: FloatArray) -> str:
    """Return why only posterior gives NA, if `draws` show one of the two known causes."""
    _, statistic, value, r_value = row
    if np.isnan(value) or not np.isnan(r_value):
        return ""
    if np.ptp(draws) < np.finfo(float).eps:
        return "posterior takes draws within 2e-16 of each other for a constant"
    if statistic == "r_hat" and np.ptp(np.abs(draws - np.median(draws))) == 0:
        return "every draw is equally far from the median, so posterior's folded R-hat is NA"
    return ""


@np.errstate(all="ignore")
def _compare_summaries(run: Run, package: str, rows: list[_Row], notes: list[str]) -> Comparison:
    """Test each of `rows` whose entry in `notes` gives no reason to skip it."""
    table = pd.DataFrame(rows, columns=["parameter", "statistic", "scedbridge", package])
    table = table.assign(note=notes).set_index("parameter")
    a, b, statistics = table["scedbridge"].to_numpy(), table[package].to_numpy(), table["statistic"]
    # A location near zero is known to the precision of its draws, not of itself.
    sd = run.summary["sd"].reindex(table.index).where(statistics.isin(_LOCATION_STATISTICS).values)
    relative = np.abs(a - b) / np.fmax(np.fmax(np.abs(a), np.abs(b)), sd.values)
    # Stuck chains have an infinite R-hat, which R's rounding can leave finite.
    is_unbounded = (statistics == "r_hat").to_numpy() & (np.minimum(a, b) > 1e12)
    relative[(a == b) | (np.isnan(a) & np.isnan(b)) | is_unbounded] = 0
    is_tested = (table["note"] == "").to_numpy()
    verdicts = np.select([~is_tested, relative <= TOLERANCE], [OTHER_DEFINITION, SAME], DIFFERENT)
    table.insert(1, "verdict", verdicts)
    table.insert(4, "relative_difference", relative)
    subject = f"{is_tested.sum():,} figures that {package} defines as we do"
    largest = f"the largest relative difference is {relative[is_tested].max(initial=0):.1g}"
    verdict, reason = SAME, f"All {subject} agree to {TOLERANCE:g}; {largest}."
    if count := int((verdicts == DIFFERENT).sum()):
        verdict = DIFFERENT
        reason = f"{count:,} of the {subject} differ by more than {TOLERANCE:g}."
    skipped = table.loc[~is_tested, ["statistic", "note"]].drop_duplicates().to_numpy()
    skip_notes = tuple(f"{statistic} is not tested: {note}." for statistic, note in skipped)
    return Comparison(verdict, reason, table, ("scedbridge", package), skip_notes)


def compare_with_nlme(run: Run) -> Comparison:
    """List REML estimates beside the posterior. The estimands differ, so there is no verdict."""
    remedy = t"Check it with {Option('with_', 'rjags')}."
    if (model := find_model(run)) is None:
        raise InputError(
            t"{Option('with_', 'nlme')} needs a single-case or two-level model from fit, and this "
            t"result is not one. {remedy}"
        )
    if (spec := model.spec).outcome_family.has_latent_errors:
        raise InputError(t"nlme fits normal outcomes only, and this fit is {spec.family}. {remedy}")
    reml, notes = fit_reml(model), []
    names = list(reml.table.index) or list(run.headline)
    table = run.summary.loc[names, ["mean", "sd", "q2.5", "q97.5"]].join(reml.table)
    reason = " ".join(reml.failures) or (
        "REML converged. It uses no priors, and its intervals take the variances and the "
        "autocorrelation as known, so they are usually the narrower."
    )
    if spec.structure.is_averaged:
        notes.append(
            "nlme cannot average over models. It fits the nearest single one: an immediate onset, "
            "every term, one error SD for all conditions and no restart of the errors."
        )
    if model.hierarchy and model.hierarchy.clusters:
        notes.append(
            "nlme's degrees of freedom count sessions, not clusters, so its intervals are too "
            "narrow when clusters are few."
        )
    if spec.structure.pooling == "heterogeneous":
        notes.append("nlme gives each case its own error SD, but all cases one autocorrelation.")
    if spec.structure.is_autocorrelated and not spec.variant.has_stationary_errors:
        notes.append("nlme's errors are stationary; the paper's first error has SD sigma.")
    estimates, errors = reml.table["reml"], reml.table["reml_se"]
    sd_errors = {
        sd_key.name: errors.get(key.name, np.nan)
        for term, key in zip(
            model.design_matrix.term_keys, list_coefficient_keys(model), strict=True
        )
        for sd_key in (term.between_case_sd, term.between_cluster_sd)
    }
    zero_sds = [name for name, se in sd_errors.items() if estimates.get(name, np.nan) < 0.01 * se]
    rhos = [n for n, rho in estimates.items() if split_element(n)[0] == "rho" and abs(rho) > 0.999]
    for names, boundary in ((zero_sds, "zero"), (rhos, "-1 or 1")):
        if names:
            notes.append(f"REML puts {format_list(names, 6)} at the boundary of {boundary}.")
    labels = "scedbridge", "nlme"
    return Comparison(None, reason, table.rename_axis("parameter"), labels, tuple(notes))
