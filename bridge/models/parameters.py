"""The named parameters and effects, derived from the nodes that any engine returns."""

from collections.abc import Container
from itertools import compress

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray, IntArray
from bridge.models.design_matrix import build_treatment_key
from bridge.models.model import DISCRETE_NODES, Model
from bridge.models.model_space import ONSET_KINDS
from bridge.models.variants.default import ArraysByKey
from bridge.parameter_keys import EFFECT_STEMS, MAIN_EFFECT_STEMS, ParameterKey

type _Cases = slice | IntArray

MAX_HEADLINE_COUNT = 50
_ERROR_NODES = ("sigma", "rho", "dispersion")
_SIGMA, _RHO = ParameterKey("sigma"), ParameterKey("rho")
_SCALED_STEMS = frozenset({*EFFECT_STEMS, "contrast", "phase_change"})


def derive_parameters(
    model: Model, nodes: DrawsByNode, *, by_case: bool = True
) -> dict[str, FloatArray]:
    """Return every reported parameter's draws by name, each shaped (chains, draws).

    Plain names come first and mean the only case or the average. With several cases and `by_case`,
    ``name[case]`` follows for each parameter that the case's own data can estimate.
    """
    return {key.name: draws for key, draws in _derive_by_key(model, nodes, by_case).items()}


def list_parameter_keys(model: Model) -> list[ParameterKey]:
    """Return the keys of the parameters that the model reports, before there are any draws."""
    nodes = {node: np.full((*shape, 1, 1), 0.5) for node, shape in model.node_shapes.items()}
    return list(_derive_by_key(model, nodes, by_case=True))


def list_parameter_names(model: Model) -> list[str]:
    return [key.name for key in list_parameter_keys(model)]


def list_headline_names(model: Model, names: Container[str]) -> list[str]:
    """Return the sampled parameters of the only case or the average, for the MPSRF."""
    design = model.design_matrix
    candidates = [
        *(key.name for key in list_coefficient_keys(model)),
        *_ERROR_NODES,
        *design.between_case_sd_names,
        *(key.between_cluster_sd.name for key in design.term_keys),
        *(key.name for key in list_slope_keys(model)),
    ]
    return [name for name in candidates if name in names][:MAX_HEADLINE_COUNT]


def list_coefficient_keys(model: Model) -> tuple[ParameterKey, ...]:
    """Return the key under which each term's coefficient is reported.

    In an averaged model the level's coefficient is the change once the onset is complete.
    """
    return tuple(
        key._replace(stem="full_level_change")
        if model.space and key.stem == "level_change"
        else key
        for key in model.design_matrix.term_keys
    )


def list_slope_keys(model: Model) -> list[ParameterKey]:
    """Return the key under which each element of gamma is reported."""
    if (hierarchy := model.hierarchy) is None:
        return []
    keys, terms = list_coefficient_keys(model), hierarchy.moderated_terms
    return [keys[term].by_moderator(name) for name in hierarchy.moderator_names for term in terms]


def _derive_by_key(model: Model, nodes: DrawsByNode, by_case: bool) -> ArraysByKey:
    case_labels = model.study.cases
    is_two_level = model.spec.structure.pooling != "separate"
    case_count = len(case_labels) if by_case or not is_two_level else 0
    cases = [_derive_case(model, nodes, index) for index in range(case_count)]
    if len(case_labels) == 1 and not is_two_level:
        return cases[0]
    # The case with the most parameters sets their order.
    keys = list(dict.fromkeys(key for case in sorted(cases, key=len)[::-1] for key in case))
    if is_two_level:
        derived = _derive_population(model, nodes)
    else:
        informed = {key: [c[key] for c in cases if _is_informed(key, c)] for key in keys}
        derived = {key: np.mean(draws, axis=0) for key, draws in informed.items() if draws}
        # Ratios average on the link scale.
        if model.spec.outcome_family.effect_scale.ratio_of:
            derived |= _rescale_effects(model, derived)
    if by_case:
        shared_nodes = [name for name in _ERROR_NODES if name in nodes and nodes[name].ndim == 2]
        derived |= {
            key.with_case(label): case[key]
            for key in keys
            if key.stem not in shared_nodes
            for label, case in zip(case_labels, cases, strict=True)
            if key in case
        }
        derived |= _derive_clusters(model, nodes)
    return derived


