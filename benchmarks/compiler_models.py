"""Models with simulated data: kinds that the classic examples lack, and models of any size."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.special import expit


class SimulatedModel(NamedTuple):
    statements: str
    data: dict[str, Any]
    monitors: str
    inits: dict[str, Any] | None = None


def simulate_logistic(rng: Generator, size: int = 3000) -> SimulatedModel:
    code = """
    for (i in 1:N) { logit(p[i]) <- a + inprod(X[i, ], b[]); y[i] ~ dbern(p[i]) }
    a ~ dnorm(0, 0.01)
    for (k in 1:5) { b[k] ~ dnorm(0, 0.01) }"""
    x = rng.normal(size=(size, 5))
    y = rng.binomial(1, expit(x @ np.linspace(-0.8, 0.8, 5) - 0.5))
    return SimulatedModel(code, {"N": size, "X": x, "y": y}, "a b")


def simulate_mixed_model(rng: Generator, size: int) -> SimulatedModel:
    code = """
    for (i in 1:N) { y[i] ~ dnorm(u[g[i]] + b * x[i], tau) }
    for (j in 1:J) { u[j] ~ dnorm(a, tau.u) }
    a ~ dnorm(0, 0.01); b ~ dnorm(0, 0.01); tau ~ dgamma(0.01, 0.01); tau.u ~ dgamma(0.01, 0.01)"""
    group, x = rng.integers(size // 20, size=size), rng.normal(size=size)
    y = rng.normal(rng.normal(size=size // 20)[group] + x)
    data = {"N": size, "J": size // 20, "g": group + 1, "x": x, "y": y}
    return SimulatedModel(code, data, "a b tau tau.u")


def simulate_recursion(rng: Generator, size: int) -> SimulatedModel:
    code = """
    m[1] <- 0
    for (i in 2:N) { m[i] <- a * m[i - 1] + b * x[i]; y[i] ~ dnorm(m[i], tau) }
    a ~ dunif(-1, 1); b ~ dnorm(0, 0.01); tau ~ dgamma(0.01, 0.01)"""
    x = rng.normal(size=size)
    y = rng.normal(lfilter([1], [1, -0.6], x))
    return SimulatedModel(code, {"N": size, "x": x, "y": y}, "a b tau")


def simulate_random_walk(rng: Generator, size: int) -> SimulatedModel:
    code = """
    m[1] ~ dnorm(0, 0.01)
    for (i in 2:N) { m[i] ~ dnorm(m[i - 1], tau.m); y[i] ~ dnorm(m[i], tau) }
    tau.m ~ dgamma(0.01, 0.01); tau ~ dgamma(0.01, 0.01)"""
    y = rng.normal(rng.normal(size=size).cumsum())
    return SimulatedModel(code, {"N": size, "y": y}, "tau.m tau")


def simulate_negative_binomial(rng: Generator, size: int = 500) -> SimulatedModel:
    code = """
    for (i in 1:N) { log(mu[i]) <- a + inprod(X[i, ], b[]); y[i] ~ dnegbin(r / (r + mu[i]), r) }
    a ~ dnorm(0, 0.01); r ~ dunif(0, 50)
    for (k in 1:3) { b[k] ~ dnorm(0, 0.01) }"""
    x = rng.normal(size=(size, 3))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + x @ [0.5, -0.3, 0.1])))
    return SimulatedModel(code, {"N": size, "X": x, "y": y}, "a b r")


def simulate_zero_inflated_poisson(rng: Generator, size: int = 400) -> SimulatedModel:
    code = """
    for (i in 1:N) {
      logit(psi[i]) <- g[1] + g[2] * w[i]; z[i] ~ dbern(psi[i])
      log(mu[i]) <- b[1] + b[2] * x[i]; y[i] ~ dpois(z[i] * mu[i] + 1.0E-5)
    }
    for (k in 1:2) { b[k] ~ dnorm(0, 0.01); g[k] ~ dnorm(0, 0.1) }"""
    x, w = rng.normal(size=(2, size))
    y = rng.binomial(1, expit(0.5 + w)) * rng.poisson(np.exp(0.8 + 0.5 * x))
    return SimulatedModel(code, {"N": size, "x": x, "w": w, "y": y}, "b g", {"z": np.ones(size)})


def simulate_capture_recapture(rng: Generator, size: int = 200) -> SimulatedModel:
    """Cormack-Jolly-Seber, in state-space form, with every animal marked on the first occasion."""
    code = """
    for (i in 1:N) {
      for (t in 2:T) { z[i, t] ~ dbern(phi[t - 1] * z[i, t - 1]); y[i, t] ~ dbern(p * z[i, t]) }
    }
    for (t in 1:(T - 1)) { phi[t] ~ dunif(0, 1) }
    p ~ dunif(0, 1)"""
    is_alive = rng.binomial(1, [1, *[0.75] * 6], (size, 7)).cumprod(axis=1)
    y = rng.binomial(1, is_alive * [1, *[0.5] * 6])
    is_known = np.maximum.accumulate(y[:, ::-1], axis=1)[:, ::-1] > 0
    data = {"N": size, "T": 7, "y": y, "z": np.where(is_known, 1, np.nan)}
    return SimulatedModel(code, data, "phi p", {"z": np.where(is_known, np.nan, 0)})


def simulate_item_response(rng: Generator, size: int = 200) -> SimulatedModel:
    code = """
    for (i in 1:N) {
      theta[i] ~ dnorm(0, 1)
      for (k in 1:K) { logit(p[i, k]) <- a[k] * (theta[i] - b[k]); y[i, k] ~ dbern(p[i, k]) }
    }
    for (k in 1:K) { a[k] ~ dlnorm(0, 4); b[k] ~ dnorm(0, 0.25) }"""
    logits = rng.lognormal(0, 0.3, 10) * (rng.normal(size=(size, 1)) - rng.normal(size=10))
    return SimulatedModel(code, {"N": size, "K": 10, "y": rng.binomial(1, expit(logits))}, "a b")


def simulate_network_meta_analysis(rng: Generator, size: int = 40) -> SimulatedModel:
    code = """
    for (i in 1:N) {
      mu[i] ~ dnorm(0, 0.01); delta[i] ~ dnorm(d[arm[i, 2]] - d[arm[i, 1]], 1 / sigma^2)
      logit(p[i, 1]) <- mu[i]; logit(p[i, 2]) <- mu[i] + delta[i]
      for (k in 1:2) { r[i, k] ~ dbin(p[i, k], n[i, k]) }
    }
    d[1] <- 0; sigma ~ dunif(0, 5)
    for (k in 2:6) { d[k] ~ dnorm(0, 0.01) }"""
    arms = np.sort([rng.choice(6, 2, replace=False) for _ in range(size)])
    contrasts = rng.normal(np.diff(np.linspace(0, 1, 6)[arms]), 0.3)
    n = rng.integers(30, 200, (size, 2))
    r = rng.binomial(n, expit(rng.normal(-1, 0.5, (size, 1)) + contrasts * [0, 1]))
    return SimulatedModel(code, {"N": size, "arm": arms + 1, "n": n, "r": r}, "d sigma")


def simulate_stochastic_volatility(rng: Generator, size: int = 300) -> SimulatedModel:
    code = """
    h[1] ~ dnorm(mu, (1 - phi^2) / sigma^2)
    for (t in 2:N) { h[t] ~ dnorm(mu + phi * (h[t - 1] - mu), 1 / sigma^2) }
    for (t in 1:N) { y[t] ~ dnorm(0, exp(-h[t])) }
    mu ~ dnorm(0, 0.1); u ~ dbeta(20, 1.5); phi <- 2 * u - 1; sigma ~ dnorm(0, 1) T(0, )"""
    y = rng.normal(0, np.exp((lfilter([0.3], [1, -0.95], rng.normal(size=size)) - 1) / 2))
    return SimulatedModel(code, {"N": size, "y": y}, "mu phi sigma")


def simulate_factor_analysis(rng: Generator, size: int = 200) -> SimulatedModel:
    code = """
    for (i in 1:N) {
      eta[i, 1:2] ~ dmnorm(zero[], Omega[, ])
      for (k in 1:6) { y[i, k] ~ dnorm(nu[k] + lambda[k] * eta[i, f[k]], tau[k]) }
    }
    for (k in 1:6) { nu[k] ~ dnorm(0, 0.01); tau[k] ~ dgamma(1, 0.5) }
    lambda[1] <- 1; lambda[2] <- 1
    for (k in 3:6) { lambda[k] ~ dnorm(1, 1) }
    Omega[1:2, 1:2] ~ dwish(R[, ], 3)"""
    factor = np.arange(6) % 2
    scores = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], size)
    y = rng.normal(scores[:, factor] * [1, 1, 0.8, 0.7, 1.2, 0.9], 0.7)
    data = {"N": size, "f": factor + 1, "y": y, "zero": np.zeros(2), "R": np.eye(2)}
    return SimulatedModel(code, data, "nu lambda tau Omega")


def simulate_ordinal_probit(rng: Generator, size: int = 400) -> SimulatedModel:
    code = """
    for (i in 1:N) {
      eta[i] <- inprod(X[i, ], b[])
      for (k in 1:3) { q[i, k] <- phi(threshold[k] - eta[i]) }
      p[i, 1] <- q[i, 1]; p[i, 4] <- 1 - q[i, 3]
      for (k in 2:3) { p[i, k] <- q[i, k] - q[i, k - 1] }
      y[i] ~ dcat(p[i, 1:4])
    }
    for (k in 1:3) { b[k] ~ dnorm(0, 0.1); unsorted[k] ~ dnorm(0, 0.1) }
    threshold[1:3] <- sort(unsorted)"""
    x, thresholds = rng.normal(size=(size, 3)), np.array([-1.0, 0, 1])
    y = np.digitize(rng.normal(x @ [0.7, -0.4, 0.2]), thresholds) + 1
    inits = {"unsorted": thresholds, "b": np.zeros(3)}
    return SimulatedModel(code, {"N": size, "X": x, "y": y}, "b threshold", inits)


def simulate_hidden_markov(rng: Generator, size: int = 300) -> SimulatedModel:
    code = """
    s[1] ~ dcat(ones[])
    for (t in 2:N) { s[t] ~ dcat(P[s[t - 1], ]) }
    for (t in 1:N) { y[t] ~ dnorm(mu[s[t]], tau) }
    for (k in 1:2) { P[k, 1:2] ~ ddirch(ones[]) }
    mu[1] ~ dnorm(0, 0.01); gap ~ dnorm(0, 0.01) T(0, ); mu[2] <- mu[1] + gap
    tau ~ dgamma(0.01, 0.01)"""
    y = rng.normal(2 * (rng.binomial(1, 0.1, size).cumsum() % 2))
    return SimulatedModel(code, {"N": size, "y": y, "ones": np.ones(2)}, "P mu tau")


OTHER_KINDS: dict[str, Callable[[Generator], SimulatedModel]] = {
    "negative_binomial": simulate_negative_binomial,
    "zero_inflated_poisson": simulate_zero_inflated_poisson,
    "capture_recapture": simulate_capture_recapture,
    "item_response": simulate_item_response,
    "network_meta_analysis": simulate_network_meta_analysis,
    "stochastic_volatility": simulate_stochastic_volatility,
    "factor_analysis": simulate_factor_analysis,
    "ordinal_probit": simulate_ordinal_probit,
    "hidden_markov": simulate_hidden_markov,
    "logistic": simulate_logistic,
}
SCALABLE_MODELS: dict[str, Callable[[Generator, int], SimulatedModel]] = {
    "logistic": simulate_logistic,
    "mixed_model": simulate_mixed_model,
    "recursion": simulate_recursion,
    "random_walk": simulate_random_walk,
}
