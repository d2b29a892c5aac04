"""Many fits on the native engine, of which only summaries and diagnostics are kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bridge.arrays import BoolArray, FloatArray, IntArray
from bridge.diagnostics import BLOCK_SIZE
from bridge.engines.interface import MAX_SEED, Chains, SamplerConfig
from bridge.engines.native.engine import requires_compiler
from bridge.engines.registry import NATIVE
from bridge.errors import EngineError, InputError
from bridge.models.model import Model
from bridge.models.parameters import derive_parameters, list_parameter_names
from bridge.parameter_keys import split_element
from bridge.posterior.convergence import ConvergenceRule
from bridge.posterior.draws import compute_max_draw_count
from bridge.posterior.summary import compute_statistics

_COLUMNS = ("mean", "sd", "q2.5", "median", "q97.5", "ess_bulk", "r_hat", "mcse")
# By pooling: the draws per effective draw with which most fits need no extension, and the
# adaptation length, summed over chains, that minimises the total time.
_TUNING = {"separate": (1.32, 1200), "homogeneous": (3.0, 280), "heterogeneous": (4.4, 280)}
_AVERAGED_TUNING = 1.5, 80
_COMPILED_DRAWS_PER_ESS = 2.0
_MIN_CHAIN_ESS = 200  # Below this, even converged chains often exceed the R-hat threshold.
_BURN_IN = 8
_SAFETY_FACTOR, _MAX_GROWTH_FACTOR = 1.25, 4
# The multiples of the default adaptation length for each restart of a fit that has not converged.
_RESTART_ADAPT_FACTORS = (8, 64)


@dataclass(frozen=True, eq=False)
class BatchSummary:
    """Statistics of shape (fits, names), NaN for a name that a model lacks and for a failed fit.

    `lower` and `upper` are the 2.5% and 97.5% quantiles, `ess` is the bulk ESS, `mcse` that of the
    mean, and `positive` the probability of a value above 0. With one entry per fit, `converged`
    says whether every name met the ESS and R-hat thresholds, `failed` whether the engine gave no
    usable draws, and `draws` how many were kept from all chains.
    """

    names: tuple[str, ...]
    mean: FloatArray
    sd: FloatArray
    lower: FloatArray
    median: FloatArray
    upper: FloatArray
    ess: FloatArray
    r_hat: FloatArray
    mcse: FloatArray
    positive: FloatArray
    converged: BoolArray
    failed: BoolArray
    draws: IntArray


@dataclass(frozen=True, eq=False)
class _PendingFit:
    index: int
    model: Model
    chains: Chains
    max_length: int
    values: FloatArray  # Shape (names, chains, draws).


def fit_batch(
    models: Sequence[Model],
    seeds: Sequence[int],
    names: Sequence[str] | None = None,
    min_ess: float = 1000,
    *,
    schedule: SamplerConfig | None = None,
) -> BatchSummary:
    """Fit each model, and extend it until every name meets `min_ess` (bulk) and the R-hat limit.

    A fit's result depends only on its own model and seed. Models from ``Model.with_outcome`` share
    the preparation of their design matrix. A fit that fails or has not converged at the maximum
    length is restarted, at most twice, with more adaptation.

    Parameters
    ----------
    names
        The parameters to summarise, which dominate the cost. By default, all of the first model's.
    schedule
        Chain lengths to use instead of those derived from `min_ess`. Its seed is ignored, and no
        fit is restarted.
    """
    if len(models) != len(seeds):
        raise InputError(f"There are {len(models)} models and {len(seeds)} seeds; give one each.")
    if not 1 <= min_ess < math.inf:
        raise InputError(f"min_ess is {min_ess}; give a number of draws, 1 or more.")
    names = tuple(list_parameter_names(models[0]) if names is None and models else names or ())
    configs = [
        replace(schedule or _build_default_config(model, min_ess), seed=int(seed))
        for model, seed in zip(models, seeds, strict=True)
    ]
    rule = ConvergenceRule(min_ess=min_ess)
    table, counts, converged = _run_fits(models, configs, names, rule)
    for index in np.flatnonzero(~converged).tolist() if schedule is None else ():
        config = configs[index]
        # A chain mixes slowly where its adapted proposal under-covers a tail of the posterior,
        # which more draws from the same proposal correct only slowly.
        for factor in _RESTART_ADAPT_FACTORS:
            seed = int(np.random.default_rng([config.seed, factor]).integers(MAX_SEED))
            restart = replace(config, seed=seed, adapt=config.adapt * factor)
            row, (count,), (converged[index],) = _run_fits([models[index]], [restart], names, rule)
            if converged[index] or counts[index] == 0:
                table[:, index], counts[index] = row[:, 0], count
            if converged[index]:
                break
    return BatchSummary(names, *table, converged, counts == 0, counts)  # type: ignore[call-arg]


def _run_fits(
    models: Sequence[Model],
    configs: Sequence[SamplerConfig],
    names: tuple[str, ...],
    rule: ConvergenceRule,
) -> tuple[FloatArray, IntArray, BoolArray]:
    """Return the table (statistics, fits, names), draw counts (0 on failure) and convergence."""
    table = np.full((len(_COLUMNS) + 1, len(models), len(names)), np.nan)
    counts = np.zeros(len(models), dtype=np.int64)
    pending: list[_PendingFit] = []
    for index, (model, config) in enumerate(zip(models, configs, strict=True)):
        max_length = min(config.max_samples, compute_max_draw_count(len(names), config.chains))
        no_draws = np.empty((len(names), config.chains, 0))
        try:
            chains = NATIVE.create_chains(model, config, thread_count=1)
        except EngineError:
            continue
        fit = _PendingFit(index, model, chains, max_length, no_draws)
        pending += _extend_fit(fit, names, config.samples)
        # Fits are summarised in groups, to amortise the overhead of NumPy's calls.
        if len(pending) * config.chains * len(names) * config.samples >= BLOCK_SIZE * 0.8:
            _complete_fits(pending, names, rule, table, counts)
    _complete_fits(pending, names, rule, table, counts)
    return table, counts, (counts > 0) & (_compute_length_ratios(table, rule) <= 1)


def _build_default_config(model: Model, min_ess: float) -> SamplerConfig:
    draws_per_ess, total_adapt = (
        _AVERAGED_TUNING if model.space else _TUNING[model.spec.structure.pooling]
    )
    if requires_compiler(model):
        draws_per_ess = _COMPILED_DRAWS_PER_ESS
    chain_count = min(max(int(min_ess // _MIN_CHAIN_ESS), 2), 4)
    length = _round_up_to_even(draws_per_ess * max(min_ess / chain_count, _MIN_CHAIN_ESS))
    adapt, max_length = total_adapt // chain_count, max(25_000, 20 * length)
    return SamplerConfig(0, chain_count, adapt, _BURN_IN, length, max_samples=max_length)


def _round_up_to_even(length: float) -> int:
    # Splitting a chain of odd length drops its middle draw, which costs a second sort.
    return 2 * math.ceil(length / 2)


def _extend_fit(fit: _PendingFit, names: tuple[str, ...], length: int) -> list[_PendingFit]:
    """Return a list of `fit` with `length` draws per chain, or an empty one if sampling fails."""
    _, chain_count, old_length = fit.values.shape
    try:
        nodes = fit.chains.draw_samples(length - old_length)
    except EngineError:
        return []
    by_case = any(split_element(name)[1] is not None for name in names)
    parameters = derive_parameters(fit.model, nodes, by_case=by_case)
    values = np.empty((len(names), chain_count, length))
    values[:, :, :old_length] = fit.values
    for row, name in zip(values, names, strict=True):
        row[:, old_length:] = parameters.get(name, np.nan)
    return [replace(fit, values=values)]


def _complete_fits(
    pending: list[_PendingFit],
    names: tuple[str, ...],
    rule: ConvergenceRule,
    table: FloatArray,
    counts: IntArray,
) -> None:
    """Summarise and extend the fits until `pending` is empty, filling `table` and `counts`."""
    while pending:
        _, chain_count, length = shape = pending[0].values.shape
        group = [fit for fit in pending if fit.values.shape == shape]
        pending[:] = [fit for fit in pending if fit.values.shape != shape]
        values = np.stack([fit.values for fit in group])
        statistics = compute_statistics(values, _COLUMNS)
        positive = np.where(np.isnan(statistics["mean"]), np.nan, (values > 0).mean(axis=(2, 3)))
        group_table = np.array([*statistics.values(), positive])
        ratios = _compute_length_ratios(group_table, rule)
        for fit, row, ratio in zip(group, group_table.swapaxes(0, 1), ratios, strict=True):
            if ratio > 1 and length < fit.max_length:
                target = _round_up_to_even(length * min(_SAFETY_FACTOR * ratio, _MAX_GROWTH_FACTOR))
                pending += _extend_fit(fit, names, min(target, fit.max_length))
            else:
                table[:, fit.index], counts[fit.index] = row, chain_count * length


def _compute_length_ratios(table: FloatArray, rule: ConvergenceRule) -> FloatArray:
    """Return the factor by which each fit needs longer chains, by R-hat and the bulk ESS."""
    statistics = dict(zip(_COLUMNS, table, strict=False))
    # Chains of under six draws have an SD and no ESS.
    is_too_short = np.isnan(statistics["ess_bulk"]) & (statistics["sd"] > 0)
    statistics["ess_bulk"] = np.where(is_too_short, 0.0, statistics["ess_bulk"])
    return rule.compute_max_ratio(statistics)
