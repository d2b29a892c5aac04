"""The distributions on categories, their counts and their probabilities."""

import math
import operator

import numpy as np

from bridge.engines.native.compiler.density import Coordinates, Density
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library import arrays, matrices, shapes
from bridge.engines.native.compiler.library.elementwise import (
    build_log_factorial,
    build_maximum,
    build_minimum,
    select,
)
from bridge.engines.native.compiler.library.shapes import flatten_values, join_columns
from bridge.engines.native.compiler.library.univariate import sample_log_gamma


def _sum_weights(weights: Tensor) -> Tensor:
    """Return the normaliser. A Dirichlet vector's is the node that its identity replaces by 1.

    Weights that an unknown subscript selects, as in ``P[z, ]``, are summed before the selection.
    """
    graph, totals = weights.graph, weights.sum()
    rows = np.flatnonzero((weights.get_field("op") == Op.LOOKUP).all(axis=1))
    tables, indices = (shapes.get_operands(weights[rows], name) for name in "ab")
    sizes = tables.get_field("value")
    is_selected = (tables.get_field("op") == Op.TABLE) & (indices.ids == indices.ids[:, :1])
    is_selected = (is_selected & (sizes == sizes[:1, :1])).all(axis=1)
    if is_selected.any():
        distinct, positions = np.unique(tables.ids[is_selected], axis=0, return_inverse=True)
        choices = np.arange(sizes[0, 0])[:, None]
        candidates = Tensor(graph, distinct)[:, None, :].apply(Op.LOOKUP, choices)
        sums = graph.reduce(Op.TABLE, candidates.sum())[positions]
        totals.ids[rows[is_selected]] = sums.apply(Op.LOOKUP, indices[is_selected, 0]).ids
    return totals


def _sum_suffixes(x: Tensor) -> Tensor:
    return arrays.accumulate(operator.add, x[:, ::-1])[:, ::-1]


class Categorical(Density):
    """dcat, whose `weights` need not sum to 1."""

    is_discrete = True

    def __init__(self, weights: Tensor) -> None:
        self.graph, self.weights = weights.graph, flatten_values(weights)
        self.category_count = self.weights.shape[1]

    def get_support(self) -> tuple[Tensor, Tensor]:
        return self.graph.convert([1.0]), self.graph.convert([self.category_count])

    def build_log_density(self, x: Tensor) -> Tensor:
        log_weight = arrays.look_up(self.weights, x - 1).log()
        return self.graph.stack([log_weight, -_sum_weights(self.weights).log()])

    def build_constraints(self) -> list[Tensor]:
        return [self.weights >= 0]

    def _invert_cdf(self, fraction: Tensor | float, weights: Tensor) -> Tensor:
        cumulative = arrays.accumulate(operator.add, weights)
        return arrays.count_at_most(cumulative[:, :-1], cumulative[:, -1] * fraction) + 1

    def build_centre(self) -> Tensor:
        return self._invert_cdf(0.5, self.weights)

    def _mask_weights(self, lower: Tensor | None, upper: Tensor | None) -> Tensor:
        weights, categories = self.weights, np.arange(self.category_count) + 1.0
        if lower is not None:
            weights = weights * (lower[:, None] <= categories)
        return weights if upper is None else weights * (upper[:, None] >= categories)

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor:
        uniform = self.graph.create_distinct(Op.UNIFORM, (row_count,))
        return self._invert_cdf(uniform, self._mask_weights(lower, upper))

    def build_log_probability(self, lower: Tensor | None, upper: Tensor | None) -> Tensor:
        return self._mask_weights(lower, upper).sum().log() - _sum_weights(self.weights).log()


class Ordered(Categorical):
    """dordered.logit and dordered.probit: P(X <= k) is `link` of `cutpoints[k]` - `mean`."""

    def __init__(self, link: Op, mean: Tensor, cutpoints: Tensor) -> None:
        shapes.check_shape("the mean", mean, ())
        self.cutpoints = shapes.read_vector("the cutpoints", cutpoints)
        scores = self.cutpoints - mean[:, None]
        # The difference of the smaller tails has no cancellation.
        signs = 1 - 2 * (scores[:, :-1] > 0)
        inner = signs * ((signs * scores[:, 1:]).apply(link) - (signs * scores[:, :-1]).apply(link))
        super().__init__(
            join_columns(scores[:, 0].apply(link), inner, (-scores[:, -1]).apply(link))
        )

    def build_log_density(self, x: Tensor) -> Tensor:
        return arrays.look_up(self.weights, x - 1).log()[:, None]

    def build_constraints(self) -> list[Tensor]:
        return [self.cutpoints[:, :-1] <= self.cutpoints[:, 1:]]


