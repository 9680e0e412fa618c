"""The correlations C of one person's residuals, as the entries of the sparse matrix that whitens them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from nestwise.arrays import Bools, Floats, Ints
from nestwise.engine.linear.absorption import lower_root
from nestwise.engine.numerics.codes import examples
from nestwise.engine.numerics.runs import runs_of

WHOLE = 1e-4  # of a lag, in steps; times kept in single precision are no more regular
COMMON_STEP = 0.1  # the share of the lags that must be one step, for the times to count as waves
FIRST_CORRELATION = 0.3  # at the typical lag, where nothing better is known
MOST_FIRST_CORRELATION = 0.95  # a start keeps away from a singular matrix
LEAST_EIGENVALUE = 0.05  # likewise
RATE_INFORMATION = 0.25  # roughly, of one lag on the log of the rate of decay

Backward = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Links:
    """Where W is not zero, row by row. A row's last entry is on the diagonal."""

    offsets: Ints  # (rows + 1,) runs of entries
    sources: Ints  # (entries,) their columns
    codes: Ints  # (entries,) their places in the correlation's table

    @cached_property
    def diagonal(self) -> Ints:
        return self.offsets[1:] - 1

    @cached_property
    def targets(self) -> Ints:
        """Each entry's row."""
        return np.repeat(np.arange(len(self.diagonal)), np.diff(self.offsets))

    def take(self, rows: Ints) -> "Links":
        """Of whole persons."""
        entries, offsets = runs_of(self.offsets, rows)
        sources = self.sources[entries] + np.repeat(np.arange(len(rows)) - rows, np.diff(offsets))
        return Links(offsets, sources, self.codes[entries])


@dataclass(frozen=True, eq=False)
class Correlation:
    """C. Its whitening has few distinct entries, which make up a table. This base class is independence."""

    links: Links
    information: Floats  # (coordinates,) roughly

    @classmethod
    def independent(cls, rows: int) -> "Correlation":
        return cls(Links(np.arange(rows + 1), np.arange(rows), np.zeros(rows, int)), np.empty(0))

    @property
    def size(self) -> int:
        return len(self.information)

    @property
    def table_size(self) -> int:
        return 1

    @property
    def ambiguous(self) -> bool:
        """Whether the likelihood may well have several peaks."""
        return False

    def table(self, psi: Floats) -> tuple[Floats, Backward]:
        """(batch, table size), and the way from a gradient by it to one by ψ."""
        return np.ones((len(psi), 1)), lambda slopes: slopes[:, :0]

    def correlations(self, psi: Floats) -> Floats:
        """One for each coordinate."""
        return psi

    def coordinates(self, correlations: Floats) -> Floats:
        return correlations

    def start(self, residuals: Floats | None) -> Floats:
        """From standardised residuals, if no random effects are in them."""
        return np.empty(0)

    def take(self, rows: Ints) -> Self:
        return replace(self, links=self.links.take(rows))


class Spacing(NamedTuple):
    """Times are in waves if every lag is a multiple of the shortest, and that one is common."""

    step: float  # that lag, or else the median one
    in_waves: bool

    @classmethod
    def of(cls, lags: Floats) -> "Spacing":
        steps = lags / lags.min()
        if _are_whole(steps) and (np.rint(steps) == 1).mean() >= COMMON_STEP:
            return cls(float(lags.sum() / np.rint(steps).sum()), True)
        return cls(float(np.median(lags)), False)


def _are_whole(steps: Floats) -> bool:
    return bool(np.abs(steps - np.rint(steps)).max() < WHOLE)


