"""The two-level models' sigma and rho: shared, or one per case from two populations.

A case's x is log sigma, or atanh rho, or rho itself if the populations are bounded. When cases are
alike, their values and the population's SD constrain each other (Neal's funnel). So a case's
proposal is its likelihood, approximated as normal, times the population distribution, and a
population moves with every case fixed at its quantile of that proposal. This is the partial
non-centring of Papaspiliopoulos, Roberts and Sköld (2007). It is interwoven with centred steps
(Yu and Meng, 2011), which serve where the approximation is poor.
"""

import math
from typing import NamedTuple

from bridge.arrays import FloatArray
from bridge.engines.native.compilation import jit_entry, jit_inline, jit_internal
from bridge.engines.native.proposal_distributions import (
    build_slice_step,
    compute_position,
    compute_quantile,
    pop_means,
    refresh_position,
)
from bridge.engines.native.regression import Groups, compute_log_marginal_likelihood
from bridge.engines.native.scalars import Scalar, Scalars, interpolate_table, refresh_value
from bridge.engines.native.variates import RngState, sample_uniform

SIGMA, RHO = 0, 1  # The values of `kind`.
# A proposal's scale in SDs of the approximation, which is too narrow on its skewed side.
_SCALE_PER_SD = 1.7
# A case nearer than this to an end of its proposal, as early in adaptation, would lose its value to
# rounding in a non-centred step. The step preserves that distance, so skipping it adds no bias.
_MIN_TAIL_PROBABILITY = 1e-10
_DIFFERENCE_STEP = 0.1
_MIN_PRECISION = 0.5


class ErrorHierarchy(NamedTuple):
    """One chain's state."""

    hyper: Scalars  # Two for sigma's population and two for rho's, or the shared sigma and rho
    cases: Scalars  # (cases, 2): each case's sigma and rho, or copies of the shared values
    groups: Groups
    log_likelihoods: FloatArray  # (cases,), at the current state, as are the matrices
    matrices: FloatArray
    table: FloatArray  # Renormalises sigma_upper's prior above sigma_lower
    is_bounded: bool  # The variant's has_bounded_error_population


class PopulationDistribution(NamedTuple):
    """The log density constant + slope x - precision (x - mean)^2 / 2, on (low, high)."""

    mean: float
    precision: float
    slope: float
    constant: float
    low: float
    high: float


@jit_internal
def _build_population(hyper: Scalars, kind: int, is_bounded: bool) -> PopulationDistribution:
    a, b = hyper[2 * kind].value, hyper[2 * kind + 1].value
    if is_bounded and kind == SIGMA:  # sigma ~ U(a, b)
        return PopulationDistribution(0.0, 0.0, 1.0, -math.log(b - a), math.log(a), math.log(b))
    # As in BUGS' I(-1, 1), the bound on rho is not renormalised.
    bound = 1.0 if is_bounded else math.inf
    if not is_bounded:
        a = math.log(a) if kind == SIGMA else math.log((1 + a) / (1 - a)) / 2
    return PopulationDistribution(a, 1 / (b * b), 0.0, -math.log(b), -bound, bound)


@jit_inline
def _compute_log_pdf(population: PopulationDistribution, x: float) -> float:
    mean, precision, slope, constant, low, high = population
    if not low < x < high:
        return -math.inf
    return constant + slope * x - precision * (x - mean) * (x - mean) / 2


@jit_inline
def _compute_log_hyperprior(
    hyper: Scalars, kind: int, is_bounded: bool, table: FloatArray
) -> float:
    log_density = refresh_value(hyper[2 * kind]) + refresh_value(hyper[2 * kind + 1])
    if is_bounded and kind == SIGMA:
        is_ordered = hyper[0].value < hyper[1].value
        log_density = (
            log_density + interpolate_table(table, hyper[0].x) if is_ordered else -math.inf
        )
    return log_density


@jit_internal
def _set_case_proposal(scalar: Scalar, population: PopulationDistribution) -> None:
    mean, population_precision, slope, _, low, high = population
    precision = scalar.precision + population_precision
    mode = (scalar.weighted_mean + population_precision * mean + slope) / precision
    scalar.centre = min(max(mode, low), high)
    # A mode beyond a bound concentrates the posterior at that bound.
    scalar.scale = _SCALE_PER_SD / (math.sqrt(precision) + abs(mode - scalar.centre) * precision)
    if high < math.inf:
        scalar.w_min, scalar.w_max = compute_position(scalar, low), compute_position(scalar, high)


