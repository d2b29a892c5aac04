"""Give each chain a state of finite density."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.kernels.gibbs import SweepCostError, build_sweep
from bridge.engines.native.compiler.kernels.runner import ChainRunner, Kernel
from bridge.engines.native.compiler.lowering.posterior import Posterior
from bridge.errors import Option

type Starts = Sequence[Iterable[Mapping[str, FloatArray]]]

_MAX_START_COUNT = 24
_MAX_REPAIR_COUNT = 30
_MAX_PASS_COUNT = 50


def initialise_chains(
    posterior: Posterior, runner: ChainRunner, starts: Starts, density: Kernel, cell: IntArray
) -> None:
    """Use each chain's first possible start. `density` sets the log density at `cell`."""
    addresses, first_states = posterior.target.unknowns.inputs.get_addresses(), []
    runner.load([density])
    for memory, candidates in zip(runner.memories, starts, strict=True):
        states = map(posterior.complete_start, chain(islice(candidates, _MAX_START_COUNT), [{}]))
        first_states.append(first := next(states))
        memory[addresses] = next(
            (
                state
                for state in chain([first], states)
                if np.isfinite(runner.replay([density], addresses, state[None], cell))
            ),
            first,
        )
    runner.clear_subscript_errors()
    is_possible = np.isfinite(runner.run([density], 1, cell)).ravel()
    if not is_possible.all():
        _repair_states(posterior, runner, density, cell)
        is_possible = np.isfinite(runner.run([density], 1, cell)).ravel()
    if not is_possible.any():
        raise posterior.model.source.model.build_error(
            posterior.find_impossible_line(first_states[0]),
            t"this node is impossible, or its parameters are invalid, at all initial values "
            t"tried. Check the data, or give {Option('inits')}.",
        )
    runner.copy_cells(addresses, is_possible.astype(float), 0)


def _repair_states(
    posterior: Posterior, runner: ChainRunner, density: Kernel, cell: IntArray
) -> None:
    """Enumeration and slice sampling move an impossible unknown to a possible value, if any."""
    target = posterior.target
    for mask in (target.unknowns.is_discrete, np.ones(len(target.unknowns), bool)):
        try:
            sweep = build_sweep(target.condition(np.flatnonzero(mask)), _MAX_PASS_COUNT)
        except SweepCostError:
            continue
        for _ in range(_MAX_REPAIR_COUNT):
            if np.isfinite(runner.run([*sweep.kernels, density], 1, cell)).all():
                return
