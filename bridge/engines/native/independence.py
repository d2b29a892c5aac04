"""Independence Metropolis (Tierney, 1994) for the few scalars of a separately fitted case.

With the coefficients integrated out, a case's posterior has sigma and rho left. The priors of
Natesan Batley & Hedges add the precisions of the intercepts and of the slopes. Their bounded
mu_intercept integrates to a normal probability, since the phases are independent given these four.

The proposals have heavier tails than any posterior here, so the weights are bounded and the chain
is uniformly ergodic. They are fitted first, by adaptive importance sampling (Cappé et al., 2008).
"""

import math
from typing import NamedTuple

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compilation import jit_entry, jit_inline, jit_internal
from bridge.engines.native.proposal_distributions import compute_quantile, fit_proposal
from bridge.engines.native.regression import (
    Groups,
    compute_log_marginal_likelihood,
    sample_coefficients,
)
from bridge.engines.native.scalars import (
    Scalars,
    compute_log_normal_mass,
    constrain_coordinate,
    interpolate_table,
)
from bridge.engines.native.variates import RngState, sample_truncated_normal, sample_uniform

BIN_COUNT = 16
ROUND_SIZE = 192
"""The proposals in a round of adaptation, and so the capacity of `Proposals`."""
_SAMPLING_BATCH_SIZE = 64
_MAX_STEP_COUNT = 32
_MIN_EFFECTIVE_SIZE = 24
_MAX_SEARCH_ROUNDS = 60
# The fraction of proposals that are moved towards the extremes of sigma and rho together.
_DEFENSIVE_FRACTION = 0.2


class PhasePriors(NamedTuple):
    """The priors of a variant with one line per phase. The defaults mean one group per case."""

    precision_table: FloatArray
    phase_count: int = 1
    mu_intercept_low: float = 0.0
    mu_intercept_high: float = 0.0
    mu_intercept_variance: float = 0.0
    mu_slope_variance: float = 0.0


class Proposals(NamedTuple):
    """Buffers for proposals that are weighted together, so that the processor pipelines them."""

    uniforms: FloatArray  # (scalars, proposals), as are xs and values
    xs: FloatArray
    values: FloatArray
    log_weights: FloatArray
    weights: FloatArray
    matrices: FloatArray  # (proposals, phases, matrix): the coefficients' posteriors


class IndependenceState(NamedTuple):
    """Every chain of every case.

    Attributes
    ----------
    scalars
        (cases, scalars): `error_count` of sigma and rho, followed by any precisions.
    knots
        (cases, scalars, BIN_COUNT + 1): the positions that bound equally likely bins, which
        correct the shape of each proposal distribution.
    step_counts
        (cases,): the Metropolis steps per iteration that give a nearly independent draw.
    chain_uniforms
        (cases, chains, scalars): the uniform variates that map to each chain's current scalars.
    rngs
        (cases, chains, 2): one for proposals and one for the rest, so batching changes no draw.
    """

    groups: Groups
    priors: PhasePriors
    error_count: int
    scalars: Scalars
    knots: FloatArray
    proposals: Proposals
    step_counts: IntArray
    chain_uniforms: FloatArray
    rngs: RngState


@jit_inline
def _compute_mu_intercept_posterior(
    state: IndependenceState, g: int, matrix: FloatArray, variance: float
) -> tuple[float, float, float, float]:
    """Return its untruncated 1 / SD, standardised bounds, and fraction of the prior variance.

    `variance` is that of group `g`'s intercept around mu_intercept.
    """
    groups, priors = state.groups, state.priors
    precision = 1 / (priors.mu_intercept_variance + variance)
    fraction = priors.mu_intercept_variance * precision
    mean = fraction * matrix[1] + variance * precision * groups.mean[g, 0] + groups.offset[g, 0]
    inverse_sd = 1 / math.sqrt(fraction * (fraction * matrix[2] + variance))
    low, high = priors.mu_intercept_low - mean, priors.mu_intercept_high - mean
    return inverse_sd, low * inverse_sd, high * inverse_sd, fraction


