"""What growth mixtures and latent class models share, as a prepared problem."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from nestwise.arrays import Floats
from nestwise.data.formula.design import Design
from nestwise.engine.mixture.likelihood import Posterior
from nestwise.engine.mixture.search.loop import maximise
from nestwise.engine.mixture.search.starts import Starter
from nestwise.engine.numerics.layout import Blocks
from nestwise.engine.optimise.optimum import Optimum
from nestwise.errors import InputError, count
from nestwise.models.integrated import IntegratedModel
from nestwise.models.mixtures import diagnosis
from nestwise.models.mixtures.classes import Classes
from nestwise.models.mixtures.labels import Labels
from nestwise.parameters.names import Parameters


@dataclass(frozen=True, eq=False)
class MixtureModel(IntegratedModel):
    classes: Classes
    starts: Any  # a number, the user's own, or None
    seed: int | None
    shape_notes: Sequence[str] = field(default=(), kw_only=True)  # on outcomes that may not be normal in a class
    posterior: Posterior | None = field(default=None, kw_only=True)  # known once it is fitted

    def add_measurement(self, found: Parameters, blocks: Blocks) -> None:
        raise NotImplementedError

    def starting_blocks(self, values: dict[str, Floats], blocks: Blocks) -> None:
        """Write a user's starting values, one per class for each term, into the blocks of one start."""
        raise NotImplementedError

    def interchangeable(self) -> Floats:
        """A code per class. Classes with one code have the same role, and are numbered by their size."""
        return np.zeros(self.classes.membership.classes)

    @property
    def ignores_clusters(self) -> bool:
        return bool(self.sample.clusters) and not (self.mixture.effects or self.classes.two_level)

    @cached_property
    def person_ids(self) -> pd.Index:
        """In the engine's order."""
        return self.sample.persons.ids if self.sample.persons else self.sample.frame.index[self.sample.rows]

    @property
    def designs(self) -> tuple[Design, ...]:
        return self.classes.predictors.design, self.classes.cluster_predictors.design

    def solve(self, like: tuple[Self, Optimum] | None) -> tuple[Self, Optimum]:
        self.require_few_effects()
        rng = np.random.default_rng(self.seed or 0)
        earlier = like[0].posterior if like else None
        starter = Starter(self.mixture.at_fineness(0), rng)
        given = starter.like(earlier) if earlier else self._given_starts(starter)
        mixture, optimum, search = maximise(self.mixture, rng, self.starts if given is None else None, given)
        posterior = mixture.finer().posterior(optimum.theta)
        classes = self._aligned(posterior, like[0]) if like else self._numbered(posterior)
        return replace(self, mixture=mixture, classes=classes, search=search, posterior=posterior), optimum

    def _given_starts(self, starter: Starter) -> Floats | None:
        starts = self.starts
        if starts is None or isinstance(starts, int):
            return None
        if hasattr(starts, "posterior"):
            starts = starts.posterior()
        if isinstance(starts, pd.Series):
            starts = pd.get_dummies(starts)
        if isinstance(starts, pd.DataFrame):
            return self._start_from_classes(starts, starter)
        return self._starts_from_values(starts, starter)

    def _start_from_classes(self, shares: pd.DataFrame, starter: Starter) -> Floats:
        """``shares`` has a row per person and a column per class. They are softened, so that no class is ruled out."""
        k = self.classes.membership.classes
        if not self.sample.persons and shares.index.equals(self.sample.frame.index):
            shares = shares.take(self.sample.rows)
        elif shares.index.is_unique and self.person_ids.isin(shares.index).any():
            shares = shares.reindex(self.person_ids)
        else:
            raise InputError("Starting classes need one row per person, under the id that the person has here.")
        if shares.shape[1] != k:
            raise InputError(f"The starting classes number {shares.shape[1]}, but the model has {k}.")
        softened = 0.98 * shares.astype(float).fillna(1 / k).to_numpy().T + 0.02 / k
        return starter.divided(starter.by_pattern(softened)[None])

    def _starts_from_values(self, starts: Any, starter: Starter) -> Floats:
        k = self.classes.membership.classes
        starts = [starts] if isinstance(starts, dict) else starts
        if not (isinstance(starts, list) and starts and all(isinstance(start, dict) for start in starts)):
            raise InputError(
                "starts must be a number, an earlier fit, a Series of classes, or dicts of starting values."
            )
        theta = starter.divided(np.full((len(starts), k, starter.shard.size), 1 / k))
        for start, row in zip(starts, theta, strict=True):
            values = {
                term: pd.to_numeric(np.ravel(given), errors="coerce").astype(float) for term, given in start.items()
            }
            if any(len(given) != k or not np.isfinite(given).all() for given in values.values()):
                raise InputError(f"Each starting value must be a list of {k} numbers, one for each class.")
            blocks = starter.model.layout.split(row[None])
            blocks["logits"] += np.log(np.maximum(values.pop("share", 1.0), 1e-3))
            self.starting_blocks(values, blocks)
        return theta

    def _numbered(self, posterior: Posterior) -> Classes:
        """Classes from the largest to the smallest, at both levels."""
        people = self.mixture.people
        roles = self.interchangeable()
        sizes = (posterior.classes @ people.overall_weights).round(3)
        order = np.arange(len(roles))
        for role in np.unique(roles):
            order[roles == role] = order[roles == role][np.argsort(-sizes[roles == role], kind="stable")]
        cluster_order = np.argsort(-(posterior.cluster_classes @ people.cluster_weights).round(3), kind="stable")
        return replace(self.classes, labels=Labels(tuple(order)), cluster_labels=Labels(tuple(cluster_order)))

    def _aligned(self, posterior: Posterior, other: Self) -> Classes:
        """Each class labelled as the class of another imputation that it overlaps most."""
        assert other.posterior is not None
        return replace(
            self.classes,
            labels=_matched(other.classes.labels, other.posterior.classes, posterior.classes),
            cluster_labels=_matched(
                other.classes.cluster_labels, other.posterior.cluster_classes, posterior.cluster_classes
            ),
        )

    def restrictions(self) -> tuple[Any, ...]:
        return self.classes.membership.classes, self.classes.membership.cluster_classes

    @cached_property
    def sizes(self) -> Floats:
        """The classes' weighted shares, in the engine's order."""
        assert self.posterior is not None
        return np.average(self.posterior.classes, axis=1, weights=self.mixture.people.overall_weights)

    def all_parameters(self, theta: Floats) -> Parameters:
        found = Parameters()
        blocks = self.mixture.layout.split(theta)
        people = self.mixture.people
        self.add_measurement(found, blocks)
        self.classes.add_shares(found, blocks, people, self.sizes)
        self.classes.add_logits(found, blocks, people.n_clusters)
        return found

    def facts(self, optimum: Optimum) -> list[tuple[str, str]]:
        search = self.search
        membership = self.classes.membership
        facts = []
        if membership.classes * membership.cluster_classes > 1:
            reached = f"; the best likelihood recurred in {search.recurrences} of the {search.finished} run to the end"
            facts.append(("Search", count(search.starts, "start") + (reached if search.starts > 1 else "")))
        facts += super().facts(optimum)
        if self.mixture.prior:
            facts.append(("Prior", "weak: one imagined person; estimates are posterior modes"))
        return facts

    def sentences(self) -> list[str]:
        search = self.search
        if len(self.classes.labels) * len(self.classes.cluster_labels) == 1:
            return super().sentences()
        if search.starts == 1:
            return [
                "The likelihood was maximised from a single start, so a higher maximum may exist.",
                *super().sentences(),
            ]
        return [
            f"To guard against local maxima we searched from {search.starts:,} starts (seed {self.seed or 0}); "
            f"{search.finished:,} were run to convergence, and {search.recurrences:,} of those reached the best "
            "likelihood.",
            *super().sentences(),
        ]

    def notes(self, optimum: Optimum) -> list[str]:
        assert self.posterior is not None
        return [
            *super().notes(optimum),
            *self.classes.idle,
            *diagnosis.of_classes(self.mixture, self.classes, self.posterior, optimum.theta),
            *diagnosis.of_cluster_shares(self.mixture, self.classes, optimum, bool(self.sample.survey)),
        ]


def _matched(labels: Labels, theirs: Floats, ours: Floats) -> Labels:
    """Another fit's labels, moved to our classes by the overlap of the two posteriors (classes, units)."""
    overlap = theirs[list(labels.order)] @ ours.T
    return replace(labels, order=tuple(linear_sum_assignment(overlap, maximize=True)[1]))
