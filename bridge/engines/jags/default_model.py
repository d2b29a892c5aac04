"""JAGS data, code and initial values for the default variant. The code contains no user text.

The outcome and the columns are standardised, so that the samplers behave alike in every unit.
"""

import math
from dataclasses import dataclass
from textwrap import indent

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.engines.jags.priors import encode_initial_value, format_constant, format_prior
from bridge.models.families.base import JagsLikelihood
from bridge.models.model import Model
from bridge.models.prior import Priors

type NamedArrays = dict[str, FloatArray]

_OPTIONAL_SCALES = ("sd_log_sigma", "sd_z_rho", "dispersion")


@dataclass(frozen=True, eq=False)
class StandardisedModel:
    """A model with its JAGS data, its priors on the standardised scale, and its family's code."""

    model: Model
    data: NamedArrays
    priors: tuple[Priors, ...]
    likelihood: JagsLikelihood


def standardise_model(model: Model, *, is_direct: bool = False) -> StandardisedModel:
    """Return the data and priors. A likelihood that `is_direct` has no nodes for the glm module."""
    study, design, family = model.study, model.design_matrix, model.spec.outcome_family
    rows, structure = design.observed_rows, model.spec.structure
    case, y = study.case[rows], study.outcome[rows]
    column_units = np.abs(design.values).max(axis=0)
    column_units[column_units == 0] = 1
    data: dict[str, object] = {
        "N": len(rows),
        "J": len(study.cases),
        "K": len(design.term_names),
        "case": case + 1,
        "X": design.values[rows] / column_units,
        "origin": np.outer(model.centre, np.arange(len(design.term_names)) == 0),
        "unit": np.outer(model.scale, 1 / column_units),
        "scale": model.scale,
    }
    if structure.is_autocorrelated:
        lags, lag_index = np.unique(design.lag, return_inverse=True)
        data["first"] = np.flatnonzero(design.lag == 0) + 1
        data |= {"later": np.flatnonzero(design.lag) + 1, "lag": lags[1:], "gap": lag_index}
    if structure.pooling == "heterogeneous":
        data["centring"] = compute_centring(np.bincount(case, minlength=len(study.cases)))
    if model.hierarchy:
        data["slope_unit"] = _compute_slope_units(model, column_units)
    group = case if structure.pooling == "separate" else np.zeros_like(case)
    centre, scale = model.centre[group], model.scale[group]
    if family.has_latent_errors:
        data |= {"zero": np.zeros(len(rows)), "centre": centre}
    arrays = {name: np.array(value, dtype=float) for name, value in data.items()}
    build = family.build_direct_jags_likelihood if is_direct else family.build_jags_likelihood
    likelihood = build(y, study.size_or_ones[rows], centre, scale, arrays)
    priors = tuple(_standardise_priors(model, g, column_units) for g in range(len(model.priors)))
    return StandardisedModel(model, arrays | likelihood.data, priors, likelihood)


def compute_centring(lengths: FloatArray | IntArray) -> FloatArray:
    """Return how far to centre each case's log sigma and atanh rho, from its series' length."""
    return lengths[:, None] / (lengths[:, None] + np.array([25, 100]))


def _compute_slope_units(model: Model, column_units: FloatArray) -> FloatArray:
    assert (hierarchy := model.hierarchy)
    spreads: FloatArray = hierarchy.slope_values.std(axis=0)
    return model.scale[:1] / (column_units[hierarchy.slope_terms] * spreads)


def _standardise_priors(model: Model, group: int, column_units: FloatArray) -> Priors:
    priors, scale = dict(model.priors[group]), model.scale[group]
    units = {"sigma": scale}
    for key, unit in zip(model.design_matrix.term_keys, scale / column_units, strict=True):
        units |= {each.name: unit for each in (key, key.between_case_sd, key.between_cluster_sd)}
    if model.hierarchy:
        names = (key.name for key in model.hierarchy.slope_keys)
        units |= zip(names, _compute_slope_units(model, column_units), strict=True)
    for name in units.keys() & priors.keys():
        origin = model.centre[group] if name == "intercept" else 0
        priors[name] = priors[name].standardise(origin, units[name])
    return priors


