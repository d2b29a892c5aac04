"""Map phase labels to conditions, and detect the baseline and the design.

The baseline is identified by its label or by time order, never by alphabetical order.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from statistics import median

import numpy as np

from bridge.arrays import FloatArray
from bridge.data.headings import BASELINE_OPTION
from bridge.data.labels import Cell, build_sort_key, match_labels, normalize_label
from bridge.data.study import Design
from bridge.errors import InputError, Option
from bridge.formatting import format_list

type PhaseSequence = list[tuple[str, int]]
"""One case's phases in time order: the condition and its number of sessions."""

BASELINE_LABEL, _TREATMENT_LABEL = "baseline", "treatment"
"""The labels of conditions that clusters name differently."""

_BASELINE_WORDS = (
    r"base[ _-]?line|l[ií]n(ea|ha) (d[ei] )?base|(ligne|niveau) de base|grund(rate|linie)|"
    r"basisli(nie|jn)|bas(is)?linje"
)
_BASELINE = re.compile(rf"(return to )?({_BASELINE_WORDS}|bl)( phase| probes?| condition)?|base|lb")
_TREATMENT_WORDS = r"treat(ment)?|int(ervention)?|tx|trt|training"
_PRETEST = rf"(pre|before)[ -]?(test|{_TREATMENT_WORDS})?"
# Usual names for a baseline that can also mean something else, so time order has to agree.
_LIKELY_BASELINE = re.compile(
    rf"(phase )?a|0|false|no|none|off|control|{_PRETEST}|.*(\b({_BASELINE_WORDS})\b|as usual).*"
)
_TREATMENT = re.compile(rf"({_TREATMENT_WORDS}|post([ -]?test)?|follow[ -]?up|maintenance)\b")
_LATER_PHASE = re.compile(r"withdrawal|reversal|generali[sz]ation|fading|placebo|(no|without) .+")
_LETTER = r"[a-d]\d?['’′]*"
_LETTERED_LABEL = re.compile(
    rf"(?i)(.+?) ?\({_LETTER}\)|{_LETTER} ?\((.+)\)|{_LETTER}(?: [-–=]|[:.)]) (.+)"
)
_NUMBERING = re.compile(
    r"(?i)^(\d\S*|first|second|third) |(?<=[^\d\W_])([ _.#-]*\d+|[ _-](i{1,3}|iv)|['’′]+)$"
)
_NUMERALS = {"second": 2, "third": 3, "ii": 2, "iii": 3, "iv": 4}


def strip_numbering(label: str) -> str:
    """Remove a repeat number or phase letter: A for A2 or A', Baseline for Baseline (A)."""
    if match := _LETTERED_LABEL.fullmatch(label):
        label = next(filter(None, match.groups()))
    return _NUMBERING.sub("", label)


def get_stem(cell: Cell) -> str:
    return strip_numbering(normalize_label(cell))


def _parse_repeat_number(label: str) -> str:
    """Return which repeat of its condition `label` names: "2" for B2, B' or Treatment II."""
    if digits := re.findall(r"\d+", label):
        return str(digits[-1])
    text = normalize_label(label)
    numerals = [_NUMERALS[word] for word in re.findall(r"[a-z]+", text) if word in _NUMERALS]
    return str(numerals[-1] if numerals else 1 + len(re.findall(r"['′](?![a-z])", text)))


def is_baseline_word(cell: Cell) -> bool:
    return (stem := get_stem(cell)) == "a" or bool(_BASELINE.fullmatch(stem))


def is_likely_baseline(label: str) -> bool:
    """Return whether `label` is a usual name for a baseline, even if it can mean something else."""
    return is_baseline_word(label) or bool(_LIKELY_BASELINE.fullmatch(get_stem(label)))


def is_likely_treatment(label: str) -> bool:
    return bool(_TREATMENT.match(stem := get_stem(label))) or stem in ("b", "c", "d")


def is_phase_word(label: str) -> bool:
    is_known = is_likely_baseline(label) or is_likely_treatment(label)
    return is_known or bool(_LATER_PHASE.fullmatch(get_stem(label)))


def is_initial_baseline(label: str) -> bool:
    """Return whether `label` implies coming first in time, as "A" or "Baseline 2" does not."""
    return bool(re.fullmatch(rf"{_BASELINE_WORDS}|bl|{_PRETEST}", normalize_label(label)))


