"""The likelihood of a crossed model, with its gradient and its average information.

Each Λ costs a factor, so the few numbers that the likelihood needs from it are remembered, and the climb takes Newton's
steps.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nestwise import progress
from nestwise.arrays import Floats
from nestwise.engine.linear.absorption import root_curvature
from nestwise.engine.linear.crossed.design import Crossing, Products
from nestwise.engine.linear.crossed.system import Pair, System
from nestwise.engine.linear.profiled import Profile, Profiled
from nestwise.engine.optimise.ascent import Evaluation
from nestwise.engine.optimise.newton import newton

DIGITS = 12  # points that agree to so many decimals are the same
LEAST_GAIN = 5e-8  # a further step would move no estimate by a thousandth of its error
TINY = 1e-9  # added to the diagonal of a Λ that is to be inverted
MOST_REMEMBERED = 1000


class _Sums(NamedTuple):
    """What the gradient needs of one grouping, summed over its units."""

    squares: Floats  # (q, p + 1, q, p + 1) of Z'V⁻¹[X, y]
    rooted: Floats  # Z'V⁻¹Z Λ
    mass: float


class Crossed(Profiled):
    """The likelihood under one set of weights, or a batch of sets: (batch, rows) and (batch, runs of rows)."""

    data: Crossing

    def __init__(self, data: Crossing, row_weights: Floats, top_weights: Floats, reml: bool = False) -> None:
        self.data = data
        self.row_weights = row_weights
        self.top_weights = top_weights
        self.reml = reml
        rows = np.add.reduceat(row_weights, data.top_rows[:-1], axis=1)
        self.dof = (rows * top_weights).sum(axis=1) - reml * data.n_fixed
        self._latest: dict[str, tuple[Any, Any]] = {}
        self._remembered: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_latest": {}}

    def _one(self, kind: str, key: Any, make: Any) -> Any:
        """Of what is large, only the latest is kept."""
        if kind not in self._latest or self._latest[kind][0] != key:
            self._latest.pop(kind, None)
            self._latest[kind] = key, make()
        return self._latest[kind][1]

    def _remember(self, key: Any, make: Any) -> Any:
        if key not in self._remembered:
            if len(self._remembered) > MOST_REMEMBERED:
                self._remembered.clear()
            self._remembered[key] = make()
        return self._remembered[key]

    def _products(self, weights: int) -> Products:
        own = weights if len(self.row_weights) > 1 and self.row_weights.strides[0] else 0
        return self._one("products", own, lambda: Products(self.data, self.row_weights[own]))

    def system(self, theta: Floats, weights: int = 0) -> System:
        products = self._products(weights)
        roots = [root[0] for root in self.data.roots(theta[None])]
        return self._one("system", (products, key_of(theta)), lambda: System(products, roots))

    def _masses(self, weights: int) -> list[Floats]:
        return [self.top_weights[weights][top] for top in self.data.tops]

    def _weighed(self, system: System, weights: int) -> Pair:
        """The weight of each absorbed unit and kept effect."""

        def make() -> Pair:
            masses = self._masses(weights)
            pairs = zip(self.data.factors, masses, strict=True)
            found = system.paired([np.broadcast_to(mass, (factor.order, 1, len(mass))) for factor, mass in pairs])
            return Pair(masses[0] if self.data.absorbs else np.zeros(1), found.kept[:, 0])

        return self._one("weighed", weights, make)

    def reduced(self, theta: Floats, weights: int) -> tuple[Floats, float]:
        """[X, y]'V⁻¹[X, y], and log det V."""
        system = self.system(theta, weights)
        mass = self._weighed(system, weights)
        whole = self._remember(("gram", weights), lambda: system.products.gram(self.top_weights[weights]))
        log_determinant = sum(map(np.dot, system.log_determinants, mass))
        return whole - _inner(system.explained, system.explained, mass), log_determinant

    def _sums(self, theta: Floats, weights: int) -> list[_Sums]:
        system = self.system(theta, weights)
        found = []
        for pull, rooted, mass in zip(system.pulls, system.rooted_precisions, self._masses(weights), strict=True):
            flat = pull.reshape(len(pull) * pull.shape[1], len(mass))
            found.append(_Sums(((flat * mass) @ flat.T).reshape(pull.shape[:2] * 2), rooted @ mass, mass.sum()))
        return found

    def _each(self, theta: Floats, *functions: Any) -> list[list[Any]]:
        """Each function at each point, under the point's own weights. They all run while its factor is there."""
        found: list[list[Any]] = [[] for _ in functions]
        for place, point in enumerate(theta):
            weights = place if len(self.dof) > 1 else 0
            for own, function in zip(found, functions, strict=True):
                own.append(
                    self._remember((function.__name__, weights, key_of(point)), partial(function, point, weights))
                )
        return found

    def profile(self, theta: Floats) -> Profile:
        products, log_determinants = zip(*self._each(theta, self.reduced)[0], strict=True)
        return self.solved(np.array(products), np.array(log_determinants))

    def evaluate(self, theta: Floats) -> Evaluation:
        self._each(theta, self.reduced, self._sums)
        return super().evaluate(theta)

    def _slopes(self, profile: Profile, theta: Floats) -> list[tuple[Floats, Floats, Floats, Floats]]:
        """For each grouping: Λ, the summed E[(Z'V⁻¹r)(Z'V⁻¹r)'] / σ², the summed Z'V⁻¹Z Λ, and the units' mass."""
        second = self.root_moments(profile)
        found = []
        for root, own in zip(self.data.roots(theta), zip(*self._each(theta, self._sums)[0], strict=True), strict=True):
            squares, rooted, mass = map(np.array, zip(*own, strict=True))
            found.append((root, np.einsum("saibj,sij->sab", squares, second), rooted, mass))
        return found

    def derivatives(self, profile: Profile, theta: Floats) -> Evaluation:
        parts = []
        for factor, (root, squares, rooted, mass) in zip(self.data.factors, self._slopes(profile, theta), strict=True):
            curvature = root_curvature(_precision(rooted, root), root, mass)
            parts.append(factor.pick(np.array([squares @ root - rooted, curvature])))
        return Evaluation(profile.value, *np.concatenate(parts, axis=2))

    def ascend(self, starts: Floats, tolerance: float) -> tuple[Floats, Floats]:
        def objective(theta: Floats) -> tuple[float, Floats]:
            progress.step("Fitting crossed effects")
            profile = self.profile(theta[None])
            slopes = zip(self.data.factors, self._slopes(profile, theta[None]), strict=True)
            gradient = [factor.pick(squares @ root - rooted)[0] for factor, (root, squares, rooted, _) in slopes]
            return profile.value[0], np.concatenate(gradient)

        enough = max(tolerance, LEAST_GAIN)
        found = [newton(objective, self._information, self._rescaled(start), enough) for start in starts]
        points, values = zip(*found, strict=True)
        return np.array(points), np.array(values)

    def _rescaled(self, theta: Floats) -> Floats:
        """MacKay's step, which finds the right size from afar: Λ grows until the effects spread as expected."""
        slopes = self._slopes(self.profile(theta[None]), theta[None])
        parts = []
        for factor, (root, squares, rooted, _) in zip(self.data.factors, slopes, strict=True):
            ratios = (root * (squares @ root)).sum(axis=1) / (root * rooted).sum(axis=1)
            parts.append(factor.pick(root * np.sqrt(np.nan_to_num(ratios, nan=1.0).clip(1e-4, 1e4))[:, None])[0])
        return np.concatenate(parts)

    def _information(self, theta: Floats) -> Floats:
        """The mean of the observed and the expected information, which needs no further inverse.

        It is ½ F'V⁻¹F / σ² beyond what [X, y] explain, where a column of F is dV V⁻¹r for one entry of Λ.
        """
        profile = self.profile(theta[None])
        system = self.system(theta)
        mass = self._weighed(system, 0)
        residual = np.append(-profile.beta[0], 1)
        changes = []
        bends = np.zeros((len(theta), len(theta)))
        first = 0
        slopes = self._slopes(profile, theta[None])
        for factor, pulls, (root, squares, rooted, _) in zip(self.data.factors, system.pulls, slopes, strict=True):
            own = slice(first, first := first + factor.size)
            by_entry = factor.root(np.eye(factor.size)) @ root.mT
            change = np.zeros((factor.order, len(theta), pulls.shape[2]))
            change[:, own] = (by_entry + by_entry.mT).swapaxes(0, 1) @ (residual @ pulls)
            changes.append(change)
            rows, columns = factor.entries
            shrinking = _positive_part((_precision(rooted, root) - squares)[0])
            bends[own, own] = shrinking[np.ix_(rows, rows)] * np.equal.outer(columns, columns)

        effects = system.paired(changes)
        cross = system.cross(effects)
        explained = system.explain(cross)
        own_products = _inner(effects, cross, mass) - _inner(explained, explained, mass)
        with_columns = _inner(effects, system.paired(system.pulls), mass)
        with_x = with_columns[:, :-1]
        with_residual = with_columns @ residual
        variance = profile.variance[0]
        own_products -= with_x @ profile.inverse[0] @ with_x.T
        own_products -= np.outer(with_residual, with_residual) / (variance * self.dof[0])
        return own_products / (2 * variance) + bends

    def effects(self, full: Floats) -> list[Floats]:
        """Each grouping's posterior means at one point: (1, q, units)."""
        p = self.data.n_fixed
        system = self.system(full[0, p + 1 :])
        return [(np.append(-full[0, :p], 1) @ stack)[None] for stack in system.by_grouping(system.effects)]

    def combined_effects(self, full: Floats, combination: Sequence[Any]) -> tuple[Floats, Floats]:
        """The posterior means and variances (batch, sums) of sums of effects, given as to ``System.errors_of``."""
        p = self.data.n_fixed
        known = {}
        means = []
        variances = []
        for point in full:
            theta = point[p + 1 :]
            if (key := key_of(theta)) not in known:
                system = self.system(theta)
                parts = zip(combination, system.by_grouping(system.effects), strict=True)
                by_column = sum(part[1] @ np.tensordot(part[0], stack, 1).T for part, stack in parts if part)
                known[key] = by_column, system.errors_of(combination).variances()
            by_column, variance = known[key]
            means.append(by_column @ np.append(-point[:p], 1))
            variances.append(variance * np.exp(point[p]))
        return np.array(means), np.array(variances)

    def draw_errors(self, full: Floats, combination: Sequence[Any], n: int, rng: np.random.Generator) -> Floats:
        """Joint draws (n, sums) of those sums around their means, in units of σ."""
        return self.system(full[self.data.n_fixed + 1 :]).errors_of(combination).draw(n, rng)

    def scores(self, full: Floats) -> Floats:
        data = self.data
        system = self.system(full[data.n_fixed + 1 :])
        second = self.root_moments(self.at(full))[0]
        weight = self.row_weights[0] * np.repeat(self.top_weights[0], np.diff(data.top_rows))
        parts = [self.profiled_scores(full, data, weight, data.top_rows)]
        for grouping, (pull, rooted) in enumerate(zip(system.pulls, system.rooted_precisions, strict=True)):
            squares = np.einsum("aiu,biu->uab", second @ pull, pull)
            by_unit = data.factors[grouping].pick(squares @ system.roots[grouping] - rooted.transpose(2, 0, 1))
            sums = [np.bincount(data.tops[grouping], column, len(data.top_rows) - 1) for column in by_unit.T]
            parts.append((np.reshape(sums, (-1, len(data.top_rows) - 1)) * self.top_weights[0]).T)
        return np.hstack(parts)


def key_of(theta: Floats) -> bytes:
    return (theta.round(DIGITS) + 0.0).tobytes()


def _inner(a: Pair, b: Pair, mass: Pair) -> Floats:
    """a'b, with each unit weighed."""
    return ((a.absorbed * mass.absorbed) @ b.absorbed.mT).sum(axis=0) + (a.kept.T * mass.kept) @ b.kept


def _precision(rooted: Floats, root: Floats) -> Floats:
    """Z'V⁻¹Z from its product with Λ, as far as that reveals it. It only guides the steps."""
    return rooted @ np.linalg.inv(root + np.where(root < 0, -TINY, TINY) * np.eye(root.shape[-1]))


def _positive_part(matrix: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(matrix + matrix.T)
    return axes * np.maximum(sizes / 2, 0) @ axes.T
