"""A fit's effects as tables."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations

import numpy as np
import pandas as pd

from bridge.arrays import FloatArray
from bridge.models.design_matrix import build_treatment_key
from bridge.models.glossary import EFFECT_TITLES, format_effect_title
from bridge.models.model import Model
from bridge.models.model_space import ONSET_KINDS, list_phase_changes
from bridge.models.parameters import list_parameter_keys
from bridge.parameter_keys import MAIN_EFFECT_STEMS, ParameterKey
from bridge.results.run import Run

CLEAR_PROBABILITY = 0.975
"""A direction is clear at this posterior probability, where the 95% interval excludes 0."""
# A change of phase that is clearly below this fraction of another does not count as a change.
_MIN_CHANGE_FRACTION = 0.25


def compute_clear_sign(draws: FloatArray) -> int:
    """Return 1 or -1 if `draws` are clearly above or below 0, else 0. A draw of 0 is neither."""
    is_positive, is_negative = (np.mean(sign * draws > 0) >= CLEAR_PROBABILITY for sign in (1, -1))
    return int(is_positive) - int(is_negative)


def list_population_keys(run: Run, model: Model) -> list[ParameterKey]:
    """Return the keys of the run's parameters that are not specific to a case."""
    return [key for key in _list_model_population_keys(model) if key.name in run.draws]


@lru_cache(maxsize=8)  # A page needs them some twenty times, and finding them visits every case.
def _list_model_population_keys(model: Model) -> tuple[ParameterKey, ...]:
    return tuple(key for key in list_parameter_keys(model) if key.case is None)


def is_ratio(key: ParameterKey, model: Model) -> bool:
    return key.scale is not None and model.spec.outcome_family.effect_scale.ratio_of is not None


def build_effects_table(run: Run, model: Model) -> pd.DataFrame:
    """Return the effects of the only case or the average, on the link and the effect scale.

    ``p_positive`` is the probability of an increase: above 0, or above 1 for a ratio. With
    ``p_negative`` it sums to less than 1 where the effect can be exactly 0.
    """
    stems, study = list(EFFECT_TITLES), model.study
    keys = [key for key in list_population_keys(run, model) if key.stem in stems]
    # The condition of a phase_change key is its number, which could equal a condition's label.
    groups = [(key.stem == "phase_change", key.condition) for key in keys]
    ranks = {
        key: (group[0], groups.index(group), stems.index(key.stem), bool(key.scale))
        for key, group in zip(keys, groups, strict=True)
    }
    keys.sort(key=ranks.__getitem__)
    transitions = {
        key: key._replace(
            condition=f"{key.condition}: {study.conditions[a]} to {study.conditions[b]}"
        )
        for key, (a, b) in map_phase_changes(run, model).items()
    }
    titled_keys = [transitions.get(k._replace(scale=None), k)._replace(scale=k.scale) for k in keys]
    table = _summarise_effects(run, model, keys)
    family = model.spec.outcome_family
    table.insert(1, "effect", [format_effect_title(key, family) for key in titled_keys])
    return table


def build_case_effects_table(run: Run, model: Model) -> pd.DataFrame:
    """Return each case's mean effect and its changes in level and trend."""
    study = model.study
    pairs = [
        (build_treatment_key(stem, study, condition), case)
        for condition in range(1, len(study.conditions))
        for stem in ("mean_effect", "level_change", "trend_change")
        for case in study.cases
    ]
    pairs = [(key, case) for key, case in pairs if key.with_case(case).name in run.draws]
    table = _summarise_effects(run, model, [key.with_case(case) for key, case in pairs])
    table.insert(0, "case", [case for _, case in pairs])
    table["parameter"] = [key.name for key, _ in pairs]
    table.insert(2, "effect", [format_effect_title(key) for key, _ in pairs])
    return table


def build_cluster_effects_table(run: Run, model: Model, condition: int) -> pd.DataFrame:
    """Return each cluster's mean effect of `condition`, then the overall one and a new cluster's.

    The last two rows have no "cluster". The table is empty if no cluster had that treatment.
    """
    assert (hierarchy := model.hierarchy)
    key, study = build_treatment_key("mean_effect", model.study, condition), model.study
    treated_cases = np.unique(study.case[(study.condition == condition) & ~np.isnan(study.outcome)])
    counts = np.bincount(hierarchy.case_cluster[treated_cases], minlength=len(hierarchy.clusters))
    rows: list[tuple[ParameterKey, str | None, int | None]]
    rows = [
        (key.for_cluster(c), c, int(n)) for c, n in zip(hierarchy.clusters, counts, strict=True)
    ]
    rows += [(key, None, int(counts.sum())), (key.for_new_cluster, None, None)]
    rows = [row for row in rows if row[0].name in run.draws]
    table = _summarise_effects(run, model, [row[0] for row in rows])
    case_counts = pd.array([row[2] for row in rows], dtype="Int64")
    return table.assign(cluster=[row[1] for row in rows], case_count=case_counts)


def build_spread_table(run: Run, model: Model) -> pd.DataFrame:
    """Return the SD of each main effect between clusters, and between the cases of a cluster."""
    rows = [
        (sd_key, format_effect_title(key), level)
        for condition in range(1, len(model.study.conditions))
        for key in (build_treatment_key(s, model.study, condition) for s in MAIN_EFFECT_STEMS)
        for sd_key, level in ((key.between_cluster_sd, "clusters"), (key.between_case_sd, "cases"))
        if sd_key.name in run.draws
    ]
    table = _summarise_effects(run, model, [row[0] for row in rows])
    return table.assign(effect=[row[1] for row in rows], level=[row[2] for row in rows])


