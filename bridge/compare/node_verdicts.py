"""Score each node's statistics in Monte Carlo standard errors, and derive its verdict."""

import re
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bridge.arrays import BoolArray, FloatArray
from bridge.compare import dependence, gross_differences, quantiles
from bridge.compare.posterior_statistics import (
    COMPARISON_RULE,
    LIGHT_TAIL_KURTOSIS,
    MAX_DIGITS,
    PosteriorStatistics,
    compute_draw_statistics,
    compute_z,
    extract_table_statistics,
)
from bridge.compare.result import DIFFERENT, SAME, TOO_FEW_DRAWS
from bridge.diagnostics import BLOCK_SIZE
from bridge.posterior.draws import Draws
from bridge.results.importers.summary_table import SummaryTable

FALSE_ALARM_RATE = 0.01
"""The maximum probability that two runs of one model are called different, over all nodes."""
DEPENDENCE = "dependence"
GROSS_NOTE = "too far apart for any Monte Carlo error"

_MIN_QUANTILE_ESS = 100
_QUANTILE_LEVELS = {0.025, 0.25, 0.5, 0.75, 0.975}
# The remainder goes to the dependence test or, against a table, to two tests of the SD.
_NODE_FALSE_ALARM_RATE = FALSE_ALARM_RATE - max(
    dependence.FALSE_ALARM_RATE, 2 * gross_differences.FALSE_ALARM_RATE
)
_IMPRECISE_NOTE = "apart, but a table cannot show by how many errors"
_SUSPECT_NOTE = "the SDs are far apart, but there are too few extreme draws to rule out chance"
_CENTRES_NOTE = "only the centres were compared, for lack of an SD, quantiles or an interval"


@dataclass(frozen=True, eq=False)
class MatchedResult:
    """A result with the names of its matched nodes and, for a table, the ESS of each."""

    result: Draws | SummaryTable
    names: list[str]
    table_ess: FloatArray
    is_ess_assumed: BoolArray
    digits: int = MAX_DIGITS

    def compute_statistics(self, rows: slice, levels: list[float]) -> PosteriorStatistics:
        if isinstance(self.result, Draws):
            values = self.result.select(self.names[rows]).values
            return compute_draw_statistics(values, levels, self.digits)
        ess, is_assumed = self.table_ess[rows], self.is_ess_assumed[rows]
        return extract_table_statistics(self.result, self.names[rows], ess, is_assumed)


@dataclass(frozen=True, eq=False)
class _Score:
    """The first side minus the second, by node; NaN where either lacks the statistic.

    A large `z` gives "different" where it `is_decisive`, only prevents "same" where it
    `is_approximate`, and is otherwise just reported. Whatever `z`, `is_gross` gives "different"
    and `is_suspect` prevents "same".
    """

    z: FloatArray
    is_decisive: BoolArray | bool = True
    is_approximate: BoolArray | bool = False
    is_gross: BoolArray | bool = False
    is_suspect: BoolArray | bool = False


