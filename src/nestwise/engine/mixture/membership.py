"""Multinomial logits for the classes of persons and of clusters.

Every class has a logit, and the largest is held only once the maximum is found. No class is special
during the search, so one whose share vanishes drags no other along.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from nestwise.arrays import Bools, Floats, Ints
from nestwise.engine.mixture.measurement import fold, hold_largest
from nestwise.engine.numerics.layout import Blocks, Layout


@dataclass(frozen=True)
class Membership:
    classes: int
    cluster_classes: int = 1
    predictors: int = 0
    cluster_predictors: int = 0
    free_slopes: bool = False
    effects: int = 0  # normal cluster effects on the logits: none, one factor, or one per logit

    @cached_property
    def entries(self) -> tuple[Ints, ...]:
        """The free loadings of the logits on the effects. The first class has none."""
        return np.nonzero(np.tri(self.classes, self.effects, -1))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {
            "logits": (self.cluster_classes, self.classes),
            "slopes": (self.cluster_classes if self.free_slopes else 1, self.classes, self.predictors),
            "cluster_logits": (self.cluster_classes, 1 + self.cluster_predictors),
            "logit_root": (len(self.entries[0]),),
        }

    def loadings(self, blocks: Blocks) -> Floats:
        """(starts, classes, effects)."""
        loadings = np.zeros((len(blocks["logits"]), self.classes, self.effects))
        loadings[:, self.entries[0], self.entries[1]] = blocks["logit_root"]
        return loadings

    def logits(self, blocks: Blocks, predictors: Floats) -> Floats:
        """(starts, cluster classes, classes, n), where n is 1 if there are no predictors."""
        logits = blocks["logits"][..., None]
        return logits + blocks["slopes"] @ predictors if self.predictors else logits

    def cluster_logits(self, blocks: Blocks, predictors: Floats) -> Floats:
        """(starts, cluster classes, clusters)."""
        return blocks["cluster_logits"] @ predictors

    def places(self, layout: Layout) -> tuple[Ints, Ints]:
        """Where the coefficients of the persons' logits lie among the parameters, and those of the clusters'."""
        positions = np.arange(layout.size, dtype=np.uint32)
        at = {name: block[0] for name, block in layout.split(positions[None]).items()}
        slopes = np.broadcast_to(at["slopes"], (self.cluster_classes, self.classes, self.predictors))
        return np.concatenate([at["logits"][..., None], slopes], axis=2).copy(), at["cluster_logits"][None]

    def hold_scales(self, blocks: Blocks, held: dict[str, Bools]) -> None:
        hold_largest(blocks["logits"], held["logits"], axis=1)
        shares = fold(softmax(blocks["logits"][..., None], axis=1), held["slopes"].shape[:1])
        hold_largest(shares, held["slopes"], axis=1)
        held["cluster_logits"][blocks["cluster_logits"][:, 0].argmax()] = True
