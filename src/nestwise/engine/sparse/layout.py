"""Where a Cholesky factor can be other than zero, and an order of the columns that keeps that small.

Columns come in units, which stay together. Neighbouring columns with nearly the same rows form a panel, which is
stored whole, column after column, so that dense routines do the arithmetic.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nestwise.arrays import Ints
from nestwise.engine.numerics.runs import offsets_of, runs

MOST_NUMBERS = 250_000_000  # in a factor: 2 GB, and as much again for its inverse
FREE_ZEROS = 256  # storing so many zeros costs less than handling one more panel
ZEROS_PER_ROW = 2  # and so does storing this many more for each row that the panel would have to pass on


class TooLargeError(MemoryError):
    """The factor would have more than ``MOST_NUMBERS`` entries."""


class Layout(NamedTuple):
    edges: Ints  # (panels + 1,) runs of columns
    row_edges: Ints  # (panels + 1,) runs of ``rows``
    rows: Ints  # of each panel, rising: its own columns, and then those below
    starts: Ints  # (panels + 1,) runs of the stored numbers
    panel: Ints  # of each column

    @classmethod
    def of(cls, widths: Ints, rows: list[Ints]) -> "Layout":
        heights = np.array([len(own) for own in rows])
        if widths @ heights > MOST_NUMBERS:
            raise TooLargeError
        panel = np.repeat(np.arange(len(widths)), widths)
        return cls(offsets_of(widths), offsets_of(heights), np.concatenate(rows), offsets_of(widths * heights), panel)


def dense(sizes: Ints) -> tuple[Ints, Layout]:
    """The first column of each unit, and a layout of one panel."""
    total = sizes.sum()
    return offsets_of(sizes)[:-1], Layout.of(np.array([total]), [np.arange(total)])


def dissected(graph: Any, sizes: Ints) -> tuple[Ints, Layout]:
    """The same by nested dissection of a symmetric CSR ``graph`` of the units, which has no diagonal."""
    import pymetis
    from scipy.sparse import triu

    adjacency = pymetis.CSRAdjacency(graph.indptr.astype(np.int64), graph.indices.astype(np.int64))
    order = np.array(pymetis.nested_dissection(adjacency)[0]) if graph.nnz else np.arange(len(sizes))
    panels = _panels(triu(graph[order][:, order], format="csr"))
    sizes = sizes[order]
    joined = np.concatenate([panel.units for panel in panels])
    first = np.empty(len(sizes), int)
    first[joined] = offsets_of(sizes[joined])[:-1]
    widths = np.array([sizes[panel.units].sum() for panel in panels])
    rows = []
    for panel in panels:
        units = np.array([*panel.units, *panel.below])
        rows.append(np.sort(runs(first[units], sizes[units])))
    return first[np.argsort(order)], Layout.of(widths, rows)


@dataclass(slots=True)
class _Panel:
    units: list[int]
    below: set[int]  # the later units that its columns reach

    def height(self) -> int:
        return len(self.below)


def _panels(graph: Any) -> list[_Panel]:
    """Eliminate the units in order. Each reaches its later neighbours in ``graph``, and all its children reach."""
    edges = graph.indptr.tolist()
    children: dict[int, list[_Panel]] = {}
    finished = []
    numbers = 0
    for unit in range(graph.shape[0]):
        own = sorted(children.pop(unit, ()), key=_Panel.height, reverse=True)
        panel = _Panel([unit], own[0].below.copy() if own else set())
        panel.below.update(graph.indices[edges[unit] : edges[unit + 1]].tolist())
        for child in own[1:]:
            panel.below |= child.below
        panel.below.discard(unit)
        for child in own:
            zeros = len(child.units) * (len(panel.units) + len(panel.below) - len(child.below))
            if zeros <= FREE_ZEROS + ZEROS_PER_ROW * len(child.below):
                panel.units += child.units
            else:
                finished.append(child)
        if panel.below:
            children.setdefault(min(panel.below), []).append(panel)
        else:
            finished.append(panel)
        numbers += len(panel.below)
        if numbers > MOST_NUMBERS:
            raise TooLargeError
    return sorted(finished, key=lambda panel: panel.units[0])
