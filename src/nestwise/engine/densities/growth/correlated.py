"""Growth curves whose residuals are correlated over time, in the same way in all classes.

A person's rows are whitened in each class, and then give the same form S as independent rows would.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.densities.growth.data import Waves
from nestwise.engine.densities.growth.density import Curves
from nestwise.engine.densities.growth.kernel import PersonForms
from nestwise.engine.linear.absorption import Absorbed
from nestwise.engine.linear.correlations import Correlation
from nestwise.engine.linear.residuals import Whitening
from nestwise.engine.mixture.measurement import Backward, Points
from nestwise.engine.numerics.layout import Blocks
from nestwise.engine.numerics.runs import runs_of
from nestwise.engine.numerics.stacks import inner, outer, pooled_inner, summed_outer, times_parent

COPIES = 3  # of a person's columns, in one evaluation


@dataclass(frozen=True)
class CorrelatedWaves(Waves):
    """The stacks serve the starts. They may be compressed, so the density has each row as it was."""

    columns: Floats  # (columns, rows) [W, X, y]
    offsets: Ints  # (persons + 1,) runs of rows
    row_group: Ints
    correlation: Correlation

    @classmethod
    def beside(cls, waves: Waves, *rows: Any) -> "CorrelatedWaves":
        return cls(waves.random, waves.fixed, waves.within, waves.group, waves.counts, *rows)

    @property
    def width(self) -> int:
        per_row = COPIES * (self.random.shape[2] + 1) * len(self.row_group) + len(self.correlation.links.codes)
        return super().width + per_row // self.size

    def take(self, persons: Ints) -> "CorrelatedWaves":
        rows, offsets = runs_of(self.offsets, persons)
        own = self.columns.take(rows, axis=1), offsets, self.row_group[rows], self.correlation.take(rows)
        return self.beside(super().take(persons), *own)


class CorrelatedForms(PersonForms):
    waves: CorrelatedWaves
    by_correlation: Floats  # (starts, coordinates), once the derivatives have been taken

    def __init__(self, psi: Floats, *others: Any) -> None:
        self.psi = psi
        super().__init__(*others)

    def _integrated(self) -> Floats:
        waves = self.waves
        batch, m, q = self.root.shape
        psi = self._batched(self.psi[:, None])
        self._whitening = Whitening(waves.correlation, psi, waves.row_group, self.variance)
        self._columns = np.empty((batch, m + 1, len(waves.row_group)))  # [W, r]
        self._columns[:, :m] = waves.columns[:m]
        self._columns[:, m] = waves.columns[-1] - self.beta @ waves.columns[m:-1]
        self._whitened = self._whitening(self._columns)[:, None]

        products = pooled_inner(self._whitened, self._whitened, waves.offsets)
        self._own = Absorbed(products[:, :q, :q].copy(), products[:, :q].copy(), self.root[:, :q])
        forms = products - inner(self._own.explained, self._own.explained)
        constants = np.add.reduceat(self._whitening.log_variances + np.log(2 * np.pi), waves.offsets[:-1], axis=1)
        forms[:, m, m] += self._own.log_determinant + constants
        return forms.reshape(batch, -1, waves.size)

    def _pulled_back(self, slopes: Floats) -> tuple[Floats, Floats, Floats]:
        """Given c, the whitened residuals are the whitened columns times T c, and b's uncertainty adds to that."""
        waves = self.waves
        own = self._own
        batch, m, q = self.root.shape
        by_forms = (self.products.mT @ slopes).reshape(batch, m + 1, m + 1, -1)
        by_log = by_forms[:, m, m]

        transfer = np.broadcast_to(np.eye(m + 1)[..., None], by_forms.shape).copy()  # T
        transfer[:, :q] -= own.gain
        by_products = outer(outer(transfer, by_forms), transfer)
        by_products[:, :q, :q] += by_log[:, None, None] * own.covariance
        by_whitened = times_parent(self._whitened, 2 * by_products, waves.offsets)[:, 0]

        by_log_variances = np.repeat(by_log, np.diff(waves.offsets), axis=1)
        by_entries = self._whitening.by_entries(by_whitened, self._columns, by_log_variances)
        by_log_variance, by_psi = self._whitening.gradient(by_entries)
        self.by_correlation = self._by_class(by_psi).sum(axis=1)
        by_beta = -self._whitening.transposed(by_whitened[:, m]) @ waves.columns[m:-1].T
        by_covariance = (own.precision @ by_log[:, None, :, None])[..., 0]
        by_covariance -= summed_outer(outer(own.pull, by_forms), own.pull)
        by_root = np.zeros_like(self.root)
        by_root[:, :q] = 2 * by_covariance @ own.root
        return by_beta, by_log_variance / self.variance, by_root


@dataclass(frozen=True)
class CorrelatedCurves(Curves):
    correlation_start: Floats
    correlation_information: Floats  # roughly, of one person on each coordinate

    @classmethod
    def of(cls, curves: Curves, correlation: Correlation, persons: int) -> "CorrelatedCurves":
        own = {field.name: getattr(curves, field.name) for field in fields(curves)}
        information = correlation.information / persons
        return cls(**own, correlation_start=correlation.start(None), correlation_information=information)

    def shapes(self, cluster_classes: int) -> dict[str, tuple[int, ...]]:
        return super().shapes(cluster_classes) | {"correlation": self.correlation_start.shape}

    def forms(self, blocks: Blocks, waves: Waves) -> CorrelatedForms:
        return CorrelatedForms(blocks["correlation"], waves, *self._by_class(blocks))

    def terms(self, points: Points, observations: Waves) -> tuple[Floats, Backward]:
        forms = self.forms(points.blocks, observations)

        def backward(slopes: Floats) -> None:
            found = forms.derivatives(slopes)
            curvature = np.outer(found.size.sum(axis=(1, 2)), self.correlation_information)
            points.add(self._derivatives(points.blocks, found) | {"correlation": (forms.by_correlation, curvature)})

        return forms.terms(), backward

    def start(self, by_class: Floats, by_cluster_class: Floats, observations: Waves) -> Blocks:
        return super().start(by_class, by_cluster_class, observations) | {"correlation": self.correlation_start}
