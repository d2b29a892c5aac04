"""Write and read the CSV files of results, whose text a spreadsheet never runs as a formula."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from bridge.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

# Leading apostrophes are part of the pattern so that adding one can always be undone.
_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_PLAIN_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write a table with plain, full-precision numbers and an empty cell for NaN.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. The index is
    written if it has a name.
    """
    table = frame.reset_index(drop=not any(frame.index.names)).rename(columns=_escape_formula)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].astype(object).map(_escape_formula)
    table.to_csv(path, index=False, encoding="utf-8", lineterminator="\n")


def read_result_csv(path: str | Path, text_columns: Collection[str] = ("case",)) -> pd.DataFrame:
    """Read what `write_csv` wrote. `text_columns` stay text, even if they are all digits."""
    import pandas as pd

    try:
        if not Path(path).is_file():  # Reading a pipe or a device might never end.
            raise ValueError("it is not a regular file")
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(text_columns, str),
            keep_default_na=False,
            na_values=[""],
            encoding="utf-8",
        )
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged ({error}). Write it again.") from None
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_unescape_formula)
    return table.rename(columns=_unescape_formula)


def _escape_formula(cell: object) -> object:
    is_formula = isinstance(cell, str) and _FORMULA.match(cell)
    return f"'{cell}" if is_formula and not _PLAIN_NUMBER.fullmatch(str(cell)) else cell


def _unescape_formula(cell: object) -> object:
    return cell.removeprefix("'") if isinstance(cell, str) and _FORMULA.match(cell) else cell
