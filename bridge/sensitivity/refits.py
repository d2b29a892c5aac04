"""A fit's effects under the other models, and under wider and narrower priors."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bridge.engines.interface import SamplerConfig
from bridge.engines.native.engine import requires_compiler
from bridge.engines.registry import NATIVE
from bridge.errors import BridgeError, InputError, format_message
from bridge.models.data_requirements import build_checked_model
from bridge.models.design_matrix import build_treatment_key
from bridge.models.model import Model, build_model
from bridge.models.parameters import derive_parameters, list_parameter_keys
from bridge.models.spec import SINGLE_CASE_MODELS, STRUCTURES, TWO_LEVEL_MODELS, ModelSpec
from bridge.parameter_keys import EFFECT_STEMS, ParameterKey
from bridge.posterior.convergence import APPROXIMATE_RULE
from bridge.posterior.draws import Draws
from bridge.posterior.summary import compute_statistics
from bridge.results.cross_validation import FittedNodes
from bridge.results.run import Run

type SensitivityRows = list[dict[str, object]]

PRIOR_WIDTHS = {"priors 3 times as wide": 3.0, "priors a third as wide": 1 / 3}
_LENGTH_FIELDS = ("adapt", "burn_in", "samples", "thin")
_MAX_NATIVE_AVERAGED_SAMPLES = 1000  # These draws are nearly independent.
_REFIT_CONFIG = SamplerConfig(0, chains=2, adapt=200, burn_in=200, samples=2000)
_COMPILED_SAMPLES = 500  # Each is about half an effective draw, and costs many steps.
_COLUMNS = ["variant", "kind", "parameter", "mean", "q2.5", "q97.5", "p_positive", "converged"]


class Refit(NamedTuple):
    """An alternative's rows of the table and, if it is another model, its draws."""

    rows: SensitivityRows
    fit: FittedNodes | None = None


def build_alternative_specs(model: Model, names: Iterable[str]) -> dict[str, ModelSpec]:
    """Return the models `names` with the same options, and the user's priors that apply to each.

    Without trends, sa and si are left out, since they would repeat ns and io.
    """
    specs, priors = {}, model.spec.priors
    for name in names:
        if model.spec.no_trend and name in SINGLE_CASE_MODELS and STRUCTURES[name].has_trends:
            continue
        spec = replace(model.spec, name=name, priors={})
        prior_names = build_model(model.study, spec).priors[0] if priors else {}
        specs[name] = replace(spec, priors={n: priors[n] for n in priors if n in prior_names})
    return specs


def refit_alternatives(model: Model, seed: int, fitted_names: Container[str]) -> dict[str, Refit]:
    """Return each alternative in the table's order, with no rows if it is in `fitted_names`."""
    spec = model.spec
    names = SINGLE_CASE_MODELS if spec.structure.pooling == "separate" else TWO_LEVEL_MODELS
    specs = build_alternative_specs(model, (name for name in names if name != spec.name))
    specs |= {label: replace(spec, prior_width=width) for label, width in PRIOR_WIDTHS.items()}
    return {
        label: Refit([]) if label in fitted_names else _refit_alternative(model, label, other, seed)
        for label, other in specs.items()
    }


def build_sensitivity_table(
    model: Model, run: Run, fitted: Mapping[str, tuple[Model, Run]], refits: Mapping[str, Refit]
) -> pd.DataFrame:
    """Return one row per alternative and effect, reusing the fits in `fitted` and `refits`.

    The column "kind" is "fitted", "model" or "prior". An alternative that could not be fitted has
    one row, with no mean and the reason as its note.
    """
    rows = _summarise_effects(model.spec.name, "fitted", model, run.draws, run.converged)
    for label, refit in refits.items():
        if label in fitted:
            other_model, other = fitted[label]
            rows += _summarise_effects(label, "model", other_model, other.draws, other.converged)
        rows += refit.rows
    return pd.DataFrame(rows, columns=[*_COLUMNS, "note", "p_negative"])


def _refit_alternative(main: Model, label: str, spec: ModelSpec, seed: int) -> Refit:
    kind = "prior" if label in PRIOR_WIDTHS else "model"
    try:
        model = build_checked_model(main.study, spec)
        if kind == "prior" and model.priors == main.priors:
            raise InputError("None of this model's priors has a scale to stretch.")
        configs = _REFIT_CONFIG, NATIVE.choose_config(model)
        lengths = {name: min(getattr(each, name) for each in configs) for name in _LENGTH_FIELDS}
        if model.space:
            lengths["samples"] = min(lengths["samples"], _MAX_NATIVE_AVERAGED_SAMPLES)
        if requires_compiler(model):
            lengths["samples"] = _COMPILED_SAMPLES
        config = replace(_REFIT_CONFIG, seed=seed, **lengths)
        with NATIVE.start_chains(model, config) as chains:
            nodes = chains.draw_samples(config.samples)
        derived = derive_parameters(model, nodes, by_case=False)
    except BridgeError as error:
        note = format_message(error, as_flags=True)
        return Refit([{"variant": label, "kind": kind, "note": note}])
    draws = Draws.from_mapping({name: derived[name] for name in _list_effect_names(model)})
    # The other effects of an averaged model can be constant at 0, and none of them is assessed.
    names = [
        n for n in draws.names if not model.space or ParameterKey.parse(n).stem == "mean_effect"
    ]
    diagnostics = compute_statistics(
        Draws.from_mapping({n: draws[n] for n in names}).values, ("r_hat", "ess_bulk")
    )
    converged = bool(APPROXIMATE_RULE.compute_max_ratio(diagnostics) <= 1)
    fit = FittedNodes(model, nodes, converged) if kind == "model" else None
    return Refit(_summarise_effects(label, kind, model, draws, converged), fit)


def _list_effect_names(model: Model) -> list[str]:
    keys = [key for key in list_parameter_keys(model) if key.case is None and key.scale is None]
    conditions = range(1, len(model.study.conditions))
    effects = (build_treatment_key(s, model.study, c) for c in conditions for s in EFFECT_STEMS)
    return [key.name for key in effects if key in keys]


def _summarise_effects(
    label: str, kind: str, model: Model, draws: Draws, converged: bool
) -> SensitivityRows:
    rows: SensitivityRows = []
    # A fit that release 0.1.0 stored has no mean_effect.
    for name in filter(draws.__contains__, _list_effect_names(model)):
        values = draws[name]
        lower, upper = np.quantile(values, [0.025, 0.975])
        cells = label, kind, name, values.mean(), lower, upper, (values > 0).mean(), converged
        rows.append(
            dict(zip(_COLUMNS, cells, strict=True), note="", p_negative=(values < 0).mean())
        )
    return rows
