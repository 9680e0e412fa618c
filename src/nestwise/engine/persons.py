"""One pass over the persons of a growth model, in each class, given their cluster's effects u = A v.

With a person's own effects integrated out, the log density is

    −½ (log det 2πV + r'V⁻¹r) + u' pull − ½ u' precision u        pull = W'V⁻¹r        precision = W'V⁻¹W

for the residuals r = y − Xβ. The batch runs over starts, cluster classes and classes.
"""

from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats
from nestwise.engine.effects import Absorbed
from nestwise.engine.lazy import lazy
from nestwise.engine.quadrature import monomials
from nestwise.engine.stacks import inner, left, outer, summed_outer, times
from nestwise.engine.waves import Waves


class ByClass(NamedTuple):
    """Derivatives by each class's own quantities. The first two keep the axis of cluster classes."""

    size: Floats  # (starts, cluster classes, classes) how many persons
    beta: Floats
    rows: Floats  # (starts, classes, groups) how many rows
    variance: Floats
    root: Floats
    root_curvature: Floats
    map: Floats  # by A


class Moments(NamedTuple):
    """Each person's weight in the class, and that times E[v], E[v v'], E[u] and E[u u']."""

    mass: Floats
    v: Floats
    vv: Floats
    u: Floats
    uu: Floats


