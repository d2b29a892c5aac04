"""GeoBUGS' conditional autoregressive (CAR) priors, and JAGS' random walk.

As in OpenBUGS, an intrinsic prior fixes each area that has no neighbour at 0, and constrains the
others by one sum to zero, however many connected components they form. Its precision has the
rank of the neighbourhood graph: the number of areas less the number of components.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from bridge.arrays import FloatArray, IntArray
from bridge.engines.native.compiler.density import ArgumentError, Coordinates, Density
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library import matrices, multivariate, shapes
from bridge.engines.native.compiler.library.categorical import VectorDensity
from bridge.engines.native.compiler.library.multivariate import HALF_LOG_TWO_PI
from bridge.engines.native.compiler.library.shapes import flatten_values, join_columns

MAX_PROPER_AREAS = 5_000
"""car.proper needs all eigenvalues of its weights, in time cubic in the number of areas."""
_SYMMETRY_TOLERANCE = 1e-3  # That of OpenBUGS, for weights that were typed with few digits.


class Neighbourhood(NamedTuple):
    """Edge k joins the areas `first[k]` < `second[k]`, counted from 0."""

    area_count: int
    first: IntArray
    second: IntArray
    weights: FloatArray


def _read_neighbourhood(
    adj: Tensor, weights: Tensor, num: Tensor, variances: FloatArray | None = None
) -> Neighbourhood:
    """Read GeoBUGS' adjacency lists. With `variances` M, the weights are M^-1/2 C M^1/2."""
    targets = shapes.get_fixed_integers("adj", adj) - 1
    counts, values = (
        shapes.get_fixed_integers("num", num),
        shapes.get_fixed_values("the weights", weights),
    )
    area_count = len(counts)
    if counts.min() < 0 or not counts.sum() == len(targets) == len(values):
        raise ArgumentError(
            f"num must hold counts that sum to the lengths of adj and of the weights, which are "
            f"{len(targets):,} and {len(values):,}"
        )
    sources = np.repeat(np.arange(area_count), counts)
    for k in np.flatnonzero((targets < 0) | (targets >= area_count) | (targets == sources))[:1]:
        raise ArgumentError(
            f"adj[{k + 1}] is {targets[k] + 1}, but a neighbour of area {sources[k] + 1} must be "
            f"another area from 1 to {area_count}"
        )
    if variances is not None:
        values = values * np.sqrt(variances[targets] / variances[sources])
    first, second = np.minimum(sources, targets), np.maximum(sources, targets)
    keys, edges = np.unique(first * area_count + second, return_inverse=True)
    forward, backward = (np.bincount(edges, values * (sources == end)) for end in (first, second))
    first, second = np.divmod(keys, area_count)
    is_asymmetric = abs(forward - backward) > _SYMMETRY_TOLERANCE * np.fmax(abs(forward), 1)
    for k in np.flatnonzero(is_asymmetric)[:1]:
        raise ArgumentError(
            f"adj and the weights must be symmetric, but area {first[k] + 1} gives area "
            f"{second[k] + 1} the weight {forward[k]:g} and gets {backward[k]:g} from it"
        )
    return Neighbourhood(area_count, first, second, (forward + backward) / 2)


class _Merge(NamedTuple):
    """One level of a binary tree of areas. The cluster `left[k]` absorbs `right[k]`."""

    left: IntArray
    right: IntArray
    cosines: FloatArray
    sines: FloatArray


def _merge_areas(neighbourhood: Neighbourhood) -> list[_Merge]:
    """Return the rotations of an orthonormal Haar basis over clusters of neighbours.

    All its vectors but one sum to 0. Each area is in logarithmically many, and they separate the
    spatial scales, so the prior is better conditioned in this basis than area by area.
    """
    area_count, first, second, _ = neighbourhood
    clusters, sizes, merges = np.union1d(first, second), np.ones(area_count), []
    while len(clusters) > 1:
        unmatched, pairs = set(clusters.tolist()), []
        order = np.argsort(sizes[first] + sizes[second], kind="stable")
        for pair in zip(first[order].tolist(), second[order].tolist(), strict=True):
            if pair[0] != pair[1] and unmatched.issuperset(pair):
                unmatched.difference_update(pair)
                pairs.append(pair)
        if 4 * len(pairs) < len(clusters):  # As in a star, or among separate components.
            remaining = sorted(unmatched)
            pairs += zip(remaining[::2], remaining[1::2], strict=False)
        left, right = np.array(pairs).T
        shares = sizes[left] / (sizes[left] + sizes[right])
        merges.append(_Merge(left, right, np.sqrt(shares), np.sqrt(1 - shares)))
        sizes[left] += sizes[right]
        labels = np.arange(area_count)
        labels[right] = left
        first, second = np.unique(labels[np.stack([first, second])], axis=1)
        clusters = np.setdiff1d(clusters, right)
    return merges


