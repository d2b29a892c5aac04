"""Bayesian single-case research with JAGS, BUGS model files and R's coda."""

from importlib import import_module
from typing import Any

# Imported on first use, so that the command starts quickly.
_MODULE_BY_NAME = {
    "fit": "bridge.api.fit",
    "run": "bridge.api.run",
    "run_script": "bridge.api.run_script",
    "report": "bridge.api.report",
    "translate": "bridge.api.translate",
    "diagnose": "bridge.api.diagnose",
    "diff": "bridge.api.diff",
    "assert_same": "bridge.api.diff",
    "load": "bridge.api.load",
    "to_r": "bridge.api.load",
    "from_r": "bridge.api.load",
    "effects": "bridge.api.effects",
    "randomization_test": "bridge.api.randomization_test",
    "simulate": "bridge.api.simulate",
    "replicate": "bridge.api.replicate",
    "plan": "bridge.api.plan",
    "read_study": "bridge.data.read",
    "read_simulation": "bridge.simulation.result",
    "BridgeError": "bridge.errors",
    "EngineError": "bridge.errors",
    "InputError": "bridge.errors",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("scedbridge")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'bridge' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