@jit_inline
def _sample_mixture(uniforms: FloatArray, p: int, error_count: int, rng: RngState) -> None:
    """Sample the uniforms of proposal `p` from a defensive mixture (Hesterberg, 1995).

    A large sigma with a rho near 1 often explains a short series. Independent proposals would
    seldom reach that region, and a chain that did would stick there.
    """
    for i in range(len(uniforms)):
        uniforms[i, p] = sample_uniform(rng)
    if error_count == 2:
        is_defensive = sample_uniform(rng) < _DEFENSIVE_FRACTION
        for i in range(2):
            u = uniforms[i, p]
            extreme = min(2 * u * u if u < 0.5 else 1 - 2 * (1 - u) * (1 - u), 1 - 2.0**-53)
            uniforms[i, p] = extreme if is_defensive else u


@jit_inline
def _compute_inverse_mixture_density(uniforms: FloatArray, p: int, error_count: int) -> float:
    if error_count == 1:
        return 1.0
    root = 4 * math.sqrt((1 - abs(2 * uniforms[0, p] - 1)) * (1 - abs(2 * uniforms[1, p] - 1)))
    return root / ((1 - _DEFENSIVE_FRACTION) * root + _DEFENSIVE_FRACTION)


@jit_internal
def _evaluate_proposals(state: IndependenceState, case: int, count: int) -> None:
    """Fill the first `count` proposals from their uniforms. A weight is posterior / proposal."""
    groups, priors, error_count = state.groups, state.priors, state.error_count
    scalars, knots = state.scalars[case], state.knots[case]
    uniforms, xs, values, log_weights, jacobians, matrices = state.proposals
    for p in range(count):
        log_weights[p] = 0.0
        jacobians[p] = _compute_inverse_mixture_density(uniforms, p, error_count)
    for i in range(len(scalars) - 1, -1, -1):
        scalar, slope = scalars[i], scalars[i].shift_slope
        for p in range(count):
            offset = BIN_COUNT * uniforms[i, p]
            left, right = knots[i, int(offset)], knots[i, int(offset) + 1]
            xs[i, p] = left + (right - left) * (offset - int(offset))
            jacobians[p] *= right - left
        for p in range(count):
            xs[i, p], jacobian = compute_quantile(scalar, xs[i, p])
            jacobians[p] *= jacobian
        for p in range(count):
            shift = slope * (xs[1, p] - scalars[1].centre) if slope else 0.0
            values[i, p], log_prior = constrain_coordinate(scalar, xs[i, p] + shift)
            if i >= error_count:
                log_prior += interpolate_table(priors.precision_table, xs[i, p])
            log_weights[p] += log_prior
    for phase in range(priors.phase_count):
        g = case * priors.phase_count + phase
        for p in range(count):
            for k in range(len(scalars) - error_count):
                mu_variance = priors.mu_slope_variance if k else priors.mu_intercept_variance
                groups.variance[g, k] = mu_variance + 1 / values[error_count + k, p]
            rho, matrix = values[1, p] if error_count == 2 else 0.0, matrices[p, phase]
            log_weights[p] += compute_log_marginal_likelihood(groups, g, values[0, p], rho, matrix)
        for p in range(count if priors.phase_count == 2 else 0):
            variance, matrix = 1 / values[error_count, p], matrices[p, phase]
            _, low, high, _ = _compute_mu_intercept_posterior(state, g, matrix, variance)
            log_weights[p] += compute_log_normal_mass(low, high)
    for p in range(count):
        log_weight = log_weights[p] + math.log(jacobians[p])
        log_weights[p] = log_weight if log_weight < math.inf else -math.inf


@jit_inline
def _sample_beta(
    state: IndependenceState, case: int, p: int, out: FloatArray, rng: RngState
) -> None:
    """Sample the coefficients given proposal `p`, with the last proposal's matrix as scratch."""
    proposals, phase_count = state.proposals, state.priors.phase_count
    matrix = proposals.matrices[-1, 0]
    for phase in range(phase_count):
        g = case * phase_count + phase
        for i in range(len(matrix)):
            matrix[i] = proposals.matrices[p, phase, i]
        if phase_count == 2:
            # Sample mu_intercept, and condition the intercept on it.
            variance = 1 / proposals.values[state.error_count, p]
            posterior = _compute_mu_intercept_posterior(state, g, matrix, variance)
            inverse_sd, low, high, fraction = posterior
            matrix[1] += fraction * matrix[2] * inverse_sd * sample_truncated_normal(low, high, rng)
            matrix[2] *= fraction * variance * inverse_sd * inverse_sd
        sample_coefficients(matrix, state.groups.offset[g], out[g], rng)