class _Intrinsic(Density):
    """A density of the differences between neighbours. The areas are the last axis."""

    def __init__(self, neighbourhood: Neighbourhood, precision: Tensor) -> None:
        from scipy.sparse import coo_array, csgraph

        self.graph, self.neighbourhood, self.precision = precision.graph, neighbourhood, precision
        area_count, first, second, _ = neighbourhood
        edges = coo_array((np.ones(len(first)), (first, second)), (area_count, area_count))
        self.rank = area_count - csgraph.connected_components(edges, directed=False)[0]
        self.merges = _merge_areas(neighbourhood)
        self.event_shape = (*self._read_precision(), area_count)

    def _read_precision(self) -> tuple[int, ...]:
        """Check the precision's shape, and return the shape of one area's value."""
        shapes.check_shape("the precision", self.precision, ())
        return ()

    @abstractmethod
    def _build_terms(self, differences: Tensor) -> Tensor: ...

    def get_support(self) -> tuple[Tensor, Tensor]:
        upper = np.zeros((1, *self.event_shape))
        upper[..., self.neighbourhood.first] = upper[..., self.neighbourhood.second] = math.inf
        return self.graph.convert(-upper), self.graph.convert(upper)

    def build_log_density(self, x: Tensor) -> Tensor:
        _, first, second, _ = self.neighbourhood
        return self._build_terms(x[..., first] - x[..., second])

    def build_constraints(self) -> list[Tensor]:
        return [self.precision >= 0]

    def build_centre(self) -> Tensor:
        return self.graph.convert(np.zeros((1, *self.event_shape)))

    def create_coordinates(self, row_count: int) -> Coordinates:
        shape, counts = (row_count, *self.event_shape), [len(merge.left) for merge in self.merges]
        inputs = self.graph.create_inputs((*shape[:-1], stop := sum(counts)))
        value = self.graph.convert(np.zeros(shape))
        for left, right, cosines, sines in reversed(self.merges):
            level, contrast = value[..., left], inputs[..., stop - len(left) : stop]
            value.ids[..., left] = (level * cosines + contrast * sines).ids
            value.ids[..., right] = (level * sines - contrast * cosines).ids
            stop -= len(left)
        inputs = inputs.rearrange(np.reshape, (row_count, -1))
        return Coordinates(inputs, value, self.build_log_density(value))

    def invert_coordinates(self, value: Tensor) -> Tensor:
        value, contrasts = value.rearrange(np.copy), []
        for left, right, cosines, sines in self.merges:
            contrasts.append((value[..., left] * sines - value[..., right] * cosines).ids)
            value.ids[..., left] = (value[..., left] * cosines + value[..., right] * sines).ids
        return Tensor(self.graph, np.concatenate(contrasts, axis=-1).reshape(len(value), -1))


class IntrinsicNormal(_Intrinsic):
    """car.normal."""

    def _build_terms(self, differences: Tensor) -> Tensor:
        terms = self.precision[:, None] * differences**2 * (-0.5 * self.neighbourhood.weights)
        return join_columns(terms, (self.precision.log() * 0.5 - HALF_LOG_TWO_PI) * self.rank)

    def get_location_scale(self) -> tuple[Tensor, Tensor]:
        """Return one location and scale for a row, which suit its coordinates too."""
        return self.graph.convert([[0.0]]), self.precision[:, None] ** -0.5


class IntrinsicLaplace(_Intrinsic):
    """car.l1, whose precision is an inverse scale."""

    def _build_terms(self, differences: Tensor) -> Tensor:
        terms = self.precision[:, None] * differences.apply(Op.ABS) * -self.neighbourhood.weights
        return join_columns(terms, (self.precision * 0.5).log() * self.rank)

    def get_location_scale(self) -> tuple[Tensor, Tensor]:
        return self.graph.convert([[0.0]]), 1 / self.precision[:, None]


