"""The process of one JAGS chain: ``python -m bridge.engines.jags.worker FD``."""

import sys
from collections.abc import Callable
from importlib.util import find_spec, module_from_spec
from typing import Any

from bridge.processes import exit_with_parent, serve_requests


def serve_chain() -> None:
    """Handle "compile", which replaces the chain, and calls of the chain's methods."""
    # Register the package without running its __init__, which spends a second on ArviZ and h5py.
    if package_spec := find_spec("pyjags"):
        sys.modules["pyjags"] = module_from_spec(package_spec)
    from bridge.engines.jags.chain import VERSIONS, Chain

    chain: Chain | None = None

    def handle_request(send: Callable[[object], None], method: str, arguments: Any) -> Any:
        nonlocal chain
        if method != "compile":
            return getattr(chain, method)(*arguments)
        chain = None  # A model must be freed before its samplers' modules are unloaded.
        program, index, seed, *chain_count = arguments
        chain = Chain(program, index, seed, lambda count: send(("progress", count)), *chain_count)
        return VERSIONS

    serve_requests(
        handle_request, "JAGS ran out of memory. Monitor fewer nodes, or fit fewer data."
    )


if __name__ == "__main__":
    exit_with_parent()
    serve_chain()
