"""The latent class model in two steps: the items from every row, and then the predictors with the items held."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nestwise.arrays import Ints
from nestwise.data.sample import Sample
from nestwise.data.survey.weights import Weighting
from nestwise.engine.mixture.refit import TwoStep
from nestwise.engine.optimise.optimum import Optimum
from nestwise.errors import count
from nestwise.models.lca.model import LatentClassModel
from nestwise.models.mixtures.classes import Classes, ClassOptions


@dataclass(frozen=True, eq=False)
class TwoStepModel(LatentClassModel):
    """Its ``sample`` is the rows of the second step. Its ``weighting`` is the first's, so the design stays whole."""

    first: LatentClassModel
    complete: Sample  # the rows that have every predictor

    @classmethod
    def after(cls, first: LatentClassModel, options: ClassOptions, complete: Sample) -> Self:
        persons = _places(complete, first.sample)
        classes, people = Classes.prepare(options, Weighting.of(complete), first.answers.take(persons))
        everyone = first.mixture.people
        people = people.reweighted(
            everyone.weights[persons], everyone.cluster_weights[np.unique(everyone.cluster[persons])]
        )
        mixture = replace(first.mixture, membership=classes.membership, people=people)
        return cls(
            first.weighting,
            mixture,
            classes,
            first.starts,
            first.seed,
            first.coding,
            first,
            complete,
            shape_notes=first.shape_notes,
        )

    @property
    def sample(self) -> Sample:
        return self.complete

    @property
    def estimator(self) -> str:
        return f"two-step {super().estimator}"

    def solve(self, like: tuple[Self, Optimum] | None) -> tuple[Self, Optimum]:
        earlier = like[0] if like else None
        first, first_optimum = self.first.solve(
            (earlier.first, earlier.steps.first) if earlier and earlier.steps else None
        )
        steps, error = TwoStep.after(first.mixture, first_optimum, self.mixture, _places(self.complete, first.sample))
        optimum = steps.optimum()
        posterior = steps.model.finer().posterior(optimum.theta)
        classes = replace(self.classes, labels=first.classes.labels, cluster_labels=first.classes.cluster_labels)
        return replace(
            self,
            first=first,
            mixture=steps.model,
            classes=self._aligned(posterior, earlier) if earlier else classes,
            search=replace(first.search, integration_error=error),
            steps=steps,
            posterior=posterior,
        ), optimum

    def facts(self, optimum: Optimum) -> list[tuple[str, str]]:
        facts = super().facts(optimum)
        if extra := self.first.sample.n_persons - self.sample.n_persons:
            rows = count(self.first.sample.n_persons, "row")
            facts.insert(0, ("First step", f"the items are fitted to {rows}, with the {extra:,} that lack a predictor"))
        return facts


def _places(part: Sample, whole: Sample) -> Ints:
    """Both are sorted by cluster and then by row, so their order agrees."""
    return np.flatnonzero(np.isin(whole.rows, part.rows))
