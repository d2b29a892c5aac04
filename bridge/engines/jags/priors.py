"""A prior in JAGS' notation."""

import math

from bridge.arrays import FloatArray
from bridge.models.prior import Prior


def format_constant(value: float) -> str:
    """Round to 12 digits, so that standardised code is the same in any unit of the outcome."""
    return f"{value:.12g}"


def format_prior(
    node: str, prior: Prior, lower_node: str = "", precision_factor: str = ""
) -> list[str]:
    """Return the statements that give `node` its `prior`, truncated below by any `lower_node`.

    Any expression `precision_factor` multiplies the precision of a normal or t distribution.
    """
    p = prior.parameters
    low, high = (format_constant(bound) if math.isfinite(bound) else "" for bound in prior.support)
    if lower_node:
        low = f"max({lower_node}, {low})"
    if prior.distribution == "uniform":
        return [f"{node} ~ dunif({low}, {high})"]
    if prior.distribution == "beta":
        a, b = map(format_constant, p)
        return [f"half_{node} ~ dbeta({a}, {b})", f"{node} <- 2 * half_{node} - 1"]
    precision = p[-1] ** -2
    name, arguments = {
        "normal": ("dnorm", (p[0], precision)),
        "student_t": ("dt", (p[1], precision, p[0])),
        "lognormal": ("dlnorm", (p[0], precision)),
        "gamma": ("dgamma", p),
    }[prior.distribution]
    is_truncated = lower_node or Prior(prior.distribution, p).support != prior.support
    bounds = f" T({low}, {high})" if is_truncated else ""
    texts = list(map(format_constant, arguments))
    if precision_factor:
        texts[1] += f" * {precision_factor}"
    return [f"{node} ~ {name}({', '.join(texts)}){bounds}"]


def encode_initial_value(node: str, prior: Prior, value: FloatArray) -> dict[str, FloatArray]:
    """Return the initial value of the stochastic node that `format_prior` declares for `node`."""
    return {f"half_{node}": (value + 1) / 2} if prior.distribution == "beta" else {node: value}
