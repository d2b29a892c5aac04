"""The interface between the distributions and the lowering of statements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from bridge.engines.native.compiler.ir.graph import Tensor


class ArgumentError(Exception):
    """A function or distribution is unknown, or its arguments have the wrong number or shape."""


@dataclass(frozen=True)
class Coordinates:
    """An unknown as a function of scalar inputs, each of which ranges over an interval.

    Attributes
    ----------
    inputs
        From `Graph.create_inputs`, with their constant ranges; shape (rows, count).
    value
        The unknown, shape (rows, *event_shape).
    log_density
        Of `inputs`, with any Jacobian, as additive terms of shape (rows, term_count).
    identities
        Pairs (expression in `value`, equal and simpler expression), such as a simplex's sum and 1.
    """

    inputs: Tensor
    value: Tensor
    log_density: Tensor
    identities: tuple[tuple[Tensor, Tensor], ...] = ()


class Density(ABC):
    """A distribution with its parameters. A Tensor's first axis has 1 or `row_count` rows."""

    is_discrete: bool = False
    event_shape: tuple[int, ...] = ()

    @abstractmethod
    def get_support(self) -> tuple[Tensor, Tensor]:
        """Return the closed limits of each element, which may be infinite."""

    @abstractmethod
    def build_log_density(self, x: Tensor) -> Tensor:
        """Return normalised additive terms, shape (rows, term_count), for `x` in the support.

        A term reads as few elements of `x` as possible, which keeps a Markov field sparse.
        """

    @abstractmethod
    def build_constraints(self) -> list[Tensor]:
        """Return 0/1 nodes, each of shape (rows, ...), that are all 1 at valid parameters."""

    @abstractmethod
    def build_centre(self) -> Tensor:
        """Return a value of positive density that does not read the unknown itself."""

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        """Return independent variates within the closed bounds; None if there is no formula."""
        return None

    def build_log_probability(self, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        """Return the log probability of a closed interval; None if there is no formula."""
        return None

    def get_location_scale(self) -> tuple[Tensor, Tensor] | None:
        """Return each element's location and scale, if non-centring by them makes sense."""
        return None

    def create_coordinates(self, row_count: int) -> Coordinates | None:
        """Return coordinates if the support is not a box, as for a simplex; otherwise None."""
        return None

    def invert_coordinates(self, value: Tensor) -> Tensor:
        """Return the `Coordinates.inputs` that give `value`."""
        return value
