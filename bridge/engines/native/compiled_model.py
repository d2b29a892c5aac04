"""A built-in model in the compiler, which runs its collapsed or published BUGS program."""

import numpy as np

from bridge.arrays import DrawsByNode
from bridge.bugs.analysis.graph import build_graph
from bridge.bugs.syntax.parser import parse_model
from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.model_program import build_collapsed_program, build_program, reshape_nodes
from bridge.engines.native.compiler.chains import CompiledChains
from bridge.models.model import Model
from bridge.progress import ProgressCallback, ignore_progress


class CompiledModelChains(CompiledChains):
    """Chains whose draws have the shapes in ``Model.node_shapes``."""

    def __init__(
        self,
        model: Model,
        config: SamplerConfig,
        progress: ProgressCallback = ignore_progress,
        thread_count: int | None = None,
    ) -> None:
        build = build_program if model.spec.as_published else build_collapsed_program
        program, self._model = build(model, config), model
        # The front end holds a scalar as an array of one element.
        data, *inits = (
            {name: np.atleast_1d(value) for name, value in arrays.items()}
            for arrays in (program.data, *program.inits)
        )
        if "centring" in data:  # The compiler fits its own non-centring to a centred effect.
            data["centring"] = np.ones_like(data["centring"])
        graph = build_graph(parse_model(program.code, f"the model {model.spec.name}"), data)
        super().__init__(
            graph, [[each] for each in inits], program.monitors, config, progress, thread_count
        )

    def draw_samples(self, samples: int) -> DrawsByNode:
        return reshape_nodes(self._model, super().draw_samples(samples))
