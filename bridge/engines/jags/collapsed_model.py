"""BUGS data, code and initial values for any unpublished model, with the coefficients collapsed.

Given the coefficients, the onset and the set of terms would hardly ever change, and neither would
an SD between cases that is near 0. So the code integrates the coefficients out, level by level,
and draws them afterwards from their normal conditional distribution. Its cost is linear in the
cases and clusters. It calls no matrix function: BLAS' last digits differ between rjags and pyjags.
What depends on the outcomes is data, so that simulated data sets share one compiled program.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bridge.engines.interface import SamplerConfig
from bridge.engines.jags import collapsed_errors, collapsed_latent
from bridge.engines.jags.collapsed_errors import format_node
from bridge.engines.jags.collapsed_pseudo_priors import compute_pseudo_precisions
from bridge.engines.jags.default_model import (
    NamedArrays,
    StandardisedModel,
    compute_centring,
    format_block,
    standardise_model,
)
from bridge.engines.jags.priors import encode_initial_value, format_constant, format_prior
from bridge.models.model import Model
from bridge.models.prior import Prior, Priors

NORMAL_CONFIG = SamplerConfig(0, adapt=200, burn_in=100, samples=3000)
LATENT_CONFIG = SamplerConfig(0, adapt=150, burn_in=100, samples=2000, max_samples=20_000)

# Half the deviance of a row exceeds -1000 for every SD that a float can hold.
_DEVIANCE_OFFSET_PER_ROW = 1000
_MIN_DIFFUSE_LOG_SD = 0.3
_MIN_CASE_SD = "1.0E-6"  # In SDs of the outcome.
_OPTIONAL_SCALES = ("sd_log_sigma", "sd_z_rho", "dispersion")


@dataclass(frozen=True, eq=False)
class _Layout:
    """The structure of a program.

    A group is the cases that share an onset and priors: one case, or all of a two-level model.

    Attributes
    ----------
    coefficient_names
        The priors of a group's P coefficients: the K terms, then the moderators' slopes.
    sd_names
        For "case" and "cluster", if the model has that level, the priors of the terms' SDs.
    """

    problem: StandardisedModel
    coefficient_names: tuple[str, ...]
    sd_names: dict[str, tuple[str, ...]]

    @property
    def model(self) -> Model:
        return self.problem.model

    @property
    def group(self) -> str:
        """The subscript of a group's nodes within the loop over cases."""
        return "" if self.sd_names else "j"

    @property
    def is_latent(self) -> bool:
        return self.model.spec.outcome_family.has_latent_errors

    @property
    def has_slopes(self) -> bool:
        return "gamma" in self.model.node_shapes

    @property
    def has_term_sets(self) -> bool:
        return bool(self.model.space and len(self.model.space.term_sets) > 1)

    @cached_property
    def has_means(self) -> bool:
        """Whether the prior of some coefficient is not centred on 0."""
        priors = (each[name] for each in self.problem.priors for name in self.coefficient_names)
        return any(not _is_normal_mixture(p) or p.parameters[-2] != 0 for p in priors)


def build_program_parts(
    model: Model, rngs: Sequence[np.random.Generator]
) -> tuple[str, NamedArrays, tuple[NamedArrays, ...]]:
    """Return the code, the data, and one set of initial values for each of `rngs`."""
    design, hierarchy, sd_names = model.design_matrix, model.hierarchy, {}
    if model.spec.structure.pooling != "separate":
        sd_names["case"] = design.between_case_sd_names
    if hierarchy and hierarchy.clusters:
        sd_names["cluster"] = tuple(key.between_cluster_sd.name for key in design.term_keys)
    names = (*design.term_names, *(key.name for key in (hierarchy.slope_keys if hierarchy else ())))
    layout = _Layout(standardise_model(model, is_direct=True), names, sd_names)
    code, data = _format_code(layout), _build_data(layout)
    inits = tuple(_sample_inits(layout, data, rng) for rng in rngs)
    # rjags warns of data that the code does not use.
    used_names = set(re.findall(r"\w+", re.sub("#.*", "", code)))
    return code, {name: data[name] for name in data if name in used_names}, inits


def _is_normal_mixture(prior: Prior) -> bool:
    """Return whether a coefficient with `prior` is normal given a variance, and so integrable."""
    return prior.distribution in ("normal", "student_t") and prior.support == (-math.inf, math.inf)


