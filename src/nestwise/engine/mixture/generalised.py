"""The likelihood of binomial or Poisson outcomes with normal cluster effects: η = Xβ + offset + ZΛv.

It is summed as a mixture with one class, which its callers need not know.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from nestwise.arrays import Floats, Ints
from nestwise.engine.densities.families import Outcomes, Responses
from nestwise.engine.linear.absorption import CholeskyPattern
from nestwise.engine.linear.hierarchy import Hierarchy
from nestwise.engine.linear.nested import Nested
from nestwise.engine.mixture import refit
from nestwise.engine.mixture.data import MixtureData
from nestwise.engine.mixture.likelihood import Mixture
from nestwise.engine.mixture.membership import Membership
from nestwise.engine.mixture.search.loop import maximise
from nestwise.engine.numerics.layout import Layout
from nestwise.engine.optimise.optimum import Optimum
from nestwise.engine.optimise.surface import Surface
from nestwise.engine.quadrature.integrand import BINOMIAL


@dataclass(frozen=True)
class Generalised:
    outcomes: Outcomes
    pattern: CholeskyPattern  # of Λ
    mixture: Mixture
    integration_error: float = 0.0  # known once it is maximised

    @classmethod
    def of(
        cls,
        outcomes: Outcomes,
        offsets: Ints,
        weights: tuple[Floats, Floats],
        family: int,
        pattern: CholeskyPattern,
        hierarchy: Hierarchy,
    ) -> Self:
        """``offsets`` are the clusters' runs of rows, and ``weights`` those of rows given clusters, then of clusters.

        ``hierarchy`` holds the same designs as a linear model, which gives the start.
        """
        rows = MixtureData(outcomes, offsets, np.empty((0, len(outcomes.y))), np.ones((1, len(offsets) - 1)), *weights)
        beta, information = _rough_fit(hierarchy, pattern, rows, outcomes, family == BINOMIAL)
        return cls(outcomes, pattern, Mixture(Responses(1, family, pattern, beta, information), Membership(1), rows))

    @property
    def layout(self) -> Layout:
        """The blocks ``beta`` and ``cluster_root``."""
        return self.mixture.layout

    @property
    def overall_weights(self) -> Floats:
        """Of the rows."""
        return self.mixture.people.overall_weights

    @property
    def rule_in_words(self) -> str:
        return self.mixture.rule_in_words

    def split(self, theta: Floats) -> tuple[Floats, Floats]:
        """β and Λ at a batch of points."""
        blocks = self.layout.split(theta)
        return blocks["beta"], self.pattern.root(blocks["cluster_root"])

    def maximise(self, surface: Surface | None) -> tuple[Self, Optimum]:
        """The likelihood under the rule that proved accurate, and its maximum."""
        fitted, optimum, search = maximise(self.mixture, np.random.default_rng(0), surface=surface)
        return replace(self, mixture=fitted, integration_error=search.integration_error), optimum

    def ran_away(self, theta: Floats) -> bool:
        """Whether an effect's SD is as good as infinite."""
        return self.mixture.ran_away(theta)

    def reweighted(self, weights: Floats, cluster_weights: Floats) -> Self:
        return replace(self, mixture=self.mixture.reweighted(weights, cluster_weights))

    def scores(self, optimum: Optimum) -> Floats:
        """(clusters, free coordinates)."""
        return refit.scores(self.mixture, optimum)

    def refits(self, optimum: Optimum, influence: Floats) -> refit.Refits:
        return refit.Refits.of(self.mixture, optimum, influence)

    def effect_moments(self, theta: Floats) -> Floats:
        """Posterior moments of (1, v): (points, clusters, 1 + effects, 1 + effects)."""
        return self.mixture.effect_moments(theta)[:, 0]


def _rough_fit(
    hierarchy: Hierarchy, pattern: CholeskyPattern, rows: MixtureData, seen: Outcomes, binomial: bool
) -> tuple[Floats, Floats]:
    """β from two scoring steps that ignore the clusters, and each parameter's rough information per row."""
    mean = (seen.y + 0.5) / (seen.trials + 1 if binomial else seen.trials)
    eta = special.logit(mean) if binomial else np.log(mean)
    for _ in range(2):
        mean = special.expit(eta) if binomial else np.exp(eta)
        variance = seen.trials * mean * (1 - mean if binomial else 1)
        weighted = seen.x * (variance * rows.overall_weights)
        adjusted = eta - seen.offset + (seen.y - seen.trials * mean) / variance
        beta = np.linalg.solve(weighted @ seen.x.T, weighted @ adjusted)
        eta = np.clip(beta @ seen.x + seen.offset, eta.min() - 3, eta.max() + 3)
    working = Nested(hierarchy, [(variance * rows.weights)[None], rows.cluster_weights[None]])
    profile = working.profile(pattern.pick(0.5 * np.eye(len(seen.z)))[None])
    precision = profile.levels[0].precision[0].diagonal().T
    effects = (precision * (0.5 * precision + 0.1)) @ rows.cluster_weights
    return beta, np.append(np.linalg.inv(profile.inverse[0]).diagonal(), effects) / len(seen.y)
