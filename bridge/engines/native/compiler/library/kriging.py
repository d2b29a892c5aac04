"""GeoBUGS' Gaussian fields, whose correlation is a function of distance, and their predictions."""

import math

import numpy as np

from bridge.engines.native.compiler.ir.graph import Tensor
from bridge.engines.native.compiler.library import matrices, shapes
from bridge.engines.native.compiler.library.elementwise import ELEMENTWISE_FUNCTIONS, select
from bridge.engines.native.compiler.library.multivariate import CovarianceNormal

type _Sites = tuple[Tensor, Tensor]

_NUGGET = 1e-10  # Keeps the variance positive where a prediction is at an observed site.


def _read_sites(mean: Tensor, x: Tensor, y: Tensor) -> _Sites:
    length = shapes.read_vector("the mean", mean).shape[1]
    return shapes.read_vector("x", x, length), shapes.read_vector("y", y, length)


def _build_correlations(first: _Sites, second: _Sites, parameters: tuple[Tensor, ...]) -> Tensor:
    """Return the powered exponential of (phi, kappa), or the disc function of (alpha,)."""
    for parameter in parameters:
        shapes.check_shape("each of phi, kappa and alpha", parameter, ())
    dx, dy = (a[:, :, None] - b[:, None, :] for a, b in zip(first, second, strict=True))
    distance, graph = (dx * dx + dy * dy) ** 0.5, dx.graph
    is_same = (distance.get_constants() == 0) | (
        first is second and np.eye(dx.shape[1], dtype=bool)
    )
    scale, *exponent = (parameter[:, None, None] for parameter in parameters)
    if exponent:
        return graph.where(is_same, 1, (-((scale * distance) ** exponent[0])).exp())
    ratio = select(distance < scale, distance / scale, 0)
    overlap = ELEMENTWISE_FUNCTIONS["acos"][1](ratio) - ratio * (1 - ratio * ratio) ** 0.5
    return graph.where(is_same, 1, (distance < scale) * overlap * (2 / math.pi))


def bind_field(
    mean: Tensor, x: Tensor, y: Tensor, precision: Tensor, *parameters: Tensor
) -> CovarianceNormal:
    """Return spatial.exp or spatial.disc, by the number of `parameters`."""
    sites = _read_sites(mean, x, y)
    correlations = _build_correlations(sites, sites, parameters)
    return CovarianceNormal(mean, shapes.drop_unit_axes(correlations), precision)


def bind_prediction(
    mean: Tensor, x: Tensor, y: Tensor, observed: Tensor, *field_args: Tensor
) -> CovarianceNormal:
    """Return the field at (`x`, `y`), given that `bind_field(*field_args)` is `observed`."""
    field, parameters = bind_field(*field_args), field_args[4:]
    sites = _read_sites(mean, x, y)
    residuals = shapes.read_vector("the observed field", observed, field.length) - field.mean
    cross = _build_correlations(sites, _read_sites(*field_args[:3]), parameters)
    weights = matrices.multiply_matrices(cross, matrices.build_inverse(field.matrix))
    explained = matrices.multiply_matrices(weights, matrices.transpose(cross))
    covariance = _build_correlations(sites, sites, parameters) - explained
    return CovarianceNormal(
        shapes.drop_unit_axes(shapes.flatten_values(mean) + (weights * residuals[:, None]).sum()),
        shapes.drop_unit_axes(covariance + _NUGGET * np.eye(covariance.shape[1])),
        field.precision,
    )
