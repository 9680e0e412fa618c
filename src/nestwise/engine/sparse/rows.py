"""Sparse rows whose entries all meet in a factor's layout, and their products with it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from nestwise.arrays import Floats, Ints
from nestwise.engine.numerics.compiled import kernel
from nestwise.engine.sparse.cholesky import stored_column
from nestwise.engine.sparse.layout import Layout


class Pattern(NamedTuple):
    """The entries of a matrix, row by row. Values are (any, entries): several matrices with this pattern.

    Indices are unsigned, which spares a kernel the test for negative ones.
    """

    columns: Ints  # rising within each row
    row_end: Ints  # for each entry, where its row ends
    column_edges: Ints  # runs of ``by_column``
    by_column: Ints  # the entries, column by column

    @classmethod
    def of(cls, matrix: Any) -> "Pattern":
        """Of a CSR matrix with sorted indices."""
        entries = csr_array((np.arange(matrix.nnz, dtype=np.uint32), matrix.indices, matrix.indptr), matrix.shape)
        transposed = entries.tocsc()
        row_end = np.repeat(matrix.indptr[1:].astype(np.uint32), np.diff(matrix.indptr))
        return cls(matrix.indices.astype(np.uint32), row_end, transposed.indptr.astype(np.uint32), transposed.data)


@kernel
def minus_gram(layout: Layout, pattern: Pattern, values: Floats) -> Floats:
    """−Σ R'R over the matrices R, stored as a factor is."""
    stored = np.zeros(layout.starts[-1])
    sums = np.zeros(len(layout.panel))
    for column in range(len(sums)):
        for place in range(pattern.column_edges[column], pattern.column_edges[column + 1]):
            entry = pattern.by_column[place]
            for matrix in range(len(values)):
                own = values[matrix, entry]
                for other in range(entry, pattern.row_end[entry]):
                    sums[pattern.columns[other]] -= own * values[matrix, other]
        rows, start = stored_column(layout, column)
        for place in range(len(rows)):
            stored[start + place] = sums[rows[place]]
            sums[rows[place]] = 0.0
    return stored


@kernel
def times_symmetric(layout: Layout, pattern: Pattern, values: Floats, stored: Floats) -> Floats:
    """R N, only where R has entries, for a symmetric N that is stored as a factor is."""
    product = np.zeros_like(values)
    spread = np.zeros(len(layout.panel))
    for column in range(len(spread)):
        rows, start = stored_column(layout, column)
        for place in range(len(rows)):
            spread[rows[place]] = stored[start + place]
        spread[column] /= 2  # the loop below meets the diagonal twice
        for place in range(pattern.column_edges[column], pattern.column_edges[column + 1]):
            entry = pattern.by_column[place]
            for matrix in range(len(values)):
                own = values[matrix, entry]
                total = 0.0
                for other in range(entry, pattern.row_end[entry]):
                    shared = spread[pattern.columns[other]]
                    total += shared * values[matrix, other]
                    product[matrix, other] += shared * own
                product[matrix, entry] += total
    return product


def with_values(pattern: Any, values: Floats) -> Any:
    return csr_array((values, pattern.indices, pattern.indptr), pattern.shape)


def weighted_sums(groups: Any, values: Floats, rows: Any) -> tuple[Any, Floats]:
    """A B for CSR matrices: its sorted pattern, and its values for each set of A's ``values`` (any, entries).

    Unlike SciPy's product, it keeps the entries that happen to be zero.
    """
    indices = tuple(own.astype(np.uint32) for own in (groups.indptr, groups.indices, rows.indptr, rows.indices))
    edges, columns, sums = _weighted_sums(indices, np.ascontiguousarray(values), rows.data, rows.shape[1])
    pattern = csr_array((np.arange(len(columns)), columns, edges), (groups.shape[0], rows.shape[1]))
    pattern.sort_indices()
    return pattern, sums.take(pattern.data, axis=1)


@kernel
def _weighted_sums(indices: Any, values: Floats, data: Floats, width: int) -> tuple[Ints, Ints, Floats]:
    group_edges, members, row_edges, columns = indices
    n_groups = len(group_edges) - 1
    edges = np.zeros(n_groups + 1, np.int32)
    last_group = np.full(width, -1)
    for group in range(n_groups):
        size = 0
        for member in range(group_edges[group], group_edges[group + 1]):
            row = members[member]
            for entry in range(row_edges[row], row_edges[row + 1]):
                size += last_group[columns[entry]] != group
                last_group[columns[entry]] = group
        edges[group + 1] = edges[group] + size

    found = np.empty(edges[-1], np.int32)
    sums = np.zeros((len(values), edges[-1]))
    place = np.full(width, -1)
    used = 0
    for group in range(n_groups):
        for member in range(group_edges[group], group_edges[group + 1]):
            row = members[member]
            for entry in range(row_edges[row], row_edges[row + 1]):
                column = columns[entry]
                if place[column] < edges[group]:
                    place[column] = used
                    found[used] = column
                    used += 1
                for matrix in range(len(values)):
                    sums[matrix, place[column]] += values[matrix, member] * data[entry]
    return edges, found, sums
