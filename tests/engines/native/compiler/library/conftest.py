import numpy as np
import pytest

from bridge.engines.native.compiler.execution.program import evaluate_nodes
from bridge.engines.native.compiler.ir.derivatives import build_gradient
from bridge.engines.native.compiler.ir.graph import Graph
from bridge.engines.native.compiler.ir.operations import Op


class Workspace:
    """A graph whose inputs have known values, so that formulas are built for unknown arguments."""

    def __init__(self):
        self.graph, self.inputs, self.values = Graph(), [], []

    def create_constant(self, value):
        return self.graph.convert(np.asarray(value, float)[None])

    def assign_values(self, inputs, values):
        self.inputs.append(inputs)
        self.values.extend(np.broadcast_to(values, inputs.shape).ravel())
        return inputs

    def create_rows(self, values, lower=-np.inf, upper=np.inf):
        return self.assign_values(self.graph.create_inputs(np.shape(values), lower, upper), values)

    def create_unknown(self, value, lower=-np.inf, upper=np.inf):
        return self.create_rows([value], lower, upper)

    def evaluate(self, nodes, offsets=0.0):
        """Fold `nodes` to constants, or compile them if they hold matrices or random variates."""
        inputs, values = self.graph.concatenate(self.inputs), np.add(self.values, offsets)
        folded = self.graph.substitute(nodes, inputs, values)
        if (folded.get_field("op") == Op.CONSTANT).all():
            return folded.get_constants()
        return evaluate_nodes(folded)

    def differentiate_numerically(self, nodes, step=1e-6):
        """Return the Jacobian of `nodes` by all inputs, shape (input_count, *nodes.shape)."""
        inputs = self.graph.concatenate(self.inputs)
        offsets = step * np.eye(len(inputs))
        points = np.concatenate([self.values + offsets, self.values - offsets])
        shifted = [self.graph.substitute(nodes, inputs, point) for point in points]
        above, below = self.evaluate(self.graph.concatenate(shifted)).reshape(2, -1, *nodes.shape)
        return (above - below) / (2 * step)

    def assert_gradient_matches(self, terms, is_checked=slice(None)):
        total = terms.ravel().sum()
        gradient = self.evaluate(build_gradient(total, self.graph.concatenate(self.inputs)))
        expected = self.differentiate_numerically(total)
        assert np.isfinite(expected[is_checked]).all()
        np.testing.assert_allclose(gradient[is_checked], expected[is_checked], 1e-4, 1e-5)


@pytest.fixture
def workspace():
    return Workspace()
