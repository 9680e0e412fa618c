"""A supernodal Cholesky factor, its solves, and the inverse where the factor has entries (Takahashi's equations)."""

from typing import Any

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.numerics.compiled import kernel, subkernel
from nestwise.engine.sparse import blas
from nestwise.engine.sparse.blas import PLAIN, TRANSPOSED
from nestwise.engine.sparse.layout import Layout


class Factor:
    """L, where L L' is the matrix whose lower half ``values`` holds. L replaces them; or NaN, if there is none."""

    def __init__(self, layout: Layout, values: Floats) -> None:
        self.layout = layout
        self.values = values
        if not _factorise(layout, values):
            values[:] = np.nan

    def forward(self, right: Floats) -> Floats:
        """L⁻¹ times (columns of L, any)."""
        return _forward(self.layout, self.values, np.array(right, order="C"))

    def backward(self, right: Floats) -> Floats:
        """L⁻ᵀ times the same."""
        return _backward(self.layout, self.values, np.array(right, order="C"))

    def inverse(self) -> Floats:
        """Entries of (L L')⁻¹, stored as the factor is."""
        return _invert(self.layout, self.values.copy())


@kernel
def places(layout: Layout, rows: Ints, columns: Ints) -> Ints:
    """Where entries of the symmetric matrix are stored."""
    found = np.empty(len(rows), np.int64)
    for entry in range(len(rows)):
        column = min(rows[entry], columns[entry])
        own, start = stored_column(layout, column)
        found[entry] = start + np.searchsorted(own, max(rows[entry], columns[entry]))
    return found


@subkernel
def stored_column(layout: Layout, column: int) -> tuple[Ints, int]:
    """Its rows from the diagonal down, and where their values begin."""
    panel = layout.panel[column]
    rows = layout.rows[layout.row_edges[panel] : layout.row_edges[panel + 1]]
    own = column - layout.edges[panel]
    return rows[own:], layout.starts[panel] + own * len(rows) + own


@subkernel
def _panel(layout: Layout, values: Floats, panel: int) -> tuple[Floats, int, int, Ints]:
    """Its values, width and height, and the rows below its own columns."""
    width = layout.edges[panel + 1] - layout.edges[panel]
    rows = layout.rows[layout.row_edges[panel] : layout.row_edges[panel + 1]]
    return values[layout.starts[panel] :], width, len(rows), rows[width:]


@subkernel
def _most_below(layout: Layout) -> int:
    most = 0
    for panel in range(len(layout.edges) - 1):
        height = layout.row_edges[panel + 1] - layout.row_edges[panel]
        most = max(most, height - (layout.edges[panel + 1] - layout.edges[panel]))
    return most


@subkernel
def _exchange(layout: Layout, values: Floats, below: Ints, block: Floats, where: Ints, fetch: bool) -> None:
    """Subtract the lower half of a square block from those rows and columns of later panels, or fetch it from them."""
    size = len(below)
    panel = -1
    height = 0
    for column in range(size):
        if layout.panel[below[column]] != panel:
            panel = layout.panel[below[column]]
            rows = layout.rows[layout.row_edges[panel] : layout.row_edges[panel + 1]]
            height = len(rows)
            place = below[column] - layout.edges[panel]
            for row in range(column, size):
                while rows[place] != below[row]:
                    place += 1
                where[row] = place
        stored = values[layout.starts[panel] + (below[column] - layout.edges[panel]) * height :]
        own = block[column * size :]
        for at in range(np.uint64(column), np.uint64(size)):
            if fetch:
                own[at] = stored[where[at]]
            else:
                stored[where[at]] -= own[at]


@subkernel
def _workspace(layout: Layout) -> Any:
    most = _most_below(layout)
    return blas.new_cell(), np.empty(most * most), np.empty(most, np.uint64)


@kernel
def _factorise(layout: Layout, values: Floats) -> bool:
    cell, block, where = _workspace(layout)
    for panel in range(len(layout.edges) - 1):
        own, width, height, below = _panel(layout, values, panel)
        if not blas.cholesky(cell, width, own, height):
            return False
        if len(below):
            blas.divide(cell, TRANSPOSED, (len(below), width), own[width:], height, own, height)
            blas.square(cell, (len(below), width), own[width:], height, block)
            _exchange(layout, values, below, block, where, False)
    return True


@kernel
def _invert(layout: Layout, values: Floats) -> Floats:
    """With Y = L₂₁ L₁₁⁻¹, the inverse has N₂₁ = −N₂₂ Y and N₁₁ = (L₁₁ L₁₁')⁻¹ − Y' N₂₁."""
    cell, block, where = _workspace(layout)
    for panel in range(len(layout.edges) - 2, -1, -1):
        own, width, height, below = _panel(layout, values, panel)
        size = len(below)
        y = np.empty(size * width)
        if size:
            for column in range(width):
                for row in range(size):
                    y[column * size + row] = own[column * height + width + row]
            blas.divide(cell, PLAIN, (size, width), y, size, own, height)
            _exchange(layout, values, below, block, where, True)
            blas.minus_symmetric_times(cell, (size, width), block, y, own[width:], height)
        blas.invert(cell, width, own, height)
        if size:
            shape = width, width, size
            blas.subtract_product(cell, (TRANSPOSED, PLAIN), shape, y, own[width:], own, (size, height, height))
    return values


@kernel
def _forward(layout: Layout, values: Floats, right: Floats) -> Floats:
    """To Fortran, the rows of ``right`` are columns."""
    cell = blas.new_cell()
    n = right.shape[1]
    for panel in range(len(layout.edges) - 1):
        own, width, height, below = _panel(layout, values, panel)
        solved = right[layout.edges[panel] :].reshape(-1)
        blas.divide(cell, TRANSPOSED, (n, width), solved, n, own, height)
        change = np.zeros(len(below) * n)
        shape = n, len(below), width
        blas.subtract_product(cell, (PLAIN, TRANSPOSED), shape, solved, own[width:], change, (n, height, n))
        for row in range(len(below)):
            for column in range(n):
                right[below[row], column] += change[row * n + column]
    return right


@kernel
def _backward(layout: Layout, values: Floats, right: Floats) -> Floats:
    cell = blas.new_cell()
    n = right.shape[1]
    for panel in range(len(layout.edges) - 2, -1, -1):
        own, width, height, below = _panel(layout, values, panel)
        solved = right[layout.edges[panel] :].reshape(-1)
        later = np.empty(len(below) * n)
        for row in range(len(below)):
            for column in range(n):
                later[row * n + column] = right[below[row], column]
        shape = n, width, len(below)
        blas.subtract_product(cell, (PLAIN, PLAIN), shape, later, own[width:], solved, (n, height, n))
        blas.divide(cell, PLAIN, (n, width), solved, n, own, height)
    return right
