"""The latent errors of a collapsed program, for the families that have them.

A pilot fit replaces each outcome by a normal pseudo-observation of its linear predictor. The
program computes the normal posterior of the coefficients and the errors that those imply under the
current onset, terms and SDs, and samples standardised deviations from it (Green 2003; Kleppe 2019).
Every other node then moves almost as if the coefficients and the errors were integrated out.

This is a change of variables with its Jacobian, and the likelihood is the family's own, so the
pilot fit affects the mixing and never the posterior.
"""

import math

import numpy as np

from bridge.arrays import FloatArray
from bridge.engines.jags.collapsed_errors import RowClasses, format_node
from bridge.engines.jags.default_model import NamedArrays, StandardisedModel, format_block
from bridge.models.prior import Prior, Priors

FLAT_PRIOR = "dnorm(0, 1.0E-10)"

_MAX_PILOT_ITERATIONS, _PILOT_TOLERANCE = 25, 0.01
# The weight, in observations, of the prior's error variance in the pilot fit.
_PILOT_PRIOR_COUNT = 3
# Keeps the precision matrices positive definite under a diffuse prior.
_MAX_PILOT_SD = 10.0
# In JAGS an update of one error recomputes the later rows of its block.
_BLOCK_LENGTH = 12


def build_latent_data(
    problem: StandardisedModel, classes: RowClasses, x: FloatArray
) -> tuple[NamedArrays, FloatArray]:
    """Return the data for the columns `x`, (onsets, rows, K), and each case's effective length.

    That length is the number of observed errors that would carry the same information.
    """
    case, row_class = classes.index
    row_count, index = len(case), np.arange(len(case))
    bounds = np.searchsorted(case, np.arange(len(problem.model.study.cases) + 1))
    slices = [slice(start, stop) for start, stop in zip(bounds, bounds[1:], strict=False)]
    target, precision, variance = np.hstack([_fit_pilot(problem, x, rows) for rows in slices])
    z = np.dstack([np.broadcast_to(target, x.shape[:2]), x])
    i, k = np.tril_indices(z.shape[2])
    grams = [
        np.einsum("oik,i,oil->okl", z[:, rows], precision[rows], z[:, rows])[:, i, k]
        for rows in slices
    ]
    is_first = index == bounds[case]
    data = {
        "first_row": bounds[:-1] + 1,
        "last_row": bounds[1:],
        "row_class": row_class + 1,
        # Row N + 1 is a constant 0.
        "previous_row": np.where(is_first, row_count + 1, index),
        "previous_in_block": np.where((index - bounds[case]) % _BLOCK_LENGTH, index, row_count + 1),
        "next_row": np.where(np.roll(is_first, -1), row_count + 1, index + 2),
        "target": target,
        "target_precision": precision,
        "Z": z,
        "pilot_gram": np.stack(grams, axis=1),
    }
    lengths = np.bincount(case, (precision * variance / (1 + precision * variance)) ** 2)
    return {name: np.array(values, dtype=float) for name, values in data.items()}, lengths


def _approximate_prior(prior: Prior) -> tuple[float, float]:
    """Return a rough centre and SD of `prior`."""
    p, (low, high) = prior.parameters, prior.support
    match prior.distribution:
        case "uniform":
            return (low + high) / 2, (high - low) / math.sqrt(12)
        case "lognormal":
            return math.exp(min(p[0], 100)), math.exp(min(p[0], 100)) * p[1]
        case "gamma":
            return p[0] / p[1], math.sqrt(p[0]) / p[1]
        case _:
            return max(p[-2], low + 0.7 * p[-1]), p[-1]


def _approximate_scale(priors: Priors, name: str) -> float:
    """Return a plausible value of the scale parameter `name`, or 0 if the model has none."""
    return min(max(_approximate_prior(priors[name])[0], 0.01), 1.0) if name in priors else 0.0