def _is_informed(key: ParameterKey, case: ArraysByKey) -> bool:
    """Return whether the `case`'s draws of `key` belong in the average over separate cases."""
    if key.stem in ("onset_index", "term_set_index") or key not in case:
        return False
    # Without the treatment, these are draws from their priors.
    if key.stem == "sigma_ratio":
        return ParameterKey("mean_effect", key.condition) in case
    return not key.stem.startswith("onset_") or any(k.stem == "mean_effect" for k in case)


def _derive_case(model: Model, nodes: DrawsByNode, case_index: int) -> ArraysByKey:
    design = model.design_matrix
    coefficients = {
        key: nodes["beta"][case_index, term_index]
        for term_index, key in enumerate(list_coefficient_keys(model))
        if design.is_estimable[case_index, term_index]
    }
    errors = {
        ParameterKey(name): nodes[name][case_index] if nodes[name].ndim == 3 else nodes[name]
        for name in _ERROR_NODES
        if name in nodes
    }
    coefficients, published = model.spec.variant.derive_coefficients(
        model, case_index, coefficients, errors[_SIGMA]
    )
    cases = slice(case_index, case_index + 1)
    if model.space is None:
        return _add_effects(model, coefficients | errors, cases) | published
    if model.spec.structure.pooling != "separate":
        effects = _compute_averaged_effects(model, nodes["beta"][case_index], nodes, cases)
        return _add_effects(model, coefficients | errors | effects, cases)
    choices = {name: nodes[name][case_index] for name in ("sigma_ratio", *DISCRETE_NODES)}
    effects = _compute_averaged_effects(model, nodes["beta"][case_index], choices, cases)
    derived = _add_effects(model, coefficients | errors | effects, cases)
    return derived | _derive_choices(model, choices)


def _derive_population(model: Model, nodes: DrawsByNode) -> ArraysByKey:
    study, term_keys = model.study, model.design_matrix.term_keys
    derived = dict(zip(list_coefficient_keys(model), nodes["theta"], strict=True))
    for name in filter(nodes.__contains__, _ERROR_NODES):
        draws = nodes[name]
        derived[ParameterKey(name)] = draws.mean(axis=0) if draws.ndim == 3 else draws
    if model.space:
        derived |= _compute_averaged_effects(model, nodes["theta"], nodes, slice(None))
    derived = _add_effects(model, derived, slice(None))
    if not (model.spec.outcome_family.has_latent_errors or model.spec.is_standardised):
        variance = nodes["sigma"] ** 2 / (1 - nodes["rho"] ** 2)
        within_variance = variance.mean(axis=0) if variance.ndim == 3 else variance
        between_variance = sum(nodes[n][0] ** 2 for n in ("tau", "cluster_tau") if n in nodes)
        total_sd = np.sqrt(between_variance + within_variance)
        for condition in range(1, len(study.conditions)):
            change = _get_smd_numerator(model, derived, condition)
            derived[build_treatment_key("between_case_smd", study, condition)] = change / total_sd
    derived |= {key.between_case_sd: tau for key, tau in zip(term_keys, nodes["tau"], strict=True)}
    derived |= _derive_moderation(model, nodes) | _derive_cluster_population(model, nodes)
    derived |= {ParameterKey(name): nodes[name] for name in model.hyperparameter_names}
    derived |= _derive_choices(model, nodes) if model.space else {}
    aliases = model.spec.variant.population_aliases
    return derived | {ParameterKey(a): derived[ParameterKey(name)] for a, name in aliases.items()}


def _derive_moderation(model: Model, nodes: DrawsByNode) -> ArraysByKey:
    """Return the slope of each coefficient and of the main effects on each moderator."""
    if (hierarchy := model.hierarchy) is None or not hierarchy.moderator_names:
        return {}
    derived = dict(zip(list_slope_keys(model), nodes["gamma"], strict=True))
    for name, slopes in zip(hierarchy.moderator_names, _expand_slopes(model, nodes), strict=True):
        effects = _compute_main_effects(model, slopes, nodes, slice(None))
        derived |= {key.by_moderator(name): draws for key, draws in effects.items()}
    return derived


