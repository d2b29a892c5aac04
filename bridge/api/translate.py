"""The entry point of ``translate``."""

from pathlib import Path
from typing import Any

from bridge.bugs.jags_lowering.listing import check_callees, format_listing
from bridge.bugs.jags_lowering.translation import translate_model
from bridge.bugs.readers.inputs import load_inputs
from bridge.bugs.readers.model_file import read_model


def translate(
    model: str | Path,
    *,
    data: Any = None,
    dialect: str | None = None,
    model_number: int | None = None,
    data_number: int | None = None,
) -> str:
    """Return the JAGS code for a model, with a comment that explains each rewrite.

    Parameters
    ----------
    model
        A file, or the text of a model.
    data, dialect, model_number, data_number
        As for ``run``. A model that could be in either dialect is translated as BUGS, and the
        code's first line says so.
    """
    file = read_model(model, model_number)
    inputs = load_inputs(file, data, None, data_number)
    translation = translate_model(file, inputs, dialect, for_sampling=False, with_deviance=False)
    translation.check_code()
    check_callees(file.model, translation.dialect)
    return format_listing(translation)
