"""The sampler for separately fitted cases: io, si, ns and sa."""

import math
from collections.abc import Iterator

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.engines.native import independence, scalars
from bridge.engines.native.compilation import SECONDS_PER_CALL
from bridge.engines.native.independence import BIN_COUNT, ROUND_SIZE, PhasePriors, run_cases
from bridge.engines.native.regression import Groups, build_groups
from bridge.engines.native.scalars import build_record, get_normal_moments
from bridge.engines.native.variates import create_rng_states
from bridge.models.model import Model
from bridge.models.prior import Prior, Priors

_PRECISION_RECORD = build_record(Prior("uniform", (0.0, math.inf)), 0.6)
_INITIAL_KNOTS = np.linspace(-1, 1, BIN_COUNT + 1)
_MIN_ROUND_COUNT = 4


class SeparateSampler:
    """Every chain of every case. `batch_size` iterations take about ``SECONDS_PER_CALL``."""

    def __init__(self, model: Model, seed: int, chain_count: int) -> None:
        groups, rss = build_groups(model)
        case_count, has_rho = len(model.priors), model.spec.structure.is_autocorrelated
        counts, precisions = groups.observation_counts, []
        if model.spec.variant.has_line_per_phase:
            phase_priors = _set_phase_priors(groups, model.priors[0])
            precisions = [_PRECISION_RECORD] * groups.offset.shape[1]
            rss, counts = rss[::2] + rss[1::2], counts[::2] + counts[1::2]
        else:
            phase_priors, terms = PhasePriors(scalars.ZERO_TABLE), model.design_matrix.term_names
            moments = np.array([[get_normal_moments(p[t]) for t in terms] for p in model.priors])
            groups.mean[:], groups.variance[:] = moments[..., 0] - groups.offset, moments[..., 1]
        sigmas = np.sqrt((rss + (0.01 * model.scale) ** 2) / np.maximum(counts - 2, 1))
        records = []
        for priors, sigma in zip(model.priors, sigmas.tolist(), strict=True):
            rho = [build_record(priors["rho"], 0.1)] if has_rho else []
            records.append([build_record(priors["sigma"], sigma), *rho, *precisions])
        scalar_count, matrix_size = len(records[0]), groups.moments.shape[2]
        uniforms, xs, values = np.empty((3, scalar_count, ROUND_SIZE))
        log_weights, weights = np.empty((2, ROUND_SIZE))
        matrices = np.empty((ROUND_SIZE, phase_priors.phase_count, matrix_size))
        self._state = independence.IndependenceState(
            groups,
            phase_priors,
            error_count=1 + has_rho,
            scalars=scalars.pack_records(records),
            knots=np.full((case_count, scalar_count, BIN_COUNT + 1), _INITIAL_KNOTS),
            proposals=independence.Proposals(uniforms, xs, values, log_weights, weights, matrices),
            step_counts=np.ones(case_count, np.int64),
            chain_uniforms=np.zeros((case_count, chain_count, scalar_count)),
            rngs=create_rng_states(seed, case_count, chain_count, 2),
        )
        self._case_count, self._chain_count, self.batch_size = case_count, chain_count, 1
        matrix_seconds = 2e-9 * groups.moments.size * max(1, matrix_size**0.5 / 8)
        self._proposal_seconds = 1e-7 * case_count + matrix_seconds  # One proposal in every case

    def adapt_proposals(self, iteration_count: int) -> Iterator[int]:
        """Fit the proposals, yielding the completed iteration count after each compiled call."""
        round_count = max(iteration_count * self._chain_count // ROUND_SIZE, _MIN_ROUND_COUNT)
        total_seconds = round_count * ROUND_SIZE * self._proposal_seconds
        cases_per_call = math.ceil(self._case_count * SECONDS_PER_CALL / total_seconds)
        for start in range(0, self._case_count, cases_per_call):
            stop = min(start + cases_per_call, self._case_count)
            run_cases(self._state, (start, stop, round_count, 0, 0, 0), *self.allocate_traces(0))
            yield iteration_count * stop // self._case_count
        step_count = self._chain_count * int(self._state.step_counts.sum()) / self._case_count
        self.batch_size = math.ceil(SECONDS_PER_CALL / (step_count * self._proposal_seconds))

    def run_iterations(
        self, start: int, stop: int, thin: int, traces: tuple[FloatArray, ...]
    ) -> None:
        run_cases(self._state, (0, self._case_count, 0, start, stop, thin), *traces)

    def allocate_traces(self, draw_count: int) -> tuple[FloatArray, ...]:
        shapes = self._state.groups.offset.shape, (self._state.error_count, self._case_count)
        return tuple(np.empty((*shape, self._chain_count, draw_count)) for shape in shapes)

    def split_traces(self, traces: tuple[FloatArray, ...]) -> DrawsByNode:
        beta, errors = traces
        term_count = self._state.priors.phase_count * beta.shape[1]
        nodes = {"beta": beta.reshape(self._case_count, term_count, *beta.shape[2:])}
        return nodes | dict(zip(("sigma", "rho"), errors, strict=False))


def _set_phase_priors(groups: Groups, priors: Priors) -> PhasePriors:
    """Set `groups.mean` from the priors of mu_intercept and mu_slope, and return the rest."""
    intercept_prior = priors["mu_intercept"]
    low, high = intercept_prior.support
    if intercept_prior.distribution == "uniform":  # A normal truncated to a millionth of its SD.
        intercept_prior = Prior("normal", ((low + high) / 2, 1e6 * (high - low)))
    normal_priors = [intercept_prior, *([priors["mu_slope"]] if "mu_slope" in priors else [])]
    means, variances = zip(*map(get_normal_moments, normal_priors), strict=True)
    groups.mean[:] = means - groups.offset
    table = scalars.build_precision_table(priors["precision_mode"], priors["precision_sd"])
    return PhasePriors(table, 2, low, high, variances[0], variances[-1])
