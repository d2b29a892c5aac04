"""Exact posterior SDs, by quadrature, for three examples whose sample SDs are unstable.

    python -m bridge.validation.bugs_exact EXAMPLES

Each posterior has two dimensions once the random effects are integrated out. The table
gives the SD over successively wider central regions: an SD that keeps growing is determined by a
far tail that a run rarely samples.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.special import log_expit, logsumexp, softmax
from scipy.stats import norm

from bridge.arrays import FloatArray
from bridge.io.r_dump import parse_array_sets
from bridge.io.text import read_text

type Marginal = tuple[FloatArray, FloatArray]

TAILS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 0)


def integrate_air(data: dict) -> dict[str, Marginal]:
    """Integrate a logistic regression on a covariate with Berkson error; N(0, 1000) priors."""
    # The slope's grid is finest near 0. The intercept's follows the ridge on which the mass lies.
    slope = 0.02 * np.sinh(stretch := np.linspace(-8, 8, 321))[:, None]
    width = 0.3 + 9 * abs(slope)
    intercept = -27 * slope + width * np.linspace(-8, 8, 161)
    log_mass = np.log(np.cosh(stretch)[:, None] * width) - 0.0005 * (intercept**2 + slope**2)
    # Integrated over the logit where the likelihood is the narrower, and else over the covariate.
    sd = abs(slope[..., None]) / np.sqrt(data["tau"]) + 1e-12
    grid = np.linspace(-5, 5, 101)
    for y, n, z in zip(data["y"], data["n"], data["Z"], strict=True):
        centre = (intercept + slope * (data["alpha"] + data["beta"] * z))[..., None]
        logit = np.where(sd > 0.5, grid, centre + sd * grid)
        weight = np.where(sd > 0.5, norm.logpdf(grid, centre, sd), norm.logpdf(grid))
        log_mass += logsumexp(weight + y * log_expit(logit) + (n - y) * log_expit(-logit), axis=-1)
    return {"theta[1]": (intercept, log_mass), "theta[2]": (slope + 0 * intercept, log_mass)}


def integrate_dyes(data: dict) -> dict[str, Marginal]:
    """Integrate a one-way random-effects model with gamma(0.001, 0.001) precisions, flat mean."""
    y = data["y"]
    (batches, samples), means = y.shape, y.mean(axis=1)
    between = np.exp(np.linspace(-12, 26, 3801))[:, None]
    within = np.exp(np.linspace(6, 11, 201))
    total = between + within / samples
    log_mass = (
        -batches * (samples - 1) / 2 * np.log(within)
        - ((y - means[:, None]) ** 2).sum() / (2 * within)
        - (batches - 1) / 2 * np.log(total)
        - ((means - means.mean()) ** 2).sum() / (2 * total)
        - np.log(1e10 + total / batches) / 2
        - 0.001 * (np.log(between * within) + 1 / between + 1 / within)
    )
    return {"sigma2.btw": (between + 0 * within, log_mass)}


def integrate_magnesium(data: dict) -> dict[str, Marginal]:
    """Integrate a meta-analysis of odds ratios under its fifth prior for the SD, DuMouchel's."""
    rt, nt, rc, nc = (data[name][:, None, None] for name in ("rt", "nt", "rc", "nc"))
    variance = sum(1 / (cell + 0.5) for cell in (rt, nt - rt, rc, nc - rc))
    prior_scale = np.mean(1 / variance) ** -0.5
    effect, control = np.linspace(-15, 15, 1501), np.linspace(-12, 2, 701)
    treated = effect[:, None] + control
    log_arms = rt * log_expit(treated) + (nt - rt) * log_expit(-treated)
    log_arms += (rc + 1) * log_expit(control) + (nc - rc + 1) * log_expit(-control)
    trials = softmax(logsumexp(log_arms, axis=-1), axis=-1)
    mean, spread = np.linspace(-10, 10, 1001)[:, None], np.geomspace(1e-4, 200, 201)
    edges = np.append(effect - 0.01, np.inf)
    edges[0] = -np.inf
    likelihoods = [np.diff(norm.cdf(edges, mean, sd)) @ trials.T + 1e-300 for sd in spread]
    log_mass = np.log(likelihoods).sum(axis=-1).T + np.log(spread / (prior_scale + spread) ** 2)
    return {"OR[5]": (np.exp(mean) + 0 * spread, log_mass)}


def compute_trimmed_sd(marginal: Marginal, tail: float) -> float:
    """Return the SD of `marginal` without the probability `tail` at each end."""
    values, log_mass = (array.ravel() for array in marginal)
    order = values.argsort()
    values, mass = values[order], np.exp(log_mass - logsumexp(log_mass))[order]
    weights = np.diff(np.clip(mass.cumsum(), tail, 1 - tail), prepend=tail)
    return float(np.sqrt(np.cov(values, aweights=weights, ddof=0)))


def main(examples: Path) -> None:
    print(f"{'SD without tails of':22}" + "".join(f"{tail:10g}" for tail in TAILS))
    for integrate in (integrate_air, integrate_dyes, integrate_magnesium):
        name = integrate.__name__.removeprefix("integrate_")
        (data,), _ = parse_array_sets(read_text(examples / name / "data.txt"), name)
        for node, marginal in integrate(data).items():
            sds = "".join(f"{compute_trimmed_sd(marginal, tail):10.4g}" for tail in TAILS)
            print(f"{name + ' ' + node:22}{sds}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