def sample_inits(problem: StandardisedModel, rng: np.random.Generator) -> NamedArrays:
    """Disperse one chain around least squares by about the outcome's SD, beyond the posterior."""
    model, case = problem.model, problem.data["case"] - 1
    if model.spec.structure.pooling == "separate":
        cases = [_sample_group_inits(problem, j, case == j, rng) for j in range(len(model.priors))]
        inits = {name: np.array([values[name] for values in cases]) for name in cases[0]}
    else:
        inits = _sample_group_inits(problem, 0, case >= 0, rng)
        priors = [problem.priors[0][name] for name in model.design_matrix.between_case_sd_names]
        sds = [prior.move_into_support(math.exp(rng.uniform(-2.5, 0.5)), rng) for prior in priors]
        inits["xi"] = np.array(sds)
        inits["offset"] = rng.normal(size=(len(model.study.cases), len(sds)))
    if model.spec.outcome_family.has_latent_errors:
        inits["link"] = rng.normal(problem.likelihood.response, 0.5)
    return inits


def _sample_group_inits(
    problem: StandardisedModel, group: int, rows: BoolArray, rng: np.random.Generator
) -> NamedArrays:
    priors, model = problem.priors[group], problem.model

    def constrain_value(name: str, value: float) -> FloatArray:
        return np.array(priors[name].move_into_support(value, rng))

    fitted = np.linalg.lstsq(problem.data["X"][rows], problem.likelihood.response[rows], 1e-3)[0]
    terms = model.design_matrix.term_names
    coefficients = np.array([*map(constrain_value, terms, rng.normal(fitted, 1.0), strict=True)])
    inits = {"b" if model.spec.structure.pooling == "separate" else "average": coefficients}
    inits["s"] = constrain_value("sigma", math.exp(rng.uniform(-1.5, 0.7)))
    if "rho" in priors:
        rho = constrain_value("rho", rng.uniform(-0.6, 0.9))
        inits |= encode_initial_value("r", priors["rho"], rho)
    names = [name for name in _OPTIONAL_SCALES if name in priors]
    return inits | {name: constrain_value(name, rng.uniform(0.1, 0.8)) for name in names}


def format_code(problem: StandardisedModel) -> str:
    spec = problem.model.spec
    is_separate = spec.structure.pooling == "separate"
    priors = _format_separate(problem) if is_separate else _format_two_level(problem)
    body = [*_format_likelihood(problem), *problem.likelihood.other_code, "", *priors]
    header = [
        f"# The model {spec.name} ({spec.structure.title}), with a {spec.family} outcome.",
        "# The outcome and the columns of X are standardised, and so are the priors below;",
        "# the monitored nodes are back in the outcome's own unit.",
    ]
    return "\n".join([*header, *format_block("model", *body), ""])


def format_block(header: str, *lines: str) -> list[str]:
    return [f"{header} {{", *(indent(line, "  ") for line in lines), "}"]


def _format_likelihood(problem: StandardisedModel) -> list[str]:
    spec, term_count = problem.model.spec, len(problem.model.design_matrix.term_names)
    # Not inprod: it calls BLAS, whose last digits differ between R's JAGS and pyjags'.
    slopes = "".join(f" + b[case[i], {k}] * X[i, {k}]" for k in range(2, term_count + 1))
    rows = [f"mu[i] <- b[case[i], 1]{slopes}"]
    response, density = "y", "y[i] ~ dnorm({}, {})"
    if spec.outcome_family.has_latent_errors:
        response, density = "link", "zero[i] ~ dnorm({} - link[i], {})"
        rows += [
            "# link is flat here and gets its density from the observed zeros below, which lets",
            "# JAGS update the whole latent series with the coefficients in one block.",
            "link[i] ~ dnorm(0, 1.0E-8)",
            *problem.likelihood.row_code,
        ]
    marginal = density.format("mu[i]", "precision[case[i]]")
    if not spec.structure.is_autocorrelated:
        return format_block("for (i in 1:N)", *rows, marginal)
    mean = f"mu[i] + carry[case[i], gap[i]] * ({response}[i - 1] - mu[i - 1])"
    lag_loop = format_block(
        "for (g in 1:length(lag))",
        "carry[j, g] <- autocorrelation[j]^lag[g]",
        "gap_precision[j, g] <- precision[j] / (1 - carry[j, g]^2)",
    )
    return [
        *format_block("for (i in 1:N)", *rows),
        "# One stationary AR(1) series of errors a case, which fades over skipped sessions.",
        *format_block("for (i in first)", marginal),
        *format_block("for (i in later)", density.format(mean, "gap_precision[case[i], gap[i]]")),
        *format_block("for (j in 1:J)", *lag_loop),
    ]


def _format_errors(problem: StandardisedModel, sd: str, rho: str, dispersion: str) -> list[str]:
    """Return case j's statements, given the names of the nodes that hold its parameters."""
    lines = [f"precision[j] <- 1 / {sd}^2"]
    if problem.model.spec.structure.is_autocorrelated:
        lines = [f"autocorrelation[j] <- {rho}", f"precision[j] <- (1 - {rho}^2) / {sd}^2"]
    return lines + [line.format(dispersion) for line in problem.likelihood.case_code]


