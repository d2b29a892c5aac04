"""The entry point from a function's name and arguments to the nodes of its value."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bridge.bugs.syntax.tree import INVERSE_LINKS
from bridge.engines.native.compiler.density import ArgumentError
from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.library import autoregressive, shapes, univariate
from bridge.engines.native.compiler.library.arrays import ARRAY_FUNCTIONS
from bridge.engines.native.compiler.library.distributions import bind_distribution
from bridge.engines.native.compiler.library.elementwise import ELEMENTWISE_FUNCTIONS
from bridge.formatting import format_list

_NON_ELEMENTWISE_FUNCTIONS = ARRAY_FUNCTIONS | {
    "min.bound": (4, partial(autoregressive.build_dependence_limit, 0)),
    "max.bound": (4, partial(autoregressive.build_dependence_limit, -1)),
}


def apply_function(name: str, args: Sequence[Tensor]) -> Tensor:
    """Return the operator or function `name` of `args`.

    The arguments and the result have the shape (rows, *value_shape), where rows is 1 or the
    statement's row count and no axis of value_shape has the length 1.
    """
    if name in _NON_ELEMENTWISE_FUNCTIONS:
        arity, function = _NON_ELEMENTWISE_FUNCTIONS[name]
        shapes.check_arity(name, args, arity)
        return shapes.drop_unit_axes(function(*args))
    if entry := ELEMENTWISE_FUNCTIONS.get("+" if name == "dsum" else name):
        shapes.check_arity(name, args, entry[0])
        return entry[1](*_align_arguments(name, args))
    shapes.check_arity(name, args, None)
    if distribution_function := univariate.find_distribution_function(name):
        return _apply_to_elements(distribution_function, _align_arguments(name, args))
    if name.startswith("logdensity."):
        x, stem = args[0], name.removeprefix("logdensity.")
        distribution = stem if stem.startswith(("car.", "mv.", "spatial.")) else f"d{stem}"
        density = bind_distribution(x.graph, distribution, args[1:], x.shape[1:])
        return univariate.build_total_log_density(density, x)
    if (link := name.removeprefix("inverse of ")) != name:
        raise ArgumentError(f"there is no link {link}. The links are {format_list(INVERSE_LINKS)}")
    raise ArgumentError(
        f"the native engine does not have the function {name}. Check its spelling, or write out "
        "its formula"
    )


def _align_arguments(name: str, args: Sequence[Tensor]) -> list[Tensor]:
    """Give each scalar as many axes as the other arguments, whose shapes must be equal."""
    first, *others = dict.fromkeys(arg.shape[1:] for arg in args if arg.ids.ndim > 1) or [()]
    if others:
        raise ArgumentError(
            f"{name} cannot combine {shapes.describe_shape(first)} with "
            f"{shapes.describe_shape(others[0])}"
        )
    return [shapes.reshape_values(arg, arg.shape[1:] or (1,) * len(first)) for arg in args]


def _apply_to_elements(function: Callable[..., Tensor], args: list[Tensor]) -> Tensor:
    """Apply a `function` of scalars by making a row of each element."""
    if args[0].ids.ndim == 1:
        return function(*args)
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    result = function(*(arg.rearrange(np.broadcast_to, shape).ravel() for arg in args))
    return result.rearrange(np.reshape, shape)
