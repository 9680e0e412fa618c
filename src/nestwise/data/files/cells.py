"""Decide what each column of a file holds: numbers, ids or words."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from nestwise.data.files import numerals
from nestwise.data.files.request import Codes, Request, Table
from nestwise.data.stored import GLANCE, distinct_enough
from nestwise.errors import InputError, count

_TRUTH = {"True": True, "TRUE": True, "true": True, "False": False, "FALSE": False, "false": False}
_SHOWN = 40  # characters of a cell in a message


def interpret(name: str, table: Table, request: Request) -> tuple[pd.Series, str | None]:
    """A column's values and, if it stays text though it is mostly numbers, the reason."""
    column = table.columns[name]
    codes = request.codes(name)
    if not is_text(column):
        return _without(column, codes), None

    mark = request.decimal or numerals.presumed_mark(table.marks, table.separator)
    if not table.typed and (plain := _plain_numbers(column, mark)) is not None:
        return _without(plain, codes), None

    missing = _spellings(codes, table.typed)
    kinds = pd.Series(distinct_enough(column.array))
    is_tidy = _present(kinds, missing).equals(kinds)
    cells = column if is_tidy else _present(column, missing)
    if name not in request.numeric and not _mostly_numbers(cells):
        if not table.typed and cells.iloc[0] in _TRUTH and cells.isin(_TRUTH).all():
            cells = cells.map(_TRUTH)
        elif is_tidy:
            table.kinds[name] = kinds.array
        return cells.reindex(column.index), None

    values, reason = _numbers(name, cells, table, request)
    if reason and name in request.numeric:
        raise InputError(reason)
    return (values if reason else _without(values, codes)).reindex(column.index), reason


def _present(column: pd.Series, missing: list[str]) -> pd.Series:
    """The cells that are not missing, without stray spaces."""
    cells = column.str.strip()
    absent = cells.isna() | cells.isin(missing)
    return cells[~absent] if absent.any() else cells


def is_text(column: pd.Series) -> bool:
    """Whether every value that is present is a string."""
    return pd.api.types.infer_dtype(column, skipna=True) == "string"


def whole_if_exact(column: pd.Series) -> pd.Series:
    """Integers for complete whole numbers, from formats that store every number as a float."""
    if column.dtype.kind == "f" and ((column.abs() < numerals.EXACT_INTEGERS) & (column.round() == column)).all():
        return column.astype("int64")
    return column


def _plain_numbers(column: pd.Series, mark: str | None) -> pd.Series | None:
    """The column as numbers, in the usual case that needs no judgement: no ids, odd spellings or doubtful marks."""
    cells = pa.array(column)
    glance = _blanked(cells[:GLANCE])  # a cast that fails is slow, so words and gaps are found out early
    whole = not compute.any(compute.match_substring_regex(glance, "[.,eE]")).as_py()
    if not (whole or mark) or _cast(glance, whole, mark) is None:
        return None
    values = None if glance.null_count else _cast(cells, whole, mark)
    if values is None or np.isnan(values).any():
        cells = _blanked(cells)
        if (values := _cast(cells, whole, mark)) is None:
            return None
    if max(np.fmax.reduce(values), -float(np.fmin.reduce(values))) >= numerals.EXACT_INTEGERS:
        return None
    if whole or not any((part != part.round())[np.isfinite(part)].any() for part in (values[:GLANCE], values)):
        from_zero = cells.filter(compute.starts_with(cells, "0"))
        may_be_ids = compute.any(compute.match_substring_regex(from_zero, "^0[^.,]")).as_py()
    else:
        may_be_ids = len(_dotted_ids(cells.drop_null().to_pandas())) > 0
    if may_be_ids:
        return None
    return pd.Series(values, column.index, copy=True)


def _blanked(cells: pa.Array) -> pa.Array:
    return compute.if_else(compute.is_in(cells, pa.array(numerals.MISSING, cells.type)), None, cells)


def _cast(cells: pa.Array, whole: bool, mark: str | None) -> Any:
    """The cells as a NumPy array of numbers; None if one is anything else."""
    if mark == "," and compute.any(compute.match_substring(cells, ".")).as_py():
        return None
    written = compute.replace_substring(cells, ",", ".") if mark == "," else cells
    with suppress(pa.ArrowInvalid):
        return written.cast("int64" if whole else "float64").to_numpy(zero_copy_only=False)
    return None


def _all_match(cells: pd.Series, pattern: str) -> bool:
    return len(cells) > 0 and all(part.str.fullmatch(pattern).all() for part in (cells.iloc[:GLANCE], cells))


