"""The built-in models, in a specialised sampler or compiled. Numba is imported only to sample."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from bridge.engines.interface import Chains, Engine, SamplerConfig
from bridge.errors import InputError
from bridge.models.model import Model
from bridge.models.spec import ModelSpec
from bridge.progress import ProgressCallback, ignore_progress


def requires_compiler(model: Model) -> bool:
    """Return whether `model` is beyond the specialised samplers, which need conjugate priors."""
    if model.hierarchy or model.spec.outcome_family.has_latent_errors:
        return True
    # Cases share the user's priors, and the defaults are conjugate.
    return not all(_is_conjugate(model, name) for name in model.spec.priors)


def _is_conjugate(model: Model, name: str) -> bool:
    prior = model.priors[0][name]
    if name == "mu_intercept":
        return prior.distribution in ("normal", "uniform")
    if name in (*model.design_matrix.term_names, "mu_slope"):
        return prior.distribution == "normal" and prior.support == (-math.inf, math.inf)
    return True


class NativeEngine(Engine):
    """Integrates the coefficients out where it can, and otherwise compiles the BUGS program."""

    name = "native"
    fits_in_batches = True

    def check_model(self, model: Model) -> None:
        priors = model.priors[0]
        lower, upper = priors.get("sigma_lower"), priors.get("sigma_upper")
        if lower and upper and lower.support[0] >= upper.support[1]:
            raise InputError(
                f"The prior sigma_upper={upper} leaves no value above sigma_lower={lower}. "
                "Widen one of them."
            )

    def get_default_config(self, spec: ModelSpec) -> SamplerConfig:
        if spec.structure.is_averaged:
            return SamplerConfig(0, adapt=200, burn_in=100, samples=2500)
        return SamplerConfig(0, adapt=500, burn_in=500, samples=2500)

    def choose_config(self, model: Model) -> SamplerConfig:
        if requires_compiler(model):
            return SamplerConfig(0, adapt=0, burn_in=20, samples=1000, max_samples=20_000)
        return self.get_default_config(model.spec)

    @contextmanager
    def start_chains(
        self, model: Model, config: SamplerConfig, progress: ProgressCallback = ignore_progress
    ) -> Iterator[Chains]:
        yield self.create_chains(model, config, progress)

    def create_chains(
        self,
        model: Model,
        config: SamplerConfig,
        progress: ProgressCallback = ignore_progress,
        thread_count: int | None = None,
    ) -> Chains:
        """Return chains that need no clean-up. `thread_count` limits a compiled model's threads."""
        self.check_model(model)
        if requires_compiler(model):
            from bridge.engines.native.compiled_model import CompiledModelChains

            return CompiledModelChains(model, config, progress, thread_count)
        from bridge.engines.native.chains import NativeChains

        return NativeChains(model, config, progress)