def _expand_slopes(model: Model, nodes: DrawsByNode) -> FloatArray:
    """Return gamma as (moderators, terms, chains, draws), with 0 for a term that has no slope."""
    assert (hierarchy := model.hierarchy)
    slopes = np.zeros((len(hierarchy.moderator_names), *nodes["theta"].shape))
    if slopes.size:
        gamma = nodes["gamma"]
        slopes[:, hierarchy.moderated_terms] = gamma.reshape(len(slopes), -1, *gamma.shape[1:])
    return slopes


def _derive_cluster_population(model: Model, nodes: DrawsByNode) -> ArraysByKey:
    """Return the SDs between clusters, the mean effect's SDs, and a new cluster's effects."""
    if "cluster_tau" not in nodes:
        return {}
    term_keys, cases = model.design_matrix.term_keys, slice(None)
    derived = {
        key.between_cluster_sd: sd for key, sd in zip(term_keys, nodes["cluster_tau"], strict=True)
    }
    # The terms vary independently, so their contributions to an effect's variance add up.
    masks = np.eye(len(term_keys))[..., None, None]
    case_parts, cluster_parts = (
        [_compute_main_effects(model, mask * nodes[name], nodes, cases) for mask in masks]
        for name in ("tau", "cluster_tau")
    )
    for key in (key for key in case_parts[0] if key.stem == "mean_effect"):
        derived[key.between_case_sd] = np.linalg.norm([p[key] for p in case_parts], axis=0)
        derived[key.between_cluster_sd] = np.linalg.norm([p[key] for p in cluster_parts], axis=0)
    coefficients = nodes["theta"] + nodes["new_cluster_deviation"]
    effects = _compute_main_effects(model, coefficients, nodes, cases)
    return derived | {key.for_new_cluster: draws for key, draws in effects.items()}


def _derive_clusters(model: Model, nodes: DrawsByNode) -> ArraysByKey:
    """Return each cluster's main effects, at its own cases' sessions and mean moderators."""
    if (hierarchy := model.hierarchy) is None:
        return {}
    slopes, by_effect = _expand_slopes(model, nodes), dict[ParameterKey, ArraysByKey]()
    for index, label in enumerate(hierarchy.clusters):
        cases = np.flatnonzero(hierarchy.case_cluster == index)
        shift = np.tensordot(hierarchy.moderators[cases].mean(axis=0), slopes, axes=1)
        coefficients = nodes["theta"] + shift + nodes["cluster_deviation"][index]
        for key, draws in _compute_main_effects(model, coefficients, nodes, cases).items():
            by_effect.setdefault(key, {})[key.for_cluster(label)] = draws
    return {key: draws for effects in by_effect.values() for key, draws in effects.items()}


def _compute_main_effects(
    model: Model, coefficients: FloatArray, nodes: DrawsByNode, cases: _Cases
) -> ArraysByKey:
    """Return the mean effects and level changes of `coefficients`, (terms, chains, draws)."""
    if model.space:
        effects = _compute_averaged_effects(model, coefficients, nodes, cases)
    else:
        design = model.design_matrix
        pairs = zip(design.term_keys, coefficients, strict=True)
        estimable = dict(compress(pairs, design.is_estimable[cases].any(axis=0)))
        effects = _add_line_effects(model, estimable, cases)
    return {key: draws for key, draws in effects.items() if key.stem in MAIN_EFFECT_STEMS}


def _get_smd_numerator(model: Model, derived: ArraysByKey, condition: int) -> FloatArray:
    """Return the effect of `condition` at ``spec.follow_up``, or else its mean effect."""

    def get_draws(stem: str) -> FloatArray:
        return derived.get(build_treatment_key(stem, model.study, condition), np.zeros(1))

    if model.spec.follow_up is None:
        return get_draws("mean_effect")
    if model.space:
        return get_draws("follow_up_effect")
    time = (model.spec.follow_up - 1) * model.study.spacing
    return get_draws("level_change") + get_draws("trend_change") * time