class Persons:
    def __init__(self, waves: Waves, beta: Floats, variance: Floats, root: Floats, maps: Floats) -> None:
        """``beta`` is (starts, cluster classes, classes, columns). The others are (starts, 1 or classes, ...)."""
        self.waves, self.shape, self.beta = waves, beta.shape[:3], beta.reshape(-1, beta.shape[3])
        self.variance, self.maps = self._batched(variance), self._batched(maps)
        self.row_precision, self.residuals = waves.by_row(1 / self.variance), waves.residuals(self.beta)
        weighted = (self.residuals * self.row_precision)[:, :, None]
        self.unit = Absorbed(
            waves.cross_products(1 / self.variance), inner(waves.random, weighted), self._batched(root)
        )
        self.square = (inner(self.residuals[:, :, None], weighted) - inner(self.unit.explained, self.unit.explained))[
            :, 0, 0
        ]

    def _batched(self, by_class: Floats) -> Floats:
        batch = np.empty((*self.shape, *by_class.shape[2:]))
        batch[...] = by_class[:, None]
        return batch.reshape(len(self.beta), *by_class.shape[2:])

    def _by_class(self, batch: Floats) -> Floats:
        return batch.reshape(*self.shape, *batch.shape[1:]).sum(axis=1)

    @property
    def effects(self) -> int:
        return self.maps.shape[2]

    @lazy
    def _products(self) -> Floats:
        """What each product v_a v_b contributes to u u': (batch, products, entries of u u')."""
        a, b = monomials(self.effects)[1 + self.effects :].T - 1
        product = self.maps.mT[:, a, :, None] * self.maps.mT[:, b, None] / (1 + (a == b))[:, None, None]
        return (product + product.mT).reshape(len(product), len(a), -1)

    def terms(self) -> Floats:
        unit, (batch, n), linear = self.unit, self.square.shape, 1 + self.effects
        terms = np.empty((batch, linear * (linear + 1) // 2, n))
        constant = np.log(2 * np.pi * self.variance) @ self.waves.counts
        terms[:, 0] = -0.5 * (self.square + unit.log_determinant + constant)
        if self.effects:
            np.matmul(self.maps.mT, unit.pull[:, :, 0], out=terms[:, 1:linear])
            np.matmul(-0.5 * self._products, unit.precision.reshape(batch, -1, n), out=terms[:, linear:])
        return terms.reshape(*self.shape, *terms.shape[1:])

    def _moments(self, slopes: Floats) -> Moments:
        slopes = slopes.reshape(len(self.beta), *slopes.shape[3:])
        mass, v, vv = slopes[:, 0], slopes[:, 1 : 1 + self.effects], slopes[:, 1 + self.effects :]
        if not self.effects:
            return Moments(mass, v, vv, v, vv)
        return Moments(mass, v, vv, (self.maps @ v)[:, :, None], (self._products.mT @ vv).reshape(self.unit.zz.shape))

    def _pulls(self, found: Moments) -> tuple[Floats, Floats]:
        """mass × E[p], and the sum of mass × E[p p'], for the pull p that is left given u."""
        unit = self.unit
        mean = unit.pull * found.mass[:, None, None]
        if not self.effects:
            return mean, summed_outer(mean, unit.pull)
        shift = times(unit.precision, found.u)
        mean -= shift
        squares = summed_outer(times(unit.precision, found.uu), unit.precision) - summed_outer(unit.pull, shift)
        return mean, squares + summed_outer(mean, unit.pull)

    def expected(self, slopes: Floats) -> tuple[Floats, Floats, Floats]:
        """For each member of the batch: mass × each person's posterior means of b and v, and the mass."""
        found = self._moments(slopes)
        return left(self.unit.root @ self.unit.root.mT, self._pulls(found)[0])[:, :, 0], found.v, found.mass

    def own_moments(self, slopes: Floats) -> Floats:
        """A stack whose symmetric part is mass × each person's E[b b']."""
        unit, found = self.unit, self._moments(slopes)
        carried = unit.gain * found.mass[:, None, None]
        if not self.effects:
            return unit.moments(carried, found.mass)
        taken = np.eye(unit.zz.shape[1])[..., None] - unit.passed  # how much of u goes out of b
        return unit.moments(carried - 2 * times(taken, found.u), found.mass) + outer(times(taken, found.uu), taken)

    def derivatives(self, slopes: Floats) -> ByClass:
        """From the log-likelihood's derivatives by the terms, which are posterior moments."""
        unit, waves, found = self.unit, self.waves, self._moments(slopes)
        pull, squares = self._pulls(found)
        by_root, curvature = unit.root_derivatives(squares, found.mass)
        effects = left(unit.root @ unit.root.mT, pull)
        fitted = waves.fitted(effects + found.u if self.effects else effects)
        errors = self.residuals * found.mass[:, None] - fitted
        by_beta = waves.against_predictors(errors * self.row_precision).reshape(*self.shape, -1)
        rows, (by_map, quadratic) = found.mass @ waves.counts.T, self._cluster_parts(found)
        if rows.shape[1] == 1:  # scaling all of V at once has a simple derivative, of which this is the remainder
            excess = (np.vecdot(self.square, found.mass) + quadratic - (by_root * unit.root).sum(axis=(1, 2)))[:, None]
        else:
            excess = (waves.by_group((errors - fitted) * self.residuals) + self._effect_squares(found)) / self.variance
        parts = rows, (excess - rows) / (2 * self.variance), by_root, curvature, by_map
        return ByClass(found.mass.sum(axis=1).reshape(self.shape), by_beta, *map(self._by_class, parts))

    def _cluster_parts(self, found: Moments) -> tuple[Floats, Floats]:
        """The gradient by A, and what u adds to the sum of mass × E[r'V⁻¹r]."""
        if not self.effects:
            return self.maps, np.zeros(1)
        (batch, m, _, n), (a, b) = self.unit.zz.shape, monomials(self.effects)[1 + self.effects :].T - 1
        sums = np.empty((batch, m, m, self.effects, self.effects))
        sums[..., a, b] = sums[..., b, a] = (self.unit.precision.reshape(batch, -1, n) @ found.vv.mT).reshape(
            batch, m, m, -1
        )
        linear, square = self.unit.pull[:, :, 0] @ found.v.mT, np.einsum("sxyab,syb->sxa", sums, self.maps)
        return linear - square, ((square - 2 * linear) * self.maps).sum(axis=(1, 2))

    def _effect_squares(self, found: Moments) -> Floats:
        """Each residual group's sum of mass × E[(W (b + u))²]."""
        unit = self.unit
        carried = unit.gain * found.mass[:, None, None]
        if not self.effects:
            return self.waves.effect_squares(unit.moments(carried, found.mass))
        moments = unit.moments(carried + 2 * times(unit.passed, found.u), found.mass)
        return self.waves.effect_squares(moments + outer(times(unit.passed, found.uu), unit.passed))
