"""Kenward and Roger's covariance of the fixed effects, and their F test.

Let V be linear in its parameters, Φ = (X'V⁻¹X)⁻¹, and W the inverse of REML's expected information. The adjusted
covariance is Φ − Σ W_ij ∂²Φ/∂i∂j, and that information is −½ the Hessian of log|V| + log|X'V⁻¹X|. So differences of
an engine's profile give everything, at the cost of its likelihood.

Any linear basis gives the same result. The first parameter here scales all of V, and has closed forms. Each of the
others adds vv' to the covariance of one set of effects, which is possible on the boundary too.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.linear.profiled import Profiled

STEP = 0.01  # about so many standard errors of a variance; it balances rounding against the stencil's own error
STENCIL = np.arange(5.0)  # steps along a ray, all forward
TO_DERIVATIVES = np.linalg.inv(np.vander(STENCIL, increasing=True))[1:3, 1:] * [[1], [2]]  # of the changes from 0
MOST_SHORTENINGS = 12  # of a step; while it is far too long, each divides it by about 1 / STEP
FLAT = 1e-6  # information, relative to that of a step, that differences cannot tell from none
BALANCED = 1e-6  # how nearly A₁ = ℓ A₂ must hold for a test to count as an exact F test


class FTest(NamedTuple):
    """``scale`` times Wald's statistic over its ℓ contrasts is F(ℓ, df). Both are NaN if no F has its moments."""

    df: float
    scale: float


@dataclass(frozen=True)
class KenwardRoger:
    plain: Floats  # (p, p) Φ
    adjusted: Floats
    slopes: Floats  # (parameters, p, p) of Φ, by variance parameters for which W is the identity

    @classmethod
    def of(cls, engine: Profiled, theta: Floats, variance: float) -> "KenwardRoger":
        """At the REML estimates of the entries of Λ, and of σ²."""
        rays = _Rays(engine, theta)
        gradient, hessian = _derivatives(rays, rays.directions())
        by_scale = np.append(engine.dof[0] * STEP**2, gradient[:, 0] * STEP)
        information = np.block([[by_scale], [by_scale[1:, None], -hessian[..., 0]]]) / 2
        sizes, axes = np.linalg.eigh(information)
        firm = sizes > FLAT * STEP**2
        root = axes[:, firm] / np.sqrt(sizes[firm])  # of W

        plain = rays.origin[1:]
        slopes = root.T @ np.vstack([STEP * plain, gradient[:, 1:]])
        bias = np.tensordot(root[1:] @ root[1:].T, hessian)[1:]  # Φ is linear in the scale of V
        shape = (engine.data.n_fixed,) * 2
        return cls(
            variance * plain.reshape(shape),
            variance * (plain - bias).reshape(shape),
            variance * slopes.reshape(len(slopes), *shape),
        )

    def df(self, contrasts: Floats) -> Floats:
        """Of each contrast (n, p) alone. Its t needs no scaling."""
        variances = ((contrasts @ self.plain) * contrasts).sum(axis=1)
        slopes = ((contrasts @ self.slopes) * contrasts).sum(axis=2)
        with np.errstate(all="ignore"):
            return np.where(variances > 0, 2 * variances**2 / (slopes**2).sum(axis=0), np.inf)

    def test(self, contrasts: Floats) -> FTest:
        """Of independent contrasts (ℓ, p) together, by matching two moments. The symbols are the paper's."""
        n = len(contrasts)
        whitened = np.linalg.solve(np.linalg.cholesky(contrasts @ self.plain @ contrasts.T), contrasts)
        slopes = whitened @ self.slopes @ whitened.T
        a1 = (np.trace(slopes, axis1=1, axis2=2) ** 2).sum()
        a2 = (slopes**2).sum()
        if a1 > (1 - BALANCED) * n * a2:  # the limit of what follows, which is 0 / 0 at 2 df
            return FTest(float(2 * n / a2), 1.0)
        b = (a1 + 6 * a2) / (2 * n)
        g = ((n + 1) * a1 - (n + 4) * a2) / ((n + 2) * a2)
        c1, c2, c3 = np.array([g, n - g, n + 2 - g]) / (3 * n + 2 * (1 - g))
        mean = 1 / (1 - a2 / n)
        spread = 2 / n * (1 + c1 * b) / ((1 - c2 * b) ** 2 * (1 - c3 * b))
        rho = spread / (2 * mean**2)
        df = 4 + (n + 2) / (n * rho - 1)
        scale = df / (mean * (df - 2))
        return FTest(float(df), float(scale)) if df > 0 and scale > 0 else FTest(np.nan, np.nan)