def _get_onset_indices(model: Model, choices: DrawsByNode) -> IntArray:
    """Return the 0-based onset of each draw. Placeholder draws may be out of range."""
    assert model.space
    return np.clip(choices["onset_index"].astype(np.int64) - 1, 0, len(model.space.onsets) - 1)


def _compute_averaged_effects(
    model: Model, coefficients: FloatArray, choices: DrawsByNode, cases: _Cases
) -> ArraysByKey:
    """Return the effects of `coefficients`, (terms, chains, draws), on the sessions of `cases`."""
    assert model.space
    onset_indices, effects = _get_onset_indices(model, choices), {}
    for key, weights in model.space.effect_weights.items():
        has_effect = ~np.isnan(weights[0, cases, 0])
        if has_effect.any():
            mean_weights = weights[:, cases][:, has_effect].mean(axis=1)
            terms = np.flatnonzero(mean_weights.any(axis=0))
            products = (mean_weights[onset_indices, k] * coefficients[k] for k in terms)
            effects[key] = sum(products, np.zeros(onset_indices.shape))
    return effects


def _derive_choices(model: Model, choices: DrawsByNode) -> ArraysByKey:
    """Return the SD ratios, the discrete nodes, and indicators whose means are probabilities."""
    assert model.space
    derived = {
        build_treatment_key("sigma_ratio", model.study, condition): ratio
        for condition, ratio in enumerate(choices["sigma_ratio"], 1)
    }
    onsets, indices = model.space.onsets, _get_onset_indices(model, choices)
    for kind in ONSET_KINDS:
        is_kind = np.array([onset.kind == kind for onset in onsets], dtype=float)
        derived[ParameterKey(f"onset_{kind}")] = is_kind[indices]
    derived[ParameterKey("onset_delay")] = np.array([float(o.delay) for o in onsets])[indices]
    return derived | {ParameterKey(name): choices[name] for name in DISCRETE_NODES}


def _add_effects(model: Model, base: ArraysByKey, cases: slice) -> ArraysByKey:
    """Return `base` with the effects of a straight line, contrasts, and the rescaled effects."""
    derived = _add_line_effects(model, base, cases)
    return derived | _rescale_effects(model, derived)


def _add_line_effects(model: Model, base: ArraysByKey, cases: _Cases) -> ArraysByKey:
    study, design = model.study, model.design_matrix
    derived, effects = dict(base), {}
    for condition in range(1, len(study.conditions)):
        mean, level, trend, middle = (
            build_treatment_key(s, study, condition) for s in EFFECT_STEMS
        )
        if level not in derived:
            continue
        if model.space is None:
            derived[mean] = derived[level]
            if trend in derived or trend in design.term_keys:
                for key, times in ((middle, design.half_duration), (mean, design.mean_time)):
                    case_times = times[cases, condition]
                    time = case_times[~np.isnan(case_times)].mean()
                    derived[key] = derived[level] + derived.get(trend, 0) * time
        effects[condition] = derived[mean] if model.space else derived.get(middle, derived[level])
    for condition in range(2, len(study.conditions)):
        # Each treatment against the one before it, both at the middle of their phases.
        if condition in effects and condition - 1 in effects:
            contrast = build_treatment_key("contrast", study, condition)
            derived[contrast] = effects[condition] - effects[condition - 1]
    return derived


def _rescale_effects(model: Model, derived: ArraysByKey) -> ArraysByKey:
    """Return each effect on the family's effect scale: a ratio, or in SDs of the errors."""
    scale = model.spec.outcome_family.effect_scale
    keys = [key for key in derived if key.stem in _SCALED_STEMS and key.scale is None]
    if scale.ratio_of:
        return {key.with_scale(scale.suffix): np.exp(derived[key]) for key in keys}
    per_sd = (np.sqrt(1 - derived[_RHO] ** 2) if _RHO in derived else 1) / derived[_SIGMA]
    return {key.with_scale(scale.suffix): derived[key] * per_sd for key in keys}