def build_moderator_table(run: Run, model: Model) -> pd.DataFrame:
    """Return the slope of each main effect on each moderator, with the slope's "meaning"."""
    assert (hierarchy := model.hierarchy)
    moderators = zip(hierarchy.moderator_names, hierarchy.moderator_descriptions, strict=True)
    rows = [
        (key.by_moderator(name), key, description)
        for name, description in moderators
        for condition in range(1, len(model.study.conditions))
        for key in (build_treatment_key(s, model.study, condition) for s in MAIN_EFFECT_STEMS)
        if key.by_moderator(name).name in run.draws
    ]
    table = _summarise_effects(run, model, [row[0] for row in rows])
    titles = [format_effect_title(row[1]) for row in rows]
    return table.assign(effect=titles, meaning=[row[2] for row in rows])


def _summarise_effects(run: Run, model: Model, keys: Sequence[ParameterKey]) -> pd.DataFrame:
    table = run.summary.loc[[key.name for key in keys], ["mean", "median", "q2.5", "q97.5"]]
    pairs = [(run.draws[key.name], int(is_ratio(key, model))) for key in keys]
    table["p_positive"] = [np.count_nonzero(draws > null) / draws.size for draws, null in pairs]
    table["p_negative"] = [np.count_nonzero(draws < null) / draws.size for draws, null in pairs]
    return table.rename_axis("parameter").reset_index()


def map_phase_changes(run: Run, model: Model) -> dict[ParameterKey, tuple[int, int]]:
    """Return the conditions before and after each ``phase_change`` that `run` reports."""
    if model.space is None:
        return {}
    pairs = enumerate(list_phase_changes(model.study), start=1)
    keys = {ParameterKey("phase_change", str(number)): pair for number, pair in pairs}
    return {key: pair for key, pair in keys.items() if key.name in run.draws}


def find_conflicting_signs(run: Run, model: Model, condition: int) -> dict[ParameterKey, int]:
    """Return the sign of each change between baseline and `condition`, if they conflict.

    The changes are taken net of the baseline trend, and one that is unclear or negligible beside
    another has the sign 0. They conflict if one is clear and another does not clearly agree with
    it, and is also clearly smaller or more likely opposite. Mere imprecision is no conflict.
    """
    directions = {
        key: 1 if after else -1
        for key, (before, after) in map_phase_changes(run, model).items()
        if {before, after} == {0, condition}
    }
    effects = {key: sign * _remove_trend(run, model, key) for key, sign in directions.items()}
    signs = {key: compute_clear_sign(effect) for key, effect in effects.items()}
    for key, other in permutations(effects, 2):
        margin = _MIN_CHANGE_FRACTION * abs(effects[key]) - abs(effects[other])
        if signs[key] and compute_clear_sign(margin) == 1:
            signs[other] = 0
    has_conflict = any(
        compute_clear_sign(effects[key] - effects[other]) == signs[key]
        or np.mean(signs[key] * effects[other] > 0) < 0.5
        for key, other in permutations(effects, 2)
        if signs[key] and signs[other] != signs[key]
    )
    return {key: signs[key] * directions[key] for key in signs} if has_conflict else {}


def _remove_trend(run: Run, model: Model, key: ParameterKey) -> FloatArray:
    """Return the draws of the ``phase_change`` `key`, less what the baseline trend adds to it."""
    assert model.space
    if not model.spec.structure.has_trends:
        return run.draws[key.name]
    has_own_trend = model.spec.structure.pooling == "separate" and len(model.study.cases) > 1
    trend_index = model.design_matrix.term_names.index("trend")
    elapsed_times = model.space.effect_weights[key][0, :, trend_index]
    trends = [
        time * run.draws[ParameterKey("trend", case=case if has_own_trend else None).name]
        for case, time in zip(model.study.cases, elapsed_times, strict=True)
        if not np.isnan(time)
    ]
    return run.draws[key.name] - np.mean(trends, axis=0)


def build_onset_table(run: Run, model: Model) -> pd.DataFrame:
    """Return the probability of each kind of onset, and of each session where the change begins.

    There is a row for each case that has its own onset, or one row with an empty "case". A row is
    omitted unless one of its mean effects or changes of phase is clear: there may be no change.
    """
    study, rows = model.study, []
    has_own_onsets = model.spec.structure.pooling == "separate" and len(study.cases) > 1
    keys = [k for k in list_population_keys(run, model) if k.scale is None] if model.space else []
    keys = [key for key in keys if key.stem in ("mean_effect", "phase_change")]
    for case in study.cases if has_own_onsets else [""]:
        labels = [case] if case else [None, *study.cases]
        names = [key._replace(case=label).name for key in keys for label in labels]
        if any(compute_clear_sign(run.draws[name]) for name in names if name in run.draws):
            kinds = {
                f"p_{kind}": run.draws[ParameterKey(f"onset_{kind}", case=case or None).name].mean()
                for kind in ONSET_KINDS
            }
            starts = compute_start_probabilities(run, model, case)
            rows.append({"case": case} | kinds | {f"p_session_{n}": p for n, p in starts.items()})
    columns = ["case", *(f"p_{kind}" for kind in ONSET_KINDS)]
    return pd.DataFrame(rows, columns=None if rows else columns)


def compute_start_probabilities(run: Run, model: Model, case: str) -> dict[int, float]:
    """Return the probability that the change begins at each session of a phase, counted from 1."""
    assert model.space
    delay_draws = run.draws[ParameterKey("onset_delay", case=case or None).name]
    delays = sorted({onset.delay for onset in model.space.onsets})
    return {delay + 1: float(np.mean(delay_draws == delay)) for delay in delays}
