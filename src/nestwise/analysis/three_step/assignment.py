"""The second of three steps: each unit's assigned class, its errors, and how those depend on the first step."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from nestwise.analysis.three_step.evidence import cluster_evidence, person_evidence
from nestwise.arrays import Floats, Ints
from nestwise.data.survey.weights import Tiers
from nestwise.engine.mixture.likelihood import Mixture, Posterior
from nestwise.engine.mixture.passes import Pass
from nestwise.engine.optimise.optimum import MOST_PARAMETERS, Optimum, differences
from nestwise.errors import InputError
from nestwise.inference.sandwich import influence
from nestwise.models.mixtures.labels import Labels
from nestwise.models.mixtures.model import MixtureModel

WORST_CONDITION = 1e3  # of the error matrix; beyond it the correction would magnify noise a thousandfold
POSTERIORS_AT_ONCE = 2**22
CERTAIN = 1e-9  # with no error rate above this, the first step adds nothing to the third's errors


class Classification(NamedTuple):
    """What a third step needs of the first two, under one set of weights."""

    errors: Floats  # (true class, assigned class) P(assigned | true); NaN if the first step failed
    weights: Floats  # (units,) overall


@dataclass(frozen=True, eq=False)
class Assignment:
    """The units are persons or clusters. Classes stand in the order in which they are shown.

    Any fixed rule of assignment leads to consistent estimates, so the assignments are held when weights change.
    """

    model: MixtureModel
    optimum: Optimum
    clusters: bool
    assigned: Ints  # (units,)

    @classmethod
    def of(cls, model: MixtureModel, optimum: Optimum, clusters: bool) -> Self:
        labels = model.classes.cluster_labels if clusters else model.classes.labels
        if len(labels) < 2:
            noun = "cluster class" if clusters else "class"
            raise InputError(f"The fit has only one {noun}, so there is nothing to compare.")
        evidence = (cluster_evidence if clusters else person_evidence)(model, optimum.theta)
        step = cls(model, optimum, clusters, evidence[list(labels.order)].argmax(axis=0))
        errors = step.own.errors
        if not (np.isfinite(errors).all() and np.linalg.cond(errors) < WORST_CONDITION):
            raise InputError(
                "Some class is hardly ever the most probable one, so misclassification cannot be corrected. Use fewer "
                "classes, or put the predictors in the model itself."
            )
        if optimum.information is None and not step.certain:
            raise InputError(
                f"A fit with more than {MOST_PARAMETERS:,} parameters has no standard errors, and a third step needs "
                "them. Use fewer items or classes."
            )
        return step

    @property
    def labels(self) -> Labels:
        return self.model.classes.cluster_labels if self.clusters else self.model.classes.labels

    @cached_property
    def own(self) -> Classification:
        """Under the fit's own weights."""
        assert self.model.posterior is not None
        return self._classification(self.model.mixture, self.model.posterior)

    @property
    def certain(self) -> bool:
        return bool(np.abs(self.own.errors - np.eye(len(self.labels))).max() < CERTAIN)

    @cached_property
    def _refit(self) -> Callable[[Tiers], Floats]:
        return self.model.refitter(self.optimum, partial(influence, self.model, self.optimum))

    def under(self, tiers: Tiers) -> list[Classification]:
        """For each of a batch of weights, with the first step fitted again."""
        mixtures = (self.model.mixture_under(tiers, which) for which in range(len(tiers[-1])))
        if self.certain:
            return [Classification(self.own.errors, self._weights(mixture)) for mixture in mixtures]
        return [
            self._classification(mixture, mixture.finer().posterior(theta))
            if np.isfinite(theta).all()
            else Classification(self.own.errors * np.nan, self._weights(mixture))
            for mixture, theta in zip(mixtures, self._refit(tiers), strict=True)
        ]

    def totals(self, values: Floats, units: Ints) -> Floats:
        """From some units' values (units, any) to their sums in every top-level unit of the design."""
        top = self.model.top_units[units if self.clusters else self.model.mixture.people.cluster[units]]
        shape = len(self.model.weighting.sample.top_rows) - 1, len(units)
        return csr_array((np.ones(len(units)), (top, np.arange(len(units)))), shape) @ values

    @cached_property
    def influence(self) -> Floats:
        """What each top-level unit adds to the error matrix, by its own posteriors and through the fit's parameters.

        It is (top-level units, entries of the matrix).
        """
        model, optimum = self.model, self.optimum
        assert model.posterior is not None
        mass = self._mass(model.mixture, model.posterior).T
        surprise = self._indicators[:, None] - self.own.errors
        by_unit = (mass / mass.sum(axis=0))[:, :, None] * surprise
        direct = self.totals(by_unit.reshape(len(mass), -1), np.arange(len(mass)))
        if self.certain:
            return direct
        free = np.flatnonzero(optimum.free)
        step = max(1, POSTERIORS_AT_ONCE // model.posterior.joint.size)
        batches = (np.isin(np.arange(len(optimum.free)), free[at : at + step]) for at in range(0, len(free), step))
        slopes = np.vstack([differences(self._errors_at, optimum.theta, batch)[1] for batch in batches])
        return direct + influence(model, optimum)[:, optimum.free] @ slopes

    def _errors_at(self, points: Floats) -> Floats:
        """The error matrix, flattened, at a batch of the fit's parameters. As a batch, they share their nodes."""

        def count(one: Pass) -> Floats:
            joint, of_clusters = one.posterior()
            values = of_clusters if self.clusters else joint.sum(axis=1)
            units = one.shard.clusters if self.clusters else one.shard.persons
            return values @ (self._indicators[units] * self.own.weights[units, None])

        counts = np.add.reduce(self.model.mixture.for_errors().each(points, count))[:, list(self.labels.order)]
        return (counts / counts.sum(axis=2, keepdims=True)).reshape(len(points), -1)

    @cached_property
    def _indicators(self) -> Floats:
        return np.eye(len(self.labels))[self.assigned]

    def _weights(self, mixture: Mixture) -> Floats:
        return mixture.people.cluster_weights if self.clusters else mixture.people.overall_weights

    def _mass(self, mixture: Mixture, posterior: Posterior) -> Floats:
        """Each unit's weight in each true class. One whom a replicate leaves out may have no posterior."""
        weights = self._weights(mixture)
        values = posterior.cluster_classes if self.clusters else posterior.classes
        return np.where(weights > 0, values[list(self.labels.order)] * weights, 0.0)

    def _classification(self, mixture: Mixture, posterior: Posterior) -> Classification:
        counts = self._mass(mixture, posterior) @ self._indicators
        return Classification(counts / counts.sum(axis=1, keepdims=True), self._weights(mixture))
