"""Items that are independent within a class: categorical ones and normal ones.

A category's probability is a² / Σ a². Zero is then an ordinary point, at which the optimiser arrives as
quickly as at any other, and the complete-data information is nearly constant.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np

from nestwise.arrays import Bools, Floats, Ints
from nestwise.engine.densities.items.data import Answers
from nestwise.engine.densities.items.kernel import TINY, add_derivatives, log_probabilities
from nestwise.engine.mixture.data import MixtureData
from nestwise.engine.mixture.measurement import (
    FLOOR,
    VALUE,
    Backward,
    Derivatives,
    Measurement,
    Points,
    fold,
    hold_largest,
)
from nestwise.engine.numerics.layout import Blocks
from nestwise.engine.numerics.simd.lanes import WIDTH, from_lanes, in_lanes

# A start adds typical persons to each class, so that no probability begins at zero, where its gradient vanishes.
START_PSEUDO_COUNT = 2
START_PSEUDO_SHARE = 0.05  # and as many more as this share of the class


@dataclass(frozen=True)
class Items(Measurement):
    sizes: tuple[int, ...]
    continuous: int
    free_variance: bool
    marginal: Floats  # each category's overall proportion, which the weak prior leans to

    squared: ClassVar[tuple[str, ...]] = ("amplitudes",)
    lanes: ClassVar[int] = WIDTH

    @classmethod
    def of(cls, classes: int, people: MixtureData, free_variance: bool) -> "Items":
        answers = people.observations
        assert isinstance(answers, Answers)
        rows = zip(answers.codes, answers.sizes, strict=True)
        counts = [np.bincount(codes + 1, people.overall_weights, size + 1)[1:] for codes, size in rows]
        marginal = np.concatenate([np.empty(0), *(count / count.sum() for count in counts)])
        return cls(classes, answers.sizes, len(answers.values), free_variance, marginal)

    @cached_property
    def edges(self) -> Ints:
        return np.cumsum([0, *self.sizes])

    def shapes(self, cluster_classes: int) -> dict[str, tuple[int, ...]]:
        return {
            "amplitudes": (self.classes, int(self.edges[-1])),
            "means": (self.classes, self.continuous),
            "spread": (self.classes if self.free_variance else 1, self.continuous),
        }

    def item_totals(self, values: Floats) -> Floats:
        """For each category, the sum over its item."""
        return np.add.reduceat(values, self.edges[:-1], axis=-1).repeat(self.sizes, axis=-1)

    def probabilities(self, blocks: Blocks) -> Floats:
        squares = blocks["amplitudes"] ** 2
        return squares / self.item_totals(squares)

    def _logs(self, points: Points) -> Floats:
        """Of the categories' probabilities, in lanes: (groups, classes, categories)."""
        return log_probabilities(points.lanes, self.edges, self.classes)

    def _natural(self, blocks: Blocks) -> Floats:
        """The coefficient of each of the continuous items' powers, in each class's log density."""
        mean, variance = np.broadcast_arrays(blocks["means"], FLOOR + blocks["spread"] ** 2)
        constant = -(np.log(2 * np.pi * variance) + mean**2 / variance) / 2
        return np.concatenate([constant, mean / variance, -0.5 / variance], axis=2)

    def _normal_derivatives(self, blocks: Blocks, sums: Floats) -> Derivatives:
        """From each class's summed powers."""
        n, first, second = np.split(sums, 3, axis=-1)  # each (starts, classes, items)
        mean = blocks["means"]
        spread = blocks["spread"]
        variance = FLOOR + spread**2
        excess = (second - 2 * mean * first + n * mean**2) / variance - n
        by_spread = spread * excess / variance
        on_spread = (2 * n + np.maximum(excess, 0)) / variance
        return {
            "means": ((first - n * mean) / variance, n / variance),
            "spread": (fold(by_spread, spread.shape), fold(on_spread, spread.shape)),
        }

    def terms_in_lanes(self, points: Points, observations: Answers) -> tuple[Floats, Backward]:
        replies, given = observations.replies
        terms = given.times(replies.times(self._logs(points)))
        if self.continuous:
            terms += observations.powers.T @ in_lanes(self._natural(points.blocks))

        def backward(slopes: Floats) -> None:
            counts = replies.transposed_times(given.transposed_times(slopes[:, 0]))
            add_derivatives(points.lanes, self.edges, counts, points.sums)
            if self.continuous:
                sums = from_lanes(observations.powers @ slopes[:, 0], len(points))
                points.add(self._normal_derivatives(points.blocks, sums))

        return terms[:, None], backward

    @property
    def _pseudo_counts(self) -> tuple[Floats, Floats]:
        """The categories and the powers of one typical person, divided among the classes."""
        return self.marginal / self.classes, np.repeat([1.0, 0.0, 1.0], self.continuous) / self.classes

    def add_prior(self, points: Points) -> None:
        chosen, powers = self._pseudo_counts
        logs = self._logs(points)
        natural = self._natural(points.blocks)
        points.sums[:, VALUE, 0] += (chosen @ logs).sum(axis=1) + in_lanes((natural @ powers).sum(axis=1))
        add_derivatives(points.lanes, self.edges, np.zeros_like(logs) + chosen[:, None], points.sums)
        points.add(self._normal_derivatives(points.blocks, np.broadcast_to(powers, natural.shape)))

    def features(self, observations: Answers) -> Floats:
        answered = (observations.codes >= 0).repeat(self.sizes, axis=0)
        values = np.nan_to_num(observations.values)
        chosen = (observations.indicators - answered * self.marginal[:, None]) * 2**0.5
        return np.vstack([chosen, values, np.abs(values)] if self.free_variance else [chosen, values])

    def start(self, by_class: Floats, by_cluster_class: Floats, observations: Answers) -> Blocks:
        starts, classes, patterns = by_class.shape
        flat = by_class.reshape(-1, patterns)
        pseudo_count = START_PSEUDO_COUNT + START_PSEUDO_SHARE * by_class.sum(axis=2)[..., None]
        typical_counts, typical_powers = self._pseudo_counts
        counts = (flat @ observations.indicators.T).reshape(starts, classes, -1) + typical_counts * pseudo_count
        powers = (flat @ observations.powers.T).reshape(starts, classes, -1) + typical_powers * pseudo_count
        n, first, second = np.split(powers, 3, axis=-1)
        shape = starts, *self.shapes(1)["spread"]
        variance = fold(second - first**2 / n, shape) / fold(n, shape)
        amplitudes = np.sqrt(counts / self.item_totals(counts))
        return {"amplitudes": amplitudes, "means": first / n, "spread": np.sqrt(variance)}

    def fewer_classes(self) -> "Items":
        return replace(self, classes=self.classes - 1)

    def hold_scales(self, blocks: Blocks, held: dict[str, Bools]) -> None:
        for first, last in pairwise(self.edges):
            hold_largest(np.abs(blocks["amplitudes"][:, first:last]), held["amplitudes"][:, first:last], axis=1)


@dataclass(frozen=True)
class Known(Measurement):
    """One categorical item whose probabilities in each class are known."""

    probabilities: Floats  # (classes, categories)

    def shapes(self, cluster_classes: int) -> dict[str, tuple[int, ...]]:
        return {}

    def terms(self, points: Points, observations: Answers) -> tuple[Floats, Backward]:
        terms = np.log(self.probabilities + TINY)[:, None, observations.codes[0]]
        return np.tile(terms, (len(points), 1, 1, 1, 1)), lambda slopes: None