def _is_diffuse_lognormal(prior: Prior) -> bool:
    return prior.distribution == "lognormal" and prior.parameters[1] >= _MIN_DIFFUSE_LOG_SD


def _split_scale(prior: Prior) -> tuple[float, Prior]:
    """Return the scale of an SD's `prior`, or 1 if it has none, and the prior in that unit."""
    scale = prior.parameters[-1] if prior.distribution in ("normal", "student_t") else 1.0
    return scale, prior.standardise(0, scale)


def _convert_arrays(**values: object) -> NamedArrays:
    return {name: np.array(value, dtype=float) for name, value in values.items()}


def _build_data(layout: _Layout) -> NamedArrays:
    problem, model, space = layout.problem, layout.model, layout.model.space
    study, design = model.study, model.design_matrix
    rows, size = design.observed_rows, len(layout.coefficient_names) + 1
    term_count, classes = len(design.term_keys), collapsed_errors.classify_rows(model)
    x = (space.values if space else design.values[None])[:, rows]
    x = x * (problem.data["unit"][0] / model.scale[0])
    data = problem.data | classes.data
    if layout.is_latent:
        latent_data, lengths = collapsed_latent.build_latent_data(problem, classes, x)
        data |= latent_data | {"centring": compute_centring(lengths)}
    else:
        z = np.dstack([np.broadcast_to(data["y"], x.shape[:2]), x])
        data |= collapsed_errors.sum_cross_products(model, classes, z)

    row_counts = np.zeros((len(study.cases), len(study.conditions)))
    np.add.at(row_counts, (study.case[rows], study.condition[rows]), 1)
    moments = np.array(
        [[each[n].parameters[-2:] for n in layout.coefficient_names] for each in problem.priors]
    )
    if not layout.group:
        row_counts, moments = row_counts.sum(axis=0), moments[0]
    entry_row, entry_column = np.tril_indices(size)
    entry_index = np.zeros((size, size))
    entry_index[entry_row, entry_column] = np.arange(len(entry_row))
    slope_terms = model.hierarchy.slope_terms if model.hierarchy else np.empty(0, np.int64)
    term_sets = space.term_sets if space else np.ones((1, term_count))
    data |= _convert_arrays(
        C=len(study.conditions),
        P=size - 1,
        E=(term_count + 1) * (term_count + 2) // 2,
        F=len(entry_row),
        entry_row=entry_row + 1,
        entry_column=entry_column + 1,
        entry_index=np.maximum(entry_index, entry_index.T) + 1,
        entry_count=np.cumsum(np.arange(1, size)),
        identity=np.eye(size),
        term_sets=term_sets[:, [*range(term_count), *slope_terms]],
        condition_share=row_counts / row_counts.sum(axis=-1, keepdims=True),
        prior_location=moments[..., 0],
        prior_scale=moments[..., 1],
        deviance_offset=_DEVIANCE_OFFSET_PER_ROW * len(rows),
        marginal_zero=np.zeros(moments.shape[:-2]),
        coefficient_zero=np.zeros(moments.shape[:-1]),
        case_zero=np.zeros((len(study.cases), term_count)),
    )
    if space:
        data |= _convert_arrays(
            onset_probability=space.onset_probabilities,
            term_set_probability=space.term_set_probabilities,
            restart_probability=space.choice_priors.restart,
        )
    for level, names in layout.sd_names.items():
        scales = [_split_scale(problem.priors[0][name])[0] for name in names]
        data[f"{level}_sd_scale"] = np.array(scales)
    if layout.sd_names and layout.has_term_sets:
        data |= compute_pseudo_precisions(model, data, x[0])
    return data | (_build_hierarchy_data(model, data) if model.hierarchy else {})


