"""The scalar distributions, evaluated from the formulas of `bridge.bugs.distributions`."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from bridge.bugs import distributions as table
from bridge.bugs.syntax.parser import expand_formula
from bridge.bugs.syntax.tree import Call, Expression, Number, Variable
from bridge.engines.native.compiler.density import ArgumentError, Density
from bridge.engines.native.compiler.ir.graph import Graph, Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library import arrays, shapes
from bridge.engines.native.compiler.library.elementwise import (
    ELEMENTWISE_FUNCTIONS,
    build_maximum,
    build_minimum,
    select,
)

MAX_SUMMED_VALUES = 100_000
"""The largest support over which a normaliser or a distribution function is summed."""
_MAX_BISECTION_STEPS = 40
_MAX_LOG_QUANTILE = 100
_OPERATIONS = {"masked": Op.MASKED_MULTIPLY, "expm1": Op.EXPM1, "log1p": Op.LOG1P}

_parse_formula = cache(expand_formula)


def sample_log_gamma(shape: Tensor, size: tuple[int, ...]) -> Tensor:
    """Return the logarithms of gamma variates, which do not underflow at a small `shape`."""
    uniform = shape.graph.create_distinct(Op.UNIFORM, size)
    return shape.graph.create_distinct(Op.GAMMA, size, shape + 1).log() + uniform.log() / shape


def _evaluate(graph: Graph, formula: Expression, values: Mapping[str, Tensor], size: int) -> Tensor:
    """Return the nodes of `formula`, in which each random variate has `size` rows."""
    if isinstance(formula, Number):
        return graph.convert([float(formula.text)])
    if isinstance(formula, Variable):
        return values[formula.name]
    name, args = formula.name, [_evaluate(graph, arg, values, size) for arg in formula.args]
    prefix, _, suffix = name.partition(".")
    if name in ELEMENTWISE_FUNCTIONS:
        return ELEMENTWISE_FUNCTIONS[name][1](*args)
    if name in ("max", "min"):
        return (build_maximum if name == "max" else build_minimum)(*args)
    if name in _OPERATIONS:
        return graph.apply(_OPERATIONS[name], *args)
    if prefix == "special":
        return graph.call_special(suffix, *args)
    if name == "random.log.gamma":
        return sample_log_gamma(args[0], (size,))
    if prefix == "random":
        return graph.create_distinct(Op[suffix.upper()], (size,), *args)
    function = find_distribution_function(name)
    assert function
    return function(*args)


def _split_terms(formula: Expression, sign: float = 1.0) -> Iterator[tuple[float, Expression]]:
    """Yield the sign and expression of each term that is outside all brackets."""
    if isinstance(formula, Call) and formula.name in ("+", "-"):
        for position, arg in enumerate(formula.args):
            yield from _split_terms(arg, -sign if position and formula.name == "-" else sign)
    else:
        yield sign, formula


def _split_conditions(formula: Expression) -> list[Expression]:
    if isinstance(formula, Call) and formula.name == "&&":
        return [condition for arg in formula.args for condition in _split_conditions(arg)]
    return [formula]


def find_scalar_distribution(name: str) -> table.Distribution | None:
    name = table.JAGS_ALIASES.get(name, name)
    entry = table.DISTRIBUTIONS.get(name) or table.UNTRANSLATED_DISTRIBUTIONS.get(name)
    return entry if entry and (entry.native.log_density or entry.log_density) else None


def bind_scalar_distribution(graph: Graph, name: str, args: Sequence[Tensor]) -> FormulaDensity:
    entry = find_scalar_distribution(name)
    assert entry
    shapes.check_arity(name, args, entry.arity)
    for position, arg in enumerate(args, 1):
        shapes.check_shape(f"parameter {position} of {name}", arg, ())
    return _SPECIALISATIONS.get(name, FormulaDensity)(graph, entry, args)


def find_distribution_function(name: str) -> Callable[..., Tensor] | None:
    """Return the builder of a function such as dnorm, pnorm, qnorm or logdensity.norm."""
    is_log = name.startswith("logdensity.")
    distribution = "d" + (name.removeprefix("logdensity.") if is_log else name[1:])
    entry = find_scalar_distribution(distribution)
    if not entry or not entry.in_jags or not (is_log or name[0] in "dpq"):
        return None

    def apply_function(*args: Tensor) -> Tensor:
        shapes.check_arity(name, args, entry.arity + 1)
        density = FormulaDensity(args[0].graph, entry, args[1:])
        if name[0] in "pq":
            return (density.build_tail if name[0] == "p" else density.build_quantile)(args[0])
        log_density = build_total_log_density(density, args[0])
        return log_density if is_log else log_density.exp()

    return apply_function


def build_total_log_density(density: Density, x: Tensor) -> Tensor:
    """Return the log density at any `x`, which is -inf outside the support."""
    (lower, upper), graph = density.get_support(), x.graph
    conditions = [
        graph.where(lower.get_constants() == -math.inf, 1, lower <= x),
        graph.where(upper.get_constants() == math.inf, 1, x <= upper),
    ]
    is_inside = arrays.reduce_pairwise(operator.mul, shapes.join_columns(*conditions))
    if (is_inside.get_constants() != 1).any():
        mask = shapes.reshape_values(is_inside, (1,) * len(density.event_shape))
        x = select(mask, x, density.build_centre().apply(Op.DETACH))
    return select(is_inside, density.build_log_density(x).sum(), -math.inf)


class FormulaDensity(Density):
    """An entry of the table of distributions, with the nodes of its parameters."""

    def __init__(self, graph: Graph, entry: table.Distribution, args: Sequence[Tensor]) -> None:
        self.graph, self.entry, self.is_discrete = graph, entry, entry.discrete
        self.parameters = dict(zip("abcd", args, strict=False))
        native = self.formulas = entry.native
        self.cdf = native.cdf or entry.cdf
        self.survival = native.survival or entry.survival or (self.cdf and f"1 - ({self.cdf})")

    def _evaluate(self, formula: str | Expression, size: int = 1, **values: Tensor) -> Tensor:
        parsed = _parse_formula(formula) if isinstance(formula, str) else formula
        return _evaluate(self.graph, parsed, self.parameters | values, size)

    def get_support(self) -> tuple[Tensor, Tensor]:
        limits = self.entry.lower or "-1 / 0", self.entry.upper or "1 / 0"
        return self._evaluate(limits[0]), self._evaluate(limits[1])

    def _build_terms(self, x: Tensor) -> list[Tensor]:
        formula = _parse_formula(self.formulas.log_density or self.entry.log_density or "")
        return [self._evaluate(term, x=x) * sign for sign, term in _split_terms(formula)]

    def build_log_density(self, x: Tensor) -> Tensor:
        terms = self._build_terms(x)
        if not self.formulas.is_normalised:
            terms.append(-arrays.build_log_sum_exp(self._enumerate_support[1]))
        return shapes.broadcast_rows(stacked := self.graph.stack(terms), max(len(x), len(stacked)))

    @cached_property
    def _enumerate_support(self) -> tuple[Tensor, Tensor]:
        """Return the values of a finite support and their log densities, shape (rows, count)."""
        lower, upper = self.get_support()
        width = (upper - lower).get_field("upper").max()
        if not width < MAX_SUMMED_VALUES:
            raise ArgumentError(
                "this distribution is summed over its support, which the data or the priors "
                f"must limit to {MAX_SUMMED_VALUES:,} values"
            )
        values = lower + np.arange(max(width, 0) + 1)[:, None]
        is_inside = values <= upper
        terms = self.graph.stack(self._build_terms(select(is_inside, values, lower)))
        log_densities = select(is_inside, terms.sum(), -math.inf)
        return values.rearrange(np.transpose), log_densities.rearrange(np.transpose)

    def build_constraints(self) -> list[Tensor]:
        conditions = _split_conditions(_parse_formula(self.formulas.domain))
        return [self._evaluate(condition) for condition in conditions]

    def build_centre(self) -> Tensor:
        return self._evaluate(self.entry.centre or "0")

    def get_location_scale(self) -> tuple[Tensor, Tensor] | None:
        scale = self.formulas.scale
        return (self.parameters["a"], self._evaluate(scale)) if scale else None

    def _build_inner_tail(self, x: Tensor, is_upper: bool) -> Tensor:
        if formula := self.survival if is_upper else self.cdf:
            return self._evaluate(formula, x=x)
        values, log_densities = self._enumerate_support
        masses = (log_densities - arrays.build_log_sum_exp(log_densities)[:, None]).exp()
        return ((values > x[:, None] if is_upper else values <= x[:, None]) * masses).sum()

    def build_tail(self, x: Tensor, is_upper: bool = False, is_log: bool = False) -> Tensor:
        """Return P(X <= `x`), or P(X > `x`) if `is_upper`, or its logarithm if `is_log`."""
        (lower, upper), constants = self.get_support(), x.get_constants()
        if self.is_discrete:
            x = x.apply(Op.FLOOR)
        is_below, is_above = map(self.graph.convert, (constants == -np.inf, constants == np.inf))
        if self.entry.lower:
            is_below = x < lower if self.is_discrete else x <= lower
        if self.entry.upper:
            is_above = x >= upper
        # The unselected formula must be finite too, or its derivative would be NaN.
        centre = (lower if self.is_discrete else self.build_centre()).apply(Op.DETACH)
        tail = self._build_inner_tail(select(is_below + is_above, centre, x), is_upper)
        zero, one = (-math.inf, 0.0) if is_log else (0.0, 1.0)
        below, above = (one, zero) if is_upper else (zero, one)
        return select(is_below, below, select(is_above, above, tail.log() if is_log else tail))

    def build_quantile(self, probability: Tensor, is_upper: bool = False) -> Tensor:
        """Return the inverse of `build_tail`."""
        if self.is_discrete:
            return self._bisect_integers(probability, is_upper)
        if not self.formulas.quantile:
            return self._bisect_reals(probability, is_upper)
        if is_upper and self.formulas.upper_quantile:
            return self._evaluate(self.formulas.upper_quantile, x=probability)
        return self._evaluate(
            self.formulas.quantile, x=1 - probability if is_upper else probability
        )

    def _bisect_reals(self, probability: Tensor, is_upper: bool) -> Tensor:
        """Bisect a finite support, or the logarithm of the distance from a lower limit."""
        (lower, upper), fraction = self.get_support(), self.graph.convert([0.5])

        def compute_point() -> Tensor:
            if self.entry.upper:
                return lower + (upper - lower) * fraction
            return lower + ((fraction - 0.5) * (2 * _MAX_LOG_QUANTILE)).exp()

        for step in range(2, _MAX_BISECTION_STEPS + 2):
            tail = self._build_inner_tail(compute_point(), is_upper)
            is_low = tail > probability if is_upper else tail < probability
            fraction = fraction + (is_low - 0.5) * 2.0 ** (1 - step)
        return compute_point()

    def _bisect_integers(self, probability: Tensor, is_upper: bool) -> Tensor:
        lower, upper = self.get_support()
        width = np.clip((upper - lower).get_field("upper").max(), 1, 2**_MAX_BISECTION_STEPS - 1)
        quantile = lower
        for exponent in reversed(range(int(width).bit_length())):
            tail = self.build_tail(quantile + (2**exponent - 1), is_upper)
            # The margin is that of R, so that rounding does not move the quantile of a tail.
            is_low = tail > probability if is_upper else tail < probability * (1 - 2**-46)
            quantile = quantile + is_low * 2**exponent
        return select(probability <= 0 if is_upper else probability >= 1, upper, quantile)

    def _exclude_lower(self, lower: Tensor) -> Tensor:
        """Return the x at which P(X <= x) is P(X < `lower`)."""
        return -(-lower).apply(Op.FLOOR) - 1 if self.is_discrete else lower

    def build_log_probability(self, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        if not (self.cdf or self.is_discrete):
            return None
        if lower is None:
            return (
                self.graph.convert([0.0]) if upper is None else self.build_tail(upper, is_log=True)
            )
        lower = self._exclude_lower(lower)
        from_lower = self.build_tail(lower, is_upper=True, is_log=True)
        if upper is None:
            return from_lower
        to_upper = self.build_tail(upper, is_log=True)
        # Subtracting within the smaller tail avoids cancellation.
        is_upper = from_lower < to_upper
        outer = select(is_upper, from_lower, to_upper)
        excluded = self.build_tail(upper, True, True), self.build_tail(lower, False, True)
        difference = outer + (-(select(is_upper, *excluded) - outer).apply(Op.EXPM1)).log()
        difference = self.graph.where(from_lower.get_constants() == 0, to_upper, difference)
        return self.graph.where(to_upper.get_constants() == 0, from_lower, difference)

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        if lower is None and upper is None and self.formulas.sampler:
            return self._evaluate(self.formulas.sampler, row_count)
        if not (self.cdf or self.is_discrete):
            return None
        uniform = self.graph.create_distinct(Op.UNIFORM, (row_count,))
        start = self.graph.convert([-math.inf]) if lower is None else self._exclude_lower(lower)
        stop = self.graph.convert([math.inf]) if upper is None else upper

        def invert_tail(is_upper: bool) -> Tensor:
            first, last = (self.build_tail(end, is_upper) for end in (start, stop))
            return self.build_quantile(first + uniform * (last - first), is_upper)

        if lower is None or upper is None:
            variate = invert_tail(lower is not None)
        else:
            variate = select(self.build_tail(start) > 0.5, invert_tail(True), invert_tail(False))
        if lower is not None:
            variate = build_maximum(start + float(self.is_discrete), variate)
        if upper is not None:
            variate = build_minimum(stop.apply(Op.FLOOR) if self.is_discrete else stop, variate)
        return variate


class _Normal(FormulaDensity):
    """Samples an interval by rejection, which is exact where the tail probability underflows."""

    def sample(self, row_count: int, lower: Tensor | None, upper: Tensor | None) -> Tensor | None:
        if lower is None and upper is None:
            return super().sample(row_count, lower, upper)
        mean, root = self.parameters["a"], self.parameters["b"] ** 0.5
        limits = [
            default if end is None else (end - mean) * root
            for end, default in ((lower, -math.inf), (upper, math.inf))
        ]
        return mean + self.graph.create_distinct(Op.TRUNCATED_NORMAL, (row_count,), *limits) / root


class _Flat(FormulaDensity):
    def build_log_probability(self, lower: Tensor | None, upper: Tensor | None) -> Tensor:
        return self.graph.convert([0.0])


_SPECIALISATIONS: dict[str, type[FormulaDensity]] = {"dnorm": _Normal, "dflat": _Flat}
