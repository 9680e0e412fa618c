"""The persons of a mixture, cut into shards of whole clusters with equal persons collapsed.

A shard is small enough to stay in the cache, and shards are independent, so memory stays bounded and
threads can share the work without changing the result.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np
from pandas import factorize

from nestwise.arrays import Floats, Ints
from nestwise.engine.numerics.codes import distinct, examples
from nestwise.engine.numerics.compiled import in_parallel
from nestwise.engine.numerics.lazy import lazy
from nestwise.engine.numerics.simd.lanes import in_lanes
from nestwise.engine.numerics.simd.sparse import Sparse

SHARD = 16384  # patterns; with fewer, threads spend their time waiting for each other between NumPy's calls
SHARDS_MULTIPLE = 4  # more than two shards come in multiples of this, so that two or four threads end together
THINNED_CLUSTERS = 200  # a thinned sample keeps so many, so that it still shows how clusters differ


class Observations(Protocol):
    """What a measurement model knows about each person."""

    @property
    def keys(self) -> Ints | None:
        """Codes that are equal for persons with equal observations; None if nobody is alike."""

    @property
    def width(self) -> int:
        """Roughly how many numbers an evaluation keeps per person and class."""

    def take(self, persons: Ints) -> Self: ...


@dataclass(frozen=True)
class Predictors:
    """The predictors of some units' class, with equal rows collapsed."""

    rows: Floats  # (distinct rows, 1 + predictors)
    row: Ints  # (units,)

    @classmethod
    def of(cls, columns: Floats) -> "Predictors":
        """From (1 + predictors, units), where the intercept is the first."""
        row = distinct(*columns[1:]) if len(columns) > 1 else np.zeros(columns.shape[1], int)
        return cls(np.ascontiguousarray(columns.T[examples(row)]), row.astype(np.uint32))

    @lazy
    def _runs(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.row, kind="stable")
        return order, np.searchsorted(self.row[order], np.arange(len(self.rows)))

    def totals(self, values: Floats) -> Floats:
        """From (..., units) to (..., distinct rows)."""
        if len(self.rows) == 1:
            return values.sum(axis=-1, keepdims=True)
        return np.add.reduceat(values.take(self._runs[0], axis=-1), self._runs[1], axis=-1)


@dataclass(frozen=True)
class Shard:
    """Whole clusters. A pattern stands for all persons here with the same observations and predictors."""

    persons: slice
    clusters: slice
    pattern: Ints  # (persons,)
    offsets: Ints  # (clusters + 1,) runs of persons
    observations: Any
    predictors: Predictors  # of the patterns
    cluster_predictors: Predictors
    weights: Floats  # (persons,) given the cluster
    cluster_weights: Floats

    @property
    def size(self) -> int:
        return len(self.predictors.row)

    def reweighted(self, weights: Floats, cluster_weights: Floats) -> "Shard":
        """It keeps what has been worked out and still holds. A jackknife changes only the clusters' weights."""
        other = replace(self, weights=weights, cluster_weights=cluster_weights)
        kept = ["cluster", "runs"] + ["within", "counts"] * np.array_equal(weights, self.weights)
        vars(other).update({name: vars(self)[name] for name in kept if name in vars(self)})
        return other

    @lazy
    def cluster(self) -> Ints:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @lazy
    def within(self) -> Floats:
        """Each pattern's summed weights, given the cluster."""
        return np.bincount(self.pattern, self.weights, self.size)

    @lazy
    def mass(self) -> Floats:
        """Each pattern's summed overall weights."""
        return np.bincount(self.pattern, self.weights * self.cluster_weights[self.cluster], self.size)

    @lazy
    def mass_in_lanes(self) -> Floats:
        return in_lanes(self.mass[None, None])

    @lazy
    def cluster_weights_in_lanes(self) -> Floats:
        return in_lanes(self.cluster_weights[None, None])

    @lazy
    def mass_by_row(self) -> Floats:
        return self.predictors.totals(self.mass)

    @lazy
    def cluster_mass_by_row(self) -> Floats:
        return self.cluster_predictors.totals(self.cluster_weights)

    @lazy
    def counts(self) -> Sparse:
        """(clusters, patterns): the summed weights of a pattern in a cluster."""
        cell = distinct(self.cluster, self.pattern)
        persons = examples(cell)
        lengths = np.bincount(self.cluster[persons])
        return Sparse.of(lengths, self.pattern[persons], self.size, np.bincount(cell, self.weights))

    @lazy
    def runs(self) -> Ints:
        """Runs of patterns by cluster, where clusters share none."""
        return np.append(self.pattern[self.offsets[:-1]], self.size)


