"""Sampling that extends the chains until the convergence rule is met."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.engines.interface import Chains, SamplerConfig
from bridge.errors import InputError, Option
from bridge.posterior.convergence import DEFAULT_RULE, MIN_DRAW_COUNT, Convergence
from bridge.posterior.draws import (
    Draws,
    check_storage_limit,
    compute_max_draw_count,
    get_storage_limit,
)
from bridge.progress import ProgressCallback, ignore_progress
from bridge.results.run import Run

_SAFETY_FACTOR = 1.3
_MAX_GROWTH_FACTOR = 8  # Per round, because a small ESS is itself imprecise.


def sample_until_converged(
    chains: Chains,
    config: SamplerConfig,
    name_nodes: Callable[[DrawsByNode], Mapping[str, FloatArray]],
    choose_headline: Callable[[tuple[str, ...]], Sequence[str]],
    progress: ProgressCallback = ignore_progress,
) -> Run:
    """Draw ``config.samples`` per chain, then more until the rule is met or a limit is reached.

    `name_nodes` converts the engine's draws to the reported parameters, each (chains, draws).
    `choose_headline` selects the names that enter the MPSRF.
    """
    # One draw gives the parameter count, before memory is allocated for them.
    if not (first := name_nodes(chains.draw_samples(1))):
        raise InputError(
            t"None of the monitored nodes has a value. Monitor others with {Option('monitor')}."
        )
    check_storage_limit(len(first), config.chains, config.samples)
    draws = Draws.from_mapping(first, start=chains.iteration + config.thin, thin=config.thin)
    max_length = min(config.max_samples, compute_max_draw_count(len(first), config.chains))
    length = config.samples
    while True:
        new_count = length - draws.draw_count
        draws = _append_draws(draws, name_nodes(chains.draw_samples(new_count)), length)
        progress("Checking convergence", 0, 1)
        run = Run.from_draws(draws, choose_headline(draws.names))
        required_length = estimate_required_draw_count(run.convergence, length)
        if required_length <= length:
            return run
        if length >= max_length:
            reasons = (*run.convergence.reasons, _describe_limit(config, length))
            return replace(run, convergence=replace(run.convergence, reasons=reasons))
        length = min(required_length, max_length)
        del run  # Otherwise it would keep the shorter copy of the draws in memory.


def estimate_required_draw_count(convergence: Convergence, draw_count: int) -> int:
    """Return the draws per chain that should meet the rule; `draw_count` if more would not help."""
    extremes = {
        "ess_bulk": np.array([convergence.min_ess if draw_count >= MIN_DRAW_COUNT else 0.0]),
        "r_hat": np.array([convergence.max_r_hat]),
        "mpsrf": np.array([convergence.mpsrf]),
    }
    ratio = float(DEFAULT_RULE.compute_max_ratio(extremes))
    if convergence.converged or not ratio > 1:
        return draw_count
    return 100 * int(np.ceil(draw_count * min(_SAFETY_FACTOR * ratio, _MAX_GROWTH_FACTOR) / 100))


def _append_draws(draws: Draws, new_draws: Mapping[str, FloatArray], length: int) -> Draws:
    # A node that was NaN throughout one round is absent from that round's draws.
    names = tuple(dict.fromkeys([*draws.names, *new_draws]))
    values = np.full((len(names), draws.chain_count, length), np.nan)
    values[: len(draws.names), :, : draws.draw_count] = draws.values
    for row, name in zip(values, names, strict=True):
        row[:, draws.draw_count :] = new_draws.get(name, np.nan)
    return replace(draws, names=names, values=values)


def _describe_limit(config: SamplerConfig, draw_count: int) -> str:
    prefix = f"Sampling stopped at {draw_count:,} draws per chain"
    if config.max_samples <= config.samples:
        return f"{prefix}, as set; raise --samples or --thin."
    if draw_count < config.max_samples:
        limit = f"the limit of {get_storage_limit():,} stored numbers"
        return f"{prefix}, at {limit}; raise --thin or monitor fewer nodes."
    return f"{prefix}, the cap on extension; raise --thin to run longer."
