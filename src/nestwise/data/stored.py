"""A frame's columns as arrays, each fetched and factorised once for all the checks and codings that need it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nestwise.arrays import Ints

FEW_TEXTS = 200  # Python searches so many before Arrow has compiled its pattern


class Distinct(NamedTuple):
    codes: Ints  # (rows,); −1 where missing
    kinds: Any  # an array of the values that they stand for, in order of appearance


class Stored:
    """pandas takes longer to find a column than a small fit to use it."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self.well_spelled: set[str] = set()
        self._arrays: dict[str, Any] = {}
        self._distinct: dict[str, Distinct] = {}

    def array(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = as_array(self.frame[name])
        return self._arrays[name]

    def distinct(self, name: str) -> Distinct:
        if name not in self._distinct:
            array = self.array(name)
            self._distinct[name] = Distinct(
                *(pd.factorize(array) if isinstance(array, np.ndarray) else array.factorize())
            )
        return self._distinct[name]


def as_array(column: pd.Series | pd.Index) -> Any:
    """A NumPy array, or one of pandas' own."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def is_textual(dtype: Any) -> bool:
    """Whether a column holds text, categories or Python objects."""
    return dtype.kind in "OU"
