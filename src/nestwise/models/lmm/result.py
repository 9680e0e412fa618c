"""The results of a linear mixed model."""

from dataclasses import dataclass

from nestwise.models.lmm.model import LinearMixedModel
from nestwise.results.bayes import BayesFit
from nestwise.results.effect_sizes import WithLevels
from nestwise.results.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(WithLevels, Fit[LinearMixedModel]):
    """A linear mixed model, by maximum likelihood."""


@dataclass(frozen=True, eq=False, repr=False)
class MixedPosterior(WithLevels, BayesFit[LinearMixedModel]):
    """A linear mixed model, by Gibbs sampling."""