@jit_internal
def _normalize_weights(log_weights: FloatArray, power: float, weights: FloatArray) -> float:
    """Fill `weights`, tempered by `power` and summing to 1, and return their effective size."""
    maximum, total, sum_of_squares = -math.inf, 0.0, 0.0
    for log_weight in log_weights:
        maximum = log_weight if log_weight > maximum else maximum
    for p in range(len(weights)):
        weights[p] = math.exp(power * (log_weights[p] - maximum))
        total += weights[p]
        sum_of_squares += weights[p] * weights[p]
    for p in range(len(weights)):
        weights[p] *= 1 / total
    return total * total / sum_of_squares


@jit_internal
def _fit_shift_slope(scalars: Scalars, proposals: Proposals, step_size: float) -> None:
    """Regress sigma's x on rho's, and replace it with the residual."""
    xs, weights, centre, mean = proposals.xs, proposals.weights, scalars[1].centre, 0.0
    for p in range(ROUND_SIZE):
        mean += weights[p] * xs[1, p]
    variance, covariance = (0.1 * scalars[1].scale) * (0.1 * scalars[1].scale), 0.0
    for p in range(ROUND_SIZE):
        term = weights[p] * (xs[1, p] - mean)
        variance += term * (xs[1, p] - mean)
        covariance += term * (xs[0, p] - scalars[0].centre)
    increment = step_size * covariance / variance
    scalars[0].shift_slope += increment
    for p in range(ROUND_SIZE):
        xs[0, p] -= increment * (xs[1, p] - centre)


@jit_internal
def _fit_moments(state: IndependenceState, case: int, ess: float, step_size: float) -> None:
    """Move the proposal distributions by `step_size` towards the weighted proposals."""
    scalars, proposals, power = state.scalars[case], state.proposals, 1.0
    # Far from the posterior one proposal has all the weight, and tempering takes a partial step.
    while ess < _MIN_EFFECTIVE_SIZE and power > 1e-100:
        power /= 3
        ess = _normalize_weights(proposals.log_weights, power, proposals.weights)
    if state.error_count == 2:
        _fit_shift_slope(scalars, proposals, step_size)
    for i in range(len(scalars)):
        m1 = m2 = m3 = 0.0
        old_centre = scalars[i].centre
        for p in range(ROUND_SIZE):
            deviation = proposals.xs[i, p] - old_centre
            term = proposals.weights[p] * deviation
            m1, m2, m3 = m1 + term, m2 + term * deviation, m3 + term * deviation * deviation
        fit_proposal(scalars[i], m1, m2, m3, step_size)
        if i == 1:
            scalars[0].centre += scalars[0].shift_slope * (scalars[1].centre - old_centre)


@jit_internal
def _fit_knots(state: IndependenceState, case: int, i: int, step_size: float) -> None:
    """Move scalar `i`'s knots by `step_size` towards equal weight in each bin (Lepage, 1978)."""
    knots, proposals = state.knots[case, i], state.proposals
    # The proposals' xs and values are no longer needed, and serve as scratch space.
    masses, counts, old = proposals.xs[i], proposals.xs[i, BIN_COUNT:], proposals.values[i]
    for b in range(BIN_COUNT):
        masses[b], counts[b] = 1 / ROUND_SIZE, 1.0
    for p in range(ROUND_SIZE):
        b = int(BIN_COUNT * proposals.uniforms[i, p])
        masses[b] += proposals.weights[p]
        counts[b] += _compute_inverse_mixture_density(proposals.uniforms, p, state.error_count)
    total = 0.0
    for b in range(BIN_COUNT):
        masses[b] = 1 + step_size * (ROUND_SIZE * masses[b] / counts[b] - 1)
        total += masses[b]
        old[b], old[b + 1] = knots[b], knots[b + 1]
    b, remaining_mass = 0, 0.0
    for knot in range(1, BIN_COUNT):
        remaining_mass += total / BIN_COUNT
        while remaining_mass > masses[b]:
            remaining_mass, b = remaining_mass - masses[b], b + 1
        knots[knot] = old[b] + (old[b + 1] - old[b]) * remaining_mass / masses[b]


