"""The likelihood of the model in ``variables``, whose symbols these are, with its gradient.

A pattern's rows in one cluster form a cell. The likelihood needs only each cell's sums and each pattern's
cross-products. Clusters with as many rows in each pattern are of one kind, and share their matrices.
The gradient is the posterior mean of the one that would hold if the u_j were known.
"""

from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Bools, Floats, Ints
from nestwise.engine.moments.start import Moments
from nestwise.engine.moments.variables import Variables
from nestwise.engine.optimise.ascent import Ascent, Evaluation
from nestwise.engine.optimise.optimum import (
    ROUGHLY,
    CollapseError,
    Optimum,
    climb_again,
    differences,
    maximise_on,
    verify,
)
from nestwise.engine.optimise.surface import Surface

VANISHED = 1e-5  # of a variable's SD, left within clusters once the others are allowed for
MOST_ENTRIES = 2**21  # of the clusters' matrices, in one batch of points
LOG_2PI = np.log(2 * np.pi)
SIZE_DIGITS = 10  # summed weights that differ only by rounding are of one kind
MOST_STEPS = 2000  # of the climb; far more than a model that has a maximum needs
TOLERANCE = 1e-8  # the predicted gain at which the climb hands over to the verification


class Clusters(NamedTuple):
    """Each cluster given the parameters."""

    values: Floats  # (batch, clusters) its log-likelihood, but for the rows' own terms
    pull: Floats  # (batch, clusters, d) Σ_b⁻¹ E[u]
    precision: Floats  # (batch, kinds, d, d) of the data about u, with u integrated out
    mean: Floats  # (batch, clusters, d) of u, given the data
    covariance: Floats  # (batch, kinds, d, d) likewise
    residuals: Floats  # (batch, cells, m) sums of v − B x


