"""Decide whether two results are the same within Monte Carlo error."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bridge.compare import node_verdicts
from bridge.compare.names import find_elements, find_same_array, match_names, require_elements
from bridge.compare.node_verdicts import DEPENDENCE, GROSS_NOTE, MatchedResult
from bridge.compare.posterior_statistics import (
    COMPARISON_RULE,
    compute_rounding_bound,
    detect_stored_digits,
)
from bridge.compare.result import DIFFERENT, INCOMPLETE, SAME, TOO_FEW_DRAWS, Comparison
from bridge.diagnostics import limit_blas_threads
from bridge.errors import InputError, Option
from bridge.formatting import format_count, format_list
from bridge.posterior.draws import Draws
from bridge.results.importers.summary_table import SummaryTable


@limit_blas_threads()
@np.errstate(all="ignore")  # Undefined statistics are NaN, which the rules handle.
def compare_results(
    a: Draws | SummaryTable,
    b: Draws | SummaryTable,
    *,
    mapping: Mapping[str, str] | None = None,
    only: Sequence[str] = (),
    labels: tuple[str, str] = ("A", "B"),
    table_ess: float | None = None,
) -> Comparison:
    """Compare the nodes of `a` and `b`. `mapping`, `only` and `table_ess` are as in `bridge.diff`.

    They are different if any node's mean, quantile, SD, tails or dependence on another node is
    further apart than chance explains for that many nodes. They are the same if none is and both
    meet `COMPARISON_RULE`, or if their draws are identical. Otherwise there are too few draws to
    tell. A table's row that is neither compared nor excluded turns "same" into "incomplete".
    """
    if table_ess is not None and not 1 <= table_ess <= 1e12:
        raise InputError(t"{Option('table_ess')} is {table_ess}; give 1 or more draws.")
    if not (matches := match_names(a.names, b.names, mapping)):
        raise InputError(
            t"{labels[0]} and {labels[1]} have no node in common: the first has "
            t"{format_list(a.names, 3)}, and the second {format_list(b.names, 3)}. Pair them with "
            t"{Option('map')}, such as {a.names[0]} with {b.names[0]}."
        )
    names = [] if only else list(matches)
    for name in only:
        option = Option("only", name)
        names += require_elements(name, list(matches), option, "what both results share")
    pairs = {name: matches[name] for name in names}
    side_a, notes_a = _prepare_side(a, list(pairs), table_ess, "A")
    side_b, notes_b = _prepare_side(b, list(pairs.values()), table_ess, "B")
    table, notes = node_verdicts.compare_nodes(side_a, side_b), notes_a + notes_b
    if not (is_identical := _has_identical_draws(side_a, side_b)):
        notes += node_verdicts.apply_dependence_test(table, side_a, side_b)
    table.insert(0, "name_in_b", side_b.names)
    if aliases := [f"{name} = {alias}" for name, alias in pairs.items() if name != alias]:
        notes.append(f"Paired under different names: {format_list(aliases, 6)}.")
    verdict, reason = _combine_verdicts(table)
    if is_identical:
        if verdict != SAME:
            notes.append(f"They are too few or too poorly mixed to rely on. {reason}")
        table["verdict"] = verdict = SAME
        nodes = format_count(len(table), "node")
        reason = f"The draws of {nodes} are identical, to the digits that were saved."
    elif verdict == SAME:
        # The shift in a normal node that would exceed the limit with probability 0.95.
        shift = (table["limit"] + 1.645) * np.sqrt(1 / table["ess_a"] + 1 / table["ess_b"])
        notes += _group_notes(table[table["note"] != ""])
        notes.append(f"A shift of under {shift.max():.2f} posterior SDs could have gone unseen.")
    if uncompared := _describe_uncompared_rows(a, b, matches, only):
        if verdict == SAME:
            verdict, reason = INCOMPLETE, f"{uncompared} {reason}"
        else:
            notes.append(uncompared)
    matched_b = set(matches.values())
    only_a = tuple(name for name in a.names if name not in matches)
    only_b = tuple(name for name in b.names if name not in matched_b)
    draws = a if isinstance(a, Draws) else None, b if isinstance(b, Draws) else None
    return Comparison(verdict, reason, table, labels, tuple(notes), only_a, only_b, draws)


def _describe_uncompared_rows(
    a: Draws | SummaryTable, b: Draws | SummaryTable, matches: dict[str, str], only: Sequence[str]
) -> str:
    """Name the tables' rows that were neither compared nor excluded; empty if there are none."""
    sentences, identity = [], {name: name for name in matches}
    # `aliases` maps each matched node of A to its name on that side.
    sides = ("A", a, identity), ("B", b, matches)
    for (label, table, aliases), (_, other, other_aliases) in (sides, sides[::-1]):
        if not isinstance(table, SummaryTable):
            continue
        matched, other_matched = set(aliases.values()), set(other_aliases.values())
        # A row without content is a subheading, unless it names a node of the other side.
        remaining = [name for name in other.names if name not in other_matched]
        unread = [*table.unread_rows, *match_names(table.blank_rows, remaining)]
        unmatched = [name for name in table.names if name not in matched]
        if only:  # Only the rows of an array that `only` selects whole are still required.
            arrays = [n for n in only if not (n.rstrip().endswith(("]", ")")) or n in aliases)]
            members = [aliases[node] for n in arrays for node in find_elements(n, list(aliases))]
            unmatched, unread = (find_same_array(members, rows) for rows in (unmatched, unread))
        if unread:
            sentences.append(f"{label} has no readable figure for {format_list(unread, 6)}.")
        if unmatched:
            sentences.append(
                f"No node matches {len(unmatched):,} of the {len(table.names):,} rows of {label}: "
                f"{format_list(unmatched, 6)}."
            )
    remedy = "Correct such rows, pair them with --map, or name the nodes to compare with --only."
    return " ".join([*sentences, remedy]) if sentences else ""


