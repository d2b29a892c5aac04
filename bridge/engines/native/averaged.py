"""The sampler for the averaged models, whose coefficients are integrated out of every step.

Scalars move by slice sampling (Neal, 2003), and the discrete nodes by Gibbs steps. The cases' sigma
and rho are non-centred, interwoven with centred steps (Yu and Meng, 2011). A case that is fitted on
its own is a study of one case with no variation between cases. It has few enough unknowns for
independence Metropolis steps on all of them (Tierney, 1994), which then replace most sweeps.
"""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import NamedTuple, cast

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray, IntArray
from bridge.engines.native.averaged_likelihood import (
    CrossProducts,
    build_cross_products,
    compute_class_weights,
    get_matrix_size,
    integrate_terms,
    sample_coefficients,
    shift_outcome,
    sum_classes,
)
from bridge.engines.native.compilation import (
    SECONDS_PER_CALL,
    jit_entry,
    jit_inline,
    jit_internal,
)
from bridge.engines.native.joint_proposal import (
    EMPTY_PROPOSAL,
    JointProposal,
    evaluate_proposal,
    fit_joint_proposal,
    sample_proposal,
)
from bridge.engines.native.scalars import compute_log_prior, encode_prior, get_normal_moments
from bridge.engines.native.variates import RngState, create_rng_states, sample_uniform
from bridge.models.model import DISCRETE_NODES, Model

# The coordinates: log sigma, atanh rho, a log ratio for each treatment; for two levels also the
# logs of sd_log_sigma, sd_z_rho and each tau, and each case's two standard normal deviates.
_SIGMA, _RHO, _FIRST_RATIO = 0, 1, 2
_ONSET, _TERM_SET, _RESTART = range(3)
# A move changes one coordinate; or sigma while the treatments' SDs stay; or a population's
# coordinate while its cases' values stay; or a population's SD while its cases' values scale with
# their conditional SD (Papaspiliopoulos, Roberts and Sköld, 2007).
_MOVES = _PLAIN, _BASELINE_ONLY, _CENTRED, _PARTLY_CENTRED = range(4)
_INFORMATION_PER_ROW = np.array([0.6, 0.3])
# How much of the likelihood a change invalidates. Numba would compile for each Python literal.
_WEIGHTS, _SUMS, _INTEGRALS = cast(list[int], np.arange(3))
_ALL_CASES = cast(int, np.int64(-1))
_INITIAL_WIDTH, _WIDTH_PER_STEP, _ADAPTATION_RATE = 4.0, 12.0, 0.04
_MAX_SHRINK_COUNT = 200
_ONSET_SUBSET_SIZE = 8
_USUAL_TERM_COUNT = 4
# Chains run in threads if a call has fewer iterations than this, so that one iteration is slow.
_THREADED_BATCH_SIZE = 60
# A joint proposal is fitted to the draws of some sweeps, and then to rounds of its own draws.
_PILOT_SWEEP_COUNT, _ROUND_COUNT = 12, 2
_ROUND_SIZE_PER_ITERATION, _MIN_ROUND_SIZE, _MAX_ROUND_SIZE = 4, 400, 3000
# An iteration's joint steps and its probability of a sweep, each times the proposal's efficiency.
_STEP_COUNT_FACTOR, _SWEEP_PROBABILITY_FACTOR = 2.0, 0.04
_MAX_STEP_COUNT = 16


class _Problem(NamedTuple):
    """The cases `first_case` up to `stop_case`, with their priors.

    `priors` has a row for each coordinate: the encoded distribution and its support. `means` and
    `variances` are theta's, shape (term sets, terms), and `log_probabilities` (3, choices).
    `case_information` is a rough precision of a case's likelihood for log sigma and atanh rho.
    """

    data: CrossProducts
    first_case: int
    stop_case: int
    treatment_count: int
    is_two_level: bool
    priors: FloatArray
    means: FloatArray
    variances: FloatArray
    log_probabilities: FloatArray
    choice_counts: IntArray
    case_information: FloatArray


class _Workspace(NamedTuple):
    """Intermediate results for the current state.

    `matrices` and `reduced` are each case's before and after its deviations are integrated out.
    `totals` has the sum over the cases that a move leaves alone, over all cases, and a copy to
    integrate theta out of. The last of `pivots` is theta's.
    """

    weights: FloatArray
    matrices: FloatArray
    reduced: FloatArray
    totals: FloatArray
    pivots: FloatArray
    ratios: FloatArray
    case_variances: FloatArray
    origin: FloatArray


