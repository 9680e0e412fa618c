"""Starting values, for any measurement model: divide the persons, then estimate roughly."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from nestwise.arrays import Floats, Ints
from nestwise.engine.mixture.data import Shard
from nestwise.engine.mixture.likelihood import Mixture, Posterior
from nestwise.engine.numerics.layout import Blocks
from nestwise.engine.numerics.simd.lanes import from_lanes, in_lanes

OFF_ZERO = 0.05


@dataclass(frozen=True)
class Starter:
    model: Mixture
    rng: np.random.Generator

    @cached_property
    def shard(self) -> Shard:
        return self.model.people.whole(self.model.effects > 0)

    @cached_property
    def features(self) -> Floats:
        features = self.model.measurement.features(self.shard.observations)
        features = features - np.average(features, axis=1, weights=self.shard.mass)[:, None]
        return features / np.sqrt(np.average((features**2).sum(axis=0), weights=self.shard.mass) + 1e-12)

    def fresh(self, n: int) -> Floats:
        """Starts that owe nothing to another fit: around random persons, and in slices of any size."""
        mass, classes = self.shard.mass, self.model.membership.classes
        if classes == 1:
            return self.divided(np.ones((n, 1, len(mass))))
        features = self.features
        centres = features.T[self.rng.choice(len(mass), (n // 2, classes), p=mass / mass.sum())]
        sharpness = self.rng.uniform(1, 5, (n // 2, 1, 1))
        closeness = (centres.reshape(-1, len(features)) @ features).reshape(n // 2, classes, len(mass))
        around = softmax(sharpness * (closeness - (centres**2).sum(axis=2)[..., None] / 2), axis=1)
        return self.divided(np.concatenate([self._grown(n - n // 2, features, mass, classes), around]))

    def _grown(self, n: int, features: Floats, mass: Floats, classes: int) -> Floats:
        """So many divisions (n, classes, units), made by splitting one class at a time, in random order."""
        shares = np.ones((n, 1, len(mass)))
        while shares.shape[1] < classes:
            sizes = shares @ mass
            shares = self._split(
                shares, (np.log(sizes) + self.rng.gumbel(size=sizes.shape)).argmax(axis=1), features, mass
            )
        return shares[np.arange(n)[:, None], self.rng.random((n, classes)).argsort(axis=1)]

    def _split(self, shares: Floats, which: Ints, features: Floats, mass: Floats) -> Floats:
        """In each division, cut one class along a direction in which it varies: near the middle, or off one tail.

        The divisions may share their ``features`` (features, units), or each have their own.
        """
        n, rng = len(shares), self.rng
        own = shares[np.arange(n), which]
        weights = own * mass + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)

        def times(rows: Floats, matrix: Floats) -> Floats:
            return rows @ matrix if matrix.ndim == 2 else (rows[:, None] @ matrix)[:, 0]

        directions, leans = rng.standard_normal((n, features.shape[-2])), rng.integers(3, size=(n, 1))
        for turn in range(3):  # lean towards the principal axis
            along = times(directions, features)
            along -= np.vecdot(along, weights)[:, None]
            weighted = weights * along
            directions = np.where(leans > turn, times(weighted, features.mT), directions) if turn < 2 else directions
        along /= np.sqrt(np.vecdot(weighted, along))[:, None] + 1e-300
        cut = np.where(rng.random(n) < 0.6, rng.uniform(0, 0.7, n), rng.uniform(1, 2.5, n))
        cut = np.minimum(cut, 0.9 * (along * (own > 0.1)).max(axis=1))
        beyond = own * (0.5 + 0.499 * np.tanh(2 * (along - cut[:, None])))
        shares = np.concatenate([shares, beyond[:, None]], axis=1)
        shares[np.arange(n), which] = own - beyond
        return shares

    def _split_class(self, shares: Floats, which: Ints) -> Floats:
        return self._split(shares, which, self.features, self.shard.mass)

    def _cluster_means(self, values: Floats) -> Floats:
        """Of values (any, patterns), shrunk a little towards their overall mean."""
        shard = self.shard
        sums = from_lanes(shard.counts.times(in_lanes(values[:, None])), len(values))[:, 0]
        overall = values @ (shard.mass / shard.mass.sum())
        return (sums + 2 * overall[:, None]) / (np.add.reduceat(shard.weights, shard.offsets[:-1]) + 2)

    def _cluster_features(self, shares: Floats) -> Floats:
        """Each cluster's make-up under each division: its classes and, in some, its persons' features."""
        n, classes, size = shares.shape
        used = (self.rng.random((n, 1, 1)) < 0.3) | (classes == 1)
        means = self._cluster_means(shares.reshape(-1, size)).reshape(n, classes, -1)
        return np.concatenate([means, used * self._cluster_means(self.features)], axis=1)

    def divided(self, shares: Floats, clusters: Floats | None = None) -> Floats:
        """Starts from divisions of the patterns (starts, classes, n) and, if known, of the clusters."""
        shard, membership, n = self.shard, self.model.membership, len(shares)
        weights = shard.cluster_weights
        if membership.cluster_classes == 1:
            by_cluster_class, sizes = np.broadcast_to(shard.mass, (n, 1, shard.size)), np.ones((n, 1))
        else:
            if clusters is None:
                clusters = self._grown(n, self._cluster_features(shares), weights, membership.cluster_classes)
            by_cluster_class = from_lanes(shard.counts.transposed_times(in_lanes(clusters * weights)), n)
            sizes = clusters @ weights
        blocks = self.model.measurement.start(shares * shard.mass, by_cluster_class, shard.observations)
        blocks["logits"] = _log_shares(by_cluster_class @ shares.mT)
        blocks["cluster_logits"] = _log_shares(sizes)[..., None] * np.eye(1, 1 + membership.cluster_predictors)
        blocks["logit_root"] = self.rng.normal(0, 0.7, (len(shares), len(membership.entries[0])))
        return self.model.layout.join(blocks, len(shares))

    def by_pattern(self, by_person: Floats) -> Floats:
        """The mean of each row of (classes, persons) over a pattern's persons."""
        pattern = self.shard.pattern
        return np.array([np.bincount(pattern, row) for row in by_person]) / np.bincount(pattern)

    def like(self, posterior: Posterior) -> Floats:
        """One start, from the classes that another fit found in the same persons."""
        return self.divided(self.by_pattern(posterior.classes)[None], posterior.cluster_classes[None])

    def beyond(self, simpler: Mixture, solutions: Floats, n: int) -> Floats:
        """Starts that add a class, a cluster class or random logits to a simpler model's solutions."""
        new, old = self.model.membership, simpler.membership
        origins = np.arange(n) % (len(solutions) + 1) % len(solutions)  # the best is used twice as often
        posteriors = [simpler.posterior(theta) for theta in solutions[:n]]
        shares = np.array([self.by_pattern(posterior.classes) for posterior in posteriors])
        if new.classes > old.classes:
            starts = self.divided(self._split_class(shares[origins], self.rng.permutation(np.arange(n) % old.classes)))
            return self.inherit(starts, simpler.layout.split(solutions[origins]), ("shared", "cluster_root"))
        clusters = None
        if new.cluster_classes > old.cluster_classes:
            clusters = np.array([posterior.cluster_classes for posterior in posteriors])[origins]
            which, features = self.rng.integers(old.cluster_classes, size=n), self._cluster_features(shares)[origins]
            clusters = self._split(clusters, which, features, self.shard.cluster_weights)
        starts = self.divided(shares[origins], clusters)
        inherited = simpler.layout.split(solutions[origins])
        kept = tuple(name for name, block in inherited.items() if block.shape[1:] == self.model.layout.shapes[name])
        return self.inherit(starts, inherited, kept)

    def around(self, theta: Floats, n: int) -> Floats:
        """Starts that rearrange a solution: one class is dissolved into the others, and another is split."""
        shares = self.by_pattern(self.model.posterior(theta).classes) + 1e-3
        if (classes := len(shares)) == 1:
            return self.fresh(n)
        gone, others = self.rng.integers(classes, size=(n, 1)), np.arange(classes - 1)
        kept = others + (others >= gone)
        rest = shares[kept] / shares[kept].sum(axis=1, keepdims=True)
        moved = np.empty((n, *shares.shape))
        moved[np.arange(n)[:, None], np.hstack([kept, gone])] = self._split_class(
            rest, self.rng.integers(classes - 1, size=n)
        )
        # Some keep the classes, and differ in their cluster classes, random logits and variances.
        return self.divided(np.where(np.arange(n)[:, None, None] % 4 == 3, shares / shares.sum(axis=0), moved))

    def inherit(self, starts: Floats, blocks: Blocks, names: tuple[str, ...]) -> Floats:
        layout = self.model.layout
        inherited = layout.split(self.off_zero(layout.join({n: blocks[n] for n in names if n in blocks}, len(starts))))
        for name, view in layout.split(starts).items():
            if name in names:
                view[...] = inherited[name]
        return starts

    def off_zero(self, starts: Floats) -> Floats:
        """Zero is stationary for a squared coordinate, so a start keeps away from it."""
        return np.where(self.model.squared() & (np.abs(starts) < OFF_ZERO), OFF_ZERO, starts)


def duplicated(model: Mixture, simpler: Mixture, theta: Floats) -> Floats:
    """The simpler model's solution as a point of the larger one, with the same likelihood."""
    blocks = {name: block[0] for name, block in simpler.layout.split(theta[None]).items()}
    for name, shape in model.layout.shapes.items():
        if name == "logit_root":
            blocks[name] = np.zeros(shape)
        for axis in np.flatnonzero(np.not_equal(shape, blocks[name].shape)):
            blocks[name] = blocks[name].take([*range(shape[axis] - 1), 0], axis=axis)
    if model.membership.classes > simpler.membership.classes:
        blocks["logits"][:, [0, -1]] -= np.log(2)
    elif model.membership.cluster_classes > simpler.membership.cluster_classes:
        blocks["cluster_logits"][[0, -1], 0] -= np.log(2)
    return model.layout.join(blocks, 1)[0]


def _log_shares(sizes: Floats) -> Floats:
    return np.log((sizes + 0.5) / (sizes + 0.5).sum(axis=-1, keepdims=True))
