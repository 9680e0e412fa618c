"""Weighted pairwise likelihood for the two-level linear mixed model.

The objective sums, over the pairs of rows in a cluster, their bivariate normal log density times
w_j w_i|j w_k|j. Rows of a cluster with the same Z form a cell, and all pairs between two cells have one
covariance matrix, so they are summed in closed form. With a random intercept a cluster is one cell.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.linear.hierarchy import Hierarchy, gram
from nestwise.engine.linear.profiled import Profile, Profiled
from nestwise.engine.numerics.codes import distinct
from nestwise.engine.optimise.ascent import Evaluation


@dataclass(frozen=True)
class Cells:
    order: Ints  # sorts the rows into their cells
    rows: Ints  # (cells + 1,) runs of sorted rows
    cluster: Ints  # (cells,)
    z: Floats  # (q, cells)
    columns: Floats  # [X, y], sorted

    @classmethod
    def of(cls, data: Hierarchy) -> "Cells":
        z, sizes = data.columns[: data.edges[1]], np.diff(data.offsets[0])
        cluster = np.repeat(np.arange(len(sizes)), sizes)
        cell = distinct(cluster, *z.round(12)) if np.ptp(z, axis=1).any() else cluster
        order, rows = np.argsort(cell, kind="stable"), np.append(0, np.bincount(cell).cumsum())
        return cls(order, rows, cluster[order[rows[:-1]]], z[:, order[rows[:-1]]], data.columns[len(z) :, order])

    @cached_property
    def partners(self) -> Ints:
        """How many cells share each cell's cluster, itself included."""
        return np.bincount(self.cluster)[self.cluster]

    @cached_property
    def pairs(self) -> tuple[Ints, Ints, Ints]:
        """Every ordered pair of cells in a cluster, and where each cell's pairs begin."""
        begins = self.partners.cumsum() - self.partners
        first = np.repeat(np.arange(len(self.cluster)), self.partners)
        second = np.arange(len(first)) - begins[first] + np.searchsorted(self.cluster, self.cluster)[first]
        return first, second, begins

    def sums(self, by_row: Floats) -> Floats:
        return np.add.reduceat(by_row, self.rows[:-1], axis=-1)

    def spread(self, by_cell: Floats) -> Floats:
        return np.repeat(by_cell, np.diff(self.rows), axis=-1)


class Precisions(NamedTuple):
    """The inverse of each pair's covariance matrix, without σ²: [[own, cross], [cross, other]]. All (batch, pairs)."""

    own: Floats
    cross: Floats
    other: Floats
    determinant: Floats  # of the covariance matrix
    loadings: Floats  # (batch, q, cells) Λ'z


class Pairs(Profiled):
    """Sums run over ordered pairs of cells (a, b), so each pair of rows is met twice."""

    def __init__(self, data: Hierarchy, cells: Cells, weights: Sequence[Floats]) -> None:
        self.data, self.cells, self.weights = data, cells, weights[0][:, cells.order]
        self.a, self.b, self.begins = cells.pairs
        self.same = self.a == self.b
        self.total = cells.sums(self.weights)
        self.sums = cells.sums(self.weights[:, None] * cells.columns)
        self.mass = weights[1][:, cells.cluster[self.a]]
        count = self._between(self.total, self.total, cells.sums(self.weights**2))
        self.scale = len(cells.order) / count.sum(axis=1, keepdims=True)  # brings the objective to the sample's size
        self.mass, self.count = self.mass * self.scale, count * self.scale
        self.dof = self.count.sum(axis=1)

    def _between(self, first: Floats, second: Floats, own: Floats) -> Floats:
        """The weighted sum over two cells' pairs of a product, without the rows paired with themselves."""
        return self.mass * (first[:, self.a] * second[:, self.b] - self.same * own[:, self.a])

    def _by_cell(self, by_pair: Floats) -> Floats:
        return np.add.reduceat(by_pair, self.begins, axis=-1)

    def _precisions(self, theta: Floats) -> Precisions:
        loadings = self.data.roots(theta)[0].mT @ self.cells.z
        variance = 1 + (loadings**2).sum(axis=1)
        first, second = variance[:, self.a], variance[:, self.b]
        covariance = (loadings[..., self.a] * loadings[..., self.b]).sum(axis=1)
        determinant = first * second - covariance**2
        return Precisions(second / determinant, -covariance / determinant, first / determinant, determinant, loadings)

    def _row_weights(self, pairs: Precisions) -> Floats:
        """What multiplies each row's own square."""
        linear = self._by_cell(self.mass * pairs.own * self.total[:, self.b])
        square = (self.mass * (pairs.own + pairs.cross))[:, self.same]
        return self.weights * (self.cells.spread(linear) - self.weights * self.cells.spread(square))

    def profile(self, theta: Floats) -> Profile:
        pairs = self._precisions(theta)
        partners = self._by_cell((self.mass * pairs.cross)[:, None] * self.sums[..., self.b])
        top = gram(self.cells.columns, self._row_weights(pairs)) + self.sums @ partners.mT
        return self.solved(top, (self.count * np.log(pairs.determinant)).sum(axis=1) / 2, [pairs])

    def _residuals(self, profile: Profile) -> Floats:
        """(batch, rows), in units of σ."""
        columns = self.cells.columns
        return (columns[-1] - profile.beta @ columns[:-1]) / np.sqrt(profile.variance)[:, None]

    def _slopes(self, pairs: Precisions, residuals: Floats) -> Floats:
        """Each cell's part of the gradient by Λ: (batch, q, q, cells)."""
        weighted = self.weights * residuals
        sums, squares, alone = self.cells.sums(np.array([weighted, weighted * residuals, weighted**2]))
        aa = self._between(squares, self.total, alone)
        bb = self._between(self.total, squares, alone)
        ab = self._between(sums, sums, alone)
        own, cross, other, _, loadings = pairs
        by_variance = own**2 * aa + 2 * own * cross * ab + cross**2 * bb - self.count * own
        by_covariance = own * cross * aa + (own * other + cross**2) * ab + cross * other * bb - self.count * cross
        pulled = self._by_cell(by_variance)[:, None] * loadings
        pulled += self._by_cell(by_covariance[:, None] * loadings[..., self.b])
        return self.cells.z[:, None] * pulled[:, None]

    def evaluate(self, theta: Floats) -> Evaluation:
        profile = self.profile(theta)
        slopes = self._slopes(profile.levels[0], self._residuals(profile))
        curvature = self.dof[:, None] * (0.1 + np.minimum(theta**2, 0.3)) / (1 + theta**2) ** 2
        return Evaluation(profile.value, self.data.factors[0].pick(slopes.sum(axis=3)), curvature)

    def scores(self, full: Floats) -> Floats:
        cells, profile = self.cells, self.at(full)
        pairs, residuals = profile.levels[0], self._residuals(profile)
        partners = self._by_cell(self.mass * pairs.cross * cells.sums(self.weights * residuals)[:, self.b])
        errors = self._row_weights(pairs) * residuals + self.weights * cells.spread(partners)
        by_beta = cells.sums(cells.columns[:-1] * errors) / np.sqrt(profile.variance)
        by_variance = (cells.sums(errors * residuals) - self._by_cell(self.count)) / 2
        by_root = self.data.factors[0].pick(self._slopes(pairs, residuals)[0].transpose(2, 0, 1)).T
        clusters = np.flatnonzero(np.diff(cells.cluster, prepend=-1))
        return np.add.reduceat(np.vstack([by_beta, by_variance, by_root]), clusters, axis=1).T