class _Kernel(NamedTuple):
    """An iteration is a sweep with `sweep_probability`, and then `step_count` joint steps.

    A sweep makes the slice steps in `moves`, rows of (move, coordinate), and the Gibbs steps.
    `records`, shape (chains, steps, 2 + coordinates), receives each proposed cell, its log weight
    and its coordinates, unless it has no steps.
    """

    moves: IntArray
    records: FloatArray
    proposal: JointProposal = EMPTY_PROPOSAL
    step_count: int = 0
    sweep_probability: float = 1.0


class _Chain(NamedTuple):
    problem: _Problem
    work: _Workspace
    x: FloatArray
    choices: IntArray
    rng: RngState


class AveragedSampler:
    """All chains of a two-level study, or of each case of a study."""

    def __init__(self, model: Model, seed: int, chain_count: int) -> None:
        assert (space := model.space)
        study, design = model.study, model.design_matrix
        self._model, self._case_count = model, len(study.cases)
        is_two_level = model.spec.structure.pooling != "separate"
        term_count, treatment_count = len(design.term_keys), len(study.conditions) - 1
        centres = np.broadcast_to(model.centre, self._case_count)
        rows = design.observed_rows
        data = build_cross_products(model, space, study.outcome[rows] - centres[study.case[rows]])

        names = ["sigma", "rho", *["sigma_ratio"] * treatment_count]
        names += ["sd_log_sigma", "sd_z_rho", *design.between_case_sd_names] * is_two_level
        restart = np.array([1 - space.choice_priors.restart, space.choice_priors.restart])
        probabilities = space.onset_probabilities, space.term_set_probabilities, restart
        counts = np.array([len(each) for each in probabilities])
        log_probabilities = np.zeros((3, counts.max()))
        for row, each in zip(log_probabilities, probabilities, strict=True):
            row[: len(each)] = np.log(each)

        rng = np.random.default_rng(seed)
        size = len(names) + 2 * self._case_count * is_two_level
        self._x = rng.standard_normal((len(model.priors), chain_count, size))
        self._choices = rng.integers(counts, size=(len(model.priors), chain_count, 3))
        self._widths = np.full((*self._x.shape[:2], len(_MOVES), size), _INITIAL_WIDTH)
        self._rngs = create_rng_states(seed, len(model.priors), chain_count)
        moves = _list_moves(len(names), size, treatment_count)
        self._kernels = [_Kernel(moves, np.empty((chain_count, 0, 0)))] * len(model.priors)
        self._problems = []
        for group, priors in enumerate(model.priors):
            means, variances = np.array(
                [get_normal_moments(priors[n]) for n in design.term_names]
            ).T
            means[0] -= model.centre[group]
            encoded = np.array([(*encode_prior(priors[n]), *priors[n].support) for n in names])
            first, stop = (0, self._case_count) if is_two_level else (group, group + 1)
            means, variances = space.term_sets * means, space.term_sets * variances
            settings = (
                treatment_count,
                is_two_level,
                encoded,
                means,
                variances,
                log_probabilities,
                counts,
                _INFORMATION_PER_ROW * len(rows) / self._case_count,
            )
            self._problems.append(_Problem(data, first, stop, *settings))
            for x in self._x[group]:
                for index, name in enumerate(names):
                    # Scattered over the priors, within a range that the data can rule out.
                    value = priors[name].sample_value(rng)
                    if name == "sigma":
                        value = model.scale[group] * math.exp(rng.uniform(-1.5, 0.7))
                    value = priors[name].move_into_support(value, rng)
                    x[index] = math.atanh(value) if index == _RHO else math.log(value)

        matrix_size = get_matrix_size(term_count)
        matrices, reduced = np.zeros((2, self._case_count, matrix_size))
        work = _Workspace(
            np.zeros((len(data.classes), 4)),
            matrices,
            reduced,
            np.zeros((3, matrix_size)),
            np.zeros((self._case_count + 1, term_count, term_count + 2)),
            np.zeros((2, treatment_count + 1)),
            np.zeros(term_count),
            np.zeros(size),
        )
        seconds = 1e-8 * chain_count * len(names) * data.sums[0].size
        self.batch_size = math.ceil(SECONDS_PER_CALL / seconds)
        is_threaded = self.batch_size < _THREADED_BATCH_SIZE
        self._works = [work, *(deepcopy(work) for _ in range((chain_count - 1) * is_threaded))]

    def adapt_proposals(self, iteration_count: int) -> Iterator[int]:
        """Tune the slices' widths and joint proposals, yielding the completed iteration count."""
        for start in range(0, iteration_count, self.batch_size):
            stop = min(start + self.batch_size, iteration_count)
            self.run_iterations(start, stop, 0, self.allocate_traces(0), adapts=True)
            yield stop
        if iteration_count and not self._problems[0].is_two_level:
            pilot = self.allocate_traces(_PILOT_SWEEP_COUNT)
            self.run_iterations(0, _PILOT_SWEEP_COUNT, 1, pilot)
            for group, trace in enumerate(pilot[1]):
                self._fit_kernel(group, trace, iteration_count)
                yield iteration_count

    def _fit_kernel(self, group: int, pilot_trace: FloatArray, iteration_count: int) -> None:
        """Fit the joint proposal, and choose the kernel by its importance weights' efficiency."""
        kernel, (_, chain_count, size) = self._kernels[group], self._x.shape
        counts = tuple(self._problems[group].choice_counts.tolist())
        draws = pilot_trace[-size - len(counts) :].reshape(size + len(counts), -1)
        choices, values = draws[: len(counts)].astype(np.int64), draws[len(counts) :]
        choices[:_RESTART] -= 1
        xs = np.array([np.arctanh(v) if i == _RHO else np.log(v) for i, v in enumerate(values)]).T
        if not np.isfinite(xs).all():
            return
        cells = np.ravel_multi_index(tuple(choices), counts)
        proposal = fit_joint_proposal(counts, cells, xs, np.full(len(cells), 0.5))
        round_size = _ROUND_SIZE_PER_ITERATION * iteration_count * chain_count
        step_count = min(max(round_size, _MIN_ROUND_SIZE), _MAX_ROUND_SIZE) // chain_count
        records, traces = np.empty((chain_count, step_count, 2 + size)), self.allocate_traces(0)
        rows = records.reshape(-1, 2 + size)
        for _ in range(_ROUND_COUNT):
            recording_kernel = _Kernel(kernel.moves, records, proposal, step_count)
            self._run_group(group, slice(0, None), recording_kernel, (0, 1, 0, False), traces)
            if not np.isfinite(max_log_weight := rows[:, 1].max()):
                return
            weights = np.exp(rows[:, 1] - max_log_weight)
            efficiency = float(weights.mean() ** 2 / np.mean(weights**2))
            # Truncated (Ionides, 2008), so that one draw cannot decide the next proposal.
            weights = np.minimum(weights, np.partition(weights, -4)[-4] + 1e-100)
            weights *= weights.sum() / (weights @ weights)
            proposal = fit_joint_proposal(counts, rows[:, 0].astype(np.int64), rows[:, 2:], weights)
        self._kernels[group] = _Kernel(
            kernel.moves,
            kernel.records,
            proposal,
            min(round(_STEP_COUNT_FACTOR / efficiency), _MAX_STEP_COUNT),
            _SWEEP_PROBABILITY_FACTOR / efficiency,
        )

    def _run_group(
        self,
        group: int,
        chains: slice,
        kernel: _Kernel,
        task: tuple[int, int, int, bool],
        traces: tuple[FloatArray, ...],
    ) -> None:
        _run_chains(
            self._problems[group],
            kernel,
            self._works[chains.start],
            self._x[group, chains],
            self._choices[group, chains],
            self._widths[group, chains],
            self._rngs[group, chains],
            (chains.start, *task),
            traces[0],
            traces[1][group],
        )

    def run_iterations(
        self, start: int, stop: int, thin: int, traces: tuple[FloatArray, ...], adapts: bool = False
    ) -> None:
        def run_chains(chains: slice) -> None:
            for group, kernel in enumerate(self._kernels):
                self._run_group(group, chains, kernel, (start, stop, thin, adapts), traces)

        if len(self._works) == 1:
            run_chains(slice(0, None))
        else:
            with ThreadPoolExecutor(os.process_cpu_count()) as executor:
                list(executor.map(run_chains, (slice(c, c + 1) for c in range(len(self._works)))))

    def allocate_traces(self, sample_count: int) -> tuple[FloatArray, ...]:
        """Return arrays for the cases' (beta, sigma, rho) and the groups' (theta, choices, x)."""
        group_count, chain_count, _ = self._x.shape
        term_count = len(self._works[0].case_variances)
        row_count = term_count + len(DISCRETE_NODES) + len(self._problems[0].priors)
        shapes = (self._case_count, term_count + 2), (group_count, row_count)
        return tuple(np.empty((*shape, chain_count, sample_count)) for shape in shapes)

    def split_traces(self, traces: tuple[FloatArray, ...]) -> DrawsByNode:
        model, problem, (cases, groups) = self._model, self._problems[0], traces
        cases[:, 0] += model.centre[:, None, None]
        groups[:, 0] += model.centre[:, None, None]
        sizes = [
            len(self._works[0].case_variances),
            len(DISCRETE_NODES),
            2,
            problem.treatment_count,
            2,
        ]
        theta, choices, typical, ratios, sds, tau = np.split(groups, np.cumsum(sizes), axis=1)
        nodes = {"beta": cases[:, :-2], "sigma": cases[:, -2], "rho": cases[:, -1]}
        shared = {"sigma_ratio": ratios} | dict(
            zip(DISCRETE_NODES, choices.swapaxes(0, 1), strict=True)
        )
        if not problem.is_two_level:
            return nodes | shared
        hyperparameters = typical[0, _SIGMA], sds[0, _SIGMA], typical[0, _RHO], sds[0, _RHO]
        nodes |= dict(zip(model.hyperparameter_names, hyperparameters, strict=True))
        shared |= {"theta": theta, "tau": tau}
        return nodes | {name: draws[0] for name, draws in shared.items()}