def _build_hierarchy_data(model: Model, data: NamedArrays) -> NamedArrays:
    """Return the clusters, and the map from a case's matrix to that of the P coefficients."""
    assert (hierarchy := model.hierarchy)
    case_cluster, term_count = hierarchy.case_cluster, len(model.design_matrix.term_keys)
    stops = np.cumsum(np.bincount(case_cluster))
    # Element p of the population's u adds weights[j, p] times itself to element sources[p] of j's.
    sources = np.concatenate([np.arange(term_count + 1), hierarchy.slope_terms + 1])
    units = data["slope_unit"] / data["unit"][0, hierarchy.slope_terms]
    slope_values = hierarchy.slope_values * units
    weights = np.hstack([np.ones((len(case_cluster), term_count + 1)), slope_values])
    rows, columns = np.tril_indices(len(sources))
    return _convert_arrays(
        G=len(stops),
        cluster=case_cluster + 1,
        case_rank=np.argsort(np.argsort(case_cluster, kind="stable")) + 1,
        first_rank=np.append(0, stops[:-1]) + 1,
        last_rank=stops,
        cluster_zero=np.zeros((len(stops), term_count)),
        loading=weights[:, None] * (sources == np.arange(term_count + 1)[:, None]),
        entry_weight=weights[:, rows] * weights[:, columns],
        source_entry=data["entry_index"][sources[rows], sources[columns]],
    )


def _sample_inits(layout: _Layout, data: NamedArrays, rng: np.random.Generator) -> NamedArrays:
    groups = [_sample_group_inits(layout, priors, rng) for priors in layout.problem.priors]
    inits = groups[0]
    if layout.group:
        inits = {name: np.array([values[name] for values in groups]) for name in inits}
    if layout.is_latent:
        zeros = {"error": "zero", "coefficient": "coefficient_zero"}
        zeros |= {level: f"{level}_zero" for level in layout.sd_names}
        inits |= {f"{name}_noise": rng.normal(size=data[zeros[name]].shape) for name in zeros}
    return inits


def _sample_group_inits(layout: _Layout, priors: Priors, rng: np.random.Generator) -> NamedArrays:
    """Disperse the errors' parameters beyond the posterior, and choose the rest uniformly."""
    model, space = layout.model, layout.model.space

    def sample_scale(prior: Prior, low: float, high: float) -> float:
        return prior.move_into_support(math.exp(rng.uniform(low, high)), rng)

    inits: dict[str, object] = {}
    if space:
        counts = {"onset_index": len(space.onsets), "term_set_index": len(space.term_sets)}
        inits = {name: rng.integers(count) + 1 for name, count in counts.items() if count > 1}
        ratios = [sample_scale(priors["sigma_ratio"], -1, 1) for _ in model.study.conditions[1:]]
        inits |= {"restart": rng.integers(2), "sigma_ratio": ratios}
    sd = sample_scale(priors["sigma"], *((-2, 0) if layout.is_latent else (-1.5, 0.7)))
    inits |= {"mean_log_s": math.log(sd)} if _is_diffuse_lognormal(priors["sigma"]) else {"s": sd}
    if "rho" in priors:
        rho = priors["rho"].move_into_support(rng.uniform(-0.6, 0.9), rng)
        inits |= encode_initial_value("r", priors["rho"], np.array(rho))
        if "sd_z_rho" in priors:
            shape = len(model.study.cases)
            inits["raw_log_s"] = rng.normal(math.log(sd), 0.1, shape)
            inits["raw_z_rho"] = rng.normal(math.atanh(rho), 0.1, shape)
    coefficient_priors = [priors[name] for name in layout.coefficient_names]
    if not all(map(_is_normal_mixture, coefficient_priors)):
        inits["prior_mean"] = [
            math.nan if _is_normal_mixture(prior) else prior.move_into_support(rng.normal(), rng)
            for prior in coefficient_priors
        ]
    for level, names in layout.sd_names.items():
        sds = [sample_scale(_split_scale(priors[name])[1], -2.5, 0.5) for name in names]
        inits[f"raw_{level}_sd"] = sds
    inits |= {n: sample_scale(priors[n], -2.3, -0.2) for n in _OPTIONAL_SCALES if n in priors}
    return _convert_arrays(**inits)