@jit_inline
def _constrain_case_value(x: float, kind: int, is_bounded: bool) -> float:
    if kind == SIGMA:
        return math.exp(x)
    return x if is_bounded else 1 - 2 / (1 + math.exp(2 * x))


@jit_inline
def _move_to_quantile(scalar: Scalar, probability: float, kind: int, is_bounded: bool) -> float:
    """Set a case's x and value to a quantile of its proposal, and return dx/d`probability`."""
    w_range = scalar.w_max - scalar.w_min
    scalar.x, jacobian = compute_quantile(scalar, scalar.w_min + w_range * probability)
    scalar.value = _constrain_case_value(scalar.x, kind, is_bounded)
    return jacobian * scalar.scale * w_range


@jit_inline
def refresh_likelihood(state: ErrorHierarchy, j: int) -> float:
    """Recompute case `j`'s matrix and log marginal likelihood, and return the latter."""
    sigma, rho, matrix = state.cases[j, SIGMA].value, state.cases[j, RHO].value, state.matrices[j]
    state.log_likelihoods[j] = compute_log_marginal_likelihood(state.groups, j, sigma, rho, matrix)
    return state.log_likelihoods[j]


@jit_inline
def _multiply_jacobian(log_density: float, product: float, jacobian: float) -> tuple[float, float]:
    """Multiply a density, stored as ``log_density + log(product)`` to save logarithms."""
    product *= jacobian
    if 1e-100 < product < 1e100:
        return log_density, product
    return log_density + math.log(product), 1.0


@jit_inline
def compute_shared_density(state: ErrorHierarchy) -> float:
    sigma, rho = state.hyper[SIGMA], state.hyper[RHO]
    log_density = refresh_value(sigma) + refresh_value(rho)
    for j in range(len(state.cases)):
        state.cases[j, SIGMA].value, state.cases[j, RHO].value = sigma.value, rho.value
        log_density += refresh_likelihood(state, j)
    return log_density


@jit_inline
def _compute_case_density(
    arguments: tuple[ErrorHierarchy, int, PopulationDistribution, PopulationDistribution],
) -> float:
    state, j, sigmas, rhos = arguments
    sigma, rho = state.cases[j, SIGMA], state.cases[j, RHO]
    sigma.value, rho.value = math.exp(sigma.x), _constrain_case_value(rho.x, RHO, state.is_bounded)
    log_likelihood = refresh_likelihood(state, j)
    return log_likelihood + _compute_log_pdf(sigmas, sigma.x) + _compute_log_pdf(rhos, rho.x)


@jit_internal
def _compute_centred_density(arguments: tuple[ErrorHierarchy, int]) -> float:
    """Return a population's log density with the cases' values fixed."""
    state, kind = arguments
    log_density = _compute_log_hyperprior(state.hyper, kind, state.is_bounded, state.table)
    population = _build_population(state.hyper, kind, state.is_bounded)
    for j in range(len(state.cases)):
        log_density += _compute_log_pdf(population, state.cases[j, kind].x)
    return log_density


@jit_inline
def _compute_noncentred_density(arguments: tuple[ErrorHierarchy, int]) -> float:
    """Return a population's log density with each case fixed at the probability in `w_start`."""
    state, kind = arguments
    log_density = _compute_log_hyperprior(state.hyper, kind, state.is_bounded, state.table)
    if log_density == -math.inf:
        return log_density
    population, product = _build_population(state.hyper, kind, state.is_bounded), 1.0
    for j in range(len(state.cases)):
        scalar = state.cases[j, kind]
        _set_case_proposal(scalar, population)
        jacobian = _move_to_quantile(scalar, scalar.w_start, kind, state.is_bounded)
        log_density += _compute_log_pdf(population, scalar.x)
        log_density, product = _multiply_jacobian(log_density, product, jacobian)
    for j in range(len(state.cases)):
        log_density += refresh_likelihood(state, j)
    return log_density + math.log(product)


_update_shared = build_slice_step(compute_shared_density)
_update_case = build_slice_step(_compute_case_density)
_update_centred = build_slice_step(_compute_centred_density)
_update_noncentred = build_slice_step(_compute_noncentred_density)


@jit_inline
def update_shared_errors(
    state: ErrorHierarchy, log_likelihood: float, is_univariate: bool, rng: RngState
) -> None:
    """Update the homogeneous model's sigma and rho, twice jointly or once each."""
    log_density = log_likelihood + state.hyper[SIGMA].log_prior + state.hyper[RHO].log_prior
    for i in range(2):
        block = state.hyper[i : i + 1] if is_univariate else state.hyper
        log_density = _update_shared(block, log_density, rng, state)


