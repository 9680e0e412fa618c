"""Read the formats that name and type their own columns: SPSS, Stata, SAS and Parquet."""

from pathlib import Path

import pandas as pd

from nestwise.data.cells import whole_if_exact
from nestwise.data.frame import plain
from nestwise.data.numerals import EXACT_INTEGERS
from nestwise.data.request import Request, Table
from nestwise.data.source import reading
from nestwise.errors import InputError

_LAYOUT_OPTIONS = ["names", "sheet", "header", "separator"]
_READERS = {
    "sav": ("read_sav", "an SPSS file"),
    "por": ("read_por", "an SPSS portable file"),
    "dta": ("read_dta", "a Stata file"),
    "sas7bdat": ("read_sas7bdat", "a SAS file"),
    "xpt": ("read_xport", "a SAS transport file"),
}


def read_statistical(path: Path, kind: str, request: Request) -> Table:
    """The wanted columns with their labels. Values that the file declares missing are blank."""
    import pyreadstat

    function, description = _READERS[kind]
    request.refuse(_LAYOUT_OPTIONS + ["encoding"] * (kind == "por"), description)
    load = getattr(pyreadstat, function)
    options = {"encoding": request.encoding} if request.encoding else {}
    with reading(description):
        _, meta = load(str(path), metadataonly=True, **options)
    known = meta.column_names
    wanted = request.select(known)
    if not wanted:
        return Table({}, known)
    with reading(description):
        frame, meta = load(str(path), usecols=wanted, dates_as_pandas_datetime=True, **options)
        columns = _by_row_number(frame, wanted)
    return Table(
        {name: whole_if_exact(column) for name, column in columns.items()},
        known,
        typed=True,
        variable_labels={name: label for name, label in meta.column_names_to_labels.items() if label},
        value_labels={
            name: {plain(code): label for code, label in labels.items()}
            for name, labels in meta.variable_value_labels.items()
            if name in columns
        },
    )


def read_parquet(path: Path, request: Request) -> Table:
    """The wanted columns of a Parquet file. A stored index that has a name is a column like any other."""
    description = "a Parquet file"
    request.refuse([*_LAYOUT_OPTIONS, "encoding"], description)
    try:
        from pyarrow.parquet import ParquetFile
    except ImportError as error:
        raise InputError("Reading Parquet needs pyarrow. Install it with: pip install pyarrow") from error

    with reading(description), ParquetFile(path) as file:
        known = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    wanted = request.select(known)
    with reading(description), ParquetFile(path) as file:
        frame = file.read(wanted).to_pandas(ignore_metadata=True, integer_object_nulls=True, date_as_object=False)
    return Table(_by_row_number(frame, wanted), known, typed=True)


def _by_row_number(frame: pd.DataFrame, wanted: list[str]) -> dict[str, pd.Series]:
    if wanted and frame.empty:
        raise InputError("The file has column names but no rows of data.")
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return {name: _unboxed(frame[name]) for name in wanted}


def _unboxed(column: pd.Series) -> pd.Series:
    """Numbers held as Python objects become floats, or text if they are ids too long for a float."""
    boxed = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
    if column.dtype != object or pd.api.types.infer_dtype(column) not in boxed:
        return column
    numbers = column.astype(float)
    return column.map(str, na_action="ignore") if numbers.abs().max() >= EXACT_INTEGERS else numbers
