"""The multivariate normal and t distributions, and the Wishart distribution of their precision."""

import math

import numpy as np

from bridge.bugs.distributions import MAX_SHAPE
from bridge.engines.native.compiler.density import Coordinates, Density
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library import matrices, shapes
from bridge.engines.native.compiler.library.categorical import VectorDensity
from bridge.engines.native.compiler.library.shapes import flatten_values, join_columns

HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def check_definite(matrix: Tensor) -> Tensor:
    """Return 0 where `matrix` is constant and indefinite. Elsewhere its logdet is NaN if so."""
    log_determinant = matrices.build_log_determinant(matrix)
    is_constant = log_determinant.get_field("op") == Op.CONSTANT
    return matrix.graph.convert(~is_constant | np.isfinite(log_determinant.get_constants()))


def build_quadratic_terms(matrix: Tensor, x: Tensor) -> Tensor:
    """Return the additive terms of x' `matrix` x."""
    size = x.shape[1]
    i, j = np.nonzero(np.tril(matrices.find_nonzero_entries(matrix)))
    weights = matrix[:, i, j] * np.where(i == j, 1.0, 2.0)
    if len(i) <= max(matrices.MAX_SCALARISED_SIZE * size, size**2 // 4):
        return weights * (x[:, i] * x[:, j])
    products = weights * x[:, j]
    groups = (np.arange(len(products))[:, None] * size + i).ravel()
    sums = x.graph.sum_groups(products.ravel(), groups, len(products) * size)
    return x * sums.rearrange(np.reshape, (-1, size))


class MultivariateNormal(VectorDensity):
    """dmnorm, by its mean and precision matrix."""

    def __init__(self, mean: Tensor, precision: Tensor) -> None:
        self.mean = shapes.read_vector("the mean", mean)
        super().__init__(self.mean)
        matrix = shapes.read_square_matrix("the matrix parameter", precision, self.length)
        self.matrix = matrices.symmetrise(matrix)

    def build_log_density(self, x: Tensor) -> Tensor:
        terms = build_quadratic_terms(self.matrix, flatten_values(x) - self.mean)
        log_determinant = matrices.build_log_determinant(self.matrix)
        constant = self.graph.convert([-self.length * HALF_LOG_TWO_PI])
        return join_columns(terms * -0.5, log_determinant * 0.5, constant)

    def build_constraints(self) -> list[Tensor]:
        return [check_definite(self.matrix)]

    def build_centre(self) -> Tensor:
        return shapes.drop_unit_axes(self.mean)

    def _sample_deviations(self, row_count: int) -> Tensor:
        factor, diagonal = matrices.factorise(self.matrix)
        noise = self.graph.create_distinct(Op.NORMAL, (row_count, self.length)) / diagonal**0.5
        return matrices.solve_triangular(factor, noise[:, :, None], is_transposed=True)[:, :, 0]

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        if lower is not None or upper is not None:
            return None
        return shapes.drop_unit_axes(self.mean + self._sample_deviations(row_count))

    def get_location_scale(self) -> tuple[Tensor, Tensor]:
        scale = matrices.get_diagonal(self.matrix) ** -0.5
        return self.build_centre(), shapes.drop_unit_axes(scale)


class CovarianceNormal(MultivariateNormal):
    """The normal distribution whose covariance is the matrix over the scalar `precision`."""

    def __init__(self, mean: Tensor, matrix: Tensor, precision: Tensor | None = None) -> None:
        super().__init__(mean, matrix)
        self.precision = self.graph.convert([1.0]) if precision is None else precision
        shapes.check_shape("the precision", self.precision, ())

    def build_log_density(self, x: Tensor) -> Tensor:
        inverse = matrices.symmetrise(matrices.build_inverse(self.matrix))
        terms = build_quadratic_terms(inverse, flatten_values(x) - self.mean)
        return join_columns(
            terms * self.precision[:, None] * -0.5,
            matrices.build_log_determinant(self.matrix) * -0.5,
            (self.precision.log() * 0.5 - HALF_LOG_TWO_PI) * self.length,
        )

    def build_constraints(self) -> list[Tensor]:
        return [*super().build_constraints(), self.precision >= 0]

    def _sample_deviations(self, row_count: int) -> Tensor:
        factor, diagonal = matrices.factorise(self.matrix)
        noise = self.graph.create_distinct(Op.NORMAL, (row_count, self.length))
        return (factor * (noise * (diagonal / self.precision[:, None]) ** 0.5)[:, None, :]).sum()

    def get_location_scale(self) -> tuple[Tensor, Tensor]:
        scale = (matrices.get_diagonal(self.matrix) / self.precision[:, None]) ** 0.5
        return self.build_centre(), shapes.drop_unit_axes(scale)


class MultivariateT(MultivariateNormal):
    """dmt, by its location, precision matrix and degrees of freedom."""

    def __init__(self, mean: Tensor, precision: Tensor, degrees: Tensor) -> None:
        super().__init__(mean, precision)
        shapes.check_shape("parameter 3 of dmt", degrees, ())
        self.degrees = degrees

    def build_log_density(self, x: Tensor) -> Tensor:
        distance = build_quadratic_terms(self.matrix, flatten_values(x) - self.mean).sum()
        half, exponent = (
            self.degrees.clip(-math.inf, MAX_SHAPE) * 0.5,
            (self.degrees + self.length) * 0.5,
        )
        normaliser = (half + self.length / 2).apply(Op.LGAMMA) - half.apply(Op.LGAMMA)
        return join_columns(
            -exponent * (distance / self.degrees).apply(Op.LOG1P),
            matrices.build_log_determinant(self.matrix) * 0.5,
            normaliser - (half.log() * 0.5 + HALF_LOG_TWO_PI) * self.length,
        )

    def build_constraints(self) -> list[Tensor]:
        return [*super().build_constraints(), self.degrees >= 0]

    def _sample_deviations(self, row_count: int) -> Tensor:
        half = self.degrees * 0.5
        scale = (half / self.graph.create_distinct(Op.GAMMA, (row_count,), half)) ** 0.5
        return super()._sample_deviations(row_count) * scale[:, None]


class Wishart(Density):
    """dwish, with the mean `degrees` * inverse(`rate`)."""

    def __init__(self, rate: Tensor, degrees: Tensor) -> None:
        self.rate = matrices.symmetrise(shapes.read_square_matrix("parameter 1 of dwish", rate))
        shapes.check_shape("parameter 2 of dwish", degrees, ())
        self.graph, self.degrees, self.size = rate.graph, degrees, self.rate.shape[1]
        self.event_shape = rate.shape[1:]

    def get_support(self) -> tuple[Tensor, Tensor]:
        lower = np.where(np.eye(self.size), 0, -math.inf).reshape(1, *self.event_shape)
        return self.graph.convert(lower), self.graph.convert(np.full_like(lower, math.inf))

    def _build_terms(self, x: Tensor, log_determinant_terms: Tensor) -> Tensor:
        size, half = self.size, self.degrees[:, None] * 0.5
        i, j = np.tril_indices(size)
        constant = half * (size * math.log(2)) + size * (size - 1) / 4 * math.log(math.pi)
        return join_columns(
            (half - (size + 1) / 2) * log_determinant_terms,
            self.rate[:, i, j] * x[:, i, j] * np.where(i == j, -0.5, -1.0),
            half * matrices.build_log_determinant(self.rate)[:, None],
            -(half - np.arange(size) / 2).apply(Op.LGAMMA),
            -constant,
        )

    def build_log_density(self, x: Tensor) -> Tensor:
        x = matrices.symmetrise(shapes.reshape_values(x, (self.size, self.size)))
        return self._build_terms(x, matrices.build_log_determinant(x)[:, None])

    def build_constraints(self) -> list[Tensor]:
        return [check_definite(self.rate), self.degrees >= self.size - 1]

    def build_centre(self) -> Tensor:
        mean = matrices.symmetrise(matrices.build_inverse(self.rate)) * self.degrees[:, None, None]
        return shapes.drop_unit_axes(mean)

    def _fill_triangle(self, diagonal: Tensor, entries: Tensor) -> Tensor:
        """Return the lower-triangular matrices that have `entries` below their `diagonal`."""
        matrix = self.graph.where(np.eye(self.size, dtype=bool), diagonal[:, None, :], 0)
        matrix = shapes.broadcast_rows(matrix, len(entries)).rearrange(np.copy)
        matrix.ids[:, *np.tril_indices(self.size, -1)] = entries.ids
        return matrix

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        """Return variates by Bartlett's decomposition."""
        if lower is not None or upper is not None:
            return None
        graph, size = self.graph, self.size
        shape = (self.degrees[:, None] - np.arange(size)) * 0.5
        roots = (2 * graph.create_distinct(Op.GAMMA, (row_count, size), shape)) ** 0.5
        noise = graph.create_distinct(Op.NORMAL, (row_count, size * (size - 1) // 2))
        factor, diagonal = matrices.factorise(self.rate)
        scaled = self._fill_triangle(roots, noise) / diagonal[:, :, None] ** 0.5
        root = matrices.solve_triangular(factor, scaled, is_transposed=True)
        variate = matrices.compose_symmetric(root, graph.convert(np.ones((1, size))))
        return shapes.drop_unit_axes(variate)

    def create_coordinates(self, row_count: int) -> Coordinates:
        """Return d and the lower triangle of L, where the value is L diag(d) L'."""
        graph, size = self.graph, self.size
        lower = np.where(np.arange(size * (size + 1) // 2) < size, 0, -math.inf)
        inputs = graph.create_inputs((row_count, len(lower)), lower)
        factor = self._fill_triangle(graph.convert(np.ones((1, size))), inputs[:, size:])
        value, logs = matrices.compose_symmetric(factor, inputs[:, :size]), inputs[:, :size].log()
        terms = join_columns(self._build_terms(value, logs), logs * np.arange(size)[::-1])
        identity = matrices.build_log_determinant(value), logs.sum()
        return Coordinates(inputs, shapes.drop_unit_axes(value), terms, (identity,))

    def invert_coordinates(self, value: Tensor) -> Tensor:
        matrix = shapes.reshape_values(value, (self.size, self.size))
        factor, diagonal = matrices.factorise(matrix)
        return join_columns(diagonal, factor[:, *np.tril_indices(self.size, -1)])


class ScaledWishart(Wishart):
    """dscaled.wishart, under which each standard deviation is half-t (Huang and Wand, 2013)."""

    def __init__(self, scales: Tensor, degrees: Tensor) -> None:
        self.scales = shapes.read_vector("parameter 1 of dscaled.wishart", scales)
        shapes.check_shape("parameter 2 of dscaled.wishart", degrees, ())
        diagonal, size = degrees[:, None] * self.scales**2, self.scales.shape[1]
        rate = diagonal.graph.where(np.eye(size, dtype=bool), diagonal[:, :, None], 0)
        super().__init__(shapes.drop_unit_axes(rate), degrees + (size - 1))

    def _build_terms(self, x: Tensor, log_determinant_terms: Tensor) -> Tensor:
        size, half = self.size, self.degrees[:, None] * 0.5
        rates = matrices.get_diagonal(self.rate)
        constant = (half + 0.5).apply(Op.LGAMMA) - (size + 1) / 4 * math.log(math.pi)
        return join_columns(
            (half - (size + 1) / 2) * log_determinant_terms,
            -(half + 0.5) * (rates * matrices.get_diagonal(x)).apply(Op.LOG1P),
            half * rates.log() - (half - np.arange(size) / 2).apply(Op.LGAMMA) + constant,
        )

    def build_constraints(self) -> list[Tensor]:
        return [self.scales >= 0, self.degrees >= self.size - 1]

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        noise = self.graph.create_distinct(Op.NORMAL, (row_count, self.size))
        rate = shapes.drop_unit_axes(self.rate * noise[:, :, None] ** 2)
        return Wishart(rate, self.degrees).sample(row_count, lower, upper)
