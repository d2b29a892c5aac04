"""Array types and operations shared by every layer."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]

type DrawsByNode = dict[str, FloatArray]
"""What an engine returns: each node's draws, shaped (*node dimensions, chains, draws)."""


def split_groups(group: IntArray) -> list[IntArray]:
    """Return the indices of each distinct value of `group`, in ascending order of both."""
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