@jit_internal
def update_hierarchy(state: ErrorHierarchy, is_univariate: bool, rng: RngState) -> None:
    """Update every case's sigma and rho, and then both populations."""
    hyper, cases = state.hyper, state.cases
    sigmas = _build_population(hyper, SIGMA, state.is_bounded)
    rhos = _build_population(hyper, RHO, state.is_bounded)
    for j in range(len(cases)):
        log_density = state.log_likelihoods[j]
        for scalar, population in (cases[j, SIGMA], sigmas), (cases[j, RHO], rhos):
            _set_case_proposal(scalar, population)
            refresh_position(scalar)
            log_density += _compute_log_pdf(population, scalar.x)
        _update_case(cases[j], log_density, rng, (state, j, sigmas, rhos))
    for kind in range(2):
        log_density = _compute_centred_density((state, kind))
        for i in range(2 * kind, 2 * kind + 2):
            log_density = _update_centred(hyper[i : i + 1], log_density, rng, (state, kind))
        population = _build_population(hyper, kind, state.is_bounded)
        product, is_interior = 1.0, True
        for j in range(len(cases)):
            scalar = cases[j, kind]
            _set_case_proposal(scalar, population)
            refresh_position(scalar)
            w_range = scalar.w_max - scalar.w_min
            scalar.w_start = (scalar.w - scalar.w_min) / w_range
            is_interior &= _MIN_TAIL_PROBABILITY < scalar.w_start < 1 - _MIN_TAIL_PROBABILITY
            log_density += state.log_likelihoods[j]
            jacobian = scalar.jacobian * scalar.scale * w_range
            log_density, product = _multiply_jacobian(log_density, product, jacobian)
        if is_interior:
            log_density += math.log(product)
            size = 1 if is_univariate else 2
            for i in range(2 * kind, 2 * kind + 2, size):
                block = hyper[i : i + size]
                log_density = _update_noncentred(block, log_density, rng, (state, kind))


@jit_inline  # Its two copies as an internal function would round differently.
def initialize_hierarchy(state: ErrorHierarchy, rng: RngState) -> None:
    """Order sigma's bounds, and put each case at a random quantile of its proposal."""
    hyper, is_bounded = state.hyper, state.is_bounded
    for kind in range(2):
        for _ in range(30):
            if _compute_log_hyperprior(hyper, kind, is_bounded, state.table) > -math.inf:
                break
            hyper[0].x -= 1
            hyper[1].x += 1
        population = _build_population(hyper, kind, is_bounded)
        for j in range(len(state.cases)):
            scalar = state.cases[j, kind]
            _set_case_proposal(scalar, population)
            _move_to_quantile(scalar, 0.05 + 0.9 * sample_uniform(rng), kind, is_bounded)


@jit_internal
def accumulate_derivatives(state: ErrorHierarchy) -> None:
    """Add finite differences of each case's log likelihood to its running sums."""
    for j in range(len(state.cases)):
        for kind in range(2):
            scalar, matrix = state.cases[j, kind], state.matrices[j]
            x = min(max(scalar.x, -0.89), 0.89) if state.is_bounded and kind == RHO else scalar.x
            slope = curvature = 0.0
            for sign in range(-1, 2):
                value = _constrain_case_value(x + sign * _DIFFERENCE_STEP, kind, state.is_bounded)
                sigma = value if kind == SIGMA else state.cases[j, SIGMA].value
                rho = value if kind == RHO else state.cases[j, RHO].value
                log_lik = compute_log_marginal_likelihood(state.groups, j, sigma, rho, matrix)
                slope += sign * log_lik / (2 * _DIFFERENCE_STEP)
                curvature += (-log_lik if sign else 2 * log_lik) / _DIFFERENCE_STEP**2
            if abs(curvature) < math.inf:
                scalar.count += 1
                scalar.sum_1 += slope
                scalar.sum_2 += curvature
                scalar.sum_3 += x


@jit_entry
def refit_approximations(cases: Scalars) -> None:
    """Fit each normal approximation to all chains' sums. `cases` has shape (chains, cases, 2)."""
    for j in range(cases.shape[1]):
        for kind in range(2):
            count, slope, curvature, x = pop_means(cases[:, j, kind])
            if count:
                for scalar in cases[:, j, kind]:
                    scalar.precision = max(curvature, _MIN_PRECISION)
                    scalar.weighted_mean = slope + scalar.precision * x
