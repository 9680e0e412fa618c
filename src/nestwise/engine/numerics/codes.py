"""Numbering the distinct rows of some columns."""

import numpy as np
from pandas import factorize

from nestwise.arrays import Floats, Ints

SMALL = 2**24  # whole numbers under this serve as their own codes
MOST_CODES = 2**62  # combined codes are renumbered before they can overflow


def distinct(*columns: Floats) -> Ints:
    """Codes of the distinct rows, in order of appearance. Hashing is far quicker than sorting rows."""
    codes = np.zeros(len(columns[0]), np.int64)
    bound = 1
    for column in columns:
        small = column.dtype.kind in "iu" and column.min() >= 0 and column.max() < SMALL
        part = column if small else factorize(column, use_na_sentinel=False)[0]
        size = int(part.max()) + 1
        if bound * size >= MOST_CODES:
            codes = factorize(codes)[0]
            bound = len(codes)
        codes = codes * size + part
        bound *= size
    return factorize(codes)[0]


def examples(codes: Ints) -> Ints:
    """A position at which each code occurs."""
    chosen = np.empty(codes.max() + 1, int)
    chosen[codes] = np.arange(len(codes))
    return chosen