@dataclass(frozen=True, eq=False)
class Autoregressive(Correlation):
    """Rows that are d steps apart have the correlation r^d.

    In waves, every d is whole, so r may be negative, and is tanh ψ. Otherwise ψ is the log of the rate of decay,
    −log r.
    """

    lags: Floats  # the distinct d between neighbours
    step: float  # in the user's unit of time
    in_waves: bool

    @classmethod
    def of(cls, person: Ints, time: Floats, spacing: Spacing | None = None) -> "Autoregressive":
        order = np.lexsort((time, person))
        follows = np.diff(person[order]) == 0
        later = order[1:][follows]
        earlier = order[:-1][follows]
        gaps = time[later] - time[earlier]
        step, in_waves = spacing or Spacing.of(gaps)
        in_waves = in_waves and _are_whole(gaps / step)
        lags, kind = np.unique(np.rint(gaps / step) if in_waves else gaps / step, return_inverse=True)

        sizes = np.ones(len(time), int)
        sizes[later] = 2
        offsets = np.append(0, np.cumsum(sizes))
        sources = np.repeat(np.arange(len(time)), sizes)
        sources[offsets[later]] = earlier
        codes = np.zeros(len(sources), int)
        codes[offsets[later]] = 1 + kind
        codes[offsets[later] + 1] = 1 + len(lags) + kind
        information = np.array([len(gaps) * (1.0 if in_waves else RATE_INFORMATION)])
        return cls(Links(offsets, sources, codes), information, lags, step, in_waves)

    @property
    def table_size(self) -> int:
        return 1 + 2 * len(self.lags)

    @cached_property
    def _neighbours(self) -> tuple[Ints, Floats]:
        """The entries off the diagonal, and their lags."""
        entries = np.flatnonzero(self.links.sources != self.links.targets)
        return entries, self.lags[self.links.codes[entries] - 1]

    @property
    def ambiguous(self) -> bool:
        """Even lags do not show the sign of r."""
        return self.in_waves and bool((self._neighbours[1] % 2 == 0).mean() > 0.5)

    def correlations(self, psi: Floats) -> Floats:
        return np.tanh(psi) if self.in_waves else np.exp(-np.exp(psi))

    def coordinates(self, correlations: Floats) -> Floats:
        return np.arctanh(correlations) if self.in_waves else np.log(-np.log(correlations))

    def table(self, psi: Floats) -> tuple[Floats, Backward]:
        """1 for a first row; then by lag, the weights of the earlier row and of the later one."""
        if self.in_waves:
            r = np.tanh(psi)
            by_lag = r**self.lags
            slope = self.lags * r ** (self.lags - 1) * (1 - r**2)
        else:
            decay = np.exp(psi) * self.lags
            by_lag = np.exp(-decay)
            slope = -decay * by_lag
        own = 1 / np.sqrt(1 - by_lag**2)

        def backward(slopes: Floats) -> Floats:
            by_earlier = slopes[:, 1 : 1 + len(self.lags)]
            by_later = slopes[:, 1 + len(self.lags) :]
            return ((by_later * by_lag - by_earlier) * own**3 * slope).sum(axis=1, keepdims=True)

        return np.concatenate([np.ones_like(psi), -by_lag * own, own], axis=1), backward

    def start(self, residuals: Floats | None) -> Floats:
        r = FIRST_CORRELATION
        if residuals is not None:
            entries, lags = self._neighbours
            near = entries[lags <= 1]
            r = max(r, (residuals[self.links.sources[near]] * residuals[self.links.targets[near]]).mean())
        return self.coordinates(np.array([min(r, MOST_FIRST_CORRELATION)]))