def _format_code(layout: _Layout) -> str:
    problem, spec, group = layout.problem, layout.model.spec, layout.group
    case_lines = [*_format_case_errors(layout), "", *collapsed_errors.format_transitions(group)]
    if layout.is_latent:
        case_lines += collapsed_latent.format_latent_case(problem, group)
    else:
        case_lines += collapsed_errors.format_normal_case(group)
    format_body = _format_separate if group else _format_population
    body = [
        *format_body(layout, [*case_lines, ""]),
        *(collapsed_latent.format_latent_constants(problem) if layout.is_latent else []),
        "",
        "# The priors.",
    ]
    if group:
        body += _format_each("j", "J", problem.priors, lambda j, p: _format_priors(layout, j, p))
    else:
        body += _format_priors(layout, "", problem.priors[0])
    header = [
        f"# The model {spec.name} ({spec.structure.title}), with a {spec.family} outcome.",
        "# The outcome y and the K columns x are standardised, and so are the priors below;",
        "# the monitored nodes are back in the outcome's own unit.",
        "#",
        "# With z = (y, x[1], ..., x[K]) and u = (-1, coefficients), a row's error is -sum(z * u).",
        "# A matrix holds the precision-weighted sums of z z' as its lower triangle, row by row.",
        "# Each coefficient is integrated out by a rank-one update of it, so that the chains move",
        "# freely, and is then drawn from its conditional distribution.",
    ]
    if layout.is_latent:
        header += [
            "#",
            "# Here y is target, a pilot fit's stand-in for the count, which only affects the",
            "# mixing: coefficients and errors are functions of flat noise, and an observed zero",
            "# gives each its exact prior density, times the Jacobian.",
        ]
    return "\n".join([*header, *format_block("model", *body), ""])


def _format_each[T](
    index: str, count: str, items: Sequence[T], format_item: Callable[[str, T], list[str]]
) -> list[str]:
    """Return ``format_item(subscript, item)`` for all `items`, as one loop if they are alike."""
    first, *others = (format_item(index, item) for item in items)
    if all(lines == first for lines in others):
        return format_block(f"for ({index} in 1:{count})", *first)
    return [line for n, item in enumerate(items, 1) for line in format_item(str(n), item)]


def _format_choices(layout: _Layout) -> list[str]:
    """Return the priors of a group's discrete nodes, or their only values."""
    space, group = layout.model.space, layout.group
    onset, term_set, restart = (
        format_node(name, group) for name in ("onset_index", "term_set_index", "restart")
    )
    ratio = format_node("sigma_ratio", group, "c - 1") if space else 1
    return [
        f"{onset} ~ dcat(onset_probability)" if space else f"{onset} <- 1",
        f"{term_set} ~ dcat(term_set_probability)" if layout.has_term_sets else f"{term_set} <- 1",
        f"{restart} ~ dbern(restart_probability)" if space else f"{restart} <- 0",
        f"{format_node('is_included', group, '1:P')} <- term_sets[{term_set}, 1:P]",
        "# Each condition's SD relative to the baseline's.",
        f"{format_node('ratio', group, 1)} <- 1",
        *format_block("for (c in 2:C)", f"{format_node('ratio', group, 'c')} <- {ratio}"),
        f"{format_node('mean_log_ratio', group)} <- sum("
        f"{format_node('condition_share', group, '1:C')} * "
        f"log({format_node('ratio', group, '1:C')}))",
    ]


def _format_case_value(node: str, mean: str, sd: str, degree: str) -> list[str]:
    """Return node[j] ~ N(mean, sd^2), which follows a step of `mean` the less, the larger `sd` is.

    `degree` is 0 for a scale that is not centred, and 1 for one that is.
    """
    return [
        f"raw_{node}[j] ~ dnorm({mean}, {sd}^(-2 * {degree}))",
        f"{node}[j] <- {mean} + {sd}^(1 - {degree}) * (raw_{node}[j] - {mean})",
    ]


def _format_case_errors(layout: _Layout) -> list[str]:
    """Return the statements that set case j's innovation SD and autocorrelation."""
    if not layout.model.hyperparameter_names:
        sd, rho = (format_node(name, layout.group) for name in ("s", "r"))
        return [f"case_s[j] <- {sd}", f"case_rho[j] <- {rho}"]
    return [
        "# log sigma[j] ~ N(log sigma_typical, sd_log_sigma^2) and atanh rho[j] ~ N(atanh r,",
        "# sd_z_rho^2), centred the more, the longer the case's series. This only helps mixing.",
        *_format_case_value("log_s", "mean_log_s", "sd_log_sigma", "centring[j, 1]"),
        *_format_case_value("z_rho", "atanh(r)", "sd_z_rho", "centring[j, 2]"),
        "# The floor matters only if the line can fit the case exactly. Far below it, the",
        "# updates of the matrices would lose all their digits.",
        f"case_s[j] <- max(exp(log_s[j] - mean_log_ratio), {_MIN_CASE_SD})",
        "case_rho[j] <- tanh(z_rho[j])",
        "sigma[j] <- scale * case_s[j]",
        "rho[j] <- case_rho[j]",
    ]