@dataclass(frozen=True)
class MixtureData:
    """Persons sorted by cluster. Without clusters, each person is one."""

    observations: Observations
    offsets: Ints  # (clusters + 1,)
    predictors: Floats  # (predictors, persons) of class, centred and scaled
    cluster_predictors: Floats  # (1 + predictors, clusters)
    weights: Floats  # (persons,) given the cluster
    cluster_weights: Floats  # (clusters,)

    @cached_property
    def _cut(self) -> dict[bool, list[Shard]]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """The shards are large, and quickly cut again."""
        return {name: value for name, value in vars(self).items() if name != "_cut"}

    @property
    def n_clusters(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def cluster(self) -> Ints:
        return np.repeat(np.arange(self.n_clusters), np.diff(self.offsets))

    @cached_property
    def overall_weights(self) -> Floats:
        return self.weights * self.cluster_weights[self.cluster]

    def keys(self, by_cluster: bool) -> Ints:
        keys = self.observations.keys
        if keys is None:
            return np.arange(len(self.weights))
        others = [*self.predictors, self.cluster] if by_cluster else [*self.predictors]
        return distinct(keys, *others) if others else keys

    def shards(self, by_cluster: bool) -> list[Shard]:
        """``by_cluster`` keeps the patterns of different clusters apart, as adaptive nodes need."""
        if by_cluster not in self._cut:
            keys = self.keys(by_cluster)
            pieces = -(-(keys.max() + 1) // SHARD)
            if pieces > 2:
                pieces += -pieces % SHARDS_MULTIPLE
            edges = np.unique(np.searchsorted(self.offsets, np.linspace(0, len(keys), pieces + 1)))
            self._cut[by_cluster] = in_parallel(lambda edge: self._shard(keys, *edge), list(pairwise(edges)))
        return self._cut[by_cluster]

    def whole(self, by_cluster: bool) -> Shard:
        """Everybody in one shard."""
        first, *others = self.shards(by_cluster)
        return self._shard(self.keys(by_cluster), 0, self.n_clusters) if others else first

    def _shard(self, keys: Ints, first: int, last: int) -> Shard:
        persons = slice(self.offsets[first], self.offsets[last])
        clusters = slice(first, last)
        pattern = factorize(keys[persons])[0]
        chosen = persons.start + examples(pattern)
        return Shard(
            persons,
            clusters,
            pattern,
            self.offsets[first : last + 1] - persons.start,
            self.observations.take(chosen),
            Predictors.of(np.vstack([np.ones(len(chosen)), self.predictors[:, chosen]])),
            Predictors.of(self.cluster_predictors[:, clusters]),
            self.weights[persons],
            self.cluster_weights[clusters],
        )

    def reweighted(self, weights: Floats, cluster_weights: Floats) -> "MixtureData":
        other = replace(self, weights=weights, cluster_weights=cluster_weights)
        for kind, old in self._cut.items():
            other._cut[kind] = [s.reweighted(weights[s.persons], cluster_weights[s.clusters]) for s in old]
        return other

    def thinned(self, persons: int, rng: np.random.Generator) -> "MixtureData":
        """A random sample of about so many persons, from at least ``THINNED_CLUSTERS`` if there are so many."""
        fraction = persons / len(self.weights)
        of_clusters = min(1.0, max(fraction, THINNED_CLUSTERS / self.n_clusters))
        drawn = (rng.random(self.n_clusters) < of_clusters)[self.cluster]
        kept = np.flatnonzero(drawn & (rng.random(len(drawn)) < fraction / of_clusters))
        clusters, first = np.unique(self.cluster[kept], return_index=True)
        return MixtureData(
            self.observations.take(kept),
            np.append(first, len(kept)),
            self.predictors[:, kept],
            self.cluster_predictors[:, clusters],
            self.weights[kept],
            self.cluster_weights[clusters],
        )
