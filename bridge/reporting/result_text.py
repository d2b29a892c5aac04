"""A fit's effects as sentences for a reader without statistics."""

from collections.abc import Iterator
from functools import cached_property
from itertools import dropwhile, islice
from typing import NamedTuple

import numpy as np

from bridge.formatting import format_count, format_interval, format_number, format_percent
from bridge.models.design_matrix import build_treatment_key, list_predictor_names
from bridge.models.model import Model
from bridge.models.model_space import ONSET_KINDS
from bridge.models.units import STANDARDISED_SUFFIX
from bridge.parameter_keys import ParameterKey
from bridge.results import estimates
from bridge.results.estimates import compute_clear_sign
from bridge.results.run import Run

# Beyond this many, only the last and the first condition get a sentence of their own.
_MAX_CONDITIONS, _MAX_ALTERNATING_CONDITIONS = 3, 8
_MAX_SD_RATIO = 10
_MAX_PHASE_CHANGES, _MAX_ONSET_CASES = 5, 3
# The least probability for "probably": of an onset or of no change, and of a direction.
_LIKELY_PROBABILITY, _PROBABLE_DIRECTION = 0.75, 0.9
_MAX_MODERATORS = 4
_STANDARDISED_UNIT = ", in each case's residual SDs"


class _DirectionWords(NamedTuple):
    """The words for a positive (1) and a negative (-1) effect."""

    verbs: dict[int, str]
    comparatives: dict[int, str]
    nouns: dict[int, str]


_RAW_WORDS = _DirectionWords(
    {1: "rose", -1: "fell", 0: "did not clearly change"},
    {1: "higher", -1: "lower"},
    {1: "increase", -1: "decrease"},
)
_DIRECTED_WORDS = _DirectionWords(
    _RAW_WORDS.verbs | {1: "improved", -1: "worsened"},
    {1: "better", -1: "worse"},
    {1: "improvement", -1: "deterioration"},
)


def format_result_sentences(run: Run, model: Model) -> list[str]:
    """Return the headline, followed by the sentences that add to it."""
    return list(_ResultFormatter(run, model).format_sentences())