def compare_nodes(a: MatchedResult, b: MatchedResult) -> pd.DataFrame:
    """Return one row per node, with its verdict and each statistic on both sides."""
    results = a.result, b.result
    table_levels = (each.quantile_levels for each in results if isinstance(each, SummaryTable))
    levels = sorted(_QUANTILE_LEVELS.union(*table_levels))
    draw_counts = [each.values[0].size for each in results if isinstance(each, Draws)]
    step, blocks = max(1, 8 * BLOCK_SIZE // max(draw_counts, default=1)), []
    for start in range(0, len(a.names), step):
        sides = (side.compute_statistics(slice(start, start + step), levels) for side in (a, b))
        blocks.append(_compare_block(next(sides), next(sides), len(a.names)))
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return pd.DataFrame(columns, index=pd.Index(a.names, name="parameter"))


def apply_dependence_test(table: pd.DataFrame, a: MatchedResult, b: MatchedResult) -> list[str]:
    """Mark in `table` the nodes whose dependence differs, and return notes on what was not tested.

    A node that already differs is left out, since it would distort its partners' correlations.
    """
    if not (isinstance(a.result, Draws) and isinstance(b.result, Draws)):
        return []
    is_mixed = table[["ess_a", "ess_b"]].min(axis=1) >= dependence.MIN_NODE_ESS
    is_varying = (table[["sd_a", "sd_b"]] > 0).all(axis=1)
    rows = np.flatnonzero(is_mixed & is_varying & (table["verdict"] != DIFFERENT))
    names = [a.names[row] for row in rows]
    differences = dependence.find_pair_differences(
        dependence.NodeDraws([a.result[name] for name in names], table["ess_a"].to_numpy()[rows]),
        dependence.NodeDraws([b.result[b.names[i]] for i in rows], table["ess_b"].to_numpy()[rows]),
        min(a.digits, b.digits),
    )
    for difference in differences:
        measure = "rank correlation" if difference.is_monotone else "folded-rank correlation"
        r_a, r_b = difference.correlations
        for node, partner in permutations(difference.nodes):
            note = f"its {measure} with {names[partner]} is {r_a:z.2f} in A and {r_b:z.2f} in B"
            cells = [DIFFERENT, DEPENDENCE, difference.z, difference.limit, note]
            table.loc[names[node], ["verdict", "statistic", "z", "limit", "note"]] = cells
    if len(rows) and (window := dependence.get_window_size(len(rows))) < len(rows) - 1:
        return [f"Dependence was compared only between nodes up to {window:,} rows apart."]
    return []


def _compare_block(
    a: PosteriorStatistics, b: PosteriorStatistics, node_count: int
) -> dict[str, np.ndarray]:
    """Return the result columns for some of a comparison's `node_count` nodes."""
    scores = _compute_scores(a, b, node_count)
    names, is_finite = np.array(list(scores)), a.is_finite & b.is_finite
    # Shaped (statistics, nodes). Adding 0.0 removes -0.0.
    z = np.where(is_finite, [score.z for score in scores.values()], np.nan) + 0.0
    is_decisive, is_approximate, is_gross, is_suspect = (
        ~np.isnan(z) & [is_finite & getattr(score, flag) for score in scores.values()]
        for flag in ("is_decisive", "is_approximate", "is_gross", "is_suspect")
    )
    is_tested = is_decisive | is_approximate
    has_test, has_gross = is_tested.any(axis=0), is_gross.any(axis=0)
    # Bonferroni's bound. An ESS is itself estimated, on about a fifth as many degrees of freedom.
    min_ess = [np.min([s.ess[n] for n in ("bulk", *s.quantile_levels)], axis=0) for s in (a, b)]
    alpha = _NODE_FALSE_ALARM_RATE / (node_count * np.maximum(is_tested.sum(axis=0), 1))
    limit = -stdtrit(np.maximum(np.minimum(*min_ess) / 5, 1), alpha / 2)
    is_extreme = abs(z) > limit
    is_different = (is_extreme & is_decisive).any(axis=0)
    is_eligible = np.select([is_different, has_gross], [is_decisive, is_gross], is_tested)
    worst = np.where(is_eligible, abs(z), -1).argmax(axis=0)

    rules = [
        (~is_finite, TOO_FEW_DRAWS, "some draws or figures are missing or infinite"),
        (is_different, DIFFERENT, ""),
        (has_gross, DIFFERENT, GROSS_NOTE),
        (~has_test, TOO_FEW_DRAWS, "no statistic in common"),
        (~is_tested[names != "sd"].any(axis=0), TOO_FEW_DRAWS, "nothing but the SD to compare"),
    ]
    max_r_hat, min_bulk_ess = COMPARISON_RULE.max_r_hat, COMPARISON_RULE.min_ess
    for label, side, ess in zip("AB", (a, b), min_ess, strict=True):
        failures = {
            f"not converged: R-hat over {max_r_hat}": side.r_hat > max_r_hat,
            f"an ESS under {min_bulk_ess}": side.ess["bulk"] < min_bulk_ess,
            f"a quantile's ESS under {_MIN_QUANTILE_ESS}": ess < _MIN_QUANTILE_ESS,
        }
        rules += [(mask, TOO_FEW_DRAWS, f"{label} has {text}") for text, mask in failures.items()]
    rules += [
        ((is_extreme & is_approximate).any(axis=0), TOO_FEW_DRAWS, _IMPRECISE_NOTE),
        (is_suspect.any(axis=0), TOO_FEW_DRAWS, _SUSPECT_NOTE),
        (is_extreme.any(axis=0), SAME, "the quantiles agree, but the less reliable SDs are apart"),
        (~is_tested[~np.isin(names, ["mean", "median"])].any(axis=0), SAME, _CENTRES_NOTE),
    ]
    conditions, verdicts, notes = zip(*rules, strict=True)
    columns = {
        "verdict": np.select(conditions, verdicts, SAME),
        "statistic": np.where(has_test, names[worst], ""),
        "z": np.where(has_test, z[worst, np.arange(len(worst))], np.nan),
        "limit": limit,
        "note": np.select(conditions, notes, ""),
        "ess_a": a.ess["bulk"],
        "ess_b": b.ess["bulk"],
    }
    for name, row in zip(scores, z, strict=True):
        ends = [name.replace("interval", end) for end in ("lower", "upper")]
        for statistic in ends if name != "tails" else ():
            columns |= {f"{statistic}_a": a[statistic], f"{statistic}_b": b[statistic]}
        columns[f"{name}_z"] = row
    return columns


def _compute_scores(
    a: PosteriorStatistics, b: PosteriorStatistics, node_count: int
) -> dict[str, _Score]:
    """Score every statistic that both sides have."""
    if a.is_table and not b.is_table:
        return {n: replace(s, z=-s.z) for n, s in _compute_scores(b, a, node_count).items()}
    shared_names = [name for name in a.quantile_levels if name in b.estimates]
    scores = {name: _Score(quantiles.score_quantile(a, b, name)) for name in shared_names}
    if a.is_table:
        for end, z in quantiles.score_interval_ends(a, b).items():
            scores[end] = _Score(z, is_decisive=False, is_approximate=True)
    else:
        for mass in b.interval_masses:
            scores[f"interval{mass}"] = _Score(quantiles.score_interval(a, b, mass))
    has_spread = np.zeros_like(a.is_finite)
    for name in scores.keys() - {"median"}:
        has_spread |= ~np.isnan(scores[name].z)
    scores = _score_moments(a, b, has_spread, node_count) | scores
    if not b.is_table:
        return scores | {"tails": _Score(quantiles.score_tails(a, b))}
    for statistic, is_gross in gross_differences.find_gross_locations(a, b).items():
        name = statistic if statistic in scores else re.sub("lower|upper", "interval", statistic)
        if name in scores:
            scores[name] = replace(scores[name], is_gross=scores[name].is_gross | is_gross)
    return scores


def _score_moments(
    a: PosteriorStatistics, b: PosteriorStatistics, has_spread: BoolArray, node_count: int
) -> dict[str, _Score]:
    """Score the mean and the SD. `has_spread` flags the nodes with a quantile or interval score."""

    def score_moment(name: str, scale: FloatArray) -> FloatArray:
        if name not in a.estimates or name not in b.estimates:
            return np.full_like(scale, np.nan)
        error = scale * np.sqrt(1 / a.ess[name] + 1 / b.ess[name])
        return compute_z(a[name] - b[name], a.compute_tolerance(b, name), error)

    # The larger SD serves both sides, since one that missed a rare huge draw has too small an SD.
    sds = np.array([side.max_sd if side.is_table else side["sd"] for side in (a, b)])
    normal_sds = np.array([side.estimate_normal_sd() for side in (a, b)])
    kurtosis = np.fmax(a.kurtosis, b.kurtosis)
    is_light = kurtosis <= LIGHT_TAIL_KURTOSIS
    mean_z = score_moment("mean", np.fmax(*np.where(np.isnan(sds), normal_sds, sds)))
    is_mean_decisive = ~np.isnan(a["sd"] + b["sd"]) | is_light
    sd_z = score_moment("sd", np.fmax(*sds) * np.sqrt((np.fmax(kurtosis, 3) - 1) / 4))
    # An SD is decisive only under light tails. Constant draws may just have missed a rare value.
    is_sd_decisive = is_light & (~has_spread | (a["sd"] > 0) & (b["sd"] > 0))
    is_near_normal = (a["sd"] <= 1.25 * normal_sds[0]) & (b["sd"] <= 1.25 * normal_sds[1])
    is_apart = np.isnan(kurtosis) & is_near_normal & (abs(np.log(a["sd"] / b["sd"])) > np.log(1.5))
    flags = gross_differences.classify_sds(a, b, sd_z, node_count)
    return {
        "mean": _Score(mean_z, is_mean_decisive, ~is_mean_decisive),
        "sd": _Score(sd_z, is_sd_decisive, ~has_spread | is_apart, *flags),
    }
