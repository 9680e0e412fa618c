"""A residual structure in parameters in which its covariance is linear."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.linear.correlations import Unstructured
from nestwise.engine.linear.residuals import Structure

SAFE_STEP = 0.1  # of the matrix itself; eight such steps leave it positive definite


@dataclass(frozen=True, eq=False)
class ResidualMatrix:
    """R as a small matrix: between the times, or else diagonal, over the groups of equal variance."""

    structure: Structure
    groups: Ints  # of each entry of its diagonal

    @classmethod
    def of(cls, structure: Structure) -> "ResidualMatrix | None":
        """None for AR(1), and for correlations between rows whose variances do not follow from their times."""
        correlation = structure.correlation
        group = structure.variances.group
        if not correlation.size:
            return cls(structure, np.arange(group.max() + 1))
        if not isinstance(correlation, Unstructured):
            return None
        time = correlation.links.codes[correlation.links.diagonal] % correlation.n_times
        of_times = np.empty(correlation.n_times, int)
        of_times[time] = group
        return cls(structure, of_times) if (of_times[time] == group).all() else None

    @property
    def _pairs(self) -> tuple[Ints, ...]:
        correlation = self.structure.correlation
        return correlation.pairs if isinstance(correlation, Unstructured) else (np.empty(0, int),) * 2

    def at(self, theta: Floats) -> Floats:
        """At one point that ends in ψ."""
        of_variances, of_correlation = self.structure.split(theta[None])
        correlations = np.eye(len(self.groups))
        correlations[self._pairs] = self.structure.correlation.correlations(of_correlation)[0]
        correlations[self._pairs[::-1]] = correlations[self._pairs]
        sd = np.sqrt(self.structure.variances.relative(of_variances)[0, self.groups])
        return correlations * np.outer(sd, sd)

    def coordinates(self, matrix: Floats) -> tuple[float, Floats]:
        """The s and ψ for which it is s R(ψ)."""
        variances = np.empty(self.groups.max() + 1)
        variances[self.groups] = matrix.diagonal()
        scale, of_variances = self.structure.variances.coordinates(variances)
        sd = np.sqrt(matrix.diagonal())
        correlations = (matrix / np.outer(sd, sd))[self._pairs]
        return scale, np.append(of_variances, self.structure.correlation.coordinates(correlations))

    def steps(self, matrix: Floats, longest: float) -> list[Floats]:
        """With the matrix itself, they span all its changes. A variance of its own may be zero, so it only grows."""
        identity = np.eye(len(matrix))
        if not self.structure.correlation.size:
            return [longest * np.diag(own) for own in np.delete(identity, matrix.diagonal().argmax(), axis=0)]
        variances = [np.diag(self.groups == group) for group in np.unique(self.groups)]
        covariances = [np.outer(a, b) + np.outer(b, a) for a, b in combinations(identity, 2)]
        root = np.linalg.cholesky(matrix)
        inverse = np.linalg.inv(root)
        whitened = (inverse @ np.array([*variances, *covariances]) @ inverse.T).reshape(-1, matrix.size)
        span = np.linalg.qr(whitened.T)[0].T
        beside_matrix = np.linalg.svd((span @ identity.ravel())[None])[2][1:] @ span
        return list(SAFE_STEP * root @ beside_matrix.reshape(-1, *matrix.shape) @ root.T)
