"""Kenward and Roger's covariance of the fixed effects, and their F test.

Let V be linear in its parameters, Φ = (X'V⁻¹X)⁻¹, and W the inverse of REML's expected information. The adjusted
covariance is Φ − Σ W_ij ∂²Φ/∂i∂j, and that information is −½ the Hessian of log|V| + log|X'V⁻¹X|. So differences of
an engine's profile give everything, at the cost of its likelihood.

Any linear basis gives the same result. The first parameter here scales all of V, and has closed forms. Each of the
others adds vv' to the covariance of one set of effects, which is possible on the boundary too, or changes the
residuals' variances and covariances.
"""

import operator
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.linear.profiled import Profiled
from nestwise.engine.linear.residual_matrix import ResidualMatrix

STEP = 0.01  # about so many standard errors of a variance; it balances rounding against the stencil's own error
STENCIL = np.arange(5.0)  # steps along a ray, all forward
TO_DERIVATIVES = np.linalg.inv(np.vander(STENCIL, increasing=True))[1:3, 1:] * [[1], [2]]  # of the changes from 0
MOST_SHORTENINGS = 12  # of a step; while it is far too long, each divides it by about 1 / STEP
LONGER = 2.5  # what the steps are multiplied by beside a residual variance of zero, where rounding is worse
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
    def of(cls, engine: Profiled, theta: Floats, variance: float, residuals: ResidualMatrix | None) -> "KenwardRoger":
        """At the REML estimates of σ² and of θ: the entries of Λ, and then any coordinates of the ``residuals``."""
        rays = _Rays(engine, theta, residuals)
        gradient, hessian = rays.derivatives()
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


class _OfEffects(NamedTuple):
    """Adds vv' to the covariance, relative to σ², of one set of correlated effects."""

    places: Ints  # of the lower triangle of their root, among the entries of Λ
    v: Floats

    def times(self, factor: float) -> "_OfEffects":
        return _OfEffects(self.places, np.sqrt(factor) * self.v)


class _OfResiduals(NamedTuple):
    change: Floats  # of their matrix

    def times(self, factor: float) -> "_OfResiduals":
        return _OfResiduals(factor * self.change)


_Direction = _OfEffects | _OfResiduals
_D = TypeVar("_D", _OfEffects, _OfResiduals)


