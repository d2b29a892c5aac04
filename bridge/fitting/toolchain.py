"""Check the libraries, JAGS and R that fitting uses, and give a remedy for each failure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, requires, version

import numpy as np

from bridge.engines.interface import SamplerConfig
from bridge.engines.jags.chains import start_chains
from bridge.engines.jags.program import Program
from bridge.errors import EngineError
from bridge.r.session import R_PACKAGES, RStatus


@dataclass(frozen=True)
class ComponentStatus:
    """One part of the toolchain. `detail` is its version, or the cause and the remedy."""

    name: str
    is_working: bool
    detail: str
    is_required: bool = True


def check_libraries() -> tuple[bool, str]:
    """Return whether every required library is installed, and the detail to show."""
    requirements = [line for line in requires("scedbridge") or [] if "extra ==" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in requirements]
    if missing := [name for name in names if _find_version(name) is None]:
        return False, f"{', '.join(missing)} not installed; run pip install {' '.join(missing)}."
    versions = [f"{name} {_find_version(name)}" for name in ("numpy", "pandas", "arviz", "numba")]
    return True, f"{', '.join(versions)} and {len(names) - len(versions)} more"


def check_jags() -> tuple[bool, str]:
    """Return whether JAGS samples a test model, and the detail to show."""
    data = {"y": np.array([1.0])}
    program = Program("model { y ~ dnorm(mu, 1)  mu ~ dnorm(0, 1) }", data, (), ("mu",), ("glm",))
    try:
        with start_chains(program, SamplerConfig(seed=1, chains=1, adapt=0, burn_in=0)) as chains:
            chains.draw_samples(10)
    except EngineError as error:
        return False, f"a test model failed ({error}); run pip install --force-reinstall pyjags."
    return True, f"{chains.versions['JAGS']} through pyjags {chains.versions['pyjags']}, sampled"


def check_r(status: RStatus) -> Iterator[tuple[str, bool, str]]:
    """Yield the name, success and detail of R and of each R package."""
    if message := status.error_message:
        yield "R", False, f"{message} Only coda's tables, diff --with and live R objects need it."
        return
    yield "R", True, f"{status.version} in {status.home}, through rpy2 {_find_version('rpy2')}"
    for package in R_PACKAGES:
        if status.has_package(package):
            suffix = f" with JAGS {status.jags_version}" if package == "rjags" else ""
            yield package, True, status.package_versions[package] + suffix
        else:
            hint = " rjags needs JAGS 4 on the system." if package == "rjags" else ""
            use = "coda's tables" if package == "coda" else f"diff --with {package}"
            yield package, False, f"{status.package_errors[package]}{hint} Needed for {use}."


def _find_version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None
