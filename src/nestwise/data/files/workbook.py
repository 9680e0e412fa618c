"""Read one sheet of an Excel or OpenDocument workbook."""

from datetime import date, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nestwise.data.files.cells import whole_if_exact
from nestwise.data.files.layout import data_rows, find_layout, sample
from nestwise.data.files.numerals import EXACT_INTEGERS
from nestwise.data.files.request import Request, Table
from nestwise.data.files.source import reading
from nestwise.errors import InputError, some, unknown


def read_workbook(path: Path, kind: str, request: Request) -> Table:
    """The wanted columns of the sheet that was named, or of the only one with data."""
    request.refuse(["separator", "encoding"], "a workbook")
    with reading("a workbook"), path.open("rb") as file:
        merges = kind == "excel"  # calamine does not report those of OpenDocument
        sheet = _choose(CalamineWorkbook.from_filelike(file), request.sheet, merges)
        grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        if merges:
            _fill_merged(grid, sheet)

    rows = [(number, [_text(value, request.decimal) for value in row]) for number, row in enumerate(grid, 1)]
    layout = find_layout(sample(rows, request.header or 1), request, "row")
    positions = layout.locate(request.select(layout.names))
    body = list(data_rows(rows, layout, "row"))
    index = pd.Index([number for number, _ in body])

    columns = {}
    for name, i in positions.items():
        values = [grid[number - 1][i] for number, _ in body]
        present = [value for value in values if value != ""]
        if all(type(value) in (int, float) for value in present):
            numbers = [np.nan if value == "" else value for value in values]
            columns[name] = whole_if_exact(pd.Series(numbers, index, dtype=float))
        elif all(isinstance(value, date) for value in present):
            columns[name] = pd.Series([value or None for value in values], index, dtype="datetime64[us]")
        elif all(isinstance(value, time | timedelta) for value in present):
            columns[name] = pd.Series(pd.to_timedelta([str(value) or None for value in values]), index)
        else:
            columns[name] = pd.Series([cells[i] for _, cells in body], index, dtype=str)
    # Cells stored as numbers say nothing of how the numbers typed as text were meant, so no mark is presumed.
    return Table(columns, layout.names, "row")


def _choose(book: CalamineWorkbook, name: str | None, merges: bool) -> CalamineSheet:
    load = partial(book.get_sheet_by_name, load_merged_cells=merges)
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if name is not None:
        if name not in (names := [sheet.name for sheet in sheets]):
            raise unknown("sheet", name, names)
        return load(name)
    visible = (load(s.name) for s in sheets if s.visible == SheetVisibleEnum.Visible)
    filled = [sheet for sheet in visible if sheet.height]
    tables = [sheet for sheet in filled if sheet.height > 1 and sheet.width > 1] or filled
    if not tables:
        raise InputError("The workbook is empty.")
    if len(tables) > 1:
        listed = some((repr(sheet.name) for sheet in tables), 12)
        raise InputError(f"The workbook has several sheets with data: {listed}. Choose one with sheet=.")
    return tables[0]


def _fill_merged(grid: list[list[Any]], sheet: CalamineSheet) -> None:
    """A cell merged down a column, such as a school beside its pupils, belongs to each of those rows."""
    for (top, left), (bottom, right) in sheet.merged_cell_ranges:
        if left == right:
            for row in grid[top + 1 : bottom + 1]:
                row[left : left + 1] = grid[top][left : left + 1]


def _text(value: object, decimal: str | None) -> str:
    """A cell as text. A stored number is spelled so that it cannot be taken for thousands."""
    if not isinstance(value, float):
        return str(value)
    if value.is_integer() and abs(value) < EXACT_INTEGERS:  # a larger one must not pass for an exact id
        return str(int(value))
    text = repr(value)
    return (text + "0" if text[-4:-3] == "." else text).replace(".", decimal or ".")