def _format_draw(layout: _Layout, prefix: str, index: str, sd: str, slope: str) -> list[str]:
    """Return the statements that draw ``{prefix}_step[index]``, whose prior is N(0, `sd`^2).

    `slope` is the derivative of half the quadratic form where the step is 0.
    """
    noise, factor, score, step, zero = (
        f"{prefix}_{name}[{index}]" for name in ("noise", "factor", "score", "step", "zero")
    )
    return [
        f"{noise} ~ {collapsed_latent.FLAT_PRIOR if layout.is_latent else 'dnorm(0, 1)'}",
        f"{score} <- {noise} - {sd} / sqrt({factor}) *",
        f"  {slope}",
        *[f"{zero} ~ dnorm({score}, 1 / {factor})"] * layout.is_latent,
        f"{step} <- {sd} / sqrt({factor}) * {score}",
    ]


def _format_coefficients(layout: _Layout, log_det: str) -> list[str]:
    """Return the statements that integrate a group's coefficients out of A[P + 1], and draw them.

    `log_det` is the log determinant of the covariance given those coefficients.
    """

    def format_element(name: str, *subscripts: object) -> str:
        return format_node(name, layout.group, *subscripts)

    entries, included = "1:entry_count[k]", format_element("is_included", "k")
    mean, sd, pivot, factor, step = (
        format_element(f"coefficient_{name}", "k")
        for name in ("mean", "sd", "pivot", "factor", "step")
    )
    row, column = f"entry_row[{entries}]", f"entry_column[{entries}]"
    left, right = format_element("cross", "k", row), format_element("cross", "k", column)
    cross, last_row = format_element("cross", "k", "1:k"), "entry_count[k] + 1"
    slope = f"sum({cross} * {format_element('u', '1:k')})"
    update = [
        f"{format_element('A', 'k', entries)} <- {format_element('A', 'k + 1', entries)} -",
        f"  ({sd}^2 / {factor}) * {left} * {right}",
    ]
    if layout.has_means:
        slope, step = f"({slope} + {mean} * {pivot})", f"{mean} + {step}"
        update[-1] += " -"
        update += [
            f"  ({mean} / {factor}) * ({left} * identity[1, {column}] +",
            f"    ({right} - {mean} * {pivot}) * identity[1, {row}])",
            f"{mean} <- {included} * {format_element('prior_mean', 'k')}",
        ]
    lines = [
        "# Integrate out coefficient k, from P down to 1. A[k] is what remains of the matrix, and",
        "# its single last entry, A[1], is the quadratic form of y. An excluded term's SD is 0.",
        f"{format_element('u', 1)} <- -1",
        *format_block(
            "for (k in 1:P)",
            f"{sd} <- {included} * {format_element('prior_sd', 'k')}",
            f"{cross} <- {format_element('A', 'k + 1', f'({last_row}):(entry_count[k] + k)')}",
            f"{pivot} <- max({format_element('A', 'k + 1', f'{last_row} + k')}, 0)",
            f"{factor} <- 1 + {sd}^2 * {pivot}",
            *update,
            "# Draw it, given the coefficients before it.",
            *_format_draw(layout, "coefficient", "j, k" if layout.group else "k", sd, slope),
            f"{format_element('u', 'k + 1')} <- {step}",
        ),
    ]
    if layout.is_latent:
        return lines
    deviance = format_element("marginal_deviance")
    return [
        *lines,
        "# abs, since an A that has overflowed or cancelled must not reward a vanishing SD.",
        "# A Poisson count of 0 has the log likelihood -mean. The offset keeps the mean positive.",
        f"{deviance} <- abs({format_element('A', 1, 1)}) +",
        f"  sum(log({format_element('coefficient_factor', '1:P')})) + {log_det}",
        f"{format_element('marginal_zero')} ~ dpois(deviance_offset + {deviance} / 2)",
    ]


