"""The linear mixed model whose groupings cross, or whose rows belong to several units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nestwise.arrays import Floats
from nestwise.data.groupings import Grouping, one_each
from nestwise.data.survey.weights import Tiers
from nestwise.engine.linear.crossed.design import Crossing
from nestwise.engine.linear.crossed.likelihood import Crossed
from nestwise.inference.model import Effects
from nestwise.models.lmm.model import LinearMixedModel


@dataclass(frozen=True, eq=False)
class CrossedModel(LinearMixedModel):
    @property
    def description(self) -> str:
        shared = not all(grouping.single for grouping in self.sample.crossed)
        return f"linear mixed model with {'multiple membership' if shared else 'crossed effects'}"

    def objective(self, tiers: Tiers) -> Crossed:
        assert isinstance(self.linear.data, Crossing)
        return Crossed(self.linear.data, tiers[0], tiers[1] if self.sample.levels else np.ones((1, 1)), self.reml)

    def _summed_effects(self, theta: Floats, levels: list[Grouping], rows: list[Floats]) -> Effects:
        own = levels[0]
        combination: list[Any] = [None] * len(self.sample.crossed)
        for level, row in zip(levels, rows, strict=True):
            units = np.arange(len(own)) if level is own else own.parents(level)
            assert units is not None
            combination[self.sample.level(level.name)] = row, one_each(units, len(level))
        mean, variance = self.likelihood.combined_effects(theta, combination)

        def joint(n: int, rng: np.random.Generator) -> Floats:
            return self.likelihood.system(theta[0, self.p + 1 :]).errors_of(combination).draw(n, rng)

        return Effects(own, mean, variance, joint=joint)
