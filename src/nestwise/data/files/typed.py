"""Read the formats that name and type their own columns: SPSS, Stata, SAS and Parquet."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nestwise.data.files.cells import whole_if_exact
from nestwise.data.files.numerals import EXACT_INTEGERS
from nestwise.data.files.request import Request, Table
from nestwise.data.files.source import reading
from nestwise.data.frame import plain
from nestwise.errors import InputError

_LAYOUT_OPTIONS = ["names", "sheet", "header", "separator"]
_READERS = {
    "sav": ("read_sav", "an SPSS file"),
    "por": ("read_por", "an SPSS portable file"),
    "dta": ("read_dta", "a Stata file"),
    "sas7bdat": ("read_sas7bdat", "a SAS file"),
    "xpt": ("read_xport", "a SAS transport file"),
}
_DAY = 86_400  # seconds
# The display formats that mark a number as a time: a pattern, its unit in seconds, and its zero (none for a duration).
_SPSS_TIMES = [
    (r"[DM]?TIME[\d.]*", 1, None),
    (r"([AEJS]?DATE|DATETIME|YMDHMS|QYR|MOYR|WKYR)[\d.]*", 1, "1582-10-14"),
]
_STATA_TIMES = [(r"%-?t[cC].*", 0.001, "1960-01-01"), (r"%-?t?d.*", _DAY, "1960-01-01")]
_SAS_TIMES = [
    (r"(TIME|TIMEAMPM|HHMM|MMSS|HOUR|TOD|(IS|[BE])8601TM)[\d.]*", 1, None),
    (r"(DATETIME|DATEAMPM|MDYAMPM|DTDATE|(IS|[BE])8601D[TN])[\d.]*", 1, "1960-01-01"),
    (r"(DATE|WEEKDAT[EX]|WORDDAT[EX]|MONYY|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|(IS|[BE])8601DA)[\d.]*", _DAY, "1960-01-01"),
]
_TIMES: dict[str, Sequence[tuple[str, float, str | None]]] = {
    "sav": _SPSS_TIMES,
    "por": _SPSS_TIMES,
    "dta": _STATA_TIMES,
    "sas7bdat": _SAS_TIMES,
    "xpt": _SAS_TIMES,
}
_MOST_SECONDS = 9e12  # about 285,000 years: what pandas can hold in microseconds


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
        frame, meta = load(str(path), usecols=wanted, disable_datetime_conversion=True, **options)
        columns = _by_row_number(frame, wanted)
    return Table(
        {name: _decoded(column, kind, meta.original_variable_types[name]) for name, column in columns.items()},
        known,
        typed=True,
        variable_labels={name: label for name, label in meta.column_names_to_labels.items() if label},
        value_labels={
            name: {plain(code): label for code, label in labels.items()}
            for name, labels in meta.variable_value_labels.items()
            if name in columns
        },
    )


def _decoded(column: pd.Series, kind: str, display: str | None) -> pd.Series:
    """Dates and durations as such. pyreadstat's own conversion wraps at 24 hours, and fails beyond the year 9999."""
    for pattern, unit, zero in _TIMES[kind]:
        is_time = column.dtype.kind in "if" and re.fullmatch(pattern, display or "", re.IGNORECASE)
        if is_time and not (column.abs() * unit > _MOST_SECONDS).any():
            elapsed = (column.to_numpy(float) * (unit * 1e6)).round().astype("timedelta64[us]")
            return pd.Series(elapsed if zero is None else np.datetime64(zero, "us") + elapsed, column.index)
    return whole_if_exact(column)


def read_parquet(path: Path, request: Request) -> Table:
    """The wanted columns of a Parquet file. A stored index that has a name is a column like any other."""
    description = "a Parquet file"
    request.refuse([*_LAYOUT_OPTIONS, "encoding"], description)
    from pyarrow.parquet import ParquetFile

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