def _numbers(name: str, cells: pd.Series, table: Table, request: Request) -> tuple[pd.Series, str | None]:
    """The cells as numbers; or as text, with the reason."""

    def first(offenders: pd.Series) -> str:
        cell = offenders.iloc[0]
        shown = cell if len(cell) <= _SHOWN else cell[:_SHOWN] + "…"
        return f"{table.unit} {offenders.index[0]} holds {shown!r}"

    def as_text(why: str) -> tuple[pd.Series, str]:
        return (
            cells,
            f"Column {name!r} is read as text: {why}. To read it as numbers, give numeric=[{name!r}].",
        )

    others = cells[~cells.str.fullmatch("[0-9]+")]
    blanks = others.index[others.str.lower().isin(numerals.MISSING_AMONG_NUMBERS)]
    if len(blanks):
        cells = cells.drop(blanks)
        others = others.drop(blanks)

    if name not in request.numeric and len(cells):
        if len(ids := _ids(cells)):
            return as_text(f"{first(ids)}, which looks like an id")
        if table.typed:
            return as_text(f"the file stores it so, and {first(cells)}")

    mark = request.decimal
    doubtful = cells.iloc[:0]
    if mark is None:
        mark, doubtful = numerals.decimal_mark(cells, table.marks, table.separator)
    stray = others[~others.str.fullmatch(numerals.NUMBER[mark])]
    if len(stray):
        more = f" ({count(len(stray), 'cell')} in all)" if len(stray) > 1 else ""
        return cells, (
            f"Column {name!r} is mostly numbers, but {first(stray)}{more}. "
            "Correct that, or list it in missing_codes= if it means missing."
        )
    if len(doubtful):
        raise InputError(
            f"In column {name!r}, {first(doubtful)}, which could have decimals or thousands. "
            "Name the decimal mark: decimal='.' or decimal=','."
        )
    return numerals.to_numbers(cells, mark), None


def _ids(cells: pd.Series) -> pd.Series:
    """The cells that numbers would not keep apart: too long, padded with zeros among whole numbers, or dotted."""
    long = cells[cells.str.fullmatch(r"[-+]?[0-9]{16,}(?:[.,]0*)?")]
    long = long[long.str.replace(",", ".").astype(float).abs() >= numerals.EXACT_INTEGERS]
    if len(long):
        return long
    if _all_match(cells, r"-?[0-9]+(?:[.,]0)?"):
        return cells[cells.str.match("0[0-9]")]
    return _dotted_ids(cells)


def _dotted_ids(cells: pd.Series) -> pd.Series:
    """In a column of ids such as school.class, those that would merge as numbers: 1.10 where there is also 1.1."""
    if not _all_match(cells, r"[0-9]+\.[1-9][0-9]*|-[0-9]+|9{2,}"):  # the latter are codes for missing
        return cells.iloc[:0]
    padded = cells[cells.str.fullmatch(r".*\..*0")]
    return padded[padded.str.rstrip("0").isin(cells)]


def _mostly_numbers(cells: pd.Series) -> bool:
    """Whether at least half of the cells, or of the distinct values, are meant as numbers."""
    glance = cells.iloc[:: len(cells) // GLANCE + 1]
    glance = glance[~glance.str.lower().isin(numerals.MISSING_AMONG_NUMBERS)]
    if glance.empty:
        return True
    numeric = glance.str.fullmatch(numerals.NUMBER_LIKE)
    return 2 * numeric.sum() >= len(glance) or 2 * glance[numeric].nunique() > glance.nunique()


def _numeric_codes(codes: Codes) -> list[float]:
    numbers = []
    for code in codes:
        with suppress(ValueError):
            numbers.append(float(code))
    return numbers


def _spellings(codes: Codes, typed: bool) -> list[str]:
    """The text that stands for a missing value: -99 may be written -99, -99.0 or -99,00."""
    spellings = {"", *(str(code).strip() for code in codes), *(() if typed else numerals.MISSING)}
    for number in _numeric_codes(codes):
        written = [f"{number:.{places}f}" for places in range(7) if round(number, places) == number]
        spellings.update(written, (text.replace(".", ",") for text in written if text[-4:-3] != "."))
    return list(spellings)


def _without(column: pd.Series, codes: Codes) -> pd.Series:
    """The column with its missing codes blanked."""
    if not codes or column.dtype.kind in "bmM":
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        present = column.cat.categories
        coded = present.isin(_numeric_codes(codes)) | present.isin(_spellings(codes, typed=True))
        return column.cat.remove_categories(present[coded])
    numbers = _numeric_codes(codes)
    numbers += [float(np.float32(n)) for n in numbers if n % 1]  # as Stata stores 99.9
    return column.mask(column.isin(numbers))
