"""Build the plan for a proposed design, or for a study that has been fitted."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bridge.errors import InputError, Option
from bridge.formatting import format_level
from bridge.models.design_matrix import build_treatment_key
from bridge.models.model import Model
from bridge.parameter_keys import ParameterKey
from bridge.planning import advice, design_space
from bridge.planning import calibration_criteria as criteria
from bridge.planning.design_space import DesignPoint
from bridge.planning.planner import Planner, PlannerConfig
from bridge.planning.posterior_generator import build_posterior_generator
from bridge.planning.result import Plan
from bridge.results.run import Run
from bridge.simulation.generators.general import general

# About how many designs a search tries, each of which could be classed as inflated by chance.
_SEARCH_STEP_COUNT = 6


def plan_design(
    config: PlannerConfig, design: Mapping[str, Any], target: float | None, vary: str | None
) -> Plan:
    """Simulate every combination of the values in `design`, and search for a `target` power."""
    levels = design_space.resolve_levels(design, varies_cases=vary == "cases")
    design_space.check_search(levels, target, vary)
    stems = _list_effect_stems(design_space.has_immediate_onset(levels))
    stems += ["trend_change"] * any(levels["trend_change"])
    keys = [ParameterKey(stem) for stem in (stems if any(levels["effect"]) else stems[-1:])]
    planner = Planner(config, general, keys, "normal", has_several_cases="sd_effect" in levels)
    points, options, parameter = design_space.expand_grid(levels), list(levels), keys[0].name
    comparison_count = len(points) * len(keys) * (1 if target is None else _SEARCH_STEP_COUNT)
    limit = criteria.compute_rate_limit(planner.replications, comparison_count)
    planner.compute_table(points)

    def classify_points(subset: list[DesignPoint]) -> pd.DataFrame:
        return criteria.add_verdicts(planner.compute_table(subset), options, limit)

    def select_rows(*subset: DesignPoint) -> pd.DataFrame:
        table = classify_points(list(subset))
        return table[table["parameter"] == parameter]

    def has_target_power(point: DesignPoint) -> bool:
        if point not in points:
            try:
                planner.select_models(point)
            except InputError:  # No model supports this design.
                return False
            points.append(point)
        rows = select_rows(point)
        return bool(((rows["verdict"] == criteria.TRUSTED) & (rows["power"] >= target)).any())

    if target is None:
        model, smallest = advice.choose_model(rows := select_rows(*points)), None
        lines = advice.describe_model_choice(rows, model)
        lines += advice.describe_default_model(classify_points(points), model)
        lines += advice.list_warnings(classify_points(points), model)
    else:
        designs = design_space.find_smallest_designs(levels, vary, has_target_power)
        listed = [name for name in options if len(levels[name]) > 1]
        selected = [point for point, _ in designs]
        model = advice.choose_model(select_rows(*selected))
        lines = [advice.describe_design(select_rows(d[0]), *d, target, listed) for d in designs]
        if (
            any(not reached and point["cases"] > 1 for point, reached in designs)
            and vary != "cases"
        ):
            lines += ["Where cases differ, more sessions add only so much power. Try more cases."]
        lines += advice.list_warnings(classify_points(selected))
        smallest = pd.DataFrame([point | {"reached": reached} for point, reached in designs])
        points.sort(key=design_space.count_sessions)

    table, settings = classify_points(points), {}
    for name, values in levels.items():
        text = ", ".join(map(format_level, values))
        settings[Option(name).format_flag()] = text if name in design else f"{text} (default)"
    notes = ["Effects, trends, RMSEs and widths are in units of sigma, the errors' innovation SD."]
    if not any(levels["trend"]):
        notes.append("The baseline is taken to be flat. If it may drift, add --trend 0,0.1.")
    if max(table["cases"]) > 1:
        notes.append(
            "The effect is the mean over the population of cases. Models without two levels "
            "average only the cases at hand, so they are too sure of it when cases differ."
        )
    varied = [name for name in options if table[name].nunique() > 1]
    _add_assumptions(planner, table, limit, settings, notes)
    return Plan(lines, model, table, smallest, settings, notes, varied, parameter, limit, target)


def plan_fitted_study(config: PlannerConfig, fitted: Model, run: Run) -> Plan:
    """Simulate studies with the design of `fitted`, and true values from the draws of `run`."""
    study, structure, family = fitted.study, fitted.spec.structure, fitted.spec.outcome_family
    generator = build_posterior_generator(fitted, run.draws)
    terms = generator.model.design_matrix.term_keys
    keys = [
        build_treatment_key(stem, study, condition)
        for condition in range(1, len(study.conditions))
        for stem in _list_effect_stems(is_immediate=not structure.is_averaged)
    ]
    if structure.has_trends and not structure.is_averaged:
        keys += [key for key in terms if key.stem == "trend_change"]
    planner = Planner(
        config, generator, keys, family.name, len(study.cases) > 1, bool(fitted.hierarchy)
    )
    limit, parameter = criteria.compute_rate_limit(planner.replications, len(keys)), keys[0].name
    table = criteria.add_verdicts(planner.compute_table([{"effect": True}]), ["effect"], limit)
    model = advice.choose_model(rows := table[table["parameter"] == parameter])
    lines = advice.describe_model_choice(rows, model) + advice.describe_default_model(table, model)
    lines += advice.list_warnings(table, model)
    if not run.converged:
        lines.append("The run had not converged, so the true values drawn from it are doubtful.")
    features = {"trend": structure.has_trends, "autocorrelation": structure.is_autocorrelated}
    if omitted := [name for name, is_present in features.items() if not is_present]:
        lines.append(
            f"The fitted model has no {' or '.join(omitted)}, so the simulated data have none "
            "either, which favours simple models. Plan from the default model for a fair test."
        )
    settings = {
        "Study": study.source,
        "Cases": str(len(study.cases)),
        "Observations": str(len(fitted.design_matrix.observed_rows)),
        "True values": f"drawn from the posterior of {fitted.spec.name}",
    }
    unit = "SDs within a case." if fitted.spec.is_standardised else "the outcome's unit."
    notes = [
        "Power is averaged over the effects that the posterior allows. RMSEs and widths are in "
        + ("units of the link." if family.link_name else unit)
    ]
    _add_assumptions(planner, table, limit, settings, notes)
    table = table.drop(columns="effect")
    return Plan(lines, model, table, None, settings, notes, [], parameter, limit)


def _list_effect_stems(is_immediate: bool) -> list[str]:
    """Return the effects to report, the one on which models are ranked first."""
    return ["level_change", "mean_effect"] if is_immediate else ["mean_effect", "level_change"]


def _add_assumptions(
    planner: Planner, table: pd.DataFrame, limit: float, settings: dict[str, str], notes: list[str]
) -> None:
    """Append what every plan states to `settings` and `notes`."""
    settings |= {"--replications": str(planner.replications), "--seed": str(planner.config.seed)}
    parameter = planner.parameters[0].name
    notes.append(
        f"A model is trusted if its false-positive rate is at most {limit:.1%} and its coverage "
        f"at least {criteria.MIN_COVERAGE:.0%}. Models are ranked by power for {parameter}."
    )
    if names := ", ".join(planner.unsupported):
        notes.append(f"Left out where a design is too small for them: {names}.")
    totals = table.loc[table["parameter"] == parameter, ["not_converged", "failed"]].sum()
    if totals.any():
        notes.append(
            f"{totals['not_converged']:,.0f} fits did not converge and are included; "
            f"{totals['failed']:,.0f} failed and are not. plan.csv counts them by model."
        )
