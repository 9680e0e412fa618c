"""Weighted pairwise likelihood for the two-level linear mixed model.

The objective sums, over the pairs of rows in a cluster, their bivariate normal log density times
w_j w_i|j w_k|j. Rows of a cluster with the same Z form a cell, and all pairs between two cells have one
covariance matrix, so they are summed in closed form. With a random intercept a cluster is one cell.

A cell enters through its sums of [X, y] under the rows' weights w, and its cross-products under w and w². Those under
w² take out the pairs of a row with itself. The residual is [X, y]·c, with c = [−β, 1] / σ.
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
from nestwise.engine.numerics.stacks import pooled_inner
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
        z = data.columns[: data.edges[1]]
        sizes = np.diff(data.offsets[0])
        cluster = np.repeat(np.arange(len(sizes)), sizes)
        cell = distinct(cluster, *z.round(12)) if np.ptp(z, axis=1).any() else cluster
        order = np.argsort(cell, kind="stable")
        rows = np.append(0, np.bincount(cell).cumsum())
        first_rows = order[rows[:-1]]
        return cls(order, rows, cluster[first_rows], z[:, first_rows], data.columns[len(z) :, order])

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

    def products(self, weights: Floats) -> "TabledProducts | RowProducts":
        """Tables are quicker, but only kept where they are no larger than the rows that they stand for."""
        n_columns, n_rows = self.columns.shape
        tables_are_smaller = n_columns * len(self.cluster) <= n_rows
        return TabledProducts(self, weights) if tables_are_smaller else RowProducts(self, weights)


class TabledProducts:
    """Each cell's cross-products M of the k columns [X, y], under one set of the rows' weights or a batch of sets."""

    def __init__(self, cells: Cells, weights: Floats) -> None:
        columns = cells.columns[None, None]
        self.tables = pooled_inner(columns * weights[:, None, None], columns, cells.rows)  # (sets, k, k, cells)
        self.flat = self.tables.reshape(len(weights), -1, len(cells.cluster))

    def combined(self, factors: Floats) -> Floats:
        """The sum of the cells' M, each times its factor: (batch, k, k)."""
        return (self.flat @ factors[..., None]).reshape(len(factors), *self.tables.shape[1:3])

    def times(self, c: Floats) -> Floats:
        """M c: (batch, k, cells)."""
        return (c[:, None, None] @ self.tables)[:, :, 0]

    def squares(self, c: Floats) -> Floats:
        """c'M c: (batch, cells)."""
        outer = c[:, :, None] * c[:, None]
        return (outer.reshape(len(c), 1, -1) @ self.flat)[:, 0]


class RowProducts:
    """The same, from the rows each time. A random slope on a number leaves cells of a row or two."""

    def __init__(self, cells: Cells, weights: Floats) -> None:
        self.cells = cells
        self.weights = weights

    def combined(self, factors: Floats) -> Floats:
        return gram(self.cells.columns, self.weights * self.cells.spread(factors))

    def times(self, c: Floats) -> Floats:
        weighted = self.weights * (c @ self.cells.columns)
        return self.cells.sums(weighted[:, None] * self.cells.columns)

    def squares(self, c: Floats) -> Floats:
        return self.cells.sums(self.weights * (c @ self.cells.columns) ** 2)


class Precisions(NamedTuple):
    """The inverse of each pair's covariance matrix, without σ²: [[own, cross], [cross, other]]. All (batch, pairs)."""

    own: Floats
    cross: Floats
    other: Floats
    determinant: Floats  # of the covariance matrix
    loadings: Floats  # (batch, q, cells) Λ'z


