"""Any model that runs on the mixture engine, with or without classes."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.data.survey.weights import Tiers, Weighting
from nestwise.engine.mixture import refit
from nestwise.engine.mixture.likelihood import Mixture
from nestwise.engine.mixture.search.loop import Search
from nestwise.engine.numerics.compiled import in_parallel
from nestwise.engine.optimise.optimum import Optimum
from nestwise.engine.quadrature.adaptive import LATTICE, MOST_DIMENSIONS, orders
from nestwise.errors import InputError, count
from nestwise.inference.model import Effects, Model
from nestwise.models.mixtures import diagnosis
from nestwise.models.mixtures.classes import person_weights
from nestwise.notes import Code, Note
from nestwise.parameters.names import Parameters


@dataclass(frozen=True, eq=False)
class IntegratedModel(Model):
    mixture: Mixture
    # Known once it is fitted:
    search: Search = field(default=Search(), kw_only=True)
    steps: refit.TwoStep | None = field(default=None, kw_only=True)

    @property
    def n_coordinates(self) -> int:
        return self.mixture.layout.size

    def parameters(self, theta: Floats) -> Parameters:
        found = super().parameters(theta)
        if not self.mixture.ran_away(theta[0]):
            return found
        return Parameters(found.labels, [np.where([label.logit for label in found.labels], np.nan, found.values)])

    def require_few_effects(self) -> None:
        if self.mixture.effects > MOST_DIMENSIONS:
            remedy = "in a mixture, also 'scaled' for 'separate', 'factor' for 'full', or cluster classes"
            if self.mixture.measurement.gaussian:
                remedy = "or, as there is one class, use lmm"
            raise InputError(
                f"The model has {self.mixture.effects} cluster effects, and the limit is {MOST_DIMENSIONS}. Use fewer "
                f"random terms at the cluster level; {remedy}."
            )

    def scores(self, optimum: Optimum) -> Floats:
        return self.steps.scores() if self.steps else refit.scores(self.mixture, optimum)

    def refit(self, optimum: Optimum, tiers: Tiers) -> Floats:
        def one(which: int) -> Floats:
            weights = person_weights(self.sample, tiers, which)
            return self.steps.refit(*weights) if self.steps else refit.refit(self.mixture.reweighted(*weights), optimum)

        return np.array(in_parallel(one, range(len(tiers[-1]))))

    def mixture_under(self, tiers: Tiers, which: int) -> Mixture:
        """The fitted mixture under one of a batch of weights."""
        weights = person_weights(self.sample, tiers, which)
        return self.steps.second_under(*weights) if self.steps else self.mixture.reweighted(*weights)

    @property
    def top_units(self) -> Ints:
        """Where the mixture's clusters stand among the design's top-level units."""
        return self.steps.clusters if self.steps else np.arange(self.mixture.people.n_clusters)

    def reweighted(self, weighting: Weighting) -> Self:
        mixture = self.mixture.reweighted(*person_weights(self.sample, weighting.tiers))
        return replace(self, weighting=weighting, mixture=mixture)

    def loglik(self, optimum: Optimum) -> float:
        return float(self.mixture.cluster_values(optimum.theta[None]).sum()) if self.mixture.prior else optimum.value

    def combined_effects(self, theta: Floats, vector: Floats, remark: str, moments: Floats | None = None) -> Effects:
        """The posterior of vector'(1, v), where ``vector`` is (batch, cluster classes, 1 + effects)."""
        moments = self.mixture.effect_moments(theta) if moments is None else moments
        mean = np.einsum("smja,sma->sj", moments[..., 0], vector)
        variance = np.einsum("smjab,sma,smb->sj", moments, vector, vector) - mean**2
        return Effects(self.sample.levels[-1], mean, variance, remark)

    @property
    def nodes(self) -> str:
        """The quadrature rule in words; empty where there is no approximation."""
        rule = self.mixture.rule
        if self.mixture.exact or not rule:
            return ""
        grids = rule.fineness[rule.fineness < LATTICE]
        lattices = int((rule.fineness >= LATTICE).sum())
        used = [n for level in np.unique(grids) for n in orders(self.mixture.effects, level, rule.long)]
        parts = []
        if used:
            span = " to ".join(map(str, sorted({min(used), max(used)})))
            parts.append(f"{span} Gauss–Hermite nodes per dimension")
        if lattices:
            parts.append(f"an even lattice in {count(lattices, 'cluster')} with irregular posteriors")
        return f"{count(self.mixture.effects, 'dimension')}, with {' and '.join(parts)}"

    def facts(self, optimum: Optimum) -> list[tuple[str, str]]:
        moved = f"more nodes move the log-likelihood by {self.search.integration_error:.4f}"
        return [("Integration", f"adaptive, in {self.nodes}; {moved}")] if self.nodes else []

    def sentences(self) -> list[str]:
        if not self.nodes:
            return super().sentences()
        return [
            f"Cluster effects were integrated out by adaptive quadrature in {self.nodes}; a finer rule changed the "
            f"log-likelihood by less than {np.floor(self.search.integration_error * 1000 + 1) / 1000:.3f}."
        ]

    def notes(self, optimum: Optimum) -> list[Note]:
        notes = diagnosis.of_search(self.search)
        if self.mixture.ran_away(optimum.theta):
            notes.append(
                Note(
                    Code.INFINITE_VARIANCE,
                    f"Separation: nearly every {self.sample.levels[-1].name} is all of one kind, so the variance "
                    "between them runs to infinity, and so do the logits. They are left blank. Analyse the clusters "
                    "as the units" + (", or use cluster classes." if self.mixture.membership.classes > 1 else "."),
                )
            )
        return notes