def _format_separate(layout: _Layout, case_lines: list[str]) -> list[str]:
    return format_block(
        "for (j in 1:J)",
        *_format_choices(layout),
        *case_lines,
        "A[j, K + 1, 1:E] <- case_matrix[j, 1, 1:E]",
        *_format_coefficients(layout, "error_log_det[j]"),
        "case_u[j, 1, 1:(K + 1)] <- u[j, 1:(K + 1)]",
        "",
        "beta[j, 1:K] <- origin[j, 1:K] + unit[j, 1:K] * u[j, 2:(K + 1)]",
        "sigma[j] <- scale[j] * s[j]",
        "rho[j] <- r[j]",
    )


def _format_level(layout: _Layout, level: str, index: str, size: str, entries: str) -> list[str]:
    """Return the statements for the K deviations of the case or cluster `index` from its parent.

    They reduce ``{level}_matrix[index, 1, ]`` to ``[index, K + 1, ]``, and add the deviations to
    the parent's coefficients in ``{level}_u[index, K + 1, ]`` to give ``[index, 1, ]``.
    """
    matrix, cross, u = (f"{level}_{name}[{index}," for name in ("matrix", "cross", "u"))
    sd, factor, vector = f"{level}_sd[k]", f"{level}_factor[{index}, k]", f"1:({size} + 1)"
    return [
        f"# Integrate out the {level}'s deviation in each term k.",
        *format_block(
            "for (k in 1:K)",
            f"{cross} k, {vector}] <- {matrix} k, entry_index[k + 1, {vector}]]",
            f"{factor} <- 1 + {sd}^2 * max({cross} k, k + 1], 0)",
            f"{matrix} k + 1, 1:{entries}] <- {matrix} k, 1:{entries}] - ({sd}^2 / {factor}) *",
            f"  {cross} k, entry_row[1:{entries}]] * {cross} k, entry_column[1:{entries}]]",
            "# Draw it, given the parent's coefficients and the deviations after it.",
            *_format_draw(
                layout,
                level,
                f"{index}, k",
                sd,
                f"sum({cross} k, {vector}] * {u} k + 1, {vector}])",
            ),
            f"{u} k, {vector}] <- {u} k + 1, {vector}] +",
            f"  {level}_step[{index}, k] * identity[k + 1, {vector}]",
        ),
        *[f"{level}_log_det[{index}] <- sum(log({level}_factor[{index}, 1:K]))"]
        * (not layout.is_latent),
    ]


def _format_population(layout: _Layout, case_lines: list[str]) -> list[str]:
    has_clusters = "cluster" in layout.sd_names
    parent = "cluster_u[cluster[j], 1, 1:(P + 1)]" if has_clusters else "u[1:(P + 1)]"
    summand = f"summand[{'case_rank[j]' if has_clusters else 'j'}, 1:F]"
    parent_lines = [
        f"{summand} <- case_matrix[j, K + 1, 1:E]",
        f"case_u[j, K + 1, 1:(K + 1)] <- {parent}",
    ]
    if layout.has_slopes:
        parent_lines = [
            "# The P coefficients are the K means and then the slopes on the moderators.",
            f"{summand} <- entry_weight[j, 1:F] * case_matrix[j, K + 1, source_entry[1:F]]",
            *format_block(
                "for (k in 1:(K + 1))",
                f"case_u[j, K + 1, k] <- sum(loading[j, k, 1:(P + 1)] * {parent})",
            ),
        ]
    lines = [
        *_format_choices(layout),
        *format_block(
            "for (j in 1:J)",
            *case_lines,
            *_format_level(layout, "case", "j", "K", "E"),
            *parent_lines,
            "beta[j, 1:K] <- origin[1, 1:K] + unit[1, 1:K] * case_u[j, 1, 2:(K + 1)]",
        ),
        *(_format_clusters(layout) if has_clusters else []),
    ]
    total = "cluster_matrix[1:G, K + 1, e]" if has_clusters else "summand[1:J, e]"
    log_det = " + ".join(f"sum({name}_log_det)" for name in ("error", *layout.sd_names))
    lines += [
        *format_block("for (e in 1:F)", f"A[P + 1, e] <- sum({total})"),
        *_format_coefficients(layout, log_det),
        "theta[1:K] <- origin[1, 1:K] + unit[1, 1:K] * u[2:(K + 1)]",
        "tau[1:K] <- unit[1, 1:K] * case_sd[1:K]",
        *["gamma[1:(P - K)] <- slope_unit * u[(K + 2):(P + 1)]"] * layout.has_slopes,
    ]
    suffix = "_typical" if layout.model.hyperparameter_names else ""
    return [*lines, f"sigma{suffix} <- scale * s", f"rho{suffix} <- r"]


