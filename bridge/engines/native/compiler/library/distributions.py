"""The entry point from a distribution's name and parameters to its `Density`."""

from collections.abc import Callable, Sequence
from functools import partial

from bridge.bugs.distributions import JAGS_ALIASES
from bridge.engines.native.compiler.density import ArgumentError, Density
from bridge.engines.native.compiler.ir.graph import Graph, Tensor
from bridge.engines.native.compiler.ir.operations import Op
from bridge.engines.native.compiler.library import (
    arrays,
    autoregressive,
    categorical,
    kriging,
    multivariate,
    shapes,
    univariate,
)
from bridge.engines.native.compiler.library.observable import PointMass

_CONSTRUCTORS: dict[str, tuple[int, Callable[..., Density]]] = {
    "dcat": (1, categorical.Categorical),
    "dordered.logit": (2, partial(categorical.Ordered, Op.ILOGIT)),
    "dordered.probit": (2, partial(categorical.Ordered, Op.PHI)),
    "dmstate": (3, categorical.bind_transition),
    "dnormmix": (3, categorical.NormalMixture),
    "dmulti": (2, categorical.Multinomial),
    "ddirch": (1, categorical.Dirichlet),
    "dmnorm": (2, multivariate.MultivariateNormal),
    "dmnorm.vcov": (2, multivariate.CovarianceNormal),
    "dmt": (3, multivariate.MultivariateT),
    "dwish": (2, multivariate.Wishart),
    "dscaled.wishart": (2, multivariate.ScaledWishart),
    "dinterval": (2, lambda *args: PointMass(arrays.build_interval_index(*args))),
    "dround": (2, lambda *args: PointMass(arrays.build_rounded(*args), 1e-12)),
    "drw1": (2, autoregressive.bind_random_walk),
    "car.normal": (4, partial(autoregressive.bind_intrinsic, autoregressive.IntrinsicNormal)),
    "car.l1": (4, partial(autoregressive.bind_intrinsic, autoregressive.IntrinsicLaplace)),
    "mv.car": (4, partial(autoregressive.bind_intrinsic, autoregressive.IntrinsicVector)),
    "car.proper": (7, autoregressive.ProperAutoregression),
    "spatial.exp": (6, kriging.bind_field),
    "spatial.disc": (5, kriging.bind_field),
    # spatial.pred and spatial.unipred, followed by the parameters of the field that they extend.
    "spatial.exp.pred": (10, kriging.bind_prediction),
    "spatial.disc.pred": (9, kriging.bind_prediction),
}


def bind_distribution(
    graph: Graph, name: str, args: Sequence[Tensor], event_shape: tuple[int, ...] | None
) -> Density:
    """Return the distribution `name` with the parameters `args`, each (rows, *value_shape).

    `event_shape` is the shape of the target, or None if the parameters determine it.
    """
    density: Density
    if univariate.find_scalar_distribution(name):
        density = univariate.bind_scalar_distribution(graph, name, args)
    elif entry := _CONSTRUCTORS.get(JAGS_ALIASES.get(name, name)):
        shapes.check_arity(name, args, entry[0])
        density = entry[1](*args)
    else:
        raise ArgumentError(
            f"the native engine does not have the distribution {name}. Check its spelling, or "
            "write its log density with dloglik"
        )
    target_shape = tuple(length for length in event_shape or () if length != 1)
    if event_shape is not None and target_shape != density.event_shape:
        raise ArgumentError(
            f"{name} gives {shapes.describe_shape(density.event_shape)} with these parameters, "
            f"but its target is {shapes.describe_shape(target_shape)}"
        )
    return density
