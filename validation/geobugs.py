"""Run OpenBUGS' GeoBUGS examples unedited, and compare their posteriors with OpenBUGS' own.

    python -m bridge.validation.geobugs EXAMPLES PROGRAM [--only NAME...]

EXAMPLES is doc/GeoBUGS/Examples of an OpenBUGS distribution, and PROGRAM its executable. The
criterion is that of bugs_examples. Scotland's map has islands, under which OpenBUGS' centring of
car.normal is not exact, so its reference is computed by importance sampling.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from bridge.validation.bugs_examples import list_differences
from bridge.validation.bugs_runs import ExampleRun, Row
from scipy.special import softmax

from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model

MIN_ESS = 100
MONITORS = {
    "Elevation": "beta kappa phi tau height.pred.multi height.pred[1:10]",
    "Forest": "theta0 theta1 theta2 density",
    "LHA": "alpha beta sigma.b sigma.h RR",
    "MVCAR": "alpha sigma corr RR1 RR2",
    "Pollution": "beta sigma sigma.err mu",
    "Scotland": "alpha0 alpha1 sigma RR",
    "Scotland1": "alpha gamma sigma RR",
    "Shared": "alpha RR.ratio frac.shared totalRR1",
}


def compute_scotland_reference(data: Mapping[str, np.ndarray]) -> Iterator[Row]:
    """Yield each node's summary, from a normal proposal at each of a grid of log precisions."""
    counts, exposures, degrees = data["O"], data["E"], data["num"].astype(int)
    laplacian = np.diag(degrees)
    laplacian[np.repeat(np.arange(len(degrees)), degrees), data["adj"].astype(int) - 1] = -1
    eigenvalues, basis = np.linalg.eigh(laplacian)
    eigenvalues, basis = eigenvalues[eigenvalues > 1e-9], basis[:, eigenvalues > 1e-9]
    design = np.column_stack([np.ones(len(counts)), data["X"] / 10, basis])
    rng, draws, log_weights = np.random.default_rng(1), [], []
    for tau in np.exp(np.linspace(-0.8, 3, 40)):
        precisions, mode = np.array([0, 1e-5, *tau * eigenvalues]), np.zeros(design.shape[1])
        for _ in range(20):
            means = exposures * np.exp(design @ mode)
            hessian = design.T * means @ design + np.diag(precisions)
            mode += np.linalg.solve(hessian, design.T @ (counts - means) - precisions * mode)
        factor, noise = np.linalg.cholesky(hessian), rng.normal(size=(4000, len(mode)))
        coefficients = mode + np.linalg.solve(factor.T, noise.T).T
        log_risks = coefficients @ design.T
        log_posterior = log_risks @ counts - np.exp(log_risks) @ exposures - 0.0005 * tau
        log_posterior += ((len(eigenvalues) + 1) * np.log(tau) - coefficients**2 @ precisions) / 2
        log_proposal = np.log(np.diag(factor)).sum() - (noise**2).sum(axis=1) / 2
        log_weights.append(log_posterior - log_proposal)
        sigma = np.full(len(noise), tau**-0.5)
        draws.append(np.column_stack([coefficients[:, :2], sigma, np.exp(log_risks)]))
    weights = softmax(np.concatenate(log_weights))
    names = ["alpha0", "alpha1", "sigma", *(f"RR[{i + 1}]" for i in range(len(counts)))]
    for name, values in zip(names, np.concatenate(draws).T, strict=True):
        sd = np.sqrt(weights @ (values - weights @ values) ** 2)
        quantiles = np.quantile(values, [0.025, 0.5, 0.975], weights=weights, method="inverted_cdf")
        figures = (weights @ values, sd, sd * np.linalg.norm(weights), *quantiles)
        keys = ("mean", "sd", "mc_error", "q2.5", "median", "q97.5")
        yield {"node": name, **dict(zip(keys, map(str, figures), strict=True))}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("examples", type=Path)
    parser.add_argument("openbugs", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(MONITORS), default=list(MONITORS))
    parser.add_argument("--samples", type=int, default=1000, help="per chain; default: 1000")
    parser.add_argument("--thin", type=int, default=5, help="of OpenBUGS' chains; default: 5")
    options = parser.parse_args(arguments)
    has_difference = False
    for name in options.only:
        kinds = ("model", "data", "inits", "inits1")
        model, data, *inits = (options.examples / f"{name}{kind}.txt" for kind in kinds)
        run = ExampleRun(model, [data], inits, MONITORS[name].split(), 200, options.samples)
        summary = replace(run, engine="native").run_scedbridge()
        if name == "Scotland":
            rows = list(compute_scotland_reference(load_inputs(read_model(model), data).data))
        else:
            reference_run = replace(run, burn_in=400 * options.thin, thin=options.thin)
            rows = list(reference_run.run_openbugs(options.openbugs).values())
        differences = list_differences(rows, summary)
        if summary["ess_bulk"].min() < MIN_ESS:
            differences.insert(0, "too few effective draws to compare")
        has_difference |= bool(differences)
        detail = "; ".join(differences[:8]) or "matches"
        statistics = f"{len(rows)} nodes, smallest ESS {summary['ess_bulk'].min():.0f}"
        print(f"{name:11}{statistics}: {detail}", flush=True)
    return int(has_difference)


if __name__ == "__main__":
    sys.exit(main())
