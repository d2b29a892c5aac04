"""One row per case and session. Columns without a role are named as unused."""

from bridge.data.headings import ReadOptions
from bridge.data.table import Table
from bridge.data.wide_tables import LayoutMatch


def match_layout(table: Table, options: ReadOptions, is_forced: bool) -> LayoutMatch:
    """Match any table. Its roles and rows are checked when it is parsed."""
    return table, options
