"""The sampler for the homogeneous and the heterogeneous model.

An iteration updates the errors' parameters given theta and tau, and then tau and theta given those.
The cases' coefficients are integrated out of both, and sampled only for the stored iterations.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.engines.native import coefficient_hierarchy, error_hierarchy, scalars
from bridge.engines.native import proposal_distributions as proposals
from bridge.engines.native.compilation import SECONDS_PER_CALL, jit_entry, jit_internal
from bridge.engines.native.error_hierarchy import SIGMA, ErrorHierarchy
from bridge.engines.native.regression import build_groups, sample_coefficients
from bridge.engines.native.scalars import Scalars, build_record, get_normal_moments
from bridge.engines.native.variates import RngState, create_rng_states, sample_uniform
from bridge.models.model import Model

# Each adaptation window's end, as a fraction, and whether its updates are univariate, so that a
# scalar whose proposal is still poor delays no other.
_WINDOWS = ((0.125, True), (0.25, True), (0.5, False), (1.0, False))


class _TwoLevelState(NamedTuple):
    coefficients: coefficient_hierarchy.CoefficientHierarchy
    log_likelihoods: FloatArray
    truncation_table: FloatArray
    is_bounded: bool
    thetas: FloatArray  # (chains, terms)
    scalars: Scalars  # (chains, scalars): the taus, followed by ErrorHierarchy.hyper
    cases: Scalars  # (chains, cases, 2)
    rngs: RngState


class TwoLevelSampler:
    """Every chain of a study, with the interface of `SeparateSampler`."""

    def __init__(self, model: Model, seed: int, chain_count: int) -> None:
        groups, rss = build_groups(model)
        self._hyperparameter_names = model.hyperparameter_names
        design, priors, scale = model.design_matrix, model.priors[0], model.scale[0]
        (case_count, term_count), matrix_size = groups.offset.shape, groups.moments.shape[2]
        df = np.maximum(groups.observation_counts - design.is_estimable.sum(axis=1), 1)
        sigmas = np.sqrt((rss + (0.01 * scale) ** 2) / df)

        column_scales = np.abs(design.values).max(axis=0).clip(min=1e-9).tolist()
        tau_scales = zip(design.between_case_sd_names, column_scales, strict=True)
        records = [build_record(priors[name], scale / 2 / unit) for name, unit in tau_scales]
        error_records, truncation_table = _build_error_records(model, sigmas)

        cases = np.zeros((chain_count, case_count, 2), scalars.SCALAR_DTYPE)
        cases["w_min"], cases["w_max"] = -1, 1
        cases["precision"] = np.column_stack([2 * df, df / 2])
        cases["weighted_mean"][..., SIGMA] = 2 * df * np.log(sigmas)

        mean, variance = np.array(
            [get_normal_moments(priors[t]) for t in design.term_names]
        ).T.copy()
        matrices = np.zeros((case_count, matrix_size))
        columns = np.zeros((case_count, term_count + 1))
        buffers = np.zeros(term_count), columns, *np.zeros((3, matrix_size))
        self._state = _TwoLevelState(
            coefficient_hierarchy.CoefficientHierarchy(groups, matrices, mean, variance, *buffers),
            log_likelihoods=np.zeros(case_count),
            truncation_table=truncation_table,
            is_bounded=model.spec.variant.has_bounded_error_population,
            thetas=np.tile(groups.offset.mean(axis=0), (chain_count, 1)),
            scalars=scalars.pack_records([records + error_records] * chain_count),
            cases=cases,
            rngs=create_rng_states(seed, chain_count),
        )
        seconds_per_iteration = 3e-9 * chain_count * term_count * groups.moments.size
        self.batch_size = math.ceil(SECONDS_PER_CALL / seconds_per_iteration)

    def adapt_proposals(self, iteration_count: int) -> Iterator[int]:
        stop, empty_traces = 0, self.allocate_traces(0)
        for fraction, is_univariate in _WINDOWS:
            while stop < (window_end := int(fraction * iteration_count)):
                start, stop = stop, min(stop + self.batch_size, window_end)
                _run_chains(self._state, (start, stop, 0, True, is_univariate), empty_traces)
                yield stop
            proposals.refit_proposals(self._state.scalars)
            error_hierarchy.refit_approximations(self._state.cases)

    def run_iterations(
        self, start: int, stop: int, thin: int, traces: tuple[FloatArray, ...]
    ) -> None:
        _run_chains(self._state, (start, stop, thin, False, False), traces)

    def allocate_traces(self, draw_count: int) -> tuple[FloatArray, ...]:
        case_count, term_count = beta_shape = self._state.coefficients.groups.offset.shape
        chain_count, scalar_count = self._state.scalars.shape
        errors_shape = 2, case_count if self._hyperparameter_names else 0
        shapes = beta_shape, (term_count,), (scalar_count,), errors_shape
        return tuple(np.empty((*shape, chain_count, draw_count)) for shape in shapes)

    def split_traces(self, traces: tuple[FloatArray, ...]) -> DrawsByNode:
        beta, theta, values, errors = traces
        tau, hyper = values[: len(theta)], values[len(theta) :]
        sigma, rho = errors if self._hyperparameter_names else hyper
        nodes = {"beta": beta, "sigma": sigma, "rho": rho, "theta": theta, "tau": tau}
        return nodes | dict(zip(self._hyperparameter_names, hyper, strict=False))


def _build_error_records(model: Model, sigmas: FloatArray) -> tuple[list[tuple], FloatArray]:
    """Return `ErrorHierarchy`'s hyper and table, given each case's residual SD."""
    priors, table = dict(model.priors[0]), scalars.ZERO_TABLE
    if not model.hyperparameter_names:
        estimates = {"sigma": sigmas.mean(), "rho": 0.1}
    elif not model.spec.variant.has_bounded_error_population:
        estimates = {"sigma": sigmas.mean(), "sd_log_sigma": 0.3, "rho": 0.1, "sd_z_rho": 0.2}
    else:
        lower, upper = priors["sigma_lower"], priors["sigma_upper"]
        priors["sigma_lower"] = replace(lower, upper=min(lower.upper, upper.support[1]))
        table = scalars.build_truncation_table(priors["sigma_lower"], upper)
        estimates = {"sigma_lower": sigmas.min() / 2, "sigma_upper": 2 * sigmas.max()}
        estimates |= {"rho": 0.1, "sd_rho": 0.2}
    return [build_record(priors[name], float(value)) for name, value in estimates.items()], table


@jit_internal
def _set_case_priors(errors: ErrorHierarchy, theta: FloatArray, taus: Scalars) -> float:
    """Give every case the prior N(`theta`, `taus`^2), and return the total log likelihood."""
    groups, total = errors.groups, 0.0
    for j in range(len(errors.cases)):
        for k in range(len(theta)):
            groups.mean[j, k] = theta[k] - groups.offset[j, k]
            groups.variance[j, k] = taus[k].value * taus[k].value
        total += error_hierarchy.refresh_likelihood(errors, j)
    return total


@jit_entry
def _run_chains(
    state: _TwoLevelState, request: tuple[int, int, int, bool, bool], traces: tuple[FloatArray, ...]
) -> None:
    coefficients, log_likelihoods, table, is_bounded, thetas, _, _, rngs = state
    start, stop, thin, is_adapting, is_univariate = request
    beta_trace, theta_trace, scalar_trace, error_trace = traces
    groups, matrices = coefficients.groups, coefficients.matrices
    for chain in range(len(thetas)):
        block, cases = state.scalars[chain], state.cases[chain]
        theta, rng = thetas[chain], rngs[chain]
        taus, hyper = block[: len(theta)], block[len(theta) :]
        errors = ErrorHierarchy(hyper, cases, groups, log_likelihoods, matrices, table, is_bounded)
        is_heterogeneous = len(hyper) == 4
        if block[0].value == 0:  # Start the chain within two scales of each proposal's centre.
            for scalar in block:
                scalar.x = scalar.centre + scalar.scale * (4 * sample_uniform(rng) - 2)
                scalars.refresh_value(scalar)
            if is_heterogeneous:
                error_hierarchy.initialize_hierarchy(errors, rng)
            else:
                error_hierarchy.compute_shared_density(errors)
            for scalar in block:
                proposals.refresh_position(scalar)
        log_likelihood = _set_case_priors(errors, theta, taus)
        for iteration in range(start, stop):
            if is_heterogeneous:
                error_hierarchy.update_hierarchy(errors, is_univariate, rng)
            else:
                error_hierarchy.update_shared_errors(errors, log_likelihood, is_univariate, rng)
            coefficient_hierarchy.update_hierarchy(coefficients, theta, taus, cases, rng)
            log_likelihood = _set_case_priors(errors, theta, taus)
            if is_adapting:
                proposals.accumulate_moments(block)
                if is_heterogeneous and iteration % 2:
                    error_hierarchy.accumulate_derivatives(errors)
            if thin and (iteration + 1) % thin == 0:
                draw_index = iteration // thin
                for j in range(len(cases)):
                    beta = beta_trace[j, :, chain, draw_index]
                    sample_coefficients(matrices[j], groups.offset[j], beta, rng)
                for k in range(len(theta)):
                    theta_trace[k, chain, draw_index] = theta[k]
                for i in range(len(block)):
                    scalar_trace[i, chain, draw_index] = block[i].value
                for j in range(error_trace.shape[1]):
                    for kind in range(2):
                        error_trace[kind, j, chain, draw_index] = cases[j, kind].value