def _format_clusters(layout: _Layout) -> list[str]:
    return [
        *format_block(
            "for (g in 1:G)",
            *format_block(
                "for (e in 1:F)",
                "cluster_matrix[g, 1, e] <- sum(summand[first_rank[g]:last_rank[g], e])",
            ),
            *_format_level(layout, "cluster", "g", "P", "F"),
            "cluster_u[g, K + 1, 1:(P + 1)] <- u[1:(P + 1)]",
            "cluster_deviation[g, 1:K] <- unit[1, 1:K] * cluster_step[g, 1:K]",
        ),
        *format_block(
            "for (k in 1:K)",
            "cluster_tau[k] <- unit[1, k] * cluster_sd[k]",
            "new_cluster_noise[k] ~ dnorm(0, 1)",
            "new_cluster_deviation[k] <- cluster_tau[k] * new_cluster_noise[k]",
        ),
    ]


def _format_priors(layout: _Layout, group: str, priors: Priors) -> list[str]:
    def format_coefficient(k: str, name: str) -> list[str]:
        return _format_coefficient_prior(layout, f"{group}, {k}".lstrip(", "), priors[name])

    lines = _format_each("k", "P", layout.coefficient_names, format_coefficient)
    sd, mean_log_sd, shift, rho = (
        format_node(name, group) for name in ("s", "mean_log_s", "mean_log_ratio", "r")
    )
    if _is_diffuse_lognormal(priors["sigma"]):
        mean, log_sd = priors["sigma"].parameters
        lines += [
            "# s is lognormal. The mean log SD over the conditions mixes better than s itself.",
            f"{mean_log_sd} ~ dnorm({format_constant(mean)} + {shift}, "
            f"{format_constant(log_sd**-2)})",
            f"{sd} <- exp({mean_log_sd} - {shift})",
        ]
    else:
        lines += [*format_prior(sd, priors["sigma"]), f"{mean_log_sd} <- log({sd}) + {shift}"]
    lines += format_prior(rho, priors["rho"]) if "rho" in priors else [f"{rho} <- 0"]
    if "sigma_ratio" in priors:
        ratio = format_prior(format_node("sigma_ratio", group, "c"), priors["sigma_ratio"])
        lines += format_block("for (c in 1:(C - 1))", *ratio)
    for name in filter(priors.__contains__, _OPTIONAL_SCALES):
        lines += format_prior(format_node(name, group), priors[name])
    for level, names in layout.sd_names.items():
        lines += _format_sd_priors(layout, level, [_split_scale(priors[name])[1] for name in names])
    return lines


def _format_sd_priors(layout: _Layout, level: str, priors: list[Prior]) -> list[str]:
    sd = f"{level}_sd"

    def format_term(k: str, prior: Prior) -> list[str]:
        is_half = prior.distribution in ("normal", "student_t") and prior.support == (0, math.inf)
        is_narrowed = layout.has_term_sets and is_half and prior.parameters[-2] == 0
        factor = f"ifelse(is_included[{k}], 1, {level}_pseudo_precision[{k}])"
        return format_prior(f"raw_{sd}[{k}]", prior, precision_factor=factor if is_narrowed else "")

    return [
        *["# An excluded term's SD has no effect. A narrower pseudo-prior lets the term return."]
        * layout.has_term_sets,
        *_format_each("k", "K", priors, format_term),
        f"{sd}[1:K] <- is_included[1:K] * {sd}_scale[1:K] * raw_{sd}[1:K]",
    ]


def _format_coefficient_prior(layout: _Layout, index: str, prior: Prior) -> list[str]:
    """Return a coefficient as a normal, whose mean or SD is random for another `prior`."""
    mean, sd, chi = (f"{name}[{index}]" for name in ("prior_mean", "prior_sd", "chi"))
    if not _is_normal_mixture(prior):
        return [*format_prior(mean, prior), f"{sd} <- 0"]
    lines = [f"{mean} <- prior_location[{index}]"] * layout.has_means
    if prior.distribution == "normal":
        return [*lines, f"{sd} <- prior_scale[{index}]"]
    df = format_constant(prior.parameters[0])
    return [*lines, f"{chi} ~ dchisqr({df})", f"{sd} <- prior_scale[{index}] * sqrt({df} / {chi})"]
