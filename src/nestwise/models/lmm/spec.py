"""Linear mixed models."""

from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from nestwise.data.formula.terms import Formula, parse
from nestwise.data.sample import Sample
from nestwise.data.survey.description import Survey
from nestwise.data.survey.weights import Weighting
from nestwise.errors import InputError
from nestwise.inference.covariance import Errors
from nestwise.models.linear import Linear, needed
from nestwise.models.lmm.model import LinearMixedModel
from nestwise.models.lmm.pairwise import PairwiseModel
from nestwise.options import checked
from nestwise.results.bayes import BayesFit, require_bayes
from nestwise.results.fit import Fit
from nestwise.results.levels import WithLevels
from nestwise.results.result import Call


@dataclass(frozen=True, eq=False, repr=False)
class MixedFit(WithLevels, Fit[LinearMixedModel]):
    """A linear mixed model, by maximum likelihood."""


@dataclass(frozen=True, eq=False, repr=False)
class MixedPosterior(WithLevels, BayesFit[LinearMixedModel]):
    """A linear mixed model, by Gibbs sampling."""


@checked
def lmm(
    formula: str,
    data: Any,
    *,
    method: Literal["reml", "ml", "pairwise", "bayes"] | None = None,
    prior: str = "half_t",
    coefficient_prior: dict[str, str] | None = None,
    chains: int = 4,
    draws: int | None = None,
    se: Errors | None = None,
    survey: Survey | None = None,
    seed: int | None = None,
) -> WithLevels:
    """Fit a linear mixed model, at any depth of nesting.

    Parameters
    ----------
    formula
        The model in lme4's notation, such as "math ~ ses + (ses | school)".
    data
        A pandas or Polars frame, or a list of imputed ones.
    method
        The estimator. The default is REML, or pseudo-ML with a survey. "pairwise" needs no scaling of weights.
    prior
        For Bayes, the prior on variances: "half_t", "inverse_gamma(a, b)" or "uniform(0, u)".
    coefficient_prior
        For Bayes, normal priors on coefficients, as in {"ses": "normal(0, 5)"}.
    chains
        For Bayes, the number of chains.
    draws
        For Bayes, the draws kept from each chain. By default, as many as the diagnostics need.
    se
        "model", the "robust" sandwich, or the "jackknife" over the top-level units. By default model-based, and the
        jackknife with a survey or pairwise likelihood.
    survey
        Weights and design. They make the errors design-based.
    seed
        The seed of anything random. Without one, a fit still repeats.
    """
    call = Call.of(lmm, locals())
    parsed = parse(formula)
    if survey and method == "reml":
        raise InputError("REML is not defined under a survey design. Leave method out, for pseudo-ML.")

    def prepare(frame: pd.DataFrame) -> LinearMixedModel:
        linear = prepare_linear(parsed, frame, survey)
        if method == "pairwise":
            return PairwiseModel.prepare(linear)
        return LinearMixedModel(Weighting.of(linear.sample), linear, reml=method in (None, "reml") and not survey)

    return (MixedPosterior if require_bayes(call) else MixedFit).of(call, data, prepare)


def prepare_linear(formula: Formula, frame: Any, survey: Survey | None) -> Linear:
    linear = Linear.prepare(formula, Sample.select(frame, needed(formula, frame), formula.groups, survey))
    linear.require_variation()
    return linear