class _ResultFormatter:
    def __init__(self, run: Run, model: Model) -> None:
        self.run, self.model, self.study = run, model, model.study
        self.effects = estimates.build_effects_table(run, model).set_index("parameter")
        self.phase_changes = estimates.map_phase_changes(run, model)
        self.scale = model.spec.outcome_family.effect_scale
        self.verbs, self.comparatives, self.nouns = (
            _DIRECTED_WORDS if model.is_directed else _RAW_WORDS
        )
        self.clusters = model.hierarchy.clusters if model.hierarchy else ()
        self.labels = [f"“{label}”" for label in self.study.conditions]
        self.is_alternating = self.study.design == "alternating-treatments"

    @cached_property
    def outcome(self) -> str:
        label = self.study.outcome_label.replace("_", " ")
        if self.model.spec.is_standardised:
            label = label.removesuffix(STANDARDISED_SUFFIX)
        return "the outcome" if label.lower() in ("outcome", "y") else f"“{label}”"

    @cached_property
    def measure(self) -> str:
        """The name of an effect's value."""
        if not self.scale.ratio_of:
            return "improvement" if self.model.is_directed else "difference"
        return f"{self.scale.ratio_of} ratio{' towards improvement' * self.model.is_directed}"

    def format_sentences(self) -> Iterator[str]:
        conditions = list(self._find_keys("level_change"))
        # Conditions that alternate have no order, so the last and the first do not summarise them.
        max_count = _MAX_ALTERNATING_CONDITIONS if self.is_alternating else _MAX_CONDITIONS
        if len(conditions) > max_count:
            conditions = [conditions[-1], conditions[0]]
        disagreements = {c: self._describe_disagreement(c) for c in conditions}
        for condition, disagreement in disagreements.items():
            yield from [disagreement] if disagreement else self._describe_treatment(condition)
        yield from self._describe_phase_changes(has_conflict=any(disagreements.values()))
        yield from self._describe_onsets()
        yield from self._describe_contrasts()

    def _find_keys(self, stem: str) -> dict[int, ParameterKey]:
        """Return the key of the effect `stem` for each condition that has it."""
        keys = {c: build_treatment_key(stem, self.study, c) for c in range(1, len(self.labels))}
        return {c: key for c, key in keys.items() if key.name in self.effects.index}

    def _compute_sign(self, key: ParameterKey) -> int:
        return compute_clear_sign(self.run.draws[key.name])

    def _count_cases(self, condition: int) -> int:
        study = self.study
        return len(set(study.case[(study.condition == condition) & ~np.isnan(study.outcome)]))

    def _describe_treatment(self, condition: int) -> Iterator[str]:
        label, case_count = self.labels[condition], self._count_cases(condition)
        mean, level, trend = (
            build_treatment_key(stem, self.study, condition)
            for stem in ("mean_effect", "level_change", "trend_change")
        )
        if mean.name not in self.run.draws:  # Release 0.1.0 had no mean effect.
            scope = f", on average over {case_count:,} cases" if case_count > 1 else ""
            yield f"At the start of {label}{scope}, {self._describe_effect(level)}"
            return
        cases = f"{case_count:,} cases"
        if cluster_count := sum(mean.for_cluster(c).name in self.run.draws for c in self.clusters):
            cases += f" in {format_count(cluster_count, 'cluster')}"
        is_constant = np.array_equal(self.run.draws[mean.name], self.run.draws[level.name])
        if is_constant:
            scope = f", on average over {cases}" if case_count > 1 else ""
            yield f"Under {label}{scope}, {self._describe_effect(mean)}"
        else:
            scope = f" and over {cases}" if case_count > 1 else ""
            yield f"On average over the sessions of {label}{scope}, {self._describe_effect(mean)}"
        yield from self._describe_clusters(mean)
        yield from self._describe_moderators(mean)
        yield from self._describe_cases(mean)
        if is_constant or self.study.design in ("alternating-treatments", "changing-criterion"):
            return
        yield f"At the start of {label}, {self._describe_effect(level)}"
        if trend.name in self.effects.index and (sign := self._compute_sign(trend)):
            unit = self.study.session_label
            unit = "session" if unit.lower() == "session" else f"unit of “{unit}”"
            yield (
                f"During {label} it {self.verbs[sign]} relative to the projected baseline "
                f"(per {unit}: {self._format_estimate(trend)})."
            )

    def _describe_clusters(self, key: ParameterKey) -> Iterator[str]:
        """Yield the SDs of the effect `key` at both levels, and a new cluster's effect."""
        if (name := key.for_new_cluster.name) not in self.run.draws:
            return
        summary, link = self.run.summary, self.model.spec.outcome_family.link_name
        cluster_sd, case_sd = (
            format_number(summary.at[each.name, "median"], digits=2)
            for each in (key.between_cluster_sd, key.between_case_sd)
        )
        yield (
            f"The effect varied with an SD of {cluster_sd} between clusters and {case_sd} between "
            f"the cases of a cluster{f', on the {link} scale' * bool(link)}."
        )
        row = self.effects.loc[name]
        sign, ends = 1 if row["p_positive"] >= row["p_negative"] else -1, row[["q2.5", "q97.5"]]
        interval = format_interval(*ends)
        if self.scale.ratio_of:
            interval = " to ".join(format_number(np.exp(end)) for end in ends)
        yield (
            f"In a new cluster, the 95% prediction interval of the {self.measure} is {interval}, "
            f"and the probability of {self._format_noun(sign)} is "
            f"{format_percent(max(row['p_positive'], row['p_negative']))}."
        )

    def _describe_moderators(self, key: ParameterKey) -> Iterator[str]:
        if self.model.hierarchy is None:
            return
        slopes = [
            (key.by_moderator(name), each.name, contrast)
            for each in self.study.moderators
            for name, contrast in zip(list_predictor_names(each), each.contrasts, strict=True)
        ]
        slopes.sort(key=lambda slope: not self._compute_sign(slope[0]))
        link = self.model.spec.outcome_family.link_name
        for slope, name, description in slopes[:_MAX_MODERATORS]:
            mean, low, high = self.effects.loc[slope.name][["mean", "q2.5", "q97.5"]]
            verb = "clearly varied" if self._compute_sign(slope) else "did not clearly vary"
            yield (
                f"The effect {verb} with “{name}” ({description}{f', {link} scale' * bool(link)}: "
                f"{format_number(mean, high - low)}, "
                f"95% credible interval {format_interval(low, high)})."
            )
        if (omitted_count := len(slopes) - _MAX_MODERATORS) > 0:
            yield f"The table of moderators has {omitted_count} more."

    def _format_noun(self, sign: int) -> str:
        return f"{'an' if sign > 0 else 'a'} {self.nouns[sign]}"

    def _describe_cases(self, key: ParameterKey) -> Iterator[str]:
        """Yield a count of the cases' clear effects, if the average `key` hides any of them."""
        case_keys = (key.with_case(case) for case in self.study.cases)
        signs = [self._compute_sign(each) for each in case_keys if each.name in self.run.draws]
        if len(signs) > 1 and set(signs) - {0, self._compute_sign(key)}:
            counts = [
                f"clearly {word} in {signs.count(sign):,}"
                for sign, word in self.comparatives.items()
                if sign in signs
            ]
            yield f"Case by case, it was {' and '.join(counts)} of the {len(signs):,}."

    def _format_estimate(self, key: ParameterKey) -> str:
        """Return the effect `key` and its interval, as a difference or a ratio."""
        if self.scale.ratio_of:
            row = self.effects.loc[key.with_scale(self.scale.suffix).name]
            estimate = f"{self.measure} {format_number(row['median'])}"
        else:
            row = self.effects.loc[key.name]
            estimate = f"{self.measure} {format_number(row['mean'], row['q97.5'] - row['q2.5'])}"
        return f"{estimate}, 95% credible interval {format_interval(row['q2.5'], row['q97.5'])}"

    def _describe_effect(self, key: ParameterKey) -> str:
        outcome, scale = self.outcome, self.scale
        has_trends = self.model.spec.structure.has_trends
        reference = "projected baseline" if has_trends else "baseline level"
        row = self.effects.loc[key.name]
        rescaled = self.effects.loc[key.with_scale(scale.suffix).name]
        low, high = (rescaled if scale.ratio_of else row)[["q2.5", "q97.5"]]
        is_increase = row["p_positive"] >= row["p_negative"]
        comparative = self.comparatives[1 if is_increase else -1]
        p_zero = 1 - row["p_positive"] - row["p_negative"]
        if p_zero >= _LIKELY_PROBABILITY:
            return (
                f"{outcome} was probably no different from the {reference} "
                f"(probability {format_percent(p_zero)})."
            )
        if not self._compute_sign(key):
            estimate = (
                self._format_estimate(key) + _STANDARDISED_UNIT * self.model.spec.is_standardised
            )
            finding = f"{outcome} was not clearly different from the {reference} ({estimate})"
        elif scale.ratio_of and self.model.is_directed:
            finding = (
                f"{outcome} was {comparative} than the {reference} ({self._format_estimate(key)})"
            )
        elif scale.ratio_of:
            finding = (
                f"the {scale.ratio_of} of {outcome} {scale.verb} "
                f"{format_number(rescaled['median'])} times the {reference} "
                f"(95% credible interval {format_number(low)} to {format_number(high)})"
            )
        else:
            interval = format_interval(low, high) if is_increase else format_interval(-high, -low)
            finding = (
                f"{outcome} was {comparative} than the {reference} by "
                f"{format_number(abs(row['mean']), high - low)} (95% credible interval {interval})"
                f"{self._format_standardised(key, rescaled['mean'])}"
            )
        direction = self._format_noun(1 if is_increase else -1)
        probability = format_percent(max(row["p_positive"], row["p_negative"]))
        no_change = f", and of no change {format_percent(p_zero)}" if p_zero >= 0.01 else ""
        return f"{finding}; the probability of {direction} is {probability}{no_change}."

    def _format_standardised(self, key: ParameterKey, value: float) -> str:
        """Return the effect in SDs, or "" if the baseline varies too little to be the unit."""
        if self.model.spec.is_standardised:
            return _STANDARDISED_UNIT
        ratio_name = ParameterKey("sigma_ratio", key.condition).name
        if (
            ratio_name in self.run.draws
            and self.run.summary.at[ratio_name, "median"] > _MAX_SD_RATIO
        ):
            return ""
        return (
            f", or {format_number(abs(value), digits=2)} {'baseline ' * bool(self.model.space)}SDs"
        )

    def _describe_disagreement(self, condition: int) -> str:
        """Return the headline if the changes to and from `condition` disagree, or else ""."""
        signs = estimates.find_conflicting_signs(self.run, self.model, condition)
        if not signs:
            return ""
        assert self.model.space
        weights = [self.model.space.effect_weights[key][0, :, 0] for key in signs]
        label, case_count = self.labels[condition], int(np.isfinite(weights).any(axis=0).sum())
        subject = self.outcome[0].upper() + self.outcome[1:]
        if case_count > 1:
            subject = f"On average over {case_count:,} cases, {self.outcome}"
        clear = [sign for sign in signs.values() if sign]
        first_key, *later = dropwhile(lambda key: not signs[key], signs)
        is_withdrawn = any(self.phase_changes[key][0] == condition for key in later)
        if len(set(clear)) == 1 and self.phase_changes[first_key][1] == condition and is_withdrawn:
            times = {1: "once", 2: "twice"}.get(len(clear), f"{len(clear)} times")
            return (
                f"{subject} {self.verbs[clear[0]]} {times} and did not return when {label} "
                f"was withdrawn, so the reversal does not show that {label} caused the change."
            )
        oriented = [s if self.phase_changes[key][1] else -s for key, s in signs.items()]
        return (
            f"{subject} changed clearly and consistently at only "
            f"{max(oriented.count(1), oriented.count(-1))} of the {len(signs)} changes between "
            f"{self.labels[0]} and {label}, so the reversal does not show a repeatable effect."
        )

    def _describe_phase_changes(self, has_conflict: bool) -> Iterator[str]:
        """Yield the first changes of phase, as far as they form one sequence of conditions."""
        steps: list[str] = []
        previous = None
        for key, (before, after) in islice(self.phase_changes.items(), _MAX_PHASE_CHANGES):
            if previous not in (None, before):
                break
            sign, previous = self._compute_sign(key), after
            verb, row = self.verbs[sign], self.effects.loc[key.name]
            is_probable = max(row["p_positive"], row["p_negative"]) >= _PROBABLE_DIRECTION
            if not sign and is_probable and not has_conflict:
                verb = f"probably {self.verbs[1 if row['p_positive'] > row['p_negative'] else -1]}"
            estimate = self._format_estimate(key)
            steps.append(f"{verb} from {self.labels[before]} to {self.labels[after]} ({estimate})")
        if steps:
            omitted_count = len(self.phase_changes) - len(steps)
            remainder = f"; the table of effects has {omitted_count} more" if omitted_count else ""
            yield f"Phase by phase, the mean level {', then '.join(steps)}{remainder}."

    def _describe_onsets(self) -> Iterator[str]:
        table = estimates.build_onset_table(self.run, self.model)
        rows = table[table["p_immediate"] < 0.5].to_dict("records")
        if len(rows) > _MAX_ONSET_CASES:
            yield f"In {len(rows):,} cases the change may have been gradual or delayed."
            return
        for row in rows:
            kinds = {kind: row[f"p_{kind}"] for kind in ONSET_KINDS}
            kind = max(kinds, key=kinds.__getitem__)
            subject = f"For “{row['case']}”, the change" if row["case"] else "The change"
            if kinds[kind] >= _LIKELY_PROBABILITY:
                finding = f"was probably {kind}"
            elif 1 - kinds["immediate"] >= _LIKELY_PROBABILITY:
                finding = "was probably not immediate"
            else:
                finding = "may not have been immediate"
            probabilities = ", ".join(f"{name} {format_percent(p)}" for name, p in kinds.items())
            text = f"{subject} {finding} (probabilities: {probabilities})"
            sessions = estimates.compute_start_probabilities(self.run, self.model, row["case"])
            if (session := max(sessions, key=sessions.__getitem__)) > 1:
                phase = "each phase" if self.phase_changes or self.labels[2:] else self.labels[1]
                text += (
                    f"; it most likely began at session {session} of {phase} "
                    f"(probability {format_percent(sessions[session])})"
                )
            yield f"{text}."

    def _describe_contrasts(self) -> Iterator[str]:
        keys = self._find_keys("contrast")
        signs = {condition: self._compute_sign(key) for condition, key in keys.items()}
        if len(keys) >= _MAX_CONDITIONS:
            if not self.is_alternating:
                up, down = (list(signs.values()).count(sign) or "none" for sign in (1, -1))
                yield (
                    f"Of the {len(keys)} changes from one treatment to the next, {up} brought a "
                    f"clear {self.nouns[1]} and {down} a clear {self.nouns[-1]}."
                )
            return
        phrases = {sign: f"clearly {word} than" for sign, word in self.comparatives.items()}
        phrases[0] = "not clearly different from"
        for condition, sign in signs.items():
            direction, column = (
                self.comparatives[sign or 1],
                "p_negative" if sign < 0 else "p_positive",
            )
            probability = format_percent(self.effects[column][keys[condition].name])
            yield (
                f"The effect of {self.labels[condition]} was {phrases[sign]} that of "
                f"{self.labels[condition - 1]} (probability that it is {direction}: {probability})."
            )
