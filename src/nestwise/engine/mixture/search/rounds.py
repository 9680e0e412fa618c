"""The climb: rounds of starts that race on one model, after simpler models have shown where its peaks may lie."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nestwise.arrays import Floats
from nestwise.engine.mixture.likelihood import Mixture
from nestwise.engine.mixture.search.labellings import NONE_NAMED, Named, labellings
from nestwise.engine.mixture.search.race import Race, race
from nestwise.engine.mixture.search.settings import SETTINGS
from nestwise.engine.mixture.search.starts import Starter, duplicated


@dataclass(frozen=True)
class Rounds:
    model: Mixture
    rng: np.random.Generator
    size: int  # starts in each
    named: Named = NONE_NAMED
    light: bool = False  # whether the model is only a step towards a larger one

    @cached_property
    def starter(self) -> Starter:
        return Starter(self.model, self.rng)

    @cached_property
    def simpler(self) -> Mixture | None:
        """The model without constraints, without random logits, or with one class less, whichever comes first."""
        model = self.model
        membership = model.membership
        if model.surface:
            return replace(model, surface=None)
        if membership.effects:
            return replace(model, membership=replace(membership, effects=0))
        if membership.cluster_classes > 1:
            return replace(model, membership=replace(membership, cluster_classes=membership.cluster_classes - 1))
        if membership.classes > 1 and (fewer := model.measurement.fewer_classes()):
            return replace(model, measurement=fewer, membership=replace(membership, classes=membership.classes - 1))
        return None

    @cached_property
    def below(self) -> Race | None:
        """The simpler model's maxima."""
        if not self.simpler or self.size == 1:
            return None
        is_cheap = self.model.effects and not self.simpler.effects
        size = self.size if is_cheap else max(SETTINGS.least_simpler_starts, self.size // SETTINGS.simpler_share)
        return Rounds(self.simpler, self.rng, size, light=True).first()

    @property
    def finishers(self) -> int:
        if self.light:
            return SETTINGS.light_finishers
        return max(SETTINGS.least_finishers, self.size // SETTINGS.finisher_share)

    def first(self) -> Race:
        if not self.simpler and self.model.membership.classes == 1:
            return race(self.model, self.starter.fresh(1), 1, SETTINGS.one_class_tolerance)
        tolerance = SETTINGS.light_tolerance if self.light else SETTINGS.tolerance
        return self._beside_simpler(race(self.model, self._first_starts(), self.finishers, tolerance))

    def further(self, found: Race) -> Race:
        """All that has been found, after one more round."""
        near = self.starter.around(found.theta[0], self.size // 2) if found else np.empty((0, self.model.layout.size))
        starts = np.vstack([near, self.starter.fresh(self.size - len(near))])
        return self._beside_simpler(
            found + race(self.model, starts, self.finishers, SETTINGS.tolerance, SETTINGS.long_heat)
        )

    def until_settled(self, found: Race) -> Race:
        # Under constraints, each labelling has a maximum of its own, so the leaders need not agree.
        leaders = 0 if self.model.surface else min(len(found.values), self.finishers + 1)
        if found.recurrences >= max(SETTINGS.least_agreeing, SETTINGS.agreeing_share * leaders) and not found.spare:
            return found
        without_gain = 0
        for _ in range(SETTINGS.most_rounds):
            before = found.best
            found = self.further(found)
            without_gain = without_gain + 1 if found.best < before + found.same else 0
            rugged = found.spare or found.peaks >= SETTINGS.many_peaks
            if without_gain >= (SETTINGS.patience_among_peaks if rugged else 1) and not found.doubtful:
                break
        return found

    def _first_starts(self) -> Floats:
        if not (self.simpler and self.below and (self.model.surface or self.simpler.membership.classes > 1)):
            return self.starter.fresh(self.size)
        maxima = self.below.maxima[: SETTINGS.extended_maxima]
        if self.model.surface:
            relabelled = labellings(self.starter, maxima, self.named, self.size)
            return np.vstack([relabelled, self.starter.fresh(self.size // SETTINGS.constrained_fresh_share + 1)])
        extended = self.starter.beyond(self.simpler, maxima, self.size // 2)
        return np.vstack([extended, self.starter.fresh(self.size - len(extended))])

    def _beside_simpler(self, found: Race) -> Race:
        """Judge whether the added class is spare, and see to it that the likelihood does not fall."""
        model = self.model
        if not (self.simpler and self.below and found):
            return found
        if model.surface:
            return replace(found, spare=self.below.spare)
        same = duplicated(model, self.simpler, self.below.theta[0])[None]
        value = model.evaluate(same).value if model.prior else self.below.values[:1]  # a prior changes with the classes
        added = model.free(found.theta[0]).sum() - self.simpler.free(self.below.theta[0]).sum()
        by_chance = SETTINGS.spare_gain + SETTINGS.spare_gain_per_parameter * added
        spare = found.best - value[0] < by_chance and not model.membership.effects
        inherited = self.below.spare and model.membership.classes == self.simpler.membership.classes
        found = replace(found, spare=bool(spare or inherited))
        return found + Race(same, value, found.same, 0, 0) if found.best < value[0] else found