def find_baseline(by_case: Mapping[str, PhaseSequence], baseline: object) -> tuple[list[str], str]:
    """Return the labels that mean baseline, and the reason. `baseline` is the user's choice."""
    sequences = list(by_case.values())
    labels = sorted({name for each in sequences for name, _ in each}, key=build_sort_key)
    stems = {name: get_stem(name) for name in labels}
    if baseline is not None:
        by_stem = [name for name in labels if stems[name] == normalize_label(str(baseline))]
        if matches := match_labels(baseline, labels) or by_stem:
            return matches, "as asked"
        raise InputError(
            t"there is no phase {baseline!r} for {Option('baseline')}. "
            t"Choose from {format_list(labels)}."
        )
    if matches := [name for name in labels if _BASELINE.fullmatch(stems[name])]:
        return matches, "by its label"

    starts = Counter(each[0][0] for each in sequences)
    negated = {f"{no} {stem}" for stem in stems.values() for no in ("no", "without")}
    likely = [n for n in labels if _LIKELY_BASELINE.fullmatch(stems[n]) or stems[n] in negated]
    leading = [name for name in likely if 2 * starts[name] >= len(sequences)]
    if len({stems[name] for name in leading}) == 1:
        return [name for name in likely if stems[name] == stems[leading[0]]], "by its label"
    if all([stems[name] for name, _ in each[:3]] == ["b", "a", "b"] for each in sequences):
        return likely, "by its label, in a BAB design"

    first = next(iter(starts))
    is_treated = _TREATMENT.match(stems[first]) or (stems[first] == "b" and "c" in stems.values())
    # Among conditions that alternate from the start, coming first means nothing.
    is_alternating = any(len(each) > 5 and each[0][1] < 3 for each in sequences)
    if len(starts) == 1 and not (likely or is_treated or is_alternating):
        return [first], "because every case starts with it"
    first_phases = "; ".join(
        f"{name} for {format_list((case for case in by_case if by_case[case][0][0] == name), 4)}"
        for name in sorted(starts, key=build_sort_key)[:6]
    )
    raise InputError(
        t"no baseline can be identified among the phases {format_list(labels)}. The first phase is "
        t"{first_phases}. Name the baseline with {BASELINE_OPTION}, or add its missing rows."
    )


def build_phase_sequences(case: Sequence[str], phase: Sequence[str]) -> dict[str, PhaseSequence]:
    """Return each case's phases, from rows sorted by case and time."""
    sequences: dict[str, PhaseSequence] = defaultdict(list)
    for (name, condition), rows in groupby(zip(case, phase, strict=True)):
        sequences[name].append((condition, len(list(rows))))
    return sequences


def merge_repeats(
    sequences: Sequence[PhaseSequence], baselines: list[str], design: Design | None
) -> dict[str, str]:
    """Map labels that number the repeats of a condition, as in A1 B1 A2 B2, to that condition.

    Treatments are merged only where the baseline has several labels too, and their numbers count
    up from 1, as doses do not. Treatment 2 directly after Treatment 1 is another treatment,
    unless every session has its own label.
    """
    if len(baselines) == 1:
        return {}
    merged = dict.fromkeys(baselines, strip_numbering(baselines[0]))
    if design in ("several-treatments", "changing-criterion", "alternating-treatments"):
        return merged
    groups = defaultdict(list)
    treatments = {name for each in sequences for name, _ in each} - {*baselines}
    for name in sorted(treatments, key=build_sort_key):
        groups[normalize_label(strip_numbering(name))].append(name)
    is_per_session = all(length == 1 for each in sequences for _, length in each)
    transitions = {(a, b) for each in sequences for (a, _), (b, _) in pairwise(each)}
    for group in groups.values():
        is_adjacent = any(a in group and b in group for a, b in transitions)
        is_counted = {*map(_parse_repeat_number, group)} == {str(n + 1) for n in range(len(group))}
        if len(group) > 1 and (is_per_session or (is_counted and not is_adjacent)):
            merged |= dict.fromkeys(group, strip_numbering(group[0]))
    return merged


def pool_first_treatments(
    treatments: Sequence[Sequence[str]], design: str | None
) -> tuple[dict[str, str], list[str]]:
    """Map the clusters' different labels for their first treatment to one label, with a note.

    `treatments` has each cluster's labels in order of first use. Labels that occur together in a
    cluster are different treatments, so nothing is mapped.
    """
    firsts = sorted({each[0] for each in treatments if each}, key=build_sort_key)
    later = {normalize_label(label) for each in treatments for label in each[1:]}
    is_distinct = not later.isdisjoint(map(normalize_label, [*firsts, _TREATMENT_LABEL]))
    if len(firsts) < 2 or is_distinct or normalize_label(design) == "several-treatments":
        return {}, []
    note = (
        f"Each cluster's first treatment ({format_list(firsts, 6)}) is pooled as "
        f"{_TREATMENT_LABEL}; --design several-treatments keeps them apart."
    )
    return dict.fromkeys(firsts, _TREATMENT_LABEL), [note]


