"""AR(1) errors at irregular steps, for data generators and posterior predictive checks."""

from dataclasses import dataclass

import numpy as np

from bridge.arrays import FloatArray, IntArray

# A draw of rho can round to 1, where there is no stationary variance.
_MIN_VARIANCE = float(np.finfo(float).eps)


@dataclass(frozen=True, eq=False)
class Ar1Process:
    """``e[t] = lag_correlation[t] * e[t - 1] + N(0, step_sd[t]^2)``, along the last axis."""

    lag_correlation: FloatArray
    step_sd: FloatArray
    stationary_sd: FloatArray

    @classmethod
    def from_parameters(
        cls,
        lag: IntArray,
        sigma: float | FloatArray,
        rho: float | FloatArray,
        is_stationary: bool = True,
    ) -> Ar1Process:
        """Build the process over rows that are `lag` steps apart; a lag of 0 starts a new series.

        The innovation SD `sigma` and the autocorrelation `rho` are scalars, (rows,) or (draws, 1).
        A series starts with the SD ``sigma / sqrt(1 - rho^2)`` if `is_stationary`, else with sigma.
        """
        lag_correlation = np.where(lag == 0, 0.0, np.power(rho, lag))
        innovation_share = np.maximum(1 - rho**2, _MIN_VARIANCE)
        variance = np.maximum(1 - lag_correlation**2, _MIN_VARIANCE) / innovation_share
        if not is_stationary:
            variance[..., lag == 0] = 1.0
        return cls(lag_correlation, sigma * np.sqrt(variance), sigma / np.sqrt(innovation_share))

    def scale_errors(self, factors: FloatArray) -> Ar1Process:
        """Return the process of ``factors * e``; `factors` is positive and shaped as `step_sd`."""
        lag_correlation = self.lag_correlation * factors / np.roll(factors, 1, axis=-1)
        return Ar1Process(lag_correlation, self.step_sd * factors, self.stationary_sd * factors)

    def simulate_errors(self, rng: np.random.Generator) -> FloatArray:
        """Return errors shaped as `step_sd`, using one standard normal variate for each."""
        innovations = self.step_sd * rng.standard_normal(self.step_sd.shape)
        # Python floats are faster than NumPy scalars for a single series.
        errors, weights = (
            values.tolist() if values.ndim == 1 else list(values.T)
            for values in (innovations, self.lag_correlation)
        )
        previous = 0.0
        for index, weight in enumerate(weights):
            previous = errors[index] = errors[index] + weight * previous
        return np.array(errors).T

    def whiten_errors(self, errors: FloatArray) -> FloatArray:
        """Return the standardised innovations of `errors`: independent N(0, 1) under the model."""
        return (errors - self.lag_correlation * np.roll(errors, 1, axis=-1)) / self.step_sd


def simulate_ar1_errors(
    rng: np.random.Generator,
    lag: IntArray,
    sigma: float | FloatArray,
    rho: float | FloatArray,
    is_stationary: bool = True,
) -> FloatArray:
    """Return errors, shape (rows,), after checking `rho`, which may come from a study file."""
    if not (np.abs(rho) < 1).all():
        raise ValueError("rho must lie strictly between -1 and 1")
    return Ar1Process.from_parameters(lag, sigma, rho, is_stationary).simulate_errors(rng)
