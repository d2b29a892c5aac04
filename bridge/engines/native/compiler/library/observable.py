"""JAGS' observable functions: distributions that put all their mass on a function's value."""

import math

import numpy as np

from bridge.engines.native.compiler.density import Density
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library.shapes import flatten_values


class PointMass(Density):
    """All mass is at `value`, up to a `tolerance` for rounding."""

    def __init__(self, value: Tensor, tolerance: float = 0.0) -> None:
        self.value, self.tolerance, self.event_shape = value, tolerance, value.shape[1:]
        self.is_discrete = bool(value.get_field("is_integer").all())

    def get_support(self) -> tuple[Tensor, Tensor]:
        lower, upper = (self.value.get_field(end) for end in ("lower", "upper"))
        if self.tolerance:
            lower, upper = lower - math.inf, upper + math.inf
        return self.value.graph.convert(lower), self.value.graph.convert(upper)

    def build_log_density(self, x: Tensor) -> Tensor:
        error = (x - self.value).apply(Op.ABS)
        return flatten_values((error <= x.apply(Op.ABS) * self.tolerance).log())

    def build_constraints(self) -> list[Tensor]:
        return []

    def build_centre(self) -> Tensor:
        return self.value

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        value = self.value
        if lower is not None or upper is not None:
            return None
        return value.rearrange(np.broadcast_to, (row_count, *self.event_shape))
