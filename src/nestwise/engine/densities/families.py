"""Binomial and Poisson outcomes: a measurement model with one class, and η = Xβ + offset + ZΛv."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.linear.absorption import CholeskyPattern
from nestwise.engine.mixture.measurement import Backward, Measurement, Points
from nestwise.engine.numerics.layout import Blocks
from nestwise.engine.quadrature.integrand import BINOMIAL

FIRST_SD = 0.5  # of each effect, to start from: clear of zero, where the gradient vanishes


@dataclass(frozen=True)
class Outcomes:
    x: Floats  # (columns, rows)
    z: Floats  # (effects, rows)
    offset: Floats  # (rows,) like the rest
    y: Floats
    trials: Floats
    constant: Floats  # the part of the log density that has no parameters

    keys = None
    width: ClassVar[int] = 24

    def take(self, persons: Ints) -> "Outcomes":
        return Outcomes(*(part.take(persons, axis=-1) for part in vars(self).values()))


@dataclass(frozen=True)
class Responses(Measurement):
    """The terms are y η + constant, η, and the number of trials.

    A Poisson count stands in for the trials, and η is taken relative to its log, so that no digits are lost.
    """

    family: int
    factor: CholeskyPattern
    beta: Floats  # to start from
    information: Floats  # the rough information on each coefficient, and then on each effect's SD, per row

    squared: ClassVar[tuple[str, ...]] = ("cluster_root",)
    unbounded: ClassVar[tuple[str, ...]] = squared

    @property
    def effects(self) -> int:
        return self.factor.order

    @property
    def quadratic(self) -> int:
        return 0

    @property
    def combination(self) -> int:
        return self.family

    @property
    def gaussian(self) -> bool:
        return False

    def shapes(self, cluster_classes: int) -> dict[str, tuple[int, ...]]:
        return {"beta": self.beta.shape, "cluster_root": (self.factor.size,)}

    def terms(self, points: Points, observations: Outcomes) -> tuple[Floats, Backward]:
        seen = observations
        blocks = points.blocks
        p = len(self.beta)
        terms = np.zeros((len(points), 3, 1 + self.effects, len(seen.y)))  # (starts, terms, monomials, rows)
        scale = seen.trials if self.family == BINOMIAL else np.maximum(seen.y, 1)
        shift = np.log(scale / seen.trials)
        terms[:, 1, 0] = blocks["beta"] @ seen.x + (seen.offset - shift)
        terms[:, 1, 1:] = self.factor.root(blocks["cluster_root"]).mT @ seen.z
        terms[:, 0] = terms[:, 1] * seen.y
        terms[:, 0, 0] += seen.constant + seen.y * shift
        terms[:, 2, 0] = scale

        def backward(slopes: Floats) -> None:
            by_eta = slopes[:, 0, 0] * seen.y + slopes[:, 0, 1]
            curvature = slopes[:, 0, 0, 0].sum(axis=1)[:, None] * self.information
            by_beta = by_eta[:, 0] @ seen.x.T, curvature[:, :p]
            by_root = self.factor.pick(seen.z @ by_eta[:, 1:].mT), curvature[:, p + self.factor.entries[0]]
            points.add({"beta": by_beta, "cluster_root": by_root})

        return terms[:, None], backward

    def start(self, by_class: Floats, by_cluster_class: Floats, observations: Outcomes) -> Blocks:
        return {"beta": self.beta, "cluster_root": self.factor.pick(FIRST_SD * np.eye(self.effects))}