class _Rays:
    """log|V| + log|X'V⁻¹X| and then the entries of Φ, both without σ², along rays from the estimates."""

    def __init__(self, engine: Profiled, theta: Floats, residuals: ResidualMatrix | None) -> None:
        self.engine = engine
        self.theta = theta
        self.residuals = residuals
        self.n_entries = sum(factor.size for factor in engine.data.factors)
        self.matrix = residuals.at(theta) if residuals else np.ones((1, 1))
        self.origin = self._along([], np.zeros(1))[0]

    def _values(self, points: Floats) -> Floats:
        profile = self.engine.profile(points)
        return np.column_stack([profile.log_determinant, profile.inverse.reshape(len(points), -1)])

    def _along(self, directions: Sequence[_Direction], lengths: Floats) -> Floats:
        points = np.tile(self.theta, (len(lengths), 1))
        matrices = np.tile(self.matrix, (len(lengths), 1, 1))
        for direction in directions:
            if isinstance(direction, _OfResiduals):
                matrices += lengths[:, None, None] * direction.change
            else:
                points[:, direction.places] = _widened(points[:, direction.places], direction.v, lengths)

        scales = np.ones(len(lengths))  # the engine takes V relative to the residuals' overall scale
        if self.residuals:
            for n, matrix in enumerate(matrices):
                scales[n], points[n, self.n_entries :] = self.residuals.coordinates(matrix)
            points[:, : self.n_entries] /= np.sqrt(scales)[:, None]
        values = self.engine.data.piecemeal(self._values)(points)
        values[:, 0] += self.engine.dof[0] * np.log(scales)
        values[:, 1:] *= scales[:, None]
        return values

    def changes(self, directions: Sequence[_Direction], lengths: Floats) -> Floats:
        """From the origin, at some lengths along the sum of the directions: (lengths, values)."""
        return self._along(directions, lengths) - self.origin

    def derivatives(self) -> tuple[Floats, Floats]:
        """By a basis of steps: the first (steps, values), and the second (steps, steps, values).

        Where a residual variance vanishes, rounding spoils the profile. They are then extrapolated from nearby.
        """
        of_residuals = self._residual_steps()
        lift = LONGER * self._lift(of_residuals)
        near = self._lifted(lift)
        directions: list[_Direction] = [*near._effect_steps(), *of_residuals]
        if not lift.any():
            return _differences(self, directions)
        directions = [direction.times(LONGER) for direction in directions]
        gradient, hessian = _differences(near, directions)
        far_gradient, far_hessian = _differences(self._lifted(2 * lift), directions)
        return 2 * gradient - far_gradient, 2 * hessian - far_hessian

    def _lift(self, steps: list[_OfResiduals]) -> Floats:
        """A step for each residual variance that is smaller than one."""
        sizes = np.max([np.zeros(len(self.matrix)), *(step.change.diagonal() for step in steps)], axis=0)
        return np.diag(np.where(sizes > self.matrix.diagonal(), sizes, 0))

    def _lifted(self, lift: Floats) -> "_Rays":
        if not lift.any():
            return self
        other = copy(self)
        other.matrix = self.matrix + lift
        other.origin = other._along([], np.zeros(1))[0]
        return other

    @property
    def _longest(self) -> float:
        """The variance of a row, which no error much exceeds."""
        entries = self.theta[: self.n_entries]
        return float(self.matrix.max() + entries @ entries)

    def _residual_steps(self) -> list[_OfResiduals]:
        if not self.residuals:
            return []
        steps = [_OfResiduals(change) for change in self.residuals.steps(self.matrix, self._longest)]
        for _ in range(MOST_SHORTENINGS):
            near = self._lifted(self._lift(steps))
            earlier, steps = steps, [near._shortened(step) for step in steps]
            if near is self or all(map(operator.is_, earlier, steps)):
                break
        return steps

    def _effect_steps(self) -> list[_OfEffects]:
        """Along each principal axis of each covariance, and between every two."""
        found = []
        for places, order in self._blocks():
            axes = np.linalg.svd(_root(self.theta[places], order))[0].T
            steps = [self._shortened(_OfEffects(places, axis).times(self._longest)) for axis in axes]
            found += [*steps, *(_OfEffects(places, a.v + b.v).times(0.5) for a, b in combinations(steps, 2))]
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

    def _shortened(self, step: _D) -> _D:
        """Until the log-determinant bends by about STEP² over it."""
        for _ in range(MOST_SHORTENINGS):
            once, twice = self.changes([step], STENCIL[1:3])[:, 0]
            excess = (2 * once - twice) / STEP**2
            if not excess > 2:
                break
            step = step.times(1 / np.sqrt(excess))
        return step


def _widened(entries: Floats, v: Floats, lengths: Floats) -> Floats:
    """The entries (lengths, any) of the roots of ΛΛ' + length × vv'. They may be singular."""
    rows = np.concatenate([_root(entries, len(v)).mT, np.sqrt(lengths)[:, None, None] * v], axis=1)
    return np.asarray(np.linalg.qr(rows, mode="r")).mT[:, *np.tril_indices(len(v))]


def _root(entries: Floats, order: int) -> Floats:
    root = np.zeros((*entries.shape[:-1], order, order))
    root[..., *np.tril_indices(order)] = entries
    return root


def _differences(rays: _Rays, directions: list[_Direction]) -> tuple[Floats, Floats]:
    gradient = np.empty((len(directions), len(rays.origin)))
    hessian = np.empty((len(directions), *gradient.shape))
    for i, direction in enumerate(directions):
        gradient[i], hessian[i, i] = TO_DERIVATIVES @ rays.changes([direction], STENCIL[1:])
    for i, j in combinations(range(len(directions)), 2):
        along_both = TO_DERIVATIVES[1] @ rays.changes([directions[i], directions[j]], STENCIL[1:])
        hessian[i, j] = hessian[j, i] = (along_both - hessian[i, i] - hessian[j, j]) / 2
    return gradient, hessian