def _prepare_side(
    result: Draws | SummaryTable, names: list[str], table_ess: float | None, label: str
) -> tuple[MatchedResult, list[str]]:
    """Determine the stored digits of draws, or the ESS of a table's rows with notes on it."""
    if isinstance(result, Draws):
        digits = detect_stored_digits(result.values)
        return MatchedResult(result, names, np.empty(0), np.empty(0, bool), digits), []
    columns = ["mean", "sd", "mcse", "ess", "crude_ess", "draws"]
    values, rounding = (f.reindex(names, columns=columns) for f in (result.values, result.rounding))
    sd, mcse, crude_ess = values["sd"], values["mcse"], values["crude_ess"]
    ess = (sd / mcse).where((mcse > 0) & (sd > 0)) ** 2
    # A coarsely rounded MC error counts as the largest value that it can represent.
    ess = ess.mask(rounding["mcse"] > mcse / 10, ess / (1 + rounding["mcse"] / mcse) ** 2)
    ess = values["ess"].where(values["ess"] > 0).fillna(ess)
    default_ess, notes = table_ess or COMPARISON_RULE.min_ess, []
    if unstated := list(sd.index[ess.isna() & (sd != 0)]):
        notes.append(
            f"{label} gives no Monte Carlo error for {format_list(unstated, 3)}, so an ESS of "
            f"{default_ess:,.0f} is assumed. State another with --table-ess."
        )
    if coarse := list(sd.index[(rounding["mean"] > sd / 2) & (sd > 0)]):
        notes.append(
            f"{label} is rounded by more than half an SD for {format_list(coarse, 3)}, which hides "
            "any smaller difference."
        )
    is_assumed = ess.isna().to_numpy() & (table_ess is None)
    ess = ess.fillna(np.fmin(default_ess, values["draws"]))
    # n.eff is too imprecise to use, unless so small as to show poor mixing. It is 1 for a constant.
    crude_ess = crude_ess.where((crude_ess > 1) & (crude_ess < COMPARISON_RULE.min_ess / 4))
    return MatchedResult(result, names, np.fmin(ess, crude_ess).to_numpy(), is_assumed), notes


def _has_identical_draws(a: MatchedResult, b: MatchedResult) -> bool:
    if not (isinstance(a.result, Draws) and isinstance(b.result, Draws)):
        return False
    if a.result.values.shape[1:] != b.result.values.shape[1:]:
        return False
    for name_a, name_b in zip(a.names, b.names, strict=True):
        x, y = a.result[name_a], b.result[name_b]
        tolerance = compute_rounding_bound(x, a.digits) + compute_rounding_bound(y, b.digits)
        is_equal = (x == y) | (np.isnan(x) & np.isnan(y))
        if not (is_equal | (np.isfinite(tolerance) & (abs(x - y) <= tolerance))).all():
            return False
    return True


def _combine_verdicts(table: pd.DataFrame) -> tuple[str, str]:
    """Return the overall verdict and its reason."""
    nodes = format_count(len(table), "node")
    if len(rows := table[table["verdict"] == DIFFERENT]):
        subject = f"{len(rows):,} of {nodes} {'differs' if len(rows) == 1 else 'differ'}"
        return DIFFERENT, f"{subject} beyond Monte Carlo error. {_describe_largest(rows)}"
    if len(rows := table[table["verdict"] == TOO_FEW_DRAWS]):
        causes = " ".join(_group_notes(rows))
        return TOO_FEW_DRAWS, f"{len(rows):,} of {nodes} cannot be judged. {causes}"
    verb = "agrees" if len(table) == 1 else "agree"
    return SAME, f"{nodes} {verb} within Monte Carlo error. {_describe_largest(table)}"


def _group_notes(rows: pd.DataFrame) -> list[str]:
    return [f"{format_list(group.index, 3)}: {note}." for note, group in rows.groupby("note")]


def _describe_largest(rows: pd.DataFrame) -> str:
    row = rows.iloc[int(np.argmax(rows["z"].abs()))]
    subject, size = f"{row['statistic']} of {row.name}", f"{abs(row['z']):.1f} standard errors"
    limit = f"chance explains up to {row['limit']:.1f}"
    if row["note"] == GROSS_NOTE:
        return f"The {subject} is {GROSS_NOTE}."
    if row["statistic"] == DEPENDENCE:
        return f"The largest difference is in the {subject}: {row['note']}, {size} apart; {limit}."
    if row["z"] == 0:
        return "No difference goes beyond rounding."
    if np.isinf(row["z"]):
        return f"{row.name} has no such error, yet its {row['statistic']} differs."
    return f"The largest difference is {size}, in the {subject}; {limit}."
