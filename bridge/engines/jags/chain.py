"""One JAGS chain in this process, driven as rjags drives it so that the draws are identical."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import cast

import numpy as np
from pyjags.console import SAMPLER_FACTORY, Console, FactoryType, JagsError
from pyjags.modules import list_modules, load_module, unload_module

from bridge.arrays import FloatArray
from bridge.engines.jags.program import Program, Step
from bridge.errors import EngineError

_NA = Console.na()
_SECONDS_PER_BATCH = 0.2
VERSIONS = {"pyjags": version("pyjags"), "JAGS": Console.version()}


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except JagsError as error:
        raise EngineError(f"JAGS stopped: {str(error).strip()}") from None


def _encode_arrays(values: Mapping[str, FloatArray]) -> dict[str, FloatArray]:
    arrays = {name: np.atleast_1d(np.asarray(value, float)) for name, value in values.items()}
    return {name: np.where(np.isnan(a), _NA, a) for name, a in arrays.items() if a.size}


def _decode_trace(trace: FloatArray) -> FloatArray:
    return np.where(trace == _NA, np.nan, trace).swapaxes(-1, -2)


def _configure_samplers(program: Program) -> None:
    """Set the process-wide modules, in order, and factories. They determine the draws."""
    module_names = ["basemod", "bugs", *program.modules]
    if list_modules() != module_names:
        for name in reversed(list_modules()):
            unload_module(name)
        for name in module_names:
            load_module(name)
    factory_type = cast(FactoryType, SAMPLER_FACTORY)  # pyjags' stub declares it as an int.
    for name, _ in Console.listFactories(factory_type):
        Console.setFactoryActive(name, factory_type, name not in program.disabled_factories)


class Chain:
    """A compiled and initialised JAGS model. `on_batch` receives each batch's iteration count.

    It holds chain `index`, which `seed` seeds unless the program does. A `chain_count` above 1
    adds the following chains, as rjags does: chains that share a model round differently.
    """

    def __init__(
        self,
        program: Program,
        index: int,
        seed: int,
        on_batch: Callable[[int], None],
        chain_count: int = 1,
    ) -> None:
        self._monitors, self._on_batch, self._batch_size = list(program.monitors), on_batch, 10
        self._console = console = Console()
        with _translate_errors(), tempfile.TemporaryDirectory() as directory:
            _configure_samplers(program)
            path = Path(directory, "model.jags")
            path.write_text(program.code, encoding="utf-8")
            console.checkModel(str(path))
            console.compile(_encode_arrays(program.data), chain_count, True)
            for number, chain_index in enumerate(range(index, index + chain_count), 1):
                generator = program.resolve_generator(chain_index, seed)
                console.setRNGname(generator.name, number)
                inits = program.inits[chain_index] if program.inits else {}
                console.setParameters(_encode_arrays({**inits, **generator.build_values()}), number)
            console.initialize()

    def run_warmup(self, adapt: int, burn_in: int) -> tuple[int, bool]:
        """Return the iteration reached, and whether the samplers finished adapting."""
        is_adapted = True
        if self._console.isAdapting():
            self._run_iterations(adapt)
            is_adapted = self._console.checkAdaptation()
            # pyjags omits this call, and would continue adapting through the burn-in.
            self._console.adaptOff()
        else:
            self._on_batch(adapt)
        self._run_iterations(burn_in)
        return self._console.iter(), is_adapted

    def draw_samples(self, samples: int, thin: int) -> dict[str, FloatArray]:
        """Return each monitored node's next draws, shape (*dimensions, 1, samples)."""
        with _translate_errors():
            self._console.setMonitors(self._monitors, thin, "trace")
            self._run_iterations(samples * thin)
            dump = self._console.dumpMonitors("trace", False)
            for name in self._monitors:
                self._console.clearMonitor(name, "trace")
        return {name: _decode_trace(dump[name]) for name in self._monitors}

    def run_step(self, step: Step) -> dict[str, FloatArray]:
        """Run `step`, and return its traces, each of shape (*dimensions, chains, draws)."""
        with _translate_errors():
            if not step.is_adapting and self._console.isAdapting():
                self._console.adaptOff()
            if step.needs_dic and "dic" not in list_modules():
                load_module("dic")
            monitors = []
            for name, kind in step.monitors:
                with suppress(JagsError):  # rjags only warns of a node that it cannot monitor.
                    self._console.setMonitor(name, step.thin, kind)
                    monitors.append((name, kind))
            self._run_iterations(step.iterations)
            dump = self._console.dumpMonitors("trace", False)
            for name, kind in monitors:
                self._console.clearMonitor(name, kind)
        # pD has no axis of chains.
        return {name: _decode_trace(trace) for name, trace in dump.items() if trace.ndim > 2}

    def _run_iterations(self, count: int) -> None:
        """Run in short batches, for progress and interrupts. Their size changes no draw."""
        while count > 0:
            size, start_time = min(self._batch_size, count), time.perf_counter()
            with _translate_errors():
                self._console.update(size)
            rate = size / max(time.perf_counter() - start_time, 1e-6)
            self._batch_size = max(1, min(int(rate * _SECONDS_PER_BATCH), 10 * self._batch_size))
            count -= size
            self._on_batch(size)
