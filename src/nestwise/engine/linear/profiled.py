"""Maximising a Gaussian objective in which β and σ² have closed forms, given each level's Λ.

The optimiser sees only the entries of Λ. Full parameter vectors are [β, log σ², entries of Λ].
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nestwise.arrays import Floats
from nestwise.engine.linear.hierarchy import Hierarchy
from nestwise.engine.optimise.ascent import Ascent, Evaluation
from nestwise.engine.optimise.optimum import Optimum, climb_from, differences, verify

LARGEST_RATIO = 3e4  # of an effect's SD to the residual's; beyond it, rounding decides the fit
THIN_STARTS = 16


class NoResidualError(ArithmeticError):
    """The fixed and random effects fit the outcome exactly."""


@dataclass(frozen=True)
class Profile:
    """The best β and σ² for a batch of Λ."""

    beta: Floats  # (batch, p)
    variance: Floats  # (batch,)
    inverse: Floats  # (batch, p, p) (X'V⁻¹X)⁻¹ / σ²
    value: Floats
    levels: list[Any] = field(default_factory=list)  # what the gradient needs


class Profiled:
    data: Hierarchy
    dof: Floats  # (batch,) what the sum of squares is divided by
    reml = False

    def profile(self, theta: Floats) -> Profile:
        raise NotImplementedError

    def evaluate(self, theta: Floats) -> Evaluation:
        raise NotImplementedError

    def scores(self, full: Floats) -> Floats:
        """Each top-level cluster's weighted scores: (clusters, parameters)."""
        raise NotImplementedError

    def solved(self, top: Floats, log_determinant: Floats, levels: Any = ()) -> Profile:
        """From [X, y]'V⁻¹[X, y] and log det V, both without σ²."""
        identity = np.eye(top.shape[1] - 1)
        try:
            inverse = np.linalg.inv(top[:, :-1, :-1] * (1 + 1e-15 * identity) + 1e-30 * identity)
        except np.linalg.LinAlgError:  # the effects are so much wider than the residuals that rounding leaves nothing
            raise NoResidualError from None
        beta = (inverse @ top[:, :-1, -1:])[..., 0]
        variance = (top[:, -1, -1] - (beta * top[:, :-1, -1]).sum(axis=1)) / self.dof
        if self.reml:
            log_determinant = log_determinant - np.linalg.slogdet(inverse)[1]
        value = -(log_determinant + self.dof * (1 + np.log(2 * np.pi * variance))) / 2
        return Profile(beta, variance, inverse, value, levels)

    def at(self, full: Floats) -> Profile:
        """As ``profile``, but with β and σ² as given, and the value there."""
        p = self.data.n_fixed
        best, beta, variance = self.profile(full[None, p + 1 :]), full[None, :p], np.exp(full[None, p])
        ratio, gap = best.variance / variance, (beta - best.beta)[0]
        loss = self.dof * (ratio - 1 - np.log(ratio)) + gap @ np.linalg.solve(best.inverse[0], gap) / variance
        return replace(best, beta=beta, variance=variance, value=best.value - loss / 2)

    def complete(self, theta: Floats) -> Floats:
        """Full parameter vectors for a batch of Λ."""
        return self._full(self.profile(theta), theta)

    @staticmethod
    def _full(profile: Profile, theta: Floats) -> Floats:
        return np.column_stack([profile.beta, np.log(profile.variance), theta])

    def climb(self, tolerance: float, starts: int = 1) -> Floats:
        """The first start is plain. The others are scattered, and must do clearly better."""
        start = np.concatenate([factor.pick(0.5 * np.eye(factor.order)) for factor in self.data.factors])
        points = start[None]
        if starts > 1:
            draws = np.random.default_rng(0).standard_normal((starts - 1, 1 + len(start)))
            points = np.vstack([start, np.exp(1.5 * draws[:, :1]) * draws[:, 1:]])
        ascent = Ascent(self.evaluate, points).run(1000, tolerance)
        theta = ascent.theta[(ascent.value - 1e-4 * (np.arange(starts) > 0)).argmax()]
        if not np.abs(theta).max(initial=0) < LARGEST_RATIO:
            raise NoResidualError
        return theta

    def maximise(self) -> Optimum:
        """The maximum, with the observed information of all parameters."""
        theta = self.climb(1e-9, THIN_STARTS if self.data.thin else 1)
        every = np.ones(len(theta), bool)
        best = verify(self.data.piecemeal(self.evaluate), theta, every, every)
        assert best.information is not None
        profile = self.profile(best.theta[None])
        if (
            not (best.converged or np.abs(best.theta).max(initial=0) < LARGEST_RATIO / 30)
            or not profile.variance[0] > 0
        ):
            raise NoResidualError  # rounding has stopped it on its way there
        full, slopes = differences(self.data.piecemeal(self.complete), best.theta, every)
        n = self.data.n_fixed + 1
        profiled = np.diag(np.full(n, self.dof[0] / 2))
        profiled[:-1, :-1] = np.linalg.inv(profile.inverse[0]) / profile.variance[0]
        cross = -slopes[:, :n] @ profiled
        information = np.block([[profiled, cross.T], [cross, best.information - cross @ slopes[:, :n].T]])
        typical = np.append(np.ones(n), best.typical)
        return Optimum(full, best.value, best.converged, np.ones(len(full), bool), information, typical)

    def refit(self, optimum: Optimum) -> Floats:
        """The maximum under each set of weights, from that under similar ones. NaN where it fails."""
        n = self.data.n_fixed + 1
        theta, done = np.tile(optimum.theta[n:], (len(self.dof), 1)), np.ones(len(self.dof), bool)
        if theta.size:
            root = optimum.spectrum.root[n:]
            spread, axes = np.linalg.eigh(root @ root.T)
            starts = np.where(theta == 0, 0.02, theta)  # zero is always stationary
            theta, done = climb_from(self.evaluate, starts, axes * np.sqrt(np.maximum(spread, 1e-10)), 1e-6)
        profile = self.profile(theta)
        assert optimum.information is not None
        # Weights of zero can leave a coefficient without data, which shows as a huge inflation of its variance.
        inflation = np.einsum("sab,ab->s", profile.inverse, optimum.information[: n - 1, : n - 1]) * profile.variance
        return np.where((done & (np.abs(inflation) < 1e8))[:, None], self._full(profile, theta), np.nan)
