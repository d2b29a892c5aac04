"""Self-contained HTML pages and their tables. Every value in a template is escaped."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from bridge.formatting import (
    choose_table_decimals,
    format_interval_end,
    format_number,
    format_probability,
)

if TYPE_CHECKING:
    import pandas as pd

# These columns share one last decimal, which the rows' SDs or the widths of their intervals set.
_LOCATION_FORMATTERS: dict[str, Callable[[float, float], str]] = {
    **dict.fromkeys(("mean", "median", "sd"), format_number),
    **dict.fromkeys(("q2.5", "q97.5", "lower", "upper"), format_interval_end),
}
_DECIMALS = {"r_hat": 3, "ess_bulk": 0, "ess_tail": 0}


class FormattedTable(NamedTuple):
    columns: list[str]
    is_numeric: list[bool]
    rows: list[list[str]]
    omitted_count: int


def format_table(
    frame: pd.DataFrame, decimals: Mapping[str, int] | None = None, limit: int = 300
) -> FormattedTable:
    """Format the first `limit` rows of `frame`. A named index becomes the first column."""
    head, decimals = frame.head(limit), {**_DECIMALS, **(decimals or {})}
    if any(name is not None for name in frame.index.names):
        head = head.reset_index()
    columns = [str(column) for column in head.columns]
    records = [dict(zip(columns, row, strict=True)) for row in head.to_numpy(object, na_value=None)]
    spreads = list(map(_get_spread, records))
    if (shared := choose_table_decimals(spreads)) is not None:
        decimals = dict.fromkeys(_LOCATION_FORMATTERS, shared) | {"mcse": shared + 1} | decimals
    rows = [
        [_format_cell(name, value, decimals.get(name), spread) for name, value in record.items()]
        for record, spread in zip(records, spreads, strict=True)
    ]
    is_numeric = [dtype.kind in "iuf" for dtype in head.dtypes]
    return FormattedTable(columns, is_numeric, rows, len(frame) - len(head))


def _get_spread(row: Mapping[str, Any]) -> float | None:
    low, high = row.get("q2.5", row.get("lower")), row.get("q97.5", row.get("upper"))
    width = high - low if isinstance(low, float) and isinstance(high, float) else None
    return min((s for s in (width, row.get("sd")) if isinstance(s, float) and s > 0), default=None)


def _format_cell(column: str, value: Any, decimals: int | None, spread: float | None) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return "" if value is None else str(value)
    if decimals is not None and abs(float(value)) < 1e15:
        return f"{float(value):z,.{decimals}f}"
    if spread and column in _LOCATION_FORMATTERS:
        return _LOCATION_FORMATTERS[column](float(value), spread)
    if column.startswith("p_"):
        return format_probability(float(value))
    return format_number(float(value), digits=2 if column == "mcse" else 3)


_ENVIRONMENT = Environment(
    loader=PackageLoader("bridge.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["number"] = format_number
_ENVIRONMENT.globals["format_table"] = format_table


def render_template(template: str, **context: Any) -> str:
    """Render a file of ``templates/``. One that extends ``base.html`` needs a ``title``."""
    return _ENVIRONMENT.get_template(template).render(**context)