def bind_transition(state: Tensor, time: Tensor, intensities: Tensor) -> Categorical:
    """Return dmstate, the state of a Markov chain `time` after it was in `state`."""
    shapes.check_shape("parameter 1 of dmstate", state, ())
    shapes.check_shape("parameter 2 of dmstate", time, ())
    matrix = shapes.read_square_matrix("parameter 3 of dmstate", intensities) * time[:, None, None]
    is_current = state[:, None, None].apply(Op.EQUAL, np.arange(matrix.shape[1])[:, None] + 1)
    return Categorical((is_current * matrices.build_exponential(matrix)).sum(axis=1))


class NormalMixture(Density):
    """dnormmix, by the `means`, `precisions` and `weights` of its components."""

    def __init__(self, means: Tensor, precisions: Tensor, weights: Tensor) -> None:
        self.graph, self.means = means.graph, shapes.read_vector("parameter 1 of dnormmix", means)
        length = self.means.shape[1]
        self.precisions = shapes.read_vector("parameter 2 of dnormmix", precisions, length)
        self.labels = Categorical(shapes.read_vector("parameter 3 of dnormmix", weights, length))

    def get_support(self) -> tuple[Tensor, Tensor]:
        return self.graph.convert([-math.inf]), self.graph.convert([math.inf])

    def build_log_density(self, x: Tensor) -> Tensor:
        weights = self.labels.weights
        log_scales = weights.log() + 0.5 * (self.precisions * (0.5 / math.pi)).log()
        logs = log_scales - 0.5 * self.precisions * (x[:, None] - self.means) ** 2
        return join_columns(arrays.build_log_sum_exp(logs), -_sum_weights(weights).log())

    def build_constraints(self) -> list[Tensor]:
        return [self.precisions >= 0, *self.labels.build_constraints()]

    def build_centre(self) -> Tensor:
        return arrays.look_up(self.means, self.labels.build_centre() - 1)

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        if lower is not None or upper is not None:
            return None
        index = self.labels.sample(row_count, None, None) - 1
        mean, precision = (arrays.look_up(x, index) for x in (self.means, self.precisions))
        return mean + self.graph.create_distinct(Op.NORMAL, (row_count,)) / precision**0.5


class VectorDensity(Density):
    """A distribution of vectors, of which one of length 1 has the shape of a scalar."""

    def __init__(self, parameter: Tensor) -> None:
        self.graph, self.length = parameter.graph, parameter.shape[1]
        self.event_shape = (self.length,) * (self.length != 1)

    def _fill_event(self, value: float) -> Tensor:
        return self.graph.convert(np.full((1, *self.event_shape), value))

    def get_support(self) -> tuple[Tensor, Tensor]:
        return self._fill_event(-math.inf), self._fill_event(math.inf)


class Multinomial(VectorDensity):
    """dmulti, whose `weights` need not sum to 1."""

    is_discrete = True

    def __init__(self, weights: Tensor, size: Tensor) -> None:
        self.weights, self.size = shapes.read_vector("parameter 1 of dmulti", weights), size
        shapes.check_shape("parameter 2 of dmulti", size, ())
        super().__init__(self.weights)

    def get_support(self) -> tuple[Tensor, Tensor]:
        upper = self.size[:, None].rearrange(np.repeat, self.length, 1)
        return self._fill_event(0), shapes.drop_unit_axes(upper)

    def _build_terms(self, x: Tensor) -> Tensor:
        normaliser = self.size.apply(Op.MASKED_MULTIPLY, _sum_weights(self.weights).log())
        kernel = x.apply(Op.MASKED_MULTIPLY, self.weights.log())
        coefficient = build_log_factorial(self.size)
        return join_columns(kernel, -build_log_factorial(x), coefficient, -normaliser)

    def build_log_density(self, x: Tensor) -> Tensor:
        x = flatten_values(x)
        has_size = (x.sum() - self.size).apply(Op.ABS) <= 1e-6
        return join_columns(self._build_terms(x), has_size.log())

    def build_constraints(self) -> list[Tensor]:
        return [self.weights >= 0, self.size >= 0]

    def build_centre(self) -> Tensor:
        cumulative = arrays.accumulate(operator.add, self.weights)
        totals = (cumulative / cumulative[:, -1:] * self.size[:, None] + 0.5).apply(Op.FLOOR)
        return shapes.drop_unit_axes(join_columns(totals[:, 0], totals[:, 1:] - totals[:, :-1]))

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        if lower is not None or upper is not None:
            return None
        shares = select(self.weights > 0, self.weights / _sum_suffixes(self.weights), 0)
        remainder, counts = shapes.broadcast_rows(self.size, row_count), []
        for index in range(self.length - 1):
            share = build_minimum(shares[:, index], 1)
            counts.append(self.graph.create_distinct(Op.BINOMIAL, (row_count,), share, remainder))
            remainder = remainder - counts[-1]
        return shapes.drop_unit_axes(join_columns(*counts, remainder))

    def _order_categories(self, row_count: int) -> np.ndarray:
        """Return each row's categories, ending with one whose weight is large or unknown."""
        order = self.weights.get_constants().argsort(kind="stable")
        return np.broadcast_to(order, (row_count, self.length))

    def create_coordinates(self, row_count: int) -> Coordinates:
        """Return all counts but one, which is the remainder."""
        upper = self.size.get_field("upper")[:, None]
        inputs = self.graph.create_inputs((row_count, self.length - 1), 0, upper, True)
        remainder = self.size - inputs.sum()
        positions = self._order_categories(row_count).argsort()
        value = join_columns(inputs, build_maximum(remainder, 0))
        value = value.rearrange(np.take_along_axis, positions, 1)
        terms = join_columns(self._build_terms(value), (remainder >= 0).log())
        return Coordinates(inputs, shapes.drop_unit_axes(value), terms)

    def invert_coordinates(self, value: Tensor) -> Tensor:
        order = self._order_categories(max(len(value), len(self.weights)))
        return flatten_values(value).rearrange(np.take_along_axis, order[:, :-1], 1)