@dataclass(frozen=True, eq=False)
class Unstructured(Correlation):
    """A correlation for each two times. tanh ψ is their partial correlation, given the times before the earlier one."""

    patterns: Bools  # (patterns, times) the times that a person has

    @classmethod
    def of(cls, person: Ints, time: Ints) -> "Unstructured":
        n_times = time.max() + 1
        row_at = np.full((person.max() + 1, n_times), -1)
        row_at[person, time] = np.arange(len(time))
        seen = row_at >= 0
        pattern = np.unique(seen @ 2 ** np.arange(n_times), return_inverse=True)[1]
        linked = seen[person] & (np.arange(n_times) <= time[:, None])
        row, source_time = np.nonzero(linked)
        codes = (pattern[person[row]] * n_times + time[row]) * n_times + source_time
        links = Links(np.append(0, np.cumsum(linked.sum(axis=1))), row_at[person[row], source_time], codes)
        together = seen.T.astype(float) @ seen
        return cls(links, together[np.triu_indices(n_times, 1)] + 1, seen[examples(pattern)])

    @property
    def n_times(self) -> int:
        return self.patterns.shape[1]

    @property
    def table_size(self) -> int:
        return len(self.patterns) * self.n_times**2

    @cached_property
    def pairs(self) -> tuple[Ints, ...]:
        """Each coordinate's later and earlier time."""
        return np.triu_indices(self.n_times, 1)[::-1]

    @cached_property
    def _masks(self) -> tuple[Floats, Floats, Floats]:
        """The correlations that each pattern has; the identity; and the lower triangle with half of the diagonal."""
        identity = np.eye(self.n_times)
        return (
            self.patterns[:, None] * self.patterns[..., None] * (1 - identity),
            identity,
            np.tri(self.n_times) - identity / 2,
        )

    def _root(self, psi: Floats) -> tuple[Floats, Floats, Floats]:
        """C's Cholesky factor is the partial correlations times the SD that the times before have left."""
        partial = np.zeros((len(psi), self.n_times, self.n_times))
        partial[:, self.pairs[0], self.pairs[1]] = np.tanh(psi)
        left = np.ones_like(partial)
        left[..., 1:] = np.sqrt(1 - partial[..., :-1] ** 2).cumprod(axis=2)
        return (partial + self._masks[1]) * left, partial, left

    def correlations(self, psi: Floats) -> Floats:
        root = self._root(psi)[0]
        return (root @ root.mT)[:, self.pairs[0], self.pairs[1]]

    def _matrix(self, correlations: Floats) -> Floats:
        matrix = np.eye(self.n_times)
        matrix[self.pairs] = matrix[self.pairs[::-1]] = correlations
        return matrix

    def coordinates(self, correlations: Floats) -> Floats:
        """NaN unless they make a positive definite matrix."""
        matrix = self._matrix(correlations)
        if not np.linalg.eigvalsh(matrix)[0] > 0:
            return np.full(self.size, np.nan)
        root = np.linalg.cholesky(matrix)
        left = np.sqrt(1 - (root**2).cumsum(axis=1)[self.pairs] + root[self.pairs] ** 2)
        return np.arctanh(root[self.pairs] / left)

    def table(self, psi: Floats) -> tuple[Floats, Backward]:
        """Each pattern's inverse Cholesky factor. The times that it lacks are independent of the others."""
        present, identity, lower = self._masks
        root, partial, left = self._root(np.nan_to_num(psi))
        inverse = np.linalg.inv(lower_root((root @ root.mT)[:, None] * present + identity))

        def backward(slopes: Floats) -> Floats:
            by_pattern = inverse.mT @ ((slopes.reshape(inverse.shape) @ inverse.mT) * lower) @ inverse
            by_matrix = -(by_pattern * present).sum(axis=1)
            by_root = (by_matrix + by_matrix.mT) @ root
            scaled = by_root * root
            further = scaled.sum(axis=2, keepdims=True) - scaled.cumsum(axis=2)
            return (by_root * left * (1 - partial**2) - partial * further)[:, self.pairs[0], self.pairs[1]]

        return inverse.reshape(len(psi), -1), backward

    def start(self, residuals: Floats | None) -> Floats:
        if residuals is None:
            return np.zeros(self.size)
        links = self.links
        products = residuals[links.sources] * residuals[links.targets]
        sums = np.bincount(links.codes % self.n_times**2, products, self.n_times**2).reshape(self.n_times, -1)
        found = sums[self.pairs] / self.information
        least = np.linalg.eigvalsh(self._matrix(found))[0]
        return self.coordinates(found * (1 - LEAST_EIGENVALUE) / (1 - min(least, LEAST_EIGENVALUE)))
