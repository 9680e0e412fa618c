"""Sparse matrices that multiply arrays in lanes, along their last axis but for the lanes."""

from dataclasses import dataclass

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.numerics.compiled import kernel
from nestwise.engine.numerics.simd.lanes import lanes, view
from nestwise.engine.numerics.simd.vectors import WIDTH, filled


@dataclass(frozen=True)
class Sparse:
    bounds: Ints  # (rows + 1,) runs of entries
    columns: Ints
    entries: Floats
    n_columns: int

    @classmethod
    def of(cls, lengths: Ints, columns: Ints, n_columns: int, entries: Floats | None = None) -> "Sparse":
        """From the rows' numbers of entries, which are 1 unless given."""
        bounds = np.append(0, np.cumsum(lengths)).astype(np.uint64)
        return cls(bounds, columns.astype(np.uint32), np.ones(len(columns)) if entries is None else entries, n_columns)

    def times(self, values: Floats) -> Floats:
        """From (groups, any, columns, WIDTH) to (groups, any, rows, WIDTH)."""
        return _times(self.bounds, self.columns, self.entries, values)

    def transposed_times(self, values: Floats) -> Floats:
        """The other way."""
        return _transposed_times(self.bounds, self.columns, self.entries, self.n_columns, values)


@kernel
def _times(bounds: Ints, columns: Ints, entries: Floats, values: Floats) -> Floats:
    groups, each, width, _ = values.shape
    rows = len(bounds) - 1
    out = np.empty((groups, each, rows, WIDTH))
    given = view(lanes(values), 0, (groups * each, width))
    found = view(lanes(out), 0, (groups * each, rows))
    for a in range(0, len(given), 2):  # two sums at a time, so that neither waits for its last step
        b = min(a + 1, len(given) - 1)
        for row in range(rows):
            first = second = filled(0.0)
            for e in range(bounds[row], bounds[row + 1]):
                first += entries[e] * given[a, columns[e]]
                second += entries[e] * given[b, columns[e]]
            found[a, row] = first
            found[b, row] = second
    return out


@kernel
def _transposed_times(bounds: Ints, columns: Ints, entries: Floats, width: int, values: Floats) -> Floats:
    groups, each, rows, _ = values.shape
    out = np.zeros((groups, each, width, WIDTH))
    given = view(lanes(values), 0, (groups * each, rows))
    found = view(lanes(out), 0, (groups * each, width))
    for a in range(0, len(given), 2):
        b = min(a + 1, len(given) - 1)
        for row in range(rows):
            first = given[a, row]
            second = given[b, row]
            for e in range(bounds[row], bounds[row + 1]):
                entry = entries[e]
                column = columns[e]
                found[a, column] += entry * first
                if b > a:
                    found[b, column] += entry * second
    return out