def align_cluster_labels(
    cluster: Sequence[str],
    case: Sequence[str],
    session: FloatArray,
    phase: list[str],
    baseline: object,
    design: Design | None,
) -> tuple[list[str], object, list[str]]:
    """Return `phase` with one label for the clusters' baselines and one for their first treatments.

    The new value of `baseline` and notes follow. Ambiguous labels are returned as they are, for
    `build_study` to refuse.
    """
    unchanged: tuple[list[str], object, list[str]] = phase, baseline, []
    if len(pairs := set(zip(cluster, phase, strict=True))) == len({*cluster}) * len({*phase}):
        return unchanged
    rows = defaultdict(list)
    for row in np.lexsort((session, np.array(case))).tolist():
        rows[cluster[row]].append(row)
    sequences = {
        name: build_phase_sequences([case[r] for r in each], [phase[r] for r in each])
        for name, each in rows.items()
    }
    by_case = {name: each for group in sequences.values() for name, each in group.items()}
    shared: list[str] = []
    with suppress(InputError):
        shared = find_baseline(by_case, baseline)[0]
    if baseline is not None and not shared:
        return unchanged
    shared_repeats = merge_repeats([*by_case.values()], shared, design) if shared else {}
    baselines, repeats = dict.fromkeys(rows, shared), dict.fromkeys(rows, shared_repeats)
    others = [name for name in rows if not any((name, label) in pairs for label in shared)]
    for name in others:
        try:
            baselines[name] = find_baseline(sequences[name], None)[0]
        except InputError:
            return unchanged
        repeats[name] = merge_repeats([*sequences[name].values()], baselines[name], design)
    treatments = {}
    for name, each in rows.items():
        treated = sorted((session[r], phase[r]) for r in each if phase[r] not in baselines[name])
        treatments[name] = [*dict.fromkeys(repeats[name].get(x, x) for _, x in treated)]
    baseline_labels = sorted({x for each in baselines.values() for x in each}, key=build_sort_key)
    is_conflicting = any(x in baseline_labels and x not in baselines[name] for name, x in pairs)
    if is_conflicting or not all(treatments[name] for name in others):
        return unchanged
    pooled, notes = pool_first_treatments([*treatments.values()], design)
    if not (pooled or others):
        return unchanged
    aligned = []
    for name, label in zip(cluster, phase, strict=True):
        condition = repeats[name].get(label, label)
        baseline_label = BASELINE_LABEL if others else label
        is_baseline = label in baselines[name]
        aligned.append(baseline_label if is_baseline else pooled.get(condition, condition))
    if others:
        text = f"The clusters' baselines ({format_list(baseline_labels, 6)}) are read as one."
        return aligned, None, [text, *notes]
    return aligned, baseline, notes


def fill_criterion(case: Sequence[str], phase: Sequence[str], criterion: FloatArray) -> FloatArray:
    """Forward-fill the NaNs of `criterion` within each phase."""
    filled = criterion.copy()
    for row in (np.flatnonzero(np.isnan(criterion[1:])) + 1).tolist():
        if (case[row], phase[row]) == (case[row - 1], phase[row - 1]):
            filled[row] = filled[row - 1]
    return filled


def build_step_labels(
    case: Sequence[str], phase: Sequence[str], criterion: FloatArray, baseline: str
) -> list[str] | None:
    """Return each row's label with a condition per step, or None if `criterion` never changes."""
    levels = [None if np.isnan(value) else float(value) for value in criterion]
    rows = list(zip(case, phase, levels, strict=True))
    treated = {row for row in rows if row[1] != baseline and row[2] is not None}
    if len({(name, level) for name, _, level in treated}) == len({row[0] for row in treated}):
        return None
    varied = {condition for (_, condition), n in Counter(r[:2] for r in treated).items() if n > 1}
    steps: Counter[tuple[str, str]] = Counter()
    labels = []
    for (name, condition, _), run in groupby(rows):
        steps[name, condition] += 1
        step = f"{condition} step {steps[name, condition]}" if condition in varied else condition
        labels += [step] * len(list(run))
    return labels


def detect_design(sequences: Sequence[PhaseSequence], is_staggered: bool) -> Design:
    """Return the design that the order and length of the phases imply."""
    treated = [each for each in sequences if len(each) > 1]
    returning = [each for each in treated if len(dict(each)) < len(each)]
    # Three or more points make a phase, so shorter runs that keep switching are an alternation.
    rapid = [each for each in returning if len(each) > 5 and median(n for _, n in each[1:]) <= 2]
    if returning:
        return "alternating-treatments" if 2 * len(rapid) > len(treated) else "reversal"
    if len({name for each in sequences for name, _ in each}) > 2:
        return "several-treatments"
    return "multiple-baseline" if is_staggered else "AB"
