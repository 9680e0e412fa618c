"""Read a data file into a frame."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from nestwise.data.checks.other_rows import refuse_other_rows
from nestwise.data.files.cells import interpret
from nestwise.data.files.request import Codes, Request, Table
from nestwise.data.files.source import locate, unpacked
from nestwise.data.files.typed import read_parquet, read_statistical


def read(
    path: str | Path,
    *,
    columns: list[str] | Callable[[str], bool] | None = None,
    names: list[str] | None = None,
    missing_codes: Codes | Mapping[str, Codes] | None = None,
    numeric: list[str] | None = None,
    sheet: str | None = None,
    header: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, .dat, Excel, SPSS, Stata, SAS or Parquet file, compressed or not.

    Parameters
    ----------
    path
        The data file.
    columns
        The columns to load: their names, or a function that says whether a name is wanted. By default all.
    names
        Names for the columns of a file that has no header, in order.
    missing_codes
        Values that mean missing, such as -99, besides those that the file declares. A list holds for
        every column; a dictionary gives a list for each.
    numeric
        Columns to read as numbers although they look like ids (007) or are stored as text.
    sheet
        The sheet to read, if a workbook has several with data.
    header
        The line or row that holds the column names, counted from 1. By default it is found.
    separator
        The character between values, or "tab" or "space". By default it is found.
    decimal
        The decimal mark, "." or ",". Needed only if a file leaves open what 1,234 means.
    encoding
        The encoding of the text, if it is not UTF-8, UTF-16 or Windows-1252.

    Returns
    -------
    pandas.DataFrame
        The data. Its ``attrs`` hold ``variable_labels`` and ``value_labels`` by column, ``columns``
        (the names of all the file's columns), ``source`` (the file's path) and ``stray``: for each
        column that stays text though it is mostly numbers, a message that names the cell responsible.

    Raises
    ------
    InputError
        If the file cannot be read, or can be read in more than one way.
    """
    request = Request(
        columns=columns if columns is None or callable(columns) else _listed(columns),
        names=None if names is None else [str(name) for name in _listed(names)],
        missing_codes=(
            {name: _listed(codes) for name, codes in missing_codes.items()}
            if isinstance(missing_codes, Mapping)
            else _listed(missing_codes)
        ),
        numeric=_listed(numeric),
        sheet=sheet,
        header=header,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
    )
    file = locate(path)
    with unpacked(file) as (contents, kind):
        table = _load(contents, kind, request)

    values = {}
    stray = {}
    for name in request.select(table.known):
        values[name], reason = interpret(name, table, request)
        if reason:
            stray[name] = reason
    frame = pd.DataFrame(values, copy=False)
    unwanted = {name: column for name, column in table.columns.items() if name not in values}
    refuse_other_rows(
        pd.DataFrame(unwanted | values, copy=False) if unwanted else frame, values, table.unit, kinds=table.kinds
    )
    frame.index = pd.RangeIndex(len(frame))
    frame.attrs = {
        "variable_labels": table.variable_labels,
        "value_labels": table.value_labels,
        "columns": tuple(table.known),
        "source": str(file),
        "stray": stray,
    }
    return frame


def _load(path: Path, kind: str, request: Request) -> Table:
    """Each format's library is imported only when a file needs it."""
    if kind == "text":
        from nestwise.data.files.delimited import read_delimited

        return read_delimited(path, request)
    if kind in ("excel", "ods"):
        from nestwise.data.files.workbook import read_workbook

        return read_workbook(path, kind, request)
    return read_parquet(path, request) if kind == "parquet" else read_statistical(path, kind, request)


def _listed(values: Any) -> list[Any]:
    """A list from none, one or several values."""
    if values is None:
        return []
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
