"""The entry point of ``doctor``."""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from bridge.fitting.toolchain import ComponentStatus, check_jags, check_libraries, check_r
from bridge.r.session import get_r_status


def doctor() -> list[ComponentStatus]:
    """Return the status of what fitting requires, and then of R's optional parts."""
    with ThreadPoolExecutor(1) as pool:
        r_status = pool.submit(get_r_status)
        return [
            ComponentStatus("scedbridge", True, version("scedbridge")),
            ComponentStatus("Python", True, f"{platform.python_version()} in {sys.prefix}"),
            ComponentStatus("libraries", *check_libraries()),
            ComponentStatus("JAGS", *check_jags()),
            *(ComponentStatus(*row, is_required=False) for row in check_r(r_status.result())),
        ]