class Pairs(Profiled):
    """Sums run over ordered pairs of cells (a, b), so each pair of rows is met twice.

    ``weights`` holds the rows' and the clusters': (batch, units).
    """

    def __init__(self, data: Hierarchy, cells: Cells, weights: Sequence[Floats]) -> None:
        self.data = data
        self.cells = cells
        self.a, self.b, self.begins = cells.pairs
        self.same = self.a == self.b

        of_rows, of_clusters = weights
        if (of_rows == of_rows[0]).all():  # as in a jackknife, which changes only the clusters' weights
            of_rows = of_rows[:1]
        of_rows = of_rows[:, cells.order]
        self.total = cells.sums(of_rows)
        self.sums = cells.sums(of_rows[:, None] * cells.columns)
        self.products = cells.products(of_rows)
        self.self_products = cells.products(of_rows**2)

        mass = of_clusters[:, cells.cluster[self.a]]
        count = mass * self._over_pairs(self.total, self.total, cells.sums(of_rows**2))
        self.scale = len(cells.order) / count.sum(axis=1, keepdims=True)  # brings the objective to the sample's size
        self.mass = mass * self.scale
        self.count = count * self.scale
        self.dof = self.count.sum(axis=1)

    def _over_pairs(self, first: Floats, second: Floats, with_itself: Floats) -> Floats:
        """The sum of a product over two cells' pairs of rows, from the cells' sums of each factor."""
        return first[:, self.a] * second[:, self.b] - self.same * with_itself[:, self.a]

    def _by_cell(self, by_pair: Floats) -> Floats:
        return np.add.reduceat(by_pair, self.begins, axis=-1)

    def _precisions(self, theta: Floats) -> Precisions:
        loadings = self.data.roots(theta)[0].mT @ self.cells.z
        variance = 1 + (loadings**2).sum(axis=1)
        first, second = variance[:, self.a], variance[:, self.b]
        covariance = (loadings[..., self.a] * loadings[..., self.b]).sum(axis=1)
        determinant = first * second - covariance**2
        return Precisions(second / determinant, -covariance / determinant, first / determinant, determinant, loadings)

    def _factors(self, pairs: Precisions) -> tuple[Floats, Floats]:
        """In [X, y]'V⁻¹[X, y], what multiplies each cell's products, and its self-products, which are taken off."""
        of_products = self._by_cell(self.mass * pairs.own * self.total[:, self.b])
        of_self_products = (self.mass * (pairs.own + pairs.cross))[:, self.same]
        return of_products, of_self_products

    def profile(self, theta: Floats) -> Profile:
        pairs = self._precisions(theta)
        of_products, of_self_products = self._factors(pairs)
        within_rows = self.products.combined(of_products) - self.self_products.combined(of_self_products)
        partners = self._by_cell((self.mass * pairs.cross)[:, None] * self.sums[..., self.b])
        between_rows = self.sums @ partners.mT
        log_determinant = (self.count * np.log(pairs.determinant)).sum(axis=1) / 2
        return self.solved(within_rows + between_rows, log_determinant, [pairs])

    def _residual_sums(self, c: Floats) -> Floats:
        """(batch, cells)."""
        return (c[:, None] @ self.sums)[:, 0]

    def _slopes(self, pairs: Precisions, c: Floats) -> Floats:
        """Each cell's part of the gradient by Λ: (batch, q, q, cells)."""
        sums = self._residual_sums(c)
        squares = self.products.squares(c)
        self_squares = self.self_products.squares(c)
        aa = self.mass * self._over_pairs(squares, self.total, self_squares)
        bb = self.mass * self._over_pairs(self.total, squares, self_squares)
        ab = self.mass * self._over_pairs(sums, sums, self_squares)

        own, cross, other, _, loadings = pairs
        by_variance = own**2 * aa + 2 * own * cross * ab + cross**2 * bb - self.count * own
        by_covariance = own * cross * aa + (own * other + cross**2) * ab + cross * other * bb - self.count * cross
        pulled = self._by_cell(by_variance)[:, None] * loadings
        pulled += self._by_cell(by_covariance[:, None] * loadings[..., self.b])
        return self.cells.z[:, None] * pulled[:, None]

    def derivatives(self, profile: Profile, theta: Floats) -> Evaluation:
        slopes = self._slopes(profile.levels[0], _residual_coefficients(profile))
        curvature = self.dof[:, None] * (0.1 + np.minimum(theta**2, 0.3)) / (1 + theta**2) ** 2
        return Evaluation(profile.value, self.data.factors[0].pick(slopes.sum(axis=3)), curvature)

    def _times_residuals(self, pairs: Precisions, c: Floats) -> Floats:
        """Each cell's part of [X, y]'V⁻¹[X, y] c: (batch, k, cells)."""
        of_products, of_self_products = self._factors(pairs)
        within_rows = of_products[:, None] * self.products.times(c)
        within_rows -= of_self_products[:, None] * self.self_products.times(c)
        partners = self._by_cell(self.mass * pairs.cross * self._residual_sums(c)[:, self.b])
        return within_rows + partners[:, None] * self.sums

    def scores(self, full: Floats) -> Floats:
        profile = self.at(full)
        pairs = profile.levels[0]
        c = _residual_coefficients(profile)
        times_residuals = self._times_residuals(pairs, c)[0]
        by_beta = times_residuals[:-1] / np.sqrt(profile.variance)
        by_variance = (c @ times_residuals - self._by_cell(self.count)) / 2
        by_root = self.data.factors[0].pick(self._slopes(pairs, c)[0].transpose(2, 0, 1)).T
        first_cells = np.flatnonzero(np.diff(self.cells.cluster, prepend=-1))
        return np.add.reduceat(np.vstack([by_beta, by_variance, by_root]), first_cells, axis=1).T


def _residual_coefficients(profile: Profile) -> Floats:
    """c: (batch, k)."""
    return np.column_stack([-profile.beta, np.ones(len(profile.beta))]) / np.sqrt(profile.variance)[:, None]
