"""The nested linear model with structured residuals. θ is [entries of Λ, ψ].

For a given ψ, the whitened rows follow the plain model. The gradient by ψ is the posterior mean of the score that the
residuals would have if the effects were known.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nestwise.arrays import Floats
from nestwise.engine.linear.absorption import Absorbed
from nestwise.engine.linear.hierarchy import Hierarchy, LinearData
from nestwise.engine.linear.nested import Nested
from nestwise.engine.linear.profiled import Profile, Profiled
from nestwise.engine.linear.residuals import Structure, Whitening
from nestwise.engine.numerics.stacks import times_parent
from nestwise.engine.optimise.ascent import Evaluation

GENERIC = 0.3  # the spread of a point at which no parameter has a special value
STEP = 1e-5  # of central differences
FLAT = 1e-7  # relative to the largest singular value of the slopes; those differences are no more exact
PROBED_ROWS = 2000  # at least so many products with V, so that even a few rows show all its entries


@dataclass(frozen=True)
class StructuredRows(Hierarchy):
    """The rows before they are whitened."""

    structure: Structure

    @classmethod
    def of(cls, data: Hierarchy, structure: Structure) -> "StructuredRows":
        return cls(data.columns, data.offsets, data.factors, structure)

    @property
    def thin(self) -> bool:
        return super().thin or self.structure.correlation.ambiguous

    @property
    def numbers_per_point(self) -> int:
        return self.columns.size + self.structure.correlation.table_size


class Structured(Profiled):
    """The weights are those of ``Nested``. Rows that are correlated must have the same."""

    data: StructuredRows

    def __init__(self, data: StructuredRows, weights: Sequence[Floats], reml: bool = False) -> None:
        self.data = data
        self.weights = weights
        self.reml = reml
        self.plain = Nested(data, weights, reml)
        self.dof = self.plain.dof

    @cached_property
    def _row_mass(self) -> Floats:
        return self.weights[0] * np.repeat(self.plain.mass[0], np.diff(self.data.offsets[0]), axis=1)

    @property
    def _has_effects(self) -> bool:
        """Without any, the whitened rows are a regression, and need no recursion."""
        return self.data.edges[-1] > 0

    @property
    def start(self) -> Floats:
        only_residuals = not self.data.factors[0].order
        return np.append(super().start, self.data.structure.start(self.data.columns[-1] if only_residuals else None))

    def _nested(self, whitening: Whitening) -> Nested:
        nested = self.plain.of_columns(whitening(self.data.columns[None]))
        return nested.within(self.subspace) if self.subspace else nested

    def profile(self, theta: Floats) -> Profile:
        whitening = self.data.structure.whitening(theta)
        log_determinant = np.vecdot(whitening.log_variances, self._row_mass)
        if not self._has_effects:
            columns = whitening(self.data.columns[None])
            weighed = columns * self._row_mass[:, None]
            return self.solved(weighed @ columns.mT, log_determinant, [whitening, weighed])
        nested = self._nested(whitening)
        found = nested.profile(theta)
        return replace(
            found,
            value=found.value - log_determinant / 2,
            log_determinant=found.log_determinant + log_determinant,
            levels=[whitening, nested, found.levels],
        )

    def derivatives(self, profile: Profile, theta: Floats) -> Evaluation:
        structure = self.data.structure
        by_psi = structure.chained(theta, *profile.levels[0].gradient(self._by_entries(profile)))
        curvature = np.tile(structure.information, (len(theta), 1))
        if not self._has_effects:
            return Evaluation(profile.value, by_psi, curvature)
        _, nested, levels = profile.levels
        value, by_root, on_root = nested.derivatives(replace(profile, levels=levels), theta)
        return Evaluation(value, np.hstack([by_root, by_psi]), np.hstack([on_root, curvature]))

    def _by_entries(self, profile: Profile) -> Floats:
        """A residual is its row times c = (−u, −β, 1), so the score by a whitened row is −E[c c'] times that row."""
        whitening, *steps = profile.levels
        second = self.root_moments(profile)
        pulled = self._pulled(second, *steps) * self._row_mass[:, None] if self._has_effects else second @ steps[0]
        return -whitening.by_entries(pulled, self.data.columns[None], self._row_mass / 2)

    def _pulled(self, top: Floats, nested: Nested, levels: list[Absorbed]) -> Floats:
        """Each whitened row times its unit's E[c c'] / σ². Those matrices are formed only for the units' parents."""
        data = self.data
        *_, (_, second) = nested.descend(levels, top)
        second = np.ascontiguousarray(second)
        own, rest = map(np.ascontiguousarray, np.split(nested.columns[:, None], [data.factors[0].order], axis=2))
        if not own.size:
            return times_parent(rest, second, data.row_offsets[1])[:, 0]
        unit = levels[0]
        rows = data.offsets[0]
        by_rest = times_parent(rest - times_parent(own, unit.gain, rows), second, data.row_offsets[1])
        by_own = times_parent(own, unit.covariance, rows)
        by_own -= times_parent(by_rest, np.ascontiguousarray(unit.gain.swapaxes(1, 2)), rows)
        return np.concatenate([by_own, by_rest], axis=2)[:, 0]

    def scores(self, full: Floats) -> Floats:
        data = self.data
        profile = self.at(full)
        whitening = profile.levels[0]
        sizes = np.diff(data.row_offsets[-2])
        by_cluster = whitening.scores(self._by_entries(profile), np.repeat(np.arange(len(sizes)), sizes))
        return np.hstack([self._nested(whitening).scores(full), data.structure.chained(full[None], *by_cluster)])

    def effects(self, full: Floats) -> list[Floats]:
        """As ``Nested.effects``."""
        return self._nested(self.data.structure.whitening(full)).effects(full)

    def combined_effects(self, full: Floats, level: int, row: Floats) -> Floats:
        """As ``Nested.combined_effects``."""
        return self._nested(self.data.structure.whitening(full)).combined_effects(full, level, row)

    def draw_errors(self, full: Floats, level: int, row: Floats, n: int, rng: np.random.Generator) -> Floats:
        """As ``Nested.draw_errors``."""
        return self._nested(self.data.structure.whitening(full[None])).draw_errors(full, level, row, n, rng)


def flat_directions(data: LinearData, structure: Structure) -> tuple[Floats, Floats]:
    """A generic [log σ², θ], and the directions (any, coordinates) from it that leave the outcome's covariance V alone.

    V is too large to form, so it is known by its products with random vectors.
    """
    from scipy.sparse.linalg import splu

    rng = np.random.default_rng(0)
    rows = data.columns.shape[1]
    probes = rng.standard_normal((-(-PROBED_ROWS // rows), rows))
    roots = np.concatenate([factor.pick(np.eye(factor.order)) for factor in data.factors])
    point = np.concatenate([[0], roots, structure.start(None)])
    point += GENERIC * rng.uniform(-1, 1, len(point)) / np.sqrt(len(point))

    def products(point: Floats) -> Floats:
        factor = splu(structure.whitening(point[None]).matrix().tocsc())
        found = factor.solve(factor.solve(probes.T, "T")).T
        for total, probe in zip(found, probes, strict=True):
            roots = enumerate(data.roots(point[None, 1:]))
            effects = [root @ root.T @ data.unit_sums(grouping, probe) for grouping, (root,) in roots]
            total += data.fitted_effects(effects)
        return np.exp(point[0]) * found.ravel()

    slopes = np.array([products(point + step) - products(point - step) for step in STEP * np.eye(len(point))])
    _, sizes, axes = np.linalg.svd(np.linalg.qr(slopes.T, mode="r"))
    return point, axes[sizes < FLAT * sizes[0]]
