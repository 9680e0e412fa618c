"""Choosing rows of a table by the values in its columns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from nestwise.errors import unknown


def rows_where(table: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """Each column must hold the given value, or one of a list. None asks for a blank."""
    for name, value in where.items():
        if name not in table:
            raise unknown("column", name, table.columns)
        wanted = value if isinstance(value, list) else [value]
        table = table[table[name].isna() if value is None else table[name].isin(wanted)]
    return table