def _format_separate(problem: StandardisedModel) -> list[str]:
    lines = format_block(
        "for (j in 1:J)",
        *_format_errors(problem, "s[j]", "r[j]", "dispersion[j]"),
        "sigma[j] <- scale[j] * s[j]",
        *(["rho[j] <- r[j]"] if "rho" in problem.priors[0] else []),
        *format_block("for (k in 1:K)", "beta[j, k] <- origin[j, k] + unit[j, k] * b[j, k]"),
    )
    terms = problem.model.design_matrix.term_names
    for j, priors in enumerate(problem.priors, 1):
        nodes = {term: f"b[{j}, {k}]" for k, term in enumerate(terms, 1)}
        nodes |= {"sigma": f"s[{j}]", "rho": f"r[{j}]", "dispersion": f"dispersion[{j}]"}
        lines += [line for name in priors for line in format_prior(nodes[name], priors[name])]
    return lines


def _format_partial_centring(node: str, mean: str, sd: str, degree: str) -> list[str]:
    """Return node[j] ~ N(mean, sd^2), centred to `degree` (Gorinova, Moore & Hoffman 2020)."""
    return [
        f"raw_{node}[j] ~ dnorm({degree} * {mean}, {sd}^(-2 * {degree}))",
        f"{node}[j] <- {mean} + {sd}^(1 - {degree}) * (raw_{node}[j] - {degree} * {mean})",
    ]


def _format_two_level(problem: StandardisedModel) -> list[str]:
    priors = problem.priors[0]
    lines = [
        "# Non-centred, and for half-t priors parameter-expanded (Gelman 2006), so that the chains",
        "# mix whether the cases differ much or hardly at all.",
        "for (k in 1:K) {",
        "  for (j in 1:J) {",
        "    offset[j, k] ~ dnorm(0, w[k])",
        "    b[j, k] <- average[k] + xi[k] * offset[j, k]",
        "    beta[j, k] <- origin[1, k] + unit[1, k] * b[j, k]",
        "  }",
        "  theta[k] <- origin[1, k] + unit[1, k] * average[k]",
        "  tau[k] <- unit[1, k] * abs(xi[k]) / sqrt(w[k])",
        "}",
    ]
    for k, key in enumerate(problem.model.design_matrix.term_keys, 1):
        lines += format_prior(f"average[{k}]", priors[key.name])
        prior = priors[key.between_case_sd.name]
        if prior.distribution == "student_t" and prior.parameters[1] == 0 and prior.lower == 0:
            df, precision = map(format_constant, (prior.parameters[0], prior.parameters[2] ** -2))
            lines.append(f"xi[{k}] ~ dnorm(0, {precision})")
            # Not a dgamma on w itself: glm would pick its REGamma2 sampler, which in JAGS 4.3
            # makes these SDs about 3% too large.
            lines += [f"chi[{k}] ~ dchisqr({df})", f"w[{k}] <- chi[{k}] / {df}"]
        else:
            lines += [*format_prior(f"xi[{k}]", prior), f"w[{k}] <- 1"]
    lines += ["", *format_prior("s", priors["sigma"]), *format_prior("r", priors["rho"])]
    for name in _OPTIONAL_SCALES:
        lines += format_prior(name, priors[name]) if name in priors else []
    if problem.model.spec.structure.pooling == "homogeneous":
        lines += format_block("for (j in 1:J)", *_format_errors(problem, "s", "r", "dispersion"))
        return [*lines, "sigma <- scale * s", "rho <- r"]
    lines += format_block(
        "for (j in 1:J)",
        "# log case_s[j] ~ N(log s, sd_log_sigma^2) and atanh rho[j] ~ N(atanh r, sd_z_rho^2),",
        "# centred the more, the longer the case's series. This only helps the mixing.",
        *_format_partial_centring("log_s", "log(s)", "sd_log_sigma", "centring[j, 1]"),
        *_format_partial_centring("z_rho", "atanh(r)", "sd_z_rho", "centring[j, 2]"),
        "case_s[j] <- exp(log_s[j])",
        "sigma[j] <- scale * case_s[j]",
        "rho[j] <- tanh(z_rho[j])",
        *_format_errors(problem, "case_s[j]", "rho[j]", "dispersion"),
    )
    return [*lines, "sigma_typical <- scale * s", "rho_typical <- r"]
