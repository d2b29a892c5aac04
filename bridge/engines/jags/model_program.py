"""A model as a JAGS program, and JAGS' draws as the nodes that every engine returns.

A published variant runs its file in jags_models/. The other variants' code is generated.
"""

from importlib.resources import files

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags import collapsed_model, default_model
from bridge.engines.jags.priors import encode_initial_value, format_prior
from bridge.engines.jags.program import Program
from bridge.models.design_matrix import build_treatment_key
from bridge.models.model import Model
from bridge.models.parameters import list_coefficient_keys, list_slope_keys
from bridge.models.variants.published import PublishedVariant
from bridge.parameter_keys import ParameterKey, format_element


def build_program(model: Model, config: SamplerConfig) -> Program:
    """Return the program, with dispersed initial values. Pass its draws to `reshape_nodes`."""
    if is_collapsed(model):
        return build_collapsed_program(model, config)
    rngs = np.random.default_rng(config.seed).spawn(config.chains)
    monitors, names = tuple(model.node_shapes), _build_element_names(model)
    if not isinstance(variant := model.spec.variant, PublishedVariant):
        problem = default_model.standardise_model(model)
        inits = tuple(default_model.sample_inits(problem, rng) for rng in rngs)
        code = default_model.format_code(problem)
        return Program(code, problem.data, inits, monitors, ("glm",), names)
    inits = tuple(variant.sample_initial_values(model, rng) for rng in rngs)
    for values in inits if "rho" in model.priors[0] else ():
        node = "rho_typical" if "rho_typical" in values else "rho"
        values |= encode_initial_value(node, model.priors[0]["rho"], values.pop(node))
    data = _build_published_data(model, variant)
    return Program(_read_published_code(model), data, inits, monitors, names=names)


def is_collapsed(model: Model) -> bool:
    """Return whether JAGS gets `build_collapsed_program`. The papers' models keep their draws."""
    return bool(model.space or model.hierarchy)


def build_collapsed_program(model: Model, config: SamplerConfig) -> Program:
    """Return a program for any unpublished model that relies on none of JAGS' own samplers."""
    rngs = np.random.default_rng(config.seed).spawn(config.chains)
    code, data, inits = collapsed_model.build_program_parts(model, rngs)
    return Program(code, data, inits, tuple(model.node_shapes), names=_build_element_names(model))


def reshape_nodes(model: Model, draws: DrawsByNode) -> DrawsByNode:
    """Remove the dimension that JAGS gives a scalar, and merge any phase dimension of beta."""
    if model.spec.variant.has_line_per_phase:
        draws = {**draws, "beta": draws["beta"].swapaxes(1, 2)}
    shapes = model.node_shapes
    return {name: draws[name].reshape(*shapes[name], *draws[name].shape[-2:]) for name in shapes}


def _build_element_names(model: Model) -> dict[str, str]:
    """Return the parameter's name for each monitored element."""
    cases, term_keys = model.study.cases, list_coefficient_keys(model)
    keys: dict[str, ParameterKey] = {}
    for node, shape in model.node_shapes.items():
        if node == "beta":
            for j, k in np.argwhere(model.design_matrix.is_estimable):
                key = term_keys[k]
                # beta12 is the first coefficient of the second phase.
                term = key.stem[-2:] if model.spec.variant.has_line_per_phase else [k + 1]
                element = format_element(node, [j + 1, *term])
                keys[element] = key if len(cases) == 1 else key.with_case(cases[j])
        elif node == "theta":
            keys |= {format_element(node, [k]): key for k, key in enumerate(term_keys, 1)}
        elif node in ("tau", "cluster_tau"):
            for k, key in enumerate(model.design_matrix.term_keys, 1):
                sd_key = key.between_case_sd if node == "tau" else key.between_cluster_sd
                keys[format_element(node, [k])] = sd_key
        elif node == "gamma":
            keys |= {format_element(node, [k]): x for k, x in enumerate(list_slope_keys(model), 1)}
        elif node in ("cluster_deviation", "new_cluster_deviation"):
            continue  # These are reported only as part of an effect.
        elif node == "sigma_ratio":
            for index in np.ndindex(shape):
                key = build_treatment_key(node, model.study, index[-1] + 1)
                has_case = len(shape) == 2 and len(cases) > 1
                element = format_element(node, np.add(index, 1)) if np.prod(shape) > 1 else node
                keys[element] = key.with_case(cases[index[0]]) if has_case else key
        elif not shape or len(cases) == 1:
            keys[node] = ParameterKey(node)
        else:
            for j, case in enumerate(cases, 1):
                keys[format_element(node, [j])] = ParameterKey(node, case=case)
    return {element: key.name for element, key in keys.items()}


def _read_published_code(model: Model) -> str:
    """Return the model's file, with the statement of each prior that the user changed replaced."""
    path = files("bridge.jags_models") / f"{model.spec.name}.jags"
    lines = path.read_text(encoding="utf-8").splitlines()
    for index, line in enumerate(lines):
        statement, _, name = line.partition("  # prior: ")
        if name in model.spec.priors or (name and model.spec.prior_width != 1):
            node = statement.partition(" ~ ")[0]
            indent = node.removesuffix(node.lstrip())
            lower_node = "sigma_lower" if name == "sigma_upper" else ""
            statements = format_prior(node.lstrip(), model.priors[0][name], lower_node)
            lines[index] = "\n".join(indent + text for text in statements) + "  # changed prior"
    return "\n".join(lines) + "\n"


def _build_published_data(model: Model, variant: PublishedVariant) -> dict[str, FloatArray]:
    """Return each series on a regular grid, where a skipped step is a missing outcome."""
    study, design = model.study, model.design_matrix
    rows, is_start, elapsed = design.observed_rows, design.lag == 0, np.cumsum(design.lag)
    step_index = elapsed - elapsed[is_start][np.cumsum(is_start) - 1]
    series_index = (study.case[rows], study.condition[rows])[: 1 + variant.has_line_per_phase]
    lengths = np.zeros((len(study.cases), 2)[: len(series_index)])
    np.maximum.at(lengths, series_index, step_index + 1)
    data = {"J": np.array(len(study.cases)), "n": lengths}
    columns = dict(zip(design.term_names, design.values[rows].T, strict=True))
    predictors = variant.select_jags_predictors(columns)
    for name, values in ({"y": study.outcome[rows]} | predictors).items():
        grid = data[name] = np.full((*lengths.shape, int(lengths.max())), np.nan)
        grid[(*series_index, step_index)] = values
        # A skipped step's predictors cancel out of the posterior, but distant values stall JAGS.
        for series in grid.reshape(-1, grid.shape[-1]) if name in predictors else ():
            observed = np.flatnonzero(~np.isnan(series))
            series[:] = np.interp(np.arange(len(series)), observed, series[observed])
    return data