class _Direction(NamedTuple):
    """Adds vv' to the covariance, relative to σ², of one set of correlated effects."""

    places: Ints  # of the lower triangle of their root, among the entries of Λ
    v: Floats


class _Rays:
    """log|V| + log|X'V⁻¹X| and then the entries of Φ, both without σ², along rays from the estimates."""

    def __init__(self, engine: Profiled, theta: Floats) -> None:
        self.engine = engine
        self.theta = theta
        self.origin = self._values(theta[None])[0]

    def _values(self, points: Floats) -> Floats:
        profile = self.engine.profile(points)
        return np.column_stack([profile.log_determinant, profile.inverse.reshape(len(points), -1)])

    def changes(self, directions: list[_Direction], lengths: Floats) -> Floats:
        """From the origin, at some lengths along the sum of the directions: (lengths, values)."""
        points = np.tile(self.theta, (len(lengths), 1))
        for places, v in directions:
            added = np.sqrt(lengths)[:, None, None] * v
            rows = np.concatenate([_root(points[:, places], len(v)).mT, added], axis=1)
            points[:, places] = np.asarray(np.linalg.qr(rows, mode="r")).mT[:, *np.tril_indices(len(v))]
        return self.engine.data.piecemeal(self._values)(points) - self.origin

    def directions(self) -> list[_Direction]:
        """A basis of steps: along each principal axis of each covariance, and between every two."""
        found = []
        longest = np.sqrt(1 + self.theta @ self.theta)  # the SD of a typical row, which no error much exceeds
        for places, order in self._blocks():
            axes = np.linalg.svd(_root(self.theta[places], order))[0].T
            steps = [self._shortened(places, longest * axis) for axis in axes]
            between = [(one + other) / np.sqrt(2) for one, other in combinations(steps, 2)]
            found += [_Direction(places, v) for v in (*steps, *between)]
        return found

    def _blocks(self) -> list[tuple[Ints, int]]:
        """The places of each set of correlated effects, and their number."""
        found = []
        first = 0
        for factor in self.engine.data.factors:
            of_entries = np.array(factor.blocks)[factor.entries[0]]
            for block in dict.fromkeys(factor.blocks):
                found.append((first + np.flatnonzero(of_entries == block), factor.blocks.count(block)))
            first += factor.size
        return found

    def _shortened(self, places: Ints, v: Floats) -> Floats:
        """Until the log-determinant bends by about STEP² over it."""
        for _ in range(MOST_SHORTENINGS):
            once, twice = self.changes([_Direction(places, v)], STENCIL[1:3])[:, 0]
            excess = (2 * once - twice) / STEP**2
            if not excess > 2:
                break
            v = v / excess**0.25
        return v


def _root(entries: Floats, order: int) -> Floats:
    root = np.zeros((*entries.shape[:-1], order, order))
    root[..., *np.tril_indices(order)] = entries
    return root


def _derivatives(rays: _Rays, directions: list[_Direction]) -> tuple[Floats, Floats]:
    """The first (directions, values) and the second (directions, directions, values)."""
    gradient = np.empty((len(directions), len(rays.origin)))
    hessian = np.empty((len(directions), *gradient.shape))
    for i, direction in enumerate(directions):
        gradient[i], hessian[i, i] = TO_DERIVATIVES @ rays.changes([direction], STENCIL[1:])
    for i, j in combinations(range(len(directions)), 2):
        along_both = TO_DERIVATIVES[1] @ rays.changes([directions[i], directions[j]], STENCIL[1:])
        hessian[i, j] = hessian[j, i] = (along_both - hessian[i, i] - hessian[j, j]) / 2
    return gradient, hessian
