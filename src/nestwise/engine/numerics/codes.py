"""Numbering the distinct rows of some columns."""

import numpy as np
from pandas import factorize

from nestwise.arrays import Floats, Ints


def distinct(*columns: Floats) -> Ints:
    """Codes of the distinct rows, in order of appearance. Hashing is far quicker than sorting rows."""
    codes, bound = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        small = column.dtype.kind in "iu" and column.min() >= 0 and column.max() < 2**24
        part = column if small else factorize(column, use_na_sentinel=False)[0]
        size = int(part.max()) + 1
        if bound * size >= 2**62:
            codes, bound = factorize(codes)[0], len(codes)
        codes, bound = codes * size + part, bound * size
    return factorize(codes)[0]


def examples(codes: Ints) -> Ints:
    """A position at which each code occurs."""
    chosen = np.empty(codes.max() + 1, int)
    chosen[codes] = np.arange(len(codes))
    return chosen