@jit_internal
def _adapt_case(state: IndependenceState, case: int, round_count: int) -> int:
    """Search for the posterior, fit moments and knots in `round_count`; return the step count."""
    proposals, rng = state.proposals, state.rngs[case, 0, 1]
    search_count, round_index, squared_cv, moment_rounds = 0, 0, 0.0, (round_count + 2) // 3
    while round_index < round_count:
        for p in range(ROUND_SIZE):
            _sample_mixture(proposals.uniforms, p, state.error_count, rng)
        _evaluate_proposals(state, case, ROUND_SIZE)
        ess = _normalize_weights(proposals.log_weights, 1.0, proposals.weights)
        if not ess > 0:
            return 1
        if round_index < moment_rounds:
            _fit_moments(state, case, ess, 1 / (round_index + 1))
        else:
            for i in range(state.scalars.shape[1]):
                _fit_knots(state, case, i, 1 / (round_index - moment_rounds + 1.5))
        if search_count < _MAX_SEARCH_ROUNDS:
            search_count = search_count + 1 if ess < _MIN_EFFECTIVE_SIZE else _MAX_SEARCH_ROUNDS
        else:
            # The weights' squared coefficient of variation, with later rounds weighted more.
            round_index += 1
            squared_cv += (ROUND_SIZE / ess - 1 - squared_cv) * 3 / (round_index + 2)
    return min(int(1.6 + 6 * squared_cv), _MAX_STEP_COUNT)


@jit_entry
def run_cases(
    state: IndependenceState, request: tuple[int, ...], beta: FloatArray, errors: FloatArray
) -> None:
    """Adapt a range of cases or, if the round count is 0, run a range of their iterations.

    It is one entry point because Numba would compile the shared callees into each of two.
    """
    case_start, case_stop, round_count, start, stop, thin = request
    uniforms, _, values, log_weights, _, _ = state.proposals
    for case in range(case_start, case_stop):
        if round_count:
            state.step_counts[case] = _adapt_case(state, case, round_count)
        step_count = state.step_counts[case]
        for chain in range(state.chain_uniforms.shape[1]):
            current = state.chain_uniforms[case, chain]
            proposal_rng, rng = state.rngs[case, chain, 0], state.rngs[case, chain, 1]
            for i in range(len(current) if round_count else 0):
                current[i] = sample_uniform(proposal_rng)
            iteration, max_iterations = start, _SAMPLING_BATCH_SIZE // step_count
            draw_index, countdown = start // max(thin, 1), thin - start % max(thin, 1)
            while iteration < stop:
                count = 1 + step_count * min(max_iterations, stop - iteration)
                for i in range(len(current)):
                    uniforms[i, 0] = current[i]
                for p in range(1, count):
                    _sample_mixture(uniforms, p, state.error_count, proposal_rng)
                _evaluate_proposals(state, case, count)
                accepted, p = 0, 1
                while p < count:
                    for _ in range(step_count):
                        threshold = log_weights[p] - math.log(sample_uniform(rng))
                        accepted, p = p if threshold > log_weights[accepted] else accepted, p + 1
                    iteration, countdown = iteration + 1, countdown - 1
                    if countdown == 0:
                        _sample_beta(state, case, accepted, beta[:, :, chain, draw_index], rng)
                        is_valid = log_weights[accepted] > -math.inf
                        for i in range(state.error_count):
                            value = values[i, accepted] if is_valid else math.nan
                            errors[i, case, chain, draw_index] = value
                        draw_index, countdown = draw_index + 1, thin
                for i in range(len(current)):
                    current[i] = uniforms[i, accepted]
