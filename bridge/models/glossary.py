"""The titles and definitions of the built-in models' parameters."""

from bridge.models.families.base import OutcomeFamily
from bridge.models.hierarchy import MODERATED_STEMS
from bridge.models.spec import ModelSpec
from bridge.parameter_keys import ParameterKey

EFFECT_TITLES = {
    "mean_effect": "Mean effect",
    "level_change": "Change in level",
    "trend_change": "Change in trend",
    "mid_effect": "Effect at mid-treatment",
    "contrast": "Contrast",
    "phase_change": "Change of phase",
    "between_case_smd": "Between-case SMD",
    "new_cluster_mean_effect": "Mean effect in a new cluster",
    "mean_effect_by": "Moderation of the mean effect",
    "level_change_by": "Moderation of the change in level",
    "covariate": "Slope on a covariate",
}

INDEX_STEMS = ("onset_index", "term_set_index")
"""Nodes that number an averaged model's choices, so that their means have no meaning."""

_DEFINITIONS = {
    "mean_effect": "The gap between the fitted line and the projected baseline, averaged over the "
    "treatment's observed sessions.",
    "intercept": "The baseline level at the first session.",
    "trend": "The baseline's slope, per unit of time.",
    "level_change": "The jump at the first session of treatment, against the baseline projected "
    "to that session.",
    "trend_change": "The slope in treatment minus the slope in baseline.",
    "mid_effect": "The gap between the treatment line and the projected baseline, halfway through "
    "a treatment phase.",
    "contrast": "The named condition's effect minus that of the condition before it, each at the "
    "middle of its phase.",
    "between_case_smd": "{numerator} divided by the SD within and between cases together, which "
    "puts it on the scale of Cohen's d in a group study.",
    "full_level_change": "The change in level once the onset is complete, apart from any change in "
    "trend.",
    "follow_up_effect": "The gap between the fitted line and the projected baseline at session "
    "{follow_up} of treatment.",
    "phase_change": "The mean fitted level of a phase minus that of the phase before it, trend "
    "included. The changes are numbered in order.",
    "phase_offset": "How far a repeated phase's level is from that of its condition's first phase. "
    "A baseline's offset lasts until the next baseline.",
    "sigma_ratio": "The errors' SD in the treatment divided by their SD in baseline.",
    "onset_immediate": "1 if the change in level is complete at a phase's first session, else 0. "
    "Its mean is the probability of that.",
    "onset_gradual": "1 if the change begins at a phase's first session and builds up, else 0. Its "
    "mean is the probability of that.",
    "onset_delayed": "1 if the change begins after a phase's first session, else 0. Its mean is "
    "the probability of that.",
    "onset_delay": "The number of sessions of a phase before the change begins.",
    "restart": "1 if the errors start a new series at each change of phase, else 0. Its mean is "
    "the probability of that.",
    "onset_index": "The onset's number in the model's formulas. Its mean has no meaning.",
    "term_set_index": "The number of the set of terms in the model's formulas. Its mean has no "
    "meaning.",
    "sigma": "The SD of the new error that each session adds (the innovation SD).",
    "rho": "The correlation between the errors of successive sessions.",
    "dispersion": "The spread beyond a Poisson count's: variance = mean + (dispersion × mean)².",
    "sigma_typical": "The sigma of a typical case.",
    "rho_typical": "The rho of a typical case.",
    "sd_log_sigma": "How much log sigma varies between cases, as an SD.",
    "sd_z_rho": "How much atanh rho varies between cases, as an SD.",
    "sd_rho": "How much rho varies between cases, as an SD.",
    "sigma_lower": "The lower end of the range of the cases' sigmas.",
    "sigma_upper": "The upper end of the range of the cases' sigmas.",
    "mu_intercept": "The prior mean of each phase's intercept.",
    "mu_slope": "The prior mean of each phase's slope.",
    "precision_mode": "The mode of the gamma prior on the coefficients' precision.",
    "precision_sd": "The SD of the gamma prior on the coefficients' precision.",
    "beta11": "The paper's baseline intercept.",
    "beta12": "The paper's treatment intercept.",
    "beta21": "The paper's baseline slope.",
    "beta22": "The paper's treatment slope.",
    "es1": "The paper's first effect size: the difference between the intercepts, over sigma.",
    "es2": "The paper's second effect size, which adds the difference between the slopes.",
    "theta00": "The paper's name for intercept.",
    "theta10": "The paper's name for level_change.",
    "theta20": "The paper's name for trend.",
    "theta30": "The paper's name for trend_change.",
    "covariate": "The change in the outcome per unit of the covariate, or against its first "
    "category.",
}
_TERM_STEMS = (*MODERATED_STEMS, "phase_offset", "covariate")
_DEFINITIONS |= {
    derived_key.stem: definition.format(key.stem)
    for key in map(ParameterKey, (*_TERM_STEMS, "mean_effect", "full_level_change"))
    for derived_key, definition in (
        (key.between_case_sd, "How much {} varies between cases, as an SD."),
        (key.between_cluster_sd, "How much {} varies between clusters, as an SD."),
        (key.for_cluster(""), "One cluster's {}: the average over cases like its own."),
        (key.for_new_cluster, "The {} of a cluster that was not studied: a prediction."),
        (
            key.by_moderator(""),
            "The change in {} per unit of the moderator, or against its first category.",
        ),
    )
}
# A model without trends has no line to project.
_DEFINITIONS_WITHOUT_TRENDS = {
    "intercept": "The baseline level.",
    "mean_effect": "The same as the change in level, since this model has no trends.",
    "level_change": "The level in treatment minus the level in baseline.",
    "contrast": "The named condition's level minus that of the condition before it.",
}
_AVERAGED_DEFINITIONS = {
    "trend": "The baseline's slope, per unit of time. It is exactly 0 where it is left out.",
    "level_change": "The gap between the fitted line and the projected baseline at the first "
    "session of treatment. Straight after baseline it is exactly 0 if the onset is delayed.",
    "trend_change": "The slope in treatment, once the onset is complete, minus the slope in "
    "baseline. It is exactly 0 where it is left out.",
    "contrast": "The named condition's mean effect minus that of the condition before it.",
    "sigma": "The SD of the new error that each baseline session adds (the innovation SD).",
    "sd_level_change": "How much full_level_change varies between cases, as an SD.",
    "sd_cluster_level_change": "How much full_level_change varies between clusters, as an SD.",
}


def format_effect_title(key: ParameterKey, family: OutcomeFamily | None = None) -> str:
    """Return an effect's name for a table or an axis. A rescaled effect needs its `family`."""
    scale = f", {family.effect_scale.title}" if key.scale and family else ""
    return EFFECT_TITLES[key.stem] + scale + (f" ({key.condition})" if key.condition else "")


def describe_parameter(key: ParameterKey, spec: ModelSpec) -> str:
    """Return a short definition of `key` in the model `spec`."""
    is_averaged = spec.structure.is_averaged
    if key.scale:
        definition = spec.outcome_family.effect_scale.definition.format(key.stem)
        return (
            definition.replace("errors' SD", "baseline errors' SD") if is_averaged else definition
        )
    overrides = {} if spec.structure.has_trends else _DEFINITIONS_WITHOUT_TRENDS
    definitions = _DEFINITIONS | (_AVERAGED_DEFINITIONS if is_averaged else overrides)
    numerator = "The mean effect"
    if spec.follow_up:
        numerator = f"The effect at session {spec.follow_up} of treatment"
    return definitions[key.stem].format(numerator=numerator, follow_up=spec.follow_up)