def _list_moves(prior_count: int, coordinate_count: int, treatment_count: int) -> IntArray:
    """Return a sweep's (move, coordinate) pairs. Coordinates from `prior_count` on are cases'."""
    moves = [(_PLAIN, index) for index in range(prior_count)] + [(_BASELINE_ONLY, _SIGMA)]
    if case_moves := [(_PLAIN, index) for index in range(prior_count, coordinate_count)]:
        first_sd = _FIRST_RATIO + treatment_count
        for index in first_sd, first_sd + 1:
            moves[index] = _PARTLY_CENTRED, index
        centred_moves = [(_CENTRED, index) for index in (_SIGMA, _RHO, first_sd, first_sd + 1)]
        moves += case_moves + centred_moves
    return np.array(moves, np.int64)


@jit_inline
def _copy_array(source: np.ndarray, target: np.ndarray, size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@jit_inline
def _get_case_coordinate(chain: _Chain, case: int, which: int) -> float:
    """Return the case's log sigma or atanh rho."""
    problem, x = chain.problem, chain.x
    if not problem.is_two_level:
        return x[which]
    sd = math.exp(x[_FIRST_RATIO + problem.treatment_count + which])
    return x[which] + sd * x[len(problem.priors) + 2 * case + which]


@jit_internal
def _compute_log_likelihood(chain: _Chain, case: int, stage: int) -> float:
    """Recompute from `stage` on, for `_ALL_CASES` or for one `case` and ``totals[0]``, the rest."""
    first, stop = (
        (chain.problem.first_case, chain.problem.stop_case)
        if case == _ALL_CASES
        else (case, case + 1)
    )
    term_count = len(chain.work.case_variances)
    # The usual term count is specialised, which unrolls its loops.
    if term_count == _USUAL_TERM_COUNT:
        return _integrate_cases(chain, first, stop, stage, _USUAL_TERM_COUNT)
    return _integrate_cases(chain, first, stop, stage, term_count)


@jit_inline
def _integrate_cases(chain: _Chain, first: int, stop: int, stage: int, term_count: int) -> float:
    problem, work, x, choices, _ = chain
    term_set, total, size = choices[_TERM_SET], work.totals[1], work.totals.shape[1]
    if stage == _WEIGHTS:
        work.ratios[1, 0] = 1.0
        for c in range(problem.treatment_count):
            work.ratios[0, c + 1] = x[_FIRST_RATIO + c]
            work.ratios[1, c + 1] = math.exp(-x[_FIRST_RATIO + c])
    for k in range(term_count if problem.is_two_level else 0):
        log_tau = x[len(problem.priors) - term_count + k]
        work.case_variances[k] = math.exp(2 * log_tau) if problem.variances[term_set, k] else 0.0
    _copy_array(work.totals[0], total, size)
    for case in range(first, stop):
        if stage == _WEIGHTS:
            log_sigma = _get_case_coordinate(chain, case, _SIGMA)
            z_rho = _get_case_coordinate(chain, case, _RHO)
            compute_class_weights(
                problem.data,
                case,
                log_sigma,
                z_rho,
                work.ratios[0],
                work.ratios[1],
                choices[_RESTART],
                work.weights,
            )
        if stage <= _SUMS:
            sum_classes(problem.data, case, choices[_ONSET], work.weights, work.matrices[case])
    # Separate loops, so that a vector load need not wait for the scalar stores just before it.
    matrices = work.reduced if problem.is_two_level else work.matrices
    for case in range(first, stop if problem.is_two_level else first):
        _copy_array(work.matrices[case], matrices[case], size)
        integrate_terms(matrices[case], term_count, work.case_variances, work.pivots[case], True)
    for case in range(first, stop):
        for i in range(size):
            total[i] += matrices[case, i]
    scratch = work.totals[2]
    _copy_array(total, scratch, size)
    for k in range(term_count):
        if problem.means[term_set, k]:
            shift_outcome(scratch, term_count, k, problem.means[term_set, k])
    pivots = work.pivots[len(work.pivots) - 1]
    integrate_terms(scratch, term_count, problem.variances[term_set], pivots, False)
    # Rounding must not make the sum of squares negative, which would reward a vanishing sigma.
    return -(abs(scratch[size - 2]) + scratch[size - 1]) / 2


@jit_inline
def _compute_coordinate_prior(chain: _Chain, index: int) -> float:
    """Return the log prior density of one coordinate, with its Jacobian."""
    x = chain.x[index]
    if index >= len(chain.problem.priors):
        return -x * x / 2
    prior = chain.problem.priors[index]
    value = math.tanh(x) if index == _RHO else math.exp(x)
    if not prior[4] < value < prior[5]:
        return -math.inf
    log_jacobian = math.log(1 - value * value) if index == _RHO else x
    return log_jacobian + compute_log_prior(prior[0], prior[1], prior[2], prior[3], value)


@jit_inline
def _apply_move(chain: _Chain, move: int, index: int, step: float) -> float:
    """Move `step` away from ``work.origin``, and return the log prior of what that changes."""
    problem, x, origin = chain.problem, chain.x, chain.work.origin
    first_sd = _FIRST_RATIO + problem.treatment_count
    x[index] = origin[index] + step
    log_prior = _compute_coordinate_prior(chain, index)
    if move == _BASELINE_ONLY:
        for other in range(_FIRST_RATIO, first_sd):
            x[other] = origin[other] - step
            log_prior += _compute_coordinate_prior(chain, other)
    elif move != _PLAIN:
        is_sd = index >= first_sd
        which = index - first_sd if is_sd else index
        log_factor = -step if is_sd else 0.0
        if move == _PARTLY_CENTRED:
            weight = problem.case_information[which] * math.exp(2 * origin[index])
            log_factor = math.log((1 + weight) / (1 + weight * math.exp(2 * step))) / 2
        factor = math.exp(log_factor)
        shift = 0.0 if is_sd else step * math.exp(-x[first_sd + which])
        for other in range(len(problem.priors) + which, len(x), 2):
            x[other] = origin[other] * factor - shift
            log_prior -= x[other] * x[other] / 2 - log_factor
    return log_prior


@jit_inline
def _update_coordinate(
    chain: _Chain, move: int, index: int, log_likelihood: float, widths: FloatArray, adapts: bool
) -> float:
    """Make one slice step within a randomly placed window, and return the new log likelihood."""
    problem, work, x, choices, rng = chain
    case, stage = _ALL_CASES, _WEIGHTS
    prior_count, has_effect = len(problem.priors), move != _CENTRED
    term = index - (prior_count - len(work.case_variances))
    if index >= prior_count:
        case = (index - prior_count) // 2
        work.origin[index] = x[index]
        for i in range(work.totals.shape[1]):
            work.totals[0, i] = work.totals[1, i] - work.reduced[case, i]
    else:
        for i in range(len(x)):
            work.origin[i] = x[i]
        if problem.is_two_level and term >= 0:
            stage, has_effect = _INTEGRALS, problem.variances[choices[_TERM_SET], term] > 0

    level = log_likelihood + _apply_move(chain, move, index, 0.0) + math.log(sample_uniform(rng))
    left = -widths[move, index] * sample_uniform(rng)
    right, step = left + widths[move, index], 0.0
    for attempt in range(_MAX_SHRINK_COUNT + 1):
        step = left + (right - left) * sample_uniform(rng) if attempt < _MAX_SHRINK_COUNT else 0.0
        log_prior = _apply_move(chain, move, index, step)
        if has_effect and log_prior > -math.inf:
            log_likelihood = _compute_log_likelihood(chain, case, stage)
        if log_prior + log_likelihood >= level:
            break
        left, right = (step, right) if step < 0 else (left, step)
    for i in range(work.totals.shape[1]):
        work.totals[0, i] = 0.0
    if adapts:
        target = _WIDTH_PER_STEP * abs(step)
        widths[move, index] += _ADAPTATION_RATE * (target - widths[move, index])
    return log_likelihood


@jit_inline
def _update_choice(chain: _Chain, node: int, other_term_set: int) -> float:
    """Sample a discrete node, jointly with the choice between this and `other_term_set`.

    The onset is sampled within a random subset: the first, the current and some others. A subset
    is likelier given a current onset that is not the first, which `log_correction` makes up for.
    """
    problem, choices = chain.problem, chain.choices
    term_sets = choices[_TERM_SET], other_term_set
    stage = _SUMS if node == _ONSET else _INTEGRALS if node == _TERM_SET else _WEIGHTS
    chosen, chosen_term_set, peak, total = choices[node], term_sets[0], -math.inf, 0.0
    count, current = problem.choice_counts[node], choices[node]
    size = min(_ONSET_SUBSET_SIZE, count - 1) if node == _ONSET else count - 1
    log_correction = math.log(size / (count - 1)) if size else 0.0
    open_count, candidate_count = size - (current > 0), count - 1 - (current > 0)
    for value in range(count):
        if value != 0 and value != current:
            candidate_count -= 1
            if sample_uniform(chain.rng) * (candidate_count + 1) >= open_count:
                continue
            open_count -= 1
        for pass_index in range(1 if term_sets[0] == term_sets[1] else 2):
            choices[_TERM_SET] = term_sets[pass_index]
            choices[node] = value
            log_weight = _compute_log_likelihood(
                chain, _ALL_CASES, _INTEGRALS if pass_index else stage
            )
            log_weight += 0.0 if value else log_correction
            for each in range(len(choices)):
                log_weight += problem.log_probabilities[each, choices[each]]
            # Reservoir sampling, with `total` in units of the largest weight so far.
            if log_weight > peak:
                total, peak = total * math.exp(peak - log_weight), log_weight
            if log_weight > peak - 40:
                weight = math.exp(log_weight - peak)
                total += weight
                if sample_uniform(chain.rng) * total <= weight:
                    chosen, chosen_term_set = value, choices[_TERM_SET]
    choices[_TERM_SET] = chosen_term_set
    choices[node] = chosen
    return _compute_log_likelihood(chain, _ALL_CASES, stage)


@jit_inline
def _compute_log_prior(chain: _Chain) -> float:
    log_prior = 0.0
    for index in range(len(chain.x)):
        log_prior += _compute_coordinate_prior(chain, index)
    for node in range(len(chain.choices)):
        log_prior += chain.problem.log_probabilities[node, chain.choices[node]]
    return log_prior


@jit_inline
def _update_jointly(
    chain: _Chain, kernel: _Kernel, records: FloatArray, log_likelihood: float
) -> float:
    """Make the kernel's independence Metropolis steps, and return the new log likelihood."""
    problem, work, x, choices, rng = chain
    proposal, current_cell, is_accepted = kernel.proposal, 0, True
    for node in range(len(choices)):
        current_cell = current_cell * problem.choice_counts[node] + choices[node]
    log_density = evaluate_proposal(proposal, current_cell, x, work.origin)
    current_log_weight = log_likelihood + _compute_log_prior(chain) - log_density
    for step in range(kernel.step_count):
        if is_accepted:
            _copy_array(x, work.origin, len(x))
        cell, log_density = sample_proposal(proposal, x, rng)
        _copy_array(proposal.choices[cell], choices, len(choices))
        log_likelihood = _compute_log_likelihood(chain, _ALL_CASES, _WEIGHTS)
        log_weight = log_likelihood + _compute_log_prior(chain) - log_density
        log_weight = log_weight if log_weight < math.inf else -math.inf
        if len(records):
            records[step, 0], records[step, 1] = cell, log_weight
            _copy_array(x, records[step, 2:], len(x))
        is_accepted = log_weight - current_log_weight > math.log(sample_uniform(rng))
        if is_accepted:
            current_cell, current_log_weight = cell, log_weight
    if is_accepted:
        return log_likelihood
    _copy_array(work.origin, x, len(x))
    _copy_array(proposal.choices[current_cell], choices, len(choices))
    return _compute_log_likelihood(chain, _ALL_CASES, _WEIGHTS)


@jit_inline
def _store_draw(chain: _Chain, case_draws: FloatArray, group_draw: FloatArray) -> None:
    problem, work, x, choices, rng = chain
    term_count, term_set = len(work.case_variances), choices[_TERM_SET]
    theta, beta = work.totals[2, :term_count], work.totals[0, :term_count]
    for k in range(term_count):
        theta[k] = 0.0
    sample_coefficients(work.pivots[len(work.pivots) - 1], False, theta, rng)
    for k in range(term_count):
        group_draw[k] = theta[k] + problem.means[term_set, k]
    for case in range(problem.first_case, problem.stop_case):
        for k in range(term_count):
            beta[k] = group_draw[k]
        if problem.is_two_level:
            sample_coefficients(work.pivots[case], True, beta, rng)
        for k in range(term_count):
            case_draws[case, k], beta[k] = beta[k], 0.0
        case_draws[case, term_count] = math.exp(_get_case_coordinate(chain, case, _SIGMA))
        case_draws[case, term_count + 1] = math.tanh(_get_case_coordinate(chain, case, _RHO))
    for node in range(len(choices)):
        group_draw[term_count + node] = choices[node] + (node != _RESTART)
    for i in range(len(problem.priors)):
        group_draw[term_count + len(choices) + i] = math.tanh(x[i]) if i == _RHO else math.exp(x[i])
    for k in range(term_count if problem.is_two_level else 0):
        group_draw[len(group_draw) - term_count + k] = math.sqrt(work.case_variances[k])


@jit_entry
def _run_chains(
    problem: _Problem,
    kernel: _Kernel,
    work: _Workspace,
    xs: FloatArray,
    choices: IntArray,
    widths: FloatArray,
    rngs: RngState,
    task: tuple[int, int, int, int, bool],
    case_trace: FloatArray,
    group_trace: FloatArray,
) -> None:
    first_chain, start, stop, thin, adapts = task
    for c in range(len(xs)):
        chain = _Chain(problem, work, xs[c], choices[c], rngs[c])
        current = _compute_log_likelihood(chain, _ALL_CASES, _WEIGHTS)
        for iteration in range(start, stop):
            if sample_uniform(chain.rng) < kernel.sweep_probability:
                for move, index in kernel.moves:
                    current = _update_coordinate(chain, move, index, current, widths[c], adapts)
                for node in range(2, -1, -1):
                    # A gradual onset and a change in trend can stand in for each other.
                    other = choices[c, _TERM_SET]
                    if node == _ONSET:
                        other = int(problem.choice_counts[_TERM_SET] * sample_uniform(rngs[c]))
                    current = _update_choice(chain, node, other)
            if kernel.step_count:
                current = _update_jointly(chain, kernel, kernel.records[c], current)
            if thin and (iteration + 1) % thin == 0:
                row, slot = first_chain + c, iteration // thin
                _store_draw(chain, case_trace[:, :, row, slot], group_trace[:, row, slot])