class Dirichlet(VectorDensity):
    """ddirch. An element whose concentration is the constant 0 is always 0."""

    def __init__(self, concentrations: Tensor) -> None:
        self.concentrations = shapes.read_vector("the parameter of ddirch", concentrations)
        super().__init__(self.concentrations)
        self.is_zero = self.concentrations.get_constants() == 0
        # Stick-breaking takes the other elements first, and the last of them is the remainder.
        self.order = self.is_zero.argsort(kind="stable")
        self.free_counts = (~self.is_zero).sum(axis=1, keepdims=True) - 1
        self.is_free = np.arange(self.free_counts.max()) < self.free_counts

    def get_support(self) -> tuple[Tensor, Tensor]:
        return self._fill_event(0), shapes.drop_unit_axes(self.graph.convert(~self.is_zero))

    def build_log_density(self, x: Tensor) -> Tensor:
        alpha = self.graph.where(self.is_zero, 1, self.concentrations)
        normaliser = self.concentrations.sum().apply(Op.LGAMMA)
        kernel = (alpha - 1) * flatten_values(x).log()
        return join_columns(kernel, -alpha.apply(Op.LGAMMA), normaliser)

    def build_constraints(self) -> list[Tensor]:
        return [self.concentrations >= 0, self.graph.convert(self.free_counts >= 0)]

    def build_centre(self) -> Tensor:
        return shapes.drop_unit_axes(self.concentrations / self.concentrations.sum()[:, None])

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        if lower is not None or upper is not None:
            return None
        logs = sample_log_gamma(self.concentrations, (row_count, self.length))
        logs = self.graph.where(self.is_zero, -math.inf, logs)
        return shapes.drop_unit_axes((logs - arrays.build_log_sum_exp(logs)[:, None]).exp())

    def _split_sticks(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the element of `x` at each break, and the sum of those after it."""
        x, count = x.rearrange(np.take_along_axis, self.order, 1), self.is_free.shape[1]
        parts = x[:, :count], _sum_suffixes(x)[:, 1 : count + 1]
        return self.graph.where(self.is_free, parts[0], 1), self.graph.where(
            self.is_free, parts[1], 1
        )

    def create_coordinates(self, row_count: int) -> Coordinates:
        """Return the independent beta fractions of stick-breaking. An unused one is uniform."""
        graph, count = self.graph, self.is_free.shape[1]
        inputs = graph.create_inputs((row_count, count), 0, 1)
        a, b = self._split_sticks(self.concentrations)
        normaliser = (a + b).apply(Op.LGAMMA) - a.apply(Op.LGAMMA) - b.apply(Op.LGAMMA)
        terms = join_columns((a - 1) * inputs.log(), (b - 1) * (1 - inputs).log(), normaliser)
        padding = graph.convert(np.ones((1, self.length - count)))
        fractions = join_columns(graph.where(self.is_free, inputs, 1), padding)
        complements = join_columns(padding[:, 0], 1 - fractions[:, :-1])
        value = fractions * arrays.accumulate(operator.mul, complements)
        value = value.rearrange(np.take_along_axis, self.order.argsort(), 1)
        identity = _sum_weights(value), graph.convert(np.ones(row_count))
        return Coordinates(inputs, shapes.drop_unit_axes(value), terms, (identity,))

    def invert_coordinates(self, value: Tensor) -> Tensor:
        element, remainder = self._split_sticks(flatten_values(value))
        return element / (element + remainder)