def _fit_pilot(problem: StandardisedModel, x: FloatArray, rows: slice) -> FloatArray:
    """Return each row's pseudo-observation of ``link``, its precision and its error's variance.

    The case in `rows` is fitted by Fisher scoring and EM, with independent errors, and averaged
    over the onsets.
    """
    model, family = problem.model, problem.model.spec.outcome_family
    study, study_rows = model.study, model.design_matrix.observed_rows[rows]
    priors = problem.priors[study.case[study_rows[0]] % len(problem.priors)]
    y, size = study.outcome[study_rows], study.size_or_ones[study_rows]
    x, centre, condition = x[:, rows], problem.data["centre"][rows], study.condition[study_rows]
    mean, sd = np.array([_approximate_prior(priors[n]) for n in model.design_matrix.term_names]).T
    prior_precision = np.minimum(sd, _MAX_PILOT_SD) ** -2
    prior_shift = prior_precision * np.where(sd > _MAX_PILOT_SD, 0, mean)
    onset_probabilities = model.space.onset_probabilities if model.space else 1.0
    dispersion = np.array(_approximate_scale(priors, "dispersion"))
    prior_variance = _approximate_scale(priors, "sigma") ** 2
    link, variance = problem.likelihood.response[rows], np.full(len(y), prior_variance)
    for _ in range(_MAX_PILOT_ITERATIONS):
        low, rate, high = (family.invert_link(centre + link + h) for h in (-0.01, 0, 0.01))
        slope = np.maximum(size * (high - low) / 0.02, 1e-12)
        precision = slope**2 / np.maximum(family.compute_variance(rate, size, dispersion), 1e-24)
        target, shrinkage = link + (y - size * rate) / slope, 1 / (1 + precision * variance)

        weighted = x.swapaxes(1, 2) * precision * shrinkage
        covariance = np.linalg.inv(weighted @ x + np.diag(prior_precision))
        shift = weighted @ target + prior_shift
        coefficients = np.matvec(covariance, shift)
        deviance = -np.vecdot(coefficients, shift) - np.linalg.slogdet(covariance)[1]
        weights = onset_probabilities * np.exp((deviance.min() - deviance) / 2)
        weights /= weights.sum()
        residuals = target - np.matvec(x, coefficients)
        step = np.clip(target - shrinkage * (weights @ residuals) - link, -1, 1)
        if np.abs(step).max() < _PILOT_TOLERANCE:
            break
        link = link + step
        squares = (1 - shrinkage) ** 2 * (weights @ (residuals**2 + np.vecdot(x @ covariance, x)))
        totals = np.bincount(condition, squares + shrinkage * variance)
        totals += _PILOT_PRIOR_COUNT * prior_variance
        variance = (totals / (np.bincount(condition) + _PILOT_PRIOR_COUNT))[condition]
    # In single precision, so that the draws do not depend on the last digits of LAPACK.
    return np.array([target, precision, variance], np.float32).astype(float)


def format_latent_case(problem: StandardisedModel, group: str) -> list[str]:
    """Return the statements that set ``case_matrix[j, 1, ]``, and case j's likelihood."""
    onset, rows = format_node("onset_index", group), "first_row[j]:last_row[j]"
    carry, variance = "carry[j, row_class[i]]", "variance[j, row_class[i]]"
    dispersion = format_node("dispersion", group)
    return [
        # Whole arrays: JAGS traverses the graph to compile each expression with a random index.
        f"z[{rows}, 1:(K + 1)] <- Z[{onset}, {rows}, 1:(K + 1)]",
        f"gram[j, 1:E] <- pilot_gram[{onset}, j, 1:E]",
        *format_block(
            f"for (i in {rows})",
            "# A backward filter: what the targets from row i on say about its error.",
            "information[i] <- target_precision[i] + passed_information[next_row[i]]",
            "h[i, 1:(K + 1)] <- target_precision[i] * z[i, 1:(K + 1)] +",
            "  passed_h[next_row[i], 1:(K + 1)]",
            f"shrinkage[i] <- 1 / (1 + {variance} * information[i])",
            f"error_slope[i] <- {carry} * shrinkage[i]",
            f"error_scale[i] <- sqrt({variance} * shrinkage[i])",
            f"passed_information[i] <- {carry} * error_slope[i] * information[i]",
            "passed_h[i, 1:(K + 1)] <- error_slope[i] * h[i, 1:(K + 1)]",
            "scaled_h[i, 1:(K + 1)] <- error_scale[i] * h[i, 1:(K + 1)]",
            "# The error, given the coefficients and the previous error.",
            f"error_noise[i] ~ {FLAT_PRIOR}",
            "error[i] <- error_slope[i] * error[previous_in_block[i]] + error_scale[i] *",
            "  (error_noise[i] - sum(scaled_h[i, 1:(K + 1)] * case_u[j, 1, 1:(K + 1)]))",
            f"zero[i] ~ dnorm((error[i] - {carry} * error[previous_row[i]]) / error_scale[i],",
            "  shrinkage[i])",
            "link[i] <- target[i] + sum(z[i, 1:(K + 1)] * case_u[j, 1, 1:(K + 1)]) + error[i]",
            *problem.likelihood.row_code,
        ),
        *format_block(
            "for (e in 1:E)",
            "case_matrix[j, 1, e] <- gram[j, e] -",
            f"  sum(scaled_h[{rows}, entry_row[e]] * scaled_h[{rows}, entry_column[e]])",
        ),
        *(line.format(dispersion) for line in problem.likelihood.case_code),
    ]


def format_latent_constants(problem: StandardisedModel) -> list[str]:
    """Return the statements outside the loop over cases."""
    return [
        "error[N + 1] <- 0",
        "passed_information[N + 1] <- 0",
        *format_block("for (k in 1:(K + 1))", "passed_h[N + 1, k] <- 0"),
        *problem.likelihood.other_code,
    ]
