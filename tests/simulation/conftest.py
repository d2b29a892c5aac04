import pytest

from bridge.simulation.cluster import WorkerPool
from bridge.simulation.definition import load_definition


@pytest.fixture(scope="session")
def workers():
    """One worker shared by the tests that do not kill it, since start-up dominates the cost."""
    with WorkerPool(1) as pool:
        yield pool


@pytest.fixture
def build_definition():
    def build(**keys):
        study = {
            "seed": 5,
            "replications": 4,
            "parameters": ["level_change", "rho"],
            "factors": {"rho": [0.0, 0.5]},
            "constants": {"baseline": 5, "treatment": 6, "effect": 2},
            "sampling": {"min_ess": 200},
            "models": ["io", "ns"],
        }
        return load_definition(study | keys)

    return build