class IntrinsicVector(_Intrinsic):
    """mv.car, which has a row for each variable and a precision matrix between them."""

    def _read_precision(self) -> tuple[int, ...]:
        shape = self.precision.shape[1:2]
        matrix = shapes.read_square_matrix("the precision", self.precision)
        self.precision = matrices.symmetrise(matrix)
        return shape

    def _build_terms(self, differences: Tensor) -> Tensor:
        size = self.precision.shape[1]
        differences = shapes.reshape_values(differences, (size, -1))
        i, j = np.tril_indices(size)
        weights = np.where(i == j, -0.5, -1.0)[:, None] * self.neighbourhood.weights
        terms = self.precision[:, i, j, None] * (differences[:, i] * differences[:, j]) * weights
        log_determinant = matrices.build_log_determinant(self.precision)
        return join_columns(terms, (log_determinant * 0.5 - size * HALF_LOG_TWO_PI) * self.rank)

    def build_constraints(self) -> list[Tensor]:
        return [multivariate.check_definite(self.precision)]


def bind_intrinsic(
    kind: type[_Intrinsic], adj: Tensor, weights: Tensor, num: Tensor, precision: Tensor
) -> Density:
    return kind(_read_neighbourhood(adj, weights, num), precision)


def bind_random_walk(precision: Tensor, times: Tensor) -> Density:
    """Return drw1, whose steps have the variance of their duration over `precision`."""
    durations = np.diff(shapes.get_fixed_values("parameter 2 of drw1", times))
    if not len(durations) or (durations <= 0).any():
        raise ArgumentError("parameter 2 of drw1 must hold at least 2 increasing values")
    steps = np.arange(len(durations))
    return IntrinsicNormal(
        Neighbourhood(len(steps) + 1, steps, steps + 1, 1 / durations), precision
    )


def _read_proper_weights(
    weights: Tensor, adj: Tensor, num: Tensor, variances: Tensor
) -> tuple[Neighbourhood, FloatArray, FloatArray]:
    """Return the symmetrised weights, their increasing eigenvalues and the `variances`."""
    values = shapes.get_fixed_values("M", variances)
    shapes.check_shape("num", num, variances.shape[1:])
    if (values <= 0).any():
        raise ArgumentError("the conditional variances M must be positive")
    if len(values) > MAX_PROPER_AREAS:
        raise ArgumentError(f"car.proper has more than the limit of {MAX_PROPER_AREAS:,} areas")
    neighbourhood = _read_neighbourhood(adj, weights, num, values)
    matrix = np.zeros((len(values), len(values)))
    matrix[neighbourhood.second, neighbourhood.first] = neighbourhood.weights
    return neighbourhood, np.linalg.eigvalsh(matrix), values


def build_dependence_limit(index: int, *args: Tensor) -> Tensor:
    """Return min.bound or max.bound, the reciprocal of the eigenvalue at `index`."""
    return 1 / args[0].graph.convert(_read_proper_weights(*args)[1][[index]])


class ProperAutoregression(VectorDensity):
    """car.proper(mu, C, adj, num, M, tau, gamma), of precision tau M^-1 (I - gamma C)."""

    def __init__(self, mean: Tensor, *args: Tensor) -> None:
        *structure, precision, dependence = args
        self.neighbourhood, self.eigenvalues, self.variances = _read_proper_weights(*structure)
        self.mean = shapes.read_vector("the mean", mean, len(self.variances))
        super().__init__(self.mean)
        shapes.check_shape("tau", precision, ())
        shapes.check_shape("gamma", dependence, ())
        self.precision, self.dependence = precision[:, None], dependence[:, None]

    def build_log_density(self, x: Tensor) -> Tensor:
        _, first, second, weights = self.neighbourhood
        scores = (flatten_values(x) - self.mean) * self.variances**-0.5
        constant = np.log(self.variances).sum() / 2 + self.length * HALF_LOG_TWO_PI
        return join_columns(
            self.precision * scores**2 * -0.5,
            self.precision * (self.dependence * (scores[:, first] * scores[:, second])) * weights,
            (1 - self.dependence * self.eigenvalues).log() * 0.5,
            self.precision.log() * (self.length / 2) - constant,
        )

    def build_constraints(self) -> list[Tensor]:
        return [self.precision >= 0]

    def build_centre(self) -> Tensor:
        return self.mean

    def get_location_scale(self) -> tuple[Tensor, Tensor]:
        return self.mean, self.precision**-0.5 * np.sqrt(self.variances)