class LatentMeans:
    """The likelihood under one set of weights: those of the rows given their cluster, and the clusters'."""

    def __init__(self, data: Variables, weights: Floats, cluster_weights: Floats) -> None:
        self.data = data
        self.weights = weights
        self.cluster_weights = cluster_weights
        self.cluster_x = data.x[:, data.offsets[:-1]].T  # (clusters, p)
        self.known = np.isfinite(data.shared.T)  # (clusters, z)

        # The cells.
        n_patterns = len(data.observed)
        cells, cell = np.unique(data.cluster * n_patterns + data.pattern, return_inverse=True)
        self.cell_cluster, self.cell_pattern = np.divmod(cells, n_patterns)
        self.first_cell = np.flatnonzero(np.diff(self.cell_cluster, prepend=-1))  # of each cluster
        self.sums = np.array([np.bincount(cell, weights * column) for column in data.columns]).T  # (cells, p + m)
        self.sizes = np.bincount(cell, weights)  # (cells,)

        # The patterns.
        in_pattern = self.cell_pattern == np.arange(n_patterns)[:, None]
        self.pattern_cells = [np.flatnonzero(cells) for cells in in_pattern]
        self.counts = in_pattern @ (cluster_weights[self.cell_cluster] * self.sizes)  # (patterns,) of rows
        self.pattern_rows: list[Ints | slice] = [slice(None)]
        if n_patterns > 1:
            self.pattern_rows = [np.flatnonzero(data.pattern == g) for g in range(n_patterns)]
        weighted = data.columns * (weights * cluster_weights[data.cluster])
        self.grams = np.array([weighted[:, rows] @ data.columns[:, rows].T for rows in self.pattern_rows])

        # The kinds of cluster.
        sizes = np.zeros((len(self.first_cell), n_patterns))
        sizes[self.cell_cluster, self.cell_pattern] = self.sizes
        traits = np.ascontiguousarray(np.hstack([sizes.round(SIZE_DIGITS), self.known]))
        keys = traits.view(f"V{traits[0].nbytes}").ravel()  # each row as one string of bytes
        _, examples, self.kind = np.unique(keys, return_index=True, return_inverse=True)
        self.kind_sizes = sizes[examples]  # (kinds, patterns)
        self.kind_known = self.known[examples]  # (kinds, z)
        self.kind_weights = np.bincount(self.kind, cluster_weights)

    @classmethod
    def unweighted(cls, data: Variables) -> "LatentMeans":
        return cls(data, np.ones(len(data.cluster)), np.ones(len(data.offsets) - 1))

    def precisions(self, root: Floats) -> tuple[Floats, Floats]:
        """For each pattern, the inverse of its part of Σ_w padded with zeros, and that part's log det 2πΣ.

        Their shapes are (batch, patterns, m, m) and (batch, patterns).
        """
        observed = self.data.observed
        both = observed[:, :, None] * observed[:, None]
        padded = (root @ root.mT)[:, None] * both + (1 - both) * np.eye(observed.shape[1])
        return np.linalg.inv(padded) * both, np.linalg.slogdet(padded)[1] + observed.sum(axis=1) * LOG_2PI

    def _contrasts(self, theta: Floats) -> Floats:
        """[−B, I] (batch, m, p + m), which turns a row's columns into its residuals."""
        own = self.data.coefficients(theta)[:, len(self.data.shared) :]
        batch, m, _ = own.shape
        return np.concatenate([-own, np.broadcast_to(np.eye(m), (batch, m, m))], axis=2)

    def _evidence(self, theta: Floats, precisions: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        """A (batch, kinds, d, d) and h (batch, clusters, d): a cluster's rows have the log-likelihood h'u − u'Au/2.

        A cluster-level variable that is known has 1 in A, and its residual in h.
        """
        z = len(self.data.shared)
        batch, patterns, m, _ = precisions.shape
        quadratic = np.zeros((batch, len(self.kind_sizes), z + m, z + m))
        quadratic[:, :, z:, z:] = (self.kind_sizes @ precisions.reshape(batch, patterns, -1)).reshape(batch, -1, m, m)
        quadratic[:, :, range(z), range(z)] = self.kind_known
        by_cell = np.empty_like(residuals)
        for pattern, cells in enumerate(self.pattern_cells):
            by_cell[:, cells] = residuals[:, cells] @ precisions[:, pattern]
        fitted = self.cluster_x @ self.data.coefficients(theta)[:, :z].mT
        linear = [np.nan_to_num(self.data.shared.T - fitted), np.add.reduceat(by_cell, self.first_cell, axis=1)]
        return quadratic, np.concatenate(linear, axis=2)

    def clusters(self, theta: Floats, precisions: Floats, root: Floats) -> Clusters:
        """Integrate u out, by solving with D + A Σ_b, which needs no inverse of Σ_b.

        D is the identity, but for a zero at each known cluster-level value: an observation without noise.
        """
        z = len(self.data.shared)
        d = root.shape[1]
        between = (root @ root.mT)[:, None]
        residuals = self.sums @ self._contrasts(theta).mT
        quadratic, linear = self._evidence(theta, precisions, residuals)
        system = quadratic @ between + np.eye(d)
        system[:, :, range(z), range(z)] -= self.kind_known
        inverse = np.linalg.inv(system)
        precision = inverse @ quadratic
        pull = np.einsum("sjab,sjb->sja", inverse[:, self.kind], linear)
        mean = pull @ between[:, 0]
        form = (linear[..., :z] * pull[..., :z]).sum(axis=2) - (linear[..., z:] * mean[..., z:]).sum(axis=2)
        log_determinants = np.linalg.slogdet(system)[1][:, self.kind]
        values = -(log_determinants + form + self.known.sum(axis=1) * LOG_2PI) / 2
        covariance = between - between @ precision @ between
        return Clusters(values, pull, precision, mean, covariance, residuals)

    def posterior(self, theta: Floats) -> Clusters:
        within, between = self.data.roots(theta)
        return self.clusters(theta, self.precisions(within)[0], between)

    def _by_pattern(self, left: Floats, right: Floats) -> Floats:
        """Weighted cross-products of (batch, cells, a) with (any batch, cells, b): (batch, patterns, a, b)."""
        left = left * self.cluster_weights[self.cell_cluster, None]
        return np.stack([left[:, cells].mT @ right[..., cells, :] for cells in self.pattern_cells], axis=1)

    def _batches(self, theta: Floats) -> list[Floats]:
        d = len(self.data.shared) + len(self.data.own)
        step = max(1, MOST_ENTRIES // (len(self.kind) * d**2))
        return np.split(theta, range(step, len(theta), step))

    def evaluate(self, theta: Floats) -> Evaluation:
        parts = [self._evaluate(batch) for batch in self._batches(theta)]
        return Evaluation(*map(np.concatenate, zip(*parts, strict=True)))

    def _evaluate(self, theta: Floats) -> Evaluation:
        data = self.data
        z = len(self.data.shared)
        p = len(self.data.x)
        within, between = roots = data.roots(theta)
        try:
            precisions, log_determinants = self.precisions(within)
            found = self.clusters(theta, precisions, between)
        except np.linalg.LinAlgError:
            raise CollapseError from None
        contrasts = self._contrasts(theta)[:, None]
        products = contrasts @ self.grams  # (batch, patterns, m, p + m) of the residuals with the columns
        squares = products @ contrasts.mT  # (batch, patterns, m, m) of the residuals with themselves
        of_rows = log_determinants @ self.counts + (precisions * squares).sum(axis=(1, 2, 3))
        value = found.values @ self.cluster_weights - of_rows / 2

        # By the root of Σ_w, from the expected cross-products of e.
        mean = found.mean[:, self.cell_cluster, z:]  # (batch, cells, m)
        spread = found.covariance[:, :, z:, z:].reshape(len(theta), len(self.kind_sizes), -1)
        uncertainty = ((self.kind_sizes.T * self.kind_weights) @ spread).reshape(squares.shape)
        cross = self._by_pattern(mean, found.residuals - self.sizes[:, None] * mean / 2)
        errors = squares + uncertainty - cross - cross.mT
        by_within = (precisions @ errors @ precisions - self.counts[:, None, None] * precisions).sum(axis=1) @ within

        # By the root of Σ_b.
        pulled = found.pull.mT * self.cluster_weights  # (batch, d, clusters)
        by_between = (pulled @ found.pull - np.einsum("sjab,j->sab", found.precision, self.kind_weights)) @ between

        # By B, from the expected cross-products of e with x.
        against_x = products[..., :p] - self._by_pattern(mean, self.sums[:, :p])
        by_coefficients = [pulled[:, :z] @ self.cluster_x, (precisions @ against_x).sum(axis=1)]

        gradient = data.through_roots(theta, roots, by_within, by_between)
        gradient["coefficients"] = np.concatenate(by_coefficients, axis=1)
        return Evaluation(value, data.layout.join(gradient, len(theta)), np.tile(self._curvature, (len(theta), 1)))

    @cached_property
    def _moments(self) -> Moments:
        return Moments.of(self.data)

    @cached_property
    def _curvature(self) -> Floats:
        return self._moments.curvature(self.counts.sum(), self.cluster_weights.sum())

    @property
    def _squared(self) -> Bools:
        """The coordinates whose zero can be a boundary: those of Σ_b's root."""
        squared = self.data.layout.mask("between").copy()
        squared[squared] = ~self.data.slope_entries
        return squared

    def maximise(self, surface: Surface | None = None) -> Optimum:
        free = np.isfinite(self._curvature)
        theta = Ascent(self.evaluate, self._moments.start()).run(MOST_STEPS, ROUGHLY if surface else TOLERANCE).theta[0]
        if surface:
            solve = partial(maximise_on, objective=self.evaluate, start=theta, free=free, squared=self._squared)
            optimum = surface.settle(solve, attrgetter("theta"))
        else:
            optimum = verify(self.evaluate, theta, free, self._squared)
        within = self.data.roots(optimum.theta[None])[0][0]
        if not optimum.converged and np.abs(within.diagonal()).min() < VANISHED:
            raise CollapseError
        return optimum

    def cluster_values(self, theta: Floats) -> Floats:
        """Each cluster's weighted log-likelihood: (batch, clusters)."""
        return np.concatenate([self._cluster_values(batch) for batch in self._batches(theta)])

    def _cluster_values(self, theta: Floats) -> Floats:
        data = self.data
        within, between = data.roots(theta)
        precisions, log_determinants = self.precisions(within)
        values = self.clusters(theta, precisions, between).values
        for point, contrasts in enumerate(self._contrasts(theta)):
            residuals = (contrasts @ data.columns).T
            forms = np.empty(len(residuals))
            for pattern, rows in enumerate(self.pattern_rows):
                forms[rows] = (residuals[rows] @ precisions[point, pattern] * residuals[rows]).sum(axis=1)
            of_rows = (forms + log_determinants[point, data.pattern]) * self.weights
            values[point] -= np.add.reduceat(of_rows, data.offsets[:-1]) / 2
        return values * self.cluster_weights

    def scores(self, optimum: Optimum) -> Floats:
        """(clusters, free coordinates)."""
        return differences(self.cluster_values, optimum.theta, optimum.free)[1].T

    def refit(self, optimum: Optimum) -> Floats:
        try:
            return climb_again(self.evaluate, optimum, self._squared)
        except CollapseError:
            return np.full_like(optimum.theta, np.nan)
