"""Adapt, burn in and sample, in batches short enough to report progress and to handle Ctrl-C."""

import numba
import numpy as np

from bridge.arrays import DrawsByNode, FloatArray
from bridge.engines.interface import SamplerConfig
from bridge.engines.native.averaged import AveragedSampler
from bridge.engines.native.separate import SeparateSampler
from bridge.engines.native.two_level import TwoLevelSampler
from bridge.errors import EngineError
from bridge.models.model import Model
from bridge.progress import ProgressCallback, ignore_progress


class NativeChains:
    """Adapted and burnt-in `Chains`, whose draws depend only on `model` and `config`."""

    def __init__(
        self, model: Model, config: SamplerConfig, progress: ProgressCallback = ignore_progress
    ) -> None:
        progress("Compiling, on first use only", 0, 1)
        is_separate = model.spec.structure.pooling == "separate"
        paper_sampler_class = SeparateSampler if is_separate else TwoLevelSampler
        sampler_class = AveragedSampler if model.space else paper_sampler_class
        self._sampler = sampler_class(model, int(config.seed), int(config.chains))
        self._thin, self._progress = int(config.thin), progress
        self.is_adapted, self.versions = True, {"numba": numba.__version__}
        self.iteration = int(config.adapt + config.burn_in)
        for completed_count in self._sampler.adapt_proposals(int(config.adapt)):
            progress("Adapting", completed_count, config.adapt)
        self._run_stage("Burning in", int(config.burn_in), 0, self._sampler.allocate_traces(0))

    def draw_samples(self, samples: int) -> DrawsByNode:
        traces = self._sampler.allocate_traces(int(samples))
        self._run_stage("Sampling", int(samples) * self._thin, self._thin, traces)
        if not all(np.isfinite(trace).all() for trace in traces):
            raise EngineError(
                "The native engine's draws left the range of floating-point numbers. Check for "
                "a case that the model fits exactly, and for priors far from the data's scale."
            )
        return self._sampler.split_traces(traces)

    def _run_stage(self, task: str, count: int, thin: int, traces: tuple[FloatArray, ...]) -> None:
        """Run `count` iterations and store one in `thin` in `traces`, or none if `thin` is 0."""
        for start in range(0, count, self._sampler.batch_size):
            stop = min(start + self._sampler.batch_size, count)
            self._sampler.run_iterations(start, stop, thin, traces)
            self._progress(task, stop, count)
