"""Format values as R assignments that R parses bit-exactly."""

import math
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np

from bridge.arrays import FloatArray

type DumpValue = FloatArray | float | str | Sequence[str]

_CELLS_PER_LINE = 10


def format_assignments(values: Mapping[str, DumpValue]) -> str:
    """Return one assignment per value. Arrays are column-major, with NA for NaN."""
    return "".join(f"`{name}` <- {_format_value(value)}\n" for name, value in values.items())


def _format_value(value: DumpValue) -> str:
    array = np.atleast_1d(np.asarray(value))
    if array.dtype.kind == "U":
        cells = [_format_string(text) for text in array.tolist()]
    else:
        distinct, indices = np.unique(array.astype(float).ravel("F"), return_inverse=True)
        literals = [_format_number(number) for number in distinct.tolist()]
        cells = [literals[index] for index in indices.tolist()]
    offsets = range(0, len(cells), _CELLS_PER_LINE)
    vector = "c(" + ",\n  ".join(", ".join(cells[i : i + _CELLS_PER_LINE]) for i in offsets) + ")"
    if array.ndim > 1:
        return f"structure({vector}, .Dim = c({', '.join(map(str, array.shape))}))"
    return cells[0] if len(cells) == 1 else vector


def _format_string(text: str) -> str:
    """Escape to ASCII, so that parsing depends on neither `text` nor R's locale."""
    return '"' + re.sub(r'[^ -~]|["\\`]', lambda c: f"\\U{{{ord(c[0]):08x}}}", text) + '"'


def _format_number(value: float) -> str:
    """Return a decimal literal if R parses it exactly, and otherwise a hexadecimal one.

    R divides the digits by a power of ten in extended precision and rounds again. That is exact if
    both operands are exact and the quotient is not nearly halfway between two doubles.
    """
    if not math.isfinite(value):
        return "NA" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    if value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    if 1e-8 <= abs(value) < 1e14:
        text = f"{value:.14g}"
        spacing = abs(value - math.nextafter(value, 0))
        if float(text) == value and abs(Fraction(text) - Fraction(value)) < 0.49 * spacing:
            return text
    return value.hex()
