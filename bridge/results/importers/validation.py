"""Checks that apply to draws from any file."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from bridge.arrays import FloatArray
from bridge.errors import InputError
from bridge.posterior.draws import MAX_STORED_DRAWS, Draws

MAX_NODES = 200_000


def check_size(source: str, node_count: int, chain_count: int, draw_count: int) -> None:
    """Raise InputError if there are no draws or too many. Call it before allocating them."""
    if not (size := node_count * chain_count * draw_count):
        raise InputError(f"{source} holds no draws. Save the result again after sampling.")
    if node_count > MAX_NODES or size > MAX_STORED_DRAWS:
        raise InputError(
            f"{source} holds {chain_count:,} x {draw_count:,} draws of {node_count:,} nodes; the "
            f"limits are {MAX_STORED_DRAWS:,} numbers and {MAX_NODES:,} nodes. Save fewer, or thin."
        )


def reject_weighted_draws(source: str, names: Collection[str]) -> None:
    """Raise InputError if `names` has the variable in which R's posterior package keeps weights."""
    if ".log_weight" in names:
        raise InputError(
            f"{source} holds weighted draws (.log_weight), which are not supported. In R, resample "
            "them with posterior::resample_draws(posterior::as_draws_df(x)) and use the result."
        )


def build_draws(
    source: str, names: Sequence[str], values: FloatArray, start: int = 1, thin: int = 1
) -> Draws:
    """Return validated draws without the all-NaN nodes, such as the gaps of a ragged array."""
    reject_weighted_draws(source, names)
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{source} has two nodes called {duplicates[0]}. Rename or remove one.")
    draws = Draws(tuple(names), values, start, thin)
    if not (defined_names := [name for name in names if not np.isnan(draws[name]).all()]):
        raise InputError(f"{source} holds only missing values. Monitor nodes that have a value.")
    return draws if len(defined_names) == len(names) else draws.select(defined_names)
