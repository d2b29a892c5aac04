"""R inside this process, through rpy2. Only values are passed to r_scripts/, never code."""

import os
import signal
import sys
import threading
import warnings
from functools import cache
from importlib.resources import files
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from bridge.errors import EngineError
from bridge.posterior.draws import Draws
from bridge.r.installation import build_r_environment, require_r_home


class RWarning(UserWarning):
    """A warning from R."""


def call_r_function(name: str, *arguments: Any) -> Any:
    """Return the R value of the function `name`. R's errors and warnings become Python's."""
    r, scripts = _start_r()
    with r.openrlib.rlock:
        r_arguments = r.ListSexpVector([convert_to_r(argument) for argument in arguments])
        r_result = scripts["capture_conditions"](name, r_arguments)
        result = dict(zip(r_result.names, r_result, strict=True))
    for message in result["warnings"]:
        warnings.warn(f"R: {message}", RWarning, stacklevel=2)
    if "missing_package" in result:
        name = result["missing_package"][0]
        raise EngineError(f'R lacks the package {name}; in R, run install.packages("{name}").')
    if "error" in result:
        raise EngineError(f"R stopped: {result['error'][0].strip()}")
    return result["value"]


def convert_to_r(value: Any) -> Any:
    """Convert draws to an mcmc.list, and text or numbers to an R array with reversed axes."""
    r, _ = _start_r()
    if isinstance(value, r.Sexp):
        return value
    if isinstance(value, Draws):
        return build_mcmc_list(value)
    array = np.atleast_1d(value)
    if array.dtype.kind == "U":
        return r.StrSexpVector(array.tolist())
    vector = r.FloatSexpVector.from_memoryview(np.ascontiguousarray(array, float).ravel().data)
    if array.ndim > 1:
        vector.do_slot_assign("dim", r.IntSexpVector(array.shape[::-1]))
    return vector


def convert_to_python(value: Any) -> Any:
    """Convert a named list to a dict, text to a list and numbers to an array with reversed axes."""
    r, _ = _start_r()
    if value.typeof == r.RTYPES.NILSXP:
        return None
    if value.typeof == r.RTYPES.VECSXP:
        return dict(zip(value.names, map(convert_to_python, value), strict=True))
    if value.typeof == r.RTYPES.STRSXP:
        return list(value)
    shape = tuple(value.do_slot("dim"))[::-1] if "dim" in value.list_attrs() else -1
    numbers = np.array(value.memoryview() if len(value) else [], dtype=float, order="F").ravel("F")
    # R's NA is a signalling NaN, on which NumPy's arithmetic would warn.
    numbers[np.isnan(numbers)] = np.nan
    return numbers.reshape(shape)


def build_mcmc_list(draws: Draws) -> Any:
    return call_r_function("as_mcmc_list", draws.values, draws.names, draws.start, draws.thin)


def to_rpy2_mcmc_list(draws: Draws) -> Any:
    """Return an ``mcmc.list`` in rpy2's high-level interface, with names and iteration labels."""
    mcmc_list = build_mcmc_list(draws)  # Starts the selected R before robjects starts a default.
    from rpy2.robjects import ListVector

    return ListVector(mcmc_list)


def is_r_object(value: Any) -> bool:
    return hasattr(value, "__sexp__")


def serialize_r_object(value: Any) -> bytes:
    """Return the rpy2 object `value` in the uncompressed RDS format."""
    with NamedTemporaryFile(suffix=".rds") as file:
        call_r_function("save_uncompressed", value, file.name)
        return file.read()


@cache
def _start_r() -> tuple[Any, Any]:
    """Return rpy2's low-level interface, which has no conversion rules, and the scripts."""
    # An R that the user has already started keeps its environment.
    if "rpy2.rinterface_lib.openrlib" not in sys.modules:
        os.environ.update(build_r_environment(require_r_home()))
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        import rpy2.rinterface as r

        if not r.embedded.isinitialized():
            options: Any = ("rpy2", "--quiet", "--no-save", "--no-restore")
            r.embedded.set_initoptions(options)
            r.initr(interactive=False)
    except Exception as error:  # rpy2 raises arbitrary types if it was built for another R.
        raise EngineError(
            f"rpy2 cannot start R ({' '.join(str(error).split()) or repr(error)}); check that the "
            "temporary directory has free space, or run pip uninstall rpy2-rinterface and then "
            'pip install --no-cache-dir ".[r]" in the clone.'
        ) from None
    finally:
        if sigint_handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, sigint_handler)
    scripts = r.baseenv["new.env"](parent=r.baseenv)
    scripts["functions_only"] = r.BoolSexpVector([True])
    for script in files("bridge.r_scripts").iterdir():
        if script.name.endswith(".R"):
            r.baseenv["eval"](r.parse(script.read_text(encoding="utf-8")), scripts)
    return r, scripts
