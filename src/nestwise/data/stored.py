"""A frame's columns as arrays, each fetched and factorised once for all the checks and codings that need it."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from nestwise.arrays import Bools, Ints

FEW_TEXTS = 200  # Python searches so many before Arrow has compiled its pattern
GLANCE = 1000  # cells that show what a column holds
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_BLANK = r"[ \t\r\n\xa0]*|nan|NaN|<NA>"  # what other programs, and astype(str), make of a missing text


class Distinct(NamedTuple):
    codes: Ints  # (rows,); −1 where missing
    kinds: Any  # an array of the values that they stand for, in order of appearance

    def only(self, kept: Bools) -> "Distinct":
        """With the other kinds missing."""
        if kept.all():
            return self
        renumbered = np.where(kept, np.cumsum(kept) - 1, -1)
        return Distinct(np.append(renumbered, -1)[self.codes], self.kinds[kept])


class Stored:
    """pandas takes longer to find a column than a small fit to use it."""

    def __init__(self, frame: pd.DataFrame, arrays: dict[Any, Any] | None = None) -> None:
        self.frame = frame
        self.well_spelled: set[str] = set()
        self._with_blanks: set[str] = set()
        self._arrays: dict[Any, Any] = arrays or {}
        self._distinct: dict[str, Distinct] = {}

    def array(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = as_array(self.frame[name])
        return self._arrays[name]

    def may_hold_text(self, name: str) -> bool:
        array = self.array(name)
        return name in self._distinct or (is_textual(array.dtype) and not boxes_numbers(array))

    def distinct(self, name: str) -> Distinct:
        """The values of a column of text. Blank text is missing, as it is in files."""
        if name not in self._distinct:
            array = self.array(name)
            codes, kinds = pd.factorize(array) if isinstance(array, np.ndarray) else array.factorize()
            if (blank := _blank(kinds)).any():
                self._with_blanks.add(name)
            self._distinct[name] = Distinct(codes, kinds).only(~blank)
        return self._distinct[name]

    def has_blanks(self, name: str) -> bool:
        self.distinct(name)
        return name in self._with_blanks


def _blank(kinds: Any) -> Bools:
    if len(kinds) > FEW_TEXTS:
        return np.asarray(compute.match_substring_regex(as_strings(kinds), f"^(?:{_BLANK})$").fill_null(False))
    is_blank = re.compile(_BLANK).fullmatch
    return np.array([isinstance(own, str) and bool(is_blank(own)) for own in np.asarray(kinds, object)], bool)


def as_strings(cells: Any) -> pa.Array:
    """Cells as Arrow's text; none of them if they are binary data."""
    try:
        return pa.array(pd.array(cells, "string[pyarrow]", copy=False))
    except UnicodeError:
        return pa.nulls(len(cells), pa.string())


def distinct_enough(cells: Any) -> Any:
    """Each value at least once. If they seem all to differ, as persons' ids do, looking for repeats would not pay."""
    if len(cells) > GLANCE and len(cells[:GLANCE].unique()) == GLANCE:
        return cells
    return cells.unique()


def as_array(column: pd.Series | pd.Index) -> Any:
    """A NumPy array, or one of pandas' own."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def boxes_numbers(array: Any) -> bool:
    """Whether a column holds Python objects that are all numbers, and so no text to check."""
    return array.dtype == object and pd.api.types.infer_dtype(array) in _NUMBERS


def is_textual(dtype: Any) -> bool:
    """Whether a column holds text, categories or Python objects."""
    return dtype.kind in "OU"
